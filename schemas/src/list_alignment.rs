//! Tells which item of a list is which after a change.
//!
//! No schema is at hand for custom resources, so an item's key is read from the item itself.

use std::{collections::HashMap, hash::Hash};

use serde_json::Value;

/// The fields that name an item. The first that it has counts.
const KEYS: [&str; 14] = [
    "name",
    "uid",
    "id",
    "key",
    "type",
    "containerPort",
    "port",
    "mountPath",
    "topologyKey",
    "ip",
    "host",
    "hostname",
    "path",
    "conditionType",
];

/// The fields that tell apart items of one name, such as two mounts of a volume.
const QUALIFIERS: [&str; 11] = [
    "kind",
    "namespace",
    "uid",
    "mountPath",
    "protocol",
    "effect",
    "value",
    "address",
    "sectionName",
    "port",
    "whenUnsatisfiable",
];

/// One step from the old list to the new. The numbers are indices: the old list's, then the new one's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The item is in both lists, and equal.
    Same(usize, usize),
    /// The item is in both lists, and may differ.
    Kept(usize, usize),
    Removed(usize),
    Added(usize),
    /// The item changed places with others. A [`Step::MovedIn`] takes it up.
    MovedOut(usize),
    MovedIn(usize, usize),
}

fn scalar<'a>(item: &'a Value, field: &str) -> Option<&'a Value> {
    item.get(field).filter(|value| value.is_string() || value.is_number())
}

/// The name one level down, as in `configMapRef.name` or `metadata.name`.
fn inner_name(item: &Value) -> Option<&Value> {
    item.as_object()?.values().find_map(|inner| scalar(inner, "name"))
}

/// What names an item, such as a container's `name` or a condition's `type`.
pub fn key(item: &Value) -> Option<&Value> {
    item.as_object()?;
    KEYS.iter().find_map(|field| scalar(item, field)).or_else(|| inner_name(item))
}

/// The key, and what tells the item from others with that key.
pub fn full_key(item: &Value) -> Option<Vec<&Value>> {
    let own = key(item)?;
    let qualifiers = QUALIFIERS.iter().filter_map(|field| scalar(item, field)).chain(inner_name(item));
    Some([own].into_iter().chain(qualifiers.filter(|value| *value != own)).collect())
}

/// Every item of both lists, in an order that keeps that of each. The time is O(n log n).
///
/// Two items with different keys are never one. Items without a key go by their content, and failing that by place.
pub fn align(old: &[Value], new: &[Value]) -> Vec<Step> {
    let start = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    let end = old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(old, new)| old == new).count();
    let old_end = old.len() - end;
    let new_end = new.len() - end;
    let mut steps: Vec<Step> = (0..start).map(|index| Step::Same(index, index)).collect();
    if old_end == start + 1 && new_end == old_end && key(&old[start]) == key(&new[start]) {
        steps.push(Step::Kept(start, start));
    } else {
        Matching::of(&old[..old_end], &new[..new_end], start).write(&mut steps);
    }
    steps.extend((0..end).map(|offset| Step::Same(old_end + offset, new_end + offset)));
    steps
}

/// For each item from `start` on, its index in the other list.
struct Matching<'a> {
    old: &'a [Value],
    new: &'a [Value],
    start: usize,
    in_new: Vec<Option<usize>>,
    in_old: Vec<Option<usize>>,
}

impl<'a> Matching<'a> {
    fn of(old: &'a [Value], new: &'a [Value], start: usize) -> Self {
        let mut matching = Self { old, new, start, in_new: vec![None; old.len()], in_old: vec![None; new.len()] };
        matching.match_sole(key);
        matching.match_by(Some);
        matching.match_by(full_key);
        matching.match_by(key);
        matching.match_sole(texts_without_key);
        matching
    }

    /// The unmatched items of each list, if both have some.
    fn unmatched(&self) -> Option<[Vec<usize>; 2]> {
        let of = |side: &[Option<usize>]| Vec::from_iter((self.start..side.len()).filter(|at| side[*at].is_none()));
        Some([of(&self.in_new), of(&self.in_old)]).filter(|sides| !sides.iter().any(Vec::is_empty))
    }

