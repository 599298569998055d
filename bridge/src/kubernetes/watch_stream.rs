//! One watch request, read line by line.

use std::{pin::Pin, time::Duration};

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use kube::client::Body;
use tokio::time::{Instant, Sleep};
use wakeline_kubernetes::{ApiError, LARGEST_ANSWER, escape_reserved_key};
use wakeline_schemas::escaping::url_part;

use super::{
    burst_delay::BurstDelay,
    classify_change::Trigger,
    clean_object::CleanObject,
    served_object::{ServedObject, read_answer, unexpected},
    watch_set::Watch,
    watcher_context::Scope,
};

/// How far past its timeout a watch may stay silent.
const GRACE: Duration = Duration::from_secs(3);

pub enum WatchEvent {
    Change(Trigger, Box<CleanObject>),
    /// Nothing has changed up to this resourceVersion.
    Bookmark(String),
}

pub struct WatchStream {
    body: Body,
    buffer: BytesMut,
    /// How much of the buffer is known to hold no line end.
    searched: usize,
    idle_timeout: Duration,
    /// Since when the reader has waited for bytes. Time that it spent elsewhere is not the server's silence.
    waiting_since: Option<Instant>,
    /// It may end before the timeout does, since setting it for each line would cost more than reading the line.
    idle_timer: Pin<Box<Sleep>>,
    burst_delay: BurstDelay,
}

impl WatchStream {
    /// The server is asked to end the watch after a time, so a longer silence means a dead connection.
    pub async fn open(scope: &Scope, version: &str) -> Result<Self, ApiError> {
        let timeout = scope.shared.settings.bridge.watch_timeout.0;
        let version = url_part(version);
        let seconds = timeout.as_secs();
        let query = format!("watch=true&allowWatchBookmarks=true&resourceVersion={version}&timeoutSeconds={seconds}");
        let body = scope.shared.cluster.stream(&format!("{}?{query}", scope.path())).await?;
        Ok(Self {
            body,
            buffer: BytesMut::new(),
            searched: 0,
            idle_timeout: timeout + GRACE,
            waiting_since: None,
            idle_timer: Box::pin(tokio::time::sleep(timeout + GRACE)),
            burst_delay: BurstDelay::new(),
        })
    }

    /// `None` when the server has ended the watch. Safe to cancel.
    pub async fn next(&mut self, scope: &Scope) -> Result<Option<WatchEvent>, ApiError> {
        self.next_line().await?.map(|line| read_line(&line, &scope.watch)).transpose()
    }

    /// A last line that was cut off is dropped; the next watch sends it again.
    async fn next_line(&mut self) -> Result<Option<Bytes>, ApiError> {
        loop {
            self.burst_delay.wait().await;
            if let Some(end) = memchr::memchr(b'\n', &self.buffer[self.searched..]) {
                let line = self.buffer.split_to(std::mem::take(&mut self.searched) + end + 1);
                if self.buffer.is_empty() && line.len() > 1 << 16 {
                    // Gives back the room that one large object took.
                    self.buffer = BytesMut::new();
                }
                return Ok(Some(line.freeze()));
            }
            self.searched = self.buffer.len();
            if self.searched > LARGEST_ANSWER {
                return Err(ApiError::Unreachable("it sent an object over the limit of 64 MiB".to_owned()));
            }
            let deadline = *self.waiting_since.get_or_insert_with(Instant::now) + self.idle_timeout;
            let frame = tokio::select! {
                biased;
                frame = self.body.frame() => frame,
                () = &mut self.idle_timer => {
                    if self.idle_timer.deadline() >= deadline {
                        return Err(ApiError::Unreachable("the watch went silent".to_owned()));
                    }
                    self.idle_timer.as_mut().reset(deadline);
                    continue;
                }
            };
            let waited = self.waiting_since.take().map(|since| since.elapsed()).unwrap_or_default();
            let Some(frame) = frame.transpose().map_err(ApiError::unreachable)? else { return Ok(None) };
            let data = frame.data_ref().map_or(&[][..], |data| data);
            // Events that come together have queued up already, and a delay would only lower the rate.
            let has_queued = memchr::memchr_iter(b'\n', data).nth(1).is_some();
            self.burst_delay.note(if has_queued { Duration::ZERO } else { waited });
            self.buffer.extend_from_slice(data);
        }
    }
}

