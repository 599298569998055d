//! Key-value buckets, for what may be lost: leases, checkpoints and budgets.
//!
//! Reads go to the leader. async-nats' store reads by direct get, which a lagging replica may answer.

use std::time::Duration;

use async_nats::{HeaderMap, HeaderValue, header};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use wakeline_schemas::token;

use super::{Log, LogError, Result};

#[derive(Clone)]
pub struct Bucket {
    log: Log,
    pub(super) name: String,
}

/// A key's value, if it has a readable one, and the revision that an update must expect.
#[derive(Debug)]
pub struct Versioned<T> {
    pub revision: u64,
    pub value: Option<T>,
}

impl Log {
    /// Checkpoints, budgets and all else that is not a lease.
    pub fn state_bucket(&self) -> Bucket {
        Bucket { log: self.clone(), name: format!("{}_state", self.settings.stream) }
    }

    /// Keys that vanish unless they are renewed.
    pub fn lease_bucket(&self) -> Bucket {
        Bucket { log: self.clone(), name: format!("{}_leases", self.settings.stream) }
    }
}

impl Bucket {
    pub async fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Versioned<T>> {
        let query = json!({"last_by_subj": self.subject(key)});
        // A lease is read before it is written, and a clustered server with a full disk turns JetStream off.
        let found = match self.log.observe("", self.log.get(&format!("KV_{}", self.name), query).await) {
            Err(LogError::NoStream(_)) => return Err(LogError::NoStream(format!("KV_{}", self.name))),
            found => found?,
        };
        Ok(Versioned {
            revision: found.as_ref().map_or(0, |message| message.sequence),
            value: found.and_then(|message| serde_json::from_slice(&message.payload).ok()),
        })
    }

    /// Like [`Self::get`], without the revision. A deleted bucket reads as empty.
    pub async fn peek<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        match self.get(key).await {
            Err(LogError::NoStream(_)) => Ok(None),
            found => Ok(found?.value),
        }
    }

    /// Writes, if the key is still at `revision` where one is given. Gives the new revision.
    pub async fn put(&self, key: &str, value: &impl Serialize, revision: Option<u64>) -> Result<u64> {
        let mut headers = HeaderMap::new();
        if let Some(revision) = revision {
            headers.insert(header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, HeaderValue::from(revision));
        }
        self.store(key, value, headers).await
    }

    /// Writes a key of the state bucket that NATS deletes after `lifetime`, in whole seconds.
    pub(crate) async fn put_expiring(&self, key: &str, value: &impl Serialize, lifetime: Duration) -> Result<u64> {
        let mut headers = HeaderMap::new();
        headers.insert(header::NATS_MESSAGE_TTL, HeaderValue::from(lifetime.as_secs()));
        match self.store(key, value, headers).await {
            // The bucket lets no key expire. `wakeline init` changes that where the server can.
            Err(LogError::Refused(_)) => self.put(key, value, None).await,
            stored => stored,
        }
    }

    async fn store(&self, key: &str, value: &impl Serialize, headers: HeaderMap) -> Result<u64> {
        let subject = self.subject(key);
        // A leaf node keeps `$KV` subjects within their domain, so they travel under the API's prefix.
        let subject = if self.log.remote_api.is_some() { self.log.api_subject(subject) } else { subject };
        self.log.check_for_loss().await?;
        self.log.observe(&self.name, self.log.store(subject, headers, json!(value).to_string().into()).await)
    }

    /// One page of a value that is too large for a key. `None` unless it has the digest that its manifest gives.
    pub async fn page(&self, key: &str, digest: &str) -> Result<Option<String>> {
        Ok(self.peek::<String>(key).await?.filter(|page| token::digest(page) == digest))
    }

    pub(super) fn subject(&self, key: &str) -> String {
        format!("$KV.{}.{key}", self.name)
    }
}
