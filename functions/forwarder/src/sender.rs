//! Sends one event to a route's receiver, or makes it a dead letter.

use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use jiff::Timestamp;
use reqwest::StatusCode;
use serde_json::{Map, Value};
use tokio::sync::Mutex;
use wakeline_bus::{
    consumers::{Consumer, OrderedHandler, Replica, RouteDeadLetters, Session, Verdict, Worker, deliver_in_order},
    log::{Fence, Log, LogError, Message},
};
use wakeline_schemas::{
    Cause, Data, DecodeError, Envelope, Event, Notice, Outcome, OutcomeData, Retry, Target, Topic, token,
};
use wakeline_service::{
    KeyLocks, Program,
    http::{self, Delivery},
    metrics::{Counter, Gauge},
    report_outage, retry,
    spans::Span,
    warn_sparingly,
};
use wakeline_settings::{FORWARDER, FunctionTable};

use crate::{
    grouping::{Grouping, Reader},
    request::{Payload, overrides},
    route::Route,
    throttle::Throttle,
    variables::Variables,
};

static DELIVERIES: Counter<2> = Counter::new("forwarder_deliveries", "Requests and dead letters", ["route", "result"]);
static RETRYING: Gauge<1> =
    Gauge::new("forwarder_retrying_objects", "Objects whose next event the receiver has not taken", ["route"]);

/// After a 429 that names no time.
const DEFAULT_PAUSE: Duration = Duration::from_secs(1);

/// A window is read this long after its end, which is by NATS's clock.
const CLOCK_SKEW: Duration = Duration::from_millis(500);

pub struct Sender<'a> {
    pub route: &'a Route,
    consumer: Consumer,
    /// The route's own filters, and that of its retries.
    wanted: Vec<String>,
    throttle: Throttle,
    client: reqwest::Client,
    overrides: Map<String, Value>,
    dead_letters: Mutex<RouteDeadLetters>,
    grouping: Mutex<Grouping>,
    /// Held during a request, so that two events of one key cannot both be sent.
    keys: KeyLocks,
}

#[async_trait]
impl Worker for Sender<'_> {
    async fn filters(&self) -> anyhow::Result<Vec<String>> {
        Ok(self.route.filters(&self.consumer.log))
    }

    async fn work(&self, session: &Session<'_>) -> anyhow::Result<()> {
        // Another replica may have sent messages since the last session.
        *self.grouping.lock().await = Grouping::default();
        *self.dead_letters.lock().await = RouteDeadLetters::default();
        deliver_in_order(session, self).await
    }
}

#[async_trait]
impl OrderedHandler for Sender<'_> {
    /// Makes at most one request.
    async fn handle(&self, message: &Message, failures: &mut u32, session: &Session<'_>) -> Verdict {
        if session.is_surplus(message, &self.wanted) {
            return Verdict::Done;
        }
        let event = match retry(|| self.consumer.log.open(message)).await {
            Ok(event) => event,
            Err(DecodeError::Unknown) => return Verdict::Done,
            Err(DecodeError::BodyLost) if let Ok(event) = message.decode() => {
                return self.give_up(&event, "its oversize body is no longer in the log").await;
            }
            // Junk is no event of any route. It is counted, and `wakeline tail` names it.
            Err(_) => {
                DELIVERIES.add([&self.route.name, "unreadable"], 1);
                return Verdict::Done;
            }
        };
        match &event.data {
            Data::Retry(asked) if event.topic().origin == self.consumer.cluster && asked.target == self.target() => {
                self.resend(asked, event.sequence, failures, session).await
            }
            _ => self.send(message, &event, false, failures, session).await.unwrap_or(Verdict::Done),
        }
    }

    fn not_before(&self, stored: Timestamp) -> Option<Timestamp> {
        self.route.group.as_ref().and_then(|window| window.end_after(stored).checked_add(CLOCK_SKEW).ok())
    }

    fn report_retrying(&self, objects: usize) {
        RETRYING.set([&self.route.name], objects as u64);
    }
}

