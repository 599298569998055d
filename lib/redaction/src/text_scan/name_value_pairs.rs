//! A suggestive name and the value after it: `password=S`, `"token": "S"`, `<secret>S</secret>`, `--api-key S`.

use std::ops::Range;

use crate::{
    credential_names::prefilter::is_word_byte,
    credential_names::{Kind, Place, classify},
    secret_or_plain::{scheme_length, secret_start},
    text_scan::scanner::{Scanner, is_quote},
};

/// What stands before a name on its line.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lead {
    /// Only indentation, or a list's dash.
    LineStart,
    Comment,
    /// A word and a space.
    Prose,
    Other,
}

/// The words that [`Scanner::assignment`] reads although they name no credential.
#[rustfmt::skip]
const KEYWORDS: [&str; 13] = [
    "IDENTIFIED", "identified", "code", "sig", "kind", "data", "stringData", "value", "--from-literal", "community",
    "rocommunity", "rwcommunity", "x-honeycomb-team",
];

/// For each first byte of a keyword, a bit for each length.
static KEYWORD_LENGTHS: [u64; 256] = {
    let mut lengths = [0; 256];
    // For `user_…`.
    lengths[b'u' as usize] = u64::MAX;
    let mut keywords = KEYWORDS.as_slice();
    while let [keyword, others @ ..] = keywords {
        lengths[keyword.as_bytes()[0] as usize] |= 1 << keyword.len();
        keywords = others;
    }
    lengths
};

/// It misses only `…LoginModule`, which has capitals.
#[inline(always)]
pub fn may_be_keyword(word: &[u8]) -> bool {
    word.first().is_some_and(|first| KEYWORD_LENGTHS[usize::from(*first)] >> (word.len() % 64) & 1 != 0)
}

#[inline(always)]
pub fn is_keyword(word: &[u8]) -> bool {
    (may_be_keyword(word) && (word.starts_with(b"user_") || KEYWORDS.iter().any(|keyword| keyword.as_bytes() == word)))
        || word.ends_with(b"LoginModule")
}

impl<'a> Scanner<'a> {
    fn classify(&mut self, name: &'a str) -> Option<Kind> {
        if self.plain_names.contains(&name) {
            return None;
        }
        let kind = classify(name, Place::Setting);
        if kind.is_none() {
            self.plain_names.rotate_right(1);
            self.plain_names[0] = name;
        }
        kind
    }

    pub fn assignment(&mut self, name: Range<usize>) -> Option<usize> {
        let text = self.part(name.clone());
        let before = self.byte_before(name.start);
        let kind = match text {
            "IDENTIFIED" | "identified" => return self.identified_by(name.end),
            "code" if matches!(before, b'?' | b'&') => Kind::Possible,
            "sig" => Kind::Possible,
            "Secret" if self.part(0..name.start).trim_end_matches(['"', ' ', ':', '\\']).ends_with("kind") => {
                self.in_secret = true;
                return None;
            }
            "secret" if self.part(0..name.start).ends_with("create ") => {
                self.in_secret = true;
                return None;
            }
            "kind" => {
                self.in_secret = false;
                return None;
            }
            "data" if self.in_secret => Kind::Protected,
            "stringData" => Kind::Protected,
            "value" => return self.value_before_name(name),
            "--from-literal" => return self.literal_of_secret(name),
            "community" => Kind::Possible,
            "rocommunity" | "rwcommunity" | "x-honeycomb-team" => Kind::Password,
            // `sentinel auth-pass <master> S`
            "auth-pass" if self.part(0..name.start).ends_with("sentinel ") => {
                let master = self.shell_value(self.skip_blanks(name.end));
                return self.judge(Kind::Password, self.shell_value(self.skip_blanks(self.after_quote(master.end))));
            }
            _ if text.ends_with("LoginModule") => {
                self.in_jaas = true;
                return None;
            }
            _ if self.in_jaas && text.starts_with("user_") => Kind::Password,
            _ => self.classify(text)?,
        };
        self.value_of(self.paired_value(name.end).unwrap_or(name), kind)
    }

    /// `kubectl create secret generic a --from-literal=key=S`
    fn literal_of_secret(&mut self, flag: Range<usize>) -> Option<usize> {
        let pair = self.shell_value(flag.end + 1);
        let value = pair.start + self.part(pair.clone()).find('=')? + 1;
        let value = self.quoted_value(value).unwrap_or(value..pair.end);
        self.judge(if self.in_secret { Kind::Password } else { Kind::Possible }, value)
    }

