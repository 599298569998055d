//! The content of a kubeconfig. As in kubectl, an empty or null field is an absent one, and unknown fields are ignored.
//!
//! No type here is `Debug`, since several hold credentials.

use std::{
    collections::HashMap,
    path::{MAIN_SEPARATOR, Path, PathBuf},
};

use anyhow::{Context as _, anyhow};
use kube::config::AuthProviderConfig;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

const MOST_NAMES: usize = 10;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Kubeconfig {
    pub current_context: Text,
    #[serde(deserialize_with = "or_default")]
    clusters: Vec<Named<Server>>,
    #[serde(deserialize_with = "or_default")]
    users: Vec<Named<User>>,
    #[serde(deserialize_with = "or_default")]
    contexts: Vec<Named<Context>>,
}

#[derive(Clone, Default, PartialEq, Deserialize, derive_more::From)]
#[from(String)]
pub struct Text(Option<String>);

#[derive(Clone, Deserialize)]
pub struct Named<T> {
    #[serde(default)]
    pub name: Text,
    #[serde(alias = "cluster", alias = "user", alias = "context", alias = "extension")]
    pub value: Option<T>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Context {
    cluster: Text,
    user: Text,
    namespace: Text,
}

/// An entry of `clusters`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Server {
    pub server: Text,
    pub certificate_authority: Text,
    pub certificate_authority_data: Text,
    #[serde(deserialize_with = "or_default")]
    pub insecure_skip_tls_verify: bool,
    pub tls_server_name: Text,
    pub proxy_url: Text,
    #[serde(deserialize_with = "or_default")]
    pub extensions: Vec<Named<Value>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct User {
    pub token: Text,
    #[serde(rename = "tokenFile")]
    pub token_file: Text,
    pub username: Text,
    pub password: Text,
    pub client_certificate: Text,
    pub client_certificate_data: Text,
    pub client_key: Text,
    pub client_key_data: Text,
    pub exec: Option<Exec>,
    pub auth_provider: Option<AuthProviderConfig>,
    #[serde(rename = "as")]
    pub as_user: Text,
    pub as_uid: Text,
    pub as_groups: Option<Vec<String>>,
    pub as_user_extra: Option<HashMap<String, Vec<String>>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exec {
    pub api_version: Text,
    pub command: Text,
    #[serde(deserialize_with = "or_default")]
    pub args: Vec<Text>,
    #[serde(deserialize_with = "or_default")]
    pub env: Vec<Named<String>>,
    pub install_hint: Text,
    pub interactive_mode: Option<InteractiveMode>,
    #[serde(deserialize_with = "or_default")]
    pub provide_cluster_info: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub enum InteractiveMode {
    Never,
    #[serde(alias = "")]
    IfAvailable,
    Always,
}

/// One context, with what it names.
pub struct Profile {
    pub server: Server,
    pub user: User,
    pub namespace: Option<String>,
    pub origin: Origin,
}

pub enum Origin {
    Files { paths: Vec<PathBuf>, context: String },
    Pod,
    Inline,
}

fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

impl Text {
    pub fn get(&self) -> Option<&str> {
        self.0.as_deref().filter(|text| !text.is_empty())
    }

    pub fn is_set(&self) -> bool {
        self.get().is_some()
    }

    pub fn or_empty(&self) -> &str {
        self.get().unwrap_or_default()
    }

    fn resolve_against(&mut self, folder: &Path) {
        self.0 = self.get().map(|path| folder.join(path).to_string_lossy().into_owned());
    }
}

fn values<T>(entries: &[Named<T>]) -> impl Iterator<Item = &T> {
    entries.iter().filter_map(|entry| entry.value.as_ref())
}

/// The first of that name.
pub fn named<'a, T>(entries: &'a [Named<T>], name: &str) -> Option<&'a T> {
    entries.iter().find(|entry| entry.name.or_empty() == name)?.value.as_ref()
}

impl Kubeconfig {
    /// The error gives the place and never the text, which may be a token.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        if let Ok(json) = serde_json::from_str(text) {
            return Ok(json);
        }
        let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
        let documents: Vec<Self> = serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
            let place = error.location().map(|place| format!(" at line {}", place.line())).unwrap_or_default();
            anyhow!("it has a YAML mistake or a value of the wrong type{place}")
        })?;
        Ok(documents.into_iter().fold(Self::default(), Self::merge))
    }

    /// What `self` sets or names wins.
    pub fn merge(mut self, later: Self) -> Self {
        if !self.current_context.is_set() {
            self.current_context = later.current_context;
        }
        self.clusters.extend(later.clusters);
        self.users.extend(later.users);
        self.contexts.extend(later.contexts);
        self
    }

    /// A relative path starts at the folder of the kubeconfig that has it.
    pub fn resolve_against(&mut self, folder: &Path) {
        for server in self.clusters.iter_mut().filter_map(|entry| entry.value.as_mut()) {
            server.certificate_authority.resolve_against(folder);
        }
        for user in self.users.iter_mut().filter_map(|entry| entry.value.as_mut()) {
            // A bare command is looked for on the PATH.
            let command = user.exec.as_mut().map(|exec| &mut exec.command);
            let command = command.filter(|command| command.or_empty().contains(MAIN_SEPARATOR));
            let files = [&mut user.token_file, &mut user.client_certificate, &mut user.client_key];
            files.into_iter().chain(command).for_each(|path| path.resolve_against(folder));
        }
    }

    pub fn runs_a_command(&self) -> bool {
        values(&self.users).any(|user| user.exec.is_some() || user.auth_provider.is_some())
    }

    pub fn reads_a_file(&self) -> bool {
        let of_users =
            values(&self.users).flat_map(|user| [&user.token_file, &user.client_certificate, &user.client_key]);
        of_users.chain(values(&self.clusters).map(|server| &server.certificate_authority)).any(Text::is_set)
    }

    /// The context of this name, or else the current one.
    pub fn profile(&self, context: Option<&str>) -> anyhow::Result<Profile> {
        let remedy = || {
            let names: Vec<&str> = self.contexts.iter().filter_map(|entry| entry.name.get()).take(MOST_NAMES).collect();
            match names[..] {
                [] => "It has no contexts at all: set KUBECONFIG or `kubernetes.kubeconfig`".to_owned(),
                _ => format!("Choose one with --context or `kubernetes.context`: {}", names.join(", ")),
            }
        };
        let name = context.or(self.current_context.get());
        let name = name.with_context(|| format!("the kubeconfig has no `current-context`. {}", remedy()))?;
        let context = named(&self.contexts, name)
            .with_context(|| format!("the kubeconfig has no context {name:?}. {}", remedy()))?;
        let cluster = context.cluster.or_empty();
        let server = named(&self.clusters, cluster).with_context(|| {
            format!("the context {name:?} names the cluster {cluster:?}, which the kubeconfig lacks")
        })?;
        Ok(Profile {
            server: server.clone(),
            user: named(&self.users, context.user.or_empty()).cloned().unwrap_or_default(),
            namespace: context.namespace.get().map(str::to_owned),
            origin: Origin::Inline,
        })
    }
}
