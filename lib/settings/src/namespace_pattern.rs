//! A namespace's name, or a pattern of names.

use std::str::FromStr;

use wakeline_schemas::token;

use crate::text_setting;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub struct NamespacePattern(String);
text_setting!(NamespacePattern, "a namespace, or a pattern in which `*` stands for any text, such as `preview-*`");

impl FromStr for NamespacePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !token::is_dns_label(&text.replace('*', "x")) {
            return Err(format!(
                "{text:?} is not a DNS label: use up to 63 lower-case letters, digits and inner `-`, and `*` for any text"
            ));
        }
        Ok(Self(text.to_owned()))
    }
}

impl NamespacePattern {
    /// The name, unless it is a pattern.
    pub fn exact(&self) -> Option<&str> {
        Some(self.0.as_str()).filter(|name| !name.contains('*'))
    }

    pub fn matches(&self, name: &str) -> bool {
        let Some((start, rest)) = self.0.split_once('*') else { return self.0 == name };
        let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
        let between = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
        between.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text_and_the_rest_must_match_whole() {
        for (pattern, yes, no) in
            [("shop", "shop", "shops"), ("pr-*", "pr-1", "a-pr-1"), ("a*a", "aa", "a"), ("*-x-*-y", "1-x-2-y", "1-x-y")]
        {
            let pattern: NamespacePattern = pattern.parse().unwrap();
            assert!(pattern.matches(yes) && !pattern.matches(no), "{pattern}");
        }
        assert!("pr-.*".parse::<NamespacePattern>().is_err());
    }
}
