//! `wakeline tail`

use std::collections::BTreeSet;

use jiff::Timestamp;
use wakeline_bus::{
    Backoff,
    log::{Log, LogError, Start},
    settings::{DnsLabel, Settings},
    sources::BRIDGE,
};
use wakeline_schemas::{Unfit, token};

use crate::{
    PROGRAM,
    arguments::{ObjectArgument, parse_time},
    describe,
    output::{self, Output},
};

#[derive(clap::Args)]
#[command(next_help_heading = None)]
pub struct Arguments {
    /// Only this kind or object, and what functions do to it: `pods`, `deploy/web`
    #[arg(value_name = "KIND[/NAME]")]
    object: Option<ObjectArgument>,
    /// Only this namespace
    #[arg(long, short)]
    namespace: Option<DnsLabel>,
    /// Every namespace, which is the default
    #[arg(long, short = 'A', conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Every cluster on the bus
    #[arg(long, conflicts_with = "object")]
    all_clusters: bool,
    /// Begin in the past: `10m`, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Stop at the end of the log
    #[arg(long, requires = "since")]
    no_follow: bool,
}

pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let log = Log::connect(settings, PROGRAM).await?;
    let next = log.state().await?.last_sequence + 1;
    if !arguments.all_clusters {
        warn_of_other_clusters(&log, &settings.cluster).await?;
    }
    let mut cursor = log
        .cursor(filters(arguments, &log, settings).await?, arguments.since.map_or(Start::Sequence(next), Start::Time));
    let mut backoff = Backoff::default();
    loop {
        let message = match if arguments.no_follow { cursor.next_stored().await } else { cursor.next().await.map(Some) }
        {
            Ok(Some(message)) => message,
            Ok(None) => return Ok(()),
            Err(error @ LogError::Unavailable(_)) if !arguments.no_follow => {
                backoff.after(error.to_string()).await;
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        match wakeline_bus::patiently(|| log.open(&message)).await {
            Ok(event) if output == Output::Json => output::json(event.outgoing())?,
            Ok(event) => output::line(describe::line(&event, arguments.all_clusters))?,
            Err(Unfit::Unknown) => {}
            Err(unfit) => tracing::warn!("set message {} aside: {unfit}", message.sequence),
        }
    }
}

async fn filters(arguments: &Arguments, log: &Log, settings: &Settings) -> anyhow::Result<Vec<String>> {
    let cluster = if arguments.all_clusters { "*" } else { &settings.cluster };
    let namespace = arguments.namespace.as_deref().unwrap_or("*");
    let objects: Vec<String> = match &arguments.object {
        None if arguments.namespace.is_none() => {
            let cloud = settings
                .bridge
                .openstack
                .as_ref()
                .map(|cloud| cloud.name())
                .filter(|name| *name != cluster && cluster != "*");
            return Ok([cluster].into_iter().chain(cloud).map(|origin| format!("*.{origin}.>")).collect());
        }
        None => vec![format!("*.*.{namespace}.*")],
        Some(object) => {
            let name = object.name.as_deref().map_or_else(|| "*".to_owned(), token::escape);
            let resources = object.watched(log, settings).await?.into_iter();
            resources
                .map(|found| {
                    format!("{}.{}.{name}", found.group_kind().key(), if found.namespaced { namespace } else { "*" })
                })
                .collect()
        }
    };
    Ok(objects.iter().flat_map(|key| [format!("k8s.{cluster}.{key}.*"), format!("fn.{cluster}.*.{key}.*")]).collect())
}

/// Without its settings file the command looks at the cluster `default`, and would wait in silence.
async fn warn_of_other_clusters(log: &Log, cluster: &str) -> Result<(), LogError> {
    if log.last_message(&format!("*.{cluster}.>")).await?.is_none() {
        let synced = log.latest_of_each(&format!("sys.*.{BRIDGE}.*.synced")).await?;
        let others = Vec::from_iter(synced.iter().map(|event| event.topic().origin.as_str()).collect::<BTreeSet<_>>());
        if !others.is_empty() {
            tracing::warn!(
                "the log has nothing of the cluster {cluster:?}; for {}, pass --cluster",
                others.join(" or ")
            );
        }
    }
    Ok(())
}
