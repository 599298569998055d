//! Answers the reads of one decision from the log, and subscribes to each.
//!
//! It gives out only what the log holds. The view's other reads may give an object as the API server has it.

use std::{
    collections::{HashMap, HashSet},
    sync::atomic::Ordering,
};

use serde_json::{Value, json};
use wakeline_runtime::{Error, Index, Result, View};
use wakeline_schemas::{ChangeData, CloudChange, Data, Event, GroupKind, Object, ObjectRef, Topic, diff::undo};
use wakeline_settings::Selector;

use super::{
    Decider,
    answer::{Named, Request},
    subscriptions::server_key,
};
use crate::access::SERVERS;

const MOST_READS: usize = 1000;
const MOST_BYTES: usize = 8 << 20;

/// What made the function decide.
#[derive(Clone, Copy)]
pub enum Cause<'a> {
    /// A sweep or a timer.
    None,
    Event(&'a Event),
    /// The event at this sequence, which is fetched only if the function asks.
    Stored(u64),
}

pub struct Reads<'a> {
    pub view: &'a View,
    pub(super) decider: &'a Decider,
    /// The watched object, unless an event is handled.
    reader: Option<&'a Topic>,
    cause: Cause<'a>,
    /// Where a read looks that names no namespace.
    pub(super) namespace: Option<String>,
    pub(super) subscribed: HashSet<String>,
    /// The resourceVersion of each object that the function was given.
    pub(super) seen: HashMap<ObjectRef, String>,
    /// Each redacted value that it was given: the pointer, and what stood there.
    pub(super) blanks: HashMap<String, Value>,
    /// What `console.log` printed.
    pub logs: Vec<String>,
    count: usize,
    bytes: usize,
}

fn pods_by_node() -> Index {
    let values = |pod: &Object| Vec::from_iter(pod.text("/spec/nodeName").map(str::to_owned));
    Index { name: "pods by node", sources: vec![GroupKind::new("", "Pod").into()], values }
}

pub fn change_data(event: &Event) -> Option<&ChangeData> {
    if let Data::Change(data) = &event.data { event.present_object().map(|_| data) } else { None }
}

fn parse_selector(written: Option<Value>) -> Result<Selector> {
    let parsed = match written.unwrap_or_default() {
        Value::Null => Ok(Selector::default()),
        Value::String(text) => text.parse(),
        Value::Object(labels) if labels.values().all(Value::is_string) => Ok(Selector::from_labels(&labels.into())),
        other if other["matchLabels"].is_object() || other["matchExpressions"].is_array() => {
            Selector::from_label_selector(&other).ok_or_else(|| "the selector has an unknown operator".to_owned())
        }
        _ => Err("write the selector as text, such as `tier=web`, or as a map of labels".to_owned()),
    };
    parsed.map_err(Error::Refusal)
}

impl<'a> Reads<'a> {
    pub(super) fn new(decider: &'a Decider, view: &'a View, reader: Option<&'a Topic>, cause: Cause<'a>) -> Self {
        Self {
            view,
            decider,
            reader,
            cause,
            namespace: decider.spec.namespace.clone(),
            subscribed: HashSet::new(),
            seen: HashMap::new(),
            blanks: HashMap::new(),
            logs: Vec::new(),
            count: 0,
            bytes: 0,
        }
    }

    pub fn function(&self) -> &str {
        self.decider.spec.name()
    }

    /// Makes the object's namespace the one that reads look in. A Namespace stands for itself.
    pub(super) fn use_namespace_of(&mut self, object: &Object) {
        let is_namespace = object.group_kind() == GroupKind::new("", "Namespace");
        self.namespace = if is_namespace { Some(object.name()) } else { object.namespace() }.map(str::to_owned);
    }

    pub(super) fn subscribe(&mut self, key: String) {
        if let Some(reader) = self.reader {
            self.decider.subscriptions.add(reader, &key);
            self.subscribed.insert(key);
        }
    }

    pub(super) async fn lookup(&self, index: &Index, value: &str) -> Result<Vec<Topic>> {
        self.view.through(self.decider.queued_through.load(Ordering::Relaxed)).lookup(index, value).await
    }

