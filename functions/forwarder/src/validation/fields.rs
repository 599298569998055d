//! Checks the names in a route's `when` and `body` against what its events can have.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use minijinja::ErrorKind;
use serde_json::{Map, Value};
use wakeline_schemas::{Family, json_schema};
use wakeline_settings::nearest;

use super::{closest, literal, tokens};
use crate::{
    field_references::{self, Path, Token},
    request::overrides,
    route::Route,
    template::{ENVIRONMENT, undeclared_variables, value_expression},
    variables::{GROUP_VARIABLES, VARIABLES},
};

/// The envelope has these, but never when a route sends it.
const NEVER_SENT: [&str; 5] = ["apiversion", "authid", "authmatch", "authtype", "dataref"];
const METADATA: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// The top-level fields of each JSON Schema, by its name.
static FIELDS: LazyLock<BTreeMap<String, Vec<String>>> = LazyLock::new(|| {
    let fields = |schema: &Value| schema["properties"].as_object().into_iter().flat_map(Map::keys).cloned().collect();
    json_schema::all().into_iter().map(|(name, schema)| (name, fields(&schema))).collect()
});

pub fn check(route: &Route, prefix: &str) -> BTreeSet<String> {
    let family = |subject: &String| literal(&tokens(subject, prefix), 0)?.parse().ok();
    let families = route.subjects.iter().map(family).collect::<Option<Vec<_>>>().unwrap_or_else(|| Family::ALL.into());
    let types = json_schema::event_types().into_iter().filter(|kind| families.contains(&kind.family));
    let data: BTreeSet<&str> = types.flat_map(|kind| &FIELDS[&kind.name()]).map(String::as_str).collect();
    let names_custom = route.subjects.iter().any(|subject| family(subject) == Some(Family::Custom));
    let mut shape = Shape {
        attributes: FIELDS["envelope"].iter().filter(|name| !NEVER_SENT.contains(&name.as_str())).cloned().collect(),
        data: data.into_iter().collect(),
        has_free_data: names_custom,
        is_kubernetes: !families.contains(&Family::Openstack),
    };
    let mut problems = BTreeSet::new();
    if let Some(when) = route.when.as_ref().map(ToString::to_string) {
        let paths = field_references::in_condition(&when);
        // As in `items.all(object, object.size > 0)`.
        let is_shadowed = |root| {
            paths.iter().any(|path| path.root == root && path.fields.is_empty() && path.after == Some(Token::Sign(',')))
        };
        let mistakes = paths.iter().filter(|path| !is_shadowed(path.root)).filter_map(|path| match path.root {
            "event" => shape.check_event(&path.fields).map(|mistake| mistake.describe("when", path)),
            "object" | "previous" => {
                shape.check_object(path.root, &path.fields).map(|mistake| mistake.describe("when", path))
            }
            _ => None,
        });
        problems.extend(mistakes);
    }
    shape.attributes.extend(overrides().unwrap_or_default().into_iter().map(|(name, _)| name));
    let of_body = route.body.iter().flat_map(|body| body.texts()).map(|text| (text, "body", route.group.is_some()));
    let keys = route.group.iter().chain(&route.deduplicate).flat_map(|window| window.key.texts());
    for (text, setting, is_of_group) in of_body.chain(keys.map(|text| (text, "key", false))) {
        let paths = field_references::in_template(&text);
        let of_event = paths.iter().filter(|path| path.root == "event");
        problems.extend(of_event.filter_map(|path| Some(shape.check_event(&path.fields)?.describe(setting, path))));
        problems.extend(shape.unknown_variables(setting, &text, &paths, is_of_group));
        let values = paths.iter().filter(|path| path.root == "value" && path.before == Some(Token::Sign('|'))).count();
        if values > usize::from(value_expression(&text).is_some()) {
            problems
                .insert("`value` must end the only expression of its text, as in \"{{ count | value }}\".".to_owned());
        }
        problems.extend(paths.iter().filter_map(unknown_filter));
    }
    problems
}

/// What the events of one route can have.
struct Shape {
    attributes: Vec<String>,
    data: Vec<&'static str>,
    /// Whether `data.object` is always a Kubernetes object.
    is_kubernetes: bool,
    /// Whether a function chooses the fields of `data`.
    has_free_data: bool,
}

/// It displays as its remedy.
#[derive(derive_more::Display)]
enum Mistake {
    #[display("Did you mean `{_0}`?")]
    Meant(String),
    Other(String),
}

impl Mistake {
    fn describe(&self, key: &str, path: &Path) -> String {
        format!("`{key}` reads `{path}`, which none of its events has. {self}")
    }
}

fn meant(parent: &str, field: &str, rest: &[&str]) -> Mistake {
    Mistake::Meant([&[parent, field], rest].concat().join("."))
}

