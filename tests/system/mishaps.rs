//! What goes wrong around Wakeline now and then. Each time it recovers by itself, or says what is wrong, and not too often.

use std::{process::Command, sync::Arc, time::Duration};

use async_nats::jetstream::stream::DiscardPolicy;
use serde_json::json;
use wakeline_lab::{ControlPlane, Fault, Folder, Nats, Process, Proxy, Rig, run, until};

use crate::{BRIDGE, CONFIG_MAPS, WATCH_CONFIG_MAPS, assert_chains, concurrently, sorted, summary};

const GAPS: &str = "sys.lab.bridge.configmaps.gap";

async fn bridged(rig: &Rig, settings: &str) -> Process {
    rig.configure(&format!("{WATCH_CONFIG_MAPS}{settings}"));
    let bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    bridge
}

#[track_caller]
fn assert_terse(program: &Process) {
    assert!(program.output().lines().count() < 25, "{}", program.output());
}

#[tokio::test]
async fn a_full_stream_is_named_and_nothing_is_lost_once_it_has_room() {
    let rig = Rig::new(1).await;
    let bridge = bridged(&rig, "").await;
    let roomy = rig.jetstream.get_stream("WAKELINE").await.unwrap().cached_info().config.clone();
    let mut full = roomy.clone();
    full.discard = DiscardPolicy::New;
    full.max_messages = 5;
    rig.jetstream.update_stream(full).await.unwrap();
    concurrently((0..100).map(async |n| rig.config_map(&format!("c-{n}"), "").await)).await;
    bridge.says("maximum messages exceeded").await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    rig.jetstream.update_stream(roomy).await.unwrap();
    assert_chains(&rig.wait_for(100, CONFIG_MAPS).await);
    assert!(rig.events(GAPS).await.is_empty());
    assert_terse(&bridge);
}

#[tokio::test]
async fn deleted_buckets_are_made_anew() {
    let rig = Rig::new(1).await;
    let bridge = bridged(&rig, "").await;
    for (round, bucket) in ["KV_WAKELINE_state", "KV_WAKELINE_leases", "OBJ_WAKELINE_bodies"].into_iter().enumerate() {
        rig.jetstream.delete_stream(bucket).await.unwrap();
        rig.cli(&["events"]).await;
        rig.config_map(&format!("large-{round}"), &"\u{1}".repeat(300_000)).await;
        until(&format!("{bucket} is back"), async || rig.jetstream.get_stream(bucket).await.is_ok()).await;
        assert_eq!(rig.wait_for(round + 1, CONFIG_MAPS).await.len(), round + 1);
    }
    assert_terse(&bridge);
}

#[tokio::test]
async fn after_a_restore_of_etcd_the_log_goes_back_with_the_cluster_and_says_gap() {
    let mut rig = Rig::own_cluster().await;
    let backup = Folder::default();
    let changed = rig.config_map("changed", "old").await;
    let deleted = rig.config_map("deleted", "").await;
    let copy = |from: &std::path::Path, to: &std::path::Path| {
        std::fs::remove_dir_all(to).ok();
        run(Command::new("cp").arg("-a").args([from, to])).unwrap();
    };
    Arc::get_mut(&mut rig.plane).unwrap().with_etcd_stopped(|data| copy(data, &backup.join("etcd"))).await;
    let _bridge = bridged(&rig, "").await;
    for step in 0..200 {
        rig.api.patch(&changed, json!({"data": {"value": step.to_string()}})).await;
    }
    rig.api.delete(&deleted).await;
    rig.config_map("new", "").await;
    rig.wait_for(204, CONFIG_MAPS).await;
    Arc::get_mut(&mut rig.plane).unwrap().with_etcd_stopped(|data| copy(&backup.join("etcd"), data)).await;
    assert!(rig.wait_for(1, GAPS).await[0].reason().contains("went back in time"));
    rig.api.patch(&changed, json!({"data": {"value": "later"}})).await;
    let events = rig.wait_for(208, CONFIG_MAPS).await;
    assert_eq!(
        sorted(summary(&events[204..])),
        ["created? deleted", "deleted? new", "updated changed", "updated? changed"]
    );
}

