//! `blame`, `revert`, and `restore` of all that a selector matches.

use jiff::Timestamp;
use serde_json::json;
use wakeline_lab::{Process, Rig, apps};

use crate::{BRIDGE, json_lines, notes, refused};

async fn watching(resources: &[&str]) -> (Rig, Process) {
    let rig = Rig::new(1).await;
    let rules: Vec<String> =
        resources.iter().map(|name| format!("{{ resource = '{name}', namespaces = ['NAMESPACE'] }}")).collect();
    rig.configure(&format!("[bridge]\nwatch = [{}]", rules.join(", ")));
    let bridge = rig.start(BRIDGE);
    rig.wait_for(resources.len(), "sys.lab.bridge.*.synced").await;
    (rig, bridge)
}

/// A time by which the log has all changes so far.
async fn settled(rig: &Rig, object: &wakeline_schemas::Object) -> String {
    let version = rig.api.get(object).await.unwrap().resource_version().parse::<u64>().unwrap();
    let filter = format!("k8s.lab.*.{}.*.{}.*", object.kind().to_lowercase(), object.name());
    let is_logged =
        |event: &wakeline_lab::Logged| event["resourceversion"].as_str().unwrap().parse::<u64>().unwrap() >= version;
    wakeline_lab::until("it is in the log", async || rig.events(&filter).await.iter().any(is_logged)).await;
    Timestamp::now().to_string()
}

