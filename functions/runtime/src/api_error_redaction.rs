//! Takes the values out of an API server's error message, which may quote a whole object with its secrets.

const WITHHELD: &str = "[withheld]";
/// How Kubernetes introduces a value that it refuses.
const BEFORE_VALUE: [&str; 4] = ["Invalid value: ", "Unsupported value: ", "Duplicate value: ", "Not found: "];
/// What follows these is written by a webhook, a policy or a CRD.
const BEFORE_FREE_TEXT: [&str; 5] =
    ["denied the request", "denied request", WITHHELD, ": Forbidden", ": Required value"];

/// Keeps the fields and what is wrong with them. Drops the values, and the diff that some messages end with.
pub fn without_values(message: &str) -> String {
    let mut rest = message.lines().next().unwrap_or_default();
    let mut kept = String::new();
    while let Some(start) = end_of_first(rest, &BEFORE_VALUE) {
        kept.push_str(&rest[..start]);
        kept.push_str(WITHHELD);
        rest = &rest[start..][value_length(&rest[start..])..];
    }
    kept + rest
}

/// Keeps only what Kubernetes itself has worded, of a message that has been through [`without_values`].
pub fn without_free_text(text: &str) -> String {
    let own_words = [" is forbidden: User \"", "Operation cannot be fulfilled on ", "the server could not find the"];
    let kept = match end_of_first(text, &BEFORE_FREE_TEXT) {
        Some(end) => &text[..end],
        None if own_words.iter().any(|words| text.contains(words)) => return text.to_owned(),
        None => "",
    };
    let unknown_field = text.rfind("unknown field \"").map(|start| &text[start..]);
    let wrong_type = text.split_once(": json: cannot unmarshal ").and_then(|(_, rest)| {
        let (field, wanted) = rest.rsplit_once(" into Go struct field ")?.1.split_once(" of type ")?;
        Some(format!("{field} takes only values of the type {wanted}"))
    });
    let why = "its own words are withheld, as they may quote a secret; `kubectl --dry-run=server` shows them";
    let parts = [kept, unknown_field.or(wrong_type.as_deref()).unwrap_or(why)];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

fn end_of_first(text: &str, markers: &[&str]) -> Option<usize> {
    markers.iter().filter_map(|marker| Some(text.find(marker)? + marker.len())).min()
}

/// A value is a quoted text, JSON or a Go literal. One that the message cuts short runs to the end.
fn value_length(text: &str) -> usize {
    let mut depth = 0_usize;
    let mut is_quoted = false;
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        match character {
            '\\' if is_quoted => drop(characters.next()),
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            '{' | '[' | '(' => depth += 1,
            '}' | ']' | ')' if depth > 0 => depth -= 1,
            ':' | ',' | ']' if depth == 0 => return at,
            _ => {}
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_go_and_the_fields_and_causes_stay() {
        let cases = [
            (r#"a: Invalid value: "S\": S": too long"#, "a: Invalid value: [withheld]: too long"),
            (r#"a: Invalid value: core.Spec{Env:[]{"S}"}}: immutable"#, "a: Invalid value: [withheld]: immutable"),
            (
                r#"[a: Duplicate value: "S", b: Not found: {"k":"S"}]"#,
                "[a: Duplicate value: [withheld], b: Not found: [withheld]]",
            ),
            (r#"a: Invalid value: "{\"k\": \"S…"#, "a: Invalid value: [withheld]"),
            ("spec: Forbidden: may not change\n- S\n+ S", "spec: Forbidden: may not change"),
        ];
        for (message, expected) in cases {
            assert_eq!(without_values(message), expected);
        }
    }

    #[test]
    fn only_the_words_of_kubernetes_stay() {
        let said = without_free_text;
        assert!(said("admission webhook \"w\" denied the request: hunter2").contains("\"w\" denied the request: its"));
        assert!(said("pods \"a\" is forbidden: User \"u\" cannot patch").ends_with("cannot patch"));
        assert!(said("Invalid value: [withheld]: strict: unknown field \"a.b\"").ends_with("unknown field \"a.b\""));
        let wrong_type = "json: cannot unmarshal number 1.5 into Go struct field ConfigMap.data of type string";
        assert_eq!(
            said(&format!("patch: Invalid value: [withheld]: {wrong_type}")),
            "patch: Invalid value: [withheld]: ConfigMap.data takes only values of the type string"
        );
        for text in ["hunter2", "a: Invalid value: [withheld]: hunter2", "policy 'p' denied request: hunter2"] {
            assert!(!said(text).contains("hunter2"), "{text}");
        }
    }
}
