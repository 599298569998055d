//! The one settings file that every program reads. Doc comments here become `schemas/json/settings.json`.

mod archive;
mod bridge;
mod condition;
mod errors;
mod files;
mod functions;
pub mod labels;
mod listeners;
mod load;
mod namespace_pattern;
mod nats;
mod openstack;
mod selector;
mod transport_url;
mod values;

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf};

pub use archive::{ArchiveSettings, BucketUrl};
pub use bridge::{BridgeSettings, FieldPath, Redaction, ResourceName, WatchRule};
pub use condition::{Condition, ConditionError, EventCondition};
pub use errors::{SettingsError, nearest};
pub use files::{data_folder, read_document, read_text, read_yaml};
pub use functions::{DRY_RUN_SUFFIX, FORWARDER, FunctionTable, RUNNER, RuntimeSettings, SCRIPT_KEYS};
pub use listeners::{HttpSettings, OidcSettings, UiSettings, WebhookSettings, is_private_channel};
pub use namespace_pattern::NamespacePattern;
pub use nats::{Compression, LogSettings, MaxBytes, NatsSettings};
pub use openstack::{OpenstackSettings, Polled, QueueType};
use schemars::JsonSchema;
pub use selector::Selector;
use serde::Deserialize;
use serde_json::{Map, Value};
use smart_default::SmartDefault;
use tracing_subscriber::filter::{LevelFilter, Targets};
pub use values::{ClientTls, DnsLabel, Period, Rate, Secret, Size};

/// Wakeline's settings.
#[derive(Clone, Debug, Deserialize, JsonSchema, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// This cluster's name in subjects.
    pub cluster: DnsLabel,
    /// Functions publish `planned` outcomes and write nothing.
    pub dry_run: bool,
    /// Where to serve `/healthz`, `/readyz` and `/metrics`. No port is opened without it.
    pub listen: Option<SocketAddr>,
    /// How a program writes its own diagnostics.
    #[default(LogFormat::Text)]
    pub log_format: LogFormat,
    /// `error`, `warn`, `info` or `debug`; also `target=level` pairs, joined by commas.
    #[default("info")]
    pub log_level: String,
    /// How long work in hand may take after SIGTERM.
    #[default(Period::from_secs(20))]
    pub drain_timeout: Period,
    /// Where to export spans by OTLP over HTTP, such as `http://collector:4318`.
    pub otlp_endpoint: Option<String>,
    pub nats: NatsSettings,
    pub log: LogSettings,
    pub kubernetes: KubernetesSettings,
    pub bridge: BridgeSettings,
    /// Turns on `wakeline-archiver`. Queries then read the bucket and the log as one history.
    pub archive: Option<ArchiveSettings>,
    pub ui: UiSettings,
    pub http: HttpSettings,
    /// A function is on when its table exists.
    functions: BTreeMap<DnsLabel, Option<Map<String, Value>>>,
    /// The settings file's, against which the paths of scripts are taken.
    #[serde(skip)]
    pub folder: PathBuf,
}

impl Settings {
    /// `log_level` as a filter.
    pub fn log_filter(&self) -> Result<Targets, SettingsError> {
        let level = &self.log_level;
        let invalid =
            |_| SettingsError::at("log_level", format!("{level:?} is not a level: use error, warn, info or debug"));
        // The libraries repeat each error that Wakeline reports, without the remedy.
        let mut filter = Targets::new().with_default(LevelFilter::OFF).with_target("wakeline", LevelFilter::INFO);
        for directive in level.split(',').map(str::trim) {
            let (target, level) = directive.split_once('=').unwrap_or(("wakeline", directive));
            filter = filter.with_target(target, level.parse::<LevelFilter>().map_err(invalid)?);
        }
        Ok(filter)
    }

    /// False where only a cloud is followed.
    pub fn needs_cluster(&self) -> bool {
        self.bridge.openstack.is_none()
            || !self.bridge.watch.is_empty()
            || self.functions.keys().any(|name| **name != *FORWARDER)
    }
}

/// How to reach the cluster. By default as kubectl would, or with the Pod's service account.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KubernetesSettings {
    /// Takes the place of `KUBECONFIG`.
    pub kubeconfig: Option<PathBuf>,
    /// Takes the place of the kubeconfig's current context.
    pub context: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}
