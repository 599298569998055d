use std::collections::BTreeSet;

use futures::FutureExt;
use wakeline_cascade_cleaner::{CascadeCleaner, Fate};
use wakeline_sdk::{prelude::*, testing::Sandbox};

fn sandbox(mut settings: Value) -> Sandbox {
    if settings["namespaces"].is_null() {
        settings["namespaces"] = json!(["shop"]);
    }
    Sandbox::new::<CascadeCleaner>(settings)
}

/// `name` may be `namespace/name`; the default is `shop`.
fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let (namespace, name) = name.split_once('/').unwrap_or(("shop", name));
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

fn with(mut object: Value, field: &str, value: Value) -> Value {
    object["metadata"][field] = value;
    object
}

fn annotated(object: Value, key: &str, value: &str) -> Value {
    with(object, "annotations", json!({key: value}))
}

fn owned_by(object: Value, owner: &Event) -> Value {
    let owner = owner.object().unwrap();
    let reference = json!({"apiVersion": owner.api_version(), "kind": owner.kind(), "name": owner.name(),
        "uid": owner.uid(), "controller": true});
    with(object, "ownerReferences", json!([reference]))
}

fn workload(api_version: &str, kind: &str, name: &str, app: &str) -> Value {
    let spec = json!({"replicas": 0, "selector": {"matchLabels": {"app": app}},
        "template": {"metadata": {"labels": {"app": app}}}});
    object(api_version, kind, name, spec)
}

fn deployment(name: &str, app: &str) -> Value {
    workload("apps/v1", "Deployment", name, app)
}

fn pod(name: &str, app: &str) -> Value {
    with(object("v1", "Pod", name, json!({})), "labels", json!({"app": app}))
}

fn service(name: &str, app: &str) -> Value {
    object("v1", "Service", name, json!({"selector": {"app": app}}))
}

fn ingress(name: &str, services: &[&str]) -> Value {
    let paths: Vec<Value> = services.iter().map(|name| json!({"backend": {"service": {"name": name}}})).collect();
    object("networking.k8s.io/v1", "Ingress", name, json!({"rules": [{"http": {"paths": paths}}]}))
}

fn declared(name: &str, owner: &str) -> Value {
    annotated(object("v1", "ConfigMap", name, json!({})), "wakeline.io/delete-with", owner)
}

fn put_all(sandbox: &Sandbox, objects: impl IntoIterator<Item = Value>) {
    objects.into_iter().for_each(|object| drop(sandbox.put(object)));
}

/// Lets several grace periods pass, and gives the names of what the cleaner has deleted.
fn deleted(sandbox: &Sandbox) -> Vec<String> {
    for _ in 0..6 {
        sandbox.settle();
        sandbox.advance(30);
    }
    Vec::from_iter(sandbox.writes().iter().map(|step| step.target.object.name.clone()).collect::<BTreeSet<_>>())
}

/// What goes when the Deployment `web` is deleted beside these objects.
fn taken(settings: Value, objects: impl IntoIterator<Item = Value>) -> Vec<String> {
    let sandbox = sandbox(settings);
    let web = sandbox.put(deployment("web", "web"));
    put_all(&sandbox, objects);
    sandbox.delete(&web);
    deleted(&sandbox)
}

/// Checks that nothing goes, and that the log would say why.
#[track_caller]
fn assert_spared(sandbox: &Sandbox, deletion: &Event, why: &str) {
    sandbox.advance(30);
    let plan = sandbox.decide(deletion);
    assert!(plan.steps.is_empty() && plan.refusals.iter().any(|refusal| refusal.reason.contains(why)), "{plan:?}");
}

