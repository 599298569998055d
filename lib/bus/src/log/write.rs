//! Stores events. A write counts only once JetStream has acknowledged it.

use async_nats::{HeaderMap, HeaderName, HeaderValue, header};
use bytes::Bytes;
use jiff::Timestamp;
use serde::{Serialize, de::IgnoredAny};
use serde_json::{Value, json};
use wakeline_json::Cursor;
use wakeline_schemas::{
    CONTENT_TYPE, Envelope, Family, Notice, Subject, Topic, WHOLE_BODY, escaping::attribute, token,
};

use super::{Log, LogError, REQUEST_TIMEOUT, Result, bodies::body_name};

const FENCE_SUBJECT: HeaderName = HeaderName::from_static("Nats-Expected-Last-Subject-Sequence-Subject");
const HEADER_ROOM: usize = 2048;

/// What keeps an event from being stored twice.
#[derive(Clone, Copy, Debug)]
pub enum Fence {
    /// The last message of the event's topic must be this one; 0 means that there is none.
    After(u64),
    /// The same id is stored once on its subject within the server's deduplication window.
    Id,
}

/// An event ready to be stored, and to be tried again unchanged.
#[derive(Clone, Debug)]
pub struct Publication {
    pub subject: Subject,
    pub payload: Bytes,
    headers: HeaderMap,
    /// With [`Fence::Id`].
    id: Option<String>,
    /// An oversize `data`, and its name in the object store.
    body: Option<(String, Bytes)>,
}

impl Publication {
    pub fn header(mut self, name: HeaderName, value: &str) -> Self {
        self.headers.insert(name, HeaderValue::from_lossy(value));
        self
    }

    /// In place of its fence: the whole stream must end at `sequence`.
    pub fn at_end(mut self, sequence: u64) -> Self {
        self.id = None;
        self.headers = content_type();
        self.headers.insert(header::NATS_EXPECTED_LAST_SEQUENCE, HeaderValue::from(sequence));
        self
    }

    /// Whether the payload holds all of the event.
    pub fn is_whole(&self) -> bool {
        self.body.is_none()
    }
}

impl Log {
    /// Prepares an event. One over the server's limit, or `largest`, has its `data` set apart for the object store.
    pub fn prepare<D: Serialize>(
        &self,
        subject: Subject,
        envelope: Envelope<D>,
        fence: Fence,
        largest: Option<usize>,
    ) -> Publication {
        let mut headers = content_type();
        let id = match fence {
            Fence::After(sequence) => {
                headers.insert(header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, HeaderValue::from(sequence));
                headers.insert(FENCE_SUBJECT, self.prefixed(subject.topic.filter()).as_str());
                None
            }
            Fence::Id => Some(token::digest(&envelope.id)),
        };
        let room = self.client.max_payload().min(largest.unwrap_or(usize::MAX)).saturating_sub(HEADER_ROOM);
        // An imported event whose body was gone before its export.
        if envelope.dataref.is_some() {
            return Publication { subject, payload: without_data(envelope), headers, id, body: None };
        }
        let payload = to_json(&envelope);
        if payload.len() <= room {
            return Publication { subject, payload, headers, id, body: None };
        }
        // Functions may not write to the object store, where they could replace the bridge's bodies.
        if subject.topic.family == Family::Fn {
            return Publication { subject, payload: shrink(envelope, room), headers, id, body: None };
        }
        let body = to_json(&envelope.data);
        let name = body_name(&subject, &envelope.id, &body);
        let payload = without_data(Envelope { dataref: Some(self.body_reference(&name)), ..envelope });
        Publication { subject, payload, headers, id, body: Some((name, body)) }
    }

    /// Stores it and gives its sequence.
    pub async fn publish(&self, publication: Publication) -> Result<u64> {
        if let Some((name, body)) = &publication.body {
            // Boxed, or every publish would carry the room that this one takes.
            Box::pin(self.put_body(name, &publication.subject.topic.origin, body)).await?;
        }
        self.check_for_loss().await?;
        let Publication { subject, headers, payload, id, .. } = publication;
        let stored = match id {
            Some(id) => Box::pin(self.store_once(self.prefixed(&subject), headers, &payload, id)).await,
            None => self.store(self.prefixed(&subject), headers, payload.clone()).await,
        };
        let sequence = self.observe(self.stream_name(), stored)?;
        self.loss_check.iter().for_each(|loss_check| loss_check.acknowledged(sequence, payload.clone()));
        Ok(sequence)
    }

    /// Sends an event to a subject outside the log. One that is too large goes with its `dataref`, or lacking that
    /// with only its object's metadata.
    pub async fn send_elsewhere<D: Serialize>(
        &self,
        subject: String,
        mut envelope: Envelope<D>,
        is_stored: bool,
    ) -> Result<()> {
        let dataref = envelope.dataref.take();
        let room = self.client.max_payload().saturating_sub(HEADER_ROOM);
        let mut payload = to_json(&envelope);
        if payload.len() > room {
            envelope.dataref = dataref;
            payload = if envelope.dataref.is_some() { without_data(envelope) } else { shrink(envelope, room) };
        }
        if is_stored {
            return self.store(subject, content_type(), payload).await.map(drop);
        }
        let unavailable = |error: &dyn std::error::Error| LogError::Unavailable(error.to_string());
        let sent = self.client.publish_with_headers(subject, content_type(), payload).await;
        sent.map_err(|error| unavailable(&error))?;
        self.client.flush().await.map_err(|error| unavailable(&error))
    }