    /// In `name: DB_PASSWORD` and its like in JSON and XML, the word `value` that comes next.
    fn paired_value(&self, name_end: usize) -> Option<Range<usize>> {
        let mut at = name_end;
        loop {
            let start = self.find(at, is_word_byte);
            let end = self.find(start, |byte| !is_word_byte(byte));
            let gap = self.part(at..start);
            if gap.contains(['=', '}']) || (gap.contains(':') && !gap.contains('{')) {
                return None;
            }
            match self.part(start..end) {
                "value" | "Value" => return Some(start..end),
                "name" | "key" if gap.ends_with("</") => at = end,
                "n" if gap.ends_with('\\') => at = end,
                _ => return None,
            }
        }
    }

    /// The same pair, with the value first.
    fn value_before_name(&mut self, key: Range<usize>) -> Option<usize> {
        let after_separator = |key_end: usize| {
            let separator = self.skip_blanks(self.after_quote(key_end));
            matches!(self.byte(separator), b':' | b'=').then(|| self.skip_blanks(separator + 1))
        };
        let value = self.shell_value(after_separator(key.end)?);
        let next = self.find(value.end, |byte| byte.is_ascii_alphanumeric() || b"-}>".contains(&byte));
        let name_key = ["name", "key"].iter().find(|key| self.rest(next).starts_with(**key))?;
        let name = self.shell_value(after_separator(next + name_key.len())?);
        self.judge(classify(self.part(name), Place::Setting)?, value)
    }

    fn value_of(&mut self, name: Range<usize>, kind: Kind) -> Option<usize> {
        let closed = self.after_quote(name.end);
        let is_quoted = closed > name.end;
        let mut separator = self.skip_blanks(closed + usize::from(self.byte(closed) == b']'));
        if is_quoted && matches!(self.byte(separator), b'\n' | b'\r') {
            let next = self.skip_whitespace(separator);
            let is_in_ternary = self.byte_before_quoted(name.start) == b'?';
            if (self.byte(next) == b':' && !is_in_ternary) || self.rest(next).starts_with("=>") {
                separator = next;
            }
        }
        let is_flag = self.byte(name.start) == b'-';
        let before = self.byte_before(name.start);
        match self.text.as_bytes().get(separator..)? {
            [b'=', b'=', ..] | [b':', b':', ..] | [b'=', b'~', ..] => None,
            [b'=', b'>', ..] | [b':', b'=', ..] => self.assigned(name, separator + 2, kind),
            [b':', b'-' | b'?' | b'+', ..] if before == b'{' => {
                let default = self.quoted_value(separator + 2).unwrap_or(self.separated_value(separator + 2, b'}'));
                (self.byte(separator + 1) == b'-').then(|| self.judge(kind, default))?
            }
            // Such as `system:auth:x`, `auth:8080` and `vault-token:1.2`.
            [b':', next, ..] if !is_quoted && is_word_byte(*next) && kind != Kind::Authorization => {
                let is_sure = kind == Kind::Password && !next.is_ascii_digit();
                let value = self.inline_value(separator + 1);
                let is_login = self.part(value.clone()).contains('@') && !self.part(name.clone()).contains("pass");
                let is_in_path = before == b'/' && !matches!(self.byte(name.start.wrapping_sub(2)), 0 | b' ');
                (before != b':' && !is_in_path && !is_login)
                    .then(|| self.judge(if is_sure { kind } else { Kind::Possible }, value))?
            }
            [b'=' | b':', ..] => self.assigned(name, separator + 1, kind),
            [b'%', b'3', b'D' | b'd', ..] => self.judge(kind, self.separated_value(separator + 3, b'&')),
            [b'>', ..] if is_quoted || matches!(before, b'<' | b':') => self.element(separator + 1, kind),
            _ if before == b'<'
                || (before == b':' && self.byte_before(self.run_start(name.start - 1, is_word_byte)) == b'<') =>
            {
                let tag_end = self.find(separator, |byte| matches!(byte, b'>' | b'<'));
                (self.byte(tag_end) == b'>').then(|| self.element(tag_end + 1, kind))?
            }
            // JSON in an XML attribute.
            [b'&', ..] if self.rest(separator).starts_with("&quot;:") => {
                let start = self.skip_blanks(separator + "&quot;:".len()) + "&quot;".len();
                let end = self.find_position(start, |at| self.rest(at).starts_with("&quot;"));
                self.part(0..start).ends_with("&quot;").then(|| self.judge(kind, start..end))?
            }
            _ if is_flag => {
                let start = self.next_argument(name.end);
                let value = self.shell_value(start);
                (start > name.end && self.byte(value.start) != b'-').then(|| self.judge(kind, value))?
            }
            // As in `define('DB_PASSWORD', 'S')`.
            [b',', ..] if is_quoted && self.byte_before_quoted(name.start) == b'(' => {
                let is_lookup = self.part(0..name.start - 1).trim_end().ends_with("get(");
                let value = self.quoted_value(self.skip_whitespace(separator + 1))?;
                self.judge(if is_lookup { Kind::Possible } else { kind }, value)
            }
            _ if !is_quoted && separator > name.end => self.directive(name, separator, kind),
            _ => None,
        }
    }