#[test]
fn an_app_goes_whole_after_the_grace_and_routes_go_after_their_services() {
    let sandbox = sandbox(json!({}));
    let web = sandbox.put(deployment("web", "web"));
    let expression = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": ["web"]}]});
    let target = |name: &str| json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}});
    let route = |name: &str, backend: Value| {
        object(
            "gateway.networking.k8s.io/v1",
            "HTTPRoute",
            name,
            json!({"rules": [{"backendRefs": [{"name": "svc"}, backend]}]}),
        )
    };
    put_all(
        &sandbox,
        [
            service("svc", "web"),
            object("policy/v1", "PodDisruptionBudget", "pdb", json!({"selector": expression})),
            object("autoscaling/v2", "HorizontalPodAutoscaler", "hpa", target("web")),
            ingress("ing", &["svc"]),
            route("route", json!({"name": "svc", "namespace": "shop"})),
            // None of these may go.
            route("to-elsewhere", json!({"name": "svc", "namespace": "other"})),
            ingress("shared", &["svc", "db"]),
            ingress("with-pseudo-backend", &["svc", "redirect"]),
            service("db", "db"),
            service("other/svc", "web"),
            object("v1", "Service", "selectorless", json!({})),
            object("policy/v1", "PodDisruptionBudget", "everything", json!({"selector": {}})),
            object("autoscaling/v2", "HorizontalPodAutoscaler", "other-hpa", target("db")),
            with(object("v1", "ConfigMap", "web", json!({})), "labels", json!({"app": "web"})),
        ],
    );
    let deletion = sandbox.delete(&web);
    sandbox.advance(29);
    let waiting = sandbox.decide(&deletion);
    assert!(waiting.steps.is_empty() && waiting.look_again == Some(deletion.time + SignedDuration::from_secs(30)));
    assert_eq!(deleted(&sandbox), ["hpa", "ing", "pdb", "route", "svc"]);
    let writes = sandbox.writes();
    assert!(
        writes.iter().all(|step| step.budget.is_some() && step.reason.starts_with("Deployment shop/web was deleted"))
    );
    assert_eq!((&*writes[0].target.object.name, &*writes[4].target.object.name), ("svc", "route"));
    assert!(sandbox.decide(&deletion).steps.is_empty());
}

#[test]
fn an_ingress_goes_though_its_service_went_first() {
    let (sandbox, web, svc) = app();
    sandbox.put(ingress("ing", &["svc"]));
    sandbox.delete(&svc);
    sandbox.delete(&web);
    assert_eq!(deleted(&sandbox), ["ing"]);
}

#[test]
fn the_preview_shows_what_the_cleaner_then_takes() {
    let settings = json!({"namespaces": ["shop"], "dependents": ["configmaps", "deployments"]});
    let sandbox = sandbox(settings.clone());
    let mut web = deployment("web", "web");
    web["spec"]["template"]["spec"] = json!({"volumes": [{"configMap": {"name": "mounted"}}]});
    let web = sandbox.put(web);
    let canary = annotated(deployment("canary", "web"), "wakeline.io/delete-with", "deployment/web");
    put_all(
        &sandbox,
        [canary, service("svc", "web"), declared("mounted", "service/svc"), ingress("stays", &["svc", "other"])],
    );
    let (cleaner, view): (CascadeCleaner, _) = (serde_json::from_value(settings).unwrap(), sandbox.view());
    let tree = cleaner.tree(web.object().unwrap(), &view).now_or_never().unwrap().unwrap();
    let going = tree.iter().filter(|branch| matches!(branch.verdict.fate, Fate::Goes(_)));
    let going = Vec::from_iter(going.map(|branch| branch.verdict.object.name()).collect::<BTreeSet<_>>());
    sandbox.delete(&web);
    assert_eq!((tree.len(), &going[..]), (4, &["canary", "mounted", "svc"][..]));
    assert_eq!(deleted(&sandbox), going);
}

#[test]
fn inference_is_opt_in_by_namespace_or_annotation() {
    for (namespaces, asks, goes) in
        [(json!([]), None, false), (json!([]), Some("True"), true), (json!(["shop"]), Some("false"), false)]
    {
        let sandbox = sandbox(json!({"namespaces": namespaces}));
        let web = sandbox.put(with(deployment("web", "web"), "annotations", json!({"wakeline.io/cascade": asks})));
        sandbox.put(service("svc", "web"));
        sandbox.delete(&web);
        assert_eq!(deleted(&sandbox).len(), usize::from(goes));
    }
}

