//! The settings of one region of one cloud: where and how to log in, and whom to trust.

use std::path::PathBuf;

use serde_json::{Map, Value, json};
use wakeline_schemas::Sensitive;
use wakeline_settings::ClientTls;

use super::{CloudError, Service, Variables, config_files::expand_home};

/// One cloud's keys, with those of `auth` among the others.
#[derive(Debug)]
pub struct RegionConfig {
    keys: Sensitive<Map<String, Value>>,
    variables: Sensitive<Variables>,
    /// Whether servers' certificates are checked.
    pub verifies: bool,
}

impl RegionConfig {
    pub(super) fn new(keys: &Value, variables: Variables) -> Self {
        // `verify: "false"` and `insecure: 1` leave it on in the client too.
        let is_insecure = keys["verify"] == false
            || keys["insecure"] == true
            || keys["insecure"].as_str().is_some_and(|text| text.eq_ignore_ascii_case("true"));
        // A key beside `auth`, which is where a variable lands, wins over the one inside.
        let flat = [&keys["auth"], keys]
            .into_iter()
            .filter_map(Value::as_object)
            .flatten()
            .filter(|(_, value)| !value.is_null() && *value != "")
            .map(|(key, value)| (key.to_lowercase(), value.clone()));
        Self { keys: Map::from_iter(flat).into(), variables: Sensitive::from(variables), verifies: !is_insecure }
    }

    /// The first of `keys` that is set.
    pub fn text(&self, keys: &[&str]) -> Option<String> {
        keys.iter().find_map(|key| self.keys.expose().get(*key)?.as_str()).map(str::to_owned)
    }

    pub fn region(&self) -> Option<String> {
        self.text(&["region_name"])
    }

    /// `<service type>_<key>`, under any name of the service's type.
    pub(super) fn of_service(&self, service: Service, keys: &[&str]) -> Option<&Value> {
        keys.iter().find_map(|key| {
            let named = |kind: &&str| self.keys.expose().get(&format!("{}_{key}", kind.replace('-', "_")));
            service.catalog_types().iter().find_map(named)
        })
    }

    /// The catalog's interfaces to use, the best first.
    pub(super) fn interfaces(&self, service: Service) -> Vec<String> {
        let keys = ["endpoint_type", "interface"];
        let given =
            self.of_service(service, &keys).or_else(|| keys.iter().find_map(|key| self.keys.expose().get(*key)));
        let names: Vec<&str> = match given {
            Some(Value::Array(names)) => names.iter().filter_map(Value::as_str).collect(),
            other => vec![other.and_then(Value::as_str).unwrap_or("public")],
        };
        names.iter().map(|name| name.trim().to_lowercase().trim_end_matches("url").to_owned()).collect()
    }

