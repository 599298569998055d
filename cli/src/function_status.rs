//! Compares the functions in the settings with their consumers, for `status`, `check --live` and the page.

use serde::Serialize;
use wakeline_bus::consumers::{DeadLetter, FunctionConsumer};
use wakeline_runtime::Loaded;
use wakeline_settings::{RUNNER, Settings};

use crate::functions;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FunctionStatus {
    pub name: String,
    pub consumer: String,
    pub dry_run: bool,
    /// The settings lacked it when `init` last ran.
    pub off: bool,
    /// It is off, or is left from a dry run. Its note is then no problem of the settings.
    #[serde(skip)]
    pub is_left_over: bool,
    pub lag: u64,
    /// Whether a replica is asking for work.
    pub active: bool,
    pub dead_letters: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<&'static str>,
}

impl From<FunctionStatus> for wakeline_ui::BuiltInStatus {
    fn from(FunctionStatus { name, consumer, dry_run, is_left_over, lag, active, note, .. }: FunctionStatus) -> Self {
        Self { name, consumer, dry_run, is_left_over, lag, active, note }
    }
}

pub fn function_statuses(
    settings: &Settings,
    cluster: &str,
    consumers: &[FunctionConsumer],
    letters: &[DeadLetter],
) -> anyhow::Result<Vec<FunctionStatus>> {
    let loaded = functions::load(settings)?;
    let tables = settings.functions()?;
    // The runner's are under the names of its functions, which have no consumer.
    let is_of = |letter: &DeadLetter, function: &str| {
        let has_consumer = consumers.iter().any(|other| other.registration.function == letter.data.function);
        letter.data.function == function || (function == RUNNER && !has_consumer)
    };
    let mut statuses = Vec::new();
    for consumer in consumers {
        let name = &consumer.info.name;
        let registration = &consumer.registration;
        let outdated =
            |function: &Loaded| function.table.consumer_name(cluster) == *name && !function.is_in_force(registration);
        let active = consumer.info.num_waiting > 0;
        let is_named = tables.iter().any(|table| table.consumer_names(cluster).contains(name));
        let is_old_dry_run = registration.dry_run && !active && !is_named;
        statuses.push(FunctionStatus {
            name: registration.function.clone(),
            consumer: name.clone(),
            dry_run: registration.dry_run,
            off: consumer.pauses.is_paused(),
            lag: consumer.lag(),
            active,
            is_left_over: consumer.pauses.is_paused() || is_old_dry_run,
            dead_letters: letters
                .iter()
                .filter(|letter| !registration.dry_run && is_of(letter, &registration.function))
                .filter(|letter| letter.is_of_consumer(name))
                .count(),
            note: if consumer.pauses.is_paused() {
                Some("`wakeline init --prune` removes it, and what the bridge publishes for it")
            } else if is_old_dry_run {
                Some("no dry run reads it, so its lag grows; `wakeline init --prune` removes it")
            } else {
                loaded.iter().any(outdated).then_some("other settings are in force; run `wakeline init`")
            },
        });
    }
    for table in &tables {
        for consumer in table.consumer_names(cluster) {
            if !statuses.iter().any(|status| status.consumer == consumer) {
                let name = table.name.clone();
                let dry_run = table.runtime.dry_run;
                let note = Some("no consumer; run `wakeline init`");
                statuses.push(FunctionStatus { name, consumer, dry_run, note, ..FunctionStatus::default() });
            }
        }
    }
    Ok(statuses)
}
