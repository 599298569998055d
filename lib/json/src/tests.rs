use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::*;

const TEXTS: [&str; 6] =
    ["", "a", "b/~", "\"<\n\\", "é\u{1}😀", "a long text, with a line\nthat ends past a chunk of SIMD"];

fn value(random: &mut fastrand::Rng, levels: u8) -> Value {
    let keys = TEXTS.into_iter().filter(|_| random.bool()).collect::<Vec<_>>();
    match random.u8(..6) {
        choice if levels == 0 || choice == 0 => {
            json!([null, true, -1, 0.5, random.choice(TEXTS)])[random.usize(..5)].take()
        }
        1 => keys.iter().map(|_| value(random, levels - 1)).collect(),
        _ => keys.iter().map(|key| (*key, value(random, levels - 1))).collect(),
    }
}

/// In the order of a tree's nodes.
fn pointers(value: &Value, own: String, all: &mut Vec<String>) {
    all.push(own.clone());
    for (key, member) in value.as_object().into_iter().flatten() {
        pointers(member, format!("{own}/{}", key.replace('~', "~0").replace('/', "~1")), all);
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        pointers(item, format!("{own}/{index}"), all);
    }
}

#[test]
fn a_tree_is_written_with_what_was_set_in_it_and_all_else_as_it_was() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let mut expected = json!({"\"": value(&mut random, 3), "b": value(&mut random, 3)});
        // Go escapes `<`.
        let json = if random.bool() { format!("{expected:#}") } else { expected.to_string().replace('<', "\\u003c") };
        let mut all = Vec::new();
        pointers(&expected, String::new(), &mut all);
        let mut tree = Tree::parse(&json).unwrap();
        for index in (1..all.len()).rev().filter(|_| random.u8(..8) == 0) {
            let text = TEXTS[index % TEXTS.len()];
            tree.set(index, Content::Text(text.into()));
            *expected.pointer_mut(&all[index]).unwrap() = text.into();
        }
        let fields = tree.into_fields();
        assert_eq!(serde_json::from_slice::<Value>(&to_vec(&[&fields])).unwrap(), json!([expected]), "{json}");
        assert_eq!(Some(fields.members()), members(fields.json()));
        assert_eq!(Fields::of_members(&fields.members()).members(), fields.members());
    }
}

#[test]
fn a_mangled_text_is_read_or_skipped_just_where_serde_json_does_so() {
    let mut random = fastrand::Rng::with_seed(2);
    let deep = [127, 128, 300].map(|levels| "[".repeat(levels) + &"]".repeat(levels));
    let pieces =
        ["\\ud800", "1e999", "-", "01", "NaN", "\"", ",", ":", "}", "]", "\n", "\\", &deep[0], &deep[1], &deep[2]];
    let mut counts = [0; 3];
    for _ in 0..5000 {
        let mut json = value(&mut random, 2).to_string();
        let start = json.floor_char_boundary(random.usize(..json.len()));
        let end = json.floor_char_boundary(start + random.usize(..5));
        json.replace_range(start..end, random.choice(pieces).unwrap());
        let mut cursor = Cursor::new(&json);
        let skipped = cursor.skip().filter(|_| cursor.end().is_some());
        assert_eq!(skipped, serde_json::from_str::<IgnoredAny>(&json).ok().map(|_| json.trim()), "{json}");
        let read = Tree::parse(&json).map(|tree| serde_json::from_slice::<Value>(&tree.into_json()).unwrap());
        assert_eq!(read, serde_json::from_str(&json).ok(), "{json}");
        counts[usize::from(skipped.is_some()) + usize::from(read.is_some())] += 1;
    }
    assert!(counts.iter().all(|count| *count > 50), "{counts:?}");
}
