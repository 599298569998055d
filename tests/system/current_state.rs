//! The snapshot of live objects: with the log's tail it always equals the whole log, whatever has happened to it.

use std::collections::BTreeMap;

use async_nats::{HeaderMap, jetstream};
use futures::TryStreamExt;
use serde_json::json;
use wakeline_bus::{
    current::KeyFilters,
    log::{Log, Start},
};
use wakeline_lab::{Nats, Rig, apps, eventually, synthetic, until};
use wakeline_schemas::{Envelope, Topic};

use crate::{
    BRIDGE, CLEANERS_TURN, CONFIG_MAPS, WATCH_CONFIG_MAPS,
    cleaner::{assert_exist, declared},
};

pub const MANIFEST: &str = "checkpoint.lab._.snapshot.manifest";

/// The sequence of each live object's last event, found by reading every message.
async fn by_the_whole_log(log: &Log, filters: &KeyFilters) -> BTreeMap<String, u64> {
    let mut live = BTreeMap::new();
    let mut cursor = log.cursor(filters.subjects("lab"), Start::First);
    while let Some(message) = cursor.next_stored().await.unwrap() {
        let Ok(event) = message.decode() else { continue };
        match event.present_object() {
            Some(_) => live.insert(event.topic().key.clone(), event.sequence),
            None => live.remove(&event.topic().key),
        };
    }
    live
}

/// Says whether the snapshot was used.
pub async fn assert_equals_the_whole_log(log: &Log, filters: &KeyFilters, case: &str) -> bool {
    let objects = log.live_objects("lab", filters).await.unwrap();
    let found: BTreeMap<_, _> = objects.iter().map(|object| (object.key.to_owned(), object.sequence)).collect();
    assert_eq!(found.len(), objects.count(), "{case}");
    assert_eq!(found, by_the_whole_log(log, filters).await, "{case}, {filters:?}");
    let events: Vec<_> = log.last_events("lab", &objects).try_collect().await.unwrap();
    assert_eq!(events.len(), found.len(), "{case}");
    assert!(events.iter().all(|event| found[&event.topic().key] == event.sequence), "{case}");
    objects.used_snapshot
}

/// Overwrites the first page of either slot.
pub async fn damage_pages(log: &Log, cuts_short: bool) -> wakeline_bus::log::Result<()> {
    for slot in 0..2 {
        let key = format!("checkpoint.lab._.snapshot.{slot}-0");
        let page = log.state_bucket().peek::<String>(&key).await?.filter(|_| cuts_short);
        let page = page.map(|page| page.split_inclusive('\n').skip(1).collect::<String>());
        log.state_bucket().put(&key, &page, None).await?;
    }
    Ok(())
}

async fn store_a_change(jetstream: &jetstream::Context, random: &mut fastrand::Rng) {
    // Some names and namespaces begin with others.
    let namespace = ["a", "a-b", "ab"][random.usize(..3)];
    let mut object = json!(synthetic::config_map(&format!("n{}", random.u8(..12)), namespace, random.u64(1..999)));
    object["kind"] = ["ConfigMap", "Config", "Secret"][random.usize(..3)].into();
    let object: wakeline_schemas::Object = object.into();
    let action = ["created", "listed", "deleted", "left"][random.usize(..4)];
    let subject = Topic::object("lab", &object.reference()).subject(action);
    let event = Envelope::new(&subject, random.u64(..).to_string(), jiff::Timestamp::now(), json!({"object": object}));
    let mut payload = json!(event.about_state(&object)).to_string();
    let mut headers = HeaderMap::new();
    match random.u8(..10) {
        0 => payload = "no event".to_owned(),
        // As an import stores it.
        1 => {}
        _ => {
            headers.insert("Wakeline-Uid", object.uid());
            headers.insert("Wakeline-Version", object.resource_version());
        }
    }
    let publish = async || {
        jetstream
            .publish_with_headers(format!("wakeline.{subject}"), headers.clone(), payload.clone().into())
            .await?
            .await
    };
    eventually("NATS takes writes", publish).await;
}

