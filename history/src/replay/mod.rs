//! Runs a real function over past events. It gets the log of each moment as its view, and nothing is applied.

mod findings;
mod past_cluster_reader;

use std::{
    collections::{BTreeMap, HashSet},
    hash::BuildHasher,
    sync::Arc,
};

use anyhow::bail;
pub use findings::{Finding, Verdict};
use jiff::{SignedDuration, Timestamp};
use wakeline_runtime::{ClusterReader, Error, Loaded, Progress, View, execute};
use wakeline_schemas::{Event, Notice, Outcome, OutcomeData, Subject, Target, Topic, token};

use self::{
    findings::{Findings, ReplayBackend},
    past_cluster_reader::PastClusterReader,
};
use crate::{
    EventPosition, History, Kind, Limitation, LimitationKind, ObjectState, Selection,
    scan_range::{ScanEnd, TIME_TOLERANCE},
};

/// A decision that waits for what only its own writes would bring must not wait for ever.
const MOST_REQUEUES: u32 = 64;
/// A wait that is due at once still lets the log move on.
const SHORTEST_WAIT: SignedDuration = SignedDuration::from_millis(1);

pub struct ReplayReport {
    pub findings: Vec<Finding>,
    pub decisions: u64,
    pub limitations: Vec<Limitation>,
}

struct Run<'a> {
    function: &'a Loaded,
    reader: Arc<PastClusterReader>,
    sweep_filters: Vec<String>,
    /// Events to decide on again, each with how often it has been requeued.
    waits: BTreeMap<(Timestamp, u64), (EventPosition, u32)>,
    /// Hashes of the ids of the events that lie in the replay, whose outcomes it is compared with.
    covered: HashSet<u64>,
    findings: Findings,
    decisions: u64,
}

impl History {
    /// It begins with a sweep, as the function would if its settings had changed at `since`.
    pub async fn replay(
        &self,
        function: &Loaded,
        cluster: &str,
        since: Timestamp,
        until: Option<Timestamp>,
    ) -> anyhow::Result<ReplayReport> {
        let catalog = Arc::new(self.catalog(cluster));
        let optional = function.needs().into_iter().filter(|need| need.optional).map(|need| need.resource).collect();
        let wake_filters = function.wake_filters(cluster, &catalog);
        let mut run = Run {
            function,
            sweep_filters: function.sweep_filters(cluster, &catalog),
            reader: Arc::new(PastClusterReader::new(cluster, catalog, optional)),
            waits: BTreeMap::new(),
            covered: HashSet::new(),
            findings: Findings::default(),
            decisions: 0,
        };
        let resync = Topic::system(cluster, function.name(), "").subject(Notice::Resync);
        let read = ["k8s", "plugin", "sys"].map(|family| format!("{family}.{cluster}.>"));
        let applied = format!("fn.{cluster}.{}.*.*.*.*.{}", token::escape(function.name()), Outcome::Applied);
        let mut scan = self.store.scan_for_states(
            read.into_iter().chain([applied]).chain(wake_filters.clone()),
            since.saturating_sub(TIME_TOLERANCE)?,
        );
        let mut end = ScanEnd::new(self, until);
        let mut has_begun = false;
        let mut last_wait = Timestamp::MIN;
        while let Some(message) = scan.next().await? {
            last_wait = run.waits.last_key_value().map_or(last_wait, |((due, _), _)| last_wait.max(*due));
            if end.is_passed_at(message.time) && message.time > last_wait + TIME_TOLERANCE {
                break;
            }
            let Some(event) = self.store.open(&message).await? else { continue };
            if !has_begun && event.time >= since {
                has_begun = true;
                run.reader.advance_to(since);
                run.sweep().await?;
            }
            if event.outcome().is_some() {
                run.compare_with(&event, since);
                continue;
            }
            run.wait_until(event.time).await?;
            let place = run.reader.add_event(&message, &event)?;
            if event.time >= since && until.is_none_or(|until| event.time <= until) {
                run.covered.insert(run.covered.hasher().hash_one(&event.id));
                if event.subject == resync {
                    run.sweep().await?;
                } else if wake_filters.iter().any(|filter| Subject::covers(filter, &message.subject)) {
                    run.decide(&event, place, 0).await?;
                }
            }
        }
        if !has_begun {
            run.reader.advance_to(since);
            run.sweep().await?;
        }
        run.wait_until(self.period.end).await?;
        for (place, _) in std::mem::take(&mut run.waits).into_values() {
            run.note(Verdict::Undecided, &run.reader.event(place)?, "It is still waiting where the log ends.".into());
        }
        let limitations = run.limitations(self, since, until);
        Ok(ReplayReport { findings: run.findings.into_sorted(), decisions: run.decisions, limitations })
    }
}

