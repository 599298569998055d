//! Answers a view from the API server alone, for commands that run without NATS.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::Mutex;
use wakeline_kubernetes::{ApiError, Catalog, Cluster};
use wakeline_schemas::{Change, Data, Envelope, Event, GroupKind, Object, SharedFields, Step, Subject, Topic};

use super::{FieldOwnership, Written, api::Api};
use crate::{ClusterReader, Events, Index, LiveRead, Result, StepResult, view::stream_of};

const CLUSTER: &str = "direct";

/// A kind, in one namespace or in all.
type Scope = (GroupKind, Option<String>);

/// Answers each question about the log with a `listed` of what the API server has. Each list is read once.
pub struct ApiOnlyReader {
    api: Api,
    lists: Mutex<HashMap<Scope, Vec<Event>>>,
    /// By the name of the index, then by value.
    indexes: Mutex<HashMap<&'static str, HashMap<String, Vec<Topic>>>>,
}

impl ApiOnlyReader {
    /// `program` is the field manager of its writes.
    pub fn new(cluster: Cluster, program: &str) -> Self {
        Self { api: Api::new(cluster, program), lists: Mutex::default(), indexes: Mutex::default() }
    }

    /// Makes later questions ask the server again.
    pub async fn forget(&self) {
        self.lists.lock().await.clear();
        self.indexes.lock().await.clear();
    }

    /// Makes one guarded write for a command's [`Backend`](crate::Backend), with no outcome in any log.
    pub async fn write(&self, step: &Step, shared: Option<&SharedFields>) -> Result<StepResult> {
        let ownership = match shared {
            Some(shared) => Some(FieldOwnership::read(&self.api, shared).await?),
            None => None,
        };
        let result = match self.api.write(step).await?.0 {
            Written::Applied => StepResult::Applied,
            Written::Conflict => StepResult::Conflict,
            Written::Rejected { code, message } => return Err(ApiError::status(code, message).into()),
        };
        if let Some(ownership) = ownership {
            ownership.release().await?;
        }
        Ok(result)
    }
}

#[async_trait]
impl ClusterReader for ApiOnlyReader {
    fn cluster(&self) -> &str {
        CLUSTER
    }

    async fn latest(&self, topic: &Topic) -> Result<Option<Event>> {
        Ok(self.latest_of_each(&topic.filter()).await?.pop())
    }

    async fn latest_of_each(&self, filter: &str) -> Result<Vec<Event>> {
        let ["k8s", _, group, kind, namespace, ..] = filter.split('.').collect::<Vec<_>>()[..] else {
            return Ok(Vec::new());
        };
        let namespace = Some(namespace.to_owned()).filter(|token| !matches!(token.as_str(), "*" | "_"));
        let catalog = self.api.catalog(None).await?;
        let mut lists = self.lists.lock().await;
        let mut found = Vec::new();
        for kind in catalog.kinds().filter(|served| Subject::covers(&format!("{group}.{kind}"), &served.key())) {
            let whole = (kind.clone(), None);
            let key = if lists.contains_key(&whole) { whole } else { (kind.clone(), namespace.clone()) };
            if !lists.contains_key(&key) {
                let objects = self.api.read(&LiveRead::all(kind, namespace.as_deref())).await?;
                lists.insert(key.clone(), objects.into_iter().map(listed).collect());
            }
            let matching = lists[&key].iter().filter(|event| Subject::covers(filter, &event.subject.to_string()));
            found.extend(matching.cloned());
        }
        Ok(found)
    }

    async fn history<'a>(&'a self, topic: &Topic) -> Result<Events<'a>> {
        self.latest_of_each(&topic.filter()).await.map(stream_of)
    }

    async fn lookup(&self, index: &Index, value: &str, _sequence: u64) -> Result<Vec<Topic>> {
        let mut indexes = self.indexes.lock().await;
        if !indexes.contains_key(index.name) {
            let mut topics: HashMap<String, Vec<Topic>> = HashMap::new();
            for filter in index.filters(CLUSTER, &*self.catalog(None).await?) {
                for event in self.latest_of_each(&filter).await? {
                    for held in event.object().into_iter().flat_map(index.values) {
                        topics.entry(held).or_default().push(event.topic().clone());
                    }
                }
            }
            indexes.insert(index.name, topics);
        }
        Ok(indexes[index.name].get(value).cloned().unwrap_or_default())
    }

    async fn catalog(&self, with: Option<&GroupKind>) -> Result<Arc<Catalog>> {
        self.api.catalog(with).await
    }

    async fn live(&self, read: &LiveRead) -> Result<Vec<Object>> {
        self.api.read(read).await
    }
}

fn listed(object: Object) -> Event {
    let subject = Topic::object(CLUSTER, &object.reference()).subject(Change::Listed);
    let envelope = Envelope::new(&subject, object.uid().to_owned(), Timestamp::now(), Data::Change(object.into()));
    Event { sequence: 0, subject, envelope }
}
