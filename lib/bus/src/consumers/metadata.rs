//! Reads and writes durable consumers. Their metadata tells the bridge what to watch, and replicas which settings count.

use std::time::Duration;

use async_nats::jetstream::consumer::{DeliverPolicy, Info};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::json;
use wakeline_schemas::{Family, Notice, Subject, Topic};
use wakeline_settings::{DRY_RUN_SUFFIX, FunctionTable};

use crate::log::{Log, LogError, Message, Result, is_cursor};

const REGISTRATION: &str = "wakeline.io/registration";
const PAUSES: &str = "wakeline.io/pauses";
const SUPERSEDED_KEPT: usize = 16;
/// How far beyond the log's end a place that no delivery has led to is still put down to lost events.
const MAX_UNPROVEN_LEAD: u64 = 10_000;

/// A delivery comes again if its replica neither answers nor extends it for this long.
pub(super) const ACK_WAIT: Duration = Duration::from_secs(15);

/// What `init` records on a function's consumer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub cluster: String,
    pub function: String,
    pub dry_run: bool,
    /// The hash of the settings in force; empty until their `resync` is stored.
    pub settings: String,
    /// Earlier hashes, newest first. A replica that has one of these stands by.
    #[serde(default)]
    pub superseded: Vec<String>,
    pub needs: Vec<Need>,
}

impl Registration {
    /// The topic of its function's `sys` events.
    pub(super) fn topic(&self) -> Topic {
        Topic::system(&self.cluster, &FunctionTable::component_of(&self.function, self.dry_run), "")
    }

    /// What `superseded` becomes when the settings with this hash come into force.
    pub(super) fn superseded_by(&self, hash: &str) -> Vec<String> {
        let others =
            [&self.settings].into_iter().chain(&self.superseded).filter(|other| !other.is_empty() && *other != hash);
        others.take(SUPERSEDED_KEPT).cloned().collect()
    }
}

/// A resource that the bridge watches for a function.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Need {
    /// As in `bridge.watch`.
    pub resource: String,
    /// Whether it is normal for a cluster to lack it.
    pub optional: bool,
    /// Only objects in these namespaces, if there are any.
    pub namespaces: Vec<String>,
    /// In place of `namespaces`, where any of them is a pattern such as `preview-*`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespace_patterns: Vec<String>,
    /// Only objects that have this annotation.
    pub annotation: Option<String>,
    /// `apiVersion`, `kind` and `metadata` are enough.
    pub metadata_only: bool,
    /// Where `bridge.watch` filters this resource, the function makes do with what that filter passes.
    pub unless_filtered: bool,
}

/// The pauses on record for a consumer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pauses {
    /// The log's last sequence when `init` found that the settings lack the function.
    pub(super) current: Option<u64>,
    pub(super) ended: Vec<Pause>,
}

/// The messages within all four bounds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Pause {
    pub after: u64,
    pub through: u64,
    pub from: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Pause {
    pub fn is_over_at(&self, message: &Message) -> bool {
        message.sequence > self.through || self.until.is_some_and(|until| message.time > until)
    }

    pub fn covers(&self, message: &Message) -> bool {
        message.sequence > self.after
            && self.from.is_none_or(|from| message.time >= from)
            && !self.is_over_at(message)
            && !is_command(message)
    }
}

/// A `resync` or `retry`. Someone asked for it, so no pause covers it.
pub(super) fn is_command(message: &Message) -> bool {
    message.subject.parse().is_ok_and(|Subject { topic, last }| {
        topic.family == Family::Sys && matches!(last.parse(), Ok(Notice::Resync | Notice::Retry))
    })
}

impl Pauses {
    /// Whether the settings lacked the function when `init` last ran.
    pub fn is_paused(&self) -> bool {
        self.current.is_some()
    }

    /// Whether the message was stored in a pause, and so must not be acted on.
    pub fn covers(&self, message: &Message) -> bool {
        self.ended.iter().any(|pause| pause.covers(message))
    }
}

/// The consumer of a function or route, as the server has it.
#[derive(Clone, Debug)]
pub struct FunctionConsumer {
    pub registration: Registration,
    pub pauses: Pauses,
    pub info: Info,
}

impl FunctionConsumer {
    fn of(info: Info) -> Option<Self> {
        let metadata = &info.config.metadata;
        let pauses = metadata.get(PAUSES).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        Some(Self { registration: serde_json::from_str(metadata.get(REGISTRATION)?).ok()?, pauses, info })
    }

    /// The name of the consumer that a dry run of this live function has.
    pub fn dry_run_name(&self) -> String {
        format!("{}{DRY_RUN_SUFFIX}", self.info.name)
    }

    /// Events that are not done yet: what KEDA scales on.
    pub fn lag(&self) -> u64 {
        self.info.num_pending + self.info.num_ack_pending as u64
    }
}

/// Whether someone has set a consumer to a place that the log, which ends at `last_sequence`, never had. Any user can
/// do that to a consumer of their own.
pub(super) fn is_misplaced(info: &Info, last_sequence: u64) -> bool {
    info.config.deliver_policy != DeliverPolicy::New
        && info.delivered.consumer_sequence == 0
        && info.delivered.stream_sequence > last_sequence + MAX_UNPROVEN_LEAD
}

/// The cluster whose function a consumer's name stands for. Asking about one whose server is down would take seconds.
fn cluster_of(consumer: &str) -> Option<&str> {
    consumer.split_once('_').map(|(cluster, _)| cluster)
}

