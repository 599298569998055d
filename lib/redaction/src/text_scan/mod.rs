//! Finds the credentials in one text, whatever its format, by reading it once, word by word.
//!
//! Each kind of word has its rules in a module here. They look ahead only through [`Scanner::find`], which has a
//! budget, so the time is linear.

mod base64_runs;
mod command_lines;
mod escaped_quotes;
mod name_value_pairs;
mod plain_words;
mod scanner;
mod token_formats;
mod urls;
mod value_boundaries;
mod values_over_lines;
mod yaml_and_json_blocks;

use std::{cell::Cell, ops::Range};

pub use base64_runs::decode;
use name_value_pairs::is_keyword;
use plain_words::next_to_read;
pub use scanner::Context;
use scanner::Scanner;
pub use yaml_and_json_blocks::is_value_key;

use crate::{
    MARKER,
    credential_names::prefilter::{Hints, is_word_byte},
};

/// How often a text may be read in all. One that needs more counts as secret.
const READINGS: usize = 24;

/// The secret parts of a text. They may overlap.
pub fn find_secrets(text: &str, context: Context) -> Vec<Range<usize>> {
    if text.len() < 16 && text.bytes().all(is_word_byte) && context.program.is_none() {
        return Vec::new();
    }
    let mut found = scan(text, context);
    found.append(&mut escaped_quotes::scan_resolved(text, context));
    found
}

fn scan(text: &str, context: Context) -> Vec<Range<usize>> {
    let budget = Cell::new(READINGS * text.len() + 1024);
    let has_at_sign = memchr::memchr(b'@', text.as_bytes()).is_some();
    let mut scanner = Scanner { text, context, has_at_sign, budget, ..Scanner::default() };
    scanner.run();
    if scanner.budget.get() == 0 {
        scanner.found = std::iter::once(0..text.len()).collect();
    }
    scanner.found
}

/// The text without those parts, such that redacting it again changes nothing.
pub fn without_secrets(text: &str, parts: Vec<Range<usize>>) -> String {
    // With a secret gone, the text around it can read differently, unless the secret was the one word after a name.
    let is_lone_word = |part: &Range<usize>| {
        let name = text[..part.start].trim_end_matches(' ').strip_suffix([':', '=']).map(str::trim_end);
        let indentation = name.map(|name| name.trim_end_matches(|c| u8::try_from(c).is_ok_and(is_word_byte)));
        indentation.is_some_and(|before| matches!(before.trim_end_matches(' ').bytes().last(), None | Some(b'\n')))
            && text[part.clone()].bytes().all(is_word_byte)
            && matches!(text.as_bytes().get(part.end), None | Some(b'\n' | b'\r'))
    };
    let is_final = parts.iter().all(is_lone_word);
    let mut text = replace(text, parts);
    for _ in 0..3 {
        let parts = if is_final { Vec::new() } else { find_secrets(&text, Context::default()) };
        if parts.is_empty() {
            return text;
        }
        text = replace(&text, parts);
    }
    String::new()
}

/// The text with the marker in place of each part, or empty if the parts are all of it.
fn replace(text: &str, mut parts: Vec<Range<usize>>) -> String {
    parts.sort_unstable_by_key(|part| part.start);
    let mut replaced = String::with_capacity(text.len());
    let mut done = None;
    for part in parts {
        if done.is_none_or(|done| part.start > done) {
            replaced.push_str(&text[done.unwrap_or(0)..part.start]);
            replaced.push_str(MARKER);
        }
        done = done.max(Some(part.end));
    }
    replaced.push_str(&text[done.unwrap_or(0)..]);
    if replaced.trim() == MARKER { String::new() } else { replaced }
}

impl Scanner<'_> {
    fn run(&mut self) {
        let bytes = self.text.as_bytes();
        let mut at = 0;
        while at < bytes.len() && self.budget.get() > 0 {
            let (word, hints) = if self.has_at_sign || self.context.program.is_some() {
                let (hints, length) = Hints::of_word(&bytes[at..]);
                (at..at + length, hints)
            } else {
                let (word, hints) = next_to_read(bytes, at);
                debug_assert!(self.takes_nothing_in(at..word.start), "a rule takes a word that is passed over");
                (word, hints)
            };
            at = match word.is_empty() {
                true => word.end + self.pass_punctuation(word.end),
                false => self.word(word.clone(), hints).map_or(word.end, |next| next.max(word.end)),
            };
        }
    }

    fn takes_nothing_in(&self, Range { start: mut at, end }: Range<usize>) -> bool {
        let mut trial = Scanner { text: self.text, in_secret: true, in_jaas: true, ..Scanner::default() };
        trial.budget.set(READINGS * self.text.len());
        while at < end {
            let (hints, length) = Hints::of_word(&self.text.as_bytes()[at..]);
            if length > 0 && trial.word(at..at + length, hints).is_some() {
                return false;
            }
            at += length.max(1);
        }
        trial.found.is_empty() && trial.in_secret && trial.context.program.is_none()
    }

    /// Gives its length.
    #[inline(always)]
    fn pass_punctuation(&mut self, at: usize) -> usize {
        match self.text.as_bytes()[at..] {
            [b'\\', b'n' | b'r' | b't' | b'\n', ..] => 2,
            [b'\\', b'\r', b'\n', ..] => 3,
            [b'\\', b'u', b'0', b'0', ..] => 4,
            [b'\n' | b';' | b'|', ..] | [b'&', b'&', ..] => {
                self.context.program = None;
                1
            }
            _ => 1,
        }
    }

    /// Gives where to read on, if a rule took more than the word.
    #[inline(always)]
    fn word(&mut self, word: Range<usize>, hints: Hints) -> Option<usize> {
        let next = self.byte(word.end);
        let is_long = word.len() >= 16;
        let is_named = hints.may_name_credential();
        let may_be_token = match next {
            b'$' | b'~' => true,
            b' ' => hints.has_capital() || is_named || (is_long && hints.has_digit()),
            b':' => hints.has_digit() || (is_long && hints.has_capital()),
            _ => is_long && (hints.has_capital() || hints.has_digit()),
        };
        if may_be_token && let Some(end) = self.token(word.clone()) {
            return Some(end);
        }
        let may_be_base64 = hints.has_capital() && (is_long || matches!(next, b'+' | b'/'));
        if may_be_base64 && let Some(end) = self.base64(word.clone()) {
            return Some(end);
        }
        let may_be_url = matches!((next, self.byte(word.end + 1)), (b':', b'/' | b'\\') | (b'%', b'3') | (b'/', b's'));
        if may_be_url && let Some(end) = self.url(word.clone()) {
            return Some(end);
        }
        let may_be_command = self.context.program.is_some() || matches!(next, b' ' | b'"' | b'\'');
        if may_be_command && let Some(end) = self.command(word.clone()) {
            return Some(end);
        }
        let may_be_name = !matches!(next, 0 | b'/') && (is_named || is_keyword(&self.text.as_bytes()[word.clone()]));
        if may_be_name && let Some(end) = self.assignment(word.clone()) {
            return Some(end);
        }
        let may_be_login = self.has_at_sign || (next == b':' && matches!(self.byte(word.end + 1), b'5' | b'6' | b'*'));
        if may_be_login && next != b' ' { self.login(word) } else { None }
    }
}
