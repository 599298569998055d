//! The flags that filter past events.

use anyhow::ensure;
use jiff::Timestamp;
use wakeline_history::{EventFilter, History, ObjectName, Query, parse_action, parse_source};
use wakeline_schemas::Family;
use wakeline_settings::{EventCondition, ResourceName, Selector, Settings};

use super::{ObjectArgument, Scope, Source, misuse, parse_time};

/// What `tail`, `events`, `history` and `replay` have in common.
#[derive(Clone, clap::Args)]
pub struct ChangeFlags {
    /// From this time on: `2h`, `14:00`, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Only these last tokens of the subject, such as `created,deleted`
    #[arg(long = "action", value_name = "ACTION", value_delimiter = ',', value_parser = parse_action)]
    actions: Vec<String>,
    /// Only what this user surely or likely did
    #[arg(long)]
    user: Option<String>,
    /// Only the outcomes and events of this function, as `wakeline fn list` or `wakeline status` names it
    #[arg(id = "of_function", long = "of-function", value_name = "NAME")]
    function: Option<String>,
    /// Leave out changes of `status` alone
    #[arg(long)]
    no_status: bool,
}

impl ChangeFlags {
    pub fn filter(&self) -> anyhow::Result<EventFilter> {
        let Self { since, until, actions, user, function, no_status } = self.clone();
        ensure!(
            since.zip(until).is_none_or(|(since, until)| since <= until),
            misuse("--since is after --until: swap them")
        );
        Ok(EventFilter { since, until, actions, user, function, no_status, ..EventFilter::default() })
    }
}

#[derive(Clone, clap::Args)]
pub struct EventFlags {
    #[command(flatten)]
    changes: ChangeFlags,
    /// Only objects with these labels
    #[arg(long, short = 'l')]
    selector: Option<Selector>,
    /// Only this kind
    #[arg(long)]
    kind: Option<ResourceName>,
    /// Only objects of this name
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    pub scope: Scope,
    /// Only these of k8s, openstack, plugin, audit, fn, sys and custom
    #[arg(long = "source", value_name = "SOURCE", value_delimiter = ',', value_parser = parse_source)]
    sources: Vec<Family>,
    /// A CEL condition over `event` and `object`
    #[arg(long, alias = "where", value_name = "CEL")]
    when: Option<EventCondition>,
    #[command(flatten)]
    pub source: Source,
}

impl EventFlags {
    /// Whether it asks for more than a time and a place to read from.
    pub fn has_filters(&self) -> bool {
        let names = [&self.name, &self.scope.namespace, &self.changes.user, &self.changes.function];
        names.iter().any(|name| name.is_some())
            || self.scope.cloud.is_some()
            || self.kind.is_some()
            || self.when.is_some()
            || !self.sources.is_empty()
            || !self.changes.actions.is_empty()
            || self.changes.no_status
            || self.selector.is_some()
    }

    pub async fn open(&self, settings: &Settings) -> anyhow::Result<History> {
        self.source.open_for(&self.scope, settings).await
    }

    pub fn filter(&self) -> anyhow::Result<EventFilter> {
        let Self { sources, when, selector: labels, .. } = self.clone();
        Ok(EventFilter { sources, when, labels, ..self.changes.filter()? })
    }

    /// Without `objects` it is for a replay, which the context's namespace must not narrow.
    pub fn query(&self, history: &History, settings: &Settings, objects: Option<Vec<ObjectArgument>>) -> Query {
        let flags = objects.is_some().then_some(&self.source.flags);
        let mut query = self.scope.query(history, settings, flags, objects.unwrap_or_default());
        if query.objects.is_empty() || self.kind.is_some() {
            query.objects.push(ObjectName { kind: self.kind.clone(), name: None });
        }
        query.objects.iter_mut().for_each(|object| object.name = self.name.clone().or(object.name.take()));
        query
    }
}
