//! Checks that something publishes the events that a subject asks for.

use std::collections::BTreeSet;

use wakeline_bus::{
    consumers::Need,
    log::{Log, LogError},
    source_state::BRIDGE,
};
use wakeline_kubernetes::{Catalog, built_in};
use wakeline_schemas::{Data, Family, GroupKind, Resource, token};
use wakeline_settings::{ResourceName, Settings, nearest};

use super::{Fault, closest, literal, tokens};
use crate::route::Route;

const ASK_THE_LOG: &str = "`wakeline check --live` asks the cluster and the log";

/// What is known of the sources of events.
pub struct Sources<'a> {
    pub(super) settings: &'a Settings,
    pub(super) resources: Vec<Resource>,
    /// What this cluster's bridge watches, and in which namespaces if not in all.
    watches: Vec<(ResourceName, Vec<String>)>,
    /// `None` where the log was not read.
    log: Option<Published>,
}

struct Published {
    /// Clusters and clouds.
    origins: BTreeSet<String>,
    /// What each cluster's bridge has listed.
    resources: Vec<(String, Resource)>,
}

impl<'a> Sources<'a> {
    /// By the settings alone. `needs` are those of the built-in functions.
    pub fn new(settings: &'a Settings, needs: impl IntoIterator<Item = Need>) -> Self {
        let rules = settings.bridge.watch.iter();
        let watches =
            rules.map(|rule| (rule.resource.clone(), rule.namespaces.iter().map(ToString::to_string).collect()));
        let mut sources =
            Self { settings, resources: built_in::resources().collect(), watches: watches.collect(), log: None };
        sources.add_needs(needs);
        sources
    }

    fn add_needs(&mut self, needs: impl IntoIterator<Item = Need>) {
        // A need for annotated objects leaves nearly all of the kind unpublished.
        let whole = needs.into_iter().filter(|need| need.annotation.is_none());
        self.watches.extend(whole.filter_map(|need| {
            Some((need.resource.parse().ok()?, [need.namespaces, need.namespace_patterns].concat()))
        }));
    }

    /// Adds the kinds that a cluster serves.
    pub fn add_catalog(&mut self, catalog: &Catalog) {
        self.resources.extend(catalog.kinds().filter_map(|kind| catalog.kind(&kind).cloned()));
    }

    /// Adds what every bridge has said it watches, and what the registered functions need.
    pub async fn read_log(&mut self, log: &Log, routes: &[Route]) -> Result<(), LogError> {
        let consumers = log.function_consumers(&self.settings.cluster).await?;
        self.add_needs(consumers.into_iter().flat_map(|consumer| consumer.registration.needs));
        let mut published = Published { origins: BTreeSet::new(), resources: Vec::new() };
        for event in log.latest_of_each(&format!("sys.*.{BRIDGE}.*.synced")).await? {
            let cluster = &event.topic().origin;
            published.origins.insert(cluster.clone());
            if let Data::Synced(synced) = &event.data {
                published.resources.extend(synced.resource.clone().map(|resource| (cluster.clone(), resource)));
            }
        }
        for subject in routes.iter().flat_map(|route| &route.subjects) {
            if let Some(origin) = literal(&tokens(subject, &self.settings.log.prefix), 1)
                && !published.origins.contains(origin)
                && log.last_message(&format!("*.{origin}.>")).await?.is_some()
            {
                published.origins.insert(origin.to_owned());
            }
        }
        self.resources.extend(published.resources.iter().map(|(_, resource)| resource.clone()));
        self.log = Some(published);
        Ok(())
    }

    pub(crate) fn has_read_log(&self) -> bool {
        self.log.is_some()
    }

    /// Whether a watch names the group with this token.
    pub(super) fn watches_group(&self, group: &str) -> bool {
        self.watches.iter().any(|(name, _)| name.parts().1.is_some_and(|named| token::escape(named) == group))
    }

