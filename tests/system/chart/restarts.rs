//! A change of the settings restarts only the Pods that it concerns.

use std::collections::BTreeMap;

use super::*;

#[test]
fn a_change_of_the_settings_restarts_only_what_it_concerns() {
    // The Job that runs `init` gets a new name each time, and a CronJob has no Pod to restart.
    let pods = |values: Value| {
        let mut pods = Rendered::new(&[EVERYTHING], values).unwrap().pods();
        pods.retain(|_, pod| pod["spec"]["restartPolicy"].is_null());
        pods
    };
    let changed = |before: &BTreeMap<String, Value>, after: Value| {
        Vec::from_iter(pods(after).into_iter().filter(|(name, pod)| before[name] != *pod).map(|(name, _)| name))
    };
    let before = pods(json!({}));
    let route = json!({"name": "renamed", "subjects": ["wakeline.k8s.>"], "url": "http://127.0.0.1:1/"});
    let renamed = json!({"functions": {"forwarder": {"routes": [route]}}});
    for (config, restarted) in [
        (renamed.clone(), &["w-forwarder"][..]),
        (json!({"functions": {"node-labeller": {"dry_run": true}}}), &["w-node-labeller"]),
        (json!({"functions": {"expiry": {"attempts": 2}}}), &["w-runner", "w-ui"]),
        (
            json!({"functions": {"openstack-workers": {"region": "b"}}}),
            &["w-bridge", "w-forwarder", "w-openstack-workers"],
        ),
        (json!({"bridge": {"cache": "8MiB"}}), &["w-bridge", "w-forwarder"]),
        (json!({"archive": {"every": "1m"}}), &["w-archiver", "w-ui"]),
    ] {
        assert_eq!(changed(&before, json!({"config": config})), restarted, "{config}");
    }
    let all_but_nats = Vec::from_iter(before.keys().filter(|name| *name != "w-nats").cloned());
    assert_eq!(changed(&before, json!({"config": {"log_level": "debug"}})), all_but_nats);

    // This image has no shell to reload the server with.
    let nats = json!({"image": "nats:2.15", "keepGlobalAccount": false});
    assert_eq!(
        changed(&pods(json!({"nats": nats})), json!({"nats": nats, "config": renamed})),
        ["w-forwarder", "w-nats"]
    );
}
