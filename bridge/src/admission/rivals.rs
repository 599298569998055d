//! Finds out whether another replica has credited a change to a later request. Then this replica's request had failed.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use wakeline_bus::log::{Log, Result};
use wakeline_schemas::{Event, Via};

use crate::audit::Write;

/// With less between two requests, slow webhooks may have kept both running. Then both are stored, and neither is named alone.
const LEAD: SignedDuration = SignedDuration::from_secs(1);
/// By then, another replica that is not late has stored its record.
const STORED_WITHIN: Duration = Duration::from_millis(500);

pub async fn has_later_rival(log: &Log, change: &Event, (subject, own): &Write) -> Result<bool> {
    if change.time.duration_since(own.data.received_at) <= LEAD {
        return Ok(false);
    }
    let waited = Timestamp::now().duration_since(change.time).try_into().unwrap_or_default();
    tokio::time::sleep(STORED_WITHIN.saturating_sub(waited)).await;
    let (object, _subresource) = subject.topic.key.rsplit_once('.').unwrap_or_default();
    let filter = format!("audit.{}.{object}.*.*", subject.topic.origin);
    let mut sequence = change.sequence;
    while let Some(message) = log.next_message(&filter, sequence + 1).await? {
        sequence = message.sequence;
        let Ok(record) = message.decode() else { continue };
        let is_later = record.audit().is_some_and(|(_, rival)| {
            let fits_as_well = rival.uid.is_some() || own.data.uid.is_none();
            rival.via == Some(Via::Admission)
                && fits_as_well
                && rival.received_at.duration_since(own.data.received_at) > LEAD
        });
        // Each record of a change has that change's time.
        if is_later && record.time == own.time {
            return Ok(true);
        }
    }
    Ok(false)
}