#[test]
fn any_other_user_keeps_a_service_even_one_that_the_log_has_not_seen() {
    let cron = object("batch/v1", "CronJob", "c", json!({"jobTemplate": deployment("-", "web")}));
    let governed = object("apps/v1", "StatefulSet", "s", json!({"serviceName": "svc"}));
    for user in [deployment("scaled-to-zero", "web"), pod("bare", "web"), cron, governed] {
        let sandbox = sandbox(json!({}));
        let web = sandbox.put(deployment("web", "web"));
        sandbox.put(service("svc", "web"));
        sandbox.put_unlogged(user);
        assert_spared(&sandbox, &sandbox.delete(&web), "uses it too");
    }
}

#[test]
fn the_workloads_own_leftovers_keep_nothing_and_a_pruned_replica_set_takes_nothing() {
    let sandbox = sandbox(json!({}));
    let web = sandbox.put(deployment("web", "web"));
    let sets = ["old", "new"].map(|name| sandbox.put(owned_by(workload("apps/v1", "ReplicaSet", name, name), &web)));
    put_all(
        &sandbox,
        [
            service("svc", "web"),
            service("for-old", "old"),
            owned_by(pod("a", "web"), &sets[0]),
            owned_by(pod("b", "web"), &sets[1]),
        ],
    );
    sandbox.delete(&sets[0]);
    assert!(deleted(&sandbox).is_empty());
    sandbox.delete(&web);
    assert_eq!(deleted(&sandbox), ["svc"]);
}

#[test]
fn load_balancers_and_managed_objects_go_only_by_a_setting_and_kept_ones_never() {
    let mut balancer = service("balancer", "web");
    balancer["spec"]["type"] = "LoadBalancer".into();
    let objects = [
        balancer,
        annotated(service("helm", "web"), "meta.helm.sh/release-name", "x"),
        annotated(service("argo", "web"), "argocd.argoproj.io/tracking-id", "x"),
        with(service("flux", "web"), "labels", json!({"kustomize.toolkit.fluxcd.io/name": "x"})),
        annotated(service("kept", "web"), "wakeline.io/keep", "true"),
        ingress("to-kept", &["kept"]),
    ];
    assert!(taken(json!({}), objects.clone()).is_empty());
    assert_eq!(taken(json!({"load_balancers": true}), objects.clone()), ["balancer"]);
    assert_eq!(taken(json!({"managed_objects": true}), objects), ["argo", "flux", "helm"]);
}

#[test]
fn declared_dependents_go_across_namespaces_and_down_the_chain_and_cycles_end() {
    let objects = [
        declared("near", "Deployment/web"),
        declared("other/far", "deployments.apps/shop/web"),
        declared("second", "configmap/other/far"),
        declared("third", "configmap/second"),
        // None of these may go.
        declared("other/namesake", "deployment/web"),
        declared("other-kind", "service/web"),
        declared("never-existed", "deployment/ghost"),
        declared("kube-system/protected", "deployment/shop/web"),
        declared("vault/protected", "deployment/shop/web"),
        annotated(object("v1", "Secret", "not-in-dependents", json!({})), "wakeline.io/delete-with", "deployment/web"),
    ];
    assert_eq!(
        taken(json!({"namespaces": [], "protected_namespaces": ["vault"]}), objects),
        ["far", "near", "second", "third"]
    );

    let sandbox = sandbox(json!({}));
    let [a, ..] = [declared("a", "configmap/c"), declared("b", "configmap/a"), declared("c", "configmap/b")]
        .map(|object| sandbox.put(object));
    sandbox.delete(&a);
    assert_eq!(deleted(&sandbox), ["b", "c"]);
}

#[test]
fn an_owner_may_be_cluster_scoped_or_custom_and_an_unclear_one_is_explained() {
    let sandbox = sandbox(json!({}));
    let node = sandbox.put(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}}));
    let widgets =
        ["a.example.com/v1", "b.example.com/v1"].map(|version| sandbox.put(object(version, "Widget", "w", json!({}))));
    put_all(
        &sandbox,
        [
            declared("of-node", "node/n"),
            declared("of-a", "widget.a.example.com/w"),
            declared("ambiguous", "widget/w"),
            declared("two", "widget/w,node/n"),
        ],
    );
    let deletion = sandbox.delete(&widgets[1]);
    assert_spared(&sandbox, &deletion, "must name the kind as `Widget.b.example.com`");
    assert_spared(&sandbox, &deletion, "is not one `kind/name`");
    sandbox.delete(&node);
    sandbox.delete(&widgets[0]);
    assert_eq!(deleted(&sandbox), ["of-a", "of-node"]);
}

