//! JSON that stays text. Most of an object goes from the API server to the log unread, and a tree of it would be the
//! largest part of an event's cost.

use std::{
    borrow::{Borrow, Cow},
    collections::BTreeMap,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use wakeline_schemas::{PatchOp, diff::diff};

/// Each level that is compared as text reads what differs once more.
const LEVELS_AS_TEXT: usize = 2;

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

/// One answer to a list request.
#[derive(Deserialize)]
pub struct Page<'a> {
    pub metadata: PageMetadata,
    #[serde(borrow)]
    pub items: Option<Vec<RawObject<'a>>>,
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

/// The same as [`diff`], but parses only the fields whose text differs.
pub fn diff_text(old: &RawValue, new: &RawValue) -> Vec<PatchOp> {
    let [old, new] = without_common(old, new, LEVELS_AS_TEXT);
    diff(&old, &new)
}

fn without_common(old: &RawValue, new: &RawValue, levels: usize) -> [Value; 2] {
    let whole = |raw: &RawValue| parse::<Value>(raw).unwrap_or_default();
    let fields = |raw| (levels > 0).then(|| parse::<RawObject>(raw)).flatten();
    let Some((old, mut new)) = fields(old).zip(fields(new)) else { return [old, new].map(whole) };
    let mut was = serde_json::Map::new();
    let mut is = serde_json::Map::new();
    for (key, old) in old {
        match new.remove(&key) {
            Some(new) if new.get() == old.get() => {}
            Some(new) => {
                let [old, new] = without_common(old, new, levels - 1);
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
            let old = value(&mut random, levels);
            let new = value(&mut random, levels);
            // Go spells it so.
            let respelt = RawValue::from_string(new.to_string().replace('<', "\\u003c")).unwrap();
            assert_eq!(diff_text(&text_of(&old), &respelt), diff(&old, &new), "{old} {new}");
        }
    }
}
