//! Live reads and guarded writes on one API server.

use std::{sync::Arc, time::Duration};

use http::Method;
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};
use wakeline_bus::cluster::{ApiError, Catalog, Cluster};
use wakeline_schemas::{Action, Object, Resource, text::url_part};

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
    manager: String,
    catalog: Mutex<Option<(Instant, Arc<Catalog>)>>,
}

impl Api {
    pub fn new(cluster: Cluster, manager: &str) -> Self {
        Self { cluster, manager: manager.to_owned(), catalog: Mutex::default() }
    }

    pub async fn catalog(&self) -> Result<Arc<Catalog>> {
        self.catalog_since(Instant::now().checked_sub(CATALOG_KEPT_FOR)).await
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

    /// What is not in the catalog is looked for again, since its CRD may be new.
    async fn resource(&self, find: impl Fn(&Catalog) -> Option<&Resource>) -> Result<Option<Resource>> {
        let asked = Instant::now();
        match find(&*self.catalog().await?) {
            Some(resource) => Ok(Some(resource.clone())),
            None => Ok(find(&*self.catalog_since(Some(asked)).await?).cloned()),
        }
    }

    pub async fn read(&self, read: &LiveRead) -> Result<Vec<Object>> {
        let Some(resource) = self.resource(|catalog| catalog.kind(&read.kind)).await? else { return Ok(Vec::new()) };
        let namespace = read.namespace.as_deref();
        if let Some(name) = &read.name {
            return Ok(self.get(&resource, namespace, name).await?.into_iter().collect());
        }
        let (selector, mut token, mut objects) = (read.selector.to_string(), String::new(), Vec::new());
        loop {
            let query = format!("limit=250&labelSelector={}&continue={}", url_part(&selector), url_part(&token));
            let mut page: Value = self.cluster.get(&format!("{}?{query}", resource.path(namespace))).await?;
            let items = page["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
            objects.extend(items.into_iter().map(|item| tidy(item, &resource)));
            token = page["metadata"]["continue"].as_str().unwrap_or_default().to_owned();
            if token.is_empty() {
                return Ok(objects);
            }
        }
    }

    async fn get(&self, resource: &Resource, namespace: Option<&str>, name: &str) -> Result<Option<Object>> {
        // Such a name would turn the path into that of a list or another object.
        if matches!(name, "" | "." | "..") || name.contains(['/', '%']) {
            return Ok(None);
        }
        match self.cluster.get(&resource.object_path(namespace, name)).await {
            Ok(object) => Ok(Some(tidy(object, resource))),
            // A 404 that does not name the object is about the resource, or comes from a proxy: not proof of absence.
            Err(ApiError::Status { code: 404, message }) if message.ends_with("\" not found") => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Also gives the object as it is afterwards.
    pub async fn write(&self, step: &Step) -> Result<(Written, Option<Object>)> {
        let shape = match (&step.action, &step.seen) {
            (Action::Create { object }, _) | (_, Some(object)) => object,
            _ => return Err(Error::Failure("this is not a write to Kubernetes".to_owned())),
        };
        let resource = self.resource(|catalog| catalog.served(shape.api_version(), shape.kind())).await?;
        let missing =
            || format!("the cluster does not serve {} {}: is its CRD installed?", shape.api_version(), shape.kind());
        let resource = resource.ok_or_else(|| Error::Failure(missing()))?;
        let (method, path, mut body) = self.request(&step.action, shape, &resource);
        step.secret.iter().for_each(|secret| json_patch::merge(&mut body, secret.expose()));

        match self.cluster.write(method.clone(), &path, &body).await {
            Ok(_) if method == Method::DELETE => Ok((Written::Applied, None)),
            Ok(object) => Ok((Written::Applied, Some(tidy(object, &resource)))),
            Err(ApiError::Status { code, .. }) if code == 409 || (code == 404 && method != Method::POST) => {
                Ok((Written::Conflict, self.get(&resource, shape.namespace(), shape.name()).await?))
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
    object.into()
}
