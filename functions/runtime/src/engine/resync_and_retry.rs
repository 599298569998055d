//! The two `sys` events that a function acts on: `resync` sweeps every object, `retry` takes up a dead letter.

use std::time::Duration;

use futures::StreamExt;
use wakeline_schemas::{Change, Data, Event, Retry, Subject, Topic};

use super::{Engine, SOON, Verdict};
use crate::{ClusterReader, Result};

impl Engine {
    pub(super) async fn sweep(&self, event: &Event) -> Result<Verdict> {
        let latest = self.log().latest(&event.subject.to_string()).await?.event();
        if latest.is_some_and(|latest| latest.sequence > event.sequence) {
            self.sweeps.lock().remove(&event.sequence);
            return Ok(Verdict::Done);
        }
        // Not by the hash in the event: one that earlier settings asked for can land last.
        let consumer = self.log().function_consumer(&self.consumer_name()).await?;
        if !consumer.is_some_and(|consumer| self.function.is_in_force(&consumer.registration)) {
            return Ok(Verdict::Later(SOON));
        }
        let unfinished = self.sweeps.lock().remove(&event.sequence);
        let topics = match unfinished {
            Some(topics) => topics,
            None => self.existing().await?,
        };
        let visits = futures::stream::iter(topics).map(|topic| self.visit(topic, event.sequence));
        let visits = visits.buffer_unordered(self.function.table.runtime.concurrency);
        let (topics, waits): (Vec<Topic>, Vec<Duration>) = visits.filter_map(std::future::ready).unzip().await;
        let Some(wait) = waits.into_iter().min() else { return Ok(Verdict::Done) };
        self.sweeps.lock().insert(event.sequence, topics);
        Ok(Verdict::Later(wait))
    }

    async fn existing(&self) -> Result<Vec<Topic>> {
        let cluster = self.reader.cluster();
        let keys = self.function.swept_keys(&*self.reader.catalog(None).await?);
        let objects = self.log().live_objects(cluster, &keys).await?;
        Ok(objects.iter().map(|object| object.topic(cluster)).collect())
    }

    /// Gives the topic back if it needs another visit.
    async fn visit(&self, topic: Topic, sweep: u64) -> Option<(Topic, Duration)> {
        if self.stop.is_cancelled() {
            return Some((topic, Duration::ZERO));
        }
        if self.shared.dead_letters.caused_by(&topic).iter().any(|letter| letter.sequence > sweep) {
            return None;
        }
        let verdict = match self.reader.latest(&topic).await {
            Ok(Some(event)) if event.change().is_none_or(Change::is_present) => self.handle_change(&event).await,
            Ok(_) => Verdict::Done,
            Err(_) => Verdict::Later(SOON),
        };
        if let Verdict::Later(wait) = verdict { Some((topic, wait)) } else { None }
    }

    pub(super) async fn retry(&self, retry: &Retry) -> Result<Verdict> {
        // An imported log has other sequences.
        let cause =
            self.log().message(retry.cause.sequence).await?.filter(|found| found.subject == retry.cause.subject);
        let event = match (cause, retry.cause.subject.parse::<Subject>()) {
            (Some(message), _) => match self.log().open(&message).await? {
                Ok(event) => Some(event),
                Err(unfit) => return Ok(self.reject_unreadable(&message, &unfit).await),
            },
            (None, Ok(subject)) => self.reader.latest(&subject.topic).await?,
            (None, Err(_)) => None,
        };
        let ours = |event: &Event| {
            (event.topic().origin == self.reader.cluster() || event.cloud().is_some())
                && !matches!(event.data, Data::Resync(_) | Data::Retry(_))
        };
        if let Some(event) = event.filter(ours) {
            return Ok(self.handle_change(&event).await);
        }
        let letter = self.shared.dead_letters.about(&self.outcome_topic(&retry.target));
        if let Some(letter) = letter {
            letter.resolve(self.log(), "Its event and its object are no longer in the log.").await?;
        }
        Ok(Verdict::Done)
    }
}
