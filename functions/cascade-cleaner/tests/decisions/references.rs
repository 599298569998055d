//! What anything still refers to stays. `api_types` checks that no field is missing; these are the spellings.

use super::*;

/// Checks that a declared object stays beside `user`, and goes once that has gone.
#[track_caller]
fn assert_keeps(user: Value, api_version: &str, kind: &str, name: &str) {
    let sandbox = sandbox(json!({"namespaces": [], "dependents": [kind]}));
    let web = sandbox.put(deployment("web", "web"));
    sandbox.put(annotated(object(api_version, kind, name, json!({})), "wakeline.io/delete-with", "deployment/web"));
    let user = sandbox.put(user);
    let deletion = sandbox.delete(&web);
    assert_spared(&sandbox, &deletion, &format!("{} uses it too", user.object().unwrap().reference()));
    sandbox.delete(&user);
    assert_eq!(deleted(&sandbox), [name]);
}

fn with_pods(spec: Value) -> Value {
    merged(deployment("db", "db"), json!({"spec": {"template": {"spec": spec}}}))
}

fn top_level(api_version: &str, kind: &str, fields: Value) -> Value {
    merged(cluster_wide(api_version, kind, "user", json!({})), fields)
}

#[test]
fn the_routes_of_common_proxies_and_meshes_keep_a_service() {
    let routes = |service: Value| json!({"routes": [{"services": [service]}]});
    let istio = |protocol: &str, host: &str| {
        let spec = json!({protocol: [{"route": [{"destination": {"host": host}}]}]});
        object("networking.istio.io/v1", "VirtualService", "r", spec)
    };
    let elsewhere = |route: Value| merged(route, json!({"metadata": {"namespace": "edge"}}));
    for user in [
        istio("http", "x"),
        elsewhere(istio("tcp", "x.shop.svc.cluster.local")),
        object("traefik.io/v1alpha1", "IngressRoute", "r", routes(json!({"name": "x"}))),
        elsewhere(object(
            "traefik.io/v1alpha1",
            "IngressRouteTCP",
            "r",
            routes(json!({"name": "x", "namespace": "shop"})),
        )),
        object("projectcontour.io/v1", "HTTPProxy", "r", routes(json!({"name": "x"}))),
        object("route.openshift.io/v1", "Route", "r", json!({"to": {"kind": "Service", "name": "x"}})),
        object("k8s.nginx.org/v1", "VirtualServer", "r", json!({"upstreams": [{"name": "a", "service": "x"}]})),
        elsewhere(object("k8s.nginx.org/v1", "TransportServer", "r", json!({"upstreams": [{"service": "shop/x"}]}))),
        object("getambassador.io/v3alpha1", "Mapping", "r", json!({"service": "http://x:8080"})),
    ] {
        assert_keeps(user, "v1", "Service", "x");
    }
}

#[test]
fn each_way_to_name_a_service_keeps_it() {
    let far = json!({"name": "x", "namespace": "shop"});
    let mirror = json!([{"filters": [{"requestMirror": {"backendRef": far}}]}]);
    let parent = |group: &str| json!({"parentRefs": [{"group": group, "kind": "Service", "name": "x"}]});
    let hook = |client: Value| {
        top_level(
            "admissionregistration.k8s.io/v1",
            "ValidatingWebhookConfiguration",
            json!({"webhooks": [{"clientConfig": client}]}),
        )
    };
    let alias =
        |host: &str| object("v1", "Service", "other/alias", json!({"type": "ExternalName", "externalName": host}));
    let conversion = json!({"conversion": {"webhook": {"clientConfig": {"service": far}}}});
    let metric =
        json!({"metrics": [{"object": {"describedObject": {"apiVersion": "v1", "kind": "Service", "name": "x"}}}]});
    for user in [
        gateway("HTTPRoute", "mesh", parent("")),
        gateway("GRPCRoute", "mesh", parent("core")),
        gateway("HTTPRoute", "other/mirror", json!({"rules": mirror})),
        gateway("TCPRoute", "other/far", json!({"rules": [{"backendRefs": [far]}]})),
        gateway("BackendTLSPolicy", "policy", json!({"targetRefs": [{"group": "", "kind": "Service", "name": "x"}]})),
        ingress("ing", &["x"]),
        hook(json!({"service": far})),
        hook(json!({"url": "https://x.shop.svc:8443/check"})),
        cluster_wide("apiregistration.k8s.io/v1", "APIService", "v1.example.com", json!({"service": far})),
        cluster_wide("apiextensions.k8s.io/v1", "CustomResourceDefinition", "a.example.com", conversion),
        alias("x.shop.svc.cluster.local."),
        alias("db-0.X.shop"),
        with_pods(json!({"subdomain": "x"})),
        object("autoscaling/v2", "HorizontalPodAutoscaler", "hpa", metric),
        object("multicluster.x-k8s.io/v1alpha1", "ServiceExport", "x", json!({})),
        object("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", "group", json!({"serviceRef": {"name": "x"}})),
    ] {
        assert_keeps(user, "v1", "Service", "x");
    }
}

