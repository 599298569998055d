//! Fetches an object's previous state from the API server, to tell which redacted values changed after a restart.

use std::time::Duration;

use serde::Deserialize;
use tokio::sync::Semaphore;
use wakeline_kubernetes::{escape_reserved_key, parse};
use wakeline_redaction::Digest;
use wakeline_schemas::escaping::url_part;

use super::{
    index::{Entry, Version},
    raw_json::RawObject,
    snapshot::Snapshot,
    watch_scope::Scope,
};

/// An event waits no longer than this for the API server.
const TIMEOUT: Duration = Duration::from_secs(2);
static REQUESTS: Semaphore = Semaphore::const_new(8);

/// The digests of the state that `known` stands for. The API server keeps only a few minutes of history.
pub async fn fetch(scope: &Scope, known: &Entry, next: &Snapshot, is_watched: bool) -> Option<Box<[Digest]>> {
    #[derive(Deserialize)]
    struct List<'a> {
        #[serde(borrow)]
        items: Vec<RawObject<'a>>,
    }
    // The version just before a watched change is recent, however old the state was.
    let version = if is_watched { Version::of(&next.version).just_before() } else { known.version };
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
        Snapshot::read(parse::<List>(&body).ok()?.items.pop()?, &scope.watch.resource, &scope.watch.redaction);
    (Version::of(&previous.version) == known.version).then(|| previous.digests())
}
