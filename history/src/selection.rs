//! Turns the names in a query into NATS subject filters.

use std::collections::BTreeSet;

use anyhow::bail;
use wakeline_bus::{log::Start, source_state::BRIDGE};
use wakeline_kubernetes::Unresolved;
use wakeline_schemas::{Family, GroupKind, OPENSTACK, PLUGIN_AGENT, Resource, Topic, token};
use wakeline_settings::{ResourceName, Selector};

use crate::{History, sources::sys_events::export_topic};

/// These need no `.openstack` after them, unless the cluster has a resource of the same name.
const CLOUD_RESOURCES: [&str; 8] = ["server", "port", "floatingip", "volume", "image", "network", "subnet", "router"];
const ANY: &str = "*";

/// The names that the user gave.
#[derive(Clone)]
pub struct Query {
    /// Or `*` for all.
    pub cluster: String,
    /// By default all.
    pub cloud: Option<String>,
    /// With none, all objects.
    pub objects: Vec<ObjectName>,
    /// For a cloud's resource its project, and for a plugin its node.
    pub namespace: Option<String>,
    /// That of the kubeconfig's context. Without `namespace`, it applies to Kubernetes objects.
    pub context_namespace: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct ObjectName {
    pub kind: Option<ResourceName>,
    pub name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Any,
    Cluster(Resource),
    /// The resource's token.
    Cloud(String),
    Plugin,
    /// A kind that has only audit events. It holds `<group>.<resource>` as in their subjects.
    Unwatched(String),
}

/// Subject tokens, of which any may be `*`.
#[derive(Clone, Debug)]
pub struct Selection {
    pub cluster: String,
    pub kinds: Vec<Kind>,
    /// Whether the query covers kinds that it does not name: all kinds, a group or a category.
    pub(crate) is_broad: bool,
    cloud: String,
    namespace: String,
    /// One for each of `kinds`.
    names: Vec<String>,
}

impl History {
    pub async fn select(&self, query: Query) -> anyhow::Result<Selection> {
        let token = |name: &Option<String>| name.as_deref().map_or_else(|| ANY.to_owned(), token::escape);
        let (mut kinds, mut names, mut is_broad) = (Vec::new(), Vec::new(), false);
        let all = [ObjectName::default()];
        for ObjectName { kind, name } in if query.objects.is_empty() { &all[..] } else { &query.objects } {
            let found = match kind {
                Some(kind) => self.kinds(&query.cluster, kind).await?,
                None => vec![Kind::Any],
            };
            is_broad |= kind.as_ref().is_none_or(|kind| {
                let has_category =
                    |found: &Resource| found.categories.iter().any(|category| category == kind.parts().0);
                kind.is_whole_group()
                    || found.iter().any(|kind| matches!(kind, Kind::Cluster(found) if has_category(found)))
            });
            kinds.extend(found);
            names.resize(kinds.len(), token(name));
        }
        let has_namespaces = kinds.iter().any(|kind| {
            matches!(kind, Kind::Any | Kind::Unwatched(_)) || matches!(kind, Kind::Cluster(found) if found.namespaced)
        });
        let implied = query.context_namespace.filter(|_| query.namespace.is_none() && has_namespaces);
        if let Some(name) = implied.as_ref().filter(|_| names.iter().any(|name| name == ANY)) {
            (self.note)(format!("This is about the namespace {name}, as in the kubeconfig's context; -A covers all."));
        }
        let namespace = token(&query.namespace.or(implied));
        Ok(Selection { cluster: query.cluster, kinds, is_broad, cloud: token(&query.cloud), namespace, names })
    }

    async fn kinds(&self, cluster: &str, name: &ResourceName) -> anyhow::Result<Vec<Kind>> {
        let (own, group) = name.parts();
        let singular = own.strip_suffix('s').unwrap_or(own);
        let nearest = match self.catalog(cluster).resolve(name) {
            _ if group == Some(OPENSTACK) => return Ok(vec![Kind::Cloud(singular.to_owned())]),
            Ok(found) => return Ok(found.into_iter().cloned().map(Kind::Cluster).collect()),
            Err(Unresolved::Missing { nearest, .. }) => nearest,
            Err(ambiguous) => return Err(ambiguous.into()),
        };
        match (singular, group) {
            ("plugin", None) => return Ok(vec![Kind::Plugin]),
            (resource, None) if CLOUD_RESOURCES.contains(&resource) => return Ok(vec![Kind::Cloud(resource.into())]),
            _ => {}
        }
        for plural in [own.to_owned(), format!("{own}s")] {
            let key = format!("{}.{plural}", group.map_or_else(|| ANY.to_owned(), GroupKind::group_token));
            let mut audited = self.store.scan([format!("audit.{cluster}.{key}.>")], Start::First).headers_only();
            if !name.is_whole_group() && audited.next().await?.is_some() {
                return Ok(vec![Kind::Unwatched(key)]);
            }
        }
        let guess = nearest.map(|meant| format!("did you mean `{meant}`? If not, ")).unwrap_or_default();
        bail!("the log has no `{name}` for the cluster {cluster:?}: {guess}add it to `bridge.watch`")
    }