    /// For a subject that is well spelt.
    pub(super) fn check(&self, tokens: &[String]) -> Option<(Fault, String)> {
        let family = literal(tokens, 0).and_then(|family| family.parse().ok());
        let origin = literal(tokens, 1);
        let cluster = Some(&*self.settings.cluster).filter(|_| family != Some(Family::Openstack));
        let cloud = self.settings.bridge.openstack.as_ref().map(|cloud| cloud.name());
        let cloud = cloud.filter(|_| matches!(family, None | Some(Family::Openstack | Family::Sys)));
        let own: Vec<&str> = cluster.into_iter().chain(cloud).collect();
        if let Some(other) = origin.filter(|origin| !own.contains(origin)) {
            let unlisted = || self.check_listed(tokens).filter(|_| family == Some(Family::K8s));
            return self.check_origin(other, &own).or_else(unlisted);
        }
        match (family?, origin) {
            (Family::K8s, Some(_)) => self.check_watched(tokens),
            (Family::K8s, None) => {
                let (_, text) = self.check_watched(tokens)?;
                match self.log {
                    Some(_) => self.check_listed(tokens),
                    None => Some((Fault::Unchecked, format!("unless another cluster publishes it, {text}"))),
                }
            }
            (Family::Audit, Some(_))
                if self.settings.bridge.audit.is_none() && self.settings.bridge.admission.is_none() =>
            {
                Some((
                    Fault::Unpublished,
                    "the audit webhook is off. Add [bridge.audit] or [bridge.admission] to the settings.".to_owned(),
                ))
            }
            (Family::Fn, Some(_)) | (Family::Custom, _) => {
                // A name with `_` is a Function's, which the settings do not list.
                let function = literal(tokens, 2).filter(|name| !name.contains('_'))?;
                let tables = [self.settings.functions().ok()?, self.settings.scripts().ok()?].concat();
                let meant =
                    closest(2, function, tables.iter().map(|table| &*table.name)).filter(|meant| *meant != function)?;
                Some((Fault::Unpublished, format!("there is no function `{function}`. Did you mean `{meant}`?")))
            }
            _ => None,
        }
    }

    /// For a cluster or cloud other than that of the settings, which may share the bus.
    fn check_origin(&self, origin: &str, own: &[&str]) -> Option<(Fault, String)> {
        if !token::is_dns_label(origin) {
            let text = format!("`{origin}` is no DNS label. Write `{}`.", origin.replace('_', "-"));
            return Some((Fault::Misspelt, text));
        }
        let Some(Published { origins, .. }) = &self.log else {
            if let Some(own) = own.iter().find(|own| is_typo_of(origin, own)) {
                let text = format!(
                    "these settings are for `{own}`, not `{origin}`. Did you mean `{own}`? If both exist, {ASK_THE_LOG}."
                );
                return Some((Fault::Unpublished, text));
            }
            let why = "is not the cluster or cloud of these settings, so another must share the bus";
            return Some((Fault::Unchecked, format!("`{origin}` {why}; {ASK_THE_LOG}.")));
        };
        if origins.contains(origin) {
            return None;
        }
        let known: BTreeSet<&str> = origins.iter().map(String::as_str).chain(own.iter().copied()).collect();
        let remedy = match nearest(origin, known.iter().copied()).or(own.first().copied()) {
            Some(meant) => format!("Did you mean `{meant}`?"),
            None => "Add [bridge.openstack] to the settings.".to_owned(),
        };
        Some((Fault::Unpublished, format!("the log has nothing of a cluster or cloud `{origin}`. {remedy}")))
    }

    /// Whether any bridge that the subject names has listed its kind.
    fn check_listed(&self, tokens: &[String]) -> Option<(Fault, String)> {
        let of_cluster = |cluster: &str| literal(tokens, 1).is_none_or(|origin| origin == cluster);
        let listed = self.log.as_ref()?.resources.iter().filter(|(cluster, _)| of_cluster(cluster));
        let listed: Vec<&Resource> = listed.map(|(_, resource)| resource).collect();
        let is_any_kind = literal(tokens, 2).or(literal(tokens, 3)).is_none();
        (!is_any_kind && !listed.iter().any(|resource| is_of(tokens, resource))).then(|| {
            (Fault::Unpublished, format!("no bridge there watches that kind. {}", self.remedy(tokens, &listed)))
        })
    }

