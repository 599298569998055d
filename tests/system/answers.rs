//! What is not known is said or left out, never guessed.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use wakeline_lab::{Process, Rig, free_port, synthetic, unique, until};
use wakeline_schemas::{AuditData, Envelope, Object, Subject, Topic};

use crate::{BRIDGE, CONFIG_MAPS, WATCH_CONFIG_MAPS, assert_chains, json_lines, notes, refused, sorted};

fn now() -> String {
    Timestamp::now().to_string()
}

/// The names that `at` marks as unknown, and those that it does not.
async fn unknown_and_known(rig: &Rig, arguments: &[&str]) -> [String; 2] {
    let objects = json_lines(&rig.cli(&[&["at"], arguments, &["-o", "json"]].concat()).await);
    [true, false].map(|wanted| {
        let objects = objects.iter().cloned().map(Object::from);
        let found = objects.filter(|object| object.annotation("wakeline.io/unknown-since").is_some() == wanted);
        sorted(found.map(|object| object.name().to_owned()).collect()).join(" ")
    })
}

struct Page {
    port: u16,
    _server: Process,
}

impl Page {
    async fn open(rig: &Rig, arguments: &[&str]) -> Self {
        let port = free_port();
        let server =
            rig.spawn(rig.command("wakeline").args(["ui", "--listen", &format!("127.0.0.1:{port}")]).args(arguments));
        server.says("The timeline is at").await;
        let page = Self { port, _server: server };
        until("the page has read the log", async || page.ask("events").await["isLoading"] == false).await;
        page
    }

    async fn ask(&self, path: &str) -> Value {
        let client = wakeline_service::http::client(&Default::default(), Duration::from_secs(60)).unwrap();
        client.get(format!("http://127.0.0.1:{}/api/{path}", self.port)).send().await.unwrap().json().await.unwrap()
    }
}

async fn store(rig: &Rig, subject: &Subject, event: Value) {
    rig.jetstream.publish(format!("wakeline.{subject}"), event.to_string().into()).await.unwrap().await.unwrap();
}

/// Stores an event of the ConfigMap `shop/<name>`. `data` may add to the object.
async fn store_change(rig: &Rig, name: &str, action: &str, time: Timestamp, mut data: Value) {
    let metadata = json!({"name": name, "namespace": "shop", "uid": name, "creationTimestamp": "2020-01-01T00:00:00Z"});
    json_patch::merge(&mut data, &json!({"object": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}}));
    let object = Object::from(data["object"].clone());
    let subject = Topic::object("lab", &object.reference()).subject(action);
    store(rig, &subject, json!(Envelope::new(&subject, unique("id"), time, data).about_state(&object))).await;
}

/// A log that knows ConfigMaps, and has no bridge.
async fn rig_without_a_bridge() -> Rig {
    let rig = Rig::new(1).await;
    rig.cli(&["init"]).await;
    synthetic::fill(&rig.jetstream, 0..1).await;
    rig
}