    /// The one object that `selection` names, in whichever namespace that is. A cloud's resource may go by its name.
    pub async fn locate(&self, selection: &Selection) -> anyhow::Result<Topic> {
        let filters = selection.state_filters();
        if let [exact] = &filters[..]
            && let Ok(subject) = format!("{}x", exact.trim_end_matches('*')).parse::<wakeline_schemas::Subject>()
        {
            return Ok(subject.topic);
        }
        let mut topics = BTreeSet::new();
        let mut scan = self.store.scan(filters, Start::First).headers_only();
        while let Some(message) = scan.next().await? {
            topics.extend(message.checked_subject().map(|subject| subject.topic));
        }
        if topics.is_empty() && matches!(selection.kinds[..], [Kind::Cloud(_)]) {
            let all = selection.named(ANY);
            let mut scan = self.store.scan(all.state_filters(), Start::LastOfEach);
            while let Some(event) = scan.next_event().await? {
                let name = event.cloud().and_then(|(_, data)| data.object.text("/name")).map(token::escape);
                topics.extend((name.as_ref() == selection.names.first()).then_some(event.subject.topic));
            }
        }
        let found: Vec<&str> = topics.iter().map(|topic| topic.key.as_str()).take(8).collect();
        match (&selection.kinds[..], topics.first()) {
            ([Kind::Unwatched(_)], _) => {
                bail!("that kind is not watched: add it to `bridge.watch`. `wakeline events` shows who wrote to it")
            }
            (_, None) => Err(self.not_found(selection)),
            (_, Some(only)) if topics.len() == 1 => Ok(only.clone()),
            _ => bail!("several objects fit ({}): give the namespace with -n, or the id", found.join(", ")),
        }
    }

    /// Each object that has had these labels.
    pub async fn locate_all(&self, selection: &Selection, labels: &Selector) -> anyhow::Result<BTreeSet<Topic>> {
        let mut topics = BTreeSet::new();
        let mut scan = self.store.scan(selection.filters(Family::K8s, ANY), Start::First);
        while let Some(event) = scan.next_event().await? {
            let matches = event.object().is_some_and(|object| labels.matches(&object["metadata"]["labels"]));
            topics.extend(matches.then_some(event.subject.topic));
        }
        Ok(topics)
    }

    /// Selects all events about the object of one topic.
    pub fn select_topic(&self, topic: &Topic) -> Selection {
        let tokens: Vec<&str> = topic.key.split('.').collect();
        let mut cluster = topic.origin.clone();
        let mut cloud = ANY.to_owned();
        let (kinds, namespace, name) = match (topic.family, &tokens[..]) {
            (Family::Openstack, [_, resource, project, id]) => {
                std::mem::swap(&mut cluster, &mut cloud);
                (vec![Kind::Cloud((*resource).to_owned())], *project, *id)
            }
            (Family::Plugin, [node, _, name]) => (vec![Kind::Plugin], *node, *name),
            (_, [group, kind, namespace, name]) => {
                let catalog = self.catalog(&cluster);
                let found = catalog.kinds().find(|found| found.key() == format!("{group}.{kind}"));
                let resource = found.and_then(|found| catalog.kind(&found).cloned());
                (Vec::from_iter(resource.map(Kind::Cluster)), *namespace, *name)
            }
            _ => (Vec::new(), ANY, ANY),
        };
        let names = vec![name.to_owned(); kinds.len()];
        Selection { cluster, kinds, is_broad: false, cloud, namespace: namespace.to_owned(), names }
    }
}

impl Selection {
    /// Everything in this cluster, or with `*` in all, and in every cloud.
    pub fn of_cluster(cluster: &str) -> Self {
        let [cloud, namespace, name] = [ANY; 3].map(str::to_owned);
        Self {
            cluster: cluster.to_owned(),
            kinds: vec![Kind::Any],
            is_broad: true,
            cloud,
            namespace,
            names: vec![name],
        }
    }

    pub(crate) fn with_kinds(self, kinds: Vec<Kind>) -> Self {
        Self { kinds, ..self }.named(ANY)
    }

    /// For objects of this name's token.
    pub(crate) fn named(&self, name: &str) -> Self {
        Self { names: vec![name.to_owned(); self.kinds.len()], ..self.clone() }
    }

    pub(crate) fn in_namespace(self, name: Option<&str>) -> Self {
        Self { namespace: name.map_or(self.namespace, token::escape), ..self }
    }

