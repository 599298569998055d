//! CloudEvents and audit batches over HTTP: what a listener checks, and what a sender makes of an answer.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use subtle::ConstantTimeEq;

use crate::settings::{ClientTls, Secret};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// Whether a request carries `token`: as a bearer token, or as the password that a browser sends.
pub fn bears(headers: &HeaderMap, token: &Secret) -> bool {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let given = given.and_then(|(scheme, rest)| match scheme.to_lowercase().as_str() {
        "bearer" => Some(rest.trim().to_owned()),
        "basic" => Some(String::from_utf8(BASE64_STANDARD.decode(rest).ok()?).ok()?.split_once(':')?.1.to_owned()),
        _ => None,
    });
    given.is_some_and(|given| given.as_bytes().ct_eq(token.expose().as_bytes()).into())
}

/// A body of at most `limit` bytes, or the answer that refuses it.
pub async fn read_body(headers: &HeaderMap, body: Body, limit: u64) -> Result<Bytes, (StatusCode, String)> {
    let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {limit} bytes\n"));
    let announced = headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    if announced.is_some_and(|length| length > limit) {
        return Err(too_large());
    }
    let reading = tokio::time::timeout(BODY_TIMEOUT, to_bytes(body, limit.try_into().unwrap_or(usize::MAX)));
    reading
        .await
        .map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the body came too slowly\n".into()))?
        .map_err(|_| too_large())
}

/// How a receiver took an event, by Knative's rules. No text quotes the URL or the answer, which may hold a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delivery {
    Taken,
    Again { why: String, status: Option<StatusCode>, after: Option<Duration> },
    Rejected(String),
}

/// It follows no redirect, so headers go only where they were meant to.
pub fn client(tls: &ClientTls, timeout: Duration) -> anyhow::Result<reqwest::Client> {
    let builder = reqwest::Client::builder().tls_backend_preconfigured(tls.config()?);
    Ok(builder.redirect(reqwest::redirect::Policy::none()).timeout(timeout).user_agent("wakeline").build()?)
}

pub async fn deliver(request: reqwest::RequestBuilder) -> Delivery {
    let mut response = match request.send().await {
        Ok(response) => response,
        Err(error) => {
            let cause = anyhow::Error::new(error.without_url()).root_cause().to_string();
            return Delivery::Again {
                why: format!("the receiver cannot be reached: {cause}"),
                status: None,
                after: None,
            };
        }
    };
    // A connection is used again only once its answer has been read.
    response.chunk().await.ok();
    let (status, why) = (response.status(), format!("the receiver answered {}", response.status()));
    match status.as_u16() {
        200..300 => Delivery::Taken,
        429 | 503 => Delivery::Again { why, status: Some(status), after: retry_after(response.headers()) },
        404 | 408 | 409 | 500.. => Delivery::Again { why, status: Some(status), after: None },
        _ => Delivery::Rejected(why),
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let until =
        || jiff::Timestamp::now().duration_until(jiff::fmt::rfc2822::parse(text).ok()?.timestamp()).try_into().ok();
    text.parse().ok().map(Duration::from_secs).or_else(until).map(|wait| wait.min(LONGEST_RETRY_AFTER))
}
