//! Errors in settings that name the key and the remedy, and never repeat a value that might be a secret.

use figment::{
    Figment,
    error::{Actual, Kind},
    providers::Serialized,
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use wakeline_schemas::escaping::{printable, shortened};

#[derive(Debug, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct SettingsError {
    place: String,
    problem: String,
}

impl SettingsError {
    /// A problem with the setting at `path`.
    pub fn at(path: impl AsRef<str>, problem: impl Into<String>) -> Self {
        Self::within(format!("setting `{}`", printable(&shortened(path.as_ref(), 200))), problem)
    }

    /// The first of a table's checks that fails. Each has its key, whether it fails, and the remedy.
    pub(super) fn first_of(table: &str, checks: &[(&str, bool, &str)]) -> Result<(), Self> {
        let failed = checks.iter().find(|(_, fails, _)| *fails);
        failed.map_or(Ok(()), |(key, _, remedy)| Err(Self::at(format!("{table}.{key}"), *remedy)))
    }

    pub(super) fn within(place: String, problem: impl Into<String>) -> Self {
        Self { place, problem: problem.into() }
    }

    pub(super) fn from_figment(table: &str, error: figment::Error) -> Self {
        let steps = [table].into_iter().chain(error.path.iter().map(String::as_str)).filter(|step| !step.is_empty());
        let path = steps.collect::<Vec<_>>().join(".");
        let problem = match &error.kind {
            Kind::UnknownField(key, known) => unknown("key", key, known.iter().copied()),
            Kind::UnknownVariant(value, known) => unknown("value", value, known.iter().copied()),
            Kind::InvalidType(found, wanted) | Kind::InvalidValue(found, wanted) => {
                format!("expected {}, found {}", plain_words(wanted), describe(found))
            }
            Kind::MissingField(key) => format!("add the missing key `{key}`"),
            other => other.to_string(),
        };
        Self::at(path, problem)
    }
}

pub(super) fn extract<T: DeserializeOwned>(table: &str, value: Value) -> Result<T, SettingsError> {
    let figment = Figment::from(Serialized::defaults(value));
    figment.extract_lossy().map_err(|error| SettingsError::from_figment(table, error))
}

fn describe(found: &Actual) -> &'static str {
    match found {
        Actual::Bool(_) => "true or false",
        Actual::Unsigned(_) | Actual::Signed(_) | Actual::Float(_) => "a number",
        Actual::Char(_) | Actual::Str(_) => "text",
        Actual::Seq => "a list",
        Actual::Map => "a table",
        _ => "no value",
    }
}

fn plain_words(wanted: &str) -> &str {
    match wanted {
        "a sequence" => "a list in brackets",
        "a string" | "path string" => "text in quotes",
        "a boolean" => "true or false",
        "usize" | "u32" | "u64" | "i64" => "a whole number",
        _ if wanted == "a map" || wanted.starts_with("struct ") => "a table",
        _ => wanted,
    }
}

/// The candidate that `typed` most likely meant, if any is close.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = shortened(typed, 100).to_lowercase();
    let scored = candidates.into_iter().map(|known| (strsim::jaro_winkler(&typed, &known.to_lowercase()), known));
    scored.filter(|(score, _)| *score > 0.75).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, known)| known)
}

pub(super) fn unknown<'a>(what: &str, typed: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    match nearest(typed, known.clone()) {
        Some(meant) => format!("unknown {what}. Did you mean `{meant}`?"),
        None => format!("unknown {what}. Known here: {}.", known.collect::<Vec<_>>().join(", ")),
    }
}
