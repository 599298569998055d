//! The trait that a function implements, and the forms in which programs hold any function.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use wakeline_schemas::{Event, GroupKind, Plan, Step, UnknownEffect, token};
use wakeline_settings::{FunctionTable, SettingsError};

use crate::{Error, Result, Right, Trigger, View, WriteError};

/// A function. The type is its settings, read from `[functions.<NAME>]`; its doc comment is its `--help`.
pub trait Function: DeserializeOwned + JsonSchema + Send + Sync + 'static {
    /// A DNS label.
    const NAME: &str;

    /// Whether a work key is also held across replicas, by a lease. For writes that have no precondition.
    const EXCLUSIVE: bool = false;

    /// Raise it when a new build decides otherwise on the same settings, so that it visits every object again.
    const REVISION: u32 = 0;

    /// Checks what the types cannot. The message should name the key and the remedy.
    fn validate(&self) -> Result<(), String> {
        Ok(())
    }

    /// The events that wake it, and the resources that it reads. The bridge watches all of them.
    fn triggers(&self) -> Vec<Trigger>;

    /// What its live reads and its writes need, with these settings. The runtime refuses a step outside them.
    /// A function that states none is limited only by RBAC.
    fn rights(&self) -> Vec<Right> {
        Vec::new()
    }

    /// Events with the same key are handled one at a time. By default, those of one object.
    fn key(&self, event: &Event) -> String {
        event.topic().key.clone()
    }

    /// What should be done. It may be called many times for one event, and must not act by itself.
    fn decide(&self, event: &Event, view: &View) -> impl Future<Output = Result<Plan>> + Send;

    /// Makes the write of a [`Step::external`], whose effect [`Step::effect`] gives back. It is never called in a dry
    /// run, a replay or the sandbox, and may be called again after a crash.
    fn apply_effect(&self, _step: &Step) -> impl Future<Output = Result<(), WriteError>> + Send {
        async { Err(UnknownEffect.into()) }
    }
}

/// A [`Function`] whose type is not known, such as a script.
pub trait AnyFunction: Send + Sync {
    /// See [`Function::key`].
    fn key(&self, event: &Event) -> String;
    /// See [`Function::decide`].
    fn decide<'a>(&'a self, event: &'a Event, view: &'a View) -> BoxFuture<'a, Result<Plan>>;
    /// See [`Function::apply_effect`].
    fn apply_effect<'a>(&'a self, step: &'a Step) -> BoxFuture<'a, Result<(), WriteError>>;
    /// Whether a success on `event` resolves a dead letter of the same object.
    fn makes_up_for(&self, event: &Event, failed: &wakeline_schemas::Cause) -> bool {
        failed.sequence <= event.sequence
    }
}

impl<F: Function> AnyFunction for F {
    fn key(&self, event: &Event) -> String {
        Function::key(self, event)
    }

    fn decide<'a>(&'a self, event: &'a Event, view: &'a View) -> BoxFuture<'a, Result<Plan>> {
        async move { Function::decide(self, event, view).await }.boxed()
    }

    fn apply_effect<'a>(&'a self, step: &'a Step) -> BoxFuture<'a, Result<(), WriteError>> {
        async move { Function::apply_effect(self, step).await }.boxed()
    }
}

/// A function that has no settings yet.
#[derive(Clone, Copy)]
pub struct Definition {
    /// Its name.
    pub name: &'static str,
    load: fn(FunctionTable) -> Result<Loaded, SettingsError>,
    schema: fn(&mut SchemaGenerator) -> Schema,
}

impl Definition {
    /// The definition of `F`.
    pub const fn of<F: Function>() -> Self {
        Self { name: F::NAME, load: load::<F>, schema: F::json_schema }
    }

    /// Reads and checks its settings.
    pub fn load(&self, table: FunctionTable) -> Result<Loaded, SettingsError> {
        (self.load)(table)
    }

    /// The JSON Schema of its own settings.
    pub fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        (self.schema)(generator)
    }
}

fn load<F: Function>(table: FunctionTable) -> Result<Loaded, SettingsError> {
    let function: F = table.parse()?;
    function.validate().map_err(|problem| SettingsError::at(format!("functions.{}", F::NAME), problem))?;
    let triggers = function.triggers();
    let revision = (F::REVISION > 0).then(|| F::REVISION.to_string());
    let described: Vec<String> = triggers.iter().map(ToString::to_string).chain(revision).collect();
    let hash = token::digest(format!("{} {}", table.hash(), described.join(" ")));
    let mut rights = function.rights();
    if !rights.is_empty() {
        rights.push(Right::to(&["create"], GroupKind::new("", "Event")));
    }
    Ok(Loaded { table, rights, triggers, hash, exclusive: F::EXCLUSIVE, function: Arc::new(function) })
}

/// A function with its settings.
#[derive(Clone)]
pub struct Loaded {
    /// Its table in the settings.
    pub table: FunctionTable,
    /// What it must be allowed to do.
    pub rights: Vec<Right>,
    pub(crate) triggers: Vec<Trigger>,
    /// Changes with its settings, its triggers and its revision, so that an upgrade that adds a trigger sweeps too.
    pub(crate) hash: String,
    pub(crate) exclusive: bool,
    function: Arc<dyn AnyFunction>,
}

impl Loaded {
    /// A function that is made while the program runs.
    pub fn new(
        table: FunctionTable,
        triggers: Vec<Trigger>,
        rights: Vec<Right>,
        function: Arc<dyn AnyFunction>,
    ) -> Self {
        Self { hash: table.hash(), table, rights, triggers, exclusive: false, function }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.table.name
    }

    /// Its decision. A panic is a failure of this event alone.
    pub async fn decide(&self, event: &Event, view: &View) -> Result<Plan> {
        catch_panic(self.function.decide(event, view)).await
    }

    pub(crate) fn makes_up_for(&self, event: &Event, failed: &wakeline_schemas::Cause) -> bool {
        self.function.makes_up_for(event, failed)
    }

    pub(crate) async fn apply_effect(&self, step: &Step) -> Result<(), WriteError> {
        catch_panic(self.function.apply_effect(step)).await
    }

    pub(crate) async fn key(&self, event: &Event) -> Result<String> {
        catch_panic(async { Ok(self.function.key(event)) }).await
    }
}

/// Runs a function's own code.
async fn catch_panic<T, E: From<Error>>(work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    // The panic's message may quote a live read, so it goes to standard error and not to the bus.
    let panicked = || Error::Failure("the function panicked; its standard error has the message".to_owned());
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err(panicked().into()))
}
