//! What the name of a field, variable, flag or header says about its value.

pub mod prefilter;
mod word_lists;

use prefilter::Hints;
use word_lists::{
    is_describing, is_neutral, is_nginx_upstream, is_switch, only_ends_in_pass, qualifies_plain_key,
    qualifies_reference, qualifies_secret, qualifies_secret_key,
};

/// How strongly a name suggests a credential. [`crate::secret_or_plain::is_secret`] has the last word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Everything below it is secret, as in Azure's `protectedSettings`.
    Protected,
    /// Any word or number may be one.
    Password,
    /// A short number or the name of a mode is a setting.
    Token,
    /// A token that may follow the name of any scheme.
    Authorization,
    /// A credential in some programs, and the name of a Secret in others.
    SecretOrName,
    /// Nearly always the name of a Secret.
    Reference,
    /// A DSN or a webhook, of which a part may be secret.
    Address,
    /// Secret only if the value is not made of words.
    Possible,
}

/// Where a name stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// A field of an API type, where `secret` commonly names a Secret.
    Field,
    /// A variable, a flag, or a key in a file.
    Setting,
}

const LONGEST_NAME: usize = 96;
const MOST_WORDS: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stem {
    Password,
    Token,
    Secret,
    Key,
    Authorization,
    /// Such as `auth`, which is as often a mode.
    Vague,
}

pub fn classify(name: &str, place: Place) -> Option<Kind> {
    if !Hints::of_name(name).may_name_credential() {
        return None;
    }
    let name = name.bytes().rposition(|byte| byte == b'/').map_or(name, |slash| &name[slash + 1..]);
    with_words(name, |words| classify_words(name, words, place))
}

fn classify_words(name: &str, words: &[&str], place: Place) -> Option<Kind> {
    if matches!(words[..], [.., "protected", "settings"] | ["secure", "json", "data"] | ["secure", "settings"]) {
        return Some(Kind::Protected);
    }
    if matches!(
        words[..],
        [.., "dsn" | "webhook" | "hook"] | [.., "webhook" | "hook", "url" | "uri"] | [.., "connection", "string"]
    ) {
        return Some(Kind::Address);
    }
    let Some((at, (stem, joined))) = words.iter().enumerate().rev().find_map(|(at, word)| Some((at, stem(word)?)))
    else {
        return matches!(words[..], [.., "oauth" | "private" | "license" | "licence" | "pin"])
            .then_some(Kind::Possible);
    };
    let before = &words[..at];
    let after = &words[at + 1..];
    let qualifier = if joined.is_empty() { before.last().copied().unwrap_or_default() } else { joined };
    let is_variable = !name.bytes().any(|byte| byte.is_ascii_lowercase());
    match (stem, qualifier, after) {
        (Stem::Key, "access", ["id"]) => return Some(Kind::Token),
        (Stem::Secret, _, ["id"])
        | (Stem::Key, "routing", [])
        | (Stem::Password, _, [.., "user" | "host" | "server"]) => return Some(Kind::Possible),
        // It may be a file of settings, or all of it a credential.
        _ if name.ends_with(".json") => return Some(Kind::Possible),
        _ if after.iter().any(|word| is_describing(word)) => return None,
        _ => {}
    }
    let kind = match stem {
        Stem::Password if words[at] == "pass" && !is_variable && is_nginx_upstream(qualifier) => return None,
        Stem::Password => Kind::Password,
        Stem::Token => Kind::Token,
        Stem::Authorization => Kind::Authorization,
        Stem::Secret if before.contains(&"existing") || qualifies_reference(qualifier) => Kind::Reference,
        Stem::Secret if place == Place::Field && qualifier == "auth" && name.contains('-') => Kind::Reference,
        Stem::Secret if is_variable || qualifies_secret(qualifier) => Kind::Password,
        Stem::Secret if place == Place::Setting && words[at] == "secret" && !is_kubernetes_style(name) => {
            Kind::Password
        }
        Stem::Secret => Kind::SecretOrName,
        Stem::Key if before.contains(&"existing") || qualifies_plain_key(qualifier) => return None,
        // `passwordKey` and `passwordSecretKey` say which key of a Secret to read.
        Stem::Key if !is_variable && before.contains(&"password") => Kind::Reference,
        Stem::Key if qualifies_secret_key(qualifier) => Kind::Token,
        Stem::Key if !joined.is_empty() => Kind::Possible,
        Stem::Vague if joined == "master" => Kind::Password,
        Stem::Vague if matches!(words[..], ["cookie"] | ["set", "cookie"]) => Kind::Token,
        Stem::Key | Stem::Vague if is_variable => Kind::Token,
        Stem::Key | Stem::Vague => Kind::Possible,
    };
    let is_last = after.iter().all(|word| is_neutral(word));
    match stem {
        _ if before.first().is_some_and(|word| is_switch(word)) => Some(Kind::Possible),
        _ if is_last || kind == Kind::Reference => Some(kind),
        Stem::Password if is_variable => Some(kind),
        Stem::Key if qualifies_secret_key(qualifier) => Some(if is_variable { kind } else { Kind::Possible }),
        Stem::Key | Stem::Vague => None,
        _ => Some(Kind::Possible),
    }
}

