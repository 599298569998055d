//! Reads one message of oslo.messaging. Whatever it holds, the result is at least one observation.

use serde_json::{Value, json};
use wakeline_openstack::ApiMessage;
use wakeline_schemas::{Notification, token};

use super::{
    fields::{Kind, each, parse_time},
    nova::{self, PairKey},
    observation::{Observation, Reported},
};

/// Real ones take under 10 KB, and a bulk creation some more.
const LARGEST: usize = 4 << 20;

/// Each has its id in `<resource>_id`.
const CINDER_RESOURCES: [&str; 7] =
    ["volume", "snapshot", "backup", "group", "group_snapshot", "consistencygroup", "cgsnapshot"];

pub struct Parsed {
    pub observations: Vec<Observation>,
    pub pair: Option<PairKey>,
}

pub fn read(body: &[u8]) -> Parsed {
    let message = parse_message(body).unwrap_or_default();
    let payload = &message["payload"];
    let first = |pointers: &[&str]| pointers.iter().find_map(|pointer| identifier(message.pointer(pointer)?));
    let notification = Notification {
        event_type: first(&["/event_type"]).unwrap_or_else(|| "unreadable".to_owned()),
        message_id: Some(first(&["/message_id"]).unwrap_or_else(|| token::digest(body))),
        request_id: first(&["/_context_request_id", "/payload/initiator/request_id"]),
        global_request_id: first(&["/_context_global_request_id", "/payload/initiator/global_request_id"]),
        user_id: first(&["/_context_user_id", "/_context_user", "/payload/initiator/user_id"]),
    };
    let event_type = notification.event_type.as_str();
    let is_error = message["priority"] == "ERROR" || event_type.ends_with(".error");
    let (mut observations, pair) =
        match nova::read(event_type, payload, is_error, notification.request_id.as_deref().unwrap_or_default()) {
            Some((observation, pair)) => (vec![observation], Some(pair)),
            None => (of_other_services(event_type, payload, is_error), None),
        };
    // Nova's own messages have their fault already.
    for observation in observations.iter_mut().filter(|_| is_error && pair.is_none()) {
        observation.fault = Some(ApiMessage::of(&payload["reason"].to_string()).words.to_owned());
    }
    if observations.is_empty() {
        let unknown = Kind::new("unknown", "message");
        observations.push(Observation::new(unknown, &Value::Null, &Value::Null, Reported::Nothing));
    }
    let time = message["timestamp"].as_str().and_then(parse_time);
    for observation in &mut observations {
        observation.time = time.unwrap_or(observation.time);
        observation.notification = Some(notification.clone());
        if observation.id.is_empty() {
            observation.reported = Reported::Nothing;
        }
    }
    Parsed { observations, pair }
}

fn parse_message(body: &[u8]) -> Option<Value> {
    let outer: Value = serde_json::from_slice((body.len() <= LARGEST).then_some(body)?).ok()?;
    outer["oslo.message"].as_str().map_or_else(|| Some(outer.clone()), |inner| serde_json::from_str(inner).ok())
}

/// Callers choose some of these, so only what looks like an id or a name is kept. A token is longer.
fn identifier(value: &Value) -> Option<String> {
    let is_plain = |text: &&str| {
        (1..=100).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.:".contains(&b))
    };
    value.as_str().filter(is_plain).map(str::to_owned)
}

