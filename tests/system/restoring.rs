//! `restore` brings an app back working, or names what it could not do and fails.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use wakeline_lab::{Fault, Process, Proxy, Rig, apps, installed, unique, until};
use wakeline_schemas::Object;

use crate::{BRIDGE, notes, refused};

/// With a bridge that has listed these kinds in the rig's namespace.
async fn watching(rig: &Rig, kinds: &[&str]) -> Process {
    let entry = |kind: &&str| match *kind {
        "ns" => "'ns'".to_owned(),
        kind => format!("{{ resource = '{kind}', namespaces = ['NAMESPACE'] }}"),
    };
    rig.configure(&format!("[bridge]\nwatch = [{}]", Vec::from_iter(kinds.iter().map(entry)).join(", ")));
    let bridge = rig.start(BRIDGE);
    rig.wait_for(kinds.len(), "sys.lab.bridge.*.synced").await;
    bridge
}

async fn delete(rig: &Rig, objects: &[&Object]) {
    for object in objects {
        rig.api.delete(object).await;
        rig.wait_for(1, &format!("k8s.lab.{}.deleted", object.reference().key())).await;
    }
}

async fn deployment(rig: &Rig, metadata: Value, pod: Value) -> Object {
    let mut template = apps::template("web", "Always");
    json_patch::merge(&mut template["spec"], &pod);
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": template});
    rig.create("apps/v1", "Deployment", "web", json!({"metadata": metadata, "spec": spec})).await
}

#[track_caller]
fn assert_says(said: &str, texts: &[&str]) {
    assert!(texts.iter().all(|text| said.contains(text)), "expected {texts:#?} in:\n{said}");
}

/// Runs `wakeline` on a terminal, types `answer` when asked, and gives all that the terminal showed.
async fn on_a_terminal(rig: &Rig, arguments: &str, answer: &str) -> String {
    let wakeline = rig.command("wakeline");
    let mut script = tokio::process::Command::from(installed("script"));
    script.envs(wakeline.get_envs().filter_map(|(name, value)| Some((name, value?))));
    script.env("PROGRAM", wakeline.get_program()).env("SHELL", "/bin/sh");
    script.args(["-qec", &format!("\"$PROGRAM\" {arguments}"), "/dev/null"]);
    let mut child = script.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut screen = child.stdout.take().unwrap();
    let mut shown = Vec::new();
    while !shown.ends_with(b"(Enter skips it): ") {
        assert_ne!(screen.read_buf(&mut shown).await.unwrap(), 0, "{}", String::from_utf8_lossy(&shown));
    }
    child.stdin.as_mut().unwrap().write_all(format!("{answer}\n").as_bytes()).await.unwrap();
    screen.read_to_end(&mut shown).await.unwrap();
    let shown = String::from_utf8_lossy(&shown).into_owned();
    assert!(child.wait().await.unwrap().success(), "{shown}");
    shown
}

