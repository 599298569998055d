//! Live reads and guarded writes on one API server.

use std::{sync::Arc, time::Duration};

use http::Method;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::{sync::Mutex, time::Instant};
use wakeline_kubernetes::{ApiError, Catalog, Cluster, KubeconfigError, escape_reserved_key, parse};
use wakeline_schemas::{Action, GroupKind, Object, Resource, Step, crds, escaping::url_part};
use wakeline_settings::KubernetesSettings;

use crate::{Error, LiveRead, Result, view::Detail};

const CATALOG_KEPT_FOR: Duration = Duration::from_secs(30);

#[derive(PartialEq, Eq)]
pub enum Written {
    Applied,
    /// The object is not as the decision saw it.
    Conflict,
    /// The API server turned the request down. Its message may quote secrets.
    Rejected {
        code: u16,
        message: String,
    },
}

/// Both fields must be there, so that an answer that is no list is not taken for an empty one.
#[derive(Deserialize)]
struct Page<'a> {
    metadata: Value,
    #[serde(borrow, deserialize_with = "Option::deserialize")]
    items: Option<Vec<&'a RawValue>>,
}

pub struct Api {
    pub cluster: Cluster,
    pub manager: String,
    discovery: Arc<Discovery>,
}

/// It is the same for every account.
struct Discovery {
    cluster: Cluster,
    catalog: Mutex<Option<(Instant, Arc<Catalog>)>>,
}

impl Api {
    pub fn new(cluster: Cluster, manager: &str) -> Self {
        let discovery = Arc::new(Discovery { cluster: cluster.clone(), catalog: Mutex::default() });
        Self { cluster, manager: manager.to_owned(), discovery }
    }

    /// The same server, through another client.
    pub fn for_function(&self, function: &str, cluster: Cluster) -> Self {
        // The API server takes 128 characters.
        let manager = format!("wakeline-{}", function.trim_start_matches('.')).chars().take(128).collect();
        Self { cluster, manager, discovery: self.discovery.clone() }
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
        let Some(missing) = with.filter(|kind| catalog.readable(kind).is_none()) else { return Ok(catalog) };
        let catalog = self.catalog_since(Some(asked)).await?;
        if !catalog.has_group(&missing.group) {
            self.confirm_not_served(&missing.group).await?;
        }
        Ok(catalog)
    }

