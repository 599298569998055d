//! What the values make of the Pods.

use super::*;

#[test]
fn it_renders_the_same_twice_and_by_default_may_only_read() {
    for mode in MODES {
        let render = || Rendered::new(&[EVERYTHING], json!({"scaling": {"mode": mode}})).unwrap();
        let rendered = render();
        assert!(rendered.text == render().text, "{mode}");
        let folder = Folder::default();
        run(built("wakeline").arg("check").arg("--config").arg(folder.write("w.yaml", rendered.settings()))).unwrap();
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
}

#[test]
fn the_archiver_takes_a_clouds_identity_and_the_bridge_one_digest_key() {
    let role = json!({"eks.amazonaws.com/role-arn": "a"});
    let credentials = json!([{"secretRef": {"name": "bucket"}}]);
    let archiver = json!({"serviceAccountAnnotations": role, "podLabels": {"a": "b"}, "envFrom": credentials});
    let config = json!({"archive": {"url": "s3://audit/wakeline"}, "nats": {"url": "nats://elsewhere"}});
    let values = json!({"config": config, "programs": {"archiver": archiver}, "nats": {"bundled": false}});
    let rendered = Rendered::new(&[], values).unwrap();
    assert_eq!(rendered.find("ServiceAccount", "w-archiver")["metadata"]["annotations"], role);
    let pod = &rendered.find("Deployment", "w-archiver")["spec"]["template"];
    assert!(pod["metadata"]["labels"]["a"] == "b" && pod["spec"]["containers"][0]["envFrom"] == credentials);
    assert!(!rendered.text.contains("wakeline:w-archiver"));
    assert_eq!(arguments_of(rendered.find("Job", "w-passwords")), ["passwords", "w-passwords", "digest-key"]);

    let own = json!({"name": "WAKELINE_BRIDGE__DIGEST_KEY", "value": "a"});
    let usual = json!({"secretKeyRef": {"name": "mine", "key": "digest-key", "optional": true}});
    for (values, wanted) in [
        (json!({"existingSecret": "mine"}), vec![json!({"name": own["name"], "valueFrom": usual})]),
        (json!({"programs": {"bridge": {"env": [own]}}}), vec![own.clone()]),
        (json!({"config": {"bridge": {"digest_key_file": "/key"}}}), vec![]),
    ] {
        let rendered = Rendered::new(&[], values).unwrap();
        let all = rendered.find("Deployment", "w-bridge").items("/spec/template/spec/containers/0/env");
        assert_eq!(Vec::from_iter(all.iter().filter(|variable| variable["name"] == own["name"]).cloned()), wanted);
    }
}

#[test]
fn every_pod_runs_its_program_from_the_one_image_with_the_common_labels() {
    let digest = format!("sha256:{}", "a".repeat(64));
    let alert = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "{{ $a }}"}});
    let templated = "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ .Release.Name }}-b'}}";
    let image = json!({"registry": "example.com:5000/team", "tag": "1.2", "digest": digest});
    let values = json!({"image": image, "commonLabels": {"team": "a"}, "extraObjects": [alert, templated],
        "defaults": {"podLabels": {"tier": "b"}}, "nats": {"podLabels": {"tier": "b"}}});
    let rendered = Rendered::new(&[EVERYTHING], values).unwrap();
    for object in &rendered.objects {
        assert_eq!(object.label("team"), Some("a"), "{}", object.reference());
        // A workload's selector cannot be changed.
        assert!(!object["spec"]["selector"].to_string().contains("team"), "{}", object.reference());
    }
    assert_eq!(rendered.find("ConfigMap", "a")["data"], alert["data"]);
    rendered.find("ConfigMap", "w-b");

    let pods = rendered.pods();
    assert_eq!(pods.len(), 19);
    for (name, pod) in &pods {
        assert!(pod["metadata"]["labels"]["team"] == "a" && pod["metadata"]["labels"]["tier"] == "b", "{name}");
        assert_eq!(pod["spec"]["nodeSelector"]["kubernetes.io/os"], "linux", "{name}");
        let container = &pod["spec"]["containers"][0];
        if name != "w-nats" {
            assert_eq!(container["image"], format!("example.com:5000/team/wakeline:1.2@{digest}"));
            let program = container["command"][0].as_str().unwrap().strip_prefix("/usr/local/bin/").unwrap();
            let arguments = container["args"].as_array().unwrap().iter().filter_map(Value::as_str);
            run(built(program).args(arguments).arg("--help")).unwrap();
        }
    }
}

