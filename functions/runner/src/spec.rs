//! One function as it is asked for: in the settings, as a resource, or by a file's name.

use std::{path::Path, sync::Arc};

use serde::Deserialize;
use serde_json::{Map, Value, json};
use wakeline_forwarder::Text;
use wakeline_schemas::{
    GroupKind, Object, ObjectRef,
    crds::{self, FunctionSpec, LONGEST_SOURCE},
    token,
};
use wakeline_settings::{FunctionTable, SettingsError, read_text};

use crate::{
    ScriptSettings,
    access::SavedScope,
    catalogue,
    code::Code,
    reconciler::AnyReconciler,
    script::Script,
    service::{Address, Service},
};

#[derive(Clone)]
pub struct Spec {
    /// Its name, and the settings that every function has.
    pub table: FunctionTable,
    /// Or why there is none.
    pub(crate) code: Result<Code, String>,
    pub params: Map<String, Value>,
    /// The only namespace that it sees.
    pub namespace: Option<String>,
    /// The namespace and the name of the account that it acts as.
    pub(crate) account: Option<(String, String)>,
    /// The Function or ClusterFunction that it comes from.
    pub(crate) resource: Option<Object>,
    pub(crate) is_suspended: bool,
    /// Where an earlier version of it applied objects.
    pub(crate) applied_before: Vec<SavedScope>,
    /// Changes when it may decide otherwise.
    pub(crate) hash: String,
}

fn script(file: &str, source: String) -> Result<Code, String> {
    if source.len() > LONGEST_SOURCE {
        return Err(format!("{file} is over the limit of {} KiB", LONGEST_SOURCE >> 10));
    }
    Ok(Code::Script(Arc::new(Script::new(file, source))))
}

fn from_catalogue(name: &str) -> Result<Code, String> {
    let entry = catalogue::find(name)?;
    script(&format!("{}.js", entry.name), entry.source.to_owned())
}

fn from_file(file: &Path) -> Result<Code, String> {
    script(&file.file_name().unwrap_or_default().to_string_lossy(), read_text(file).map_err(|error| error.to_string())?)
}

fn split_account(text: &str) -> Option<(String, String)> {
    text.split_once('/').map(|(namespace, name)| (namespace.to_owned(), name.to_owned()))
}

impl Spec {
    pub fn name(&self) -> &str {
        &self.table.name
    }

    /// `<namespace>.<name>`, in which a ClusterFunction's namespace is empty. No table can have such a name.
    pub fn name_of(resource: &ObjectRef) -> String {
        format!("{}.{}", resource.namespace.as_deref().unwrap_or_default(), resource.name)
    }

    /// The text of its script, if it is one.
    pub fn source(&self) -> Option<&str> {
        if let Ok(Code::Script(script)) = &self.code { Some(script.source()) } else { None }
    }

    fn new(table: FunctionTable, code: Result<Code, String>, params: Map<String, Value>) -> Self {
        let hash = String::new();
        Self {
            table,
            code,
            params,
            namespace: None,
            account: None,
            resource: None,
            is_suspended: false,
            applied_before: Vec::new(),
            hash,
        }
    }

    /// `settings` is all else that its decisions depend on.
    fn hashed(mut self, settings: Value) -> Self {
        let all = json!([env!("CARGO_PKG_VERSION"), self.source(), self.table.runtime.dry_run, settings]);
        self.hash = token::digest(all.to_string());
        self
    }

    /// A script that is tried from the command line. Its name is that of the file.
    pub fn of_file(file: &Path, params: Map<String, Value>) -> Result<Self, String> {
        let name = file.file_stem().unwrap_or_default().to_string_lossy().to_lowercase().replace(['_', '.', ' '], "-");
        Self::named(&name, from_file(file)?, params)
    }

    pub fn of_catalogue(name: &str, params: Map<String, Value>) -> Result<Self, String> {
        Self::named(catalogue::find(name)?.name, from_catalogue(name)?, params)
    }

    /// As it would be in a Function of `namespace`, or without one, in a ClusterFunction.
    pub fn deployed_in(mut self, namespace: Option<&str>) -> Self {
        let kind = if namespace.is_some() { crds::FUNCTION } else { crds::CLUSTER_FUNCTION };
        self.table.name = Self::name_of(&GroupKind::new(crds::GROUP, kind).named(namespace, self.name()));
        Self { namespace: namespace.map(str::to_owned), ..self }
    }

