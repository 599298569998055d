//! Promises 1 and 2: every change once and in order, or exactly the differences and a `gap`.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::StreamExt;
use serde_json::json;
use wakeline_lab::{Api, ControlPlane, Fault, Logged, Proxy, Relay, Rig, eventually, until};
use wakeline_schemas::Object;

use crate::{BRIDGE, CONFIG_MAPS, WATCH_CONFIG_MAPS, apply_patch, assert_chains, concurrently, sorted, summary};

const GAPS: &str = "sys.lab.bridge.configmaps.gap";
const CHECKPOINT: &str = "checkpoint.lab.configmaps._";

crate::on_one_and_three_servers!(
    an_outage_of_300_changes_gives_exactly_300_events_with_the_watch_intact_and_expired,
    a_nats_restart_during_writes_loses_and_repeats_nothing,
    a_list_that_fails_halfway_infers_no_deletion,
    a_watch_that_goes_silent_is_replaced,
    a_frozen_leader_that_wakes_after_a_takeover_stores_nothing_twice,
    a_crash_during_writes_loses_and_repeats_nothing,
);

async fn watching(rig: Rig) -> Rig {
    rig.configure(WATCH_CONFIG_MAPS);
    rig
}

/// Makes a change and waits for its event. Whatever the bridge had to say before is stored by then.
async fn flush(rig: &Rig, marker: &str) -> Vec<Logged> {
    rig.config_map(marker, "").await;
    rig.wait_for(1, &format!("k8s.lab.core.configmap.*.{marker}.*")).await;
    let mut events = rig.events(CONFIG_MAPS).await;
    events.retain(|event| !event.name().starts_with("marker"));
    events
}

/// Updates the first 100 of `objects`, deletes the next 100, and creates 100.
async fn make_300_changes(rig: &Rig, objects: &[Object], round: &str, mark: &str) -> Vec<String> {
    let api = &rig.api;
    let patch = json!({"data": {"value": round}});
    concurrently(objects[..100].iter().map(|object| api.patch(object, patch.clone()))).await;
    concurrently(objects[100..200].iter().map(|object| api.delete(object))).await;
    let created = concurrently((0..100).map(async |n| rig.config_map(&format!("{round}-{n}"), "").await)).await;
    let changes = [("updated", &objects[..100]), ("deleted", &objects[100..200]), ("created", &created)];
    let lines = changes
        .iter()
        .flat_map(|(action, objects)| objects.iter().map(move |o| format!("{action}{mark} {}", o.name())));
    sorted(lines.collect())
}

async fn an_outage_of_300_changes_gives_exactly_300_events_with_the_watch_intact_and_expired(servers: usize) {
    let rig = watching(Rig::on(Arc::new(ControlPlane::start()), servers).await).await;
    let objects = concurrently((0..500).map(async |n| rig.config_map(&format!("old-{n}"), "").await)).await;
    rig.cli(&["init"]).await;
    // With a window this short, it cannot be JetStream's deduplication that prevents repeats.
    let mut config = rig.jetstream.get_stream("WAKELINE").await.unwrap().cached_info().config.clone();
    config.duplicate_window = Duration::from_millis(100);
    rig.jetstream.update_stream(config).await.unwrap();

    let bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    let state = rig.jetstream.get_key_value("WAKELINE_state").await.unwrap();
    let first_checkpoint =
        eventually("a checkpoint is saved", async || state.get(CHECKPOINT).await.ok().flatten().ok_or(())).await;
    assert!(rig.wait_for(500, CONFIG_MAPS).await.iter().all(|event| event.action() == "listed"));

    drop(bridge);
    let expected = make_300_changes(&rig, &objects, "intact", "").await;
    let bridge = rig.start(BRIDGE);
    rig.wait_for(800, CONFIG_MAPS).await;
    assert_eq!(sorted(summary(&flush(&rig, "marker-1").await[500..])), expected);
    assert_eq!(rig.events("sys.lab.bridge.configmaps.resumed").await[0].reason(), "The bridge restarted.");

    // From the oldest checkpoint the server sends all 300 again, long after the window.
    assert!(bridge.terminate().await.success());
    state.put(CHECKPOINT, first_checkpoint).await.unwrap();
    let bridge = rig.start(BRIDGE);
    assert_eq!(flush(&rig, "marker-2").await.len(), 800);
    assert!(rig.events(GAPS).await.is_empty());

    drop(bridge);
    let expected = make_300_changes(&rig, &objects[200..], "expired", "?").await;
    rig.plane.stop_api_server();
    rig.plane.start_api_server();
    let _bridge = rig.start(BRIDGE);
    assert_eq!(rig.wait_for(1, GAPS).await[0].reason(), "The watch expired.");
    let events = flush(&rig, "marker-3").await;
    assert_eq!(sorted(summary(&events[800..])), expected);
    assert_chains(&events);
}

