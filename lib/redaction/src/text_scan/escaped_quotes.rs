//! Credentials in a text whose quotes or letters are written as numbers, as in the JSON of .NET, in HTML, or in a URL.

use std::ops::Range;

use crate::text_scan::{Context, scan};

/// The character that `text` begins with an escape of, and the length of that escape.
fn escape_at(text: &str) -> Option<(u8, usize)> {
    let hex = |opening: &str| u8::from_str_radix(text.strip_prefix(opening)?.get(..2)?, 16).ok();
    let named =
        [("&#34;", b'"'), ("&#x22;", b'"'), ("&#39;", b'\''), ("&#x27;", b'\''), ("&lt;", b'<'), ("&gt;", b'>')];
    let escape = match text.as_bytes().first()? {
        b'\\' => hex(r"\u00").map(|byte| (byte, 6)).or_else(|| Some((hex(r"\x")?, 4)))?,
        b'%' => (hex("%").filter(|byte| b"\":".contains(byte))?, 3),
        _ => named.iter().find(|(name, _)| text.starts_with(name)).map(|(name, byte)| (*byte, name.len()))?,
    };
    Some(escape).filter(|(byte, _)| (b' '..=b'~').contains(byte))
}

/// The secret parts that show once those escapes are resolved.
pub fn scan_resolved(text: &str, context: Context) -> Vec<Range<usize>> {
    let mut plain = String::new();
    // Where each resolved escape ends, in `plain` and in `text`.
    let mut ends = Vec::new();
    let mut copied = 0;
    for start in memchr::memchr3_iter(b'\\', b'%', b'&', text.as_bytes()) {
        let Some((byte, length)) = escape_at(&text[start..]) else { continue };
        // A URL inside a URL has rules of its own.
        if text[start..].starts_with("%3") && !text[..start].ends_with("%22") {
            continue;
        }
        plain.push_str(&text[copied..start]);
        // A quote stays escaped, so that it does not end the text around it.
        plain.extend((byte == b'"').then_some('\\'));
        plain.push(byte.into());
        copied = start + length;
        ends.push((plain.len(), copied));
    }
    if ends.is_empty() {
        return Vec::new();
    }
    plain.push_str(&text[copied..]);
    let in_text = |at: usize| {
        let (plain_end, text_end) = ends[..ends.partition_point(|(end, _)| *end <= at)].last().unwrap_or(&(0, 0));
        text.floor_char_boundary(text_end + at - plain_end)
    };
    scan(&plain, context).into_iter().map(|part| in_text(part.start)..in_text(part.end)).collect()
}
