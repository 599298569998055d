//! Passwords in a command line that stands in a text, such as a shell script.

use std::ops::Range;

use crate::{
    credential_names::{Kind, Place, classify},
    password_flags::{Program, is_user_flag, secret_in_argument},
    secret_or_plain::is_secret,
    text_scan::scanner::Scanner,
};

impl Scanner<'_> {
    pub fn command(&mut self, word: Range<usize>) -> Option<usize> {
        let text = self.part(word.clone());
        if let Some(program) = self.context.program.filter(|_| text.starts_with('-')) {
            return self.flag(program, word);
        }
        if !matches!(self.byte(word.end), b' ' | b'"' | b'\'') {
            return None;
        }
        match Program::named(text) {
            Some(Program::Position(skipped)) => self.positional(word.end, |index, _| index == skipped),
            Some(Program::Last) => {
                let flags = self.part(self.inline_value(self.skip_blanks(word.end)));
                let is_batch = flags.starts_with('-') && flags.contains('b');
                self.positional(word.end, |index, is_last| is_batch && index > 0 && is_last)
            }
            Some(program) => {
                self.context.program = Some(program);
                None
            }
            None => match text {
                "echo" | "printf" => self.piped(word.end),
                "vault" | "bao" if self.rest(word.end).starts_with(" login ") => {
                    let token = self.shell_value(word.end + " login ".len());
                    let is_option = self.byte(token.start) == b'-' || self.part(token.clone()).contains('=');
                    (!is_option).then(|| self.judge(Kind::Password, token))?
                }
                "mc" if self.rest(word.end).starts_with(" alias set ") => {
                    self.positional(word.end, |index, _| index == 5)
                }
                "mc" if self.rest(word.end).starts_with(" config host add ") => {
                    self.positional(word.end, |index, _| index == 6)
                }
                // A rule of Redis's ACL: `user name on >S`.
                "on" if self.rest(word.end).starts_with(" >") && self.byte(word.end + 2) != b' ' => {
                    self.judge(Kind::Password, self.inline_value(word.end + 2))
                }
                "-u" => {
                    self.context.program = Some(Program::WithUser);
                    None
                }
                _ => None,
            },
        }
    }

    fn flag(&mut self, program: Program, flag: Range<usize>) -> Option<usize> {
        if !matches!(self.byte_before(flag.start), 0 | b' ' | b'\t' | b'\n' | b'"' | b'\'') {
            return None;
        }
        let name = self.part(flag.clone());
        let is_joined = !name.starts_with("--") && (name.len() > 2 || self.next_argument(flag.end) == flag.end);
        if !is_joined || (program == Program::Curl && is_user_flag(name)) {
            let start = if self.byte(flag.end) == b'=' { flag.end + 1 } else { self.next_argument(flag.end) };
            let value = self.shell_value(start);
            let secret = secret_in_argument(Some(program), name, self.part(value.clone())).filter(|_| name.len() < 16);
            return self.take(value.start + secret.filter(|_| !self.part(value.clone()).starts_with('-'))?..value.end);
        }
        let value = self.shell_value(flag.start + 2);
        let argument = [&name[..name.len().min(2)], self.part(value.clone())].concat();
        self.take(value.start + secret_in_argument(Some(program), "", &argument)?.checked_sub(2)?..value.end)
    }

    /// Takes the first argument for which `is_password(index, is_last)` holds.
    fn positional(&mut self, mut at: usize, is_password: impl Fn(u8, bool) -> bool) -> Option<usize> {
        let is_end = |byte: u8| matches!(byte, 0 | b'\n' | b'\r' | b';' | b'|' | b'&' | b'>' | b')');
        for index in 0..8 {
            let mut value = self.shell_value(self.skip_blanks(at));
            while self.byte(value.start) == b'-' && !value.is_empty() {
                value = self.shell_value(self.skip_blanks(value.end));
            }
            at = self.after_quote(value.end);
            let is_last = is_end(self.byte(self.skip_blanks(at)));
            if is_password(index, is_last) {
                let kind = if is_last { Kind::Password } else { Kind::Possible };
                return is_secret(kind, self.part(value.clone())).then(|| self.take(value))?;
            }
            if is_last {
                break;
            }
        }
        None
    }

    /// `echo S | docker login --password-stdin`, `echo user:S | chpasswd`, and `echo S > /etc/password`.
    fn piped(&mut self, at: usize) -> Option<usize> {
        let start = self.skip_blanks(at);
        let value = self.shell_value(if self.rest(start).starts_with("-n ") { start + 3 } else { start });
        let pipe = self.skip_blanks(self.after_quote(value.end));
        if self.byte(pipe) == b'>' {
            let file = self.shell_value(self.find(pipe, |byte| !matches!(byte, b'>' | b' ')));
            let kind = classify(self.part(file), Place::Setting)
                .filter(|kind| matches!(kind, Kind::Password | Kind::Token))?;
            return (!self.part(value.clone()).contains(['=', ':', ' '])).then(|| self.judge(kind, value))?;
        }
        let reader = (self.byte(pipe) == b'|').then(|| self.part(pipe..self.line_end(pipe)))?;
        let skipped = match self.part(value.clone()).find(':') {
            Some(colon) if reader.contains("chpasswd") => colon + 1,
            _ => ["-stdin", "kinit", "sudo -S"].iter().find(|sign| reader.contains(**sign)).map(|_| 0)?,
        };
        let secret = value.start + skipped..value.end;
        is_secret(Kind::Password, self.part(secret.clone())).then(|| self.take(secret))?
    }
}