#[tokio::test]
async fn a_redacted_value_is_given_asked_for_or_left_out_and_never_written_blank() {
    let rig = Rig::new(1).await;
    let url = "postgres://app:hunter2@db/shop";
    let env = json!([{"name": "DB_PASSWORD", "value": "hunter2"}, {"name": "DB", "value": url}, {"name": "MODE", "value": "fast"}]);
    let web = deployment(&rig, json!({}), json!({"containers": [{"name": "app", "image": "app", "env": env}]})).await;
    let secret = rig.create("v1", "Secret", "db", json!({"stringData": {"password": "hunter2", "old": "x"}})).await;
    let _bridge = watching(&rig, &["deploy", "secrets"]).await;
    delete(&rig, &[&web, &secret]).await;

    let file = format!("DB_PASSWORD={}", rig.folder.write("password", "hunter2\r\n").display());
    let restore = ["restore", "deploy/web", "--apply", "--set-file", &file];
    assert_says(&refused(&rig, &restore).await, &["env/1/value (NAME is DB", "--set-file"]);
    assert_says(&refused(&rig, &[&restore[..], &["--set", "DB=u:[redacted]@db"]].concat()).await, &["is refused"]);
    let mistyped = refused(&rig, &[&restore[..], &["--set", "hunter2=="]].concat()).await;
    assert!(mistyped.contains("These are redacted: DB_PASSWORD, DB") && !mistyped.contains("hunter2"), "{mistyped}");
    assert_eq!(rig.api.get(&web).await, None);
    let printed = String::from_utf8(rig.try_cli(&["restore", "deploy/web"]).await.stdout).unwrap();
    assert!(
        printed.contains("value: fast") && printed.lines().all(|line| line == "---" || line.starts_with('#')),
        "{printed}"
    );
    rig.cli(&[&restore[..], &["--set", &format!("deployment/web:DB={url}")]].concat()).await;
    assert_eq!(rig.api.get(&web).await.unwrap()["spec"], web["spec"]);

    let shown = on_a_terminal(&rig, "restore secret/db --apply --omit old", "hunter2").await;
    assert!(shown.contains("created") && !shown.contains("hunter2"), "{shown}");
    assert_eq!(rig.api.get(&secret).await.unwrap()["data"], json!({"password": secret["data"]["password"]}));
}

#[tokio::test]
async fn a_service_keeps_its_address_and_ports_if_they_are_free_and_else_gets_others_with_a_note() {
    let rig = Rig::new(1).await;
    let spec = json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local",
        "ports": [{"name": "a", "port": 80}, {"name": "b", "port": 81}]});
    let free = rig.create("v1", "Service", "free", json!({"spec": spec})).await;
    let taken = rig.create("v1", "Service", "taken", json!({"spec": spec})).await;
    let _bridge = watching(&rig, &["svc"]).await;
    delete(&rig, &[&free, &taken]).await;
    let mut rival = taken["spec"].clone();
    rival["ports"] = json!([taken["spec"]["ports"][1]]);
    rig.create("v1", "Service", "rival", json!({"spec": rival})).await;

    let said = notes(&rig, &["restore", "svc/taken", "--apply"]).await;
    assert_says(&said, &["old clusterIP 10.", "old nodePort 3", "old healthCheckNodePort 3"]);
    assert_eq!(rig.api.get(&taken).await.unwrap()["spec"]["ports"][0], taken["spec"]["ports"][0]);
    rig.cli(&["restore", "svc/free", "--apply"]).await;
    assert_eq!(rig.api.get(&free).await.unwrap()["spec"], free["spec"]);
}

#[tokio::test]
async fn what_is_terminating_fails_and_later_comes_back_with_all_its_finalizers() {
    let rig = Rig::new(1).await;
    let finalizers = json!(["example.com/a", "example.com/b"]);
    let held = rig.create("v1", "ConfigMap", "held", json!({"metadata": {"finalizers": finalizers}})).await;
    let _bridge = watching(&rig, &["cm"]).await;
    rig.api.delete(&held).await;
    let restore = ["restore", "cm/held", "--cascade", "--apply"];
    assert_says(&refused(&rig, &restore).await, &["still terminating, held by example.com/a, example.com/b"]);

    for left in [json!(["example.com/b"]), json!([])] {
        rig.api.patch(&held, json!({"metadata": {"finalizers": left}})).await;
    }
    rig.wait_for(1, "k8s.lab.core.configmap.*.held.deleted").await;
    rig.cli(&restore).await;
    assert_eq!(rig.api.get(&held).await.unwrap()["metadata"]["finalizers"], finalizers);
}

