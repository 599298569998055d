//! `wakeline withdraw` takes back what a function set.

use serde_json::json;
use wakeline_lab::{Rig, apps};

use crate::{http_receiver::RULES, node, notes};

#[tokio::test]
async fn withdraw_shows_and_then_takes_back_only_what_a_function_set() {
    let rig = Rig::own_cluster().await;
    let patcher = "[[functions.toleration-patcher.rules]]\nname = 'a'\ntarget = 'workload'\ntolerations = [{ key = 'ours', operator = 'Exists' }]";
    rig.configure(&format!("{RULES}{patcher}"));
    let node = node(&rig, "a", json!({"metadata": {"labels": {"karpenter.sh/capacity-type": "spot"}}})).await;
    let app = apps::deployment(&rig, "web", 1).await;
    let app = rig
        .api
        .patch(
            &app,
            json!({"spec": {"template": {"spec": {"tolerations": [{"key": "theirs", "operator": "Exists"}]}}}}),
        )
        .await;
    let up = rig.up();
    rig.wait_for(2, "fn.lab.*.*.*.*.*.applied").await;
    assert!(up.terminate().await.success());

    for (function, original, shown) in
        [("node-labeller", &node, "Removes the taint ours"), ("toleration-patcher", &app, "Its Pods restart")]
    {
        let marked = rig.api.get(original).await.unwrap();
        assert!(rig.cli(&["withdraw", function]).await.contains(shown));
        assert_eq!(rig.api.get(original).await.unwrap(), marked);
        assert!(notes(&rig, &["withdraw", function, "--apply"]).await.contains("Changed 1 object at"));
        let now = rig.api.get(original).await.unwrap();
        for pointer in ["/spec", "/metadata/labels", "/metadata/annotations"] {
            assert_eq!(now.pointer(pointer), original.pointer(pointer));
        }
    }
}
