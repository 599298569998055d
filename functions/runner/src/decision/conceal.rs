//! Keeps a secret that a function writes out of the log. The write itself still carries it.

use serde_json::{Map, Value};
use wakeline_redaction::{Rules, redact_text};
use wakeline_schemas::{Action, Step};

use super::fields;

/// `body` as the log may show it. With `hides_data`, none of its data is shown.
pub fn shown(body: &Value, hides_data: bool) -> Value {
    let hidden = ["data", "binaryData", "stringData"].into_iter().filter(|_| hides_data);
    let rules =
        Rules { paths: hidden.map(|field| vec![field.to_owned(), "*".to_owned()]).collect(), ..Rules::default() };
    let mut shown = body.clone();
    rules.apply_to_value(&mut shown);
    shown
}

/// Moves each value that the log must not show from the step's action into its secret fields.
pub fn conceal(mut step: Step, hides_data: bool) -> Step {
    let hides_data = hides_data || (step.target.object.group.is_empty() && step.target.object.kind == "Secret");
    step.reason = redact_text(&step.reason).into_owned();
    let mut body = match &step.action {
        Action::Patch { patch, .. } => patch.clone(),
        Action::Create { object } => Value::clone(object),
        _ => return step,
    };
    let mut visible = shown(&body, hides_data);
    // These say where the request goes.
    for pointer in fields::IDENTITY {
        if let Some((visible, real)) = visible.pointer_mut(pointer).zip(body.pointer(pointer)) {
            visible.clone_from(real);
        }
    }
    let Some(secret) = take_hidden(&mut body, &visible) else { return step };
    match &mut step.action {
        Action::Patch { patch, .. } => *patch = body,
        action => *action = Action::Create { object: body.into() },
    }
    step.with_secret(secret)
}

fn take_hidden(body: &mut Value, visible: &Value) -> Option<Value> {
    let mut hidden = Map::new();
    body.as_object_mut()?.retain(|key, field| match visible.get(key) {
        Some(shown) if shown == field || field.is_null() => true,
        Some(shown) if field.is_object() => {
            hidden.extend(take_hidden(field, shown).map(|part| (key.clone(), part)));
            true
        }
        _ => {
            hidden.insert(key.clone(), field.take());
            false
        }
    });
    (!hidden.is_empty()).then(|| hidden.into())
}
