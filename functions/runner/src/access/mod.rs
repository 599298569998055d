//! All that a function may see and do, with each name resolved. Its triggers and its rights follow from this alone.

use wakeline_kubernetes::Catalog;
use wakeline_runtime::{Error, Result, Right, Trigger};
use wakeline_schemas::{Change, Family, GroupKind, Object, ObjectRef, Resource, Subject, token};
use wakeline_settings::{ResourceName, WatchRule};

use crate::{
    Spec,
    meta::{Meta, Verb, invalid},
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

struct Resolver<'a> {
    spec: &'a Spec,
    catalog: &'a Catalog,
}

impl Resolver<'_> {
    fn scopes(&self, key: &str, name: &ResourceName, namespaces: &[String]) -> Result<Vec<Scope>> {
        // A failure and not a refusal, since its CRD may still come.
        let found = self.catalog.resolve(name).map_err(|error| Error::Failure(format!("`meta.{key}`: {error}")))?;
        found.into_iter().map(|resource| self.scope(key, resource, namespaces)).collect()
    }

    fn scope(&self, key: &str, resource: &Resource, namespaces: &[String]) -> Result<Scope> {
        let namespaces = match &self.spec.namespace {
            Some(own) if !resource.namespaced || namespaces.iter().any(|name| name != own) => {
                let name = resource.full_name();
                return Err(invalid(
                    key,
                    format!("it asks for {name} outside its own namespace, which only a ClusterFunction can see"),
                ));
            }
            Some(own) => vec![own.clone()],
            None if resource.namespaced => namespaces.to_vec(),
            None => Vec::new(),
        };
        Ok(Scope { resource: resource.clone(), namespaces })
    }

    /// The filter, and the objects that its events hold.
    fn subject(&self, written: &str) -> Result<(String, Option<Scope>)> {
        let bad = |problem: &str| invalid("subjects", format!("{written:?} {problem}"));
        let mut tokens: Vec<String> = written.trim().split('.').map(str::to_owned).collect();
        let form = "must be written without the prefix and the cluster, such as `k8s.apps.deployment.*.*.deleted`";
        let family: Family = tokens.remove(0).to_lowercase().parse().map_err(|_| bad(form))?;
        let length = family.key_tokens() + 1;
        if tokens.pop_if(|last| last == ">").is_some() && tokens.len() < length {
            tokens.resize(length, "*".to_owned());
        }
        if tokens.len() != length || !tokens.iter().all(|part| part == "*" || token::is_valid(part)) {
            return Err(bad(form));
        }
        let mut scope = None;
        match (family, &self.spec.namespace) {
            (Family::K8s, _) => {
                let key = format!("{}.{}", tokens[0], tokens[1]).to_lowercase();
                let resource =
                    self.catalog.kinds().find(|kind| kind.key() == key).and_then(|kind| self.catalog.kind(&kind));
                let unknown = "must name the group and the kind of a resource that exists, such as `apps.deployment`";
                let resource = resource.ok_or_else(|| Error::Failure(bad(unknown).to_string()))?;
                if tokens[4] != "*" && tokens[4].parse::<Change>().is_err() {
                    return Err(bad("must end in `*` or an action, such as `created`, `updated` or `deleted`"));
                }
                let named = Vec::from_iter(Some(tokens[2].clone()).filter(|name| name != "*"));
                let found = self.scope("subjects", resource, &named)?;
                tokens[..2].iter_mut().for_each(|part| part.make_ascii_lowercase());
                found.namespaces.iter().for_each(|namespace| tokens[2].clone_from(namespace));
                scope = Some(found);
            }
            (Family::Custom, Some(_)) if tokens[0] == "*" => return Err(bad("must name a Function of this namespace")),
            (Family::Custom, Some(own)) if !tokens[0].starts_with(&format!("{own}_")) => {
                tokens[0] = format!("{own}_{}", tokens[0]);
            }
            (Family::Custom, _) | (Family::Openstack | Family::Plugin, None) => {}
            // These tell of objects that RBAC has not been asked about.
            _ if self.spec.resource.is_some() || self.spec.namespace.is_some() => {
                return Err(bad("is not open to this kind of function: put the script in the settings"));
            }
            _ => {}
        }
        let origin = if family == Family::Openstack { "*" } else { "{}" };
        Ok((format!("{family}.{origin}.{}", tokens.join(".")), scope))
    }
}

