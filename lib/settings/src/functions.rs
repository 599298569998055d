//! `[functions.<name>]`: the keys that every function has, and the names that follow from them.

use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use smart_default::SmartDefault;
use wakeline_schemas::token;

use super::{Rate, Settings, SettingsError, errors, values::is_http};

/// The function that has a consumer for each of its routes.
pub const FORWARDER: &str = "forwarder";
/// The program that runs scripts, all on one consumer.
pub const RUNNER: &str = "runner";
/// What the name of a dry run's consumer ends in.
pub const DRY_RUN_SUFFIX: &str = "_dry-run";

/// A table with one of these is the runner's to run.
pub const SCRIPT_KEYS: [&str; 4] = ["script", "source", "catalogue", "endpoint"];
const RUNTIME_KEYS: [&str; 7] =
    ["dry_run", "url", "external", "attempts", "concurrency", "fight_limit", "kubernetes_events"];

/// What the runtime reads of a function's table.
#[derive(Clone, Debug, Deserialize, JsonSchema, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct RuntimeSettings {
    /// Publish `planned` outcomes and write nothing. The top-level `dry_run` turns this on for all.
    pub dry_run: bool,
    /// Marks a function of your own, whose name and keys other programs cannot check.
    pub external: bool,
    /// Where the function runs with `--http`. The forwarder then takes its events there.
    pub url: Option<String>,
    /// Failures after which an event becomes a dead letter.
    #[default(5)]
    pub attempts: u32,
    /// Events handled at once by one replica.
    #[default(32)]
    pub concurrency: usize,
    /// Repeating one write to one object this often is a fight with another controller, and stops for that long.
    #[default(Rate::new(10, 300))]
    pub fight_limit: Rate,
    /// Record a Kubernetes Event on each object that the function changes, or refuses or fails to.
    #[default(true)]
    pub kubernetes_events: bool,
}

/// One function's table.
#[derive(Clone, Debug)]
pub struct FunctionTable {
    pub name: String,
    pub runtime: RuntimeSettings,
    own: Map<String, Value>,
}

impl FunctionTable {
    pub fn new(name: &str, table: Map<String, Value>) -> Result<Self, SettingsError> {
        let (runtime, own) = table.into_iter().partition(|(key, _)| RUNTIME_KEYS.contains(&key.as_str()));
        let runtime: RuntimeSettings = errors::extract(&format!("functions.{name}"), Value::Object(runtime))?;
        if runtime.attempts == 0 || !(1..=1024).contains(&runtime.concurrency) {
            let remedy = "`attempts` must be 1 or more, and `concurrency` 1 to 1024";
            return Err(SettingsError::at(format!("functions.{name}"), remedy));
        }
        if runtime.url.as_ref().is_some_and(|url| !is_http(url)) {
            return Err(SettingsError::at(format!("functions.{name}.url"), "write it like `http://host:8080`"));
        }
        Ok(Self { name: name.to_owned(), runtime, own })
    }

    fn is_script(&self) -> bool {
        !self.runtime.external && SCRIPT_KEYS.iter().any(|key| self.own.contains_key(*key))
    }

    /// `<cluster>_<function>`; a dry run has its own.
    pub fn consumer_name(&self, cluster: &str) -> String {
        format!("{cluster}_{}{}", self.name, self.consumer_suffix())
    }

    /// `<cluster>_forwarder_<route>`
    pub fn route_consumer_name(&self, cluster: &str, route: &str) -> String {
        format!("{cluster}_{}_{route}{}", self.name, self.consumer_suffix())
    }

    /// Its one consumer, or the forwarder's one for each route.
    pub fn consumer_names(&self, cluster: &str) -> Vec<String> {
        if self.name != FORWARDER {
            return vec![self.consumer_name(cluster)];
        }
        let routes = self.own.get("routes").and_then(Value::as_array).into_iter().flatten();
        routes.filter_map(|route| Some(self.route_consumer_name(cluster, route["name"].as_str()?))).collect()
    }