/// Whether a name says that its value identifies or describes something, as `CLUSTER_ID` does.
pub fn is_descriptive(name: &str) -> bool {
    let is_plain = |word: &str| {
        is_describing(word) || matches!(word, "hash" | "sha" | "digest" | "commit" | "revision" | "uuid" | "guid")
    };
    with_words(name, |words| words.iter().rev().take(2).any(|word| is_plain(word)))
}

/// `webhookSecret` and `--webhook-secret`, but not `secret` or `webhook_secret`.
fn is_kubernetes_style(name: &str) -> bool {
    name.contains("-secret") || (name.contains("Secret") && !name.starts_with("Secret"))
}

/// A credential's word, and what is joined to its front, as `pg` is in `pgpassword`.
fn stem(word: &str) -> Option<(Stem, &str)> {
    match word {
        "pat" | "psk" | "creds" | "cred" | "bearer" => Some((Stem::Token, "")),
        "authorization" => Some((Stem::Authorization, "")),
        "cookie" | "signature" => Some((Stem::Vague, "")),
        "setcookie" | "salt" => Some((Stem::Token, "")),
        "oauth" => None,
        _ if word.ends_with("pass") && only_ends_in_pass(word) => None,
        _ => {
            let singular = if word.ends_with("ss") { word } else { word.strip_suffix('s').unwrap_or(word) };
            let endings: &[(&str, Stem)] = match singular.as_bytes().last()? {
                b'd' => &[("password", Stem::Password), ("passwd", Stem::Password), ("pwd", Stem::Password)],
                b'e' => &[("passphrase", Stem::Password), ("passcode", Stem::Password)],
                b'h' => &[("auth", Stem::Vague)],
                b'l' => &[("credential", Stem::Token)],
                b'n' => &[("token", Stem::Token)],
                b's' => &[("pass", Stem::Password)],
                b't' => &[("secret", Stem::Secret), ("passwort", Stem::Password)],
                b'w' => &[("pw", Stem::Password)],
                b'y' => &[("key", Stem::Key)],
                _ => &[],
            };
            endings.iter().find_map(|(ending, stem)| Some((*stem, singular.strip_suffix(ending)?)))
        }
    }
}

/// Gives `read` the last words of a name in lower case: `db`, `api` and `key` for `dbAPIKey_2`.
fn with_words<T>(name: &str, read: impl FnOnce(&[&str]) -> T) -> T {
    let bytes = &name.as_bytes()[name.len().saturating_sub(LONGEST_NAME)..];
    let mut letters = [b' '; LONGEST_NAME];
    for (letter, byte) in letters.iter_mut().zip(bytes).filter(|(_, byte)| byte.is_ascii_alphabetic()) {
        *letter = byte.to_ascii_lowercase();
    }
    let letters = str::from_utf8(&letters[..bytes.len()]).unwrap_or_default();
    let begins_word = |at: usize| {
        let precedes_lower = bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase) && bytes[at + 1..] != *b"s";
        bytes[at].is_ascii_uppercase() && (bytes[at - 1].is_ascii_lowercase() || precedes_lower)
    };
    let mut words = [""; MOST_WORDS];
    let mut first = MOST_WORDS;
    let mut end = bytes.len();
    for at in (0..bytes.len()).rev() {
        if !bytes[at].is_ascii_alphabetic() {
            end = at;
        } else if first > 0 && (at == 0 || !bytes[at - 1].is_ascii_alphabetic() || begins_word(at)) {
            first -= 1;
            words[first] = &letters[at..end];
            end = at;
        }
    }
    read(&words[first..])
}
