//! Applies `group` or `deduplicate` in a running route.
//!
//! A group's events stay unacknowledged until their window is over. The first that is then handled reads the others
//! from the log, and sends the message for all. So a crash loses nothing, and at worst repeats a message.

use std::collections::HashMap;

use hashlink::LruCache;
use jiff::Timestamp;
use serde_json::{Map, Value};
use wakeline_bus::{
    consumers::{Consumer, state_key},
    log::{Log, Message, Result, Start},
};
use wakeline_schemas::{Event, Subject, token};

use crate::{
    route::Route,
    variables::Variables,
    window::{Group, MOST_EVENTS, SentKeys, Window},
};

/// The events of one key in one window.
#[derive(Default)]
struct Members {
    sequences: Vec<u64>,
    is_done: bool,
}

/// What a route has sent lately.
pub struct Grouping {
    /// Loaded on first use.
    sent: Option<SentKeys>,
    /// By the window's end, and then by the key's digest.
    windows: LruCache<Timestamp, HashMap<String, Members>>,
}

impl Default for Grouping {
    fn default() -> Self {
        Self { sent: None, windows: LruCache::new(16) }
    }
}

/// Reads what a route needs from the log.
pub struct Reader<'a> {
    pub route: &'a Route,
    pub log: &'a Log,
    pub extensions: &'a Map<String, Value>,
}

impl Reader<'_> {
    /// The inner error says why the route's `when` fails.
    pub async fn of_event(&self, event: &Event) -> Result<Result<Option<Variables>, String>> {
        let namespace = match self.route.namespace_topic(event) {
            Some(topic) => self.log.latest(&topic.filter()).await?.event(),
            None => None,
        };
        Ok(Variables::of(self.route, event, namespace.as_ref().and_then(Event::object), self.extensions))
    }

    /// An event that fails is left to its own delivery.
    async fn of_message(&self, message: &Message) -> Result<Option<Variables>> {
        let Some(event) = self.log.open_or_set_aside(message).await? else { return Ok(None) };
        Ok(self.of_event(&event).await?.unwrap_or_default())
    }

    async fn members(&self, window: &Window, end: Timestamp) -> Result<HashMap<String, Members>> {
        let start = end.saturating_sub(window.length()).unwrap_or(end);
        let mut cursor = self.log.cursor(Subject::without_overlap(self.route.filters(self.log)), Start::Time(start));
        let mut all = HashMap::<String, Members>::new();
        while let Some(message) = cursor.next_stored().await?.filter(|message| message.time < end) {
            if let Some(key) = self.of_message(&message).await?.and_then(|variables| window.key_of(&variables).ok()) {
                all.entry(token::digest(key)).or_default().sequences.push(message.sequence);
            }
        }
        Ok(all)
    }
}

fn sent_key(consumer: &Consumer) -> String {
    state_key(&consumer.name, "sent")
}

impl Grouping {
    pub async fn is_repeat(
        &mut self,
        consumer: &Consumer,
        window: &Window,
        key: &str,
        time: Timestamp,
    ) -> Result<bool> {
        if self.sent.is_none() {
            self.sent = Some(consumer.log.state_bucket().peek(&sent_key(consumer)).await?.unwrap_or_default());
        }
        Ok(self.sent.as_ref().is_some_and(|sent| sent.has(window, key, time)))
    }

    pub async fn note_sent(&mut self, consumer: &Consumer, window: &Window, key: &str, time: Timestamp) {
        let sent = self.sent.get_or_insert_default();
        sent.add(window, key, time);
        if let Err(error) = consumer.log.state_bucket().put(&sent_key(consumer), sent, None).await {
            tracing::debug!("{consumer} could not save what it has sent, so a restart may repeat it: {error}");
        }
    }

    /// The variables of the group of `message`, unless that has been dealt with. `own` are those of its event.
    pub async fn group_of(
        &mut self,
        reader: &Reader<'_>,
        window: &Window,
        message: &Message,
        own: &Variables,
        key: &str,
    ) -> Result<Option<Variables>> {
        let end = window.end_after(message.time);
        if !self.windows.contains_key(&end) {
            self.windows.insert(end, reader.members(window, end).await?);
        }
        let all = self.windows.entry(end).or_insert_with(HashMap::new);
        let members = all.entry(token::digest(key)).or_default();
        // It was stored after the window was read, by NATS's clock, or its Namespace has changed since.
        if !members.sequences.contains(&message.sequence) {
            if members.is_done {
                *members = Members::default();
            }
            members.sequences.push(message.sequence);
        }
        if members.is_done {
            return Ok(None);
        }
        let mut group = Group::default();
        for &sequence in members.sequences.iter().take(MOST_EVENTS) {
            let stored = reader.log.delivered_message(sequence).await?;
            let found = if let Some(stored) = &stored { reader.of_message(stored).await? } else { None };
            found.iter().for_each(|variables| group.add(variables));
        }
        if group.count == 0 {
            group.add(own);
        }
        group.count = members.sequences.len();
        Ok(group.into_variables(key))
    }

    /// The group's other events need no message now.
    pub fn finish_group(&mut self, window: &Window, message: &Message, key: &str) {
        let members =
            self.windows.get_mut(&window.end_after(message.time)).and_then(|all| all.get_mut(&token::digest(key)));
        members.into_iter().for_each(|members| members.is_done = true);
    }
}
