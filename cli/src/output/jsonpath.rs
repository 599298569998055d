//! kubectl's JSONPath templates. Each expression is rewritten to RFC 9535, which a library evaluates.

use std::{io::IsTerminal, sync::OnceLock};

use jsonpath_rust::JsonPath;
use serde_json::Value;
use wakeline_schemas::escaping::printable;

const MAX_BYTES: usize = 4096;
const MAX_RANGES: usize = 16;

static CHOSEN: OnceLock<Template> = OnceLock::new();

pub struct Template(Vec<Part>);

enum Part {
    Text(String),
    Values(Path),
    Range(Path, Template),
}

struct Path {
    text: String,
    /// It begins at the top, also within a `range`.
    is_absolute: bool,
}

/// Makes it the program's template.
pub fn choose(text: &str) -> Result<(), String> {
    CHOSEN.set(Template::parse(text)?).ok();
    Ok(())
}

pub fn chosen() -> Option<&'static Template> {
    CHOSEN.get()
}

impl Path {
    fn parse(written: &str) -> Result<Self, String> {
        let mut text = "$".to_owned();
        let mut chars = written.trim_start_matches(['$', '@']).chars().peekable();
        let mut quote = None;
        while let Some(c) = chars.next() {
            let is_name = |c: &char| c.is_alphanumeric() || "_-/\\".contains(*c);
            let is_fraction = text.ends_with(|c: char| c.is_ascii_digit());
            if c == '.' && quote.is_none() && !is_fraction && chars.peek().is_some_and(is_name) {
                let mut name = String::new();
                while let Some(c) = chars.next_if(is_name) {
                    name.extend(if c == '\\' { chars.next() } else { Some(c) });
                }
                text += &format!("{}['{name}']", if text.ends_with('.') { "." } else { "" });
            } else if c == '\\' && chars.peek() == Some(&'.') {
                // kubectl wants a dot escaped even in quotes.
            } else {
                quote = if quote == Some(c) { None } else { quote.or("'\"".contains(c).then_some(c)) };
                text.push(c);
            }
        }
        let text = if text == "$." { "$".to_owned() } else { text };
        let is_valid = text.matches(['(', '[']).count() <= 64 && Value::Null.query(&text).is_ok();
        let path = Self { text, is_absolute: written.starts_with('$') };
        is_valid
            .then_some(path)
            .ok_or_else(|| format!("{{{written}}} is not a JSONPath: write it like {{.metadata.name}}"))
    }

    fn values<'a>(&self, root: &'a Value, current: &'a Value) -> Vec<&'a Value> {
        if self.is_absolute { root } else { current }.query(&self.text).unwrap_or_default()
    }
}

impl Template {
    fn parse(mut rest: &str) -> Result<Self, String> {
        let mut open: Vec<(Path, Vec<Part>)> = Vec::new();
        let mut parts = Vec::new();
        if rest.len() > MAX_BYTES || !rest.contains('{') {
            return Err(format!("write a template of at most {MAX_BYTES} bytes, like jsonpath={{.metadata.name}}"));
        }
        while let Some((text, after)) = rest.split_once('{') {
            let mut is_quoted = false;
            let end = after.find(|c| {
                is_quoted ^= c == '"';
                c == '}' && !is_quoted
            });
            let (expression, after) = after.split_at(end.ok_or("a `{` is not closed")?);
            rest = &after[1..];
            parts.push(Part::Text(text.to_owned()));
            match expression.trim() {
                "end" => {
                    let (path, outer) = open.pop().ok_or("{end} has no {range}")?;
                    let inner = std::mem::replace(&mut parts, outer);
                    parts.push(Part::Range(path, Self(inner)));
                }
                _ if open.len() >= MAX_RANGES => return Err(format!("ranges nest deeper than {MAX_RANGES}")),
                range if range.starts_with("range ") => {
                    open.push((Path::parse(range[6..].trim())?, std::mem::take(&mut parts)))
                }
                text if text.starts_with(['"', '\'']) => {
                    let inner = text.trim_matches(|c| text.starts_with(c));
                    parts.push(Part::Text(
                        serde_json::from_str(&format!("\"{inner}\"")).unwrap_or_else(|_| inner.to_owned()),
                    ));
                }
                path => parts.push(Part::Values(Path::parse(path)?)),
            }
        }
        parts.push(Part::Text(rest.to_owned()));
        if open.is_empty() { Ok(Self(parts)) } else { Err("a {range} has no {end}".to_owned()) }
    }

    pub fn render(&self, root: &Value) -> String {
        self.render_at(root, root)
    }

    fn render_at(&self, root: &Value, current: &Value) -> String {
        let shown = |value: &Value| match value {
            // As with kubectl, a pipe gets the value unchanged.
            Value::String(text) if !std::io::stdout().is_terminal() => text.clone(),
            Value::String(text) => text.split('\n').map(printable).collect::<Vec<_>>().join("\n"),
            other => printable(&other.to_string()),
        };
        let part = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Values(path) => path.values(root, current).into_iter().map(shown).collect::<Vec<_>>().join(" "),
            Part::Range(path, inner) => {
                path.values(root, current).into_iter().map(|item| inner.render_at(root, item)).collect()
            }
        };
        self.0.iter().map(part).collect()
    }
}
