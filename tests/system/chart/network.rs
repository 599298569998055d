//! Who may reach which port, and the certificates for them.

use super::*;

/// Whether the policies admit `peer` to this port of the Pod. Peers are compared as they are written.
fn admits(rendered: &Rendered, pod: &Value, port: u16, peer: &Value) -> bool {
    let selects = |selector: &Value, labels: &Value| {
        selector["matchLabels"]
            .as_object()
            .is_some_and(|wanted| wanted.iter().all(|(key, value)| labels[key] == *value))
    };
    let mut policies = rendered.of_kinds(&["NetworkPolicy"]);
    policies.retain(|policy| selects(&policy["spec"]["podSelector"], &pod["metadata"]["labels"]));
    let is_peer = |from: &Value| from == peer || selects(&from["podSelector"], &peer["metadata"]["labels"]);
    policies.is_empty()
        || policies.iter().flat_map(|policy| policy.items("/spec/ingress")).any(|rule| {
            rule["ports"].as_array().unwrap().contains(&json!({"port": port}))
                && rule["from"].as_array().is_none_or(|from| from.is_empty() || from.iter().any(is_peer))
        })
}

#[test]
fn network_policies_open_each_port_only_to_those_who_need_it() {
    let namespace = |name: &str| json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}});
    let egress = json!({"to": [{"ipBlock": {"cidr": "10.0.0.1/32"}}]});
    let policy = json!({"enabled": true, "natsFrom": [namespace("team")], "metricsFrom": [namespace("metrics")],
        "uiFrom": [namespace("ingress")], "egress": [egress]});
    let values = json!({"networkPolicy": policy, "scaling": {"mode": "keda"}, "nats": {"keepGlobalAccount": true}});
    let rendered = Rendered::new(&[EVERYTHING], values).unwrap();
    let pods = rendered.pods();
    let mut peers = ["team", "metrics", "ingress", "keda", "other"].map(|name| (name, namespace(name))).to_vec();
    peers.extend(["w-nats", "w-runner"].map(|name| (name, pods[name].clone())));
    let everyone = Vec::from_iter(peers.iter().map(|(name, _)| *name));
    for (pod, port, admitted) in [
        ("w-nats", 4222, &["team", "w-nats", "w-runner"][..]),
        ("w-nats", 6222, &["w-nats"]),
        ("w-nats", 6223, &["w-nats"]),
        ("w-nats", 7422, &["w-nats"]),
        ("w-nats", 8222, &["metrics", "keda"]),
        ("w-nats", 8223, &[]),
        ("w-bridge", 9090, &["metrics"]),
        ("w-bridge", 8443, &everyone),
        ("w-bridge", 8444, &everyone),
        ("w-ui", 8420, &["ingress"]),
        ("w-runner", 8444, &[]),
    ] {
        let found = peers.iter().filter(|(_, peer)| admits(&rendered, &pods[pod], port, peer)).map(|(name, _)| *name);
        assert_eq!(Vec::from_iter(found), admitted, "{pod}:{port}");
    }
    let all = rendered.find("NetworkPolicy", "w-all");
    assert!(all.items("/spec/policyTypes").contains(&json!("Egress")) && all.items("/spec/egress").contains(&egress));

    let plain = Rendered::new(&[], json!({"networkPolicy": {"enabled": true}})).unwrap();
    for (pod, port) in [("w-nats", 4222), ("w-nats", 8222), ("w-bridge", 9090)] {
        assert!(!admits(&plain, &pods[pod], port, &namespace("other")), "{pod}:{port}");
    }
    assert_eq!(plain.find("NetworkPolicy", "w-all")["spec"]["policyTypes"], json!(["Ingress"]));
}

#[test]
fn cert_manager_issues_the_certificates_and_only_nats_gets_its_key() {
    let render = |issuer: Value| {
        let values = json!({"certManager": {"enabled": true, "issuerRef": issuer}, "nats": {"tls": {"enabled": true}}});
        Rendered::new(&[EVERYTHING], values).unwrap()
    };
    let rendered = render(json!({}));
    let admission = &rendered.find("Certificate", "w-admission")["spec"];
    assert_eq!(admission["secretName"], arguments_of(rendered.find("Job", "w-admission-setup"))[2]);
    assert_eq!(admission["dnsNames"], json!(["w-admission.wakeline.svc"]));
    let webhook = rendered.of_kinds(&["ValidatingWebhookConfiguration"])[0];
    assert_eq!(webhook.annotation("cert-manager.io/inject-ca-from"), Some("wakeline/w-admission"));
    for certificate in rendered.of_kinds(&["Certificate"]) {
        rendered.find("Issuer", certificate.text("/spec/issuerRef/name").unwrap());
    }
    let secret = &rendered.find("Certificate", "w-nats")["spec"]["secretName"];
    for (name, pod) in rendered.pods().into_iter().filter(|(_, pod)| pod["spec"]["volumes"].is_array()) {
        let volume =
            pod["spec"]["volumes"].as_array().unwrap().iter().find(|volume| volume["secret"]["secretName"] == *secret);
        let keys = if name == "w-nats" { Value::Null } else { json!([{"key": "ca.crt", "path": "ca.crt"}]) };
        assert_eq!(volume.unwrap()["secret"]["items"], keys, "{name}");
    }

    let issuer = json!({"kind": "ClusterIssuer", "name": "internal"});
    let rendered = render(issuer.clone());
    let nats = &rendered.find("Certificate", "w-nats")["spec"];
    assert!(rendered.of_kinds(&["Issuer"]).is_empty() && nats["issuerRef"] == issuer);
    assert_eq!(nats["dnsNames"], json!(["w-nats.wakeline.svc", "*.w-nats.wakeline.svc"]));
}

#[test]
fn the_audit_webhook_gets_an_address_that_needs_no_dns() {
    let service = json!({"type": "NodePort", "clusterIP": "10.96.0.50", "nodePort": 30443});
    let rendered = Rendered::new(&[EVERYTHING], json!({"audit": {"service": service}})).unwrap();
    let spec = &rendered.find("Service", "w-bridge-audit")["spec"];
    assert!(spec["type"] == "NodePort" && spec["clusterIP"] == "10.96.0.50");
    assert_eq!(spec["ports"], json!([{"name": "https", "port": 443, "targetPort": 8443, "nodePort": 30443}]));
}
