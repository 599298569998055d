//! `wakeline replay --to-subject` and `--to-url`: past events go to a consumer again, in order.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use url::Url;
use wakeline_bus::{
    Backoff,
    http::{self, Delivery},
    log::Log,
    settings::{ClientTls, Rate, Settings},
};
use wakeline_history::Past;
use wakeline_schemas::{Envelope, Event, Subject};
use wakeline_sdk::Loaded;

use super::{events::Filter, say_caveats};
use crate::{
    PROGRAM,
    output::{self, count},
};

const ATTEMPTS: u32 = 5;

#[derive(clap::Args)]
#[command(next_help_heading = "Sending again")]
pub struct Destination {
    /// Publish the events here, outside the log. A last token `>` is replaced by each event's own subject
    #[arg(long, value_name = "SUBJECT", value_parser = parse_subject, conflicts_with = "to_url")]
    to_subject: Option<String>,
    /// POST the events here, as structured CloudEvents
    #[arg(long, value_name = "URL")]
    to_url: Option<Url>,
    /// A header for --to-url, with its value from this environment variable
    #[arg(long, value_name = "NAME=VARIABLE", value_parser = parse_header, requires = "to_url")]
    header: Vec<(HeaderName, HeaderValue)>,
    /// At most so many in that time, such as `100/1s`
    #[arg(long)]
    rate: Option<Rate>,
    /// Leave out the events up to this sequence, to go on after an error
    #[arg(long, value_name = "SEQUENCE", default_value_t, hide_default_value = true)]
    after: u64,
}

fn parse_subject(text: &str) -> Result<String, &'static str> {
    let is_plain =
        |token: &str| !token.is_empty() && token.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_=".contains(&b));
    let is_valid = text.len() <= 1024 && text.strip_suffix(".>").unwrap_or(text).split('.').all(is_plain);
    is_valid
        .then(|| text.to_owned())
        .ok_or("use letters, digits, `-` and `_`, joined by dots, and perhaps `.>` at the end")
}

fn parse_header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let (name, variable) = text.split_once('=').ok_or("write it like `Authorization=MY_TOKEN`")?;
    let value = std::env::var(variable).map_err(|_| "that environment variable is not set")?;
    Ok((name.parse().map_err(|_| "that is no header's name")?, value.parse().map_err(|_| "that is no header's value")?))
}

impl Destination {
    pub fn is_given(&self) -> bool {
        self.to_subject.is_some() || self.to_url.is_some()
    }
}

enum Sender<'a> {
    /// Where a stream holds the subject, each event is acknowledged.
    Nats {
        log: Log,
        subject: &'a str,
        is_stored: bool,
    },
    Http {
        client: reqwest::Client,
        url: &'a Url,
        headers: HeaderMap,
    },
}

pub async fn run(
    settings: &Settings,
    past: &Past,
    filter: &Filter,
    function: Option<&Loaded>,
    destination: &Destination,
) -> anyhow::Result<()> {
    let (selection, narrowing) = filter.resolve(past, settings, None).await?;
    let wakes = function.map(|function| function.wake_filters(&selection.cluster, &past.catalog(&selection.cluster)));
    let sender = Sender::new(settings, destination).await?;
    let pause = destination.rate.map(|rate| rate.per.0 / rate.count.try_into().unwrap_or(u32::MAX));
    let (mut events, mut sent, mut last) = (past.events(&selection, &narrowing), 0_u64, destination.after);
    while let Some((event, _)) = events.next().await? {
        let subject = event.subject.to_string();
        if event.sequence <= last
            || wakes.as_ref().is_some_and(|all| !all.iter().any(|filter| Subject::covers(filter, &subject)))
        {
            continue;
        }
        if !settings.dry_run {
            let stopped = || format!("stopped after {}; go on with --after {last}", count(sent, "event"));
            sender.send(&event).await.with_context(stopped)?;
        }
        (sent, last) = (sent + 1, event.sequence);
        if let Some(pause) = pause {
            tokio::time::sleep(pause).await;
        }
    }
    past.store.progress.finish_and_clear();
    output::note(format!(
        "{} {}.",
        if settings.dry_run { "This dry run would send" } else { "Sent" },
        count(sent, "event")
    ));
    say_caveats(&past.caveats(&selection, narrowing.since, narrowing.until));
    Ok(())
}

impl<'a> Sender<'a> {
    async fn new(settings: &Settings, destination: &'a Destination) -> anyhow::Result<Self> {
        if let Some(url) = &destination.to_url {
            let mut headers = HeaderMap::from_iter(destination.header.iter().cloned());
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(wakeline_schemas::CONTENT_TYPE));
            return Ok(Self::Http {
                client: http::client(&ClientTls::default(), Duration::from_secs(30))?,
                url,
                headers,
            });
        }
        let (log, subject) =
            (Log::connect(settings, PROGRAM).await?, destination.to_subject.as_deref().unwrap_or_default());
        let stream = log.stream_holding(subject).await?;
        let is_log = stream.as_deref() == Some(log.stream_name()) || log.unprefixed(subject).is_some();
        ensure!(
            !is_log,
            "{subject} lies in the log, where old events would pass for new: use a subject like `replay.>`"
        );
        Ok(Self::Nats { log, subject, is_stored: stream.is_some() })
    }

    async fn send(&self, event: &Event) -> anyhow::Result<()> {
        let envelope = Envelope { replayed: Some("true".to_owned()), dataref: None, ..event.outgoing() };
        match self {
            Self::Nats { log, subject, is_stored } => {
                let subject = subject.replace('>', &event.subject.to_string());
                Ok(log
                    .send_elsewhere(subject, Envelope { dataref: event.dataref.clone(), ..envelope }, *is_stored)
                    .await?)
            }
            Self::Http { client, url, headers } => {
                let (body, backoff) =
                    (serde_json::to_vec(&envelope)?, Backoff::new(Duration::from_millis(200), Duration::from_secs(5)));
                for attempt in 1.. {
                    match http::deliver(client.post((*url).clone()).headers(headers.clone()).body(body.clone())).await {
                        Delivery::Taken => break,
                        Delivery::Again { after, .. } if attempt < ATTEMPTS => {
                            tokio::time::sleep(after.unwrap_or_else(|| backoff.delay(attempt))).await;
                        }
                        Delivery::Again { why, .. } | Delivery::Rejected(why) => bail!(why),
                    }
                }
                Ok(())
            }
        }
    }
}
