//! Finds the fields that a CEL condition or a Jinja template reads, in every branch.
//!
//! Neither library gives its syntax tree as stable API, and the two languages spell a field alike.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    Name(&'a str),
    Quoted(&'a str),
    Sign(char),
}

/// A bracket after one of these words begins a list.
const KEYWORDS: [&str; 7] = ["and", "elif", "else", "if", "in", "not", "or"];

/// Each token, with the offset of its end.
type Tokens<'a> = Vec<(Token<'a>, usize)>;

/// A name and the fields after it, as in `event.data['object']`.
#[derive(derive_more::Display)]
#[display("{root}{}", fields.iter().map(|field| format!(".{field}")).collect::<String>())]
pub struct Path<'a> {
    pub root: &'a str,
    pub fields: Vec<&'a str>,
    /// Offsets in the source.
    pub start: usize,
    pub end: usize,
    pub before: Option<Token<'a>>,
    pub after: Option<Token<'a>>,
}

pub fn in_condition(source: &str) -> Vec<Path<'_>> {
    let mut tokens = Tokens::new();
    let mut offset = 0;
    while offset < source.len() {
        offset = read_until(&mut tokens, source, offset, "//");
        offset = skip_past(source, offset, "\n");
    }
    paths(&tokens)
}

/// Those inside `{{ … }}` and `{% … %}`, each of which ends as if with a `;`.
pub fn in_template(source: &str) -> Vec<Path<'_>> {
    let mut tokens = Tokens::new();
    let mut offset = 0;
    while offset < source.len() {
        offset = skip_past(source, offset, "{");
        let first = tokens.len();
        offset = match source.as_bytes().get(offset) {
            Some(b'{') => read_until(&mut tokens, source, offset + 1, "}}"),
            Some(b'%') => read_until(&mut tokens, source, offset + 1, "%}"),
            Some(b'#') => skip_past(source, offset, "#}"),
            _ => continue,
        };
        if tokens[first..].iter().take(2).any(|(token, _)| *token == Token::Name("raw")) {
            offset = skip_past(source, offset, "endraw");
        }
        tokens.push((Token::Sign(';'), offset));
    }
    paths(&tokens)
}

/// Gives the offset at which `end` stands outside quotes.
fn read_until<'a>(tokens: &mut Tokens<'a>, source: &'a str, mut offset: usize, end: &str) -> usize {
    let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
    while let Some(first) = source[offset..].chars().next().filter(|_| !source[offset..].starts_with(end)) {
        let rest = &source[offset..];
        let (token, length) = match first {
            '"' | '\'' => {
                let mut is_escaped = false;
                let closes = |c: char| {
                    let closes = c == first && !is_escaped;
                    is_escaped = c == '\\' && !is_escaped;
                    closes
                };
                let inside = rest[1..].find(closes).unwrap_or(rest.len() - 1);
                (Token::Quoted(&rest[1..inside + 1]), rest.len().min(inside + 2))
            }
            _ if is_in_name(first) => {
                let length = rest.find(|c| !is_in_name(c)).unwrap_or(rest.len());
                (Token::Name(&rest[..length]), length)
            }
            _ => (Token::Sign(first), first.len_utf8()),
        };
        offset += length;
        // `a.?b` reads the same field as `a.b`.
        let is_optional = first == '?' && matches!(tokens.last(), Some((Token::Sign('.' | '['), _)));
        if !first.is_whitespace() && !is_optional {
            tokens.push((token, offset));
        }
    }
    offset
}

fn paths<'a>(tokens: &[(Token<'a>, usize)]) -> Vec<Path<'a>> {
    use Token::{Name, Quoted, Sign};
    let mut paths = Vec::new();
    for (index, (token, end)) in tokens.iter().enumerate() {
        let before = index.checked_sub(1).map(|index| tokens[index].0);
        let Name(root) = *token else { continue };
        if before == Some(Sign('.')) || root.starts_with(|c: char| c.is_ascii_digit()) {
            continue;
        }
        let mut path = Path { root, fields: Vec::new(), start: end - root.len(), end: *end, before, after: None };
        let mut rest = &tokens[index + 1..];
        let is_test = matches!(tokens[..index], [.., (Name("is"), _)] | [.., (Name("is"), _), (Name("not"), _)]);
        loop {
            (path.end, rest) = match rest {
                _ if is_test || KEYWORDS.contains(&root) => break,
                [(Sign('.'), _), (Name(_), _), (Sign('('), _), ..] => break,
                [(Sign('.'), _), (Name(field), end), rest @ ..]
                | [(Sign('['), _), (Quoted(field), _), (Sign(']'), end), rest @ ..] => {
                    path.fields.push(field);
                    (*end, rest)
                }
                _ => break,
            };
        }
        path.after = rest.first().map(|(token, _)| *token);
        paths.push(path);
    }
    paths
}

fn skip_past(source: &str, offset: usize, text: &str) -> usize {
    source[offset..].find(text).map_or(source.len(), |found| offset + found + text.len())
}
