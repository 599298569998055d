//! What wakes a function. Triggers become its consumer's filters, so other events cost it nothing.

use std::fmt;

use wakeline_bus::consumers::Need;
use wakeline_kubernetes::Catalog;
use wakeline_schemas::{Change, CloudChange, GroupKind, PLUGIN_AGENT, token};
use wakeline_settings::ResourceName;

/// A set of Kubernetes objects.
#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::From)]
pub enum Source {
    /// One kind.
    #[from]
    Kind(GroupKind),
    /// Every kind of an API group.
    Group(String),
    /// A resource as a user named it in the settings.
    #[from]
    Named(ResourceName),
    /// Whatever the bridge watches anyway.
    Watched,
}

impl Source {
    /// Its `<group>.<kind>` tokens. A name that the catalog lacks, such as a CRD yet to come, is matched widely.
    pub(crate) fn keys(&self, catalog: &Catalog) -> Vec<String> {
        let whole = |group: &str| vec![format!("{}.*", GroupKind::group_token(group))];
        match self {
            Self::Kind(kind) => vec![kind.key()],
            Self::Group(group) => whole(group),
            Self::Watched => vec!["*.*".to_owned()],
            Self::Named(name) => match catalog.resolve(name) {
                Ok(found) if !name.is_whole_group() => found.iter().map(|found| found.group_kind().key()).collect(),
                _ => name.parts().1.map_or_else(|| vec!["*.*".to_owned()], whole),
            },
        }
    }
}

/// As `bridge.watch` would name it.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kind(kind) => f.write_str(&kind.to_string().to_lowercase()),
            Self::Group(group) => write!(f, "*.{group}"),
            Self::Named(name) => name.fmt(f),
            Self::Watched => f.write_str("*"),
        }
    }
}

/// Events that wake a function.
#[derive(Clone, Debug)]
pub struct Trigger {
    subjects: Subjects,
    changes: Vec<Change>,
    /// Which of the objects the bridge must publish, and how much of each. Its `resource` is not set.
    scope: Need,
    pub(crate) swept: bool,
}

#[derive(Clone, Debug)]
enum Subjects {
    Objects(Source),
    Plugins,
    /// Of the cloud with this name.
    Servers(String),
    /// A filter, with `{}` for the cluster.
    Filter(String),
}

impl Trigger {
    /// When an object is first seen or changes outside `status`; and for each object, when the settings change.
    pub fn on(source: impl Into<Source>) -> Self {
        let changes = vec![Change::Listed, Change::Created, Change::Updated, Change::Entered];
        Self { changes, swept: true, ..Self::reads(source) }
    }

    /// Never: the function only looks these objects up.
    pub fn reads(source: impl Into<Source>) -> Self {
        Self { subjects: Subjects::Objects(source.into()), ..Self::plugins() }
    }

    /// On each `plugin` event, and each `synced` of a plugin agent.
    pub fn plugins() -> Self {
        Self { subjects: Subjects::Plugins, changes: Vec::new(), scope: Need::default(), swept: false }
    }

    /// When a server of this cloud is created, changes, fails or is deleted.
    pub fn servers(cloud: &str) -> Self {
        Self { subjects: Subjects::Servers(cloud.to_owned()), ..Self::plugins() }
    }

    /// On each event whose subject matches. `filter` lacks the stream's prefix, and has `{}` for the cluster's name.
    pub fn subjects(filter: &str) -> Self {
        Self { subjects: Subjects::Filter(filter.to_owned()), ..Self::plugins() }
    }

    pub(crate) fn source(&self) -> Option<&Source> {
        if let Subjects::Objects(source) = &self.subjects { Some(source) } else { None }
    }

    /// Also on this change.
    pub fn and(mut self, change: Change) -> Self {
        self.changes.push(change);
        self
    }

