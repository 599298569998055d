//! JSON that stays text. Most of an object goes from the API server to the log unread, and a tree of it would be the
//! largest part of an event's cost.

use std::{
    borrow::{Borrow, Cow},
    collections::BTreeMap,
    fmt,
};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{MapAccess, Visitor},
};
use serde_json::{Value, value::RawValue};
use wakeline_schemas::{PatchOp, diff::diff};

/// Each level that is compared as text reads what differs once more.
const LEVELS_AS_TEXT: usize = 2;
/// A field's key and its place in the map.
const FIELD_OVERHEAD: usize = 96;

/// An object as the text of each top-level field, so that an update need not read those that stayed the same.
pub type Fields = BTreeMap<Box<str>, Box<RawValue>>;

/// An object's fields, not parsed yet. Skipping over JSON has no limit of depth.
pub type RawObject<'a> = BTreeMap<Key<'a>, &'a RawValue>;

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Key<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Borrow<str> for Key<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// An object as the API server sends it. `metadata` is often half of it, so that is split in the same pass.
#[derive(Default)]
pub struct ServedObject<'a> {
    pub metadata: RawObject<'a>,
    pub other_fields: RawObject<'a>,
}

impl<'de: 'a, 'a> Deserialize<'de> for ServedObject<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for ServedObject<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(key) = fields.next_key::<Key>()? {
            match &*key.0 {
                "metadata" => self.metadata = fields.next_value::<Option<_>>()?.unwrap_or_default(),
                _ => drop(self.other_fields.insert(key, fields.next_value()?)),
            }
        }
        Ok(self)
    }
}

/// One answer to a list request.
#[derive(Deserialize)]
pub struct Page<'a> {
    pub metadata: PageMetadata,
    #[serde(borrow)]
    pub items: Option<Vec<ServedObject<'a>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PageMetadata {
    pub resource_version: String,
    #[serde(default)]
    pub r#continue: String,
}

pub fn parse<'a, T: Deserialize<'a>>(raw: &'a RawValue) -> Option<T> {
    serde_json::from_str(raw.get()).ok()
}

pub fn text_of(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("it is plain JSON")
}

/// `object` must be a map.
pub fn fields_of(object: &Value) -> Fields {
    object.as_object().into_iter().flatten().map(|(key, field)| (key.as_str().into(), text_of(field))).collect()
}

/// About how much memory they take.
pub fn size_of_fields(fields: &Fields) -> usize {
    fields.values().map(|field| FIELD_OVERHEAD + field.get().len()).sum()
}

/// The same as [`diff`], but parses only the fields whose text differs.
pub fn diff_text(old: &Fields, new: &Fields) -> Vec<PatchOp> {
    let [old, new] =
        [old, new].map(|fields| fields.iter().map(|(key, field)| (Key(Cow::Borrowed(key)), &**field)).collect());
    let [old, new] = without_common(old, new, LEVELS_AS_TEXT);
    diff(&old, &new)
}

fn without_common<'a>(old: RawObject<'a>, mut new: RawObject<'a>, levels: usize) -> [Value; 2] {
    let whole = |raw: &RawValue| parse::<Value>(raw).unwrap_or_default();
    let fields = |raw| (levels > 1).then(|| parse::<RawObject>(raw)).flatten();
    let mut was = serde_json::Map::new();
    let mut is = serde_json::Map::new();
    for (key, old) in old {
        match new.remove(&key) {
            Some(new) if new.get() == old.get() => {}
            Some(new) => {
                let [old, new] = match fields(old).zip(fields(new)) {
                    Some((old, new)) => without_common(old, new, levels - 1),
                    None => [old, new].map(whole),
                };
                was.insert(key.0.to_string(), old);
                is.insert(key.0.into_owned(), new);
            }
            None => drop(was.insert(key.0.into_owned(), whole(old))),
        }
    }
    is.extend(new.into_iter().map(|(key, added)| (key.0.into_owned(), whole(added))));
    [was.into(), is.into()]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn value(random: &mut fastrand::Rng, levels: u8) -> Value {
        let keys = ["a", "b/~", "\"<\n"].into_iter().filter(|_| random.u8(..4) > 0).collect::<Vec<_>>();
        match random.u8(..8) {
            choice if levels == 0 || choice == 0 => json!([null, 1, "a"])[random.usize(..3)].take(),
            1 => keys.iter().map(|_| value(random, levels - 1)).collect(),
            _ => keys.iter().map(|key| (*key, value(random, levels - 1))).collect(),
        }
    }

    #[test]
    fn a_diff_of_texts_is_the_diff_of_their_values() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..3000 {
            let levels = random.u8(..5);
            let [old, new] = [(); 2].map(|()| {
                let key = random.choice(["a", "b/~"]).unwrap();
                json!({key: value(&mut random, levels), "c": value(&mut random, levels)})
            });
            // Go escapes `<`.
            let respelt = serde_json::from_str(&new.to_string().replace('<', "\\u003c")).unwrap();
            assert_eq!(diff_text(&fields_of(&old), &respelt), diff(&old, &new), "{old} {new}");
        }
    }
}