#[tokio::test]
async fn objects_that_are_no_longer_followed_are_unknown_and_not_living() {
    let rig = Rig::new(1).await;
    let group = format!("{}.example.com", unique("g"));
    let definition = rig.api.define(&group, "Gadget", &["v1"]).await;
    rig.create(&format!("{group}/v1"), "Gadget", "gadget", json!({})).await;
    rig.create("v1", "LimitRange", "a-limit", json!({"spec": {"limits": []}})).await;
    rig.config_map("kept", "").await;
    let doomed = rig.config_map("doomed", "").await;
    let watch = |kinds: &[&str]| {
        let rules = kinds.iter().map(|kind| format!("{{ resource = '{kind}', namespaces = ['NAMESPACE'] }}"));
        rig.configure(&format!("[bridge]\nwatch = [{}]", rules.collect::<Vec<_>>().join(", ")));
    };
    watch(&["cm", "limits", &format!("*.{group}")]);
    let bridge = rig.start(BRIDGE);
    for resource in ["configmaps", "limitranges", "gadgets"] {
        bridge.says(&format!("watching {resource}")).await;
    }
    let all = "a-limit doomed gadget kept";
    let before = now();
    assert!(bridge.terminate().await.success());
    assert_eq!(unknown_and_known(&rig, &["now"]).await, [all, ""]);
    assert_eq!(unknown_and_known(&rig, &[&before]).await, ["", all]);

    rig.api.delete(&doomed).await;
    rig.api.delete(&definition).await;
    until("the CRD has gone", async || rig.api.get(&definition).await.is_none()).await;
    let away = now();
    watch(&["cm", &format!("*.{group}")]);
    let bridge = rig.start(BRIDGE);
    let said = rig.wait_for(2, "sys.lab.bridge.*.unwatched").await;
    rig.wait_for(1, "k8s.lab.core.configmap.*.doomed.deleted").await;
    assert!(said[0].reason().contains("any more") && said[1].reason().contains("no longer serves"), "{said:?}");
    until("the ConfigMaps are followed", async || {
        unknown_and_known(&rig, &["now"]).await == ["a-limit gadget", "kept"]
    })
    .await;
    assert_eq!(unknown_and_known(&rig, &[&away]).await, ["a-limit doomed gadget", "kept"]);
    assert!(rig.cli(&["at", "now", "gadgets"]).await.contains("unknown since"));
    let difference = rig.cli(&["diff", &before, "now"]).await;
    assert!(
        difference.contains("unknown  gadget/gadget") && difference.ends_with("1 removed, 2 unknown.\n"),
        "{difference}"
    );
    let history = rig.cli(&["history", "gadget/gadget"]).await;
    assert!(
        history.lines().last().unwrap().contains("  unknown  ") && history.contains("no longer serves"),
        "{history}"
    );
    let page = Page::open(&rig, &[]).await;
    let story = async |object: String| page.ask(&format!("objects/k8s.lab.{object}/history")).await["unknown"].clone();
    assert!(story(format!("core.limitrange.{}.a-limit", rig.namespace)).await.is_string());
    assert!(story(format!("core.configmap.{}.kept", rig.namespace)).await.is_null());

    let [whole, part] = ["whole.jsonl", "part.jsonl"].map(|name| rig.folder.join(name).display().to_string());
    let copy = Rig::new(1).await;
    rig.cli(&["export", &whole]).await;
    rig.cli(&["export", &part, "--until", &away]).await;
    copy.cli(&["import", &whole]).await;
    assert_eq!(unknown_and_known(&rig, &["now", "--from", &whole]).await, ["a-limit gadget", "kept"]);
    assert_eq!(unknown_and_known(&rig, &["now", "--from", &part]).await, [all, ""]);
    assert_eq!(unknown_and_known(&copy, &["now"]).await, ["a-limit gadget", "kept"]);
    assert_eq!(unknown_and_known(&copy, &[&before, "limits"]).await, ["", "a-limit"]);

    assert!(bridge.terminate().await.success());
    watch(&["cm", "limits"]);
    let _bridge = rig.start(BRIDGE);
    until("both are followed again", async || unknown_and_known(&rig, &["now"]).await == ["gadget", "a-limit kept"])
        .await;
    assert_eq!(rig.events("sys.lab.bridge.*.unwatched").await.len(), 2);
}

