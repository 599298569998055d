//! Where a value ends, in the syntax that shells and the common file formats share.
//!
//! A quote may have backslashes before it, since JSON is often nested in JSON.

use std::ops::Range;

use crate::{
    MARKER,
    credential_names::prefilter::is_word_byte,
    secret_or_plain::{LONGEST_SUBSTITUTION, substitution_length},
    text_scan::scanner::{Scanner, is_quote},
};

impl Scanner<'_> {
    /// The position after the quote at `at`, or `at` if there is none.
    pub fn after_quote(&self, at: usize) -> usize {
        let quote = self.find(at, |byte| byte != b'\\');
        if is_quote(self.byte(quote)) { quote + 1 } else { at }
    }

    /// What is between the quote at `at` and its partner, if a quoted value begins there.
    pub fn quoted_value(&self, at: usize) -> Option<Range<usize>> {
        let start = Some(self.after_quote(at)).filter(|start| *start > at)?;
        let quote = self.byte(start - 1);
        let escapes = start - 1 - at;
        if self.byte(start) == quote && self.byte(start + 1) == quote {
            let is_triple = |at: usize| (at..at + 3).all(|at| self.byte(at) == quote);
            return Some(start + 2..self.find_position(start + 2, is_triple));
        }
        let mut from = start;
        loop {
            let end = self.outside_substitutions(from, |at| self.byte(at) == quote);
            if end == self.text.len() {
                return Some(start..self.line_end(start));
            }
            // Each level of nesting doubles the backslashes and adds one.
            let closes = (end - self.run_start(end, |byte| byte == b'\\')) % (2 * escapes + 2) == escapes;
            let is_doubled = quote == b'\'' && self.byte(end + 1) == quote && end > start;
            if closes && !is_doubled {
                return Some(start..end - escapes);
            }
            from = end + 1 + usize::from(is_doubled);
        }
    }

    pub fn shell_value(&self, at: usize) -> Range<usize> {
        self.quoted_value(at).unwrap_or_else(|| self.inline_value(at))
    }

    /// An unquoted value among other things on its line.
    pub fn inline_value(&self, start: usize) -> Range<usize> {
        let mut open_brackets = 0;
        self.value_until(start, |at| match self.byte(at) {
            b'(' | b'[' | b'{' => {
                open_brackets += 1;
                false
            }
            b')' | b']' | b'}' if open_brackets > 0 => {
                open_brackets -= 1;
                false
            }
            b')' | b']' | b'}' | b'"' | b'\'' => self.is_boundary(at + 1),
            b';' | b',' | b'&' => self.is_boundary(at + 1) || self.begins_assignment(at + 1),
            b'<' => self.byte(at + 1) == b'/',
            b'\\' => self.is_escaped_end(at),
            byte => byte.is_ascii_whitespace(),
        })
    }

    /// A value that ends at `separator`, as in a query or a connection string.
    pub fn separated_value(&self, start: usize, separator: u8) -> Range<usize> {
        self.value_until(start, |at| match self.byte(at) {
            b'"' if separator == b'&' => true,
            b'"' | b'\'' => self.is_boundary(at + 1),
            b'<' => self.byte(at + 1) == b'/',
            b'\\' => self.is_escaped_end(at),
            b' ' | b'\t' => separator == b'&',
            byte => byte == separator || matches!(byte, b'\n' | b'\r'),
        })
    }

    /// The rest of the line, without a comment.
    pub fn line_value(&self, start: usize) -> Range<usize> {
        let line = self.value_until(start, |at| match self.byte(at) {
            b' ' | b'\t' => self.byte(at + 1) == b'#',
            byte => matches!(byte, b'\n' | b'\r'),
        });
        start..start + self.part(line).trim_end().len()
    }

    fn value_until(&self, start: usize, ends: impl FnMut(usize) -> bool) -> Range<usize> {
        if self.rest(start).starts_with(MARKER) {
            return start..start + MARKER.len();
        }
        let end = self.outside_substitutions(start, ends);
        start.min(end)..end
    }

    /// The first position at which `ends` holds. A substitution may hold anything, and is passed over.
    fn outside_substitutions(&self, start: usize, mut ends: impl FnMut(usize) -> bool) -> usize {
        let mut resume = start;
        self.find_position(start, |at| {
            if at >= resume && matches!(self.byte(at), b'$' | b'{' | b'`' | b'<') {
                let length = substitution_length(self.rest(at));
                let opens = self.byte(at) == b'`' || matches!(self.byte(at + 1), b'{' | b'(' | b'%' | b'_');
                self.spend(if opens && length.is_none() { LONGEST_SUBSTITUTION } else { 0 });
                resume = at + length.unwrap_or(0);
            }
            at >= resume && ends(at)
        })
    }

    fn is_boundary(&self, at: usize) -> bool {
        matches!(self.byte(at), 0..=b' ' | b',' | b';' | b'}' | b']' | b')' | b'"' | b'\'' | b'\\' | b'>' | b'&')
    }

    /// An escaped quote, line end or `&`.
    fn is_escaped_end(&self, at: usize) -> bool {
        let next = self.find(at, |byte| byte != b'\\');
        matches!(self.byte(next), b'"' | b'n' | b'r' | b'\n' | b'\r') || self.rest(next).starts_with("u0026")
    }

    fn begins_assignment(&self, at: usize) -> bool {
        let end = self.find(at, |byte| !is_word_byte(byte) && byte != b' ');
        end > at && matches!(self.byte(end), b'=' | b':')
    }

    /// From the end of a flag to its value: past blanks, or past what parts the items of a JSON or YAML list.
    pub fn next_argument(&self, flag_end: usize) -> usize {
        let closed = self.after_quote(flag_end);
        let mut at = self.skip_blanks(closed);
        let next_word = |at| self.find(at, |byte| !byte.is_ascii_whitespace());
        match self.byte(at) {
            b',' => at = next_word(at + 1),
            b'\\' if matches!(self.byte(at + 1), b'\n' | b'\r') => at = next_word(at + 1),
            b'\n' | b'\r' if self.rest(next_word(at)).starts_with("- ") => at = self.skip_blanks(next_word(at) + 1),
            // The quote begins the value, as in `-p'S'`.
            _ if closed > flag_end && at == closed => at = flag_end,
            _ => {}
        }
        at
    }
}