#[tokio::test]
async fn an_api_server_that_answers_429_is_asked_ever_more_rarely() {
    let rig = Rig::new(1).await;
    rig.configure(&format!("{WATCH_CONFIG_MAPS}watch_timeout = '2s'"));
    let proxy = Proxy::start(&rig.plane.kubeconfig()).await;
    let bridge = rig.start_with(BRIDGE, &proxy.kubeconfig());
    rig.synced("configmaps").await;
    proxy.inject(|_| Some(Fault::Status(429)));
    bridge.says("429").await;
    let before = proxy.requests().len();
    rig.config_map("meanwhile", "").await;
    tokio::time::sleep(Duration::from_secs(8)).await;
    assert!(proxy.requests().len() - before < 25, "{:?}", &proxy.requests()[before..]);
    proxy.heal();
    assert_eq!(summary(&rig.wait_for(1, CONFIG_MAPS).await), ["created meanwhile"]);
    assert_terse(&bridge);
}

#[tokio::test]
async fn a_rotated_password_is_read_from_its_file() {
    let folder = Folder::default();
    let users = |password: &str| {
        folder.write(
            "users.conf",
            format!("authorization {{ users: [{{user: lab}}, {{user: w, password: {password}}}] }}"),
        )
    };
    // An included file's path is taken from the including one's folder.
    let config = format!("include \"../../../../..{}\"\nno_auth_user: lab", users("FIRST").display());
    let mut rig = Rig::with(ControlPlane::shared(), Nats::with_config(1, &config)).await;
    let bridge =
        bridged(&rig, &format!("[nats]\nuser = 'w'\npassword_file = {:?}", folder.write("password", "FIRST"))).await;
    users("SECOND");
    rig.nats.stop().await;
    rig.nats.start_stopped();
    rig.config_map("meanwhile", "").await;
    bridge.says("uthorization").await;
    folder.write("password", "SECOND\n");
    assert_eq!(summary(&rig.wait_for(1, CONFIG_MAPS).await), ["created meanwhile"]);
    assert!(!bridge.output().contains("FIRST"));
    assert_terse(&bridge);
}

#[tokio::test]
async fn a_log_smaller_than_the_live_state_says_so_and_does_not_churn() {
    let rig = Rig::new(1).await;
    concurrently((0..40).map(async |n| rig.config_map(&format!("c-{n}"), &"x".repeat(20_000)).await)).await;
    rig.configure(&format!("{WATCH_CONFIG_MAPS}[log]\nmax_bytes = '400KiB'"));
    let bridge = rig.start(BRIDGE);
    bridge.says("`log.max_bytes`").await;
    tokio::time::sleep(Duration::from_secs(8)).await;
    rig.config_map("later", "").await;
    let stored = rig.wait_for(1, "k8s.lab.core.configmap.*.later.*").await[0].sequence;
    assert!(stored < 400, "{stored} events for 41 objects");
    assert_terse(&bridge);
}

#[tokio::test]
async fn a_purged_log_gets_the_present_state_again() {
    let rig = Rig::new(1).await;
    let map = rig.config_map("resting", "EARLIER").await;
    let _bridge = bridged(&rig, "").await;
    rig.api.patch(&map, json!({"data": {"value": "now"}})).await;
    rig.wait_for(2, CONFIG_MAPS).await;
    for stream in ["WAKELINE", "OBJ_WAKELINE_bodies"] {
        rig.jetstream.get_stream(stream).await.unwrap().purge().await.unwrap();
    }
    rig.wait_for(1, GAPS).await;
    assert_eq!(rig.wait_for(1, CONFIG_MAPS).await[0]["data"]["object"]["data"]["value"], "now");
    assert!(!rig.nats.stores("EARLIER"));
}