#[test]
fn each_way_to_name_a_secret_keeps_it() {
    let near = json!({"name": "x"});
    let far = json!({"name": "x", "namespace": "shop"});
    let volume = |volume: Value| with_pods(json!({"volumes": [volume]}));
    let class = |name: &str, namespace: &str| {
        let parameters = json!({"csi.storage.k8s.io/node-stage-secret-name": name, "csi.storage.k8s.io/node-stage-secret-namespace": namespace});
        top_level("storage.k8s.io/v1", "StorageClass", json!({"parameters": parameters}))
    };
    let pods = json!({"spec": {"initContainers": [{"envFrom": [{"secretRef": near}]}]}});
    for user in [
        volume(json!({"csi": {"nodePublishSecretRef": near}})),
        volume(json!({"azureFile": {"secretName": "x"}})),
        volume(json!({"projected": {"sources": [{"secret": near}]}})),
        object("batch/v1", "CronJob", "cron", json!({"jobTemplate": {"spec": {"template": pods}}})),
        object("keda.sh/v1alpha1", "ScaledJob", "scaled", json!({"jobTargetRef": {"template": pods}})),
        merged(object("v1", "PodTemplate", "template", json!({})), json!({"template": pods})),
        merged(object("v1", "ServiceAccount", "account", json!({})), json!({"imagePullSecrets": [near]})),
        object("networking.k8s.io/v1", "Ingress", "ing", json!({"tls": [{"secretName": "x"}]})),
        annotated(ingress("ing", &[]), "nginx.ingress.kubernetes.io/auth-tls-secret", "shop/x"),
        annotated(ingress("other/ing", &[]), "nginx.ingress.kubernetes.io/auth-tls-secret", "shop/x"),
        gateway("Gateway", "other/gate", json!({"listeners": [{"tls": {"certificateRefs": [far]}}]})),
        cluster_wide("v1", "PersistentVolume", "pv", json!({"csi": {"nodeStageSecretRef": far}})),
        cluster_wide(
            "v1",
            "PersistentVolume",
            "pv",
            json!({"azureFile": {"secretName": "x", "secretNamespace": "shop"}}),
        ),
        class("x", "shop"),
        class("${pvc.name}", "${pvc.namespace}"),
    ] {
        assert_keeps(user, "v1", "Secret", "x");
    }
}

#[test]
fn claims_accounts_and_policies_are_kept_by_their_users() {
    let set = object(
        "apps/v1",
        "StatefulSet",
        "db",
        json!({"replicas": 0, "volumeClaimTemplates": [{"metadata": {"name": "data"}}]}),
    );
    assert_keeps(set, "v1", "PersistentVolumeClaim", "data-db-0");
    let copy = object(
        "v1",
        "PersistentVolumeClaim",
        "copy",
        json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": "x"}}),
    );
    assert_keeps(copy, "v1", "PersistentVolumeClaim", "x");
    assert_keeps(with_pods(json!({"serviceAccountName": "x"})), "v1", "ServiceAccount", "x");
    let subjects = json!({"subjects": [{"kind": "ServiceAccount", "name": "x", "namespace": "shop"}]});
    assert_keeps(
        top_level("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", subjects),
        "v1",
        "ServiceAccount",
        "x",
    );
    assert_keeps(deployment("db", "db"), "networking.k8s.io/v1", "NetworkPolicy", "for-all");
}

