//! Takes a function's events over HTTP, so that Knative can run it.
//!
//! A request only says which event is due. The event itself is read from the log, so no caller can make one up.

use std::{collections::HashSet, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    Router,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use futures::StreamExt;
use tokio::sync::{Mutex, mpsc, oneshot};
use wakeline_bus::{
    consumers::{MAX_IN_FLIGHT, Session, Verdict},
    log::Message,
};
use wakeline_service::{
    Program,
    http::{has_token, read_body},
};
use wakeline_settings::HttpSettings;

use crate::Engine;

/// Longer, and the replica is standing by or busy. Another may take the event.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(5);
const BUSY: Verdict = Verdict::Later(Duration::from_secs(1));

/// One request. Dropping it asks for the event again.
struct Call {
    sequence: u64,
    answer: oneshot::Sender<Result<Verdict, &'static str>>,
}

/// The requests that wait for the runtime.
pub(crate) struct HttpReceiver(Mutex<mpsc::Receiver<Call>>);

struct Endpoint {
    settings: HttpSettings,
    calls: mpsc::Sender<Call>,
}

impl HttpReceiver {
    /// Listens on `$PORT`, by default 8080. Knative takes an open port for readiness, so NATS must be connected by now.
    pub async fn listen(program: &Program) -> anyhow::Result<Self> {
        let settings = program.settings.http.clone();
        settings.token()?.context("--http takes only authenticated requests: set `http.token` or `http.token_file`")?;
        let port =
            std::env::var("PORT").map_or(Ok(8080), |port| port.parse()).context("PORT is not a port's number")?;
        let address = SocketAddr::new(settings.address, port);
        let listener = tokio::net::TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}; set PORT to a free one"))?;
        let (calls, waiting) = mpsc::channel(1);
        let routes = Router::new().route("/healthz", get(async || "ok\n")).fallback(post(answer));
        tokio::spawn(axum::serve(listener, routes.with_state(Arc::new(Endpoint { settings, calls }))).into_future());
        Ok(Self(Mutex::new(waiting)))
    }

    /// Answers requests until the session ends, then those in flight.
    pub async fn deliver<F>(&self, session: &Session<'_>, engine: &Engine, handle: impl Fn(Message) -> F)
    where
        F: Future<Output = Verdict>,
    {
        let log = &session.consumer.log;
        let handle = &handle;
        let mut waiting = self.0.lock().await;
        let in_flight = parking_lot::Mutex::new(HashSet::new());
        let in_flight = || in_flight.lock();
        let calls =
            futures::stream::poll_fn(|context| waiting.poll_recv(context)).take_until(session.ended.cancelled());
        let answer = |Call { sequence, answer }| async move {
            if !in_flight().insert(sequence) {
                return;
            }
            let verdict = match log.delivered_message(sequence).await {
                Ok(Some(message)) => Ok(handle(message).await),
                Ok(None) => Err("the log has no event at that `sequence`"),
                Err(error) => Ok(engine.retry_after_outage(sequence, &error.to_string())),
            };
            in_flight().remove(&sequence);
            answer.send(verdict).ok();
        };
        calls.for_each_concurrent(MAX_IN_FLIGHT, answer).await;
    }
}

async fn answer(State(endpoint): State<Arc<Endpoint>>, headers: HeaderMap, body: Body) -> Response {
    match endpoint.dispatch(&headers, body).await {
        // With no body, which a Knative Broker would take for a reply.
        Ok(Verdict::Done | Verdict::Failed) => StatusCode::ACCEPTED.into_response(),
        Ok(Verdict::Later(wait)) => {
            let seconds = wait.as_millis().div_ceil(1000).to_string();
            (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, seconds)]).into_response()
        }
        Err(refusal) => refusal.into_response(),
    }
}

impl Endpoint {
    async fn dispatch(&self, headers: &HeaderMap, body: Body) -> Result<Verdict, (StatusCode, String)> {
        if !self.settings.token().is_ok_and(|token| token.is_some_and(|token| has_token(headers, &token))) {
            return Err((StatusCode::UNAUTHORIZED, "the bearer token is not `http.token`\n".to_owned()));
        }
        let bad_request = |why: &str| (StatusCode::BAD_REQUEST, format!("{why}\n"));
        let body = read_body(headers, body, self.settings.max_body.0).await?;
        let event = cloudevents::binding::http::to_event(headers, body.into())
            .map_err(|_| bad_request("this is no CloudEvent"))?;
        let extension = |name: &str| event.extension(name).map(ToString::to_string);
        if extension("replayed").is_some_and(|value| value == "true") {
            return Ok(Verdict::Done);
        }
        let sequence = extension("sequence").and_then(|text| text.parse().ok());
        let sequence = sequence.ok_or_else(|| bad_request("it lacks `sequence`, so it did not come from the log"))?;
        let (answer, answered) = oneshot::channel();
        if self.calls.send_timeout(Call { sequence, answer }, ACCEPT_TIMEOUT).await.is_err() {
            return Ok(BUSY);
        }
        answered.await.unwrap_or(Ok(BUSY)).map_err(bad_request)
    }
}
