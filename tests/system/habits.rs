//! With the default watches: kubectl's forms in queries, and what a rollout prints.

use serde_json::{Value, json};
use wakeline_lab::{ControlPlane, Logged, Rig, apps, run, until};

use crate::{BRIDGE, json_lines};

#[tokio::test]
async fn the_defaults_say_what_changed_and_queries_take_kubectls_forms() {
    let mut rig = Rig::on(ControlPlane::start().with_controllers().into(), 1).await;
    rig.variables.push(("WAKELINE_BRIDGE__DIGEST_KEY", "a key for this test only".to_owned()));
    let bridge = rig.start(BRIDGE);
    rig.wait_for(22, "sys.lab.bridge.*.synced").await;
    let namespace = &*rig.namespace;
    let done = |line: &str| rig.kubectl("ann", line).unwrap();
    apps::whole(&rig, "web").await;
    apps::deployment(&rig, "db", 0).await;
    rig.create("networking.k8s.io/v1", "NetworkPolicy", "web", json!({"spec": {"podSelector": {}}})).await;
    done("label deploy/web team=shop");
    done("create role web --verb=get --resource=pods");
    done("create secret generic web --from-literal=a=MARKER-1");
    let map = rig.config_map("web", "MARKER-2").await;
    rig.api.patch(&map, json!({"data": {"value": "MARKER-3"}})).await;
    done("label cm/web a=b");
    for kind in ["ingress", "horizontalpodautoscaler", "poddisruptionbudget", "networkpolicy", "role"] {
        rig.wait_for(1, &format!("k8s.lab.*.{kind}.{namespace}.web.created")).await;
    }
    let digests = async |kind: &str, count| {
        let events = rig.wait_for(count, &format!("k8s.lab.core.{kind}.{namespace}.web.*")).await;
        Vec::from_iter(events.iter().map(|event| event["data"]["object"]["dataDigest"].as_str().unwrap().to_owned()))
    };
    let seen = digests("configmap", 3).await;
    assert!(seen[0] != seen[1] && seen[1] == seen[2], "{seen:?}");
    let events = rig.wait_for(2, "k8s.lab.core.event.>").await;
    assert!(events.iter().all(|event| event["data"]["object"]["type"] == "Warning"));
    assert!(rig.events("k8s.lab.core.secret.>").await.is_empty());

    let names = async |line: &str| rig.cli(&[&line.split(' ').collect::<Vec<_>>()[..], &["-o", "name"]].concat()).await;
    let both = "deployment.apps/db\ndeployment.apps/web\n";
    assert_eq!(names(&format!("-n {namespace} at now deploy web")).await, "deployment.apps/web\n");
    assert_eq!(names(&format!("at now deploy,svc -n {namespace}")).await, format!("{both}service/web\n"));
    assert_eq!(names("at now Deployments -A -l team=shop").await, "deployment.apps/web\n");
    assert_eq!(rig.cli(&["at", "now", "deploy/web", "-o", "jsonpath={.spec.replicas}"]).await.trim(), "2");
    assert!(rig.cli(&["at", "now", "deploy", "-o", "wide"]).await.contains("images=app"));
    assert_eq!(rig.cli(&["history", "role", "web"]).await, rig.cli(&["history", "role/web"]).await);
    assert_eq!(names("events deploy --until 1h").await, "");
    for command in ["history", "blame"] {
        assert_eq!(names(&format!("{command} deploy/db deploy/web")).await, both);
    }
    let before = jiff::Timestamp::now().to_string();
    done("label deploy/db team=shop");
    apps::deployment(&rig, "later", 0).await;
    done("label deploy/later team=shop");
    rig.wait_for(1, "k8s.lab.apps.deployment.*.later.updated").await;
    assert_eq!(names(&format!("blame deploy -l team=shop --until {before}")).await, both);
    done("label deploy/db team-");
    done("delete deploy/later");
    let long = "word ".repeat(100);
    rig.plane.kubectl(&["-n", namespace, "annotate", "role/web", &format!("note={long}")], "");
    rig.wait_for(1, "k8s.lab.*.role.*.web.updated").await;
    for query in [&["history"][..], &["blame"], &["diff", &before, "now"]] {
        for (format, is_whole) in [("text", false), ("wide", true)] {
            let printed = rig.cli(&[query, &["role/web", "-o", format]].concat()).await;
            assert!(printed.contains("word word") && printed.contains(&long) == is_whole, "{query:?}: {printed}");
        }
    }
    let mut kubeconfig = rig.plane.kubeconfig_value();
    kubeconfig["contexts"][0]["context"]["namespace"] = "default".into();
    let elsewhere = rig.folder.write("elsewhere", kubeconfig.to_string()).display().to_string();
    assert_eq!(names(&format!("at now svc --kubeconfig {elsewhere}")).await, "service/kubernetes\n");
    assert_eq!(names(&format!("at now deploy -A --kubeconfig {elsewhere}")).await, both);
    let plugin = rig.command("kubectl-wakeline");
    let mut through_kubectl = wakeline_lab::installed("kubectl");
    through_kubectl.envs(plugin.get_envs().filter_map(|(name, value)| Some((name, value?))));
    through_kubectl.env("PATH", std::path::Path::new(plugin.get_program()).parent().unwrap());
    assert_eq!(run(through_kubectl.args(["wakeline", "at", "now", "deploy", "-o", "name"])).unwrap(), both);
    assert!(rig.cli(&["version"]).await.contains(env!("CARGO_PKG_VERSION")));

    done("patch deploy/web -p {\"spec\":{\"strategy\":{\"rollingUpdate\":{\"maxUnavailable\":2}}}}");
    let is_seen = |event: &Logged| event["data"]["object"]["status"]["observedGeneration"] == 2;
    let updates = format!("k8s.lab.apps.deployment.{namespace}.web.*");
    until("its controller has seen that", async || rig.events(&updates).await.iter().any(is_seen)).await;
    let since = jiff::Timestamp::now().to_string();
    rig.roll_out("ann", "web", "set image deploy/web app=app:2").await;
    rig.wait_for(2, "k8s.lab.core.pod.*.*.deleted").await;
    let is_over = |event: &Logged| {
        let status = &event["data"]["object"]["status"];
        status["observedGeneration"] == 3 && status["updatedReplicas"] == 2 && status["replicas"] == 2
    };
    until("the rollout is over", async || rig.events(&updates).await.iter().any(is_over)).await;
    // The scheduler goes on warning.
    let end = rig.events(">").await.last().unwrap().stored - jiff::SignedDuration::from_millis(1);
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    let period = ["--since", &since, "--until", &end.to_string()];
    let tail = async |more: &[&str]| rig.cli(&[&["tail", "--no-follow"], &period[..], more].concat()).await;
    let count = tail(&["--all"]).await.lines().count();
    let folded = tail(&[]).await;
    assert!(folded.lines().count() * 3 < count && folded.contains("2 Pods created"), "{count}: {folded}");
    assert_eq!(json_lines(&tail(&["-o", "json"]).await).len(), count);
    let life = rig.cli(&["history", "deploy/web", "--since", &since]).await;
    assert!(life.lines().count() == 4 && life.contains("↳ rollout"), "{life}");
    let is_status = |event: &Value| event["type"] == "io.wakeline.k8s.status-updated";
    assert!(json_lines(&tail(&["-o", "json"]).await).iter().any(is_status));
    assert!(!json_lines(&tail(&["--no-status", "-o", "json"]).await).iter().any(is_status));
    assert_eq!(tail(&["pods", "--action", "deleted", "-o", "name"]).await.lines().count(), 2);

    let config =
        async_nats::jetstream::consumer::pull::Config { durable_name: Some("my-audit".into()), ..Default::default() };
    rig.jetstream.create_consumer_on_stream(config, "WAKELINE").await.unwrap();
    let status = rig.cli(&["status"]).await;
    assert!(status.contains("my-audit") && !status.contains("httproutes"), "{status}");

    assert!(bridge.terminate().await.success());
    rig.configure("[bridge]\nwatch = ['defaults', { resource = 'secrets', metadata_only = true }]");
    let _bridge = rig.start(BRIDGE);
    digests("secret", 1).await;
    done("patch secret/web -p {\"stringData\":{\"a\":\"MARKER-4\"}}");
    let seen = digests("secret", 2).await;
    assert_ne!(seen[0], seen[1]);
    done("delete role/web");
    rig.wait_for(1, "k8s.lab.*.role.*.web.deleted").await;
    assert_eq!(digests("configmap", 3).await.len(), 3);
    assert!(!rig.nats.stores("MARKER") && !rig.nats.stores("TUFSS0VS"));
}

#[tokio::test]
#[ignore = "needs the folder GATEWAY_API_CRDS"]
async fn gateway_crds_that_come_later_are_watched_by_default() {
    let rig = Rig::alone().await;
    let _bridge = rig.start(BRIDGE);
    rig.synced("deployments_apps").await;
    crate::install_gateway_crds(&rig);
    for (kind, token) in [("HTTPRoute", "httproute"), ("GRPCRoute", "grpcroute")] {
        rig.synced(&format!("{token}s_gateway_networking_k8s_io")).await;
        let spec = json!({"spec": {"hostnames": ["a.example.com"]}});
        let route = rig.create("gateway.networking.k8s.io/v1", kind, "web", spec).await;
        rig.api.patch(&route, json!({"spec": {"hostnames": ["b.example.com"]}})).await;
        rig.wait_for(1, &format!("k8s.lab.*.{token}.*.web.updated")).await;
        let life = rig.cli(&["history", token, "web"]).await;
        assert!(life.contains("+ spec.hostnames") && life.contains("b.example.com"), "{life}");
    }
}
