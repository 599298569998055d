//! Hashes, compresses and writes an archive's events on a thread of its own, while the next are read.

use std::io::{self, Write};

use futures::future::BoxFuture;
use tokio::sync::mpsc;
use wakeline_bus::log::Message;

use crate::{
    archive::{
        line::{Origin, UnchainedLines},
        write::Writer,
    },
    background,
    junction::Gap,
};

/// Lines go to the thread in batches of this size, so that it is seldom woken. One fills a block of a bucket's archive.
const BATCH_BYTES: usize = 500 << 10;
const MAX_QUEUED_BATCHES: usize = 6;

/// Dropping it leaves the archive without its end line.
pub struct BackgroundWriter<W> {
    batch: UnchainedLines,
    batches: mpsc::Sender<UnchainedLines>,
    result: BoxFuture<'static, io::Result<Writer<W>>>,
}

impl<W: Write + Send + 'static> BackgroundWriter<W> {
    pub fn start(mut writer: Writer<W>) -> Self {
        let batch = writer.next_lines();
        let (batches, mut queue) = mpsc::channel(MAX_QUEUED_BATCHES);
        let result = background::spawn(async move || {
            while let Some(batch) = queue.recv().await {
                writer.write(batch)?;
            }
            Ok(writer)
        });
        let result = Box::pin(async { result.await? });
        Self { batch, batches, result }
    }

    /// False once writing has failed, and [`Self::finish`] says why.
    pub async fn push(&mut self, origin: &Origin<'_>, event: &[u8]) -> bool {
        self.batch.push(origin, event);
        self.batch.size() < BATCH_BYTES || self.batches.send(self.batch.take()).await.is_ok()
    }

    pub async fn push_gap(&mut self, gap: &Gap) {
        let Message { sequence, subject, time, payload, .. } = gap.message();
        self.push(&Origin { sequence, stored: time, subject: &subject }, &payload).await;
    }

    /// Gives the writer back when it has every event.
    pub async fn finish(self) -> io::Result<Writer<W>> {
        self.batches.send(self.batch).await.ok();
        drop(self.batches);
        self.result.await
    }
}
