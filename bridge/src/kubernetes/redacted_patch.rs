//! What redaction adds to a patch: that a hidden value changed, and that no `old` shows one.

use std::{collections::HashSet, time::Duration};

use tokio::sync::Semaphore;
use wakeline_kubernetes::escape_reserved_key;
use wakeline_redaction::{Digest, MARKER, restated};
use wakeline_schemas::{PatchOp, escaping::url_part};

use super::{
    clean_object::CleanObject,
    index::{Entry, Version},
    served_object::Page,
    watcher_context::Scope,
};

/// An event waits no longer than this for the API server.
const TIMEOUT: Duration = Duration::from_secs(2);
static REQUESTS: Semaphore = Semaphore::const_new(8);

/// The digests of the state that `known` stands for, as after a restart. The API server keeps only a few minutes of history.
pub async fn previous_digests(
    scope: &Scope,
    known: &Entry,
    next: &CleanObject,
    watched: bool,
) -> Option<Box<[Digest]>> {
    // The version just before a watched change is recent, however old the state was.
    let version = if watched { Version::of(&next.version).just_before() } else { known.version };
    let path = scope.watch.resource.path(next.reference.namespace.as_deref());
    let name = url_part(&next.reference.name);
    let query =
        format!("fieldSelector=metadata.name%3D{name}&resourceVersionMatch=Exact&resourceVersion={}", version.0);
    let request = async {
        let _permit = REQUESTS.acquire().await.ok()?;
        scope.shared.cluster.get_bytes(&format!("{path}?{query}")).await.ok()
    };
    let body = tokio::time::timeout(TIMEOUT, request).await.ok()??;
    let body = escape_reserved_key(&body);
    let previous =
        CleanObject::read(Page::read(&body).ok()?.objects(&scope.watch.resource).last()?.ok()?, &scope.watch);
    (Version::of(&previous.version) == known.version).then(|| previous.digests())
}

/// A `replace` for each redacted value that changed, unless `visible` shows that already. `previous` is sorted.
pub fn hidden_changes(clean: &CleanObject, previous: &[Digest], visible: &[PatchOp]) -> Vec<PatchOp> {
    let changed = clean.redactions.iter().filter(|redaction| previous.binary_search(&redaction.digest).is_err());
    let mut changed = changed.map(|redaction| redaction.pointer.as_str()).peekable();
    if changed.peek().is_none() {
        return Vec::new();
    }
    let written = visible.iter().filter(|operation| !matches!(operation, PatchOp::Remove { .. }));
    let written: HashSet<&str> = written.map(PatchOp::path).collect();
    let is_shown = |pointer: &str| {
        written.contains(pointer) || pointer.match_indices('/').any(|(end, _)| written.contains(&pointer[..end]))
    };
    let object = clean.object();
    changed.filter(|pointer| !is_shown(pointer)).filter_map(|pointer| restated(&object, pointer)).collect()
}

/// Hides an `old` that has in the clear what is redacted now. That happens where only the new state shows a value to
/// be secret: a variable was renamed, or it is a copy of a value that the previous event had blanked.
pub fn conceal_old(patch: &mut [PatchOp], redacted: &[String]) {
    let redacted: HashSet<&str> = redacted.iter().map(String::as_str).collect();
    for operation in patch {
        if let PatchOp::Replace { path, value, old } = operation
            && redacted.contains(path.as_str())
            && old.as_str().zip(value.as_str()).is_some_and(|(old, new)| shows_more(old, new))
        {
            old.clone_from(value);
        }
    }
}

/// Whether what leads up to a marker in `new` leads up to something else in `old`.
fn shows_more(old: &str, new: &str) -> bool {
    const LEAD_BYTES: usize = 16;
    const MOST_MARKERS: usize = 32;
    let is_exposed = |(at, _)| {
        let before: &str = &new[..at];
        let lead = &before[before.ceil_char_boundary(at.saturating_sub(LEAD_BYTES))..];
        let lead = lead.rsplit(['\n', ']']).next().unwrap_or_default();
        let in_the_clear = |text: &str| text.split(lead).skip(1).filter(|after| !after.starts_with(MARKER)).count();
        if lead.is_empty() { !old.contains(MARKER) } else { in_the_clear(old) > in_the_clear(new) }
    };
    new.is_empty() || new.match_indices(MARKER).take(MOST_MARKERS).any(is_exposed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_text_is_hidden_only_where_it_shows_what_is_now_redacted() {
        assert!(shows_more("hunter2", ""));
        assert!(shows_more(r#"{"copy":"a\"b","n":1}"#, r#"{"copy":"[redacted]","n":2}"#));
        assert!(!shows_more("port: 1\n", "port: 1\npassword: [redacted]\n"));
        assert!(!shows_more("port: 1\npassword: [redacted]", "port: 2\npassword: [redacted]"));
    }
}
