//! The AsyncAPI document, made from the types that the programs write.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::{CONTENT_TYPE, Envelope, Family, json_schema};

/// The tokens after the first, and what the family's events are.
fn grammar(family: Family) -> (&'static [&'static str], &'static str) {
    match family {
        Family::K8s => (&["cluster", "group", "kind", "namespace", "name", "action"], "Changes of Kubernetes objects"),
        Family::Openstack => (&["cloud", "service", "resource", "project", "id", "action"], "Changes in a cloud"),
        Family::Plugin => (&["cluster", "node", "type", "name", "action"], "The kubelet's plugin sockets"),
        Family::Audit => (&["cluster", "group", "resource", "namespace", "name", "subresource", "verb"], "Who wrote"),
        Family::Fn => (&["cluster", "function", "group", "kind", "namespace", "name", "outcome"], "What functions do"),
        Family::Sys => (&["origin", "component", "topic", "what"], "What the log says about itself"),
        Family::Custom => (&["cluster", "function", "topic"], "What functions emit"),
    }
}

pub fn document() -> Value {
    let mut generator = SchemaSettings::draft07()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    let envelope = generator.subschema_for::<Envelope<Value>>();
    let mut document = json!({
        "asyncapi": "3.0.0",
        "info": {"title": "Wakeline", "version": env!("CARGO_PKG_VERSION"),
            "description": "CloudEvents on NATS JetStream. Ignore fields and last tokens that you do not know."},
        "defaultContentType": CONTENT_TYPE,
        "servers": {"local": {"host": "127.0.0.1:4222", "protocol": "nats"}},
    });
    for family in Family::ALL {
        let name = family.to_string();
        let (tokens, summary) = grammar(family);
        let address = tokens.iter().fold(format!("wakeline.{name}"), |address, token| format!("{address}.{{{token}}}"));
        let parameters: Value = tokens.iter().map(|token| (*token, json!({}))).collect();
        document["channels"][&name] = json!({"address": address, "summary": summary, "parameters": parameters});
        document["operations"][&name] = json!({"action": "send", "channel": {"$ref": format!("#/channels/{name}")}});
    }
    for kind in json_schema::event_types() {
        let own = json!({"properties": {"type": {"const": kind.name()}, "data": (kind.reference)(&mut generator)}});
        document["channels"][kind.family.to_string()]["messages"][kind.last] =
            json!({"name": kind.name(), "payload": {"allOf": [envelope, own]}});
    }
    document["channels"]["custom"]["messages"]["emitted"] = json!({"payload": envelope});
    document["components"]["schemas"] = generator.take_definitions(true).into();
    document
}
