//! One watch request, read line by line.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use tokio::time::Instant;
use wakeline_bus::cluster::{ApiError, parse};
use wakeline_schemas::text::url_part;

use super::{
    rules::How,
    scope::Scope,
    snapshot::{RawObject, Snapshot},
};

/// Ten times the largest object that an API server sends by default.
const LONGEST_LINE: usize = 64 << 20;
/// How far past its timeout a watch may stay silent.
const GRACE: Duration = Duration::from_secs(3);

pub enum Seen {
    Change(How, Snapshot),
    /// Nothing has changed up to this resourceVersion.
    Bookmark(String),
}

pub struct WatchStream {
    body: Body,
    buffer: BytesMut,
    /// How much of the buffer is known to hold no line end.
    searched: usize,
    patience: Duration,
    /// Since when the reader has waited for bytes. Time that it spent elsewhere is not the server's silence.
    waiting_since: Option<Instant>,
}

impl WatchStream {
    /// The server is asked to end the watch after a time, so a longer silence means a dead connection.
    pub async fn open(scope: &Scope, version: &str) -> Result<Self, ApiError> {
        let timeout = scope.term.settings.bridge.watch_timeout.0;
        let (version, seconds) = (url_part(version), timeout.as_secs());
        let query = format!("watch=true&allowWatchBookmarks=true&resourceVersion={version}&timeoutSeconds={seconds}");
        let body = scope.term.cluster.stream(&format!("{}?{query}", scope.path())).await?;
        Ok(Self { body, buffer: BytesMut::new(), searched: 0, patience: timeout + GRACE, waiting_since: None })
    }

    /// `None` when the server has ended the watch. Safe to cancel.
    pub async fn next(&mut self, scope: &Scope) -> Result<Option<Seen>, ApiError> {
        #[derive(Deserialize)]
        struct Line<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: RawObject<'a>,
        }
        let Some(line) = self.next_line().await? else { return Ok(None) };
        let Line { r#type, object } = parse(&line)?;
        let how = match r#type {
            "ADDED" => How::Added,
            "MODIFIED" => How::Modified,
            "DELETED" => How::Deleted,
            "BOOKMARK" => {
                let bookmark = Snapshot::read(object, &scope.watch);
                return Ok(Some(Seen::Bookmark(bookmark.data.object.resource_version().to_owned())));
            }
            _ => {
                let code = object.get("code").and_then(|code| code.get().parse().ok()).unwrap_or(500);
                return Err(ApiError::from_status(code, &serde_json::to_vec(&object).unwrap_or_default()));
            }
        };
        Ok(Some(Seen::Change(how, Snapshot::read(object, &scope.watch))))
    }

    /// A last line that was cut off is dropped; the next watch sends it again.
    async fn next_line(&mut self) -> Result<Option<Bytes>, ApiError> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.buffer[self.searched..]) {
                let line = self.buffer.split_to(std::mem::take(&mut self.searched) + end + 1);
                if self.buffer.is_empty() && line.len() > 1 << 16 {
                    // Gives back the room that one large object took.
                    self.buffer = BytesMut::new();
                }
                return Ok(Some(line.freeze()));
            }
            self.searched = self.buffer.len();
            if self.searched > LONGEST_LINE {
                return Err(ApiError::Unreachable("it sent an object over the limit of 64 MiB".to_owned()));
            }
            let deadline = *self.waiting_since.get_or_insert_with(Instant::now) + self.patience;
            let silent = |_| ApiError::Unreachable("the watch went silent".to_owned());
            let frame = tokio::time::timeout_at(deadline, self.body.frame()).await.map_err(silent)?;
            self.waiting_since = None;
            match frame.transpose().map_err(ApiError::unreachable)? {
                Some(frame) => self.buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data)),
                None => return Ok(None),
            }
        }
    }
}
