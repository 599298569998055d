//! Lists a resource and stores how it differs from the log.

use jiff::{SignedDuration, Timestamp};
use wakeline_kubernetes::{ApiError, LARGEST_ANSWER, escape_reserved_key};
use wakeline_schemas::{Change, escaping::url_part};

use super::{
    changes::Job,
    checkpoint::{Position, Relist},
    classify_change::Trigger,
    clean_object::CleanObject,
    index::Version,
    served_object::Page,
    watcher_context::Scope,
    write_queue::WriteQueue,
};

/// Pages are sized to about this, whatever the objects weigh.
const PAGE_BYTES: usize = 2 << 20;
const FIRST_PAGE: usize = 16;
const LARGEST_PAGE: usize = 1000;
/// A page that grows past this is dropped, and asked for again with fewer objects.
const MOST_PAGE_BYTES: usize = 16 << 20;

/// The action for a listed object that is not in the log.
fn action_for_new(relist: &Relist, scope: &Scope, object: &CleanObject) -> Change {
    let existed = relist.since.as_ref().is_some_and(|since| {
        // Creation times are cut to whole seconds.
        let created_before = |created: Timestamp| since.time.duration_since(created) > SignedDuration::from_secs(1);
        Version::of(&since.version).covers(Version::of(&object.version)) || object.created().is_some_and(created_before)
    });
    if relist.first_sync || (existed && relist.log_lost) {
        Change::Listed
    } else if existed && (relist.filters_changed || scope.watch.filter.depends_on_content()) {
        Change::Entered
    } else {
        Change::Created
    }
}

/// The server's present resourceVersion for a scope.
pub async fn current_version(scope: &Scope) -> Result<String, ApiError> {
    let body = scope.shared.cluster.get_bytes(&format!("{}?limit=1", scope.path())).await?;
    Ok(Page::read(&body)?.metadata.resource_version)
}

/// Returns where to watch from, once every difference is stored. A list that fails on any page infers no deletion.
pub async fn list(scope: &Scope, queue: &mut WriteQueue, relist: &Relist) -> Result<Position, ApiError> {
    queue.index.values_mut().for_each(|entry| entry.listed = false);
    scope.clear_conditions();
    let time = Timestamp::now();
    let mut token = String::new();
    let mut limit = FIRST_PAGE;
    // After a page that was too large, pages grow slowly.
    let mut growth = LARGEST_PAGE;
    let version = loop {
        let path = format!("{}?limit={limit}&continue={}", scope.path(), url_part(&token));
        let most = if limit == 1 { LARGEST_ANSWER } else { MOST_PAGE_BYTES };
        let body = match queue.during(scope.shared.cluster.get_at_most(&path, most)).await {
            Err(ApiError::TooLarge { .. }) if limit > 1 => {
                limit = limit.div_ceil(8);
                growth = 2;
                continue;
            }
            body => body?,
        };
        let body = escape_reserved_key(&body);
        let page = Page::read(&body)?;
        let items = page.objects(&scope.watch.resource);
        limit = (PAGE_BYTES * items.len() / body.len()).clamp(1, LARGEST_PAGE.min(limit * growth));
        for item in items {
            let clean = CleanObject::read(item?, &scope.watch);
            let trigger = Trigger::InList(action_for_new(relist, scope, &clean));
            queue.submit(Job::seen(scope, trigger, clean), None).await;
        }
        token = page.metadata.r#continue;
        if token.is_empty() {
            break page.metadata.resource_version;
        }
    };
    queue.flush().await;
    let gone: Vec<_> = queue.index.iter().filter(|(_, entry)| !entry.listed).map(|(key, _)| key.clone()).collect();
    for key in gone {
        queue.submit(Job::unseen(key, Trigger::NotInList, Version::of(&version)), None).await;
    }
    queue.flush().await;
    Ok(Position { version, time })
}