fn read_line(line: &[u8], watch: &Watch) -> Result<WatchEvent, ApiError> {
    let line = escape_reserved_key(line);
    let mut r#type = None;
    let mut object = None;
    read_answer(&line, |key, cursor| match &*key {
        "type" => cursor.text().map(|text| r#type = Some(text)),
        "object" => ServedObject::read(cursor, &watch.resource).map(|read| object = Some(read)),
        _ => cursor.skip().map(drop),
    })?;
    let (r#type, object) = r#type.zip(object).ok_or_else(unexpected)?;
    let trigger = match &*r#type {
        "ADDED" => Trigger::Added,
        "MODIFIED" => Trigger::Modified,
        "DELETED" => Trigger::Deleted,
        "BOOKMARK" => {
            return Ok(WatchEvent::Bookmark(CleanObject::read(object, watch).version));
        }
        // Whatever else this is, it may be a Secret, so only a Status's own fields are shown.
        _ => {
            let tree = object.tree;
            let code = tree.child(0, "code").and_then(|code| tree[code].json?.parse().ok());
            let message = tree.child_text(0, "message").unwrap_or_default();
            return Err(ApiError::from_status(code.unwrap_or(500), message.as_bytes()));
        }
    };
    Ok(WatchEvent::Change(trigger, CleanObject::read(object, watch)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use wakeline_kubernetes::Catalog;
    use wakeline_schemas::{Change, Envelope, Event, Topic};
    use wakeline_settings::BridgeSettings;

    use super::*;

    #[test]
    fn a_mangled_line_gives_an_error_or_an_event_that_reads_back_and_never_a_secret() {
        let resource = json!({"group": "", "version": "v1", "kind": "Secret", "plural": "secrets", "singular": "secret", "namespaced": true});
        let catalog = Catalog::new([serde_json::from_value(resource).unwrap()]);
        let settings: BridgeSettings = serde_json::from_value(json!({"watch": ["secrets"]})).unwrap();
        let watch = super::super::resolve_watches(&settings, &[], &catalog).watches.pop_first().unwrap().1;
        let deep = "[".repeat(200) + &"]".repeat(200);
        let values =
            ["null", "7", "1e999", "\"\"", "{}", "[{}]", "\"\\ud800\"", "\"a.b *\\r\\n>\"", "\"ERROR\"", "\"", &deep];
        let model = r#"{"type":|"MODIFIED"|,"object":{"data":{"key":"MARKER"},"type":|"Opaque"|,"metadata":{"name":|"a"|,
            "namespace":|"b"|,"uid":|"c"|,"resourceVersion":|"4"|,"annotations":|{"d":"e"}|,"managedFields":|[{"manager":"f"}]|}}}"#;
        let mut random = fastrand::Rng::with_seed(3);
        let mut read = 0;
        for _ in 0..5000 {
            let parts = model.split('|').enumerate();
            let line: String = parts
                .map(
                    |(at, part)| if at % 2 == 1 && random.u8(..5) == 0 { random.choice(values).unwrap() } else { part },
                )
                .collect();
            let end = if random.u8(..10) == 0 { random.usize(..line.len()) } else { line.len() };
            let shown = match read_line(&line.as_bytes()[..end], &watch) {
                Ok(WatchEvent::Change(_, clean)) => {
                    let CleanObject { data, reference, .. } = *clean;
                    let subject = Topic::object("c", &reference).subject(Change::Updated);
                    let envelope =
                        Envelope::new(&subject, "id".into(), Default::default(), data).about(&reference, None);
                    let payload = String::from_utf8(wakeline_json::to_vec(&envelope)).unwrap();
                    Event::decode(1, subject.to_string().parse().unwrap(), payload.as_bytes()).expect(&line);
                    read += 1;
                    payload
                }
                Ok(WatchEvent::Bookmark(version)) => version,
                Err(error) => error.to_string(),
            };
            assert!(!shown.contains("MARKER"), "{shown}");
        }
        assert!((1000..4500).contains(&read), "{read}");
    }
}
