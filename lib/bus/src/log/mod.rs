//! The log: one JetStream stream, with its buckets. Subjects and filters here lack the prefix; [`Log`] adds it.

mod auth_callout;
mod bodies;
mod bucket;
mod connect;
mod consumer_proxy;
mod cursor;
mod loss_check;
mod message;
mod pull;
mod read;
mod setup;
mod sizing;
mod write;
mod write_problem;

use std::{fmt::Write, sync::Arc, time::Duration};

use async_nats::{
    Client, HeaderMap, Request, RequestErrorKind,
    connection::State,
    jetstream::{self, ErrorCode},
};
pub use auth_callout::{Grant, Issuer, Login};
pub use bucket::{Bucket, Versioned};
use bytes::Bytes;
pub use connect::{ConnectError, OnRejection};
pub(crate) use cursor::is_cursor;
pub use cursor::{Cursor, Mark, Start};
pub use message::Message;
pub use pull::{Batches, Delivery, Pull};
pub use read::{Latest, LogState};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use setup::SetupError;
use tokio::sync::watch;
use wakeline_settings::LogSettings;
pub use write::{Fence, Publication};
pub use write_problem::WriteProblem;

/// How long a lease outlives its holder.
pub(crate) const LEASE_TTL: Duration = Duration::from_secs(6);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, thiserror::Error)]
pub enum LogError {
    /// A write may or may not have been stored.
    #[error("NATS is not available: {0}")]
    Unavailable(String),
    #[error("the stream {0} does not exist: run `wakeline init`")]
    NoStream(String),
    #[error("the consumer does not exist: run `wakeline init`")]
    NoConsumer,
    #[error("the log has no such message")]
    NoMessage,
    #[error("another writer stored a message first")]
    Fenced,
    #[error("the stream was made anew, or has lost its newest events")]
    Replaced,
    #[error(transparent)]
    Blocked(WriteProblem),
    #[error("this NATS account requires a size limit on each stream: give `log.max_bytes` a size, or remove it")]
    NeedsBound,
    #[error("NATS before 2.12.5 refuses a consumer whose subject filters overlap in part: upgrade NATS")]
    FiltersOverlap,
    #[error("NATS refused the request: {0}")]
    Refused(String),
}

pub type Result<T, E = LogError> = std::result::Result<T, E>;

/// A connection to the log. Cheap to clone.
#[derive(Clone)]
pub struct Log {
    client: Arc<Client>,
    settings: Arc<LogSettings>,
    /// In place of `$JS.API`.
    remote_api: Option<Arc<str>>,
    reconnected: watch::Receiver<()>,
    /// Tells this connection from every other, for people too.
    pub(crate) client_name: Arc<str>,
    failures: Arc<write_problem::Failures>,
    loss_check: Option<Arc<loss_check::LossCheck>>,
}

