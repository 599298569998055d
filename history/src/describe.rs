//! Turns events, users and limitations into the text that the command line and the page show.

use std::sync::{
    LazyLock,
    atomic::{AtomicBool, Ordering},
};

use jiff::{Timestamp, tz::TimeZone};
use serde_json::Value;
use wakeline_schemas::{AuditData, CloudChange, CloudData, Data, Event, Object, ObjectRef, Via, escaping::shortened};

use crate::{
    Actor, Certainty, Limitation, LimitationKind, Unknown,
    archive::Summary,
    field_changes::{Changes, Edit, Field},
};

pub const REDACTED_CHANGED: &str = "a redacted value changed";
pub const MOVED: &str = "moved within its list";
const MAX_FIELDS: usize = 6;
/// Characters of a value in a line.
const SHOWN: usize = 40;
const MAX_SOURCES: usize = 4;
const MAX_COVERED: usize = 60;

static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);

static USES_TIMESTAMPS: AtomicBool = AtomicBool::new(false);

/// From now on, each time in a text is in RFC 3339, so that a browser can show it in its reader's zone.
pub fn use_timestamps() {
    USES_TIMESTAMPS.store(true, Ordering::Relaxed);
}

/// `user` is who made the change, where that is known.
pub fn line(event: &Event, user: Option<&Actor>, with_cluster: bool) -> String {
    let cluster = if with_cluster { format!("{}  ", event.topic().origin) } else { String::new() };
    let named = || Actor::of(event).filter(|_| event.cloud().is_none()).map(|actor| format!("(by {})", actor.name));
    let by =
        user.filter(|user| user.certainty != Certainty::Hint).map(|user| format!("by {}", actor(user))).or_else(named);
    let (about, detail) = parts(event);
    let rest = joined([Some(about), Some(detail), by]);
    format!("{}  {cluster}{:<14}  {rest}", clock(event.time), event.subject.last)
}

fn joined<const N: usize>(parts: [Option<String>; N]) -> String {
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("  ")
}

/// The event's object, and the details.
pub fn parts(event: &Event) -> (String, String) {
    parts_after(event, None)
}

