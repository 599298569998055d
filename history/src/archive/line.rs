//! One line of an archive. It opens with five attributes in a fixed order, so a reader finds them without parsing JSON.

use std::io::Write;

use bytes::Bytes;
use jiff::Timestamp;
use ring::digest::{Context, SHA256};
use wakeline_bus::log::Message;

/// A SHA-256 in hex.
pub type Chain = [u8; 64];

pub const BEFORE_FIRST: Chain = [b'0'; 64];
pub const ATTRIBUTES: [&str; 5] = ["archivechain", "archiveline", "sequence", "storedtime", "natssubject"];
/// `{"archivechain":"<chain>",`
const CHAINED_FROM: usize = 17 + 64 + 2;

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
    let (mut hash, mut chain) = (Context::new(&SHA256), BEFORE_FIRST);
    hash.update(previous);
    hash.update(&line[CHAINED_FROM..]);
    hex::encode_to_slice(hash.finish(), &mut chain).expect("a SHA-256 is 64 hex digits");
    chain
}

impl<'a> Line<'a> {
    pub fn parse(whole: &'a [u8]) -> Option<Self> {
        let mut parts = whole.split(|byte| *byte == b'"');
        let [chain, number, sequence, stored, subject] = ATTRIBUTES.map(|name| {
            let [before, key, colon, value] = [(); 4].map(|()| parts.next());
            let opening: &[u8] = if name == ATTRIBUTES[0] { b"{" } else { b"," };
            (before? == opening && key? == name.as_bytes() && colon? == b":").then_some(str::from_utf8(value?).ok()?)
        });
        let chain = chain.filter(|chain| chain.len() == 64)?;
        let (number, sequence) = (number?.parse().ok()?, sequence?.parse().ok()?);
        Some(Self { chain, number, subject: subject?, sequence, stored: stored?, whole })
    }

    /// Its chain, if it follows `previous` unaltered.
    pub fn follows(&self, previous: &Chain) -> Option<Chain> {
        Some(link(previous, self.whole)).filter(|chain| chain == self.chain.as_bytes())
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

/// Fills `line`, and gives its chain. `event` is a JSON object on one line, with none of [`ATTRIBUTES`].
pub fn compose(line: &mut Vec<u8>, previous: &Chain, number: u64, origin: &Origin<'_>, event: &[u8]) -> Chain {
    let Origin { sequence, stored, subject } = origin;
    line.clear();
    line.resize(CHAINED_FROM, 0);
    write!(
        line,
        r#""archiveline":"{number}","sequence":"{sequence:020}","storedtime":"{stored}","natssubject":"{subject}","#
    )
    .expect("writing to memory cannot fail");
    line.extend_from_slice(&event[1..]);
    let chain = link(previous, line);
    line[..CHAINED_FROM].copy_from_slice(&[&br#"{"archivechain":""#[..], &chain, b"\","].concat());
    line.push(b'\n');
    chain
}
