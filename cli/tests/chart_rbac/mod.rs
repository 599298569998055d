//! Generates the chart's `files/rights.yaml` from the functions' `rights()` and `triggers()`, and checks the RBAC that
//! Helm renders from it.
//!
//! Rights depend on settings, and Helm cannot run Rust. So each function is loaded with all its flags, lists and tables
//! empty. Then one at a time is left out, or set to its schema's example, and the rights that this adds are recorded.

#[path = "../../src/functions.rs"]
#[expect(dead_code, reason = "only its list of functions is used here")]
mod functions;

use std::collections::{BTreeMap, BTreeSet};

use kube::core::{ApiResource, GroupVersionKind};
use serde::Serialize;
use serde_json::{Map, Value, json};
use wakeline_lab::{Folder, chart::Rendered};
use wakeline_runner::Runner;
use wakeline_runtime::{Definition, Loaded, Right, Source};
use wakeline_schemas::{GroupKind, Object};
use wakeline_settings::{FunctionTable, RUNNER, Settings};

const HEADER: &str = "\
# Generated from each function's rights() and triggers(). To update it:
#   UPDATE_GENERATED=1 cargo test --workspace checked_in
#
# functions.<function>.<program> lists what that program needs while the function is on. An entry may have a condition:
#   ifSet: KEY            The function's setting KEY is true, or is a list or table that is not empty.
#   ifAnyItemHas: FIELD   With ifSet: also, an item of that list has this field.
#   ifAbsent: KEY         The setting is left out, so that its default applies.
# runner.<program> lists the same for [functions.runner].
# $items stands for the items or keys of the setting in ifSet, and $watched for the resources in bridge.watch, each
# in the namespaces of its rule.
";
const ITEMS: &str = "$items";
const WATCHED: &str = "$watched";

type Table = Map<String, Value>;

/// One verb on one resource, for one program.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Permission {
    program: String,
    verb: String,
    resource: String,
    scope: Scope,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Scope {
    subresource: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
}

/// A flag, list or table in a function's settings.
struct Setting {
    key: String,
    empty: Value,
    example: Value,
}

pub fn function_names() -> impl Iterator<Item = &'static str> {
    functions::BUILT_IN.iter().map(|function| function.name)
}

fn settings_of(function: &Definition) -> Vec<Setting> {
    let schema = function.schema(&mut Default::default()).to_value();
    let mut settings = Vec::new();
    for (key, schema) in schema["properties"].as_object().into_iter().flatten() {
        // An `Option` has a list of types, with `null` last.
        let (empty, example) = match schema["type"].get(0).unwrap_or(&schema["type"]).as_str() {
            Some("boolean") => (json!(false), json!(true)),
            Some("array") => (json!([]), schema["examples"][0].clone()),
            Some("object") => (json!({}), schema["examples"][0].clone()),
            _ if schema["examples"][0].is_string() => (Value::Null, schema["examples"][0].clone()),
            _ => continue,
        };
        assert!(!example.is_null(), "give the setting `{key}` of {} a #[schemars(example = ...)]", function.name);
        settings.push(Setting { key: key.clone(), empty, example });
    }
    settings
}

fn table(settings: &[Setting], value: impl Fn(&Setting) -> &Value) -> Table {
    settings.iter().map(|setting| (setting.key.clone(), value(setting).clone())).collect()
}

fn permissions(program: &str, rights: &[Right]) -> BTreeSet<Permission> {
    let mut all = BTreeSet::new();
    for right in rights {
        let resource = match &right.source {
            Source::Kind(GroupKind { group, kind }) => {
                let plural = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "", kind)).plural;
                GroupKind::new(group, &plural).to_string()
            }
            Source::Watched => WATCHED.to_owned(),
            named => named.to_string(),
        };
        let scope = Scope {
            subresource: right.subresource.map(str::to_owned),
            namespace: right.namespace.clone(),
            name: right.name.map(str::to_owned),
        };
        all.extend(right.verbs.iter().map(|verb| Permission {
            program: program.to_owned(),
            verb: verb.to_string(),
            resource: resource.clone(),
            scope: scope.clone(),
        }));
    }
    all
}

fn needed_for(function: &Loaded) -> BTreeSet<Permission> {
    &permissions(function.name(), &function.rights) | &permissions("bridge", &function.bridge_rights())
}

fn needed_for_runner(settings: &Settings) -> BTreeSet<Permission> {
    let Some(runner) = Runner::load(settings).unwrap() else { return BTreeSet::new() };
    let identity = Right::to(&["get"], GroupKind::new("", "Namespace")).named("kube-system");
    let watches = runner.rights().into_iter().map(|right| Right::to(&["list", "watch"], right.source));
    &permissions(RUNNER, &[runner.rights(), vec![identity]].concat()) | &permissions("bridge", &Vec::from_iter(watches))
}

