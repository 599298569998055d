//! Finds the mistakes that would leave a route silent, or its messages empty.
//!
//! `wakeline check` refuses them. A running forwarder reports them, and goes on with all that it can deliver.

mod fields;
mod sources;
mod spelling;
#[cfg(test)]
mod tests;

use reqwest::header::HeaderName;
pub use sources::Sources;
pub use spelling::{CLOUD_RESOURCES, CLOUD_SERVICES};
use wakeline_schemas::escaping::printable;

use crate::route::{Route, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// No event can fit it.
    Misspelt,
    /// Nothing publishes such events.
    Unpublished,
    /// Only the log or the cluster can tell.
    Unchecked,
}

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("the route {route}: {text}")]
pub struct Problem {
    pub route: String,
    pub fault: Fault,
    /// What is wrong, and what to do.
    pub text: String,
}

/// What the route cannot run with, as far as that needs no variable or file.
pub fn check_runnable(route: &Route, prefix: &str) -> Result<(), String> {
    if route.subjects.is_empty() {
        return Err(format!("list `subjects` under the log's prefix, such as `{prefix}.k8s.*.core.pod.>`"));
    }
    route.subjects.iter().try_for_each(|subject| spelling::check_syntax(subject, prefix))?;
    // The name is not repeated, since `"Authorization: Bearer …"` is a likely mistake.
    if route.headers.keys().any(|name| name.parse::<HeaderName>().is_err()) {
        return Err("a key of `headers` is not a header's name: write it like `{ X-Team = \"shop\" }`".to_owned());
    }
    if route.group.is_some() && (route.deduplicate.is_some() || route.body.is_none()) {
        return Err(
            "`group` needs a `body` that reads `events` or `count`, and does not go with `deduplicate`".to_owned()
        );
    }
    if route.group.iter().chain(&route.deduplicate).any(|window| window.window.0.as_secs() == 0) {
        return Err("a `window` must be one second or more".to_owned());
    }
    if route.timeout.is_some_and(|timeout| timeout.0.is_zero()) {
        return Err("`timeout` must be above zero".to_owned());
    }
    match route.url {
        Some(Text::Plain(_)) => route.url().map(drop).map_err(|error| error.to_string()),
        _ => Ok(()),
    }
}

pub fn problems(route: &Route, sources: &Sources) -> Vec<Problem> {
    let prefix = &sources.settings.log.prefix;
    let subjects = route.subjects.iter().filter_map(|subject| {
        let tokens = tokens(subject, prefix);
        let (fault, text) = match spelling::correct(&tokens, sources) {
            Some(correction) => (Fault::Misspelt, correction.describe(prefix)),
            None => sources.check(&tokens)?,
        };
        let verdict = if fault == Fault::Unchecked { "was not checked" } else { "matches no event" };
        Some((fault, format!("`{subject}` {verdict}: {text}")))
    });
    let fields = fields::check(route, prefix).into_iter().map(|text| (Fault::Misspelt, text));
    let problem =
        |(fault, text): (Fault, String)| Problem { route: route.name.to_string(), fault, text: printable(&text) };
    let namespaces = format!("k8s.{}.core.namespace._.*.*", sources.settings.cluster);
    let namespaces =
        route.reads_namespaces().then(|| sources.check(&Vec::from_iter(namespaces.split('.').map(str::to_owned))));
    let namespaces =
        namespaces.flatten().map(|(fault, text)| (fault, format!("it reads `namespaceObject`, but {text}")));
    subjects.chain(fields).chain(namespaces).map(problem).collect()
}

/// Those after the prefix.
fn tokens(subject: &str, prefix: &str) -> Vec<String> {
    subject.split('.').skip(prefix.split('.').count()).map(str::to_owned).collect()
}

/// The token at `index`, unless a wildcard stands for it.
fn literal(tokens: &[String], index: usize) -> Option<&str> {
    tokens.get(index).map(String::as_str).filter(|token| !matches!(*token, "*" | ">"))
}

/// The candidate that is fewest edits away from `typed`, if that is at most `edits`.
fn closest<'a>(edits: usize, typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = candidates.into_iter().map(|known| (strsim::osa_distance(typed, known), known));
    scored.filter(|(distance, _)| *distance <= edits).min().map(|(_, known)| known)
}