impl Log {
    /// Only its leader's answer counts. A server that has just started answers too, with an earlier place or with zeros.
    async fn consumer_info(&self, name: &str) -> Result<Info> {
        let info: Info = self.api(format!("CONSUMER.INFO.{}.{name}", self.stream_name()), ()).await?;
        let is_by_leader = match &info.cluster {
            Some(cluster) => cluster.leader.is_some(),
            None => info.delivered.stream_sequence > 0 || self.state().await?.replicas == 1,
        };
        is_by_leader
            .then_some(info)
            .ok_or_else(|| LogError::Unavailable(format!("the consumer {name} has no leader yet")))
    }

    /// The consumer of that name, if it exists and is a function's.
    pub async fn function_consumer(&self, name: &str) -> Result<Option<FunctionConsumer>> {
        match self.consumer_info(name).await {
            Err(LogError::NoConsumer) => Ok(None),
            info => Ok(FunctionConsumer::of(info?)),
        }
    }

    /// Without the prefix.
    pub(super) fn filters_of(&self, consumer: &FunctionConsumer) -> Vec<String> {
        let config = &consumer.info.config;
        let filters = config.filter_subjects.iter().chain([&config.filter_subject]);
        filters.filter_map(|filter| self.unprefixed(filter)).map(str::to_owned).collect()
    }

    pub(crate) async fn consumer_names(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Page {
            total: usize,
            consumers: Option<Vec<String>>,
        }
        let mut names = Vec::new();
        loop {
            let call = format!("CONSUMER.NAMES.{}", self.stream_name());
            let Page { total, consumers } = self.api(call, json!({"offset": names.len()})).await?;
            let page = consumers.unwrap_or_default();
            let is_last = page.is_empty() || names.len() + page.len() >= total;
            names.extend(page);
            if is_last {
                return Ok(names);
            }
        }
    }

    /// The last sequence that any durable consumer has been given. Only this cluster's functions must answer.
    pub async fn furthest_delivery(&self, cluster: &str) -> Result<u64> {
        let own = self.function_consumers(cluster).await?;
        let names = self.consumer_names().await?;
        let is_other = |name: &&String| !is_cursor(name) && own.iter().all(|own| own.info.name != **name);
        let others = names.iter().filter(is_other).map(|name| self.consumer_info(name));
        let others = futures::future::join_all(others).await;
        let last_sequence = self.state().await?.last_sequence;
        let all = own.iter().map(|own| &own.info).chain(others.iter().flatten());
        let places = all.filter(|info| !is_misplaced(info, last_sequence)).map(|info| info.delivered.stream_sequence);
        Ok(places.max().unwrap_or_default())
    }

    /// The durable consumers that people have made for their own programs.
    pub async fn other_consumers(&self) -> Result<Vec<Info>> {
        let functions = self.function_consumers("*").await?;
        let mut names = self.consumer_names().await?;
        names.retain(|name| !is_cursor(name) && functions.iter().all(|function| function.info.name != *name));
        let found = futures::future::join_all(names.iter().map(|name| self.consumer_info(name))).await;
        Ok(found.into_iter().flatten().filter(|info| info.config.durable_name.is_some()).collect())
    }

    /// The consumers of all functions of a cluster, or with `*` of every one.
    pub async fn function_consumers(&self, cluster: &str) -> Result<Vec<FunctionConsumer>> {
        let mut found = Vec::new();
        for name in self.consumer_names().await? {
            if cluster_of(&name).is_some_and(|own| cluster == "*" || own == cluster) {
                found.extend(self.function_consumer(&name).await?);
            }
        }
        Ok(found)
    }

    /// Creates a function's consumer at the end of the log, or updates it. If a new one `is_movable`, then
    /// [`Self::reset_consumer`] works on it. So does a push consumer that is aimed at it, where no proxy refuses one.
    pub(super) async fn store_consumer(
        &self,
        name: &str,
        filters: &[String],
        record: &Registration,
        pauses: &Pauses,
        is_movable: bool,
    ) -> Result<()> {
        let stream = self.stream_name();
        let attempt = || async move {
            // NATS refuses to change where a consumer started, and can move none that is `new`.
            let start = match self.consumer_info(name).await {
                Err(LogError::NoConsumer) if is_movable => {
                    DeliverPolicy::ByStartSequence { start_sequence: self.state().await?.last_sequence + 1 }
                }
                Err(LogError::NoConsumer) => DeliverPolicy::New,
                info => info?.config.deliver_policy,
            };
            let mut config = json!(start);
            let rest = json!({
                "durable_name": name,
                "ack_policy": "explicit",
                "ack_wait": ACK_WAIT.as_nanos(),
                // Events that wait hold a slot each, and must not stall the others.
                "max_ack_pending": -1,
                "filter_subjects": filters.iter().map(|filter| self.prefixed(filter)).collect::<Vec<_>>(),
                "metadata": {REGISTRATION: json!(record).to_string(), PAUSES: json!(pauses).to_string()},
            });
            rest.as_object().into_iter().flatten().for_each(|(key, value)| config[key] = value.clone());
            let request = json!({"stream_name": stream, "config": config});
            self.api(format!("CONSUMER.CREATE.{stream}.{name}"), request).await.map(|_: IgnoredAny| ())
        };
        match attempt().await {
            // Another program may have created it a moment ago, with another start.
            Err(LogError::Refused(_)) => attempt().await,
            result => result,
        }
    }

    /// Makes `sequence` the consumer's next message, and all before it acknowledged. Needs NATS 2.14.
    pub(super) async fn reset_consumer(&self, name: &str, sequence: u64) -> Result<()> {
        let call = format!("CONSUMER.RESET.{}.{name}", self.stream_name());
        self.api(call, json!({"seq": sequence})).await.map(|_: IgnoredAny| ())
    }

    pub async fn delete_consumer(&self, name: &str) -> Result<()> {
        self.api(format!("CONSUMER.DELETE.{}.{name}", self.stream_name()), ()).await.map(|_: IgnoredAny| ())
    }
}