    /// The topic of the Namespace, if it selects all that is in one.
    pub(crate) fn whole_namespace(&self) -> Option<Topic> {
        let is_all = self.namespace != ANY && matches!(self.kinds[..], [Kind::Any]) && !self.is_by_name();
        let key = format!("core.namespace.{}.{}", token::ABSENT, self.namespace);
        is_all.then(|| Topic { family: Family::K8s, origin: self.cluster.clone(), key })
    }

    /// Whether it names each of its objects.
    pub fn is_by_name(&self) -> bool {
        self.names.iter().all(|name| name != ANY)
    }

    /// The subjects of one family, with `last` for their last token.
    pub fn filters(&self, family: Family, last: &str) -> Vec<String> {
        let Self { cluster, cloud, .. } = self;
        let topics = self.kinds.iter().zip(&self.names).flat_map(|(kind, name)| {
            let is_whole = *kind == Kind::Any && self.namespace == ANY && name == ANY;
            let is_global = matches!(kind, Kind::Cluster(resource) if !resource.namespaced);
            let namespace = if is_global { token::ABSENT } else { &self.namespace };
            let place = format!("{namespace}.{name}");
            match (family, kind) {
                (Family::K8s, Kind::Any) => vec![format!("{cluster}.*.*.{place}")],
                (Family::K8s, Kind::Cluster(found)) => vec![format!("{cluster}.{}.{place}", found.group_kind().key())],
                (Family::Openstack, Kind::Any) => vec![format!("{cloud}.*.*.{place}")],
                (Family::Openstack, Kind::Cloud(resource)) => vec![format!("{cloud}.*.{resource}.{place}")],
                (Family::Plugin, Kind::Any | Kind::Plugin) => vec![format!("{cluster}.{namespace}.*.{name}")],
                (Family::Audit, Kind::Any) => vec![format!("{cluster}.*.*.{place}.*")],
                (Family::Audit, Kind::Cluster(found)) => vec![format!("{cluster}.{}.{place}.*", audit_key(found))],
                (Family::Audit, Kind::Unwatched(key)) => vec![format!("{cluster}.{key}.{place}.*")],
                (Family::Fn, Kind::Any) => vec![format!("{cluster}.*.*.*.{place}")],
                (Family::Fn, Kind::Cluster(found)) => vec![format!("{cluster}.*.{}.{place}", found.group_kind().key())],
                (Family::Fn, Kind::Cloud(resource)) => vec![format!("{cluster}.*.{OPENSTACK}.{resource}.{place}")],
                (Family::Sys, _) if is_whole => vec![format!("{cluster}.*.*"), format!("{cloud}.{OPENSTACK}.*")],
                (Family::Custom, _) if is_whole => vec![format!("{cluster}.*")],
                _ => Vec::new(),
            }
        });
        topics.map(|topic| format!("{family}.{topic}.{last}")).collect()
    }

    /// The subjects of the events that carry states.
    pub(crate) fn state_filters(&self) -> Vec<String> {
        [Family::K8s, Family::Openstack, Family::Plugin].iter().flat_map(|family| self.filters(*family, ANY)).collect()
    }

    /// The subjects of the audited writes that could have made its changes: those that name an object, and the others.
    pub(crate) fn write_filters(&self) -> [Vec<String>; 2] {
        [self.filters(Family::Audit, ANY), self.named(token::ABSENT).filters(Family::Audit, ANY)]
    }

    /// Whether an event on this `sys` topic, perhaps about one namespace only, affects the selection.
    pub(crate) fn depends_on(&self, topic: &Topic, namespace: Option<&str>) -> bool {
        let fits = |token: &str, found: &str| token == ANY || token == found;
        let (component, about) = topic.key.split_once('.').unwrap_or_default();
        let affects = |kind: &Kind| match (component, kind) {
            (BRIDGE | OPENSTACK, Kind::Any) => true,
            (BRIDGE, Kind::Cluster(found)) => about == token::ABSENT || about == token::escape(&found.full_name()),
            (OPENSTACK, Kind::Cloud(resource)) => about == token::ABSENT || about.strip_suffix('s') == Some(resource),
            (PLUGIN_AGENT, Kind::Plugin) => fits(&self.namespace, about),
            _ => false,
        };
        let origin = if topic.is_of_a_cloud() { &self.cloud } else { &self.cluster };
        *topic == export_topic()
            || (fits(origin, &topic.origin)
                && namespace.is_none_or(|namespace| fits(&self.namespace, namespace))
                && self.kinds.iter().any(affects))
    }
}

/// The `<group>.<resource>` of its `audit` subjects.
pub(crate) fn audit_key(resource: &Resource) -> String {
    format!("{}.{}", GroupKind::group_token(&resource.group), token::escape(&resource.plural))
}
