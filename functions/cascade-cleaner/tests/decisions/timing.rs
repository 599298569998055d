//! Only a recent deletion that asked for a cascade counts, and only for what was there before it.

use super::*;

#[test]
fn an_owner_created_again_cancels_and_only_its_latest_deletion_counts() {
    let (sandbox, web, _) = app();
    let first = sandbox.delete(&web);
    sandbox.put_unlogged(deployment("web", "relabelled"));
    assert_spared(&sandbox, &first, "created again");
    let second = sandbox.delete(&sandbox.put(deployment("web", "web")));
    assert!(sandbox.decide(&first).is_empty() && sandbox.decide(&second).requeue.is_some());
}

#[test]
fn a_deletion_over_an_hour_old_is_history() {
    let (sandbox, web, _) = app();
    let deletion = sandbox.delete(&web);
    sandbox.advance(3600);
    assert_spared(&sandbox, &deletion, "over an hour ago");
}

#[test]
fn a_dependent_created_or_edited_since_is_spared_but_a_status_is_no_edit() {
    let (sandbox, web, svc) = app();
    let deletion = sandbox.delete(&web);
    sandbox.put(service("new", "web"));
    sandbox.patch(&svc, json!({"metadata": {"labels": {"mine": "now"}}}));
    assert_spared(&sandbox, &deletion, "edited since");
    assert_spared(&sandbox, &deletion, "created or first seen since");

    let (sandbox, web, svc) = app();
    sandbox.delete(&web);
    sandbox.patch(&svc, json!({"status": {"healthy": 0}}));
    assert_eq!(deleted(&sandbox), ["svc"]);
}

#[test]
fn one_edit_since_counts_among_any_number_of_other_changes() {
    for (is_edited_since, expected) in [(false, vec!["svc"]), (true, vec![])] {
        let (sandbox, web, svc) = app();
        let label = |round: u32| drop(sandbox.patch(&svc, json!({"metadata": {"labels": {"n": round.to_string()}}})));
        (0..50).for_each(label);
        sandbox.delete(&web);
        if is_edited_since {
            label(50);
        }
        (0..50).for_each(|round| drop(sandbox.patch(&svc, json!({"status": {"round": round}}))));
        assert_eq!(deleted(&sandbox), expected);
    }
}

#[test]
fn a_first_dependent_is_awaited_for_the_grace_but_two_to_ten_seconds() {
    for (grace, awaited) in [("0s", 2), ("5s", 5), ("30s", 10)] {
        let sandbox = sandbox(json!({"grace": grace}));
        let deletion = sandbox.delete(&sandbox.put(deployment("web", "web")));
        sandbox.advance(awaited - 1);
        assert_eq!(sandbox.decide(&deletion).requeue, Some(deletion.time + SignedDuration::from_secs(awaited)));
        sandbox.advance(1);
        assert!(sandbox.decide(&deletion).is_empty(), "{grace}");
    }
}

#[test]
fn nothing_goes_while_the_log_lags_behind_a_dependent() {
    let (sandbox, web, _) = app();
    let deletion = sandbox.delete(&web);
    sandbox.put_unlogged(service("svc", "web"));
    assert!(deleted(&sandbox).is_empty() && sandbox.decide(&deletion).requeue.is_some());
}

#[test]
fn the_policy_is_read_from_the_deletion_or_from_what_led_to_it() {
    let ending = |finalizers: &[&str]| {
        json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z",
        "finalizers": finalizers}})
    };
    let cases: [(&[&[&str]], bool); 4] = [
        (&[&["orphan"]], false),
        (&[&["orphan", "x"], &["x"]], false),
        (&[&["foregroundDeletion"]], true),
        (&[&["x"]], true),
    ];
    for (steps, goes) in cases {
        let (sandbox, web, _) = app();
        steps.iter().for_each(|finalizers| drop(sandbox.patch(&web, ending(finalizers))));
        let deletion = sandbox.delete(&web);
        if goes {
            assert_eq!(deleted(&sandbox), ["svc"])
        } else {
            assert_spared(&sandbox, &deletion, "--cascade=orphan")
        }
    }
    // First seen when it was already going.
    let sandbox = sandbox(json!({}));
    sandbox.put(service("svc", "web"));
    let web = sandbox.put(with(
        with(deployment("web", "web"), "finalizers", json!(["x"])),
        "deletionTimestamp",
        "2026-01-01T00:00:00Z".into(),
    ));
    assert_spared(&sandbox, &sandbox.delete(&web), "`unknown_policy` is off");
}

#[test]
fn an_inferred_deletion_is_refused_unless_a_setting_says_to_go_on() {
    let (mut sandbox, web, _) = app();
    sandbox.advance(60);
    let deletion = sandbox.delete_inferred(&web);
    sandbox.put(service("found-in-the-same-catching-up", "web"));
    assert_spared(&sandbox, &deletion, "`unknown_policy` is off");
    sandbox.reconfigure::<CascadeCleaner>(json!({"namespaces": ["shop"], "unknown_policy": true}));
    assert_eq!(deleted(&sandbox), ["svc"]);
}

#[test]
fn a_dependent_that_the_log_lacks_goes_if_it_is_older_and_is_otherwise_explained() {
    let sandbox = sandbox(json!({}));
    let web = sandbox.put(deployment("web", "web"));
    sandbox.put_unlogged(service("older", "web"));
    let deletion = sandbox.delete(&web);
    sandbox.put_unlogged(service("younger", "web"));
    sandbox.advance(331);
    assert_eq!(deleted(&sandbox), ["older"]);
    assert_spared(&sandbox, &deletion, "the log lacks its latest state");
}
