//! Compares this build's bridge with the program that `BASELINE_BRIDGE` names, on objects like those of a real cluster.
//!
//! Both watch the same writes at the same time, each with a NATS of its own. Without the variable, the bridge is
//! compared with itself, which shows the noise.

use std::{env, process::Command, sync::Arc, time::Duration};

use futures::StreamExt;
use serde_json::{Value, json};
use wakeline_lab::{ControlPlane, Process, Rig, until};
use wakeline_schemas::Object;

use crate::{
    bridge,
    table::{MEGABYTE, ROUNDS, Table},
};

const BRIDGE: &str = "wakeline-bridge";
const LOADS: [(&str, usize, Duration); 2] =
    [("at 100 a second", 300, Duration::from_millis(10)), ("in a burst", 1000, Duration::ZERO)];

struct Sample {
    name: &'static str,
    api_version: &'static str,
    kind: &'static str,
    body: fn(usize) -> Value,
}

const SAMPLES: [Sample; 4] = [
    Sample { name: "ConfigMap of filler", api_version: "v1", kind: "ConfigMap", body: bridge::body },
    Sample { name: "ConfigMap with a settings file", api_version: "v1", kind: "ConfigMap", body: settings_file },
    Sample { name: "Pod without credentials", api_version: "v1", kind: "Pod", body: pod },
    Sample { name: "Deployment with credentials", api_version: "apps/v1", kind: "Deployment", body: deployment },
];

pub async fn run() {
    let mut table = Table::default();
    for _ in 0..ROUNDS {
        measure(Arc::new(ControlPlane::start()), &mut table).await;
    }
    table.print(["This build", "Baseline"]);
}

struct Pair {
    bridges: [Process; 2],
    rigs: [Rig; 2],
}

async fn measure(plane: Arc<ControlPlane>, table: &mut Table) {
    let rigs = [Rig::on(plane.clone(), 1).await, Rig::on(plane, 1).await];
    let rules = ["configmaps", "pods", "deployments.apps"]
        .map(|name| format!("{{ resource = '{name}', namespaces = ['{}'] }}", rigs[0].namespace));
    rigs.iter().for_each(|rig| rig.configure(&format!("[bridge]\nwatch = [{}]", rules.join(", "))));
    let own = rigs[1].command(BRIDGE);
    let mut baseline = Command::new(env::var_os("BASELINE_BRIDGE").unwrap_or_else(|| own.get_program().to_owned()));
    for (name, value) in own.get_envs() {
        match value {
            Some(value) => baseline.env(name, value),
            None => baseline.env_remove(name),
        };
    }
    let pair = Pair { bridges: [rigs[0].start(BRIDGE), rigs[1].spawn(&mut baseline)], rigs };
    for rig in &pair.rigs {
        rig.wait_for(rules.len(), "sys.lab.bridge.*.synced").await;
    }
    let rig = &pair.rigs[0];
    rig.create("v1", "ServiceAccount", "shop", json!({})).await;
    table.record("Idle memory, MB", pair.memory());
    let before = pair.bridges.each_ref().map(Process::cpu);
    for (number, Sample { name, api_version, kind, body }) in SAMPLES.iter().enumerate() {
        for (load, count, pause) in LOADS {
            let create = async |n| rig.create(api_version, kind, &format!("o-{number}-{count}-{n}"), body(n)).await;
            let (objects, cost) = pair.cost(count, pause, create).await;
            table.record(&format!("{name}: CPU per create {load}, µs"), cost);
            let update = async |n: usize| rig.api.patch(&objects[n], json!({"metadata": {"labels": {"a": "b"}}})).await;
            table.record(&format!("{name}: CPU per update {load}, µs"), pair.cost(count, pause, update).await.1);
        }
    }
    let all = [0, 1].map(|side| (pair.bridges[side].cpu() - before[side]).as_secs_f64());
    table.record("All those events, with the work in the background: CPU, s", all);
    table.record("Memory after those events, MB", pair.memory());
}

impl Pair {
    fn memory(&self) -> [f64; 2] {
        self.bridges.each_ref().map(|bridge| bridge.resident_bytes() as f64 / MEGABYTE)
    }

