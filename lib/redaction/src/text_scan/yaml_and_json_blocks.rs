//! Lists, maps and blocks of lines under a suggestive name, in a text that is JSON or YAML.

use std::ops::Range;

use crate::{
    MARKER,
    credential_names::{Kind, is_descriptive},
    text_scan::scanner::Scanner,
};

impl Scanner<'_> {
    /// Gives where to read on, if the value at `start` is a collection. Its members with names of their own are left
    /// to the scanner.
    pub fn collection(&mut self, name: usize, start: usize, kind: Kind) -> Option<usize> {
        let opens_line = |at| matches!(self.byte(self.skip_blanks(at)), 0 | b'\n' | b'\r' | b'#');
        match self.byte(start) {
            b'[' if !self.rest(start).starts_with(MARKER) => self.list(start + 1, kind),
            b'{' if kind == Kind::Protected => Some(self.protected_map(start)),
            b'{' if opens_line(start + 1) || self.after_quote(self.skip_blanks(start + 1)) > start + 1 => {
                Some(start).filter(|_| self.byte(start + 1) != b'{')
            }
            b'|' | b'>' if opens_line(self.find(start + 1, |byte| !b"+-123456789".contains(&byte))) => {
                let lines = self.block(name, start, false);
                let body = lines.first()?.start..lines.last()?.end;
                self.judge(kind, body).or(Some(start))
            }
            0 | b'\n' | b'\r' => Some(self.yaml_members(name, start, kind)),
            _ => None,
        }
    }

    fn list(&mut self, start: usize, kind: Kind) -> Option<usize> {
        let mut at = start;
        loop {
            at = self.find(at, |byte| !byte.is_ascii_whitespace() && byte != b',');
            let item = self.quoted_value(at).unwrap_or_else(|| at..self.find(at, |byte| b",]\n".contains(&byte)));
            let is_scalar = !matches!(self.byte(at), 0 | b']' | b'{') && !self.rest(at).starts_with(MARKER);
            if !is_scalar || item.end <= at {
                return Some(start);
            }
            at = self.after_quote(item.end);
            self.judge(kind, item);
        }
    }

    /// Takes every quoted value.
    fn protected_map(&mut self, mut at: usize) -> usize {
        let mut depth = 0;
        while at < self.text.len() {
            if let Some(value) = self.quoted_value(at) {
                at = self.after_quote(value.end).max(at + 1);
                if self.byte(self.skip_blanks(at)) != b':' {
                    self.judge(Kind::Protected, value);
                }
                continue;
            }
            depth += i32::from(self.byte(at) == b'{') - i32::from(self.byte(at) == b'}');
            at += 1;
            if depth == 0 {
                break;
            }
        }
        at
    }

    fn yaml_members(&mut self, name: usize, start: usize, kind: Kind) -> usize {
        let lines = self.block(name, start, true);
        let indentation = lines.first().map(|line| self.column(line.start));
        // In `secrets:`, each member is one.
        let is_plural = self.part(name..start).trim_end_matches([':', ' ']).ends_with('s') && kind != Kind::Reference;
        for line in lines {
            let text = self.part(line.clone());
            let member = text.split_once(": ").or(text.strip_suffix(':').map(|key| (key, "")));
            let is_direct = Some(self.column(line.start)) == indentation;
            let value = match member {
                _ if text.starts_with('#') => continue,
                Some((key, value)) if kind == Kind::Protected && is_direct && !key.contains(' ') => value,
                _ if kind == Kind::Protected => text,
                Some((key, value)) if is_direct && is_value_key(key) => value,
                Some((key, value)) if is_direct && is_plural && !is_descriptive(key.trim_start_matches("- ")) => {
                    let start = line.end - value.trim_start().len();
                    self.judge(Kind::Possible, self.quoted_value(start).unwrap_or_else(|| self.line_value(start)));
                    continue;
                }
                None if is_direct && !text.trim_end_matches('=').contains('=') => text.trim_start_matches("- "),
                _ => continue,
            };
            let start = line.end - value.trim_start().len();
            if !matches!(value, "|" | "|-" | ">" | ">-") {
                self.judge(kind, self.quoted_value(start).unwrap_or_else(|| self.line_value(start)));
            }
        }
        start
    }

    /// The lines after `start` that are indented further than the name, trimmed. A list may be level with it.
    pub fn block(&self, name: usize, start: usize, with_lists: bool) -> Vec<Range<usize>> {
        let column = self.column(name);
        let mut lines = Vec::new();
        let mut end = self.line_end(start);
        loop {
            let start = self.find(end, |byte| !byte.is_ascii_whitespace());
            let is_item = with_lists && self.rest(start).starts_with("- ");
            if start == self.text.len() || self.column(start) + usize::from(is_item) <= column {
                return lines;
            }
            end = self.line_end(start);
            lines.push(start..start + self.part(start..end).trim_end().len());
        }
    }

    fn column(&self, at: usize) -> usize {
        at - self.run_start(at, |byte| byte != b'\n')
    }
}

/// Under a credential's name, these keys hold the credential itself.
#[rustfmt::skip]
pub fn is_value_key(word: &str) -> bool {
    matches!(
        word,
        "value" | "values" | "plain" | "plaintext" | "plainText" | "inline" | "literal" | "raw" | "data" | "content"
        | "default"
    )
}
