//! Live reads and guarded writes on one API server.

use std::{sync::Arc, time::Duration};

use http::Method;
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};
use wakeline_bus::{
    cluster::{ApiError, Catalog, Cluster, KubeconfigError},
    settings::KubernetesSettings,
};
use wakeline_schemas::{Action, GroupKind, Object, Resource, crds, text::url_part};

use crate::{Error, LiveRead, Result, Step};

const CATALOG_KEPT_FOR: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Applied,
    /// The object is not as the decision saw it.
    Conflict,
}

pub struct Api {
    pub cluster: Cluster,
    pub manager: String,
    catalog: Mutex<Option<(Instant, Arc<Catalog>)>>,
}

impl Api {
    pub fn new(cluster: Cluster, manager: &str) -> Self {
        Self { cluster, manager: manager.to_owned(), catalog: Mutex::default() }
    }

    /// Starts to read the catalog at once, since a function that is scaled to zero starts for every burst.
    pub async fn connect(settings: &KubernetesSettings, function: &str) -> Result<Arc<Self>, KubeconfigError> {
        let manager = format!("wakeline-{function}");
        let api = Arc::new(Self::new(Cluster::connect(settings, &manager).await?, &manager));
        let early = api.clone();
        tokio::spawn(async move { early.catalog(None).await.ok() });
        Ok(api)
    }

    /// A kind that the catalog lacks is looked for again, since its CRD may be new.
    pub async fn catalog(&self, with: Option<&GroupKind>) -> Result<Arc<Catalog>> {
        let asked = Instant::now();
        let catalog = self.catalog_since(asked.checked_sub(CATALOG_KEPT_FOR)).await?;
        if with.is_some_and(|kind| catalog.kind(kind).is_none()) {
            self.catalog_since(Some(asked)).await
        } else {
            Ok(catalog)
        }
    }

    async fn catalog_since(&self, oldest: Option<Instant>) -> Result<Arc<Catalog>> {
        let mut held = self.catalog.lock().await;
        if let Some((_, catalog)) = held.as_ref().filter(|(read_at, _)| Some(*read_at) >= oldest) {
            return Ok(catalog.clone());
        }
        let (now, mut catalog) =
            (Instant::now(), held.as_ref().map(|(_, held)| Catalog::clone(held)).unwrap_or_default());
        catalog.refresh(&self.cluster).await?;
        Ok(held.insert((now, Arc::new(catalog))).1.clone())
    }

    pub async fn read(&self, read: &LiveRead) -> Result<Vec<Object>> {
        let catalog = self.catalog(Some(&read.kind)).await?;
        let Some(resource) = catalog.kind(&read.kind) else { return Ok(Vec::new()) };
        let namespace = read.namespace.as_deref();
        let found = match &read.name {
            Some(name) => self.get(resource, namespace, name).await.map(Vec::from_iter),
            None => self.list(resource, read).await,
        };
        self.doubt_catalog_after(found).await
    }

    /// A 404 may mean that a CRD or one of its versions has gone, which the next attempt should know.
    async fn doubt_catalog_after<T>(&self, result: Result<T, ApiError>) -> Result<T> {
        if result.as_ref().is_err_and(|error| error.code() == Some(404)) {
            self.catalog_since(Some(Instant::now())).await?;
        }
        Ok(result?)
    }