    fn consumer_suffix(&self) -> &str {
        if self.runtime.dry_run { DRY_RUN_SUFFIX } else { "" }
    }

    /// Its component token in `sys` subjects.
    pub fn component(&self) -> String {
        Self::component_of(&self.name, self.runtime.dry_run)
    }

    /// A dry run has a component token of its own, since its sweeps must not wake the live function.
    pub fn component_of(function: &str, dry_run: bool) -> String {
        format!("{function}{}", if dry_run { ".dry-run" } else { "" })
    }

    /// The function's own settings.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, SettingsError> {
        errors::extract(&format!("functions.{}", self.name), Value::Object(self.own.clone()))
    }

    /// Changes when the function's own settings do, whatever their order or the file's format.
    pub fn hash(&self) -> String {
        let mut own = Value::Object(self.own.clone());
        own.sort_all_objects();
        token::digest(own.to_string())
    }
}

impl Settings {
    /// The tables of the functions that are on and have a program. Scripts turn the runner on.
    pub fn functions(&self) -> Result<Vec<FunctionTable>, SettingsError> {
        let (scripts, mut programs): (Vec<_>, Vec<_>) = self.tables()?.into_iter().partition(FunctionTable::is_script);
        if !scripts.is_empty() && !self.runs_function_resources() {
            programs.push(self.table(RUNNER, Map::new())?);
        }
        Ok(programs)
    }

    /// The tables of the scripts, catalogue entries and endpoints.
    pub fn scripts(&self) -> Result<Vec<FunctionTable>, SettingsError> {
        Ok(self.tables()?.into_iter().filter(FunctionTable::is_script).collect())
    }

    /// Whether `[functions.runner]` is there.
    pub fn runs_function_resources(&self) -> bool {
        self.functions.keys().any(|name| **name == *RUNNER)
    }

    fn tables(&self) -> Result<Vec<FunctionTable>, SettingsError> {
        self.functions.iter().map(|(name, table)| self.table(name, table.clone().unwrap_or_default())).collect()
    }

    fn table(&self, name: &str, keys: Map<String, Value>) -> Result<FunctionTable, SettingsError> {
        let mut table = FunctionTable::new(name, keys)?;
        table.runtime.dry_run |= self.dry_run;
        Ok(table)
    }

    /// Refuses an unknown function or key. `schema` is that of the whole file, with each built-in function's table.
    pub fn check_function_keys(&self, schema: &Value) -> Result<(), SettingsError> {
        let built_in = &schema["properties"]["functions"]["properties"];
        for table in self.tables()? {
            let path = format!("functions.{}", table.name);
            match built_in.get(&table.name) {
                Some(_) if table.is_script() => {
                    return Err(SettingsError::at(path, "a built-in function has this name: give the script another"));
                }
                None if table.is_script() => {}
                Some(keys) => check_keys(&Value::Object(table.own), keys, schema, &path)?,
                None if table.runtime.external => {}
                None => {
                    let known = built_in.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
                    let unknown = errors::unknown("function", &table.name, known);
                    return Err(SettingsError::at(
                        path,
                        format!("{unknown} For your own, add `script`, or `external = true`."),
                    ));
                }
            }
        }
        Ok(())
    }
}

fn check_keys(value: &Value, schema: &Value, root: &Value, path: &str) -> Result<(), SettingsError> {
    let referred = schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?));
    let schema = referred.unwrap_or(schema);
    match (value, schema["properties"].as_object()) {
        (Value::Object(fields), Some(known)) => fields.iter().try_for_each(|(key, field)| {
            let path = format!("{path}.{key}");
            match known.get(key) {
                Some(schema) => check_keys(field, schema, root, &path),
                None => Err(SettingsError::at(path, errors::unknown("key", key, known.keys().map(String::as_str)))),
            }
        }),
        (Value::Array(items), _) => items
            .iter()
            .enumerate()
            .try_for_each(|(index, item)| check_keys(item, &schema["items"], root, &format!("{path}.{index}"))),
        _ => Ok(()),
    }
}
