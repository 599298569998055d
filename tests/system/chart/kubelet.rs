//! A real install, on a real kubelet.

use wakeline_lab::{Certificates, Node};

use super::{on_node::*, *};

#[tokio::test]
#[ignore = "needs root, namespaces, a kubelet and containerd"]
async fn real_kubelet_runs_the_chart_and_an_upgrade_reaches_existing_objects() {
    let Some(node) =
        Node::enter("chart::kubelet::real_kubelet_runs_the_chart_and_an_upgrade_reaches_existing_objects").await
    else {
        return;
    };
    prepare(&node, &["bridge", "node-labeller", "plugin-registrar", "plugin-agent", "runner", "archiver"]).await;
    for name in ["archives", "bucket"] {
        volume(&node, name).await;
    }
    let claim = |name: &str| {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": "wakeline"}, "spec": spec})
    };
    node.api.create(claim("bucket")).await;
    let certificates = Certificates::for_names(&["w-nats.wakeline.svc"]);
    let files = [
        ("tls.crt", certificates.certificate()),
        ("tls.key", certificates.key()),
        ("ca.crt", certificates.authority()),
    ];
    let files = files.map(|(key, file)| format!("--from-file={key}={}", file.display()));
    run(node.plane.kubectl_command(&["-n", "wakeline", "create", "secret", "generic", "tls"]).args(files)).unwrap();
    refuse_service_addresses();
    let spot = spot_node(&node, "spot").await;
    let mut values = values_with(json!({"node-labeller": {}, "plugin-registrar": {}, "runner": {}}));
    let more = json!({"nats": {"tls": {"enabled": true, "existingSecret": "tls"}}, "export": {"enabled": true, "claim": "archives"},
        "admission": {"enabled": true}, "archiver": {"claim": "bucket"}, "ui": {"enabled": true}});
    json_patch::merge(&mut values, &more);
    values["config"]["archive"] = json!({"url": "file:///bucket", "every": "1s"});

    run_helm(&node, &["install", "w", CHART], Some(&values)).await;
    node.api.once("the Node is labelled", &spot, |node| node.label(SPOT_LABEL).is_some()).await;
    // In the image, with a read-only root and the runtime's own seccomp profile.
    let manifest = ["fn", "manifest", "namespace-defaults", "-n", "wakeline", "--release", "wakeline/w"];
    node.plane.kubectl(&["apply", "-f", "-"], &run(built("wakeline").args(manifest)).unwrap());
    node.plane.kubectl(&["label", "namespace", "default", "team=a"], "");
    until("a script has made the quota", async || {
        !node.api.list("/api/v1/namespaces/default/resourcequotas").await.is_empty()
    })
    .await;
    node.plane.kubectl(&["label", "namespace", "default", "team-"], "");
    let passwords =
        node.api.list("/api/v1/namespaces/wakeline/secrets?fieldSelector=metadata.name=w-passwords").await.remove(0);
    values["config"]["functions"]["node-labeller"] = json!({"rules": [{"name": "all", "labels": {"new": "rule"}}]});
    let uids_of_others = async || {
        let pods = node
            .api
            .list("/api/v1/pods?labelSelector=app.kubernetes.io/component%20notin%20(init,node-labeller)")
            .await;
        BTreeSet::from_iter(
            pods.iter().filter(|pod| pod["spec"]["restartPolicy"] == "Always").map(|pod| pod.uid().to_owned()),
        )
    };
    let others = uids_of_others().await;
    run_helm(&node, &["upgrade", "w", CHART], Some(&values)).await;
    node.api.once("the new rule has reached it", &spot, |node| node.label("new").is_some()).await;
    assert!(node.api.get(&passwords).await.unwrap()["data"] == passwords["data"]);

    run_helm(&node, &["rollback", "w"], None).await;
    node.api.once("the rollback has taken the label away", &spot, |node| node.label("new").is_none()).await;
    assert!(others.len() == 11 && uids_of_others().await == others, "{others:?}");

    assert!(passwords["data"]["digest-key"].is_string());
    assert!(node.api.list("/apis/rbac.authorization.k8s.io/v1/clusterroles").await.iter().all(|role| !is_hook(role)));

    let service = node.api.list("/api/v1/services?labelSelector=app.kubernetes.io/component=admission").await.remove(0);
    let pod = pods_of(&node, "bridge").await.remove(0);
    send_webhook_to(&node.plane, pod.text("/status/podIP").unwrap(), &service["spec"]["ports"][0]["targetPort"]);
    let bucket = format!("file://{}", node.folder.join("bucket").display());
    eventually("the bucket has a change and its user", async || {
        let label = format!("a={}", unique("a"));
        node.plane
            .kubectl(&["--token", &node.plane.token_of("ann"), "label", "--overwrite", "ns", "default", &label], "");
        let history = run(built("wakeline").args(["history", "ns/default", "--from", &bucket]))?;
        if history.contains("by ann") { Ok(()) } else { Err(history) }
    })
    .await;

    let pages = pods_of(&node, "ui").await;
    let page = pages[0].text("/status/podIP").unwrap();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    eventually("the page shows that user", async || {
        let request = client.get(format!("http://{page}:8420/api/events?user=ann"));
        let answer = request.bearer_auth(node.plane.token_of("bob")).send().await.unwrap().text().await.unwrap();
        if answer.contains("\"ann\"") { Ok(()) } else { Err(answer) }
    })
    .await;

    node.api.create(claim("archives")).await;
    node.plane.kubectl(&["-n", "wakeline", "create", "job", "now", "--from", "cronjob/w-export"], "");
    eventually("the archive is whole", async || run(built("wakeline").arg("verify").arg(node.folder.join("archives"))))
        .await;
    let logs = node.whole_logs();
    // A program that starts before `init` has run tries to make the stream.
    let mut refusals = logs.lines().filter(|line| line.contains("Violation") || line.contains("forbidden"));
    assert!(refusals.all(|line| line.contains("$JS.API.STREAM.CREATE.")), "{logs}");

    run_helm(&node, &["uninstall", "w"], None).await;
    assert_eq!(node.api.list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").await.len(), 4);
}
