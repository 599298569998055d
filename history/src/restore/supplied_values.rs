//! Matches the values that the user supplies with the redacted values of a restore, and asks for the rest.

use std::{
    collections::{BTreeMap, HashMap},
    io,
};

use anyhow::{anyhow, bail, ensure};
use futures::future::LocalBoxFuture;
use serde_json::Value;

use super::{
    Item, fill_placeholders,
    manifest::{Manifest, Redacted, Replacement},
};
use crate::field_changes::REDACTED;

/// Asks the user for a secret. Gives `None` if they skip it.
pub type Prompt = fn(String) -> LocalBoxFuture<'static, io::Result<Option<String>>>;

/// One redacted value: the name of its object, its pointer, and how many secrets it holds.
type ValueId = (String, String, usize);

/// One `--set`, `--set-file` or `--omit`.
pub struct ValueFlag<'a> {
    /// Names the flag in messages. What follows `--set` is never quoted, since it may be a secret in the wrong place.
    pub label: String,
    pub name: &'a str,
    /// `None` leaves the value out.
    pub value: Option<Vec<u8>>,
}

enum Given {
    Whole(Vec<u8>),
    /// By their numbers, from 1.
    Parts(BTreeMap<usize, Vec<u8>>),
    LeaveOut,
    /// What the living object has.
    Kept(Value),
}

pub struct SuppliedValues {
    /// The shortest unique name of each redacted value.
    names: BTreeMap<ValueId, String>,
    given: HashMap<ValueId, Given>,
    prompt: Option<Prompt>,
    /// Each secret so far, in each form that an error of the API server may quote.
    secrets: Vec<String>,
}

fn value_id(item: &Item, redacted: &Redacted) -> ValueId {
    (item.name.clone(), redacted.pointer.clone(), redacted.form.parts())
}

/// Shortest first.
fn names(item: &Item, Redacted { name, pointer, .. }: &Redacted) -> [String; 5] {
    let kind = item.old.kind().to_lowercase();
    let object = format!("{kind}/{}", item.old.name());
    let qualified = format!("{kind}/{}/{}", item.old.namespace().unwrap_or_default(), item.old.name());
    [
        name.clone(),
        format!("{object}:{name}"),
        pointer.clone(),
        format!("{object}:{pointer}"),
        format!("{qualified}:{pointer}"),
    ]
}

impl SuppliedValues {
    /// Checks every flag before anything is created.
    pub fn new(flags: Vec<ValueFlag<'_>>, items: &[Item], prompt: Option<Prompt>) -> anyhow::Result<Self> {
        let mut all = Vec::new();
        for item in items {
            all.extend(item.manifest.iter().flat_map(|manifest| &manifest.redacted).map(|value| (item, value)));
        }
        let mut by_name = HashMap::<String, Vec<ValueId>>::new();
        for (item, value) in &all {
            for name in names(item, value) {
                by_name.entry(name).or_default().push(value_id(item, value));
            }
        }
        let is_unique = |name: &String| by_name[name].len() == 1 && !name.contains('=');
        let shortest = |(item, value): &(&Item, &Redacted)| {
            let name = names(item, value).into_iter().find(is_unique).unwrap_or_else(|| value.pointer.clone());
            (value_id(item, value), name)
        };
        let mut values =
            Self { names: all.iter().map(shortest).collect(), given: HashMap::new(), prompt, secrets: Vec::new() };
        for ValueFlag { label, name, value } in flags {
            let numbered = name.rsplit_once('#').and_then(|(name, part)| Some((name, Some(part.parse().ok()?))));
            let (name, part) = numbered.filter(|_| !by_name.contains_key(name)).unwrap_or((name, None));
            let only = values.only_one(&label, by_name.get(name).map_or(&[], Vec::as_slice))?;
            values.take(only, part, value)?;
        }
        Ok(values)
    }

