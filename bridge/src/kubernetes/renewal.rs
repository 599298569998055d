//! Says `listed` and `synced` again before retention or `max_bytes` drops the last event of a live object.

use jiff::Timestamp;
use tokio::sync::watch;
use wakeline_bus::log::LogState;

use super::{index::Version, recorder::Recorder, rules::How, scope::Scope, store::Job};

pub struct Renewal {
    log: watch::Receiver<LogState>,
    /// The sequence and time of the last `synced`.
    synced: Option<(u64, Timestamp)>,
    due: Vec<(Box<str>, u64)>,
}

impl Renewal {
    pub fn new(scope: &Scope, synced: Option<(u64, Timestamp)>) -> Self {
        Self { log: scope.term.log_state.clone(), synced, due: Vec::new() }
    }

    /// Renews what is due, as far as changes leave room, until `other` is done or something else has happened.
    pub async fn renew_until<T>(
        &mut self,
        scope: &Scope,
        recorder: &mut Recorder,
        other: impl Future<Output = T>,
    ) -> Option<T> {
        while recorder.has_spare_room()
            && let Some((key, sequence)) = self.due.pop()
        {
            recorder.submit(Job::unseen(key, How::Ageing(sequence), Version::default()), None).await;
        }
        let either = async {
            tokio::select! {
                biased;
                Ok(()) = self.log.changed() => None,
                result = other => Some(result),
            }
        };
        let result = recorder.progress_or(either).await?;
        if result.is_none() && self.due.is_empty() {
            self.find_due(scope, recorder).await;
        }
        result
    }

    async fn find_due(&mut self, scope: &Scope, recorder: &mut Recorder) {
        let is_due = crate::ageing::is_due(&self.log.borrow());
        let due = recorder.index.iter().filter(|(_, entry)| is_due(entry.sequence, entry.stored_millis));
        self.due = due.map(|(key, entry)| (key.clone(), entry.sequence)).collect();
        self.due.sort_unstable_by_key(|(_, sequence)| std::cmp::Reverse(*sequence));
        if self.synced.is_none_or(|(sequence, time)| is_due(sequence, time.as_millisecond())) {
            self.say_synced(scope, recorder).await;
        }
        let oldest = self.oldest(recorder);
        recorder.checkpoint.iter_mut().for_each(|checkpoint| checkpoint.oldest = oldest);
    }

    pub async fn say_synced(&mut self, scope: &Scope, recorder: &mut Recorder) -> u64 {
        let sequence = recorder.during(scope.say_synced(recorder.index.len())).await;
        self.synced = Some((sequence, Timestamp::now()));
        sequence
    }

    /// The earliest event that the log must keep.
    pub fn oldest(&self, recorder: &Recorder) -> u64 {
        let sequences = recorder.index.values().map(|entry| entry.sequence);
        sequences.chain(self.synced.map(|(sequence, _)| sequence)).min().unwrap_or_default()
    }
}
