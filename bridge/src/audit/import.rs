//! Stores the writes in a cloud provider's audit records, from a file or a pipe.

use std::{
    io::{self, BufRead, BufReader, Read},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tokio::sync::mpsc;
use wakeline_bus::{log::Log, source_state::AUDIT_IMPORT};
use wakeline_schemas::{Notice, Span, Topic, Via};

use super::{
    entry::{self, Write},
    providers::find_events,
};

/// One JSON value is read whole.
const MAX_VALUE_BYTES: u64 = 256 << 20;
/// So many writes are sorted by their time, and stored together.
const MAX_BATCH: usize = 50_000;
/// A pipe that is silent for this long has given all that it has for now.
const PAUSE: Duration = Duration::from_secs(1);
/// Queries put up with records that are out of order by this much.
const DISORDER: SignedDuration = SignedDuration::from_secs(45);

#[derive(Default, serde::Serialize)]
pub struct Imported {
    /// Also reads, failures and dry runs.
    pub records: u64,
    pub writes: u64,
}

/// With no `log` it only counts.
pub async fn import(input: impl Read + Send + 'static, log: Option<&Log>, cluster: &str) -> anyhow::Result<Imported> {
    let (sender, mut writes) = mpsc::channel(1024);
    let own = cluster.to_owned();
    let reading = tokio::task::spawn_blocking(move || {
        let mut records = 0;
        read_values(BufReader::new(input), |value| {
            find_events(&value, &mut |event| {
                records += 1;
                entry::write(&event.to_string(), &own, Some(Via::Import))
                    .map(|write| sender.blocking_send(write).is_ok());
            });
        })?;
        anyhow::Ok(records)
    });
    let mut imported = Imported::default();
    while let Some(first) = writes.recv().await {
        let mut batch = vec![first];
        while batch.len() < MAX_BATCH
            && let Ok(Some(write)) = tokio::time::timeout(PAUSE, writes.recv()).await
        {
            batch.push(write);
        }
        imported.writes += batch.len() as u64;
        if let Some(log) = log {
            store(log, cluster, batch).await?;
        }
    }
    let stopped = || format!("stopped after {} writes", imported.writes);
    imported.records = reading.await?.with_context(stopped)?;
    ensure!(
        imported.records > 0,
        "it holds no Kubernetes audit record: give the JSON of CloudWatch Logs, Azure Monitor or Cloud Logging"
    );
    Ok(imported)
}

/// Queries read audit events in the log's order, so a notice tells them where older ones follow newer ones.
async fn store(log: &Log, cluster: &str, mut batch: Vec<Write>) -> anyhow::Result<()> {
    batch.sort_by_key(|(_, envelope)| envelope.time);
    let [from, to] = [0, batch.len() - 1].map(|index| batch[index].1.time);
    let topic = Topic::system(cluster, AUDIT_IMPORT, "");
    let newest = log.latest(&format!("audit.{cluster}.>")).await?.event();
    // The last record is not the newest once any have been out of order.
    let was_late = log.last_message(&topic.filter()).await?.is_some_and(|notice| notice.time > from);
    if was_late || newest.is_some_and(|newest| newest.time.min(Timestamp::now()) - DISORDER > from) {
        let reason = "These audit records were imported after newer ones.".to_owned();
        let span = Span { from: Some(from), to, reason, namespace: None };
        log.publish(log.notice(&topic, Notice::Resumed, None, span)).await?;
    }
    Ok(super::store(log, batch).await?)
}

/// JSON values, on one line each or on several. `aws logs tail` and CloudWatch's exports put a time before each.
fn read_values(mut input: impl BufRead, mut found: impl FnMut(Value)) -> anyhow::Result<()> {
    match input.fill_buf()? {
        [0x1f, 0x8b, ..] => bail!("it is compressed: pipe it through `zcat`"),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => bail!("it is in UTF-16: convert it with `iconv -f UTF-16 -t UTF-8`"),
        [0xef, 0xbb, 0xbf, ..] => input.consume(3),
        _ => {}
    }
    let mut number = 0;
    while skip_to_value(&mut input)? {
        number += 1;
        let mut limited = input.by_ref().take(MAX_VALUE_BYTES);
        let value = serde::Deserialize::deserialize(&mut serde_json::Deserializer::from_reader(&mut limited));
        ensure!(limited.limit() > 0, "its value {number} is over the limit of 256 MiB: give one record a line");
        // The error itself could quote a request's body.
        found(value.ok().with_context(|| format!("its value {number} is not valid JSON, or is cut off"))?);
    }
    Ok(())
}

/// Skips white space, and a line's text before its `{`. Gives false at the end.
fn skip_to_value(input: &mut impl BufRead) -> io::Result<bool> {
    let mut is_line_start = true;
    while let Some(&byte) = input.fill_buf()?.first() {
        if byte == b'{' || (byte == b'[' && is_line_start) {
            return Ok(true);
        }
        is_line_start = byte == b'\n' || (is_line_start && byte.is_ascii_whitespace());
        input.consume(1);
    }
    Ok(false)
}
