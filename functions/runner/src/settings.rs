//! `[functions.runner]`, and the table of a script.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use smart_default::SmartDefault;
use wakeline_forwarder::Text;
use wakeline_settings::{NamespacePattern, Rate};

/// Runs scripts, and the Function and ClusterFunction resources.
#[derive(Clone, Deserialize, JsonSchema, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct RunnerSettings {
    /// No function deletes or evicts in these, nor in any whose name begins with `kube-`.
    pub protected_namespaces: Vec<NamespacePattern>,
    /// How many objects each function may delete or evict in what time.
    #[default(Rate::new(50, 600))]
    pub deletion_budget: Rate,
}

/// A function that the runner runs. Give one of `script`, `source`, `catalogue` and `endpoint`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ScriptSettings {
    /// A JavaScript module. A relative path starts at the settings file.
    pub script: Option<PathBuf>,
    /// The text of a JavaScript module.
    pub source: Option<String>,
    /// The name of a ready-made script.
    pub catalogue: Option<String>,
    /// The URL of a service that answers with a plan.
    pub endpoint: Option<Text>,
    /// With `endpoint`: adds the header `Wakeline-Signature`.
    pub signing_key: Option<Text>,
    /// With `endpoint`: what a script would export as `meta`.
    pub meta: Option<Map<String, Value>>,
    /// What the function gets as `ctx.params`.
    pub params: Map<String, Value>,
    /// `namespace/name` of the account that it reads and writes as. By default the runner's own.
    pub service_account: Option<String>,
}
