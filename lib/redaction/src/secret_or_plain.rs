//! Whether a value under a suggestive name is a credential, or a plain value such as a path or a placeholder.

use crate::{MARKER, credential_names::Kind};

pub const LONGEST_SUBSTITUTION: usize = 256;
/// The starts of values that tell a program where to fetch the credential.
const REFERENCES: [&str; 14] = [
    "vault:",
    "ref+",
    "arn:",
    "op://",
    "file:",
    "env:",
    "classpath:",
    "secret://",
    "secretref:",
    "projects/",
    "os.environ",
    "process.env",
    "!secret ",
    "!env ",
];

/// Where the secret begins in a value: at 0, or after a scheme such as `Bearer`. `None` for a plain value.
pub fn secret_start(kind: Kind, value: &str) -> Option<usize> {
    if kind == Kind::Address && value.starts_with("http") {
        return secret_in_path(value, 8);
    }
    let start = scheme_length(kind, value);
    is_secret(kind, &value[start..]).then_some(start)
}

/// Where the first part of a URL's path begins that has `shortest` bytes or more and is not made of words.
pub fn secret_in_path(url: &str, shortest: usize) -> Option<usize> {
    let url = url.split('?').next()?;
    let host = url.find("://").map_or(0, |scheme| scheme + "://".len());
    let mut starts = url[host..].match_indices('/').map(|(slash, _)| host + slash + 1);
    starts.find(|start| {
        url[*start..].split('/').next().is_some_and(|part| part.len() >= shortest && is_secret(Kind::Possible, part))
    })
}

/// The length of a leading `Bearer `, or 0.
pub fn scheme_length(kind: Kind, value: &str) -> usize {
    let length = value.bytes().take(16).take_while(|byte| byte.is_ascii_alphabetic() || *byte == b'-').count();
    let is_known = || match kind {
        Kind::Authorization => is_wordlike(&value[..length]),
        _ => is_scheme(&value[..length].to_ascii_lowercase()),
    };
    if length > 0 && value[length..].starts_with(' ') && is_known() { length + 1 } else { 0 }
}

pub fn is_secret(kind: Kind, value: &str) -> bool {
    let value = value.trim();
    // A shell script ends its own quotes around a variable, as in `'"$PASSWORD"'`.
    let value = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(value);
    if value.is_empty() || value.contains(MARKER) {
        return false;
    }
    let is_one_of = |list: fn(&str) -> bool| value.len() < 16 && list(&value.to_ascii_lowercase());
    let is_likely = match kind {
        Kind::Protected => return true,
        Kind::Password => true,
        Kind::Token | Kind::Authorization => !is_quantity(value) && !is_one_of(is_mode) && !is_sentence(value),
        Kind::SecretOrName => !is_object_name(value, 10) || !value.split('-').next().is_some_and(is_wordlike),
        Kind::Address => !value.trim_end_matches('=').contains([':', '=', '@']) && is_secret(Kind::Possible, value),
        Kind::Reference => !is_object_name(value, 15) && !is_wordlike(value),
        Kind::Possible => {
            let is_structured = || value.starts_with(['{', '[', '^', '(']) || value.contains(char::is_whitespace);
            value.len() >= 6 && !is_wordlike(value) && !is_structured()
        }
    };
    is_likely && !is_one_of(is_switch_value) && !is_placeholder(value) && !is_location(value)
}

