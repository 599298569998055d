//! The captured messages of a real cloud, through the parsers and `classify`.

use std::collections::HashMap;

use serde_json::{Value, json};
use wakeline_schemas::{CloudChange, Topic};

use super::{
    classify_change::{ResourceState, classify},
    deduplicate::{Deduplicator, Role},
    fields::Kind,
    notification::read,
    observation::{Observation, Reported},
};

const CAPTURED: &str = include_str!("../../fixtures/openstack-notifications.jsonl");

fn bodies(keep: impl Fn(&str, &str) -> bool) -> Vec<String> {
    let lines = CAPTURED.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let kept = lines.filter(|line| keep(line["exchange"].as_str().unwrap(), line["routing_key"].as_str().unwrap()));
    kept.map(|line| line["body"].as_str().unwrap().to_owned()).collect()
}

/// `at_once` is a backlog; otherwise each message is handled before the next comes.
async fn events(bodies: &[String], at_once: bool) -> Vec<ResourceState> {
    let mut messages = Deduplicator::default();
    let mut states = HashMap::<Topic, ResourceState>::new();
    let mut events = Vec::new();
    for batch in bodies.chunks(if at_once { usize::MAX } else { 1 }) {
        batch.iter().for_each(|body| messages.push(read(body.as_bytes()), ()));
        while let Some(deadline) = messages.deadline() {
            let Some((parsed, (), role)) = messages.pop() else {
                tokio::time::sleep_until(deadline).await;
                continue;
            };
            for observation in parsed.observations.iter().filter(|_| role != Role::Duplicate) {
                let event = classify(states.get(&observation.topic("c")), observation, &[]).unwrap();
                match event.0 {
                    CloudChange::Noted if role == Role::LateDuplicate => continue,
                    CloudChange::Noted => {}
                    _ => drop(states.insert(observation.topic("c"), event.clone())),
                }
                events.push(event);
            }
        }
    }
    events
}

fn life_of_first_server(events: &[ResourceState]) -> Vec<String> {
    let own = events.iter().filter(|(change, data)| *change != CloudChange::Noted && data.id().starts_with("b28203e2"));
    own.map(|(change, data)| format!("{change} {}", data.object.text("/status").unwrap())).collect()
}

