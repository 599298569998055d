//! Copies the log into an archive.

use std::{
    borrow::Cow,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, json};
use wakeline_bus::log::{Log, Message, Start};
use wakeline_schemas::{Envelope, Notice, Span, Subject};

use super::{
    Begin, SigningKey, Summary, is_compressed,
    line::{ATTRIBUTES, Origin},
    write::Writer,
};
use crate::{
    Past,
    past::{Extent, export_topic},
};

#[derive(Default)]
pub struct Export {
    /// `-` is standard output.
    pub file: PathBuf,
    pub after: Option<Summary>,
    /// These two are times at which events were stored.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub key: Option<SigningKey>,
}

/// The attributes that say whether a payload can be copied as it is.
#[derive(Deserialize)]
struct Outline<'a> {
    #[serde(borrow)]
    source: Cow<'a, str>,
    #[serde(borrow)]
    subject: Cow<'a, str>,
    #[serde(borrow)]
    r#type: Cow<'a, str>,
    dataref: Option<String>,
    #[serde(alias = "archivechain", alias = "archiveline", alias = "storedtime", alias = "natssubject")]
    sequence: Option<IgnoredAny>,
}

/// The file appears only once it is whole, and never in the place of another. Also says whether events were lost.
pub async fn export(past: &Past, export: &Export) -> anyhow::Result<(Summary, bool)> {
    let file = &export.file;
    if file.as_os_str() == "-" {
        return copy(past, export, io::stdout()).await;
    }
    ensure!(!file.exists(), "{} exists: name another file, and this one with --after", file.display());
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let unwritable = || format!("cannot write to {}", folder.display());
    let partial = tempfile::Builder::new().prefix(".wakeline-").suffix(".partial").tempfile_in(folder);
    let partial = partial.with_context(unwritable)?;
    let result = if is_compressed(file) {
        let mut encoder = zstd::Encoder::new(partial.as_file(), 1)?;
        let result = copy(past, export, &mut encoder).await?;
        encoder.finish().with_context(unwritable)?;
        result
    } else {
        copy(past, export, partial.as_file()).await?
    };
    partial.as_file().sync_all().with_context(unwritable)?;
    partial.persist_noclobber(file).with_context(unwritable)?;
    Ok(result)
}

async fn copy(past: &Past, export: &Export, output: impl Write) -> anyhow::Result<(Summary, bool)> {
    let log = past.store.log().context("an export reads from NATS")?;
    let (state, previous) = (log.state().await?, export.after.as_ref());
    let continued =
        previous.filter(|last| last.begin.stream_id == state.id && last.end.last_sequence <= state.last_sequence);
    let extent = Extent {
        horizon: previous.map(|last| last.begin.extent.end).or(past.extent.horizon.max(export.since)),
        end: export.until.map_or(past.extent.end, |until| until.min(past.extent.end)),
        ..past.extent.clone()
    };
    let begin =
        Begin { stream_id: state.id, previous: previous.map(|last| last.chain.clone()), extent, ..Begin::default() };
    let mut writer = Writer::begin(BufWriter::with_capacity(1 << 18, output), begin.clone(), export.key.as_ref())?;
    writer.end.last_sequence = continued.map_or(0, |last| last.end.last_sequence);

    let (mut last_time, mut has_lost) = (previous.map(|last| last.begin.extent.end), false);
    let mut say_gap = |writer: &mut Writer<'_, _>, from: Option<Timestamp>, to: Timestamp, reason: &str| {
        has_lost = true;
        let (subject, span) =
            (export_topic().subject(Notice::Gap), Span { from, to, reason: reason.to_owned(), namespace: None });
        let origin = Origin { sequence: writer.end.last_sequence + 1, stored: to, subject: &subject.to_string() };
        writer.event(&origin, &serde_json::to_vec(&Envelope::new(&subject, format!("{subject} {to}"), to, span))?)
    };
    if previous.is_some() && continued.is_none() {
        let first = past.store.scan([">".to_owned()], Start::First).headers_only().next().await?;
        let to = first.map_or(begin.extent.end, |first| first.time);
        say_gap(&mut writer, last_time.take(), to, "The stream was made anew, or lost its newest events.")?;
    }
    let start = export.since.map_or(Start::Sequence(writer.end.last_sequence + 1), Start::Time);
    let mut scan = past.store.scan([">".to_owned()], start);
    while let Some(message) =
        scan.next().await?.filter(|message| export.until.is_none_or(|until| message.time <= until))
    {
        let expected = writer.end.last_sequence + 1;
        if last_time.is_some() && message.sequence > expected && log.state().await?.first_sequence > expected {
            say_gap(&mut writer, last_time, message.time, "The log dropped events before they were exported.")?;
        }
        (writer.end.last_sequence, last_time) = (message.sequence, Some(message.time));
        let origin = Origin { sequence: message.sequence, stored: message.time, subject: &message.subject };
        match event_in(log, &message).await? {
            Some(event) => writer.event(&origin, &event)?,
            None => writer.end.set_aside += 1,
        }
    }
    // Or the next export would begin with what this one was told to leave out.
    if writer.end.last_sequence == 0 && export.since.is_some() {
        let next = past.store.scan([">".to_owned()], start).headers_only().next().await?;
        writer.end.last_sequence = next.map_or(state.last_sequence, |next| next.sequence - 1);
    }
    let (end, public_key) = (writer.end, export.key.as_ref().map(|key| key.public().0));
    let begin = Begin { format: super::FORMAT, public_key, ..begin };
    Ok((Summary { file: export.file.clone(), begin, end, chain: writer.finish()? }, has_lost))
}

/// The event on one line, with its oversize body. Types that only a later release knows are kept too.
async fn event_in<'a>(log: &Log, message: &'a Message) -> anyhow::Result<Option<Cow<'a, [u8]>>> {
    let outline = str::from_utf8(&message.payload).ok().and_then(|text| serde_json::from_str::<Outline<'_>>(text).ok());
    let Some(outline) = outline.filter(|outline| {
        let claimed = Subject::of_attributes(&outline.source, &outline.subject, &outline.r#type);
        claimed.is_ok() && claimed == message.checked_subject()
    }) else {
        return Ok(None);
    };
    let payload = message.payload.trim_ascii_end();
    let is_one_line = payload.starts_with(b"{") && memchr::memchr2(b'\n', b'\r', payload).is_none();
    if is_one_line && outline.dataref.is_none() && outline.sequence.is_none() {
        return Ok(Some(payload.into()));
    }
    let Ok(mut event) = serde_json::from_slice::<Map<String, Value>>(payload) else { return Ok(None) };
    event.retain(|name, _| !ATTRIBUTES.contains(&name.as_str()));
    if let Some(reference) = outline.dataref {
        let body = log.body(&reference).await?.and_then(|body| serde_json::from_slice(&body).ok());
        // If the body is gone, the event still says what happened to which object.
        if let Some(data) = body {
            event.remove("dataref");
            event.insert("data".to_owned(), data);
        }
    }
    Ok(Some(json!(event).to_string().into_bytes().into()))
}