/// Whether it reads as words and numbers, as names do and credentials mostly do not.
pub fn is_wordlike(value: &str) -> bool {
    let mut rest = value.as_bytes();
    loop {
        let letters = rest.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let digits = rest[letters..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let others = rest[letters + digits..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        let (part, after) = rest.split_at(letters + digits + others);
        let is_word = match (letters, digits, others) {
            (0, _, 0) => true,
            (_, 0, _) => match part.iter().filter(|byte| byte.is_ascii_uppercase()).count() {
                capitals if capitals == 0 || capitals == letters => letters <= 24,
                capitals => capitals * 3 <= letters + 3,
            },
            // Such as `sha256`, and `k8s`.
            (_, _, 0) => part.len() <= 6,
            _ => part.len() <= 3,
        };
        match after {
            [b'-' | b'_' | b'.' | b'/' | b':' | b',' | b' ' | b'*', after @ ..] if is_word => rest = after,
            _ => return is_word && after.is_empty(),
        }
    }
}

/// Whether it looks drawn at random from both cases and the digits. Digests and ids keep to one case.
pub fn is_random(value: &str) -> bool {
    let count = |test: fn(&u8) -> bool| value.bytes().filter(test).count();
    let class = |byte: u8| (byte.is_ascii_lowercase(), byte.is_ascii_uppercase());
    let changes = || value.as_bytes().windows(2).filter(|pair| class(pair[0]) != class(pair[1])).count();
    (20..=128).contains(&value.len())
        && value.bytes().take(20).any(|byte| byte.is_ascii_uppercase())
        && count(u8::is_ascii_digit) > 0
        && value.trim_end_matches('=').bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/_-".contains(&byte))
        && count(u8::is_ascii_lowercase).min(count(u8::is_ascii_uppercase)) * 5 >= value.len()
        && changes() * 2 >= value.len()
}

/// Such as `4096`, `0.5`, `1h30m` and `64Mi`.
fn is_quantity(value: &str) -> bool {
    let is_unit = |unit: &str| {
        unit.is_empty()
            || matches!(
                unit,
                "ms" | "s" | "m" | "h" | "d" | "w" | "y" | "k" | "K" | "M" | "G" | "Ki" | "Mi" | "Gi" | "%" | "-"
            )
    };
    value.len() < 8
        && value.contains(|c: char| c.is_ascii_digit())
        && value.split(|c: char| c.is_ascii_digit() || c == '.').all(is_unit)
}

fn is_sentence(value: &str) -> bool {
    value.split(' ').nth(2).is_some() && is_wordlike(value)
}

/// Such as `db-7h8f9g2k4m`, `shop/db` or a list of those. A part with digits may be `longest` bytes long.
fn is_object_name(value: &str, longest: usize) -> bool {
    value.split(['-', '.', '/', ',']).all(|part| {
        part.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
            && (part.len() <= longest || is_wordlike(part))
    })
}

/// A path or a URL, or a pointer into a store of secrets. The credentials inside a URL are found by its own rule.
fn is_location(value: &str) -> bool {
    let is_path = || {
        let is_mixed = |part: &str| part.contains(char::is_uppercase) && !is_wordlike(part);
        value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-~*:${}()".contains(&byte))
            && value.split('/').any(|part| !part.is_empty() && is_wordlike(part))
            && !value.split('/').any(|part| is_mixed(part) && !is_placeholder(part))
    };
    let is_file_name = || {
        let extension = value.rsplit_once('.').map_or("", |(_, extension)| extension);
        matches!(extension, "pem" | "key" | "crt" | "json" | "txt" | "yaml" | "p12" | "jks" | "keytab")
            && is_wordlike(value)
    };
    let is_address = || {
        let rest = value.strip_prefix("https://").or_else(|| value.strip_prefix("http://"));
        rest.is_some_and(is_wordlike)
    };
    (["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start)) && is_path())
        || REFERENCES.iter().any(|start| value.starts_with(start))
        || is_file_name()
        || is_address()
}

/// Whether something else is put in its place later: `$(VAR)`, `${VAR}`, `{{ .x }}`, `<password>`, `getenv("X")`.
pub fn is_placeholder(value: &str) -> bool {
    let is_wrapped = |open: &str, close: &str| {
        let inner = value.strip_prefix(open).and_then(|rest| rest.strip_suffix(close));
        inner.is_some_and(is_wordlike)
    };
    let is_call = || {
        let callee = value.split_once(['(', '[']).map_or("", |(callee, _)| callee);
        let has_argument = value[callee.len()..].get(1..).is_some_and(|rest| rest.starts_with(['"', '\'']));
        let is_closed = value.trim_end_matches([';', ',']).ends_with([')', ']']);
        callee.len() > 2 && is_wordlike(callee) && (has_argument || is_closed)
    };
    let wrappers = [("<", ">"), ("%", "%"), ("%(", ")s"), ("__", "__"), ("@", "@"), ("{", "}")];
    value.bytes().all(|byte| b"*~{}[]()'\"".contains(&byte))
        || matches!(value, "%s" | "?")
        || wrappers.iter().any(|(open, close)| is_wrapped(open, close))
        || is_call()
        || ["(\"$", "($", "(-"].iter().any(|array| value.starts_with(array) && value.ends_with(')'))
        || is_substituted(value)
}

/// Whether it has substitutions, and only words around them.
fn is_substituted(value: &str) -> bool {
    let mut rest = value;
    while let Some(start) = rest.find(['$', '{', '`', '#', '%', '<']) {
        let Some(length) = substitution_length(&rest[start..]) else { return false };
        if !is_wordlike(&rest[..start]) || has_default(&rest[start..start + length]) {
            return false;
        }
        rest = &rest[start + length..];
    }
    rest.len() < value.len() && is_wordlike(rest)
}

/// `${PASSWORD:-hunter2}` holds a password.
fn has_default(substitution: &str) -> bool {
    let inner = substitution.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    inner.and_then(|inner| inner.split_once(':')).is_some_and(|(source, default)| {
        let default = default.trim_start_matches(['-', '=']).trim_matches(['"', '\'']);
        let is_lookup = !source.contains(|c: char| c.is_ascii_uppercase() || c == '.');
        !is_lookup && default.starts_with(char::is_alphanumeric) && !is_switch_value(default)
    })
}

/// The length of the substitution that `text` begins with.
pub fn substitution_length(text: &str) -> Option<usize> {
    let bytes = &text.as_bytes()[..text.len().min(LONGEST_SUBSTITUTION)];
    let closed = |open: u8, close: u8| {
        let mut depth = 0;
        let closes = |byte: &u8| {
            depth += i32::from(*byte == open) - i32::from(*byte == close);
            *byte == close && depth == 0
        };
        bytes.iter().position(closes).map(|at| at + 1)
    };
    match bytes {
        [b'$' | b'<', b'(', ..] => closed(b'(', b')'),
        [b'$' | b'{' | b'#' | b'%', b'{', ..] | [b'$', b'_', b'_', ..] => closed(b'{', b'}'),
        [b'<', b'%', ..] => closed(b'<', b'>'),
        [b'`', rest @ ..] => rest.iter().position(|byte| *byte == b'`').map(|at| at + 2),
        [b'$', rest @ ..] => {
            let length = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
            let is_variable = is_wordlike(&text[1..length + 1]) || !rest[..length].iter().any(u8::is_ascii_lowercase);
            (length > 0 && is_variable).then_some(length + 1)
        }
        _ => None,
    }
}

#[rustfmt::skip]
fn is_switch_value(word: &str) -> bool {
    matches!(
        word,
        "true" | "false" | "yes" | "no" | "on" | "off" | "none" | "null" | "nil" | "enabled" | "disabled" | "0" | "1"
        | "undefined"
    )
}

#[rustfmt::skip]
fn is_mode(word: &str) -> bool {
    matches!(
        word,
        "basic" | "bearer" | "digest" | "ldap" | "oidc" | "oauth" | "oauth2" | "openid" | "saml" | "jwt" | "token"
        | "tokens" | "password" | "apikey" | "kerberos" | "tls" | "mtls" | "ssl" | "sasl" | "plain" | "simple"
        | "anonymous" | "internal" | "external" | "local" | "default" | "auto" | "required" | "optional" | "always"
        | "never" | "include" | "omit" | "same-origin" | "rbac" | "webhook" | "iam" | "aws" | "azure" | "gcp" | "google"
        | "github" | "keystone" | "noauth" | "trust" | "md5" | "scram-sha-256" | "header" | "cookie" | "file" | "env"
        | "secret" | "string" | "kubernetes" | "serviceaccount" | "vault" | "alwaysallow"
    )
}

fn is_scheme(word: &str) -> bool {
    matches!(word, "bearer" | "basic" | "token" | "apikey" | "digest" | "negotiate")
}
