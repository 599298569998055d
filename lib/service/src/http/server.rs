//! Checks a request's token, and limits the size of its body.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use subtle::ConstantTimeEq;
use wakeline_settings::Secret;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// Whether a request carries `token`: as a bearer token, or as the password that a browser sends.
pub fn has_token(headers: &HeaderMap, token: &Secret) -> bool {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let given = given.and_then(|(scheme, rest)| match scheme.to_lowercase().as_str() {
        "bearer" => Some(rest.trim().to_owned()),
        "basic" => Some(String::from_utf8(BASE64_STANDARD.decode(rest).ok()?).ok()?.split_once(':')?.1.to_owned()),
        _ => None,
    });
    given.is_some_and(|given| is_token(&given, token))
}

/// Compares in constant time.
pub fn is_token(given: &str, token: &Secret) -> bool {
    given.as_bytes().ct_eq(token.expose().as_bytes()).into()
}

/// A body of at most `limit` bytes, or the answer that refuses it.
pub async fn read_body(headers: &HeaderMap, body: Body, limit: u64) -> Result<Bytes, (StatusCode, String)> {
    let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {limit} bytes\n"));
    let announced = headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    if announced.is_some_and(|length| length > limit) {
        return Err(too_large());
    }
    let reading = tokio::time::timeout(BODY_TIMEOUT, to_bytes(body, limit.try_into().unwrap_or(usize::MAX)));
    let read = reading.await.map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the body came too slowly\n".into()))?;
    read.map_err(|_| too_large())
}
