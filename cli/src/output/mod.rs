//! Prints for a person or for a program. Text from objects cannot move the cursor or forge a line.

pub mod event_lines;
pub mod field_diff;
pub mod jsonpath;

use std::{
    borrow::Cow,
    collections::HashSet,
    io::{self, Write},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
pub use wakeline_history::describe::count;
use wakeline_history::{Limitation, describe, yaml};
use wakeline_schemas::{
    ObjectRef,
    escaping::{is_unprintable, printable, shortened},
};

const MAX_LIMITATIONS: usize = 12;

/// The values of `-o`. Each command has text and JSON, and some have more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Text,
    Wide,
    Name,
    Json,
    Yaml,
    Csv,
}

impl std::str::FromStr for Output {
    type Err = String;

    /// A template applies to each value that `json` would print.
    fn from_str(text: &str) -> Result<Self, String> {
        let (name, template) = text.split_once('=').unzip();
        Ok(match (name.unwrap_or(text).to_lowercase().as_str(), template) {
            ("text" | "table", None) => Self::Text,
            ("wide", None) => Self::Wide,
            ("name", None) => Self::Name,
            ("json", None) => Self::Json,
            ("yaml", None) => Self::Yaml,
            ("csv", None) => Self::Csv,
            ("jsonpath", Some(template)) => jsonpath::choose(template).map(|()| Self::Json)?,
            _ => return Err("use text, wide, name, json, yaml, csv or jsonpath=TEMPLATE".to_owned()),
        })
    }
}

impl Output {
    /// For a person.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Wide)
    }

    /// `wide` shows values in full.
    pub fn shortened(self, text: &str, chars: usize) -> Cow<'_, str> {
        shortened(text, if self == Self::Wide { usize::MAX } else { chars })
    }

    /// One line, as JSON or as text.
    pub fn print(self, value: impl Serialize, text: impl AsRef<str>) -> io::Result<()> {
        if self == Self::Json { json(value) } else { line(text) }
    }

    /// For `kubectl apply -f -`.
    pub fn manifest(self, object: impl Serialize) -> anyhow::Result<()> {
        if self == Self::Json {
            return Ok(json(object)?);
        }
        Ok(write!(io::stdout(), "---\n{}", yaml::to_string(&serde_json::to_value(object)?))?)
    }
}

/// For `-o name`: prints each object once.
#[derive(Default)]
pub struct Names(HashSet<(String, ObjectRef)>);

impl Names {
    pub fn print(&mut self, object: &ObjectRef) -> io::Result<()> {
        self.write(&mut io::stdout(), "", object)
    }

    /// Once for each `origin`, since two clusters or clouds may have objects of the same name.
    fn write(&mut self, out: &mut impl Write, origin: &str, object: &ObjectRef) -> io::Result<()> {
        let is_new = self.0.insert((origin.to_owned(), object.clone()));
        if is_new { writeln!(out, "{}", printable(&describe::name(object))) } else { Ok(()) }
    }
}

/// The lines of YAML that differ, with some around them. Null has no lines.
pub fn yaml_diff(old: &serde_json::Value, new: &serde_json::Value) -> io::Result<()> {
    let [old, new] = [old, new].map(|value| if value.is_null() { String::new() } else { yaml::to_string(value) });
    let difference = wakeline_history::line_diff(&old, &new);
    for change in difference.grouped_ops(3).iter().flatten().flat_map(|part| difference.iter_changes(part)) {
        let colour = match change.tag() {
            similar::ChangeTag::Delete => Some(anstyle::AnsiColor::Red.into()),
            similar::ChangeTag::Insert => Some(anstyle::AnsiColor::Green.into()),
            similar::ChangeTag::Equal => None,
        };
        styled(anstyle::Style::new().fg_color(colour), &format!("    {} {}", change.tag(), change.value().trim_end()))?;
    }
    Ok(())
}

pub fn line(text: impl AsRef<str>) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(text.as_ref()))
}

/// In colour on a terminal, unless `NO_COLOR` is set.
pub fn styled(style: anstyle::Style, text: &str) -> io::Result<()> {
    writeln!(anstream::stdout(), "{style}{}{style:#}", printable(text))
}

/// On standard error.
pub fn note(text: impl AsRef<str>) {
    writeln!(io::stderr(), "note: {}", printable(text.as_ref())).ok();
}

pub fn json(value: impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", to_json(value)?)
}

/// Also escapes the control characters that JSON allows, since a terminal would act on them.
pub fn to_json(value: impl Serialize) -> io::Result<String> {
    if let Some(template) = jsonpath::chosen() {
        let text = template.render(&serde_json::to_value(value)?);
        return Ok(text.strip_suffix('\n').unwrap_or(&text).to_owned());
    }
    let text = serde_json::to_string(&value)?;
    if !text.contains(is_unprintable) {
        return Ok(text);
    }
    let escaped = |c: char| if is_unprintable(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
    Ok(text.chars().map(escaped).collect())
}

/// One CSV line. A cell that a spreadsheet would run as a formula gets a leading apostrophe.
pub fn csv<const N: usize>(cells: [String; N]) -> Vec<u8> {
    let as_text = |cell: String| match printable(&cell) {
        cell if cell.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{cell}"),
        cell => cell,
    };
    // Quoted, so that a spreadsheet that splits at semicolons does not begin a cell inside one.
    let mut writer =
        csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).buffer_capacity(512).from_writer(Vec::new());
    writer.write_record(cells.map(as_text)).expect("writing to memory cannot fail");
    writer.into_inner().unwrap_or_default()
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let mut columns = tabwriter::TabWriter::new(io::stdout());
    writeln!(columns, "{}", header.join("\t"))?;
    for row in rows {
        writeln!(columns, "{}", row.map(|cell| printable(&cell)).join("\t").trim_end())?;
    }
    columns.flush()
}

/// On standard error, so that a person sees them whatever the format.
pub fn limitations(all: &[Limitation]) {
    all.iter().take(MAX_LIMITATIONS).for_each(|limitation| note(describe::limitation(limitation)));
    if all.len() > MAX_LIMITATIONS {
        note(format!("There are {} more of these; ask about a shorter time.", all.len() - MAX_LIMITATIONS));
    }
}

/// It is drawn only on a terminal, and only after its first update.
pub fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("reading {wide_bar} {percent}%, {eta} left").expect("a valid template");
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}
