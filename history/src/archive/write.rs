//! Writes the lines of one archive.

use std::io::{self, Write};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::{
    BEGIN, Begin, END, End, FORMAT, SIGNATURE, SigningKey,
    line::{BEFORE_FIRST, Chain, Drafts, Origin},
};

pub struct Writer<W> {
    pub output: W,
    chain: Chain,
    number: u64,
    pub end: End,
}

impl<W: Write> Writer<W> {
    /// [`Self::finish`] must be given the same key.
    pub fn begin(output: W, begin: Begin, key: Option<&SigningKey>) -> io::Result<Self> {
        let mut writer = Self { output, chain: BEFORE_FIRST, number: 0, end: End::default() };
        writer.frame(BEGIN, Begin { format: FORMAT, public_key: key.map(|key| key.public().0), ..begin })?;
        Ok(writer)
    }

    /// For the lines that come next.
    pub fn drafts(&self) -> Drafts {
        Drafts::after(self.number)
    }

    pub fn events(&mut self, events: Drafts) -> io::Result<()> {
        self.end.events += events.number - self.number;
        self.put(events)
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
        let mut line = self.drafts();
        line.push(&Origin { sequence: self.end.last_sequence, stored: now, subject }, event.to_string().as_bytes());
        self.put(line)
    }

    fn put(&mut self, lines: Drafts) -> io::Result<()> {
        self.number = lines.number;
        self.output.write_all(&lines.chained(&mut self.chain))
    }
}