/// Keeps changing a few objects, and deleting and re-creating them, and remembers each change.
struct Writer {
    stop: Arc<AtomicBool>,
    thread: std::thread::JoinHandle<Vec<String>>,
}

impl Writer {
    fn start(rig: &Rig) -> Self {
        let stop = Arc::<AtomicBool>::default();
        let kubeconfig = rig.plane.kubeconfig();
        let namespace = rig.namespace.clone();
        let stopped = stop.clone();
        // On a thread of its own, so that it goes on while the test waits for a server.
        let thread = std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                let api = Api::connect(&kubeconfig).await;
                concurrently((0..6).map(|n| Self::write(&api, &namespace, format!("busy-{n}"), &stopped)))
                    .await
                    .concat()
            })
        });
        Self { stop, thread }
    }

    async fn write(api: &Api, namespace: &str, name: String, stop: &AtomicBool) -> Vec<String> {
        let mut made = Vec::new();
        while !stop.load(Ordering::Relaxed) && made.len() < 2_000 {
            let metadata = json!({"name": name, "namespace": namespace});
            let object = api.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})).await;
            made.push(format!("created {name} {}", object.uid()));
            for step in 0..5 {
                tokio::time::sleep(Duration::from_millis(60)).await;
                let updated = api.patch(&object, json!({"data": {"step": step.to_string()}})).await;
                made.push(format!("updated {name} {}", updated.resource_version()));
            }
            api.delete(&object).await;
            made.push(format!("deleted {name} {}", object.uid()));
        }
        made
    }

    /// Stops, and checks that the log holds just these changes, each object's in order.
    async fn check(self, rig: &Rig) {
        self.stop.store(true, Ordering::Relaxed);
        let made = self.thread.join().unwrap();
        rig.wait_for(made.len(), CONFIG_MAPS).await;
        let mut events = flush(rig, "marker").await;
        assert_chains(&events);
        events.sort_by_key(|event| event.name().to_owned());
        let line = |event: &Logged| {
            let detail = &event[if event.action() == "updated" { "resourceversion" } else { "uid" }];
            format!("{} {} {}", event.action(), event.name(), detail.as_str().unwrap())
        };
        assert_eq!(events.iter().map(line).collect::<Vec<_>>(), made);
        assert!(rig.events(GAPS).await.is_empty());
    }
}

async fn more_events(rig: &Rig) {
    let before = rig.events(CONFIG_MAPS).await.len();
    rig.wait_for(before + 50, CONFIG_MAPS).await;
}

async fn a_nats_restart_during_writes_loses_and_repeats_nothing(servers: usize) {
    let mut rig = watching(Rig::new(servers).await).await;
    let _bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    let writer = Writer::start(&rig);
    more_events(&rig).await;
    rig.nats.stop().await;
    // Longer than the lease lives.
    tokio::time::sleep(Duration::from_secs(7)).await;
    rig.nats.start_stopped();
    more_events(&rig).await;
    let leader = eventually("the stream has a leader", async || rig.jetstream.get_stream("WAKELINE").await).await;
    let leader = leader.cached_info().cluster.as_ref().and_then(|cluster| cluster.leader.as_ref()?[1..].parse().ok());
    rig.nats.kill(leader.unwrap_or(0));
    tokio::time::sleep(Duration::from_millis(500)).await;
    rig.nats.start_stopped();
    more_events(&rig).await;
    writer.check(&rig).await;
    assert!(rig.wait_for(1, "sys.lab.bridge.configmaps.resumed").await[0].reason().contains("stored late"));
}