#[tokio::test]
async fn a_forbidden_namespace_is_unknown_and_a_filter_neither_adds_nor_removes() {
    let rig = Rig::new(1).await;
    let user = unique("bridge");
    let other = rig.api.namespace().await;
    let labelled = |name: &str, namespace: &str| {
        let metadata = json!({"name": name, "namespace": namespace, "labels": {"seen": "yes"}});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    };
    let leaving = rig.api.create(labelled("leaving", &rig.namespace)).await;
    let entering = rig.config_map("entering", "").await;
    rig.api.create(labelled("elsewhere", &other)).await;
    rig.configure(&format!(
        "[bridge]\nwatch = [{{ resource = 'cm', selector = 'seen', namespaces = ['NAMESPACE', '{other}'] }}]"
    ));
    let bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    let is_older = || Timestamp::now() > entering.created().unwrap() + SignedDuration::from_secs(1);
    until("the second of their creation is over", async || is_older()).await;
    let before = now();
    rig.api.patch(&leaving, json!({"metadata": {"labels": null}})).await;
    rig.api.patch(&entering, json!({"metadata": {"labels": {"seen": "yes"}}})).await;
    rig.wait_for(1, "k8s.lab.core.configmap.*.entering.entered").await;
    rig.wait_for(1, "k8s.lab.core.configmap.*.leaving.left").await;
    let difference = rig.cli(&["diff", &before, "now"]).await;
    assert!(difference.ends_with("0 added, 0 changed, 0 removed, 2 unknown.\n"), "{difference}");
    for question in [&["diff", &before, "now"][..], &["events", "--since", &before], &["at", "now"]] {
        let said = notes(&rig, question).await;
        assert!(
            said.contains("covers only the watched kinds (configmaps)") && said.contains("with the labels `seen`"),
            "{said}"
        );
    }
    assert!(!notes(&rig, &["events", "cm"]).await.contains("covers only"));

    assert!(bridge.terminate().await.success());
    rig.api.grant(&user, Some(&rig.namespace), &["list", "watch"], &["configmaps"]).await;
    let bridge = rig.start_with(BRIDGE, &rig.plane.kubeconfig_as(&user));
    bridge.says(&format!("watching configmaps in {}", rig.namespace)).await;
    until("one namespace is followed", async || unknown_and_known(&rig, &["now"]).await == ["elsewhere", "entering"])
        .await;
}

