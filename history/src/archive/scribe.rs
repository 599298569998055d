//! Hashes, compresses and writes an archive's events on a thread of its own, while the next are read.

use std::io::{self, Write};

use bytes::Bytes;
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot};

use super::{line::Origin, write::Writer};

/// The thread is woken once for so many bytes, and at most so many such batches wait for it.
const BATCH_BYTES: usize = 1 << 19;
const WAITING: usize = 8;

pub struct Entry {
    pub sequence: u64,
    pub stored: Timestamp,
    pub subject: String,
    pub event: Bytes,
}

/// Dropped, it leaves the archive without its end.
pub struct Scribe<W> {
    batch: Vec<Entry>,
    bytes: usize,
    batches: mpsc::Sender<Vec<Entry>>,
    result: oneshot::Receiver<io::Result<Writer<W>>>,
}

impl<W: Write + Send + 'static> Scribe<W> {
    pub fn start(mut writer: Writer<W>) -> Self {
        let ((batches, mut queue), (done, result)) = (mpsc::channel::<Vec<Entry>>(WAITING), oneshot::channel());
        std::thread::spawn(move || {
            let written = std::iter::from_fn(|| queue.blocking_recv()).flatten().try_for_each(|entry| {
                let Entry { sequence, stored, subject, event } = entry;
                writer.event(&Origin { sequence, stored, subject: &subject }, &event)
            });
            done.send(written.map(|()| writer)).ok();
        });
        Self { batch: Vec::new(), bytes: 0, batches, result }
    }

    /// False once writing has failed, and [`Self::finish`] says why.
    pub async fn put(&mut self, entry: Entry) -> bool {
        self.bytes += entry.event.len();
        self.batch.push(entry);
        if self.bytes < BATCH_BYTES {
            return true;
        }
        self.bytes = 0;
        self.batches.send(std::mem::take(&mut self.batch)).await.is_ok()
    }

    /// Gives the writer back when it has every event.
    pub async fn finish(self) -> io::Result<Writer<W>> {
        self.batches.send(self.batch).await.ok();
        drop(self.batches);
        self.result.await.map_err(io::Error::other)?
    }
}
