//! `Function` and `ClusterFunction`: a script, a catalogue entry or a service that the runner runs.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Condition, GROUP, column, definition, root, without_defaults};

pub const FUNCTION: &str = "Function";
pub const CLUSTER_FUNCTION: &str = "ClusterFunction";
/// The longest script, in bytes.
pub const LONGEST_SOURCE: usize = 256 << 10;

const POLICY: &str = "function-accounts.wakeline.io";

/// What to run, and as whom. Give one of `source`, `catalogue` and `service`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = without_defaults)]
pub struct FunctionSpec {
    /// The account whose rights it reads and writes with. A ClusterFunction writes it as `namespace/name`.
    pub service_account_name: String,
    /// A JavaScript module.
    #[schemars(length(max = LONGEST_SOURCE))]
    pub source: Option<String>,
    /// The name of a ready-made script.
    pub catalogue: Option<String>,
    pub service: Option<ServiceReference>,
    /// With `service`: what a script would export as `meta`.
    #[serde(default)]
    #[schemars(schema_with = "any_object")]
    pub meta: Option<Map<String, Value>>,
    /// What the function gets as `ctx.params`.
    #[serde(default)]
    #[schemars(schema_with = "any_object")]
    pub params: Map<String, Value>,
    /// Publish what it would do, and write nothing.
    #[serde(default)]
    pub dry_run: bool,
    /// Do nothing. When this is turned off, the function looks at every object again.
    #[serde(default)]
    pub suspend: bool,
}

/// A Service, in the namespace of the function's account, that answers with a plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceReference {
    #[schemars(regex(pattern = r"^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$"))]
    pub name: String,
    /// By default 80.
    #[schemars(with = "Option<i32>", range(min = 1, max = 65535))]
    pub port: Option<u16>,
    /// By default `/`.
    pub path: Option<String>,
    /// A Secret whose key `key` signs each request. The account must be allowed to get it.
    pub signing_secret_name: Option<String>,
}

/// Whether the function works.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = without_defaults)]
pub struct FunctionStatus {
    /// The generation of the spec that the conditions are about.
    pub observed_generation: i64,
    /// `Ready`. If it is false, its message says what is wrong and what to do.
    pub conditions: Vec<Condition>,
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub(super) fn crds() -> [Value; 2] {
    let label = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
    let name = "[a-z0-9]([-.a-z0-9]*[a-z0-9])?";
    [
        crd(FUNCTION, "wfn", "Namespaced", &format!("^{name}$"), "A function that works within its namespace."),
        crd(CLUSTER_FUNCTION, "wcfn", "Cluster", &format!("^{label}/{name}$"), "A function for the whole cluster."),
    ]
}

fn crd(kind: &str, short_name: &str, scope: &str, account: &str, description: &str) -> Value {
    let ready = |field: &str| format!(".status.conditions[?(@.type==\"Ready\")].{field}");
    let columns = [
        column("Ready", "string", &ready("status"), 0),
        column("Reason", "string", &ready("reason"), 0),
        column("Account", "string", ".spec.serviceAccountName", 0),
        column("Age", "date", ".metadata.creationTimestamp", 0),
        column("Message", "string", &ready("message"), 1),
    ];
    let mut root = root::<FunctionSpec, FunctionStatus>(description);
    root["properties"]["metadata"] =
        json!({"type": "object", "properties": {"name": {"type": "string", "maxLength": 63}}});
    let spec = &mut root["properties"]["spec"];
    spec["properties"]["serviceAccountName"]["pattern"] = account.into();
    spec["x-kubernetes-validations"] = json!([
        {"rule": "[has(self.source), has(self.catalogue), has(self.service)].exists_one(given, given)",
            "message": "give exactly one of source, catalogue and service"},
        {"rule": "has(self.service) == has(self.meta)",
            "message": "a service needs meta, and a script exports its own"},
    ]);
    let version = json!({
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": root},
    });
    definition(kind, short_name, scope, version)
}

/// Without it, whoever may write a Function could act as any account that another Function uses.
pub(super) fn admission_policy() -> [Value; 2] {
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": POLICY}, "spec": spec});
    let policy = json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [{
            "apiGroups": [GROUP], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"],
            "resources": ["functions", "clusterfunctions"],
        }]},
        "variables": [
            {"name": "parts", "expression": "object.spec.serviceAccountName.split('/')"},
            {"name": "space", "expression": "size(variables.parts) == 2 ? variables.parts[0] : request.namespace"},
        ],
        "validations": [{
            "expression": "(oldObject != null && oldObject.spec == object.spec) || \
                authorizer.group('').resource('serviceaccounts').namespace(variables.space)\
                .name(variables.parts[size(variables.parts) - 1]).check('impersonate').allowed()",
            "messageExpression": "'you may not use the account ' + object.spec.serviceAccountName + \
                ': ask for the right to impersonate it'",
            "reason": "Forbidden",
        }],
    });
    let binding = json!({"policyName": POLICY, "validationActions": ["Deny"]});
    [object("ValidatingAdmissionPolicy", policy), object("ValidatingAdmissionPolicyBinding", binding)]
}
