//! `wakeline init`

use std::time::Instant;

use serde::Serialize;
use wakeline_bus::{
    consumers::{FunctionConsumer, Registered},
    log::{Log, LogError, OnRejection, SetupError},
};
use wakeline_forwarder::Forwarder;
use wakeline_kubernetes::{Catalog, Cluster, IdentityError};
use wakeline_runner::Runner;
use wakeline_service::Backoff;
use wakeline_settings::{FORWARDER, Period, Settings};

use crate::{
    PROGRAM, functions,
    output::{Output, count},
};

/// Create or update the stream and each function's consumer
///
/// Run it after each change of the settings. A changed rule then reaches the objects that exist already.
#[derive(clap::Args)]
#[command(next_help_heading = None)]
pub struct Command {
    #[command(flatten)]
    pub arguments: Arguments,
    /// Give NATS this long to come up
    #[arg(long, value_name = "TIME")]
    wait: Option<Period>,
}

#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = None)]
pub struct Arguments {
    /// Delete this cluster's consumers that the settings no longer name, with their pending work
    #[arg(long)]
    prune: bool,
    /// Allow a lower retention, size or replica count, which can erase history
    #[arg(long)]
    shrink: bool,
    /// Accept a rebuilt cluster under its old name, and drop the work that was pending for the old one
    #[arg(long)]
    adopt: bool,
    /// A live function that the settings lack may run elsewhere, so its consumer is not paused.
    #[arg(skip)]
    is_trial: bool,
}

/// One thing that `init` did or found.
#[derive(Serialize, derive_more::Display)]
#[display("{what} {name}: {result}")]
pub struct Note {
    what: &'static str,
    name: String,
    result: String,
}

pub async fn run(settings: &Settings, Command { arguments, wait }: &Command, output: Output) -> anyhow::Result<()> {
    functions::load(settings)?;
    let (start, patience) = (Instant::now(), wait.map(|wait| wait.0).unwrap_or_default());
    let coming_up = async {
        let log = Log::connect_with_retry(settings, PROGRAM, OnRejection::Fail).await?;
        anyhow::Ok(log.create_missing_with_retry().await?)
    };
    if wait.is_some() {
        // Past the time, the attempt below says what is wrong.
        tokio::time::timeout(patience, coming_up).await.ok();
    }
    let log = Log::connect(settings, PROGRAM).await?;
    let mut backoff = Backoff::default();
    let notes = loop {
        match set_up(settings, &log, *arguments).await {
            // A cluster of servers that is still forming may drop any request.
            Err(error) if is_outage(&error) && start.elapsed() < patience => backoff.after(error.to_string()).await,
            done => break done?,
        }
    };
    Ok(notes.iter().try_for_each(|note| output.print(note, note.to_string()))?)
}

fn is_outage(error: &anyhow::Error) -> bool {
    let of_log = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(SetupError::Log(error)), _) | (_, Some(IdentityError::Log(error))) => Some(error),
        _ => error.downcast_ref(),
    };
    matches!(of_log, Some(LogError::Unavailable(_) | LogError::NoStream(_)))
}

impl Arguments {
    pub fn may_erase(&self) -> bool {
        self.prune || self.shrink || self.adopt
    }

    /// Settings that are a dry run throughout may be a trial beside the real installation.
    pub fn for_up(self, settings: &Settings) -> anyhow::Result<Self> {
        let tables = settings.functions()?;
        let is_trial = settings.dry_run || (!tables.is_empty() && tables.iter().all(|table| table.runtime.dry_run));
        Ok(Self { is_trial, ..self })
    }
}

