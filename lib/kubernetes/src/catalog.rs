//! The resources that a cluster serves, and the names that kubectl takes for them.

use std::collections::{BTreeMap, BTreeSet};

use http::{Request, StatusCode, header};
use kube::core::discovery::v2::{APIGroupDiscoveryList, APIResourceDiscovery};
use wakeline_bus::{
    log::{Log, LogError},
    source_state::BRIDGE,
};
use wakeline_schemas::{Data, GroupKind, Resource};
use wakeline_settings::{ResourceName, nearest};

use super::{ApiError, Cluster, collect, parse};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unresolved {
    #[error("the cluster has no resource `{name}` that can be watched{}", suggest(nearest))]
    Missing { name: ResourceName, nearest: Option<String> },
    #[error("`{name}` could be any of {}: add the group", candidates.join(", "))]
    Ambiguous { name: ResourceName, candidates: Vec<String> },
}

fn suggest(nearest: &Option<String>) -> String {
    nearest.as_ref().map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default()
}

/// Every version of every resource that can be watched, preferred versions first.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    core: Vec<Resource>,
    groups: Vec<Resource>,
    /// Like the next two, of the named groups only.
    unwatchable: Vec<Resource>,
    group_names: BTreeSet<String>,
    stale_groups: BTreeSet<String>,
    etag: Option<header::HeaderValue>,
}

impl Catalog {
    pub fn new(resources: impl IntoIterator<Item = Resource>) -> Self {
        let (core, groups) = resources.into_iter().partition(|resource| resource.group.is_empty());
        Self { core, groups, ..Self::default() }
    }

    pub async fn discover(cluster: &Cluster) -> Result<Self, ApiError> {
        let mut catalog = Self::default();
        catalog.refresh(cluster).await?;
        Ok(catalog)
    }

    /// What the bridge has said it watches, which needs no cluster.
    pub async fn from_log(log: &Log, cluster: &str) -> Result<Self, LogError> {
        let events = log.latest_of_each(&format!("sys.{cluster}.{BRIDGE}.*.synced")).await?;
        Ok(Self::new(events.into_iter().filter_map(|event| match event.envelope.data {
            Data::Synced(synced) => synced.resource,
            _ => None,
        })))
    }

    /// Catches up with CRDs that came or went: one small request when none did.
    pub async fn refresh(&mut self, cluster: &Cluster) -> Result<(), ApiError> {
        let request = |path: &str| Request::get(path).header(header::ACCEPT, AGGREGATED);
        if self.core.is_empty() {
            self.core =
                read_discovery(&collect(cluster.send(request("/api"), Vec::new()).await?.into_body()).await?)?.groups;
        }
        if self.core.is_empty() {
            return Err(ApiError::Unreachable("it lacks aggregated discovery; Wakeline needs Kubernetes 1.31".into()));
        }
        let request =
            self.etag.iter().fold(request("/apis"), |request, etag| request.header(header::IF_NONE_MATCH, etag));
        let (head, body) = cluster.send(request, Vec::new()).await?.into_parts();
        if head.status != StatusCode::NOT_MODIFIED {
            let found = read_discovery(&collect(body).await?)?;
            *self =
                Self { core: std::mem::take(&mut self.core), etag: head.headers.get(header::ETAG).cloned(), ..found };
        }
        Ok(())
    }

    /// Each version of each resource.
    pub fn all(&self) -> impl Iterator<Item = &Resource> + Clone {
        self.core.iter().chain(&self.groups)
    }

    /// Each kind once.
    pub fn kinds(&self) -> impl Iterator<Item = GroupKind> {
        self.matching(|_| true).into_iter().map(Resource::group_kind)
    }

    /// A kind in its preferred version.
    pub fn kind(&self, kind: &GroupKind) -> Option<&Resource> {
        self.all().find(|resource| resource.group == kind.group && resource.kind == kind.kind)
    }

    /// Like [`Self::kind`], and also one that cannot be watched, as some of an aggregated API.
    pub fn readable(&self, kind: &GroupKind) -> Option<&Resource> {
        self.kind(kind).or_else(|| self.unwatchable.iter().find(|resource| resource.group_kind() == *kind))
    }

    /// Whether the server of this group did not answer discovery, so that its resources may be missing here.
    pub fn is_stale(&self, group: &str) -> bool {
        self.stale_groups.contains(group)
    }

    pub fn stale_groups(&self) -> impl Iterator<Item = &str> {
        self.stale_groups.iter().map(String::as_str)
    }

    /// Whether discovery names this group at all.
    pub fn has_group(&self, group: &str) -> bool {
        self.group_names.contains(group) || self.all().any(|resource| resource.group == group)
    }

