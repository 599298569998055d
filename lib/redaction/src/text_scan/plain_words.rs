//! Passes over the words that no rule would look at, which are most of a text.

use std::ops::Range;

use crate::{
    credential_names::prefilter::{Hints, is_word_byte},
    text_scan::name_value_pairs::may_be_keyword,
};

const PLAIN_END: u8 = 1;
const AFTER_COLON: u8 = 2;
const AFTER_SLASH: u8 = 4;

/// For a word's next byte, and for the one after that. The word ends plainly if the two share a bit.
static ENDS: [[u8; 256]; 2] = {
    let mut ends = [[0; 256]; 2];
    let mut byte = 0;
    while byte < 256 {
        ends[0][byte] = match byte as u8 {
            b':' => AFTER_COLON,
            b'/' => AFTER_SLASH,
            // Commands, tokens and escaped URLs.
            b' ' | b'"' | b'\'' | b'$' | b'~' | b'%' => 0,
            _ => PLAIN_END,
        };
        ends[1][byte] = match byte as u8 {
            // After a colon: a URL, a line of `.pgpass`, or a bot's token.
            b'/' | b'\\' | b'5' | b'6' | b'*' | b'A' => PLAIN_END | AFTER_SLASH,
            // After a slash: Slack's `/services`.
            b's' => PLAIN_END | AFTER_COLON,
            _ => PLAIN_END | AFTER_COLON | AFTER_SLASH,
        };
        byte += 1;
    }
    ends
};

/// The next word from `at` that a rule may take, or an empty one at a backslash or at the text's end.
///
/// It holds for a text without an `@`, outside a command. Debug builds check it against the rules.
#[inline(never)]
pub fn next_to_read(text: &[u8], mut at: usize) -> (Range<usize>, Hints) {
    loop {
        while text.get(at).is_some_and(|byte| !is_word_byte(*byte) && *byte != b'\\') {
            at += 1;
        }
        let (hints, length) = Hints::of_word(&text[at..]);
        let word = at..at + length;
        at = word.end;
        let Some([next, after]) = text[at..].first_chunk() else { return (word, hints) };
        let ends_plainly = ENDS[0][usize::from(*next)] & ENDS[1][usize::from(*after)] != 0;
        let may_be_issued = hints.has_capital() | (hints.has_digit() & (length >= 16));
        // With `|`, this is one branch to mispredict and not five.
        if !ends_plainly
            | (length == 0)
            | may_be_issued
            | hints.may_name_credential()
            | may_be_keyword(&text[word.clone()])
        {
            return (word, hints);
        }
    }
}