impl Run<'_> {
    fn limitations(&self, history: &History, since: Timestamp, until: Option<Timestamp>) -> Vec<Limitation> {
        let selection = Selection::of_cluster(self.reader.cluster());
        let mut lacking = [
            Limitation::new(LimitationKind::Unwatched, "The function needs this, and the log never held it."),
            Limitation::new(LimitationKind::Unwatched, "The function reads this where a cluster has it."),
        ];
        let catalog = history.catalog(&selection.cluster);
        let mut kinds = Vec::new();
        for need in self.function.needs() {
            match need.resource.parse().ok().and_then(|name| catalog.resolve(&name).ok()) {
                Some(found) => kinds.extend(found.into_iter().cloned().map(Kind::Cluster)),
                None => drop(lacking[usize::from(need.optional)].sources.insert(need.resource)),
            }
        }
        let selection = selection.with_kinds(kinds);
        let lacking = lacking.into_iter().filter(|limitation| !limitation.sources.is_empty());
        lacking.chain(history.incomplete_at(since)).chain(history.limitations(&selection, Some(since), until)).collect()
    }

    async fn sweep(&mut self) -> anyhow::Result<()> {
        for place in self.reader.places(&self.sweep_filters) {
            let event = self.reader.event(place)?;
            if !ObjectState::is_ended_by(&event) {
                self.covered.insert(self.covered.hasher().hash_one(&event.id));
                self.decide(&event, place, 0).await?;
            }
        }
        Ok(())
    }

    async fn wait_until(&mut self, time: Timestamp) -> anyhow::Result<()> {
        while let Some(first) = self.waits.first_entry().filter(|first| first.key().0 <= time) {
            let ((due, _), (place, requeues)) = first.remove_entry();
            self.reader.advance_to(due);
            self.decide(&self.reader.event(place)?, place, requeues).await?;
        }
        self.reader.advance_to(time);
        Ok(())
    }

    async fn decide(&mut self, event: &Event, place: EventPosition, requeues: u32) -> anyhow::Result<()> {
        self.decisions += 1;
        let time = self.reader.now();
        let view = View::new(self.reader.clone(), event.sequence);
        let plan = match self.function.decide(event, &view).await {
            Ok(plan) => plan,
            Err(Error::Outage(cause)) => bail!(cause),
            Err(error) => {
                let verdict = if matches!(error, Error::Refusal(_)) { Verdict::Refused } else { Verdict::Undecided };
                self.note(verdict, event, error.to_string());
                return Ok(());
            }
        };
        let mut backend = ReplayBackend { findings: &mut self.findings, time, cause: event.as_cause() };
        if let Progress::RequeueAt(due) = execute(&plan, &self.function.rights, &view, &mut backend).await? {
            if requeues >= MOST_REQUEUES {
                self.note(Verdict::Undecided, event, "It keeps waiting.".to_owned());
            } else {
                self.waits.insert((due.max(time + SHORTEST_WAIT), event.sequence), (place, requeues + 1));
            }
        }
        Ok(())
    }

    fn note(&mut self, verdict: Verdict, event: &Event, reason: String) {
        let time = self.reader.now();
        let target = Target::of_event(event);
        self.findings.add(Finding { verdict, time, target, actions: Vec::new(), reason, cause: event.as_cause() });
    }

    fn compare_with(&mut self, applied: &Event, since: Timestamp) {
        let is_covered =
            applied.causationid.as_ref().is_some_and(|id| self.covered.contains(&self.covered.hasher().hash_one(id)));
        if let Some((_, data)) = applied.outcome()
            && is_covered
            // Those of `wakeline cascade --delete` have no view of the log, and are not the function's.
            && data.sequence > 0
            && applied.time >= since
        {
            let OutcomeData { target, actions, reason, cause, .. } = data.clone();
            let time = applied.time;
            self.findings.add(Finding { verdict: Verdict::Dropped, time, target, actions, reason, cause });
        }
    }
}
