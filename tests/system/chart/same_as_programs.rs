//! The chart refuses the settings with which a program would not start, and takes all others.

use super::*;

const PLACE: &str = "<value>";
/// Each takes a run of Helm.
const MUTATIONS: usize = 12;

/// The error of `wakeline check`, and the chart's, which must begin with a path.
fn verdicts(config: &Value) -> [Option<String>; 2] {
    let folder = Folder::default();
    let checked = run(built("wakeline").arg("check").arg("--config").arg(folder.write("w.json", config.to_string())));
    let rendered = Rendered::new(&[], json!({"config": config, "crds": false})).err();
    assert!(rendered.iter().all(|error| error.contains("): config.") || error.contains("'/config/")), "{rendered:?}");
    [checked.err(), rendered]
}

fn filled(config: &Value, value: &Value) -> Value {
    serde_json::from_str(&config.to_string().replace(&json!(PLACE).to_string(), &value.to_string())).unwrap()
}

fn function(name: &str, table: Value) -> Value {
    json!({"functions": {name: table}})
}

fn route(keys: Value) -> Value {
    let mut route = json!({"name": "a", "subjects": ["wakeline.k8s.>"], "url": "http://a"});
    json_patch::merge(&mut route, &keys);
    function("forwarder", json!({"routes": [route]}))
}

/// `bad` has each wrong value with a part of the chart's remedy.
fn agree(config: Value, good: Value, bad: &[(Value, &str)]) {
    for value in good.as_array().unwrap() {
        assert_eq!(verdicts(&filled(&config, value)), [None, None], "{value}");
    }
    for (value, remedy) in bad {
        let [checked, rendered] = verdicts(&filled(&config, value));
        assert!(checked.is_some(), "the programs take {value}");
        assert!(rendered.as_ref().is_some_and(|error| error.contains(remedy)), "{value}: {rendered:?}");
    }
}

