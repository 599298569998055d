//! `plugin` events: what a node's agent sees of the kubelet's plugin sockets.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::{Family, Topic};

/// The agent's component token in `sys` subjects, whose topic is the node.
pub const PLUGIN_AGENT: &str = "plugin-agent";

/// The last token of a `plugin` subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum PluginChange {
    /// It is there, answering or not: seen at the first sync, or said again so that retention keeps it.
    Listed,
    /// It is new, or answers again.
    Appeared,
    Unresponsive,
    Vanished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SocketState {
    Answering,
    Unresponsive,
    Gone,
}

/// One plugin on one node. That it answers does not prove that the kubelet has accepted it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PluginData {
    pub node: String,
    /// `CSIPlugin`, `DevicePlugin`, `DRAPlugin`, or `Unknown` for a socket that has never answered.
    pub r#type: String,
    pub name: String,
    /// False where the plugin has not said its name, so that `name` is its socket's.
    pub identified: bool,
    pub versions: Vec<String>,
    /// Where it serves. Empty means the socket itself.
    pub endpoint: String,
    /// The path of its socket, from the kubelet's root.
    pub socket: String,
    /// Changes when the socket is made anew.
    pub socket_id: String,
    pub state: SocketState,
    /// When the agent first saw it in this state.
    pub since: Timestamp,
    /// How often its socket was made anew.
    pub restarts: u32,
    /// Why it counts as unresponsive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

impl PluginData {
    pub fn topic(&self, cluster: &str) -> Topic {
        Topic::new(Family::Plugin, cluster, &[&self.node, &self.r#type, &self.name])
    }
}
