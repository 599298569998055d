//! What the chart needs of the programs to check `config`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use wakeline_forwarder::{CLOUD_RESOURCES, CLOUD_SERVICES};
use wakeline_kubernetes::built_in;
use wakeline_runner::catalogue;
use wakeline_schemas::{Envelope, Family, crds::LONGEST_SOURCE, json_schema::event_types};

/// The types of text that the chart has in `files/setting-formats.yaml`.
const FORMATS: [&str; 16] = [
    "BucketUrl",
    "Compression",
    "DnsLabel",
    "FieldPath",
    "LabelKey",
    "LabelValue",
    "MaxBytes",
    "NamespacePattern",
    "OrphaningKind",
    "Period",
    "Preset",
    "Rate",
    "Reach",
    "ResourceName",
    "Size",
    "TaintEffect",
];
/// The types for which it has a template.
const OWN_CHECKS: [&str; 4] = ["Condition", "EventCondition", "Secret", "Selector"];

/// Records the path of each setting that the chart checks, with its type. `*` stands for any item or key.
fn setting_types(schema: &Value, root: &Value, path: &[&str], found: &mut BTreeMap<String, String>) {
    if let Some(name) = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix("#/$defs/")) {
        if OWN_CHECKS.contains(&name) || FORMATS.contains(&name) {
            found.insert(path.join("."), name.to_owned());
        } else {
            setting_types(&root["$defs"][name], root, path, found);
        }
    }
    let named = schema["properties"].as_object().into_iter().flatten().map(|(key, inner)| (key.as_str(), inner));
    let any = ["items", "additionalProperties"].into_iter().filter_map(|key| Some(("*", schema.get(key)?)));
    named.chain(any).for_each(|(step, inner)| setting_types(inner, root, &[path, &[step]].concat(), found));
    let forms = ["anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    forms.for_each(|form| setting_types(form, root, path, found));
}

/// The chart's schema with that of the settings as its `config`, and the type of each setting that its templates check.
pub fn with_settings(schema: &str) -> (Value, BTreeMap<String, String>) {
    let mut values: Value =
        serde_json::from_str(include_str!("../../../deploy/helm/wakeline/values.schema.json")).unwrap();
    let mut settings: Map<String, Value> = serde_json::from_str(schema).unwrap();
    values["$defs"] = settings.remove("$defs").unwrap();
    settings.retain(|key, _| !key.starts_with('$'));
    values["properties"]["config"] = settings.into();
    let mut types = BTreeMap::new();
    setting_types(&values["properties"]["config"], &values, &[], &mut types);
    // Helm applies the schema first, so it lets through what the templates refuse with a remedy.
    for name in FORMATS {
        values["$defs"][name]["type"] = json!(["string", "number", "boolean"]);
    }
    let own = &mut values["properties"]["config"]["properties"]["functions"]["additionalProperties"];
    let mut script = own["anyOf"][1].take();
    script["properties"]["params"]["type"] = json!(["object", "null"]);
    let is_script =
        json!({"anyOf": script.as_object_mut().unwrap().remove("oneOf"), "not": {"required": ["external"]}});
    *own = json!({"if": is_script, "then": script, "type": ["object", "null"]});
    word_errors(&mut values);
    (values, types)
}

/// Helm's errors repeat the schema's keywords. These forms take the same values, but their errors say what to write.
fn word_errors(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    for (keyword, inner) in keywords.iter_mut() {
        match (keyword.as_str(), inner) {
            ("properties" | "$defs", Value::Object(named)) => named.values_mut().for_each(word_errors),
            ("anyOf", Value::Array(forms)) => forms.iter_mut().for_each(word_errors),
            ("items" | "additionalProperties" | "then", inner) => word_errors(inner),
            _ => {}
        }
    }
    if schema["anyOf"][1] == json!({"type": "null"}) {
        let forms = schema.as_object_mut().and_then(|keywords| keywords.remove("anyOf")).unwrap();
        schema["if"] = forms[1].clone();
        schema["else"] = forms[0].clone();
    }
    if let Some(known) = schema["properties"].as_object().filter(|_| schema["additionalProperties"] == false) {
        let listed = json!({"enum": known.keys().collect::<BTreeSet<_>>()});
        schema["propertyNames"] = match schema["patternProperties"].as_object().and_then(|all| all.keys().next()) {
            Some(pattern) => json!({"if": {"pattern": pattern}, "else": listed}),
            None => listed,
        };
    }
}

