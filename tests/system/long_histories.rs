//! Queries skip, spool and decode ahead to keep long histories cheap, and give the same answers for it.

use async_nats::HeaderMap;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use wakeline_lab::{Rig, synthetic, unique};
use wakeline_schemas::{AuditData, Envelope, Subject, Topic};

use crate::{json_lines, refused};

/// A log that knows ConfigMaps, and has no bridge.
async fn rig() -> Rig {
    let rig = Rig::new(1).await;
    rig.cli(&["init"]).await;
    synthetic::fill(&rig.jetstream, 0..1).await;
    rig
}

/// As an import stores it, so that it counts as stored at `time`.
async fn store(rig: &Rig, subject: &Subject, time: Timestamp, payload: Value) {
    let mut headers = HeaderMap::new();
    headers.insert("Wakeline-Stored", time.to_string());
    let sent = rig.jetstream.publish_with_headers(format!("wakeline.{subject}"), headers, payload.to_string().into());
    sent.await.unwrap().await.unwrap();
}

fn change(name: &str, action: &str, version: u64, time: Timestamp) -> (Subject, Value) {
    let object = synthetic::config_map(name, "shop", version);
    let subject = Topic::object("lab", &object.reference()).subject(action);
    let event = Envelope::new(&subject, unique("id"), time, json!({"object": object})).about_state(&object);
    (subject, json!(event))
}

async fn json(rig: &Rig, arguments: &[&str]) -> Vec<Value> {
    json_lines(&rig.cli(&[arguments, &["-o", "json"]].concat()).await)
}

/// `<name>@<version>` of each object.
async fn versions_at(rig: &Rig, arguments: &[&str]) -> Vec<String> {
    let field = |object: &Value, name: &str| object["metadata"][name].as_str().unwrap().to_owned();
    let objects = json(rig, &[&["at"], arguments].concat()).await;
    objects.iter().map(|object| format!("{}@{}", field(object, "name"), field(object, "resourceVersion"))).collect()
}

#[tokio::test]
async fn history_restore_and_events_give_every_version_of_a_busy_object() {
    let rig = rig().await;
    synthetic::fill_with_versions(&rig.jetstream, "shop", 1, 0..1200).await;
    let all: Vec<String> = (0..1200).map(|version| version.to_string()).collect();
    for command in ["history", "events"] {
        let events = json(&rig, &[command, "cm/c-0", "-n", "shop"]).await;
        let versions: Vec<&str> = events.iter().map(|event| event["resourceversion"].as_str().unwrap()).collect();
        assert_eq!(versions, all, "{command}");
    }
    let text = rig.cli(&["history", "cm/c-0", "-n", "shop"]).await;
    assert_eq!(text.matches("    + data.key-0: ").count(), 1199);
    assert_eq!(json(&rig, &["restore", "cm/c-0", "-n", "shop"]).await[0]["data"]["key-0"], format!("{:080}", 1199));
}

#[tokio::test]
async fn only_a_long_history_needs_a_temporary_folder() {
    let rig = rig().await;
    synthetic::fill_with_versions(&rig.jetstream, "short", 1, 0..20).await;
    synthetic::fill_with_versions(&rig.jetstream, "long", 1, 0..300).await;
    let history = async |namespace: &str| {
        let mut command = rig.command("wakeline");
        command.env("TMPDIR", rig.folder.join("missing")).args(["history", "cm/c-0", "-n", namespace]);
        tokio::process::Command::from(command).output().await.unwrap()
    };
    assert!(history("short").await.status.success());
    let long = history("long").await;
    assert!(!long.status.success() && String::from_utf8_lossy(&long.stderr).contains("set TMPDIR"), "{long:?}");
}

#[tokio::test]
async fn history_of_a_busy_object_names_each_user_and_lists_a_write_that_changed_nothing() {
    let rig = rig().await;
    let start = Timestamp::now() - SignedDuration::from_hours(3);
    for version in 0..600 {
        let time = start + SignedDuration::from_secs(10 * version);
        let data = AuditData {
            user: format!("user-{}", version % 3),
            resource: "configmaps".into(),
            namespace: Some("shop".into()),
            name: Some("busy".into()),
            code: 200,
            received_at: time,
            ..Default::default()
        };
        let subject = data.topic("lab").subject("patch");
        let write = Envelope { name: Some("busy".into()), ..Envelope::new(&subject, unique("id"), time, data) };
        store(&rig, &subject, time, json!(write)).await;
        if version != 7 {
            let (subject, event) = change("busy", "updated", version as u64, time);
            store(&rig, &subject, time, event).await;
        }
    }
    let entries = json(&rig, &["history", "cm/busy", "-n", "shop"]).await;
    assert_eq!(entries.len(), 600);
    for (version, entry) in entries.iter().enumerate() {
        assert_eq!(entry["authid"], format!("user-{}", version % 3), "{entry}");
        assert_eq!(entry["type"], if version == 7 { "io.wakeline.audit.patch" } else { "io.wakeline.k8s.updated" });
    }
}

