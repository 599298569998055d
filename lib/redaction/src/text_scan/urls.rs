//! Credentials in URLs and DSNs. Those in a query are assignments like any other.

use std::ops::Range;

use crate::{
    MARKER,
    credential_names::Kind,
    credential_names::prefilter::is_word_byte,
    secret_or_plain::{is_placeholder, is_secret, is_wordlike, secret_in_path},
    text_scan::scanner::Scanner,
};

/// In these, the path is the credential.
const WEBHOOKS: [&str; 8] = [
    "hooks.slack.com/services/",
    "hooks.slack.com/workflows/",
    "hooks.slack.com/triggers/",
    ".com/api/webhooks/",
    ".office.com/webhookb2/",
    ".office.com/webhook/",
    "hooks.zapier.com/hooks/catch/",
    "hc-ping.com/",
];
/// In a URL with one of these, a long part of the path that is not made of words is the credential.
const WEBHOOK_WORDS: [&str; 6] = ["hook", "integration", "/ping/", "/push/", "/receiver/", "/token"];

impl Scanner<'_> {
    pub fn url(&mut self, word: Range<usize>) -> Option<usize> {
        let text = self.part(word.clone());
        if text == "hooks.slack.com" && self.byte_before(word.start) != b'/' {
            return self.webhook(word.start..self.url_end(word.start));
        }
        if self.byte(word.end) == b'%' && self.rest(word.end).starts_with("%3A%2F%2F") {
            return self.escaped_url(word.end + "%3A%2F%2F".len());
        }
        if self.byte(word.end) != b':' {
            return None;
        }
        let slashes = ["://", ":\\/\\/"].iter().find(|slashes| self.rest(word.end).starts_with(**slashes))?;
        let start = word.end + slashes.len();
        let end = self.url_end(start);
        let host = self.user_info(text, start..end).unwrap_or(start);
        self.webhook(host..end).or(Some(host))
    }

    /// A URL in another's query.
    fn escaped_url(&mut self, start: usize) -> Option<usize> {
        let text = self.part(self.separated_value(start, b'&'));
        let user_info = &text[..text.split("%2F").next()?.rfind("%40")?];
        let password = user_info.find("%3A")? + "%3A".len();
        self.judge(Kind::Password, start + password..start + user_info.len())
    }

    /// A list of URLs ends one where the next begins.
    fn url_end(&self, start: usize) -> usize {
        self.find_position(start, |at| match self.byte(at) {
            b':' => self.rest(at).starts_with("://"),
            b'\'' => matches!(self.byte(at + 1), 0 | b',' | b' ' | b'\n' | b')' | b']' | b'}' | b';'),
            b'\\' => matches!(self.byte(at + 1), b'"' | b'n' | b'\\'),
            b'<' => self.byte(at + 1) == b'/',
            byte => byte.is_ascii_whitespace() || byte == b'"',
        })
    }

    /// Gives where the host begins. People leave `/`, `#` and `@` in passwords unescaped.
    fn user_info(&mut self, scheme: &str, url: Range<usize>) -> Option<usize> {
        let text = self.part(url.clone());
        let first_at = text.find('@')?;
        let colon = text[..first_at].find(':');
        let user = &text[..colon.unwrap_or(first_at)];
        if user.contains(['/', '?', '#', ';', '[']) {
            return None;
        }
        let Some(colon) = colon else {
            let longest_name = if takes_token_as_user(scheme) { 15 } else { usize::MAX };
            let is_name = is_wordlike(&user.replace("%40", ".")) && user.len() <= longest_name;
            if !is_name && (takes_token_as_user(scheme) || user.len() >= 20) && !is_placeholder(user) {
                self.take(url.start..url.start + first_at);
            }
            return Some(url.start + first_at + 1);
        };
        let digits = text[colon + 1..].bytes().take_while(u8::is_ascii_digit).count();
        if (1..=5).contains(&digits) && text[colon + 1 + digits..].starts_with(['/', '?', ';', ',']) {
            return None;
        }
        // Another `@` may be in the password, or in the path or the query.
        let pieces = text[first_at + 1..].split_inclusive('@');
        let more = pieces.take_while(|piece| piece.ends_with('@') && !piece.ends_with("/@") && !piece.contains('='));
        let at = first_at + more.map(str::len).sum::<usize>();
        let is_user_a_token = user.len() >= 20 || matches!(&text[colon + 1..at], "" | "x-oauth-basic");
        if is_user_a_token && is_secret(Kind::Possible, user) {
            self.take(url.start..url.start + colon);
        }
        if !is_placeholder(&text[colon + 1..at]) {
            self.take(url.start + colon + 1..url.start + at);
        }
        Some(url.start + at + 1)
    }

    fn webhook(&mut self, url: Range<usize>) -> Option<usize> {
        let text = self.part(url.clone()).split(['?', '#', ',', ')', '>']).next()?;
        if !text.contains('/') || text.contains(MARKER) {
            return None;
        }
        let start = WEBHOOKS
            .iter()
            .filter(|start| text.contains(**start))
            .find_map(|start| Some(text.find(start)? + start.len()))
            .or_else(|| {
                WEBHOOK_WORDS.iter().find(|word| text.contains(**word))?;
                secret_in_path(text, 16)
            })?;
        (!is_placeholder(&text[start..])).then(|| self.take(url.start + start..url.start + text.len()))?
    }

    /// `user:password@host` with no scheme, as in Go's MySQL DSNs, and Oracle's `user/password@host`.
    pub fn login(&mut self, user: Range<usize>) -> Option<usize> {
        let is_oracle = self.byte(user.end) == b'/'
            && ["thin:", "oci:", "sqlplus "].iter().any(|driver| self.part(0..user.start).ends_with(driver));
        let is_prefix = || matches!(self.part(user.clone()), "jdbc" | "oracle" | "thin" | "oci" | "mailto");
        let start = match self.byte_before(user.start) {
            // The user is empty.
            b':' if matches!(self.byte(user.start.wrapping_sub(2)), 0 | b'"' | b'=' | b' ') => user.start,
            _ if is_oracle || (self.byte(user.end) == b':' && !is_prefix()) => user.end + 1,
            _ => return None,
        };
        if self.byte(start) <= b' ' {
            return None;
        }
        let limit = start + 160;
        let end = self.find_position(start, |at| at == limit || matches!(self.byte(at), 0..=b' ' | b'"'));
        let text = self.part(start..end);
        if let Some(password) =
            pgpass_password(text).filter(|_| matches!(self.byte_before(user.start), 0 | b'\n' | b'"' | b'\''))
        {
            return self.judge(Kind::Password, start + password..end);
        }
        let at = text.rfind('@').map(|last| text.find("@tcp(").unwrap_or(last))?;
        let password = &text[..at];
        let host = &text[at + 1..];
        let after_name = host.trim_start_matches(|c: char| c.is_ascii() && is_word_byte(c as u8));
        let has_port = after_name.strip_prefix(':').is_some_and(|port| port.starts_with(|c: char| c.is_ascii_digit()));
        let is_sure = is_oracle || after_name.starts_with('(') || host.starts_with('/') || has_port;
        let kind = if is_sure { Kind::Password } else { Kind::Possible };
        let is_login = !["sha1:", "sha256:", "sha384:", "sha512:"].iter().any(|digest| host.starts_with(digest))
            && !password.contains("://")
            && (is_sure || (host.starts_with(char::is_alphabetic) && !password.contains([',', '=', '/'])));
        (is_login && is_secret(kind, password)).then(|| self.take(start..start + at))?
    }
}

/// Where the password begins in what follows the host in a line of `.pgpass`: `5432:database:user:password`.
fn pgpass_password(text: &str) -> Option<usize> {
    let rest = ["5432:", "6432:", "*:"].iter().find_map(|port| text.strip_prefix(port))?;
    Some(text.len() - rest.splitn(3, ':').nth(2)?.len())
}

/// Here a token often stands in place of the user.
fn takes_token_as_user(word: &str) -> bool {
    matches!(word, "http" | "https" | "git+https" | "nats" | "tls" | "ws" | "wss" | "redis" | "rediss")
}
