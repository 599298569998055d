use std::{collections::BTreeSet, fs, path::PathBuf};

use cloudevents::AttributesReader;
use serde_json::{Value, json};
use wakeline_schemas::{DecodeError, Envelope, Event, Object, Plan, Subject, json_schema};

const WEB: &str = "k8s.prod.apps.deployment.shop.web";

fn deployment() -> Object {
    let metadata = json!({"name": "web", "namespace": "shop", "uid": "u1", "resourceVersion": "7"});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata}).into()
}

/// The subject and JSON of one event of a type.
fn sample(event_type: &str) -> (Subject, Value) {
    let (family, last) = event_type.strip_prefix("io.wakeline.").unwrap().split_once('.').unwrap();
    let target = json!({"group": "apps", "kind": "Deployment", "namespace": "shop", "name": "web", "uid": "u1"});
    let cause = json!({"sequence": 3, "subject": format!("{WEB}.created")});
    let patch = json!([{"op": "replace", "path": "/spec/replicas", "value": 2, "old": null}]);
    let resource = json!({"group": "", "version": "v1", "kind": "Pod", "plural": "pods", "singular": "pod",
        "shortNames": ["po"], "categories": [], "namespaced": true});
    let (topic, data) = match (family, last) {
        ("k8s", _) => (WEB, json!({"object": deployment(), "patch": patch, "redacted": ["/a"]})),
        ("fn", _) => (
            "fn.prod.f.apps.deployment.shop.web",
            json!({"function": "f", "target": target, "reason": "So.", "sequence": 3, "cause": cause,
                "actions": [{"verb": "delete", "propagation": "Background"}]}),
        ),
        ("openstack", _) => (
            "openstack.demo.compute.server.p.s",
            json!({"service": "compute", "resource": "server", "object": {"id": "s", "project_id": "p"}, "patch": patch,
                "notification": {"eventType": "instance.update", "requestId": "req-1"}}),
        ),
        ("audit", _) => (
            "audit.prod.apps.deployments.shop.web._",
            json!({"auditId": "a", "user": "ann", "groups": [], "sourceIPs": ["127.0.0.1"], "userAgent": "kubectl",
                "group": "apps", "resource": "deployments", "namespace": "shop", "name": "web", "code": 200,
                "receivedAt": "2026-01-02T03:04:05Z"}),
        ),
        ("plugin", _) => (
            "plugin.prod.n1.CSIPlugin.ebs_csi_aws_com",
            json!({"node": "n1", "type": "CSIPlugin", "name": "ebs.csi.aws.com", "identified": true,
                "versions": ["1.0.0"],
                "endpoint": "/csi.sock", "socket": "/reg.sock", "socketId": "1", "state": "answering",
                "since": "2026-01-02T03:04:05Z", "restarts": 0}),
        ),
        (_, "synced") => ("sys.prod.bridge.pods", json!({"resource": resource, "filters": [], "objects": 1})),
        (_, "padding") => ("sys.prod.bridge._", json!({"upTo": 3})),
        (_, "due") => ("sys.prod.f._", json!({"at": "2026-01-02T03:04:05Z"})),
        (_, "resync") => ("sys.prod.f._", json!({"settings": "ab", "reason": "So."})),
        (_, "retry") => ("sys.prod.f._", json!({"target": target, "cause": cause})),
        _ => ("sys.prod.bridge.pods", json!({"to": "2026-01-02T03:04:05Z", "reason": "So."})),
    };
    let subject: Subject = format!("{topic}.{last}").parse().unwrap();
    let mut envelope = Envelope::new(&subject, "id".into(), "2026-01-02T03:04:05.5Z".parse().unwrap(), data);
    if family == "k8s" {
        envelope = envelope.about_state(&deployment());
    }
    if family == "openstack" {
        envelope = envelope.about(&wakeline_schemas::cloud_reference("server", "p", "s"), Some("s"));
    }
    (subject, serde_json::to_value(envelope).unwrap())
}

fn decode(subject: &Subject, event: &Value) -> Result<Event, DecodeError> {
    Event::decode(1, subject.clone(), event.to_string().as_bytes())
}

#[test]
fn attributes_are_as_documented() {
    let (_, mut event) = sample("io.wakeline.k8s.updated");
    event.as_object_mut().unwrap().remove("data");
    let expected = json!({
        "specversion": "1.0", "id": "id", "time": "2026-01-02T03:04:05.5Z", "datacontenttype": "application/json",
        "type": "io.wakeline.k8s.updated", "source": "/wakeline/k8s/prod",
        "subject": "apps.deployment.shop.web", "partitionkey": "apps.deployment.shop.web",
        "dataschema": "https://wakeline.io/schemas/v1/io.wakeline.k8s.updated.json",
        "cluster": "prod", "apigroup": "apps", "kind": "Deployment", "namespace": "shop", "name": "web",
        "uid": "u1", "resourceversion": "7",
    });
    assert_eq!(event, expected);
}

