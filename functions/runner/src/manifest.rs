//! The objects that deploy a function: its account, the least RBAC that it needs, and the Function itself.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use wakeline_runtime::{Right, Source};
use wakeline_schemas::crds;

use crate::offline::Offline;

const RBAC: &str = "rbac.authorization.k8s.io";

pub struct Deployment<'a> {
    /// That of its account, and of a Function.
    pub namespace: &'a str,
    /// The namespace and the name of the Helm release that runs it.
    pub release: (&'a str, &'a str),
    /// Its name in the catalogue, in place of its source.
    pub catalogue: Option<&'a str>,
}

/// The verbs on each group and resource, by namespace. `None` is the whole cluster.
type Rules = BTreeMap<Option<String>, BTreeMap<(String, String), BTreeSet<&'static str>>>;

fn role_and_binding(name: &str, namespace: Option<&str>, rules: Value, (home, account): (&str, &str)) -> [Value; 2] {
    let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
    let mut metadata = json!({"name": name});
    namespace.iter().for_each(|namespace| metadata["namespace"] = json!(namespace));
    let api_version = format!("{RBAC}/v1");
    [
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules}),
        json!({"apiVersion": api_version, "kind": format!("{kind}Binding"), "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": home, "name": account}]}),
    ]
}

fn grant(name: &str, rules: Rules, account: (&str, &str)) -> impl Iterator<Item = Value> {
    rules.into_iter().flat_map(move |(namespace, resources)| {
        let rule = |((group, resource), verbs)| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
        role_and_binding(name, namespace.as_deref(), resources.into_iter().map(rule).collect(), account)
    })
}

impl Deployment<'_> {
    /// A ClusterFunction, unless `function` was loaded for one namespace.
    pub fn objects(&self, function: &Offline) -> Vec<Value> {
        let Self { namespace, release: (home, release), catalogue } = *self;
        let decider = function.decider();
        let (spec, access) = (&decider.spec, &decider.access);
        let name = spec.name();
        let rules = |rights: Vec<Right>, verbs: Option<&'static [&'static str]>| {
            let mut rules = Rules::new();
            for right in rights {
                let Source::Kind(kind) = &right.source else { continue };
                let Some(resource) = access.resource_of(kind) else { continue };
                let path =
                    right.subresource.iter().fold(resource.plural.clone(), |path, part| format!("{path}/{part}"));
                let of_resource =
                    rules.entry(right.namespace).or_default().entry((kind.group.clone(), path)).or_default();
                of_resource.extend(verbs.unwrap_or(right.verbs));
            }
            rules
        };
        // With the namespace, since cluster roles of several functions of one name must not collide.
        let role = |suffix: &str| format!("wakeline:{namespace}:{name}{suffix}");
        // Not its bare name, which a workload's account may have.
        let account = &format!("wakeline-function-{name}");
        let mut objects = vec![json!({"apiVersion": "v1", "kind": "ServiceAccount",
            "metadata": {"name": account, "namespace": namespace}, "automountServiceAccountToken": false})];
        let mut own = rules(access.rights(), None);
        for rules in own.values_mut() {
            rules.entry((String::new(), "events".to_owned())).or_default().insert("create");
        }
        objects.extend(grant(&role(""), own, (namespace, account)));
        let impersonate = json!([{"apiGroups": [""], "resources": ["serviceaccounts"], "resourceNames": [account], "verbs": ["impersonate"]}]);
        objects.extend(role_and_binding(
            &role(":runner"),
            Some(namespace),
            impersonate,
            (home, &format!("{release}-runner")),
        ));
        let watches = rules(access.read_rights(), Some(&["list", "watch"]));
        objects.extend(grant(&role(":bridge"), watches, (home, &format!("{release}-bridge"))));

        let (kind, metadata, account) = match spec.namespace {
            Some(_) => (crds::FUNCTION, json!({"name": name, "namespace": namespace}), account.clone()),
            None => (crds::CLUSTER_FUNCTION, json!({"name": name}), format!("{namespace}/{account}")),
        };
        let mut own = json!({"serviceAccountName": account});
        match catalogue {
            Some(entry) => own["catalogue"] = entry.into(),
            None => own["source"] = spec.source().map(|source| source.replace("\r\n", "\n")).into(),
        }
        if !spec.params.is_empty() {
            own["params"] = spec.params.clone().into();
        }
        if spec.table.runtime.dry_run {
            own["dryRun"] = true.into();
        }
        let api_version = format!("{}/{}", crds::GROUP, crds::VERSION);
        objects.push(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": own}));
        objects
    }
}