#[test]
fn nats_takes_the_usual_pod_settings_and_an_override_keeps_the_other_resources() {
    let placement =
        json!({"nodeSelector": {"pool": "a"}, "tolerations": [{"operator": "Exists"}], "priorityClassName": "high"});
    let mut nats = placement.clone();
    json_patch::merge(&mut nats, &json!({"annotations": {"a": "b"}, "podAnnotations": {"c": "d"}, "replicas": 3}));
    nats["podSecurityContext"] = json!({"runAsUser": 1000, "fsGroup": 1000});
    let programs = json!({"bridge": {"resources": {"limits": {"memory": "1Gi"}}, "securityContext": {"runAsUser": 7}},
        "node-labeller": {"resources": {"limits": null}, "replicas": 2, "disruptionBudget": false}});
    let config = json!({"functions": {"node-labeller": {}, "runner": {}}});
    let rendered = Rendered::new(&[], json!({"nats": nats, "programs": programs, "config": config})).unwrap();
    let pods = rendered.pods();

    assert_eq!(rendered.find("StatefulSet", "w-nats").annotation("a"), Some("b"));
    assert_eq!(pods["w-nats"]["metadata"]["annotations"]["c"], "d");
    let spec = &pods["w-nats"]["spec"];
    assert_eq!(spec["nodeSelector"], json!({"pool": "a", "kubernetes.io/os": "linux"}));
    assert!(spec["tolerations"] == placement["tolerations"] && spec["priorityClassName"] == "high");
    assert!(spec["securityContext"]["runAsUser"] == 1000 && spec["securityContext"]["fsGroup"] == 1000);
    assert!(spec["containers"][0]["securityContext"]["runAsUser"].is_null());

    let requests = json!({"cpu": "10m", "memory": "32Mi"});
    let [bridge, labeller] = ["w-bridge", "w-node-labeller"].map(|name| &pods[name]["spec"]["containers"][0]);
    assert_eq!(bridge["resources"], json!({"requests": requests, "limits": {"memory": "1Gi"}}));
    assert_eq!(labeller["resources"], json!({"requests": requests}));
    assert!(bridge["securityContext"]["runAsUser"] == 7 && bridge["securityContext"]["readOnlyRootFilesystem"] == true);

    let budgets = rendered.of_kinds(&["PodDisruptionBudget"]);
    assert_eq!(Vec::from_iter(budgets.iter().map(|budget| budget.name())), ["w-bridge", "w-consumer-proxy", "w-nats"]);
    for budget in budgets {
        let mut labels = pods[budget.name()]["metadata"]["labels"].clone();
        // It differs among the Pods during an update.
        labels.as_object_mut().unwrap().remove("wakeline.io/settings");
        assert_eq!(budget["spec"]["selector"]["matchLabels"], labels);
    }
}

#[test]
fn on_openshift_only_the_agent_names_a_user() {
    let with_ids = |values: Value, flags: &[&str]| {
        let pods = Rendered::with_flags(&[EVERYTHING], values, flags).unwrap().pods().into_iter();
        let has_id =
            |pod: &Value| ["runAsUser", "runAsGroup", "fsGroup"].iter().any(|key| pod.to_string().contains(key));
        Vec::from_iter(pods.filter(|(_, pod)| has_id(pod)).map(|(name, _)| name))
    };
    let detected = ["--api-versions", "security.openshift.io/v1"];
    assert_eq!(with_ids(json!({}), &detected), ["w-plugin-agent"]);
    assert_eq!(with_ids(json!({"openshift": true}), &[]), ["w-plugin-agent"]);
    assert_eq!(with_ids(json!({"openshift": false}), &detected).len(), 19);
}

#[test]
fn the_agent_avoids_nodes_without_a_kubelet_whatever_affinity_it_is_given() {
    let conditions = json!([{"key": "eks.amazonaws.com/compute-type", "operator": "NotIn", "values": ["fargate"]},
        {"key": "type", "operator": "NotIn", "values": ["virtual-kubelet"]}]);
    let terms = |affinity: Value| {
        let values = json!({"config": {"functions": {"plugin-registrar": {}}}, "defaults": {"affinity": affinity}});
        let pod = &Rendered::new(&[], values).unwrap().pods()["w-plugin-agent"];
        pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
            .clone()
    };
    assert_eq!(terms(json!({})), json!([{"matchExpressions": conditions}]));
    let has = |key: &str| json!({"key": key, "operator": "Exists"});
    let either = json!({"nodeSelectorTerms": [{"matchExpressions": [has("a")]}, {"matchExpressions": [has("b")]}]});
    assert_eq!(
        terms(json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": either}})),
        json!(["a", "b"].map(|key| json!({"matchExpressions": [has(key), conditions[0], conditions[1]]})))
    );
}

#[test]
fn an_own_secret_of_the_first_release_needs_no_new_key() {
    let keys = |restorer: bool| {
        let config = json!({"functions": {"plugin-registrar": {}}});
        let values = json!({"config": config, "existingSecret": "mine", "nats": {"restorer": restorer}});
        let rendered = Rendered::new(&[], values).unwrap();
        let made = ["passwords", "w-agent-authorizer", "agent-authorizer", "--key-pair", "agent-issuer"];
        assert_eq!(arguments_of(rendered.find("Job", "w-passwords")), made);
        let variables =
            rendered.pods().into_values().flat_map(|pod| pod["spec"]["containers"][0]["env"].as_array().cloned());
        let wanted = variables.flatten().map(|variable| variable["valueFrom"]["secretKeyRef"].clone());
        let of_own = wanted.filter(|key| key["name"] == "mine" && key["optional"] != true);
        Vec::from_iter(BTreeSet::from_iter(of_own.map(|key| key["key"].as_str().unwrap().to_owned())))
    };
    assert_eq!(keys(false), ["bridge", "init", "plugin-registrar", "reader", "route"]);
    assert!(keys(true).contains(&"restorer".to_owned()));
}
