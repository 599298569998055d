//! What wakes a function. Triggers become its consumer's filters, so other events cost it nothing.

use std::{collections::BTreeSet, fmt};

use wakeline_bus::{cluster::Catalog, consumers::Need, settings::ResourceName};
use wakeline_schemas::{Change, GroupKind, Subject, token};

/// A set of Kubernetes objects.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// One kind.
    Kind(GroupKind),
    /// Every kind of an API group.
    Group(String),
    /// A resource as a user named it in the settings.
    Named(ResourceName),
}

impl From<GroupKind> for Source {
    fn from(kind: GroupKind) -> Self {
        Self::Kind(kind)
    }
}

impl From<ResourceName> for Source {
    fn from(name: ResourceName) -> Self {
        Self::Named(name)
    }
}

impl Source {
    /// Its `<group>.<kind>` tokens. A name that the catalog lacks, such as a CRD yet to come, is matched widely.
    pub(crate) fn keys(&self, catalog: &Catalog) -> Vec<String> {
        let whole = |group: &str| vec![format!("{}.*", GroupKind::group_token(group))];
        match self {
            Self::Kind(kind) => vec![kind.key()],
            Self::Group(group) => whole(group),
            Self::Named(name) => match catalog.resolve(name) {
                Ok(found) if !name.is_whole_group() => found.iter().map(|found| found.group_kind().key()).collect(),
                _ => name.parts().1.map_or_else(|| vec!["*.*".to_owned()], whole),
            },
        }
    }

    /// Filters for every event of its objects.
    pub(crate) fn filters(&self, cluster: &str, catalog: &Catalog) -> Vec<String> {
        self.keys(catalog).iter().map(|key| format!("k8s.{cluster}.{key}.*.*.*")).collect()
    }
}

/// As `bridge.watch` would name it.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kind(kind) => f.write_str(&kind.to_string().to_lowercase()),
            Self::Group(group) => write!(f, "*.{group}"),
            Self::Named(name) => name.fmt(f),
        }
    }
}

/// Events that wake a function.
#[derive(Clone, Debug)]
pub struct Trigger {
    source: Source,
    changes: Vec<Change>,
    namespaces: Vec<String>,
    optional: bool,
    swept: bool,
}

impl Trigger {
    /// When an object is first seen or changes outside `status`; and for each object, when the settings change.
    pub fn on(source: impl Into<Source>) -> Self {
        let changes = vec![Change::Listed, Change::Created, Change::Updated, Change::Entered];
        Self { changes, swept: true, ..Self::reads(source) }
    }

    /// Never: the function only looks these objects up.
    pub fn reads(source: impl Into<Source>) -> Self {
        Self { source: source.into(), changes: Vec::new(), namespaces: Vec::new(), optional: false, swept: false }
    }

    /// Also on this change.
    pub fn and(mut self, change: Change) -> Self {
        self.changes.push(change);
        self
    }

    /// Only in these namespaces, if any are given.
    pub fn within(mut self, namespaces: impl IntoIterator<Item = impl ToString>) -> Self {
        self.namespaces = namespaces.into_iter().map(|name| name.to_string()).collect();
        self
    }

    /// It is no problem if the cluster lacks this resource.
    pub fn optional(mut self) -> Self {
        self.optional = true;
        self
    }

    /// Left out of sweeps, since those reach the same objects through another trigger.
    pub fn not_swept(mut self) -> Self {
        self.swept = false;
        self
    }

    pub(crate) fn need(&self) -> Need {
        Need { resource: self.source.to_string(), optional: self.optional }
    }

    fn topics(&self, cluster: &str, catalog: &Catalog) -> Vec<String> {
        let mut namespaces: Vec<String> = self.namespaces.iter().map(|name| token::escape(name)).collect();
        if namespaces.is_empty() {
            namespaces.push("*".to_owned());
        }
        let keys = self.source.keys(catalog);
        keys.iter()
            .flat_map(|key| namespaces.iter().map(move |namespace| format!("k8s.{cluster}.{key}.{namespace}.*")))
            .collect()
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let changes: Vec<&str> = self.changes.iter().map(Into::into).collect();
        write!(f, "{}:{}:{}", self.source, self.namespaces.join(","), changes.join(","))
    }
}

/// The filters of the events that wake a function.
pub(crate) fn wake_filters(triggers: &[Trigger], cluster: &str, catalog: &Catalog) -> Vec<String> {
    without_overlap(triggers.iter().flat_map(|trigger| {
        let topics = trigger.topics(cluster, catalog).into_iter();
        topics.flat_map(|topic| trigger.changes.iter().map(move |change| format!("{topic}.{change}")))
    }))
}

/// The filters of the objects that a sweep visits.
pub(crate) fn sweep_filters(triggers: &[Trigger], cluster: &str, catalog: &Catalog) -> Vec<String> {
    let topics = triggers.iter().filter(|trigger| trigger.swept).flat_map(|trigger| trigger.topics(cluster, catalog));
    without_overlap(topics.map(|topic| format!("{topic}.*")))
}

/// NATS refuses a consumer with a filter that repeats or contains another.
pub(crate) fn without_overlap(filters: impl IntoIterator<Item = String>) -> Vec<String> {
    let all: BTreeSet<String> = filters.into_iter().collect();
    let covered = |filter: &String| all.iter().any(|other| other != filter && Subject::covers(other, filter));
    all.iter().filter(|filter| !covered(filter)).cloned().collect()
}
