//! Plays back Pods that come and go, more of them than etcd could hold here. The real server answers the rest.
//!
//! At each step a Pod is created, it starts to run, and the oldest is deleted. The resourceVersion counts those three
//! changes, so every list and watch follows from the time alone.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::Duration,
};

use axum::{Router, body::Body, routing::get};
use http::Uri;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{Proxy, playback::number_in_query};

const CHANGES_PER_STEP: u64 = 3;
const NAMESPACES: u64 = 500;
const NODES: u64 = 5000;
const MOST_LINES_AT_ONCE: u64 = 64;

/// A Pod of about 3 KB, with a placeholder for each value that differs.
static MODEL: LazyLock<String> = LazyLock::new(|| {
    let variables: Value =
        (0..30).map(|key| json!({"name": format!("SETTING_{key}"), "value": "a-plain-value"})).collect();
    let conditions: Value = ["PodScheduled", "Initialized", "ContainersReady", "Ready"]
        .map(|name| json!({"type": name, "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}))
        .into();
    let metadata = json!({"name": "app-@N", "namespace": "team-@T", "uid": "00000000-0000-4000-8000-@U",
        "resourceVersion": "@V", "creationTimestamp": "2026-01-01T00:00:00Z", "labels": {"app": "app-@T", "tier": "web"},
        "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "app", "uid": "app-@T", "controller": true}]});
    let container = json!({"name": "app", "image": "example.com/app:1.2.3", "env": variables,
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}}, "ports": [{"containerPort": 8080}],
        "volumeMounts": [{"name": "settings", "mountPath": "/etc/app"}]});
    let spec = json!({"nodeName": "node-@H", "containers": [container], "serviceAccountName": "default",
        "volumes": [{"name": "settings", "configMap": {"name": "app-@T"}}]});
    let status = json!({"phase": "@P", "podIP": "10.0.0.1", "conditions": conditions});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}).to_string()
});

pub struct PodChurn {
    proxy: Proxy,
    schedule: Schedule,
}

#[derive(Clone, Copy)]
struct Schedule {
    began: Instant,
    pods: u64,
    steps_per_second: u64,
}

impl PodChurn {
    /// So many `pods` exist at any time.
    pub async fn start(upstream: &Path, pods: u64, steps_per_second: u64) -> Self {
        let schedule = Schedule { began: Instant::now(), pods, steps_per_second };
        let answer = move |uri: Uri| {
            let number = |name| number_in_query(&uri, name);
            std::future::ready(match number("limit=") {
                Some(limit) => schedule.page(number("continue="), limit).into(),
                None => {
                    schedule.watch(number("resourceVersion=").unwrap_or(0), number("timeoutSeconds=").unwrap_or(60))
                }
            })
        };
        Self { proxy: Proxy::with(upstream, Router::new().route("/api/v1/pods", get(answer))).await, schedule }
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.proxy.kubeconfig()
    }

    /// How long ago the change with this resourceVersion was made.
    pub fn age_of(&self, version: u64) -> Duration {
        (self.schedule.began + self.schedule.time_of(version)).elapsed()
    }
}

impl Schedule {
    fn version_now(self) -> u64 {
        self.version_after((self.began.elapsed().as_secs_f64() * self.steps_per_second as f64) as u64)
    }

    fn version_after(self, steps: u64) -> u64 {
        (self.pods + steps) * CHANGES_PER_STEP
    }

    fn time_of(self, version: u64) -> Duration {
        let steps = version.div_ceil(CHANGES_PER_STEP).saturating_sub(self.pods);
        Duration::from_secs_f64(steps as f64 / self.steps_per_second as f64)
    }

    /// The token holds the list's version in its upper half, and how many Pods were sent in its lower.
    fn page(self, token: Option<u64>, limit: u64) -> String {
        let (version, sent) = token.map_or((self.version_now(), 0), |token| (token >> 32, token & u64::from(u32::MAX)));
        let oldest = version / CHANGES_PER_STEP - self.pods;
        let end = self.pods.min(sent + limit);
        let running = |number| pod(number, number * CHANGES_PER_STEP + 2, "Running");
        let items: Vec<String> = (oldest + sent..oldest + end).map(running).collect();
        let token = if end < self.pods { (version << 32 | end).to_string() } else { String::new() };
        let metadata = json!({"resourceVersion": version.to_string(), "continue": token});
        format!(r#"{{"apiVersion":"v1","kind":"PodList","metadata":{metadata},"items":[{}]}}"#, items.join(","))
    }

    fn watch(self, after: u64, seconds: u64) -> Body {
        let end = Timestamp::now() + Duration::from_secs(seconds);
        Body::from_stream(futures::stream::unfold(after, move |after| async move {
            tokio::time::sleep_until(self.began + self.time_of(after + 1)).await;
            let through = self.version_now().clamp(after + 1, after + MOST_LINES_AT_ONCE);
            let lines: String = (after + 1..=through).map(|version| self.line(version)).collect();
            (Timestamp::now() < end).then_some((Ok::<_, Infallible>(lines), through))
        }))
    }

    fn line(self, version: u64) -> String {
        let newest = (version - 1) / CHANGES_PER_STEP;
        let (change, object) = match version % CHANGES_PER_STEP {
            1 => ("ADDED", pod(newest, version, "Pending")),
            2 => ("MODIFIED", pod(newest, version, "Running")),
            _ => ("DELETED", pod(newest - self.pods, version, "Running")),
        };
        format!("{{\"type\":\"{change}\",\"object\":{object}}}\n")
    }
}

fn pod(number: u64, version: u64, phase: &str) -> String {
    let mut parts = MODEL.split('@');
    let mut pod = parts.next().unwrap_or_default().to_owned();
    for (placeholder, rest) in parts.map(|part| part.split_at(1)) {
        pod += &match placeholder {
            "N" => number.to_string(),
            "T" => (number % NAMESPACES).to_string(),
            "H" => (number % NODES).to_string(),
            "U" => format!("{number:012}"),
            "V" => version.to_string(),
            _ => phase.to_owned(),
        };
        pod += rest;
    }
    pod
}
