//! The setting `gates`: removes a taint that keeps Pods off a Node, once the Node's plugins are registered.

use wakeline_sdk::{prelude::*, settings::labels::LabelKey};

/// Removes a taint from each Node on which the required plugins are `Registered`. It never puts one back.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Gate {
    /// The key of the taint, which Nodes register with.
    taint: LabelKey,
    /// The plugins, as `spec.plugin` names them.
    requires: Vec<String>,
    /// By default every Node.
    selector: Option<Selector>,
}

impl Gate {
    pub fn validate(&self) -> Result<(), String> {
        if self.requires.is_empty() {
            return Err(format!("the gate {} would open at once: name its plugins in `requires`", &*self.taint));
        }
        if self.taint.starts_with("node.kubernetes.io/") {
            return Err(format!("the taint {} is Kubernetes' own: give the gate one of yours", &*self.taint));
        }
        Ok(())
    }
}

pub fn removal(gates: &[Gate], node: &Object, registered: &[&str]) -> Option<Step> {
    let applies =
        |gate: &&Gate| gate.selector.as_ref().is_none_or(|selector| selector.matches(&node["metadata"]["labels"]));
    // Where several gates name one taint, the plugins of all are required.
    let is_removable = |taint: &&Value| {
        let mut of_taint = gates.iter().filter(applies).filter(|gate| taint["key"] == *gate.taint).peekable();
        of_taint.peek().is_some()
            && of_taint.flat_map(|gate| &gate.requires).all(|plugin| registered.contains(&plugin.as_str()))
    };
    let (removed, kept): (Vec<&Value>, Vec<&Value>) = node.items("/spec/taints").iter().partition(is_removable);
    let keys: Vec<&str> = removed.iter().filter_map(|taint| taint["key"].as_str()).collect();
    let reason = format!("Removes the taint {}: the plugins that it waits for are registered.", keys.join(", "));
    (!removed.is_empty()).then(|| Step::patch(node, json!({"spec": {"taints": kept}}), reason))
}
