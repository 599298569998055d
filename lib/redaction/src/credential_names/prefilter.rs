//! The one cheap pass over a word or a name, which tells the rules whether to look at it at all.

/// Every word that [`crate::credential_names`] knows holds one of these, in any case. `$` is anything but a small letter.
const FRAGMENTS: [&str; 20] = [
    "pas", "pw", "ecr", "ecu", "tok", "key", "uth", "cred", "salt", "ook", "pat$", "pin$", "gna", "tec", "bea", "psk",
    "dsn", "iva", "cen", "onn",
];

const IN_WORD: u8 = 1;
const CAPITAL: u8 = 2;
const DIGIT: u8 = 4;

/// For shift-and matching: each byte of each fragment has a bit.
struct Tables {
    bits: [u64; 256],
    first_bits: u64,
    last_bits: u64,
    classes: [u8; 256],
}

static TABLES: Tables = {
    let mut tables = Tables { bits: [0; 256], first_bits: 0, last_bits: 0, classes: [0; 256] };
    let mut index = 0;
    while index < 256 {
        let byte = index as u8;
        tables.classes[index] = match byte {
            b'A'..=b'Z' => IN_WORD | CAPITAL,
            b'0'..=b'9' => IN_WORD | DIGIT,
            b'a'..=b'z' | b'_' | b'-' | b'.' => IN_WORD,
            _ => 0,
        };
        let mut shift = 0;
        let mut fragments = FRAGMENTS.as_slice();
        while let [fragment, later @ ..] = fragments {
            tables.first_bits |= 1 << shift;
            let mut rest = fragment.as_bytes();
            while let [wanted, others @ ..] = rest {
                if byte.to_ascii_lowercase() == *wanted || (*wanted == b'$' && !byte.is_ascii_lowercase()) {
                    tables.bits[index] |= 1 << shift;
                }
                shift += 1;
                rest = others;
            }
            tables.last_bits |= 1 << (shift - 1);
            fragments = later;
        }
        index += 1;
    }
    tables
};

#[derive(Clone, Copy, Default)]
pub struct Hints {
    state: u64,
    seen: u64,
    classes: u8,
}

impl Hints {
    pub fn of_name(name: &str) -> Self {
        let mut hints = Self::default();
        name.bytes().for_each(|byte| hints.add(byte));
        hints.add(0);
        hints
    }

    /// Reads the word that `text` begins with, and gives its length too.
    #[inline(always)]
    pub fn of_word(text: &[u8]) -> (Self, usize) {
        let mut hints = Self::default();
        let mut length = 0;
        while length < text.len() && is_word_byte(text[length]) {
            hints.add(text[length]);
            length += 1;
        }
        hints.add(0);
        (hints, length)
    }

    #[inline(always)]
    fn add(&mut self, byte: u8) {
        self.state = ((self.state << 1) | TABLES.first_bits) & TABLES.bits[usize::from(byte)];
        self.seen |= self.state;
        self.classes |= TABLES.classes[usize::from(byte)];
    }

    pub fn may_name_credential(self) -> bool {
        self.seen & TABLES.last_bits != 0
    }

    pub fn has_capital(self) -> bool {
        self.classes & CAPITAL != 0
    }

    pub fn has_digit(self) -> bool {
        self.classes & DIGIT != 0
    }
}

#[inline(always)]
pub fn is_word_byte(byte: u8) -> bool {
    TABLES.classes[usize::from(byte)] != 0
}