async fn a_crash_during_writes_loses_and_repeats_nothing(servers: usize) {
    let rig = watching(Rig::new(servers).await).await;
    let first = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    let writer = Writer::start(&rig);
    let second = rig.start(BRIDGE);
    more_events(&rig).await;
    drop(first);
    second.says("the bridge is active").await;
    let third = rig.start(BRIDGE);
    more_events(&rig).await;
    assert!(second.terminate().await.success());
    third.says("the bridge is active").await;
    more_events(&rig).await;
    writer.check(&rig).await;
}

async fn a_frozen_leader_that_wakes_after_a_takeover_stores_nothing_twice(servers: usize) {
    let rig = watching(Rig::new(servers).await).await;
    let leader = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    let writer = Writer::start(&rig);
    let standby = rig.start(BRIDGE);
    standby.says("standing by").await;
    more_events(&rig).await;
    leader.freeze();
    standby.says("the bridge is active").await;
    more_events(&rig).await;
    leader.thaw();
    leader.says("another replica has taken over").await;
    more_events(&rig).await;
    writer.check(&rig).await;
}

/// The lease only narrows the race. Here it is taken away altogether, and the fence alone must hold.
async fn two_active_bridges_store_each_change_once(servers: usize) {
    let rig = watching(Rig::new(servers).await).await;
    let first = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    let writer = Writer::start(&rig);
    let second = rig.start(BRIDGE);
    second.says("standing by").await;
    let leases = rig.jetstream.get_stream("KV_WAKELINE_leases").await.unwrap();
    let both_active = async {
        loop {
            leases.purge().await.unwrap();
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let racing = async {
        second.says("the bridge is active").await;
        more_events(&rig).await;
        more_events(&rig).await;
    };
    tokio::select! { () = both_active => (), () = racing => () }
    writer.check(&rig).await;
    assert!(first.output().contains("the bridge is active"));
}
crate::on_one_and_three_servers!(two_active_bridges_store_each_change_once);

async fn a_list_that_fails_halfway_infers_no_deletion(servers: usize) {
    let rig = watching(Rig::new(servers).await).await;
    let objects = concurrently((0..60).map(async |n| rig.config_map(&format!("c-{n}"), "").await)).await;
    let proxy = Proxy::start(&rig.plane.kubeconfig()).await;
    let bridge = rig.start_with(BRIDGE, &proxy.kubeconfig());
    rig.synced("configmaps").await;
    assert!(bridge.terminate().await.success());

    rig.api.delete(&objects[7]).await;
    let is_later_page = |request: &str| request.contains("continue=") && !request.ends_with("continue=");
    proxy.inject(move |request| {
        let expired = request.contains("watch=true").then_some(Fault::Status(410));
        expired.or(is_later_page(request).then_some(Fault::Status(500)))
    });
    let before = proxy.requests().len();
    let _bridge = rig.start_with(BRIDGE, &proxy.kubeconfig());
    until("three lists have failed", async || {
        proxy.requests()[before..].iter().filter(|r| is_later_page(r)).count() >= 3
    })
    .await;
    assert_eq!(rig.events(CONFIG_MAPS).await.len(), 60);

    let (arrivals, asked) = std::sync::mpsc::channel();
    proxy.inject(move |request| {
        is_later_page(request).then(|| arrivals.send(jiff::Timestamp::now()));
        None
    });
    let gap = rig.wait_for(1, GAPS).await.remove(0);
    // A step can be folded into a list until the server answers, so the gap must reach that far.
    assert!(gap["data"]["to"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() > asked.try_recv().unwrap());
    assert_eq!(summary(&flush(&rig, "marker").await[60..]), ["deleted? c-7"]);
}

async fn a_watch_that_goes_silent_is_replaced(servers: usize) {
    let rig = Rig::new(servers).await;
    rig.configure(&format!("{WATCH_CONFIG_MAPS}watch_timeout = '2s'"));
    let proxy = Proxy::start(&rig.plane.kubeconfig()).await;
    proxy.inject(|request| request.contains("watch=true").then_some(Fault::Silence));
    let bridge = rig.start_with(BRIDGE, &proxy.kubeconfig());
    until("it watches", async || proxy.requests().iter().any(|request| request.contains("watch=true"))).await;
    proxy.heal();
    let object = rig.config_map("unheard", "").await;
    rig.api.delete(&object).await;

    bridge.says("the watch went silent").await;
    assert_eq!(summary(&rig.wait_for(2, CONFIG_MAPS).await), ["created unheard", "deleted unheard"]);
    assert!(rig.events(GAPS).await.is_empty());
}

#[tokio::test]
async fn a_name_reused_during_a_gap_is_a_deletion_and_then_a_creation() {
    let rig = watching(Rig::new(1).await).await;
    let old = rig.config_map("reused", "old").await;
    rig.config_map("unchanged", "").await;
    let bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    bridge.terminate().await;
    rig.api.delete(&old).await;
    let new = rig.config_map("reused", "new").await;
    rig.jetstream.delete_key_value("WAKELINE_state").await.unwrap();

    let _bridge = rig.start(BRIDGE);
    assert_eq!(rig.wait_for(1, GAPS).await[0].reason(), "The checkpoint was lost.");
    let events = flush(&rig, "marker").await;
    assert_eq!(summary(&events[2..]), ["deleted? reused", "created? reused"]);
    assert_eq!((&events[2]["uid"], &events[3]["uid"]), (&json!(old.uid()), &json!(new.uid())));
}

#[tokio::test]
async fn a_live_object_outlives_retention_and_an_overtaken_bridge_says_gap() {
    let rig = Rig::alone().await;
    rig.configure(&format!("{WATCH_CONFIG_MAPS}[log]\nretention = '6s'"));
    let object = rig.config_map("quiet", "1").await;
    let bridge = rig.start(BRIDGE);
    let first = rig.wait_for(1, CONFIG_MAPS).await.remove(0);
    let kept = eventually("the first event has expired", async || {
        let events = rig.events(CONFIG_MAPS).await;
        if events[0].sequence > first.sequence { Ok(events) } else { Err(events) }
    })
    .await;
    assert!(
        kept.iter()
            .all(|event| event.action() == "listed" && event["data"] == first["data"] && event["id"] != first["id"])
    );
    assert!(!rig.events("sys.lab.bridge.configmaps.synced").await.is_empty());
    rig.api.patch(&object, json!({"data": {"value": "2"}})).await;
    let updated = rig.wait_for(1, "k8s.lab.core.configmap.*.*.updated").await;
    assert_eq!(
        updated[0]["data"]["patch"][0],
        json!({"op": "replace", "path": "/data/value", "value": "2", "old": "1"})
    );
    assert!(rig.events(GAPS).await.is_empty());

    bridge.terminate().await;
    until("everything has expired", async || rig.events(">").await.is_empty()).await;
    let _bridge = rig.start(BRIDGE);
    assert!(rig.wait_for(1, GAPS).await[0].reason().contains("dropped events"));
    assert_eq!(summary(&rig.events(CONFIG_MAPS).await[..1]), ["listed quiet"]);
}

#[tokio::test]
async fn an_object_whose_event_expires_while_the_watch_fails_is_listed_again_and_not_created() {
    let rig = Rig::alone().await;
    rig.configure(&format!("{WATCH_CONFIG_MAPS}[log]\nretention = '4s'"));
    rig.config_map("quiet", "").await;
    let proxy = Proxy::start(&rig.plane.kubeconfig()).await;
    proxy.fail_watches();
    let _bridge = rig.start_with(BRIDGE, &proxy.kubeconfig());
    rig.wait_for(1, CONFIG_MAPS).await;
    until("its event has expired", async || rig.events(CONFIG_MAPS).await.is_empty()).await;
    proxy.expire_watches();
    assert_eq!(rig.wait_for(1, GAPS).await[0].reason(), "The watch expired.");
    assert_eq!(summary(&rig.events(CONFIG_MAPS).await[..1]), ["listed quiet"]);
}

#[tokio::test]
async fn a_gap_in_the_middle_of_a_replay_begins_before_the_changes_that_it_hides() {
    let rig = watching(Rig::alone().await).await;
    let bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    assert!(bridge.terminate().await.success());
    rig.config_map("replayed", "").await;
    let before_the_next = jiff::Timestamp::now();
    // The bridge cannot tell that this later write is none of its business.
    rig.create("v1", "Secret", "next", json!({})).await;
    let bridge = rig.start(BRIDGE);
    rig.wait_for(1, CONFIG_MAPS).await;
    assert!(bridge.terminate().await.success());

    let proxy = Proxy::start(&rig.plane.kubeconfig()).await;
    proxy.expire_watches();
    let _bridge = rig.start_with(BRIDGE, &proxy.kubeconfig());
    let gap = rig.wait_for(1, GAPS).await.remove(0);
    assert!(
        gap["data"]["from"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() < before_the_next,
        "{}",
        gap.event
    );
}

#[tokio::test]
async fn a_live_object_outlives_max_bytes() {
    let rig = Rig::new(1).await;
    rig.configure(&format!("{WATCH_CONFIG_MAPS}[log]\nmax_bytes = '400KiB'\nretention = '20s'"));
    rig.config_map("quiet", "").await;
    let busy = rig.config_map("busy", "").await;
    let _bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    rig.api.patch(&busy, json!({"data": {"ballast": "x".repeat(20_000)}})).await;
    for step in 0..40 {
        rig.api.patch(&busy, json!({"data": {"value": step.to_string()}})).await;
        tokio::time::sleep(Duration::from_millis(250)).await;
        assert!(!rig.events("k8s.lab.core.configmap.*.quiet.listed").await.is_empty());
    }
    assert!(rig.events(">").await[0].sequence > 20);
    assert!(rig.events(GAPS).await.is_empty());
}

#[tokio::test]
async fn a_deleted_stream_is_made_anew_and_filled() {
    let rig = watching(Rig::new(1).await).await;
    rig.config_map("kept", "").await;
    let _bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    let state = rig.jetstream.get_key_value("WAKELINE_state").await.unwrap();
    until("a checkpoint is saved", async || state.get(CHECKPOINT).await.unwrap().is_some()).await;
    rig.jetstream.delete_stream("WAKELINE").await.unwrap();
    assert!(rig.wait_for(1, GAPS).await[0].reason().contains("stream was deleted"));
    assert_eq!(summary(&flush(&rig, "marker").await), ["listed kept"]);
}

#[tokio::test]
async fn the_chain_checker_catches_a_dropped_doubled_or_swapped_event() {
    let rig = watching(Rig::new(1).await).await;
    let _bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    let object = rig.config_map("a", "").await;
    for key in ["one", "two", "three"] {
        rig.api.patch(&object, json!({"data": {key: ""}})).await;
    }
    let events = rig.wait_for(4, CONFIG_MAPS).await;
    let check = |order: &[usize]| {
        wakeline_lab::check_chains(&order.iter().map(|n| events[*n].clone()).collect::<Vec<_>>(), apply_patch)
    };
    assert_eq!(check(&[0, 1, 2, 3]), Ok(()));
    assert!(check(&[0, 1, 3]).is_err() && check(&[0, 1, 1, 2]).is_err() && check(&[0, 2, 1, 3]).is_err());
}

/// Scripts wait for as long as the stored health does not say that their resources are watched.
#[tokio::test]
async fn the_health_that_a_former_leader_stores_late_is_replaced() {
    let rig = Rig::new(1).await;
    rig.configure(WATCH_CONFIG_MAPS);
    let relay = Relay::to(rig.nats.port());
    relay.stall_at(r#""state":"syncing""#);
    let first = rig.spawn(rig.command(BRIDGE).env("WAKELINE_NATS__URL", format!("127.0.0.1:{}", relay.port)));
    until("its health is on its way", async || relay.is_stalled()).await;
    drop(first);
    let _second = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    let bucket = rig.jetstream.get_key_value("WAKELINE_state").await.unwrap();
    let is_syncing = |health: &[u8]| String::from_utf8_lossy(health).contains("syncing");
    let all_is_watched = async || bucket.get("sources.lab").await.unwrap().is_some_and(|health| !is_syncing(&health));
    until("the second has stored its health", all_is_watched).await;

    let writes = bucket.watch("sources.lab").await.unwrap();
    relay.stall(false);
    let lands = writes.any(|write| std::future::ready(is_syncing(&write.unwrap().value)));
    assert_eq!(tokio::time::timeout(Duration::from_secs(60), lands).await, Ok(true), "the late write lands");
    until("the second has stored its health again", all_is_watched).await;
}
