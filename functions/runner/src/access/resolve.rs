//! Checks a function's `meta` against the cluster's resources, and resolves each name in it.

use wakeline_kubernetes::Catalog;
use wakeline_runtime::{Error, Result};
use wakeline_schemas::{Change, Family, Resource, token};
use wakeline_settings::{ResourceName, WatchRule};

use super::{Access, SERVERS, SavedScope, Scope};
use crate::{
    Spec,
    meta::{Meta, Verb, invalid},
};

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

pub(super) fn named(rule: &WatchRule) -> Vec<String> {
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
}
