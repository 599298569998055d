//! Archives of the log: CloudEvents as JSON lines, each chained to the one before. `docs/archives.md` has the format.

mod files;
pub(crate) mod line;
mod read;
mod signing_keys;
#[cfg(test)]
mod tests;
pub(crate) mod write;

use std::path::PathBuf;

pub use files::{bucket_in, files, next_file};
pub(crate) use files::{is_archive, is_compressed};
use jiff::Timestamp;
pub use line::Origin;
pub use read::{Corruption, Reader, Series};
use serde::{Deserialize, Serialize};
pub use signing_keys::{PublicKey, SigningKey};
pub use write::Writer;

use crate::stored_period::StoredPeriod;

const FORMAT: u32 = 1;
const BEGIN: &str = "archive.begin";
const END: &str = "archive.end";
const SIGNATURE: &str = "archive.signature";

/// On an imported message: when the first log stored it.
pub(crate) const STORED_HEADER: &str = "Wakeline-Stored";
/// On the first imported message: the archive's horizon.
pub(crate) const HORIZON_HEADER: &str = "Wakeline-Horizon";
/// On an imported message: its line's chain, from which an interrupted import resumes.
pub(crate) const CHAIN_HEADER: &str = "Wakeline-Chain";
/// In the state bucket: the period of the last archive that was imported.
pub(crate) const IMPORTED_KEY: &str = "imported";

/// The `data` of the first line.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Begin {
    pub format: u32,
    pub stream_id: String,
    /// The chain of the `end` line of the archive that this one continues.
    pub previous: Option<String>,
    /// In hex. If it is set, a signature line must follow the end.
    pub public_key: Option<String>,
    /// Added to its sequences, they go on rising after the stream was made anew.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sequence_offset: u64,
    /// In a bucket: the name of the export whose events it repeats.
    #[serde(default, skip_serializing_if = "is_default")]
    pub copy_of: Option<String>,
    #[serde(flatten)]
    pub period: StoredPeriod,
}

/// The `data` of the line after the last event.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct End {
    pub events: u64,
    /// How many messages were skipped, since they are not valid events.
    pub set_aside: u64,
    /// The next archive begins after this.
    pub last_sequence: u64,
    /// When that message was stored, which tells it from another that took its sequence after a loss.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_stored: Option<Timestamp>,
    /// It reached its size limit, so its period ends at `last_stored`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_full: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// An archive that was written or verified to its end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub file: PathBuf,
    #[serde(flatten)]
    pub begin: Begin,
    #[serde(flatten)]
    pub end: End,
    /// The chain of its `end` line.
    pub chain: String,
}

impl Summary {
    fn ended(mut self, end: End, chain: &line::Chain) -> Self {
        if let Some(last) = end.last_stored.filter(|_| end.is_full) {
            self.begin.period.end = last;
            self.begin.period.unwatched.retain(|_, since| *since <= last);
        }
        Self { end, chain: String::from_utf8_lossy(chain).into_owned(), ..self }
    }

    /// Its last sequence as queries show it, with the offset.
    pub(crate) fn last_shown_sequence(&self) -> u64 {
        self.begin.sequence_offset + self.end.last_sequence
    }

    /// No event in it was stored later, by the clock of NATS.
    pub(crate) fn stored_until(&self) -> Timestamp {
        self.end.last_stored.unwrap_or(self.begin.period.end)
    }
}
