//! The admission source: learns who asks for each write, and publishes that once the log shows the write.
//!
//! A request may still fail after admission. So it waits in memory until a change fits it, and is dropped if none does.
//! Every replica listens, with no lease, and follows the log for the requests that it got.

mod configuration;
mod pending;
mod request;
mod rivals;

use std::sync::Arc;

use async_trait::async_trait;
use axum::{
    Json, Router,
    body::Body,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    routing::post,
};
pub use configuration::{path_with, webhook};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use wakeline_bus::log::{Log, LogError, Start};
use wakeline_service::{
    Backoff,
    http::{has_token, is_token, read_body},
    metrics::Counter,
    report_outage, retry,
};
use wakeline_settings::Settings;

use self::{pending::Pending, request::Review, rivals::has_later_rival};
use crate::{
    audit,
    source::{Context, Source},
    webhook::{Rejection, Webhook},
};

static REVIEWS: Counter<1> = Counter::new("admission_reviews", "Calls of the admission webhook", ["status"]);

/// Of the reviews that the bridge has not looked at yet. Further ones are allowed, and not recorded.
const MAX_QUEUED_BYTES: usize = 16 << 20;

type Queued = (Review, OwnedSemaphorePermit);

struct Receiver {
    webhook: Webhook,
    queue: mpsc::UnboundedSender<Queued>,
    room: Arc<Semaphore>,
}

pub(crate) fn source(settings: &Settings) -> Option<Box<dyn Source + '_>> {
    Some(Box::new(Admission(Webhook { name: "admission", settings: settings.bridge.admission.clone()? })))
}

struct Admission(Webhook);

#[async_trait(?Send)]
impl Source for Admission {
    fn name(&self) -> &'static str {
        "the admission webhook"
    }

    async fn run(&self, Context { program, log, ready }: Context<'_>) -> anyhow::Result<()> {
        let Some(state) = program.stop.run_until_cancelled(retry(|| log.state())).await else { return Ok(()) };
        // So that alerts can tell that no call comes, and see the first that fails.
        for status in ["200", "400", "401", "408", "413", "503", "dropped"] {
            REVIEWS.add([status], 0);
        }
        let (queue, reviews) = mpsc::unbounded_channel();
        let receiver =
            Arc::new(Receiver { webhook: self.0.clone(), queue, room: Semaphore::new(MAX_QUEUED_BYTES).into() });
        let routes = Router::new().route("/admission", post(answer)).route("/admission/token/{token}", post(answer));
        let (webhook, stop) = (self.0.clone(), program.stop.child_token());
        let _stop_on_drop = stop.clone().drop_guard();
        // On a thread of its own, so that no write waits while the bridge is busy.
        let serving = tokio::task::spawn_blocking(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(webhook.serve(routes.with_state(receiver), &ready, &stop))
        });
        tokio::select! {
            served = serving => served?,
            never = confirm(log, &program.settings.cluster, state.last_sequence, reviews) => match never {},
        }
    }
}

async fn answer(
    State(receiver): State<Arc<Receiver>>,
    token: Option<Path<String>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, Rejection> {
    let answer = receiver.take(token.as_ref().map(|token| token.as_str()), &headers, body).await;
    if let Err((status, text)) = &answer {
        REVIEWS.add([status.as_str()], 1);
        report_outage(&format!("the admission webhook answered {status}: {}", text.trim_end()));
    }
    answer.map(Json)
}

impl Receiver {
    async fn take(&self, in_path: Option<&str>, headers: &HeaderMap, body: Body) -> Result<Value, Rejection> {
        self.webhook
            .authenticate(|token| in_path.is_some_and(|given| is_token(given, token)) || has_token(headers, token))?;
        let body = read_body(headers, body, self.webhook.settings.max_body.0).await?;
        let unreadable =
            (StatusCode::BAD_REQUEST, "the body is not an AdmissionReview of admission.k8s.io/v1\n".to_owned());
        let review = Review::read(&body, Timestamp::now()).ok_or(unreadable)?;
        let response = json!({"uid": review.uid, "allowed": true});
        let permit = self.room.clone().try_acquire_many_owned(body.len().try_into().unwrap_or(u32::MAX));
        let is_queued = permit.is_ok_and(|permit| self.queue.send((review, permit)).is_ok());
        REVIEWS.add([if is_queued { "200" } else { "dropped" }], 1);
        Ok(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    }
}

/// Follows the changes after `sequence`, and publishes the request that each one confirms.
async fn confirm(
    log: &Log,
    cluster: &str,
    sequence: u64,
    mut reviews: mpsc::UnboundedReceiver<Queued>,
) -> std::convert::Infallible {
    let follow = |start| log.cursor([format!("k8s.{cluster}.>")], start).headers_only();
    let mut cursor = follow(Start::Sequence(sequence + 1));
    let mut pending = Pending::default();
    let mut backoff = Backoff::default();
    loop {
        let next = tokio::select! {
            next = cursor.next() => next,
            Some((review, _permit)) = reviews.recv() => {
                pending.add(review);
                continue;
            }
        };
        // A request is queued before it is answered, and so before its change can be stored.
        while let Ok((review, _permit)) = reviews.try_recv() {
            pending.add(review);
        }
        match next {
            Ok(message) if pending.concerns(&message.subject) => {
                let read = || async {
                    let Some(whole) = log.delivered_message(message.sequence).await? else { return Ok(None) };
                    log.open_or_set_aside(&whole).await
                };
                if let Some(change) = retry(read).await
                    && let Some(write) = pending.confirm(&change)
                    && !retry(|| has_later_rival(log, &change, &write)).await
                {
                    retry(|| audit::store(log, vec![write.clone()])).await;
                }
            }
            Ok(_) => backoff.reset(),
            Err(LogError::Replaced) => cursor = follow(Start::Time(Timestamp::now() - pending::LONGEST_WAIT)),
            Err(error) => backoff.after(error.to_string()).await,
        }
    }
}
