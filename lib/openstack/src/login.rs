//! One login to Keystone: a token, and where the services are.

use std::collections::BTreeSet;

use anyhow::anyhow;
use jiff::Timestamp;
use reqwest::{
    Client, Identity, Method, RequestBuilder,
    header::{ACCEPT, HeaderValue},
    redirect::Policy,
};
use serde_json::Value;
use tokio::{sync::OnceCell, time::Instant};
use wakeline_settings::{ClientTls, read_text};

use super::{CloudError, RegionConfig, Service, TIMEOUT, answer, endpoints};

pub struct Login {
    http: Client,
    token: HeaderValue,
    pub(super) renew_at: Instant,
    pub project: String,
    pub region: String,
    config: RegionConfig,
    catalog: Value,
    /// By service.
    roots: [OnceCell<String>; 4],
}

impl Login {
    pub(super) async fn new(config: RegionConfig) -> Result<Self, CloudError> {
        let url = config.auth_url()?;
        let credentials = config.credentials()?;
        let http = client(&config.tls()?, config.verifies).map_err(|error| CloudError::login(format!("{error:#}")))?;
        let response = http.post(format!("{url}/auth/tokens")).json(credentials.expose()).send().await;
        let (headers, mut body) = match answer("Keystone", response).await {
            Err(CloudError::Status { code, .. }) if code < 500 && code != 429 => {
                let remedy = "check `auth_url`, the credentials, the project and their domains";
                return Err(CloudError::Login(format!("Keystone answered {code}: {remedy}")));
            }
            Err(CloudError::Unreachable(service, cause)) if cause.contains("UnknownIssuer") => {
                let remedy =
                    "name its authority's file in `cacert`. Only `verify: false` or `insecure: true` skips the check";
                return Err(CloudError::Unreachable(service, format!("{cause}: {remedy}")));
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
            region: config.region().unwrap_or_default(),
            config,
            catalog: token["catalog"].clone(),
            roots: Default::default(),
        };
        login.token.set_sensitive(true);
        login.settle_region()?;
        Ok(login)
    }

    fn settle_region(&mut self) -> Result<(), CloudError> {
        let listed = endpoints::in_catalog(&self.catalog, &self.config, Service::Compute);
        let regions: BTreeSet<&str> = listed.into_iter().map(|(region, _)| region).collect();
        let regions = Vec::from_iter(regions);
        match regions.as_slice() {
            [only] if self.region.is_empty() => self.region = (*only).to_owned(),
            _ if regions.is_empty() || regions.contains(&self.region.as_str()) => {}
            _ if !self.region.is_empty()
                && self.config.of_service(Service::Compute, &["region_name", "endpoint_override"]).is_some() => {}
            _ => return Err(CloudError::login(format!("set the region to one of {}", regions.join(", ")))),
        }
        Ok(())
    }

    pub(super) fn request(&self, method: Method, url: String) -> RequestBuilder {
        self.http.request(method, url).header("X-Auth-Token", &self.token).header(ACCEPT, "application/json")
    }

    /// The service's versioned root.
    pub(super) async fn root(&self, service: Service) -> Result<&String, CloudError> {
        self.roots[service as usize].get_or_try_init(|| self.find_root(service)).await
    }

    async fn find_root(&self, service: Service) -> Result<String, CloudError> {
        let address = endpoints::address(&self.catalog, &self.config, service, &self.region, &self.project)?;
        let (root, listed) = endpoints::roots(&address, service);
        let Some(listed) = listed else { return Ok(root) };
        // Settled before any other request, whose 404 would be taken for a deletion.
        let probe = self.request(Method::GET, format!("{root}/{}?limit=1", service.main_collection()));
        match answer(service.name(), probe.send().await).await {
            Ok(_) => Ok(root),
            Err(error) if error.is_outage() || error.code() == Some(500) => Err(error),
            Err(_) => Ok(listed),
        }
    }
}

fn client(tls: &ClientTls, verifies: bool) -> anyhow::Result<Client> {
    // A redirect would carry the token to wherever it leads.
    let builder = Client::builder().timeout(TIMEOUT).redirect(Policy::none()).user_agent("wakeline");
    if verifies {
        return Ok(builder.tls_backend_preconfigured(wakeline_service::tls::client(tls)?).build()?);
    }
    let mut builder = builder.tls_danger_accept_invalid_certs(true);
    if let Some(certificate) = &tls.cert_file {
        let mut pem = read_text(certificate)?;
        if let Some(key) = tls.key_file.as_ref().filter(|key| *key != certificate) {
            pem = format!("{pem}\n{}", read_text(key)?);
        }
        let wrong = |_| anyhow!("`cert` and `key` must hold a certificate and its unencrypted key, in PEM form");
        builder = builder.identity(Identity::from_pem(pem.as_bytes()).map_err(wrong)?);
    }
    Ok(builder.build()?)
}
