//! `wakeline tail`

use jiff::Timestamp;
use wakeline_bus::log::{Log, LogError, Start};
use wakeline_history::{ClusterFlags, History, Store, describe};
use wakeline_schemas::{DecodeError, Family, Subject};
use wakeline_service::Backoff;
use wakeline_settings::Settings;

use crate::{
    PROGRAM,
    arguments::{ObjectArgument, Scope, parse_time},
    output::{self, Output},
};

/// Follow events, one line each
#[derive(clap::Args)]
pub struct Arguments {
    /// Only this kind or object, and what functions do to it: `pods`, `deploy/web`
    #[arg(value_name = "KIND[/NAME]")]
    object: Option<ObjectArgument>,
    #[command(flatten)]
    scope: Scope,
    /// Begin in the past: `10m`, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Stop at the end of the log
    #[arg(long, requires = "since")]
    no_follow: bool,
    #[command(flatten)]
    flags: ClusterFlags,
}

pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let log = Log::connect(settings, PROGRAM).await?;
    let next = log.state().await?.last_sequence + 1;
    let mut history = History::load(Store::of_log(log.clone()), output::note).await?;
    if !arguments.scope.all_clusters {
        history.choose_cluster(&arguments.flags, settings).await?;
    }
    let selection = history.select(arguments.scope.query(&history, settings, arguments.object.as_ref())).await?;
    let filters = Subject::without_overlap(Family::ALL.iter().flat_map(|family| selection.filters(*family, "*")));
    let mut cursor = log.cursor(filters, arguments.since.map_or(Start::Sequence(next), Start::Time));
    let mut backoff = Backoff::default();
    loop {
        let next = if arguments.no_follow { cursor.next_stored().await } else { cursor.next().await.map(Some) };
        let message = match next {
            Ok(Some(message)) => message,
            Ok(None) => return Ok(()),
            Err(error @ LogError::Unavailable(_)) if !arguments.no_follow => {
                backoff.after(error.to_string()).await;
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        match wakeline_service::retry(|| log.open(&message)).await {
            Ok(event) if output == Output::Json => output::json(event.outgoing())?,
            Ok(event) => output::line(describe::line(&event, arguments.scope.all_clusters))?,
            Err(DecodeError::Unknown) => {}
            Err(error) => tracing::warn!("set message {} aside: {error}", message.sequence),
        }
    }
}