impl<'a> Sender<'a> {
    pub fn new(route: &'a Route, log: &Log, cluster: &str, table: &FunctionTable) -> anyhow::Result<Self> {
        let client = route.client()?;
        // Each variable and file is read once now, since only the forwarder need have them.
        let secrets = route.headers().and(route.signing_key()).and(route.url());
        secrets.with_context(|| format!("the route {}", route.name))?;
        let consumer = Consumer::of_route(log, cluster, table, &route.name);
        Ok(Self {
            route,
            wanted: [route.filters(log), vec![consumer.filter(Notice::Retry)]].concat(),
            consumer,
            throttle: Throttle::new(route.rate),
            client,
            overrides: overrides()?,
            dead_letters: Mutex::default(),
            grouping: Mutex::default(),
            keys: KeyLocks::default(),
        })
    }

    /// Until the program is asked to stop.
    pub async fn serve(&self, program: &Program) {
        let mut replica = Replica::new(program, &self.consumer, program.readiness.part(&self.consumer.name));
        while !program.stop.is_cancelled() {
            replica.run_session(self).await;
        }
    }

    /// Sends a dead letter's event again, as the `retry` event at `sequence` asks.
    async fn resend(&self, asked: &Retry, sequence: u64, failures: &mut u32, session: &Session<'_>) -> Verdict {
        let Consumer { log, cluster, .. } = &self.consumer;
        let find = || async { self.dead_letters.lock().await.find(log, cluster, asked, sequence).await };
        let Some(letter) = retry(find).await else { return Verdict::Done };
        let reason = match retry(|| self.event_of(&asked.cause)).await {
            Some((message, event)) => match self.send(&message, &event, true, failures, session).await {
                Some(Verdict::Done) => "It was sent again, and taken.",
                Some(still_open) => return still_open,
                None => "The route's `when` does not hold for it.",
            },
            None => "Its event is no longer in the log.",
        };
        retry(|| letter.resolve(log, reason)).await;
        self.dead_letters.lock().await.remove(asked);
        Verdict::Done
    }

    async fn event_of(&self, cause: &Cause) -> Result<Option<(Message, Event)>, LogError> {
        let log = &self.consumer.log;
        match log.message(cause.sequence).await?.filter(|message| message.subject == cause.subject) {
            Some(message) => Ok(log.open_or_set_aside(&message).await?.map(|event| (message, event))),
            None => Ok(None),
        }
    }

    /// `None` if the route does not want the event.
    async fn send(
        &self,
        message: &Message,
        event: &Event,
        is_resent: bool,
        failures: &mut u32,
        session: &Session<'_>,
    ) -> Option<Verdict> {
        let Self { route, consumer, .. } = self;
        let reader = Reader { route, log: &consumer.log, extensions: &self.overrides };
        let variables = match retry(|| reader.of_event(event)).await {
            Ok(variables) => variables?,
            Err(why) => return Some(self.give_up(event, &why).await),
        };
        let Some(window) = route.group.as_ref().or(route.deduplicate.as_ref()) else {
            return Some(self.post(event, &variables, failures, session).await);
        };
        let key = match window.key_of(&variables) {
            Ok(key) => key,
            Err(why) => return Some(self.give_up(event, &why).await),
        };
        let _turn = self.keys.lock(&key).await;
        let afresh = Mutex::default();
        let grouping = if is_resent && route.group.is_some() { &afresh } else { &self.grouping };
        let wanted = match route.group {
            Some(_) => grouping.lock().await.group_of(&reader, window, message, &variables, &key).await,
            None => grouping
                .lock()
                .await
                .is_repeat(consumer, window, &key, event.time)
                .await
                .map(|repeats| (!repeats).then_some(variables)),
        };
        let verdict = match wanted {
            Ok(Some(variables)) => self.post(event, &variables, failures, session).await,
            Ok(None) => return Some(Verdict::Done),
            Err(error) => {
                report_outage(&format!("{consumer}: {error}"));
                Verdict::Later(Duration::ZERO)
            }
        };
        match (verdict, &route.group) {
            (Verdict::Done | Verdict::Failed, Some(_)) => grouping.lock().await.finish_group(window, message, &key),
            (Verdict::Done, None) => grouping.lock().await.note_sent(consumer, window, &key, event.time).await,
            _ => {}
        }
        Some(verdict)
    }