    fn join(&mut self, was: usize, is: usize) {
        self.in_new[was] = Some(is);
        self.in_old[is] = Some(was);
    }

    /// Matches items with equal marks, in their order.
    fn match_by<Mark: Hash + Eq>(&mut self, mark: impl Fn(&'a Value) -> Option<Mark>) {
        let Some([old, new]) = self.unmatched() else { return };
        let mut waiting = HashMap::<Mark, Vec<usize>>::new();
        for was in old.into_iter().rev() {
            mark(&self.old[was]).into_iter().for_each(|mark| waiting.entry(mark).or_default().push(was));
        }
        for is in new {
            if let Some(was) = mark(&self.new[is]).and_then(|mark| waiting.get_mut(&mark)?.pop()) {
                self.join(was, is);
            }
        }
    }

    /// Matches items that share a mark which no other unmatched item has.
    fn match_sole<Marks: IntoIterator<Item: Hash + Eq>>(&mut self, marks: impl Fn(&'a Value) -> Marks) {
        let Some([old, new]) = self.unmatched() else { return };
        let owners = |items: &'a [Value], indices: &[usize]| {
            let mut owners = HashMap::with_capacity(indices.len());
            for index in indices {
                for mark in marks(&items[*index]) {
                    owners.entry(mark).and_modify(|owner| *owner = None).or_insert(Some(*index));
                }
            }
            owners
        };
        let old_owners = owners(self.old, &old);
        let new_owners = owners(self.new, &new);
        for is in new {
            let sole_owner = |mark| old_owners.get(&mark).copied()?.filter(|_| new_owners[&mark].is_some());
            if let Some(was) =
                marks(&self.new[is]).into_iter().filter_map(sole_owner).find(|was| self.in_new[*was].is_none())
            {
                self.join(was, is);
            }
        }
    }

    fn write(&self, steps: &mut Vec<Step>) {
        let pairs = (self.start..self.new.len()).filter_map(|is| Some((self.in_old[is]?, is))).collect::<Vec<_>>();
        let mut was = self.start;
        let mut is = self.start;
        for (next_was, next_is) in longest_in_order(&pairs).into_iter().chain([(self.old.len(), self.new.len())]) {
            while was < next_was || is < next_is {
                let old_is_plain = was < next_was && self.in_new[was].is_none() && key(&self.old[was]).is_none();
                let new_is_plain = is < next_is && self.in_old[is].is_none() && key(&self.new[is]).is_none();
                if old_is_plain && new_is_plain {
                    steps.push(Step::Kept(was, is));
                    was += 1;
                    is += 1;
                } else if was < next_was && !(old_is_plain && is < next_is) {
                    steps.push(self.in_new[was].map_or(Step::Removed(was), |_| Step::MovedOut(was)));
                    was += 1;
                } else {
                    steps.push(self.in_old[is].map_or(Step::Added(is), |from| Step::MovedIn(from, is)));
                    is += 1;
                }
            }
            if was < self.old.len() {
                steps.push(Step::Kept(was, is));
                was += 1;
                is += 1;
            }
        }
    }
}

/// A custom resource may key its items by any field, such as an alerting rule's `alert`.
fn texts_without_key(item: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let fields = item.as_object().filter(|_| key(item).is_none());
    fields.into_iter().flatten().filter(|(_, value)| value.is_string())
}

/// The most pairs that rise in both indices. They come rising in the second.
fn longest_in_order(pairs: &[(usize, usize)]) -> Vec<(usize, usize)> {
    // For each length, the pair with the lowest first index at which a run of that length ends.
    let mut ends = Vec::<usize>::new();
    let mut previous = Vec::with_capacity(pairs.len());
    for (index, (was, _)) in pairs.iter().enumerate() {
        let length = ends.partition_point(|end| pairs[*end].0 < *was);
        previous.push(length.checked_sub(1).map(|shorter| ends[shorter]));
        match ends.get_mut(length) {
            Some(end) => *end = index,
            None => ends.push(index),
        }
    }
    let backwards = std::iter::successors(ends.last().copied(), |index| previous[*index]);
    let mut run: Vec<_> = backwards.map(|index| pairs[index]).collect();
    run.reverse();
    run
}