#[test]
fn a_declared_config_map_that_another_workload_mounts_stays() {
    let mut user = deployment("db", "db");
    user["spec"]["template"]["spec"] = json!({"containers": [{"envFrom": [{"configMapRef": {"name": "shared"}}]}]});
    assert_eq!(
        taken(json!({}), [user, declared("shared", "deployment/web"), declared("own", "deployment/web")]),
        ["own"]
    );
}

fn app() -> (Sandbox, Event, Event) {
    let sandbox = sandbox(json!({}));
    let (web, svc) = (sandbox.put(deployment("web", "web")), sandbox.put(service("svc", "web")));
    (sandbox, web, svc)
}

#[test]
fn an_owner_created_again_cancels_and_only_its_latest_deletion_counts() {
    let (sandbox, web, _) = app();
    let first = sandbox.delete(&web);
    sandbox.put_unlogged(deployment("web", "relabelled"));
    assert_spared(&sandbox, &first, "created again");
    let second = sandbox.delete(&sandbox.put(deployment("web", "web")));
    assert!(sandbox.decide(&first).is_empty() && sandbox.decide(&second).look_again.is_some());
}

#[test]
fn a_deletion_over_an_hour_old_is_history() {
    let (sandbox, web, _) = app();
    let deletion = sandbox.delete(&web);
    sandbox.advance(3600);
    assert_spared(&sandbox, &deletion, "over an hour ago");
}

#[test]
fn a_dependent_created_or_edited_since_is_spared_but_a_status_is_no_edit() {
    let (sandbox, web, svc) = app();
    let deletion = sandbox.delete(&web);
    sandbox.put(service("new", "web"));
    sandbox.patch(&svc, json!({"metadata": {"labels": {"mine": "now"}}}));
    assert_spared(&sandbox, &deletion, "edited since");
    assert_spared(&sandbox, &deletion, "created or first seen since");

    let (sandbox, web, svc) = app();
    sandbox.delete(&web);
    sandbox.patch(&svc, json!({"status": {"healthy": 0}}));
    assert_eq!(deleted(&sandbox), ["svc"]);
}

#[test]
fn a_first_dependent_is_awaited_for_the_grace_but_two_to_ten_seconds() {
    for (grace, awaited) in [("0s", 2), ("5s", 5), ("30s", 10)] {
        let sandbox = sandbox(json!({"grace": grace}));
        let deletion = sandbox.delete(&sandbox.put(deployment("web", "web")));
        sandbox.advance(awaited - 1);
        assert_eq!(sandbox.decide(&deletion).look_again, Some(deletion.time + SignedDuration::from_secs(awaited)));
        sandbox.advance(1);
        assert!(sandbox.decide(&deletion).is_empty(), "{grace}");
    }
}

#[test]
fn nothing_goes_while_the_log_lags_behind_a_dependent() {
    let (sandbox, web, _) = app();
    let deletion = sandbox.delete(&web);
    sandbox.put_unlogged(service("svc", "web"));
    assert!(deleted(&sandbox).is_empty() && sandbox.decide(&deletion).look_again.is_some());
}

