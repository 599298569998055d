//! Variables and files whose name says that they list users or headers, each with its credential.

use std::ops::Range;

use crate::{credential_names::Kind, secret_or_plain::secret_start};

/// The secrets in `*_HEADERS` (`name=S,…`), `*_USERS` (`user:S:…`) and PgBouncer's `userlist.txt` (`"user" "S"`).
pub fn listed_secrets(name: &str, text: &str) -> Vec<Range<usize>> {
    let (between, within, position, kind): (&[char], _, _, _) = match name {
        _ if name.ends_with("HEADERS") => (&[',', '\n'], '=', 1, Kind::Possible),
        _ if name.ends_with("USERS") || name == "users.conf" => (&[',', ' ', '\n'], ':', 1, Kind::Possible),
        _ if name.starts_with("userlist") => (&['\n'], '"', 3, Kind::Password),
        _ => return Vec::new(),
    };
    let secret = |entry: &str| {
        let value = entry.split(within).nth(position)?.trim_end();
        let start = value.as_ptr().addr() - text.as_ptr().addr();
        Some(start + secret_start(kind, value)?..start + value.len())
    };
    text.split(between).filter_map(secret).collect()
}