    pub(super) async fn store(&self, subject: String, headers: HeaderMap, payload: Bytes) -> Result<u64> {
        let answer = self.request(subject, headers, payload, REQUEST_TIMEOUT).await?;
        self.acknowledgement(&answer).map(|acknowledgement| acknowledgement.sequence)
    }

    /// NATS has one set of ids for the whole stream, so whoever may publish on any subject can use an id up.
    async fn store_once(
        &self,
        subject: String,
        mut headers: HeaderMap,
        payload: &Bytes,
        mut id: String,
    ) -> Result<u64> {
        loop {
            headers.insert(header::NATS_MESSAGE_ID, id.as_str());
            let answer = self.request(subject.clone(), headers.clone(), payload.clone(), REQUEST_TIMEOUT).await?;
            let Acknowledgement { sequence, is_duplicate } = self.acknowledgement(&answer)?;
            let first = if is_duplicate { self.message(sequence).await? } else { None };
            if first.is_none_or(|first| self.prefixed(&first.subject) == subject) {
                return Ok(sequence);
            }
            // The same for each attempt, so that a retry is a duplicate for as long as the first id is taken.
            id = token::digest(format!("{id} {sequence}"));
        }
    }

    fn acknowledgement(&self, answer: &[u8]) -> Result<Acknowledgement> {
        Acknowledgement::read(answer).ok_or_else(|| {
            let unstored = LogError::Unavailable("it acknowledged a message without storing it".to_owned());
            self.read_answer::<IgnoredAny>(answer).err().unwrap_or(unstored)
        })
    }

    /// Prepares a `sys` event. Each has an id of its own.
    pub fn notice(&self, topic: &Topic, what: Notice, cluster_uid: Option<&str>, data: impl Serialize) -> Publication {
        let subject = topic.subject(what);
        let now = Timestamp::now();
        let data = json!(data);
        let mut envelope = Envelope::new(&subject, token::digest(format!("{subject} {now} {data}")), now, data);
        envelope.clusteruid = cluster_uid.map(str::to_owned);
        self.prepare(subject, envelope, Fence::Id, None)
    }
}

#[derive(Default)]
struct Acknowledgement {
    sequence: u64,
    is_duplicate: bool,
}

impl Acknowledgement {
    /// Not with serde, whose code would be fetched into the processor's cache for this alone.
    fn read(answer: &[u8]) -> Option<Self> {
        let mut read = Self::default();
        Cursor::new(str::from_utf8(answer).ok()?).members(|key, cursor| match &*key {
            "error" => None,
            "seq" => cursor.skip()?.parse().ok().map(|sequence| read.sequence = sequence),
            "duplicate" => cursor.skip().map(|value| read.is_duplicate = value == "true"),
            _ => cursor.skip().map(drop),
        })?;
        (read.sequence > 0).then_some(read)
    }
}

fn content_type() -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(HeaderName::from_static("Content-Type"), CONTENT_TYPE);
    headers
}

fn to_json(value: &impl Serialize) -> Bytes {
    wakeline_json::to_vec(value).into()
}

fn to_value(data: impl Serialize) -> Value {
    serde_json::from_slice(&to_json(&data)).unwrap_or_default()
}

/// CloudEvents allows no `data` beside a `dataref` but the very same.
fn without_data(envelope: Envelope<impl Serialize>) -> Bytes {
    let mut envelope = envelope.with_data(to_value);
    envelope.apiversion = envelope.data["object"]["apiVersion"].as_str().map(attribute).or(envelope.apiversion.take());
    let mut event = json!(envelope.with_data(drop));
    if let Some(attributes) = event.as_object_mut() {
        attributes.remove("data");
    }
    to_json(&event)
}

/// Keeps what names the event's object: all its metadata if that fits.
fn shrink(envelope: Envelope<impl Serialize>, room: usize) -> Bytes {
    let mut envelope = envelope.with_data(to_value);
    match envelope.data.get_mut("object").map(Value::take) {
        Some(object) if object["id"].is_string() && envelope.cluster.is_none() => {
            let kept = json!({"id": object["id"], "project_id": object["project_id"]});
            let data = &envelope.data;
            envelope.data = json!({"service": data["service"], "resource": data["resource"], "object": kept});
        }
        Some(object) => {
            let kept =
                json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": object["metadata"]});
            envelope.data = json!({"object": kept, "omitted": [WHOLE_BODY]});
        }
        None => envelope.data["actions"] = json!([]),
    }
    let payload = to_json(&envelope);
    match envelope.data.pointer_mut("/object/metadata") {
        Some(Value::Object(metadata)) if payload.len() > room => {
            metadata.retain(|_, value| value.is_string());
            to_json(&envelope)
        }
        _ => payload,
    }
}
