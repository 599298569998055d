//! `ctx.digest`: a text that changes when a ConfigMap's or a Secret's data does.
//!
//! Data with no redacted value is hashed. A hash of a secret would let a reader test guesses, and the log lacks the
//! secret anyway. So there the text stands for the resourceVersion at which the log shows the data to have last changed.
//! The state bucket remembers that version, since the log drops old events.

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use wakeline_bus::consumers::state_key;
use wakeline_runtime::{Error, Result};
use wakeline_schemas::{Event, Object, ObjectRef, token};

use super::reads::{Reads, change_data, check_whole};

#[derive(Serialize, Deserialize)]
struct Versions {
    uid: String,
    /// The events up to this one were looked at.
    checked: u64,
    changed: u64,
}

fn is_of_data(pointer: &str) -> bool {
    matches!(pointer.split('/').nth(1), Some("data" | "binaryData"))
}

fn version(object: &Object) -> u64 {
    object.resource_version().parse().unwrap_or_default()
}

impl Reads<'_> {
    pub(super) async fn digest(&mut self, object: &ObjectRef) -> Result<Option<String>> {
        if !object.group.is_empty() || !["ConfigMap", "Secret"].contains(&object.kind.as_str()) {
            return Err(Error::Refusal("`digest` takes configmaps or secrets".to_owned()));
        }
        let Some(event) = self.last_event(object).await? else { return Ok(None) };
        let Some(data) = change_data(&event) else { return Ok(None) };
        check_whole(data)?;
        let hashed = match data.redacted.iter().any(|pointer| is_of_data(pointer)) {
            true => json!([data.object.uid(), self.last_change(&event, &data.object).await?]),
            false => json!([data.object["data"], data.object["binaryData"]]),
        };
        Ok(Some(token::digest(hashed.to_string())[..16].to_owned()))
    }

    async fn last_change(&self, last: &Event, object: &Object) -> Result<u64> {
        let saved = self.decider.log.as_ref().map(|(log, consumer)| {
            (log.state_bucket(), state_key(consumer, &format!("digest.{}", token::digest(&last.topic().key))))
        });
        let mut known = match &saved {
            Some((bucket, key)) => bucket.get::<Versions>(key).await?.value.filter(|known| known.uid == object.uid()),
            None => None,
        };
        if let Some(known) = known.as_ref().filter(|known| known.checked >= version(object)) {
            return Ok(known.changed);
        }
        let mut history = self.view.stream_history(last.topic()).await?;
        while let Some(event) = history.try_next().await? {
            let Some(state) = event.present_object().filter(|state| state.uid() == object.uid()) else { continue };
            let checked = version(state);
            if known.as_ref().is_none_or(|known| known.checked < checked) {
                // The bridge may not have known whether a redacted value changed.
                let is_same = event
                    .patch()
                    .filter(|_| !event.is_inferred() && event.uncompared.is_none())
                    .is_some_and(|patch| !patch.iter().any(|step| is_of_data(step.path())));
                let changed = known.filter(|_| is_same).map_or(checked, |known| known.changed);
                known = Some(Versions { uid: object.uid().to_owned(), checked, changed });
            }
        }
        if let Some((bucket, key)) = &saved {
            bucket.put(key, &known, None).await?;
        }
        Ok(known.map_or_else(|| version(object), |known| known.changed))
    }
}
