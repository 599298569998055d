//! One readable line for an event.

use jiff::{Timestamp, tz::TimeZone};
use serde_json::Value;
use wakeline_schemas::{
    CloudData, Data, Event, ObjectRef, PatchOp,
    text::{pointer_steps, shortened},
};

use crate::output::count;

const MOST_FIELDS: usize = 6;
/// These change with nearly everything else, and tell a person nothing.
const BOOKKEEPING: [&str; 2] = ["/metadata/resourceVersion", "/metadata/generation"];

pub fn line(event: &Event, with_cluster: bool) -> String {
    let component = || event.topic().key.replace("._", "").replace('.', " ").replace('_', ".");
    let (about, detail) = match &event.data {
        Data::Change(data) => (object(&data.object.reference()), change(event, data.patch.as_deref(), &data.redacted)),
        Data::Cloud(data) => (cloud_object(data), cloud_change(event, data)),
        Data::Outcome(data) => (object(&data.target.object), format!("{}: {}", data.function, data.reason)),
        Data::Plugin(plugin) => {
            let detail = format!("{} {}", plugin.socket, plugin.problem.as_deref().unwrap_or_default());
            (format!("{} {} on {}", plugin.r#type, plugin.name, plugin.node), detail)
        }
        Data::Synced(synced) => (component(), count(synced.objects, "object")),
        Data::Span(span) => {
            let from = span.from.map_or_else(|| "an unknown time".to_owned(), clock);
            (component(), format!("from {from} to {}: {}", clock(span.to), span.reason))
        }
        Data::Resync(resync) => (component(), resync.reason.clone()),
        Data::Retry(retry) => (component(), object(&retry.target.object)),
    };
    let cluster = if with_cluster { format!("{}  ", event.topic().origin) } else { String::new() };
    let line =
        format!("{}  {cluster}{:<14}  {about}  {}", clock(event.time), event.subject.last, shortened(&detail, 600));
    line.trim_end().to_owned()
}

/// Local time, with the date unless it is today.
pub fn clock(time: Timestamp) -> String {
    let (zoned, today) = (time.to_zoned(TimeZone::system()), jiff::Zoned::now().date());
    zoned.strftime(if zoned.date() == today { "%H:%M:%S" } else { "%Y-%m-%d %H:%M:%S" }).to_string()
}

/// As kubectl would take it.
pub fn object(object: &ObjectRef) -> String {
    let namespace = object.namespace.as_ref().map(|name| format!(" -n {name}")).unwrap_or_default();
    format!("{}/{}{namespace}", object.kind.to_lowercase(), shortened(&object.name, 253))
}

fn cloud_object(data: &CloudData) -> String {
    let name = data.object.text("/name").map(|name| format!(" ({})", shortened(name, 63))).unwrap_or_default();
    format!("{}/{}{name}", data.resource, shortened(data.id(), 64))
}

fn cloud_change(event: &Event, data: &CloudData) -> String {
    let said = data.notification.as_ref().map(|notification| format!("({})", notification.event_type));
    let status = data.object.text("/status").filter(|_| data.patch.is_none() && event.subject.last != "noted");
    let parts = [
        status.map(str::to_owned),
        data.fault.clone(),
        Some(change(event, data.patch.as_deref(), &data.redacted)),
        said,
    ];
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("  ")
}

fn change(event: &Event, patch: Option<&[PatchOp]>, redacted: &[String]) -> String {
    let mut parts = Vec::new();
    if let Some(patch) = patch {
        let fields: Vec<String> =
            patch.iter().filter(|op| !BOOKKEEPING.contains(&op.path())).flat_map(fields).collect();
        parts.push(match fields.len() {
            0 if redacted.is_empty() => "no visible change".to_owned(),
            0 => "no visible change; redacted values may differ".to_owned(),
            more if more > MOST_FIELDS => {
                format!("{}, and {} more", fields[..MOST_FIELDS].join(", "), more - MOST_FIELDS)
            }
            _ => fields.join(", "),
        });
    }
    parts.extend(event.is_inferred().then(|| "(inferred)".to_owned()));
    parts.extend(event.manager.as_ref().map(|manager| format!("(by {manager})")));
    parts.join("  ")
}

fn fields(op: &PatchOp) -> Vec<String> {
    let path = pointer_steps(op.path()).collect::<Vec<_>>().join(".");
    let path = path.strip_prefix("metadata.").unwrap_or(&path);
    let shown = |value: &Value| shortened(&value.to_string(), 40).into_owned();
    match op {
        // The first label comes as a whole new map.
        PatchOp::Add { value: Value::Object(added), .. } if !added.is_empty() => {
            added.iter().map(|(key, value)| format!("+{path}.{key}={}", shown(value))).collect()
        }
        PatchOp::Remove { old: Value::Object(removed), .. } if !removed.is_empty() => {
            removed.keys().map(|key| format!("-{path}.{key}")).collect()
        }
        PatchOp::Add { value, .. } => vec![format!("+{path}={}", shown(value))],
        PatchOp::Remove { .. } => vec![format!("-{path}")],
        PatchOp::Replace { value, old, .. } => vec![format!("{path}: {} → {}", shown(old), shown(value))],
    }
}