    async fn list(&self, resource: &Resource, read: &LiveRead) -> Result<Vec<Object>, ApiError> {
        let node = read.node.as_ref().map(|node| format!("&fieldSelector=spec.nodeName%3D{}", url_part(node)));
        let query = format!("labelSelector={}{}", url_part(&read.selector.to_string()), node.unwrap_or_default());
        // In one request: the answer is held whole either way.
        let mut list: Value =
            self.cluster.get(&format!("{}?{query}", resource.path(read.namespace.as_deref()))).await?;
        let items = list["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
        Ok(items.into_iter().map(|item| tidy(item, resource)).collect())
    }

    async fn get(&self, resource: &Resource, namespace: Option<&str>, name: &str) -> Result<Option<Object>, ApiError> {
        // Such a name would turn the path into that of a list or another object.
        if matches!(name, "" | "." | "..") || name.contains(['/', '%']) {
            return Ok(None);
        }
        match self.cluster.get(&resource.object_path(namespace, name)).await {
            Ok(object) => Ok(Some(tidy(object, resource))),
            // A 404 that does not name the object is about the resource, or comes from a proxy: not proof of absence.
            Err(ApiError::Status { code: 404, message }) if message.ends_with("\" not found") => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Also gives the object as it is afterwards.
    pub async fn write(&self, step: &Step) -> Result<(Written, Option<Object>)> {
        let shape = match (&step.action, &step.seen) {
            (Action::Create { object }, _) | (_, Some(object)) => object,
            _ => return Err(Error::Failure("this is not a write to Kubernetes".to_owned())),
        };
        let catalog = self.catalog(Some(&shape.group_kind())).await?;
        let Some(resource) = catalog.served(shape.api_version(), shape.kind()) else {
            self.catalog_since(Some(Instant::now())).await?;
            let missing = format!("the cluster does not serve {} {}", shape.api_version(), shape.kind());
            return Err(match shape.group_kind().group.as_str() {
                crds::GROUP => Error::Outage(format!("{missing}: run `wakeline crds | kubectl apply -f -`")),
                _ => Error::Failure(missing),
            });
        };
        let (method, path, mut body) = self.request(&step.action, shape, resource);
        step.secret.iter().for_each(|secret| json_patch::merge(&mut body, secret.expose()));

        match self.cluster.write(method.clone(), &path, &body).await {
            Ok(_) if method == Method::DELETE || step.action == Action::Evict => Ok((Written::Applied, None)),
            Err(ApiError::Status { code: 429, message })
                if step.action == Action::Evict && message.contains("disruption budget") =>
            {
                Err(Error::Refusal("A disruption budget does not allow the eviction yet.".to_owned()))
            }
            Ok(object) => Ok((Written::Applied, Some(tidy(object, resource)))),
            Err(ApiError::Status { code: 409, .. }) if step.may_exist => Ok((Written::Applied, None)),
            Err(error @ ApiError::Status { code, .. }) if code == 409 || (code == 404 && step.seen.is_some()) => {
                let current = self.get(resource, shape.namespace(), shape.name()).await;
                let current = self.doubt_catalog_after(current).await?;
                // Deciding again on an object that has not changed would only repeat this for ever.
                let version =
                    |object: &Option<Object>| object.as_ref().map(|object| object.resource_version().to_owned());
                if version(&current) == version(&step.seen) {
                    Err(error.into())
                } else {
                    Ok((Written::Conflict, current))
                }
            }
            // A refusal may quote the value that it refuses.
            Err(ApiError::Status { code: code @ (400 | 403 | 422), .. }) if step.secret.is_some() => {
                Err(ApiError::Status { code, message: "its message is withheld, as the write held a secret".into() }
                    .into())
            }
            Err(error) => Err(error.into()),
        }
    }

    fn request(&self, action: &Action, object: &Object, resource: &Resource) -> (Method, String, Value) {
        // Strict, because the server would otherwise drop a field that a CRD lacks and answer 200.
        let options = format!("fieldManager={}&fieldValidation=Strict", url_part(&self.manager));
        let path = resource.object_path(object.namespace(), object.name());
        match action {
            Action::Patch { patch, subresource } => {
                let mut patch = patch.clone();
                json_patch::merge(&mut patch, &json!({"metadata": {"resourceVersion": object.resource_version()}}));
                let subresource = subresource.as_ref().map(|name| format!("/{}", url_part(name))).unwrap_or_default();
                (Method::PATCH, format!("{path}{subresource}?{options}"), patch)
            }
            Action::Delete { propagation } => {
                let preconditions = json!({"uid": object.uid(), "resourceVersion": object.resource_version()});
                (Method::DELETE, path, json!({"propagationPolicy": propagation, "preconditions": preconditions}))
            }
            Action::Evict => {
                let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction",
                    "metadata": {"name": object.name(), "namespace": object.namespace()},
                    "deleteOptions": {"preconditions": {"uid": object.uid()}}});
                (Method::POST, format!("{path}/eviction"), eviction)
            }
            Action::Create { .. } | Action::External { .. } => {
                (Method::POST, format!("{}?{options}", resource.path(object.namespace())), Value::clone(object))
            }
        }
    }
}

/// The same shape as in the log.
fn tidy(mut object: Value, resource: &Resource) -> Object {
    let shape =
        json!({"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": {"managedFields": null}});
    json_patch::merge(&mut object, &shape);
    if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
        annotations.remove(Object::LAST_APPLIED);
    }
    object.into()
}
