//! Puts a cloud's settings together as the `openstack` client does. From weakest to strongest: its profile,
//! `clouds.yaml`, `secure.yaml`, the `values` of its region, and the `OS_*` variables.

use serde_json::{Map, Value, json};
use wakeline_settings::nearest;

use super::{
    CloudError, RegionConfig, Variables, config_files,
    profiles::{self, Profile},
};

/// The variables, without `OS_`, that also apply to a named cloud: those for which the client has an option.
const OVERRIDES: [&str; 26] = [
    "auth_type",
    "auth_url",
    "username",
    "user_id",
    "password",
    "token",
    "trust_id",
    "project_id",
    "project_name",
    "domain_id",
    "domain_name",
    "user_domain_id",
    "user_domain_name",
    "project_domain_id",
    "project_domain_name",
    "default_domain",
    "default_domain_id",
    "default_domain_name",
    "application_credential_id",
    "application_credential_name",
    "application_credential_secret",
    "region_name",
    "interface",
    "cacert",
    "cert",
    "key",
];
/// Variables that only choose among the clouds in files.
const SELECTORS: [&str; 5] = ["cloud", "cloud_name", "region_name", "client_config_file", "client_secure_file"];

/// What the files and variables say of one cloud, before a region is chosen.
pub struct Definition {
    own: Value,
    profile: Profile,
    overrides: Map<String, Value>,
    variables: Variables,
}

impl Definition {
    /// The named cloud, or that of `OS_CLOUD`, or the one that the `OS_*` variables make up, or the only one in the files.
    pub fn find(cloud: Option<&str>, variables: &Variables) -> Result<Self, CloudError> {
        let mut variables = variables.clone();
        variables.retain(|_, value| !value.is_empty());
        let mut overrides = keys_of(&variables);
        let name = cloud.filter(|name| !name.is_empty()).or(variables.get("OS_CLOUD").map(String::as_str));
        let name_of_variables = variables.get("OS_CLOUD_NAME").map_or("envvars", String::as_str);
        let has_own_cloud = overrides.keys().any(|key| !SELECTORS.contains(&key.as_str()));
        let in_files = match name {
            None if has_own_cloud => None,
            _ => from_files(name, name_of_variables, &variables)?,
        };
        let own = in_files.unwrap_or_else(|| overrides.clone().into());
        overrides.retain(|key, _| OVERRIDES.contains(&key.as_str()));
        let profile = match own["profile"].as_str().or(own["cloud"].as_str()) {
            None => Profile::Keys(Value::Null),
            Some(profile) => {
                match &config_files::read_first("clouds-public", None, &variables)?["public-clouds"][profile] {
                    Value::Null => Profile::built_in(profile)?,
                    keys => Profile::Keys(keys.clone()),
                }
            }
        };
        Ok(Self { own, profile, overrides, variables })
    }

    /// `region` comes before `OS_REGION_NAME`. `None` where the profile must be fetched from its vendor.
    pub fn resolve_offline(&self, region: Option<&str>) -> Result<Option<RegionConfig>, CloudError> {
        match &self.profile {
            Profile::Published(_) => Ok(None),
            Profile::Keys(keys) => self.over(keys, region).map(Some),
            Profile::Unknown(name) => {
                let config = self.over(&Value::Null, region)?;
                if config.text(&["auth_url"]).is_none() {
                    let remedy = "check its spelling, add it to clouds-public.yaml, or set `auth_url`";
                    return Err(CloudError::login(format!("there is no profile {name:?}: {remedy}")));
                }
                Ok(Some(config))
            }
        }
    }

    pub async fn resolve(&self, region: Option<&str>) -> Result<RegionConfig, CloudError> {
        if let Some(config) = self.resolve_offline(region)? {
            return Ok(config);
        }
        let Profile::Published(url) = &self.profile else { unreachable!("any other is resolved offline") };
        self.over(&profiles::fetch(url).await?, region)
    }

    fn over(&self, profile: &Value, region: Option<&str>) -> Result<RegionConfig, CloudError> {
        let mut keys = normalized(profile);
        let (region, values) = self.choose_region(&keys, region)?;
        for layer in [&self.own, &normalized(&values), &self.overrides.clone().into(), &json!({"region_name": region})]
        {
            merge(&mut keys, layer);
        }
        Ok(RegionConfig::new(&keys, self.variables.clone()))
    }

