//! The JSON Schemas under `schemas/json`, made from the types that the programs write.

use schemars::{JsonSchema, Schema, SchemaGenerator, schema_for};
use serde_json::Value;
use strum::VariantArray;

use crate::{
    AuditData, Change, ChangeData, CloudChange, CloudData, Due, Envelope, Family, Notice, Outcome, OutcomeData,
    Padding, PluginChange, PluginData, Resync, Retry, Span, Synced, Verb, schema_id,
};

/// A schema with its id.
pub fn of<T: JsonSchema>(name: &str) -> Value {
    let mut schema = schema_for!(T).to_value();
    schema["$id"] = schema_id(name).into();
    schema
}

/// One type of event, with the schema of its `data`.
pub struct EventType {
    pub family: Family,
    pub last: &'static str,
    whole: fn(&str) -> Value,
    pub(crate) reference: fn(&mut SchemaGenerator) -> Schema,
}

impl EventType {
    pub fn name(&self) -> String {
        format!("io.wakeline.{}.{}", self.family, self.last)
    }
}

pub fn event_types() -> Vec<EventType> {
    fn each<T: JsonSchema, Last>(family: Family, lasts: &'static [Last]) -> Vec<EventType>
    where
        &'static Last: Into<&'static str>,
    {
        let whole = of::<T>;
        let reference = SchemaGenerator::subschema_for::<T>;
        lasts.iter().map(|last| EventType { family, last: last.into(), whole, reference }).collect()
    }
    let families = [
        each::<ChangeData, _>(Family::K8s, Change::VARIANTS),
        each::<CloudData, _>(Family::Openstack, CloudChange::VARIANTS),
        each::<PluginData, _>(Family::Plugin, PluginChange::VARIANTS),
        each::<AuditData, _>(Family::Audit, Verb::VARIANTS),
        each::<OutcomeData, _>(Family::Fn, Outcome::VARIANTS),
    ];
    let notices = Notice::VARIANTS.chunks(1).map(|notice| match notice[0] {
        Notice::Synced => each::<Synced, _>(Family::Sys, notice),
        Notice::Resumed | Notice::Gap | Notice::Unwatched => each::<Span, _>(Family::Sys, notice),
        Notice::Resync => each::<Resync, _>(Family::Sys, notice),
        Notice::Padding => each::<Padding, _>(Family::Sys, notice),
        Notice::Due => each::<Due, _>(Family::Sys, notice),
        Notice::Retry => each::<Retry, _>(Family::Sys, notice),
    });
    families.into_iter().chain(notices).flatten().collect()
}

/// The schema of each event type's `data`, named after the type, and `envelope` for the attributes around it.
pub fn all() -> Vec<(String, Value)> {
    let data = event_types().into_iter().map(|kind| (kind.name(), (kind.whole)(&kind.name())));
    [("envelope".to_owned(), of::<Envelope<Value>>("envelope"))].into_iter().chain(data).collect()
}
