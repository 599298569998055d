//! CEL conditions over one JSON value.

mod check;
mod functions;

use std::{
    collections::HashMap,
    str::FromStr,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use cel::{Context, Env, ExecutionError, IdedExpr, RuntimeOptions, extensions, parser::PrattParser};
use parking_lot::Mutex;
use serde_json::Value;

use crate::text_setting;

const LONGEST: usize = 4096;
const DEEPEST: u16 = 32;
const MOST_ITERATIONS: u64 = 100_000;
const MOST_TIME: Duration = Duration::from_secs(1);
/// A longer pause between two iterations counts as this much, since the process may have been frozen.
const LONGEST_ITERATION: Duration = Duration::from_millis(100);

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.add_extension(extensions::strings).expect("the standard extension does not clash");
    env.set_options(RuntimeOptions::default().with_max_iterations(MOST_ITERATIONS));
    Arc::new(env)
});

fn context<'a>() -> Context<'a, 'a> {
    let mut context = Context::with_env(ENV.clone());
    functions::add_to(&mut context);
    context
}

/// A condition gave no answer for one object. The message quotes nothing of that object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the condition `{condition}` failed: {problem}")]
pub struct ConditionError {
    condition: String,
    problem: String,
}

/// A CEL expression over `object` that gives true or false.
#[derive(Clone, Debug, derive_more::Display)]
#[display("{source}")]
pub struct Condition {
    source: String,
    program: Arc<IdedExpr>,
}
text_setting!(Condition, "a CEL condition, such as `object.spec.hostNetwork == true`");

/// A CEL expression over `event`, the whole CloudEvent, and `object`, which is short for `event.data.object`.
#[derive(Clone, Debug, derive_more::Display)]
pub struct EventCondition(Condition);
text_setting!(EventCondition, "a CEL condition, such as `event.namespace == 'shop'`");

impl EventCondition {
    pub fn holds(&self, event: &Value) -> Result<bool, ConditionError> {
        self.holds_with(event, &Value::Null, &Value::Null)
    }

    /// With the object before the event, and its Namespace.
    pub fn holds_with(&self, event: &Value, previous: &Value, namespace: &Value) -> Result<bool, ConditionError> {
        let object = &event["data"]["object"];
        self.0.holds_for(&[
            ("event", event),
            ("object", object),
            ("previous", previous),
            ("namespaceObject", namespace),
        ])
    }

    /// One that may read `previous` and `namespaceObject` too.
    pub fn of_route<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Self>, D::Error> {
        let source: Option<Value> = serde::Deserialize::deserialize(deserializer)?;
        // YAML users leave `true` unquoted.
        let source = source.map(|source| source.as_str().map_or_else(|| source.to_string(), str::to_owned));
        let parse =
            |source: String| Condition::parse(&source, &["object", "event", "previous", "namespaceObject"]).map(Self);
        source.map(parse).transpose().map_err(serde::de::Error::custom)
    }
}

impl FromStr for EventCondition {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        Condition::parse(source, &["object", "event"]).map(Self)
    }
}

impl Condition {
    fn parse(source: &str, variables: &[&str]) -> Result<Self, String> {
        if source.len() > LONGEST {
            return Err(format!("the condition is over the limit of {LONGEST} bytes: split it into several rules"));
        }
        let parser = PrattParser::new().enable_optional_syntax(true).max_recursion_depth(DEEPEST);
        let mut program = parser.parse(source).map_err(|error| format!("this is not valid CEL: {error}"))?;
        if !check::fits_within(&mut program, DEEPEST) {
            return Err(format!("the condition nests over the limit of {DEEPEST} levels: split it into several rules"));
        }
        check::names(&mut program, variables, &mut Vec::new())
            .map_err(|problem| format!("in {source:?}: {problem}"))?;
        functions::substitute(&mut program);
        let condition = Self { source: source.to_owned(), program: Arc::new(program) };
        let sample = serde_json::json!({"metadata": {"name": "", "namespace": ""}, "kind": "", "name": "", "namespace": "", "type": ""});
        match condition.evaluate(&variables.iter().map(|name| (*name, &sample)).collect::<Vec<_>>()) {
            Ok(cel::Value::Bool(_)) | Err(_) => Ok(condition),
            Ok(_) => Err(format!("{source:?} gives neither true nor false: compare it with something")),
        }
    }

