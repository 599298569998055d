//! Where in a list a toleration must stand to take effect.
//!
//! For each `NoExecute` taint, Kubernetes takes the first toleration that matches, and evicts when that one's
//! `tolerationSeconds` are over. So one that follows a shorter match does nothing.

use std::cmp::Ordering;

use wakeline_sdk::prelude::*;

const NO_EXECUTE: &str = "NoExecute";
const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", NO_EXECUTE];

pub enum Placement {
    /// The list tolerates all that it would, for as long. Adding it would restart Pods for nothing.
    Covered,
    At(usize),
    /// It could take effect only by having Pods evicted sooner than the list says.
    WouldShorten,
}

/// For how long a taint is tolerated.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tolerated {
    Seconds(i64),
    Forever,
}

/// The taints that a toleration matches. `None` is any.
#[derive(Clone, Copy)]
struct Pattern<'a> {
    key: Option<&'a str>,
    value: Option<&'a str>,
    effect: Option<&'a str>,
    tolerated: Tolerated,
}

/// `None` is a key or value that no toleration names.
struct Taint<'a> {
    key: Option<&'a str>,
    value: Option<&'a str>,
    effect: &'a str,
}

impl<'a> Pattern<'a> {
    fn of(toleration: &'a Value) -> Self {
        let field = |name: &str| toleration[name].as_str().filter(|text| !text.is_empty());
        let seconds = toleration["tolerationSeconds"].as_i64();
        Self {
            key: field("key"),
            value: (field("operator") != Some("Exists")).then(|| field("value").unwrap_or_default()),
            effect: field("effect"),
            tolerated: seconds.map_or(Tolerated::Forever, |seconds| Tolerated::Seconds(seconds.max(0))),
        }
    }

    fn matches(&self, taint: &Taint) -> bool {
        let fits = |own: Option<&str>, its: Option<&str>| own.is_none() || own == its;
        fits(self.key, taint.key) && fits(self.value, taint.value) && fits(self.effect, Some(taint.effect))
    }
}

/// The position of the toleration that counts, and how long it tolerates the taint.
fn first_match(list: &[Pattern], taint: &Taint) -> Option<(usize, Tolerated)> {
    let position = list.iter().position(|pattern| pattern.matches(taint))?;
    Some((position, if taint.effect == NO_EXECUTE { list[position].tolerated } else { Tolerated::Forever }))
}

pub fn place<'a>(list: impl Iterator<Item = &'a Value>, wanted: &'a Value) -> Placement {
    let list: Vec<Pattern> = list.map(Pattern::of).collect();
    let wanted = Pattern::of(wanted);
    // Of the taints that it matches, one for each toleration that could treat them otherwise than the rest.
    let taints = list.iter().chain([&wanted]).flat_map(|other| {
        EFFECTS.map(|effect| Taint { key: wanted.key.or(other.key), value: wanted.value.or(other.value), effect })
    });
    let found: Vec<Option<(usize, Tolerated)>> =
        taints.filter(|taint| wanted.matches(taint)).map(|taint| first_match(&list, &taint)).collect();

    let positions = |order: Ordering| {
        let matches = found.iter().flatten().filter(move |(_, tolerated)| tolerated.cmp(&wanted.tolerated) == order);
        matches.map(|(position, _)| *position)
    };
    match positions(Ordering::Less).min().or(found.contains(&None).then_some(list.len())) {
        Some(position) if positions(Ordering::Greater).all(|longer| longer < position) => Placement::At(position),
        None if positions(Ordering::Greater).count() < found.len() => Placement::Covered,
        _ => Placement::WouldShorten,
    }
}
