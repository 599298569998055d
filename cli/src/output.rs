//! Prints for a person or for a program. Text from objects cannot move the cursor or forge a line.

use std::io::{self, Write};

use serde::Serialize;
use wakeline_schemas::text::printable;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    #[default]
    Text,
    Json,
}

impl Output {
    /// One line in either format.
    pub fn print(self, value: impl Serialize, text: impl AsRef<str>) -> io::Result<()> {
        match self {
            Self::Text => line(text),
            Self::Json => json(value),
        }
    }

    /// For `kubectl apply -f -`.
    pub fn manifest(self, object: impl Serialize) -> anyhow::Result<()> {
        match self {
            Self::Text => write!(io::stdout(), "---\n{}", serde_saphyr::to_string(&object)?)?,
            Self::Json => json(object)?,
        }
        Ok(())
    }
}

pub fn line(text: impl AsRef<str>) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(text.as_ref()))
}

pub fn json(value: impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(&value)?)
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let mut columns = tabwriter::TabWriter::new(io::stdout());
    writeln!(columns, "{}", header.join("\t"))?;
    for row in rows {
        writeln!(columns, "{}", row.map(|cell| printable(&cell)).join("\t").trim_end())?;
    }
    columns.flush()
}

/// `1 event`, `2 events`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}