#[tokio::test]
async fn a_claim_loses_what_the_cluster_set_and_a_volume_that_it_cannot_bind_is_named() {
    let rig = Rig::new(1).await;
    let name = unique("volume");
    let annotations =
        json!({"volume.kubernetes.io/selected-node": "gone", "pv.kubernetes.io/bind-completed": "yes", "team": "a"});
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "volumeName": name});
    let claim = json!({"metadata": {"annotations": annotations}, "spec": spec});
    let claim = rig.create("v1", "PersistentVolumeClaim", "data", claim).await;
    let _bridge = watching(&rig, &["pvc"]).await;
    // The lab has no controller that would take off `pvc-protection`.
    rig.api.patch(&claim, json!({"metadata": {"finalizers": []}})).await;
    delete(&rig, &[&claim]).await;

    let printed: Value = serde_json::from_str(&rig.cli(&["restore", "pvc/data", "-o", "json"]).await).unwrap();
    assert_eq!(printed["metadata"]["annotations"], json!({"team": "a"}));
    let trial = ["restore", "pvc/data", "--apply", "--dry-run"];
    assert_says(&refused(&rig, &trial).await, &[&format!("persistentvolume/{name} is needed"), "--new-volumes"]);
    assert_says(&notes(&rig, &[&trial[..], &["--new-volumes"]].concat()).await, &["a new, empty volume"]);
    let spec = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"},
        "claimRef": {"namespace": rig.namespace, "name": "data", "uid": claim.uid()}});
    rig.api
        .create(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}))
        .await;
    assert_says(&refused(&rig, &trial[..3]).await, &[&format!("kubectl patch pv {name}")]);
}

#[tokio::test]
async fn a_version_that_is_no_longer_served_names_the_one_that_is() {
    let rig = Rig::new(1).await;
    let group = format!("{}.example.com", unique("old"));
    let definition = rig.api.define(&group, "Gadget", &["v1alpha1"]).await;
    let gadget = rig.create(&format!("{group}/v1alpha1"), "Gadget", "a", json!({"spec": {"size": 1}})).await;
    let bridge = watching(&rig, &[&format!("gadgets.{group}")]).await;
    delete(&rig, &[&gadget]).await;
    drop(bridge);
    let mut versions = [definition["spec"]["versions"][0].clone(), definition["spec"]["versions"][0].clone()];
    json_patch::merge(&mut versions[0], &json!({"served": false, "storage": false}));
    versions[1]["name"] = "v1".into();
    rig.api.patch(&definition, json!({"spec": {"versions": versions}})).await;
    rig.create(&format!("{group}/v1"), "Gadget", "b", json!({})).await;
    let said = refused(&rig, &["restore", "gadget/a", "--apply"]).await;
    assert_says(&said, &[&format!("now serves it as {group}/v1.")]);
}

#[tokio::test]
async fn what_an_uninstalled_app_still_lacks_is_named_until_it_is_back() {
    let rig = Rig::new(1).await;
    let release = json!({"annotations": {"meta.helm.sh/release-name": "web"}});
    let account = rig.create("v1", "ServiceAccount", "web", json!({"metadata": release})).await;
    let service =
        rig.create("v1", "Service", "front", json!({"metadata": release, "spec": {"ports": [{"port": 80}]}})).await;
    let unrelated = apps::service(&rig, "unrelated", json!({"app": "other"})).await;
    let settings = rig.config_map("settings", "").await;
    let env = json!([{"name": "A", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "mode"}}}]);
    let volumes = json!([{"name": "a", "secret": {"secretName": "extra", "optional": true}}]);
    let pod = json!({"serviceAccountName": "web", "volumes": volumes, "containers": [{"name": "app", "image": "app", "env": env}]});
    let web = deployment(&rig, release, pod).await;
    let _bridge = watching(&rig, &["deploy", "sa", "svc"]).await;
    delete(&rig, &[&service, &unrelated, &web, &account]).await;

    let restore = ["restore", "deploy/web", "--cascade", "--apply"];
    let said = refused(&rig, &restore).await;
    let remedy = |object: &str| format!("run `wakeline restore {object} -n {} --apply`", rig.namespace);
    let lacking = [
        &remedy("serviceaccount/web"),
        &remedy("service/front"),
        "lacks the key mode",
        "is optional",
        "needs 3 objects",
    ];
    assert_says(&said, &lacking);
    assert!(rig.api.get(&web).await.is_some() && !said.contains("unrelated"), "{said}");
    rig.cli(&["restore", "serviceaccount/web", "--apply"]).await;
    rig.cli(&["restore", "service/front", "--apply"]).await;
    rig.api.patch(&settings, json!({"data": {"mode": "a"}})).await;
    rig.cli(&restore).await;
}

