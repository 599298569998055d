//! Keeps a live function from acting on what happened while it was switched to a dry run, or off.
//!
//! A consumer collects events all the while, as it must for a function that is down or scaled to zero. Two things tell
//! a pause from that: `init` ran with settings that lack the live function, or a dry run got events that it did not.
//! Neither stops a live replica that is running, so a dry run beside one does no harm.

use jiff::{SignedDuration, Timestamp};

use super::{
    catch_up,
    metadata::{FunctionConsumer, Pause, Pauses},
    registration::{Consumer, Gap, Kind},
};
use crate::{
    Lease,
    log::{Log, Result, Start},
};

/// A function that is scaled to zero starts within this time of an event, also while someone tries a dry run.
const SCALES_UP_WITHIN: SignedDuration = SignedDuration::from_mins(2);

impl Log {
    /// Records that the settings lack this live function from now on.
    pub async fn pause_consumer(&self, consumer: &FunctionConsumer) -> Result<()> {
        if consumer.pauses.is_paused() {
            return Ok(());
        }
        let current = Some(self.state().await?.last_sequence);
        self.update_pauses(&consumer.info.name, |pauses| pauses.current = current).await
    }

    /// The time of the consumer's first message that `pause` covers and no earlier one does.
    async fn first_left_out(&self, consumer: &FunctionConsumer, pause: &Pause) -> Result<Option<Timestamp>> {
        let mut cursor = self.cursor(self.filters_of(consumer), Start::Sequence(pause.after + 1)).headers_only();
        while let Some(message) = cursor.next_stored().await?.filter(|message| !pause.is_over_at(message)) {
            if pause.covers(&message) && !consumer.pauses.covers(&message) {
                return Ok(Some(message.time));
            }
        }
        Ok(None)
    }

    /// Reads the consumer again, so as not to put back settings that were replaced meanwhile.
    pub(super) async fn update_pauses(&self, name: &str, change: impl FnOnce(&mut Pauses)) -> Result<()> {
        let Some(mut consumer) = self.function_consumer(name).await? else { return Ok(()) };
        change(&mut consumer.pauses);
        self.store_consumer(name, &self.filters_of(&consumer), &consumer.registration, &consumer.pauses, false).await
    }

    /// Whether a replica is taking its events.
    async fn is_read(&self, consumer: &FunctionConsumer) -> Result<bool> {
        let FunctionConsumer { info, .. } = consumer;
        Ok(info.num_waiting > 0 || Lease::holder(self, &catch_up::lease_key(&info.name)).await?.is_some())
    }
}

impl Consumer {
    /// Ends a pause, and gives the stored consumer. Publishes a `gap` first if the pause leaves events out.
    pub(super) async fn resume(&self) -> Result<Option<FunctionConsumer>> {
        let Some(mut stored) = self.stored().await? else { return Ok(None) };
        let mut pauses = Pauses { current: None, ended: stored.pauses.ended.clone() };
        pauses.ended.retain(|pause| pause.through > stored.info.ack_floor.stream_sequence);
        let mut times = Vec::new();
        for pause in self.ending_pauses(&stored).await? {
            if let Some(time) = self.log.first_left_out(&stored, &pause).await? {
                times.push(time);
                pauses.ended.push(pause);
            }
        }
        if let Some(from) = times.into_iter().min() {
            self.publish_gap(Gap::Paused, Some(from)).await?;
        }
        if pauses != stored.pauses {
            self.log.update_pauses(&self.name, |recorded| recorded.clone_from(&pauses)).await?;
            stored.pauses = pauses;
        }
        Ok(Some(stored))
    }

    async fn ending_pauses(&self, live: &FunctionConsumer) -> Result<Vec<Pause>> {
        // The forwarder pulls for a function that has a `url`, whether or not a replica of the function runs.
        let replicas_pull = matches!(self.kind, Kind::Route { .. }) || self.table.runtime.url.is_none();
        if live.registration.dry_run || live.lag() == 0 || (replicas_pull && self.log.is_read(live).await?) {
            return Ok(Vec::new());
        }
        let after = if replicas_pull { live.info.delivered } else { live.info.ack_floor }.stream_sequence;
        let mut pauses = Vec::new();
        if let Some(since) = live.pauses.current {
            let through = self.log.state().await?.last_sequence;
            pauses.push(Pause { after: after.max(since), through, from: None, until: None });
        }
        if let Some(dry_run) = self.log.function_consumer(&live.dry_run_name()).await? {
            pauses.push(Pause {
                after,
                through: dry_run.info.delivered.stream_sequence,
                from: Timestamp::from_nanosecond(dry_run.info.created.unix_timestamp_nanos()).ok(),
                until: self.log.is_read(&dry_run).await?.then(|| Timestamp::now() - SCALES_UP_WITHIN),
            });
        }
        pauses.retain(|pause| pause.through > pause.after);
        Ok(pauses)
    }
}