pub async fn set_up(settings: &Settings, log: &Log, arguments: Arguments) -> anyhow::Result<Vec<Note>> {
    let name = &*settings.cluster;
    let created = log.create_missing().await?;
    let changes = log.resize(arguments.shrink).await?;
    let result = match changes.as_slice() {
        _ if created => "created".to_owned(),
        [] => "unchanged".to_owned(),
        changes => format!("changed {}", changes.join(", ")),
    };
    let mut notes = vec![Note { what: "stream", name: log.stream_name().to_owned(), result }];

    if settings.archive.is_none() && !arguments.is_trial && log.archive_progress().await?.is_some() {
        log.set_archive_progress(None).await?;
    }
    if let Some(forwarder) = Forwarder::load(settings)? {
        let routes = forwarder.register(log, name).await?.into_iter();
        notes.extend(routes.map(|name| Note { what: "consumer", name, result: "in place".to_owned() }));
    }
    if settings.needs_cluster() || arguments.adopt || arguments.prune {
        let is_other = |error: &anyhow::Error| matches!(error.downcast_ref(), Some(IdentityError::OtherCluster { .. }));
        let catalog = match check_cluster(settings, log, arguments.adopt, &mut notes).await {
            Ok(catalog) => catalog,
            Err(error) if arguments.adopt || is_other(&error) => return Err(error),
            Err(error) => {
                notes.push(Note { what: "cluster", name: name.to_owned(), result: format!("not checked: {error}") });
                Catalog::from_log(log, name).await?
            }
        };
        let mut registered = Vec::new();
        for function in functions::load(settings)? {
            registered.push((function.table.consumer_name(name), function.register(log, name, &catalog).await?));
        }
        if let Some(runner) = Runner::load(settings)? {
            registered.push((runner.table.consumer_name(name), runner.register(log, name).await?));
        }
        for (consumer, registered) in registered {
            let result = match registered {
                Registered::Created => "created; it will look at every existing object",
                Registered::Updated => "has new settings; it will look at every existing object",
                Registered::Unchanged => "unchanged",
            };
            notes.push(Note { what: "consumer", name: consumer, result: result.to_owned() });
        }
    }

    // Each consumer that the settings do not name is deleted, paused or only reported.
    let wanted: Vec<String> = settings.functions()?.iter().flat_map(|table| table.consumer_names(name)).collect();
    for consumer in log.function_consumers(name).await?.iter().filter(|consumer| !wanted.contains(&consumer.info.name))
    {
        let pending = count(consumer.lag(), "pending event");
        let is_named = !consumer.registration.dry_run && wanted.contains(&consumer.dry_run_name());
        let remedy = if is_named { "" } else { "; --prune deletes it" };
        let result = if arguments.prune && !is_named {
            log.delete_consumer(&consumer.info.name).await?;
            format!("deleted, with {pending}")
        } else if !arguments.is_trial && is_switched_off(consumer, &wanted) {
            log.pause_consumer(consumer).await?;
            format!("not in the settings, with {pending}. What happens while it is off will not be acted on{remedy}")
        } else {
            format!("not in the settings, but it has {pending} and collects more{remedy}")
        };
        notes.push(Note { what: "consumer", name: consumer.info.name.clone(), result });
    }
    Ok(notes)
}

/// A route that is only taken out of the settings keeps collecting, since no sweep would make up for its events.
fn is_switched_off(consumer: &FunctionConsumer, wanted: &[String]) -> bool {
    !consumer.registration.dry_run
        && (consumer.registration.function != FORWARDER || wanted.contains(&consumer.dry_run_name()))
}

async fn check_cluster(settings: &Settings, log: &Log, adopt: bool, notes: &mut Vec<Note>) -> anyhow::Result<Catalog> {
    let name = &*settings.cluster;
    let cluster = Cluster::connect(&settings.kubernetes, PROGRAM).await?;
    match cluster.verified_uid(log, name).await {
        Err(IdentityError::OtherCluster { found, .. }) if adopt => {
            for consumer in log.function_consumers(name).await? {
                log.delete_consumer(&consumer.info.name).await?;
            }
            log.adopt_cluster(name, &found).await?;
            let result = format!("adopted the one at {}, and dropped the pending work", cluster.url());
            notes.push(Note { what: "cluster", name: name.to_owned(), result });
        }
        checked => drop(checked?),
    }
    Ok(Catalog::discover(&cluster).await?)
}