#[test]
fn each_type_round_trips_matches_its_schema_and_reads_alike_in_the_cloudevents_sdk() {
    let mut schemas = json_schema::all();
    let (_, envelope_schema) = schemas.remove(0);
    for (event_type, schema) in schemas {
        let (subject, event) = sample(&event_type);
        assert_eq!(serde_json::to_value(decode(&subject, &event).unwrap().envelope).unwrap(), event);
        assert_eq!(event["dataschema"], schema["$id"]);
        jsonschema::validate(&envelope_schema, &event).unwrap();
        jsonschema::validate(&schema, &event["data"]).unwrap();
        assert!(!jsonschema::is_valid(&schema, &json!({})), "{event_type} accepts anything");

        let theirs: cloudevents::Event = serde_json::from_value(event.clone()).unwrap();
        assert_eq!(theirs.ty(), event_type);
        let again = serde_json::to_value(theirs).unwrap();
        assert_eq!(decode(&subject, &again), decode(&subject, &event));
    }
}

#[test]
fn an_event_that_does_not_fit_its_subject_is_unfit() {
    let (subject, event) = sample("io.wakeline.k8s.deleted");
    for attribute in ["specversion", "type", "source", "subject", "partitionkey", "cluster", "kind", "name"] {
        let mut forged = event.clone();
        forged[attribute] = "other".into();
        assert_eq!(decode(&subject, &forged), Err(DecodeError::Mismatch(attribute)));
    }
    let mut forged = event;
    forged["name"] = "db".into();
    forged["data"]["object"]["metadata"]["name"] = "db".into();
    assert_eq!(decode(&subject, &forged), Err(DecodeError::Mismatch("data")));
    assert!(matches!(Event::decode(1, subject, b"{oops"), Err(DecodeError::Malformed { .. })));
}

#[test]
fn an_event_with_a_dataref_and_no_data_names_its_object() {
    for event_type in ["io.wakeline.k8s.created", "io.wakeline.openstack.created"] {
        let (subject, mut event) = sample(event_type);
        let data = event.as_object_mut().unwrap().remove("data").unwrap();
        assert_eq!(decode(&subject, &event), Err(DecodeError::Mismatch("data")));
        event["dataref"] = "nats-object:bodies/a".into();
        event["apiversion"] = data["object"]["apiVersion"].as_str().unwrap_or("-").into();
        jsonschema::validate(&json_schema::all()[0].1, &event).unwrap();
        let mut read = decode(&subject, &event).unwrap();
        assert_eq!(json!(read.data)["object"], data["object"]);
        read.restore_data(data.to_string().as_bytes()).unwrap();
        assert_eq!((json!(read.data), read.outgoing().dataref), (data, None));
    }
}

#[test]
fn an_attribute_has_no_character_that_cloudevents_forbids() {
    let name = "a%\n\u{85}\u{fdd0}\u{ffff}\u{1fffe}é";
    let object = Object::from(json!({"apiVersion": "v1", "kind": "Role", "metadata": {"name": name}}));
    let subject = wakeline_schemas::Topic::object("prod", &object.reference()).subject("created");
    let envelope = Envelope::new(&subject, "id".into(), Default::default(), json!({"object": object}));
    let mut event = json!(envelope.about_state(&object));
    assert_eq!(event["name"], "a%25%0A%C2%85%EF%B7%90%EF%BF%BF%F0%9F%BF%BEé");
    decode(&subject, &event).unwrap();
    // Format 1 may have the noncharacters as they are.
    event["name"] = "a%25%0A%C2%85\u{fdd0}\u{ffff}\u{1fffe}é".into();
    decode(&subject, &event).unwrap();
}

#[test]
fn what_a_later_release_adds_is_ignored() {
    let (subject, mut event) = sample("io.wakeline.k8s.created");
    event["later"] = "x".into();
    event["data"]["later"] = json!([1]);
    assert!(decode(&subject, &event).is_ok());
    assert_eq!(decode(&subject.topic.subject("renamed"), &event), Err(DecodeError::Unknown));
}

#[test]
#[expect(clippy::disallowed_methods, reason = "it compares files")]
fn the_checked_in_schemas_are_current() {
    let folder = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("json");
    let mut expected = BTreeSet::from(["settings.json".to_owned()]);
    for (name, schema) in json_schema::all().into_iter().chain([("plan".to_owned(), json_schema::of::<Plan>("plan"))]) {
        let file = folder.join(format!("{name}.json"));
        if std::env::var_os("UPDATE_GENERATED").is_some() {
            fs::write(&file, format!("{schema:#}\n")).unwrap();
        }
        let stored: Value = serde_json::from_str(&fs::read_to_string(&file).unwrap_or("null".into())).unwrap();
        assert_eq!(stored, schema, "{name} has drifted: run the tests with UPDATE_GENERATED=1");
        expected.insert(format!("{name}.json"));
    }
    let found = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    assert_eq!(found.collect::<BTreeSet<_>>(), expected);
}
