//! Credentials in JSON that writes quotes or letters as `\u00XX`, as .NET does.

use std::ops::Range;

use crate::text_scan::{Context, scan};

const LENGTH: usize = r"\u0022".len();

/// The secret parts that show once those escapes are resolved. `None` if it has none.
pub fn scan_resolved(text: &str, context: Context) -> Option<Vec<Range<usize>>> {
    let mut plain = String::new();
    // Where each resolved escape ends, in `plain` and in `text`.
    let mut ends = Vec::new();
    let mut copied = 0;
    for backslash in memchr::memchr_iter(b'\\', text.as_bytes()) {
        let digits = text.get(backslash..backslash + LENGTH).and_then(|escape| escape.strip_prefix(r"\u00"));
        let Some(byte @ b' '..=b'~') = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) else { continue };
        plain.push_str(&text[copied..backslash]);
        // A quote stays escaped, so that it does not end the text around it.
        plain.extend((byte == b'"').then_some('\\'));
        plain.push(byte.into());
        copied = backslash + LENGTH;
        ends.push((plain.len(), copied));
    }
    ends.first()?;
    plain.push_str(&text[copied..]);
    let in_text = |at: usize| {
        let (plain_end, text_end) = ends[..ends.partition_point(|(end, _)| *end <= at)].last().unwrap_or(&(0, 0));
        text.floor_char_boundary(text_end + at - plain_end)
    };
    Some(scan(&plain, context).into_iter().map(|part| in_text(part.start)..in_text(part.end)).collect())
}
