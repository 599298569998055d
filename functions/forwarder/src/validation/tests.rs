use serde_json::{Value, json};
use wakeline_settings::Settings;

use super::*;

fn problems_of(route: Value) -> Vec<Problem> {
    let watch = json!(["no", "po", "deploy", "ing", "*.rbac.authorization.k8s.io", "certificates.cert-manager.io",
        {"resource": "cm", "namespaces": ["shop"]}]);
    let settings: Settings = serde_json::from_value(json!({"cluster": "prod", "bridge": {"watch": watch}})).unwrap();
    let route: Route = serde_json::from_value(route).unwrap();
    check_runnable(&route, "wakeline").unwrap();
    problems(&route, &Sources::new(&settings, []))
}

fn of_subject(subject: &str) -> Vec<Problem> {
    problems_of(json!({"name": "a", "subjects": [format!("wakeline.{subject}")]}))
}

/// Fails with every case that is wrong, and not only the first.
fn assert_each<T: Copy + std::fmt::Debug>(cases: &[(T, &str)], fault: Fault, check: impl Fn(T) -> Vec<Problem>) {
    let wrong =
        cases.iter().map(|(typed, said)| (typed, said, check(*typed))).filter(|(_, said, found)| match &found[..] {
            [] => !said.is_empty(),
            [only] => said.is_empty() || only.fault != fault || !only.text.contains(*said),
            _ => true,
        });
    let wrong: Vec<String> = wrong.map(|case| format!("{case:?}")).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_misspelt_subject_gets_the_right_spelling() {
    let deleted = "`wakeline.k8s.prod.apps.deployment.*.*.deleted`?";
    let cases = [
        ("k8s.prod.apps.deployments.*.*.deleted", deleted),
        ("k8s.prod.apps.deploy.*.*.deleted", deleted),
        ("k8s.prod.apps.deploymnet.*.*.deleted", deleted),
        ("K8S.Prod.Apps.Deployments.*.*.DELETED", deleted),
        ("kubernetes.prod.core.deployment.*.*.delete", deleted),
        ("k8s.prod.app.deployment.*.*.removed", deleted),
        ("k8s.prod.deployment.*.*.deleted", deleted),
        ("k8s.prod.apps.v1.deployment.*.*.deleted", deleted),
        ("k8s.prod.apps.deployment.*.deleted", deleted),
        ("k8s.prod.apps.deployment.*.*.*.deleted", deleted),
        ("k8s.prod.apps.deployment.*.*.deleted.>", deleted),
        ("k8s.apps.deployment.*.*.deleted", "`wakeline.k8s.*.apps.deployment.*.*.deleted`?"),
        ("k8s.other.*.deployments.>", "`wakeline.k8s.other.*.deployment.>`?"),
        ("k8s.prod.apps.deployment.*.*.modified", "`wakeline.k8s.prod.apps.deployment.*.*.updated`?"),
        ("k8s.prod.core.pod", "`wakeline.k8s.prod.core.pod.*.*.*`?"),
        ("k8s.prod.v1.pod.dev.Web.>", "`wakeline.k8s.prod.core.pod.dev.web.>`?"),
        ("k8s.prod.pod.dev.>", "`wakeline.k8s.prod.core.pod.dev.>`?"),
        ("k8s.prod.core.node._.ip-1.ec2.internal.*", "`wakeline.k8s.prod.core.node._.ip-1_ec2_internal.*`?"),
        ("k8s.prod.core.node.*.ip-1.ec2.>", "`wakeline.k8s.prod.core.node.*.ip-1_ec2.>`?"),
        ("k8s.prod.core.node.default.>", "`wakeline.k8s.prod.core.node._.>`?"),
        ("k8s.prod.networking.k8s.io.ingresses.>", "`wakeline.k8s.prod.networking_k8s_io.ingress.>`?"),
        ("k8s.prod.networking.ingress.>", "`wakeline.k8s.prod.networking_k8s_io.ingress.>`?"),
        ("k8s.prod.example.com.widget.>", "`wakeline.k8s.prod.example_com.widget.>`?"),
        ("audit.*.apps.deployment.*.*.*.deleted", "`wakeline.audit.*.apps.deployments.*.*.*.delete`?"),
        ("openstack.*.compute.servers.>", "`wakeline.openstack.*.compute.server.>`?"),
        ("openstack.*.nova.>", "one of compute"),
        ("plugin.prod.*.csiplugin.>", "`wakeline.plugin.prod.*.CSIPlugin.>`?"),
        ("fn.prod.*.*.*.*.failed", "`wakeline.fn.prod.*.*.*.*.*.failed`?"),
        ("fn.prod.forwarder.>", "own events"),
        ("sys.prod.forwarder_dry-run.>", "own events"),
        ("*.prod.*", "no kind of event"),
    ];
    assert_each(&cases, Fault::Misspelt, of_subject);
}

#[test]
fn what_nothing_publishes_is_refused_where_the_settings_show_that() {
    let cases = [
        ("k8s.prod.core.secret.>", "Add `secrets` to `bridge.watch`"),
        ("k8s.prod.batch.>", "Add `*.batch`"),
        ("k8s.prod.example_com.widget.>", "does not watch"),
        ("k8s.prod.core.configmap.other.>", "only in shop"),
        ("k8s.prdo.>", "Did you mean `prod`?"),
        ("k8s.prd.>", "Did you mean `prod`?"),
        ("audit.prod.>", "[bridge.audit]"),
    ];
    assert_each(&cases, Fault::Unpublished, of_subject);
    let cases = [
        ("k8s.staging.core.secret.>", "--live"),
        ("k8s.prod2.>", "--live"),
        ("k8s.*.core.secret.>", "another cluster"),
        ("k8s.prod.cert-manager_io.certificates.>", "singular"),
    ];
    assert_each(&cases, Fault::Unchecked, of_subject);
}

#[test]
fn a_right_subject_has_no_problem() {
    let subjects = [
        ">",
        "k8s.>",
        "*.prod.>",
        "*.*.*.*.*.*.deleted",
        "k8s.prod.apps.deployment.*.*.deleted",
        "k8s.*.core.pod.dev.io.status-updated",
        "k8s.prod.core.node._.ip-1_ec2_internal.*",
        "k8s.prod.core.configmap.shop.>",
        "k8s.prod.*.configmap.*.*.*",
        "k8s.prod.rbac_authorization_k8s_io.clusterrole._.system=3AMine.>",
        "k8s.prod.rbac_authorization_k8s_io.role.shop.Mine.>",
        "k8s.prod.cert-manager_io.certificate.>",
        "k8s.prod.cert-manager_io.>",
        "audit.*.core.pods.*.*.exec.create",
        "openstack.*.compute.server.*.*.failed",
        "openstack.*.unknown.message.*.*.noted",
        "plugin.prod.*.CSIPlugin.ebs_csi_aws_com.vanished",
        "fn.prod.*.openstack.server.>",
        "fn.*.cascade-cleaner.*.*.*.*.applied",
        "sys.prod.bridge.*.gap",
    ];
    assert_each(&subjects.map(|subject| (subject, "")), Fault::Misspelt, of_subject);
}

#[test]
fn a_subject_that_nats_would_not_take_is_explained() {
    for (subject, said) in [
        ("k8s.prod.>", "`wakeline.k8s.prod.>`?"),
        ("wakelin.k8s.prod.>", "`wakeline.k8s.prod.>`?"),
        ("wakeline.k8s.>.deleted", "only be the last"),
        ("wakeline.k8s.prod.core.pod.*.web-*.*", "whole token"),
        ("wakeline.k8s.prod..pod.>", "`core`"),
        ("wakeline.k8s.*.*.*.*.system:node.*", "`system=3Anode`"),
    ] {
        assert!(spelling::check_syntax(subject, "wakeline").is_err_and(|error| error.contains(said)), "{subject}");
    }
}

#[test]
fn an_unknown_name_is_found_in_any_branch() {
    let cases = [
        (("when", "true || event['data']['objet'].kind.startsWith('é')"), "`event.data.object.kind`?"),
        (("when", "event.data.?pach.hasValue()"), "`event.data.patch`?"),
        (("body", "{{ event.resourceVersion }}"), "`event.resourceversion`?"),
        (("body", "{{ event.object.spec.paused }}"), "`event.data.object.spec.paused`?"),
        (("when", "object.metadata.lables.team == 'a'"), "`object.metadata.labels.team`?"),
        (("when", "object.metdata.name == 'a'"), "`object.metadata.name`?"),
        (("body", "{{ event.authid }}"), "does not send"),
        (("when", "event.name.startsWith('event.x') && event.data.patch.exists(op, op.path == '/a') // event.y"), ""),
        (("body", "{{ evnt.name }}"), "`event`?"),
        (("body", "{{ evnt.name[:8] }}"), "`event`?"),
        (("body", "{% if false %}{{ name }}{% endif %}"), "`event.name`?"),
        (("body", "{{ object.metadata.name }}"), "`event.data.object`?"),
        (("body", "{{ 'a' if true else event.nmae }}"), "`event.name`?"),
        (("body", "{{ event.data.objcet.kind | default('') }}"), "`event.data.object.kind`?"),
        (("body", "{{ event.data.reason }}"), "none of its events"),
        (("body", "{% if false %}{{ event.name | slak }}{% endif %}"), "`slack`?"),
        (("body", "event.x {# {{ y.z }} #}{% raw %}{{ a.b }}{% endraw %}{{ '}} event.x' | slack }}"), ""),
        (("body", "{% for op in event.data.patch %}{{ loop.index }}{{ op.path }}{{ range(2) }}{% endfor %}"), ""),
        (
            (
                "body",
                "{% if event.kind in ['a'] or ['b'] %}{{ 1 if event.kind is not eq ['c'] else ['d'] }}{% endif %}",
            ),
            "",
        ),
        (("body", "{% if event.kind is not defined %}{% set a = 1 %}{% else %}{% set a = 2 %}{% endif %}{{ a }}"), ""),
    ];
    assert_each(&cases, Fault::Misspelt, |(key, text)| {
        let value = if key == "body" { json!({"blocks": [{"text": text}]}) } else { json!(text) };
        problems_of(json!({"name": "a", "subjects": ["wakeline.k8s.>"], key: value}))
    });
}

#[test]
fn a_mistake_in_a_key_names_the_key() {
    for key in ["{{ event.nmae }}", "{{ nmae }}"] {
        let route = json!({"name": "a", "subjects": ["wakeline.k8s.>"], "deduplicate": {"key": key, "window": "1m"}});
        assert!(problems_of(route)[0].text.contains("`key` reads"), "{key}");
    }
}

#[test]
fn a_functions_need_for_a_pattern_covers_only_the_namespaces_that_match() {
    let settings: Settings = serde_json::from_value(json!({"cluster": "prod", "bridge": {"watch": []}})).unwrap();
    let need = serde_json::from_value(json!({"resource": "services", "namespace_patterns": ["preview-*"]})).unwrap();
    let sources = Sources::new(&settings, [need]);
    for (namespace, count) in [("preview-7", 0), ("shop", 1)] {
        let route = json!({"name": "a", "subjects": [format!("wakeline.k8s.prod.core.service.{namespace}.>")]});
        assert_eq!(problems(&serde_json::from_value(route).unwrap(), &sources).len(), count, "{namespace}");
    }
}
