//! Creates restored objects in a cluster. It never changes one that exists.

use std::collections::HashMap;

use anyhow::{bail, ensure};
use reqwest::Method;
use serde_json::Value;
use wakeline_kubernetes::{ApiError, Catalog, Cluster};
use wakeline_schemas::{GroupKind, Object, ObjectRef, Resource};
use wakeline_settings::Settings;

use crate::PROGRAM;

pub struct Destination {
    pub cluster: Cluster,
    pub(super) catalog: Catalog,
    pub is_dry_run: bool,
    /// A cascade accepts the objects that exist already, and needs all that was deleted together.
    pub(super) is_cascade: bool,
    /// The objects of the restore that the cluster has so far.
    pub(super) present: Vec<Object>,
    /// What a dry run would have created so far.
    planned: HashMap<ObjectRef, Object>,
}

impl Destination {
    /// `origin` is the uid that the cluster must have.
    pub async fn connect(settings: &Settings, origin: Option<&str>, is_cascade: bool) -> anyhow::Result<Self> {
        let cluster = Cluster::connect(&settings.kubernetes, PROGRAM).await?;
        ensure!(
            cluster.uid().await?.zip(origin).is_none_or(|(is, was)| is == was),
            "it did not live in the cluster at {}: check the kubeconfig. To restore it there, pass --other-cluster to `restore`",
            cluster.url()
        );
        let catalog = Catalog::discover(&cluster).await?;
        let is_dry_run = settings.dry_run;
        Ok(Self { cluster, catalog, is_dry_run, is_cascade, present: Vec::new(), planned: HashMap::new() })
    }

    /// Without its namespace, if its kind has none.
    pub fn scoped(&self, object: &ObjectRef) -> ObjectRef {
        let is_namespaced = self.catalog.kind(&object.group_kind()).is_none_or(|resource| resource.namespaced);
        ObjectRef { namespace: object.namespace.clone().filter(|_| is_namespaced), ..object.clone() }
    }

    pub async fn find(&self, object: &ObjectRef) -> Result<Option<Object>, ApiError> {
        match (self.planned.get(object), self.catalog.readable(&object.group_kind())) {
            (None, None) if self.catalog.is_stale(&object.group) => {
                Err(ApiError::Unreachable(format!("the API group {} does not answer", object.group)))
            }
            (None, Some(resource)) => {
                self.cluster.find(&resource.object_path(object.namespace.as_deref(), &object.name)).await
            }
            (planned, _) => Ok(planned.cloned()),
        }
    }

    /// Where `object` can be created. The error says why it cannot.
    pub async fn resource_for(&self, object: &Object) -> anyhow::Result<Resource> {
        let kind = object.group_kind();
        let resource = match (self.catalog.served(object.api_version(), object.kind()), self.catalog.kind(&kind)) {
            (Some(resource), _) => resource,
            (None, Some(served)) => bail!(
                "the log has it as {}, but the cluster now serves it as {}. Print it without --apply, convert it, and \
                 apply it with kubectl",
                object.api_version(),
                served.api_version()
            ),
            (None, None) => bail!("the cluster does not serve {kind} in any version: apply its CRD"),
        };
        let Some(name) = object.namespace() else { return Ok(resource.clone()) };
        // An account that may not read namespaces learns the same from the creation.
        match self.find(&namespace(name)).await {
            Ok(None) => bail!(
                "its namespace is gone: run `wakeline restore ns/{name} --apply` or `kubectl create namespace {name}`"
            ),
            Ok(Some(found)) if found.is_deleting() => {
                bail!("its namespace {name} is still terminating: wait until it is gone, and restore it first")
            }
            _ => Ok(resource.clone()),
        }
    }

    /// Without strict validation, the server would silently drop a field that its schema no longer has.
    pub(super) fn with_write_options(&self, path: &str) -> String {
        let dry_run = if self.is_dry_run { "&dryRun=All" } else { "" };
        format!("{path}?fieldManager={PROGRAM}&fieldValidation=Strict{dry_run}")
    }

    /// Gives notes on how the object that the server made differs from the manifest.
    pub async fn create(&mut self, resource: &Resource, mut manifest: Value) -> anyhow::Result<Vec<String>> {
        let reference = Object::from(manifest.clone()).reference();
        let path = self.with_write_options(&resource.path(reference.namespace.as_deref()));
        // The server cannot try anything in a namespace that a dry run has not made.
        let is_untried = reference.namespace.as_ref().is_some_and(|name| self.planned.contains_key(&namespace(name)));
        let mut given_up = Vec::new();
        let created: Object = loop {
            if is_untried {
                break manifest.into();
            }
            match self.cluster.write(Method::POST, &path, &manifest).await {
                Ok(created) => break created.into(),
                Err(ApiError::Status { code: 409, .. }) => bail!("another of its name has just been created"),
                Err(error) => given_up.push(give_up_allocation(&mut manifest, &error).ok_or(error)?),
            }
        };
        let note = |(pointer, old): (String, Value)| {
            let shown = |value: &Value| value.to_string().replace('"', "");
            let field = pointer.rsplit('/').next().unwrap_or_default();
            let new =
                created.pointer(&pointer).filter(|_| !self.is_dry_run).map_or_else(|| "another".to_owned(), shown);
            format!("Its old {field} {} is taken or out of range, so it gets {new}.", shown(&old))
        };
        let notes = given_up.into_iter().map(note).collect();
        if self.is_dry_run {
            self.planned.insert(reference, created.clone());
        }
        self.present.push(created);
        Ok(notes)
    }
}

fn namespace(name: &str) -> ObjectRef {
    GroupKind::new("", "Namespace").named(None, name)
}

pub fn still_terminating(object: &Object) -> String {
    let finalizers: Vec<&str> = object.items("/metadata/finalizers").iter().filter_map(Value::as_str).collect();
    let held = if finalizers.is_empty() { String::new() } else { format!(", held by {}", finalizers.join(", ")) };
    format!("it is still terminating{held}: run this again when it is gone")
}

fn is_service(manifest: &Value) -> bool {
    manifest["apiVersion"] == "v1" && manifest["kind"] == "Service"
}

/// The address that a Service asks for.
pub fn cluster_ip(manifest: &Value) -> Option<&str> {
    manifest["spec"]["clusterIP"].as_str().filter(|address| is_service(manifest) && !["None", ""].contains(address))
}

/// Removes from a Service the address or port that the server could not allocate, and gives its pointer and value.
fn give_up_allocation(manifest: &mut Value, error: &ApiError) -> Option<(String, Value)> {
    let ApiError::Status { code, message, details } = error else { return None };
    let refuses_port = |index: &usize| details.is_invalid(&format!("spec.ports[{index}].nodePort"));
    let ports = manifest["spec"]["ports"].as_array().map_or(0, Vec::len);
    let (parent, field) = match (0..ports).find(refuses_port) {
        _ if !is_service(manifest) => return None,
        Some(index) => (format!("/spec/ports/{index}"), "nodePort"),
        // The server reports this one as an internal error, whose cause names no field.
        None if *code == 500 && message.contains("HealthCheck NodePort") => ("/spec".to_owned(), "healthCheckNodePort"),
        None if details.is_invalid("spec.clusterIPs") => ("/spec".to_owned(), "clusterIP"),
        None => return None,
    };
    let fields = manifest.pointer_mut(&parent)?.as_object_mut()?;
    if field == "clusterIP" {
        fields.remove("clusterIPs");
    }
    Some((format!("{parent}/{field}"), fields.remove(field)?))
}