#[tokio::test]
async fn the_snapshot_and_the_tail_equal_the_whole_log_whatever_happens_to_either() {
    let mut nats = Nats::start(1);
    let log = nats.log().await;
    log.create_missing().await.unwrap();
    let jetstream = jetstream::new(log.client().clone());
    let mut random = fastrand::Rng::with_seed(13);
    let filters = ["*.*.*.*", "core.config.*.*", "core.configmap.a.*", "core.*.ab.*", "core.secret.a-b.n1"];
    let mut uses = 0;
    for step in 0..120 {
        let stream = jetstream.get_stream("WAKELINE").await.unwrap();
        let state = &stream.cached_info().state;
        let harm = if step % 40 == 39 { 0 } else { random.u8(1..16) };
        match harm {
            0 => {
                let copy = nats.copy_log(&jetstream).await;
                for _ in 0..20 {
                    store_a_change(&jetstream, &mut random).await;
                }
                log.save_snapshot("lab").await.unwrap();
                nats.lose_events_since(&copy);
                // They take the lost sequence numbers.
                for _ in 0..25 {
                    store_a_change(&jetstream, &mut random).await;
                }
            }
            1 => drop(log.state_bucket().put(MANIFEST, &"junk", None).await.unwrap()),
            2 => damage_pages(&log, random.bool()).await.unwrap(),
            3 => drop(
                stream
                    .purge()
                    .sequence(random.u64(state.first_sequence..=state.last_sequence + 1).max(2))
                    .await
                    .unwrap(),
            ),
            4 => drop(stream.purge().filter("wakeline.k8s.lab.core.configmap.a.>").await.unwrap()),
            5..=9 => log.save_snapshot("lab").await.unwrap(),
            _ => {}
        }
        for _ in 0..random.u8(..15) {
            store_a_change(&jetstream, &mut random).await;
        }
        for filter in [filters[0], filters[random.usize(1..filters.len())]] {
            let filters = KeyFilters::new([filter.to_owned()]);
            uses += u32::from(assert_equals_the_whole_log(&log, &filters, &format!("step {step}, harm {harm}")).await);
        }
    }
    assert!((60..220).contains(&uses), "both ways of reading are tested: {uses} of 240 used the snapshot");
}

#[tokio::test]
async fn a_log_without_a_snapshot_gets_one_and_a_damaged_one_is_replaced() {
    let rig = Rig::new(1).await;
    rig.configure(WATCH_CONFIG_MAPS);
    rig.cli(&["init"]).await;
    synthetic::fill_with_deletions(&rig.jetstream, 20_000).await;
    let [kept, gone] = [rig.config_map("kept", "1").await, rig.config_map("gone", "1").await];
    let log = rig.nats.log().await;
    let has_snapshot = async || log.live_objects("lab", &KeyFilters::all()).await.unwrap().used_snapshot;
    let bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    until("the bridge has saved a snapshot", has_snapshot).await;
    assert!(bridge.terminate().await.success());

    // A restart from the snapshot repeats nothing, and knows the objects.
    let own = CONFIG_MAPS.replace('>', &format!("{}.>", rig.namespace));
    let before = rig.events(&own).await.len();
    rig.api.delete(&gone).await;
    rig.api.patch(&kept, json!({"data": {"value": "2"}})).await;
    let bridge = rig.start(BRIDGE);
    let events = rig.wait_for(before + 2, &own).await;
    let mut new: Vec<_> = events[before..].iter().map(|event| (event.name(), event.action())).collect();
    new.sort_unstable();
    assert_eq!(new, [("gone", "deleted"), ("kept", "updated")]);
    assert!(bridge.terminate().await.success());

    // On a slow machine the bridge saved its snapshot before it had stored an object, and that one has no page.
    log.save_snapshot("lab").await.unwrap();
    damage_pages(&log, true).await.unwrap();
    assert!(!has_snapshot().await);
    let _bridge = rig.start(BRIDGE);
    until("the bridge has replaced the snapshot", has_snapshot).await;
    assert!(assert_equals_the_whole_log(&log, &KeyFilters::all(), "at the end").await);
    assert_eq!(rig.events(&own).await.len(), before + 2);
}

