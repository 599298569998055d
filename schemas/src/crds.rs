//! Wakeline's custom resources. Their definitions are made from these types.

use jiff::Timestamp;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::Display;

pub const GROUP: &str = "wakeline.io";
pub const VERSION: &str = "v1alpha1";
pub const PLUGIN_REGISTRATION: &str = "PluginRegistration";

/// The plugin that a record is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct PluginRegistrationSpec {
    pub node: String,
    /// `CSIPlugin`, `DevicePlugin` or `DRAPlugin`, or whatever else the plugin calls itself.
    pub r#type: String,
    /// The driver's or the resource's name.
    pub plugin: String,
}

/// What Kubernetes and the node's agent say of the plugin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = without_defaults)]
pub struct PluginRegistrationStatus {
    pub phase: Option<Phase>,
    /// The phase, in a sentence.
    pub message: String,
    /// When the phase last changed.
    pub since: Option<Timestamp>,
    /// When it last became `Registered`.
    pub last_registered: Option<Timestamp>,
    /// How often the phase has changed.
    pub transitions: i64,
    /// The API versions that the plugin supports.
    pub versions: Vec<String>,
    pub endpoint: String,
    /// The path of its socket, from the kubelet's root.
    pub socket: String,
    /// How often its socket was made anew.
    pub restarts: i64,
    /// `Listed`: Kubernetes lists it. `Responsive`: its socket answers.
    pub conditions: Vec<Condition>,
}

/// `Registered`: Kubernetes lists it. `Pending`: its socket answers, but the kubelet has not accepted it.
/// `Stale`: Kubernetes lists it, but its socket is dead or gone. `Gone`: neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Registered,
    Pending,
    Stale,
    Gone,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Timestamp,
}

/// The API server would write them into each object.
fn without_defaults(schema: &mut schemars::Schema) {
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten();
    fields.filter_map(|(_, field)| field.as_object_mut()).for_each(|field| drop(field.remove("default")));
}

fn schema<T: JsonSchema>() -> Value {
    let settings =
        SchemaSettings::openapi3().with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// Every CustomResourceDefinition.
pub fn all() -> Vec<Value> {
    let column = |name: &str, kind: &str, path: &str, priority: u8| {
        json!({"name": name, "type": kind,
        "jsonPath": path, "priority": priority})
    };
    let columns = [
        column("Node", "string", ".spec.node", 0),
        column("Type", "string", ".spec.type", 0),
        column("Plugin", "string", ".spec.plugin", 0),
        column("Phase", "string", ".status.phase", 0),
        column("Restarts", "integer", ".status.restarts", 0),
        column("Since", "date", ".status.since", 0),
        column("Message", "string", ".status.message", 1),
    ];
    let properties =
        json!({"spec": schema::<PluginRegistrationSpec>(), "status": schema::<PluginRegistrationStatus>()});
    let root = json!({"type": "object", "description": "One kubelet plugin on one node.", "required": ["spec"],
        "properties": properties});
    vec![json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("pluginregistrations.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": {"kind": PLUGIN_REGISTRATION, "plural": "pluginregistrations", "shortNames": ["preg"]},
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "selectableFields": [{"jsonPath": ".spec.node"}, {"jsonPath": ".status.phase"}],
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": root},
            }],
        },
    })]
}
