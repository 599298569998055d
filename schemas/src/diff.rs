//! RFC 6902 patches that also say what each operation overwrites. List items are matched by their keys.

use serde_json::Value;

use crate::{
    PatchOp,
    escaping::{pointer_steps, push_pointer},
    list_alignment::{Step, align},
};

/// The operations that turn `old` into `new`.
pub fn diff(old: &Value, new: &Value) -> Vec<PatchOp> {
    let mut differ = Differ::default();
    differ.values(old, new);
    differ.patch
}

/// The value that `patch` turned into `new`. `None` if the two do not fit.
pub fn undo(new: &Value, patch: &[PatchOp]) -> Option<Value> {
    let mut value = new.clone();
    for operation in patch.iter().rev() {
        if let PatchOp::Replace { path, old, .. } = operation {
            *value.pointer_mut(path)? = old.clone();
            continue;
        }
        let (parent, last) = operation.path().split_at(operation.path().rfind('/')?);
        let step = pointer_steps(last).next()?;
        match (value.pointer_mut(parent)?, operation, step.parse::<usize>()) {
            (Value::Object(fields), PatchOp::Remove { old, .. }, _) => drop(fields.insert(step, old.clone())),
            (Value::Object(fields), _, _) => drop(fields.remove(&step)?),
            (Value::Array(items), PatchOp::Remove { old, .. }, Ok(at)) if at <= items.len() => {
                items.insert(at, old.clone());
            }
            (Value::Array(items), PatchOp::Add { .. }, Ok(at)) if at < items.len() => drop(items.remove(at)),
            _ => return None,
        }
    }
    Some(value)
}

#[derive(Default)]
struct Differ {
    path: String,
    patch: Vec<PatchOp>,
}

impl Differ {
    fn values(&mut self, old: &Value, new: &Value) {
        match (old, new) {
            (Value::Object(old), Value::Object(new)) => {
                old.iter().for_each(|(key, was)| self.member(key, Some(was), new.get(key)));
                let added = new.iter().filter(|(key, _)| !old.contains_key(*key));
                added.for_each(|(key, value)| self.member(key, None, Some(value)));
            }
            (Value::Array(old), Value::Array(new)) => self.lists(old, new),
            _ if old == new => {}
            _ => self.patch.push(PatchOp::Replace { path: self.path.clone(), value: new.clone(), old: old.clone() }),
        }
    }

    /// Works from the front, so the index of an item that stays is the one that it has in `new`.
    fn lists(&mut self, old: &[Value], new: &[Value]) {
        let mut index = 0_usize;
        for step in align(old, new) {
            match step {
                Step::Same(..) => {}
                Step::Kept(was, is) => self.member(&index.to_string(), Some(&old[was]), Some(&new[is])),
                Step::Added(is) | Step::MovedIn(_, is) => self.member(&index.to_string(), None, Some(&new[is])),
                Step::Removed(was) | Step::MovedOut(was) => {
                    self.member(&index.to_string(), Some(&old[was]), None);
                    continue;
                }
            }
            index += 1;
        }
    }

    fn member(&mut self, step: &str, old: Option<&Value>, new: Option<&Value>) {
        let parent = self.path.len();
        push_pointer(&mut self.path, step);
        match (old, new) {
            (Some(old), Some(new)) => self.values(old, new),
            (Some(old), None) => self.patch.push(PatchOp::Remove { path: self.path.clone(), old: old.clone() }),
            (None, Some(new)) => self.patch.push(PatchOp::Add { path: self.path.clone(), value: new.clone() }),
            (None, None) => {}
        }
        self.path.truncate(parent);
    }
}
