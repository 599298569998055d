//! Each entry of the catalogue on a real API server, deployed as its page says.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use wakeline_lab::{apps, until};
use wakeline_schemas::{CloudData, Envelope, Object};

use super::Installation;
use crate::node;

const RESTARTED: &str = "/spec/template/metadata/annotations/wakeline.io~1reloaded-at";

async fn running(lab: &Installation, entry: &str, flags: &[&str]) -> Object {
    let function = lab.deploy_named(entry, flags).await;
    lab.becomes(&function, "Running").await;
    function
}

#[tokio::test]
async fn reload_restarts_for_changed_data_alone_also_across_restarts() {
    let mut lab = Installation::new().await;
    let runner = lab.start("runner");
    let secret =
        lab.rig.create("v1", "Secret", "db-password", json!({"stringData": {"password": "Zq8-hunter-2231"}})).await;
    let map = lab.rig.config_map("settings", "1").await;
    let mut template = apps::template("web", "Always");
    template["spec"]["containers"][0]["envFrom"] =
        json!([{"secretRef": {"name": "db-password"}}, {"configMapRef": {"name": "settings"}}]);
    template["spec"]["containers"][0]["env"] = json!([{"name": "API_TOKEN", "value": "Kd93-never-shown-77"}]);
    let spec = json!({"selector": {"matchLabels": template["metadata"]["labels"]}, "template": template});
    let metadata = json!({"annotations": {"reloader.stakater.com/auto": "true"}});
    let web = lab.rig.create("apps/v1", "Deployment", "web", json!({"metadata": metadata, "spec": spec})).await;
    running(&lab, "reload", &[]).await;
    lab.rig.api.once("it has noted its data", &web, |web| web.annotation("wakeline.io/reload").is_some()).await;
    lab.rig.api.patch(&secret, json!({"metadata": {"labels": {"a": "b"}}})).await;
    lab.rig.wait_for(1, "k8s.lab.core.secret.shop.db-password.updated").await;
    lab.settle().await;
    assert!(runner.terminate().await.success() && lab.bridge.take().unwrap().terminate().await.success());
    lab.rig.api.patch(&secret, json!({"metadata": {"labels": {"a": "c"}}})).await;
    lab.bridge = Some(lab.start("bridge"));
    lab.rig.wait_for(2, "k8s.lab.core.secret.shop.db-password.updated").await;
    let _runner = lab.start("runner");
    lab.settle().await;
    let mut last = lab.rig.api.get(&web).await.unwrap();
    assert_eq!(last.text(RESTARTED), None);
    for (object, change) in
        [(&secret, json!({"stringData": {"password": "Zq8-hunter-9999"}})), (&map, json!({"data": {"value": "2"}}))]
    {
        lab.rig.api.patch(object, change).await;
        last = lab.rig.api.once("it restarts", &web, |web| web.text(RESTARTED) != last.text(RESTARTED)).await;
    }
    lab.settle().await;
    assert_eq!(lab.rig.events("fn.lab.shop_reload.*.*.*.*.applied").await.len(), 3);
    assert_eq!(last["spec"]["template"]["spec"], web["spec"]["template"]["spec"]);
    assert!(!lab.rig.nats.stores("Zq8-hunter") && !lab.rig.nats.stores("Kd93-never"));
}

