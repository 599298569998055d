use fastrand::Rng;
use serde_json::{Value, json};
use wakeline_schemas::diff::{diff, undo};

fn random_value(random: &mut Rng, depth: u32) -> Value {
    match random.u8(..if depth == 0 { 3 } else { 6 }) {
        0 => Value::Null,
        1 => random.u8(..3).into(),
        2 => "text".into(),
        3 => (0..random.usize(..5)).map(|_| random_value(random, depth - 1)).collect(),
        _ => (0..random.usize(..5))
            .map(|_| (["a", "b", "a/b", "~1", "", "0", "-"][random.usize(..7)], random_value(random, depth - 1)))
            .collect(),
    }
}

#[test]
fn another_implementation_gets_the_new_value_from_the_patch_and_finds_each_old_value() {
    let mut random = Rng::with_seed(7);
    for _ in 0..5_000 {
        let (mut value, new) = (random_value(&mut random, 3), random_value(&mut random, 3));
        assert_eq!(undo(&new, &diff(&value, &new)).as_ref(), Some(&value));
        for operation in json!(diff(&value, &new)).as_array().unwrap() {
            if operation["op"] != "add" {
                assert_eq!(value.pointer(operation["path"].as_str().unwrap()), operation.get("old"));
            }
            json_patch::patch(&mut value, &[serde_json::from_value(operation.clone()).unwrap()]).unwrap();
        }
        assert_eq!(value, new);
    }
}

#[test]
fn one_item_put_in_or_taken_out_is_one_operation() {
    let (short, long) = (json!({"l": [1, 3, 4]}), json!({"l": [1, 2, 3, 4]}));
    assert_eq!(json!(diff(&short, &long)), json!([{"op": "add", "path": "/l/1", "value": 2}]));
    assert_eq!(json!(diff(&long, &short)), json!([{"op": "remove", "path": "/l/1", "old": 2}]));
    assert_eq!(diff(&long, &long), []);
}