/// A catalogue entry's parameters with their defaults. Without its comments, the literal is YAML too.
fn defaults(source: &str) -> Value {
    let (_, rest) = source.split_once("export const defaults = ").unwrap();
    let (literal, _) = rest.split_once(";\n").unwrap();
    let parts = literal.split("/**").map(|part| part.split_once("*/").map_or(part, |(_, code)| code));
    serde_saphyr::from_str(&String::from_iter(parts).replace('\n', " ")).unwrap()
}

#[test]
fn the_chart_has_a_type_for_each_parameter_of_the_catalogue() {
    let typed: BTreeMap<String, Value> =
        serde_saphyr::from_str(include_str!("../../../deploy/helm/wakeline/files/catalogue-params.yaml")).unwrap();
    let shape = |params: &Value| {
        BTreeMap::from_iter(params.as_object().unwrap().iter().map(|(name, value)| (name.clone(), value.is_array())))
    };
    let declared = catalogue::ENTRIES.iter().map(|entry| (entry.name, shape(&defaults(entry.source))));
    assert_eq!(BTreeMap::from_iter(typed.iter().map(|(name, params)| (&**name, shape(params)))), declared.collect());
}

#[test]
fn the_chart_compares_limits_with_the_requests_that_the_catalogue_sets() {
    let requests = &defaults(catalogue::find("namespace-defaults").unwrap().source)["requests"];
    let checks = include_str!("../../../deploy/helm/wakeline/templates/checks/_scripts.tpl");
    assert!(checks.contains(&format!("fromJson `{requests}`")), "{requests}");
}

/// `files/resources.yaml`
pub fn resources() -> String {
    // The programs learn of these from the cluster, which a chart cannot ask.
    let further = [
        ("apiregistration.k8s.io", "APIService", false),
        ("flowcontrol.apiserver.k8s.io", "FlowSchema PriorityLevelConfiguration", false),
        ("gateway.networking.k8s.io", "GRPCRoute HTTPRoute", true),
        ("networking.k8s.io", "IPAddress/ip ServiceCIDR", false),
        ("resource.k8s.io", "ResourceClaim ResourceClaimTemplate", true),
        ("resource.k8s.io", "DeviceClass ResourceSlice", false),
        ("storage.k8s.io", "VolumeAttributesClass/vac", false),
    ];
    let further = further.into_iter().flat_map(|(group, kinds, namespaced)| {
        kinds.split(' ').map(move |kind| built_in::resource(group, kind, namespaced))
    });
    let lines = built_in::resources().chain(further).map(|resource| {
        let entry = json!({"group": resource.group, "kind": resource.singular, "plural": resource.plural,
            "short": resource.short_names, "namespaced": resource.namespaced});
        format!("- {entry}\n")
    });
    format!("# Generated: the resources that the settings may name without a group.\n{}", String::from_iter(lines))
}

/// `files/setting-names.json`
pub fn names() -> Value {
    let event = schemars::schema_for!(Envelope<Value>).to_value();
    let zones = jiff::tz::TimeZoneDatabase::bundled();
    let families = Family::ALL.map(|family| {
        let last = Vec::from_iter(event_types().iter().filter(|kind| kind.family == family).map(|kind| kind.last));
        (family.to_string(), json!({"tokens": family.key_tokens() + 3, "last": last}))
    });
    json!({
        "families": BTreeMap::from(families),
        "cloudServices": CLOUD_SERVICES,
        "cloudResources": CLOUD_RESOURCES,
        "eventAttributes": BTreeSet::from_iter(event["properties"].as_object().unwrap().keys()),
        "longestSource": LONGEST_SOURCE,
        "timeZones": BTreeSet::from_iter(zones.available().map(|zone| zone.as_str().to_lowercase())),
    })
}
