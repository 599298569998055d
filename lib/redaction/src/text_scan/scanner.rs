//! A text that is being read, and the ways in which a rule may look at it.

use std::{cell::Cell, ops::Range};

use crate::{MARKER, password_flags::Program};

/// What is known about a text from where it stands.
#[derive(Clone, Copy, Default)]
pub struct Context {
    /// It is one argument of a command, so a flag's value runs to its end.
    pub is_argument: bool,
    /// The program that earlier arguments named.
    pub program: Option<Program>,
    /// How many times it was decoded from base64.
    pub decodings: u8,
}

#[derive(Default)]
pub struct Scanner<'a> {
    pub text: &'a str,
    pub context: Context,
    /// Where the last run of base64 that was looked at ends.
    pub base64_end: usize,
    /// Whether the document that is being read is a Secret's manifest, or the command that makes one.
    pub in_secret: bool,
    /// Whether it is Java's login configuration, where `user_<name>` sets that user's password.
    pub in_jaas: bool,
    pub has_at_sign: bool,
    /// The latest names that turned out to be no credential's. A file repeats its keys.
    pub plain_names: [&'a str; 4],
    pub found: Vec<Range<usize>>,
    pub budget: Cell<usize>,
}

pub fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'')
}

impl<'a> Scanner<'a> {
    /// Notes a secret, and gives its end.
    pub fn take(&mut self, secret: Range<usize>) -> Option<usize> {
        let end = secret.end;
        self.text.get(secret.clone()).filter(|part| !part.is_empty() && *part != MARKER)?;
        self.found.push(secret);
        Some(end)
    }

    /// The byte there, or 0 outside the text.
    #[inline(always)]
    pub fn byte(&self, at: usize) -> u8 {
        self.text.as_bytes().get(at).copied().unwrap_or(0)
    }

    pub fn byte_before(&self, at: usize) -> u8 {
        self.byte(at.wrapping_sub(1))
    }

    pub fn rest(&self, at: usize) -> &'a str {
        self.text.get(at..).unwrap_or_default()
    }

    pub fn part(&self, range: Range<usize>) -> &'a str {
        self.text.get(range).unwrap_or_default()
    }

    /// The first position from `start` whose byte passes `test`, or the text's end.
    pub fn find(&self, start: usize, mut test: impl FnMut(u8) -> bool) -> usize {
        self.find_position(start, |at| test(self.byte(at)))
    }

    pub fn find_position(&self, start: usize, mut test: impl FnMut(usize) -> bool) -> usize {
        let limit = self.text.len().min(start + self.budget.get());
        let end = (start..limit).find(|at| test(*at));
        self.spend(end.unwrap_or(limit).saturating_sub(start));
        end.unwrap_or(self.text.len())
    }

    pub fn spend(&self, bytes: usize) {
        self.budget.set(self.budget.get().saturating_sub(bytes));
    }

    pub fn skip_blanks(&self, start: usize) -> usize {
        self.find(start, |byte| !matches!(byte, b' ' | b'\t'))
    }

    pub fn line_end(&self, start: usize) -> usize {
        self.find(start, |byte| matches!(byte, b'\n' | b'\r'))
    }

    /// Where the run of bytes that pass `test` and end before `end` begins.
    pub fn run_start(&self, end: usize, test: impl Fn(u8) -> bool) -> usize {
        let length = self.text.as_bytes()[..end].iter().rev().take_while(|byte| test(**byte)).count();
        self.spend(length);
        end - length
    }
}