    /// Only in these namespaces, if any are given. A name may be a pattern such as `preview-*`. The bridge publishes
    /// no others for this trigger.
    pub fn within(mut self, namespaces: impl IntoIterator<Item = impl ToString>) -> Self {
        let names: Vec<String> = namespaces.into_iter().map(|name| name.to_string()).collect();
        let Need { namespaces, namespace_patterns, .. } = &mut self.scope;
        let place = if names.iter().any(|name| name.contains('*')) { namespace_patterns } else { namespaces };
        *place = names;
        self
    }

    /// The bridge need publish only the objects that have this annotation. Others may come too.
    pub fn annotated(mut self, key: &str) -> Self {
        self.scope.annotation = Some(key.to_owned());
        self
    }

    /// The bridge need publish only `apiVersion`, `kind` and `metadata`. The event lists the rest as `omitted`.
    pub fn metadata_only(mut self) -> Self {
        self.scope.metadata_only = true;
        self
    }

    /// Where `bridge.watch` filters this resource, make do with what that filter passes.
    ///
    /// For a function that never takes an object's absence from the view as proof that it does not exist.
    pub fn unless_filtered(mut self) -> Self {
        self.scope.unless_filtered = true;
        self
    }

    /// It is no problem if the cluster lacks this resource.
    pub fn optional(mut self) -> Self {
        self.scope.optional = true;
        self
    }

    /// Whether a sweep visits these objects. It need not where it reaches them through another trigger.
    pub fn swept(mut self, swept: bool) -> Self {
        self.swept = swept;
        self
    }

    /// What the bridge must watch for it.
    pub fn need(&self) -> Option<Need> {
        let source = self.source().filter(|source| **source != Source::Watched)?;
        Some(Need { resource: source.to_string(), ..self.scope.clone() })
    }

    pub(crate) fn keys(&self, catalog: &Catalog) -> Vec<String> {
        let mut namespaces: Vec<String> = self.scope.namespaces.iter().map(|name| token::escape(name)).collect();
        if namespaces.is_empty() {
            namespaces.push("*".to_owned());
        }
        let keys = self.source().map(|source| source.keys(catalog)).unwrap_or_default();
        keys.iter().flat_map(|key| namespaces.iter().map(move |namespace| format!("{key}.{namespace}.*"))).collect()
    }

    /// The filters of the events that it stands for.
    pub fn wake_filters(&self, cluster: &str, catalog: &Catalog) -> Vec<String> {
        match &self.subjects {
            Subjects::Objects(_) => {
                let keys = self.keys(catalog).into_iter();
                keys.flat_map(|key| self.changes.iter().map(move |change| format!("k8s.{cluster}.{key}.{change}")))
                    .collect()
            }
            Subjects::Filter(filter) => vec![filter.replace("{}", cluster)],
            Subjects::Plugins => vec![format!("plugin.{cluster}.>"), format!("sys.{cluster}.{PLUGIN_AGENT}.*.synced")],
            Subjects::Servers(cloud) => {
                let changes = [CloudChange::Created, CloudChange::Updated, CloudChange::Failed, CloudChange::Deleted];
                changes.map(|change| format!("openstack.{cloud}.compute.server.*.*.{change}")).into()
            }
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let changes: Vec<&str> = self.changes.iter().map(Into::into).collect();
        let source = match &self.subjects {
            Subjects::Objects(source) => source.to_string(),
            Subjects::Filter(filter) => filter.clone(),
            Subjects::Plugins => "plugins".to_owned(),
            Subjects::Servers(cloud) => format!("servers of {cloud}"),
        };
        write!(
            f,
            "{source}:{}:{}",
            [&self.scope.namespaces[..], &self.scope.namespace_patterns].concat().join(","),
            changes.join(",")
        )?;
        let narrowed = [
            self.scope.annotation.as_deref(),
            self.scope.metadata_only.then_some("metadata-only"),
            self.scope.unless_filtered.then_some("unless-filtered"),
        ];
        narrowed.into_iter().flatten().try_for_each(|word| write!(f, ":{word}"))
    }
}
