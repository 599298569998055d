//! Tells a team what a function did to its object, as a Kubernetes Event that `kubectl describe` shows.
//!
//! The log is the record. An Event is best effort: it is not announced or retried, and past the rate it is left out.

use std::time::Duration;

use hashlink::LruCache;
use http::Method;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;
use wakeline_schemas::{
    Outcome, Target, Topic,
    escaping::{shortened, url_part},
    token,
};

use super::Engine;
use crate::{ClusterReader, OutcomeContent};

/// In each namespace, so many at once, and then one in each period.
const BURST: u32 = 25;
const PERIOD: Duration = Duration::from_secs(5);

/// For each namespace, when its allowance will be full again.
pub struct EventRate(Mutex<LruCache<String, Instant>>);

impl Default for EventRate {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(1024)))
    }
}

impl EventRate {
    fn allows(&self, namespace: &str) -> bool {
        let now = Instant::now();
        let mut all = self.0.lock();
        let full_at = all.get(namespace).map_or(now, |time| now.max(*time)) + PERIOD;
        let is_allowed = full_at <= now + PERIOD * BURST;
        if is_allowed {
            all.insert(namespace.to_owned(), full_at);
        }
        is_allowed
    }
}

impl Engine {
    pub(super) fn record_kubernetes_event(
        &self,
        outcome: Outcome,
        OutcomeContent { target, reason, .. }: &OutcomeContent,
    ) {
        let (r#type, word) = match outcome {
            // Wakeline's own resources show what was done in their status.
            Outcome::Applied if target.object.group != wakeline_schemas::crds::GROUP => ("Normal", "Applied"),
            Outcome::Refused => ("Warning", "Refused"),
            Outcome::Failed => ("Warning", "Failed"),
            _ => return,
        };
        let Target { object, uid, kubeconfig } = target.clone();
        let runtime = &self.function.table.runtime;
        // Kubernetes keeps the Events of objects that have no namespace in `default`.
        let namespace = object.namespace.clone().unwrap_or_else(|| "default".to_owned());
        let is_elsewhere =
            kubeconfig.is_some() || ["wakeline", wakeline_schemas::OPENSTACK].contains(&object.group.as_str());
        if !runtime.kubernetes_events
            || runtime.dry_run
            || is_elsewhere
            || object.kind == "Event"
            || !self.event_rate.allows(&namespace)
        {
            return;
        }
        let created = || self.reader.freshest(&Topic::object(self.reader.cluster(), &object), None);
        let uid = uid.or_else(|| created().map(|created| created.uid().to_owned()));
        let api = self.reader.home.clone();
        let message = shortened(reason, 1000).into_owned();
        tokio::spawn(async move {
            let Some(api_version) =
                api.catalog(None).await.ok().and_then(|all| Some(all.readable(&object.group_kind())?.api_version()))
            else {
                return;
            };
            let now = Timestamp::now();
            let event = json!({
                "metadata": {"name": format!("wakeline.{}", token::digest(format!("{} {object} {now}", api.manager)))},
                "involvedObject": {"apiVersion": api_version, "kind": object.kind, "namespace": object.namespace, "name": object.name, "uid": uid},
                "type": r#type, "reason": word, "message": message, "source": {"component": api.manager},
                "firstTimestamp": now, "lastTimestamp": now, "count": 1,
            });
            let path = format!("/api/v1/namespaces/{}/events", url_part(&namespace));
            if let Err(error) = api.cluster.write(Method::POST, &path, &event).await {
                tracing::debug!("could not record a Kubernetes Event on {object}: {error}");
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_namespaces_flood_is_cut_short_and_leaves_the_others_their_events() {
        let rate = EventRate::default();
        let allowed = || (0..100).filter(|_| rate.allows("a")).count();
        assert_eq!((allowed(), rate.allows("b")), (25, true));
        tokio::time::advance(2 * PERIOD).await;
        assert_eq!(allowed(), 2);
    }
}
