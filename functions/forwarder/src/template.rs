//! A JSON body whose texts are templates. They are filled in one by one, so no value can break out of its string.

use std::{borrow::Cow, sync::LazyLock};

use minijinja::{Environment, UndefinedBehavior, context};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_fuel(Some(100_000));
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment
        .add_filter("slack", |text: String| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"));
    environment
});

pub struct Template(Value);

fn each_text(
    value: &mut Value,
    change: &impl Fn(&str) -> Result<String, minijinja::Error>,
) -> Result<(), minijinja::Error> {
    match value {
        Value::String(text) => change(text).map(|changed| *text = changed),
        Value::Array(items) => items.iter_mut().try_for_each(|item| each_text(item, change)),
        Value::Object(fields) => fields.values_mut().try_for_each(|field| each_text(field, change)),
        _ => Ok(()),
    }
}

impl Template {
    pub fn render(&self, event: &Value) -> Result<Value, minijinja::Error> {
        let (mut body, variables) = (self.0.clone(), context! { event => minijinja::value::Serde(event) });
        each_text(&mut body, &|text| ENVIRONMENT.render_str(text, &variables))?;
        Ok(body)
    }
}

impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let body = match Value::deserialize(deserializer)? {
            Value::String(text) => serde_json::from_str(&text)
                .map_err(|_| D::Error::custom("write a table, or JSON with each `{{ … }}` inside a string"))?,
            structured => structured,
        };
        let check = |text: &str| ENVIRONMENT.clone().template_from_str(text).map(|_| String::new());
        each_text(&mut body.clone(), &check).map_err(D::Error::custom)?;
        Ok(Self(body))
    }
}

impl JsonSchema for Template {
    fn schema_name() -> Cow<'static, str> {
        "Template".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["object", "array", "string"]})
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_stays_inside_its_string_and_is_not_evaluated() {
        let template: Template =
            serde_json::from_value(json!(r#"{"text": "{{ event.name | slack }}{{ event.a.b }}!", "n": [1]}"#)).unwrap();
        let body = template.render(&json!({"name": "\", \"n\": {{ 1 + 1 }} <!all>"})).unwrap();
        assert_eq!(body, json!({"text": "\", \"n\": {{ 1 + 1 }} &lt;!all&gt;!", "n": [1]}));
        assert!(serde_json::from_value::<Template>(json!({"text": "{{ event"})).is_err());
    }
}
