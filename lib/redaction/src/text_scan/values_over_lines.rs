//! Values that begin on a later line than their name, or go on over several.

use std::ops::Range;

use crate::{credential_names::prefilter::is_word_byte, text_scan::scanner::Scanner};

impl Scanner<'_> {
    pub fn skip_whitespace(&self, start: usize) -> usize {
        self.find(start, |byte| !byte.is_ascii_whitespace())
    }

    /// Where the value begins that follows a separator: past a backslash that continues the line, or at a quoted
    /// text on the next line.
    pub fn value_start(&self, after_separator: usize) -> usize {
        let start = self.skip_blanks(after_separator);
        match (self.byte(start), self.byte(start + 1)) {
            (b'\\', b'\n' | b'\r') => self.skip_whitespace(start + 1),
            (b'\n' | b'\r', _) => {
                let next = self.skip_whitespace(start);
                let is_key = |value: &Range<usize>| {
                    matches!(self.byte(self.skip_blanks(self.after_quote(value.end))), b':' | b'=')
                };
                if self.quoted_value(next).is_some_and(|value| !is_key(&value)) { next } else { start }
            }
            _ => start,
        }
    }

    /// For a quoted value that begins with whitespace, unless the quote at `quote` closes a text, as in `echo "Password: "`.
    pub fn padded_value(&self, quote: usize, value: Range<usize>) -> Option<Range<usize>> {
        let inner = self.trimmed(value.clone());
        let is_triple = self.part(quote..value.start).trim_start_matches('\\').len() == 3;
        let line = self.part(self.run_start(quote, |byte| byte != b'\n')..quote);
        let opens = line.bytes().filter(|byte| *byte == self.byte(value.start - 1)).count() % 2 == 0;
        (is_triple || (opens && !self.part(inner.clone()).contains(char::is_whitespace))).then_some(inner)
    }

    /// The lines between `<<TAG` and `TAG`, as in HCL, shells, Ruby and PHP.
    pub fn here_document(&self, start: usize) -> Option<Range<usize>> {
        self.rest(start).starts_with("<<").then_some(())?;
        let tag = self.find(start, |byte| !b"<-~'\" ".contains(&byte));
        let tag = tag..self.find(tag, |byte| !is_word_byte(byte));
        let body = self.line_end(tag.end);
        let tag = Some(self.part(tag)).filter(|tag| !tag.is_empty())?;
        let mut end = body;
        while end < self.text.len() && !self.rest(self.skip_whitespace(end)).starts_with(tag) {
            end = self.line_end(self.skip_whitespace(end));
        }
        Some(self.trimmed(body..end))
    }

    /// With what a backslash joins to it from the next lines.
    pub fn with_continuation(&self, mut value: Range<usize>) -> Range<usize> {
        while !value.is_empty() && self.byte(value.end) == b'\\' && matches!(self.byte(value.end + 1), b'\n' | b'\r') {
            value.end = self.inline_value(self.skip_whitespace(value.end + 1)).end;
        }
        value
    }

    /// With the further indented lines into which YAML folds a long value.
    pub fn with_folded_lines(&self, name: usize, value: Range<usize>) -> Range<usize> {
        let is_text = |line: &&Range<usize>| !self.part((*line).clone()).contains([':', '#', '=']);
        let lines = if value.is_empty() { Vec::new() } else { self.block(name, value.start, false) };
        value.start..lines.iter().take_while(is_text).last().map_or(value.end, |line| line.end)
    }

    fn trimmed(&self, range: Range<usize>) -> Range<usize> {
        let text = self.part(range.clone());
        let start = range.end - text.trim_start().len();
        start..start + text.trim().len()
    }
}
