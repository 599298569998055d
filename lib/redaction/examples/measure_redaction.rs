//! Measures redaction on a folder of objects: `cargo run --example measure_redaction -- FOLDER`.
//!
//! Each `.jsonl` file in the folder has one object a line. `planted.txt` has the secrets that were planted in them, one a
//! line. The program prints each value in which one was missed, and each redacted value that holds none: those are
//! false alarms, or credentials that nobody planted. Secrets are left out, since all their values are blanked.

use std::{collections::BTreeSet, error::Error, fs, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use wakeline_redaction::Rules;
use wakeline_schemas::escaping::push_pointer;

#[derive(Debug, Default)]
struct Counts {
    objects: usize,
    values: usize,
    with_planted_secret: usize,
    missed: usize,
    otherwise_redacted: usize,
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("name a folder with .jsonl files and planted.txt")?);
    let planted = fs::read_to_string(folder.join("planted.txt"))?;
    let holds_secret = |text: &str| {
        let decoded = BASE64_STANDARD.decode(text).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let holds = |secret: &str| text.contains(secret) || decoded.as_ref().is_ok_and(|text| text.contains(secret));
        planted.lines().any(|secret| !secret.is_empty() && holds(secret))
    };
    let files: BTreeSet<PathBuf> = fs::read_dir(&folder)?.flatten().map(|entry| entry.path()).collect();
    let mut counts = Counts::default();
    for file in files.iter().filter(|file| file.extension().is_some_and(|extension| extension == "jsonl")) {
        for line in fs::read_to_string(file)?.lines() {
            let object: Value = serde_json::from_str(line)?;
            if object["kind"] == "Secret" {
                continue;
            }
            let mut redacted = object.clone();
            Rules::default().apply_to_value(&mut redacted);
            counts.objects += 1;
            each_text(&object, &mut String::new(), &mut |pointer, before| {
                let after = redacted.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
                let is_planted = holds_secret(before);
                counts.values += 1;
                counts.with_planted_secret += usize::from(is_planted);
                let place = || format!("{}\t{pointer}\t{}", file.display(), variable(&object, pointer));
                if is_planted && holds_secret(after) {
                    counts.missed += 1;
                    let lines: Vec<&str> = after.lines().filter(|line| holds_secret(line)).collect();
                    println!("missed\t{}\t{lines:?}", place());
                } else if !is_planted && after != before {
                    counts.otherwise_redacted += 1;
                    let kept: BTreeSet<&str> = after.lines().collect();
                    let lines: Vec<&str> = before.lines().filter(|line| !kept.contains(line)).collect();
                    println!("redacted\t{}\t{lines:?}", place());
                }
            });
        }
    }
    println!("{counts:?}");
    Ok(())
}

fn each_text(value: &Value, pointer: &mut String, visit: &mut impl FnMut(&str, &str)) {
    let children: Vec<(String, &Value)> = match value {
        Value::String(text) => return visit(pointer, text),
        Value::Object(fields) => fields.iter().map(|(key, child)| (key.clone(), child)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
        _ => return,
    };
    for (step, child) in children {
        let parent = pointer.len();
        push_pointer(pointer, &step);
        each_text(child, pointer, visit);
        pointer.truncate(parent);
    }
}

/// The name beside a `value`.
fn variable<'a>(object: &'a Value, pointer: &str) -> &'a str {
    let name = pointer.strip_suffix("/value").and_then(|parent| object.pointer(parent)?["name"].as_str());
    name.unwrap_or_default()
}
