//! The Kubernetes API as bytes in and out, so that any kind works and nothing is parsed twice.

pub mod built_in;
mod catalog;
mod identity;
mod kubeconfig;
mod parse_response;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
pub use catalog::{Catalog, Unresolved};
use futures::FutureExt;
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
pub use identity::IdentityError;
use kube::client::Body;
pub use kubeconfig::KubeconfigError;
pub use parse_response::{ESCAPED_KEY, escape_reserved_key, parse};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use wakeline_schemas::escaping::shortened;
use wakeline_service::metrics::Counter;

static API_REQUESTS: Counter<1> = Counter::new("api_requests", "Requests to Kubernetes", ["method"]);

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Ten times the largest object that an API server sends by default.
pub const LARGEST_ANSWER: usize = 64 << 20;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the API server answered {code}: {message}")]
    Status { code: u16, message: String, details: Box<StatusDetails> },
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    #[error("the API server's answer is over the limit of {} MiB", .limit >> 20)]
    TooLarge { limit: usize },
}

/// The `details` of a Status, which say without prose what a request failed on.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct StatusDetails {
    /// The object's name. Empty where the answer is about no object.
    pub name: String,
    causes: Vec<StatusCause>,
}

/// Without its message, which may quote a secret.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct StatusCause {
    reason: String,
    field: String,
}

impl StatusDetails {
    pub fn has_cause(&self, reason: &str) -> bool {
        self.causes.iter().any(|cause| cause.reason == reason)
    }

    /// Whether the server refused the value of `field`, such as `spec.ports[0].nodePort`.
    pub fn is_invalid(&self, field: &str) -> bool {
        self.causes.iter().any(|cause| cause.reason == "FieldValueInvalid" && cause.field == field)
    }
}

impl ApiError {
    pub fn status(code: u16, message: impl Into<String>) -> Self {
        Self::Status { code, message: message.into(), details: Box::default() }
    }

    /// From the body of a failed request or a watch's `ERROR` line, which is a Status or plain text.
    pub fn from_status(code: u16, body: &[u8]) -> Self {
        let status: Value = serde_json::from_slice(body).unwrap_or_default();
        let message = status["message"].as_str().map_or_else(|| String::from_utf8_lossy(body), Into::into);
        let details = Deserialize::deserialize(&status["details"]).unwrap_or_default();
        Self::Status { code, message: shortened(message.trim(), 1000).into_owned(), details }
    }

    pub fn code(&self) -> Option<u16> {
        if let Self::Status { code, .. } = self { Some(*code) } else { None }
    }

    /// Whether the fault lies with the server or the way to it, and not with this request.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::Status { code: 401 | 408 | 429 | 502..=504, .. } => true,
            Self::Status { code: 500, message, .. } => {
                let signs = ["etcdserver:", "rpc error", "failed calling webhook", "deadline exceeded"];
                signs.iter().any(|sign| message.contains(sign)) && !message.contains("large")
            }
            Self::Status { .. } | Self::TooLarge { .. } => false,
        }
    }

    /// A broken connection, with every cause down its chain.
    pub fn unreachable(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Unreachable(anyhow::Error::new(error).root_cause().to_string())
    }
}

/// A client of one API server. Cheap to clone. It repeats a request only after a 401, with renewed credentials.
#[derive(Clone)]
pub struct Cluster {
    connection: Arc<kubeconfig::Connection>,
    impersonated: Option<Arc<str>>,
}

impl Cluster {
    /// The same connection, acting as a service account. `None` if the kubeconfig impersonates someone already, whose
    /// groups would be added to the account's.
    pub fn as_service_account(&self, namespace: &str, name: &str) -> Option<Self> {
        let impersonated = Some(format!("system:serviceaccount:{namespace}:{name}").into());
        (!self.connection.impersonates()).then(|| Self { impersonated, ..self.clone() })
    }

    /// The server's address, for messages.
    pub fn url(&self) -> &str {
        self.connection.address()
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        &self.connection.namespace
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        parse(&escape_reserved_key(&self.get_bytes(path).await?))
    }

    /// Like [`Self::get`], with `None` for what the server says does not exist.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ApiError> {
        match self.get(path).await {
            Err(ApiError::Status { code: 404, .. }) => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn get_bytes(&self, path: &str) -> Result<Bytes, ApiError> {
        self.get_at_most(path, LARGEST_ANSWER).await
    }

    /// Stops reading once the answer is over `limit` bytes.
    pub async fn get_at_most(&self, path: &str, limit: usize) -> Result<Bytes, ApiError> {
        collect_at_most(self.stream(path).await?, limit).await
    }

    /// The list at `path`, with only the `metadata` of each item. An aggregated API may give whole objects all the same.
    pub async fn list_metadata(&self, path: &str) -> Result<Bytes, ApiError> {
        let accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
        collect(self.send(Request::get(path).header(header::ACCEPT, accept), Vec::new()).await?.into_body()).await
    }

    /// Starts a GET and gives its body as it comes.
    pub async fn stream(&self, path: &str) -> Result<Body, ApiError> {
        Ok(self.send(Request::get(path), Vec::new()).await?.into_body())
    }

    /// Sends `body` as JSON; with PATCH, as a merge patch.
    pub async fn write(&self, method: Method, path: &str, body: &Value) -> Result<Value, ApiError> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, content_type);
        let response = self.send(request, body.to_string().into_bytes()).await?;
        parse(&escape_reserved_key(&collect(response.into_body()).await?))
    }

    /// Asks by a review, such as a TokenReview, and gives the answer's `status`.
    pub async fn review(&self, group: &str, kind: &str, spec: Value) -> Result<Value, ApiError> {
        let path = format!("/apis/{group}/v1/{}s", kind.to_lowercase());
        Ok(self.write(Method::POST, &path, &json!({"spec": spec})).await?["status"].take())
    }

    async fn send(&self, request: http::request::Builder, body: Vec<u8>) -> Result<Response<Body>, ApiError> {
        let invalid = |error: http::Error| ApiError::status(400, error.to_string());
        let request =
            self.impersonated.iter().fold(request, |request, user| request.header("Impersonate-User", &**user));
        let request = request.body(Bytes::from(body)).map_err(invalid)?;
        API_REQUESTS.add([request.method().as_str()], 1);
        // Boxed, or the future of every caller would hold a renewal of the credentials.
        self.connection.send(request).boxed().await
    }
}

async fn in_time<T>(work: impl Future<Output = T>) -> Result<T, ApiError> {
    let silent = |_| ApiError::Unreachable(format!("no answer in {} seconds", REQUEST_TIMEOUT.as_secs()));
    tokio::time::timeout(REQUEST_TIMEOUT, work).await.map_err(silent)
}

async fn collect(body: Body) -> Result<Bytes, ApiError> {
    collect_at_most(body, LARGEST_ANSWER).await
}

async fn collect_at_most(body: Body, limit: usize) -> Result<Bytes, ApiError> {
    let whole = match in_time(Limited::new(body, limit).collect()).await? {
        Ok(whole) => whole.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => return Err(ApiError::TooLarge { limit }),
        Err(error) => return Err(ApiError::unreachable(std::io::Error::other(error))),
    };
    // Lets the connection get back into the pool, or the next request would open another.
    tokio::task::yield_now().await;
    Ok(whole)
}
