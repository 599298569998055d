//! What is wrong, since when, and which command helps.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use wakeline_bus::{
    Lease,
    log::{Log, LogError, WriteProblem},
    source_state::{self, Health, Sources},
};
use wakeline_history::{History, LimitationKind, Selection, describe::count};

use super::Function;
use crate::{App, access::Scope};

const CHECK_LIVE: &str = "wakeline check --live";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// What the page shows may be out of date.
    Stale,
    Warning,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Alarm {
    pub severity: Severity,
    pub title: String,
    pub cause: String,
    since: Option<Timestamp>,
    /// False if that is only when the page noticed it.
    is_since_exact: bool,
    command: String,
    pub function: Option<String>,
    /// Who may see it. With `None` everyone, though only those who may see everything get the cause.
    #[serde(skip)]
    pub scope: Option<Scope>,
    /// It is no alarm until it has lasted this long.
    #[serde(skip)]
    patience: SignedDuration,
}

#[derive(Clone, Serialize)]
pub struct Source {
    cluster: String,
    name: String,
    #[serde(flatten)]
    health: Health,
}

impl Alarm {
    fn new(severity: Severity, title: String, cause: String, command: &str) -> Self {
        let command = command.to_owned();
        Self {
            severity,
            title,
            cause,
            since: None,
            is_since_exact: false,
            command,
            function: None,
            scope: None,
            patience: SignedDuration::ZERO,
        }
    }

    fn since(self, since: Option<Timestamp>) -> Self {
        Self { since, is_since_exact: since.is_some(), ..self }
    }

    pub fn of_nats(error: &anyhow::Error) -> Self {
        let title = match error.downcast_ref() {
            _ if error.is::<WriteProblem>() => "NATS cannot store events",
            Some(LogError::Unavailable(_)) => "NATS cannot be reached",
            _ => "The page cannot tell whether Wakeline works",
        };
        Self::new(Severity::Stale, title.to_owned(), format!("{error:#}"), CHECK_LIVE)
    }

    pub fn of_archive(warning: &str) -> Self {
        Self {
            scope: Some(Scope::everything()),
            ..Self::new(Severity::Warning, "The archive is behind".to_owned(), warning.to_owned(), "wakeline status")
        }
    }

    /// The page looks for the bucket once a minute.
    pub fn of_unread_archive() -> Self {
        let cause = "Its bucket gives no answer or has no archive, so earlier events are missing.".to_owned();
        let alarm = Self::new(Severity::Warning, "The page shows only the log".to_owned(), cause, CHECK_LIVE);
        Self { patience: SignedDuration::from_secs(75), ..alarm }
    }

    pub fn of_function(function: &Function) -> Option<Self> {
        let problem = function.problem.as_ref()?;
        let title = format!("The function {} {}", function.name, problem.title);
        let alarm = Self::new(
            Severity::Warning,
            title,
            format!("{}. {}", problem.cause.trim_end_matches('.'), problem.remedy),
            &problem.command,
        )
        .since(problem.since);
        Some(Self {
            function: Some(function.name.clone()),
            scope: Some(Scope::of_function(&function.name)),
            patience: problem.patience,
            ..alarm
        })
    }
}

/// Drops those that are too young, and gives the others that have no time the one when they were first seen.
pub fn add_times(alarms: &mut Vec<Alarm>, noticed: &mut HashMap<String, Timestamp>) {
    let now = Timestamp::now();
    noticed.retain(|title, _| alarms.iter().any(|alarm| alarm.title == *title));
    alarms.retain_mut(|alarm| {
        *alarm.since.get_or_insert(*noticed.entry(alarm.title.clone()).or_insert(now)) + alarm.patience <= now
    });
    alarms.sort_by_key(|alarm| alarm.severity);
}

pub async fn of_bridges(app: &App, log: &Log, history: &History) -> anyhow::Result<(Vec<Source>, Vec<Alarm>)> {
    let (mut all, mut alarms) = (Vec::new(), Vec::new());
    let clusters = app.clusters(history);
    for cluster in clusters.iter().filter(|_| !history.is_copy) {
        let named = if clusters.len() > 1 { format!(" of {cluster}") } else { String::new() };
        let stops = history.limitations(&Selection::of_cluster(cluster), None, None);
        let stops = stops.iter().filter(|stop| stop.kind == LimitationKind::Unwatched && stop.to.is_none());
        let since = stops.filter_map(|stop| stop.from).max();
        if Lease::holder(log, &source_state::lease_key(cluster)).await?.is_none() {
            let cause = "No change is recorded until it runs again. It may be stopped, or unable to reach the API server as it starts; its log says which.";
            alarms.push(
                Alarm::new(Severity::Stale, format!("The bridge{named} is not running"), cause.to_owned(), CHECK_LIVE)
                    .since(since),
            );
            continue;
        }
        let sources: Sources = log.state_bucket().peek(&source_state::sources_key(cluster)).await?.unwrap_or_default();
        let catching_up = "It is listing objects, and records their changes after that.".to_owned();
        let mut failing = BTreeMap::<&str, (Vec<&str>, &str)>::new();
        for (name, health) in &sources {
            let (what, detail) = match health {
                Health::Forbidden(detail) => ("may not read", detail),
                Health::Missing(detail) => ("cannot find", detail),
                Health::Failing(detail) => ("cannot read", detail),
                Health::Syncing => ("is catching up with", &catching_up),
                Health::Watching | Health::Note(_) => continue,
            };
            failing.entry(what).or_insert((Vec::new(), detail)).0.push(name);
        }
        for (what, (names, detail)) in failing {
            let is_all = !sources.values().any(|health| *health == Health::Watching);
            let title =
                format!("The bridge{named} {what} {}", if is_all { "the API server" } else { "some resources" });
            let cause = if is_all {
                detail.to_owned()
            } else {
                format!("{} ({:.200}): {detail}", count(names.len(), "resource"), names.join(", "))
            };
            let severity = if what == "cannot find" { Severity::Warning } else { Severity::Stale };
            let alarm = Alarm::new(severity, title, cause, CHECK_LIVE);
            alarms.push(if *detail == catching_up {
                Alarm { patience: SignedDuration::from_secs(5), ..alarm }
            } else {
                alarm.since(since.filter(|_| is_all))
            });
        }
        all.extend(sources.into_iter().map(|(name, health)| Source { cluster: cluster.clone(), name, health }));
    }
    Ok((all, alarms))
}