    /// Notes that the function gets this object.
    pub(super) fn note_given(&mut self, ChangeData { object, redacted, .. }: &ChangeData) {
        self.seen.insert(object.reference(), object.resource_version().to_owned());
        let blanks = redacted.iter().filter_map(|pointer| Some((pointer.clone(), object.pointer(pointer)?.clone())));
        self.blanks.extend(blanks);
    }

    /// The last event of an object that exists, with a subscription.
    pub(super) async fn last_event(&mut self, object: &ObjectRef) -> Result<Option<Event>> {
        self.subscribe(object.key());
        Ok(self.view.last_event(object).await?.filter(|event| event.present_object().is_some()))
    }

    pub(super) fn resolve(&self, Named { resource, name, namespace }: &Named) -> Result<ObjectRef> {
        let access = &self.decider.access;
        let resource = access.resource(resource)?;
        let namespace = namespace.as_ref().or(self.namespace.as_ref()).filter(|_| resource.namespaced);
        if resource.namespaced && namespace.is_none_or(String::is_empty) {
            return Err(Error::Refusal(format!("give the namespace of the {} {name}", resource.kind)));
        }
        access.check_read(resource, namespace.map(String::as_str))?;
        Ok(resource.group_kind().named(namespace.map(String::as_str), name))
    }

    /// As JSON.
    pub async fn answer(&mut self, request: Request) -> Result<String> {
        self.count += 1;
        if self.count > MOST_READS {
            return Err(Error::Refusal(format!("one decision may read {MOST_READS} times: use `list`")));
        }
        let found = match request {
            Request::List { resource, namespace, selector, node } => {
                return self.list(&resource, namespace, &parse_selector(selector)?, node).await;
            }
            Request::Get(named) if named.resource.eq_ignore_ascii_case(SERVERS) => self.server(&named.name).await?,
            Request::Get(named) => json!(self.get(&self.resolve(&named)?).await?),
            Request::Digest(named) => json!(self.digest(&self.resolve(&named)?).await?),
            Request::Event => json!(self.cause().await?.as_ref().map(Event::outgoing)),
            Request::Previous => {
                let cause =
                    self.cause().await?.filter(|cause| self.reader.is_none_or(|reader| reader == cause.topic()));
                json!(cause.and_then(|cause| undo(
                    cause.object().or(cause.cloud().map(|(_, data)| &data.object))?,
                    cause.patch()?
                )))
            }
            Request::LastScheduled { cron } => json!(self.decider.access.schedule.last(&cron, self.view.now())?),
        };
        let found = found.to_string();
        self.count_bytes(found.len())?;
        Ok(found)
    }

    fn count_bytes(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        let too_many =
            || format!("one decision may read {} MiB: narrow the list by namespace or selector", MOST_BYTES >> 20);
        if self.bytes > MOST_BYTES { Err(Error::Refusal(too_many())) } else { Ok(()) }
    }

    async fn cause(&self) -> Result<Option<Event>> {
        match (self.cause, &self.decider.log) {
            (Cause::Event(event), _) => Ok(Some(event.clone())),
            (Cause::Stored(sequence), Some((log, _))) => {
                let Some(message) = log.message(sequence).await? else { return Ok(None) };
                // After a loss, any other event may have taken that sequence.
                Ok(log.open_or_set_aside(&message).await?.filter(|event| self.decider.access.can_read(&event.subject)))
            }
            _ => Ok(None),
        }
    }

    async fn get(&mut self, object: &ObjectRef) -> Result<Option<Object>> {
        let event = self.last_event(object).await?;
        let Some(data) = event.as_ref().and_then(change_data) else { return Ok(None) };
        check_whole(data)?;
        self.note_given(data);
        Ok(Some(data.object.clone()))
    }

    async fn server(&mut self, id: &str) -> Result<Value> {
        if !self.decider.access.reads_servers {
            return Err(Error::Refusal(format!(
                "it reads {SERVERS}, which it does not declare: add it to `meta.reads`"
            )));
        }
        self.subscribe(server_key(id));
        let event = self.view.server(id).await?;
        let server = event.as_ref().and_then(Event::cloud).filter(|(change, _)| *change != CloudChange::Deleted);
        Ok(json!(server.map(|(_, data)| &data.object)))
    }

