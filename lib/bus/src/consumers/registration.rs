//! Records settings on a durable consumer, and publishes the `resync` and `gap` events of its function or route.

use std::{fmt, sync::atomic::AtomicU64};

use jiff::Timestamp;
use wakeline_schemas::{Notice, Resync, Span, Subject, Topic};
use wakeline_settings::FunctionTable;

use super::metadata::{FunctionConsumer, Need, Registration};
use crate::log::{Log, LogError, Result};

/// The durable consumer of a function or route, as this program's settings describe it.
pub struct Consumer {
    pub log: Log,
    pub cluster: String,
    pub table: FunctionTable,
    pub name: String,
    pub(super) kind: Kind,
    /// The hash of the settings.
    pub(super) settings: String,
    pub(super) needs: Vec<Need>,
    /// Its replica adds filters and needs while it runs, which registering must keep.
    is_extended: bool,
    /// The log's first sequence at the last `gap` for a message that expired while it was queued.
    pub(super) first_at_last_gap: AtomicU64,
}

pub(super) enum Kind {
    /// It converges, so all replicas work at once, and a sweep makes up for missed events.
    Function,
    /// It owes its receiver each event in order, so one replica works at a time.
    Route { name: String },
}

/// What registering did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Registered {
    /// The consumer is new, and starts at the end of the log.
    Created,
    /// The consumer has new settings.
    Updated,
    Unchanged,
}

/// Why a consumer misses events.
#[derive(Clone, Copy)]
pub(super) enum Gap {
    Expired,
    Paused,
    ConsumerDeleted,
    Misplaced,
}

impl Consumer {
    /// `settings` is a hash of all that the function's decisions depend on.
    pub fn of_function(log: &Log, cluster: &str, table: &FunctionTable, settings: &str, needs: Vec<Need>) -> Self {
        Self {
            log: log.clone(),
            cluster: cluster.to_owned(),
            table: table.clone(),
            name: table.consumer_name(cluster),
            kind: Kind::Function,
            settings: settings.to_owned(),
            needs,
            is_extended: false,
            first_at_last_gap: AtomicU64::new(0),
        }
    }

    /// For a program that finds out only while it runs what its functions need. See [`Self::extend`].
    pub fn of_host(log: &Log, cluster: &str, table: &FunctionTable, settings: &str, needs: Vec<Need>) -> Self {
        Self { is_extended: true, ..Self::of_function(log, cluster, table, settings, needs) }
    }

    /// `table` is the forwarder's.
    pub fn of_route(log: &Log, cluster: &str, table: &FunctionTable, route: &str) -> Self {
        Self {
            name: table.route_consumer_name(cluster, route),
            kind: Kind::Route { name: route.to_owned() },
            ..Self::of_function(log, cluster, table, &table.hash(), Vec::new())
        }
    }

    pub(super) async fn stored(&self) -> Result<Option<FunctionConsumer>> {
        self.log.function_consumer(&self.name).await
    }

    /// The stored consumer, if these settings are in force.
    pub async fn in_force(&self) -> Result<Option<FunctionConsumer>> {
        Ok(self.stored().await?.filter(|stored| stored.registration.settings == self.settings))
    }

    /// Whether these settings are in force, and the bridge is told what they need.
    pub(super) fn is_registered(&self, stored: &FunctionConsumer) -> bool {
        stored.registration.settings == self.settings && (self.is_extended || stored.registration.needs == self.needs)
    }

    fn with_own_notices(&self, filters: Vec<String>) -> Vec<String> {
        match self.kind {
            Kind::Function if self.is_extended => {
                let own = [Notice::Resync, Notice::Retry, Notice::Due].map(|notice| self.filter(notice));
                Subject::disjoint(filters.into_iter().chain(own))
            }
            Kind::Function => [filters, vec![self.filter(Notice::Resync), self.filter(Notice::Retry)]].concat(),
            Kind::Route { .. } => Subject::without_overlap(filters.into_iter().chain([self.filter(Notice::Retry)])),
        }
    }

    /// Replaces the filters, and what is needed besides the consumer's own needs. It asks for no sweep.
    pub async fn extend(&self, filters: Vec<String>, needs: Vec<Need>) -> Result<()> {
        let Some(stored) = self.in_force().await? else { return Ok(()) };
        let filters = self.with_own_notices(filters);
        let registration = Registration { needs: [self.needs.clone(), needs].concat(), ..stored.registration.clone() };
        if registration == stored.registration && filters == self.log.filters_of(&stored) {
            return Ok(());
        }
        self.log.store_consumer(&self.name, &filters, &registration, &stored.pauses, true).await
    }

    /// Creates or updates the consumer, and ends its pause. `filters` select the events that it works on.
    pub async fn register(&self, filters: Vec<String>) -> Result<Registered> {
        let registered = self.store_settings(filters).await?;
        self.resume().await?;
        Ok(registered)
    }

