//! Kubernetes' syntax for labels, which taints and tolerations share.

use std::str::FromStr;

use derive_more::{Deref, Display};
use wakeline_schemas::token::is_dns_label;

use crate::text_setting;

const RULE: &str = "up to 63 letters, digits and inner `-`, `_` or `.`";

fn is_name(text: &str) -> bool {
    text.len() <= 63
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.ends_with(|c: char| c.is_ascii_alphanumeric())
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deref)]
#[deref(forward)]
pub struct LabelKey(String);
text_setting!(LabelKey, "a label's key, such as `example.com/gpu`");

impl FromStr for LabelKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let valid = match text.split_once('/') {
            Some((prefix, name)) => prefix.len() <= 253 && prefix.split('.').all(is_dns_label) && is_name(name),
            None => is_name(text),
        };
        if !valid {
            return Err(format!(
                "{text:?} is not a valid key: write an optional lower-case domain and `/`, then {RULE}"
            ));
        }
        Ok(Self(text.to_owned()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deref)]
#[deref(forward)]
pub struct LabelValue(String);
text_setting!(LabelValue, "a label's value, which may be empty");

impl FromStr for LabelValue {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !text.is_empty() && !is_name(text) {
            return Err(format!("{text:?} is not a valid value: use {RULE}"));
        }
        Ok(Self(text.to_owned()))
    }
}

/// What a taint does to Pods that do not tolerate it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, strum::EnumString)]
#[strum(ascii_case_insensitive, parse_err_ty = String, parse_err_fn = no_effect)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}
text_setting!(TaintEffect, "`NoSchedule`, `PreferNoSchedule` or `NoExecute`");

fn no_effect(text: &str) -> String {
    format!("{text:?} is not an effect: use `NoSchedule`, `PreferNoSchedule` or `NoExecute`")
}