    /// A server that has just started leaves CRDs out of its discovery, and answers 503 for their groups meanwhile.
    async fn confirm_not_served(&self, group: &str) -> Result<()> {
        if !group.starts_with(|first: char| first.is_ascii_alphanumeric()) {
            return Ok(());
        }
        match self.cluster.get_bytes(&format!("/apis/{}", url_part(group))).await {
            Ok(_) => Err(Error::Outage(format!("the API server's discovery does not list {group} yet"))),
            Err(ApiError::Status { code: 404, .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    async fn catalog_since(&self, oldest: Option<Instant>) -> Result<Arc<Catalog>> {
        let mut held = self.discovery.catalog.lock().await;
        if let Some((_, catalog)) = held.as_ref().filter(|(read_at, _)| Some(*read_at) >= oldest) {
            return Ok(catalog.clone());
        }
        let now = Instant::now();
        let mut catalog = held.as_ref().map(|(_, held)| Catalog::clone(held)).unwrap_or_default();
        catalog.refresh(&self.discovery.cluster).await?;
        Ok(held.insert((now, Arc::new(catalog))).1.clone())
    }

    pub async fn read(&self, read: &LiveRead) -> Result<Vec<Object>> {
        let catalog = self.catalog(Some(&read.kind)).await?;
        let Some(resource) = catalog.readable(&read.kind) else {
            return if catalog.is_stale(&read.kind.group) { Err(stale(&read.kind)) } else { Ok(Vec::new()) };
        };
        let found = match &read.name {
            Some(_) => self.get(resource, read).await.map(Vec::from_iter),
            None => self.list(resource, read).await,
        };
        match self.refresh_catalog_on_404(found).await {
            Err(Error::Outage(_)) if catalog.is_stale(&read.kind.group) => Err(stale(&read.kind)),
            found => found,
        }
    }

    /// A 404 may mean that a CRD or one of its versions has gone, which the next attempt should know.
    async fn refresh_catalog_on_404<T>(&self, result: Result<T, ApiError>) -> Result<T> {
        if result.as_ref().is_err_and(|error| error.code() == Some(404)) {
            self.catalog_since(Some(Instant::now())).await?;
        }
        Ok(result?)
    }

    async fn list(&self, resource: &Resource, read: &LiveRead) -> Result<Vec<Object>, ApiError> {
        let fields: Vec<String> = read.fields.iter().map(|(path, value)| format!("{path}={value}")).collect();
        let mut path = resource.path(read.namespace.as_deref());
        path += &format!("?labelSelector={}", url_part(&read.selector.to_string()));
        path.extend((!fields.is_empty()).then(|| format!("&fieldSelector={}", url_part(&fields.join(",")))));
        path.extend(read.detail.page_size.map(|size| format!("&limit={size}")));

        let mut objects = Vec::new();
        let mut next = path.clone();
        loop {
            let bytes = match read.detail.metadata_only {
                true => self.cluster.list_metadata(&next).await?,
                false => self.cluster.get_bytes(&next).await?,
            };
            let bytes = escape_reserved_key(&bytes);
            let page: Page<'_> = parse(&bytes)?;
            // One at a time, so that only what is kept of each takes memory.
            for item in page.items.unwrap_or_default() {
                objects.push(normalised(parse(item.get().as_bytes())?, resource, read.detail));
            }
            match page.metadata["continue"].as_str().filter(|token| !token.is_empty()) {
                Some(token) => next = format!("{path}&continue={}", url_part(token)),
                None => return Ok(objects),
            }
        }
    }

    async fn get(&self, resource: &Resource, read: &LiveRead) -> Result<Option<Object>, ApiError> {
        let name = read.name.as_deref().unwrap_or_default();
        // Such a name would turn the path into that of a list or another object.
        if matches!(name, "" | "." | "..") || name.contains(['/', '%']) {
            return Ok(None);
        }
        match self.cluster.get(&resource.object_path(read.namespace.as_deref(), name)).await {
            Ok(object) => Ok(Some(normalised(object, resource, read.detail))),
            // A 404 that does not name the object is about the resource, or comes from a proxy: not proof of absence.
            Err(ApiError::Status { code: 404, details, .. }) if details.name == name => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Also gives the object as it is afterwards.
    pub async fn write(&self, step: &Step) -> Result<(Written, Option<Object>)> {
        let shape = step.object().ok_or_else(|| Error::Failure("this is not a write to Kubernetes".to_owned()))?;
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
            Err(ApiError::Status { code: 429, details, .. })
                if step.action == Action::Evict && details.has_cause("DisruptionBudget") =>
            {
                Err(Error::Refusal("A disruption budget does not allow the eviction yet.".to_owned()))
            }
            Ok(object) => Ok((Written::Applied, Some(normalised(object, resource, Detail::default())))),
            Err(ApiError::Status { code: 409, .. }) if step.may_exist => Ok((Written::Applied, None)),
            Err(error @ ApiError::Status { code, .. }) if code == 409 || (code == 404 && step.seen.is_some()) => {
                let current = self.get(resource, &LiveRead::one(&shape.reference())).await;
                let current = self.refresh_catalog_on_404(current).await?;
                // Deciding again on an object that has not changed would only repeat this for ever.
                if current.as_ref().map(Object::resource_version) == step.seen().map(Object::resource_version) {
                    rejected(error)
                } else {
                    Ok((Written::Conflict, current))
                }
            }
            // A refusal may quote the value that it refuses.
            Err(ApiError::Status { code: code @ (400 | 403 | 422), .. }) if step.secret.is_some() => {
                rejected(ApiError::status(code, "its message is withheld, as the write held a secret"))
            }
            Err(error) => rejected(error),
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

fn rejected(error: ApiError) -> Result<(Written, Option<Object>)> {
    match (error.is_outage(), error) {
        (false, ApiError::Status { code, message, .. }) => Ok((Written::Rejected { code, message }, None)),
        (_, error) => Err(error.into()),
    }
}

fn stale(kind: &GroupKind) -> Error {
    Error::Failure(format!("the API group {} is stale in discovery: see `kubectl get apiservices`", kind.group))
}

/// The same shape as in the log.
fn normalised(mut object: Value, resource: &Resource, detail: Detail) -> Object {
    json_patch::merge(&mut object, &json!({"apiVersion": resource.api_version(), "kind": resource.kind}));
    let unwanted = detail.without.iter().copied().chain((!detail.managed_fields).then_some("/metadata/managedFields"));
    for (parent, field) in unwanted.filter_map(|pointer| pointer.rsplit_once('/')) {
        if let Some(Value::Object(fields)) = object.pointer_mut(parent) {
            fields.remove(field);
        }
    }
    if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
        annotations.remove(Object::LAST_APPLIED);
    }
    object.into()
}
