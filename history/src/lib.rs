//! Answers queries about the past from stored events alone, restores deleted objects, and writes and reads archives.
//!
//! A [`Store`] reads the log, a bucket and exports in the same way. A [`History`] adds which sources were watched and
//! when. Each query is one of its methods, and comes with the [`Limitation`]s of its answer. Nothing here prints.

pub mod archive;
mod audit;
pub mod background;
pub mod bucket;
mod cluster_choice;
pub mod describe;
mod export;
pub mod field_changes;
mod field_paths;
mod import;
mod junction;
pub mod kubectl;
mod lifecycle;
mod line_diff;
mod object_state;
mod parallel_parsing;
mod query;
pub mod replay;
pub mod resend;
pub mod restore;
pub mod rollouts;
mod scan;
mod scan_range;
mod selection;
mod sources;
mod store;
mod stored_period;
mod temp_event_file;
mod time_argument;
pub mod yaml;

use futures::TryStreamExt;
use jiff::Timestamp;
use wakeline_bus::log::{Log, Start};
use wakeline_schemas::{Data, Event};

use self::{
    archive::{CHAIN_HEADER, HORIZON_HEADER, IMPORTED_KEY, Reader},
    sources::watches::Watches,
    stored_period::StoredPeriod,
};
pub use self::{
    audit::{Actor, Certainty, with_user},
    cluster_choice::ClusterFlags,
    export::{Export, export},
    import::import,
    lifecycle::Lifecycle,
    line_diff::line_diff,
    object_state::ObjectState,
    query::{
        blame::{Blame, FieldOrigin},
        diff::{Difference, DifferenceKind},
        events::{EventFilter, Events, parse_action, parse_source},
        limitations::{Limitation, LimitationKind},
        object_history::{Entry, ObjectHistory},
        objects_at::Snapshot,
    },
    scan::Scan,
    selection::{Kind, ObjectName, Query, Selection},
    sources::watches::Unknown,
    store::Store,
    temp_event_file::{EventPosition, TempEventFile},
    time_argument::{TimeArgument, parse_time},
};

/// The client's name at NATS and the API server, and the field manager of restored objects.
const PROGRAM: &str = "wakeline";

/// Shows the user a remark that is not part of the result. The command line prints it on standard error.
pub type Note = fn(String);

/// A store of events, with what its sources reported about themselves.
pub struct History {
    pub store: Store,
    pub note: Note,
    pub period: StoredPeriod,
    /// Whether the store is archives, or a log whose last event was imported from archives.
    pub is_copy: bool,
    /// The cluster that queries are about, once one is chosen.
    cluster: Option<String>,
    /// Each `synced`, `gap`, `resumed` and `unwatched`, oldest first.
    notices: Vec<Event>,
    watches: Watches,
}

impl History {
    pub async fn load(store: Store, note: Note) -> anyhow::Result<Self> {
        let mut notices: Vec<Event> =
            Scan::new(&store, ["sys.>".to_owned()], scan::Beginning::Notices).events().try_collect().await?;
        notices.retain(|event| matches!(event.data, Data::Synced(_) | Data::Span(_)));
        let watches = Watches::of(&notices);
        let period = StoredPeriod::default();
        let mut history = Self { store, note, period, is_copy: true, cluster: None, notices, watches };
        if let Some(log) = history.store.log.clone() {
            history.read_period(&log).await?;
        } else if let Some((first, last)) = history.store.archives.first().zip(history.store.archives.last()) {
            let horizon = Reader::open(first)?.summary.begin.period.horizon;
            history.period = StoredPeriod { horizon, ..Reader::open(last)?.summary.begin.period };
        }
        if let Some(series) = &history.store.bucket {
            let period = if history.store.log.is_some() { &history.period } else { &series.summary.begin.period };
            history.period = StoredPeriod { horizon: series.horizon, ..period.clone() };
        }
        Ok(history)
    }

    async fn read_period(&mut self, log: &Log) -> anyhow::Result<()> {
        self.is_copy = log.last_message(">").await?.is_some_and(|last| last.header(CHAIN_HEADER).is_some());
        let state = log.state().await?;
        let end = Timestamp::now();
        let horizon = match (state.first_sequence > 1, log.message(1).await?) {
            (false, Some(first)) => first.header(HORIZON_HEADER).and_then(|time| time.parse().ok()),
            (false, None) => None,
            (true, _) => {
                let first =
                    self.store.without_bucket().scan([">".to_owned()], Start::First).headers_only().next().await?;
                Some(first.map_or(end, |first| first.time))
            }
        };
        let retention_seconds = state.retention.map(|retention| retention.as_secs());
        let imported = log.state_bucket().peek::<StoredPeriod>(IMPORTED_KEY).await?;
        // An imported log ends at the time when its archives end.
        let end = imported.as_ref().filter(|_| self.is_copy).map_or(end, |archives| archives.end);
        self.period = StoredPeriod { horizon, end, retention_seconds, ..StoredPeriod::default() };
        self.find_unwatched(log, imported.as_ref()).await
    }
}
