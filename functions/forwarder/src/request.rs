//! Puts an event into an HTTP request.

use anyhow::Context;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::{
    Client, RequestBuilder,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use ring::hmac;
use serde_json::{Map, Value, json};

use crate::{
    route::{Mode, Route},
    variables::Variables,
};

/// What the HTTP binding of CloudEvents has encoded in a header.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
const CORE_ATTRIBUTES: [&str; 9] =
    ["specversion", "id", "source", "type", "subject", "time", "datacontenttype", "dataschema", "data"];

/// The headers and the body of a request, as far as they are the same at every attempt.
pub struct Payload {
    /// None of the route's own, which may be secret.
    pub headers: HeaderMap,
    pub body: String,
}

/// The extensions that a Knative SinkBinding wants on every event.
pub fn overrides() -> anyhow::Result<Map<String, Value>> {
    let text = std::env::var("K_CE_OVERRIDES").ok().filter(|text| !text.trim().is_empty());
    let parsed: Value =
        text.map_or(Ok(Value::Null), |text| serde_json::from_str(&text)).context("K_CE_OVERRIDES is not JSON")?;
    let extensions = parsed["extensions"].as_object().cloned().unwrap_or_default();
    let is_valid = |(name, value): (&String, &Value)| {
        let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
        is_name && value.is_string() && !CORE_ATTRIBUTES.contains(&name.as_str())
    };
    anyhow::ensure!(
        extensions.iter().all(is_valid),
        "K_CE_OVERRIDES takes text, under extensions' names of a-z and 0-9"
    );
    Ok(extensions)
}

impl Payload {
    /// A whole event in structured mode.
    pub fn structured(event: &impl serde::Serialize) -> Self {
        let content_type = HeaderValue::from_static(wakeline_schemas::CONTENT_TYPE);
        Self { headers: HeaderMap::from_iter([(CONTENT_TYPE, content_type)]), body: json!(event).to_string() }
    }

    /// The error says why the route's `body` fails.
    pub fn new(route: &Route, variables: &Variables) -> Result<Self, String> {
        let event = variables.event();
        let mut headers = HeaderMap::new();
        let is_structured = route.mode == Mode::Structured && route.body.is_none();
        let attributes =
            event.as_object().into_iter().flatten().filter_map(|(name, value)| Some((name, value.as_str()?)));
        for (name, value) in attributes {
            // The schema is that of `data`, which a `body` replaces.
            let is_left_out =
                ["data", "datacontenttype"].contains(&name.as_str()) || (name == "dataschema" && route.body.is_some());
            let as_binary = (route.mode == Mode::Binary && !is_left_out).then(|| format!("ce-{name}"));
            for name in as_binary.into_iter().chain((name == "traceparent").then(|| name.clone())) {
                let value = HeaderValue::try_from(utf8_percent_encode(value, ESCAPED).to_string());
                headers.extend(HeaderName::try_from(name).ok().zip(value.ok()));
            }
        }
        let content_type = if is_structured { wakeline_schemas::CONTENT_TYPE } else { "application/json" };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        let body = match &route.body {
            Some(template) => template.render(variables)?.to_string(),
            None if is_structured => event.to_string(),
            None => event["data"].to_string(),
        };
        Ok(Self { headers, body })
    }

    /// Reads the route's files afresh, so that a secret can rotate.
    pub(crate) fn request(mut self, client: &Client, route: &Route) -> anyhow::Result<RequestBuilder> {
        self.headers.extend(route.headers()?);
        Ok(self.signed(client.post(route.url()?), route.signing_key()?.as_deref()))
    }

    /// Adds the headers and the body to `request`, with a signature of this moment if there is a key.
    pub fn signed(&self, request: RequestBuilder, key: Option<&str>) -> RequestBuilder {
        let request = request.headers(self.headers.clone()).body(self.body.clone());
        let Some(key) = key else { return request };
        let time = jiff::Timestamp::now().as_second();
        let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes());
        let tag = hmac::sign(&key, format!("{time}.{}", self.body).as_bytes());
        request.header("Wakeline-Signature", format!("t={time},v1={}", hex::encode(tag)))
    }
}

#[test]
fn in_binary_mode_data_that_is_text_is_the_body_and_no_header() {
    use wakeline_schemas::{Data, Envelope, Event, Family, Topic};

    let route: Route = serde_json::from_value(json!({"name": "a", "subjects": [], "mode": "binary"})).unwrap();
    let subject = Topic::new(Family::Custom, "c", &["quota"]).subject("exceeded");
    let envelope = Envelope::new(&subject, "7".to_owned(), jiff::Timestamp::UNIX_EPOCH, Data::Custom(json!("text")));
    let variables = Variables::of(&route, &Event { sequence: 1, subject, envelope }, None, &Map::new());
    let Payload { headers, body } = Payload::new(&route, &variables.unwrap().unwrap()).unwrap();
    assert!(headers["ce-id"] == "7" && !headers.contains_key("ce-data"), "{headers:?}");
    assert_eq!(body, r#""text""#);
}