    /// Whether this cluster's bridge watches the subject's kind, in its namespace.
    fn check_watched(&self, tokens: &[String]) -> Option<(Fault, String)> {
        let catalog = Catalog::new(self.resources.iter().cloned());
        let namespace = literal(tokens, 4);
        let mut watched = Vec::new();
        let mut unresolved = Vec::new();
        let mut elsewhere = BTreeSet::new();
        for (name, namespaces) in &self.watches {
            let resources = catalog.resolve(name).unwrap_or_default();
            if resources.is_empty() || name.is_whole_group() {
                unresolved.push(name);
            }
            for resource in resources.iter().filter(|resource| is_of(tokens, resource)) {
                let mut patterns =
                    namespaces.iter().flat_map(|listed| listed.parse::<wakeline_settings::NamespacePattern>());
                let is_inside = |namespace| namespaces.is_empty() || patterns.any(|pattern| pattern.matches(namespace));
                if !resource.namespaced || namespace.is_none_or(is_inside) {
                    return None;
                }
                elsewhere.extend(namespaces.iter().map(String::as_str));
            }
            watched.extend(resources);
        }
        let is_unknown = !self.resources.iter().any(|resource| is_of(tokens, resource));
        if is_unknown || literal(tokens, 3).is_none() {
            unresolved.retain(|name| may_name_group(name, literal(tokens, 2)));
            let is_named = |name: &&ResourceName| {
                literal(tokens, 3).is_none_or(|kind| {
                    name.is_whole_group()
                        || name.parts().0 == built_in::plural(kind)
                        || (name.parts().0 == kind && !kind.ends_with('s'))
                })
            };
            // The log shows a kind once its bridge has listed it, but a whole group may get new kinds.
            if unresolved.iter().any(|name| is_named(name) && (self.log.is_none() || name.is_whole_group())) {
                return None;
            }
            if self.log.is_none() && !unresolved.is_empty() {
                let why = "a subject has a custom resource's kind, in the singular, which only the cluster knows";
                return Some((Fault::Unchecked, format!("{why}; {ASK_THE_LOG}.")));
            }
        }
        let text = if elsewhere.is_empty() {
            format!("the bridge does not watch that kind. {}", self.remedy(tokens, &watched))
        } else {
            let namespaces = Vec::from_iter(elsewhere).join(", ");
            format!("the bridge watches it only in {namespaces}. Add the namespace in `bridge.watch`.")
        };
        let has_own_functions =
            self.settings.functions().is_ok_and(|tables| tables.iter().any(|table| table.runtime.external));
        Some(match self.log {
            None if has_own_functions => (Fault::Unchecked, format!("unless a function of yours needs it, {text}")),
            _ => (Fault::Unpublished, text),
        })
    }

    fn remedy(&self, tokens: &[String], watched: &[&Resource]) -> String {
        if let Some(resource) = self.resources.iter().find(|resource| is_of(tokens, resource)) {
            let name = if literal(tokens, 3).is_some() {
                resource.full_name()
            } else {
                format!("*.{}", GroupKind::group_token(&resource.group).replace('_', "."))
            };
            return format!("Add `{name}` to `bridge.watch`.");
        }
        let typed = tokens.iter().skip(2).take(2).map(String::as_str).collect::<Vec<_>>().join(".");
        let keys: Vec<String> = watched.iter().map(|resource| resource.group_kind().key()).collect();
        let same_kind = keys.iter().map(String::as_str).find(|key| key.split('.').nth(1) == literal(tokens, 3));
        match same_kind.or_else(|| closest(3, &typed, keys.iter().map(String::as_str))) {
            Some(meant) => format!("Did you mean `{meant}`? Otherwise add it to `bridge.watch`."),
            None => "Check its spelling and that the cluster has it, and add it to `bridge.watch`.".to_owned(),
        }
    }
}

/// Whether a `k8s` subject takes objects of `resource`.
fn is_of(tokens: &[String], resource: &Resource) -> bool {
    literal(tokens, 2).is_none_or(|group| group == GroupKind::group_token(&resource.group))
        && literal(tokens, 3).is_none_or(|kind| kind == resource.kind.to_lowercase())
}

/// After a resource's name, kubectl takes nothing, the start of its group, or a version and its group.
fn may_name_group(name: &ResourceName, group: Option<&str>) -> bool {
    match (name.parts().1.map(token::escape), group) {
        (Some(named), Some(group)) => group.starts_with(&named) || named.ends_with(group),
        (None, Some(group)) => group.contains('_'),
        (_, None) => true,
    }
}

/// Two letters swapped, or an inner one left out or added. Real siblings differ otherwise: `prod-a` and `prod-b`.
fn is_typo_of(typed: &str, name: &str) -> bool {
    let is_swap = typed.len() == name.len() && strsim::levenshtein(typed, name) == 2;
    let (shorter, longer) = if typed.len() < name.len() { (typed, name) } else { (name, typed) };
    let is_inner = typed.len() != name.len() && !longer.starts_with(shorter) && !longer.ends_with(shorter);
    let digits = |text: &str| text.replace(|c: char| !c.is_ascii_digit(), "");
    strsim::osa_distance(typed, name) == 1 && (is_swap || is_inner) && digits(typed) == digits(name)
}
