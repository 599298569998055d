//! One server of a pool, with its Nodes.

use std::time::Duration;

use wakeline_sdk::{openstack::Complaint, prelude::*};

use crate::pool::{REVISION_KEY, SERIAL_KEY};

#[derive(Clone, Debug)]
pub struct Worker {
    pub id: String,
    pub name: String,
    pub serial: u64,
    pub revision: String,
    pub state: State,
    /// By the cloud's clock.
    pub age: Duration,
    /// How long the pool has known it to have no Node.
    pub awaited_for: Duration,
    /// One, once it has joined.
    pub nodes: Vec<Object>,
    /// As Nova has it.
    pub server: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Building,
    /// Running, or stopped by someone, which is left to them.
    Built,
    Failed(Complaint),
    Deleting,
}

impl Worker {
    pub fn new(server: Value, now: Timestamp) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let state = match server["status"].as_str().unwrap_or_default() {
            _ if server["OS-EXT-STS:task_state"] == "deleting" => State::Deleting,
            "DELETED" => State::Deleting,
            "BUILD" => State::Building,
            "ERROR" => State::Failed(Complaint::of(&text(&server["fault"]["message"]))),
            _ => State::Built,
        };
        let created = text(&server["created"]).parse().unwrap_or(now);
        Self {
            id: text(&server["id"]),
            name: text(&server["name"]),
            serial: text(&server["metadata"][SERIAL_KEY]).parse().unwrap_or_default(),
            revision: text(&server["metadata"][REVISION_KEY]),
            state,
            age: created.duration_until(now).try_into().unwrap_or_default(),
            awaited_for: Duration::ZERO,
            nodes: Vec::new(),
            server,
        }
    }

    pub fn has_joined(&self) -> bool {
        !self.nodes.is_empty()
    }

    pub fn is_ready(&self) -> bool {
        self.state == State::Built && self.nodes.iter().any(crate::nodes::is_ready)
    }

    pub fn is_draining(&self) -> bool {
        self.nodes.iter().any(|node| node.annotation(crate::nodes::DRAINING).is_some())
    }
}
