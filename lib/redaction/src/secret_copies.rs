//! Copies and digests of an object's secrets, elsewhere in the same object.

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use memchr::memmem::Finder;
use wakeline_json::Tree;
use wakeline_schemas::{Object, escaping::url_part};

use crate::{
    MARKER,
    object_fields::{Findings, Text},
    secret_or_plain::is_wordlike,
    text_scan::decode,
};

/// Tools keep copies of a whole object in annotations with these words in their keys.
const COPY_WORDS: [&str; 3] = ["applied", "original", "token-secret"];
/// A digest lets a reader test guesses.
const DIGEST_WORDS: [&str; 7] = ["-hash", "/hash", "checksum", "digest", "sha1", "sha256", "md5"];
const SECRET_WORDS: [&str; 5] = ["secret", "password", "credential", "token", "private"];
/// A shorter value, such as `true`, would be found by chance.
const SHORTEST_COPY: usize = 6;
/// Secrets times bytes to search. Past it, the texts are blanked unread.
const MOST_WORK: usize = 1 << 28;
/// A text with more copies is blanked whole.
const MOST_PARTS: usize = 4096;

pub fn find(tree: &Tree<'_>, texts: &[Text], findings: &mut Findings) {
    let has_secrets = !findings.is_empty();
    let metadata = tree.child(0, "metadata");
    let own = metadata.and_then(|metadata| tree.child(metadata, "annotations")).map(|at| at..tree[at].end);
    let secrets = secrets(tree, findings, metadata.and_then(|metadata| tree.child_text(metadata, "name")));
    let text_of = |text: &Text| tree.text(text.index).unwrap_or_default();
    for text in texts.iter().filter(|text| text.is_annotation) {
        let is_own = own.as_ref().is_some_and(|own| own.contains(&text.index));
        let is_setting = || text_of(text).parse::<u16>().is_ok() || text_of(text).parse::<bool>().is_ok();
        if is_derived(&tree[text.index].key, has_secrets && is_own) && !is_setting() {
            findings.entry(text.index).or_default().push(0..text_of(text).len());
        }
    }
    if secrets.is_empty() {
        return;
    }
    let bytes: usize = texts.iter().map(|text| text_of(text).len() + 64).sum();
    if bytes.saturating_mul(secrets.len()) > MOST_WORK {
        return texts.iter().for_each(|text| findings.entry(text.index).or_default().push(0..text_of(text).len()));
    }
    let longest = texts.iter().map(|text| text_of(text).len()).max().unwrap_or(0);
    for secret in secrets.iter().filter(|secret| secret.len() <= longest) {
        // If the password is `postgres`, to redact that word everywhere would tell it.
        let is_distinctive = !is_wordlike(secret) || secret.len() >= 16;
        for spelling in spellings(secret) {
            let finder = Finder::new(&spelling);
            // A function finds its objects by these names, even if a secret happens to equal one.
            let is_names = |text: &Text| text.is_annotation && tree[text.index].key == Object::MANAGED;
            for text in texts.iter().filter(|text| is_distinctive || (text.is_annotation && !is_names(text))) {
                for start in finder.find_iter(text_of(text).as_bytes()) {
                    let parts = findings.entry(text.index).or_default();
                    if parts.len() > MOST_PARTS {
                        parts.push(0..text_of(text).len());
                        break;
                    }
                    parts.push(start..start + spelling.len());
                }
            }
        }
    }
}

/// Whether an annotation's key says that it holds a copy of its object, which may be compressed or encoded.
pub fn names_a_copy(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    COPY_WORDS.iter().any(|word| key.contains(word))
}

/// Whether an annotation's key says that it was made from a secret. Charts put `checksum/secret` on Pods.
fn is_derived(key: &str, may_cover_secret: bool) -> bool {
    let key = key.to_ascii_lowercase();
    let has = |words: &[&str]| words.iter().any(|word| key.contains(word));
    if may_cover_secret { names_a_copy(&key) || has(&DIGEST_WORDS) } else { has(&SECRET_WORDS) && has(&DIGEST_WORDS) }
}

/// What is part of the object's name is public anyway.
fn secrets(tree: &Tree<'_>, findings: &Findings, name: Option<&str>) -> Vec<String> {
    let parts =
        findings.iter().flat_map(|(index, parts)| parts.iter().filter_map(|part| tree.text(*index)?.get(part.clone())));
    let with_decoded =
        parts.flat_map(|part| [Some(part.to_owned()), decode(part).and_then(|bytes| String::from_utf8(bytes).ok())]);
    let is_findable = |secret: &String| {
        secret.len() >= SHORTEST_COPY && !MARKER.contains(secret) && !name.is_some_and(|name| name.contains(secret))
    };
    distinct(with_decoded.flatten().map(|secret| secret.trim().to_owned()).filter(is_findable).collect())
}

/// As it is, in JSON, in JSON inside JSON, in a URL and in base64.
fn spellings(secret: &str) -> Vec<String> {
    let mut spellings = vec![secret.to_owned(), BASE64_STANDARD_NO_PAD.encode(secret)];
    if secret.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return spellings;
    }
    let escaped = |text: &str| {
        let quoted = serde_json::Value::from(text).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    let once = escaped(secret);
    let by_go = once.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
    let by_python = once.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(byte @ ..0x80) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    });
    for spelling in [by_python.collect(), once.replace('/', "\\/"), by_go, once] {
        spellings.extend([escaped(&spelling), spelling]);
    }
    spellings.push(url_part(secret).into_owned());
    distinct(spellings)
}

fn distinct(mut texts: Vec<String>) -> Vec<String> {
    texts.sort_unstable();
    texts.dedup();
    texts
}
