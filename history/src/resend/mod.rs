//! Sends past events again, in order, to a NATS subject or a URL.

mod forwarder_routes;
mod http_endpoint;

use std::time::Duration;

use anyhow::{Context, ensure};
use wakeline_bus::log::Log;
use wakeline_forwarder::Payload;
use wakeline_schemas::{Envelope, Event, Subject};
use wakeline_settings::{Rate, Settings};

pub use self::{
    forwarder_routes::{families_of, through_routes},
    http_endpoint::{Endpoint, signing_route},
};
use crate::{Events, PROGRAM, describe::count};

/// Counts what is sent, keeps to --rate, and says how to go on after an error.
pub struct Progress {
    sent: u64,
    /// The sequence of the last event that is done.
    last: u64,
    pause: Option<Duration>,
    dry_run: bool,
}

impl Progress {
    /// Events up to the sequence `after` are skipped.
    pub fn new(rate: Option<Rate>, after: u64, dry_run: bool) -> Self {
        let pause = rate.map(|rate| rate.per.0 / rate.count.try_into().unwrap_or(u32::MAX));
        Self { sent: 0, last: after, pause, dry_run }
    }

    async fn send(&mut self, sending: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
        if !self.dry_run {
            let stopped = || format!("stopped after {}; go on with --after {}", count(self.sent, "event"), self.last);
            sending.await.with_context(stopped)?;
        }
        self.sent += 1;
        if let Some(pause) = self.pause {
            tokio::time::sleep(pause).await;
        }
        Ok(())
    }

    pub fn summary(&self) -> String {
        let verb = if self.dry_run { "This dry run would send" } else { "Sent" };
        format!("{verb} {}.", count(self.sent, "event"))
    }
}

pub enum Sender<'a> {
    /// Where a stream holds the subject, each event is acknowledged.
    Nats {
        log: Log,
        subject: &'a str,
        is_stored: bool,
    },
    Http(Box<Endpoint>),
}

impl<'a> Sender<'a> {
    /// A last token `>` in `subject` is replaced by each event's own subject.
    pub async fn to_subject(settings: &Settings, subject: &'a str) -> anyhow::Result<Self> {
        let log = Log::connect(settings, PROGRAM).await?;
        let stream = log.stream_holding(subject).await?;
        let is_log = stream.as_deref() == Some(log.stream_name()) || log.unprefixed(subject).is_some();
        let remedy = "use a subject like `replay.>`";
        ensure!(!is_log, "{subject} lies in the log, where old events would pass for new: {remedy}");
        Ok(Self::Nats { log, subject, is_stored: stream.is_some() })
    }

    /// With `filters`, sends only the events whose subject matches one of them.
    pub async fn send_all(
        &self,
        mut events: Events<'_>,
        filters: Option<&[String]>,
        progress: &mut Progress,
    ) -> anyhow::Result<()> {
        while let Some((event, _)) = events.next().await? {
            let subject = event.subject.to_string();
            let matches = filters.is_none_or(|filters| filters.iter().any(|filter| Subject::covers(filter, &subject)));
            if matches && event.sequence > progress.last {
                progress.send(self.send(&event)).await?;
                progress.last = event.sequence;
            }
        }
        Ok(())
    }

    async fn send(&self, event: &Event) -> anyhow::Result<()> {
        let envelope = Envelope { replayed: Some("true".to_owned()), dataref: None, ..event.outgoing() };
        match self {
            Self::Nats { log, subject, is_stored } => {
                let subject = subject.replace('>', &event.subject.to_string());
                let envelope = Envelope { dataref: event.dataref.clone(), ..envelope };
                Ok(log.send_elsewhere(subject, envelope, *is_stored).await?)
            }
            Self::Http(endpoint) => endpoint.send(Payload::structured(&envelope)).await,
        }
    }
}