/// Leaves out, doubles or replaces one token of a good text. Only an error of the programs with one of `signs` counts.
fn agree_on_typos(config: Value, signs: &[&str], good: &[&str], tokens: &str) {
    let rounds = std::env::var("CHART_MUTATIONS").map_or(MUTATIONS, |count| count.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    let tokens = Vec::from_iter(tokens.split(' '));
    let typos = (0..rounds).map(|_| {
        let text = random.choice(good).unwrap().as_bytes();
        let parts = text.chunk_by(|a, b| a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric());
        let mut parts = Vec::from_iter(parts.map(|part| str::from_utf8(part).unwrap()));
        let at = random.usize(..parts.len());
        match random.u8(..3) {
            0 => parts[at] = "",
            1 => parts.insert(at, parts[at]),
            _ => parts[at] = random.choice(&tokens).unwrap(),
        }
        parts.concat()
    });
    let differs = |text: String| {
        let [checked, rendered] = verdicts(&filled(&config, &json!(text)));
        let checked = checked.filter(|error| signs.iter().any(|sign| error.contains(sign)));
        let is_wrong = checked.is_some() != rendered.is_some() || (checked.is_some() && good.contains(&&*text));
        is_wrong.then(|| format!("{text}\n    {checked:?} {rendered:?}"))
    };
    let wrong = Vec::from_iter(good.iter().map(ToString::to_string).chain(typos).filter_map(differs));
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn on_times_rates_sizes_and_names() {
    let cleaner = |key: &str| function("cascade-cleaner", json!({key: PLACE}));
    let times = json!(["90s", "1m 30s", "0.25H", "2 minutes", "500ms"]);
    agree(cleaner("grace"), times, &[(json!("30"), "grace"), (json!("5 fortnights"), "`30s`")]);
    let rates = [(json!("20"), "deletion_budget"), (json!("0/1m"), "20/10m")];
    agree(cleaner("deletion_budget"), json!(["20/10m", "5 / h"]), &rates);
    agree(cleaner("namespaces"), json!([["*", "pr-*"]]), &[(json!(["pr_1"]), "namespaces.0")]);
    agree(json!({"bridge": {"cache": PLACE}}), json!(["512MiB", "1.5 gb", "1000"]), &[(json!("1 lot"), "cache")]);
}

#[test]
fn on_selectors_and_field_paths() {
    let good = ["tier=web, a.b/env NOTIN (a, b),!canary", "cores > 8,a!=,b==c,d"];
    let config = function("cascade-cleaner", json!({"namespace_selector": PLACE}));
    agree_on_typos(config, &["namespace_selector"], &good, "= ! , ( ) in : / . - _ A 1 &&");
    let good = ["$.spec.users[*].password", "/metadata/annotations/a.b~1c", "a[][0].b"];
    agree_on_typos(json!({"bridge": {"redact": [{"paths": [PLACE]}]}}), &["paths"], &good, "/ . [ ] ' \\ * $ a");
}

#[test]
fn on_conditions() {
    let good = [
        r#"object.spec.items.exists(a, a.?n.orValue(-1.5e3) > 0x1F) && !(event.name in ["a", r'\d'])"#,
        r#"has(previous.spec) ? {'a': [1u, null]}['a'][0] == size(object.a) % 2 : "it's\n" != b'' // or (not"#,
        "timestamp(event.time).getHours('Europe/Berlin') < 6 || object.kind.matches('^(Pod|Job)$')",
    ];
    agree_on_typos(route(json!({"when": PLACE})), &["routes.0.when"], &good, "= == ! ( ) [ ] , . ? : ' and || in 1 x");
    let bad = [
        ("event.name == 'a'", "begin with `object`"),
        ("object.kind = 'Pod'", "not valid CEL"),
        ("object.kind.startswith('P')", "Did you mean `startsWith`?"),
        ("contains(object.kind, 'P')", "object.kind.contains("),
        ("object.kind.matches('^(?!P)')", "no look-around"),
        ("object.kind == 'pod'", "write \"Pod\""),
        ("object.kind.matches('(')", "not a regular expression"),
        ("timestamp(object.time).getHours('Europe/Berln') == 1", "not a time zone"),
        ("has(object.metadata.labels['a'])", "'a' in object.metadata.labels"),
        ("object.metadata.name", "compare it"),
    ];
    let config = json!({"bridge": {"watch": [{"resource": "pods", "when": PLACE}]}});
    agree(config, json!(["true", "type(object.a) == string"]), &bad.map(|(text, remedy)| (json!(text), remedy)));
}

#[test]
fn on_templates() {
    let good = [
        "{% for op in event.data.patch[:3] if op.path is not none %}{{ op.path ~ '}}' }}{% else %}-{% endfor %}",
        "{# a #}{%- if event.kind not in ('a', \"b\") -%}{{ {'a': {'b': 1}} | tojson(indent=2) }}{% endif %}",
        "{% set n = 1.5 %}{{ -n if not n is divisibleby 3 else event.name | default('') }}{% raw %}{{{% endraw %}",
    ];
    let config = route(json!({"body": {"blocks": [{"text": PLACE}]}}));
    agree_on_typos(config, &["routes.0.body", "the unknown"], &good, "{{ }} {% %} ( ) [ | . ' && ! if endif x 1");
}

#[test]
fn on_routes() {
    let hourly = json!({"window": "1h"});
    for (keys, remedy) in [
        (json!({"subjects": []}), "list at least one"),
        (json!({"subjects": ["k8s.>"]}), "`wakeline.k8s.*.core.pod.>`"),
        (json!({"subjects": ["wakeline.k8s.>.deleted"]}), "a final `>`"),
        (json!({"url": "hooks.example.com"}), "https://"),
        (json!({"url": "http://a:90930"}), "host:8443"),
        (json!({"body": {"a": "{{ event.name | truncate(9) }}"}}), "not a filter"),
        (json!({"body": {"a": "{% if event.name is match('a') %}a{% endif %}"}}), "not a test"),
        (json!({"body": {"a": "{{ count }}"}}), "begin with `event`"),
        (json!({"headers": {"X Team": "a"}}), "X-Team"),
        (json!({"group": hourly}), "a `body`"),
        (json!({"deduplicate": {"window": "500ms"}}), "one second"),
        (json!({"deduplicate": {"window": "1m", "key": "{{ event.name }"}}), "deduplicate.key"),
        (json!({"timeout": "0s"}), "above zero"),
        (json!({"body": "{\"text\": {{ event.name }}}"}), "inside a string"),
        (json!({"when": "event.namspace == 'a'"}), "namespace"),
        (json!({"when": "event.type == 'deleted'"}), "io.wakeline.k8s.deleted"),
    ] {
        agree(json!(PLACE), json!([]), &[(route(keys), remedy)]);
    }
    agree(json!(PLACE), json!([route(json!({"group": hourly, "body": "{\"text\": \"{{ count }}\"}"}))]), &[]);
}

#[test]
fn on_subjects_that_no_event_fits() {
    let good = [
        "*.>",
        "k8s.*.*.pod.*.*.status-updated",
        "k8s.*.core.node._.>",
        "k8s.*.example_com.pods.>",
        "k8s.*.rbac_authorization_k8s_io.role.a.Admin.*",
        "audit.*.apps.deployments.*.*.scale.patch",
        "fn.*.*.openstack.server.*.*.applied",
        "plugin.*.*.CSIPlugin.>",
        "openstack.*.compute.server.>",
        "openstack.*.unknown.>",
        "custom.*.mine.anything",
        "sys.*.bridge.*.gap",
    ];
    let bad = [
        ("kube.>", "one of audit, custom, fn, k8s"),
        ("k8s.*.core.pod", "Write 6 tokens after `k8s`"),
        ("k8s.*.core.configmap.a.b.c.deleted", "is written `_`"),
        ("k8s.*.core.Pod.>", "`Pod` in lower case"),
        ("k8s.*.apps.deployments.>", "`deployment` for `deployments`"),
        ("k8s.*.*.deploy.>", "`deployment` for `deploy`"),
        ("audit.*.core.pod.>", "`pods` for `pod`"),
        ("fn.*.*.core.deployment.>", "is `apps`"),
        ("k8s.*.networking.k8s.io.>", "no API group `networking`"),
        ("k8s.*.apps.deplyment.>", "daemonset, deployment"),
        ("k8s.*.core.node.default.>", "no namespace"),
        ("k8s.*.core.pod._.>", "a namespace"),
        ("k8s.*.core.pod.*.*.removed", "deleted"),
        ("openstack.*.nova.>", "one of compute"),
        ("openstack.*.compute.servers.>", "singular"),
        ("plugin.*.*.csiplugin.>", "CSIPlugin"),
        ("fn.*.forwarder.>", "its metrics"),
    ];
    let whole = |subject: &str| json!(format!("wakeline.{subject}"));
    let bad = bad.map(|(subject, remedy)| (whole(subject), remedy));
    agree(route(json!({"subjects": [PLACE]})), json!(good.map(whole)), &bad);
}

#[test]
fn on_scripts_and_their_parameters() {
    let module = |code: &str| {
        json!(format!("export const meta = {{ watch: 'pods' }};\nexport function reconcile(a, b) {{ {code}\n}}"))
    };
    let good = [
        r#"a = "(\"" + '[\'' // it's {"#,
        "/* (\n' */ a = /['(/]\\)/.test(b) ? [/\"/, 1] : 0",
        "a = `(${b.map((c) => `'${c}[`).join(\"}\")} $ { ${{ a: '`' }.a}$`",
        "a = `${`${`(`}`} '`",
        "if (a) /'/.test(b); b = (a) / 2 + '/'",
        "a = a / b + '/('",
        "return / [/*'(]/",
        "a = 'b\\\r\n('",
    ];
    let bad = [
        (json!("files/mine.js"), "--set-file config.functions.mine.source=FILE"),
        // As YAML's `>` folds it.
        (json!("// Mine. export const meta = {};"), "`source: |`"),
        (module("if (a / 2 { b(); }"), "not valid JavaScript"),
        (json!(""), "give a `source`"),
        (module("a = `b;"), "not valid JavaScript"),
        (module("/* a"), "not valid JavaScript"),
        (module("a = 'it's'"), "not valid JavaScript"),
        (module("if (a) { b(`${a}`);"), "not valid JavaScript"),
    ];
    agree(function("mine", json!({"source": PLACE})), json!(good.map(module)), &bad);
    for entry in fs::read_dir(format!("{CHART}/../../../functions/catalogue")).unwrap() {
        let file = entry.unwrap().path();
        if file.extension().is_some_and(|extension| extension == "js") {
            let config = function("mine", json!({"source": fs::read_to_string(&file).unwrap()}));
            assert_eq!(verdicts(&config)[1], None, "{file:?}");
        }
    }

    let entry = |name: &str, params: Value| json!({"catalogue": name, "params": params});
    let good = json!([
        entry("disruption-budget", json!({"maxUnavailable": "25%", "selector": "a"})),
        entry("ttl", json!({"warning": "2d", "resources": ["Deployment", "certificates.cert-manager.io"]})),
        entry("out-of-hours", json!({"down": "@daily", "timeZone": "europe/berlin"})),
        entry("reload", Value::Null),
        entry("copy", json!({"from": 2024, "secrets": ["a.b"]})),
        entry("namespace-defaults", json!({"quota": null, "limits": {"cpu": "1"}, "role": 1})),
    ]);
    let bad = [
        (entry("drain", json!({"maxnodes": 2})), "conditions, maxNodes"),
        (entry("drain", json!({"maxNodes": "two"})), "a number"),
        (entry("drain", json!({"taints": "a"})), "a list"),
        (entry("reload", json!({"all": "yes"})), "true or false"),
        (entry("copy", json!({"from": ["a"]})), "text"),
        (entry("copy", json!({"selector": "a in b"})), "not a label selector"),
        (entry("ttl", json!({"warning": "soon"})), "such as `12h`"),
        (entry("ttl", json!({"warning": 30})), "such as `12h`"),
        (entry("out-of-hours", json!({"down": "0 24 * * *"})), "The hour `24`"),
        (entry("ttl", json!({"resources": []})), "at least one"),
        (entry("out-of-hours", json!({"timeZone": "Berlin"})), "Europe/Berlin"),
    ];
    agree(function("mine", json!(PLACE)), good, &bad);

    let good = json!([{"watch": [{"resource": "pods", "selector": "a in (b)", "when": "has(object.spec)"}], "status": true,
        "reads": [{"resource": "cm"}, "nodes"], "writes": {"pods": "evict", "nodes": ["patch", "apply"]},
        "schedule": "0 7 * * mon-fri", "timeZone": "UTC"}, {"subjects": "sys.>"},
        {"subjects": ["K8s.apps.Deployment.>", "k8s.core.node._.*.deleted", "custom.a.b"], "reads": "servers.openstack"}]);
    let bad = [
        (json!({"watches": "pods"}), "use only watch"),
        (json!({"watch": "pods", "reads": {"resource": "cm", "selector": "a"}}), "only resource, namespaces"),
        (json!({"watch": 5}), "a resource's name"),
        (json!({"watch": "pods", "status": "yes"}), "true or false"),
        (json!({"watch": {"resource": "pods", "selector": "a in b"}}), "not a label selector"),
        (json!({"watch": [{"resource": "pods", "when": "object.a ==="}]}), "not valid CEL"),
        (json!({"watch": "pods", "schedule": "daily"}), "five fields"),
        (json!({"subjects": ["wakeline.k8s.prod.>"]}), "without the prefix"),
        (json!({"reads": "pods"}), "give it `watch`"),
        (json!({"watch": "pods", "writes": {"pods": ["update"]}}), "apply, patch"),
        (json!({"watch": "pods", "writes": {"nodes": ["evict"]}}), "only pods"),
        (json!({"watch": {"resource": "pods", "labels": "a"}}), "selector, when"),
        (json!({"watch": {"selector": "a"}}), "a resource's name"),
        (json!({"watch": {"resource": "pods", "namespaces": ["preview-*"]}}), "not a DNS label"),
        (json!({"watch": "pods", "schedule": "0 7 * * *", "timeZone": "CEST"}), "Europe/Berlin"),
        (json!({"subjects": "k8s.apps.deployment.deleted"}), "without the prefix"),
        (json!({"subjects": "k8s.apps.deployment.*.*.removed"}), "deleted"),
    ];
    agree(function("mine", json!({"endpoint": "http://a", "meta": PLACE})), good, &bad);
    let bad = [(json!("host:8080"), "not a URL"), (json!("http://"), "not a URL")];
    agree(function("mine", json!({"endpoint": PLACE, "meta": {"watch": "pods"}})), json!(["https://a/b"]), &bad);
}

#[test]
fn on_schedules() {
    let config = function("mine", json!({"catalogue": "out-of-hours", "params": {"down": PLACE}}));
    let good = [
        "*/15 0-23 1,15 jan-DEC mon-fri",
        "59 7 L * ?",
        "0 07 15W 12 5L",
        "30 20 31 * 7#2",
        "0 0 * * sat-sun",
        "@Daily",
    ];
    let bad = [
        ("60 * * * *", "0 to 59"),
        ("* * 0 * *", "1 to 31"),
        ("* * * 13 *", "1 to 12"),
        ("0 7 * * monday", "three letters"),
        ("0 20 * * fri-mon", "split it"),
        ("0/15 * * * *", "`*/15`"),
        ("*/0 * * * *", "a step"),
        ("@midnight", "five fields"),
    ];
    agree(config, json!(good), &bad.map(|(text, remedy)| (json!(text), remedy)));
}

#[test]
fn on_the_functions_tables() {
    let rule = json!({"name": "a", "labels": {"a.b/c": ""}});
    let bad = [
        (json!([rule, rule]), "rules.1.name"),
        (json!([{"name": "a"}]), "`labels` or `taints`"),
        (json!([{"name": "a", "labels": {"a b": ""}}]), "not a key"),
    ];
    agree(function("node-labeller", json!({"rules": PLACE})), json!([[rule]]), &bad);

    let patcher =
        function("toleration-patcher", json!({"rules": [{"name": "a", "target": "Pod", "tolerations": PLACE}]}));
    let good = json!([[{"operator": "exists"}, {"key": "a", "effect": "noexecute", "tolerationSeconds": 0}]]);
    let bad = [
        (json!([]), "adds nothing"),
        (json!([{"value": "a"}]), "give it a `key`"),
        (json!([{"key": "a", "operator": "In"}]), "`Equal` or `Exists`"),
        (json!([{"key": "a", "effect": "Never"}]), "`NoSchedule`"),
        (json!([{"key": "a", "operator": "Exists", "value": "b"}]), "value: remove it"),
        (json!([{"key": "a", "tolerationSeconds": 0}]), "`NoExecute`"),
    ];
    agree(patcher, good, &bad);
    let paths = function("toleration-patcher", json!({"paths": {"widgets.example.com": PLACE}}));
    agree(paths, json!(["spec.v1.tolerations"]), &[(json!("spec.pods[0].tolerations"), "plain keys")]);

    let bad = [
        (json!({"taint": "a", "requires": []}), "name its plugins"),
        (json!({"taint": "node.kubernetes.io/a", "requires": ["a"]}), "one of yours"),
    ];
    agree(function("plugin-registrar", json!({"gates": [PLACE]})), json!([{"taint": "a", "requires": ["a"]}]), &bad);

    let bad = [
        (json!({"catalogue": "reloader"}), "out-of-hours, reload"),
        (json!({"catalogue": "ttl", "service_account": "a"}), "`namespace/name`"),
        (json!({"catalogue": "ttl", "signing_key": {"env": "A"}}), "remove it"),
        (json!({"catalogue": "ttl", "source": "a"}), "only one of"),
        (json!({"endpoint": "http://a"}), "`meta`"),
    ];
    agree(function("mine", json!(PLACE)), json!([{"catalogue": "TTL"}]), &bad);
}

#[test]
fn on_the_bridge_and_the_cloud() {
    let bad = [(json!({}), "set `cloud`"), (json!({"cloud": "a", "api_server": "a b"}), "`host:port`")];
    agree(function("openstack-workers", json!(PLACE)), json!([{"cloud": "My Cloud", "name": "a"}]), &bad);
    let bad = [
        (json!({"openstack": {"cloud": "My Cloud"}}), "also `name`"),
        (json!({"openstack": {"cloud": "a", "topics": ["#"]}}), "wildcard"),
        (json!({"watch": [{"resource": "defaults", "namespaces": ["a"]}]}), "name each resource"),
        (json!({"admission": {"listen": "0.0.0.0:1", "cert_file": "a", "key_file": "b"}}), "token_file"),
    ];
    agree(json!({"bridge": PLACE}), json!([{"openstack": {"cloud": "a", "topics": ["a.b"]}}]), &bad);
}
