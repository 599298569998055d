//! `[nats]` and `[log]`: the server, and the stream on it.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;

use super::{Period, Secret, SettingsError, Size, data_folder};

/// How to reach NATS. Each `_file` is read again at every connection, so a credential may rotate.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NatsSettings {
    /// One URL, or several joined by commas. Without it, the local server that `wakeline up` starts.
    pub url: Option<Secret>,
    pub url_file: Option<PathBuf>,
    /// The text of a `.creds` file: a user JWT and its seed.
    pub credentials: Option<Secret>,
    pub credentials_file: Option<PathBuf>,
    /// An NKey seed.
    pub nkey: Option<Secret>,
    pub nkey_file: Option<PathBuf>,
    pub token: Option<Secret>,
    pub token_file: Option<PathBuf>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub password_file: Option<PathBuf>,
    /// Takes the place of `_INBOX`, so that permissions can keep users from each other's answers.
    pub inbox_prefix: Option<String>,
    /// The JetStream domain that has the log, where `url` names a leaf node.
    pub domain: Option<String>,
    /// Takes the place of `$JS.API`, where this account imports the JetStream API from the one that has the log.
    pub api_prefix: Option<String>,
    pub tls: TlsSettings,
}

/// Any of these makes TLS a must, as a `tls://` URL does.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TlsSettings {
    /// The PEM file of a private certificate authority.
    pub ca_file: Option<PathBuf>,
    /// The client's certificate, for mutual TLS.
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// Shake hands before the server's greeting, for a server with `handshake_first`.
    pub first: bool,
}

impl NatsSettings {
    /// Whether the settings name a server.
    pub fn is_configured(&self) -> bool {
        self.url.is_some() || self.url_file.is_some()
    }

    /// What the subjects of the JetStream API begin with, if the log is in another domain or account.
    pub fn remote_api(&self) -> Option<String> {
        self.domain.as_ref().map(|domain| format!("$JS.{domain}.API")).or_else(|| self.api_prefix.clone())
    }

    /// Where `wakeline up` notes the URL of the server that it started.
    pub fn local_url_file() -> PathBuf {
        data_folder().join("nats.url")
    }

    /// That URL, with its password.
    pub fn local_url() -> Option<String> {
        std::fs::read_to_string(Self::local_url_file()).ok()
    }

    pub(super) fn validate(&self) -> Result<(), SettingsError> {
        let secrets = [
            ("url", &self.url, &self.url_file),
            ("credentials", &self.credentials, &self.credentials_file),
            ("nkey", &self.nkey, &self.nkey_file),
            ("token", &self.token, &self.token_file),
            ("password", &self.password, &self.password_file),
        ];
        if let Some((key, ..)) = secrets.iter().find(|(_, value, file)| value.is_some() && file.is_some()) {
            return Err(SettingsError::at(format!("nats.{key}"), format!("set it or `{key}_file`, not both")));
        }
        if self.user.is_some() != (self.password.is_some() || self.password_file.is_some()) {
            return Err(SettingsError::at("nats.user", "`user` and `password` go together: set both or neither"));
        }
        if self.tls.cert_file.is_some() != self.tls.key_file.is_some() {
            return Err(SettingsError::at("nats.tls", "`cert_file` and `key_file` go together: set both or neither"));
        }
        let is_token =
            |word: &str| !word.is_empty() && !word.contains(|c: char| c.is_whitespace() || ".*>".contains(c));
        let problems = [
            ("domain", self.domain.is_some() && self.api_prefix.is_some(), "set it or `api_prefix`, not both"),
            (
                "domain",
                self.domain.as_deref().is_some_and(|domain| !is_token(domain)),
                "use the one word that the server has as `jetstream.domain`, such as `hub`",
            ),
            (
                "api_prefix",
                self.api_prefix.as_deref().is_some_and(|prefix| !prefix.split('.').all(is_token)),
                "use a subject with no wildcard and no dot at its end, such as `JS.platform.API`",
            ),
        ];
        SettingsError::first_of("nats", &problems)
    }
}

/// The JetStream stream that holds the events.
#[derive(Clone, Debug, Deserialize, JsonSchema, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct LogSettings {
    #[default("WAKELINE")]
    pub stream: String,
    /// What every subject begins with.
    #[default("wakeline")]
    pub prefix: String,
    /// How long events are kept. The last state of a live object is kept for as long as it lives.
    #[default(Period::from_secs(7 * 86_400))]
    pub retention: Period,
    /// Past this size the oldest events go. By default half the storage that NATS has for the stream.
    pub max_bytes: Option<MaxBytes>,
    /// Copies of the stream, 1 to 5. By default one for a new stream, and as it is for an existing one.
    pub replicas: Option<usize>,
    #[default(Compression::None)]
    pub compression: Compression,
    /// False leaves the stream alone: someone else creates and sizes it.
    #[default(true)]
    pub manage: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxBytes {
    Unlimited,
    Of(u64),
}
crate::text_setting!(MaxBytes, "a size, such as `512MiB` or `10GB`, or `unlimited`");

impl std::str::FromStr for MaxBytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "unlimited" | "none" => Ok(Self::Unlimited),
            _ => text.parse().map(|Size(bytes)| Self::Of(bytes)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    S2,
}
crate::text_setting!(Compression, "`s2` or `none`");

impl std::str::FromStr for Compression {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "s2" | "true" => Ok(Self::S2),
            "none" | "false" => Ok(Self::None),
            _ => Err(format!("{text:?} is not a compression: use `s2` or `none`")),
        }
    }
}

impl LogSettings {
    pub(super) fn validate(&self) -> Result<(), SettingsError> {
        let plain = |name: &str| {
            (1..=128).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        };
        let problems = [
            ("stream", !plain(&self.stream), "use up to 128 letters, digits, `-` and `_`"),
            ("prefix", !self.prefix.split('.').all(plain), "use words of letters, digits, `-` and `_`, joined by dots"),
            ("retention", self.retention < Period::from_secs(1), "use one second or more"),
            ("replicas", self.replicas.is_some_and(|count| !(1..=5).contains(&count)), "use 1 to 5"),
            ("max_bytes", matches!(self.max_bytes, Some(MaxBytes::Of(..1024))), "give a unit, or write `unlimited`"),
        ];
        SettingsError::first_of("log", &problems)
    }
}
