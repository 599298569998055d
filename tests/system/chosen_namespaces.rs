//! The cleaner and the patcher in namespaces that a pattern or a selector chooses.

use serde_json::json;
use wakeline_lab::{Rig, apps, eventually, until};

#[tokio::test]
async fn a_pattern_and_a_selector_choose_where_they_work_and_what_is_published_whole() {
    let mut rig = Rig::alone().await;
    rig.configure(
        "[bridge]\nwatch = []\n\
         [functions.cascade-cleaner]\nnamespaces = ['preview-*']\nnamespace_selector = 'cleanup=true'\ngrace = '0s'\n\
         [[functions.toleration-patcher.rules]]\nname = 'a'\nnamespaces = ['*-1', 'kube-*']\ntarget = 'workload'\n\
         tolerations = [{ key = 'a', operator = 'Exists' }]",
    );
    let _up = rig.up();
    rig.synced("services").await;
    let mut made = Vec::new();
    for (namespace, cleanup) in [("kube-x", "true"), ("other", "true"), ("preview-2", "false"), ("preview-1", "true")] {
        let metadata = json!({"name": namespace, "labels": {"cleanup": cleanup}});
        rig.api.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await;
        rig.namespace = namespace.to_owned();
        let [deployment, service, ..] = apps::whole(&rig, "web").await;
        made.push((deployment, service));
    }
    let patched = rig.wait_for(1, "fn.lab.toleration-patcher.>").await;
    rig.wait_for(1, "fn.lab.toleration-patcher.*.*.*.*.applied").await;
    rig.idle("lab_toleration-patcher").await;
    assert!(rig.events("fn.>").await.iter().all(|event| event["namespace"] == "preview-1"), "{patched:?}");
    for (deployment, _) in &made {
        rig.api.delete(deployment).await;
    }
    until("the chosen one's Service is gone", async || rig.api.get(&made[3].1).await.is_none()).await;
    rig.idle("lab_cascade-cleaner").await;
    for (_, service) in &made[..3] {
        assert!(rig.api.get(service).await.is_some(), "{}", service.reference());
    }
    let is_whole = async |namespace: &str| {
        rig.events(&format!("k8s.lab.core.service.{namespace}.web.*")).await[0]["data"]["object"]["spec"].is_object()
    };
    assert!(is_whole("preview-2").await && !is_whole("other").await);
    let told = eventually("the team is told", async || {
        let events =
            rig.api.list("/api/v1/namespaces/preview-1/events?fieldSelector=involvedObject.kind=Service").await;
        events.into_iter().next().ok_or("no Event")
    });
    assert_eq!(told.await["source"]["component"], "wakeline-cascade-cleaner");
}