    fn named(name: &str, code: Code, params: Map<String, Value>) -> Result<Self, String> {
        if !token::is_dns_label(name) {
            return Err(format!("{name:?} cannot name a function: rename the file, with a-z, 0-9 and `-`"));
        }
        Ok(Self::new(FunctionTable::new(name, Map::new()).map_err(|error| error.to_string())?, Ok(code), params))
    }

    pub(crate) fn of_table(table: FunctionTable, folder: &Path) -> Result<Self, SettingsError> {
        let path = format!("functions.{}", table.name);
        let ScriptSettings { script: file, source, catalogue, endpoint, signing_key, meta, params, service_account } =
            table.parse()?;
        let code = match (file, source, catalogue, endpoint, meta) {
            (.., None, _) if signing_key.is_some() => Err("`signing_key` goes with `endpoint`: remove it".to_owned()),
            (Some(file), None, None, None, None) => from_file(&folder.join(file)),
            (None, Some(source), None, None, None) => script(&format!("{}.js", table.name), source),
            (None, None, Some(name), None, None) => from_catalogue(&name),
            (None, None, None, Some(Text::Plain(url)), Some(_)) if !is_http(url.expose()) => {
                Err("its `endpoint` is not a URL: write it like `http://host:8080`".to_owned())
            }
            (None, None, None, Some(url), Some(meta)) => {
                Ok(Code::Service(Arc::new(Service::new(Address::Endpoint { url, signing_key }, meta))))
            }
            _ => Err("give one of `script`, `source` and `catalogue`, or else `endpoint` with `meta`".to_owned()),
        };
        let code = code.map_err(|problem| SettingsError::at(&path, problem))?;
        let malformed = || SettingsError::at(format!("{path}.service_account"), "write it as `namespace/name`");
        let account = service_account.map(|text| split_account(&text).ok_or_else(malformed)).transpose()?;
        let settings = table.hash().into();
        Ok(Self { account, ..Self::new(table, Ok(code), params) }.hashed(settings))
    }

    pub(crate) fn of_reconciler(table: FunctionTable, reconciler: Arc<dyn AnyReconciler>) -> Self {
        let settings = json!([table.hash(), reconciler.meta(), reconciler.revision()]);
        Self::new(table, Ok(Code::Rust(reconciler)), Map::new()).hashed(settings)
    }

    /// `defaults` is the runner's table.
    pub(crate) fn of_resource(resource: Object, defaults: &FunctionTable) -> Self {
        let spec = FunctionSpec::deserialize(&resource["spec"]).unwrap_or_default();
        let mut table = defaults.clone();
        table.name = Self::name_of(&resource.reference());
        table.runtime.dry_run |= spec.dry_run;
        let namespace = resource.namespace().map(str::to_owned);
        let account = match &namespace {
            Some(namespace) => Some((namespace.clone(), spec.service_account_name)),
            None => split_account(&spec.service_account_name),
        };
        let code = match (spec.source, spec.catalogue, spec.service.zip(spec.meta), &account) {
            // It must never run with the runner's own rights.
            (.., None) => Err("write `serviceAccountName` as `namespace/name`".to_owned()),
            (Some(source), None, None, _) => script(&format!("{}.js", resource.name()), source),
            (None, Some(name), None, _) => from_catalogue(&name),
            (None, None, Some((service, meta)), Some((namespace, _))) => Ok(Code::Service(Arc::new(Service::new(
                Address::Service { namespace: namespace.clone(), service },
                meta,
            )))),
            _ => Err("give one of `source` and `catalogue`, or else `service` with `meta`".to_owned()),
        };
        let settings = json!([resource.uid(), resource["metadata"]["generation"]]);
        let resource = Some(without_spec(resource));
        Self { namespace, account, resource, is_suspended: spec.suspend, ..Self::new(table, code, spec.params) }
            .hashed(settings)
    }
}

fn is_http(url: &str) -> bool {
    reqwest::Url::parse(url).is_ok_and(|url| ["http", "https"].contains(&url.scheme()))
}

fn without_spec(resource: Object) -> Object {
    let mut resource = resource.into_value();
    resource["spec"].take();
    resource.into()
}