#[test]
fn the_policy_is_read_from_the_deletion_or_from_what_led_to_it() {
    let ending = |finalizers: &[&str]| {
        json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z",
        "finalizers": finalizers}})
    };
    let cases: [(&[&[&str]], bool); 4] = [
        (&[&["orphan"]], false),
        (&[&["orphan", "x"], &["x"]], false),
        (&[&["foregroundDeletion"]], true),
        (&[&["x"]], true),
    ];
    for (steps, goes) in cases {
        let (sandbox, web, _) = app();
        steps.iter().for_each(|finalizers| drop(sandbox.patch(&web, ending(finalizers))));
        let deletion = sandbox.delete(&web);
        if goes {
            assert_eq!(deleted(&sandbox), ["svc"])
        } else {
            assert_spared(&sandbox, &deletion, "--cascade=orphan")
        }
    }
    // First seen when it was already going.
    let sandbox = sandbox(json!({}));
    sandbox.put(service("svc", "web"));
    let web = sandbox.put(with(
        with(deployment("web", "web"), "finalizers", json!(["x"])),
        "deletionTimestamp",
        "2026-01-01T00:00:00Z".into(),
    ));
    assert_spared(&sandbox, &sandbox.delete(&web), "`unknown_policy` is off");
}

#[test]
fn an_inferred_deletion_is_refused_unless_a_setting_says_to_go_on() {
    let (mut sandbox, web, _) = app();
    sandbox.advance(60);
    let deletion = sandbox.delete_inferred(&web);
    sandbox.put(service("found-in-the-same-catching-up", "web"));
    assert_spared(&sandbox, &deletion, "`unknown_policy` is off");
    sandbox.reconfigure::<CascadeCleaner>(json!({"namespaces": ["shop"], "unknown_policy": true}));
    assert_eq!(deleted(&sandbox), ["svc"]);
}

#[test]
fn a_kept_owner_a_terminating_namespace_and_a_living_controller_each_spare() {
    let (sandbox, web, _) = app();
    sandbox.patch(&web, json!({"metadata": {"annotations": {"wakeline.io/keep": "true"}}}));
    assert_spared(&sandbox, &sandbox.delete(&web), "wakeline.io/keep");

    let (sandbox, web, _) = app();
    sandbox.put_unlogged(json!({"apiVersion": "v1", "kind": "Namespace",
        "metadata": {"name": "shop", "deletionTimestamp": "2026-01-01T00:00:00Z"}}));
    assert_spared(&sandbox, &sandbox.delete(&web), "left to Kubernetes");

    let (sandbox, web, _) = app();
    sandbox.put(owned_by(service("svc", "web"), &sandbox.put(object("example.com/v1", "Operator", "op", json!({})))));
    assert_spared(&sandbox, &sandbox.delete(&web), "belongs to Operator shop/op");
}

#[test]
fn a_shared_service_waits_out_the_grace_of_its_last_user() {
    let (sandbox, web, _) = app();
    let canary = sandbox.put(deployment("canary", "web"));
    sandbox.delete(&web);
    sandbox.advance(29);
    sandbox.delete(&canary);
    sandbox.advance(1);
    sandbox.settle();
    sandbox.put(deployment("canary", "web"));
    assert!(deleted(&sandbox).is_empty());
}

#[test]
fn a_shared_service_waits_until_the_log_has_its_last_users_deletion() {
    let (sandbox, web, _) = app();
    let canary = sandbox.put(deployment("canary", "web"));
    sandbox.delete(&web);
    sandbox.delete_unlogged(&canary);
    assert!(deleted(&sandbox).is_empty());
    sandbox.put_unlogged(canary.object().unwrap().clone().into_value());
    sandbox.delete(&canary);
    assert_eq!(deleted(&sandbox), ["svc"]);
}

#[test]
fn a_shared_service_stays_if_the_log_never_gets_its_last_users_deletion() {
    let (sandbox, web, _) = app();
    let (canary, deletion) = (sandbox.put(deployment("canary", "web")), sandbox.delete(&web));
    sandbox.delete_unlogged(&canary);
    sandbox.advance(600);
    assert_spared(&sandbox, &deletion, "the log lacks its deletion");
}

#[test]
fn a_shared_service_stays_if_another_user_may_have_orphaned_it() {
    let ending = |finalizers: Value| json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": finalizers}});
    for is_inferred in [false, true] {
        let (sandbox, web, _) = app();
        let canary = sandbox.put(deployment("canary", "web"));
        if is_inferred {
            sandbox.delete_inferred(&canary);
        } else {
            sandbox.patch(&canary, ending(json!(["orphan", "example.com/other"])));
            sandbox.patch(&canary, ending(json!(["example.com/other"])));
            sandbox.delete(&canary);
        }
        sandbox.delete(&web);
        assert!(deleted(&sandbox).is_empty());
    }
}

