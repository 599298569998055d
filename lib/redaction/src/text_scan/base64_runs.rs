//! Credentials inside base64.

use std::ops::Range;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};

use crate::text_scan::{Context, find_secrets, scanner::Scanner};

const SHORTEST: usize = 16;
const MOST_DECODINGS: u8 = 3;
/// Encoders that wrap their lines do so at 60 characters or more.
const SHORTEST_WRAPPED_LINE: usize = 60;

static LENIENT: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub fn decode(text: &str) -> Option<Vec<u8>> {
    LENIENT.decode(text).ok()
}

fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/')
}

impl Scanner<'_> {
    /// Takes a whole run of base64 if there is a credential in it.
    pub fn base64(&mut self, word: Range<usize>) -> Option<usize> {
        let is_short = word.len() < SHORTEST && !matches!(self.byte(word.end), b'+' | b'/');
        if is_short || word.start < self.base64_end || self.context.decodings == MOST_DECODINGS {
            return None;
        }
        let head = self.text.get(word.start..word.start + SHORTEST)?;
        if !head.bytes().all(is_base64) || !head.bytes().any(|byte| byte.is_ascii_uppercase()) {
            return None;
        }
        self.base64_end = self.base64_run_end(word.start);
        let head = decode(head)?;
        let holds_secret = is_opaque_secret(&head) || (is_text(&head) && self.decodes_to_secret(word.start));
        holds_secret.then(|| self.take(word.start..self.base64_end))?
    }

    fn base64_run_end(&self, mut line: usize) -> usize {
        loop {
            let end = self.find(line, |byte| !is_base64(byte));
            let next = self.find(end, |byte| !byte.is_ascii_whitespace());
            let is_wrapped = end - line >= SHORTEST_WRAPPED_LINE && matches!(self.byte(end), b'\n' | b'\r');
            // The next line of a YAML file begins with a key, and goes on after it.
            let goes_on = || {
                let next_end = self.find(next, |byte| !is_base64(byte) && byte != b'=');
                next_end > next && matches!(self.byte(next_end), 0 | b'\n' | b'\r')
            };
            if !is_wrapped || !goes_on() {
                return self.find(end, |byte| byte != b'=');
            }
            line = next;
        }
    }

    fn decodes_to_secret(&self, start: usize) -> bool {
        let mut run = self.part(start..self.base64_end).to_owned();
        run.retain(|c| c.is_ascii() && is_base64(c as u8));
        if run.len() % 4 == 1 {
            run.pop();
        }
        let context = Context { decodings: self.context.decodings + 1, ..Context::default() };
        decode(&run).is_some_and(|bytes| !find_secrets(&String::from_utf8_lossy(&bytes), context).is_empty())
    }
}

/// The first bytes may end inside a character.
fn is_text(head: &[u8]) -> bool {
    let is_utf8 = str::from_utf8(head).err().is_none_or(|error| error.error_len().is_none());
    is_utf8 && head.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}

/// Private keys and key stores, and archives, which could hold anything.
fn is_opaque_secret(head: &[u8]) -> bool {
    match head {
        // In DER, a private key and PKCS #12 begin with a version. A certificate and a public key do not.
        [0x30, 0x82, _, _, 2, 1, 0..=3, ..] | [0x30, 0x81, _, 2, 1, 0..=1, ..] | [0x30, _, 2, 1, 0..=3, ..] => true,
        // Java key stores, and a Kerberos keytab.
        [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..] | [5, 2, 0, 0, ..] => true,
        // gzip, zip and zstd.
        [0x1f, 0x8b, 8, ..] | [b'P', b'K', 3, 4, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => true,
        _ => head.starts_with(b"openssh-key"),
    }
}