/// The same, using the object's previous event if the caller has it.
pub fn parts_after(event: &Event, previous: Option<&Event>) -> (String, String) {
    let component = || event.topic().key.replace("._", "").replace('.', " ").replace('_', ".");
    let changes = Changes::of(event, previous);
    let changed = || joined([Some(changed_fields(&changes.fields)), Some(remarks(event, &changes))]);
    let (about, detail) = match &event.data {
        Data::Change(data) if data.object.kind() == "Event" && data.object.get("involvedObject").is_some() => {
            let [kind, name, reason, message] = ["/involvedObject/kind", "/involvedObject/name", "/reason", "/message"]
                .map(|pointer| data.object.text(pointer).unwrap_or_default());
            (object(&data.object.reference()), format!("{reason} on {}/{name}: {message}", kind.to_lowercase()))
        }
        Data::Change(data) => (object(&data.object.reference()), changed()),
        Data::Cloud(data) => {
            let is_noted = matches!(event.cloud(), Some((CloudChange::Noted, _)));
            let status = data.object.text("/status").filter(|_| data.patch.is_none() && !is_noted);
            (cloud_object(data), joined([status.map(str::to_owned), Some(changed())]))
        }
        Data::Audit(write) if write.via == Some(Via::Admission) => {
            (audited_object(write), "seen by the admission webhook".to_owned())
        }
        Data::Audit(write) => {
            (audited_object(write), format!("{} from {}", write.user_agent, write.source_ips.join(", ")))
        }
        Data::Outcome(data) => (object(&data.target.object), format!("{}: {}", data.function, data.reason)),
        Data::Plugin(plugin) => {
            let detail = joined([Some(plugin.socket.clone()), plugin.problem.clone()]);
            (format!("{} {} on {}", plugin.r#type, plugin.name, plugin.node), detail)
        }
        Data::Synced(synced) => (component(), count(synced.objects, "object")),
        Data::Span(span) => {
            let from = span.from.map_or_else(|| "an unknown time".to_owned(), clock);
            (component(), format!("from {from} to {}: {}", clock(span.to), span.reason))
        }
        Data::Resync(resync) => (component(), resync.reason.clone()),
        Data::Padding(_) => (component(), "in the place of an event that NATS lost".to_owned()),
        Data::Due(_) => (component(), "a time that it waits for has come".to_owned()),
        Data::Custom(data) => (component(), data.to_string()),
        Data::Retry(retry) => (component(), object(&retry.target.object)),
    };
    (about, shortened(&detail, 600).into_owned())
}

/// The remarks on a change, besides its fields.
pub fn remarks(event: &Event, changes: &Changes) -> String {
    let cloud = event.cloud().map(|(_, data)| data);
    let shows_nothing = event.patch().is_some() && changes.is_empty();
    joined([
        changes.unseen.map(|unseen| unseen.to_string()).or(shows_nothing.then(|| "no visible change".to_owned())),
        cloud.and_then(|data| data.fault.clone()),
        event.is_inferred().then(|| "(inferred)".to_owned()),
        cloud.and_then(|data| Some(format!("({})", data.notification.as_ref()?.event_type))),
    ])
}

pub fn unknown(Unknown { since, reason }: &Unknown) -> String {
    format!("Unknown since {}. {reason}", clock(*since))
}

/// Leaves out most of what long texts begin with in common, so that a line has room for what differs.
fn from_the_difference(texts: [String; 2]) -> [String; 2] {
    let common = texts[0].chars().zip(texts[1].chars()).take_while(|(old, new)| old == new).count();
    let skipped = common.saturating_sub(SHOWN / 3);
    if skipped == 0 || texts.iter().all(|text| text.chars().nth(SHOWN).is_none()) {
        return texts;
    }
    texts.map(|text| ['…'].into_iter().chain(text.chars().skip(skipped)).collect())
}

fn changed_fields(all: &[Field]) -> String {
    let shown = |value: &Value| shortened(&value.to_string(), SHOWN).into_owned();
    let field = |Field { path, edit }: &Field| {
        let path = path.strip_prefix("metadata.").unwrap_or(path);
        match edit {
            Edit::Replaced { old, new } => {
                let [old, new] = from_the_difference([old, new].map(Value::to_string));
                format!("{path}: {} → {}", shortened(&old, SHOWN), shortened(&new, SHOWN))
            }
            Edit::Added(new) => format!("+{path}={}", shown(new)),
            Edit::Removed(_) => format!("-{path}"),
            Edit::Redacted => format!("{path}: {REDACTED_CHANGED}"),
            Edit::Moved => format!("{path}: {MOVED}"),
        }
    };
    // A line has room for few fields, so replaced values come before added and removed ones.
    let mut all = Vec::from_iter(all);
    if all.len() > MAX_FIELDS {
        all.sort_by_key(|field| matches!(field.edit, Edit::Added(_) | Edit::Removed(_)));
    }
    let more = (all.len() > MAX_FIELDS).then(|| format!("and {} more", all.len() - MAX_FIELDS));
    all.into_iter().take(MAX_FIELDS).map(field).chain(more).collect::<Vec<_>>().join(", ")
}

pub fn cause(event: &Event) -> String {
    let (about, detail) = parts(event);
    joined([Some(format!("{about} {} at {}", event.subject.last, clock(event.time))), Some(detail)])
}

pub fn actor(Actor { name, acting_as, certainty }: &Actor) -> String {
    let role = acting_as.as_ref().map(|other| format!(" as {other}")).unwrap_or_default();
    let how_sure = match certainty {
        Certainty::Sure => "sure",
        Certainty::Likely => "likely",
        Certainty::Ambiguous => "one of them",
        Certainty::Hint => "only the tool is known",
    };
    format!("{name}{role} ({how_sure})")
}

pub fn limitation(Limitation { kind, from, to, sources, reason }: &Limitation) -> String {
    let what = match kind {
        LimitationKind::Retention => "Not kept",
        LimitationKind::Unwatched => "Not watched",
        LimitationKind::Gap => "A gap, in which steps may be missing,",
        LimitationKind::Late => "Events were stored late",
        LimitationKind::Filtered => "Watched in part",
        LimitationKind::Coverage => "This covers only the watched kinds",
    };
    let time = match (from.map(clock), to.map(clock)) {
        (Some(from), Some(to)) => format!(" from {from} to {to}"),
        (Some(from), None) => format!(" since {from}"),
        (None, Some(to)) => format!(" before {to}"),
        (None, None) => String::new(),
    };
    let max = if *kind == LimitationKind::Coverage { MAX_COVERED } else { MAX_SOURCES };
    let more = (sources.len() > max).then(|| format!("and {} more", sources.len() - max));
    // The list of all watched kinds is long enough without their groups.
    let name =
        |name: &String| name.split('.').next().filter(|_| *kind == LimitationKind::Coverage).unwrap_or(name).to_owned();
    let names = sources.iter().take(max).map(name).chain(more).collect::<Vec<_>>().join(", ");
    format!("{what}{time}{}. {reason}", if names.is_empty() { names } else { format!(" ({names})") })
}

/// The one word or count that kubectl's table would show.
pub fn status(object: &Object) -> String {
    let is_ready = object.items("/status/conditions").iter().find(|condition| condition["type"] == "Ready");
    let word = ["/status/phase", "/status", "/state"].into_iter().find_map(|pointer| object.text(pointer));
    match (word, object["spec"]["replicas"].as_u64(), is_ready) {
        _ if object.is_deleting() => "Terminating".to_owned(),
        (Some(word), ..) => word.to_owned(),
        (_, Some(wanted), _) => {
            format!("{}/{wanted} ready", object["status"]["readyReplicas"].as_u64().unwrap_or_default())
        }
        (.., Some(ready)) => (if ready["status"] == "True" { "Ready" } else { "NotReady" }).to_owned(),
        _ => String::new(),
    }
}

/// Local time, with the date unless it is today.
pub fn clock(time: Timestamp) -> String {
    if USES_TIMESTAMPS.load(Ordering::Relaxed) {
        return format!("{time:.0}");
    }
    let zoned = time.to_zoned(ZONE.clone());
    let today = Timestamp::now().to_zoned(ZONE.clone()).date();
    zoned.strftime(if zoned.date() == today { "%H:%M:%S" } else { "%Y-%m-%d %H:%M:%S" }).to_string()
}

/// Local time with the date, in a form that commands accept.
pub fn full_time(time: Timestamp) -> String {
    time.to_zoned(ZONE.clone()).strftime("%Y-%m-%dT%H:%M:%S%.3f").to_string()
}

/// As `kubectl get -o name` prints it.
pub fn name(object: &ObjectRef) -> String {
    format!("{}/{}", object.group_kind().to_string().to_lowercase(), object.name)
}

/// The same for what an event is about, which may be a plugin.
pub fn name_in(event: &Event) -> String {
    if event.plugin().is_some() { parts(event).0 } else { name(&wakeline_schemas::Target::of_event(event).object) }
}

/// As kubectl would take it.
pub fn object(object: &ObjectRef) -> String {
    let namespace = object.namespace.as_ref().map(|name| format!(" -n {name}")).unwrap_or_default();
    format!("{}/{}{namespace}", object.kind.to_lowercase(), shortened(&object.name, 253))
}

fn audited_object(write: &AuditData) -> String {
    let parts = [Some(&write.resource), write.name.as_ref(), write.subresource.as_ref()];
    let path: Vec<&str> = parts.into_iter().flatten().map(String::as_str).collect();
    path.join("/") + &write.namespace.as_ref().map(|name| format!(" -n {name}")).unwrap_or_default()
}

fn cloud_object(data: &CloudData) -> String {
    let name = data.object.text("/name").map(|name| format!(" ({})", shortened(name, 63))).unwrap_or_default();
    format!("{}/{}{name}", data.resource, shortened(data.id(), 64))
}

/// `1 event`, `2 events`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn archive(Summary { file, begin, end, chain }: &Summary) -> String {
    let skipped = match end.set_aside {
        0 => String::new(),
        number => format!(", without {} that cannot be read", count(number, "message")),
    };
    let signed =
        begin.public_key.as_ref().map_or_else(|| "not signed".to_owned(), |key| format!("signed by {key:.16}"));
    let events = count(end.events, "event");
    let time = clock(begin.period.end);
    format!("{}: {events} up to {time}{skipped}; {signed}; chain {chain}.", file.display())
}
