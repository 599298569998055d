//! Credentials that their own form gives away: issued tokens, private keys and password hashes.

use std::ops::Range;

use crate::{
    credential_names::Kind,
    credential_names::prefilter::is_word_byte,
    secret_or_plain::{is_secret, is_wordlike},
    text_scan::scanner::Scanner,
};

/// What issuers put in front of their tokens, and the fewest bytes that follow.
#[rustfmt::skip]
const PREFIXES: &[(&str, usize)] = &[
    // Code hosts and package registries
    ("ghp_", 20), ("gho_", 20), ("ghu_", 20), ("ghs_", 20), ("ghr_", 20), ("github_pat_", 20), ("glpat-", 20),
    ("gldt-", 20), ("glrt-", 20), ("glptt-", 20), ("glcbt-", 20), ("glft-", 20), ("gloas-", 20), ("glsoat-", 20),
    ("glagent-", 20), ("glimt-", 20), ("GR1348941", 20), ("ATATT", 20), ("ATBB", 20), ("npm_", 30), ("pypi-Ag", 30),
    ("rubygems_", 30), ("dckr_pat_", 20), ("dckr_oat_", 20), ("AKCp", 60), ("cmVmdGtu", 50), ("CLOJARS_", 50),
    ("sgp_", 40), ("sqp_", 40), ("squ_", 40), ("sqa_", 40), ("CCIPAT_", 30), ("bkua_", 40),
    // Clouds and infrastructure
    ("AKIA", 16), ("ASIA", 16), ("ABSK", 100), ("AIza", 30), ("ya29.", 20), ("GOCSPX-", 20), ("LTAI", 16),
    ("dop_v1_", 40), ("doo_v1_", 40), ("dor_v1_", 40), ("HRKU-", 30), ("fo1_", 40), ("fm2_", 40), ("hvs.", 20),
    ("hvb.", 20), ("hvr.", 20), ("dp.pt.", 30), ("dp.st.", 30), ("pul-", 40), ("tskey-", 20), ("ops_eyJ", 40),
    ("AGE-SECRET-KEY-1", 40), ("gAAAAA", 80), ("pscale_", 30), ("dapi", 32), ("sbp_", 40), ("nfp_", 30),
    // Chat, mail and monitoring
    ("xoxb-", 16), ("xoxp-", 16), ("xoxa-", 16), ("xoxr-", 16), ("xoxs-", 16), ("xoxe", 16), ("xapp-", 16),
    ("SG.", 40), ("xkeysib-", 40), ("glsa_", 30), ("glc_", 30), ("eyJrIjoi", 30), ("dt0c01.", 40), ("NRAK-", 20),
    ("NRII-", 20), ("sntrys_", 30), ("sntryu_", 30), ("PMAK-", 40), ("lin_api_", 30), ("ntn_", 40),
    // Payments and models
    ("sk_live_", 10), ("sk_test_", 10), ("rk_live_", 10), ("rk_test_", 10), ("whsec_", 20), ("shpat_", 30),
    ("shpca_", 30), ("shppa_", 30), ("shpss_", 30), ("sq0atp-", 20), ("sq0csp-", 20), ("sk-", 30), ("hf_", 30),
    ("gsk_", 40), ("pplx-", 40), ("xai-", 40), ("r8_", 30),
];
/// For each first byte of a prefix, a bit for each second byte. It spares most words the list.
static STARTS: [u64; 256] = {
    let mut starts = [0; 256];
    let mut prefixes = PREFIXES;
    while let [(prefix, _), others @ ..] = prefixes {
        starts[prefix.as_bytes()[0] as usize] |= 1 << (prefix.as_bytes()[1] % 64);
        prefixes = others;
    }
    starts
};
const SHORTEST: usize = 18;