    /// Its name, which is empty where nothing says, and its `values`.
    fn choose_region(&self, profile: &Value, setting: Option<&str>) -> Result<(String, Value), CloudError> {
        let places =
            [(&self.own, "regions"), (&self.own, "region_name"), (profile, "regions"), (profile, "region_name")];
        let (keys, key) = places.into_iter().find(|(keys, key)| !keys[*key].is_null()).unwrap_or(places[0]);
        // Wakeline's own setting takes the place of a `region_name`, where the client would refuse another.
        let is_replaceable = setting.is_some() && key == "region_name";
        let known: Vec<Value> = match keys[key].clone() {
            Value::Array(regions) => regions,
            Value::String(names) => names.split(',').map(|name| name.trim().into()).collect(),
            Value::Null => Vec::new(),
            _ => return Err(CloudError::login("write `regions` as a list, and `region_name` as one name")),
        };
        let mut regions = known.iter().map(region_of).collect::<Result<Vec<_>, _>>()?;
        regions.retain(|(name, _)| !name.is_empty());
        let Some(wanted) = setting.or(self.overrides.get("region_name").and_then(Value::as_str)) else {
            return Ok(regions.into_iter().next().unwrap_or_default());
        };
        match regions.iter().find(|(name, _)| name == wanted) {
            Some(region) => Ok(region.clone()),
            None if regions.is_empty() || is_replaceable => Ok((wanted.to_owned(), Value::Null)),
            None => {
                let source = if setting.is_some() { "`region`" } else { "OS_REGION_NAME" };
                let names: Vec<&str> = regions.iter().map(|(name, _)| name.as_str()).collect();
                Err(CloudError::login(format!(
                    "{source} is {wanted:?}, but the cloud has {names:?}: use one of those, or add it to `regions`"
                )))
            }
        }
    }
}

fn region_of(item: &Value) -> Result<(String, Value), CloudError> {
    let has_other_keys = item.as_object().is_some_and(|keys| keys.keys().any(|key| key != "name" && key != "values"));
    match item.as_str().or(item["name"].as_str()) {
        Some(name) if !has_other_keys => Ok((name.to_owned(), item["values"].clone())),
        _ => Err(CloudError::login("each of `regions` must be a name, or have only `name` and `values`")),
    }
}

/// The `OS_*` variables as a cloud's keys.
fn keys_of(variables: &Variables) -> Map<String, Value> {
    // The client passes over these, which belong to test runners.
    let is_foreign = |name: &str| ["TEST", "STD", "LOG"].iter().any(|start| name.starts_with(start));
    let own = variables.iter().filter_map(|(name, value)| Some((name.strip_prefix("OS_")?, value)));
    let own = own.filter(|(name, _)| !is_foreign(name));
    let mut keys: Map<String, Value> = own.map(|(name, value)| (name.to_lowercase(), json!(value))).collect();
    for (old, new) in [("tenant_id", "project_id"), ("tenant_name", "project_name")] {
        if let Some(value) = keys.remove(old) {
            keys.entry(new).or_insert(value);
        }
    }
    keys.remove("cloud");
    keys
}

/// `None` where the variables are meant.
fn from_files(name: Option<&str>, name_of_variables: &str, variables: &Variables) -> Result<Option<Value>, CloudError> {
    let mut clouds = Map::new();
    for (stem, variable) in [("clouds", "OS_CLIENT_CONFIG_FILE"), ("secure", "OS_CLIENT_SECURE_FILE")] {
        let file = config_files::read_first(stem, Some(variable), variables)?;
        for (name, keys) in file["clouds"].as_object().into_iter().flatten().filter(|(_, keys)| keys.is_object()) {
            merge(clouds.entry(name).or_insert(Value::Null), &normalized(keys));
        }
    }
    let Some(name) = name else { return Ok(clouds.values().next().filter(|_| clouds.len() == 1).cloned()) };
    if clouds.contains_key(name) || name == name_of_variables {
        return Ok(clouds.remove(name));
    }
    let absent =
        variables.get("OS_CLIENT_CONFIG_FILE").filter(|file| !config_files::expand_home(file, variables).is_file());
    Err(CloudError::login(match (absent, nearest(name, clouds.keys().map(String::as_str))) {
        (_, Some(meant)) => format!("clouds.yaml has no cloud {name:?}; did you mean {meant:?}?"),
        (Some(file), None) => {
            format!("no clouds.yaml has the cloud {name:?}: OS_CLIENT_CONFIG_FILE names {file:?}, which is not a file")
        }
        (None, None) => format!(
            "no clouds.yaml has the cloud {name:?}: put one in ~/.config/openstack or /etc/openstack, or name it in \
             OS_CLIENT_CONFIG_FILE; to use OS_* variables, set `name` in place of `cloud`"
        ),
    }))
}

/// With `_` for each `-` in a key.
fn normalized(keys: &Value) -> Value {
    match keys {
        Value::Object(table) => table.iter().map(|(key, value)| (key.replace('-', "_"), normalized(value))).collect(),
        other => other.clone(),
    }
}

fn merge(base: &mut Value, layer: &Value) {
    let Some(layer) = layer.as_object() else { return };
    if !base.is_object() {
        *base = json!({});
    }
    for (key, value) in layer {
        if value.is_object() { merge(&mut base[key], value) } else { base[key] = value.clone() }
    }
}
