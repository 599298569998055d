//! Finds mistakes in a condition before it runs. CEL has no type checker here, and a trial run skips branches.

use cel::{
    ExecutionError, IdedExpr,
    common::ast::{CallExpr, Expr, LiteralValue},
};
use serde_json::Value;
use wakeline_schemas::Envelope;

use super::{
    context,
    functions::{self, children},
};
use crate::errors::unknown;

pub const NEEDS_TIMESTAMP: &str =
    "a time is text until it is converted: write `timestamp(event.time).getHours(…)` or the like";
/// Subjects and kubectl spell these in lower case, and `kind` does not. No cloud has a resource of such a name.
const COMMON_KINDS: [&str; 10] = [
    "Pod",
    "Deployment",
    "StatefulSet",
    "DaemonSet",
    "ReplicaSet",
    "Job",
    "CronJob",
    "ConfigMap",
    "Ingress",
    "Namespace",
];

/// The evaluator recurses, and the parser's limit overlooks that `a + b + …` nests as deep as it is long.
pub fn fits_within(expression: &mut IdedExpr, levels: u16) -> bool {
    levels.checked_sub(1).is_some_and(|below| children(expression).into_iter().all(|inner| fits_within(inner, below)))
}

/// Checks each variable, function, event attribute, time zone and regular expression that is written out.
pub fn names(expression: &mut IdedExpr, variables: &[&str], bound: &mut Vec<String>) -> Result<(), String> {
    let is_bound = |name: &String| bound.contains(name) || variables.contains(&name.as_str());
    let outer = bound.len();
    match &mut expression.expr {
        Expr::Ident(name) if !is_bound(name) && is_undeclared(Expr::Ident(name.clone())) => {
            let variables = variables.join("` or `");
            return Err(format!("`{name}` is unknown: begin with `{variables}`, as in `object.metadata.name`"));
        }
        Expr::Select(select) if !bound.iter().any(|name| name == "event") && variables.contains(&"event") => {
            if matches!(&select.operand.expr, Expr::Ident(name) if name == "event") {
                attribute(&select.field)?;
            }
        }
        Expr::Call(call) => {
            // `optional.of(x)` and its like look like methods of a variable.
            if let Some(Expr::Ident(prefix)) = call.target.as_ref().map(|target| &target.expr)
                && !is_bound(prefix)
                && super::ENV.function(&format!("{prefix}.{}", call.func_name)).is_some()
            {
                return call.args.iter_mut().try_for_each(|argument| names(argument, variables, bound));
            }
            function(call)?;
        }
        Expr::Comprehension(each) => {
            bound.extend([each.iter_var.clone(), each.accu_var.clone()].into_iter().chain(each.iter_var2.clone()));
        }
        _ => {}
    }
    children(expression).into_iter().try_for_each(|inner| names(inner, variables, bound))?;
    bound.truncate(outer);
    Ok(())
}

/// Whether it names this field of `object`, or uses `object` as a whole.
pub fn may_read(expression: &mut IdedExpr, field: &str) -> bool {
    let is_object = |operand: &IdedExpr| matches!(&operand.expr, Expr::Ident(name) if name == "object");
    match &expression.expr {
        Expr::Select(select) if is_object(&select.operand) => select.field == field,
        Expr::Call(call)
            if let ("_?._" | "_[_]" | "_[?_]", [operand, key]) = (call.func_name.as_str(), &call.args[..])
                && let (true, Expr::Literal(LiteralValue::String(key))) = (is_object(operand), &key.expr) =>
        {
            key.inner() == field
        }
        _ => is_object(expression) || children(expression).into_iter().any(|inner| may_read(inner, field)),
    }
}

fn evaluate(expr: Expr) -> cel::ResolveResult {
    context().resolve(&IdedExpr { id: 0, expr })
}

fn is_undeclared(expr: Expr) -> bool {
    matches!(evaluate(expr), Err(ExecutionError::UndeclaredReference(_)))
}

fn attribute(name: &str) -> Result<(), String> {
    let schema = schemars::schema_for!(Envelope<Value>).to_value();
    let known = || schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys()).map(String::as_str);
    if known().any(|known| known == name) { Ok(()) } else { Err(unknown("attribute of `event`", name, known())) }
}

/// The variable and the field of `a.b`.
fn field(expression: &IdedExpr) -> Option<(&str, &str)> {
    let Expr::Select(select) = &expression.expr else { return None };
    if let Expr::Ident(variable) = &select.operand.expr { Some((variable, &select.field)) } else { None }
}

/// Refuses a text that the attribute never has.
fn comparison(read: &IdedExpr, with: &IdedExpr) -> Result<(), String> {
    let Expr::Literal(LiteralValue::String(text)) = &with.expr else { return Ok(()) };
    let text = text.inner();
    match field(read) {
        Some(("event", "type")) if !text.starts_with("io.wakeline.") => {
            Err(format!("no event has the type {text:?}: write it like \"io.wakeline.k8s.deleted\""))
        }
        Some(("event" | "object", "kind")) => match COMMON_KINDS.iter().find(|kind| kind.to_lowercase() == text) {
            Some(kind) => Err(format!("no object has the kind {text:?}: write {kind:?}")),
            None => Ok(()),
        },
        _ => Ok(()),
    }
}

fn function(call: &CallExpr) -> Result<(), String> {
    let name = &call.func_name;
    if let ("_==_" | "_!=_", [left, right]) = (name.as_str(), &call.args[..]) {
        return comparison(left, right).and(comparison(right, left));
    }
    if functions::TAKE_A_ZONE.contains(&name.as_str())
        && call.target.as_deref().and_then(field) == Some(("event", "time"))
    {
        return Err(NEEDS_TIMESTAMP.to_owned());
    }
    if !name.starts_with(|first: char| first.is_ascii_alphabetic()) {
        return Ok(());
    }
    let text = |text: &str| IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::String(text.to_owned().into())) };
    let last = call.args.last().and_then(|argument| match &argument.expr {
        Expr::Literal(LiteralValue::String(literal)) => Some(literal.inner()),
        _ => None,
    });
    let mut trial = CallExpr {
        func_name: name.clone(),
        target: call.target.as_ref().map(|_| Box::new(text(""))),
        args: vec![text(""); call.args.len()],
    };
    if is_undeclared(Expr::Call(trial.clone())) {
        return Err(format!("`{name}` is not a function of CEL or of its string extension"));
    }
    match last {
        Some(zone) if functions::TAKE_A_ZONE.contains(&name.as_str()) && functions::zone(zone).is_none() => {
            Err(format!("{zone:?} is not a time zone: write one like \"Europe/Berlin\" or \"+02:00\""))
        }
        Some(pattern) if name == "matches" => {
            trial.args.pop();
            trial.args.push(text(pattern));
            evaluate(Expr::Call(trial)).map(drop).map_err(|error| error.to_string())
        }
        _ => Ok(()),
    }
}
