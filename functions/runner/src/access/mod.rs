//! All that a function may see and do, with each name resolved. Its triggers and its rights follow from this alone.

mod resolve;

use wakeline_kubernetes::Catalog;
use wakeline_runtime::{Error, Result, Right, Trigger};
use wakeline_schemas::{Change, Family, GroupKind, Object, ObjectRef, Resource, Subject};
use wakeline_settings::WatchRule;

use crate::{
    meta::{Verb, invalid},
    schedule::Schedule,
};

/// The name under which a function reads a cloud's servers.
pub const SERVERS: &str = "servers.openstack";

/// The objects of one resource, in some namespaces.
#[derive(Clone, PartialEq)]
pub struct Scope {
    pub resource: Resource,
    /// Empty for all.
    pub namespaces: Vec<String>,
}

/// A resource's full name, and the namespaces.
pub type SavedScope = (String, Vec<String>);

pub struct Access {
    pub watches: Vec<(Scope, WatchRule)>,
    /// Also what it watches, writes, and gets events of.
    pub readable: Vec<Scope>,
    pub writes: Vec<(Scope, Vec<Verb>)>,
    /// Where only an earlier version applied objects. They are still pruned.
    pub dropped: Vec<Scope>,
    /// Filters, with `{}` for the cluster.
    pub subjects: Vec<String>,
    pub reads_servers: bool,
    pub schedule: Schedule,
    wakes_on_status: bool,
    /// Of the readable resources.
    catalog: Catalog,
}

impl Scope {
    /// With `None`, whether it covers every namespace.
    pub fn covers(&self, kind: &GroupKind, namespace: Option<&str>) -> bool {
        let Resource { group, kind: own, .. } = &self.resource;
        (group, own) == (&kind.group, &kind.kind)
            && (self.namespaces.is_empty() || self.namespaces.iter().any(|own| Some(own.as_str()) == namespace))
    }

    /// Each of its namespaces, or one `None` for all.
    pub fn each_namespace(&self) -> Vec<Option<&str>> {
        let named = self.namespaces.iter().map(|name| Some(name.as_str()));
        named.chain(self.namespaces.is_empty().then_some(None)).collect()
    }

    pub fn saved(&self) -> SavedScope {
        (self.resource.full_name(), self.namespaces.clone())
    }

    /// Whether it covers the object with these subject tokens.
    fn has_key(&self, key: &str) -> bool {
        let [group, kind, namespace, _] = key.split('.').collect::<Vec<_>>()[..] else { return false };
        kind.eq_ignore_ascii_case(&self.resource.kind)
            && (self.namespaces.is_empty() || self.namespaces.iter().any(|own| own == namespace))
            && group == GroupKind::group_token(&self.resource.group)
    }

    fn rights(&self, verbs: &'static [&'static str]) -> Vec<Right> {
        let right = Right::to(verbs, self.resource.group_kind());
        let each = self.namespaces.iter().map(|namespace| right.clone().within(namespace));
        if self.namespaces.is_empty() { vec![right] } else { each.collect() }
    }
}

impl Access {
    /// The declared resource that a function means by `name`.
    pub fn resource(&self, name: &str) -> Result<&Resource> {
        let found = self.catalog.find(&name.parse().map_err(Error::Refusal)?);
        match found.map_err(|error| Error::Refusal(error.to_string()))?[..] {
            [resource] => Ok(resource),
            _ => Err(Error::Refusal(format!("it reads {name}, which it does not declare: add it to `meta.reads`"))),
        }
    }

    pub fn resource_of(&self, kind: &GroupKind) -> Option<&Resource> {
        self.catalog.kind(kind)
    }

    /// With `None`, it asks for every namespace.
    pub fn check_read(&self, resource: &Resource, namespace: Option<&str>) -> Result<()> {
        let kind = resource.group_kind();
        if self.readable.iter().any(|scope| scope.covers(&kind, namespace)) {
            return Ok(());
        }
        Err(Error::Refusal(format!(
            "it reads {} in {}, which is outside its namespaces. A Function has only its own, and another function \
             names them in `meta.reads`",
            resource.full_name(),
            namespace.unwrap_or("every namespace")
        )))
    }

    pub fn check_write(&self, verb: Verb, object: &ObjectRef) -> Result<()> {
        let kind = object.group_kind();
        let declared =
            self.writes.iter().filter(|(scope, verbs)| verbs.contains(&verb) && scope.resource.group_kind() == kind);
        let remedy = match declared.map(|(scope, _)| scope.covers(&kind, object.namespace.as_deref())).max() {
            Some(true) => return Ok(()),
            Some(false) => "which is outside its namespaces".to_owned(),
            None => format!(
                "which it does not declare: add `\"{}\": [\"{verb}\"]` to `meta.writes`",
                self.resource_of(&kind).map_or_else(|| kind.to_string().to_lowercase(), Resource::full_name)
            ),
        };
        Err(Error::Refusal(format!("it would {verb} {object}, {remedy}")))
    }

