//! The patch between two objects that are JSON texts. Only the fields whose text differs are parsed.

use serde_json::Value;
use wakeline_json::{Fields, Members, members};
use wakeline_schemas::{PatchOp, diff::diff};

/// Each level that is compared as text reads what differs once more.
const LEVELS_AS_TEXT: usize = 2;

/// The same as [`diff`].
pub fn diff_text(old: &Fields, new: &Fields) -> Vec<PatchOp> {
    let [old, new] = without_common(old.members(), new.members(), LEVELS_AS_TEXT);
    diff(&old, &new)
}

fn without_common<'a>(old: Members<'a>, mut new: Members<'a>, levels: usize) -> [Value; 2] {
    let fields = |json| (levels > 1).then(|| members(json)).flatten();
    let mut was = serde_json::Map::new();
    let mut is = serde_json::Map::new();
    for (key, old) in old {
        match new.remove(&key) {
            Some(new) if new == old => {}
            Some(new) => {
                let [old, new] = match fields(old).zip(fields(new)) {
                    Some((old, new)) => without_common(old, new, levels - 1),
                    None => [old, new].map(wakeline_json::value),
                };
                was.insert(key.to_string(), old);
                is.insert(key.into_owned(), new);
            }
            None => drop(was.insert(key.into_owned(), wakeline_json::value(old))),
        }
    }
    is.extend(new.into_iter().map(|(key, added)| (key.into_owned(), wakeline_json::value(added))));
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
                let key = random.choice(["a", "b/~", "\"<\n"]).unwrap();
                json!({key: value(&mut random, levels), "c": value(&mut random, levels)})
            });
            // Go escapes `<`.
            let respelt = new.to_string().replace('<', "\\u003c");
            let respelt = Fields::of_members(&members(&respelt).unwrap());
            assert_eq!(diff_text(&Fields::of_value(&old), &respelt), diff(&old, &new), "{old} {new}");
        }
    }
}