#[tokio::test]
async fn revert_keeps_secrets_and_what_controllers_own_and_warns_of_gitops() {
    let (rig, _bridge) = watching(&["deploy", "rs", "hpa"]).await;
    let [web, _, _, scaler, _] = apps::whole(&rig, "web").await;
    let done = |line: &str| rig.kubectl("ann", line).unwrap();
    done("set env deploy/web DB_PASSWORD=MARKER-old MODE=safe");
    done("annotate deploy/web argocd.argoproj.io/tracking-id=shop:apps/Deployment:shop/web");
    let good = settled(&rig, &web).await;
    done("set env deploy/web DB_PASSWORD=MARKER-new MODE=fast API_TOKEN=MARKER-added");
    done("set image deploy/web app=app:2");
    done("scale deploy/web --replicas=3");
    let bad = settled(&rig, &web).await;

    let blame = json_lines(&rig.cli(&["blame", "deploy/web", "--no-status", "-o", "json"]).await);
    let field = |end: &str| {
        blame
            .iter()
            .find(|field| field["field"].as_str().unwrap().ends_with(end))
            .unwrap_or_else(|| panic!("{blame:?}"))
    };
    let set_at = |end: &str| field(end)["time"].as_str().unwrap().parse::<Timestamp>().unwrap();
    assert!(set_at("restartPolicy") < good.parse().unwrap() && set_at(".image") > good.parse().unwrap());
    assert!(field(".image").to_string().contains("kubectl-set") && !json!(blame).to_string().contains("MARKER"));

    let revert = ["revert", "deploy/web", "--to", &good];
    let preview = rig.try_cli(&revert).await;
    assert_eq!(preview.status.code(), Some(1));
    let preview = String::from_utf8([preview.stdout, preview.stderr].concat()).unwrap();
    for said in ["app:2", "Argo CD", "the autoscaler web", "--apply would", "DB_PASSWORD changed since"] {
        assert!(preview.contains(said) && !preview.contains("MARKER"), "{said}: {preview}");
    }
    assert!(
        preview.contains(r#"[API_TOKEN].value: "[redacted]""#) && preview.contains("[API_TOKEN].value goes"),
        "{preview}"
    );
    let container = async || rig.api.get(&web).await.unwrap()["spec"]["template"]["spec"]["containers"][0].clone();
    assert_eq!(container().await["image"], "app:2");
    assert!(refused(&rig, &[&revert[..], &["--apply"]].concat()).await.contains("DB_PASSWORD changed since"));
    let variables = json!([{"name": "DB_PASSWORD", "value": "MARKER-new"}, {"name": "MODE", "value": "safe"}]);
    assert_eq!((&container().await["image"], &container().await["env"]), (&json!("app"), &variables));
    assert_eq!(rig.api.get(&web).await.unwrap()["spec"]["replicas"], 3);
    rig.wait_for(1, "fn.lab.wakeline-revert.apps.deployment.*.web.applied").await;

    rig.api.delete(&scaler).await;
    done("set env deploy/web DB_PASSWORD-");
    assert!(refused(&rig, &[&revert[..], &["--apply"]].concat()).await.contains("DB_PASSWORD"));
    assert_eq!(container().await["env"], json!([variables[1]]));
    rig.cli(&[&revert[..], &["--apply", "--set", "DB_PASSWORD=MARKER-given"]].concat()).await;
    assert_eq!(container().await["env"][0]["value"], "MARKER-given");
    assert_eq!(rig.api.get(&web).await.unwrap()["spec"]["replicas"], 2);

    let set = rig.cli(&["at", &bad, "rs", "-o", "name"]).await;
    assert!(
        refused(&rig, &["revert", set.lines().next().unwrap(), "--to", &bad, "--apply"]).await.contains("controls it")
    );
    done("annotate deploy/web argocd.argoproj.io/tracking-id-");
    done("label deploy/web kustomize.toolkit.fluxcd.io/name=apps");
    assert!(
        notes(&rig, &["revert", "deploy/web", "--to", &settled(&rig, &web).await])
            .await
            .contains("flux suspend kustomization apps")
    );
    assert!(!rig.nats.stores("MARKER"));
}

#[tokio::test]
async fn an_archive_that_ends_before_the_deletion_brings_the_namespace_back_too() {
    let (rig, _bridge) = watching(&["cm", "ns"]).await;
    let namespace = &*rig.namespace;
    rig.config_map("kept", "a").await;
    rig.wait_for(1, "k8s.lab.core.configmap.*.kept.*").await;
    rig.wait_for(1, &format!("k8s.lab.core.namespace.*.{namespace}.*")).await;
    let good = Timestamp::now().to_string();
    let file = rig.folder.join("all.jsonl").display().to_string();
    rig.cli(&["export", &file]).await;
    let restore = ["restore", "-n", namespace, "--at", &good, "--from", &file, "--apply"];
    assert_eq!(rig.cli(&restore).await.matches("exists").count(), 2);
    rig.kubectl("ann", &format!("delete namespace {namespace}")).unwrap();
    rig.cli(&restore).await;
    assert_eq!(rig.kubectl("ann", "get cm/kept -o jsonpath={.data.value}").unwrap(), "a");
}

#[tokio::test]
async fn restore_brings_back_what_a_selector_matches_in_the_order_of_need() {
    let (rig, _bridge) = watching(&["deploy", "rs", "svc", "cm", "sa"]).await;
    let done = |line: &str| rig.kubectl("ann", line).unwrap();
    let web = apps::deployment(&rig, "web", 1).await;
    done("expose deploy/web --port=80");
    done("create serviceaccount web");
    done("create configmap web --from-literal=mode=safe");
    done("create configmap private --from-literal=password=MARKER-value");
    let other = rig.config_map("other", "").await;
    done("annotate svc/web argocd.argoproj.io/tracking-id=shop:/Service:shop/web");
    done("label deploy/web svc/web sa/web cm/web cm/private team=shop");
    settled(&rig, &web).await;
    rig.wait_for(5, "k8s.lab.core.*.*.*.created").await;
    rig.wait_for(5, "k8s.lab.core.*.*.*.updated").await;
    let good = Timestamp::now().to_string();
    done("delete deploy,svc,sa,cm -l team=shop");
    rig.api.delete(&other).await;
    rig.wait_for(7, "k8s.lab.*.*.*.*.deleted").await;

    let restore = ["restore", "-l", "team=shop", "--at", &good];
    let order = rig.cli(&[&restore[..], &["-o", "name"]].concat()).await;
    assert_eq!(order, "configmap/private\nconfigmap/web\nservice/web\nserviceaccount/web\ndeployment.apps/web\n");
    assert!(refused(&rig, &restore).await.contains("Argo CD"));
    assert_eq!(done("get deploy,svc,sa,cm -l team=shop -o name"), "");
    assert!(refused(&rig, &[&restore[..], &["--apply"]].concat()).await.contains("configmap/private"));
    assert_eq!(done("get cm,deploy,svc -o name"), "configmap/web\ndeployment.apps/web\nservice/web\n");
    assert_eq!(rig.events("fn.lab.wakeline-restore.*.*.*.*.applied").await.len(), 4);
    assert_eq!(rig.events("fn.lab.wakeline-restore.core.configmap.*.private.refused").await.len(), 1);
}

#[tokio::test]
async fn revert_keeps_a_field_that_a_controller_has_set_unless_forced() {
    let (rig, _bridge) = watching(&["cm"]).await;
    let done = |line: &str| rig.kubectl("ann", line).unwrap();
    let map = rig.config_map("map", "old").await;
    done("label cm/map team=shop");
    let good = settled(&rig, &map).await;
    done(r#"patch cm/map -p {"data":{"value":"new"}}"#);
    done(r#"patch cm/map -p {"data":{"injected":"1"}} --field-manager=sidecar-injector"#);
    settled(&rig, &map).await;
    let revert = ["revert", "-l", "team=shop", "--to", &good, "--apply"];
    assert!(notes(&rig, &revert).await.contains("sidecar-injector"));
    assert_eq!(rig.api.get(&map).await.unwrap()["data"], json!({"value": "old", "injected": "1"}));
    settled(&rig, &map).await;
    rig.cli(&[&revert[..], &["--force"]].concat()).await;
    assert_eq!(rig.api.get(&map).await.unwrap()["data"], json!({"value": "old"}));
}

#[tokio::test]
async fn a_config_map_of_which_the_log_has_only_a_digest_is_neither_reverted_nor_restored_as_empty() {
    let rig = Rig::new(1).await;
    rig.configure("[bridge]\nwatch = [{ resource = 'cm', namespaces = ['NAMESPACE'], metadata_only = true }]");
    let _bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    let map = rig.config_map("map", "old").await;
    let good = settled(&rig, &map).await;
    rig.api.patch(&map, json!({"data": {"value": "new"}})).await;
    settled(&rig, &map).await;
    let said = refused(&rig, &["revert", "cm/map", "--to", &good, "--apply"]).await;
    assert!(said.contains("bridge.watch"), "{said}");
    assert_eq!(rig.api.get(&map).await.unwrap()["data"]["value"], "new");
    rig.api.delete(&map).await;
    rig.wait_for(1, "k8s.lab.core.configmap.*.map.deleted").await;
    assert!(refused(&rig, &["restore", "cm/map", "--apply"]).await.contains("never held"));
    assert_eq!(rig.api.get(&map).await, None);
}

#[tokio::test]
async fn an_empty_namespace_comes_back_as_it_was_at_the_time() {
    let (rig, _bridge) = watching(&["ns"]).await;
    let namespace = &*rig.namespace;
    let done = |line: String| rig.kubectl("ann", &line).unwrap();
    let changes = |action: &str| format!("k8s.lab.core.namespace._.{namespace}.{action}");
    done(format!("label ns/{namespace} level=restricted"));
    rig.wait_for(1, &changes("updated")).await;
    let good = Timestamp::now().to_string();
    done(format!("label ns/{namespace} level=privileged --overwrite"));
    done(format!("delete ns/{namespace}"));
    rig.wait_for(1, &changes("deleted")).await;
    assert!(refused(&rig, &["restore", "-n", namespace, "--at", "1h"]).await.contains("nothing that fits is gone"));
    rig.cli(&["restore", "-n", namespace, "--at", &good, "--apply"]).await;
    assert_eq!(done(format!("get ns/{namespace} -o jsonpath={{.metadata.labels.level}}")), "restricted");
}