    /// The value after `=` or `:`.
    fn assigned(&mut self, name: Range<usize>, after: usize, kind: Kind) -> Option<usize> {
        let lead = self.lead(name.start);
        let is_colon = self.byte_before(after) == b':';
        let is_flag = self.byte(name.start) == b'-';
        let start = self.skip_blanks(after);
        let is_tight = self.byte_before(after) == b'=' && after - 1 == name.end;
        if is_tight && start > after && lead != Lead::LineStart {
            return None;
        }
        if is_flag && self.context.is_argument && name.start == 0 && !self.text.contains(" -") {
            return self.judge(kind, after..self.text.len());
        }
        let is_prose = is_colon && lead == Lead::Prose && kind != Kind::Authorization;
        if let Some(value) = self.quoted_value(start) {
            let may_close = matches!(self.byte(value.start), 0..=b' ' | b')' | b';');
            let value = if may_close { self.padded_value(name.end, start, value)? } else { value };
            let kind = if is_prose && kind != Kind::Password { Kind::Possible } else { kind };
            return self.judge(kind, value);
        }
        // After a bare `name:` comes YAML's block, and after `NAME=` a shell's next command.
        let may_break = self.after_quote(name.end) > name.end || !(is_colon || is_tight);
        let later = self.here_document(start).or_else(|| self.quoted_on_next_line(start).filter(|_| may_break));
        if let Some(value) = later.or_else(|| self.continuation(start).filter(|_| start == after || !is_tight)) {
            return self.judge(kind, value).inspect(|end| self.take_continuation(*end));
        }
        if let Some(end) = self.collection(name.start, start, kind) {
            return Some(end);
        }
        let start = start + scheme_length(kind, self.rest(start));
        let word = self.inline_value(start);
        let before = self.byte_before(name.start);
        let value = match lead {
            _ if matches!(before, b'?' | b'&') => self.separated_value(start, b'&'),
            _ if before == b';' && !is_colon && self.byte(start) != b'{' => self.separated_value(start, b';'),
            Lead::LineStart if !is_flag && !is_quote(self.byte(name.end)) => {
                let line = self.line_value(start);
                let others = self.part(word.end.min(line.end)..line.end);
                let holds_more = others.contains('=') || others.contains(" -") || others.ends_with(['\\', ';', ',']);
                let is_command = self.byte(start) == b'$' || others.contains('$') || others.contains("\\n");
                if (holds_more && (is_tight || others.len() == 1)) || is_command { word } else { line }
            }
            _ => word,
        };
        let is_remark = lead == Lead::Comment && self.line_value(start).end > value.end;
        let is_scheme = kind == Kind::Authorization && matches!(self.part(value.clone()), "Bearer" | "Basic");
        let is_in_yaml = is_colon && lead == Lead::LineStart;
        if is_scheme && is_in_yaml {
            return self.judge(kind, self.folded_lines(name.start, value.end)?);
        }
        let end = self.judge(if is_prose || is_remark { Kind::Possible } else { kind }, value)?;
        // The other rules still read these lines, in case they are no part of the value.
        match is_in_yaml.then(|| self.folded_lines(name.start, end)).flatten() {
            Some(lines) => self.found.push(end..lines.end),
            None => self.take_continuation(end),
        }
        Some(end)
    }

    /// Takes what backslashes join to the secret that ends at `end`.
    fn take_continuation(&mut self, mut end: usize) {
        while let Some(further) = self.continuation(end).and_then(|word| self.take(end..word.end)) {
            end = further;
        }
    }

    /// The last byte before a quoted name's quote that is no whitespace.
    fn byte_before_quoted(&self, name: usize) -> u8 {
        self.byte_before(self.run_start(name.saturating_sub(1), |byte| byte.is_ascii_whitespace()))
    }

