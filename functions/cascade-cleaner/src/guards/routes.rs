//! Recognises an Ingress or an HTTPRoute that does more than pass requests to its backends, and so outlives them.

use wakeline_sdk::{
    fields::{string_entries, values_at},
    prelude::*,
};

use crate::candidates::{ingress_kind, is_route};

/// Parts of annotations that hand requests to configuration which the cleaner cannot read.
const OPAQUE: [&str; 8] = [
    "/actions.",
    "router.middlewares",
    "konghq.com/plugins",
    "plugin-config-name",
    "skipper-routes",
    "default-backend",
    "rewrite-rule-set",
    "ingress.kubernetes.io/mirror-target",
];

/// Says what else it does.
pub fn other_purpose(route: &Object) -> Option<String> {
    let mut annotations = string_entries(&route["metadata"]["annotations"]).filter(|_| is_route(route));
    if let Some((key, _)) = annotations.find(|(key, value)| answers_by_itself(key, value)) {
        return Some(format!("it may redirect or answer by itself, by its annotation {key}"));
    }
    (is_route(route) && route.group_kind() != ingress_kind()).then(|| of_http_route(route)).flatten().map(str::to_owned)
}

fn answers_by_itself(key: &str, value: &str) -> bool {
    let key = key.to_lowercase();
    let value = value.to_lowercase();
    // Sending a client to the same address with TLS serves only the route's own backends.
    let only_adds_tls = ["ssl", "https", "tls", "entry-point"].iter().any(|word| key.contains(word));
    let is_code = key.contains("snippet") || key.contains("config-backend") || key.contains("skipper-filter");
    let code_answers = ["return", "redirect", "permanent", "rewrite", "proxy_pass", "inlinecontent"];
    (key.contains("redirect") && !only_adds_tls && !key.contains("proxy-redirect") && value != "false")
        || ((key.ends_with("rewrite-target") || key.ends_with("app-root"))
            && (value.contains("://") || value.starts_with("//")))
        || (is_code && code_answers.iter().any(|word| value.contains(word)))
        || OPAQUE.iter().any(|part| key.contains(part))
}

fn of_http_route(route: &Object) -> Option<&'static str> {
    let filters = [values_at(route, "spec.rules.filters"), values_at(route, "spec.rules.backendRefs.filters")].concat();
    let has_filter =
        |name: &str, field: &str| filters.iter().any(|filter| filter["type"] == name || filter[field].is_object());
    if route.items("/spec/parentRefs").iter().any(|parent| parent["kind"] == "Service") {
        Some("it is a mesh's route for a Service")
    } else if has_filter("RequestRedirect", "requestRedirect") {
        Some("it redirects")
    } else if has_filter("ExtensionRef", "extensionRef") {
        Some("it may redirect or answer by itself, by an extension's filter")
    } else {
        let has_no_backend = |rule: &Value| values_at(rule, "backendRefs").is_empty();
        route.items("/spec/rules").iter().any(has_no_backend).then_some("one of its rules needs no backend")
    }
}
