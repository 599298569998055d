//! Finds a cloud's settings where the `openstack` client does: `clouds.yaml`, `secure.yaml` and `OS_*` variables.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde_json::{Map, Value, json};

use super::CloudError;
use crate::settings::{Secret, nearest, read_yaml};

/// The process's environment variables.
pub type Variables = BTreeMap<String, String>;

/// One cloud's keys, with those of `auth` among the others.
#[derive(Debug)]
pub struct Entry(Secret<Map<String, Value>>);

fn misconfigured(problem: impl std::fmt::Display) -> CloudError {
    CloudError::Login(problem.to_string())
}

impl Entry {
    /// The named cloud, or that of `OS_CLOUD`, or else the one that the `OS_*` variables make up.
    pub fn find(cloud: Option<&str>, variables: &Variables) -> Result<Self, CloudError> {
        let from_variables = || {
            let keys =
                variables.iter().filter_map(|(name, value)| Some((name.strip_prefix("OS_")?.into(), json!(value))));
            Self::flatten(keys.collect())
        };
        let Some(name) = cloud.or(variables.get("OS_CLOUD").map(String::as_str)).filter(|name| !name.is_empty()) else {
            return Ok(from_variables());
        };
        let mut clouds = read_first("clouds", "OS_CLIENT_CONFIG_FILE", variables)?;
        json_patch::merge(&mut clouds, &read_first("secure", "OS_CLIENT_SECURE_FILE", variables)?);
        let Some(own) = clouds["clouds"].get(name).filter(|entry| entry.is_object()) else {
            let known = clouds["clouds"].as_object().into_iter().flat_map(Map::keys).map(String::as_str);
            return match nearest(name, known) {
                _ if name == "envvars" => Ok(from_variables()),
                Some(meant) => {
                    Err(misconfigured(format!("clouds.yaml has no cloud {name:?}; did you mean {meant:?}?")))
                }
                None => Err(misconfigured(format!(
                    "no clouds.yaml has the cloud {name:?}: put one in ~/.config/openstack or /etc/openstack, or name it \
                     in OS_CLIENT_CONFIG_FILE; to use OS_* variables, set `name` in place of `cloud`"
                ))),
            };
        };
        let mut entry = match own["profile"].as_str() {
            Some(profile) => read_first("clouds-public", "", variables)?["public-clouds"][profile].take(),
            None => Value::Null,
        };
        json_patch::merge(&mut entry, own);
        // What was typed as `1.50`, `12e3` or 32 digits cannot be told from the number.
        if let Some((key, _)) = entry["auth"].as_object().into_iter().flatten().find(|(_, value)| value.is_f64()) {
            return Err(misconfigured(format!("YAML reads the cloud's {key:?} as a number: put it in quotes")));
        }
        Ok(Self::flatten(entry.as_object().cloned().unwrap_or_default()))
    }

    fn flatten(mut keys: Map<String, Value>) -> Self {
        let auth = keys.remove("auth").and_then(|auth| auth.as_object().cloned()).unwrap_or_default();
        let keys = keys.into_iter().chain(auth).map(|(key, value)| (key.to_lowercase().replace('-', "_"), value));
        Self(Secret::new(keys.collect()))
    }

    /// The first of `keys` that is set. YAML makes a number of an unquoted id or password.
    pub fn text(&self, keys: &[&str]) -> Option<String> {
        keys.iter().find_map(|key| match self.0.expose().get(*key)? {
            Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
            value @ (Value::Number(_) | Value::Bool(_)) => Some(value.to_string()),
            _ => None,
        })
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.text(&[key]).map(|text| !matches!(text.to_lowercase().as_str(), "false" | "no" | "off" | "0"))
    }

    pub fn region(&self) -> Option<String> {
        let first = self.0.expose().get("regions").map(|regions| &regions[0]);
        let first = first.and_then(|region| region.as_str().or(region["name"].as_str()));
        self.text(&["region_name"]).or(first.map(str::to_owned))
    }

