//! One route's settings.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{Context, bail, ensure};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;
use wakeline_bus::log::Log;
use wakeline_schemas::Subject;
use wakeline_service::http;
use wakeline_settings::{ClientTls, DnsLabel, EventCondition, Period, Rate, Secret, read_text};

use crate::{template::Template, window::Window};

/// Events, and where they go.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub name: DnsLabel,
    /// Whole NATS subjects, such as `wakeline.k8s.prod.apps.deployment.*.*.deleted`.
    pub subjects: Vec<String>,
    /// Only events for which this holds.
    #[serde(default, deserialize_with = "EventCondition::of_route")]
    pub when: Option<EventCondition>,
    /// By default the variable `K_SINK`.
    pub url: Option<Text>,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    pub headers: BTreeMap<String, Text>,
    /// Adds the header `Wakeline-Signature`.
    pub signing_key: Option<Text>,
    /// JSON to send in place of the event. Each text in it is a Jinja template over `event`, `previous` and `namespaceObject`.
    pub body: Option<Template>,
    /// One message for all events of a key in each window, sent at the window's end. It needs `body`.
    pub group: Option<Window>,
    /// After a message, drop the events of its key for the length of the window.
    pub deduplicate: Option<Window>,
    /// For one request. By default 30 seconds.
    pub timeout: Option<Period>,
    /// Requests are spread evenly, at most this fast.
    pub rate: Option<Rate>,
    #[serde(default)]
    pub tls: ClientTls,
}

/// How an event is put into a request.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// The whole event is the body.
    #[default]
    Structured,
    /// `data` is the body, and the attributes are headers.
    Binary,
}

/// Text that may be secret.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected text, `{ env = \"NAME\" }` or `{ file = \"PATH\" }`")]
pub enum Text {
    Plain(Secret),
    Variable {
        env: String,
    },
    /// Read again for each request.
    File {
        file: PathBuf,
    },
}

impl Text {
    /// A secret that was written in place of a variable's name or a path is not repeated in the error.
    pub fn read(&self) -> anyhow::Result<String> {
        let is_in_name = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_';
        let text = match self {
            Self::Plain(text) => text.expose().to_owned(),
            Self::Variable { env } if let Ok(text) = std::env::var(env) => text,
            Self::Variable { env } if env.bytes().all(is_in_name) => bail!("the variable {env} is not set"),
            Self::Variable { .. } => {
                bail!("the variable that `env` names is not set: give its name, such as `MY_TOKEN`, and not its value")
            }
            Self::File { file } => {
                let is_a_value = ["://", " "].iter().any(|sign| file.to_string_lossy().contains(sign));
                ensure!(!is_a_value || file.exists(), "the file that `file` names does not exist: give its path");
                read_text(file)?
            }
        };
        Ok(text.trim().to_owned())
    }
}

impl Route {
    pub(crate) fn templates(&self) -> impl Iterator<Item = &Template> {
        self.body.iter().chain(self.group.iter().chain(&self.deduplicate).map(|window| &window.key))
    }

    pub fn url(&self) -> anyhow::Result<reqwest::Url> {
        let text = self.url.as_ref().unwrap_or(&Text::Variable { env: "K_SINK".to_owned() }).read();
        let url = text.context("it needs a `url`")?.parse::<reqwest::Url>().ok();
        url.filter(|url| ["http", "https"].contains(&url.scheme()))
            .context("its `url` is not valid: write it like `https://host:8443/path`")
    }

    pub fn headers(&self) -> anyhow::Result<HeaderMap> {
        let header = |(name, value): (&String, &Text)| {
            let value = HeaderValue::try_from(value.read()?).ok();
            let mut value = value.with_context(|| format!("the header {name} must be one line"))?;
            value.set_sensitive(true);
            Ok((HeaderName::try_from(name)?, value))
        };
        self.headers.iter().map(header).collect()
    }

    pub fn signing_key(&self) -> anyhow::Result<Option<String>> {
        let key = self.signing_key.as_ref().map(Text::read).transpose()?;
        ensure!(
            key.as_deref() != Some(""),
            "its `signing_key` is empty, so anyone could sign: give it a long random value"
        );
        Ok(key)
    }

    pub fn client(&self) -> anyhow::Result<reqwest::Client> {
        http::client(&self.tls, self.timeout.map_or(Duration::from_secs(30), |timeout| timeout.0))
    }

    /// Whether one of its subjects matches `subject`, which has the log's prefix.
    pub fn matches(&self, subject: &str) -> bool {
        self.subjects.iter().any(|filter| Subject::covers(filter, subject))
    }

    /// Its subjects without the log's prefix.
    pub(crate) fn filters(&self, log: &Log) -> Vec<String> {
        self.subjects.iter().filter_map(|subject| log.unprefixed(subject)).map(str::to_owned).collect()
    }
}
