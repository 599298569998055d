//! A JSON map as its text, with the place of each member. So a comparison need not read those that stayed the same.

use std::{io, ops::Range};

use jiter::JsonWriter;
use serde::{Serialize, Serializer};
use serde_json::{Value, ser::Formatter};

use crate::{Cursor, Members};

/// Only [`to_vec`] serialises it as JSON.
#[derive(Clone)]
pub struct Fields {
    json: String,
    /// Where each key begins, and where its value stands.
    places: Vec<(usize, Range<usize>)>,
}

impl Fields {
    /// `write` appends a member's value.
    pub(crate) fn write<K: AsRef<str>, V>(
        capacity: usize,
        members: impl Iterator<Item = (K, V)>,
        write: impl Fn(&mut Vec<u8>, V),
    ) -> Self {
        let mut json = Vec::with_capacity(capacity);
        let mut places = Vec::with_capacity(6);
        json.push(b'{');
        for (key, value) in members {
            json.extend((!places.is_empty()).then_some(b','));
            let key_start = json.len();
            write_text(&mut json, key.as_ref());
            json.push(b':');
            let value_start = json.len();
            write(&mut json, value);
            places.push((key_start, value_start..json.len()));
        }
        json.push(b'}');
        Self { json: String::from_utf8(json).expect("it is made of texts"), places }
    }

    pub fn of_members(members: &Members<'_>) -> Self {
        let capacity = members.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() + ROOM;
        Self::write(capacity, members.iter(), |json, value| json.extend_from_slice(value.as_bytes()))
    }

    /// Empty if `map` is not a map.
    pub fn of_value(map: &Value) -> Self {
        let write = |json: &mut Vec<u8>, value| serde_json::to_writer(json, value).expect("it is plain JSON");
        Self::write(ROOM, map.as_object().into_iter().flatten(), write)
    }

    pub fn json(&self) -> &str {
        &self.json
    }

    pub fn members(&self) -> Members<'_> {
        let mut members = Members::new();
        for (key, value) in &self.places {
            members.extend(Cursor::new(&self.json[*key..]).text().zip(self.json.get(value.clone())));
        }
        members
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        ROOM + self.json.len() + size_of_val(&*self.places)
    }
}

/// For punctuation, and for what jiter writes ahead.
pub(crate) const ROOM: usize = 256;

pub(crate) fn write_text(json: &mut Vec<u8>, text: &str) {
    let mut writer = JsonWriter::new(json);
    writer.write_str(text).expect("there is memory");
    writer.finish();
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.json.as_bytes())
    }
}

/// Like `serde_json::to_vec`, but it copies the text of any [`Fields`] in `value`.
pub fn to_vec(value: &impl Serialize) -> Vec<u8> {
    struct BytesAreJson;
    impl Formatter for BytesAreJson {
        fn write_byte_array<W: ?Sized + io::Write>(&mut self, writer: &mut W, json: &[u8]) -> io::Result<()> {
            writer.write_all(json)
        }
    }
    let mut json = Vec::with_capacity(4096);
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut json, BytesAreJson)).expect("it is plain JSON");
    json
}
