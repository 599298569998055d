//! The state of each built-in function, route and script, and what to do about one that is not ready.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use wakeline_bus::{
    consumers::{DeadLetter, FunctionConsumer},
    log::Log,
};
use wakeline_history::describe::count;
use wakeline_runner::{Reason, Record, records};
use wakeline_settings::RUNNER;

use crate::api::command;

/// KEDA takes some seconds to start a function.
const START_TIME: SignedDuration = SignedDuration::from_secs(20);

/// A consumer's row of `wakeline status`.
pub struct BuiltInStatus {
    pub name: String,
    pub consumer: String,
    pub dry_run: bool,
    pub is_left_over: bool,
    pub lag: u64,
    pub active: bool,
    pub note: Option<&'static str>,
}

/// For one cluster. The caller supplies this, since only it knows the built-in functions.
pub type BuiltInStatuses = Box<dyn Fn(&str, &[FunctionConsumer]) -> anyhow::Result<Vec<BuiltInStatus>> + Send + Sync>;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Function {
    pub cluster: String,
    pub name: String,
    /// That of a built-in function or a route. The runner's scripts share its consumer.
    consumer: Option<String>,
    state: String,
    dry_run: bool,
    lag: u64,
    /// The sequences of its open `failed` outcomes, in the log.
    pub dead_letters: Vec<u64>,
    pub problem: Option<Problem>,
}

#[derive(Clone, Serialize)]
pub struct Problem {
    /// It follows the function's name.
    pub title: String,
    pub cause: String,
    pub remedy: String,
    pub command: String,
    pub since: Option<Timestamp>,
    #[serde(skip)]
    pub patience: SignedDuration,
}

impl Problem {
    fn new(title: &str, cause: String, remedy: &str, words: &[&str]) -> Self {
        Self {
            title: title.to_owned(),
            cause,
            remedy: remedy.to_owned(),
            command: command(words),
            since: None,
            patience: SignedDuration::ZERO,
        }
    }

    fn of_letters(name: &str, letters: &[&DeadLetter]) -> Option<Self> {
        let cause = format!("{}. The last says: {}", count(letters.len(), "dead letter"), letters.last()?.data.reason);
        let problem = Self::new(
            "has failed",
            cause,
            "Mend the cause, and retry.",
            &["dead-letters", "retry", "--function", name],
        );
        Some(Self { since: Some(letters[0].time), ..problem })
    }

    fn of_consumer(status: &BuiltInStatus) -> Option<Self> {
        match status.note {
            _ if status.is_left_over => None,
            Some(note) => Some(Self::new("is not set up", format!("Its consumer says: {note}."), "", &["init"])),
            None => (!status.active && status.lag > 0).then(|| {
                let cause = format!(
                    "No replica takes its work, and {} in its queue.",
                    count(status.lag, "event") + if status.lag == 1 { " is" } else { " are" }
                );
                Self {
                    patience: START_TIME,
                    ..Self::new("is not running", cause, "Start it, or see why its Pod does not start.", &["status"])
                }
            }),
        }
    }

    fn of_script(name: &str, record: &Record) -> Option<Self> {
        let problem = record.problem.as_ref()?;
        let remedy = match problem.reason {
            Reason::Suspended | Reason::Failing => return None,
            Reason::Invalid => "Mend the line that this names.",
            Reason::NotLoaded => "Check the resource's name, or install its CRD.",
            Reason::Forbidden => "Apply all that `wakeline fn manifest` prints for it.",
            Reason::Waiting => "Wait a moment, or give the bridge the right that this names.",
            Reason::Unavailable => "It goes on by itself once that answers.",
        };
        let patience = if problem.reason == Reason::Waiting { START_TIME } else { SignedDuration::ZERO };
        Some(Self { patience, ..Self::new("is not ready", problem.message.clone(), remedy, &["fn", "logs", name]) })
    }
}

pub async fn read(log: &Log, cluster: &str, statuses: &BuiltInStatuses) -> anyhow::Result<Vec<Function>> {
    let (letters, consumers) = tokio::try_join!(log.dead_letters(cluster, None), log.function_consumers(cluster))?;
    let mut functions = Vec::new();
    for status in statuses(cluster, &consumers)? {
        let function = |name: &str, state: &str, dry_run: bool, consumer: Option<&String>, problem: Option<Problem>| {
            let is_its = |letter: &&DeadLetter| {
                letter.data.function == name && !dry_run && letter.is_of_consumer(&status.consumer)
            };
            let letters: Vec<&DeadLetter> = letters.iter().filter(is_its).collect();
            Function {
                cluster: cluster.to_owned(),
                name: name.to_owned(),
                consumer: consumer.cloned(),
                state: if problem.is_none() && !letters.is_empty() { "Failing" } else { state }.to_owned(),
                dry_run,
                lag: status.lag,
                dead_letters: letters.iter().map(|letter| letter.sequence).collect(),
                problem: problem.or_else(|| Problem::of_letters(name, &letters)),
            }
        };
        let state = match (status.is_left_over, status.active, status.lag) {
            (true, ..) => "Off",
            (_, true, _) => "Running",
            (_, false, 0) if status.note.is_none() => "Idle",
            _ => "Stopped",
        };
        functions.push(function(
            &status.name,
            state,
            status.dry_run,
            Some(&status.consumer),
            Problem::of_consumer(&status),
        ));
        if status.name == RUNNER && !status.is_left_over {
            for (name, record) in records(log, &status.consumer).await? {
                let own =
                    record.problem.as_ref().map_or_else(|| state.to_owned(), |problem| problem.reason.to_string());
                functions.push(function(&name, &own, record.dry_run, None, Problem::of_script(&name, &record)));
            }
        }
    }
    Ok(functions)
}

impl Function {
    pub fn is_script(&self) -> bool {
        self.consumer.is_none()
    }
}
