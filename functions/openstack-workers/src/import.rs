//! Turns KubeOne's and machine-controller's workers into WorkerPools. Only listed fields are copied, so no credential is.

use serde_json::Map;
use wakeline_sdk::{prelude::*, schemas::crds};

use crate::pool::Pool;

const CREDENTIALS: [&str; 12] = [
    "identityendpoint",
    "username",
    "password",
    "domainname",
    "projectname",
    "projectid",
    "tenantname",
    "tenantid",
    "tokenid",
    "applicationcredentialid",
    "applicationcredentialsecret",
    "region",
];
const SERVER_TEXTS: [&str; 7] =
    ["image", "flavor", "network", "subnet", "floatingIpPool", "availabilityZone", "serverGroup"];

#[derive(Debug, Default)]
pub struct Imported {
    pub pools: Vec<Value>,
    /// What could not be carried over. They name fields, and never quote a value.
    pub notes: Vec<String>,
}

/// A table whose keys are taken one by one, in any letter case, as machine-controller reads them.
struct Fields(Map<String, Value>);

impl Fields {
    fn new(table: Value) -> Self {
        Self(if let Value::Object(table) = table { table } else { Map::new() })
    }

    fn take(&mut self, name: &str) -> Value {
        let keys: Vec<String> = self.0.keys().filter(|key| key.eq_ignore_ascii_case(name)).cloned().collect();
        keys.iter().filter_map(|key| self.0.remove(key)).filter(|value| !is_blank(value)).last().unwrap_or_default()
    }

    fn rest(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter(|(_, value)| !is_blank(value)).map(|(key, _)| key)
    }
}

/// Terraform writes every field, set or not.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_blank),
        other => other.is_null() || other == "" || other == false,
    }
}

/// A literal or `{value}`. `None` for a reference to a Secret or a ConfigMap.
fn literal(value: &Value) -> Option<String> {
    match value.get("value").unwrap_or(value) {
        Value::String(text) => Some(text.trim().to_owned()),
        plain @ (Value::Number(_) | Value::Bool(_)) => Some(plain.to_string()),
        _ => None,
    }
}

pub fn import(documents: Vec<Value>, namespace: &str) -> Result<Imported, String> {
    let mut imported = Imported::default();
    let unlisted = |mut document: Value| {
        document.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or(vec![document])
    };
    for mut document in documents.into_iter().flat_map(unlisted).filter(Value::is_object) {
        let kind = document["kind"].as_str().unwrap_or_default().to_lowercase();
        if kind == "kubeonecluster" {
            for workers in document["dynamicWorkers"].as_array().into_iter().flatten() {
                imported.add(
                    &workers["name"],
                    &workers["replicas"],
                    Fields::new(workers["providerSpec"].clone()),
                    true,
                    namespace,
                );
            }
        } else if kind == "machinedeployment" {
            let template = document.pointer_mut("/spec/template/spec").map(Value::take).unwrap_or_default();
            let mut provider = Fields::new(template["providerSpec"]["value"].clone());
            for (key, value) in [
                ("labels", &template["metadata"]["labels"]),
                ("annotations", &template["metadata"]["annotations"]),
                ("taints", &template["taints"]),
                ("versions", &template["versions"]),
            ] {
                provider.0.insert(key.to_owned(), value.clone());
            }
            imported.add(
                &document["metadata"]["name"],
                document["spec"].get("replicas").unwrap_or(&json!(1)),
                provider,
                false,
                namespace,
            );
        } else if let Some(output) = document.get("kubeone_workers") {
            for (name, workers) in output["value"].as_object().into_iter().flatten() {
                imported.add(
                    &json!(name),
                    &workers["replicas"],
                    Fields::new(workers["providerSpec"].clone()),
                    true,
                    namespace,
                );
            }
        }
    }
    if imported.pools.is_empty() {
        let expected = "it holds no OpenStack workers: give a KubeOneCluster with `dynamicWorkers`, a MachineDeployment, or \
                        the output of `terraform output -json`";
        return Err([expected.to_owned()].into_iter().chain(imported.notes).collect::<Vec<_>>().join(". "));
    }
    Ok(imported)
}

impl Imported {
    fn add(&mut self, name: &Value, replicas: &Value, mut provider: Fields, is_kubeone: bool, namespace: &str) {
        let given = literal(name).unwrap_or_default();
        let mut notes = Vec::new();
        let converted = convert(&given, replicas, &mut provider, is_kubeone, namespace, &mut notes).and_then(|pool| {
            let is_new = self.pools.iter().all(|other| other["metadata"] != pool["metadata"]);
            if is_new { Ok(pool) } else { Err("another pool has its name".to_owned()) }
        });
        match converted {
            Ok(pool) => self.pools.push(pool),
            Err(problem) => notes = vec![format!("left out, as {problem}")],
        }
        self.notes.extend(notes.into_iter().map(|note| format!("{given}: {note}")));
    }
}

