//! The object store that holds the `data` of events too large for one message.
//!
//! NATS's clients can read it, but do not write it. They describe an object on a subject that no permission can tie to
//! a cluster, and with a rollup header, which can erase all others. Here all that counts is on the origin's subjects.

use async_nats::{HeaderMap, jetstream::object_store::ObjectInfo};
use base64::{Engine, prelude::BASE64_URL_SAFE};
use bytes::Bytes;
use serde_json::json;
use sha2::{Digest, Sha256};
use wakeline_schemas::{Subject, token};

use super::{Log, LogError, Message, Result};

/// Far above the largest object that an API server stores. It bounds what a forged `dataref` can cost.
const LARGEST_BODY: usize = 64 << 20;
const CHUNK: usize = 128 << 10;

fn unavailable(error: impl std::fmt::Display) -> LogError {
    LogError::Unavailable(format!("the object store failed: {error}"))
}

/// A digest, and the cluster or cloud.
pub(super) fn body_name(subject: &Subject, id: &str, body: &[u8]) -> String {
    format!("{}-{}", token::digest(format!("{subject} {id} {}", token::digest(body))), subject.topic.origin)
}

fn checksum(body: &[u8]) -> String {
    format!("SHA-256={}", BASE64_URL_SAFE.encode(Sha256::digest(body)))
}

impl Log {
    pub(super) fn bodies_name(&self) -> String {
        format!("{}_bodies", self.settings.stream)
    }

    pub(super) fn body_reference(&self, name: &str) -> String {
        format!("nats-object:{}/{name}", self.bodies_name())
    }

    fn chunk_subject(&self, id: &str) -> String {
        format!("$O.{}.C.{id}", self.bodies_name())
    }

    /// Where NATS's clients look for an object's description.
    fn clients_info_subject(&self, name: &str) -> String {
        format!("$O.{}.M.{}", self.bodies_name(), BASE64_URL_SAFE.encode(name))
    }

    /// A name of format 1 has no origin.
    fn info_subject(&self, name: &str) -> String {
        match name.split_once('-') {
            Some((digest, origin)) => self.chunk_subject(&format!("{origin}.{digest}")),
            None => self.clients_info_subject(name),
        }
    }

    async fn next_of_body(&self, subject: &str, sequence: u64) -> Result<Option<Message>> {
        self.get(&format!("OBJ_{}", self.bodies_name()), json!({"seq": sequence, "next_by_subj": subject})).await
    }

    /// The first description counts, since no later write can take that one away.
    async fn body_info(&self, name: &str) -> Result<Option<ObjectInfo>> {
        let found = self.next_of_body(&self.info_subject(name), 1).await?;
        Ok(found.and_then(|found| serde_json::from_slice(&found.payload).ok()))
    }

    pub(super) async fn put_body(&self, name: &str, origin: &str, body: &Bytes) -> Result<()> {
        match self.body_info(name).await {
            // Another replica, or an earlier attempt, has stored it.
            Ok(Some(_)) => return Ok(()),
            Ok(None) => {}
            Err(LogError::NoStream(_)) => {
                self.create_missing().await.map_err(unavailable)?;
                return Err(unavailable("it was deleted, and is made anew"));
            }
            Err(error) => return Err(unavailable(error)),
        }
        let id = format!("{origin}.{:016x}", fastrand::u64(..));
        let chunks = body.chunks(CHUNK).map(|chunk| (self.chunk_subject(&id), body.slice_ref(chunk)));
        let info = json!({"name": name, "bucket": self.bodies_name(), "nuid": id, "size": body.len(),
            "chunks": chunks.len(), "digest": checksum(body), "options": {"max_chunk_size": CHUNK}});
        let info = Bytes::from(info.to_string());
        let infos = [self.clients_info_subject(name), self.info_subject(name)].map(|subject| (subject, info.clone()));
        for (subject, payload) in Vec::from_iter(chunks.chain(infos)) {
            self.store(subject, HeaderMap::new(), payload).await.map_err(unavailable)?;
        }
        Ok(())
    }

    /// The body that a `dataref` names, unless it is gone or not in this log's store.
    pub async fn body(&self, reference: &str) -> Result<Option<Vec<u8>>> {
        let Some(name) = reference.strip_prefix(&self.body_reference("")).filter(|name| token::is_valid(name)) else {
            return Ok(None);
        };
        match self.read_body(name).await {
            Err(LogError::NoStream(_)) => Ok(None),
            body => body,
        }
    }

    /// Asks for one chunk after another. async-nats reads through a push consumer, and whoever may create one on this
    /// store can have its chunks delivered into the log.
    async fn read_body(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let is_readable =
            |info: &ObjectInfo| !info.deleted && info.size <= LARGEST_BODY && info.nuid.split('.').all(token::is_valid);
        let Some(info) = self.body_info(name).await?.filter(is_readable) else { return Ok(None) };
        let chunks = self.chunk_subject(&info.nuid);
        let mut body = Vec::with_capacity(info.size);
        let mut sequence = 1;
        while body.len() < info.size {
            let Some(chunk) = self.next_of_body(&chunks, sequence).await? else { return Ok(None) };
            body.extend_from_slice(&chunk.payload);
            sequence = chunk.sequence + 1;
        }
        Ok((info.digest == Some(checksum(&body))).then_some(body))
    }
}
