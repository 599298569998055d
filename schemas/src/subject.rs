//! The subject grammar. Subjects here lack the stream's prefix (`wakeline.`), which is a setting.

use std::{fmt, str::FromStr};

use strum::{Display, EnumString, IntoStaticStr};

use crate::{DecodeError, ObjectRef, token};

/// The group of a cloud's resources in outcomes and attributes, and the source's component in `sys` subjects.
pub const OPENSTACK: &str = "openstack";

/// The first token of a subject: where its events come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Display, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Family {
    K8s,
    Openstack,
    Plugin,
    Audit,
    Fn,
    Sys,
    /// What a function emits. Its last token is the function's own word.
    Custom,
}

impl Family {
    pub const ALL: [Self; 7] =
        [Self::K8s, Self::Openstack, Self::Plugin, Self::Audit, Self::Fn, Self::Sys, Self::Custom];

    /// How many tokens stand between the cluster's name and the last token.
    pub fn key_tokens(self) -> usize {
        match self {
            Self::Custom => 1,
            Self::Sys => 2,
            Self::Plugin => 3,
            Self::K8s | Self::Openstack => 4,
            Self::Audit | Self::Fn => 5,
        }
    }
}

/// A subject without its last token: everything that is said about one object.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Display)]
#[display("{family}.{origin}.{key}")]
pub struct Topic {
    pub family: Family,
    /// The cluster or cloud.
    pub origin: String,
    /// The escaped middle tokens; also the event's `subject` and `partitionkey`.
    pub key: String,
}

impl Topic {
    /// A topic from names that are not escaped yet.
    pub fn new(family: Family, origin: &str, names: &[&str]) -> Self {
        debug_assert_eq!(names.len(), family.key_tokens());
        let key = names.iter().map(|name| token::escape(name)).collect::<Vec<_>>().join(".");
        Self { family, origin: origin.to_owned(), key }
    }

    /// The changes of one Kubernetes object.
    pub fn object(cluster: &str, object: &ObjectRef) -> Self {
        Self { family: Family::K8s, origin: cluster.to_owned(), key: object.key() }
    }

    /// What one function did to one target.
    pub fn outcome(cluster: &str, function: &str, target: &ObjectRef) -> Self {
        let key = format!("{}.{}", token::escape(function), target.key());
        Self { family: Family::Fn, origin: cluster.to_owned(), key }
    }

    /// What a component says about a resource, or about itself where `resource` is empty.
    pub fn system(origin: &str, component: &str, resource: &str) -> Self {
        Self::new(Family::Sys, origin, &[component, resource])
    }

    /// Whether `origin` names a cloud, not a cluster.
    pub fn is_of_a_cloud(&self) -> bool {
        self.family == Family::Openstack
            || (self.family == Family::Sys && self.key.split('.').next() == Some(OPENSTACK))
    }

    pub fn subject(&self, last: impl fmt::Display) -> Subject {
        Subject { topic: self.clone(), last: last.to_string() }
    }

    /// The filter that matches each subject of this topic.
    pub fn filter(&self) -> String {
        [self.family.into(), &*self.origin, &self.key, "*"].join(".")
    }
}

/// Where one event is stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[display("{topic}.{last}")]
pub struct Subject {
    pub topic: Topic,
    /// The action, outcome or notice. Kept as text, since later releases may add some.
    pub last: String,
}

impl Subject {
    /// The CloudEvents `type`.
    pub fn event_type(&self) -> String {
        ["io.wakeline.", self.topic.family.into(), ".", &self.last].concat()
    }

    /// The CloudEvents `source`.
    pub fn source(&self) -> String {
        ["/wakeline/", self.topic.family.into(), "/", &self.topic.origin].concat()
    }

    /// Checks that an event's `source`, `subject` and `type` stand for this subject.
    pub fn check_attributes(&self, source: &str, subject: &str, r#type: &str) -> Result<(), DecodeError> {
        let is_joined = |text: &str, parts: [&str; 4]| parts.into_iter().try_fold(text, str::strip_prefix) == Some("");
        let Topic { family, origin, key } = &self.topic;
        DecodeError::unless_all([
            ("type", is_joined(r#type, ["io.wakeline.", family.into(), ".", &self.last])),
            ("source", is_joined(source, ["/wakeline/", family.into(), "/", origin])),
            ("subject", subject == key),
        ])
    }

    /// Without those that repeat or lie within another, which NATS refuses in one consumer.
    pub fn without_overlap(filters: impl IntoIterator<Item = String>) -> Vec<String> {
        let all: std::collections::BTreeSet<String> = filters.into_iter().collect();
        let covered = |filter: &String| all.iter().any(|other| other != filter && Self::covers(other, filter));
        all.iter().filter(|filter| !covered(filter)).cloned().collect()
    }

    /// Also joins those that overlap in part, which some versions of NATS refuse too. So they may match more.
    pub fn disjoint(filters: impl IntoIterator<Item = String>) -> Vec<String> {
        let joined = |one: &str, other: &str| {
            let mut tokens = Vec::new();
            for pair in one.split('.').zip(other.split('.')) {
                tokens.push(match pair {
                    (">", _) | (_, ">") => ">",
                    (a, b) if a == b => a,
                    ("*", _) | (_, "*") => "*",
                    _ => return None,
                });
            }
            let is_open = tokens.last() == Some(&">");
            (is_open || one.split('.').count() == other.split('.').count()).then(|| tokens.join("."))
        };
        let mut done = Vec::<String>::new();
        for mut filter in Self::without_overlap(filters) {
            while let Some((at, wide)) = done.iter().enumerate().find_map(|(at, old)| Some((at, joined(old, &filter)?)))
            {
                done.remove(at);
                filter = wide;
            }
            done.push(filter);
        }
        Self::without_overlap(done)
    }

    /// Whether `filter` matches every subject that `other` matches. Either may hold `*` and `>`.
    pub fn covers(filter: &str, other: &str) -> bool {
        let mut others = other.split('.');
        for wanted in filter.split('.') {
            match (wanted, others.next()) {
                (">", Some(_)) => return true,
                ("*", Some(found)) if found != ">" => {}
                (wanted, Some(found)) if wanted == found => {}
                _ => return false,
            }
        }
        others.next().is_none()
    }
}

impl FromStr for Subject {
    type Err = DecodeError;

    fn from_str(text: &str) -> Result<Self, DecodeError> {
        // Each event comes this way, and a search for a `char` takes longer to start than a token is long.
        let first = |text: &str| text.bytes().position(|byte| byte == b'.').ok_or(DecodeError::Subject);
        let (family, rest) = text.split_at(first(text)?);
        let family: Family = family.parse().map_err(|_| DecodeError::Unknown)?;
        let (origin, rest) = rest[1..].split_at(first(&rest[1..])?);
        let rest = &rest[1..];
        let last_dot = rest.bytes().rposition(|byte| byte == b'.').ok_or(DecodeError::Subject)?;
        let (key, last) = (&rest[..last_dot], &rest[last_dot + 1..]);
        if !token::is_dns_label(origin) || token::count_valid(rest) != Some(family.key_tokens() + 1) {
            return Err(DecodeError::Subject);
        }
        Ok(Self { topic: Topic { family, origin: origin.to_owned(), key: key.to_owned() }, last: last.to_owned() })
    }
}
