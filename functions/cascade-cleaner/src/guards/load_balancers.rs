//! Recognises a Service or an Ingress that stands for a load balancer, whose address would be lost with it.

use wakeline_sdk::{fields::labels_and_annotations, prelude::*};

use crate::{
    cached_reader::{Reader, failed_to},
    candidates::{ingress_kind, service_kind},
};

/// Words in the name of an ingress class, or of its controller, that makes something outside the cluster.
const CLOUD_WORDS: &[&str] = &[
    "alb",
    "elb",
    "nlb",
    "clb",
    "slb",
    "aws",
    "amazonaws",
    "gce",
    "gke",
    "azure",
    "agic",
    "appgw",
    "oci",
    "oraclecloud",
    "alibabacloud",
    "qcloud",
    "cce",
    "octavia",
    "openstack",
    "yc",
    "cloudflare",
    "ngrok",
    "tailscale",
    "cilium",
];

/// The same for controllers that serve all Ingresses from one address of their own.
const SHARED_WORDS: &[&str] = &[
    "nginx",
    "traefik",
    "haproxy",
    "contour",
    "projectcontour",
    "kong",
    "istio",
    "apisix",
    "caddy",
    "skipper",
    "ambassador",
    "getambassador",
    "higress",
    "pomerium",
    "openshift",
];

/// Prefixes of the annotations and finalizers that clouds' controllers set.
const CLOUD_KEY_PREFIXES: &[&str] = &[
    "alb.ingress.kubernetes.io/",
    "ingress.k8s.aws/",
    "group.ingress.k8s.aws/",
    "appgw.ingress.kubernetes.io/",
    "alb.networking.azure.io/",
    "networking.gke.io/",
    "ingress.gcp.kubernetes.io/",
    "ingress.kubernetes.io/forwarding-rule",
    "ingress.kubernetes.io/https-forwarding-rule",
    "kubernetes.io/ingress.global-static-ip-name",
    "kubernetes.io/ingress.regional-static-ip-name",
    "kubernetes.io/elb.",
    "octavia.ingress.kubernetes.io",
    "oci-native-ingress.oraclecloud.com/",
    "ingress.alb.yc.io/",
    "ingress.cloud.tencent.com/",
];

/// Says why it is, or may be, a load balancer.
pub async fn detect(object: &Object, reader: &mut Reader<'_>) -> Result<Option<String>> {
    match object.group_kind() {
        kind if kind == service_kind() => Ok(of_service(object).map(str::to_owned)),
        kind if kind == ingress_kind() => {
            let classes = reader.list(&GroupKind::new(&kind.group, "IngressClass"), None).await;
            Ok(of_ingress(object, &classes.map_err(|error| failed_to("list each IngressClass", error))?))
        }
        _ => Ok(None),
    }
}

fn has_address(object: &Object) -> bool {
    !object.items("/status/loadBalancer/ingress").is_empty()
}

fn of_service(service: &Object) -> Option<&'static str> {
    // GKE gives every Service this annotation, but only one with `exposed_ports` has endpoint groups of its own.
    let has_groups = service.annotation("cloud.google.com/neg").is_some_and(|value| value.contains("exposed_ports"));
    if service["spec"]["type"] == "LoadBalancer" || has_address(service) {
        Some("it is a LoadBalancer")
    } else if has_groups || service.annotation("tailscale.com/expose") == Some("true") {
        Some("a load balancer outside the cluster sends to it")
    } else {
        (!service.items("/spec/externalIPs").is_empty()).then_some("it has external addresses")
    }
}

fn has_word(name: &str, words: &[&str]) -> bool {
    name.to_lowercase().split(|c: char| !c.is_ascii_alphanumeric()).any(|word| words.contains(&word))
}

fn of_ingress(ingress: &Object, classes: &[Object]) -> Option<String> {
    let finalizers = ingress.items("/metadata/finalizers");
    let mut keys =
        labels_and_annotations(ingress).map(|(key, _)| key).chain(finalizers.iter().filter_map(Value::as_str));
    if let Some(key) = keys.find(|key| CLOUD_KEY_PREFIXES.iter().any(|start| key.starts_with(start))) {
        return Some(format!("it is a cloud load balancer, by {key}"));
    }
    let controllers = controllers(ingress, classes);
    let is_of_a_cloud = |name: &str| has_word(name, CLOUD_WORDS) && !has_word(name, SHARED_WORDS);
    if let Some(controller) = controllers.iter().find(|name| is_of_a_cloud(name)) {
        return Some(format!("it is a cloud load balancer, of {controller}"));
    }
    let is_shared = !controllers.is_empty() && controllers.iter().all(|name| has_word(name, SHARED_WORDS));
    (!is_shared && (has_address(ingress) || !finalizers.is_empty()))
        .then(|| "it may be a load balancer of its own, since its controller is not known".to_owned())
}

/// The controller of each class that may serve it, or the class's name where there is no IngressClass.
fn controllers<'a>(ingress: &'a Object, classes: &'a [Object]) -> Vec<&'a str> {
    let named = [ingress.text("/spec/ingressClassName"), ingress.annotation("kubernetes.io/ingress.class")];
    let mut names: Vec<&str> = named.into_iter().flatten().collect();
    if names.is_empty() {
        let is_default =
            |class: &&Object| class.annotation("ingressclass.kubernetes.io/is-default-class") == Some("true");
        names.extend(classes.iter().filter(is_default).map(Object::name));
    }
    let controller = |name| classes.iter().find(|class| class.name() == name)?.text("/spec/controller");
    names.into_iter().map(|name| controller(name).unwrap_or(name)).collect()
}
