//! One WorkerPool: its checked spec, and the names and marks by which its things are known.

use std::collections::BTreeMap;

use wakeline_sdk::{
    prelude::*,
    schemas::{
        crds::{self, WorkerPoolSpec, WorkerPoolStatus},
        token,
    },
    settings::labels::{LabelKey, LabelValue},
};

use crate::{nodes, problem::Problem, revision::Revision};

pub const FINALIZER: &str = "wakeline.io/worker-pool";
/// Keys of a server's metadata.
pub const UID_KEY: &str = "wakeline-pool-uid";
pub const NAME_KEY: &str = "wakeline-pool";
pub const SERIAL_KEY: &str = "wakeline-pool-serial";
pub const REVISION_KEY: &str = "wakeline-pool-revision";

pub fn kind() -> GroupKind {
    GroupKind::new(crds::GROUP, crds::WORKER_POOL)
}

pub fn by_uid() -> Index {
    Index { name: "pools by uid", sources: vec![kind().into()], values: |pool| vec![pool.uid().to_owned()] }
}

/// Narrows Nova's list. Pools of one name share it, so it proves nothing.
pub fn tag(full_name: &str) -> String {
    format!("wakeline-{}", token::digest(full_name))
}

/// The description of a pool's ports and floating IPs, which cannot be tagged as they are created.
pub fn description(uid: &str) -> String {
    format!("wakeline pool {uid}")
}

#[derive(Clone, Debug)]
pub struct Pool {
    pub object: Object,
    pub spec: WorkerPoolSpec,
    pub status: WorkerPoolStatus,
    pub revision: Revision,
    /// Cluster, namespace and name.
    pub full_name: String,
}

impl Pool {
    pub fn new(object: Object, cluster: &str) -> Result<Self> {
        // serde's own message could quote the user data.
        let unreadable =
            |_| Error::Refusal("Its spec cannot be read: run `wakeline crds | kubectl apply -f -`.".into());
        let spec: WorkerPoolSpec = serde_json::from_value(object["spec"].clone()).map_err(unreadable)?;
        let status = serde_json::from_value(object["status"].clone()).unwrap_or_default();
        let revision = Revision::of(&spec);
        let full_name = format!("{cluster}/{}/{}", object.namespace().unwrap_or_default(), object.name());
        Ok(Self { object, spec, status, revision, full_name })
    }

    pub fn uid(&self) -> &str {
        self.object.uid()
    }

    pub fn wanted(&self) -> usize {
        if self.object.is_deleting() { 0 } else { self.spec.replicas }
    }

    /// Since when this server has been known to have no Node.
    pub fn awaits(&self, id: &str) -> Option<Timestamp> {
        self.status.awaited.iter().find(|server| server.id == id).map(|server| server.since)
    }

    /// The labels that mark a Node as this pool's.
    pub fn node_labels(&self) -> BTreeMap<String, String> {
        let labels = [(nodes::POOL, self.object.name()), (nodes::POOL_UID, self.uid())];
        labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
    }

    pub fn server_name(&self, serial: u64) -> String {
        format!("{}-{}", self.object.name(), self.code("name", serial))
    }

    pub fn token_id(&self, serial: u64) -> String {
        self.code("token", serial)
    }

    /// Of the Secret that holds the token.
    pub fn token_name(&self, serial: u64) -> String {
        format!("bootstrap-token-{}", self.token_id(serial))
    }

    /// Six letters and digits.
    fn code(&self, purpose: &str, serial: u64) -> String {
        let digest = u128::from_str_radix(&token::digest(format!("{purpose} {} {serial}", self.uid())), 16);
        base36(digest.expect("a digest is 32 hex digits"), 6)
    }

    pub fn has_finalizer(&self) -> bool {
        self.object.items("/metadata/finalizers").iter().any(|name| name == FINALIZER)
    }

    pub fn set_finalizer(&self, is_wanted: bool, reason: &str) -> Step {
        let others = self.object.items("/metadata/finalizers").iter().filter(|name| *name != FINALIZER).cloned();
        let finalizers: Vec<Value> = others.chain(is_wanted.then(|| json!(FINALIZER))).collect();
        Step::patch(&self.object, json!({"metadata": {"finalizers": finalizers}}), reason)
    }

    /// What the CRD's schema cannot check.
    pub fn check(&self) -> Result<(), Problem> {
        let taints =
            self.spec.taints.iter().map(|taint| ("taints", &taint.key, taint.value.as_deref().unwrap_or_default()));
        let labels = self.spec.labels.iter().map(|(key, value)| ("labels", key, value.as_str()));
        for (field, key, value) in labels.chain(taints) {
            let checked = key.parse::<LabelKey>().and(value.parse::<LabelValue>());
            checked.map_err(|problem| Problem::invalid(format!("In `spec.{field}`, {problem}.")))?;
            if key.starts_with(nodes::POOL) {
                return Err(Problem::invalid(format!("In `spec.{field}`, remove {key}: the pool sets it.")));
            }
        }
        for (key, value) in &self.spec.server.tags {
            let is_key = (1..=255).contains(&key.len())
                && key.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_:. ".contains(&b));
            if !is_key || value.chars().count() > 255 {
                let rule = "keys take letters, digits, spaces and `-_:.`, and keys and values up to 255 characters";
                return Err(Problem::invalid(format!("In `spec.server.tags`, {key:?} is not valid: {rule}.")));
            }
            if key.to_lowercase().starts_with(NAME_KEY) || key == "machine-uid" {
                let message = format!("In `spec.server.tags`, remove {key}: it marks a server's owner.");
                return Err(Problem::invalid(message));
            }
        }
        let is_unfit = |key: &String| key.trim().contains(char::is_control) || key.contains("PRIVATE KEY");
        if self.spec.ssh_public_keys.iter().any(is_unfit) {
            return Err(Problem::invalid("Each of `spec.sshPublicKeys` must be one public key, on one line."));
        }
        Ok(())
    }
}

/// The alphabet of host names and of bootstrap tokens.
pub fn base36(mut number: u128, digits: usize) -> String {
    let next = |_| {
        let digit = char::from_digit((number % 36) as u32, 36);
        number /= 36;
        digit
    };
    (0..digits).filter_map(next).collect()
}
