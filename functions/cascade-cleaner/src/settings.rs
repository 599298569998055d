//! `[functions.cascade-cleaner]`

use smart_default::SmartDefault;
use wakeline_sdk::{prelude::*, workloads};

use crate::guards::namespace_kind;

pub const NAME: &str = "cascade-cleaner";
/// The annotation with which a workload turns inference on or off for itself.
pub const CASCADE: &str = "wakeline.io/cascade";

/// Deletes what a deleted object leaves behind.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct CascadeCleaner {
    /// Where dependents of workloads are inferred. Elsewhere a workload asks for it with `wakeline.io/cascade: "true"`.
    #[schemars(example = ["shop"])]
    pub(crate) namespaces: Vec<NamespacePattern>,
    /// The labels that such a namespace must have. Without `namespaces`, it chooses among all.
    #[schemars(example = &"cleanup=true")]
    pub(crate) namespace_selector: Option<Selector>,
    /// Delete only in `namespaces`, whatever an annotation asks. The Helm chart turns this on by default.
    pub(crate) confined: bool,
    /// How long after a deletion the owner may come back. At most 30 minutes.
    #[default(Period::from_secs(30))]
    pub(crate) grace: Period,
    /// `jobs`, `replicationcontrollers` or both: the kinds whose Pods the raw API leaves behind.
    #[schemars(example = ["jobs"])]
    pub(crate) orphaned_pods: Vec<OrphaningKind>,
    /// The kinds on which `wakeline.io/delete-with` is looked for.
    #[schemars(example = ["certificates.cert-manager.io"])]
    #[default(["services", "configmaps", "ingresses.networking.k8s.io"].into_iter().flat_map(str::parse).collect())]
    pub(crate) dependents: Vec<ResourceName>,
    /// The kinds that can be owners, besides workloads and `dependents`. By default all that the bridge watches.
    #[schemars(example = ["rollouts.argoproj.io"])]
    pub(crate) owners: Option<Vec<ResourceName>>,
    /// Infer load balancers too, be they Services or Ingresses. Their address is then lost.
    pub(crate) load_balancers: bool,
    /// Infer what a deployment tool owns too.
    pub(crate) managed_objects: bool,
    /// Go on where the log cannot tell whether the owner was deleted with `--cascade=orphan`.
    pub(crate) unknown_policy: bool,
    /// Nothing is deleted in these, nor in any whose name begins with `kube-`.
    #[schemars(example = ["platform"])]
    pub(crate) protected_namespaces: Vec<NamespacePattern>,
    /// How many objects all replicas together may delete in what time.
    #[default(Rate::new(50, 600))]
    pub(crate) deletion_budget: Rate,
}

impl CascadeCleaner {
    /// Whether the running cleaner infers this object's dependents.
    pub async fn infers_for(&self, owner: &Object, view: &View) -> Result<bool> {
        Ok(asks_for_inference(
            owner,
            workloads::is_workload(&owner.group_kind()) && self.chooses(owner.namespace(), view).await?,
        ))
    }

    /// The only namespaces in which it deletes. Empty if there is no such limit.
    pub(crate) fn confinement(&self) -> &[NamespacePattern] {
        if self.confined { &self.namespaces } else { &[] }
    }

    /// The empty selector chooses none, so that a value left blank does not turn the cleaner on everywhere.
    pub(crate) fn selector(&self) -> Option<&Selector> {
        self.namespace_selector.as_ref().filter(|selector| !selector.is_empty())
    }

    pub(crate) async fn chooses(&self, namespace: Option<&str>, view: &View) -> Result<bool> {
        let name = namespace.unwrap_or_default();
        let is_listed = self.namespaces.iter().any(|pattern| pattern.matches(name));
        let Some(selector) = self.selector().filter(|_| is_listed || self.namespaces.is_empty()) else {
            return Ok(is_listed);
        };
        let namespace = view.get(&namespace_kind().named(None, name)).await?;
        Ok(namespace.is_some_and(|namespace| selector.matches(&namespace["metadata"]["labels"])))
    }
}

/// The workload's own annotation comes before whether its namespace is chosen.
pub(crate) fn asks_for_inference(owner: &Object, is_chosen: bool) -> bool {
    let asks = owner.annotation(CASCADE).map(|value| value.eq_ignore_ascii_case("true"));
    workloads::is_workload(&owner.group_kind()) && asks.unwrap_or(is_chosen)
}

/// Only these two orphan their Pods by default. For any other kind, someone asked for it.
pub(crate) struct OrphaningKind(pub GroupKind);
wakeline_sdk::text_setting!(OrphaningKind, "`jobs` or `replicationcontrollers`");

impl std::str::FromStr for OrphaningKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<ResourceName>()?.parts() {
            ("job" | "jobs", None | Some("batch" | "v1.batch")) => Ok(Self(GroupKind::new("batch", "Job"))),
            ("rc" | "replicationcontroller" | "replicationcontrollers", None) => {
                Ok(Self(GroupKind::new("", "ReplicationController")))
            }
            _ => Err(format!("{text:?} leaves Pods only when asked to: use `jobs` or `replicationcontrollers`")),
        }
    }
}
