//! Compares an observation with its resource's last event, and hands the change to the fenced writer.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use wakeline_bus::{
    log::{Latest, Log, Result, Start},
    writer::{Comparison, TopicWriter},
};
use wakeline_schemas::{CloudChange, CloudData, Envelope, Event, Topic, token};
use wakeline_service::{metrics::Counter, retry};

use super::{
    Shared,
    classify_change::{self, ResourceState},
    index::{Index, digest},
    observation::Observation,
};

static EVENTS: Counter<2> = Counter::new("openstack_events", "OpenStack events stored", ["service", "action"]);

/// Leaves time for changes when much is expiring.
const REPUBLISHED_AT_ONCE: usize = 2000;

/// Returns once the observation is stored, or known to need no event. Gives its topic.
pub async fn store(index: &mut Index<'_>, mut seen: Observation) -> Topic {
    let shared = index.shared;
    if seen.project.is_empty() && !seen.id.is_empty() {
        seen.project = retry(|| project_of(shared, &seen)).await;
    }
    let topic = seen.topic(shared.settings.name());
    let mut comparison = ResourceComparison { index, last: None, observed: Some(seen) };
    shared.writer.write(topic.clone(), None, &mut comparison).await;
    topic
}

/// Publishes `listed` for each live resource whose last event the log will soon drop.
pub async fn republish_expiring(shared: &Shared<'_>, index: &mut Index<'_>) {
    let expiring = shared.writer.expiring(index.live()).into_iter().take(REPUBLISHED_AT_ONCE);
    for topic in expiring.map(|(topic, _)| topic.clone()).collect::<Vec<_>>() {
        shared.writer.write(topic, None, &mut ResourceComparison { index, last: None, observed: None }).await;
    }
}

struct ResourceComparison<'a, 'i> {
    index: &'a mut Index<'i>,
    last: Option<Event>,
    /// `None` republishes the last state.
    observed: Option<Observation>,
}

impl Comparison for ResourceComparison<'_, '_> {
    fn set_last(&mut self, latest: Latest) {
        self.last = latest.event();
    }

    async fn append_changes(&mut self, topic: &mut TopicWriter<'_>) -> Result<()> {
        let index = &mut *self.index;
        let previous = index.state_as_of(self.last.as_ref()).await?;
        let Some(seen) = &mut self.observed else { return republish(index, topic, previous).await };
        let sent = seen.notification.is_some().then_some(seen.time);
        let may_be_stored = sent.is_some() && (seen.is_repeated || topic.is_retry());
        let decided = if may_be_stored && is_in_log(index.shared.log, &topic.topic, seen).await? {
            None
        } else {
            seen.changed_secrets = index.changed_secrets(&topic.topic, seen);
            classify_change::classify(previous.as_ref(), seen, &index.shared.settings.redact_metadata)
        };
        match decided {
            Some((CloudChange::Noted, _)) if seen.is_duplicate => {}
            Some(state) => {
                append(index, topic, &state, sent).await?;
                if state.0 != CloudChange::Noted {
                    index.put_secrets(&topic.topic, seen);
                }
            }
            None => previous.iter().for_each(|state| index.put(&topic.topic, state, topic.fence(), None)),
        }
        Ok(())
    }
}

async fn republish(index: &mut Index<'_>, topic: &mut TopicWriter<'_>, previous: Option<ResourceState>) -> Result<()> {
    let Some((_, data)) = previous.filter(|(change, _)| *change != CloudChange::Deleted) else {
        index.remove(&topic.topic);
        return Ok(());
    };
    let (data, _) = classify_change::redact_again(data, &index.shared.settings.redact_metadata);
    append(index, topic, &(CloudChange::Listed, CloudData { patch: None, notification: None, ..data }), None).await
}

/// `sent` is a notification's own time.
async fn append(
    index: &mut Index<'_>,
    topic: &mut TopicWriter<'_>,
    state @ (change, data): &ResourceState,
    sent: Option<Timestamp>,
) -> Result<()> {
    let subject = topic.topic.subject(change);
    let occasion = data.notification.as_ref().map_or_else(|| json!(topic.fence()), |notification| json!(notification));
    let id = token::digest(format!("{subject} {occasion} {}", digest(data)));
    let mut envelope = Envelope::new(&subject, id, sent.unwrap_or_else(Timestamp::now), data)
        .about(&data.reference(), Some(data.id()));
    envelope.traceparent = Some(wakeline_service::spans::begin_trace(&subject));
    envelope.inferred = (sent.is_none() && *change != CloudChange::Listed).then(|| "true".to_owned());
    let stored = topic.append(topic.prepare(subject, envelope)).await?;
    EVENTS.add([&data.service, (*change).into()], 1);
    index.put(&topic.topic, state, stored.sequence, Some(stored.time));
    Ok(())
}

/// Whether the topic has an event of the observation's notification.
async fn is_in_log(log: &Log, topic: &Topic, seen: &Observation) -> Result<bool> {
    // Some topics, such as a service's logins, are long. The margin is for the cloud's clock.
    let since = seen.time.min(Timestamp::now()).checked_sub(SignedDuration::from_mins(15));
    let mut cursor = log.cursor([topic.filter()], since.map_or(Start::First, Start::Time));
    while let Some(message) = cursor.next_stored().await? {
        let event = log.open_or_set_aside(&message).await?;
        if event.as_ref().and_then(Event::cloud).is_some_and(|(_, data)| data.notification == seen.notification) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Some messages name a resource without its project.
async fn project_of(shared: &Shared<'_>, seen: &Observation) -> Result<String> {
    let [resource, id] = [&seen.kind.resource, &seen.id].map(|name| token::escape(name));
    let filter = format!("openstack.{}.{}.{resource}.*.{id}.*", shared.settings.name(), seen.kind.service);
    let last = shared.log.latest(&filter).await?.event();
    Ok(last.as_ref().and_then(Event::cloud).map(|(_, data)| data.project().to_owned()).unwrap_or_default())
}
