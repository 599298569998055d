//! The OpenStack APIs as JSON in and out. No error holds text from a request or an answer.

mod api_error;
mod config_files;
mod endpoints;
mod login;
mod merge_config;
mod profiles;
mod reader;
mod region_config;
mod yaml;

use std::{sync::Arc, time::Duration};

pub use api_error::ApiMessage;
pub use http::Method;
use http::{HeaderMap, header};
use jiff::Timestamp;
pub use login::Login;
pub use merge_config::Definition;
pub use reader::{CloudReader, Scope};
pub use region_config::RegionConfig;
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};
use wakeline_schemas::escaping::url_part;
use wakeline_service::{http::retry_after, metrics::Counter};

static REQUESTS: Counter<2> = Counter::new("openstack_requests", "Requests to OpenStack", ["service", "method"]);

const TIMEOUT: Duration = Duration::from_secs(60);
/// Keystone locks an account after some wrong passwords.
const PAUSE_AFTER_REFUSED_LOGIN: Duration = Duration::from_secs(30);
/// A read waits out a `Retry-After` up to this long, so that a list need not begin again.
const SHORT_PAUSE: Duration = Duration::from_secs(15);
const PAUSES_PER_READ: u32 = 3;
const PAGE: &str = "500";

/// The process's environment variables.
pub type Variables = std::collections::BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Compute,
    Network,
    Volume,
    Image,
}

impl Service {
    fn name(self) -> &'static str {
        ["Nova", "Neutron", "Cinder", "Glance"][self as usize]
    }

    fn catalog_types(self) -> &'static [&'static str] {
        const VOLUME: &[&str] = &["block-storage", "volumev3", "volumev2", "volume", "block-store"];
        [&["compute"][..], &["network"], VOLUME, &["image"]][self as usize]
    }

    fn main_collection(self) -> &'static str {
        ["servers", "networks", "volumes", "images"][self as usize]
    }

    fn version_path(self) -> &'static str {
        ["v2.1", "v2.0", "v3", "v2"][self as usize]
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum CloudError {
    #[error("cannot log in to OpenStack: {0}")]
    Login(String),
    #[error("the catalog has no {0} for this region and interface")]
    NoService(&'static str),
    /// A write may or may not have been made.
    #[error("cannot reach {0}: {1}")]
    Unreachable(&'static str, String),
    #[error("{service} answered {code}: {}", message.words)]
    Status { service: &'static str, code: u16, message: ApiMessage, is_json: bool },
    /// By `Retry-After`. The service gets no request until the pause is over.
    #[error("{service} answered {code} and asks for a pause, which is kept")]
    Throttled { service: &'static str, code: u16, pause: Duration },
}

impl CloudError {
    fn login(problem: impl std::fmt::Display) -> Self {
        Self::Login(problem.to_string())
    }

    /// Whether the fault lies with the cloud or the way to it, and not with this request.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Status { code: 500, service, .. } => *service == "Keystone",
            Self::Status { code, .. } => matches!(code, 401 | 408 | 429 | 502..=504),
            _ => true,
        }
    }

    pub fn code(&self) -> Option<u16> {
        if let Self::Status { code, .. } = self { Some(*code) } else { None }
    }

    /// One word, for a condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Status { code: 400, message: ApiMessage::UNKNOWN, .. } => "InvalidSpec",
            Self::Status { message, .. } => message.reason,
            _ => ApiMessage::UNKNOWN.reason,
        }
    }

    /// A 404 that is not the service's own JSON comes from a proxy, and proves nothing.
    pub fn is_absence(&self) -> bool {
        matches!(self, Self::Status { code: 404, is_json: true, .. })
    }
}

/// A whole list.
pub struct Listing {
    pub items: Vec<Value>,
    /// The cloud's clock before it read the first page.
    pub began: Timestamp,
}

/// A client of one region of one cloud. It logs in when first used, and reads its files again at each login.
#[derive(Default)]
pub struct Cloud {
    name: Option<String>,
    region: Option<String>,
    variables: Variables,
    login: Mutex<Option<(Instant, Attempt)>>,
    /// By service: until when it has asked to be left alone, and with what status.
    pauses: Mutex<[Option<(Instant, u16)>; 4]>,
}

type Attempt = Result<Arc<Login>, CloudError>;

impl std::fmt::Debug for Cloud {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Cloud").field(&self.name).finish()
    }
}

