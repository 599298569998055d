//! A JSON body whose texts are templates. They are filled in one by one, so no value can break out of its string.
//!
//! A template may test for a field that the event lacks, at any depth, or give it a `default`. Printing it is an error.

use std::{
    collections::{BTreeSet, HashSet},
    sync::LazyLock,
};

use minijinja::{
    Environment, ErrorKind, UndefinedBehavior,
    value::{Rest, ValueOrKwargs},
};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

use crate::{
    field_references::{self, Path, Token},
    variables::VARIABLES,
};

/// The filters that would turn a missing value into text.
const TEXT_FILTERS: [&str; 14] = [
    "capitalize",
    "e",
    "escape",
    "format",
    "indent",
    "join",
    "lower",
    "replace",
    "safe",
    "slack",
    "string",
    "title",
    "trim",
    "upper",
];

/// Refuses to print a missing value, but also to look inside one.
static STRICT: LazyLock<Environment<'static>> = LazyLock::new(|| environment(UndefinedBehavior::SemiStrict));
static LENIENT: LazyLock<Environment<'static>> = LazyLock::new(|| environment(UndefinedBehavior::Chainable));

pub static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = LENIENT.clone();
    environment.set_formatter(|output, state, value| {
        refuse_missing(value)?;
        minijinja::escape_formatter(output, state, value)
    });
    environment.add_filter("required", |value: minijinja::Value| refuse_missing(&value).map(|()| value));
    // `value_expression` takes it out where it belongs.
    environment.add_filter("value", |_: minijinja::Value| -> Result<(), _> {
        Err(minijinja::Error::from(ErrorKind::InvalidOperation))
    });
    for name in TEXT_FILTERS {
        environment.add_filter(name, move |arguments: Rest<ValueOrKwargs>| {
            let arguments = arguments.into_values();
            arguments.iter().try_for_each(refuse_missing)?;
            LENIENT.empty_state().apply_filter(name, &arguments)
        });
    }
    environment
});

fn environment(undefined: UndefinedBehavior) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_fuel(Some(100_000));
    environment.set_undefined_behavior(undefined);
    environment
        .add_filter("slack", |text: String| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"));
    environment
}

/// An `if` without `else` also gives an undefined value. Only the library can tell that from a missing one.
fn refuse_missing(value: &minijinja::Value) -> Result<(), minijinja::Error> {
    if value.is_undefined() { STRICT.empty_state().format(value.clone()).map(drop) } else { Ok(()) }
}

pub fn undeclared_variables(text: &str) -> Result<HashSet<String>, minijinja::Error> {
    Ok(ENVIRONMENT.clone().template_from_str(text)?.undeclared_variables(false))
}

#[derive(Default, JsonSchema)]
#[schemars(extend("type" = ["object", "array", "string"]))]
pub struct Template(Value);

fn texts_in(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::String(_) => vec![value],
        Value::Array(items) => items.iter_mut().flat_map(texts_in).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(texts_in).collect(),
        _ => Vec::new(),
    }
}

/// The expression of a text that is just `{{ expression | value }}`.
pub fn value_expression(text: &str) -> Option<&str> {
    let inside = text.trim().strip_prefix("{{")?.strip_suffix("}}").filter(|inside| !inside.contains("}}"))?;
    inside.trim_end().strip_suffix("value")?.trim_end().strip_suffix('|')
}

impl Template {
    /// As it stands in the settings.
    pub fn written(&self) -> &Value {
        &self.0
    }

