//! Checks a subject against the grammar and the known kinds, and works out the one that was meant.

use wakeline_schemas::{Family, GroupKind, OPENSTACK, Resource, escaping::printable, json_schema, token};
use wakeline_settings::{DRY_RUN_SUFFIX, FORWARDER, nearest};

use super::{Sources, closest, literal};

pub const CLOUD_SERVICES: [&str; 6] = ["compute", "network", "volume", "image", "identity", "unknown"];
pub const CLOUD_RESOURCES: [&str; 10] =
    ["server", "port", "floatingip", "volume", "image", "network", "subnet", "router", "project", "user"];
const PLUGIN_TYPES: [&str; 4] = ["CSIPlugin", "DevicePlugin", "DRAPlugin", "Unknown"];
const TOP_LEVEL_DOMAINS: [&str; 8] = ["io", "com", "dev", "org", "net", "sh", "co", "cloud"];
const DOTS: &str = "a dot in a name is written `_`";

/// Whether NATS takes `subject` as a filter of the log.
pub fn check_syntax(subject: &str, prefix: &str) -> Result<(), String> {
    let shown = printable(subject);
    let Some(rest) = subject.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('.')) else {
        let tokens: Vec<&str> = subject.trim().split('.').collect();
        let family = tokens.iter().position(|token| token.parse::<Family>().is_ok());
        let rest = family.or((tokens.len() > 1).then_some(1)).map_or(">".to_owned(), |start| tokens[start..].join("."));
        return Err(format!(
            "`{shown}` is not under the log's prefix, as all `subjects` must be. Did you mean `{prefix}.{}`?",
            printable(&rest)
        ));
    };
    let mut tokens = rest.strip_suffix(".>").unwrap_or(rest).split('.');
    let Some(bad) = tokens.find(|part| rest != ">" && *part != "*" && !token::is_valid(part)) else { return Ok(()) };
    let remedy = match bad {
        "" => "it has an empty token: write `*` for any, `core` for the core group, or `_` for no namespace".into(),
        ">" => "`>` can only be the last token: write `*` for each token that may be anything".into(),
        _ if bad.contains(['*', '>']) => {
            "a wildcard stands for a whole token: write `*`, and test the name in `when`".into()
        }
        _ => format!("write `{}` as `{}`", printable(bad), token::escape(bad.trim())),
    };
    Err(format!("`{shown}` in `subjects` is not valid: {remedy}"))
}

pub struct Correction {
    why: String,
    meant: Option<Vec<String>>,
}

impl Correction {
    fn new(why: impl Into<String>, meant: Option<Vec<String>>) -> Option<Self> {
        Some(Self { why: why.into(), meant })
    }

    pub fn describe(&self, prefix: &str) -> String {
        match &self.meant {
            Some(meant) => format!("{}. Did you mean `{prefix}.{}`?", self.why, meant.join(".")),
            None => format!("{}.", self.why),
        }
    }
}

/// `None` if some event could have such a subject. What is suggested has all its mistakes corrected.
pub fn correct(tokens: &[String], sources: &Sources) -> Option<Correction> {
    let mut all = first_mistake(tokens, sources)?;
    for _ in 0..2 * tokens.len() {
        let Some(next) = all.meant.as_ref().and_then(|meant| first_mistake(meant, sources)) else { break };
        if !all.why.contains(&next.why) {
            all.why = format!("{}; {}", all.why, next.why);
        }
        all.meant = next.meant;
    }
    Some(all)
}

fn first_mistake(tokens: &[String], sources: &Sources) -> Option<Correction> {
    let family = match tokens.first()?.as_str() {
        ">" => return None,
        "*" => {
            let fits = |family: &Family| first_mistake(&replaced(tokens, 0, family.to_string()), sources).is_none();
            let why = "no kind of event has such a subject: write its first token, such as `k8s`, to learn why";
            return Correction::new(why, None).filter(|_| !Family::ALL.iter().any(fits));
        }
        first if let Ok(family) = first.parse::<Family>() => family,
        first => {
            let known = Family::ALL.map(<&str>::from);
            let meant = nearest(first, known).or(first.to_lowercase().starts_with("kube").then_some("k8s"));
            let why = format!("the token after the prefix is one of {}", known.join(", "));
            return Correction::new(why, meant.map(|meant| replaced(tokens, 0, meant)));
        }
    };
    let subject = Typed { tokens, family, sources };
    let checks = [Typed::group_tokens, Typed::length, Typed::letter_case, Typed::kind, Typed::fixed_words];
    checks.iter().find_map(|check| check(&subject))
}