    /// Whether it holds. It does not where it reads a field that the object lacks. Any other failure is an error.
    pub fn holds(&self, object: &Value) -> Result<bool, ConditionError> {
        self.holds_for(&[("object", object)])
    }

    /// Whether its answer can depend on this top-level field of the object.
    pub fn may_read(&self, field: &str) -> bool {
        check::may_read(&mut IdedExpr::clone(&self.program), field)
    }

    fn holds_for(&self, variables: &[(&str, &Value)]) -> Result<bool, ConditionError> {
        let problem = match self.evaluate(variables) {
            Ok(cel::Value::Bool(holds)) => return Ok(holds),
            Err(ExecutionError::NoSuchKey { .. }) => return Ok(false),
            // A field of null is missing too, as `object.spec` is in an event that has no object.
            Err(ExecutionError::NoSuchOverload(call))
                if ["_._", "_[_]"].contains(&call.function())
                    && call.argument_types().first().is_some_and(|operand| operand == "null_type") =>
            {
                return Ok(false);
            }
            Ok(_) => "it gives neither true nor false".to_owned(),
            Err(error) => describe(&error),
        };
        Err(ConditionError { condition: self.source.clone(), problem })
    }

    fn evaluate(&self, variables: &[(&str, &Value)]) -> cel::ResolveResult {
        let clock = Mutex::new((Instant::now(), Duration::ZERO));
        let is_out_of_time = || {
            let (last, spent) = &mut *clock.lock();
            *spent += std::mem::replace(last, Instant::now()).elapsed().min(LONGEST_ITERATION);
            *spent > MOST_TIME
        };
        let mut context = context();
        context.set_interrupt(&is_out_of_time);
        for (name, value) in variables.iter().filter(|(name, _)| self.source.contains(name)) {
            context.add_variable_from_value(*name, to_cel(value));
        }
        context.resolve(&self.program)
    }
}

/// Whole numbers become `int`, as in Kubernetes' own CEL. Through serde they would be `uint`, and `n + 1` an error.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Into::into),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (key.clone(), to_cel(value))).collect::<HashMap<_, _>>().into()
        }
    }
}

/// The library's own messages quote values, which may be secret.
fn describe(error: &ExecutionError) -> String {
    use ExecutionError::*;
    let simplify = "make it simpler, or narrow it with a selector";
    match error {
        IterationBudgetExceeded { .. } => format!("it passes the limit of {MOST_ITERATIONS} iterations; {simplify}"),
        Interrupted => format!("it passes the limit of one second; {simplify}"),
        FunctionError { function, .. } => match function.as_str() {
            functions::IN_ZONE => "it names an unknown time zone".to_owned(),
            functions::NOT_A_TIME => check::NEEDS_TIMESTAMP.to_owned(),
            functions::REPLACE | functions::JOIN => format!("it makes a text over the limit of 16 MiB; {simplify}"),
            _ => format!("`{function}` cannot work with the value that it was given"),
        },
        NoSuchOverload(call) => {
            let types = call.argument_types().join(", ");
            format!("`{}` does not take values of these types ({types})", call.function().trim_matches(['_', '@']))
        }
        DivisionByZero(_) | RemainderByZero(_) => "it divides by zero".to_owned(),
        Overflow(..) => "a number overflows".to_owned(),
        IndexOutOfBounds(_) => "a list has no item at that index; test its `size()` first".to_owned(),
        _ => "a value has another type than the condition expects".to_owned(),
    }
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        Self::parse(source, &["object"])
    }
}
