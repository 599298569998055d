//! System tests: the built programs against a real nats-server, etcd and kube-apiserver.

/// For a slow test of a function to which it makes no difference how its events come. `over_http` leaves it out.
macro_rules! only_once {
    ($test:item) => {
        $test
    };
}

mod alerts;
mod answers;
mod archives;
mod audit;
mod backlogs;
mod bridge_content;
mod bridge_faults;
mod bridge_sources;
mod bucket;
mod cascade_command;
mod chart;
mod chosen_namespaces;
mod cleaner;
mod cli;
mod cloud_source;
mod clouds_yaml;
mod connection;
mod console;
mod current_state;
mod cursors;
mod deletions;
mod faults;
mod formats;
mod forwarder;
mod full_disk;
mod function_metrics;
mod habits;
mod hosted_nats;
mod http_receiver;
mod incident;
mod isolation;
mod kubeconfigs;
mod labeller;
mod late_events;
mod limits;
mod long_histories;
mod lost_tail;
mod mishaps;
mod nats_permissions;
mod notifications;
mod other_nats_users;
mod page;
mod past;
mod past_api;
mod patcher;
mod plugins;
mod prometheus_rules;
mod publishing;
mod redaction;
mod restoring;
mod reverting;
mod rollbacks;
mod routes;
mod runtime;
mod scaling;
mod scripts;
mod traces;
mod tutorial;
mod undo;
mod who;
mod withdraw;
mod worker_join;
mod workers;
mod writes;

/// Each function's tests again, with its events coming from the forwarder.
#[path = "."]
#[allow(clippy::duplicate_mod, dead_code, unused_imports, reason = "most of the same tests run both ways")]
mod over_http {
    macro_rules! only_once {
        ($test:item) => {};
    }

    mod cleaner;
    mod labeller;
    mod patcher;
    mod plugins;
    mod workers;

    const FEED: wakeline_lab::Feed = wakeline_lab::Feed::Http;
}

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};
use wakeline_lab::{Logged, Rig, check_chains};
use wakeline_schemas::Object;

const FEED: wakeline_lab::Feed = wakeline_lab::Feed::Pull;
const BRIDGE: &str = "wakeline-bridge";
const WATCH_CONFIG_MAPS: &str = "[bridge]\nwatch = [{ resource = 'cm', namespaces = ['NAMESPACE'] }]\n";
const CONFIG_MAPS: &str = "k8s.lab.core.configmap.>";

/// A cleaner acts on declared dependents in every namespace, so those on the shared cluster take turns.
static CLEANERS_TURN: Mutex<()> = Mutex::const_new(());

/// Runs each scenario with one NATS server and with three.
#[macro_export]
macro_rules! on_one_and_three_servers {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            #[tokio::test]
            async fn one_server() {
                super::$scenario(1).await;
            }

            #[tokio::test]
            async fn three_servers() {
                super::$scenario(3).await;
            }
        }
    )*};
}

fn apply_patch(object: &mut Value, patch: &Value) {
    json_patch::patch(object, &serde_json::from_value::<json_patch::Patch>(patch.clone()).unwrap()).unwrap();
}

#[track_caller]
fn assert_chains(events: &[Logged]) {
    check_chains(events, apply_patch).unwrap();
}

/// `<action> <name>`, with `?` after what was inferred.
fn summary(events: &[Logged]) -> Vec<String> {
    let line =
        |event: &Logged| format!("{}{} {}", event.action(), if event.is_inferred() { "?" } else { "" }, event.name());
    events.iter().map(line).collect()
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// What `wakeline` says on standard error as it exits with `code`.
async fn standard_error(rig: &Rig, arguments: &[&str], code: i32) -> String {
    let output = rig.try_cli(arguments).await;
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(code), "{arguments:?}: {said}");
    said
}

async fn notes(rig: &Rig, arguments: &[&str]) -> String {
    standard_error(rig, arguments, 0).await
}

async fn refused(rig: &Rig, arguments: &[&str]) -> String {
    standard_error(rig, arguments, 1).await
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

async fn concurrently<T>(work: impl IntoIterator<Item = impl Future<Output = T>>) -> Vec<T> {
    futures::stream::iter(work).buffered(16).collect().await
}

/// A third party's schema, from `UPSTREAM_SCHEMAS`. The project holds none of them.
fn upstream(file: &str) -> String {
    format!("{}/{file}", std::env::var("UPSTREAM_SCHEMAS").expect("UPSTREAM_SCHEMAS names the folder"))
}

/// Nodes belong to no namespace, so tests that need some take turns on the shared cluster and begin with none.
async fn own_the_nodes(rig: &Rig) -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::const_new(());
    let turn = TURN.lock().await;
    rig.api.cluster.write(http::Method::DELETE, "/api/v1/nodes", &json!({})).await.unwrap();
    turn
}

async fn node(rig: &Rig, name: &str, mut rest: Value) -> Object {
    rest["apiVersion"] = "v1".into();
    rest["kind"] = "Node".into();
    rest["metadata"]["name"] = name.into();
    rig.api.create(rest).await
}

fn install_gateway_crds(rig: &Rig) {
    let folder = std::env::var("GATEWAY_API_CRDS").expect("GATEWAY_API_CRDS names the folder");
    let files = std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    let documents = files.flat_map(|file| wakeline_settings::read_yaml(&file).unwrap());
    let items = Vec::from_iter(documents.filter(|document| document["kind"] == "CustomResourceDefinition"));
    let list = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": items});
    rig.plane.kubectl(&["create", "-f", rig.folder.write("gateway.json", list.to_string()).to_str().unwrap()], "");
    rig.plane.kubectl(&["wait", "--for=condition=Established", "crd", "--all"], "");
}
