//! The fields that are published of each resource. Nothing else is copied: notifications hide tokens deep inside.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde_json::{Map, Value, json};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Kind {
    pub service: &'static str,
    pub resource: String,
}

#[derive(Clone, Copy)]
enum Form {
    /// Text, a number, a boolean or null. Empty text becomes null, as the services differ on that.
    Plain,
    Time,
    /// Sorted text.
    List,
    /// Text under keys.
    Table,
}

use Form::{List, Plain, Table, Time};

type Fields = &'static [(Form, &'static [&'static str])];

const SERVER: Fields = &[
    (Plain, &["name", "status", "user_id", "flavor", "image_id", "availability_zone", "locked"]),
    (List, &["addresses", "tags"]),
    (Table, &["metadata"]),
    (Time, &["created_at"]),
];
const PORT: Fields = &[
    (Plain, &["name", "status", "description", "network_id", "mac_address", "admin_state_up"]),
    (Plain, &["port_security_enabled", "device_id", "device_owner"]),
    (List, &["addresses", "security_groups", "tags"]),
    (Time, &["created_at"]),
];
const FLOATING_IP: Fields = &[
    (Plain, &["status", "description", "floating_ip_address", "floating_network_id"]),
    (Plain, &["fixed_ip_address", "port_id", "router_id"]),
    (List, &["tags"]),
    (Time, &["created_at"]),
];
const VOLUME: Fields = &[
    (Plain, &["name", "status", "user_id", "size", "availability_zone"]),
    (List, &["servers"]),
    (Table, &["metadata"]),
    (Time, &["created_at"]),
];
const IMAGE: Fields = &[
    (Plain, &["name", "status", "visibility", "protected", "size", "disk_format", "checksum"]),
    (List, &["tags"]),
    (Time, &["created_at"]),
];
const SECURITY_GROUP_RULE: Fields = &[
    (Plain, &["security_group_id", "direction", "ethertype", "protocol", "port_range_min", "port_range_max"]),
    (Plain, &["remote_ip_prefix", "remote_group_id"]),
];
const SUBNET: Fields = &[(Plain, &["name", "network_id", "cidr", "gateway_ip"])];
const ROLE_ASSIGNMENT: Fields = &[(Plain, &["role", "user", "group", "domain"])];
const OTHER: Fields = &[(Plain, &["name", "status"])];

impl Kind {
    pub fn new(service: &'static str, resource: &str) -> Self {
        Self { service, resource: resource.replace('_', "-") }
    }

    fn fields(&self) -> impl Iterator<Item = (&'static str, Form)> {
        let fields = match (self.service, self.resource.as_str()) {
            ("compute", "server") => SERVER,
            ("network", "port") => PORT,
            ("network", "floatingip") => FLOATING_IP,
            ("network", "subnet") => SUBNET,
            ("network", "security-group-rule") => SECURITY_GROUP_RULE,
            ("volume", "volume") => VOLUME,
            ("image", "image") => IMAGE,
            ("identity", "role-assignment") => ROLE_ASSIGNMENT,
            _ => OTHER,
        };
        fields.iter().flat_map(|(form, names)| names.iter().map(|name| (*name, *form)))
    }

    /// Whether so little of it is published that an update is published even when none of that differs.
    pub fn is_opaque(&self) -> bool {
        !matches!(self.resource.as_str(), "server" | "port" | "floatingip" | "volume" | "image")
    }

    /// The object of which nothing is known.
    pub fn blank(&self) -> Map<String, Value> {
        let empty = |form| match form {
            Plain | Time => Value::Null,
            List => json!([]),
            Table => json!({}),
        };
        self.fields().map(|(name, form)| (name.to_owned(), empty(form))).collect()
    }

    pub fn pick(&self, source: &Value) -> Map<String, Value> {
        let picked = self.fields().filter_map(|(name, form)| {
            let value = match (form, source.get(name)?) {
                (Plain, empty) if empty == "" => Value::Null,
                (Plain, value) if !value.is_object() && !value.is_array() => value.clone(),
                (Time, Value::String(text)) => json!(Timestamp::from_second(parse_time(text)?.as_second()).ok()?),
                (List, Value::Array(items)) => {
                    let mut items: Vec<&str> = items.iter().filter_map(Value::as_str).collect();
                    items.sort_unstable();
                    items.dedup();
                    json!(items)
                }
                (Table, Value::Object(table)) => {
                    Value::Object(table.clone().into_iter().filter(|(_, value)| value.is_string()).collect())
                }
                _ => return None,
            };
            Some((name.to_owned(), value))
        });
        picked.collect()
    }
}

/// The services write times with and without a zone; without one they mean UTC.
pub fn parse_time(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok())
}

/// The API's name for one of Nova's VM states. Transient states such as `REBOOT` are left out: polls would miss most.
pub fn server_status(vm_state: &str) -> String {
    match vm_state {
        "building" => "BUILD".to_owned(),
        "stopped" => "SHUTOFF".to_owned(),
        "resized" => "VERIFY_RESIZE".to_owned(),
        "rescued" => "RESCUE".to_owned(),
        "soft-delete" => "SOFT_DELETED".to_owned(),
        other => other.to_uppercase(),
    }
}

/// What each item of a list has at `pointer`.
pub fn each(list: &Value, pointer: &str) -> Vec<Value> {
    list.as_array().into_iter().flatten().filter_map(|item| item.pointer(pointer).cloned()).collect()
}
