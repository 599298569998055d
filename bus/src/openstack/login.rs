//! One login to Keystone: a token, and where the services are.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::{Client, header::HeaderValue, redirect::Policy};
use serde_json::Value;
use tokio::time::Instant;

use super::{CloudError, Entry, Service, answer};
use crate::settings::ClientTls;

const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Login {
    pub(super) http: Client,
    pub(super) token: HeaderValue,
    pub(super) renew_at: Instant,
    pub project: String,
    pub region: String,
    entry: Entry,
    catalog: Value,
}

impl Login {
    pub(super) async fn new(entry: Entry, region: Option<&str>) -> Result<Self, CloudError> {
        let (url, credentials, http) = (entry.auth_url()?, entry.credentials()?, client(&entry)?);
        let response = http.post(format!("{url}/auth/tokens")).json(credentials.expose()).send().await;
        let (headers, mut body) = match answer("Keystone", response).await {
            Err(CloudError::Status { code, .. }) if code < 500 && code != 429 => {
                let remedy = "check `auth_url`, the credentials, the project and their domains";
                return Err(CloudError::Login(format!("Keystone answered {code}: {remedy}")));
            }
            answered => answered?,
        };
        let token = body["token"].take();
        let (Some(secret), Some(project)) = (headers.get("X-Subject-Token"), token["project"]["id"].as_str()) else {
            return Err(CloudError::Login("the answer has no token for a project: check `auth_url`".to_owned()));
        };
        // By the cloud's own clock, so that this machine's does not matter.
        let time = |key: &str| token[key].as_str()?.parse::<Timestamp>().ok();
        let life = time("issued_at").zip(time("expires_at")).map(|(from, to)| from.duration_until(to).unsigned_abs());
        let mut login = Self {
            http,
            token: secret.clone(),
            renew_at: Instant::now() + life.unwrap_or(TIMEOUT) / 4 * 3,
            project: project.to_owned(),
            region: region.map(str::to_owned).or_else(|| entry.region()).unwrap_or_default(),
            entry,
            catalog: token["catalog"].clone(),
        };
        login.token.set_sensitive(true);
        login.settle_region()?;
        Ok(login)
    }

    fn endpoints(&self, service: Service) -> impl Iterator<Item = (&str, &str)> {
        let interface = self.entry.text(&["interface", "endpoint_type"]).unwrap_or_else(|| "public".to_owned());
        let interface = interface.to_lowercase().trim_end_matches("url").to_owned();
        let entries = service.catalog_types().iter().flat_map(|wanted| {
            self.catalog.as_array().into_iter().flatten().filter(move |entry| entry["type"] == *wanted)
        });
        entries
            .flat_map(|entry| entry["endpoints"].as_array().into_iter().flatten())
            .filter(move |endpoint| endpoint["interface"] == interface)
            .filter_map(|endpoint| {
                Some((endpoint["region_id"].as_str().unwrap_or_default(), endpoint["url"].as_str()?))
            })
    }

    fn settle_region(&mut self) -> Result<(), CloudError> {
        let mut regions: Vec<String> = self.endpoints(Service::Compute).map(|(region, _)| region.to_owned()).collect();
        regions.sort();
        regions.dedup();
        match regions.as_slice() {
            [only] if self.region.is_empty() => self.region = only.clone(),
            _ if regions.is_empty() || regions.contains(&self.region) => {}
            _ => return Err(CloudError::Login(format!("set the region to one of {}", regions.join(", ")))),
        }
        Ok(())
    }

    /// The service's versioned root.
    pub(super) fn root(&self, service: Service) -> Result<String, CloudError> {
        let key = format!("{}_endpoint_override", service.catalog_types()[0].replace('-', "_"));
        let listed = self.endpoints(service).find(|(region, _)| *region == self.region).map(|(_, url)| url.to_owned());
        let url = self.entry.text(&[&key]).or(listed).ok_or(CloudError::NoService(service.name()))?;
        let (url, version) = (url.trim_end_matches('/'), service.version_path());
        let is_version = |step: &str| step.strip_prefix('v').is_some_and(|rest| rest.parse::<f32>().is_ok());
        Ok(if url.split('/').skip(3).any(is_version) { url.to_owned() } else { format!("{url}/{version}") })
    }
}

fn client(entry: &Entry) -> Result<Client, CloudError> {
    let file = |key: &str| entry.text(&[key]).map(Into::into);
    // A redirect would carry the token to wherever it leads.
    let builder = Client::builder().timeout(TIMEOUT).redirect(Policy::none()).user_agent("wakeline");
    let builder = if entry.flag("verify") == Some(false) || entry.flag("insecure") == Some(true) {
        builder.tls_danger_accept_invalid_certs(true)
    } else {
        let tls = ClientTls { ca_file: file("cacert"), cert_file: file("cert"), key_file: file("key") };
        builder.tls_backend_preconfigured(tls.config().map_err(|error| CloudError::Login(format!("{error:#}")))?)
    };
    builder.build().map_err(|error| CloudError::Login(error.to_string()))
}