#[tokio::test]
async fn last_events_are_fetched_whether_they_lie_close_together_or_far_apart() {
    let rig = Rig::new(1).await;
    rig.cli(&["init"]).await;
    let log = rig.nats.log().await;
    let mut random = fastrand::Rng::with_seed(5);
    for namespace in ["first", "second"] {
        synthetic::fill_with_versions(&rig.jetstream, namespace, 400, 0..1).await;
        // Leaves holes in that run.
        synthetic::fill_with_versions(&rig.jetstream, namespace, 30, 1..4).await;
        for _ in 0..60 {
            store_a_change(&rig.jetstream, &mut random).await;
        }
    }
    for filter in ["*.*.*.*", "core.configmap.second.*"] {
        assert_equals_the_whole_log(&log, &KeyFilters::new([filter.to_owned()]), filter).await;
    }

    // What expires between the two reads is left out.
    let objects = log.live_objects("lab", &KeyFilters::new(["core.configmap.first.*".to_owned()])).await.unwrap();
    rig.jetstream.get_stream("WAKELINE").await.unwrap().purge().sequence(101).await.unwrap();
    let events: Vec<_> = log.last_events("lab", &objects).try_collect().await.unwrap();
    assert_eq!(events.len(), 330);
}

#[tokio::test]
async fn a_function_starts_from_its_saved_index_and_still_sees_what_changed_while_it_was_off() {
    let _turn = CLEANERS_TURN.lock().await;
    let rig = Rig::new(1).await;
    rig.configure("[bridge]\nwatch = []\n[functions.cascade-cleaner]\ngrace = '1s'");
    rig.cli(&["init"]).await;
    let _bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    synthetic::fill_with_versions(&rig.jetstream, "others", 1200, 0..1).await;
    let app = async |name: &str| {
        let objects = [apps::deployment(&rig, name, 0).await, declared(&rig, name, &format!("deploy/{name}")).await];
        for object in &objects {
            rig.wait_for(1, &format!("k8s.lab.{}.*", object.reference().key())).await;
        }
        objects
    };
    let log = rig.nats.log().await;
    let key = |part: &str| {
        format!("budget.lab_cascade-cleaner._.index.{}.{part}", wakeline_schemas::token::digest("declared"))
    };
    let revision = async || log.state_bucket().get::<()>(&key("manifest")).await.unwrap().revision;
    let clean_up = async |apps: &[&[wakeline_schemas::Object; 2]]| {
        let cleaner = rig.start("wakeline-cascade-cleaner");
        for [owner, dependent] in apps {
            rig.api.delete(owner).await;
            until("the dependent has gone", async || rig.api.get(dependent).await.is_none()).await;
        }
        rig.idle("lab_cascade-cleaner").await;
        until("the index is saved", async || revision().await > 0).await;
        assert!(cleaner.terminate().await.success());
    };
    let [first, saved, changed, last] =
        [app("first").await, app("saved").await, app("changed").await, app("last").await];
    clean_up(&[&first]).await;
    let before = revision().await;

    let new = app("new").await;
    let moved = declared(&rig, "moved", "deploy/changed").await;
    rig.api.patch(&changed[1], json!({"metadata": {"annotations": {"wakeline.io/delete-with": "deploy/last"}}})).await;
    clean_up(&[&saved, &new, &[changed[0].clone(), moved]]).await;
    assert_exist(&rig, &changed[1..]).await;
    assert_eq!(revision().await, before, "it read all objects again");

    log.state_bucket().put(&key("0"), &"", None).await.unwrap();
    clean_up(&[&last]).await;
    assert!(rig.api.get(&changed[1]).await.is_none());
    assert!(revision().await > before);
}