    /// The value after a space: `requirepass S`, `PASSWORD 'S'`, `login u password S`.
    fn directive(&mut self, name: Range<usize>, start: usize, kind: Kind) -> Option<usize> {
        let text = self.part(name.clone());
        if kind == Kind::Password && self.rest(start).starts_with("is ") {
            let value = self.shell_value(start + "is ".len());
            return self.judge(Kind::Possible, value);
        }
        let quoted = self.quoted_value(start);
        let is_quoted = quoted.is_some();
        let value = quoted.unwrap_or_else(|| self.inline_value(start + scheme_length(kind, self.rest(start))));
        let after = self.skip_blanks(self.after_quote(value.end));
        let ends_line = matches!(self.byte(after), 0 | b'\n' | b'\r' | b';');
        let lead = self.lead(name.start);
        // In prose, `secret`, `key` and `token` are followed by the name of one.
        let is_setting = text.contains(['_', '-']) || text.bytes().skip(1).any(|byte| byte.is_ascii_uppercase());
        let is_password = kind == Kind::Password && !text.to_ascii_lowercase().contains("secret");
        let is_sure = match lead {
            Lead::LineStart => ends_line && (is_password || is_setting || is_quoted),
            _ => is_quoted && (is_password || kind == Kind::Authorization),
        };
        let is_word = self.part(value.clone()).starts_with(char::is_alphanumeric) || is_quoted;
        let is_sentence = self.byte(name.start).is_ascii_uppercase() && !is_setting && !is_quoted;
        match kind {
            _ if !is_word => None,
            _ if is_sure && !is_sentence => self.judge(kind, value),
            // HAProxy's `stats auth user:S`.
            Kind::Possible if text == "auth" && ends_line => {
                self.judge(Kind::Password, value.start + self.part(value.clone()).find(':')? + 1..value.end)
            }
            Kind::Possible | Kind::Reference | Kind::SecretOrName | Kind::Address => None,
            _ if is_password || (is_setting && ends_line) || text.ends_with("oken") => {
                let is_name = self.part(value.clone()).contains(['(', '\'', '=', '`', '<', ')', '!', '?']);
                (!is_name || is_setting).then(|| self.judge(Kind::Possible, value))?
            }
            _ => None,
        }
    }

    /// The text of an XML element.
    fn element(&mut self, start: usize, kind: Kind) -> Option<usize> {
        const CDATA: &str = "<![CDATA[";
        let start = self.find(start, |byte| !byte.is_ascii_whitespace());
        if self.rest(start).starts_with(CDATA) {
            let end = self.find_position(start, |at| self.rest(at).starts_with("]]>"));
            return self.judge(kind, start + CDATA.len()..end);
        }
        let end = self.find(start, |byte| byte == b'<');
        let length = self.part(start..end).trim_end().len();
        matches!([self.byte(end + 1), self.byte(end + 2)], [b'/', _] | [b'\\', b'/'])
            .then(|| self.judge(kind, start..start + length))?
    }

    /// SQL's `IDENTIFIED BY 'S'`, perhaps with a plugin between the words.
    fn identified_by(&mut self, mut at: usize) -> Option<usize> {
        for _ in 0..3 {
            let word = self.inline_value(self.skip_whitespace(at));
            at = word.end;
            if matches!(self.part(word), "BY" | "by" | "AS" | "as") {
                let start = self.skip_whitespace(at);
                let kind = if self.after_quote(start) > start { Kind::Password } else { Kind::Possible };
                return self.judge(kind, self.shell_value(start));
            }
        }
        None
    }

    /// Takes the value unless it is plain.
    pub fn judge(&mut self, kind: Kind, value: Range<usize>) -> Option<usize> {
        let start = secret_start(kind, self.part(value.clone()))?;
        self.take(value.start + start..value.end)
    }

    fn lead(&self, name: usize) -> Lead {
        let start = self.run_start(name, |byte| matches!(byte, b' ' | b'\t' | b'-' | b'#' | b';' | b'/'));
        let punctuation = self.part(start..name);
        match self.byte_before(start) {
            0 | b'\n' if punctuation.contains(['#', ';', '/']) => Lead::Comment,
            0 | b'\n' => Lead::LineStart,
            // A byte order mark.
            0xbf if start == 3 => Lead::LineStart,
            byte if byte.is_ascii_alphabetic() && punctuation == " " => Lead::Prose,
            _ => Lead::Other,
        }
    }
}
