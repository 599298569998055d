//! Reads the log once, from where the last archive ends, and writes it to one archive or to several in a row.

use std::{io::Write, path::PathBuf};

use anyhow::Context;
use wakeline_bus::log::{Log, LogState, Message, Start};

use super::{BackgroundWriter, Export, validation::validate};
use crate::{
    History, Scan,
    archive::{Begin, End, Summary, line::Origin, write::Writer},
    junction::{Gap, Junction},
    stored_period::StoredPeriod,
};

pub(crate) struct Copier<'a> {
    history: &'a History,
    export: &'a Export,
    log: &'a Log,
    state: LogState,
    pub junction: Junction,
    scan: Scan,
    /// What [`Self::has_more`] has read ahead.
    next: Option<anyhow::Result<Option<Message>>>,
    previous: Option<Summary>,
    /// The last message that was read, or that the previous archive has of this log.
    end: End,
    pub has_written_gap: bool,
}

impl<'a> Copier<'a> {
    pub async fn start(history: &'a History, export: &'a Export) -> anyhow::Result<Self> {
        let log = history.store.log.as_ref().context("an export reads from NATS")?;
        let state = log.state().await?;
        let junction = match &export.after {
            Some(last) => Junction::find(log, last).await?,
            None => Junction::at(export.since.map_or(Start::First, Start::Time)),
        };
        let scan = history.store.scan([">".to_owned()], junction.start).of_stream(&state.id).in_bulk();
        let previous = export.after.clone();
        let continued = previous.as_ref().filter(|_| matches!(junction.start, Start::Sequence(_)));
        let end = continued.map(|last| last.end).unwrap_or_default();
        Ok(Self { history, export, log, state, junction, scan, next: None, previous, end, has_written_gap: false })
    }

    pub async fn has_more(&mut self) -> bool {
        if self.next.is_none() {
            self.next = Some(self.scan.next().await);
        }
        !matches!(self.next, Some(Ok(None)))
    }

    /// Writes the next archive, which ends with the log, or with the event that takes it past `max_bytes`.
    pub async fn write<W: Write + Send + 'static>(
        &mut self,
        output: W,
        file: PathBuf,
        max_bytes: usize,
    ) -> anyhow::Result<(Summary, W)> {
        let Self { history, export, log, .. } = *self;
        let period = StoredPeriod {
            horizon: self
                .previous
                .as_ref()
                .map(|last| last.begin.period.end)
                .or(history.period.horizon.max(export.since)),
            ..history.period_at(export.until.map_or(history.period.end, |until| until.min(history.period.end)))
        };
        let begin = Begin {
            stream_id: self.state.id.clone(),
            previous: self.previous.as_ref().map(|last| last.chain.clone()),
            sequence_offset: self.junction.sequence_offset,
            period,
            ..Begin::default()
        };
        let mut background = BackgroundWriter::start(Writer::begin(output, begin, export.key.clone())?);
        let mut end = End { set_aside: 0, is_full: false, ..self.end };
        if let Some(gap) = self.junction.gap.take() {
            background.push_gap(&gap).await;
            self.has_written_gap = true;
            end = End { last_sequence: gap.sequence, ..End::default() };
        }
        let mut bytes = 0;
        while !end.is_full
            && let Some(message) = match self.next.take() {
                Some(next) => next?,
                None => self.scan.next().await?,
            }
        {
            let Message { sequence, time: stored, .. } = message;
            if export.until.is_some_and(|until| stored > until) {
                break;
            }
            let expected = end.last_sequence + 1;
            if let Some(from) = end.last_stored.filter(|_| sequence > expected)
                && Box::pin(log.state()).await?.first_sequence > expected
            {
                background.push_gap(&Gap::of_dropped(from, Some(&message))).await;
                self.has_written_gap = true;
            }
            end.last_sequence = sequence;
            end.last_stored = Some(stored);
            if self.junction.is_archived(&message) {
                continue;
            }
            // On this thread, while the message is still in its cache.
            let Some(event) = validate(&message).event(log, &message).await? else {
                end.set_aside += 1;
                continue;
            };
            if !background.push(&Origin { sequence, stored, subject: &message.subject }, &event).await {
                break;
            }
            bytes += event.len();
            end.is_full = bytes >= max_bytes && self.has_more().await;
        }
        let mut writer = background.finish().await?;
        // Otherwise the next export would begin with the events that `since` left out of this one.
        if end.last_sequence == 0 && export.since.is_some() {
            let next = history.store.scan([">".to_owned()], self.junction.start).headers_only().next().await?;
            end.last_sequence = next.map_or(self.state.last_sequence, |next| next.sequence - 1);
        }
        writer.end = end;
        let (summary, output) = writer.finish(file)?;
        self.end = summary.end;
        self.previous = Some(summary.clone());
        Ok((summary, output))
    }
}
