//! What each of the chart's NATS users can do, and what it cannot.

use std::{collections::BTreeSet, time::Duration};

use async_nats::{Client, ConnectErrorKind, ConnectOptions, HeaderMap, Request};
use futures::{StreamExt, future::join_all};
use serde_json::{Value, json};
use wakeline_bus::log::Start;
use wakeline_lab::{
    ControlPlane, Rig, built,
    chart::{Rendered, pod_with_token},
    eventually, until,
};

/// Of other clusters, of a function and of a team. None of the users that are tried owns one.
const CONSUMERS: [&str; 4] =
    ["west_node-labeller", "wakeline-cursor-west_node-labeller", "lab_cascade-cleaner", "TEAM_bank_main"];
/// One that `reader` has made.
const OF_READER: &str = "audit";
/// What another cluster, a function that is not tried, and another Node's agent have stored.
const STORED: [&str; 13] = [
    "wakeline.sys.west.bridge._.gap",
    "wakeline.k8s.west.core.configmap.shop.a.created",
    "wakeline.plugin.west.n1.CSIPlugin.a.listed",
    "wakeline.fn.lab.cascade-cleaner.a.b.c.d.applied",
    "$KV.WAKELINE_state.checkpoint.west.pods._",
    "$KV.WAKELINE_state.sources.west",
    "$KV.WAKELINE_state.plugin-agent.west.n1",
    "$KV.WAKELINE_state.budget.lab_cascade-cleaner.a",
    "wakeline.plugin.lab.n2.CSIPlugin.a.listed",
    "$KV.WAKELINE_state.plugin-agent.lab.n2",
    "wakeline.sys.lab.plugin-agent.n2.synced",
    "$KV.WAKELINE_state.bookmark.west_node-labeller",
    "$O.WAKELINE_bodies.C.west.a",
];
fn values(nats: Value) -> Value {
    let route = json!({"name": "a", "subjects": ["wakeline.k8s.>"], "url": "http://127.0.0.1:1"});
    let functions = json!({"cascade-cleaner": {"namespaces": ["shop"]}, "node-labeller": {}, "plugin-registrar": {},
        "runner": {}, "forwarder": {"routes": [route]}});
    let config = json!({"cluster": "lab", "functions": functions, "archive": {"url": "s3://a/b"}});
    json!({"config": config, "nats": nats, "ui": {"enabled": true}})
}

fn with_teams(mut nats: Value) -> Value {
    let team = |namespace: &str| json!({"namespaces": [namespace], "consumers": ["main"]});
    nats["teams"] = json!({"shop": team("shop"), "bank": team("bank")});
    nats
}

async fn log_in(rig: &Rig, user: &str) -> Client {
    let (password, inbox) = match user {
        "plugin-agent" => {
            let [pod, token] = pod_with_token(rig, "w-plugin-agent", "n1", "wakeline-nats").await;
            (token, format!("_INBOX_{user}.{pod}"))
        }
        _ => (user.replace('-', "_"), format!("_INBOX_{user}")),
    };
    let options = ConnectOptions::with_user_and_password(user.into(), password).custom_inbox_prefix(inbox);
    options.connect(rig.nats.url().split(',').collect::<Vec<_>>()).await.unwrap()
}

/// For a request that NATS allows.
async fn ask(client: &Client, subject: &str, body: Value) -> Value {
    let answer = client.request(subject.to_owned(), body.to_string().into()).await.expect(subject);
    serde_json::from_slice(&answer.payload).unwrap()
}

/// Whether NATS did as asked. It does not answer what it denies.
async fn succeeds(client: &Client, subject: String, body: String, headers: HeaderMap) -> bool {
    let request = Request::new().payload(body.into()).timeout(Some(Duration::from_secs(1)));
    let request = if headers.is_empty() { request } else { request.headers(headers) };
    let answer = client.send_request(subject, request).await;
    answer.is_ok_and(|answer| serde_json::from_slice::<Value>(&answer.payload).unwrap_or_default()["error"].is_null())
}

fn consumer(name: &str, mut config: Value) -> Value {
    config["durable_name"] = name.into();
    config["ack_policy"] = "explicit".into();
    json!({"stream_name": "WAKELINE", "config": config})
}

/// Runs each scenario with each way in which the chart lays out its servers. It gets the values under `nats`.
macro_rules! in_each_layout {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            use serde_json::json;

            #[tokio::test]
            async fn one_server() {
                super::$scenario(json!({})).await;
            }

            #[tokio::test]
            async fn three_servers() {
                super::$scenario(json!({"replicas": 3})).await;
            }

            #[tokio::test]
            async fn one_encrypted_server_behind_a_leaf_node() {
                super::$scenario(json!({"keepGlobalAccount": true, "jetstream": {"key": "a", "domain": "a"}})).await;
            }

            #[tokio::test]
            async fn three_servers_behind_leaf_nodes() {
                super::$scenario(json!({"keepGlobalAccount": true, "replicas": 3})).await;
            }
        }
    )*};
}

mod agents;
mod consumers;
mod teams;
pub mod writes;

async fn installed(mut nats: Value) -> Rig {
    let servers = nats["replicas"].as_u64().unwrap_or(1) as usize;
    nats["storage"] = json!({"size": "1Gi"});
    let rendered = Rendered::new(&[], values(nats)).unwrap();
    let rig = Rig::with(ControlPlane::shared(), rendered.start_nats(servers)).await;
    rig.cli(&["init", "--wait", "1m"]).await;
    let init = rig.jetstream.client();
    for subject in STORED {
        // A new stream's subjects take a moment to reach the other servers.
        let stored =
            eventually(subject, async || init.request(subject, json!("theirs").to_string().into()).await).await;
        assert!(serde_json::from_slice::<Value>(&stored.payload).unwrap()["seq"].is_u64());
    }
    for name in CONSUMERS.into_iter().chain([OF_READER]) {
        let created = ask(&init, &format!("$JS.API.CONSUMER.CREATE.WAKELINE.{name}"), consumer(name, json!({}))).await;
        assert!(created["error"].is_null(), "{created}");
    }
    rig
}