#[test]
fn an_admission_policy_keeps_only_parameters_of_its_kind() {
    const VERSION: &str = "admissionregistration.k8s.io/v1";
    for (kind, expected) in [("ConfigMap", vec![]), ("Widget", vec!["limits"])] {
        let binding = json!({"policyName": "policy", "paramRef": {"selector": {}}});
        let objects = [
            declared("limits", "deployment/web"),
            cluster_wide(VERSION, "ValidatingAdmissionPolicy", "policy", json!({"paramKind": {"kind": kind}})),
            cluster_wide(VERSION, "ValidatingAdmissionPolicyBinding", "binding", binding),
        ];
        assert_eq!(taken(json!({}), objects), expected);
    }
}

#[test]
fn a_namesake_of_another_namespace_or_kind_keeps_nothing() {
    let backend = |backend: Value| json!({"rules": [{"backendRefs": [backend]}]});
    let objects = [
        service("svc", "web"),
        gateway("GRPCRoute", "other/near", backend(json!({"name": "svc"}))),
        gateway(
            "GRPCRoute",
            "import",
            backend(json!({"name": "svc", "kind": "ServiceImport", "group": "multicluster.x-k8s.io"})),
        ),
        gateway("GRPCRoute", "gate", json!({"parentRefs": [{"name": "svc"}]})),
        object("v1", "Service", "alias", json!({"type": "ExternalName", "externalName": "svc.shop.example.com"})),
        object("multicluster.x-k8s.io/v1alpha1", "ServiceExport", "other/svc", json!({})),
        with_pods(json!({"volumes": [{"configMap": {"name": "svc"}}]})),
    ];
    assert_eq!(taken(json!({}), objects), ["svc"]);
}

#[test]
fn endpoints_that_someone_else_adds_keep_a_service() {
    for (manager, expected) in [("endpointslice-controller.k8s.io", vec!["svc"]), ("vms.example.com", vec![])] {
        let labels = json!({"kubernetes.io/service-name": "svc", "endpointslice.kubernetes.io/managed-by": manager});
        let slice = with(object("discovery.k8s.io/v1", "EndpointSlice", "slice", json!({})), "labels", labels);
        assert_eq!(taken(json!({}), [service("svc", "web"), slice]), expected);
    }
}

#[test]
fn a_meshs_route_and_its_service_keep_each_other() {
    let spec =
        json!({"parentRefs": [{"kind": "Service", "name": "svc"}], "rules": [{"backendRefs": [{"name": "svc"}]}]});
    assert!(taken(json!({}), [service("svc", "web"), gateway("HTTPRoute", "mesh", spec)]).is_empty());
}

#[test]
fn a_user_that_goes_too_is_deleted_first_and_only_that_holds_back_the_rest() {
    let sandbox = sandbox(json!({"dependents": ["configmaps", "deployments"]}));
    let web = sandbox.put(deployment("web", "web"));
    let canary = annotated(deployment("canary", "web"), "wakeline.io/delete-with", "deployment/web");
    put_all(&sandbox, [canary, service("svc", "web"), ingress("ing", &["svc"]), declared("free", "deployment/web")]);
    let deletion = sandbox.delete(&web);
    sandbox.advance(30);
    let plan = sandbox.decide(&deletion);
    assert_eq!(
        Vec::from_iter(plan.steps.iter().map(|step| &step.target.object.name)),
        ["free", "canary", "svc", "ing"]
    );
    assert!(!plan.in_order);
}

#[test]
fn an_old_revision_keeps_what_a_rollback_would_mount_but_not_what_selected_its_pods() {
    let sandbox = sandbox(json!({}));
    let [web, db] = ["web", "db"].map(|name| sandbox.put(deployment(name, name)));
    let mounting = json!({"spec": {"template": {"spec": {"volumes": [{"configMap": {"name": "settings"}}]}}}});
    let old = owned_by(merged(workload("apps/v1", "ReplicaSet", "db-1", "web"), mounting), &db);
    put_all(&sandbox, [old, declared("settings", "deployment/web"), service("svc", "web")]);
    sandbox.delete(&web);
    assert_eq!(deleted(&sandbox), ["svc"]);
}