    /// For a setting that is one template, and not JSON.
    pub fn of_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        undeclared_variables(&text).map_err(D::Error::custom)?;
        Ok(Self(text.into()))
    }

    pub fn texts(&self) -> Vec<String> {
        texts_in(&mut self.0.clone()).into_iter().filter_map(|text| text.as_str().map(str::to_owned)).collect()
    }

    pub fn render_text(&self, variables: &Value) -> Result<String, String> {
        let text = self.0.as_str().unwrap_or_default();
        let plain = value_expression(text).map(|expression| format!("{{{{ {expression} }}}}"));
        fill(plain.as_deref().unwrap_or(text), variables, &minijinja::value::Serde(variables).into())
    }

    /// The error quotes neither the event nor the template's plain text, which may hold a key.
    pub fn render(&self, variables: &Value) -> Result<Value, String> {
        let mut body = self.0.clone();
        let context = minijinja::value::Serde(variables).into();
        let mut are_empty = Vec::new();
        for place in texts_in(&mut body) {
            let text = place.as_str().unwrap_or_default();
            let is_template = text.contains("{{") || text.contains("{%");
            *place = match value_expression(text) {
                Some(expression) => {
                    let json = fill(&format!("{{{{ ({expression}) | required | tojson }}}}"), variables, &context)?;
                    serde_json::from_str(&json).map_err(|_| "its `body` has a `value` that JSON cannot hold")?
                }
                None => fill(text, variables, &context)?.into(),
            };
            are_empty.extend(is_template.then(|| place.as_str().is_some_and(|text| text.trim().is_empty())));
        }
        if !are_empty.is_empty() && !are_empty.contains(&false) {
            return Err("its `body` gives only empty text for this event; to leave such events out, use `when`".into());
        }
        Ok(body)
    }
}

fn fill(text: &str, variables: &Value, context: &minijinja::Value) -> Result<String, String> {
    let event = &variables["event"];
    let paths = field_references::in_template(text);
    let guarded = guard_operators(text, &paths);
    let mut result = ENVIRONMENT.render_str(&guarded, context);
    // An object outside all namespaces lacks the attribute, and there an empty text is the truth.
    if result.is_err() && event.get("kind").is_some() && event.get("namespace").is_none() {
        let mut variables = variables.clone();
        variables["event"]["namespace"] = "".into();
        result = ENVIRONMENT.render_str(&guarded, minijinja::Value::from(minijinja::value::Serde(&variables)));
    }
    result.map_err(|error| {
        if error.kind() != ErrorKind::UndefinedError {
            return format!("its `body` cannot be filled in: {}", error.kind());
        }
        let is_missing = |path: &&Path| {
            [path.root].iter().chain(&path.fields).try_fold(variables, |value, field| value.get(field)).is_none()
        };
        let missing = paths.iter().filter(|path| VARIABLES.contains(&path.root)).filter(is_missing);
        let missing = Vec::from_iter(missing.map(|path| format!("`{path}`")).collect::<BTreeSet<_>>());
        let what = if missing.is_empty() { "a value".to_owned() } else { missing.join(" or ") };
        format!("its `body` prints {what}, which this event lacks; add `| default('…')`, or an `if`")
    })
}

/// `~` and slices take a missing value for an empty one and cannot be replaced, so their operands go through a filter.
fn guard_operators(text: &str, paths: &[Path]) -> String {
    let mut guarded = text.to_owned();
    for path in paths.iter().rev().filter(|path| VARIABLES.contains(&path.root) && !path.fields.is_empty()) {
        let rest = &text[path.end..];
        let goes_on = matches!(path.after, Some(Token::Sign('|' | '[' | '(' | '.') | Token::Name("is")));
        if path.after == Some(Token::Sign('~')) || (path.before == Some(Token::Sign('~')) && !goes_on) {
            guarded.insert_str(path.end, " | required");
        } else if rest.starts_with('[') && rest.split(']').next().is_some_and(is_a_range) {
            guarded.insert_str(path.end, " | required)");
            guarded.insert(path.start, '(');
        }
    }
    guarded
}

fn is_a_range(subscript: &str) -> bool {
    subscript.contains(':') && subscript[1..].chars().all(|c| c.is_ascii_digit() || ": -".contains(c))
}

impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut body = match Value::deserialize(deserializer)? {
            Value::String(text) => serde_json::from_str(&text)
                .map_err(|_| D::Error::custom("write a table, or JSON with each `{{ … }}` inside a string"))?,
            structured => structured,
        };
        for text in texts_in(&mut body) {
            undeclared_variables(text.as_str().unwrap_or_default()).map_err(D::Error::custom)?;
        }
        Ok(Self(body))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_stays_inside_its_string_and_is_not_evaluated() {
        let template: Template = serde_json::from_value(json!(
            r#"{"text": "{{ event.name | slack }}{{ event.a.b | default('') }}!", "n": [1]}"#
        ))
        .unwrap();
        let body = template.render(&json!({"event": {"name": "\", \"n\": {{ 1 + 1 }} <!all>"}})).unwrap();
        assert_eq!(body, json!({"text": "\", \"n\": {{ 1 + 1 }} &lt;!all&gt;!", "n": [1]}));
        assert!(serde_json::from_value::<Template>(json!({"text": "{{ event"})).is_err());
    }

    #[test]
    fn value_sends_a_number_or_an_object_and_a_text_stays_a_text() {
        let body = json!({"n": "{{ event.n + 1 | value }}", "o": "{{event.o|value}}", "t": "{{ event.t | value }}", "s": "{{ event.n }}"});
        let template: Template = serde_json::from_value(body).unwrap();
        let sent = template.render(&json!({"event": {"n": 1, "o": {"a": ["<"]}, "t": "[1]"}}));
        assert_eq!(sent, Ok(json!({"n": 2, "o": {"a": ["<"]}, "t": "[1]", "s": "1"})));
        assert!(render("{{ event.manager | value }}").is_err_and(|error| error.contains("`event.manager`")));
    }

    fn render(text: &str) -> Result<String, String> {
        let event = json!({"name": "n1", "kind": "Node", "data": {"object": {"metadata": {}}}});
        let template: Template = serde_json::from_value(json!({"text": text})).unwrap();
        template.render(&json!({"event": event})).map(|body| body["text"].as_str().unwrap().to_owned())
    }

    #[test]
    fn what_the_event_lacks_is_an_error_wherever_it_would_be_printed() {
        for text in [
            "by {{ event.manager }}",
            "by {{ event.manager | slack }}",
            "by {{ event['manager'] | upper | trim }}",
            "by {{ event.manager | replace('a', 'b') }}",
            "{{ 'by ' ~ event.manager }}",
            "{{ event.manager ~ ' did it' }}",
            "by {{ event.manager[:8] }}",
            "{% set who = event.manager %}by {{ who }}",
        ] {
            assert!(render(text).is_err_and(|error| error.contains("`event.manager`")), "{text}: {:?}", render(text));
        }
        assert!(render("{% if event.manager %}changed{% endif %} ").is_err_and(|error| error.contains("empty")));
    }

    #[test]
    fn a_template_may_ask_about_what_the_event_lacks() {
        for (text, wanted) in [
            ("{{ event.data.object.metadata.labels.team | default('none') | upper }}", "NONE"),
            ("a{% if event.data.object.metadata.labels.team %}b{% endif %}", "a"),
            ("a{% for op in event.data.patch %}{{ op.path }}{% endfor %}", "a"),
            ("a{{ event.manager if event.manager }}{{ ('b' if false) | upper }}", "a"),
            ("{{ 'a' ~ event.manager | default('b') ~ event.name }}", "abn1"),
            ("{{ event.namespace | slack }}/{{ event.name }}", "/n1"),
            ("{{ event.namespace | default('cluster') }}", "cluster"),
            ("{{ event.data.object | tojson(indent=0) | length > 0 and [1, 2] | join('-') }}", "1-2"),
            ("{% raw %}{{ a ~ b }}{% endraw %}", "{{ a ~ b }}"),
        ] {
            assert_eq!(render(text).as_deref(), Ok(wanted), "{text}");
        }
    }
}