    async fn stored(&self, side: usize) -> u64 {
        let stream = self.rigs[side].jetstream.get_stream("WAKELINE").await;
        stream.map_or(0, |stream| stream.cached_info().state.last_sequence)
    }

    /// Makes `count` writes, and gives each bridge's microseconds of CPU for one.
    async fn cost(
        &self,
        count: usize,
        pause: Duration,
        write: impl AsyncFn(usize) -> Object,
    ) -> (Vec<Object>, [f64; 2]) {
        let expected = [self.stored(0).await, self.stored(1).await].map(|stored| stored + count as u64);
        let before = self.bridges.each_ref().map(Process::cpu);
        let start = tokio::time::Instant::now();
        let writes = futures::stream::iter(0..count).map(async |n| {
            tokio::time::sleep_until(start + pause * n as u32).await;
            write(n).await
        });
        let objects = writes.buffered(32).collect().await;
        until("both have stored every event", async || {
            self.stored(0).await >= expected[0] && self.stored(1).await >= expected[1]
        })
        .await;
        (objects, [0, 1].map(|side| (self.bridges[side].cpu() - before[side]).as_secs_f64() * 1e6 / count as f64))
    }
}

/// About 2 KB of YAML with one password.
fn settings_file(n: usize) -> Value {
    let job = |job| {
        format!(
            "- job_name: shop-{job}\n  # Scraped through the API server's proxy.\n  scheme: https\n  \
             scrape_interval: 30s\n  bearer_token_file: /var/run/secrets/kubernetes.io/serviceaccount/token\n  \
             relabel_configs:\n  - source_labels: [__meta_kubernetes_pod_label_app]\n    action: keep\n    regex: shop-{n}\n"
        )
    };
    let jobs: String = (0..7).map(job).collect();
    let remote = "remote_write:\n- url: https://metrics.example.com/api/v1/write\n  basic_auth:\n    username: shop\n";
    json!({"data": {"prometheus.yml": format!("scrape_configs:\n{jobs}{remote}    password: Zk3vQ8pLw2Rt{n}\n")}})
}

fn pod(n: usize) -> Value {
    let plain = [
        ("LOG_LEVEL", "info"),
        ("HTTP_PORT", "8080"),
        ("DATABASE_HOST", "db.shop.svc.cluster.local"),
        ("CACHE_URL", "redis://cache:6379/0"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://collector.monitoring:4317"),
        ("JAVA_OPTS", "-Xms256m -Xmx1g -Dfile.encoding=UTF-8"),
    ];
    let mut env: Vec<Value> = plain.map(|(name, value)| json!({"name": name, "value": value})).into();
    env.push(json!({"name": "DB_PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}}));
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}});
    let container = json!({"name": "app", "image": format!("registry.example.com/shop/app:1.4.2@sha256:{n:064x}"),
        "args": ["serve", "--config=/etc/shop/app.yaml", "--metrics-address=:9090"], "env": env,
        "ports": [{"name": "http", "containerPort": 8080}], "readinessProbe": probe, "livenessProbe": probe,
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"memory": "1Gi"}},
        "volumeMounts": [{"name": "tls", "mountPath": "/etc/shop/tls"}]});
    let labels = json!({"app.kubernetes.io/name": "shop", "app.kubernetes.io/managed-by": "Helm"});
    let annotations = json!({"prometheus.io/scrape": "true", "meta.helm.sh/release-name": "shop",
        "ad.example.com/app.logs": r#"[{"source":"java","service":"shop"}]"#});
    let volumes = json!([{"name": "tls", "secret": {"secretName": "shop-tls"}}]);
    json!({"metadata": {"labels": labels, "annotations": annotations},
        "spec": {"serviceAccountName": "shop", "containers": [container], "volumes": volumes}})
}

fn deployment(n: usize) -> Value {
    let mut template = pod(n);
    let env = &mut template["spec"]["containers"][0]["env"];
    env[3]["value"] = format!("redis://:w2Rt7YbN{n}@cache:6379/0").into();
    env[6] = json!({"name": "DB_PASSWORD", "value": format!("Zk3vQ8pL{n}")});
    let metadata = template["metadata"].clone();
    json!({"spec": {"selector": {"matchLabels": metadata["labels"]}, "template": template}, "metadata": metadata})
}