#[tokio::test]
async fn a_question_is_answered_for_the_kubeconfigs_cluster_or_not_at_all() {
    let prod = Rig::new(1).await;
    let staging = Rig::own_cluster().await;
    let contexts = |current: &str| {
        let mut both = json!({"apiVersion": "v1", "kind": "Config", "current-context": current, "clusters": [], "users": [], "contexts": []});
        for (name, rig) in [("prod", &prod), ("staging", &staging)] {
            let own = rig.plane.kubeconfig_value();
            let entries = [
                ("clusters", json!({"name": name, "cluster": own["clusters"][0]["cluster"]})),
                ("users", json!({"name": name, "user": own["users"][0]["user"]})),
                ("contexts", json!({"name": name, "context": {"cluster": name, "user": name}})),
            ];
            entries.into_iter().for_each(|(list, entry)| both[list].as_array_mut().unwrap().push(entry));
        }
        prod.folder.write(&format!("{current}.kubeconfig"), both.to_string()).display().to_string()
    };
    let at_prod = contexts("prod");
    let at_staging = contexts("staging");
    // With no settings, as on a laptop. Gives what is printed, or the error.
    let ask = async |kubeconfig: &str, arguments: &[&str]| {
        let mut command = prod.command("wakeline");
        command.env_remove("WAKELINE_CONFIG").env("KUBECONFIG", kubeconfig).args(arguments);
        let output = tokio::process::Command::from(command).output().await.unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    };
    let seen = async |kubeconfig: &str, flags: &[&str]| {
        let printed = ask(kubeconfig, &[flags, &["at", "now", "cm"]].concat()).await?;
        Ok::<_, String>(["in-prod", "in-staging"].into_iter().filter(|name| printed.contains(name)).collect::<String>())
    };
    for (rig, name) in [(&prod, "in-prod"), (&staging, "in-staging")] {
        rig.configure(WATCH_CONFIG_MAPS);
        rig.config_map(name, "").await;
    }
    let _bridge = prod.start(BRIDGE);
    prod.synced("configmaps").await;
    let archive = prod.folder.join("prod.jsonl").display().to_string();
    prod.cli(&["export", &archive]).await;

    for question in [
        &["at", "now", "cm"][..],
        &["at", "now", "cm", "--from", &archive],
        &["diff", "1h", "now"],
        &["events"],
        &["history", "cm/in-prod"],
        &["restore", "cm/in-prod"],
        &["tail", "--since", "1h", "--no-follow"],
        &["dead-letters", "list"],
        &["export", "-"],
        &["ui", "--listen", "127.0.0.1:0"],
    ] {
        let error = ask(&at_prod, &[&["--context", "staging"], question].concat()).await.unwrap_err();
        assert!(
            error.contains("the log has nothing of the cluster at") && error.contains("--cluster"),
            "{question:?}: {error}"
        );
    }
    assert!(seen(&at_staging, &[]).await.is_err());
    assert!(seen(&at_prod, &["--kubeconfig", &at_staging]).await.is_err());
    assert!(seen(&at_prod, &["--context", "absent"]).await.is_err());
    assert!(seen(&at_prod, &["--kubeconfig", "/nonexistent"]).await.is_err());
    let logged_out = |rig: &Rig| {
        let plugin =
            json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "false", "interactiveMode": "Never"});
        let cluster = rig.plane.kubeconfig_value()["clusters"][0]["cluster"].clone();
        let kubeconfig = wakeline_lab::kubeconfig(cluster, json!({"exec": plugin}));
        rig.folder.write("logged-out", kubeconfig.to_string()).display().to_string()
    };
    assert!(seen(&logged_out(&staging), &[]).await.is_err());
    assert_eq!(seen(&logged_out(&prod), &[]).await.unwrap(), "in-prod");
    assert!(seen(&at_staging, &["--config", &prod.settings_file().display().to_string()]).await.is_err());
    for (kubeconfig, flags) in [
        (&*at_prod, &[][..]),
        (&at_staging, &["--context", "prod"]),
        (&at_staging, &["--cluster", "lab"]),
        ("/nonexistent", &[]),
    ] {
        assert_eq!(seen(kubeconfig, flags).await.unwrap(), "in-prod", "{flags:?}");
    }
    assert!(ask(&at_staging, &["at", "now", "--from", &archive]).await.unwrap().contains("in-prod"));
    assert!(ask(&at_staging, &["at", "now", "--all-clusters"]).await.unwrap().contains("in-prod"));

    let _second = staging.spawn(staging.command(BRIDGE).args(["--cluster", "stage", "--nats-url", &prod.nats.url()]));
    prod.wait_for(1, "sys.stage.bridge.configmaps.synced").await;
    assert_eq!(seen(&at_prod, &["--context", "staging"]).await.unwrap(), "in-staging");
    assert!(seen(&at_prod, &["--context", "staging", "--cluster", "lab"]).await.is_err());
    let rows = Page::open(&prod, &["--kubeconfig", &at_staging]).await.ask("events").await["rows"].to_string();
    assert!(rows.contains("in-staging") && !rows.contains("in-prod"), "{rows}");
    staging.plane.stop_api_server();
    assert_eq!(seen(&at_staging, &[]).await.unwrap(), "in-staging");
}