    async fn list(
        &mut self,
        name: &str,
        namespace: Option<String>,
        selector: &Selector,
        node: Option<String>,
    ) -> Result<String> {
        let Self { view, decider, .. } = *self;
        if name.eq_ignore_ascii_case(SERVERS) {
            return Err(Error::Refusal("servers cannot be listed: use `get` with a server's id".to_owned()));
        }
        let resource = decider.access.resource(name)?;
        let namespace = namespace.or_else(|| self.namespace.clone()).filter(|name| resource.namespaced && name != "*");
        let namespace = namespace.as_deref();
        decider.access.check_read(resource, namespace)?;
        let kind = resource.group_kind();
        self.subscribe(kind.keys_in(namespace));
        let on_node = match &node {
            Some(_) if resource.full_name() != "pods" => {
                return Err(Error::Refusal("only pods are listed by `node`".to_owned()));
            }
            Some(node) => Some(self.lookup(&pods_by_node(), node).await?),
            None => None,
        };
        let mut found = Vec::new();
        let mut visit = |event: Event| {
            let Some(data @ ChangeData { object, .. }) = change_data(&event) else { return Ok(()) };
            if selector.matches(&object["metadata"]["labels"])
                && namespace.is_none_or(|namespace| object.namespace() == Some(namespace))
                && node.as_deref().is_none_or(|node| object.text("/spec/nodeName") == Some(node))
            {
                check_whole(data)?;
                let text = object.to_string();
                self.count_bytes(text.len())?;
                self.note_given(data);
                found.push((event.topic().key.clone(), text));
            }
            Ok(())
        };
        match on_node {
            Some(topics) => {
                for topic in topics {
                    view.latest(&topic).await?.into_iter().try_for_each(&mut visit)?;
                }
            }
            None => view.visit_existing(&kind, namespace, &mut visit).await?,
        }
        found.sort_unstable();
        Ok(format!("[{}]", Vec::from_iter(found.into_iter().map(|(_, text)| text)).join(",")))
    }
}

/// A missing field would pass for one that is not set.
pub fn check_whole(data: &ChangeData) -> Result<()> {
    let Some(omitted) = data.omitted.first() else { return Ok(()) };
    Err(Error::Refusal(format!(
        "the log omits {omitted} of {}, so the function cannot decide on it",
        data.object.reference()
    )))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use jiff::Timestamp;
    use wakeline_kubernetes::Catalog;
    use wakeline_runtime::testing::Sandbox;
    use wakeline_settings::FunctionTable;

    use super::*;
    use crate::{
        RunnerSettings, Spec,
        offline::{Offline, with_usual_kinds},
        reconciler::Reconciler,
    };

    #[derive(serde::Deserialize)]
    struct Lister;

    impl Reconciler for Lister {
        const NAME: &str = "lister";

        fn meta(&self) -> Value {
            json!({"watch": "configmaps"})
        }
    }

    #[tokio::test]
    async fn a_list_is_refused_if_the_log_omits_a_field_of_one_of_its_objects() {
        let table = FunctionTable::new(Lister::NAME, serde_json::Map::new()).unwrap();
        let spec = Spec::of_reconciler(table, Arc::new(Lister));
        let catalog = with_usual_kinds(&Catalog::default());
        let function = Offline::load(spec, &RunnerSettings::default(), &catalog).await.unwrap();
        // The function's own sandbox would publish each object as if it were whole.
        let sandbox = Sandbox::of(function.loaded(), Vec::new(), Timestamp::UNIX_EPOCH, |_, _| {});
        let config_map = |name: &str| {
            let metadata = json!({"namespace": "shop", "name": name, "labels": {"is": name}});
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "CONTENT"}})
        };
        sandbox.put(config_map("whole"));
        sandbox.log_metadata_only(GroupKind::new("", "ConfigMap"));
        sandbox.put(config_map("partial"));

        let view = sandbox.view();
        let mut reads = Reads::new(function.decider(), &view, None, Cause::None);
        let list = |selector: Option<Value>| Request::List {
            resource: "configmaps".to_owned(),
            namespace: Some("shop".to_owned()),
            selector,
            node: None,
        };
        assert!(reads.answer(list(Some(json!("is=whole")))).await.unwrap().contains("CONTENT"));
        let error = reads.answer(list(None)).await.unwrap_err();
        assert!(matches!(&error, Error::Refusal(reason) if reason.contains("the log omits /data")), "{error}");
    }
}