    /// The system namespace that an object is or lies in, unless the function names that one.
    pub fn unnamed_system_namespace<'a>(&self, object: &'a ObjectRef) -> Option<&'a str> {
        let is_namespace = object.group.is_empty() && object.kind == "Namespace";
        let namespace = if is_namespace { &object.name } else { object.namespace.as_ref()? };
        let is_named = self.watches.iter().any(|(_, rule)| resolve::named(rule).contains(namespace))
            || self.writes.iter().any(|(scope, _)| scope.namespaces.contains(namespace))
            || self.watches.iter().any(|(scope, _)| scope.namespaces.contains(namespace));
        (namespace.starts_with("kube-") && !is_named).then_some(namespace)
    }

    pub fn watches_kind_of(&self, object: &ObjectRef) -> bool {
        self.watches.iter().any(|(scope, _)| scope.covers(&object.group_kind(), object.namespace.as_deref()))
    }

    /// Whether `reconcile` is called for this object.
    pub fn is_watched(&self, object: &Object) -> Result<bool> {
        let reference = object.reference();
        if self.unnamed_system_namespace(&reference).is_some() {
            return Ok(false);
        }
        for (scope, rule) in &self.watches {
            if scope.covers(&reference.group_kind(), object.namespace())
                && rule.selector.as_ref().is_none_or(|selector| selector.matches(&object["metadata"]["labels"]))
                && rule
                    .when
                    .as_ref()
                    .map_or(Ok(true), |when| when.holds(object))
                    .map_err(|error| invalid("watch", error))?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The scopes in which it may have applied objects.
    pub fn applied(&self) -> impl Iterator<Item = &Scope> {
        self.writes
            .iter()
            .filter(|(_, verbs)| verbs.contains(&Verb::Apply))
            .map(|(scope, _)| scope)
            .chain(&self.dropped)
    }

    /// Whether an event on this subject changes something that `reconcile` can read.
    pub fn can_read(&self, Subject { topic, last }: &Subject) -> bool {
        match topic.family {
            _ if self.watches.is_empty() => false,
            Family::K8s if !self.wakes_on_status && last.parse() == Ok(Change::StatusUpdated) => false,
            Family::K8s => self.readable.iter().any(|scope| scope.has_key(&topic.key)),
            Family::Openstack => self.reads_servers && topic.key.starts_with("compute.server."),
            _ => false,
        }
    }

    pub fn is_of_watched_kind(&self, Subject { topic, .. }: &Subject) -> bool {
        topic.family == Family::K8s && self.watches.iter().any(|(scope, _)| scope.has_key(&topic.key))
    }

    /// Whether `handle` is called for an event on this subject.
    pub fn handles(&self, cluster: &str, subject: &str) -> bool {
        self.subjects.iter().any(|filter| Subject::covers(&filter.replace("{}", cluster), subject))
    }

    pub fn triggers(&self) -> Vec<Trigger> {
        let of_scope = |scope: &Scope| {
            let kind = scope.resource.group_kind();
            let is_swept = self.watches.iter().any(|(watched, _)| watched == scope);
            let waking = Trigger::on(kind.clone()).and(Change::Deleted).and(Change::Left).swept(is_swept);
            let waking = if self.wakes_on_status { waking.and(Change::StatusUpdated) } else { waking };
            if self.watches.is_empty() { Trigger::reads(kind) } else { waking }.within(&scope.namespaces)
        };
        let servers = self.reads_servers.then_some("openstack.*.compute.server.*.*.*");
        let subjects = self.subjects.iter().map(String::as_str).chain(servers).map(Trigger::subjects);
        self.readable.iter().map(of_scope).chain(subjects).collect()
    }

    pub fn read_rights(&self) -> Vec<Right> {
        self.readable.iter().flat_map(|scope| scope.rights(&["get", "list"])).collect()
    }

    pub fn rights(&self) -> Vec<Right> {
        let of_verb = |scope: &Scope, verb: &Verb| match verb {
            Verb::Apply => scope.rights(&["create", "patch", "delete"]),
            Verb::Patch => scope.rights(&["patch"]),
            Verb::Delete => scope.rights(&["delete"]),
            Verb::Evict => scope.rights(&["create"]).into_iter().map(|right| right.of("eviction")).collect(),
        };
        let writes =
            self.writes.iter().flat_map(|(scope, verbs)| verbs.iter().flat_map(move |verb| of_verb(scope, verb)));
        let pruning = self.dropped.iter().flat_map(|scope| scope.rights(&["delete"]));
        self.read_rights().into_iter().chain(writes).chain(pruning).collect()
    }
}