impl Shape {
    fn check_event(&self, fields: &[&str]) -> Option<Mistake> {
        let attributes = || self.attributes.iter().map(String::as_str);
        match fields {
            [] | ["data"] => None,
            ["data", ..] if self.has_free_data => None,
            ["data", "object", rest @ ..] if self.data.contains(&"object") => {
                self.check_object("event.data.object", rest)
            }
            ["data", field, ..] if self.data.contains(field) => None,
            ["data", field @ ("metadata" | "spec" | "status"), rest @ ..]
            | [field @ ("metadata" | "spec" | "status"), rest @ ..] => Some(meant("event.data.object", field, rest)),
            ["data", field, rest @ ..] => Some(match nearest(field, self.data.iter().copied()) {
                _ if attributes().any(|known| known == *field) => meant("event", field, rest),
                Some(field) => meant("event.data", field, rest),
                None => Mistake::Other(format!("`event.data` has {}.", self.data.join(", "))),
            }),
            [attribute, rest @ ..] if attributes().any(|known| known == *attribute) => {
                (!rest.is_empty()).then(|| Mistake::Other(format!("`event.{attribute}` is plain text.")))
            }
            [attribute, ..] if NEVER_SENT.contains(attribute) => {
                Some(Mistake::Other("The forwarder does not send it.".into()))
            }
            [field, rest @ ..] if self.data.contains(field) => Some(meant("event.data", field, rest)),
            [field @ ("labels" | "annotations"), rest @ ..] => Some(meant("event.data.object.metadata", field, rest)),
            [attribute, rest @ ..] => Some(match nearest(attribute, attributes()) {
                Some(attribute) => meant("event", attribute, rest),
                None => Mistake::Other(format!(
                    "`event` has {}. For a `body` that reads an extension of K_CE_OVERRIDES, set that variable here too.",
                    self.attributes.join(", ")
                )),
            }),
        }
    }

    /// Only what all objects share, since each kind has fields of its own.
    fn check_object(&self, object: &str, fields: &[&str]) -> Option<Mistake> {
        if !self.data.contains(&"object") {
            return Some(Mistake::Other("Only `k8s` and `openstack` events have an object: read `event.data`.".into()));
        }
        let metadata = format!("{object}.metadata");
        match fields {
            _ if !self.is_kubernetes => None,
            ["metadata", field, rest @ ..] if !METADATA.contains(field) => Some(match nearest(field, METADATA) {
                Some(field) => meant(&metadata, field, rest),
                None => Mistake::Other(format!("`metadata` has {}.", METADATA.join(", "))),
            }),
            [field @ ("name" | "namespace" | "labels" | "annotations"), rest @ ..] => {
                Some(meant(&metadata, field, rest))
            }
            [field, rest @ ..] => {
                let usual = closest(1, field, ["apiVersion", "kind", "metadata", "spec", "status"]);
                let usual = usual.filter(|usual| usual != field && !["specs", "stats"].contains(field))?;
                Some(meant(object, usual, rest))
            }
            [] => None,
        }
    }

    fn unknown_variables(&self, setting: &str, text: &str, paths: &[Path], is_of_group: bool) -> Vec<String> {
        let bare: Vec<&Path> = paths.iter().filter(|path| path.fields.is_empty()).collect();
        let mut names = undeclared_variables(text).unwrap_or_default();
        // The library overlooks the operand of a slice, and takes what is set inside an `if` for undeclared.
        let never_bare = paths.iter().filter(|path| bare.iter().all(|other| other.root != path.root));
        names.extend(never_bare.map(|path| path.root.to_owned()));
        names.retain(|name| {
            !(VARIABLES.contains(&name.as_str())
                || name == "loop"
                || (is_of_group && GROUP_VARIABLES.contains(&name.as_str())))
                && ENVIRONMENT.globals().all(|(global, _)| global != name)
                && !bare.iter().any(|path| path.root == name && path.before == Some(Token::Name("set")))
        });
        let describe = |name: String| {
            let remedy = match self.check_event(&[&name]) {
                _ if nearest(&name, ["event"]).is_some() => "Did you mean `event`?".to_owned(),
                None => format!("Did you mean `event.{name}`?"),
                Some(meant @ Mistake::Meant(_)) => meant.to_string(),
                Some(Mistake::Other(_)) => "Begin with `event`, as in `event.name`.".to_owned(),
            };
            format!("`{setting}` reads the unknown variable `{name}`. {remedy}")
        };
        names.into_iter().map(describe).collect()
    }
}

fn unknown_filter(path: &Path) -> Option<String> {
    let name = path.root;
    let mut state = ENVIRONMENT.empty_state();
    let (what, error) = match path.before? {
        Token::Sign('|') => ("filter", state.apply_filter(name, &[]).err()?),
        Token::Name("is") if name != "not" => ("test", state.perform_test(name, &[]).err()?),
        _ => return None,
    };
    let usual = ["default", "join", "length", "lower", "replace", "slack", "tojson", "upper", "defined"];
    let remedy = match nearest(name, usual) {
        Some(meant) => format!("Did you mean `{meant}`?"),
        None => "https://docs.rs/minijinja lists them.".to_owned(),
    };
    matches!(error.kind(), ErrorKind::UnknownFilter | ErrorKind::UnknownTest)
        .then(|| format!("`body` uses the unknown {what} `{name}`. {remedy}"))
}