impl Cloud {
    /// `name` is an entry of `clouds.yaml`.
    pub fn new(name: Option<&str>, region: Option<&str>) -> Self {
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self::with_variables(name, region, variables.collect())
    }

    /// This process's one client of that cloud, so that reads and writes share a login and keep the same pauses.
    pub fn shared(name: Option<&str>, region: Option<&str>) -> Arc<Self> {
        static CLIENTS: parking_lot::Mutex<Vec<Arc<Cloud>>> = parking_lot::Mutex::new(Vec::new());
        let mut clients = CLIENTS.lock();
        let known = clients.iter().find(|cloud| cloud.name.as_deref() == name && cloud.region.as_deref() == region);
        known.cloned().unwrap_or_else(|| clients.push_mut(Arc::new(Self::new(name, region))).clone())
    }

    pub fn with_variables(name: Option<&str>, region: Option<&str>, variables: Variables) -> Self {
        Self { name: name.map(str::to_owned), region: region.map(str::to_owned), variables, ..Self::default() }
    }

    /// Finds what is wrong with the files and variables, without connecting.
    pub fn check(&self) -> Result<(), CloudError> {
        let definition = Definition::find(self.name.as_deref(), &self.variables)?;
        let Some(config) = definition.resolve_offline(self.region.as_deref())? else { return Ok(()) };
        config.auth_url().and(config.credentials()).and(config.tls()).map(drop)
    }

