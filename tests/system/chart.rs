//! The Helm chart: what it renders, the rights that it gives, and a real install.

use std::{collections::BTreeSet, fs, process::Command, sync::Arc};

use serde_json::{Value, json};
use wakeline_lab::{
    ControlPlane, Node, Rig, built,
    chart::{CHART, EVERYTHING, Rendered, helm},
    eventually, installed, run,
};
use wakeline_schemas::Object;

use crate::{json_lines, refused, upstream};

const MODES: [&str; 3] = ["fixed", "keda", "knative"];

async fn cluster_with(rendered: &Rendered, kinds: &[&str]) -> Rig {
    // The cleaner may list MutatingAdmissionPolicies, which this server does not serve by default.
    let flags = [
        "--allow-privileged",
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ];
    let rig = Rig::on(Arc::new(ControlPlane::with_flags(&flags)), 1).await;
    rig.api.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "wakeline"}})).await;
    for object in rendered.of_kinds(kinds) {
        rig.api.create(Value::clone(object)).await;
    }
    rig
}

#[test]
fn it_renders_the_same_twice_and_by_default_may_only_read() {
    for mode in MODES {
        let render = || Rendered::new(&[EVERYTHING], json!({"scaling": {"mode": mode}})).unwrap();
        assert!(render().text == render().text, "{mode}");
        let folder = wakeline_lab::Folder::default();
        run(built("wakeline").arg("check").arg("--config").arg(folder.write("w.yaml", render().settings()))).unwrap();
    }
    let plain = Rendered::new(&[], json!({"existingSecret": "mine"})).unwrap();
    let verbs = plain.of_kinds(&["ClusterRole", "Role"]).into_iter().flat_map(|role| role.items("/rules"));
    let verbs: BTreeSet<&str> =
        verbs.flat_map(|rule| rule["verbs"].as_array().unwrap()).filter_map(Value::as_str).collect();
    assert_eq!(Vec::from_iter(verbs), ["get", "list", "watch"]);
    assert!(!plain.text.contains("w-passwords") && plain.of_kinds(&["Secret"]).is_empty());
    for definition in plain.of_kinds(&["CustomResourceDefinition"]) {
        assert_eq!(definition.annotation("helm.sh/resource-policy"), Some("keep"));
        assert!(definition.annotation("argocd.argoproj.io/sync-options").unwrap().contains("Prune=false"));
    }
    let external = json!({"nats": {"bundled": false}, "config": {"nats": {"url": "nats://elsewhere"}}});
    assert!(Rendered::new(&[], external).unwrap().of_kinds(&["StatefulSet"]).is_empty());
    for (values, said) in [
        (json!({"scaling": {"mode": "auto"}}), "scaling/mode"),
        (json!({"config": {"functions": {"node-labeller": {"rule": []}}}}), "rule"),
        (json!({"config": {"bridge": {"watch": ["widget"]}}}), "write it as <plural>.<group>"),
        (
            json!({"config": {"functions": {"mine": {"script": "a.js"}}}}),
            "--set-file config.functions.mine.source=a.js",
        ),
        (json!({"nats": {"bundled": false}}), "set config.nats.url"),
    ] {
        let error = Rendered::new(&[], values).err().unwrap();
        assert!(error.contains(said), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs the folder UPSTREAM_SCHEMAS"]
async fn upstream_every_mode_passes_strict_validation_and_the_restricted_standard() {
    let rig = cluster_with(&Rendered::new(&[], json!({})).unwrap(), &[]).await;
    for file in ["keda-scaledobjects.yaml", "knative-service.yaml"] {
        // Knative's names a webhook that is not there.
        let mut definition = wakeline_settings::read_yaml(upstream(file).as_ref()).unwrap().pop().unwrap();
        json_patch::merge(&mut definition, &json!({"spec": {"conversion": null}}));
        rig.api.create(definition).await;
    }
    rig.plane.kubectl(&["wait", "--for=condition=Established", "crd", "--all"], "");
    rig.plane.kubectl(&["label", "namespace", "wakeline", "pod-security.kubernetes.io/warn=restricted"], "");
    let create = |objects: Vec<&Object>| {
        let file =
            rig.folder.write("list.json", json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
        let arguments = ["create", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f"];
        run(rig.plane.kubectl_command(&arguments).arg(file))
    };
    for (mode, kind) in MODES.into_iter().zip(["Deployment", "ScaledObject", "Service"]) {
        let rendered = Rendered::new(&[EVERYTHING], json!({"scaling": {"mode": mode}})).unwrap();
        rendered.find(kind, "w-node-labeller");
        let (agent, others): (Vec<&Object>, _) =
            rendered.objects.iter().partition(|object| object.kind() == "DaemonSet");
        create(others).unwrap();
        assert!(create(agent).unwrap_err().contains("would violate PodSecurity"));
    }
}

#[tokio::test]
async fn each_service_account_has_just_the_rights_that_check_asks_for() {
    for dry_run in [false, true] {
        let rendered = Rendered::new(&[EVERYTHING], json!({"config": {"dry_run": dry_run}})).unwrap();
        let rig = cluster_with(
            &rendered,
            &["CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"],
        )
        .await;
        let settings = rig.folder.write("w.yaml", rendered.settings()).display().to_string();
        let check = ["--config", &settings, "check", "--live", "--release", "wakeline/w"];
        assert!(String::from_utf8_lossy(&rig.try_cli(&check).await.stdout).contains("run `wakeline init`"));
        rig.cli(&["--config", &settings, "init"]).await;
        let checks = eventually("the rights are in force", async || {
            let output = rig.try_cli(&[&check[..], &["-o", "json"]].concat()).await;
            let checks = json_lines(&String::from_utf8_lossy(&output.stdout));
            if output.status.success() {
                Ok(checks)
            } else {
                Err(checks.into_iter().find(|check| check["problem"].is_string()))
            }
        })
        .await;

        let served = rig.plane.kubectl(&["api-resources", "-o", "name"], "");
        for role in rendered
            .of_kinds(&["ClusterRole", "Role"])
            .into_iter()
            .filter(|role| role.name() != "w-passwords" && !role.name().ends_with("-function-author"))
        {
            for (rule, verb) in role
                .items("/rules")
                .iter()
                .flat_map(|rule| rule["verbs"].as_array().unwrap().iter().map(move |verb| (rule, verb)))
            {
                let group = rule["apiGroups"][0].as_str().unwrap();
                let resource = rule["resources"][0].as_str().unwrap();
                let is_asked = checks.iter().map(|check| &check["check"]).any(|check| {
                    let right = &check["right"];
                    let parts = resource.split_once('/');
                    check["program"].as_str() == role.label("app.kubernetes.io/component")
                        && (right["group"] == group
                            && right["verb"] == *verb
                            && right["namespace"].as_str() == role.namespace())
                        && (resource == "*" || right["resource"] == parts.map_or(resource, |(own, _)| own))
                        && (right["subresource"].as_str(), &right["name"])
                            == (parts.map(|(_, sub)| sub), &rule["resourceNames"][0])
                });
                let is_served = group.is_empty()
                    || served.lines().any(|name| name.split_once('.').is_some_and(|(_, own)| own == group));
                assert!(is_asked || !is_served, "{} need not {verb} {rule}", role.name());
            }
        }

        rig.plane.kubectl(&["delete", "clusterrolebinding", "wakeline:w-node-labeller"], "");
        rig.plane.kubectl(&["delete", "crd", "workerpools.wakeline.io"], "");
        eventually("the losses are named", async || {
            let said = String::from_utf8_lossy(&rig.try_cli(&check).await.stdout).into_owned();
            if said.contains("node-labeller may not get nodes.")
                && said.contains("no resource `workerpool.wakeline.io`")
            {
                Ok(())
            } else {
                Err(said)
            }
        })
        .await;
        assert!(refused(&rig, &check).await.contains(" problems of "));
    }
}

#[test]
fn the_alerts_fire_and_they_and_the_dashboard_use_only_metrics_that_exist() {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    run(installed("promtool").args(["test", "rules", &format!("{root}/tests/fixtures/alerts-test.yaml")])).unwrap();
    let dashboard: Value = serde_json::from_slice(&fs::read(format!("{CHART}/files/dashboard.json")).unwrap()).unwrap();
    let rule = |panel: &Value| json!({"record": "a", "expr": panel["targets"][0]["expr"].as_str().unwrap().replace("$__rate_interval", "1m")});
    let rules = json!({"groups": [{"name": "a", "rules": dashboard["panels"].as_array().unwrap().iter().map(rule).collect::<Value>()}]});
    let folder = wakeline_lab::Folder::default();
    run(installed("promtool")
        .args(["check", "rules", "--lint=none"])
        .arg(folder.write("rules.yaml", rules.to_string())))
    .unwrap();

    let declared = run(Command::new("grep")
        .args(["-rhA1", "--include=*.rs", "^\\(pub(crate) \\)\\?static"])
        .args(["lib", "bridge", "functions"])
        .current_dir(root))
    .unwrap();
    let used = fs::read_to_string(format!("{CHART}/files/alerts.yaml")).unwrap() + &rules.to_string();
    for metric in
        used.split(|c: char| c != '_' && !c.is_ascii_lowercase()).filter_map(|word| word.strip_prefix("wakeline_"))
    {
        assert!(declared.contains(&format!("\"{}\"", metric.trim_end_matches("_total"))), "{metric}");
    }
}

#[tokio::test]
#[ignore = "needs root, namespaces, a kubelet and containerd"]
async fn real_kubelet_runs_the_chart_and_an_upgrade_reaches_existing_objects() {
    let Some(node) = Node::enter("chart::real_kubelet_runs_the_chart_and_an_upgrade_reaches_existing_objects").await
    else {
        return;
    };
    let ours = ["", "-bridge", "-node-labeller", "-plugin-registrar", "-plugin-agent", "-runner"]
        .map(|name| built(&format!("wakeline{name}")));
    node.load_images(&Vec::from_iter(
        ours.iter().chain([&installed("nats-server")]).map(|program| program.get_program().into()),
    ));
    for name in ["nats", "archives"] {
        run(Command::new("install").args(["-d", "-m", "777"]).arg(node.folder.join(name))).unwrap();
        let claim = json!({"namespace": "wakeline", "name": if name == "nats" { "data-w-nats-0" } else { name }});
        let spec = json!({"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "claimRef": claim, "hostPath": {"path": node.folder.join(name)}});
        node.api
            .create(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}))
            .await;
    }
    let spot = json!({"karpenter.sh/capacity-type": "spot"});
    let spot = node.api.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "spot", "labels": spot}, "spec": {"unschedulable": true}})).await;
    let on_n1 = json!({"kubernetes.io/hostname": "n1"});
    let mut values = json!({"config": {"functions": {"node-labeller": {}, "plugin-registrar": {}, "runner": {}}}, "defaults": {"nodeSelector": on_n1},
        "nats": {"image": "localhost/nats-server:0.1.0"}, "export": {"enabled": true, "claim": "archives"}});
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

    run_helm(&["install", "w", "--create-namespace"], &values).await;
    node.api.once("the Node is labelled", &spot, |node| node.label("cluster.x-k8s.io/interruptible").is_some()).await;
    // In the image, with a read-only root and the runtime's own seccomp profile.
    let manifest = ["fn", "manifest", "namespace-defaults", "-n", "wakeline", "--release", "wakeline/w"];
    node.plane.kubectl(&["apply", "-f", "-"], &run(built("wakeline").args(manifest)).unwrap());
    node.plane.kubectl(&["label", "namespace", "default", "team=a"], "");
    wakeline_lab::until("a script has made the quota", async || {
        !node.api.list("/api/v1/namespaces/default/resourcequotas").await.is_empty()
    })
    .await;
    node.plane.kubectl(&["label", "namespace", "default", "team-"], "");
    let passwords =
        node.api.list("/api/v1/namespaces/wakeline/secrets?fieldSelector=metadata.name=w-passwords").await.remove(0);
    values["config"]["functions"]["node-labeller"] = json!({"rules": [{"name": "all", "labels": {"new": "rule"}}]});
    run_helm(&["upgrade", "w"], &values).await;
    node.api.once("the new rule has reached it", &spot, |node| node.label("new").is_some()).await;
    assert!(node.api.get(&passwords).await.unwrap()["data"] == passwords["data"]);

    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    node.api.create(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "archives", "namespace": "wakeline"}, "spec": claim})).await;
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
