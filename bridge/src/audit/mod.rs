//! The audit source: takes the API server's webhook, and answers only once each write in a batch is stored.
//!
//! Every replica listens, with no lease. A batch that is sent again is stored once, by its events' ids.

mod entry;

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use async_trait::async_trait;
use axum::{
    Router,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::{Semaphore, watch};
use wakeline_bus::log::{Fence, Log};
use wakeline_service::{
    http::{TlsListener, has_token, read_body},
    metrics::Counter,
    report_outage, tls,
};
use wakeline_settings::{AuditSettings, Settings};

use crate::source::{Context, Source};

static EVENTS: Counter<0> = Counter::new("audit_events", "Audited writes stored", []);
static BATCHES: Counter<1> = Counter::new("audit_batches", "Calls of the audit webhook", ["status"]);

/// With `max_body`, this bounds the memory.
const BATCHES_AT_ONCE: usize = 2;
const EVENTS_AT_ONCE: usize = 64;
const RELOAD_EVERY: Duration = Duration::from_secs(60);
/// How long the requests in hand have at shutdown.
const LAST_BATCHES: Duration = Duration::from_secs(5);

struct Receiver {
    log: Log,
    cluster: String,
    settings: AuditSettings,
    batch_permits: Semaphore,
}

pub fn source(settings: &Settings) -> Option<Box<dyn Source + '_>> {
    Some(Box::new(Audit(settings.bridge.audit.as_ref()?)))
}

struct Audit<'a>(&'a AuditSettings);

#[async_trait(?Send)]
impl Source for Audit<'_> {
    fn name(&self) -> &'static str {
        "the audit webhook"
    }

    async fn run(&self, Context { program, log, ready }: Context<'_>) -> anyhow::Result<()> {
        let settings = self.0;
        settings.token()?;
        let read_tls = || tls::server(&settings.cert_file, &settings.key_file, settings.client_ca_file.as_deref());
        let tls = watch::Sender::new(read_tls()?.into());
        let listener = tokio::net::TcpListener::bind(settings.listen).await;
        let listener = listener
            .with_context(|| format!("cannot listen on {}; choose another `bridge.audit.listen`", settings.listen))?;
        let cluster = program.settings.cluster.to_string();
        let batch_permits = Semaphore::new(BATCHES_AT_ONCE);
        let receiver = Arc::new(Receiver { log: log.clone(), cluster, settings: settings.clone(), batch_permits });
        let routes = Router::new().fallback(post(answer)).with_state(receiver);
        let server = axum::serve(TlsListener::new(listener, tls.subscribe()), routes)
            .with_graceful_shutdown(program.stop.clone().cancelled_owned());
        ready.set(true);
        tracing::info!("taking the audit webhook at https://{}/", settings.listen);
        let reloading = async {
            while program.stop.run_until_cancelled(tokio::time::sleep(RELOAD_EVERY)).await.is_some() {
                match read_tls() {
                    Ok(config) => drop(tls.send_replace(config.into())),
                    Err(error) => tracing::warn!("the audit webhook keeps its certificate: {error:#}"),
                }
            }
            tokio::time::sleep(LAST_BATCHES).await;
        };
        tokio::select! {
            served = server => Ok(served?),
            () = reloading => Ok(()),
        }
    }
}

async fn answer(State(receiver): State<Arc<Receiver>>, headers: HeaderMap, body: Body) -> Response {
    let (status, text) = receiver.take(&headers, body).await.err().unwrap_or((StatusCode::OK, String::new()));
    BATCHES.add([status.as_str()], 1);
    if status != StatusCode::OK {
        report_outage(&format!("the audit webhook answered {status}: {}", text.trim_end()));
    }
    // The API server sends a batch again after a 503 only if it has this header.
    let again = (status == StatusCode::SERVICE_UNAVAILABLE).then_some([(header::RETRY_AFTER, "3")]);
    (status, again, text).into_response()
}

impl Receiver {
    async fn take(&self, headers: &HeaderMap, body: Body) -> Result<(), (StatusCode, String)> {
        let unavailable = |cause: &str| (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n"));
        let token = self.settings.token().map_err(|_| unavailable("`bridge.audit.token_file` cannot be read"))?;
        if token.is_some_and(|token| !has_token(headers, &token)) {
            return Err((StatusCode::UNAUTHORIZED, "the token is not that of `bridge.audit`\n".to_owned()));
        }
        let _permit = self.batch_permits.acquire().await;
        let body = read_body(headers, body, self.settings.max_body.0).await?;
        let writes = entry::writes(&body, &self.cluster)
            .ok_or((StatusCode::BAD_REQUEST, "the body is not an EventList of audit.k8s.io/v1\n".to_owned()))?;
        let stored = futures::stream::iter(writes).map(|(subject, envelope)| {
            let publication = self.log.prepare(subject, envelope, Fence::Id, None);
            async move { self.log.publish(publication).await.map(|_| EVENTS.add([], 1)) }
        });
        stored.buffered(EVENTS_AT_ONCE).try_collect().await.map_err(|error| unavailable(&error.to_string()))
    }
}