fn replaced(tokens: &[String], index: usize, token: impl Into<String>) -> Vec<String> {
    spliced(tokens, index..index + 1, [token.into()])
}

fn spliced(tokens: &[String], range: std::ops::Range<usize>, with: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut tokens = tokens.to_vec();
    tokens.splice(range, with);
    tokens
}

/// A subject as it was typed, without the prefix.
struct Typed<'a> {
    tokens: &'a [String],
    family: Family,
    sources: &'a Sources<'a>,
}

impl Typed<'_> {
    fn form(&self) -> &'static str {
        match self.family {
            Family::K8s => "<cluster>.<group>.<kind>.<namespace>.<name>.<action>",
            Family::Openstack => "<cloud>.<service>.<resource>.<project>.<id>.<action>",
            Family::Plugin => "<cluster>.<node>.<type>.<name>.<action>",
            Family::Audit => "<cluster>.<group>.<resource>.<namespace>.<name>.<subresource>.<verb>",
            Family::Fn => "<cluster>.<function>.<group>.<kind>.<namespace>.<name>.<outcome>",
            Family::Sys => "<cluster>.<component>.<topic>.<what>",
            Family::Custom => "<cluster>.<function>.<topic>",
        }
    }

    fn last_index(&self) -> usize {
        self.family.key_tokens() + 2
    }

    /// The kind follows the group, and the namespace and the name follow that.
    fn group_index(&self) -> Option<usize> {
        match self.family {
            Family::K8s | Family::Audit => Some(2),
            Family::Fn => Some(3),
            _ => None,
        }
    }

    fn last_tokens(&self) -> Vec<&'static str> {
        json_schema::event_types().iter().filter(|kind| kind.family == self.family).map(|kind| kind.last).collect()
    }

    fn is_group(&self, token: &str) -> bool {
        (self.family == Family::Fn && ["wakeline", OPENSTACK].contains(&token))
            || self.sources.resources.iter().any(|resource| GroupKind::group_token(&resource.group) == token)
    }

    /// The resources that kubectl would know by this name.
    fn named(&self, name: &str) -> impl Iterator<Item = &Resource> {
        let name = name.to_lowercase();
        self.sources.resources.iter().filter(move |resource| {
            resource.kind.eq_ignore_ascii_case(&name) || resource.plural == name || resource.short_names.contains(&name)
        })
    }

    fn kind_token(&self, resource: &Resource) -> String {
        if self.family == Family::Audit { resource.plural.clone() } else { resource.kind.to_lowercase() }
    }

    /// The correction that puts `token` at `index`.
    fn replace(&self, index: usize, token: impl Into<String>, why: impl Into<String>) -> Option<Correction> {
        Correction::new(why, Some(replaced(self.tokens, index, token)))
    }

    /// A group with its dots or its version, or left out, or in the cluster's place.
    fn group_tokens(&self) -> Option<Correction> {
        let index = self.group_index()?;
        let tokens = self.tokens;
        let group = literal(tokens, index)?.to_lowercase();
        let is_known = self.is_group(&group) || group.contains('_');
        for end in index + 2..=tokens.len() {
            let joined = tokens[index..end].join("_").to_lowercase();
            let ends_a_domain = !is_known && TOP_LEVEL_DOMAINS.contains(&tokens[end - 1].as_str());
            if literal(tokens, end - 1).is_none()
                || (!is_known && self.named(&tokens[index + 1]).any(|found| found.group.is_empty()))
            {
                break;
            }
            if self.is_group(&joined)
                || self.sources.watches_group(&joined)
                || (ends_a_domain && self.named(&group).next().is_none())
            {
                return Correction::new(DOTS, Some(spliced(tokens, index..end, [joined])));
            }
        }
        let is_version =
            |token: &str| token.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        if is_known
            && literal(tokens, index + 1).is_some_and(is_version)
            && literal(tokens, index + 2).is_some_and(|kind| self.named(kind).next().is_some())
        {
            return Correction::new("a subject has no API version", Some(spliced(tokens, index + 1..index + 2, [])));
        }
        let resource = self.named(&group).next().filter(|_| !is_known)?;
        let own_group = GroupKind::group_token(&resource.group);
        let why = format!("the form is `{}.{}`", self.family, self.form());
        let meant = if tokens[index - 1] == own_group { (index - 1, "*".to_owned()) } else { (index, own_group) };
        Correction::new(why, Some(spliced(tokens, meant.0..meant.0, [meant.1])))
    }

    fn length(&self) -> Option<Correction> {
        let tokens = self.tokens;
        let wanted = self.last_index() + 1;
        let end = tokens.len() - 1;
        if tokens.len() == wanted || (tokens.len() < wanted && tokens[end] == ">") {
            return None;
        }
        let form = format!("`{}.{}`", self.family, self.form());
        if tokens.len() < wanted {
            let place = if self.meant_last(&tokens[end], 0).is_some() { end } else { end + 1 };
            let wildcards = std::iter::repeat_n("*".to_owned(), wanted - tokens.len());
            let meant = spliced(tokens, place..place, wildcards);
            return Correction::new(format!("it has too few tokens for {form}"), Some(meant));
        }
        let is_last = |token: &str| token == "*" || self.last_tokens().contains(&token);
        if tokens[end] == ">" && end == wanted && is_last(&tokens[end - 1]) {
            return Correction::new(format!("it has too many tokens for {form}"), Some(tokens[..end].to_vec()));
        }
        let excess = tokens.len() - wanted;
        let joins = (2..end - excess).rev().filter_map(|start| {
            let range = start..start + excess + 1;
            let joined = match range.clone().filter_map(|index| literal(tokens, index)).count() {
                0 => "*".to_owned(),
                count if count == range.len() => tokens[range.clone()].join("_"),
                _ => return None,
            };
            Some(spliced(tokens, range, [joined]))
        });
        let meant = joins.min_by_key(|joined| first_mistake(joined, self.sources).is_some());
        Correction::new(format!("it has too many tokens for {form}, and {DOTS}"), meant)
    }

    fn letter_case(&self) -> Option<Correction> {
        let lower = match (self.group_index(), self.family) {
            (Some(group), Family::K8s | Family::Audit) => 1..=group + 2,
            (Some(group), _) => 1..=group + 1,
            (None, Family::Openstack | Family::Sys) => 1..=3,
            (None, _) => 1..=2,
        };
        // Only a few kinds, such as Roles, may have capitals in their names.
        let has_plain_names = |kind| {
            self.named(kind).next().is_some_and(|found| !found.group.ends_with(".k8s.io") && found.kind != "Event")
        };
        let name = (self.family == Family::K8s && literal(self.tokens, 3).is_some_and(has_plain_names)).then_some(5);
        let has_capitals = |token: &str| !token.contains('=') && token.contains(|c: char| c.is_ascii_uppercase());
        let index = lower.chain(name).find(|index| literal(self.tokens, *index).is_some_and(has_capitals))?;
        self.replace(index, self.tokens[index].to_lowercase(), "names and kinds are in lower case")
    }

    fn kind(&self) -> Option<Correction> {
        let index = self.group_index()?;
        let tokens = self.tokens;
        let group = literal(tokens, index);
        let in_group =
            |resource: &&Resource| group.is_none_or(|group| group == GroupKind::group_token(&resource.group));
        // The name of a custom resource's group has a dot.
        let is_built_in = group.is_some_and(|group| !group.contains('_') || group == token::ABSENT);
        if self.family == Family::Fn && matches!(group, Some("wakeline" | OPENSTACK)) {
            return None;
        }
        let kind = literal(tokens, index + 1);
        let resource = kind.and_then(|kind| self.named(kind).find(in_group));
        if let Some(found) = kind.and_then(|kind| self.named(kind).next()).filter(|_| is_built_in && resource.is_none())
        {
            let meant = GroupKind::group_token(&found.group);
            return self.replace(index, &meant, format!("the group of a {} is `{meant}`", found.kind));
        }
        if let Some(group) = group.filter(|group| is_built_in && !self.is_group(group)) {
            let known: Vec<String> =
                self.sources.resources.iter().map(|found| GroupKind::group_token(&found.group)).collect();
            let meant = nearest(group, known.iter().map(String::as_str)).map(|meant| replaced(tokens, index, meant));
            let remedy = "write a group's whole name with `_` for each dot, or `core`";
            return Correction::new(format!("there is no API group `{group}`: {remedy}"), meant);
        }
        let kind = kind?;
        let Some(resource) = resource else {
            let known: Vec<String> =
                self.sources.resources.iter().filter(in_group).map(|found| self.kind_token(found)).collect();
            let meant = closest(if is_built_in { 2 } else { 1 }, kind, known.iter().map(String::as_str))
                .filter(|_| group.is_some())?;
            return self.replace(index + 1, meant, format!("its group has no `{kind}`"));
        };
        if self.kind_token(resource) != kind {
            let why = match self.family {
                Family::Audit => "an audit subject has the resource, in the plural",
                _ => "a subject has the kind, in full and in the singular",
            };
            return self.replace(index + 1, self.kind_token(resource), why);
        }
        let namespace = literal(tokens, index + 2).filter(|_| self.family == Family::K8s && group.is_some())?;
        let (why, meant) = match (resource.namespaced, namespace) {
            (true, token::ABSENT) => (format!("a {} has a namespace", resource.kind), "*"),
            (true, _) | (false, token::ABSENT) => return None,
            (false, _) => (format!("a {} has no namespace", resource.kind), token::ABSENT),
        };
        self.replace(index + 2, meant, why)
    }

    fn meant_last(&self, typed: &str, edits: usize) -> Option<&'static str> {
        let known = self.last_tokens();
        let typed = typed.to_lowercase();
        let (word, edits) = match typed.as_str() {
            "modified" | "changed" | "patched" | "edited" if !known.contains(&"patch") => ("updated", 0),
            "modified" | "changed" => ("update", 0),
            "added" => ("created", 1),
            "removed" => ("deleted", 1),
            other => (other, edits),
        };
        closest(edits, word, known)
    }

    /// The tokens that come from a fixed list.
    fn fixed_words(&self) -> Option<Correction> {
        let tokens = self.tokens;
        let one_of = |index: usize, what: &str, known: &[&str], meant: Option<&str>| {
            let typed = literal(tokens, index).filter(|typed| !known.contains(typed))?;
            let meant = meant.or_else(|| nearest(typed, known.iter().copied()));
            let why = format!("{what} is not `{typed}` but one of {}", known.join(", "));
            Correction::new(why, meant.map(|meant| replaced(tokens, index, meant)))
        };
        let own = match self.family {
            Family::Openstack => one_of(2, "the service", &CLOUD_SERVICES, None).or_else(|| {
                let singular =
                    literal(tokens, 3)?.strip_suffix('s').filter(|singular| CLOUD_RESOURCES.contains(singular))?;
                self.replace(3, singular, "the resource is in the singular")
            }),
            Family::Plugin => literal(tokens, 3)
                .filter(|typed| !typed.ends_with("Plugin"))
                .and_then(|_| one_of(3, "the type", &PLUGIN_TYPES, None)),
            Family::Fn | Family::Sys
                if literal(tokens, 2).is_some_and(|name| name.trim_end_matches(DRY_RUN_SUFFIX) == FORWARDER) =>
            {
                let why = "no route carries a forwarder's own events, which could loop: alert on its metrics";
                Correction::new(why, None)
            }
            Family::Custom => return None,
            _ => None,
        };
        let last = self.last_index();
        own.or_else(|| one_of(last, "the last token", &self.last_tokens(), self.meant_last(literal(tokens, last)?, 2)))
    }
}
