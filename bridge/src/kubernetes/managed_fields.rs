//! Works out from `managedFields` who made a change, and names nobody where they do not show it.
//!
//! The API server gives a writer the fields that it adds or alters, and puts the time, in whole seconds, on its entry.
//! A deletion and a write that only removes fields leave no trace, and the entry of a `scale` has no time.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use jiff::{SignedDuration, Timestamp};
use serde_json::Map;
use wakeline_json::{Cursor, Fields, Members, members, value};
use wakeline_schemas::PatchOp;

/// Two writes within one second of the server's clock are seen no further apart than this.
const SAME_SECOND: SignedDuration = SignedDuration::from_secs(2);
/// Each level reads what differs once more.
const DEEPEST: usize = 16;

#[derive(Default)]
pub struct Managers<'a>(Vec<Entry<'a>>);

#[derive(Default)]
struct Entry<'a> {
    manager: Cow<'a, str>,
    operation: &'a str,
    subresource: &'a str,
    time: Option<Cow<'a, str>>,
    /// JSON, like `operation` and `subresource`.
    fields: &'a str,
}

/// What is kept of one state's entries, to tell which of the next state's are new.
pub struct Fingerprints {
    entries: Box<[u64]>,
    seen_at: Timestamp,
}

/// One write, which the bridge watched.
pub struct Write<'a> {
    pub old: &'a Fields,
    pub new: &'a Fields,
    pub patch: &'a [PatchOp],
    pub old_fingerprints: Option<&'a Fingerprints>,
    pub seen_at: Timestamp,
}

impl<'a> Entry<'a> {
    fn read(cursor: &mut Cursor<'a>) -> Option<Self> {
        let mut entry = Self::default();
        cursor.members(|key, cursor| {
            let json = cursor.skip()?;
            match &*key {
                "manager" => entry.manager = Cursor::new(json).text()?,
                "operation" => entry.operation = json,
                "subresource" => entry.subresource = json,
                "time" => entry.time = Cursor::new(json).text(),
                "fieldsV1" => entry.fields = json,
                _ => {}
            }
            Some(())
        })?;
        Some(entry)
    }

    fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (&self.manager, self.operation, self.subresource, &self.time).hash(&mut hasher);
        hasher.finish()
    }
}

impl<'a> Managers<'a> {
    pub fn read(managed_fields: Option<&'a str>) -> Self {
        let mut entries = Vec::new();
        let push = |cursor: &mut Cursor<'a>| Entry::read(cursor).map(|entry| entries.push(entry));
        Cursor::new(managed_fields.unwrap_or_default()).items(push).map(|()| Self(entries)).unwrap_or_default()
    }

    pub fn fingerprints(&self, seen_at: Timestamp) -> Fingerprints {
        Fingerprints { entries: self.0.iter().map(Entry::fingerprint).collect(), seen_at }
    }

    pub fn creator(&self) -> Option<&str> {
        only(self.0.iter())
    }

    pub fn writer(&self, write: &Write<'_>) -> Option<&str> {
        let paths = || write.patch.iter().map(PatchOp::path);
        // With nothing else changed, a client may have rewritten the entries themselves.
        if paths().all(|path| path == "/metadata/resourceVersion")
            || paths().any(|path| path.starts_with("/metadata/deletion"))
        {
            return None;
        }
        let newest = self.0.iter().filter_map(|entry| entry.time.as_ref()).max();
        let recent = || self.0.iter().filter(|entry| entry.time.is_none() || entry.time.as_ref() == newest);
        let stamped = write.old_fingerprints.and_then(|old| {
            only(recent().filter(|entry| entry.time.is_some() && !old.entries.contains(&entry.fingerprint())))
        });
        stamped.or_else(|| {
            // An entry whose time stood still for longer was not written now, whatever happened to its fields.
            let could_have_written = |entry: &&Entry<'_>| {
                write.old_fingerprints.is_none_or(|old| {
                    entry.time.is_none()
                        || write.seen_at.duration_since(old.seen_at) <= SAME_SECOND
                        || !old.entries.contains(&entry.fingerprint())
                })
            };
            let [old, new] = [write.old, write.new].map(Fields::members);
            let owns_change = |entry: &&Entry<'_>| {
                let owned = members(entry.fields).unwrap_or_default();
                new.iter().any(|(name, new)| {
                    let old = old.get(name).copied();
                    owned.get(&*["f:", name].concat()).is_some_and(|fields| owns_a_change(fields, old, new, DEEPEST))
                })
            };
            only(recent().filter(could_have_written).filter(owns_change))
        })
    }
}

fn only<'e, 'a: 'e>(mut entries: impl Iterator<Item = &'e Entry<'a>>) -> Option<&'e str> {
    let first = &*entries.next()?.manager;
    // The server makes these two up.
    let is_client = !matches!(first, "" | "before-first-apply" | "ancient-changes");
    (is_client && entries.all(|entry| entry.manager == first)).then_some(first)
}

