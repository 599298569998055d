//! Puts an event into an HTTP request.

use anyhow::Context;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::{
    Client, RequestBuilder,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use ring::hmac;
use serde_json::{Map, Value};

use crate::route::{Mode, Route};

/// What the HTTP binding of CloudEvents has encoded in a header.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
const CORE_ATTRIBUTES: [&str; 9] =
    ["specversion", "id", "source", "type", "subject", "time", "datacontenttype", "dataschema", "data"];

/// The part of a request that is the same at every attempt.
pub struct Parcel {
    headers: HeaderMap,
    body: Vec<u8>,
}

/// The extensions that a Knative SinkBinding wants on every event.
pub fn overrides() -> anyhow::Result<Map<String, Value>> {
    let text = std::env::var("K_CE_OVERRIDES").ok().filter(|text| !text.trim().is_empty());
    let parsed: Value =
        text.map_or(Ok(Value::Null), |text| serde_json::from_str(&text)).context("K_CE_OVERRIDES is not JSON")?;
    let extensions = parsed["extensions"].as_object().cloned().unwrap_or_default();
    let is_fit = |(name, value): (&String, &Value)| {
        let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
        is_name && value.is_string() && !CORE_ATTRIBUTES.contains(&name.as_str())
    };
    anyhow::ensure!(extensions.iter().all(is_fit), "K_CE_OVERRIDES takes text, under extensions' names of a-z and 0-9");
    Ok(extensions)
}

impl Parcel {
    /// The error is the template's.
    pub fn new(route: &Route, event: &Value) -> Result<Self, minijinja::Error> {
        let (mut headers, is_structured) = (HeaderMap::new(), route.mode == Mode::Structured && route.body.is_none());
        let attributes =
            event.as_object().into_iter().flatten().filter_map(|(name, value)| Some((name, value.as_str()?)));
        for (name, value) in attributes {
            let as_binary = (route.mode == Mode::Binary && name != "datacontenttype").then(|| format!("ce-{name}"));
            for name in as_binary.into_iter().chain((name == "traceparent").then(|| name.clone())) {
                let value = HeaderValue::try_from(utf8_percent_encode(value, ESCAPED).to_string());
                headers.extend(HeaderName::try_from(name).ok().zip(value.ok()));
            }
        }
        let content_type = if is_structured { wakeline_schemas::CONTENT_TYPE } else { "application/json" };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        let body = match &route.body {
            Some(template) => template.render(event)?.to_string(),
            None if is_structured => event.to_string(),
            None => event["data"].to_string(),
        };
        Ok(Self { headers, body: body.into() })
    }

    /// Reads the route's files afresh, so that a secret can rotate.
    pub fn request(&self, client: &Client, route: &Route) -> anyhow::Result<RequestBuilder> {
        let mut headers = self.headers.clone();
        for (name, value) in &route.headers {
            let value =
                HeaderValue::try_from(value.read()?).ok().with_context(|| format!("{name} must be one line"))?;
            headers.insert(HeaderName::try_from(name)?, value);
        }
        if let Some(key) = &route.signing_key {
            let (key, time) =
                (hmac::Key::new(hmac::HMAC_SHA256, key.read()?.as_bytes()), jiff::Timestamp::now().as_second());
            let tag = hmac::sign(&key, &[format!("{time}.").as_bytes(), &self.body].concat());
            headers.insert("Wakeline-Signature", format!("t={time},v1={}", hex::encode(tag)).try_into()?);
        }
        Ok(client.post(route.url()?).headers(headers).body(self.body.clone()))
    }
}
