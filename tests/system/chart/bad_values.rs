//! A wrong value fails when the chart is rendered, with its path and the remedy.

use super::*;

#[test]
fn a_wrong_value_is_refused_with_its_path_and_the_remedy() {
    let listener = |address: &str| json!({"listen": address, "cert_file": "a", "key_file": "b", "token_file": "c"});
    let config = |config: Value| json!({"config": config});
    let peer = |list: &str, peer: Value| json!({"networkPolicy": {"enabled": true, list: [peer]}});
    let function = |name: &str, table: Value| json!({"config": {"functions": {name: table}}});
    let route = |name: &str, url: &str| json!({"routes": [{"name": name, "subjects": ["wakeline.>"], "url": url}]});
    let with_meta = |meta: Value| function("mine", json!({"endpoint": "http://a", "meta": meta}));
    let entry = |name: &str, params: Value| function("mine", json!({"catalogue": name, "params": params}));
    let service = |endpoint: Value| json!({"endpoint": endpoint, "meta": {"watch": "pods"}});
    let audited = |service: Value| json!({"audit": {"service": service}, "config": {"bridge": {"audit": listener("0.0.0.0:8443")}}});
    for (values, path, remedy) in [
        (json!({"scaling": {"mode": "auto"}}), "scaling/mode", "keda"),
        (function("node-labeller", json!({"rule": []})), "config/functions/node-labeller", "'rules'"),
        (json!({"nats": {"replica": 3}}), "'/nats'", "'replicas'"),
        (json!({"programs": {"bridge": {"replicas": "2"}}}), "/programs/bridge/replicas", "want integer"),
        (json!({"admission": {"port": 9090}}), "admission.port", "such as 8444"),
        (json!({"nats": {"jetstream": {"fsync": true}}}), "nats.jetstream.fsync", "sync_interval"),
        (json!({"nats": {"jetstream": {"max_file_store": "10Gi"}}}), "nats.jetstream.max_file_store", "10G"),
        (json!({"config": {"bridge": {"watch": ["widget"]}}}), "config.bridge.watch.0", "write it as <plural>.<group>"),
        (
            function("mine", json!({"script": "a.js"})),
            "config.functions.mine.script",
            "--set-file config.functions.mine.source=a.js",
        ),
        (with_meta(json!({"watch": "deploymnts.apps"})), "mine.meta.watch", "daemonsets, deployments"),
        (json!({"export": {"schedule": "0 3 * * 7"}}), "export.schedule", "0 to 6"),
        (with_meta(json!({"watch": "deploymnts"})), "mine.meta.watch", "<plural>.<group>"),
        (with_meta(json!({"watch": "pods", "reads": [{"resource": "nods"}]})), "mine.meta.reads", "<plural>.<group>"),
        (with_meta(json!({"watch": "pods", "writes": {"podz": "patch"}})), "mine.meta.writes", "<plural>.<group>"),
        (with_meta(json!({"subjects": "k8s.apps.deployments.>"})), "mine.meta.subjects", "`deployment` for"),
        (with_meta(json!({"subjects": "k8s.*.pod.>"})), "mine.meta.subjects", "name the group"),
        (entry("ttl", json!({"resources": ["jbos"]})), "mine.params.resources", "<plural>.<group>"),
        (entry("drain", json!({"maxNodes": "25%"})), "mine.params.maxNodes", "a number"),
        (entry("drain", json!({"taints": ["a:NoSchedule"]})), "mine.params.taints", "not a key"),
        (entry("alerts", json!({"restarts": -1})), "mine.params.restarts", "a number"),
        (entry("copy", json!({"secrets": ["shop/tls"]})), "mine.params.secrets", "not a name"),
        (entry("server-labels", json!({"prefix": "example.com/"})), "mine.params.prefix", "not a name"),
        (entry("namespace-defaults", json!({"quota": {"pods": "many"}})), "mine.params.quota.pods", "quantity"),
        (function("mine", service(json!("hunter2"))), "mine.endpoint", "`http://host:8080`"),
        (function("mine", service(json!({"env": "hunter2"}))), "mine.endpoint.env", "programs.runner.env"),
        (function("forwarder", route("a", "https://hooks.slack.com/services/T/B/x")), "routes.0.url", "{ env: NAME }"),
        (
            function(
                "forwarder",
                json!({"routes": [{"name": "a", "subjects": ["wakeline.>"], "url": "http://a", "headers": {"Authorization": "Bearer x"}}]}),
            ),
            "routes.0.headers.Authorization",
            "{ env: NAME }",
        ),
        (
            function(
                "forwarder",
                json!({"routes": [{"name": "a", "subjects": ["wakeline.>"], "url": {"env": "hunter2"}}]}),
            ),
            "routes.0.url.env",
            "programs.forwarder.env",
        ),
        (
            function(
                "forwarder",
                json!({"routes": [{"name": "a", "subjects": ["wakeline.>"], "body": {"a": "hunter2 {{ 'hunter2' + }}"}}]}),
            ),
            "routes.0.body.a",
            "write tags like",
        ),
        (json!({"nats": {"bundled": false}}), "nats.bundled", "set config.nats.url"),
        (json!({"config": {"archive": {"url": "file:///archive"}}}), "config.archive.url", "set archiver.claim"),
        (
            json!({"admission": {"enabled": true}, "config": {"bridge": {"admission": listener("0.0.0.0:1")}}}),
            "admission.enabled",
            "remove one of the two",
        ),
        (json!({"config": {"cluster": "prod_eu"}}), "config.cluster", "lower-case letters, digits and inner `-`"),
        (function("My_Own", json!({"external": true})), "config.functions", "not a DNS label"),
        (
            function("forwarder", route("a b", "http://a")),
            "config.functions.forwarder.routes.0.name",
            "not a DNS label",
        ),
        (
            function("forwarder", route("a", "http://a:hunter2@b")),
            "config.functions.forwarder.routes.0.url",
            "{ env: NAME }",
        ),
        (json!({"config": {"nats": {"password": "hunter2"}}}), "config.nats.password", "WAKELINE_NATS__PASSWORD"),
        (
            function("cascade-cleaner", json!({"namespaces": ["a"], "dependents": ["pv"]})),
            "cascade-cleaner.dependents",
            "confined to false",
        ),
        (
            function("toleration-patcher", json!({"rules": [{"name": "a", "target": "pods", "tolerations": []}]})),
            "rules.0.target",
            "`pod`",
        ),
        (json!({"config": {"log": {"replicas": 3}}}), "config.log.replicas", "remove it"),
        (
            json!({"config": {"bridge": {"audit": listener("127.0.0.1:8443")}}}),
            "config.bridge.audit.listen",
            "0.0.0.0:8443",
        ),
        (audited(json!({"nodePort": 30443})), "audit.service.nodePort", "set audit.service.type"),
        (audited(json!({"clusterIP": "None"})), "audit.service.clusterIP", "a free address"),
        (json!({"podLabels": {"a": "b"}}), "podLabels", "write defaults.podLabels"),
        (json!({"replicaCount": 2}), "replicaCount", "write programs.<name>.replicas"),
        (json!({"defaults": {"extraEnv": []}}), "defaults.extraEnv", "write defaults.env"),
        (
            json!({"programs": {"ui": {"serviceAccount": {}}}}),
            "programs.ui.serviceAccount:",
            "serviceAccountAnnotations",
        ),
        (json!({"programs": {"bridge": {"image": "a"}}}), "programs.bridge.image", "image.registry"),
        (json!({"image": {"repository": "a/wakeline"}}), "image.repository", "write image.registry"),
        (json!({"image": {"pullSecrets": ["a"]}}), "image.pullSecrets.0", "{ name: "),
        (json!({"nats": {"tls": true}}), "nats.tls:", "write nats.tls.enabled"),
        (json!({"ui": false}), "ui:", "write ui.enabled"),
        (json!({"monitoring": {"alerts": {"enabled": false}}}), "monitoring.alerts", "true or false"),
        (json!({"commonLabels": {"a": "b c"}}), "commonLabels.a", "up to 63 letters"),
        (json!({"image": {"registry": "https://example.com"}}), "image.registry", "no scheme"),
        (json!({"image": {"digest": "4f53"}}), "image.digest", "sha256:"),
        (
            json!({"programs": {"bridge": {"resources": {"requests": {"memory": "1Gi"}}}}}),
            "programs.bridge.resources",
            "Set both",
        ),
        (json!({"nats": {"resources": {"limits": {"memory": "1GB"}}}}), "nats.resources.limits.memory", "256Mi"),
        (
            json!({"defaults": {"resources": {"limits": {"mem": "1Gi"}}}}),
            "defaults.resources.limits.mem",
            "cpu, memory",
        ),
        (json!({"nats": {"tls": {"enabled": true}}}), "nats.tls.enabled", "certManager.enabled"),
        (json!({"export": {"schedule": "daily"}}), "export.schedule", "five fields"),
        (json!({"extraObjects": [{"kind": "Secret"}]}), "extraObjects.0", "metadata.name"),
        (config(json!({"archive": {"url": "audit/wakeline"}})), "config.archive.url", "s3://audit/wakeline"),
        (config(json!({"archive": {"url": "s3://a:hunter2@b"}})), "config.archive.url", "usual variables"),
        (config(json!({"archive": {"url": "s3://a", "retention": "1d"}})), "config.archive.retention", "raise it"),
        (config(json!({"log": {"max_bytes": "100GiB"}})), "config.log.max_bytes", "raise nats.storage.size"),
        (config(json!({"log_level": "verbose"})), "config.log_level", "info or debug"),
        (
            config(json!({"bridge": {"audit": {"listen": "0.0.0.0:8443", "cert_file": "a", "key_file": "b"}}})),
            "config.bridge.audit",
            "token_file",
        ),
        (function("cascade-cleaner", json!({"grace": 30})), "config.functions.cascade-cleaner.grace", "`30s`"),
        (
            function("cascade-cleaner", json!({"grace": "1h"})),
            "config.functions.cascade-cleaner.grace",
            "at most `30m`",
        ),
        (function("cascade_cleaner", json!({})), "config.functions.cascade_cleaner", "Did you mean `cascade-cleaner`?"),
        (json!({"programs": {"cleaner": {}}}), "programs.cleaner", "Did you mean `cascade-cleaner`?"),
        (json!({"nats": {"teams": {"shop_eu": {"namespaces": ["a"]}}}}), "nats.teams.shop_eu", "inner `-`"),
        (json!({"nats": {"teams": {"shop": {"namespaces": ["*"]}}}}), "nats.teams.shop.namespaces.0", "inner `-`"),
        (
            peer("natsFrom", json!({"namespaceSelector": {"name": "shop"}})),
            "networkPolicy.natsFrom.0.namespaceSelector.name",
            "matchLabels",
        ),
        (peer("uiFrom", json!({"ipBlock": {"cidr": "10.0.0.1"}})), "networkPolicy.uiFrom.0.ipBlock", "/32"),
        (
            peer("egress", json!({"to": [{"podSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}]})),
            "networkPolicy.egress.0.to.0.podSelector.matchExpressions.0",
            "need values",
        ),
        (
            json!({"nats": {"bundled": false, "externalUsers": true}, "config": {"nats": {"url": "nats://a"}}}),
            "existingSecret",
            "init, bridge, plugin-agent, reader",
        ),
    ] {
        let error = Rendered::new(&[], values).err().unwrap_or_else(|| panic!("{path} is taken"));
        assert!(error.contains(path) && error.contains(remedy) && !error.contains("hunter2"), "{path}: {error}");
    }
}

/// The schema lets them through, so a template that forgot one would ignore it.
#[test]
fn each_key_of_other_charts_that_the_schema_takes_is_refused() {
    let schema: Value = serde_json::from_slice(&fs::read(format!("{CHART}/values.schema.json")).unwrap()).unwrap();
    for table in [None, Some("defaults"), Some("image")] {
        let keywords = table.map_or(&schema, |table| &schema["properties"][table]);
        let pattern = keywords["patternProperties"].as_object().unwrap().keys().next().unwrap();
        for key in pattern.trim_matches(['^', '(', ')', '$']).split('|') {
            let values = table.into_iter().fold(json!({key: 1}), |inner, table| json!({table: inner}));
            assert!(Rendered::new(&[], values).is_err_and(|error| error.contains(&format!("{key}: "))), "{key}");
        }
    }
}

#[test]
fn a_function_cannot_take_a_user_or_a_password_of_the_charts_own() {
    for name in
        ["init", "bridge", "reader", "archiver", "ui", "agent-authorizer", "consumer-proxy", "route", "agent-issuer"]
    {
        let values = json!({"config": {"functions": {name: {"external": true}}}, "crds": false});
        let error = Rendered::new(&[EVERYTHING], values).err().unwrap_or_else(|| panic!("{name} is taken"));
        assert!(error.contains(&format!("config.functions.{name} would share")), "{error}");
    }
}

#[test]
fn values_just_within_a_limit_are_taken() {
    let archive = |retention: &str| json!({"url": "s3://audit/wakeline/", "retention": retention});
    let config = json!({"archive": archive("6d 24h"), "log": {"max_bytes": "9GiB"}, "log_level": "info, kube=debug",
        "functions": {"cascade-cleaner": {"grace": "0.5h"}, "mine": {"external": true, "grace": 30}}});
    let peers = json!([{"namespaceSelector": {}, "podSelector": {"matchExpressions": [{"key": "a", "operator": "Exists"}]}},
        {"ipBlock": {"cidr": "fd00::/8", "except": ["fd00::/64"]}}]);
    let nats = json!({"jetstream": {"max_file_store": 12_000_000_000_u64, "sync_interval": "always"}});
    Rendered::new(&[], json!({"config": config, "networkPolicy": {"natsFrom": peers}, "nats": nats, "crds": false}))
        .unwrap();
    let env = json!([{"name": "WAKELINE_LOG__RETENTION", "value": "1h"}]);
    Rendered::new(&[], json!({"config": {"archive": archive("1d")}, "defaults": {"env": env}, "crds": false})).unwrap();
}

#[test]
fn a_route_needs_a_url_unless_something_may_give_the_forwarder_a_sink() {
    let render = |forwarder: Value, flags: &[&str]| {
        let functions = json!({"forwarder": {"routes": [{"name": "a", "subjects": ["wakeline.>"]}]}});
        let values = json!({"config": {"functions": functions}, "programs": {"forwarder": forwarder}});
        Rendered::with_flags(&[], values, flags).err()
    };
    assert!(render(json!({}), &[]).unwrap().contains("routes.0.url is missing: write it like"));
    assert_eq!(render(json!({}), &["--api-versions", "sources.knative.dev/v1"]), None);
    assert_eq!(render(json!({"env": [{"name": "K_SINK", "value": "http://a"}]}), &[]), None);
    assert_eq!(render(json!({"envFrom": [{"secretRef": {"name": "a"}}]}), &[]), None);
}
