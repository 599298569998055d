//! The log stays within NATS's storage by default, and a NATS that is full all the same is named, with the remedy.

use serde_json::{Value, json};
use wakeline_lab::{
    ControlPlane, Nats, Process, Rig, chart::Rendered, free_port, http_get, refuse_file_writes, run, until,
};

use crate::{BRIDGE, CONFIG_MAPS, WATCH_CONFIG_MAPS, concurrently, on_one_and_three_servers, summary};

const STORAGE: i64 = 64 << 20;

async fn small_rig(servers: usize) -> Rig {
    let rig = Rig::with(ControlPlane::shared(), Nats::with_storage(servers, STORAGE)).await;
    rig.configure(WATCH_CONFIG_MAPS);
    rig
}

async fn stream(rig: &Rig) -> async_nats::jetstream::stream::Info {
    rig.jetstream.get_stream("WAKELINE").await.unwrap().cached_info().clone()
}

async fn probed_bridge(rig: &Rig) -> (Process, u16) {
    let port = free_port();
    let bridge = rig.spawn(rig.command(BRIDGE).args(["--listen", &format!("127.0.0.1:{port}")]));
    rig.synced("configmaps").await;
    (bridge, port)
}

async fn is_reported(rig: &Rig, bridge: &Process, port: u16, remedy: &str) {
    wakeline_lab::eventually("status names the remedy", async || {
        let output = rig.try_cli(&["status"]).await;
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        if said.contains(remedy) && !said.contains("watching") { Ok(()) } else { Err(said) }
    })
    .await;
    bridge.says(remedy).await;
    assert!(!bridge.output().contains("permissions"), "{}", bridge.output());
    until("the metric and the probe say so", async || {
        http_get(port, "/metrics").unwrap().1.contains("wakeline_log_writes_blocked 1")
            && http_get(port, "/readyz").unwrap().0 == 503
    })
    .await;
}

async fn has_recovered(rig: &Rig, port: u16) {
    assert_eq!(summary(&rig.wait_for(1, CONFIG_MAPS).await), ["created meanwhile"]);
    until("it is ready", async || http_get(port, "/readyz").unwrap().0 == 200).await;
}

async fn by_default_the_oldest_events_go_before_nats_is_full(servers: usize) {
    let rig = small_rig(servers).await;
    let resting = rig.config_map("resting", "").await;
    let _bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    let bound = stream(&rig).await.config.max_bytes;
    assert!((STORAGE * 4 / 10..=STORAGE / 2).contains(&bound), "{bound}");
    assert!(rig.cli(&["init"]).await.contains("stream WAKELINE: unchanged"));

    for _ in 0..80 {
        let publish = async || rig.jetstream.publish("wakeline.other", vec![0; 1_000_000].into()).await?.await;
        wakeline_lab::eventually("NATS takes the write", publish).await;
    }
    assert!(stream(&rig).await.state.first_sequence > 40);
    let kept = rig.wait_for(1, "k8s.lab.core.configmap.*.resting.*").await;
    assert_eq!(kept[0]["uid"], resting.uid());
}

async fn a_server_at_its_storage_limit_is_named_and_nothing_is_lost(servers: usize) {
    let rig = small_rig(servers).await;
    let (bridge, port) = probed_bridge(&rig).await;
    rig.nats.fill(&rig.jetstream).await;
    rig.config_map("meanwhile", "").await;
    is_reported(&rig, &bridge, port, "`max_file_store`").await;
    rig.nats.make_room(&rig.jetstream).await;
    has_recovered(&rig, port).await;
}

on_one_and_three_servers!(
    by_default_the_oldest_events_go_before_nats_is_full,
    a_server_at_its_storage_limit_is_named_and_nothing_is_lost
);

#[tokio::test]
async fn a_full_disk_is_named_and_nothing_is_lost() {
    let mut rig = small_rig(1).await;
    let (bridge, port) = probed_bridge(&rig).await;
    refuse_file_writes(rig.nats.process(0).unwrap().id());
    rig.config_map("meanwhile", "").await;
    is_reported(&rig, &bridge, port, "make room and restart nats-server").await;
    // The chart's liveness probe relies on this.
    assert_ne!(http_get(rig.nats.monitor_ports().next().unwrap(), "/healthz").unwrap().0, 200);
    rig.nats.kill(0);
    rig.nats.start_stopped();
    has_recovered(&rig, port).await;
}

#[tokio::test]
async fn up_restarts_its_own_server_once_the_disk_has_room() {
    let rig = Rig::new(1).await;
    rig.configure(WATCH_CONFIG_MAPS);
    let up = rig.spawn(rig.local_command().arg("up"));
    up.says("watching configmaps").await;
    refuse_file_writes(up.child_named("nats-server"));
    rig.config_map("meanwhile", "").await;
    until("the event is stored", async || {
        run(rig.local_command().args(["events", "cm"])).is_ok_and(|events| events.contains("meanwhile"))
    })
    .await;
    assert!(up.output().contains("restarting it"));
}

#[tokio::test]
async fn an_unbounded_log_gets_its_bound_without_losing_an_event() {
    let rig = small_rig(1).await;
    let init = async |settings: &str| {
        rig.configure(&format!("{WATCH_CONFIG_MAPS}[log]\n{settings}"));
        rig.cli(&["init"]).await
    };
    init("max_bytes = 'unlimited'").await;
    assert!(rig.cli(&["status"]).await.contains("with no bound"));
    let publish = async |_| rig.jetstream.publish("wakeline.other", vec![0; 1_000_000].into()).await?.await;
    assert!(concurrently((0..45).map(publish)).await.iter().all(Result::is_ok));
    assert!(init("").await.contains("from no limit to"));
    let bounded = stream(&rig).await;
    assert!(bounded.state.messages == 45 && (1..STORAGE * 8 / 10).contains(&bounded.config.max_bytes), "{bounded:?}");
    assert!(init("").await.contains("unchanged"));
}

#[test]
fn the_charts_server_takes_its_limit_from_the_volume_and_not_from_the_free_space() {
    let limit = |nats: Value| {
        let rendered = Rendered::new(&[], json!({"nats": nats})).unwrap();
        let config = rendered.find("ConfigMap", "w-nats").text("/data/nats.conf").unwrap();
        let line = config.lines().find_map(|line| line.strip_prefix("jetstream: ")).unwrap();
        serde_json::from_str::<Value>(line).unwrap()["max_file_store"].take()
    };
    assert_eq!(limit(json!({})), json!(9_u64 << 30));
    assert_eq!(limit(json!({"storage": {"size": "1.5T"}})), json!(1_350_000_000_000_u64));
    assert_eq!(limit(json!({"storage": {"size": "500Mi"}})), json!(450 << 20));
    assert_eq!(limit(json!({"jetstream": {"max_file_store": "1G"}})), "1G");
}
