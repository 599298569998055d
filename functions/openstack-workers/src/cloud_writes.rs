//! The writes to OpenStack: how a plan names each, and the requests that make it.

use wakeline_sdk::{
    Effect, WriteError,
    openstack::{Cloud, CloudError, Method, Service, member},
    prelude::*,
    schemas::cloud_reference,
};

use crate::inventory::Inventory;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Server,
    Port,
    FloatingIp,
}

impl Resource {
    fn name(self) -> &'static str {
        ["server", "port", "floatingip"][self as usize]
    }

    fn service(self) -> Service {
        if matches!(self, Self::Server) { Service::Compute } else { Service::Network }
    }

    fn collection(self) -> String {
        format!("{}s", self.name())
    }
}

/// It has no `Debug`, since the user data holds a token.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CloudWrite {
    Create {
        resource: Resource,
        fields: Value,
    },
    /// With a port to make for it first, where Nova cannot choose the subnet itself.
    Boot {
        server: Value,
        port: Option<Value>,
        user_data: String,
    },
    Delete {
        resource: Resource,
        id: String,
    },
    /// Lays these fields over a server's metadata, or over another resource's own.
    Adopt {
        resource: Resource,
        id: String,
        fields: Value,
    },
}

pub fn deletion(project: &str, resource: Resource, id: &str, reason: impl Into<String>) -> Step {
    CloudWrite::Delete { resource, id: id.to_owned() }.into_step(project, id, reason)
}

impl Inventory {
    pub fn delete(&self, resource: Resource, item: &Value, reason: impl Into<String>) -> Step {
        deletion(&self.project, resource, item["id"].as_str().unwrap_or_default(), reason)
    }

    pub fn adopt(&self, resource: Resource, item: &Value, fields: Value, reason: impl Into<String>) -> Step {
        let id = item["id"].as_str().unwrap_or_default();
        CloudWrite::Adopt { resource, id: id.to_owned(), fields }.into_step(&self.project, id, reason)
    }
}

impl Effect for CloudWrite {
    fn describe(&self) -> (String, Value) {
        let (verb, details) = match self {
            Self::Create { fields, .. } => ("create", fields.clone()),
            Self::Boot { server, port, .. } => {
                let mut shown = server.clone();
                // The values of `spec.server.tags` may be redacted on the bus.
                shown["metadata"] =
                    server["metadata"].as_object().into_iter().flat_map(|table| table.keys().cloned()).collect();
                port.iter().for_each(|port| shown["networks"][0] = port.clone());
                ("create", shown)
            }
            Self::Delete { id, .. } => ("delete", json!({"id": id})),
            Self::Adopt { fields, .. } => ("adopt", fields.clone()),
        };
        (format!("{verb}-{}", self.resource().name()), details)
    }
}

impl CloudWrite {
    fn resource(&self) -> Resource {
        match self {
            Self::Boot { .. } => Resource::Server,
            Self::Create { resource, .. } | Self::Delete { resource, .. } | Self::Adopt { resource, .. } => *resource,
        }
    }

    /// A resource that is yet to be created has its server's name for an `id`.
    pub fn into_step(self, project: &str, id: &str, reason: impl Into<String>) -> Step {
        Step::external(cloud_reference(self.resource().name(), project, id), self, reason)
    }

    pub async fn apply(self, cloud: &Cloud) -> Result<(), WriteError> {
        let resource = self.resource();
        let path = |id: &str| member(&resource.collection(), id);
        let (method, path, body) = match self {
            Self::Create { fields, .. } => return create(cloud, resource, fields).await.map(drop),
            Self::Boot { mut server, port, user_data } => {
                // Never a port from an earlier attempt: if that one is still under way, the loser would unbind it.
                if let Some(port) = port {
                    server["networks"][0] = json!({"port": create(cloud, Resource::Port, port).await?});
                }
                server["user_data"] = user_data.into();
                return create(cloud, resource, server).await.map(drop);
            }
            Self::Delete { id, .. } => (Method::DELETE, path(&id), None),
            Self::Adopt { resource: Resource::Server, id, fields } => {
                (Method::POST, format!("{}/metadata", path(&id)), Some(json!({"metadata": fields})))
            }
            Self::Adopt { id, fields, .. } => (Method::PUT, path(&id), Some(json!({resource.name(): fields}))),
        };
        let answer = cloud.call(resource.service(), method, &path, body.as_ref()).await;
        if answer.as_ref().is_err_and(CloudError::is_absence) { Ok(()) } else { Ok(answer.map(drop)?) }
    }
}

/// Gives the new id. A creation that is turned down is a setback of the pool, with its backoff, and not a dead letter.
async fn create(cloud: &Cloud, resource: Resource, fields: Value) -> Result<Value, WriteError> {
    let mut body = json!({resource.name(): fields});
    if let Some(hints) = body[resource.name()].as_object_mut().and_then(|fields| fields.remove("os:scheduler_hints")) {
        body["os:scheduler_hints"] = hints;
    }
    match cloud.call(resource.service(), Method::POST, &resource.collection(), Some(&body)).await {
        Err(error) if !error.is_outage() => {
            Err(WriteError { error: Error::Refusal(format!("{error}.")), code: Some(error.reason().to_owned()) })
        }
        answer => Ok(answer?[resource.name()]["id"].take()),
    }
}