impl Log {
    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn stream_name(&self) -> &str {
        &self.settings.stream
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// `subject` as NATS knows it.
    pub fn prefixed(&self, subject: impl std::fmt::Display) -> String {
        // `format!` would grow the text four times for each event.
        let mut prefixed = String::with_capacity(160);
        write!(prefixed, "{}.{subject}", self.settings.prefix).expect("writing to memory cannot fail");
        prefixed
    }

    /// `subject` without the prefix, if it has it.
    pub fn unprefixed<'a>(&self, subject: &'a str) -> Option<&'a str> {
        subject.strip_prefix(&self.settings.prefix)?.strip_prefix('.')
    }

    fn api_subject(&self, call: impl std::fmt::Display) -> String {
        format!("{}.{call}", self.remote_api.as_deref().unwrap_or("$JS.API"))
    }

    /// Calls the JetStream API. async-nats' own wrappers drop the error codes that tell an outage from a refusal.
    pub(crate) async fn api<T: DeserializeOwned>(&self, call: String, body: impl Serialize) -> Result<T> {
        self.api_within(REQUEST_TIMEOUT, call, body).await
    }

    async fn api_within<T: DeserializeOwned>(
        &self,
        timeout: Duration,
        call: String,
        body: impl Serialize,
    ) -> Result<T> {
        let body = serde_json::to_vec(&body).map_err(|error| LogError::Refused(error.to_string()))?;
        let body = if body == b"null" { Bytes::new() } else { body.into() };
        self.read_answer(&self.request(self.api_subject(call), HeaderMap::new(), body, timeout).await?)
    }

    async fn request(&self, subject: String, headers: HeaderMap, payload: Bytes, timeout: Duration) -> Result<Bytes> {
        if !self.is_connected() {
            return Err(LogError::Unavailable("the connection is down".to_owned()));
        }
        let may_be_proxied =
            subject.starts_with("$JS.API.CONSUMER.CREATE.") || subject.starts_with("$JS.API.CONSUMER.NAMES.");
        let request = Request::new().payload(payload).timeout(Some(timeout));
        let request = if headers.is_empty() { request } else { request.headers(headers) };
        let reply = self.client.send_request(subject, request).await.map_err(|error| match error.kind() {
            RequestErrorKind::TimedOut if self.failures.was_denied() => {
                "no answer in time; check this NATS user's permissions, and its `nats.inbox_prefix`".into()
            }
            RequestErrorKind::TimedOut => "no answer in time".into(),
            RequestErrorKind::NoResponders if let Some(api) = &self.remote_api => format!(
                "nothing answers for {api}: is the link to that NATS up, is `nats.domain` or `nats.api_prefix` right, \
                 and has `wakeline init` run?"
            ),
            RequestErrorKind::NoResponders if may_be_proxied => {
                "nothing answers for consumers: is JetStream on, and does the chart's consumer-proxy run?".into()
            }
            RequestErrorKind::NoResponders => {
                "nothing answers: is JetStream on (`nats-server -js`), has `wakeline init` run, and has its disk room?"
                    .into()
            }
            _ => error.to_string(),
        });
        Ok(reply.map_err(LogError::Unavailable)?.payload)
    }

    fn read_answer<T: DeserializeOwned>(&self, payload: &[u8]) -> Result<T> {
        let unreadable = |error| LogError::Unavailable(format!("its answer cannot be read: {error}"));
        // async-nats' `Response` would first make a tree of each answer.
        #[derive(Deserialize)]
        struct Status {
            error: Option<jetstream::Error>,
        }
        let may_be_error = memchr::memmem::find(payload, br#""error""#).is_some();
        let status = may_be_error.then(|| serde_json::from_slice::<Status>(payload)).transpose().map_err(unreadable)?;
        match status.and_then(|status| status.error) {
            Some(error) => Err(self.classify(&error)),
            None => serde_json::from_slice(payload).map_err(unreadable),
        }
    }

    fn classify(&self, error: &jetstream::Error) -> LogError {
        // A replicated stream says this when the fence loses a race.
        const FENCE_RACED: ErrorCode = ErrorCode(10164);
        const SAME_ID_IN_FLIGHT: ErrorCode = ErrorCode(10158);
        const OVER_STREAM_LIMIT: ErrorCode = ErrorCode(10122);
        const MAX_BYTES_REQUIRED: ErrorCode = ErrorCode(10113);
        const FILTERS_OVERLAP: ErrorCode = ErrorCode(10138);
        match error.error_code() {
            ErrorCode::INSUFFICIENT_RESOURCES
            | ErrorCode::ACCOUNT_RESOURCES_EXCEEDED
            | ErrorCode::STORAGE_RESOURCES_EXCEEDED
            | ErrorCode::STREAM_STORE_FAILED
            | OVER_STREAM_LIMIT => LogError::Blocked(WriteProblem::Full(error.to_string())),
            ErrorCode::STREAM_WRONG_LAST_SEQUENCE | FENCE_RACED => LogError::Fenced,
            ErrorCode::STREAM_NOT_FOUND => LogError::NoStream(self.settings.stream.clone()),
            ErrorCode::CONSUMER_NOT_FOUND => LogError::NoConsumer,
            ErrorCode::NO_MESSAGE_FOUND => LogError::NoMessage,
            MAX_BYTES_REQUIRED => LogError::NeedsBound,
            FILTERS_OVERLAP => LogError::FiltersOverlap,
            code if code == SAME_ID_IN_FLIGHT || matches!(error.code(), 429 | 503) => {
                LogError::Unavailable(error.to_string())
            }
            _ => LogError::Refused(error.to_string()),
        }
    }
}