    /// Keystone's v3 root.
    pub fn auth_url(&self) -> Result<String, CloudError> {
        let missing =
            || misconfigured("there is no `auth_url`: set `cloud` to an entry of clouds.yaml, or set OS_AUTH_URL");
        let url = self.text(&["auth_url"]).ok_or_else(missing)?;
        let root = url.trim().trim_end_matches('/').trim_end_matches("/v3").trim_end_matches("/v2.0");
        Ok(format!("{root}/v3"))
    }

    /// The body of a login.
    pub fn credentials(&self) -> Result<Secret<Value>, CloudError> {
        let required = |key: &str| {
            let missing = || {
                format!("there is no `{key}`: add it to clouds.yaml or secure.yaml, or set OS_{}", key.to_uppercase())
            };
            self.text(&[key]).ok_or_else(|| misconfigured(missing()))
        };
        let user = || match self.text(&["user_id"]) {
            Some(id) => Ok(json!({"id": id})),
            None => Ok(json!({"name": required("username")?, "domain": self.domain("user")})),
        };
        let implied =
            if self.text(&["application_credential_secret"]).is_some() { "applicationcredential" } else { "password" };
        let method = self.text(&["auth_type"]).unwrap_or_else(|| implied.to_owned()).to_lowercase();
        let auth = match method.trim_start_matches("v3") {
            "password" => {
                let mut user: Value = user()?;
                user["password"] = required("password")?.into();
                let project =
                    match (self.text(&["project_id", "tenant_id"]), self.text(&["project_name", "tenant_name"])) {
                        (Some(id), _) => json!({"id": id}),
                        (None, Some(name)) => json!({"name": name, "domain": self.domain("project")}),
                        (None, None) => json!({"id": required("project_name")?}),
                    };
                json!({"identity": {"methods": ["password"], "password": {"user": user}}, "scope": {"project": project}})
            }
            "applicationcredential" => {
                let mut credential = match self.text(&["application_credential_name"]) {
                    Some(name) if self.text(&["application_credential_id"]).is_none() => {
                        json!({"name": name, "user": user()?})
                    }
                    _ => json!({"id": required("application_credential_id")?}),
                };
                credential["secret"] = required("application_credential_secret")?.into();
                json!({"identity": {"methods": ["application_credential"], "application_credential": credential}})
            }
            _ => {
                return Err(misconfigured(
                    "this `auth_type` is not supported: use `password` or `v3applicationcredential`",
                ));
            }
        };
        Ok(Secret::new(json!({"auth": auth})))
    }

    fn domain(&self, of: &str) -> Value {
        let named = |prefix: &str| {
            ["id", "name"]
                .into_iter()
                .find_map(|key| Some(json!({key: self.text(&[&format!("{prefix}domain_{key}")])?})))
        };
        let default =
            || json!({"id": self.text(&["default_domain", "default_domain_id"]).as_deref().unwrap_or("default")});
        named(&format!("{of}_")).or_else(|| named("")).unwrap_or_else(default)
    }
}

fn read_first(stem: &str, variable: &str, variables: &Variables) -> Result<Value, CloudError> {
    let home = variables.get("HOME").map(|home| Path::new(home).join(".config"));
    let configs = variables.get("XDG_CONFIG_HOME").map(PathBuf::from).into_iter().chain(home);
    let folders = [PathBuf::new()].into_iter().chain(configs.chain(["/etc".into()]).map(|path| path.join("openstack")));
    let mut files = folders.flat_map(|folder| ["yaml", "yml", "json"].map(|end| folder.join(format!("{stem}.{end}"))));
    let named = variables.get(variable).filter(|file| !file.is_empty()).map(PathBuf::from);
    let Some(file) = named.or_else(|| files.find(|file| file.is_file())) else { return Ok(json!({})) };
    Ok(read_yaml(&file).map_err(misconfigured)?.into_iter().find(Value::is_object).unwrap_or_else(|| json!({})))
}
