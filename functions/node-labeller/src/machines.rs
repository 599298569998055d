//! Cluster API's Machines and MachinePools, in v1beta1 and v1beta2, and the objects that they refer to.

use wakeline_sdk::prelude::*;

use crate::spot::{self, Spot};

const GROUP: &str = "cluster.x-k8s.io";
/// Nearly every provider's. An object of another group is read from the API server when its Machine is looked at.
const INFRASTRUCTURE_GROUP: &str = "infrastructure.cluster.x-k8s.io";
const PAUSED: &str = "cluster.x-k8s.io/paused";

/// A Machine or a MachinePool.
pub struct Machine(pub Object);

fn kind(name: &str) -> GroupKind {
    GroupKind::new(GROUP, name)
}

pub fn triggers(workload_clusters: bool) -> Vec<Trigger> {
    // Only a Machine leads a sweep to a Node of another cluster, and only its status tells that such a Node has come.
    let machines = ["Machine", "MachinePool"].map(|name| Trigger::on(kind(name)).and(Change::Deleted));
    let machines = machines
        .map(|machines| if workload_clusters { machines.and(Change::StatusUpdated) } else { machines.swept(false) });
    let infrastructure = Trigger::on(Source::Group(INFRASTRUCTURE_GROUP.to_owned())).and(Change::StatusUpdated);
    let others =
        [Trigger::on(kind("Cluster")).and(Change::Deleted), infrastructure].map(|trigger| trigger.swept(false));
    machines.into_iter().chain(others).map(Trigger::optional).collect()
}

/// Finds a Machine by each of its providerIDs, by its infrastructure object and by its Cluster.
fn index() -> Index {
    let values = |object: &Object| {
        let machine = Machine(object.clone());
        let related =
            [machine.infrastructure().ok(), machine.cluster()].into_iter().flatten().map(|related| related.key());
        machine.provider_ids().iter().map(|id| format!("id {id}")).chain(related).collect()
    };
    Index { name: "hosts", sources: vec![kind("Machine").into(), kind("MachinePool").into()], values }
}

pub async fn of_provider_id(id: &str, view: &View) -> Result<Vec<Machine>> {
    Ok(view.find(&index(), &format!("id {id}")).await?.into_iter().map(Machine).collect())
}

/// The Machines that a change of this Machine, MachinePool, Cluster or infrastructure object affects.
pub async fn affected_by(object: &Object, view: &View) -> Result<Vec<Machine>> {
    if [kind("Machine"), kind("MachinePool")].contains(&object.group_kind()) {
        return Ok(vec![Machine(object.clone())]);
    }
    Ok(view.find(&index(), &object.reference().key()).await?.into_iter().map(Machine).collect())
}

impl Machine {
    /// As the log last has it, unless it is deleted or being deleted.
    pub async fn current(&self, view: &View) -> Result<Option<Self>> {
        let last = view.last_event(&self.0.reference()).await?;
        Ok(last.as_ref().and_then(Event::present_object).filter(|object| !object.is_deleting()).cloned().map(Self))
    }

    pub fn provider_ids(&self) -> Vec<String> {
        let listed = self.0.items("/spec/providerIDList").iter().filter_map(Value::as_str);
        listed.chain(self.0.text("/spec/providerID")).map(str::to_owned).collect()
    }

    /// A hint only: it is set once, and stays when that Node has gone.
    pub fn node_name(&self) -> Option<&str> {
        self.0.text("/status/nodeRef/name")
    }

    pub fn kubeconfig(&self) -> Option<ObjectRef> {
        let name = format!("{}-kubeconfig", self.cluster()?.name);
        Some(GroupKind::new("", "Secret").named(self.0.namespace(), &name))
    }

    fn cluster(&self) -> Option<ObjectRef> {
        Some(kind("Cluster").named(self.0.namespace(), self.0.text("/spec/clusterName")?))
    }

    /// Always in the Machine's namespace, as Cluster API demands, whatever a v1beta1 reference says.
    fn infrastructure(&self) -> Result<ObjectRef, &'static str> {
        let paths = ["/spec/infrastructureRef", "/spec/template/spec/infrastructureRef"];
        let reference = paths.iter().find_map(|path| self.0.pointer(path)).unwrap_or(&Value::Null);
        let field = |name: &str| reference[name].as_str().filter(|text| !text.is_empty());
        let kind = field("kind").and_then(|kind| match (field("apiGroup"), field("apiVersion")) {
            (Some(group), _) => Some(GroupKind::new(group, kind)),
            (None, version) => Some(GroupKind::of(version?, kind)),
        });
        let found = kind.filter(|kind| !kind.group.is_empty()).zip(field("name"));
        let problem = "Its infrastructureRef lacks a group, a kind or a name, so its Node is left as it is.";
        found.map(|(kind, name)| kind.named(self.0.namespace(), name)).ok_or(problem)
    }

    /// Whether its Nodes are interruptible. A malformed value is refused in `plan`.
    pub async fn spot(&self, view: &View, plan: &mut Plan) -> Result<Spot> {
        if self.0.is_deleting() {
            return Ok(Spot::Unknown);
        }
        let Ok(reference) = self.infrastructure().map_err(|problem| plan.refuse(&self.0, problem)) else {
            return Ok(Spot::Unknown);
        };
        let is_logged = reference.group == INFRASTRUCTURE_GROUP;
        let found = if is_logged { view.get(&reference).await? } else { view.live_get(&reference).await? };
        let Some(object) = found else { return Ok(Spot::Unknown) };
        Ok(spot::of_infrastructure(&object).map_err(|problem| plan.refuse(&object, problem)).unwrap_or(Spot::Unknown))
    }

    /// The name of the Machine or its Cluster, if that is paused. The annotation counts with any value.
    pub async fn paused_by(&self, view: &View) -> Result<Option<String>> {
        let cluster = match self.cluster() {
            Some(cluster) => view.get(&cluster).await?,
            None => None,
        };
        let is_paused = |object: &&Object| object.annotation(PAUSED).is_some() || object["spec"]["paused"] == true;
        Ok([&self.0].into_iter().chain(&cluster).find(is_paused).map(|object| object.reference().to_string()))
    }
}
