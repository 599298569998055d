//! What a route's condition and templates can read about one event.

use serde_json::{Map, Value, json};
use wakeline_schemas::{Event, Family, GroupKind, Object, Topic, diff::undo};
use wakeline_settings::FORWARDER;

use crate::route::Route;

/// Those of a template. CEL reserves the word `namespace`, so this follows Kubernetes' own admission policies.
pub const VARIABLES: [&str; 3] = ["event", "previous", "namespaceObject"];
/// Those that a group's `body` has besides.
pub const GROUP_VARIABLES: [&str; 3] = ["events", "count", "key"];

/// By name. One that an event has no value for is left out.
#[derive(Clone, derive_more::Deref)]
pub struct Variables(Value);

impl Route {
    fn mentions(&self, variable: &str) -> bool {
        let texts = self.templates().flat_map(|template| template.texts());
        texts.chain(self.when.iter().map(ToString::to_string)).any(|text| text.contains(variable))
    }

    /// Whether it needs the Namespace of each event.
    pub fn reads_namespaces(&self) -> bool {
        self.mentions("namespaceObject")
    }

    /// The topic of the Namespace that it needs for this event.
    pub fn namespace_topic(&self, event: &Event) -> Option<Topic> {
        let (cluster, namespace) =
            event.cluster.as_ref().zip(event.namespace.as_ref()).filter(|_| self.reads_namespaces())?;
        Some(Topic::object(cluster, &GroupKind::new("", "Namespace").named(None, namespace)))
    }
}

impl Variables {
    /// `None` if the route does not want the event. The error says why its `when` fails.
    pub fn of(
        route: &Route,
        event: &Event,
        namespace: Option<&Object>,
        extensions: &Map<String, Value>,
    ) -> Result<Option<Self>, String> {
        if is_a_forwarders_own(event.topic()) {
            return Ok(None);
        }
        let mut all = json!({"event": event.outgoing()});
        if let Some(patch) = event.patch().filter(|_| route.mentions("previous")) {
            undo(&all["event"]["data"]["object"], patch).into_iter().for_each(|previous| all["previous"] = previous);
        }
        namespace.iter().for_each(|namespace| all["namespaceObject"] = json!(namespace));
        if let Some(when) = &route.when
            && !when
                .holds_with(&all["event"], &all["previous"], &all["namespaceObject"])
                .map_err(|error| error.to_string())?
        {
            return Ok(None);
        }
        extensions.iter().for_each(|(name, text)| all["event"][name] = text.clone());
        Ok(Some(Self(all)))
    }

    pub(crate) fn event(&self) -> &Value {
        &self.0["event"]
    }

    pub(crate) fn with(mut self, name: &str, value: Value) -> Self {
        self.0[name] = value;
        self
    }
}

/// Of any cluster's forwarder, since two on one bus could also feed each other.
fn is_a_forwarders_own(topic: &Topic) -> bool {
    match topic.family {
        Family::Fn => topic.key.split('.').next() == Some(FORWARDER),
        // The route's name follows.
        Family::Sys => topic.key.split(['.', '_']).next() == Some(FORWARDER),
        _ => false,
    }
}

#[test]
fn a_function_in_the_namespace_forwarder_is_not_the_forwarder() {
    let is_own = |function| is_a_forwarders_own(&Topic::new(Family::Fn, "c", &[function, "", "", "", ""]));
    assert!(is_own(FORWARDER) && !is_own("forwarder.quota"));
}
