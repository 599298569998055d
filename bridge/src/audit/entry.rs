//! Picks the successful writes out of an audit batch, and copies what names the user and the object.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use wakeline_redaction::redact_text;
use wakeline_schemas::{
    AuditData, Envelope, Subject, Verb, Via,
    escaping::{attribute, shortened},
    token,
};

/// In the year 2242.
const LAST_SECOND: i64 = 1 << 33;
/// Their `create` asks a question and stores nothing.
const REVIEWS: [&str; 2] = ["authentication.k8s.io", "authorization.k8s.io"];
const MOST_LISTED: usize = 64;

pub type Write = (Subject, Envelope<AuditData>);

#[derive(Deserialize)]
struct Batch<'a> {
    #[serde(borrow)]
    items: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    #[serde(rename = "auditID")]
    audit_id: String,
    stage: String,
    verb: String,
    #[serde(rename = "requestURI")]
    request_uri: String,
    user: User,
    impersonated_user: Option<User>,
    #[serde(default, rename = "sourceIPs")]
    source_ips: Vec<String>,
    #[serde(default)]
    user_agent: String,
    object_ref: Value,
    response_status: Value,
    #[serde(borrow)]
    request_object: Option<&'a RawValue>,
    #[serde(borrow)]
    response_object: Option<&'a RawValue>,
    request_received_timestamp: Timestamp,
    stage_timestamp: Timestamp,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
    groups: Vec<String>,
}

/// All that is read of a request's or an answer's body.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BodyFields {
    dry_run: Vec<String>,
    /// An eviction's.
    delete_options: Option<Box<BodyFields>>,
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
}

/// `None` if `body` is no batch.
pub fn writes(body: &[u8], cluster: &str) -> Option<Vec<Write>> {
    let body = wakeline_kubernetes::escape_reserved_key(body);
    let entries = serde_json::from_slice::<Batch<'_>>(&body).ok()?.items.into_iter();
    Some(entries.filter_map(|entry| write(entry.get(), cluster, None)).collect())
}

fn body_fields(body: Option<&RawValue>) -> BodyFields {
    body.and_then(|body| serde_json::from_str(body.get()).ok()).unwrap_or_default()
}

/// `None` unless `entry` is an Event of audit.k8s.io about a write that was made.
pub fn write(entry: &str, cluster: &str, via: Option<Via>) -> Option<Write> {
    let entry: Entry<'_> = serde_json::from_str(entry).ok()?;
    let verb: Verb = entry.verb.parse().ok()?;
    let code = entry.response_status["code"].as_u64().filter(|code| (200..300).contains(code))?;
    let field = |name: &str| entry.object_ref[name].as_str().filter(|text| !text.is_empty()).map(bounded);
    let group = field("apiGroup").unwrap_or_default();
    let resource = field("resource")?;
    if entry.stage != "ResponseComplete" || REVIEWS.contains(&group.as_str()) || is_dry_run(&entry, verb) {
        return None;
    }
    // No server has written such a time, and sums with it could overflow.
    let times = [entry.request_received_timestamp, entry.stage_timestamp];
    if !times.iter().all(|time| (0..LAST_SECOND).contains(&time.as_second())) {
        return None;
    }
    // The answer of another subresource, such as a token, is not the object.
    let is_object = verb != Verb::DeleteCollection && field("subresource").is_none_or(|name| name == "status");
    let answer = body_fields(entry.response_object.filter(|_| is_object)).metadata;
    let deleted_uid = entry.response_status["details"]["uid"].as_str().map(str::to_owned);

    let data = AuditData {
        audit_id: bounded(&redact_text(&entry.audit_id)),
        user: bounded(&entry.user.username),
        groups: listed(&entry.user.groups),
        impersonated_user: entry.impersonated_user.map(|user| bounded(&user.username)),
        source_ips: listed(&entry.source_ips),
        user_agent: bounded(&redact_text(&entry.user_agent)),
        // The API server says that a Namespace is in itself.
        namespace: field("namespace").filter(|_| !group.is_empty() || resource != "namespaces"),
        name: field("name").or(answer.name),
        subresource: field("subresource"),
        // A creation's are whatever its client wrote into the body.
        uid: deleted_uid.or(answer.uid).or_else(|| field("uid").filter(|_| verb == Verb::Update)),
        previous_version: field("resourceVersion").filter(|_| verb == Verb::Update),
        resource_version: answer.resource_version,
        code: code.try_into().ok()?,
        received_at: entry.request_received_timestamp,
        group,
        resource,
        via,
    };
    Some(event_of(data, verb, cluster, entry.stage_timestamp))
}

