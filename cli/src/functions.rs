//! The functions that are built into `wakeline`.

use schemars::SchemaGenerator;
use serde_json::{Map, Value, json};
use wakeline_forwarder::{Forwarder, Routes};
use wakeline_runner::{Runner, RunnerSettings, ScriptSettings};
use wakeline_runtime::{Definition, Loaded};
use wakeline_schemas::schema_id;
use wakeline_settings::{FORWARDER, FunctionTable, RUNNER, RuntimeSettings, SCRIPT_KEYS, Settings, SettingsError};

/// The settings schema and the Helm chart's functions and RBAC are generated from this list.
pub const BUILT_IN: &[Definition] = &[
    Definition::of::<wakeline_node_labeller::NodeLabeller>(),
    Definition::of::<wakeline_cascade_cleaner::CascadeCleaner>(),
    Definition::of::<wakeline_toleration_patcher::TolerationPatcher>(),
    Definition::of::<wakeline_plugin_registrar::PluginRegistrar>(),
    Definition::of::<wakeline_openstack_workers::OpenstackWorkers>(),
];

/// The built-in functions that the settings turn on.
pub fn load(settings: &Settings) -> Result<Vec<Loaded>, SettingsError> {
    Forwarder::load(settings)?;
    Runner::load(settings)?;
    settings.functions()?.into_iter().filter_map(load_table).collect()
}

pub fn load_table(table: FunctionTable) -> Option<Result<Loaded, SettingsError>> {
    Some(BUILT_IN.iter().find(|known| known.name == table.name)?.load(table))
}

/// Refuses an unknown function or key. Only this program knows the types of all the functions.
pub fn check_keys(settings: &Settings) -> Result<(), SettingsError> {
    if settings.functions()?.is_empty() { Ok(()) } else { settings.check_function_keys(&settings_schema()) }
}

/// The JSON Schema of the whole settings file.
pub fn settings_schema() -> Value {
    let mut generator = SchemaGenerator::default();
    let runtime = <RuntimeSettings as schemars::JsonSchema>::json_schema(&mut generator).to_value();
    let with_runtime_keys = |schema: schemars::Schema| {
        let mut table = schema.to_value();
        for (key, schema) in runtime["properties"].as_object().into_iter().flatten() {
            table["properties"][key] = schema.clone();
        }
        table
    };
    let mut script = with_runtime_keys(<ScriptSettings as schemars::JsonSchema>::json_schema(&mut generator));
    script["oneOf"] = SCRIPT_KEYS.map(|key| json!({"required": [key]})).into();
    let mut tables = Map::new();
    let routes = (FORWARDER, <Routes as schemars::JsonSchema>::json_schema(&mut generator));
    let runner = (RUNNER, <RunnerSettings as schemars::JsonSchema>::json_schema(&mut generator));
    for (name, schema) in
        BUILT_IN.iter().map(|known| (known.name, known.schema(&mut generator))).chain([routes, runner])
    {
        let mut table = with_runtime_keys(schema);
        table["type"] = json!(["object", "null"]);
        tables.insert(name.to_owned(), table);
    }
    let mut schema = generator.into_root_schema_for::<Settings>().to_value();
    schema["$id"] = schema_id("settings").into();
    schema["properties"]["functions"] = json!({
        "description": schema["properties"]["functions"]["description"],
        "type": "object",
        "properties": tables,
        "additionalProperties": {"anyOf": [{"type": "object", "required": ["external"]}, script]},
    });
    schema
}