/// Each condition, with the permissions that it adds.
fn conditional_permissions(function: &Definition) -> Vec<(Value, BTreeSet<Permission>)> {
    let settings = settings_of(function);
    let empty = table(&settings, |setting| &setting.empty);
    let needed =
        |table: Table| function.load(FunctionTable::new(function.name, table)?).map(|loaded| needed_for(&loaded));
    let always = needed(empty.clone()).unwrap();
    let mut found = vec![(json!({}), always.clone())];
    for Setting { key, example, .. } in &settings {
        let added_by = |value: Option<Value>| {
            let mut table = empty.clone();
            table.remove(key);
            table.extend(value.map(|value| (key.clone(), value)));
            needed(table).map(|needed| &needed - &always)
        };
        found.push((json!({"ifAbsent": key}), added_by(None).unwrap()));
        let mut when_set = added_by(Some(example.clone())).unwrap();
        for field in example[0].as_object().into_iter().flat_map(Map::keys) {
            let mut item = example[0].clone();
            item.as_object_mut().unwrap().remove(field);
            // It fails to load if the field is required.
            if let Ok(without_field) = added_by(Some(json!([item]))) {
                found.push((json!({"ifSet": key, "ifAnyItemHas": field}), &when_set - &without_field));
                when_set = &when_set & &without_field;
            }
        }
        let is_item = |text: &String| example[0] == *text || example.get(text).is_some();
        let generalised = when_set.into_iter().map(|mut permission| {
            for text in [Some(&mut permission.resource), permission.scope.namespace.as_mut()].into_iter().flatten() {
                if is_item(text) {
                    ITEMS.clone_into(text);
                }
            }
            permission
        });
        found.push((json!({"ifSet": key}), generalised.collect()));
    }
    found
}

/// By program. Resources with the same condition, verbs and scope share an entry.
fn entries(conditional: Vec<(Value, BTreeSet<Permission>)>) -> BTreeMap<String, Vec<Table>> {
    let mut entries: BTreeMap<String, Vec<Table>> = BTreeMap::new();
    for (condition, permissions) in conditional {
        let mut verbs: BTreeMap<_, Vec<String>> = BTreeMap::new();
        for Permission { program, verb, resource, scope } in permissions {
            verbs.entry((program, scope, resource)).or_default().push(verb);
        }
        let mut resources: BTreeMap<_, Vec<String>> = BTreeMap::new();
        for ((program, scope, resource), verbs) in verbs {
            resources.entry((program, scope, verbs)).or_default().push(resource);
        }
        for ((program, scope, verbs), resources) in resources {
            let parts = [condition.clone(), json!(scope), json!({"verbs": verbs, "resources": resources})];
            let fields = parts.iter().flat_map(|part| part.as_object().unwrap().clone());
            entries.entry(program).or_default().push(fields.filter(|(_, value)| !value.is_null()).collect());
        }
    }
    entries
}

fn load(config: &Value) -> Settings {
    let folder = Folder::default();
    let file = folder.write("wakeline.json", config.to_string());
    Settings::load(Some(&file), [], []).unwrap()
}

fn watched(settings: &Settings) -> Vec<String> {
    settings.bridge.watch.iter().map(|rule| rule.resource.to_string()).collect()
}

pub fn rights_file() -> String {
    let functions: BTreeMap<_, _> = functions::BUILT_IN
        .iter()
        .map(|function| (function.name, entries(conditional_permissions(function))))
        .collect();
    let file = json!({
        "defaultWatch": watched(&Settings::default()),
        "presets": {"audit": watched(&load(&json!({"bridge": {"watch": [], "presets": ["audit"]}})))},
        "functions": functions,
        "runner": entries(vec![(json!({}), needed_for_runner(&load(&json!({"functions": {"runner": {}}}))))]),
    });
    format!("{HEADER}{}", serde_saphyr::to_string(&file).unwrap())
}

/// What the programs need with these settings, by the Rust code alone.
fn needed(settings: &Settings) -> BTreeSet<Permission> {
    let identity = [Right::to(&["get"], GroupKind::new("", "Namespace")).named("kube-system")];
    let mut all = &permissions("init", &identity) | &permissions("bridge", &identity);
    let mut of_the_watch = BTreeSet::new();
    for rule in &settings.bridge.watch {
        let right = Right::to(&["list", "watch"], rule.resource.clone());
        let rights: Vec<Right> = rule.namespaces.iter().map(|namespace| right.clone().within(namespace)).collect();
        of_the_watch.extend(permissions("bridge", &if rights.is_empty() { vec![right] } else { rights }));
    }
    all.extend(of_the_watch.iter().cloned());
    all.extend(needed_for_runner(settings));
    for function in functions::load(settings).unwrap() {
        if function.name() == "plugin-registrar" {
            let review = Right::to(&["create"], GroupKind::new("authentication.k8s.io", "TokenReview"));
            all.extend(permissions("agent-authorizer", &[review]));
        }
        all.extend(permissions(function.name(), &identity));
        for permission in needed_for(&function) {
            if !function.table.runtime.dry_run || ["get", "list", "watch"].contains(&permission.verb.as_str()) {
                match &*permission.resource {
                    WATCHED => all.extend(of_the_watch.iter().map(|watching| Permission {
                        resource: watching.resource.clone(),
                        scope: watching.scope.clone(),
                        ..permission.clone()
                    })),
                    _ => drop(all.insert(permission)),
                }
            }
        }
    }
    all
}