    /// Safe to repeat, also after a crash halfway.
    pub(super) async fn store_settings(&self, filters: Vec<String>) -> Result<Registered> {
        match self.store_with_filters(filters.clone()).await {
            // The forwarder passes over the further events that the wider filters let through.
            Err(LogError::FiltersOverlap) if matches!(self.kind, Kind::Route { .. }) => {
                self.store_with_filters(Subject::disjoint(self.with_own_notices(filters))).await
            }
            registered => registered,
        }
    }

    async fn store_with_filters(&self, mut filters: Vec<String>) -> Result<Registered> {
        let Self { log, name, .. } = self;
        let stored = self.stored().await?;
        let mut needs = self.needs.clone();
        if let Some(stored) = stored.as_ref().filter(|_| self.is_extended) {
            filters.extend(log.filters_of(stored));
            needs.extend(stored.registration.needs.iter().filter(|need| !self.needs.contains(need)).cloned());
        }
        let filters = self.with_own_notices(filters);
        let prefixed: Vec<String> = filters.iter().map(|filter| log.prefixed(filter)).collect();
        let is_same = |stored: &FunctionConsumer| stored.info.config.filter_subjects == prefixed;
        if stored.as_ref().is_some_and(|stored| self.is_registered(stored) && is_same(stored)) {
            return Ok(Registered::Unchanged);
        }
        let previous = stored.as_ref().map(|stored| &stored.registration);
        let mut registration = Registration {
            cluster: self.cluster.clone(),
            function: self.table.name.clone(),
            dry_run: self.table.runtime.dry_run,
            // Set only once the `resync` or `gap` is stored, so that the next attempt makes up for a crash in between.
            settings: String::new(),
            superseded: previous.map(|previous| previous.superseded_by(&self.settings)).unwrap_or_default(),
            needs,
        };
        if let Kind::Function = self.kind {
            self.put(&filters, &registration).await?;
            let reason = if previous.is_some() { "The settings changed." } else { "The function is new." };
            self.request_resync(&self.settings, reason).await?;
        } else if previous.is_none_or(|previous| previous.settings.is_empty())
            && let Some((_, complete_until)) = log.progress(&self.cluster, name).await?
        {
            self.put(&filters, &registration).await?;
            self.publish_gap(Gap::ConsumerDeleted, Some(complete_until)).await?;
        }
        registration.settings.clone_from(&self.settings);
        self.put(&filters, &registration).await?;
        Ok(if previous.is_some() { Registered::Updated } else { Registered::Created })
    }

    /// Keeps the pauses on record.
    async fn put(&self, filters: &[String], registration: &Registration) -> Result<()> {
        let pauses = self.stored().await?.map(|stored| stored.pauses).unwrap_or_default();
        // Only a function catches up by moving its consumer.
        self.log.store_consumer(&self.name, filters, registration, &pauses, matches!(self.kind, Kind::Function)).await
    }

    /// Asks the function to sweep all existing objects. `settings` is the hash of those that it is for.
    pub async fn request_resync(&self, settings: &str, reason: &str) -> Result<()> {
        let resync = Resync { settings: settings.to_owned(), reason: reason.to_owned() };
        self.log.publish(self.log.notice(&self.topic(), Notice::Resync, None, resync)).await.map(drop)
    }

    /// Announces that the events since `from` are not handled. A function then starts from the present state.
    pub(super) async fn publish_gap(&self, gap: Gap, from: Option<Timestamp>) -> Result<()> {
        let reason = match (gap, &self.kind) {
            (Gap::Expired, Kind::Function) => "The log dropped events before the function got them.",
            (Gap::Expired, Kind::Route { .. }) => "The log dropped events before the route had delivered them.",
            (Gap::Paused, Kind::Function) => {
                "The function was switched to a dry run or off, and does not act on what happened meanwhile."
            }
            (Gap::Paused, Kind::Route { .. }) => {
                "The route was a dry run, and does not send what happened meanwhile. \
                 `wakeline replay forwarder --to-url` can."
            }
            (Gap::Misplaced, _) => "Its consumer had been moved far beyond the end of the log.",
            (Gap::ConsumerDeleted, _) => {
                "The route's consumer was deleted, and the new one starts at the end of the log."
            }
        };
        let span = Span { from, to: Timestamp::now(), reason: reason.to_owned(), namespace: None };
        if let Kind::Function = self.kind {
            tracing::warn!("{self}: {reason} It starts from the present state.");
            self.request_resync(&self.settings, reason).await?;
        } else {
            tracing::warn!("{self}: {reason}");
        }
        self.log.publish(self.log.notice(&self.topic(), Notice::Gap, None, span)).await.map(drop)
    }

    /// The filter for one kind of its `sys` events.
    pub fn filter(&self, notice: Notice) -> String {
        self.topic().subject(notice).to_string()
    }

    fn topic(&self) -> Topic {
        let route = if let Kind::Route { name } = &self.kind { name } else { "" };
        Topic::system(&self.cluster, &self.table.component(), route)
    }
}

impl fmt::Display for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::Function => f.write_str(&self.table.name),
            Kind::Route { name } => write!(f, "the route {name}"),
        }
    }
}
