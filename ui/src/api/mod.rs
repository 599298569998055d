//! The page's JSON API. `docs/page-api.md` describes it.

mod compare;
mod event;
mod filters;
mod functions;
mod health;
mod notes;
mod object;
mod rows;
mod timeline;

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    Extension, Json, Router,
    extract::{FromRequestParts, Query},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
    routing::get,
};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use wakeline_history::{History, background};
use wakeline_schemas::{Event, Topic};

pub use self::rows::RowCache;
use crate::{App, access::Viewer, index::guard_of, monitor::Reading};

const LONGEST_QUERY: usize = 4096;
/// So many queries of each sort run at once. Each holds memory, and a slow one keeps only its own sort waiting.
static OF_EVENTS: Semaphore = Semaphore::const_new(3);
static OF_OBJECTS: Semaphore = Semaphore::const_new(2);
static COMPARISONS: Semaphore = Semaphore::const_new(1);

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/session", get(health::session))
        .route("/health", get(health::health))
        .route("/events", get(timeline::events))
        .route("/lanes", get(timeline::lanes))
        .route("/values/{field}", get(timeline::values))
        .route("/events/{sequence}", get(event::detail))
        .route("/events/{sequence}/links", get(event::links))
        .route("/events/{sequence}/manifest", get(event::manifest))
        .route("/objects/{topic}/history", get(object::history))
        .route("/objects/{topic}/fields", get(object::fields))
        .route("/compare", get(compare::compare))
        .route("/functions", get(functions::list))
        .route("/functions/{name}", get(functions::detail))
        .fallback(async || ApiError::not_found("The API has no such path."))
}

pub struct ApiError {
    status: StatusCode,
    message: String,
}

/// Marks an answer that quotes an error of NATS, the bucket or the API server.
#[derive(Clone)]
pub struct Cause(pub String);

type ApiResult<T = Json<Value>> = Result<T, ApiError>;

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    /// Also for what the viewer may not see.
    pub fn not_found(message: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    fn invalid(parameter: &str, problem: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format!("Check “{parameter}”: {problem}."))
    }
}

impl<E: Into<anyhow::Error>> From<E> for ApiError {
    fn from(error: E) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("{:#}", error.into()))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let cause = (self.status == StatusCode::SERVICE_UNAVAILABLE).then(|| Extension(Cause(self.message.clone())));
        (self.status, cause, Json(json!({"error": self.message}))).into_response()
    }
}

/// What every handler needs. It gives out only the events that the viewer may see.
#[derive(Clone)]
struct Request {
    app: Arc<App>,
    viewer: Viewer,
    reading: Arc<Reading>,
    parameters: HashMap<String, String>,
}

impl FromRequestParts<Arc<App>> for Request {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> ApiResult<Self> {
        if parts.uri.query().is_some_and(|query| query.len() > LONGEST_QUERY) {
            return Err(ApiError::new(
                StatusCode::URI_TOO_LONG,
                "The filters are over the limit of 4 KiB. Remove some.",
            ));
        }
        let viewer = parts
            .extensions
            .get::<Viewer>()
            .cloned()
            .ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, "Sign in first."))?;
        let Query(mut parameters) = Query::<HashMap<String, String>>::try_from_uri(&parts.uri)?;
        parameters.retain(|_, value| !value.trim().is_empty());
        Ok(Self { app: app.clone(), viewer, reading: app.monitor.current().await, parameters })
    }
}

impl Request {
    fn history(&self) -> &History {
        &self.reading.history
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(|value| value.trim())
    }

    fn number(&self, name: &str) -> ApiResult<Option<u64>> {
        self.text(name).map(|text| text.parse().map_err(|_| ApiError::invalid(name, "give a whole number"))).transpose()
    }

    /// Fails at once, where a read would wait for its timeout.
    fn require_store(&self) -> ApiResult<()> {
        match &self.history().store.log {
            Some(log) if !log.is_connected() => {
                Err(anyhow::anyhow!("NATS cannot be reached, so this cannot be read now.").into())
            }
            _ => Ok(()),
        }
    }

    async fn keep_visible<T>(&self, mut items: Vec<T>, topic: impl Fn(&T) -> &Topic) -> ApiResult<Vec<T>> {
        items.retain(|item| self.app.shows(topic(item)));
        Ok(self.viewer.filter(self.history(), items, topic).await?)
    }

    async fn find_event(&self, sequence: u64) -> ApiResult<Option<Event>> {
        self.require_store()?;
        let found = self.app.timeline.event(&self.history().store, sequence).await?;
        Ok(self.visible_events(found).await?.pop())
    }

    async fn visible_events(&self, events: impl IntoIterator<Item = Event>) -> ApiResult<Vec<Event>> {
        let guarded = Vec::from_iter(events.into_iter().map(|event| (guard_of(&event), event)));
        Ok(self.keep_visible(guarded, |(guard, _)| guard).await?.into_iter().map(|(_, event)| event).collect())
    }

    async fn event(&self, sequence: &str) -> ApiResult<Event> {
        let sequence = sequence.parse().map_err(|_| ApiError::invalid("event", "give an event's number"))?;
        let missing =
            || ApiError::not_found("There is no such event. The log may have dropped it, or you may not see it.");
        self.find_event(sequence).await?.ok_or_else(missing)
    }

    /// For a query that takes long, or whose future cannot move between threads. It ends when the browser stops waiting.
    async fn on_a_thread<T: Send + 'static>(
        self,
        turns: &'static Semaphore,
        work: impl AsyncFnOnce(Self) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        self.require_store()?;
        let _turn = turns.acquire().await?;
        let answer = background::spawn(async move || work(self).await);
        let too_slow = |_| {
            ApiError::new(
                StatusCode::GATEWAY_TIMEOUT,
                "This takes over a minute. Ask about less, or use the command line.",
            )
        };
        tokio::time::timeout(Duration::from_secs(60), answer).await.map_err(too_slow)??
    }
}

impl App {
    pub(crate) fn clusters(&self, history: &History) -> Vec<String> {
        let known: Vec<String> = history.clusters().into_iter().map(str::to_owned).collect();
        match &self.cluster {
            Some(only) => vec![only.clone()],
            None if known.is_empty() => vec![history.cluster(&self.settings)],
            None => known,
        }
    }

    /// A cloud's events belong to no cluster.
    fn shows(&self, topic: &Topic) -> bool {
        topic.is_of_a_cloud() || self.cluster.as_ref().is_none_or(|only| topic.origin == *only)
    }
}

/// A command of `wakeline`, to be pasted into a shell.
pub(crate) fn command(words: &[&str]) -> String {
    shlex::try_join(["wakeline"].iter().chain(words).copied()).unwrap_or_default()
}
