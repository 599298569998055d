//! Posts events to an HTTP receiver, signed as the forwarder would sign them.

use std::time::Duration;

use anyhow::{Context, bail};
use reqwest::header::HeaderMap;
use url::Url;
use wakeline_forwarder::{Payload, Route};
use wakeline_service::{
    Backoff,
    http::{self, Delivery},
};
use wakeline_settings::ClientTls;

const ATTEMPTS: u32 = 5;

/// A receiver at --to-url.
pub struct Endpoint {
    client: reqwest::Client,
    url: Url,
    headers: HeaderMap,
    signing_key: Option<String>,
}

impl Endpoint {
    /// Signs with `key`, or else with the key of `route`.
    pub fn new(url: Url, headers: HeaderMap, key: Option<String>, route: Option<&Route>) -> anyhow::Result<Self> {
        let signing_key = match (key, route) {
            (None, Some(route)) => route.signing_key().with_context(|| {
                format!("the key of the route {} cannot be read; pass it with --signing-key", route.name)
            })?,
            (given, _) => given,
        };
        Ok(Self { client: http::client(&ClientTls::default(), Duration::from_secs(30))?, url, headers, signing_key })
    }

    /// Also uses the route's headers and TLS settings, if this is its own server. No other is given those secrets.
    pub fn with_credentials_of(mut self, route: &Route) -> anyhow::Result<Self> {
        if route.url().is_ok_and(|url| url.origin() == self.url.origin()) {
            let mut headers = route.headers().with_context(|| format!("the route {}", route.name))?;
            headers.extend(self.headers);
            self.headers = headers;
            self.client = route.client()?;
        }
        Ok(self)
    }

    pub async fn send(&self, mut payload: Payload) -> anyhow::Result<()> {
        payload.headers.extend(self.headers.clone());
        let backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
        for attempt in 1.. {
            match http::deliver(payload.signed(self.client.post(self.url.clone()), self.signing_key.as_deref())).await {
                Delivery::Taken => break,
                Delivery::Again { after, .. } if attempt < ATTEMPTS => {
                    tokio::time::sleep(after.unwrap_or_default().max(backoff.delay(attempt))).await;
                }
                Delivery::Again { why, .. } | Delivery::Rejected(why) => bail!(why),
            }
        }
        Ok(())
    }
}

/// The route whose key a receiver at `url` expects: the one with that URL, or else one to the same server.
pub fn signing_route<'a>(routes: &[&'a Route], url: &Url) -> Option<&'a Route> {
    let signing = || routes.iter().copied().filter(|route| route.signing_key.is_some());
    let with_url = |fits: &dyn Fn(Url) -> bool| signing().find(|route| route.url().is_ok_and(fits));
    with_url(&|own| own == *url).or_else(|| with_url(&|own| own.origin() == url.origin()))
}
