//! Writes the lines of one archive.

use std::io::{self, Write};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::{
    BEGIN, Begin, END, End, FORMAT, SIGNATURE, SigningKey,
    line::{BEFORE_FIRST, Chain, Origin, compose},
};

pub struct Writer<W> {
    pub output: W,
    line: Vec<u8>,
    chain: Chain,
    number: u64,
    pub end: End,
}

impl<W: Write> Writer<W> {
    /// [`Self::finish`] must be given the same key.
    pub fn begin(output: W, begin: Begin, key: Option<&SigningKey>) -> io::Result<Self> {
        let mut writer = Self { output, line: Vec::new(), chain: BEFORE_FIRST, number: 0, end: End::default() };
        writer.frame(BEGIN, Begin { format: FORMAT, public_key: key.map(|key| key.public().0), ..begin })?;
        Ok(writer)
    }

    pub fn event(&mut self, origin: &Origin<'_>, event: &[u8]) -> io::Result<()> {
        self.end.events += 1;
        self.put(origin, event)
    }

    /// Gives the chain of the `end` line, which names the archive.
    pub fn finish(&mut self, key: Option<&SigningKey>) -> io::Result<String> {
        self.frame(END, self.end)?;
        let chain = self.chain;
        if let Some(key) = key {
            self.frame(SIGNATURE, json!({"signature": key.sign(&chain)}))?;
        }
        self.output.flush()?;
        Ok(String::from_utf8_lossy(&chain).into_owned())
    }

    fn frame(&mut self, subject: &str, data: impl Serialize) -> io::Result<()> {
        let now = Timestamp::now();
        let event = json!({"specversion": "1.0", "id": format!("{subject} {now}"), "source": "/wakeline/archive",
            "type": format!("io.wakeline.{subject}"), "time": now, "datacontenttype": "application/json", "data": data});
        self.put(&Origin { sequence: self.end.last_sequence, stored: now, subject }, event.to_string().as_bytes())
    }

    fn put(&mut self, origin: &Origin<'_>, event: &[u8]) -> io::Result<()> {
        self.number += 1;
        self.chain = compose(&mut self.line, &self.chain, self.number, origin, event);
        self.output.write_all(&self.line)
    }
}
