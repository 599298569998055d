//! From the last release's chart and programs to today's, and back, on a real kubelet.

use std::path::PathBuf;

use base64::{Engine, prelude::BASE64_STANDARD};
use wakeline_lab::Node;

use super::{on_node::*, *};
use crate::{json_lines, nats_permissions::writes::aim_replies};

/// Where the user `reader` logs in.
async fn url_of_reader(node: &Node) -> String {
    let secret = node.api.list("/api/v1/namespaces/wakeline/secrets?fieldSelector=metadata.name=w-passwords").await;
    let password = String::from_utf8(BASE64_STANDARD.decode(secret[0].text("/data/reader").unwrap()).unwrap()).unwrap();
    let nats = pods_of(node, "nats").await.remove(0);
    format!("nats://reader:{password}@{}", nats.text("/status/podIP").unwrap())
}

/// Each event of the log, as today's command reads it.
async fn history(node: &Node) -> Vec<Value> {
    let mut command = built("wakeline");
    command.env("WAKELINE_NATS__URL", url_of_reader(node).await);
    json_lines(&run(command.args(["events", "-A", "-o", "json"])).unwrap())
}

/// Where all users share an account, the empty answer to a pull would purge the log.
async fn try_to_purge_by_a_reply(node: &Node) {
    let address: async_nats::ServerAddr = url_of_reader(node).await.parse().unwrap();
    let login = async_nats::ConnectOptions::with_user_and_password("reader".into(), address.password().unwrap().into());
    let reader = login.connect(address).await.unwrap();
    aim_replies(&reader, "reader", &["$JS.API.STREAM.PURGE.WAKELINE".to_owned()]).await;
}

/// A Node is labelled, and a deleted Deployment's Service goes.
async fn assert_functions_work(node: &Node, name: &str) {
    let spot = spot_node(node, name).await;
    node.api.once("the Node is labelled", &spot, |node| node.label(SPOT_LABEL).is_some()).await;
    node.plane.kubectl(&["create", "deployment", name, "--image=a", "--replicas=0"], "");
    node.plane.kubectl(&["expose", "deployment", name, "--port=80"], "");
    node.plane.kubectl(&["delete", "deployment", name], "");
    let is_deletion = |event: &Value| {
        event["type"] == "io.wakeline.k8s.deleted" && event["kind"] == "Service" && event["name"] == name
    };
    eventually("the log has the Service's deletion", async || {
        if history(node).await.iter().any(is_deletion) { Ok(()) } else { Err(node.logs()) }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs what a real kubelet needs, and a built checkout of the last release in LAST_RELEASE"]
async fn real_kubelet_keeps_the_last_releases_history_through_an_upgrade_and_a_rollback() {
    let test = "chart::upgrade::real_kubelet_keeps_the_last_releases_history_through_an_upgrade_and_a_rollback";
    upgrade_and_roll_back(test, 1, "accounts/jetstream/WAKELINE").await;
}

#[tokio::test]
#[ignore = "needs what a real kubelet needs, and a built checkout of the last release in LAST_RELEASE"]
async fn real_kubelet_keeps_the_last_releases_history_on_three_servers_too() {
    let test = "chart::upgrade::real_kubelet_keeps_the_last_releases_history_on_three_servers_too";
    upgrade_and_roll_back(test, 3, "jetstream/$G").await;
}

/// `account` is the folder of the volume that has the log after the upgrade.
async fn upgrade_and_roll_back(test: &str, servers: usize, account: &str) {
    let Some(node) = Node::enter(test).await else { return };
    let last = PathBuf::from(std::env::var("LAST_RELEASE").expect("LAST_RELEASE is not set"));
    let programs = ["bridge", "cascade-cleaner", "node-labeller", "plugin-agent", "plugin-registrar"];
    prepare(&node, &programs).await;
    for index in 1..servers {
        volume(&node, &format!("data-w-nats-{index}")).await;
    }
    let names = programs.iter().map(|name| format!("wakeline-{name}")).chain(["wakeline".to_owned()]);
    let mut packing = Command::new(last.join("scripts/images"));
    packing.arg(node.folder.join("last")).args(names.map(|name| last.join("target/debug").join(name)));
    node.import(&mut packing);

    let cleaner = json!({"namespaces": ["default"], "grace": "1s"});
    let mut values = values_with(json!({"node-labeller": {}, "plugin-registrar": {}, "cascade-cleaner": cleaner}));
    values["nats"].as_object_mut().unwrap().remove("reload");
    values["nats"]["replicas"] = servers.into();
    run_helm(&node, &["install", "w", last.join("deploy/helm/wakeline").to_str().unwrap()], Some(&values)).await;
    assert_functions_work(&node, "before").await;

    values["nats"]["reload"] = true.into();
    for (step, arguments, values) in
        [("upgraded", &["upgrade", "w", CHART][..], Some(&values)), ("rolled-back", &["rollback", "w"], None)]
    {
        let earlier = history(&node).await;
        run_helm(&node, arguments, values).await;
        if step == "upgraded" {
            try_to_purge_by_a_reply(&node).await;
        }
        assert_functions_work(&node, step).await;
        assert!(node.folder.join(format!("data-w-nats-0/{account}/streams/WAKELINE/msgs")).is_dir(), "{step}");
        let later = history(&node).await;
        assert!(later.starts_with(&earlier), "{step}: {} events became {}", earlier.len(), later.len());
        let problems = ["io.wakeline.fn.failed", "io.wakeline.fn.refused"];
        let problem = later.iter().find(|event| problems.iter().any(|kind| event["type"] == *kind));
        assert_eq!(problem, None, "{step}");
    }
    run_helm(&node, &["uninstall", "w"], None).await;
    until("its Pods have gone", async || pods_of(&node, "bridge").await.is_empty()).await;
}
