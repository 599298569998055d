//! One line of an archive. It opens with five attributes in a fixed order, so a reader finds them without parsing JSON.

use bytes::Bytes;
use jiff::{Timestamp, fmt::temporal::DateTimePrinter};
use ring::digest::{Context, SHA256};
use wakeline_bus::log::Message;

/// The SHA-256, in hex, of the previous line's chain and the rest of this line.
pub type Chain = [u8; 64];

pub const BEFORE_FIRST: Chain = [b'0'; 64];
pub const ATTRIBUTES: [&str; 5] = ["archivechain", "archiveline", "sequence", "storedtime", "natssubject"];
const OPENING: &[u8] = br#"{"archivechain":""#;
/// Where the hashed part of a line starts: after the chain, its closing quote and a comma.
const CHAINED_FROM: usize = OPENING.len() + 64 + 2;

pub struct Line<'a> {
    pub chain: &'a str,
    pub number: u64,
    /// Without the stream's prefix.
    pub subject: &'a str,
    pub sequence: u64,
    pub stored: &'a str,
    pub whole: &'a [u8],
}

fn link(previous: &Chain, line: &[u8]) -> Chain {
    let mut hash = Context::new(&SHA256);
    let mut chain = BEFORE_FIRST;
    hash.update(previous);
    hash.update(&line[CHAINED_FROM..]);
    hex::encode_to_slice(hash.finish(), &mut chain).expect("a SHA-256 is 64 hex digits");
    chain
}

impl<'a> Line<'a> {
    pub fn parse(whole: &'a [u8]) -> Option<Self> {
        let mut rest = whole;
        let mut next = |opening: &[u8]| {
            let value = rest.strip_prefix(opening)?;
            let end = memchr::memchr(b'"', value)?;
            rest = &value[end + 1..];
            simdutf8::basic::from_utf8(&value[..end]).ok()
        };
        Some(Self {
            chain: next(OPENING).filter(|chain| chain.len() == 64)?,
            number: next(br#","archiveline":""#)?.parse().ok()?,
            sequence: next(br#","sequence":""#)?.parse().ok()?,
            stored: next(br#","storedtime":""#)?,
            subject: next(br#","natssubject":""#)?,
            whole,
        })
    }

    /// Its chain, if it follows `previous` unaltered.
    pub fn follows(&self, previous: &Chain) -> Option<Chain> {
        Some(link(previous, self.whole)).filter(|chain| chain == self.chain.as_bytes())
    }

    /// The event, without [`ATTRIBUTES`].
    pub fn event(&self) -> Vec<u8> {
        let quote = memchr::memchr_iter(b'"', self.whole).nth(4 * ATTRIBUTES.len() - 1).unwrap_or_default();
        [b"{", self.whole.get(quote + 2..).unwrap_or_default()].concat()
    }

    pub fn message(&self) -> Message {
        Message {
            sequence: self.sequence,
            subject: self.subject.to_owned(),
            time: self.stored.parse().unwrap_or_default(),
            headers: Default::default(),
            payload: Bytes::copy_from_slice(self.whole),
        }
    }
}

/// Where an event was in the log.
pub struct Origin<'a> {
    pub sequence: u64,
    pub stored: Timestamp,
    pub subject: &'a str,
}

/// A batch of lines whose chains are not computed yet.
pub struct UnchainedLines {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// The number of the last line.
    pub number: u64,
}

impl UnchainedLines {
    pub fn after(number: u64) -> Self {
        Self { bytes: Vec::new(), ends: Vec::new(), number }
    }

    /// `event` is a JSON object on one line, with none of [`ATTRIBUTES`].
    pub fn push(&mut self, Origin { sequence, stored, subject }: &Origin<'_>, event: &[u8]) {
        self.number += 1;
        let bytes = &mut self.bytes;
        let [mut number, mut digits] = [itoa::Buffer::new(); 2];
        let sequence = digits.format(*sequence).as_bytes();
        // Not `write!`, which is slow for so many small parts.
        for part in [OPENING, &BEFORE_FIRST, br#"","archiveline":""#, number.format(self.number).as_bytes()] {
            bytes.extend_from_slice(part);
        }
        for part in [br#"","sequence":""#, &[b'0'; 20][sequence.len()..], sequence, br#"","storedtime":""#] {
            bytes.extend_from_slice(part);
        }
        DateTimePrinter::new().print_timestamp(stored, &mut *bytes).expect("writing to memory cannot fail");
        for part in [br#"","natssubject":""#, subject.as_bytes(), br#"","#] {
            bytes.extend_from_slice(part);
        }
        bytes.extend_from_slice(&event[1..]);
        self.ends.push(bytes.len());
        bytes.push(b'\n');
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Takes the lines, and leaves an empty batch with room for as many.
    pub fn take(&mut self) -> Self {
        let next = Self { bytes: Vec::with_capacity(self.size() + self.size() / 8), ..Self::after(self.number) };
        std::mem::replace(self, next)
    }

    /// Computes the chains and gives the finished lines. `chain` advances to that of the last line.
    pub fn chained(mut self, chain: &mut Chain) -> Vec<u8> {
        let mut start = 0;
        for end in self.ends {
            let line = &mut self.bytes[start..end];
            *chain = link(chain, line);
            line[OPENING.len()..][..chain.len()].copy_from_slice(chain);
            start = end + 1;
        }
        self.bytes
    }
}
