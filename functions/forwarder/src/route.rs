//! One route's settings.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Context;
use reqwest::header::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;
use wakeline_bus::settings::{ClientTls, DnsLabel, EventCondition, Period, Rate, Secret, read_text};
use wakeline_schemas::token;

use crate::template::Template;

/// Events, and where they go.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub name: DnsLabel,
    /// Whole NATS subjects, such as `wakeline.k8s.prod.apps.deployment.*.*.deleted`.
    pub subjects: Vec<String>,
    /// Only events for which this holds.
    pub when: Option<EventCondition>,
    /// By default the variable `K_SINK`.
    pub url: Option<Text>,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    pub headers: BTreeMap<String, Text>,
    /// Adds the header `Wakeline-Signature`.
    pub signing_key: Option<Text>,
    /// JSON to send in place of the event. Each text in it is a Jinja template over `event`.
    pub body: Option<Template>,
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
    pub fn read(&self) -> anyhow::Result<String> {
        let text = match self {
            Self::Plain(text) => text.expose().clone(),
            Self::Variable { env } => {
                std::env::var(env).ok().with_context(|| format!("the variable {env} is not set"))?
            }
            Self::File { file } => read_text(file)?,
        };
        Ok(text.trim().to_owned())
    }
}

impl Route {
    pub fn url(&self) -> anyhow::Result<reqwest::Url> {
        let text = self.url.as_ref().unwrap_or(&Text::Variable { env: "K_SINK".to_owned() }).read();
        let url = text.context("it needs a `url`")?.parse::<reqwest::Url>().ok();
        url.filter(|url| ["http", "https"].contains(&url.scheme()))
            .context("its `url` must begin with http:// or https://")
    }

    /// All that needs no variable or file, which only the forwarder need have.
    pub fn check(&self, prefix: &str) -> Result<(), String> {
        let is_filter = |subject: &String| {
            let tokens = subject.strip_suffix(".>").unwrap_or(subject).split('.');
            subject.starts_with(&format!("{prefix}."))
                && tokens.into_iter().all(|part| part == "*" || token::is_valid(part))
        };
        if self.subjects.is_empty() || !self.subjects.iter().all(is_filter) {
            return Err(format!("list `subjects` under the log's prefix, such as `{prefix}.k8s.*.core.pod.>`"));
        }
        if let Some(name) = self.headers.keys().find(|name| name.parse::<HeaderName>().is_err()) {
            return Err(format!("{name:?} is not a header's name"));
        }
        if self.timeout.is_some_and(|timeout| timeout.0.is_zero()) {
            return Err("`timeout` must be above zero".to_owned());
        }
        match self.url {
            Some(Text::Plain(_)) => self.url().map(drop).map_err(|error| error.to_string()),
            _ => Ok(()),
        }
    }
}
