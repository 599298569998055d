//! The JSON Schemas under `schemas/json`, made from the types that the programs write.

use schemars::{JsonSchema, schema_for};
use serde_json::Value;
use strum::VariantArray;

use crate::{
    AuditData, Change, ChangeData, CloudChange, CloudData, Envelope, Family, Notice, Outcome, OutcomeData,
    PluginChange, PluginData, Resync, Retry, Span, Synced, Verb,
};

/// The versioned id of a schema: an event's `dataschema`.
pub fn id(name: &str) -> String {
    format!("https://wakeline.io/schemas/v1/{name}.json")
}

/// A schema with its id.
pub fn of<T: JsonSchema>(name: &str) -> Value {
    let mut schema = schema_for!(T).to_value();
    schema["$id"] = id(name).into();
    schema
}

/// The schema of each event type's `data`, named after the type, and `envelope` for the attributes around it.
pub fn all() -> Vec<(String, Value)> {
    fn data<T: JsonSchema>(family: Family, last: &str) -> (String, Value) {
        let name = format!("io.wakeline.{family}.{last}");
        let schema = of::<T>(&name);
        (name, schema)
    }
    let mut schemas = vec![("envelope".to_owned(), of::<Envelope<Value>>("envelope"))];
    schemas.extend(Change::VARIANTS.iter().map(|change| data::<ChangeData>(Family::K8s, change.into())));
    schemas.extend(CloudChange::VARIANTS.iter().map(|change| data::<CloudData>(Family::Openstack, change.into())));
    schemas.extend(Verb::VARIANTS.iter().map(|verb| data::<AuditData>(Family::Audit, verb.into())));
    schemas.extend(Outcome::VARIANTS.iter().map(|outcome| data::<OutcomeData>(Family::Fn, outcome.into())));
    schemas.extend(PluginChange::VARIANTS.iter().map(|change| data::<PluginData>(Family::Plugin, change.into())));
    schemas.extend(Notice::VARIANTS.iter().map(|notice| match notice {
        Notice::Synced => data::<Synced>(Family::Sys, notice.into()),
        Notice::Resumed | Notice::Gap => data::<Span>(Family::Sys, notice.into()),
        Notice::Resync => data::<Resync>(Family::Sys, notice.into()),
        Notice::Retry => data::<Retry>(Family::Sys, notice.into()),
    }));
    schemas
}