fn named(rule: &WatchRule) -> Vec<String> {
    rule.namespaces.iter().map(ToString::to_string).collect()
}

impl Access {
    pub fn resolve(meta: Meta, spec: &Spec, catalog: &Catalog) -> Result<Self> {
        let resolver = Resolver { spec, catalog };
        for (key, rules) in [("watch", &meta.watch), ("reads", &meta.reads)] {
            if rules.iter().any(|rule| rule.metadata_only || rule.optional) {
                return Err(invalid(key, "`metadata_only` and `optional` are only for `bridge.watch`: leave them out"));
            }
        }
        let mut watches = Vec::new();
        for rule in &meta.watch {
            let scopes = resolver.scopes("watch", &rule.resource, &named(rule))?;
            watches.extend(scopes.into_iter().map(|scope| (scope, rule.clone())));
        }
        // A function that watches some namespaces reads and writes only there, unless it names others.
        let is_narrow = meta.watch.iter().all(|rule| !rule.namespaces.is_empty());
        let home: Vec<String> = meta.watch.iter().filter(|_| is_narrow).flat_map(named).collect();
        let mut readable: Vec<Scope> = watches.iter().map(|(scope, _)| scope.clone()).collect();
        let mut reads_servers = false;
        for rule in &meta.reads {
            if rule.selector.is_some() || rule.when.is_some() {
                return Err(invalid("reads", "an entry takes only `resource` and `namespaces`"));
            } else if rule.resource.to_string() != SERVERS {
                let namespaces = if rule.namespaces.is_empty() { home.clone() } else { named(rule) };
                readable.extend(resolver.scopes("reads", &rule.resource, &namespaces)?);
            } else if spec.namespace.is_some() {
                return Err(invalid("reads", "a Function cannot read a cloud's servers: use a ClusterFunction"));
            } else {
                reads_servers = true;
            }
        }
        let mut writes = Vec::new();
        for (name, verbs) in &meta.writes {
            for scope in resolver.scopes("writes", name, &home)? {
                if verbs.contains(&Verb::Evict) && scope.resource.full_name() != "pods" {
                    return Err(invalid("writes", format!("only pods can be evicted, and not {name}")));
                }
                readable.push(scope.clone());
                writes.push((scope, verbs.clone()));
            }
        }
        let earlier = |(name, namespaces): &SavedScope| resolver.scopes("writes", &name.parse().ok()?, namespaces).ok();
        let mut dropped: Vec<Scope> = spec.applied_before.iter().filter_map(earlier).flatten().collect();
        dropped.retain(|old| !writes.iter().any(|(scope, verbs)| scope == old && verbs.contains(&Verb::Apply)));
        readable.extend(dropped.iter().cloned());
        let mut subjects = Vec::new();
        for written in &meta.subjects {
            let (filter, scope) = resolver.subject(written)?;
            subjects.push(filter);
            readable.extend(scope);
        }
        let mut distinct: Vec<Scope> = Vec::new();
        for scope in readable {
            if !distinct.contains(&scope) {
                distinct.push(scope);
            }
        }
        let catalog = Catalog::new(distinct.iter().map(|scope| scope.resource.clone()));
        let Meta { schedule, status: wakes_on_status, .. } = meta;
        Ok(Self {
            watches,
            readable: distinct,
            writes,
            dropped,
            subjects,
            reads_servers,
            schedule,
            wakes_on_status,
            catalog,
        })
    }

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
        let is_named = self.watches.iter().any(|(_, rule)| named(rule).contains(namespace))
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