#[tokio::test]
async fn list_items_are_matched_by_their_key() {
    let rig = Rig::new(1).await;
    rig.configure("[bridge]\nwatch = [{ resource = 'deploy', namespaces = ['NAMESPACE'] }]");
    let spec = |containers: Value| {
        let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": containers}});
        json!({"spec": {"selector": {"matchLabels": {"app": "web"}}, "template": template}})
    };
    let web =
        rig.create("apps/v1", "Deployment", "web", spec(json!([{"name": "app", "image": "podinfo:6.14.2"}]))).await;
    let _bridge = rig.start(BRIDGE);
    rig.synced("deployments_apps").await;
    let before = now();
    rig.api
        .patch(
            &web,
            spec(json!([{"name": "proxy", "image": "envoy:1.30"}, {"name": "app", "image": "podinfo:6.15.0"}])),
        )
        .await;
    let update = rig.wait_for(1, "k8s.lab.apps.deployment.*.web.updated").await.remove(0);
    assert_chains(&rig.events("k8s.>").await);
    let bumped = json!({"op": "replace", "path": "/spec/template/spec/containers/1/image", "old": "podinfo:6.14.2", "value": "podinfo:6.15.0"});
    assert!(update["data"]["patch"].as_array().unwrap().contains(&bumped), "{}", update["data"]["patch"]);
    let difference = rig.cli(&["diff", &before, "now"]).await;
    assert!(difference.contains("- spec.template.spec.containers[app].image: \"podinfo:6.14.2\""), "{difference}");
}

#[tokio::test]
async fn stored_changes_are_shown_as_what_they_were() {
    let rig = rig_without_a_bridge().await;
    let start = Timestamp::now() - SignedDuration::from_secs(30);
    let time = |seconds: i64| start + SignedDuration::from_secs(seconds);
    let replace =
        |path: &str, old: &str, value: &str| json!({"op": "replace", "path": path, "old": old, "value": value});
    let version = || replace("/metadata/resourceVersion", "1", "2");
    let [first, second] = ["1", "2"].map(|version| json!({"resourceVersion": version}));
    let old = json!({"name": "app", "image": "podinfo:1"});
    let app = json!({"name": "app", "image": "podinfo:2"});
    let by_position = json!([version(), replace("/items/0/image", "podinfo:1", "envoy"), replace("/items/0/name", "app", "proxy"),
        {"op": "add", "path": "/items/1", "value": app}]);
    let secret = |metadata: &Value| json!({"metadata": metadata, "data": {"password": "", "user": ""}});
    let redacted = json!(["/data/password", "/data/user"]);
    let lives = [
        (
            "sidecar",
            json!({"object": {"metadata": first, "items": [old]}}),
            json!({"object": {"metadata": second, "items": [{"name": "proxy", "image": "envoy"}, app]}, "patch": by_position}),
        ),
        (
            "rotated",
            json!({"object": secret(&first), "redacted": redacted}),
            json!({"object": secret(&second), "redacted": redacted, "patch": [replace("/data/user", "", ""), version(), replace("/data/password", "", "")]}),
        ),
        (
            "unsaid",
            json!({"object": secret(&first), "redacted": redacted}),
            json!({"object": secret(&second), "redacted": redacted, "patch": [version()]}),
        ),
        (
            "narrowed",
            json!({"object": {"metadata": first, "data": {"a": "b"}}}),
            json!({"object": {"metadata": second}, "omitted": ["/data"], "patch": [version()]}),
        ),
    ];
    for (name, listed, updated) in lives {
        store_change(&rig, name, "listed", time(0), listed).await;
        store_change(&rig, name, "updated", time(2), updated).await;
    }
    let earlier = time(1).to_string();
    let later = time(3).to_string();
    let mut history = String::new();
    for name in ["sidecar", "rotated", "unsaid", "narrowed"] {
        history += &rig.cli(&["history", &format!("cm/{name}")]).await;
    }
    let page = Page::open(&rig, &[]).await;
    let rows = page.ask("events?action=updated").await["rows"].clone();
    let details: Vec<&str> = rows.as_array().unwrap().iter().map(|row| row["detail"].as_str().unwrap()).collect();
    for printed in [
        history,
        rig.cli(&["diff", &earlier, &later, "--no-status"]).await,
        rig.cli(&["events"]).await,
        rig.cli(&["tail", "--since", "1h", "--no-follow"]).await,
        details.join("\n"),
    ] {
        for wanted in [
            "items[app].image: \"podinfo:1\"",
            "data.password: a redacted value changed",
            "redacted values may differ",
            "fields that the log omits",
        ] {
            assert!(printed.contains(wanted), "{wanted}: {printed}");
        }
        assert!(["→ \"envoy", "\"\"", "data.user", "data.a"].iter().all(|wrong| !printed.contains(wrong)), "{printed}");
    }
    let found = json_lines(&rig.cli(&["diff", &earlier, &later, "cm/rotated", "-o", "json"]).await);
    assert_eq!(found[0]["redactedChanges"], json!(["data.password"]));

    // What stands on the page beside the line that has this text.
    let beside = async |row: usize, text: &str| {
        let lines = page.ask(&format!("events/{}", rows[row]["sequence"])).await["diff"].clone();
        let joined = |side: &Value| {
            side.as_array().map(|pieces| String::from_iter(pieces.iter().map(|piece| piece[0].as_str().unwrap())))
        };
        let line = lines
            .as_array()
            .unwrap()
            .iter()
            .find(|line| joined(&line["after"]).is_some_and(|after| after.contains(text)));
        json!(joined(&line.unwrap_or_else(|| panic!("{text}: {lines}"))["before"]))
    };
    assert_eq!([beside(3, "envoy").await, beside(3, "podinfo:2").await], [Value::Null, json!("- image: podinfo:1")]);
    assert_eq!(beside(2, "a redacted value changed").await, "  password: \"[redacted]\"");
}