pub fn event_of(data: AuditData, verb: Verb, cluster: &str, ended: Timestamp) -> Write {
    let subject = data.topic(cluster).subject(verb);
    // A client may reuse an audit id, so the id also has what only the server sets.
    let id = token::digest(format!("{subject} {} {} {ended}", data.audit_id, data.received_at));
    let mut envelope = Envelope::new(&subject, id, ended, data);
    envelope.apigroup = Some(attribute(&envelope.data.group));
    envelope.namespace = envelope.data.namespace.as_deref().map(attribute);
    envelope.name = envelope.data.name.as_deref().map(attribute);
    (subject, envelope)
}

/// A deletion takes its options from its body if it has one, and then ignores the query. An eviction heeds both.
fn is_dry_run(entry: &Entry<'_>, verb: Verb) -> bool {
    if matches!(verb, Verb::Delete | Verb::DeleteCollection) && entry.request_object.is_some() {
        return !body_fields(entry.request_object).dry_run.is_empty();
    }
    let options =
        body_fields(entry.request_object.filter(|_| entry.object_ref["subresource"] == "eviction")).delete_options;
    if options.is_some_and(|options| !options.dry_run.is_empty()) {
        return true;
    }
    let query = entry.request_uri.split_once('?').map_or("", |(_, query)| query);
    url::form_urlencoded::parse(query.as_bytes()).any(|(key, _)| key == "dryRun")
}

/// Clients choose some of these texts.
pub fn bounded(text: &str) -> String {
    shortened(text, 1024).into_owned()
}

pub fn listed(texts: &[String]) -> Vec<String> {
    texts.iter().take(MOST_LISTED).map(|text| bounded(text)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn subjects(changes: Value) -> Vec<String> {
        let mut entry = json!({"auditID": "a", "stage": "ResponseComplete", "verb": "delete", "requestURI": "/x",
            "user": {"username": "ann"}, "objectRef": {"resource": "secrets", "namespace": "shop", "name": "a.b"},
            "responseStatus": {"code": 200}, "requestReceivedTimestamp": "2026-01-01T00:00:00Z",
            "stageTimestamp": "2026-01-01T00:00:01Z"});
        json_patch::merge(&mut entry, &changes);
        let found = writes(json!({"items": [7, entry]}).to_string().as_bytes(), "c").unwrap();
        assert!(found.iter().all(|(_, event)| !json!(event).to_string().contains("MARKER")));
        found.iter().map(|(subject, _)| subject.to_string()).collect()
    }

    #[test]
    fn only_a_finished_successful_real_write_is_kept() {
        for changes in [
            json!({"verb": "get"}),
            json!({"stage": "RequestReceived"}),
            json!({"responseStatus": {"code": 409}}),
            json!({"requestURI": "/x?a=b&dry%52un=All"}),
            json!({"requestObject": {"dryRun": ["All"]}}),
            json!({"verb": "create", "objectRef": {"subresource": "eviction"},
                "requestObject": {"deleteOptions": {"dryRun": ["All"]}}}),
            json!({"verb": "create", "objectRef": {"apiGroup": "authorization.k8s.io"}}),
        ] {
            assert_eq!(subjects(changes.clone()), [""; 0], "{changes}");
        }
    }

    #[test]
    fn an_entry_with_an_impossible_time_is_dropped() {
        for field in ["requestReceivedTimestamp", "stageTimestamp"] {
            for (year, kept) in [(1969, 0), (2200, 1), (9999, 0)] {
                let changes = json!({field: format!("{year}-01-01T00:00:00Z")});
                assert_eq!(subjects(changes).len(), kept, "{field} in {year}");
            }
        }
    }

    #[test]
    fn a_real_write_cannot_pass_for_a_dry_run() {
        for changes in [
            json!({"requestURI": "/x?fieldManager=dryRun=All"}),
            json!({"requestURI": "/x?dryRun=All", "requestObject": {}}),
            json!({"verb": "create", "requestObject": {"dryRun": ["All"]}}),
        ] {
            assert_eq!(subjects(changes.clone()).len(), 1, "{changes}");
        }
    }

    #[test]
    fn of_the_bodies_only_the_name_is_taken() {
        let body = json!({"metadata": {"name": "made.1", "annotations": {"a": "MARKER"}}, "data": {"a": "MARKER"}});
        let changes = json!({"verb": "create", "objectRef": {"name": null}, "requestURI": "/x?MARKER",
            "userAgent": "deploy --token=MARKER", "user": {"extra": {"a": ["MARKER"]}}, "requestObject": body, "responseObject": body});
        assert_eq!(subjects(changes), ["audit.c.core.secrets.shop.made_1._.create"]);
        assert_eq!(
            subjects(json!({"objectRef": {"resource": "namespaces"}})),
            ["audit.c.core.namespaces._.a_b._.delete"]
        );
    }
}