#[tokio::test(start_paused = true)]
async fn each_of_novas_formats_tells_the_same_life_and_both_tell_it_once() {
    let legacy = events(&bodies(|exchange, key| exchange == "nova" && !key.starts_with("versioned")), false).await;
    let versioned = events(&bodies(|_, key| key.starts_with("versioned")), false).await;
    let life = life_of_first_server(&versioned);
    assert_eq!(
        life,
        [
            "created ACTIVE",
            "updated SHUTOFF",
            "updated ACTIVE",
            "updated VERIFY_RESIZE",
            "updated ACTIVE",
            "updated ACTIVE",
            "deleted DELETED"
        ]
    );
    assert_eq!(life_of_first_server(&legacy), life);
    assert_eq!(events(&bodies(|exchange, _| exchange == "nova"), true).await, versioned);

    // Copies that come too late to be paired add at most what the legacy format lacks.
    let late = events(&bodies(|exchange, _| exchange == "nova"), false).await;
    let count = |events: &[ResourceState], wanted| events.iter().filter(|(change, _)| *change == wanted).count();
    for change in [CloudChange::Created, CloudChange::Deleted, CloudChange::Noted] {
        assert_eq!(count(&late, change), count(&versioned, change), "{change}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_captured_message_is_understood_and_none_leaks() {
    let events = events(&bodies(|_, _| true), true).await;
    let text = json!(events.iter().map(|(_, data)| data).collect::<Vec<_>>()).to_string();
    for secret in ["gAAAAA", "connection_info", "iscsi", "dummy-pass", "Traceback", "_context"] {
        assert!(CAPTURED.contains(secret) && !text.contains(secret), "{secret}");
    }
    assert!(events.iter().all(|(_, data)| data.service != "unknown"));
    let of = |event_type: &str| {
        events.iter().find(|(_, data)| data.notification.as_ref().unwrap().event_type == event_type).unwrap()
    };
    for (event_type, wanted) in [
        ("port.create.start", "network port noted"),
        ("port.update.end", "network port updated"),
        ("floatingip.delete.end", "network floatingip deleted"),
        ("volume.create.end", "volume volume created"),
        ("volume.attach.end", "volume volume updated"),
        ("scheduler.create_volume", "volume volume failed"),
        ("compute_task.build_instances.error", "compute server failed"),
        ("image.create", "image image created"),
        ("image.send", "image image noted"),
        ("identity.project.updated", "identity project updated"),
        ("identity.authenticate", "identity login noted"),
        ("identity.application_credential.deleted", "identity application-credential deleted"),
    ] {
        let (change, data) = of(event_type);
        assert_eq!(format!("{} {} {change}", data.service, data.resource), wanted);
    }
    let (_, unscheduled) = of("compute_task.build_instances.error");
    assert!(unscheduled.fault.as_ref().unwrap().contains("no host") && !unscheduled.project().is_empty());
    assert_eq!(of("volume.attach.end").1.object["servers"], json!([of("instance.create.end").1.id()]));
}

#[test]
fn a_message_mangled_anywhere_still_gives_an_observation() {
    fn mangle(value: &mut Value, random: &mut fastrand::Rng) {
        match value {
            _ if random.u8(..12) == 0 => {
                *value = json!([null, 7, "", [[]], {"a": {}}, "a.b *\r\n>"])[random.usize(..6)].take()
            }
            Value::Object(fields) => fields.values_mut().for_each(|field| mangle(field, random)),
            Value::Array(items) => items.iter_mut().for_each(|item| mangle(item, random)),
            _ => {}
        }
    }
    let mut random = fastrand::Rng::with_seed(4);
    for body in bodies(|_, _| true).iter().cycle().take(1500) {
        let outer: Value = serde_json::from_str(body).unwrap();
        let mut message: Value = serde_json::from_str(outer["oslo.message"].as_str().unwrap()).unwrap();
        mangle(&mut message, &mut random);
        let observations = read(message.to_string().as_bytes()).observations;
        assert!(!observations.is_empty());
        for observation in observations {
            let (change, data) = classify(None, &observation, &[]).unwrap();
            assert_eq!(data.topic("c").subject(change).to_string().parse(), Ok(observation.topic("c").subject(change)));
            assert!(!json!(data).to_string().contains("gAAAAA"));
        }
    }
    for junk in [vec![0xff; 9], b"[".repeat(100_000), b" ".repeat(5 << 20)] {
        assert_eq!(read(&junk).observations[0].notification.as_ref().unwrap().event_type, "unreadable");
    }
}

#[test]
fn cinders_groups_are_resources_of_their_own_and_other_services_are_not_neutron() {
    let filed = |event_type: &str, payload: Value| {
        let body = json!({"event_type": event_type, "payload": payload}).to_string();
        let (change, data) = classify(None, &read(body.as_bytes()).observations[0], &[]).unwrap();
        format!("{} {} {} {} {} {change}", data.service, data.resource, data.project(), data.id(), data.object["name"])
    };
    for resource in ["group", "group_snapshot", "consistencygroup", "cgsnapshot"] {
        let mut payload = json!({"tenant_id": "p", "name": "n", "group_id": "parent", "consistencygroup_id": "parent"});
        payload[format!("{resource}_id")] = "id".into();
        for (step, change) in [("create.end", "created"), ("delete.end", "deleted"), ("delete.start", "noted")] {
            let wanted = format!("volume {} p id \"n\" {change}", resource.replace('_', "-"));
            assert_eq!(filed(&format!("{resource}.{step}"), payload.clone()), wanted);
        }
    }
    assert!(filed("share.create.end", json!({"share_id": "id", "project_id": "p"})).starts_with("unknown message"));
}

fn polled(fields: Value) -> Observation {
    Observation::new(Kind::new("compute", "server"), &json!("p"), &json!("id"), Reported::Found).with(&fields)
}

#[test]
fn a_notification_older_than_a_poll_changes_nothing() {
    let state = classify(None, &polled(json!({"status": "SHUTOFF"})), &[]).unwrap();
    let mut late = Observation {
        reported: Reported::Updated,
        notification: Some(Default::default()),
        ..polled(json!({"status": "ACTIVE"}))
    };
    assert_eq!(classify(Some(&state), &late, &[]).unwrap().0, CloudChange::Updated);
    late.time -= jiff::SignedDuration::from_secs(5);
    let (change, data) = classify(Some(&state), &late, &[]).unwrap();
    assert_eq!((change, data.object), (CloudChange::Noted, state.1.object));
}

#[test]
fn metadata_is_redacted_by_name_and_by_setting() {
    let metadata = json!({"db_password": "x", "Team-A": "x", "role": "web", "wakeline-pool-uid": "u"});
    let (_, data) =
        classify(None, &polled(json!({"metadata": metadata})), &["team*".into(), "wakeline*".into()]).unwrap();
    assert_eq!(
        data.object["metadata"],
        json!({"db_password": "", "Team-A": "", "role": "web", "wakeline-pool-uid": "u"})
    );
    assert_eq!(data.redacted, ["/metadata/Team-A", "/metadata/db_password"]);
}

#[test]
fn a_tag_is_filed_under_its_resources_singular() {
    for (plural, singular) in [("policies", "policy"), ("ports", "port")] {
        let body = json!({"event_type": "tag.create.end", "payload": {"obj_resource": plural, "obj_resource_id": "i"}});
        let topic = read(body.to_string().as_bytes()).observations[0].topic("c");
        assert!(topic.key.starts_with(&format!("network.{singular}.")), "{topic}");
    }
}
