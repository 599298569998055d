//! Reads Nodes: which server each is, whether it is Ready, and the marks that a pool puts on it.

use wakeline_sdk::prelude::*;

/// A label with the pool's name, and an annotation with its uid once the Node has had the spec's labels and taints.
pub const POOL: &str = "wakeline.io/worker-pool";
pub const POOL_UID: &str = "wakeline.io/worker-pool-uid";
/// On a Node that a pool is draining: whether it had been cordoned before.
pub const DRAINING: &str = "wakeline.io/draining";
/// On a drained Node: the id of its server, from just before Nova is asked to delete that.
pub const DELETING: &str = "wakeline.io/deleting-server";

pub fn kind() -> GroupKind {
    GroupKind::new("", "Node")
}

/// The region, which may be empty, and the server's id.
pub fn provider(node: &Object) -> Option<(&str, &str)> {
    node.text("/spec/providerID")?.strip_prefix("openstack://")?.split_once('/').filter(|(_, id)| !id.is_empty())
}

pub fn server_of<'a>(node: &'a Object, region: &str) -> Option<&'a str> {
    provider(node).filter(|(named, _)| named.is_empty() || *named == region).map(|(_, id)| id)
}

pub fn by_server() -> Index {
    let values = |node: &Object| provider(node).map(|(_, id)| id.to_owned()).into_iter().collect();
    Index { name: "nodes by server", sources: vec![kind().into()], values }
}

pub fn is_ready(node: &Object) -> bool {
    let conditions = node.items("/status/conditions");
    conditions.iter().any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}
