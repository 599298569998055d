//! Wakeline's custom resources. Their definitions are made from these types.

mod function;
mod plugin_registration;
mod worker_pool;

pub use function::{CLUSTER_FUNCTION, FUNCTION, FunctionSpec, FunctionStatus, LONGEST_SOURCE, ServiceReference};
use jiff::Timestamp;
pub use plugin_registration::{PLUGIN_REGISTRATION, Phase, PluginRegistrationSpec, PluginRegistrationStatus};
use schemars::{JsonSchema, generate::SchemaSettings, transform::RecursiveTransform};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub use worker_pool::{
    Awaited, DeletionPolicy, ServerSpec, Setback, Taint, WORKER_POOL, WorkerPoolSpec, WorkerPoolStatus,
};

pub const GROUP: &str = "wakeline.io";
pub const VERSION: &str = "v1alpha1";

/// Every CustomResourceDefinition, after the admission policy without which Functions are not safe.
pub fn all() -> Vec<Value> {
    [function::admission_policy(), [plugin_registration::crd(), worker_pool::crd()], function::crds()].concat()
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

impl Condition {
    /// It keeps the time of its like in `old`, unless its status has changed.
    pub fn new(r#type: &str, status: &str, [reason, message]: [&str; 2], old: &[Self], now: Timestamp) -> Self {
        let same = old.iter().find(|old| old.r#type == r#type && old.status == status);
        let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
        let [r#type, status, reason, message] = [r#type, status, reason, message].map(str::to_owned);
        Self { r#type, status, reason, message, last_transition_time: same.map_or(now, |old| old.last_transition_time) }
    }
}

/// The API server would write them into each object.
fn without_defaults(schema: &mut schemars::Schema) {
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten();
    fields.filter_map(|(_, field)| field.as_object_mut()).for_each(|field| drop(field.remove("default")));
}

/// kubectl refuses a list of values with a null in it. The server drops a null where none is allowed.
fn without_null_choices(schema: &mut schemars::Schema) {
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
        schema.remove("nullable");
    }
}

fn schema<T: JsonSchema>() -> Value {
    let settings =
        SchemaSettings::openapi3().with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    let generator = settings.with_transform(RecursiveTransform(without_null_choices)).into_generator();
    generator.into_root_schema_for::<T>().to_value()
}

fn root<Spec: JsonSchema, Status: JsonSchema>(description: &str) -> Value {
    let properties = json!({"spec": schema::<Spec>(), "status": schema::<Status>()});
    json!({"type": "object", "description": description, "required": ["spec"], "properties": properties})
}

fn column(name: &str, kind: &str, path: &str, priority: u8) -> Value {
    json!({"name": name, "type": kind, "jsonPath": path, "priority": priority})
}

fn definition(kind: &str, short_name: &str, scope: &str, mut version: Value) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    version["name"] = VERSION.into();
    version["served"] = true.into();
    version["storage"] = true.into();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": scope,
            "names": {"kind": kind, "plural": plural, "shortNames": [short_name]},
            "versions": [version],
        },
    })
}