    /// Fills in `{region_name}` and its like. `key` is where `template` stands.
    pub(super) fn fill(&self, key: &str, template: &str) -> Result<String, CloudError> {
        let mut parts = template.trim().split('{');
        let mut text = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (name, rest) = part.split_once('}').unwrap_or((part, ""));
            text += &self.text(&[name]).ok_or_else(|| {
                let remedy = if name == "region_name" { "set `region_name`" } else { "set the key that it names" };
                CloudError::login(format!("`{key}` has a `{{…}}` that nothing fills: {remedy}"))
            })?;
            text += rest;
        }
        Ok(text)
    }

    pub fn tls(&self) -> Result<ClientTls, CloudError> {
        let file = |key: &str| -> Result<Option<PathBuf>, CloudError> {
            let path = self.text(&[key]).map(|path| self.fill(key, &path)).transpose()?;
            Ok(path.map(|path| expand_home(&path, self.variables.expose())))
        };
        // Python's HTTP library takes a file of authorities in these places too.
        let in_verify = file("verify")?.filter(|path| path.is_file() || path.components().count() > 1);
        let in_variable = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]
            .into_iter()
            .find_map(|name| self.variables.expose().get(name).map(PathBuf::from));
        let ca_file = file("cacert")?.or(in_verify).or(in_variable);
        Ok(ClientTls { ca_file, cert_file: file("cert")?, key_file: file("key")? })
    }

    /// Keystone's v3 root.
    pub fn auth_url(&self) -> Result<String, CloudError> {
        let missing =
            || CloudError::login("there is no `auth_url`: set `cloud` to an entry of clouds.yaml, or set OS_AUTH_URL");
        let url = self.fill("auth_url", &self.text(&["auth_url"]).ok_or_else(missing)?)?;
        if !url::Url::parse(&url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            return Err(CloudError::login("write `auth_url` as a URL, such as `https://keystone.example:5000/v3`"));
        }
        let url = url.trim_end_matches('/');
        let root = url.rsplit_once('/').filter(|(root, last)| is_version(last) && !root.ends_with('/'));
        Ok(format!("{}/v3", root.map_or(url, |(root, _)| root)))
    }

    /// The body of a login.
    pub fn credentials(&self) -> Result<Sensitive<Value>, CloudError> {
        let has = |key: &str| self.text(&[key]).is_some();
        let implied =
            if has("application_credential_secret") && !has("password") { "applicationcredential" } else { "password" };
        let method = self.text(&["auth_type", "auth_plugin"]).unwrap_or_else(|| implied.to_owned()).to_lowercase();
        let auth = match method.trim_start_matches("v3") {
            "password" => {
                let mut user = self.user()?;
                user["password"] = self.required("password")?.into();
                json!({"identity": {"methods": ["password"], "password": {"user": user}}, "scope": self.scope()?})
            }
            "token" => {
                let token =
                    self.text(&["auth_token"]).filter(|_| !has("token")).map_or_else(|| self.required("token"), Ok)?;
                json!({"identity": {"methods": ["token"], "token": {"id": token}}, "scope": self.scope()?})
            }
            "applicationcredential" => {
                let mut credential = match self.text(&["application_credential_name"]) {
                    Some(name) if !has("application_credential_id") => json!({"name": name, "user": self.user()?}),
                    _ => json!({"id": self.required("application_credential_id")?}),
                };
                credential["secret"] = self.required("application_credential_secret")?.into();
                json!({"identity": {"methods": ["application_credential"], "application_credential": credential}})
            }
            _ => {
                return Err(CloudError::login(
                    "this `auth_type` is not supported: use `password`, `v3applicationcredential` or `token`",
                ));
            }
        };
        Ok(Sensitive::from(json!({"auth": auth})))
    }

    fn required(&self, key: &str) -> Result<String, CloudError> {
        let remedy = format!("add it to clouds.yaml or secure.yaml, or set OS_{}", key.to_uppercase());
        self.text(&[key]).ok_or_else(|| CloudError::login(format!("there is no `{key}`: {remedy}")))
    }

    fn user(&self) -> Result<Value, CloudError> {
        if let Some(id) = self.text(&["user_id"]) {
            return Ok(json!({"id": id}));
        }
        let name = self.text(&["username", "user_name"]).map_or_else(|| self.required("username"), Ok)?;
        Ok(json!({"name": name, "domain": self.domain("user")}))
    }

    fn scope(&self) -> Result<Value, CloudError> {
        if let Some(id) = self.text(&["project_id", "tenant_id"]) {
            return Ok(json!({"project": {"id": id}}));
        }
        let name = match (self.text(&["project_name", "tenant_name"]), self.text(&["trust_id"])) {
            (Some(name), _) => name,
            (None, Some(trust)) => return Ok(json!({"OS-TRUST:trust": {"id": trust}})),
            (None, None) => self.required("project_name")?,
        };
        Ok(json!({"project": {"name": name, "domain": self.domain("project")}}))
    }

    /// As in the client, any id wins over any name.
    fn domain(&self, of: &str) -> Value {
        let given = ["id", "name"].into_iter().find_map(|key| {
            let keys = [format!("{of}_domain_{key}"), format!("domain_{key}"), format!("default_domain_{key}")];
            Some(json!({key: self.text(&keys.each_ref().map(String::as_str))?}))
        });
        given.unwrap_or_else(|| json!({"id": self.text(&["default_domain"]).as_deref().unwrap_or("default")}))
    }
}

/// A step of a path such as `v2` or `v2.1`.
pub fn is_version(step: &str) -> bool {
    let is_number = |digits: &str| (1..=2).contains(&digits.len()) && digits.bytes().all(|b| b.is_ascii_digit());
    step.strip_prefix('v').is_some_and(|number| number.splitn(2, '.').all(is_number))
}
