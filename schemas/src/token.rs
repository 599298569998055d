//! Turns any name into one NATS subject token, so that no name can add a token or act as a wildcard.

use sha2::{Digest, Sha256};

/// Stands for an absent token, such as the namespace of a Node.
pub const ABSENT: &str = "_";

const LONGEST: usize = 255;
const KEPT_OF_LONG: usize = 200;

/// Escapes `name`. Different names give different tokens, but for `.` alone, which Kubernetes refuses as a name.
pub fn escape(name: &str) -> String {
    if name.is_empty() {
        return ABSENT.to_owned();
    }
    let mut token = String::with_capacity(name.len());
    for byte in name.bytes() {
        match byte {
            b'.' => token.push('_'),
            b'-' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => token.push(char::from(byte)),
            other => {
                token.push('=');
                token.push_str(&hex::encode_upper([other]));
            }
        }
        if token.len() > LONGEST {
            token.truncate(KEPT_OF_LONG);
            return format!("{token}=={}", digest(name));
        }
    }
    token
}

/// The first 32 hex digits of the SHA-256 of `text`.
pub fn digest(text: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}

/// Whether `token` holds only what [`escape`] can produce.
pub fn is_valid(token: &str) -> bool {
    count_valid(token) == Some(1)
}

/// How many tokens are joined by dots in `text`. `None` unless each [is valid](is_valid).
pub(crate) fn count_valid(text: &str) -> Option<usize> {
    static IN_TOKEN: [bool; 256] = {
        let mut table = [false; 256];
        let mut byte = 0_u8;
        while byte < 128 {
            table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'=');
            byte += 1;
        }
        table
    };
    let mut count = 1;
    let mut length = 0;
    for byte in text.bytes() {
        if IN_TOKEN[usize::from(byte)] {
            length += 1;
        } else if byte == b'.' && (1..=LONGEST).contains(&length) {
            count += 1;
            length = 0;
        } else {
            return None;
        }
    }
    (1..=LONGEST).contains(&length).then_some(count)
}

/// Whether `name` is a DNS label, as the names of clusters, clouds, functions and namespaces are.
pub fn is_dns_label(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        && !name.starts_with('-')
        && !name.ends_with('-')
}
