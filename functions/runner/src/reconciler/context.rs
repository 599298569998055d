//! A script's `ctx`, for Rust.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;
use wakeline_runtime::{Error, Result};
use wakeline_schemas::Object;

use crate::decision::{Answer, Named, Reads, Request, RequestedStep, Write};

/// Reads the log, and collects the plan. A namespace of `None` is that of the watched object.
pub struct Context<'a, 'r> {
    pub(super) reads: &'a mut Reads<'r>,
    pub(super) answer: Answer,
    pub(super) has_failed_read: bool,
}

fn named(resource: &str, name: &str, namespace: Option<&str>) -> Named {
    Named { resource: resource.to_owned(), name: name.to_owned(), namespace: namespace.map(str::to_owned) }
}

impl Context<'_, '_> {
    async fn read<T: DeserializeOwned>(&mut self, request: Request) -> Result<T> {
        let found = self.reads.answer(request).await.inspect_err(|_| self.has_failed_read = true)?;
        serde_json::from_str(&found).map_err(|error| Error::Failure(error.to_string()))
    }

    fn step(&mut self, write: Write, reason: impl Into<String>) {
        self.answer.steps.push(RequestedStep { write, reason: reason.into(), place: None });
    }

    /// A plan that was made without a read would prune what it should keep.
    pub(super) fn finish(self) -> Result<Answer> {
        let ignored = || Error::Failure("it went on after a read had failed: pass the error on with `?`".to_owned());
        if self.has_failed_read { Err(ignored()) } else { Ok(self.answer) }
    }

    /// The time: in a test, the case's.
    pub fn now(&self) -> Timestamp {
        self.reads.view.now()
    }

    /// One object, if it exists.
    pub async fn get(&mut self, resource: &str, name: &str, namespace: Option<&str>) -> Result<Option<Object>> {
        self.read(Request::Get(named(resource, name, namespace))).await
    }

    /// The namespace `*` stands for all, and an empty selector matches every object.
    pub async fn list(&mut self, resource: &str, namespace: Option<&str>, selector: &str) -> Result<Vec<Object>> {
        let (resource, namespace) = (resource.to_owned(), namespace.map(str::to_owned));
        self.read(Request::List { resource, namespace, selector: Some(selector.into()), node: None }).await
    }

    /// The Pods of one Node.
    pub async fn pods_on(&mut self, node: &str) -> Result<Vec<Object>> {
        let (namespace, node) = (Some("*".to_owned()), Some(node.to_owned()));
        self.read(Request::List { resource: "pods".to_owned(), namespace, selector: None, node }).await
    }

    /// A text that changes when a ConfigMap's or a Secret's data does.
    pub async fn digest(&mut self, resource: &str, name: &str, namespace: Option<&str>) -> Result<Option<String>> {
        self.read(Request::Digest(named(resource, name, namespace))).await
    }

    /// The CloudEvent that caused this call, if one did.
    pub async fn event(&mut self) -> Result<Option<Value>> {
        self.read(Request::Event).await
    }

    /// The object before that event, if the event updated it.
    pub async fn previous(&mut self) -> Result<Option<Object>> {
        self.read(Request::Previous).await
    }

    /// The latest time of a cron schedule that is not after [`Self::now`].
    pub async fn last_scheduled(&mut self, cron: &str) -> Result<Option<Timestamp>> {
        self.read(Request::LastScheduled { cron: cron.to_owned() }).await
    }

    /// Stands for the data of a Secret or a ConfigMap, as the `data` of a manifest.
    pub fn copy_of(&self, resource: &str, name: &str, namespace: Option<&str>) -> Value {
        serde_json::json!({"$copyOf": {"resource": resource, "name": name, "namespace": namespace}})
    }

    /// Sends the part of a merge patch that differs.
    pub fn patch(&mut self, object: &Object, patch: Value, reason: impl Into<String>) {
        self.step(Write::Patch { object: object.clone().into_value(), patch }, reason);
    }

    /// Creates the object and keeps it so. It is deleted once a call no longer applies it.
    pub fn apply(&mut self, manifest: Value, reason: impl Into<String>) {
        self.step(Write::Apply { object: manifest }, reason);
    }

    /// Deletes the object, unless it is protected or has changed since it was read.
    pub fn delete(&mut self, object: &Object, reason: impl Into<String>) {
        self.step(Write::Delete { object: object.clone().into_value() }, reason);
    }

    /// Evicts the Pod, within its disruption budget.
    pub fn evict(&mut self, pod: &Object, reason: impl Into<String>) {
        self.step(Write::Evict { object: pod.clone().into_value() }, reason);
    }

    /// Calls the function again then. The earliest time counts.
    pub fn requeue_at(&mut self, time: Timestamp) {
        self.answer.requeue_at = self.answer.requeue_at.into_iter().chain([time]).min();
    }

    /// Publishes an event. `reconcile` publishes the same data for the same object once within the log's retention.
    pub fn emit(&mut self, topic: &str, data: Value) {
        self.step(Write::Emit { topic: topic.to_owned(), data }, "");
    }
}
