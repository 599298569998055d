//! The object store that holds the `data` of events too large for one message.

use std::time::Duration;

use async_nats::jetstream::object_store::{GetErrorKind, ObjectStore};
use tokio::io::AsyncReadExt;

use super::{Log, LogError, Result};

/// Far above the largest object that an API server stores. It bounds what a forged `dataref` can cost.
const LARGEST_BODY: u64 = 64 << 20;
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(60);

fn unavailable(error: impl std::fmt::Display) -> LogError {
    LogError::Unavailable(format!("the object store failed: {error}"))
}

async fn transfer<T>(request: impl Future<Output = Result<T, impl std::fmt::Display>>) -> Result<()> {
    tokio::time::timeout(TRANSFER_TIMEOUT, request).await.map_err(unavailable)?.map(drop).map_err(unavailable)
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
        transfer(bodies.put(name, &mut body)).await
    }

    /// The body that a `dataref` names, unless it is gone or not in this log's store.
    pub async fn body(&self, reference: &str) -> Result<Option<Vec<u8>>> {
        let Some(name) = reference.strip_prefix(&self.body_reference("")) else { return Ok(None) };
        let Some(bodies) = self.bodies().await? else { return Ok(None) };
        let object = match bodies.get(name).await {
            Err(error) if matches!(error.kind(), GetErrorKind::NotFound | GetErrorKind::InvalidName) => {
                return Ok(None);
            }
            object => object.map_err(unavailable)?,
        };
        let mut body = Vec::new();
        transfer(object.take(LARGEST_BODY).read_to_end(&mut body)).await?;
        Ok(Some(body))
    }
}