#[test]
fn the_pods_that_a_job_leaves_go_only_by_the_setting() {
    for (kinds, expected) in [(json!([]), vec![]), (json!(["Job"]), vec!["left"])] {
        let sandbox = sandbox(json!({"orphaned_pods": kinds}));
        let (job, other) =
            (sandbox.put(workload("batch/v1", "Job", "j", "j")), sandbox.put(deployment("other", "other")));
        put_all(
            &sandbox,
            [pod("left", "j"), pod("stranger", "x"), owned_by(pod("adopted", "j"), &other), service("svc", "j")],
        );
        sandbox
            .patch(&job, json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": ["orphan"]}}));
        sandbox.delete(&job);
        assert_eq!(deleted(&sandbox), expected);
    }
}

#[test]
fn senseless_settings_are_refused() {
    let problem = |settings: Value| Sandbox::load::<CascadeCleaner>(settings).err().unwrap();
    assert!(problem(json!({"grace": "2h"})).contains("at most 30m"));
    assert!(problem(json!({"orphaned_pods": ["statefulsets"]})).contains("only when asked to"));
}

#[test]
fn events_that_come_late_twice_and_shuffled_delete_the_expected_set_and_never_more() {
    const APPS: usize = 4;
    let mut ever_deleted = 0;
    for seed in 0..60 {
        let (mut random, sandbox) = (fastrand::Rng::with_seed(seed), sandbox(json!({})));
        // Two Deployments for each label, a Service for each label, and an Ingress for each two neighbouring Services.
        let name = |n: usize| format!("d{n}");
        let app = |n: usize| format!("app{}", n % APPS);
        let workloads: Vec<Event> = (0..2 * APPS).map(|n| sandbox.put(deployment(&name(n), &app(n)))).collect();
        let kept = random.usize(..APPS + 2);
        for n in 0..APPS {
            let svc = annotated(service(&app(n), &app(n)), "wakeline.io/keep", &(n == kept).to_string());
            put_all(
                &sandbox,
                [
                    svc,
                    ingress(&format!("i{n}"), &[&app(n), &app(n + 1)]),
                    service(&format!("other/{}", app(n)), &app(n)),
                ],
            );
            put_all(
                &sandbox,
                [
                    declared(&format!("c{n}"), &format!("deployment/d{n}")),
                    declared(&format!("cc{n}"), &format!("service/{}", app(n))),
                ],
            );
        }
        let mut gone = [false; 2 * APPS];
        let mut order: Vec<usize> = (0..2 * APPS).collect();
        random.shuffle(&mut order);
        for n in order {
            if random.u8(..5) > 0 {
                sandbox.delete(&workloads[n]);
                sandbox.advance(random.i64(0..25));
                let most = random.usize(..4);
                sandbox.deliver_shuffled(&mut random, most);
                gone[n] = random.u8(..6) > 0;
                if !gone[n] {
                    sandbox.put(deployment(&name(n), &app(n)));
                }
            }
        }
        for _ in 0..5 {
            sandbox.advance(31);
            sandbox.deliver_shuffled(&mut random, usize::MAX);
        }

        let service_goes = |n: usize| gone[n % APPS] && gone[n % APPS + APPS] && n % APPS != kept;
        let fates = (0..APPS).flat_map(|n| {
            let both = service_goes(n) && service_goes(n + 1);
            [
                (app(n), service_goes(n)),
                (format!("cc{n}"), service_goes(n)),
                (format!("c{n}"), gone[n]),
                (format!("i{n}"), both),
            ]
        });
        let expected: BTreeSet<String> = fates.filter_map(|(name, goes)| goes.then_some(name)).collect();
        assert_eq!(deleted(&sandbox), Vec::from_iter(expected.clone()), "seed {seed}");
        assert!(
            sandbox.writes().len() == expected.len()
                && sandbox.writes().iter().all(|step| step.target.object.namespace.as_deref() == Some("shop"))
        );
        ever_deleted += expected.len();
    }
    assert!(ever_deleted > 200);
}
