//! Tells the log what a command writes to the cluster, and for whom.

use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;
use reqwest::Method;
use serde_json::json;
use wakeline_bus::log::{Fence, Log};
use wakeline_kubernetes::Cluster;
use wakeline_schemas::{
    Action, Cause, Change, Envelope, Event, Object, Outcome, OutcomeData, Topic, escaping::shortened, token,
};
use wakeline_settings::Settings;

use crate::{PROGRAM, output};

/// How long the bridge may take to publish the root's deletion.
const LONGEST_LAG: Duration = Duration::from_secs(5);

/// A log that fails never stops the command.
pub struct Recorder {
    function: &'static str,
    log: Option<Log>,
    cluster_uid: Option<String>,
    root: Topic,
    root_uid: String,
    /// Who ran which command.
    request: String,
    /// The root's deletion, where that is the cause.
    cause: Option<Event>,
    unlogged_cause: Cause,
}

impl Recorder {
    /// Says so at once if nothing will be recorded, before the person is asked.
    pub async fn connect(
        settings: &Settings,
        cluster: &Cluster,
        function: &'static str,
        command: &str,
        root: Topic,
        root_uid: &str,
    ) -> Self {
        let mut recorder = Self {
            function,
            log: None,
            cluster_uid: None,
            root,
            root_uid: root_uid.to_owned(),
            request: format!(
                "{} ran `wakeline {command}`",
                user(cluster).await.as_deref().unwrap_or("An unknown user")
            ),
            cause: None,
            unlogged_cause: Cause::default(),
        };
        if let Err(error) = recorder.open(settings, cluster).await {
            output::note(format!("Nothing is recorded in the log: {error:#}."));
        }
        recorder
    }

    async fn open(&mut self, settings: &Settings, cluster: &Cluster) -> anyhow::Result<()> {
        let log = Log::connect(settings, PROGRAM).await?;
        let known = log.cluster_uid(&self.root.origin).await?;
        let is_this_cluster = match (cluster.uid().await?, &known) {
            (Some(found), Some(known)) => found == *known,
            // Without the right to read kube-system, the root's own uid must tell.
            _ => self.last_event(&log).await?.is_some(),
        };
        ensure!(is_this_cluster, "it does not know the cluster at {} as {:?}", cluster.url(), self.root.origin);
        self.cluster_uid = known;
        self.log = Some(log);
        Ok(())
    }

    async fn last_event(&self, log: &Log) -> anyhow::Result<Option<Event>> {
        let last = log.latest(&self.root.filter()).await?.event();
        Ok(last.filter(|event| event.uid.as_deref() == Some(&self.root_uid)))
    }

    /// Waits for the log to show that the root's deletion has begun, or with `has_ended` that it is over.
    pub async fn await_cause(&mut self, has_ended: bool) {
        self.unlogged_cause.subject = self.root.subject(Change::Deleted).to_string();
        let Some(log) = self.log.clone() else { return };
        let deadline = tokio::time::Instant::now() + LONGEST_LAG;
        while let Ok(Some(event)) = self.last_event(&log).await {
            let has_begun = event.object().is_some_and(Object::is_deleting);
            if event.change() == Some(Change::Deleted) || (has_begun && !has_ended) {
                self.cause = Some(event);
                return;
            }
            if tokio::time::Instant::now() > deadline {
                return;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// `action` is absent for what Kubernetes deleted in turn.
    pub async fn record(&mut self, outcome: Outcome, object: &Object, action: Option<&Action>, why: &str) {
        let Some(log) = &self.log else { return };
        let unlogged = || self.unlogged_cause.clone();
        let data = OutcomeData {
            function: self.function.to_owned(),
            target: object.into(),
            actions: action.into_iter().cloned().collect(),
            reason: shortened(&format!("{}, and {why}.", self.request), 4000).into_owned(),
            // The decision rests on live reads alone.
            sequence: 0,
            cause: self.cause.as_ref().map_or_else(unlogged, Event::as_cause),
            dry_run: false,
        };
        let subject = Topic::outcome(&self.root.origin, self.function, &object.reference()).subject(outcome);
        let id = token::digest(format!("{subject} {} {}", object.uid(), Timestamp::now()));
        let mut envelope = Envelope::of_outcome(&subject, id, data, self.cluster_uid.clone());
        envelope.causationid = self.cause.as_ref().map(|cause| cause.id.clone());
        if let Err(error) = log.publish(log.prepare(subject, envelope, Fence::Id, None)).await {
            let error = anyhow::Error::from(error).context("this NATS user may lack the right to publish outcomes");
            output::note(format!("Nothing is recorded in the log from {} on: {error:#}.", object.reference()));
            self.log = None;
        }
    }
}

/// As the API server knows the caller.
async fn user(cluster: &Cluster) -> Option<String> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let answer =
        cluster.write(Method::POST, "/apis/authentication.k8s.io/v1/selfsubjectreviews", &review).await.ok()?;
    answer["status"]["userInfo"]["username"].as_str().map(str::to_owned)
}
