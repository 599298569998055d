//! Turns one set of workers into a WorkerPool. Only listed fields are copied, so no credential is.

use std::collections::BTreeSet;

use serde_json::Map;
use wakeline_sdk::{prelude::*, schemas::crds};

use super::fields::Fields;
use crate::pool::Pool;

const CREDENTIALS: [&str; 12] = [
    "identityEndpoint",
    "username",
    "password",
    "domainName",
    "projectName",
    "projectID",
    "tenantName",
    "tenantID",
    "tokenId",
    "applicationCredentialID",
    "applicationCredentialSecret",
    "region",
];
const SERVER_TEXTS: [&str; 6] = ["image", "flavor", "subnet", "floatingIpPool", "availabilityZone", "serverGroup"];
/// machine-controller makes this group, and gives it to workers that name none. Nova would give them `default`.
const IMPLIED_SECURITY_GROUP: &str = "kubernetes-v1";
/// What the API server keeps in `metadata`.
const BOOKKEEPING: [&str; 8] = [
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "managedFields",
    "finalizers",
    "selfLink",
];

pub struct Workers {
    pub name: String,
    replicas: Option<String>,
    labels: Map<String, Value>,
    taints: Vec<Value>,
    provider: Fields,
    /// The paths of the fields around `provider` that a pool has no place for.
    lost: Vec<String>,
}

impl Workers {
    /// One of `dynamicWorkers`, or of Terraform's `kubeone_workers`.
    pub fn of_kubeone(name: String, mut set: Fields) -> Self {
        let mut provider = Fields::new(set.table("providerSpec").into_value());
        let mut labels = provider.texts_by_key("labels");
        labels.insert("workerset".to_owned(), name.as_str().into());
        let replicas = set.text("replicas");
        Self { name, replicas, labels, taints: provider.list("taints"), provider, lost: set.rest() }
    }

    pub fn of_machine_deployment(mut document: Fields) -> Self {
        let mut metadata = document.table("metadata");
        let mut spec = document.table("spec");
        let mut template = spec.table("template");
        let mut machine = template.table("spec");
        let mut node = machine.table("metadata");
        let mut source = machine.table("providerSpec");
        let provider = Fields::new(source.table("value").into_value());
        let name = metadata.text("name").unwrap_or_default();
        let replicas = spec.text("replicas").or_else(|| (!spec.has("replicas")).then(|| "1".to_owned()));
        let labels = node.texts_by_key("labels");
        let taints = machine.list("taints");
        document.ignore(&["apiVersion", "status"]);
        metadata.ignore(&BOOKKEEPING);
        node.ignore(&BOOKKEEPING);
        spec.ignore(&["selector"]);
        let lost = [document, metadata, spec, template, machine, node, source].iter().flat_map(Fields::rest).collect();
        Self { name, replicas, labels, taints, provider, lost }
    }

    /// The pool with its notes, or why there is none.
    pub fn into_pool(mut self, namespace: &str) -> Result<(Value, Vec<String>), String> {
        if self.provider.text("cloudProvider").is_some_and(|cloud| !cloud.eq_ignore_ascii_case("openstack")) {
            return Err("it is not on OpenStack".to_owned());
        }
        let name = self.name.to_lowercase().replace(['.', '_'], "-");
        if name.len() > 56 || name.parse::<DnsLabel>().is_err() {
            return Err("a pool's name takes up to 56 letters, digits and inner `-`".to_owned());
        }
        let mut notes =
            Vec::from_iter((name != self.name).then(|| format!("named {name}, as it begins each host name")));
        let replicas = self.replicas.and_then(|text| text.parse::<usize>().ok()).filter(|count| *count <= 1000);
        let replicas = replicas.ok_or("its `replicas` is not a number from 0 to 1000")?;

        let mut cloud = self.provider.table("cloudProviderSpec");
        let server = server(&mut cloud, &mut notes)?;
        let mut taints = Vec::new();
        for (position, taint) in self.taints.into_iter().enumerate() {
            let mut taint = Fields::new(taint);
            taints
                .push(json!({"key": taint.text("key"), "value": taint.text("value"), "effect": taint.text("effect")}));
            self.lost.extend(taint.rest().iter().map(|key| format!("taints[{position}].{key}")));
        }
        let spec = json!({"replicas": replicas, "server": server, "labels": self.labels, "taints": taints,
            "sshPublicKeys": self.provider.texts("sshPublicKeys")});
        let lost = [cloud.rest(), self.provider.rest(), self.lost].concat();
        notes.extend(lost.iter().map(|path| format!("`{path}` was not carried over")));

        let metadata = json!({"name": name, "namespace": namespace});
        let mut pool = json!({"apiVersion": format!("{}/{}", crds::GROUP, crds::VERSION), "kind": crds::WORKER_POOL, "metadata": metadata, "spec": spec});
        let read = Pool::new(pool.clone().into(), "").map_err(|_| "a taint lacks its `key` or `effect`")?;
        read.check().map_err(|problem| format!("it would not be valid. {}", problem.message.trim_end_matches('.')))?;
        pool["spec"] = json!(read.spec);
        Ok((pool, notes))
    }
}

fn server(cloud: &mut Fields, notes: &mut Vec<String>) -> Result<Value, String> {
    let mut server: Value = SERVER_TEXTS.into_iter().map(|key| (key, cloud.text(key))).collect();
    if server["image"].is_null() || server["flavor"].is_null() {
        return Err("it has no plain OpenStack `image` and `flavor`".to_owned());
    }

    // As machine-controller does: `network` first, and each once.
    let mut networks: Vec<String> = cloud.text("network").into_iter().chain(cloud.texts("networks")).collect();
    let mut seen = BTreeSet::new();
    networks.retain(|network| seen.insert(network.clone()));
    server["network"] = json!(networks.first());
    server["additionalNetworks"] = networks.into_iter().skip(1).collect();

    let mut groups = cloud.texts("securityGroups");
    if groups.is_empty() && !cloud.has("securityGroups") {
        groups.push(IMPLIED_SECURITY_GROUP.to_owned());
        notes.push(format!(
            "it names no `securityGroups`, so the pool has {IMPLIED_SECURITY_GROUP}, which machine-controller makes for \
             such workers. A pool does not create that group"
        ));
    }
    server["securityGroups"] = groups.into();
    server["configDrive"] = cloud.flag("configDrive").into();
    let size = cloud.text("rootDiskSizeGB").map(|size| size.parse::<i32>()).transpose();
    server["rootDiskSizeGB"] =
        size.map_err(|_| "its `rootDiskSizeGB` is not a whole number")?.filter(|size| *size > 0).into();
    let mut tags = cloud.texts_by_key("tags");
    if tags.remove("machine-uid").is_some() {
        notes.push("the tag `machine-uid` was left out, as it marks machine-controller's servers".to_owned());
    }
    server["tags"] = tags.into();

    let mut logins: Vec<&str> = CREDENTIALS.into_iter().filter(|key| cloud.has(key)).collect();
    logins.sort_unstable();
    cloud.ignore(&CREDENTIALS);
    if !logins.is_empty() {
        notes.push(format!("the login ({}) was not copied: put it in clouds.yaml", logins.join(", ")));
    }
    Ok(server)
}
