//! Puts the user's secrets into a redacted value, which may be a text that held several.

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::manifest::Form;
use crate::field_changes::REDACTED;

const MAX_CONTEXT_BYTES: usize = 40;
const ESCAPED_IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Where a secret is part of a text, the end of the line that leads up to it.
pub fn text_before(form: &Form, index: usize) -> Option<&str> {
    let Form::Partial(text) = form else { return None };
    let line = text.split(REDACTED).nth(index)?.trim_end().rsplit('\n').next()?.trim_start();
    Some(&line[line.ceil_char_boundary(line.len().saturating_sub(MAX_CONTEXT_BYTES))..]).filter(|line| !line.is_empty())
}

/// From one secret for each part, or from the whole text. The error quotes none of it.
pub fn value(form: &Form, given: &[Vec<u8>]) -> Result<Value, String> {
    if given.iter().any(|bytes| String::from_utf8_lossy(bytes).contains(REDACTED)) {
        return Err(format!("it holds the text {REDACTED}"));
    }
    if given.iter().any(|bytes| bytes.trim_ascii().is_empty()) {
        return Err("it is empty. To restore without it, use --omit".to_owned());
    }
    if let (Form::Base64, [bytes]) = (form, given) {
        return Ok(BASE64_STANDARD.encode(bytes).into());
    }
    let texts: Result<Vec<&str>, _> = given.iter().map(|bytes| str::from_utf8(bytes)).collect();
    let texts = texts.map_err(|_| "it is not UTF-8 text".to_owned())?;
    Ok(match (form, &texts[..]) {
        (Form::Partial(text), [whole]) if is_whole(text, whole) => (*whole).into(),
        (Form::Partial(text), secrets) if secrets.len() == form.parts() => {
            let mut pieces = text.split(REDACTED);
            let start = pieces.next().unwrap_or_default().to_owned();
            let fill = |filled: String, (secret, after): (&&str, &str)| {
                let word = filled.rsplit(char::is_whitespace).next().unwrap_or_default();
                let is_in_url = word.contains("://") && after.starts_with('@');
                let secret = if is_in_url { escaped_for_url(secret) } else { (*secret).to_owned() };
                filled + &secret + after
            };
            secrets.iter().zip(pieces).fold(start, fill).into()
        }
        (Form::Text, [text]) => (*text).into(),
        (Form::Json, [text]) => serde_json::from_str(text).unwrap_or_else(|_| (*text).into()),
        _ => return Err(format!("it has {} secrets: give each by its number, or the whole text", form.parts())),
    })
}

/// A password that a URL can hold as it is may be escaped already, so it stays.
fn escaped_for_url(password: &str) -> String {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:%".contains(&byte);
    let is_an_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if password.bytes().all(is_allowed) && password.split('%').skip(1).all(is_an_escape) {
        return password.to_owned();
    }
    utf8_percent_encode(password, ESCAPED_IN_URL).to_string()
}

/// Whether `given` is meant for all of `partial`: it begins as that does, or both are URLs.
fn is_whole(partial: &str, given: &str) -> bool {
    let start = partial.split(REDACTED).next().and_then(|text| text.trim_start().lines().next()).unwrap_or_default();
    let end = partial.rsplit(REDACTED).next().and_then(|text| text.trim_end().lines().next_back()).unwrap_or_default();
    let is_url = |text: &str| {
        let in_scheme = |c: char| c.is_ascii_alphanumeric() || "+-.:".contains(c);
        text.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(in_scheme))
    };
    if start.is_empty() {
        return !end.is_empty() && given.trim_end().ends_with(end);
    }
    given.trim_start().starts_with(start) || (is_url(partial) && is_url(given))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_goes_where_its_marker_is_unless_the_whole_text_is_given() {
        let filled =
            |form: Form, given: &[&str]| value(&form, &Vec::from_iter(given.iter().map(|text| Vec::from(*text)))).ok();
        let partial = |text: &str| Form::Partial(text.to_owned());
        assert_eq!(filled(Form::Text, &["1"]), Some(json!("1")));
        assert_eq!(filled(Form::Json, &["1"]), Some(json!(1)));
        assert_eq!(filled(Form::Base64, &["1"]), Some(json!("MQ==")));
        assert_eq!(filled(partial("[redacted]"), &["s"]), Some(json!("s")));
        assert_eq!(filled(partial("--pin=[redacted]"), &["s"]), Some(json!("--pin=s")));
        assert_eq!(filled(partial("--pin=[redacted]"), &["--pin=s"]), Some(json!("--pin=s")));
        let file = "a: [redacted]\nb: [redacted]\nc: 1\n";
        assert_eq!(filled(partial(file), &["x", "y"]), Some(json!("a: x\nb: y\nc: 1\n")));
        assert_eq!(filled(partial(file), &["a: x\nc: 1"]), Some(json!("a: x\nc: 1")));
        assert_eq!(filled(partial(file), &["x"]), None);
        assert_eq!(filled(Form::Base64, &["a[redacted]"]), None);
        for form in [Form::Text, Form::Base64, partial("--pin=[redacted]")] {
            assert_eq!(filled(form, &[""]), None);
        }
        let url = |given: &str| filled(partial("postgres://a:[redacted]@db/shop"), &[given]).unwrap();
        assert_eq!(url("p@ss/w#rd 5%"), "postgres://a:p%40ss%2Fw%23rd%205%25@db/shop");
        assert_eq!(url("p%40ss!"), "postgres://a:p%40ss!@db/shop");
        assert_eq!(url("postgres://a:new@other/shop2"), "postgres://a:new@other/shop2");
        assert_eq!(url("postgresql://b:new@db/shop"), "postgresql://b:new@db/shop");
        assert_eq!(text_before(&partial(file), 1), Some("b:"));
    }
}