#[tokio::test]
async fn a_condition_that_fails_is_an_error_and_a_missing_field_is_not() {
    let rig = rig_without_a_bridge().await;
    store_change(&rig, "a", "created", Timestamp::now(), json!({"object": {"data": {"size": "large"}}})).await;
    let error = refused(&rig, &["events", "--when", "int(object.data.size) > 1"]).await;
    assert!(error.contains("--when gave no answer for event 2 (k8s.lab.core.configmap.shop.a.created)"), "{error}");
    // The `synced` event has no object at all.
    let found = rig.cli(&["events", "--when", "object.data.size == 'large'", "-o", "json"]).await;
    assert_eq!(json_lines(&found).len(), 1);
}

#[tokio::test]
async fn no_event_has_other_data_than_its_dataref_names() {
    let rig = Rig::new(1).await;
    let copy = Rig::new(1).await;
    rig.configure(WATCH_CONFIG_MAPS);
    let value = "\u{1}".repeat(300_000);
    rig.config_map("large", &value).await;
    let _bridge = rig.start(BRIDGE);
    let stored = rig.wait_for(1, CONFIG_MAPS).await.remove(0);
    assert!(stored.get("data").is_none());
    serde_json::from_value::<cloudevents::Event>(stored.event.clone()).unwrap();
    let (bucket, name) =
        stored["dataref"].as_str().unwrap().strip_prefix("nats-object:").unwrap().split_once('/').unwrap();
    let bodies = rig.jetstream.get_object_store(bucket).await.unwrap();
    let mut body = Vec::new();
    bodies.get(name).await.unwrap().read_to_end(&mut body).await.unwrap();
    let data: Value = serde_json::from_slice(&body).unwrap();
    assert!(data["object"]["data"]["value"] == value.as_str());

    // As format 1 has it.
    let mut older = stored.event.clone();
    json_patch::merge(
        &mut older,
        &json!({"id": "older", "apiversion": null,
        "data": {"object": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": data["object"]["metadata"]}}}),
    );
    store(&rig, &stored.subject["wakeline.".len()..].parse().unwrap(), older).await;
    let given_out = async |rig: &Rig, question: &[&str]| {
        let mut events = json_lines(&rig.cli(question).await);
        events.retain(|event| event["name"] == "large");
        assert_eq!(events.len(), 2, "{question:?}");
        events
    };
    let events = ["events", "-o", "json"];
    for question in [&events[..], &["tail", "--since", "1h", "--no-follow", "-o", "json"], &["export", "-"]] {
        assert!(
            given_out(&rig, question).await.iter().all(|event| event["data"] == data && event.get("dataref").is_none())
        );
    }

    rig.jetstream.get_stream(format!("OBJ_{bucket}")).await.unwrap().purge().await.unwrap();
    let lines = given_out(&rig, &["export", "-"]).await;
    assert!(lines.iter().all(|line| line.get("data").is_none() && line["dataref"] == stored["dataref"]));
    let archive = rig.folder.join("a.jsonl").display().to_string();
    rig.cli(&["export", &archive]).await;
    copy.cli(&["import", &archive]).await;
    assert!(copy.events(CONFIG_MAPS).await.iter().all(|event| event.get("data").is_none()));
    for event in [given_out(&rig, &events).await, given_out(&copy, &events).await].concat() {
        let object = &event["data"]["object"];
        let omitted = &event["data"]["omitted"];
        assert!(event.get("dataref").is_none() && *omitted == json!(["/"]) && object["apiVersion"] == "v1", "{event}");
    }
}

#[tokio::test]
async fn a_user_is_named_only_where_no_other_fits_as_well() {
    let rig = rig_without_a_bridge().await;
    let start = Timestamp::now() - SignedDuration::from_secs(200);
    let time = |millis: i64| start + SignedDuration::from_millis(millis);
    let write = async |name: &str, verb: &str, user: &str, millis: i64| {
        let namespace = Some("shop".into());
        let name = Some(name.into());
        let resource = "configmaps".into();
        let data = AuditData {
            user: user.into(),
            resource,
            namespace,
            name,
            code: 200,
            received_at: time(millis - 5),
            ..Default::default()
        };
        let subject = data.topic("lab").subject(verb);
        let mut event = Envelope::new(&subject, unique("id"), time(millis), data);
        event.name = event.data.name.clone();
        store(&rig, &subject, json!(event)).await;
    };
    let update = async |name: &str, millis: i64| {
        let data = json!({"object": {"data": {"n": millis}}, "patch": [{"op": "replace", "path": "/data/n", "old": 0, "value": millis}]});
        store_change(&rig, name, "updated", time(millis), data).await;
    };
    let robot = "system:serviceaccount:shop:robot";
    // Ann's request changed nothing, which its record does not say.
    write("idle", "patch", "ann", 0).await;
    write("idle", "patch", "bob", 300).await;
    update("idle", 310).await;
    write("busy", "patch", "ann", 400).await;
    write("busy", "patch", robot, 500).await;
    update("busy", 410).await;
    update("busy", 510).await;
    // The kubelet's request ends the grace, and moves the deadline to its own time.
    write("slow", "delete", "ann", 1000).await;
    write("slow", "delete", "system:node:n1", 21_000).await;
    let ending = json!({"deletionTimestamp": time(21_000), "deletionGracePeriodSeconds": 0});
    store_change(&rig, "slow", "deleted", time(21_010), json!({"object": {"metadata": ending}})).await;

    let users = async |question: &[&str]| {
        let mut events = json_lines(&rig.cli(&[question, &["-o", "json"]].concat()).await);
        events.retain(|event| event["kind"] == "ConfigMap");
        let user =
            |event: &Value| ["name", "authid", "authtype"].map(|name| event[name].as_str().unwrap_or("-")).join(" ");
        events.iter().map(user).collect::<Vec<_>>()
    };
    let wanted = ["idle - -", "busy ann user", &format!("busy {robot} service_account"), "slow ann user"];
    assert_eq!(users(&["events"]).await, wanted);
    assert_eq!(users(&["events", "cm/busy", "--since", &time(450).to_string()]).await, wanted[2..3]);
    assert_eq!(users(&["history", "cm/busy"]).await, wanted[1..3]);
    assert!(rig.cli(&["history", "cm/idle"]).await.contains("by ann or bob (one of them)"));
}
