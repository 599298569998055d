//! Delivers events to HTTP receivers.
//!
//! Each route has a consumer of its own in the bus's consumer loop, which keeps each object's events in order. A
//! function that takes its events over HTTP needs no order: see [`deliver_to_function`].

mod field_references;
mod grouping;
mod http_function;
mod request;
mod route;
mod route_monitor;
mod sender;
mod template;
mod throttle;
mod validation;
mod variables;
mod window;

use std::collections::BTreeSet;

use futures::future::{join_all, try_join_all};
use schemars::JsonSchema;
use serde::Deserialize;
use wakeline_bus::{
    consumers::Consumer,
    log::{Log, LogError},
};
use wakeline_service::Program;
use wakeline_settings::{FORWARDER, FunctionTable, Settings, SettingsError};

use self::sender::Sender;
pub use self::{
    http_function::deliver_to_function,
    request::{Payload, overrides},
    route::{Route, Text},
    validation::{CLOUD_RESOURCES, CLOUD_SERVICES, Fault, Problem, Sources},
    variables::Variables,
    window::{Group, SentKeys},
};

/// Delivers events to HTTP receivers as CloudEvents.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Routes {
    #[serde(default)]
    routes: Vec<Route>,
}

pub struct Forwarder {
    table: FunctionTable,
    pub routes: Vec<Route>,
}

impl Forwarder {
    /// `None` if the settings have no table for it.
    pub fn load(settings: &Settings) -> Result<Option<Self>, SettingsError> {
        let Some(table) = settings.functions()?.into_iter().find(|table| table.name == FORWARDER) else {
            return Ok(None);
        };
        let Routes { routes } = table.parse()?;
        let mut names = BTreeSet::new();
        for (index, route) in routes.iter().enumerate() {
            let problem = if names.insert(&route.name) {
                validation::check_runnable(route, &settings.log.prefix)
            } else {
                Err("two routes have this name".into())
            };
            problem.map_err(|problem| SettingsError::at(format!("functions.{FORWARDER}.routes.{index}"), problem))?;
        }
        Ok(Some(Self { table, routes }))
    }

    /// What would leave a route silent, or its messages empty.
    pub fn problems(&self, sources: &Sources) -> Vec<Problem> {
        self.routes.iter().flat_map(|route| validation::problems(route, sources)).collect()
    }

    /// Creates or updates each route's consumer, and gives their names.
    pub async fn register(&self, log: &Log, cluster: &str) -> Result<Vec<String>, LogError> {
        let register = async |route: &Route| {
            let consumer = Consumer::of_route(log, cluster, &self.table, &route.name);
            consumer.register(route.filters(log)).await?;
            Ok(consumer.name)
        };
        try_join_all(self.routes.iter().map(register)).await
    }

    /// Until the program is asked to stop.
    pub async fn run(&self, program: &Program, log: &Log) -> anyhow::Result<()> {
        let settings = &program.settings;
        let sender = |route| Sender::new(route, log, &settings.cluster, &self.table);
        let senders = self.routes.iter().map(sender).collect::<anyhow::Result<Vec<_>>>()?;
        program.readiness.part(FORWARDER).set(true);
        tokio::select! {
            _ = join_all(senders.iter().map(|sender| sender.serve(program))) => Ok(()),
            never = route_monitor::run(settings, log, &self.routes, &senders) => never,
        }
    }
}