    fn only_one<'a>(&self, label: &str, fitting: &'a [ValueId]) -> anyhow::Result<&'a ValueId> {
        let names = || Vec::from_iter(self.names.values().map(String::as_str)).join(", ");
        let choices = || Vec::from_iter(fitting.iter().map(|id| self.names[id].as_str())).join(" or ");
        match fitting {
            [only] => Ok(only),
            [] if self.names.is_empty() => bail!("nothing here is redacted, so there is no value to set or omit"),
            [] => bail!("{label} names no redacted value. These are redacted: {}", names()),
            _ => bail!("{label} fits several redacted values: write {}", choices()),
        }
    }

    fn take(&mut self, id: &ValueId, part: Option<usize>, value: Option<Vec<u8>>) -> anyhow::Result<()> {
        let (_, _, parts) = id;
        let name = &self.names[id];
        let has_part = part.is_none_or(|part| (1..=*parts).contains(&part));
        ensure!(has_part, "the secrets of {name} are numbered 1 to {parts}");
        let given = match (self.given.remove(id), part, value) {
            (_, Some(_), None) => bail!("--omit takes all of {name}, not one of its secrets"),
            (None, None, None) => Given::LeaveOut,
            (None, None, Some(value)) => Given::Whole(value),
            (None, Some(part), Some(value)) => Given::Parts(BTreeMap::from([(part, value)])),
            (Some(Given::Parts(mut parts)), Some(part), Some(value)) if !parts.contains_key(&part) => {
                parts.insert(part, value);
                Given::Parts(parts)
            }
            (Some(_), ..) => bail!("{name} is given twice"),
        };
        self.given.insert(id.clone(), given);
        Ok(())
    }

    /// Uses `value` unless a flag says otherwise, and says whether it does.
    pub(super) fn keep(&mut self, item: &Item, redacted: &Redacted, value: &Value) -> bool {
        matches!(
            self.given.entry(value_id(item, redacted)).or_insert_with(|| Given::Kept(value.clone())),
            Given::Kept(_)
        )
    }

    /// One for each of the manifest's redacted values. The error names those that nobody gave.
    pub(super) async fn replacements(&mut self, item: &Item, manifest: &Manifest) -> anyhow::Result<Vec<Replacement>> {
        let mut replacements = Vec::new();
        let mut lacking = Vec::new();
        for redacted in &manifest.redacted {
            let name = self.names[&value_id(item, redacted)].clone();
            let secrets = match self.given.remove(&value_id(item, redacted)).unwrap_or(Given::Parts(BTreeMap::new())) {
                Given::LeaveOut => {
                    let flag = redacted.flag.as_ref().map(|flag| format!(", with its flag {}", flag.name));
                    item.note(&format!("{name} is left out{}.", flag.unwrap_or_default()));
                    replacements.push(Replacement::LeaveOut);
                    continue;
                }
                Given::Kept(value) => {
                    self.remember(&[], &value);
                    replacements.push(Replacement::Value(value));
                    continue;
                }
                Given::Whole(value) => vec![value],
                Given::Parts(parts) => self.ask(item, redacted, parts, &mut lacking).await?,
            };
            if lacking.is_empty() {
                let value = fill_placeholders::value(&redacted.form, &secrets)
                    .map_err(|reason| anyhow!("the value for {name} is refused: {reason}"))?;
                self.remember(&secrets, &value);
                replacements.push(Replacement::Value(value));
            }
        }
        ensure!(
            lacking.is_empty(),
            "the log never held its values at {}. Give each with --set-file NAME=FILE or --set NAME=VALUE, or on a \
             terminal with --apply, or restore without it by --omit NAME",
            lacking.join(", ")
        );
        Ok(replacements)
    }

    /// Each secret of one value. Those that stay unknown are added to `lacking`, and then no more is asked.
    async fn ask(
        &self,
        item: &Item,
        redacted: &Redacted,
        mut given: BTreeMap<usize, Vec<u8>>,
        lacking: &mut Vec<String>,
    ) -> anyhow::Result<Vec<Vec<u8>>> {
        let mut secrets = Vec::new();
        for part in 1..=redacted.form.parts() {
            let number = if redacted.form.parts() > 1 { format!("#{part}") } else { String::new() };
            let before = fill_placeholders::text_before(&redacted.form, part - 1);
            let context = before.map(|text| format!(", after `{text}`")).unwrap_or_default();
            let label = format!("{}{number}{context}", self.names[&value_id(item, redacted)]);
            let mut secret = given.remove(&part);
            if let Some(prompt) = self.prompt.filter(|_| secret.is_none() && lacking.is_empty()) {
                secret = prompt(format!("{}: {label}", item.name)).await?.map(String::into_bytes);
            }
            match secret {
                Some(secret) => secrets.push(secret),
                None => lacking.push(format!("{} (NAME is {label})", redacted.pointer)),
            }
        }
        Ok(secrets)
    }

    fn remember(&mut self, secrets: &[Vec<u8>], value: &Value) {
        if let Value::String(whole) = value {
            let texts = secrets.iter().map(|secret| String::from_utf8_lossy(secret).into_owned());
            for text in [whole.clone()].into_iter().chain(texts).filter(|text| !text.is_empty()) {
                let quoted = Value::from(text.as_str()).to_string();
                self.secrets.extend([quoted[1..quoted.len() - 1].to_owned(), text]);
            }
        }
    }

    /// The API server quotes a value that it finds invalid.
    pub(super) fn hidden_in(&self, message: &str) -> String {
        // One secret may be part of another.
        let mut secrets = Vec::from_iter(&self.secrets);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets.into_iter().fold(message.to_owned(), |message, secret| message.replace(secret, REDACTED))
    }
}

#[test]
fn a_secret_that_holds_another_is_hidden_whole() {
    for secrets in [["abc", "abcdef"], ["abcdef", "abc"]] {
        let mut values = SuppliedValues::new(Vec::new(), &[], None).unwrap();
        for secret in secrets {
            values.remember(&[], &Value::from(secret));
        }
        assert_eq!(values.hidden_in("abcdef is not abc"), "[redacted] is not [redacted]");
    }
}
