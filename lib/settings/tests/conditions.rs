use serde_json::{Value, json};
use wakeline_settings::{Condition, EventCondition};

fn holds(text: &str, object: Value) -> Result<bool, String> {
    text.parse::<Condition>()?.holds(&object).map_err(|error| error.to_string())
}

#[test]
fn named_time_zones_follow_summer_time() {
    for (time, zone, hour) in [
        ("2026-01-15T12:00:00Z", "Europe/Berlin", 13),
        ("2026-07-15T12:00:00Z", "Europe/Berlin", 14),
        ("2026-07-15T12:00:00Z", "America/Los_Angeles", 5),
        ("2026-07-15T12:00:00+09:00", "UTC", 3),
        ("2026-07-15T12:00:00Z", "-00:30", 11),
        ("2026-07-15T12:00:00Z", "02:00", 14),
    ] {
        for zone_as in [format!("{zone:?}"), "object.zone".to_owned()] {
            let condition = format!("timestamp(object.time).getHours({zone_as}) == {hour}");
            assert_eq!(holds(&condition, json!({"time": time, "zone": zone})), Ok(true), "{condition} {zone}");
        }
    }
    assert_eq!(holds("timestamp('2026-12-31T23:30:00Z').getFullYear('Asia/Tokyo') == 2027", json!({})), Ok(true));
}

#[test]
fn a_failure_is_an_error_that_quotes_no_value() {
    let object = json!({"text": "hunter2", "zero": 0, "list": ["hunter2"], "time": "2026-01-15T12:00:00Z"});
    for (condition, cause) in [
        ("int(object.text) > 1", "`int`"),
        ("object.text > 1", "type"),
        ("1 / object.zero == 1", "zero"),
        ("object.list[3] == 'a'", "index"),
        ("timestamp(object.text).getHours() == 1", "`timestamp`"),
        ("timestamp(object.time).getHours(object.text) == 1", "time zone"),
        ("object.text", "neither true nor false"),
    ] {
        let error = holds(condition, object.clone()).unwrap_err();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_costly_condition_stops_at_a_limit() {
    let object = json!({"items": Vec::from_iter(0..2000), "text": "a".repeat(100_000)});
    for condition in [
        "object.items.all(a, object.items.all(b, object.items.all(c, a + b + c >= 0)))",
        "object.items.all(a, object.text.split('').size() > 0) || true",
        "object.text.replace('a', object.text) == ''",
        "object.text.split('').join(object.text) == ''",
    ] {
        assert!(holds(condition, object.clone()).unwrap_err().contains("limit"), "{condition}");
    }
    assert_eq!(holds("object.items.all(a, a >= 0)", object), Ok(true));
    assert_eq!(holds("'a-a-a'.replace('-', '+', 1).split('-').join('/') == 'a+a/a'", json!({})), Ok(true));
}

#[test]
fn a_mistake_is_found_even_in_a_branch_that_never_runs() {
    for (mistake, said) in [
        ("objct.kind == 'Pod'", "`objct` is unknown"),
        ("object.spec.items.exists(a, b == 1)", "`b` is unknown"),
        ("event.namspace == 'shop'", "`namespace`"),
        ("object.kind.startswith('P')", "`startswith` is not a function"),
        ("event.kind == 'deployment'", "write \"Deployment\""),
        ("'deleted' != event.type", "io.wakeline.k8s.deleted"),
        ("event.time.getHours('UTC') < 6", "timestamp(event.time)"),
        ("object.kind.matches('(')", "matches"),
        ("timestamp(event.time).getHours('Europe/Berln') == 1", "not a time zone"),
    ] {
        let error = format!("true || {mistake}").parse::<EventCondition>().unwrap_err();
        assert!(error.contains(said), "{error}");
    }
    for sound in [
        "type(object.kind) == string && event.data.object.kind.matches('^P')",
        "optional.of(1).hasValue() && object.?a.or(optional.none()).orValue(1) == 1",
        "object.items.map(event, event.x).filter(a, a > 1).exists_one(a, a in [1, 2]) && has(event.inferred)",
        "strings.quote(event.name) != '' && duration('1h').getHours() == 1 && dyn(size(object)) > 0",
    ] {
        sound.parse::<EventCondition>().unwrap();
    }
}

#[test]
fn a_field_of_null_is_missing() {
    assert_eq!(holds("object.a.b == 1", json!({"a": null})), Ok(false));
    assert_eq!(holds("object.a['b'] == 1", json!({"a": null})), Ok(false));
    assert_eq!("object.spec.n == 1".parse::<EventCondition>().unwrap().holds(&json!({"data": {}})), Ok(false));
}

#[test]
fn a_condition_reads_the_fields_that_it_selects_and_not_those_that_it_mentions() {
    for (text, reads_status) in [
        ("object.status.phase == 'Running'", true),
        ("has(object.status)", true),
        ("object.?status.hasValue()", true),
        ("object['status'].phase == 'Running'", true),
        ("object['sta' + 'tus'].phase == 'Running'", true),
        ("object.spec.taints.exists(taint, taint.key == object.status.phase)", true),
        ("object.metadata.labels['status'] == 'status'", false),
        ("object.?spec.hasValue() && object['spec'].status == 1", false),
    ] {
        assert_eq!(text.parse::<wakeline_settings::Condition>().unwrap().may_read("status"), reads_status, "{text}");
    }
}