/// Whether `fields` has a value that was added or altered. All three are JSON.
fn owns_a_change(fields: &str, old: Option<&str>, new: &str, levels: usize) -> bool {
    let Some(old) = old else { return true };
    if old == new || levels == 0 {
        return false;
    }
    let owned = members(fields).unwrap_or_default();
    if owned.is_empty() {
        // To own a map or a list itself says nothing of who altered what is in it. An empty text may be a blank.
        return !new.starts_with(['{', '[']) && old != "\"\"" && value(old) != value(new);
    }
    let [old, new] = [old, new].map(|json| members_of(json, &owned));
    owned.iter().any(|(key, fields)| {
        let new = new.get(key).copied();
        new.is_some_and(|new| owns_a_change(fields, old.get(key).copied(), new, levels - 1))
    })
}

/// The members of a map or a list, by the keys that `managedFields` has for them: `f:name`, `k:{"name":"a"}`, `v:"a"`.
fn members_of<'v>(json: &'v str, owned: &Members<'_>) -> Members<'v> {
    if let Some(fields) = members(json) {
        return fields.into_iter().map(|(name, field)| (format!("f:{name}").into(), field)).collect();
    }
    let model = owned.keys().find_map(|key| serde_json::from_str::<Map<_, _>>(key.strip_prefix("k:")?).ok());
    let key_of = |item: &str| {
        let Some(model) = &model else { return Some(format!("v:{}", value(item))) };
        let fields = members(item)?;
        let named = model.keys().map(|name| Some((name, value(fields.get(name.as_str())?))));
        let named = named.collect::<Option<BTreeMap<_, _>>>()?;
        Some(format!("k:{}", serde_json::to_string(&named).ok()?))
    };
    let mut items = Members::new();
    Cursor::new(json)
        .items(|cursor| cursor.skip().map(|item| items.extend(key_of(item).map(|key| (key.into(), item)))));
    items
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use wakeline_schemas::diff::diff;

    use super::*;

    fn entry(manager: &str, second: u8, spec: Value) -> Value {
        json!({"manager": manager, "time": format!("2026-01-01T00:00:0{second}Z"), "fieldsV1": {"f:spec": spec}})
    }

    /// `earlier` is the previous state's entries, and how many seconds ago it was seen.
    fn writer(old: Value, new: Value, entries: Value, earlier: Option<(Value, i64)>) -> Option<String> {
        let [old, new] = [old, new].map(|spec| json!({"spec": spec}));
        let seen_at = Timestamp::UNIX_EPOCH;
        let fingerprints = earlier.map(|(entries, ago)| {
            Managers::read(Some(&entries.to_string())).fingerprints(seen_at - SignedDuration::from_secs(ago))
        });
        let patch = diff(&old, &new);
        let write = Write {
            old: &Fields::of_value(&old),
            new: &Fields::of_value(&new),
            patch: &patch,
            old_fingerprints: fingerprints.as_ref(),
            seen_at,
        };
        Managers::read(Some(&entries.to_string())).writer(&write).map(str::to_owned)
    }

    #[test]
    fn within_one_second_the_owner_of_what_changed_wrote_it() {
        let item = |name: &str| json!({"f:env": {format!("k:{}", json!({"name": name})): {".": {}, "f:value": {}}}});
        let entries = json!([entry("ann", 1, item("a")), entry("bob", 1, item("b"))]);
        let env = |a: u8, b: u8| json!({"env": [{"name": "a", "value": a}, {"name": "b", "value": b}]});
        for earlier in [None, Some((entries.clone(), 0))] {
            assert_eq!(writer(env(1, 1), env(2, 1), entries.clone(), earlier.clone()).unwrap(), "ann");
            assert_eq!(writer(env(1, 1), env(1, 2), entries.clone(), earlier.clone()).unwrap(), "bob");
            assert_eq!(writer(env(1, 1), env(2, 2), entries.clone(), earlier), None);
        }
    }

    #[test]
    fn an_item_that_only_moved_names_nobody() {
        let entries = json!([entry("ann", 1, json!({"f:env": {"k:{\"name\":\"b\"}": {".": {}, "f:name": {}}}}))]);
        let env = |names: &[&str]| json!({"env": names.iter().map(|name| json!({"name": name})).collect::<Value>()});
        assert_eq!(writer(env(&["a", "b", "c"]), env(&["b"]), entries, None), None);
    }

    #[test]
    fn a_field_that_changed_without_its_owners_time_names_nobody() {
        let entries = json!([entry("ann", 1, json!({"f:size": {}}))]);
        assert_eq!(writer(json!({"size": 1}), json!({"size": 2}), entries.clone(), Some((entries, 60))), None);
    }

    #[test]
    fn an_entry_with_a_new_time_names_its_writer_even_for_a_removal() {
        let entries = |second| json!([entry("ann", second, json!({"f:a": {}})), entry("bob", 2, json!({"f:c": {}}))]);
        let found = writer(json!({"a": 1, "b": 1}), json!({"a": 1}), entries(3), Some((entries(1), 1)));
        assert_eq!(found.unwrap(), "ann");
    }
}