/// What the hook needs to create them.
fn for_the_authorizers_keys() -> [Permission; 3] {
    let own = Some("w-agent-authorizer");
    [("create", None), ("get", own), ("patch", own)].map(|(verb, name)| Permission {
        program: "passwords".to_owned(),
        verb: verb.to_owned(),
        resource: "secrets".to_owned(),
        scope: Scope { subresource: None, namespace: Some("wakeline".to_owned()), name: name.map(str::to_owned) },
    })
}

/// What the chart's roles allow.
fn granted(rendered: &Rendered) -> BTreeSet<Permission> {
    let mut all = BTreeSet::new();
    let is_for_people = |role: &Object| role.label("rbac.authorization.k8s.io/aggregate-to-edit").is_some();
    for role in rendered.of_kinds(&["ClusterRole", "Role"]).into_iter().filter(|role| !is_for_people(role)) {
        for rule in role.items("/rules") {
            let only = |key: &str| {
                assert!(rule[key][1].is_null(), "{rule}");
                rule[key][0].as_str()
            };
            let mut path = only("resources").unwrap().split('/');
            let resource = GroupKind::new(only("apiGroups").unwrap(), path.next().unwrap()).to_string();
            let scope = Scope {
                subresource: path.next().map(str::to_owned),
                namespace: role.namespace().map(str::to_owned),
                name: only("resourceNames").map(str::to_owned),
            };
            all.extend(rule["verbs"].as_array().unwrap().iter().map(|verb| Permission {
                program: role.label("app.kubernetes.io/component").unwrap().to_owned(),
                verb: verb.as_str().unwrap().to_owned(),
                resource: resource.clone(),
                scope: scope.clone(),
            }));
        }
    }
    all
}

#[test]
fn the_chart_grants_exactly_the_rights_that_the_functions_and_the_bridge_need() {
    let all_on = |table: &dyn Fn(&[Setting]) -> Table| -> Table {
        functions::BUILT_IN
            .iter()
            .map(|function| (function.name.to_owned(), table(&settings_of(function)).into()))
            .collect()
    };
    let examples = all_on(&|settings| table(settings, |setting| &setting.example));
    let watch = json!(["*.storage.k8s.io", {"resource": "endpoints", "namespaces": ["a", "b"]}]);
    let rule = |name: &str| json!({"name": name, "target": "pod", "tolerations": [{"key": "a", "operator": "Exists"}]});
    let mut selecting = rule("b");
    selecting["namespace_selector"] = "a=b".into();
    let within = |name: &str, target: &str, namespaces: &[&str]| {
        let mut rule = rule(name);
        rule["target"] = target.into();
        rule["namespaces"] = json!(namespaces);
        rule
    };
    let bounded = [within("a", "Pod", &["a", "b"]), within("b", "workload", &["c"])];
    let mut configs = vec![
        json!({"functions": {"cascade-cleaner": {"namespaces": ["a", "b"]}, "toleration-patcher": {"rules": bounded}}}),
        json!({"functions": {"cascade-cleaner": {"namespaces": ["a", "b-*"]},
            "toleration-patcher": {"rules": [within("a", "workload", &["a-*"]), bounded[1]]}}}),
        json!({"functions": {"cascade-cleaner": {"namespaces": ["a"], "confined": false},
            "toleration-patcher": {"rules": bounded, "confined": false}}}),
        json!({}),
        json!({"functions": {"runner": {}}}),
        json!({"functions": {"mine": {"catalogue": "ttl"}}}),
        json!({"functions": all_on(&|_| Table::new())}),
        json!({"functions": all_on(&|settings| table(settings, |setting| &setting.empty)), "bridge": {"watch": []}}),
        json!({"functions": examples, "dry_run": true}),
        json!({"functions": {"cascade-cleaner": {}}, "bridge": {"watch": watch, "presets": ["audit"]}}),
        json!({"functions": {"cascade-cleaner": {"dependents": ["secrets", "*.example.com"], "dry_run": true}}}),
        json!({"functions": {"toleration-patcher": {"rules": [rule("a")]}}, "bridge": {"watch": []}}),
        json!({"functions": {"toleration-patcher": {"rules": [rule("a"), selecting]}}, "bridge": {"watch": []}}),
    ];
    // Each alone, since one function's needs can hide that the bridge lacks another's.
    for (name, table) in &examples {
        configs.push(json!({"functions": {name: table}, "bridge": {"watch": []}}));
    }
    for mut config in configs {
        // `openstack-workers` does not load without a cloud's name.
        config["bridge"]["openstack"] = json!({"name": "cloud"});
        let rendered =
            Rendered::new(&[], json!({"config": config, "existingSecret": "passwords", "crds": false})).unwrap();
        let mut needed = needed(&load(&serde_json::from_str(rendered.settings()).unwrap()));
        if config["functions"].get("plugin-registrar").is_some() {
            needed.extend(for_the_authorizers_keys());
        }
        let granted = granted(&rendered);
        assert!(needed == granted, "{config}\nmissing: {:#?}\nextra: {:#?}", &needed - &granted, &granted - &needed);
    }
}
