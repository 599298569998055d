//! Values that begin on a later line than their name, or go on over several.

use std::ops::Range;

use crate::{
    credential_names::prefilter::is_word_byte,
    text_scan::scanner::{Scanner, is_quote},
};

/// So far back, a line is searched for the quote that another one closes.
const LONGEST_PROMPT: usize = 80;

/// Whether a line can only be a value, and no setting, flag, comment or template's directive of its own.
fn is_bare_value(line: &str) -> bool {
    !line.trim_end_matches('=').contains([':', '='])
        && !line.starts_with(['-', '#', ';', '{'])
        && !line.starts_with("//")
}

impl Scanner<'_> {
    pub fn skip_whitespace(&self, start: usize) -> usize {
        self.find(start, |byte| !byte.is_ascii_whitespace())
    }

    /// The quoted value on the line after a separator, unless it is a key or a docstring.
    pub fn quoted_on_next_line(&self, line_end: usize) -> Option<Range<usize>> {
        matches!(self.byte(line_end), b'\n' | b'\r').then_some(())?;
        let quote = self.skip_whitespace(line_end);
        let value = self.quoted_value(quote).filter(|value| value.start == self.after_quote(quote))?;
        (!matches!(self.byte(self.skip_blanks(self.after_quote(value.end))), b':' | b'=')).then_some(value)
    }

    /// The word that a backslash at `at` joins to its line, if that is all of the next line.
    pub fn continuation(&self, at: usize) -> Option<Range<usize>> {
        let rest = self.rest(at);
        let line_end = ["\\\n", "\\\r\n"].into_iter().find(|line_end| rest.starts_with(line_end))?;
        let word = self.inline_value(self.skip_blanks(at + line_end.len()));
        let is_all = matches!(self.byte(self.skip_blanks(word.end)), 0 | b'\n' | b'\r' | b'\\');
        (is_all && !word.is_empty() && is_bare_value(self.part(word.clone()))).then_some(word)
    }

    /// The further indented lines into which YAML folds a long value.
    pub fn folded_lines(&self, name: usize, value_end: usize) -> Option<Range<usize>> {
        let mut lines = self.block(name, value_end, false);
        lines.truncate(lines.iter().take_while(|line| is_bare_value(self.part((*line).clone()))).count());
        Some(lines.first()?.start..lines.last()?.end)
    }

    /// For a quoted value that begins with whitespace, unless the quote at `quote` closes a text, as in `echo "Password: "`.
    pub fn padded_value(&self, name_end: usize, quote: usize, value: Range<usize>) -> Option<Range<usize>> {
        let inner = Some(self.trimmed(value.clone())).filter(|inner| !inner.is_empty())?;
        let is_triple = self.part(quote..value.start).trim_start_matches('\\').len() == 3;
        let line = self.text.as_bytes()[..quote].iter().rev().take(LONGEST_PROMPT).take_while(|byte| **byte != b'\n');
        let opens = self.after_quote(name_end) > name_end
            || line.filter(|byte| **byte == self.byte(value.start - 1)).count() % 2 == 0;
        let text = self.part(inner.clone());
        // What stands between two quoted texts of a script, such as `name=`.
        let is_code = text.contains(char::is_whitespace) || (text.ends_with('=') && text.len() < 16);
        (is_triple || (opens && !is_code)).then_some(inner)
    }

    /// The lines between `<<TAG` and `TAG`, as in HCL, Ruby and PHP.
    pub fn here_document(&self, start: usize) -> Option<Range<usize>> {
        self.rest(start).starts_with("<<").then_some(())?;
        let tag = self.find(start, |byte| !b"<-~".contains(&byte) && !is_quote(byte));
        let tag = tag..self.find(tag, |byte| !is_word_byte(byte));
        let body = self.skip_blanks(self.after_quote(tag.end));
        (!tag.is_empty() && matches!(self.byte(body), b'\n' | b'\r')).then_some(())?;
        let mut end = body;
        loop {
            let line = Some(self.skip_whitespace(end)).filter(|line| *line < self.text.len())?;
            if self.part(line..self.find(line, |byte| !is_word_byte(byte))) == self.part(tag.clone()) {
                return Some(self.trimmed(body..end));
            }
            end = self.line_end(line);
        }
    }

    fn trimmed(&self, range: Range<usize>) -> Range<usize> {
        let text = self.part(range.clone());
        let start = range.end - text.trim_start().len();
        start..start + text.trim().len()
    }
}