#[tokio::test]
async fn a_stateful_set_starts_with_empty_volumes_only_when_told() {
    let rig = Rig::alone().await;
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let spec = json!({"selector": {"matchLabels": {"app": "db"}}, "template": apps::template("db", "Always"),
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]});
    let set = rig.create("apps/v1", "StatefulSet", "db", json!({"spec": spec})).await;
    rig.create("v1", "ServiceAccount", "default", json!({})).await;
    let _bridge = watching(&rig, &["sts"]).await;
    delete(&rig, &[&set]).await;

    let restore = ["restore", "sts/db", "--apply"];
    assert_says(&refused(&rig, &restore).await, &["data-db-0", "--new-volumes"]);
    assert_eq!(rig.api.get(&set).await, None);
    assert_says(
        &notes(&rig, &[&restore[..], &["--new-volumes", "--dry-run"]].concat()).await,
        &["an empty volume for each claim"],
    );
    rig.create("v1", "PersistentVolumeClaim", "data-db-0", json!({"spec": claim})).await;
    rig.cli(&restore).await;
}

#[tokio::test]
async fn a_need_that_cannot_be_checked_is_a_failure() {
    let rig = Rig::new(1).await;
    rig.config_map("settings", "a").await;
    let web = deployment(&rig, json!({}), json!({"volumes": [{"name": "a", "configMap": {"name": "settings"}}]})).await;
    let _bridge = watching(&rig, &["deploy"]).await;
    delete(&rig, &[&web]).await;
    let proxy = Proxy::start(&rig.plane.kubeconfig()).await;
    proxy.inject(|request| request.contains("/configmaps/").then_some(Fault::Status(403)));
    let kubeconfig = proxy.kubeconfig().display().to_string();
    let said = refused(&rig, &["restore", "deploy/web", "--apply", "--kubeconfig", &kubeconfig]).await;
    assert_says(&said, &["configmap/settings", "could not be checked"]);
    assert!(rig.api.get(&web).await.is_some());
}

