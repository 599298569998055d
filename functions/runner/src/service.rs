//! Asks an HTTP service for a function's decision.

use std::{sync::OnceLock, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::{Client, Url};
use serde_json::{Map, Value, json};
use wakeline_forwarder::{Payload, Text};
use wakeline_runtime::{Error, Result};
use wakeline_schemas::{GroupKind, crds::ServiceReference, token};

use crate::{
    code::Input,
    decision::{Answer, LONGEST_ANSWER, Reads},
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// How often one decision may ask for further reads.
const MOST_ROUNDS: usize = 5;

pub enum Address {
    Endpoint { url: Text, signing_key: Option<Text> },
    Service { namespace: String, service: ServiceReference },
}

pub struct Service {
    address: Address,
    pub meta: Map<String, Value>,
}

fn client() -> Result<&'static Client> {
    static CLIENT: OnceLock<anyhow::Result<Client>> = OnceLock::new();
    let client = CLIENT.get_or_init(|| wakeline_service::http::client(&Default::default(), TIMEOUT));
    client.as_ref().map_err(|error| Error::Failure(error.to_string()))
}

/// It quotes neither the URL nor the answer, which may hold a secret.
fn connection_error(error: reqwest::Error) -> Error {
    let what = if error.is_timeout() { "did not answer within 10 seconds" } else { "cannot be reached" };
    Error::Outage(format!("its service {what}: check that it runs, and its name and port"))
}

impl Address {
    fn url(&self) -> Result<Url> {
        let malformed = |_| Error::Refusal("its address is not a URL".to_owned());
        match self {
            Self::Endpoint { url, .. } => read(url)?.parse().map_err(malformed),
            Self::Service { namespace, service } => {
                let host = format!("http://{}.{namespace}.svc:{}", service.name, service.port.unwrap_or(80));
                let mut url: Url = host.parse().map_err(malformed)?;
                url.set_path(service.path.as_deref().unwrap_or("/"));
                Ok(url)
            }
        }
    }

    async fn signing_key(&self, reads: &Reads<'_>) -> Result<Option<String>> {
        let key = match self {
            Self::Endpoint { signing_key: Some(key), .. } => read(key)?,
            Self::Service { namespace, service: ServiceReference { signing_secret_name: Some(name), .. } } => {
                let secret = reads.view.live_get(&GroupKind::new("", "Secret").named(Some(namespace), name)).await?;
                let key = secret.and_then(|secret| BASE64_STANDARD.decode(secret.text("/data/key")?).ok());
                String::from_utf8(key.unwrap_or_default()).unwrap_or_default().trim().to_owned()
            }
            _ => return Ok(None),
        };
        let empty = || Error::Outage("its signing key is missing or empty: give it a long random text".to_owned());
        Some(key).filter(|key| !key.is_empty()).ok_or_else(empty).map(Some)
    }
}

fn read(text: &Text) -> Result<String> {
    text.read().map_err(|error| Error::Outage(error.to_string()))
}

impl Service {
    pub fn new(address: Address, meta: Map<String, Value>) -> Self {
        Self { address, meta }
    }

    pub async fn call(&self, input: Input<'_>, params: &Map<String, Value>, reads: &mut Reads<'_>) -> Result<Answer> {
        let (call, mut data) = match input {
            Input::Reconcile(object) => ("reconcile", json!({"object": object, "params": params, "reads": {}})),
            Input::Handle(event) => ("handle", json!({"event": event, "params": params, "reads": {}})),
        };
        let key = self.address.signing_key(reads).await?;
        for _ in 0..MOST_ROUNDS {
            let time = reads.view.now();
            let event = json!({
                "specversion": "1.0",
                "id": token::digest(format!("{time} {data}")),
                "source": format!("/wakeline/runner/{}", reads.view.cluster()),
                "type": format!("io.wakeline.function.{call}"),
                "subject": reads.function(),
                "time": time,
                "datacontenttype": "application/json",
                "data": data,
            });
            let answer = self.post(&event, key.as_deref()).await?;
            if answer.reads.is_empty() {
                return Ok(answer);
            }
            for (name, request) in answer.reads {
                let found = reads.answer(request).await?;
                data["reads"][name] =
                    serde_json::from_str(&found).map_err(|error| Error::Failure(error.to_string()))?;
            }
        }
        Err(Error::Refusal(format!(
            "its service asked for reads {MOST_ROUNDS} times: answer with steps once `reads` has them"
        )))
    }

    async fn post(&self, event: &Value, key: Option<&str>) -> Result<Answer> {
        let request = Payload::structured(event).signed(client()?.post(self.address.url()?), key);
        let mut response = request.send().await.map_err(connection_error)?;
        match response.status() {
            status if status.is_success() => {}
            // A service has no other way to make the runner try again once it is fixed.
            status => return Err(Error::Outage(format!("its service answered {status}: see the service's own log"))),
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(connection_error)? {
            body.extend(chunk);
            if body.len() > LONGEST_ANSWER {
                return Err(Error::Refusal(format!(
                    "its service's answer is over the limit of {} MiB",
                    LONGEST_ANSWER >> 20
                )));
            }
        }
        serde_json::from_slice(&body).map_err(|error| {
            // A Service's name can lead to a server that the function's author may not read.
            let detail = match self.address {
                Address::Endpoint { .. } => error.to_string(),
                Address::Service { .. } => format!("see line {}, column {}", error.line(), error.column()),
            };
            Error::Outage(format!("its service's answer is not a plan ({detail}): answer like {{\"steps\": []}}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_lead_to_another_host() {
        for path in ["@evil.example/", "//evil.example", ".evil.example", "\\\\evil.example", "?a#b"] {
            let service =
                ServiceReference { name: "a".into(), port: None, path: Some(path.into()), signing_secret_name: None };
            let url = Address::Service { namespace: "shop".into(), service }.url().unwrap();
            assert_eq!(url.host_str(), Some("a.shop.svc"), "{path}");
        }
    }
}