impl Scanner<'_> {
    pub fn token(&mut self, word: Range<usize>) -> Option<usize> {
        let text = self.part(word.clone());
        match self.byte(word.end) {
            b'$' if self.byte_before(word.start) == b'$' && is_hash_id(text) => self.password_hash(word),
            b' ' if text.ends_with("--BEGIN") => self.private_key(word),
            b' ' if matches!(text, "Bearer" | "bearer" | "Basic") => self.after_scheme(word),
            b'~' if text == "sha256" || is_azure_start(text) => {
                let end = self.find(word.end, |byte| !is_word_byte(byte) && byte != b'~');
                (end - word.end > 30).then(|| self.take(word.start..end))?
            }
            b':' if is_telegram_bot(text) && self.rest(word.end).starts_with(":AA") => {
                let end = self.find(word.end + 1, |byte| !is_word_byte(byte));
                (end - word.end > 30).then(|| self.take(word.end + 1..end))?
            }
            _ if text.len() >= SHORTEST && is_token(text.trim_end_matches('.')) => {
                // Some issuers use base64.
                let goes_on = text.starts_with(['A', 'f']) || text.contains("eyJ") || text.starts_with("glc_");
                let end = self.find(word.end, |byte| !(goes_on && (is_word_byte(byte) || b"+/=".contains(&byte))));
                self.take(word.start..word.start + self.part(word.start..end).trim_end_matches('.').len())
            }
            _ => None,
        }
    }

    fn after_scheme(&mut self, scheme: Range<usize>) -> Option<usize> {
        let value = self.inline_value(scheme.end + 1);
        let is_all = scheme.start == 0 && value.end == self.text.len() && self.text.starts_with("Bearer");
        let kind = if is_all { Kind::Token } else { Kind::Possible };
        is_secret(kind, self.part(value.clone())).then(|| self.take(value))?
    }

    fn password_hash(&mut self, id: Range<usize>) -> Option<usize> {
        let end = self.find(id.end, |byte| !is_word_byte(byte) && !b"$/+=,".contains(&byte));
        (end - id.end > 20).then(|| self.take(id.start - 1..end))?
    }

    /// Takes a PEM block with a private key. One with a certificate or a public key stays.
    fn private_key(&mut self, begin: Range<usize>) -> Option<usize> {
        let label_end = self.find(begin.end, |byte| !byte.is_ascii_alphanumeric() && byte != b' ');
        let label = self.part(begin.end..label_end);
        let body = self.find(label_end, |byte| byte != b'-');
        if body == label_end || !(label.contains("PRIVATE KEY") || label.contains("Static key")) {
            return None;
        }
        let footer = self.find_position(body, |at| self.byte(at) == b'-' && self.rest(at).starts_with("-----END"));
        let label_end = self.find(footer + "-----".len(), |byte| !byte.is_ascii_alphanumeric() && byte != b' ');
        self.take(begin.start..self.find(label_end, |byte| byte != b'-'))
    }
}

fn is_token(word: &str) -> bool {
    let start = word.as_bytes().first_chunk::<2>();
    let has_prefix = |(prefix, fewest): &(&str, usize)| {
        prefix.as_bytes().first_chunk() == start
            && word.strip_prefix(prefix).is_some_and(|body| body.len() >= *fewest && is_issued(body))
    };
    let is_listed = start.is_some_and(|start| STARTS[usize::from(start[0])] & (1 << (start[1] % 64)) != 0);
    is_jwt(word)
        || is_bootstrap_token(word)
        || word.get(14..23) == Some(".atlasv1.")
        || (is_listed && PREFIXES.iter().any(has_prefix))
}

/// Tells `sk-…` from a Pod of a Deployment named `sk`.
fn is_issued(body: &str) -> bool {
    let is_long = |part: &str| part.len() >= 16;
    body.split(['-', '_', '.']).any(is_long) || (body.contains(char::is_uppercase) && !is_wordlike(body))
}

fn is_jwt(word: &str) -> bool {
    word.starts_with("eyJ") && word.split('.').nth(2).is_some()
}

/// kubeadm's, such as `abcdef.0123456789abcdef`.
fn is_bootstrap_token(word: &str) -> bool {
    let is_plain = |part: &str| part.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    let is_mixed = |part: &str| part.bytes().filter(u8::is_ascii_digit).count() >= 2 && !is_wordlike(part);
    word.len() == 23
        && word.split_once('.').is_some_and(|(id, secret)| {
            id.len() == 6 && is_plain(id) && is_plain(secret) && is_mixed(secret) && !is_event_suffix(secret)
        })
}

/// An Event is named after its object and the time in hex, which has the same form if the name has six letters.
fn is_event_suffix(text: &str) -> bool {
    text.starts_with('1') && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// An Entra ID client secret has a digit and `Q~` after its first three characters.
fn is_azure_start(word: &str) -> bool {
    matches!(word.as_bytes(), [_, _, _, b'0'..=b'9', b'Q'])
}

fn is_telegram_bot(word: &str) -> bool {
    word.len() >= 6 && word.trim_start_matches("bot").bytes().all(|byte| byte.is_ascii_digit())
}

#[rustfmt::skip]
fn is_hash_id(word: &str) -> bool {
    matches!(
        word,
        "1" | "2a" | "2b" | "2x" | "2y" | "5" | "6" | "7" | "y" | "apr1" | "argon2i" | "argon2d" | "argon2id" | "scrypt"
        | "pbkdf2" | "pbkdf2-sha256" | "pbkdf2-sha512"
    )
}