#[tokio::test]
async fn at_looks_behind_a_last_message_that_is_junk_or_too_late() {
    let rig = rig().await;
    let minutes_ago = |minutes| Timestamp::now() - SignedDuration::from_mins(minutes);
    let stored = minutes_ago(120);
    let events = [
        ("plain", "updated", stored),
        ("gone", "deleted", stored),
        ("late", "updated", minutes_ago(30)),
        ("late-gone", "deleted", minutes_ago(30)),
        ("ahead", "updated", minutes_ago(-30)),
        ("junk", "updated", stored),
        ("junk-gone", "updated", stored),
    ];
    for (name, action, time) in events {
        for (subject, event) in
            [change(name, "created", 1, stored), change(name, "updated", 2, stored), change(name, action, 3, time)]
        {
            store(&rig, &subject, stored, event).await;
        }
    }
    for (name, action) in [("junk", "updated"), ("junk-gone", "deleted")] {
        store(&rig, &change(name, action, 4, stored).0, stored, json!("junk")).await;
    }
    let archive = rig.folder.join("all.jsonl").display().to_string();
    rig.cli(&["export", &archive]).await;
    for source in [&[][..], &["--from", &archive]] {
        let at = async |time: &str| versions_at(&rig, &[&[time, "-n", "shop"], source].concat()).await.join(" ");
        assert_eq!(at("now").await, "ahead@2 junk@3 junk-gone@3 late@3 plain@3");
        assert_eq!(at("1h").await, "ahead@2 junk@3 junk-gone@3 late@2 late-gone@2 plain@3");
    }
    assert!(refused(&rig, &["at", "now", "cm/gone", "-n", "shop"]).await.contains("no such object at that time"));
}

#[tokio::test]
async fn at_a_moment_ago_is_right_although_hundreds_of_objects_have_changed_since() {
    let rig = rig().await;
    synthetic::fill_with_versions(&rig.jetstream, "shop", 300, 0..2).await;
    let before = Timestamp::now().to_string();
    synthetic::fill_with_versions(&rig.jetstream, "shop", 300, 2..3).await;
    for (time, version) in [(&*before, "@1"), ("now", "@2")] {
        let found = versions_at(&rig, &[time]).await;
        assert!(
            found.len() == 300 && found.iter().all(|object| object.ends_with(version)),
            "{time}: {} {found:?}",
            found.len()
        );
    }
}

#[tokio::test]
async fn at_now_among_many_dead_objects_keeps_what_has_just_gone_and_tells_of_what_left() {
    let rig = rig().await;
    synthetic::fill_with_deletions(&rig.jetstream, 12_000).await;
    let earlier = Timestamp::now() - SignedDuration::from_mins(1);
    let put = async |name: &str, action: &str, version: u64, time: Timestamp| {
        let (subject, event) = change(name, action, version, time);
        store(&rig, &subject, time, event).await;
    };
    for name in ["kept", "changed", "gone", "just-gone", "left", "back"] {
        put(name, "created", 1, earlier).await;
    }
    for (name, action) in [("gone", "deleted"), ("left", "left"), ("back", "left"), ("back", "entered")] {
        put(name, action, 2, earlier).await;
    }
    rig.nats.log().await.save_snapshot("lab").await.unwrap();
    let before = Timestamp::now().to_string();
    for (name, action) in [("changed", "updated"), ("just-gone", "deleted"), ("new", "created")] {
        put(name, action, 3, Timestamp::now()).await;
    }
    assert_eq!(versions_at(&rig, &[&before, "-n", "shop"]).await, ["back@2", "changed@1", "just-gone@1", "kept@1"]);
    assert_eq!(versions_at(&rig, &["now"]).await, ["back@2", "changed@3", "kept@1", "new@3"]);
    assert!(refused(&rig, &["at", "now", "cm/left", "-n", "shop"]).await.contains("left the watch's filter"));
}
