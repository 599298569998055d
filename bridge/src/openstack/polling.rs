//! Polls each resource, and stores how its list differs from the log.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use wakeline_bus::{log::Result, source_state::Health};
use wakeline_openstack::CloudError;
use wakeline_schemas::{Data, Notice, Synced, Topic, token};
use wakeline_settings::Polled;

use super::{
    Shared, changes,
    index::Index,
    list_resources::{self, List, api_of},
    observation::{Observation, Reported},
    system_events::Feed,
};

/// A few resources that cannot be read must not hide other deletions, and an outage must not hold up the loop.
const MOST_ERRORS: usize = 5;

/// A list, and a channel for the result: whether a difference must be confirmed by the next list.
pub type ListToCompare = (List, oneshot::Sender<bool>);

/// Lists one resource again and again. No list begins before the last is compared, so two never share one old view.
pub async fn poll(shared: &Shared<'_>, resource: Polled, pause: Duration, lists: mpsc::UnboundedSender<ListToCompare>) {
    let name = shared.health_name(api_of(resource).1);
    shared.health.set(&name, Health::Syncing);
    loop {
        match list_resources::fetch(&shared.cloud, resource, shared.settings.all_projects).await {
            Ok(list) => _ = submit(&lists, list).await,
            Err(error) => shared.health.set(&name, health_after(&error)),
        }
        tokio::time::sleep(pause).await;
    }
}

/// Hands `list` to the event loop, and waits for the comparison. True if the next list must confirm a difference.
pub async fn submit(lists: &mpsc::UnboundedSender<ListToCompare>, list: List) -> bool {
    let (done, compared) = oneshot::channel();
    lists.send((list, done)).ok();
    compared.await.unwrap_or_default()
}

fn health_after(error: &CloudError) -> Health {
    match error {
        CloudError::NoService(_) => Health::Missing(format!(
            "{error}: check `interface` and the region, or leave it out of `bridge.openstack.resources`"
        )),
        _ if error.code() == Some(403) => Health::Forbidden(error.to_string()),
        _ => Health::Failing(error.to_string()),
    }
}

#[derive(Default)]
pub struct Comparer {
    /// What differed in the last list. With a broker, a difference counts only if no notification explains it by the
    /// next list.
    unconfirmed: HashMap<Polled, HashSet<Topic>>,
}

impl Comparer {
    pub fn notified(&mut self, topic: &Topic) {
        self.unconfirmed.values_mut().for_each(|topics| _ = topics.remove(topic));
    }

    pub fn has_unconfirmed(&self, resource: Polled) -> bool {
        self.unconfirmed.get(&resource).is_some_and(|topics| !topics.is_empty())
    }

    pub async fn compare(&mut self, index: &mut Index<'_>, mut list: List) -> Result<()> {
        let shared = index.shared;
        let (_, collection, kind) = api_of(list.resource);
        let cloud = shared.settings.name();
        let has_broker = shared.settings.has_broker();
        let only_deletions = shared.settings.polling().is_none();
        index.catch_up().await?;
        let synced = shared.last_synced(Feed::Polls(collection)).await?;
        let last_data = synced.as_ref().map(|event| &event.data);
        let is_first = !matches!(last_data, Some(Data::Synced(last)) if last.project == list.project);
        let earlier = self.unconfirmed.remove(&list.resource).unwrap_or_default();
        let unconfirmed = self.unconfirmed.entry(list.resource).or_default();
        let mut is_confirmed = |topic: &Topic| {
            let confirmed = !has_broker || earlier.contains(topic);
            unconfirmed.extend((!confirmed).then(|| topic.clone()));
            confirmed
        };

        let listed: HashSet<Topic> = list.observations.iter().map(|observation| observation.topic(cloud)).collect();
        for mut observation in std::mem::take(&mut list.observations).into_iter().filter(|_| !only_deletions) {
            let topic = observation.topic(cloud);
            let is_known = index.contains(&topic);
            let status = observation.fields.get("status");
            // Its `created` comes when it is built, which can take many polls.
            let is_awaited =
                has_broker && !is_known && status.is_some_and(|status| status == "BUILD" || status == "creating");
            if is_first && !is_known && !is_awaited {
                observation.reported = Reported::Listed;
            }
            if observation.reported == Reported::Listed
                || (!is_awaited && !index.is_up_to_date(&observation).await? && is_confirmed(&topic))
            {
                changes::store(index, observation).await;
            }
        }

        let project = list.project.as_deref().map(|id| format!("{}.", token::escape(id))).unwrap_or_default();
        let scope = format!("{}.{}.{project}", kind.service, kind.resource);
        let is_missing = |topic: &Topic| topic.key.starts_with(&scope) && !listed.contains(topic);
        let live = index.live().map(|(topic, _)| topic);
        let missing = live.filter(|topic| is_missing(topic) && is_confirmed(topic)).cloned().collect();
        let error = store_deletions(index, &list, missing).await?;
        if only_deletions {
            if let Some(error) = error {
                tracing::warn!("cannot confirm a deletion among the {collection}: {error}; trying again");
            }
            return Ok(());
        }

        if !is_first && !has_broker {
            self.report_pause(shared, collection).await?;
        }
        let key = shared.checkpoint_key(collection);
        shared.log.state_bucket().put(&key, &Timestamp::now(), None).await?;
        let summary = Synced { project: list.project, objects: listed.len() as u64, ..Synced::default() };
        shared.publish_synced(Feed::Polls(collection), synced.filter(|_| !is_first), summary).await?;
        shared.health.set(&shared.health_name(collection), error.as_ref().map_or(Health::Watching, health_after));
        Ok(())
    }

    /// Publishes `gap` if several polls in a row were not made.
    async fn report_pause(&self, shared: &Shared<'_>, collection: &'static str) -> Result<()> {
        let last = shared.log.state_bucket().get::<Timestamp>(&shared.checkpoint_key(collection)).await?.value;
        let usual = shared.settings.polling().map_or(Duration::ZERO, |pause| pause.0 * 3) + Duration::from_secs(5);
        if last.is_none_or(|last| last + usual < Timestamp::now()) {
            shared.publish_span(Feed::Polls(collection), Notice::Gap, last, "The cloud was not polled.").await?;
        }
        Ok(())
    }
}

/// Confirms and stores the deletion of each resource that `list` lacks. Gives the last error of those requests.
async fn store_deletions(index: &mut Index<'_>, list: &List, missing: Vec<Topic>) -> Result<Option<CloudError>> {
    let (service, collection, kind) = api_of(list.resource);
    let mut errors = Vec::new();
    for topic in missing {
        let Some((_, last)) = index.state(&topic).await? else { continue };
        // A list is read page by page while things move, so only the resource's own 404 proves that it is gone.
        match index.shared.cloud.find(service, collection, last.id()).await {
            Ok(Some(_)) => {}
            Ok(None) => {
                let gone = Observation::new(kind.clone(), &json!(last.project()), &json!(last.id()), Reported::Deleted);
                let status = match list.resource {
                    Polled::Servers => json!({"status": "DELETED"}),
                    Polled::Volumes => json!({"status": "deleted"}),
                    Polled::Ports | Polled::Floatingips => json!({}),
                };
                let gone = Observation { time: list.began, ..gone.with(&status) };
                changes::store(index, gone).await;
            }
            Err(error) => errors.push(error),
        }
        if errors.len() == MOST_ERRORS {
            break;
        }
    }
    Ok(errors.pop())
}