    /// A kind in the version that an object has.
    pub fn served(&self, api_version: &str, kind: &str) -> Option<&Resource> {
        self.all().find(|resource| resource.kind == kind && resource.api_version() == api_version)
    }

    /// What `name` stands for: one resource, or all of a group or category.
    pub fn resolve(&self, name: &ResourceName) -> Result<Vec<&Resource>, Unresolved> {
        Some(self.find(name)?).filter(|found| !found.is_empty()).ok_or_else(|| {
            let names: Vec<String> = self.all().map(Resource::full_name).collect();
            let nearest = nearest(&name.to_string(), names.iter().map(String::as_str)).map(str::to_owned);
            Unresolved::Missing { name: name.clone(), nearest }
        })
    }

    /// Like [`Self::resolve`], where a missing resource is no mistake.
    pub fn find(&self, name: &ResourceName) -> Result<Vec<&Resource>, Unresolved> {
        let (own, qualifier) = name.parts();
        let in_group = |resource: &Resource| match qualifier {
            None => true,
            Some("" | "core") => resource.group.is_empty(),
            Some(group) => {
                let after_version = group.strip_prefix(&resource.version);
                group == resource.group
                    || after_version.is_some_and(|rest| rest.strip_prefix('.').unwrap_or(rest) == resource.group)
            }
        };
        let named = |resource: &Resource| {
            own == resource.plural || own == resource.singular || own.eq_ignore_ascii_case(&resource.kind)
        };
        let abbreviated = |resource: &Resource| resource.short_names.iter().any(|short| short == own);
        let in_group_prefix = |resource: &Resource| qualifier.is_some_and(|start| resource.group.starts_with(start));

        let single = [
            self.matching(|resource| in_group(resource) && named(resource)),
            self.matching(|resource| in_group(resource) && abbreviated(resource)),
            self.matching(|resource| in_group_prefix(resource) && (named(resource) || abbreviated(resource))),
        ];
        if let Some(found) = single.into_iter().find(|found| !found.is_empty()) {
            return choose(name, found).map(|resource| vec![resource]);
        }
        let in_category =
            |resource: &Resource| own == "*" || resource.categories.iter().any(|category| category == own);
        Ok(self.matching(|resource| in_group(resource) && in_category(resource)))
    }

    /// One version of each kind that passes `test`.
    fn matching(&self, test: impl Fn(&Resource) -> bool) -> Vec<&Resource> {
        let mut kinds = BTreeMap::new();
        for resource in self.all().filter(|resource| test(resource)) {
            kinds.entry((&resource.group, &resource.kind)).or_insert(resource);
        }
        kinds.into_values().collect()
    }
}

/// As in kubectl, the core group wins over other built-in ones, and those over custom ones. Two custom ones are a tie.
fn choose<'a>(name: &ResourceName, mut found: Vec<&'a Resource>) -> Result<&'a Resource, Unresolved> {
    let rank = |resource: &Resource| match resource.group.as_str() {
        "" => 0,
        group if !group.contains('.') || group.ends_with(".k8s.io") => 1,
        _ => 2,
    };
    found.sort_by_key(|resource| rank(resource));
    match found.as_slice() {
        [first, second, ..] if rank(first) == rank(second) => {
            Err(Unresolved::Ambiguous { name: name.clone(), candidates: found.iter().map(|r| r.full_name()).collect() })
        }
        _ => Ok(found[0]),
    }
}

/// Puts even the core group in `groups`.
fn read_discovery(discovery: &[u8]) -> Result<Catalog, ApiError> {
    let mut catalog = Catalog::default();
    for group in parse::<APIGroupDiscoveryList>(discovery)?.items {
        let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
        for version in group.versions {
            if version.freshness.as_deref() == Some("Stale") {
                catalog.stale_groups.insert(name.clone());
            }
            for found in version.resources {
                let allows = |wanted: &str| found.verbs.iter().any(|verb| verb == wanted);
                let list = match (allows("watch"), allows("get")) {
                    (true, _) => &mut catalog.groups,
                    (false, true) => &mut catalog.unwatchable,
                    (false, false) => continue,
                };
                list.extend(resource(&name, version.version.as_deref(), found));
            }
        }
        catalog.group_names.insert(name);
    }
    Ok(catalog)
}

fn resource(group: &str, version: Option<&str>, found: APIResourceDiscovery) -> Option<Resource> {
    Some(Resource {
        group: group.to_owned(),
        version: version?.to_owned(),
        kind: found.response_kind?.kind?,
        plural: found.resource?,
        singular: found.singular_resource.unwrap_or_default(),
        short_names: found.short_names,
        categories: found.categories,
        namespaced: found.scope? == "Namespaced",
    })
}