    pub async fn login(&self) -> Result<Arc<Login>, CloudError> {
        let mut held = self.login.lock().await;
        if let Some((_, login)) = held.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return login.clone();
        }
        let config = Definition::find(self.name.as_deref(), &self.variables)?.resolve(self.region.as_deref()).await?;
        let login = Login::new(config).await.map(Arc::new);
        let until = match &login {
            Ok(login) => login.renew_at,
            Err(CloudError::Login(_)) => Instant::now() + PAUSE_AFTER_REFUSED_LOGIN,
            Err(CloudError::Throttled { pause, .. }) => Instant::now() + *pause,
            Err(_) => Instant::now(),
        };
        held.insert((until, login)).1.clone()
    }

    /// One resource under `collection`, or `None` where the service says that there is none.
    pub async fn find(&self, service: Service, collection: &str, id: &str) -> Result<Option<Value>, CloudError> {
        match self.call(service, Method::GET, &member(collection, id), None).await {
            Err(error) if error.is_absence() => Ok(None),
            found => found.map(Some),
        }
    }

    /// Every page of `path`, or an error.
    pub async fn list(&self, service: Service, path: &str, query: &[(&str, &str)]) -> Result<Listing, CloudError> {
        let key = path.split('/').next().unwrap_or_default().trim_start_matches("os-").replace('-', "_");
        let query: String = query.iter().map(|(name, value)| format!("&{name}={}", url_part(value))).collect();
        let mut items = Vec::<Value>::new();
        let mut began = None;
        let mut marker = String::new();
        loop {
            let asked = Instant::now();
            let page = format!("{path}?limit={PAGE}{query}{marker}");
            let (headers, mut page) = self.send(service, Method::GET, &page, None).await?;
            let began = *began.get_or_insert_with(|| clock(&headers) - asked.elapsed());
            let Value::Array(found) = page.get_mut(&key).map(Value::take).unwrap_or_default() else {
                return Err(CloudError::Unreachable(service.name(), "its answer is not a list".to_owned()));
            };
            let mut links = page[format!("{key}_links")].as_array().into_iter().flatten();
            let has_more = page["next"].is_string() || links.any(|link| link["rel"] == "next");
            // Not the link itself, which may name a host that only the cloud can reach.
            let next = found.last().and_then(|last| last["id"].as_str()).map(|id| format!("&marker={}", url_part(id)));
            items.extend(found);
            match next.filter(|_| has_more) {
                Some(next) if next == marker => {
                    return Err(CloudError::Unreachable(service.name(), "it sends the same page again".to_owned()));
                }
                Some(next) => marker = next,
                None => return Ok(Listing { items, began }),
            }
        }
    }

    pub async fn call(
        &self,
        service: Service,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value, CloudError> {
        Ok(self.send(service, method, path, body).await?.1)
    }

    async fn send(
        &self,
        service: Service,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<(HeaderMap, Value), CloudError> {
        let mut renewed = false;
        let mut pauses = 0;
        loop {
            let login = self.login().await?;
            match self.send_once(&login, service, &method, path, body).await {
                // A write is decided anew instead, as it may no longer be wanted by then.
                Err(CloudError::Throttled { pause, .. })
                    if method == Method::GET && pause <= SHORT_PAUSE && pauses < PAUSES_PER_READ =>
                {
                    pauses += 1;
                    tokio::time::sleep(pause).await;
                }
                Err(CloudError::Status { code: 401, .. }) if !std::mem::replace(&mut renewed, true) => {
                    let mut held = self.login.lock().await;
                    held.take_if(|(_, held)| held.as_ref().is_ok_and(|held| Arc::ptr_eq(held, &login)));
                }
                // A read asks for nothing that could be wrong; the service has lost its database or a cell.
                Err(CloudError::Status { code: 500, .. }) if method == Method::GET => {
                    return Err(CloudError::Unreachable(service.name(), "it answered 500".to_owned()));
                }
                answered => return answered,
            }
        }
    }

    async fn send_once(
        &self,
        login: &Login,
        service: Service,
        method: &Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<(HeaderMap, Value), CloudError> {
        let now = Instant::now();
        if let Some((until, code)) = self.pauses.lock().await[service as usize].filter(|(until, _)| now < *until) {
            return Err(CloudError::Throttled { service: service.name(), code, pause: until - now });
        }
        let exchange = async {
            let mut request = login.request(method.clone(), format!("{}/{path}", login.root(service).await?));
            if service == Service::Compute {
                // The first version with tags at creation.
                request = request.header("OpenStack-API-Version", "compute 2.52");
            }
            if let Some(body) = body {
                request = request.json(body);
            }
            REQUESTS.add([service.name(), method.as_str()], 1);
            answer(service.name(), request.send().await).await
        };
        let answered = exchange.await;
        if let Err(CloudError::Throttled { code, pause, .. }) = &answered {
            self.pauses.lock().await[service as usize] = Some((Instant::now() + *pause, *code));
        }
        answered
    }
}

/// The path of one resource. Dots are encoded twice over, so that no id can climb out of its collection.
pub fn member(collection: &str, id: &str) -> String {
    format!("{collection}/{}", if id.is_empty() { "-".to_owned() } else { url_part(id).replace('.', "%252E") })
}

async fn answer(
    service: &'static str,
    response: reqwest::Result<reqwest::Response>,
) -> Result<(HeaderMap, Value), CloudError> {
    let unreachable = |error: reqwest::Error| {
        CloudError::Unreachable(service, anyhow::Error::new(error.without_url()).root_cause().to_string())
    };
    let mut response = response.map_err(unreachable)?;
    let status = response.status();
    let headers = std::mem::take(response.headers_mut());
    let text = response.bytes().await.map_err(unreachable)?;
    let body: Value = serde_json::from_slice(&text).unwrap_or_default();
    // Older rate limiters answer 413. So does a full quota, but with a pause of zero.
    if let (413 | 429 | 503, Some(pause)) = (status.as_u16(), retry_after(&headers).filter(|pause| !pause.is_zero())) {
        return Err(CloudError::Throttled { service, code: status.as_u16(), pause });
    }
    if !status.is_success() {
        let message = ApiMessage::of(&String::from_utf8_lossy(&text));
        return Err(CloudError::Status { service, code: status.as_u16(), message, is_json: body.is_object() });
    }
    if !body.is_object() && !text.is_empty() && status == http::StatusCode::OK {
        return Err(CloudError::Unreachable(service, "its answer is not JSON".to_owned()));
    }
    // Callers take fields out of it, which only a map or null allows.
    Ok((headers, if body.is_object() { body } else { Value::Null }))
}

fn clock(headers: &HeaderMap) -> Timestamp {
    let date = headers.get(header::DATE).and_then(|date| jiff::fmt::rfc2822::parse(date.to_str().ok()?).ok());
    date.map_or_else(Timestamp::now, |date| date.timestamp())
}

#[tokio::test]
async fn a_created_answer_that_is_no_map_has_no_fields() {
    for (text, token) in [(r#"{"token": "t"}"#, Some("t")), ("[]", None), (r#""text""#, None), ("7", None)] {
        let response = http::Response::builder().status(http::StatusCode::CREATED).body(text).unwrap();
        let (_, mut body) = answer("Keystone", Ok(response.into())).await.unwrap();
        // As a login does. It panics on what is neither a map nor null.
        assert_eq!(body["token"].take().as_str(), token, "{text}");
    }
}
