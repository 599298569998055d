//! Parses the messages of a long scan on worker threads, while the next are read.

use futures::{Stream, TryFutureExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;
use wakeline_bus::log::Message;

use crate::Scan;

/// Messages go to the threads in batches of at most this size, so that they are seldom woken.
const BATCH_BYTES: usize = 1 << 19;
const BATCH_MESSAGES: usize = 512;

/// The scan's messages in order, each with what `parse` made of it. `batches_ahead` bounds the memory.
pub(crate) fn parsed<T: Send + 'static>(
    scan: Scan,
    parse: fn(&Message) -> T,
    batches_ahead: usize,
) -> impl Stream<Item = anyhow::Result<Vec<(T, Message)>>> {
    let parse_all = move |batch: Vec<Message>| batch.into_iter().map(|message| (parse(&message), message)).collect();
    let batches = stream::try_unfold(scan.in_bulk(), next_batch);
    batches.map_ok(move |batch| spawn_blocking(move || parse_all(batch)).err_into()).try_buffered(batches_ahead)
}

async fn next_batch(mut scan: Scan) -> anyhow::Result<Option<(Vec<Message>, Scan)>> {
    let mut batch = Vec::with_capacity(BATCH_MESSAGES);
    let mut bytes = 0;
    while bytes < BATCH_BYTES
        && batch.len() < BATCH_MESSAGES
        && let Some(message) = scan.next().await?
    {
        bytes += message.payload.len();
        batch.push(message);
    }
    Ok((!batch.is_empty()).then_some((batch, scan)))
}