fn convert(
    given: &str,
    replicas: &Value,
    provider: &mut Fields,
    is_kubeone: bool,
    namespace: &str,
    notes: &mut Vec<String>,
) -> Result<Value, String> {
    if literal(&provider.take("cloudProvider")).is_some_and(|cloud| !cloud.eq_ignore_ascii_case("openstack")) {
        return Err("it is not on OpenStack".to_owned());
    }
    let name = given.to_lowercase().replace(['.', '_'], "-");
    if name.len() > 56 || name.parse::<DnsLabel>().is_err() {
        return Err("a pool's name takes up to 56 letters, digits and inner `-`".to_owned());
    }
    notes.extend((name != given).then(|| format!("named {name}, as it begins each host name")));
    let replicas: usize = literal(replicas)
        .and_then(|text| text.parse().ok())
        .filter(|count| *count <= 1000)
        .ok_or("its `replicas` is not a number from 0 to 1000")?;

    let mut spec =
        json!({"replicas": replicas, "server": server(Fields::new(provider.take("cloudProviderSpec")), notes)?});
    let mut labels = texts(provider.0.remove("labels").unwrap_or_default());
    if is_kubeone {
        labels.entry("workerset").or_insert_with(|| given.into());
    }
    let taint =
        |taint: &Value| json!({"key": taint["key"], "value": literal(&taint["value"]), "effect": taint["effect"]});
    spec["labels"] = labels.into();
    spec["taints"] = provider.take("taints").as_array().into_iter().flatten().map(taint).collect();
    spec["sshPublicKeys"] = provider
        .take("sshPublicKeys")
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(literal)
        .map(|key| key.trim().to_owned())
        .collect();
    notes.extend(provider.rest().map(|key| format!("`{key}` was not carried over")));

    let metadata = json!({"name": name, "namespace": namespace});
    let mut pool = json!({"apiVersion": format!("{}/{}", crds::GROUP, crds::VERSION), "kind": crds::WORKER_POOL, "metadata": metadata, "spec": spec});
    let read = Pool::new(pool.clone().into(), "").map_err(|_| "a taint lacks its `key` or `effect`")?;
    read.check().map_err(|problem| format!("it would not be valid. {}", problem.message.trim_end_matches('.')))?;
    pool["spec"] = json!(read.spec);
    Ok(pool)
}

fn texts(table: Value) -> Map<String, Value> {
    Fields::new(table).0.into_iter().map(|(key, value)| (key, literal(&value).unwrap_or_default().into())).collect()
}

fn server(mut cloud: Fields, notes: &mut Vec<String>) -> Result<Value, String> {
    let mut text = |key: &str, value: Value| {
        let found = literal(&value);
        notes.extend(
            (found.is_none() && !value.is_null())
                .then(|| format!("`{key}` is not a plain value, so fill it in by hand")),
        );
        found
    };
    let mut server = json!({});
    let networks = cloud.take("networks").as_array().cloned().unwrap_or_default();
    for key in SERVER_TEXTS {
        let value = Some(cloud.take(key))
            .filter(|value| !value.is_null())
            .or(networks.first().filter(|_| key == "network").cloned());
        text(key, value.unwrap_or_default()).into_iter().for_each(|value| server[key] = value.into());
    }
    let groups = cloud.take("securityGroups").as_array().cloned().unwrap_or_default();
    server["securityGroups"] = groups.into_iter().filter_map(|group| text("securityGroups", group)).collect();
    server["configDrive"] =
        text("configDrive", cloud.take("configDrive")).is_some_and(|flag| flag.eq_ignore_ascii_case("true")).into();
    let size = text("rootDiskSizeGB", cloud.take("rootDiskSizeGB")).map(|size| size.parse::<i32>()).transpose();
    server["rootDiskSizeGB"] =
        size.map_err(|_| "its `rootDiskSizeGB` is not a whole number")?.filter(|size| *size > 0).into();
    let mut tags = texts(cloud.take("tags"));
    tags.remove("machine-uid");
    server["tags"] = tags.into();
    if server["image"].is_null() || server["flavor"].is_null() {
        return Err("it has no plain OpenStack `image` and `flavor`".to_owned());
    }

    notes.extend((networks.len() > 1).then(|| "only the first of `networks` was carried over".to_owned()));
    let (logins, others): (Vec<&String>, Vec<&String>) =
        cloud.rest().partition(|key| CREDENTIALS.contains(&key.to_lowercase().as_str()));
    notes.extend(others.iter().map(|key| format!("`cloudProviderSpec.{key}` was not carried over")));
    let logins: Vec<&str> = logins.into_iter().map(String::as_str).collect();
    notes.extend(
        (!logins.is_empty())
            .then(|| format!("the login ({}) was not copied: put it in clouds.yaml", logins.join(", "))),
    );
    Ok(server)
}