/// By the event type and the payload, since operators rename and share exchanges.
fn of_other_services(event_type: &str, payload: &Value, is_error: bool) -> Vec<Observation> {
    let steps: Vec<&str> = event_type.split('.').collect();
    let reported = match steps[1..] {
        _ if is_error => Reported::Failed,
        ["create", "end"] | ["create"] | [_, "created"] => Reported::Created,
        ["delete", "end"] | ["delete"] | [_, "deleted"] => Reported::Deleted,
        [_, "end"] | ["update" | "upload" | "activate"] | [_, "updated" | "disabled"] => Reported::Updated,
        _ => Reported::Nothing,
    };
    let observation = match steps[..] {
        ["identity", resource, ..] => keystone(resource, payload, reported),
        ["image", "member", ..] | ["image", "send"] => {
            Observation::new(Kind::new("image", "image"), &payload["owner_id"], &payload["image_id"], Reported::Nothing)
        }
        ["image", ..] => {
            Observation::new(Kind::new("image", "image"), &payload["owner"], &payload["id"], reported).with(payload)
        }
        [resource, ..] if CINDER_RESOURCES.contains(&resource) => cinder(resource, payload, reported),
        ["scheduler", "create_volume"] => {
            let volume = &payload["request_spec"]["volume"];
            Observation::new(Kind::new("volume", "volume"), &volume["project_id"], &payload["volume_id"], reported)
                .with(&json!({"status": payload["state"], "name": volume["display_name"], "size": volume["size"]}))
        }
        ["tag", ..] => {
            let resource = payload["obj_resource"].as_str().or(payload["parent_resource"].as_str()).unwrap_or_default();
            let id = payload.get("obj_resource_id").unwrap_or(&payload["parent_resource_id"]);
            let singular =
                resource.strip_suffix("ies").map_or(resource.trim_end_matches('s').into(), |stem| format!("{stem}y"));
            Observation::new(Kind::new("network", &singular), &Value::Null, id, Reported::Nothing)
        }
        ["router", "interface", _] => {
            let router = &payload["router_interface"];
            Observation::new(Kind::new("network", "router"), &router["tenant_id"], &router["id"], Reported::Updated)
        }
        [resource, "create" | "update" | "delete", "start" | "end"] if is_shaped_like_neutrons(payload) => {
            return neutron(resource, payload, reported);
        }
        _ => return Vec::new(),
    };
    vec![observation]
}

/// Other services use the same event names, as in `share.create.end`, but put the resource's fields at the top.
fn is_shaped_like_neutrons(payload: &Value) -> bool {
    ["nova_object.data", "tenant_id", "project_id"].iter().all(|key| payload.get(key).is_none())
}

fn neutron(resource: &str, payload: &Value, reported: Reported) -> Vec<Observation> {
    let own_id =
        payload.get(format!("{resource}_id")).or(payload.get("id").filter(|_| payload.get(resource).is_some()));
    let bulk = payload[format!("{resource}s")].as_array();
    let items: Vec<&Value> = match (payload.get(resource), bulk) {
        (Some(item), _) => vec![item],
        (None, Some(items)) => items.iter().collect(),
        (None, None) => own_id.map(|_| &Value::Null).into_iter().collect(),
    };
    let observation = |item: &Value| match reported {
        // A `.start` holds the caller's request, which may never come true.
        Reported::Nothing => {
            Observation::new(Kind::new("network", resource), &Value::Null, own_id.unwrap_or_default(), reported)
        }
        _ => network_resource(resource, item, own_id, reported),
    };
    items.into_iter().map(observation).collect()
}

/// Neutron's notifications hold the same form as its API.
pub fn network_resource(resource: &str, item: &Value, id: Option<&Value>, reported: Reported) -> Observation {
    let project = item.get("project_id").unwrap_or(&item["tenant_id"]);
    let addresses = item.get("fixed_ips").map(|list| each(list, "/ip_address"));
    Observation::new(Kind::new("network", resource), project, item.get("id").or(id).unwrap_or_default(), reported)
        .with(item)
        .with(&json!({"addresses": addresses}))
}

fn cinder(resource: &str, payload: &Value, reported: Reported) -> Observation {
    let entry = |pair: &Value| Some((pair["key"].as_str()?.to_owned(), pair["value"].clone()));
    let pairs = payload["metadata"].as_array().map(|pairs| Value::Object(pairs.iter().filter_map(entry).collect()));
    let servers = payload.get("volume_attachment").map(|list| each(list, "/instance_uuid"));
    let reported =
        if reported == Reported::Created && payload["status"] == "error" { Reported::Failed } else { reported };
    Observation::new(Kind::new("volume", resource), &payload["tenant_id"], &payload[format!("{resource}_id")], reported)
        .with(payload)
        .with(&json!({"name": payload.get("display_name").unwrap_or(&payload["name"]), "metadata": pairs, "servers": servers}))
}

fn keystone(resource: &str, payload: &Value, reported: Reported) -> Observation {
    match resource {
        "authenticate" => {
            let user = &payload["initiator"]["user_id"];
            Observation::new(Kind::new("identity", "login"), &Value::Null, user, Reported::Nothing)
                .with(&json!({"status": payload["outcome"]}))
        }
        "role_assignment" => {
            let parts = ["role", "user", "group", "project", "domain"].map(|key| &payload[key]);
            let id = token::digest(json!(parts).to_string());
            Observation::new(Kind::new("identity", resource), &payload["project"], &id.into(), reported).with(payload)
        }
        _ => Observation::new(Kind::new("identity", resource), &Value::Null, &payload["resource_info"], reported),
    }
}