    /// Makes one request.
    async fn post(&self, event: &Event, variables: &Variables, failures: &mut u32, session: &Session<'_>) -> Verdict {
        let mut payload = match Payload::new(self.route, variables) {
            Ok(payload) => payload,
            Err(why) => return self.give_up(event, &why).await,
        };
        if self.consumer.table.runtime.dry_run {
            let reason = format!("It would be sent: {}.", event.subject);
            self.publish_outcome(Outcome::Planned, event.as_cause(), Some(event), reason).await;
            return Verdict::Done;
        }
        self.throttle.until_due(session).await;
        let span = Span::child_of(event.traceparent.as_deref(), format_args!("{FORWARDER} {}", self.route.name));
        if let Some(own) = span.traceparent().and_then(|own| own.try_into().ok()) {
            payload.headers.insert("traceparent", own);
        }
        let response = match payload.request(&self.client, self.route) {
            Ok(request) => http::deliver(request).await,
            Err(error) => Delivery::Again { why: format!("{error:#}"), status: None, after: None },
        };
        self.verdict(event, response, failures).await
    }

    async fn verdict(&self, event: &Event, response: Delivery, failures: &mut u32) -> Verdict {
        let (why, status, after) = match response {
            Delivery::Taken => {
                DELIVERIES.add([&self.route.name, "taken"], 1);
                return Verdict::Done;
            }
            Delivery::Rejected(why) => return self.give_up(event, &why).await,
            Delivery::Again { why, status, after } => (why, status, after),
        };
        DELIVERIES.add([&self.route.name, "again"], 1);
        // A receiver that is away or asks for time has not failed this event.
        *failures += u32::from(status.is_some_and(|status| !matches!(status.as_u16(), 408 | 429 | 502..=504)));
        if *failures >= self.consumer.table.runtime.attempts {
            return self.give_up(event, &why).await;
        }
        let pause =
            after.or((status == Some(StatusCode::TOO_MANY_REQUESTS)).then_some(DEFAULT_PAUSE)).unwrap_or_default();
        self.throttle.pause(pause);
        let waits = if pause.is_zero() { String::new() } else { format!(", so the whole route waits {pause:.0?}") };
        report_outage(&format!("{}: {why} for {}{waits}", self.consumer, event.subject));
        Verdict::Later(pause)
    }

    async fn give_up(&self, event: &Event, why: &str) -> Verdict {
        DELIVERIES.add([&self.route.name, "failed"], 1);
        warn_sparingly(&format!("{} gave up on an event: {why}", self.consumer));
        let outcome = if self.consumer.table.runtime.dry_run { Outcome::Refused } else { Outcome::Failed };
        let reason = format!("{} was not delivered: {why}.", event.subject);
        self.publish_outcome(outcome, event.as_cause(), Some(event), reason).await;
        Verdict::Failed
    }

    /// Refuses a mistake in the route's settings. No event causes that, so the log's last stands as the cause.
    pub async fn publish_mistake(&self, reason: String) {
        let last = retry(|| self.consumer.log.last_message(">")).await;
        let cause = last.map_or(Cause { sequence: 0, subject: String::new() }, |last| last.as_cause());
        self.publish_outcome(Outcome::Refused, cause, None, reason).await;
    }

    async fn publish_outcome(&self, outcome: Outcome, cause: Cause, event: Option<&Event>, reason: String) {
        let Consumer { log, cluster, table, .. } = &self.consumer;
        let target = self.target();
        let subject = Topic::outcome(cluster, FORWARDER, &target.object).subject(outcome);
        let id = token::digest(format!("{subject} {} {} {reason}", cause.sequence, Timestamp::now()));
        let data = OutcomeData {
            function: FORWARDER.to_owned(),
            target,
            actions: Vec::new(),
            reason,
            sequence: cause.sequence,
            cause,
            dry_run: table.runtime.dry_run,
        };
        let mut envelope = Envelope::of_outcome(&subject, id, data, None);
        envelope.causationid = event.map(|event| event.id.clone());
        envelope.traceparent = event.and_then(|event| event.traceparent.clone());
        let publication = log.prepare(subject, envelope, Fence::Id, None);
        retry(|| log.publish(publication.clone())).await;
    }

    fn target(&self) -> Target {
        Target::route(&self.route.name)
    }
}
