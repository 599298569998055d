//! Reads a JSON text from front to back. Each method gives `None` if the text does not go on as it expects.

use std::{borrow::Cow, collections::BTreeMap};

use jiter::{Jiter, Peek};
use serde::de::IgnoredAny;

/// The text of each member of a map.
pub type Members<'a> = BTreeMap<Cow<'a, str>, &'a str>;

/// `None` if `json` is no map.
pub fn members(json: &str) -> Option<Members<'_>> {
    let mut members = Members::new();
    Cursor::new(json).members(|key, cursor| cursor.skip().map(|value| _ = members.insert(key, value)))?;
    Some(members)
}

pub struct Cursor<'a> {
    json: &'a str,
    jiter: Jiter<'a>,
}

impl<'a> Cursor<'a> {
    pub fn new(json: &'a str) -> Self {
        Self { json, jiter: Jiter::new(json.as_bytes()) }
    }

    /// The text from the next value on.
    pub fn rest(&mut self) -> Option<&'a str> {
        self.jiter.peek().ok()?;
        self.json.get(self.jiter.current_index()..)
    }

    /// What was read since [`Self::rest`] gave `start`.
    pub(crate) fn read_since(&self, start: &'a str) -> Option<&'a str> {
        start.get(..start.len() - (self.json.len() - self.jiter.current_index()))
    }

    /// Reads a map. `visit` gets each key, and must read or skip its value.
    pub fn members(&mut self, mut visit: impl FnMut(Cow<'a, str>, &mut Self) -> Option<()>) -> Option<()> {
        let mut next = self.jiter.next_object().ok()?.map(|key| part_of(self.json, key));
        while let Some(key) = next {
            visit(key, self)?;
            next = self.jiter.next_key().ok()?.map(|key| part_of(self.json, key));
        }
        Some(())
    }

    /// Reads a list. `visit` must read or skip each item.
    pub fn items(&mut self, mut visit: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        let mut next = self.jiter.next_array().ok()?;
        while next.is_some() {
            visit(self)?;
            next = self.jiter.array_step().ok()?;
        }
        Some(())
    }

    pub fn text(&mut self) -> Option<Cow<'a, str>> {
        self.jiter.peek().ok().filter(|next| *next == Peek::String)?;
        Some(part_of(self.json, self.jiter.known_str().ok()?))
    }

    /// Checks the next value, and gives its text. It may nest to any depth, and hold half of a surrogate pair.
    pub fn skip(&mut self) -> Option<&'a str> {
        let start = self.rest()?;
        if self.jiter.next_skip().is_err() {
            // jiter refuses those two, which anyone who may write a free-form field can put there.
            let mut values = serde_json::Deserializer::from_str(start).into_iter::<IgnoredAny>();
            values.next()?.ok()?;
            *self = Self::new(&start[values.byte_offset()..]);
        }
        self.read_since(start)
    }

    /// Checks that nothing follows.
    pub fn end(&mut self) -> Option<()> {
        self.jiter.finish().ok()
    }
}

/// jiter lends a text only until its next call, although one without escapes lies in `json`.
fn part_of<'a>(json: &'a str, text: &str) -> Cow<'a, str> {
    let start = text.as_ptr().addr().wrapping_sub(json.as_ptr().addr());
    json.get(start..start.wrapping_add(text.len())).map_or_else(|| text.to_owned().into(), Cow::Borrowed)
}
