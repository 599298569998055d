//! Delivers events to HTTP receivers.
//!
//! Each [`route`] has a consumer of its own, and one replica has the [`turn`] at its [`queue`], which keeps each
//! object's events in order. A function that takes its events over HTTP needs no order, and is [`feed`]'s matter.

mod courier;
mod feed;
mod queue;
mod request;
mod route;
mod template;
mod turn;

use std::collections::BTreeSet;

pub use feed::feed;
use futures::future::try_join_all;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use wakeline_bus::{
    consumers::{FORWARDER, Registration},
    log::{Log, LogError},
    program::Program,
    settings::{FunctionTable, Settings, SettingsError},
};
use wakeline_schemas::{Notice, Span, Subject, Topic};

use self::{courier::Courier, route::Route};

/// Delivers events to HTTP receivers as CloudEvents.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Routes {
    #[serde(default)]
    routes: Vec<Route>,
}

pub struct Forwarder {
    table: FunctionTable,
    routes: Vec<Route>,
}

impl Forwarder {
    /// `None` if the settings have no table for it.
    pub fn load(settings: &Settings) -> Result<Option<Self>, SettingsError> {
        let Some(table) = settings.functions()?.into_iter().find(|table| table.name == FORWARDER) else {
            return Ok(None);
        };
        let (Routes { routes }, mut names) = (table.parse()?, BTreeSet::new());
        for (index, route) in routes.iter().enumerate() {
            let problem = if names.insert(&route.name) {
                route.check(&settings.log.prefix)
            } else {
                Err("two routes have this name".into())
            };
            problem.map_err(|problem| SettingsError::at(format!("functions.{FORWARDER}.routes.{index}"), problem))?;
        }
        Ok(Some(Self { table, routes }))
    }

    /// Creates or updates each route's consumer, and names them.
    pub async fn register(&self, log: &Log, cluster: &str) -> Result<Vec<String>, LogError> {
        try_join_all(self.routes.iter().map(|route| self.register_route(route, log, cluster))).await
    }

    async fn register_route(&self, route: &Route, log: &Log, cluster: &str) -> Result<String, LogError> {
        let (name, dry_run) = (self.table.route_consumer_name(cluster, &route.name), self.table.runtime.dry_run);
        let retry = self.system_topic(cluster, route).subject(Notice::Retry).to_string();
        let own = route.subjects.iter().filter_map(|subject| log.unprefixed(subject)).map(str::to_owned);
        let (function, settings) = (FORWARDER.to_owned(), self.table.hash());
        let existing = log.function_consumer(&name).await?;
        let lost_at = if existing.is_none() { log.bookmarked_at(&name).await? } else { None };
        let superseded = existing.map(|existing| existing.registration.superseded_by(&settings)).unwrap_or_default();
        let registration =
            Registration { cluster: cluster.to_owned(), function, dry_run, settings, superseded, needs: Vec::new() };
        log.put_consumer(&name, &Subject::without_overlap(own.chain([retry])), &registration).await?;
        if lost_at.is_some() {
            let reason = "The route's consumer was deleted, and the new one starts at the end of the log.";
            self.say_gap(route, log, cluster, lost_at, reason).await?;
        }
        Ok(name)
    }

    async fn say_gap(
        &self,
        route: &Route,
        log: &Log,
        cluster: &str,
        from: Option<Timestamp>,
        reason: &str,
    ) -> Result<(), LogError> {
        tracing::warn!("the route {}: {reason}", route.name);
        let span = Span { from, to: Timestamp::now(), reason: reason.to_owned(), namespace: None };
        log.publish(&log.notice(&self.system_topic(cluster, route), Notice::Gap, None, span)).await.map(drop)
    }

    fn system_topic(&self, cluster: &str, route: &Route) -> Topic {
        Topic::system(cluster, &self.table.component(), &route.name)
    }

    /// Until the program is asked to stop.
    pub async fn run(&self, program: &Program, log: &Log) -> anyhow::Result<()> {
        let couriers = self.routes.iter().map(|route| Courier::new(self, route, &program.settings.cluster, log));
        let couriers = couriers.collect::<anyhow::Result<Vec<_>>>()?;
        program.readiness.part(FORWARDER).set(true);
        futures::future::join_all(couriers.iter().map(|courier| turn::serve(courier, program))).await;
        Ok(())
    }
}