#[tokio::test]
async fn the_rest_of_an_app_comes_back_without_the_object_whose_value_is_redacted() {
    let rig = Rig::new(1).await;
    let secret = rig.create("v1", "Secret", "db", json!({"stringData": {"password": "hunter2"}})).await;
    let web = deployment(&rig, json!({}), json!({})).await;
    let _bridge = watching(&rig, &["ns", "deploy", "secrets"]).await;
    delete(&rig, &[&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": rig.namespace}}).into()])
        .await;

    let namespace = format!("ns/{}", rig.namespace);
    let restore = ["restore", &namespace, "--cascade", "--apply"];
    assert_says(&refused(&rig, &restore).await, &["secret/db", "--set", "1 object could not be restored"]);
    assert!(rig.api.get(&web).await.is_some() && rig.api.get(&secret).await.is_none());
    rig.cli(&[&restore[..], &["--set", "password=hunter2"]].concat()).await;
    assert_eq!(rig.api.get(&secret).await.unwrap()["data"], secret["data"]);
}

#[tokio::test]
async fn a_namespace_comes_back_with_what_was_in_it() {
    let rig = Rig::new(1).await;
    let earlier = rig.config_map("earlier", "").await;
    let settings = rig.config_map("settings", "a").await;
    let web = deployment(&rig, json!({}), json!({"volumes": [{"name": "a", "configMap": {"name": "settings"}}]})).await;
    apps::pods(&rig, "web", 1).await;
    let _bridge = watching(&rig, &["ns", "deploy", "rs", "cm", "sa"]).await;
    delete(&rig, &[&earlier]).await;
    let second = jiff::Timestamp::now().as_second();
    until("the next second, since a deletionTimestamp has no fraction", async || {
        jiff::Timestamp::now().as_second() > second
    })
    .await;
    delete(&rig, &[&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": rig.namespace}}).into()])
        .await;

    let namespace = format!("ns/{}", rig.namespace);
    assert_says(
        &refused(&rig, &["restore", "deploy/web", "--apply"]).await,
        &[&format!("wakeline restore {namespace}")],
    );
    let restore = ["restore", &namespace, "--cascade", "--apply", "--dry-run"];
    assert_eq!(rig.cli(&restore).await.matches("would be created").count(), 3);
    assert_eq!(rig.cli(&restore[..4]).await.matches(": created").count(), 3);
    assert_eq!(rig.api.get(&web).await.unwrap()["spec"], web["spec"]);
    assert_eq!(rig.api.get(&settings).await.unwrap()["data"], settings["data"]);
}

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "a", "word", "é", "😀", " ", "  ", "\t", "\n", "\n", "\n\n", "\r", "\r\n", "\0", "\u{1b}", "\u{7f}", "\u{85}", "\u{a0}",
    "\u{2028}", "\u{202e}", "\u{feff}", "\u{ffff}", "yes", "No", "ON", "y", "true", "null", "~", "0123", "0x1F", "0o7", "0b1",
    "1e3", "1_000", "1:30", "+1", ".5", ".inf", ".NaN", "2026-01-31", "2026-01-31T14:00:00Z", "<<", "=", "-", "- ", "---", "...",
    ":", ": ", "#", " #", "?", "|", ">", "'", "\"", "\\", "&a", "*a", "!!str", "%", "@", "`", "{", "}", "[", "]", ",", "/",
];

fn random_value(random: &mut fastrand::Rng, depth: usize) -> Value {
    let text = |random: &mut fastrand::Rng| {
        (0..random.usize(..6)).map(|_| PIECES[random.usize(..PIECES.len())]).collect::<String>()
    };
    match random.usize(..if depth == 0 { 8 } else { 12 }) {
        0 => random.choice([json!(true), json!(-7), json!(i64::MAX), json!(0.5), json!(1e-9), json!(1e30)]).unwrap(),
        1 => format!("a{}\n{}", text(random), text(random)).into(),
        2..8 => text(random).into(),
        8 | 9 => (0..random.usize(..4)).map(|_| random_value(random, depth - 1)).collect(),
        _ => (0..random.usize(..4)).map(|_| (text(random), random_value(random, depth - 1))).collect(),
    }
}

#[tokio::test]
async fn kubectl_reads_every_value_of_printed_yaml_back_as_it_was() {
    let rig = Rig::new(1).await;
    rig.api.define("yaml.example.com", "Sample", &["v1"]).await;
    let mut random = fastrand::Rng::with_seed(11);
    let mut samples = Vec::new();
    for number in 0..20 {
        let mut spec = json!({"random": Value::from_iter((0..200).map(|_| random_value(&mut random, 3)))});
        if number == 0 {
            spec = PIECES.iter().map(|piece| (*piece, *piece)).collect();
            spec["long ".repeat(300)] = json!({"a": "\ta\nb\n", "b": [null, [[]], {}]});
        }
        samples
            .push(rig.create("yaml.example.com/v1", "Sample", &format!("s{number:02}"), json!({"spec": spec})).await);
    }
    let _bridge = watching(&rig, &["samples.yaml.example.com"]).await;
    let file = rig.folder.write("printed.yaml", rig.cli(&["at", "now", "samples", "-o", "yaml"]).await);
    let read = rig.plane.kubectl(&["label", "--local", "a=b", "-o", "json", "-f", file.to_str().unwrap()], "");
    let read: Vec<Value> = serde_json::Deserializer::from_str(&read).into_iter().map(Result::unwrap).collect();
    assert_eq!(read.len(), samples.len());
    for (read, sample) in read.iter().zip(&samples) {
        assert_eq!(wakeline_schemas::diff::diff(&sample["spec"], &read["spec"]), []);
    }
}
