//! What the API server and Knative make of the objects.

use super::*;
use crate::upstream;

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
        let nats = json!({"tls": {"enabled": true, "existingSecret": "a"}});
        let values = json!({"scaling": {"mode": mode}, "nats": nats, "openshift": mode == "keda"});
        let rendered = Rendered::new(&[EVERYTHING], values).unwrap();
        rendered.find(kind, "w-node-labeller");
        let (agent, others): (Vec<&Object>, _) =
            rendered.objects.iter().partition(|object| object.kind() == "DaemonSet");
        create(others).unwrap();
        assert!(create(agent).unwrap_err().contains("would violate PodSecurity"));
    }
}

#[test]
fn the_chart_refuses_the_quotas_and_limits_that_the_api_server_would() {
    let (plane, folder) = (ControlPlane::shared(), Folder::default());
    let create = |kind: &str, spec: Value| {
        let object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec});
        let file = folder.write("object.json", object.to_string());
        run(plane.kubectl_command(&["create", "--dry-run=server", "-f"]).arg(file)).err()
    };
    let render = |params: Value| {
        let function = json!({"catalogue": "namespace-defaults", "params": params});
        Rendered::new(&[], json!({"config": {"functions": {"mine": function}}, "crds": false})).err()
    };
    let agree = |server: Option<String>, chart: Option<String>, message: Option<&str>| {
        assert_eq!([server.is_some(), chart.is_some()], [message.is_some(); 2], "{server:?} {chart:?}");
        assert!(chart.iter().zip(message).all(|(error, message)| error.contains(message)), "{chart:?}");
    };

    let known = "pods services services.loadbalancers services.nodeports configmaps secrets persistentvolumeclaims \
        replicationcontrollers resourcequotas cpu memory ephemeral-storage requests.cpu requests.memory limits.cpu \
        limits.memory requests.ephemeral-storage limits.ephemeral-storage requests.storage hugepages-2Mi \
        requests.hugepages-1Gi count/jobs.batch requests.nvidia.com/gpu";
    for (quota, message) in [
        (Value::from_iter(known.split(' ').map(|name| (name, "2"))), None),
        (json!({"pods": 0, "cpu": "0.5"}), None),
        (json!({"pod": 5}), Some("mine.params.quota.pod is unknown")),
        (json!({"deployments": 5}), Some("`count/deployments.apps`")),
        (json!({"storage": "1Gi"}), Some("requests.storage")),
        (json!({"limits.hugepages-2Mi": "1Gi"}), Some("is unknown")),
        (json!({"pods": "1.5"}), Some("a whole number")),
    ] {
        agree(create("ResourceQuota", json!({"hard": quota})), render(json!({"quota": quota})), message);
    }
    for (requests, limits, message) in [
        (json!({"cpu": "300m"}), json!({"cpu": 0.3, "ephemeral-storage": "1Gi", "nvidia.com/gpu": 1}), None),
        (Value::Null, json!({"memory": "64Mi"}), None),
        (json!({"memory": "1Gi"}), json!({"memory": "1G"}), Some("mine.params: the memory request 1Gi is above")),
        (json!({"mem": "1Gi"}), Value::Null, Some("mine.params.requests.mem is unknown")),
    ] {
        let spec = json!({"limits": [{"type": "Container", "defaultRequest": requests, "default": limits}]});
        agree(create("LimitRange", spec), render(json!({"requests": requests, "limits": limits})), message);
    }
    assert!(render(json!({"limits": {"memory": "64Mi"}})).unwrap().contains("request 128Mi is above"));
}

#[test]
fn a_knative_service_has_only_fields_that_need_no_feature_flag_unless_that_flag_is_named() {
    // What Knative Serving's field masks let through with its default flags.
    let of_pod = ["serviceAccountName", "containers", "volumes", "imagePullSecrets", "enableServiceLinks"];
    let of_container = [
        "name",
        "image",
        "imagePullPolicy",
        "command",
        "args",
        "env",
        "envFrom",
        "resources",
        "securityContext",
        "volumeMounts",
    ];
    let has_only = |object: &Value, allowed: &[&str]| {
        assert!(object.as_object().unwrap().keys().all(|key| allowed.contains(&key.as_str())), "{object}");
    };
    let values = json!({"scaling": {"mode": "knative"}, "defaults": {"replicas": 2}, "nats": {"tls": {"enabled": true, "existingSecret": "a"}}});
    let rendered = Rendered::new(&[EVERYTHING], values).unwrap();
    let services = rendered.objects.iter().filter(|object| object.api_version() == "serving.knative.dev/v1");
    let specs = Vec::from_iter(services.map(|service| &service["spec"]["template"]["spec"]));
    assert_eq!(specs.len(), 5);
    for spec in specs {
        has_only(spec, &of_pod);
        has_only(&spec["containers"][0], &of_container);
        spec["volumes"]
            .as_array()
            .unwrap()
            .iter()
            .for_each(|volume| has_only(volume, &["name", "configMap", "secret"]));
        assert!(!spec.to_string().contains("fieldRef"));
    }

    for (key, value, flag) in [
        ("nodeSelector", json!({"a": "b"}), "kubernetes.podspec-nodeselector"),
        ("podSecurityContext", json!({"fsGroup": 1}), "kubernetes.podspec-securitycontext"),
        ("volumes", json!([{"name": "a", "csi": {"driver": "a"}}]), "kubernetes.podspec-volumes-csi"),
        (
            "env",
            json!([{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]),
            "kubernetes.podspec-fieldref",
        ),
    ] {
        let render = |features: &[&str]| {
            let scaling = json!({"mode": "knative", "knative": {"features": features}});
            Rendered::new(
                &[],
                json!({"scaling": scaling, "defaults": {key: value}, "config": {"functions": {"node-labeller": {}}}}),
            )
        };
        let error = render(&[]).err().unwrap();
        assert!(error.contains(&format!("defaults.{key} needs Knative's feature flag {flag}")), "{error}");
        render(&[flag]).unwrap();
    }
}
