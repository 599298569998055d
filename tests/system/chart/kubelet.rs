//! A real install, on a real kubelet.

use std::os::unix::fs::symlink;

use wakeline_lab::{Certificates, Node};

use super::*;

#[tokio::test]
#[ignore = "needs root, namespaces, a kubelet and containerd"]
async fn real_kubelet_runs_the_chart_and_an_upgrade_reaches_existing_objects() {
    let Some(node) =
        Node::enter("chart::kubelet::real_kubelet_runs_the_chart_and_an_upgrade_reaches_existing_objects").await
    else {
        return;
    };
    let ours = ["", "-bridge", "-node-labeller", "-plugin-registrar", "-plugin-agent", "-runner", "-archiver"]
        .map(|name| built(&format!("wakeline{name}")));
    node.load_images(&ours.map(|program| program.get_program().into()));
    // What the chart uses of NATS's Alpine image.
    let mut nats = vec![installed("nats-server").get_program().into()];
    for name in ["sh", "sleep", "sha256sum"] {
        symlink(installed("busybox").get_program(), node.folder.join(name)).unwrap();
        nats.push(node.folder.join(name));
    }
    node.load_image("nats-server", &nats);
    for name in ["nats", "archives", "bucket"] {
        run(Command::new("install").args(["-d", "-m", "777"]).arg(node.folder.join(name))).unwrap();
        let claim = json!({"namespace": "wakeline", "name": if name == "nats" { "data-w-nats-0" } else { name }});
        let spec = json!({"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "claimRef": claim, "hostPath": {"path": node.folder.join(name)}});
        node.api
            .create(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}))
            .await;
    }
    let claim = |name: &str| {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": "wakeline"}, "spec": spec})
    };
    node.api.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "wakeline"}})).await;
    node.api.create(claim("bucket")).await;
    let certificates = Certificates::for_names(&["w-nats.wakeline.svc"]);
    let files = [
        ("tls.crt", certificates.certificate()),
        ("tls.key", certificates.key()),
        ("ca.crt", certificates.authority()),
    ];
    let files = files.map(|(key, file)| format!("--from-file={key}={}", file.display()));
    run(node.plane.kubectl_command(&["-n", "wakeline", "create", "secret", "generic", "tls"]).args(files)).unwrap();
    // With no kube-proxy, each write would wait a second for the webhook's Service. The first route is the Pods'.
    for route in ["10.0.200.0/24 dev cni0", "unreachable 10.0.0.0/17", "unreachable 10.0.128.0/17"] {
        run(Command::new("ip").args(["route", "add"]).args(route.split(' '))).unwrap();
    }
    let spot = json!({"karpenter.sh/capacity-type": "spot"});
    let spot = node.api.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "spot", "labels": spot}, "spec": {"unschedulable": true}})).await;
    let on_n1 = json!({"kubernetes.io/hostname": "n1"});
    let mut values = json!({"config": {"functions": {"node-labeller": {}, "plugin-registrar": {}, "runner": {}}}, "defaults": {"nodeSelector": on_n1},
        "nats": {"image": "localhost/nats-server:0.1.0", "reload": true, "tls": {"enabled": true, "existingSecret": "tls"}},
        "export": {"enabled": true, "claim": "archives"},
        "admission": {"enabled": true}, "archiver": {"claim": "bucket"}, "ui": {"enabled": true}});
    values["config"]["archive"] = json!({"url": "file:///bucket", "every": "1s"});
    let run_helm = async |arguments: &[&str], values: &Value| {
        let mut command = helm(&node.folder);
        command.env("KUBECONFIG", node.plane.kubeconfig()).args(arguments).args([
            "--namespace",
            "wakeline",
            "--wait",
            "--timeout=3m",
        ]);
        if !values.is_null() {
            command.arg(CHART).arg("--values").arg(node.folder.write("values.json", values.to_string()));
        }
        let result = tokio::task::spawn_blocking(move || run(&mut command)).await.unwrap();
        result.unwrap_or_else(|error| {
            panic!("{error}{}{}", node.plane.kubectl(&["get", "pods,events", "-A"], ""), node.logs())
        })
    };

    run_helm(&["install", "w"], &values).await;
    node.api.once("the Node is labelled", &spot, |node| node.label("cluster.x-k8s.io/interruptible").is_some()).await;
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
    run_helm(&["upgrade", "w"], &values).await;
    node.api.once("the new rule has reached it", &spot, |node| node.label("new").is_some()).await;
    assert!(node.api.get(&passwords).await.unwrap()["data"] == passwords["data"]);

    run_helm(&["rollback", "w"], &Value::Null).await;
    node.api.once("the rollback has taken the label away", &spot, |node| node.label("new").is_none()).await;
    assert!(others.len() == 9 && uids_of_others().await == others, "{others:?}");

    assert!(passwords["data"]["digest-key"].is_string());
    assert!(node.api.list("/apis/rbac.authorization.k8s.io/v1/clusterroles").await.iter().all(|role| !is_hook(role)));

    let service = node.api.list("/api/v1/services?labelSelector=app.kubernetes.io/component=admission").await.remove(0);
    let pods = node.api.list("/api/v1/pods?labelSelector=app.kubernetes.io/component=bridge").await;
    let pod = pods.iter().find(|pod| !pod.is_deleting()).unwrap();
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

    let pages = node.api.list("/api/v1/pods?labelSelector=app.kubernetes.io/component=ui").await;
    let page = pages.iter().find(|pod| !pod.is_deleting()).unwrap().text("/status/podIP").unwrap();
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
    let logs = node.logs();
    // A program that starts before `init` has run tries to make the stream.
    let mut refusals = logs.lines().filter(|line| line.contains("Violation") || line.contains("forbidden"));
    assert!(refusals.all(|line| line.contains("$JS.API.STREAM.CREATE.")), "{logs}");

    run_helm(&["uninstall", "w"], &Value::Null).await;
    assert_eq!(node.api.list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").await.len(), 4);
}
