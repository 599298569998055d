//! Takes each event of the runner's consumer to the functions that it concerns.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::future::join_all;
use hashlink::LruCache;
use parking_lot::Mutex;
use wakeline_bus::{consumers::Verdict, log::Message};
use wakeline_schemas::{Data, Family, GroupKind, Notice, Object, Subject, Topic, token};
use wakeline_service::report_outage;

use super::{
    Context,
    active::Active,
    function::Function,
    queue::{AT_ONCE, Work},
};

const SOON: Duration = Duration::from_secs(1);
/// More events of one function wait in NATS, so that a slow one leaves room for the others' events.
const MOST_HANDLED_AT_ONCE: usize = 16;

pub struct Dispatcher {
    context: Arc<Context>,
    resource_kinds: Vec<GroupKind>,
    /// The functions that are done with a message which comes again for another.
    handled: Mutex<LruCache<u64, Vec<String>>>,
    /// A function's name for each `handle` that runs.
    handling: Mutex<Vec<String>>,
}

impl Dispatcher {
    pub fn new(context: Arc<Context>, resource_kinds: Vec<GroupKind>) -> Self {
        Self { context, resource_kinds, handled: Mutex::new(LruCache::new(10_000)), handling: Mutex::default() }
    }

    pub async fn dispatch(&self, message: &Message) -> Verdict {
        let Ok(subject) = message.subject.parse() else { return Verdict::Done };
        match self.try_dispatch(message, &subject).await {
            // Another leader must see what changed, for its own subscriptions.
            Ok(_) if !self.context.lease.is_unbroken().await => Verdict::Later(SOON),
            Ok(verdict) => verdict,
            Err(error) => {
                report_outage(&error.to_string());
                Verdict::Later(SOON)
            }
        }
    }

    async fn try_dispatch(&self, message: &Message, subject: &Subject) -> anyhow::Result<Verdict> {
        let context = &self.context;
        let Topic { family, origin, key } = &subject.topic;
        let is_here = *origin == context.consumer.cluster;
        if !is_here && *family != Family::Openstack {
            return Ok(Verdict::Done);
        }
        if *family == Family::K8s
            && self.resource_kinds.iter().any(|kind| key.starts_with(&format!("{}.", kind.key())))
            && let Some(event) = context.consumer.log.open_or_set_aside(message).await?
            && let Some(resource) = event.object()
        {
            context.reload(&resource.reference()).await?;
        }
        let functions = context.active_functions();
        let is_resync = message.subject == context.consumer.filter(Notice::Resync);
        let retry = self.retry_in(message, subject).await?;
        let applied = self.applied_object(message, subject).await?;
        let is_queued = self.handled.lock().contains_key(&message.sequence);
        let mut queued = Vec::new();
        let mut handlers = Vec::new();
        for (function, active, since) in &functions {
            let access = &active.decider.access;
            let retried =
                retry.as_ref().filter(|(name, _)| *name == token::escape(function.spec.name())).map(|(_, cause)| cause);
            if is_queued {
                // It has come again for a `handle`.
            } else if is_resync || retried.is_some_and(|cause| access.is_of_watched_kind(cause)) {
                function.enqueue(|queue| queue.sweep_at(Some(AT_ONCE)));
                queued.push(function);
            } else if access.can_read(subject) && enqueue(function, active, message, subject, applied.as_ref()) {
                queued.push(function);
            }
            let is_retried = retried.is_some_and(|cause| access.handles(origin, &cause.to_string()));
            if is_retried || (message.sequence > *since && access.handles(&context.consumer.cluster, &message.subject))
            {
                handlers.push(self.handle(function, message));
            }
        }
        context.save_if_needed(&queued).await?;
        let Some(wait) = join_all(handlers).await.into_iter().flatten().min() else {
            self.handled.lock().remove(&message.sequence);
            return Ok(Verdict::Done);
        };
        self.handled.lock().entry(message.sequence).or_insert_with(Vec::new);
        Ok(Verdict::Later(wait))
    }

    /// The function's token, and the subject of the event that it is asked to try again.
    async fn retry_in(&self, message: &Message, subject: &Subject) -> anyhow::Result<Option<(String, Subject)>> {
        if subject.topic.family != Family::Sys || subject.last.parse() != Ok(Notice::Retry) {
            return Ok(None);
        }
        let event = self.context.consumer.log.open_or_set_aside(message).await?;
        let Some(Data::Retry(retry)) = event.as_ref().map(|event| &event.data) else { return Ok(None) };
        Ok(subject.topic.key.split('.').next().map(str::to_owned).zip(retry.cause.subject.parse().ok()))
    }

    /// The event's object, if a function may have applied it. Other events are not even parsed.
    async fn applied_object(&self, message: &Message, subject: &Subject) -> anyhow::Result<Option<Object>> {
        let mentions = |text: &str| memchr::memmem::find(&message.payload, text.as_bytes()).is_some();
        if subject.topic.family != Family::K8s || !(mentions(Object::MANAGED) || mentions("\"dataref\"")) {
            return Ok(None);
        }
        Ok(self.context.consumer.log.open_or_set_aside(message).await?.and_then(|event| event.object().cloned()))
    }

    /// Gives the wait, if the function needs the message again.
    async fn handle(&self, function: &Function, message: &Message) -> Option<Duration> {
        let name = function.spec.name().to_owned();
        if self.handled.lock().get(&message.sequence).is_some_and(|names| names.contains(&name)) {
            return None;
        }
        if self.handling.lock().iter().filter(|other| **other == name).count() >= MOST_HANDLED_AT_ONCE {
            return Some(SOON);
        }
        self.handling.lock().push(name.clone());
        let verdict = match function.ready(&self.context).await {
            Some(active) => active.handler.handle_message(message).await,
            None => Verdict::Later(function.pause()),
        };
        let mut handling = self.handling.lock();
        if let Some(at) = handling.iter().position(|other| *other == name) {
            handling.swap_remove(at);
        }
        // Its service's state may have changed.
        function.enqueue(|_| ());
        if let Verdict::Later(wait) = verdict {
            return Some(wait);
        }
        self.handled.lock().entry(message.sequence).or_insert_with(Vec::new).push(name);
        None
    }
}

/// Queues the watched objects that the event concerns.
fn enqueue(
    function: &Function,
    active: &Active,
    message: &Message,
    subject: &Subject,
    applied: Option<&Object>,
) -> bool {
    let is_whole = active.is_swept.load(Ordering::Relaxed);
    let all = active.decider.concerned_by(subject, applied);
    if all.is_empty() && is_whole {
        return false;
    }
    function.enqueue(|queue| {
        for (topic, object) in all {
            let delivered = (topic == subject.topic).then(|| Arc::new(message.clone()));
            queue.add(topic, Work { cause: Some(message.sequence), object, delivered });
        }
        // After a start, only a sweep shows who reads the object.
        queue.sweep_at((!is_whole).then_some(AT_ONCE));
    });
    true
}