#[tokio::test]
async fn copy_and_namespace_defaults_furnish_a_namespace_and_take_it_back() {
    let lab = Installation::new().await;
    let _runner = lab.start("runner");
    // A value that is also a name must not hide whose the copy is.
    let source = lab
        .rig
        .create("v1", "Secret", "registry", json!({"stringData": {"a": "Zq8-hunter-2231", "b": "Namespace"}}))
        .await;
    running(&lab, "copy", &["-p", "from=shop", "-p", r#"secrets=["registry"]"#]).await;
    lab.rig.plane.kubectl(&["create", "clusterrole", "team", "--verb=get", "--resource=pods"], "");
    lab.rig
        .api
        .grant("system:serviceaccount:shop:wakeline-function-namespace-defaults", None, &["bind"], &["clusterroles"])
        .await;
    running(&lab, "namespace-defaults", &["-p", "isolate=true", "-p", "role=team", "-p", r#"quota={"cpu":"2000m"}"#])
        .await;
    let team = lab.namespace("team", json!({"team": "red", "wakeline.io/copies": "true"})).await;
    let copy = lab.has("Secret", "team", "registry", "/data", source["data"].clone()).await.unwrap();
    let source = lab.rig.api.patch(&source, json!({"data": {"a": null}, "stringData": {"c": "Zq8-hunter-9999"}})).await;
    lab.has("Secret", "team", "registry", "/data", source["data"].clone()).await;
    lab.rig.api.patch(&copy, json!({"stringData": {"c": "drifted", "d": "added"}})).await;
    lab.has("Secret", "team", "registry", "/data", source["data"].clone()).await;
    let kinds = "secrets,resourcequotas,limitranges,networkpolicies,rolebindings";
    let count = || lab.rig.plane.kubectl(&["-n", "team", "get", kinds, "-o", "name"], "").lines().count();
    until("it has all five", async || count() == 5).await;
    lab.settle().await;
    // The server stores 2000m as 2, which one patch finds out.
    lab.rig.api.patch(&team, json!({"metadata": {"labels": {"another": "label"}}})).await;
    lab.rig.wait_for(1, "k8s.lab.core.namespace._.team.updated").await;
    lab.settle().await;
    assert_eq!(lab.rig.events("fn.lab._namespace-defaults.*.*.*.*.applied").await.len(), 5);

    lab.rig.api.patch(&team, json!({"metadata": {"labels": {"team": null, "wakeline.io/copies": null}}})).await;
    until("it has none", async || count() == 0).await;
    assert!(!lab.rig.nats.stores("Zq8-hunter") && !lab.rig.nats.stores("WnE4LWh1bnRlci"));
    assert!(lab.rig.events("fn.lab.*.*.*.*.*.failed").await.is_empty());
}

#[tokio::test]
async fn ttl_disruption_budget_and_out_of_hours_look_after_deployments() {
    let lab = Installation::new().await;
    let api = &lab.rig.api;
    let _runner = lab.start("runner");
    running(&lab, "ttl", &["-p", "warning=3s"]).await;
    running(&lab, "disruption-budget", &[]).await;
    let [down, up] = [-2, -4]
        .map(|hours| format!("0 {} * * *", (Timestamp::now() + SignedDuration::from_hours(hours)).strftime("%-H")));
    let hours = running(&lab, "out-of-hours", &["-p", &format!("down={down}"), "-p", &format!("up={up}")]).await;
    let web = apps::deployment(&lab.rig, "web", 3).await;
    let has_budget = async || lab.find("policy/v1", "PodDisruptionBudget", "shop", "web-default").await.is_some();
    until("it has a budget", has_budget).await;
    api.patch(&web, json!({"metadata": {"labels": {"wakeline.io/out-of-hours": "true"}}})).await;
    api.once("it is down", &web, |web| web["spec"]["replicas"] == 0).await;
    until("it has no budget", async || !has_budget().await).await;
    api.patch(&hours, json!({"spec": {"params": {"down": up, "up": down}}})).await;
    api.once("it is up", &web, |web| web["spec"]["replicas"] == 3).await;
    lab.rig.wait_for(2, "fn.lab.shop_out-of-hours.*.*.*.*.applied").await;
    // The function has not kept the field.
    let scaled = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "namespace": "shop"}, "spec": {"replicas": 4}});
    lab.rig.plane.kubectl(&["apply", "--server-side", "-f", "-"], &scaled.to_string());

    api.patch(&web, json!({"metadata": {"annotations": {"janitor/ttl": "1s"}}})).await;
    let warned = lab.rig.wait_for(1, "custom.lab.shop_ttl.expiring").await[0].sequence;
    assert!(lab.rig.wait_for(1, "k8s.lab.apps.deployment.shop.web.deleted").await[0].sequence > warned);
    until("its budget has gone too", async || !has_budget().await).await;
}

#[tokio::test]
async fn drain_keeps_to_disruption_budgets_and_alerts_emits_once_for_an_incident() {
    let lab = Installation::new().await;
    let api = &lab.rig.api;
    let _runner = lab.start("runner");
    running(&lab, "drain", &[]).await;
    running(&lab, "alerts", &[]).await;
    lab.rig.create("v1", "ServiceAccount", "default", json!({})).await;
    let sick = node(&lab.rig, "sick", json!({})).await;
    let mut template = apps::template("web", "Always");
    template["spec"]["nodeName"] = "sick".into();
    template["spec"]["terminationGracePeriodSeconds"] = 0.into();
    template["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "a", "controller": true}]);
    let pod = lab.rig.create("v1", "Pod", "web", template).await;
    for restarts in 3..6 {
        let status = json!({"name": pod["spec"]["containers"][0]["name"], "image": "a", "imageID": "", "ready": false,
            "restartCount": restarts, "state": {"waiting": {"reason": "CrashLoopBackOff"}}});
        api.patch_status(&pod, json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [status]})).await;
        lab.rig.wait_for(1, "fn.lab.shop_alerts.*.*.*.*.applied").await;
    }
    let deployment = apps::deployment(&lab.rig, "api", 0).await;
    let container = json!({"name": deployment["spec"]["template"]["spec"]["containers"][0]["name"], "image": "newer"});
    api.patch(&deployment, json!({"spec": {"template": {"spec": {"containers": [container]}}}})).await;
    assert!(
        lab.rig.wait_for(1, "custom.lab.shop_alerts.image-changed").await[0]["data"]["message"]
            .as_str()
            .unwrap()
            .ends_with("to newer.")
    );
    lab.settle().await;
    assert_eq!(lab.rig.events("fn.lab.shop_alerts.*.*.*.*.applied").await.len(), 2);

    let budget = lab
        .rig
        .create("policy/v1", "PodDisruptionBudget", "web", json!({"spec": {"minAvailable": 1, "selector": {}}}))
        .await;
    api.patch_status(&budget, json!({"observedGeneration": 1, "disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1})).await;
    api.patch_status(&sick, json!({"conditions": [{"type": "KernelDeadlock", "status": "True"}]})).await;
    assert!(lab.reason("_drain.core.pod.shop.web.refused").await.contains("disruption budget"));
    assert_eq!(api.get(&sick).await.unwrap()["spec"]["unschedulable"], true);
    api.delete(&budget).await;
    until("the Pod is evicted", async || api.get(&pod).await.is_none()).await;
    api.patch_status(&sick, json!({"conditions": []})).await;
    api.once("it is open again", &sick, |node| node["spec"]["unschedulable"].is_null()).await;
}

#[tokio::test]
async fn server_labels_follow_a_servers_events() {
    let lab = Installation::new().await;
    let _runner = lab.start("runner");
    let publish = async |action: &str, metadata: Value| {
        let data = json!({"service": "compute", "resource": "server", "object": {"id": "s-1", "project_id": "p", "metadata": metadata}});
        let data: CloudData = serde_json::from_value(data).unwrap();
        let subject = data.topic("demo").subject(action);
        let event = Envelope::new(&subject, action.to_owned(), Timestamp::now(), &data).about(&data.reference(), None);
        lab.rig
            .jetstream
            .publish(format!("wakeline.{subject}"), json!(event).to_string().into())
            .await
            .unwrap()
            .await
            .unwrap();
    };
    publish("created", json!({"rack": "r1"})).await;
    running(&lab, "server-labels", &[]).await;
    let worker = node(&lab.rig, "worker", json!({"spec": {"providerID": "openstack:///s-1"}})).await;
    lab.rig.api.once("it is labelled", &worker, |node| node.label("server.wakeline.io/rack") == Some("r1")).await;
    publish("updated", json!({"tier": "gold"})).await;
    lab.rig
        .api
        .once("it follows", &worker, |node| node["metadata"]["labels"] == json!({"server.wakeline.io/tier": "gold"}))
        .await;
}
