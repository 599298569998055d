//! Label selectors, as kubectl's `-l` writes them and as objects hold them.
//!
//! kube matches and prints them. It has no parser, and lacks kubectl's `>` and `<`.

use std::{cmp::Ordering, fmt, str::FromStr};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube_core::{Expression, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use super::labels::{LabelKey, LabelValue};
use crate::text_setting;

/// Requirements that labels must all meet. The empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(Vec<Requirement>);
text_setting!(Selector, "a label selector, such as `tier=web,env in (a,b),!canary`");

#[derive(Clone, Debug, PartialEq, Eq)]
enum Requirement {
    Expression(Expression),
    /// How the number in this label must compare with the bound.
    Bound(String, Ordering, i64),
}

impl Selector {
    /// Whether a JSON map of labels, or null for none, meets every requirement.
    pub fn matches(&self, labels: &Value) -> bool {
        if self.is_empty() {
            return true;
        }
        let labels = labels.as_object().into_iter().flatten();
        let labels = labels.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect();
        self.0.iter().all(|requirement| match requirement {
            Requirement::Expression(expression) => expression.matches(&labels),
            Requirement::Bound(key, ordering, bound) => {
                labels.get(key).and_then(|text| text.parse::<i64>().ok()).is_some_and(|n| n.cmp(bound) == *ordering)
            }
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// From a plain map of labels, as a Service has. A value that is no text matches nothing.
    pub fn from_labels(labels: &Value) -> Self {
        let equal = |(key, value): (&String, &Value)| match value.as_str() {
            Some(value) => Expression::Equal(key.clone(), value.to_owned()),
            None => Expression::In(key.clone(), [].into()),
        };
        Self(labels.as_object().into_iter().flatten().map(equal).map(Requirement::Expression).collect())
    }

    /// From `matchLabels` and `matchExpressions`. `None` if it is absent or has an unknown operator.
    pub fn from_label_selector(selector: &Value) -> Option<Self> {
        let selector = kube_core::Selector::try_from(LabelSelector::deserialize(selector).ok()?).ok()?;
        Some(Self(selector.into_iter().map(Requirement::Expression).collect()))
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_brackets = false;
        let parts = text.split(|c| {
            in_brackets = c == '(' || (in_brackets && c != ')');
            c == ',' && !in_brackets
        });
        let requirements = parts.map(|part| requirement(part.trim())).collect::<Result<_, _>>();
        requirements.map(Self).map_err(|problem| format!("{text:?} is not a label selector: {problem}"))
    }
}

fn requirement(text: &str) -> Result<Requirement, String> {
    let key = |text: &str| text.trim().parse::<LabelKey>().map(|key| key.to_string());
    let value = |text: &str| text.trim().parse::<LabelValue>().map(|value| value.to_string());
    let expression = if let Some((head, list)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) {
        let values = list.split(',').map(value).collect::<Result<_, _>>()?;
        match head.trim_end().rsplit_once(char::is_whitespace) {
            Some((name, word)) if word.eq_ignore_ascii_case("in") => Expression::In(key(name)?, values),
            Some((name, word)) if word.eq_ignore_ascii_case("notin") => Expression::NotIn(key(name)?, values),
            _ => return Err("write a set as `key in (a,b)` or `key notin (a,b)`".to_owned()),
        }
    } else if let Some((name, other)) = text.split_once("!=") {
        Expression::NotIn(key(name)?, [value(other)?].into())
    } else if let Some((name, wanted)) = text.split_once("==").or_else(|| text.split_once('=')) {
        Expression::Equal(key(name)?, value(wanted)?)
    } else if let Some((name, bound)) = text.split_once(['>', '<']) {
        let ordering = if text.contains('>') { Ordering::Greater } else { Ordering::Less };
        let bound = bound.trim().parse().map_err(|_| format!("{bound:?} is not a whole number"))?;
        return Ok(Requirement::Bound(key(name)?, ordering, bound));
    } else if let Some(name) = text.strip_prefix('!') {
        Expression::DoesNotExist(key(name)?)
    } else {
        Expression::Exists(key(text)?)
    };
    Ok(Requirement::Expression(expression))
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let written = self.0.iter().map(|requirement| match requirement {
            Requirement::Expression(expression) => expression.to_string(),
            Requirement::Bound(key, Ordering::Greater, bound) => format!("{key}>{bound}"),
            Requirement::Bound(key, _, bound) => format!("{key}<{bound}"),
        });
        f.write_str(&written.collect::<Vec<_>>().join(","))
    }
}
