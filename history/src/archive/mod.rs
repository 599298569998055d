//! Archives of the log: CloudEvents as JSON lines, each chained to the one before. `docs/archives.md` has the format.

mod files;
pub(crate) mod line;
mod read;
mod signing_keys;
#[cfg(test)]
mod tests;
pub(crate) mod write;

use std::path::PathBuf;

pub(crate) use files::is_compressed;
pub use files::{files, next_file};
pub use read::{Corruption, Reader, Series};
use serde::{Deserialize, Serialize};
pub use signing_keys::{PublicKey, SigningKey};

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
}

/// An archive that was written or verified to its end.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    pub file: PathBuf,
    #[serde(flatten)]
    pub begin: Begin,
    #[serde(flatten)]
    pub end: End,
    /// The chain of its `end` line.
    pub chain: String,
}
