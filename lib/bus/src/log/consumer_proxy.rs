//! Stands between the chart's users and the two calls of NATS's consumer API that no permission can make safe.
//!
//! A push consumer delivers to any subject that its request names, also to those on which another consumer takes
//! commands. And the list of consumers gives away the names of the programs' cursors.

use std::time::Duration;

use anyhow::{Context, anyhow};
use async_nats::HeaderMap;
use bytes::Bytes;
use futures::StreamExt;
use serde_json::{Map, Value, json};

use super::{Log, LogError, REQUEST_TIMEOUT, Result, cursor::is_cursor};

/// The users' accounts import this in place of `$JS.API.CONSUMER.`.
const SUBJECTS: &str = "_WAKELINE_PROXY.";
/// Longer than any cursor waits for its consumer.
const TIMEOUT: Duration = Duration::from_secs(40);
const AT_ONCE: usize = 1024;
const NAMES_PER_PAGE: usize = 1024;
/// Those that servers set to copy a stream.
const SERVERS_FIELDS: [&str; 2] = ["direct", "sourcing"];

impl Log {
    /// Answers until the connection is closed for good. Replicas share the requests.
    pub async fn proxy_consumer_api(&self, on_start: impl FnOnce()) -> anyhow::Result<()> {
        let requests = self.client.queue_subscribe(format!("{SUBJECTS}>"), "wakeline".to_owned()).await?;
        // NATS does not answer a subscription that it denies.
        let mut echo = self.client.subscribe(format!("{SUBJECTS}echo")).await?;
        self.client.publish(format!("{SUBJECTS}echo"), Bytes::new()).await?;
        let heard = tokio::time::timeout(REQUEST_TIMEOUT, echo.next()).await;
        heard.context("the proxy cannot hear the users' requests: log in to NATS as `init`")?;
        drop(echo);
        on_start();
        let serve = async |request: async_nats::Message| {
            let (Some(reply), Some(call)) = (request.reply, request.subject.strip_prefix(SUBJECTS)) else { return };
            let answer = self.pass_on(call, &request.payload).await.unwrap_or_else(|error| as_answer(&error));
            self.client.publish(reply, answer).await.ok();
        };
        requests.for_each_concurrent(AT_ONCE, serve).await;
        Err(anyhow!("the connection to NATS is closed"))
    }

    async fn pass_on(&self, call: &str, request: &[u8]) -> Result<Bytes> {
        if call.starts_with("NAMES.") {
            return self.names_without_cursors(request).await;
        }
        let checked = checked_creation(call, request).map_err(|problem| {
            tracing::warn!("refused a consumer: {problem}");
            LogError::Refused(problem.to_owned())
        })?;
        self.request(self.api_subject(format!("CONSUMER.{call}")), HeaderMap::new(), checked, TIMEOUT).await
    }

    async fn names_without_cursors(&self, request: &[u8]) -> Result<Bytes> {
        let offset = serde_json::from_slice::<Value>(request).unwrap_or_default()["offset"].as_u64().unwrap_or(0);
        let mut names = self.consumer_names().await?;
        names.retain(|name| !is_cursor(name));
        let page = Vec::from_iter(names.iter().skip(offset as usize).take(NAMES_PER_PAGE));
        let answer = json!({"type": "io.nats.jetstream.api.v1.consumer_names_response", "total": names.len(),
            "offset": offset, "limit": NAMES_PER_PAGE, "consumers": page});
        Ok(answer.to_string().into())
    }
}

/// The request, written anew. NATS reads keys in any letter case and merges repeated ones, so it would find fields in
/// the original that are not seen here.
fn checked_creation(call: &str, request: &[u8]) -> Result<Bytes, &'static str> {
    let mut request: Map<String, Value> =
        serde_json::from_slice(request).map_err(|_| "the request is no JSON object")?;
    let config = request.get("config").and_then(Value::as_object).ok_or("the request has no `config`")?;
    let is_plain = |key: &String| key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    if !request.keys().chain(config.keys()).all(is_plain) {
        return Err("write the request's keys in lower case");
    }
    if SERVERS_FIELDS.iter().any(|field| config.get(*field).is_some_and(|value| value == true)) {
        return Err("only servers may set `direct` and `sourcing`");
    }
    let target = config.get("deliver_subject").and_then(Value::as_str).unwrap_or_default();
    if !(target.is_empty() || target.starts_with("_INBOX")) {
        return Err("a push consumer may deliver only to an inbox: begin `deliver_subject` with `_INBOX.`");
    }
    // With other filters, a cursor would skip events and not know it.
    if call.split('.').any(is_cursor) {
        request.insert("action".to_owned(), "create".into());
    }
    Ok(json!(request).to_string().into())
}

/// As NATS's API gives an error.
fn as_answer(error: &LogError) -> Bytes {
    let (code, err_code, description) = match error {
        LogError::Refused(problem) => (400, 10003, problem.clone()),
        LogError::NoStream(_) => (404, 10059, "stream not found".to_owned()),
        other => (503, 10008, other.to_string()),
    };
    json!({"error": {"code": code, "err_code": err_code, "description": description}}).to_string().into()
}
