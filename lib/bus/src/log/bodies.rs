//! The object store that holds the `data` of events too large for one message.

use std::time::Duration;

use async_nats::jetstream::object_store::{ObjectInfo, ObjectStore};
use base64::{Engine, prelude::BASE64_URL_SAFE};
use serde_json::json;
use sha2::{Digest, Sha256};
use wakeline_schemas::{Subject, token};

use super::{Log, LogError, Result};

/// Far above the largest object that an API server stores. It bounds what a forged `dataref` can cost.
const LARGEST_BODY: usize = 64 << 20;
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(60);

fn unavailable(error: impl std::fmt::Display) -> LogError {
    LogError::Unavailable(format!("the object store failed: {error}"))
}

/// It ends with the body's digest, since NATS cannot keep one cluster's bridge from replacing another's bodies.
pub(super) fn body_name(subject: &Subject, id: &str, body: &[u8]) -> String {
    format!("{}-{}", token::digest(format!("{subject} {id}")), token::digest(body))
}

/// A name of format 1 has no digest.
fn has_name(body: &[u8], name: &str) -> bool {
    name.split_once('-').is_none_or(|(_, digest)| digest == token::digest(body))
}

impl Log {
    pub(super) fn bodies_name(&self) -> String {
        format!("{}_bodies", self.settings.stream)
    }

    pub(super) fn body_reference(&self, name: &str) -> String {
        format!("nats-object:{}/{name}", self.bodies_name())
    }

    /// `None` if it has been deleted.
    async fn bodies(&self) -> Result<Option<ObjectStore>> {
        match self.jetstream.get_object_store(self.bodies_name()).await {
            Err(_) if self.is_missing(&format!("OBJ_{}", self.bodies_name())).await? => Ok(None),
            found => found.map(Some).map_err(unavailable),
        }
    }

    pub(super) async fn put_body(&self, name: &str, mut body: &[u8]) -> Result<()> {
        let Some(bodies) = self.bodies().await? else {
            self.create_missing().await.map_err(unavailable)?;
            return Err(unavailable("it was deleted, and is made anew"));
        };
        // Another replica may have stored it and published its event; replacing it would cut off that event's readers.
        if bodies.info(name).await.is_ok_and(|info| info.size == body.len() && !info.deleted) {
            return Ok(());
        }
        let stored = tokio::time::timeout(TRANSFER_TIMEOUT, bodies.put(name, &mut body)).await;
        stored.map_err(unavailable)?.map(drop).map_err(unavailable)
    }

    /// The body that a `dataref` names, unless it is gone, replaced or not in this log's store.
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
        let store = self.bodies_name();
        let stream = format!("OBJ_{store}");
        let query = json!({"last_by_subj": format!("$O.{store}.M.{}", BASE64_URL_SAFE.encode(name))});
        let info = self.get(&stream, query).await?.and_then(|found| serde_json::from_slice(&found.payload).ok());
        let is_readable = |info: &ObjectInfo| !info.deleted && info.size <= LARGEST_BODY && token::is_valid(&info.nuid);
        let Some(info) = info.filter(is_readable) else { return Ok(None) };
        let chunks = format!("$O.{store}.C.{}", info.nuid);
        let mut body = Vec::with_capacity(info.size);
        let mut sequence = 1;
        while body.len() < info.size {
            let query = json!({"seq": sequence, "next_by_subj": chunks});
            let Some(chunk) = self.get(&stream, query).await? else { return Ok(None) };
            body.extend_from_slice(&chunk.payload);
            sequence = chunk.sequence + 1;
        }
        let digest = format!("SHA-256={}", BASE64_URL_SAFE.encode(Sha256::digest(&body)));
        Ok((info.digest == Some(digest) && has_name(&body, name)).then_some(body))
    }
}
