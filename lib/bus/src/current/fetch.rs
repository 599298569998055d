//! Fetches the last events of live objects: by a scan where many lie close together, and otherwise one by one.

use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use wakeline_schemas::{Event, Topic};

use super::{LiveObject, LiveObjects};
use crate::log::{Log, LogError, Message, Result, Start};

/// A scan reads about so many messages in the time that it takes to fetch one.
const WIDEST_GAP: u64 = 4;
/// Starting a scan takes about as long as fetching so many.
const SHORTEST_SCAN: usize = 128;
const FETCHES_AT_ONCE: usize = 32;

/// An object, with its last message unless that has expired meanwhile.
type Fetched = Result<(Topic, Option<Message>)>;

impl Log {
    /// In no order.
    pub fn last_messages<'a>(&'a self, cluster: &'a str, objects: &'a LiveObjects) -> BoxStream<'a, Fetched> {
        let mut objects: Vec<LiveObject<'a>> = objects.iter().collect();
        objects.sort_unstable_by_key(|object| object.sequence);
        let mut scans = Vec::new();
        let mut scattered = Vec::new();
        for run in objects.chunk_by(|a, b| b.sequence - a.sequence <= WIDEST_GAP) {
            match run.len() {
                SHORTEST_SCAN.. => scans.push(self.scan_for(cluster, run.to_vec())),
                _ => scattered.extend(run.iter().map(|object| (object.topic(cluster), object.sequence))),
            }
        }
        let fetch = move |(topic, sequence)| async move { Ok((topic, self.message(sequence).await?)) };
        let fetched = stream::iter(scattered).map(fetch).buffer_unordered(FETCHES_AT_ONCE);
        stream::iter(scans).flatten().chain(fetched).boxed()
    }

    /// In no order. One that has expired meanwhile gives way to the event that restated it.
    pub fn last_events<'a>(&'a self, cluster: &'a str, objects: &'a LiveObjects) -> BoxStream<'a, Result<Event>> {
        let open = move |(topic, message): (Topic, Option<Message>)| async move {
            match message {
                Some(message) => self.state_at(&message).await,
                None => Ok(self.latest(&topic.filter()).await?.event()),
            }
        };
        self.last_messages(cluster, objects).try_filter_map(open).boxed()
    }

    /// `run` is in the log's order.
    fn scan_for<'a>(&self, cluster: &'a str, run: Vec<LiveObject<'a>>) -> BoxStream<'a, Fetched> {
        let cursor = self.cursor([format!("k8s.{cluster}.>")], Start::Sequence(run[0].sequence));
        let cursor = Box::new(cursor.ending_at(run[run.len() - 1].sequence));
        let scanning =
            stream::try_unfold((cursor, run.into_iter(), None), move |(mut cursor, mut run, last_read)| async move {
                let Some(object) = run.next() else { return Ok::<_, LogError>(None) };
                let mut last_read: Option<Message> = last_read;
                while last_read.as_ref().is_none_or(|message| message.sequence < object.sequence)
                    && let Some(message) = cursor.next_stored().await?
                {
                    last_read = Some(message);
                }
                let message = last_read.take_if(|message| message.sequence == object.sequence);
                Ok(Some(((object.topic(cluster), message), (cursor, run, last_read))))
            });
        scanning.boxed()
    }
}
