//! Seeded faults of every sort at once, and then a proof from the log. `FAULTS` and `SEED` say how many and which.

mod archive;
mod checker;
mod fleet;
mod plugins;
mod scripted;
mod storage;
mod writer;

use std::{sync::Arc, time::Duration};

use serde_json::json;
use wakeline_bus::current::KeyFilters;
use wakeline_lab::{ControlPlane, Folder, Logged, Nats, Receiver, Rig, apps, chart::Rendered, eventually, until};

use self::{
    archive::Archived,
    checker::Evidence,
    fleet::Fleet,
    plugins::Plugins,
    storage::{StorageFaults, damage_snapshot, save_snapshot},
    writer::Writer,
};
use crate::current_state;

/// The cleaner's default.
const GRACE: Duration = Duration::from_secs(30);
/// Small enough to fill quickly. The log's default bound is half of it, which a long run does not reach.
const STORAGE: i64 = 160 << 20;
/// No limit, budget or safety setting differs from its default.
const SETTINGS: &str = "
[bridge]
watch = [{ resource = 'cm', namespaces = ['NAMESPACE'] }]
watch_timeout = '10s'
[functions.node-labeller]
[functions.cascade-cleaner]
namespaces = ['NAMESPACE']
[functions.plugin-registrar]
[[functions.forwarder.routes]]
name = 'maps'
subjects = ['wakeline.k8s.lab.core.configmap.NAMESPACE.>']
url = 'RECEIVER'
[[functions.toleration-patcher.rules]]
name = 'all'
target = 'workload'
tolerations = [{ key = 'patched', operator = 'Exists' }]
";

/// One gap can span all the faults of a short run. These later changes are ones whose loss nothing would excuse.
async fn changes_flow_again(rig: &Rig) {
    let healed = jiff::Timestamp::now();
    until("the bridge publishes updates as they happen", async || {
        let gaps = rig.events("sys.lab.bridge.*.gap").await;
        let since = gaps.last().map_or(healed, |gap| gap.stored.max(healed)) + Duration::from_secs(1);
        let updates = rig.events("k8s.lab.core.configmap.*.*.updated").await;
        updates.iter().filter(|event| event.stored > since && !event.is_inferred()).count() >= 10
    })
    .await;
}

#[tokio::test]
async fn under_seeded_faults_nothing_is_lost_repeated_or_wrongly_deleted() {
    let number = |name: &str, usual: u64| std::env::var(name).map_or(usual, |text| text.parse().expect(name));
    let faults = number("FAULTS", 30);
    let seed = number("SEED", 1);
    let folder = Folder::default();
    let writes = json!({"level": "Metadata", "verbs": ["create", "update", "patch", "delete"]});
    let patches = json!({"level": "Request", "verbs": ["patch"]});
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [patches, writes]});
    let policy = folder.write("policy.json", policy.to_string());
    let audit_log = folder.join("audit.log");
    let flags =
        [format!("--audit-policy-file={}", policy.display()), format!("--audit-log-path={}", audit_log.display())];
    let nats = if number("LEAF_NODES", 0) == 0 {
        Nats::with_storage(3, STORAGE)
    } else {
        let nats = json!({"replicas": 3, "keepGlobalAccount": true, "jetstream": {"max_file_store": STORAGE}});
        Rendered::new(&[], json!({"nats": nats})).unwrap().start_nats(3)
    };
    let mut rig = Rig::with(Arc::new(ControlPlane::with_flags(&[&flags[0], &flags[1]])), nats).await;
    rig.plane.kubectl(&["apply", "-f", "-"], &rig.cli(&["crds"]).await);
    let receiver = Receiver::start().await;
    rig.configure(&(SETTINGS.replace("RECEIVER", &receiver.url()) + scripted::SETTINGS + &archive::settings(&rig)));
    scripted::prepare(&rig.api, &rig.namespace).await;
    rig.cli(&["init", "--wait", "1m"]).await;
    apps::deployment(&rig, "keeper", 0).await;
    apps::service(&rig, "shared", json!({"tier": "front"})).await;
    let mut extra_random = fastrand::Rng::with_seed(seed).fork();
    let mut plugins = Plugins::start(&rig, extra_random.fork()).await;
    let mut fleet = Fleet::start(&rig);
    for resource in ["configmaps", "nodes", "services", "deployments_apps", "serviceaccounts"] {
        rig.synced(resource).await;
    }
    rig.wait_for(plugins::NODES.len(), "sys.lab.plugin-agent.*.synced").await;

    let writer = Writer::start(&rig, seed);
    let mut random = fastrand::Rng::with_seed(seed);
    let mut storage = StorageFaults::default();
    let log = rig.nats.log().await;
    for number in 1..=faults {
        fleet.heal_what_is_due(&mut rig, false);
        // These take seconds each, so they come by turns, which even a short run gets through.
        match number % 60 {
            // The one at 11 is newer than the log that is left at 12.
            2 | 11 | 14 | 22 | 40 => save_snapshot(&log, &mut fleet).await,
            18 | 48 => damage_snapshot(&log, &mut fleet, &mut random).await,
            5 => storage.copy_log(&mut rig, &mut fleet).await,
            12 => storage.lose_tail(&mut rig, &mut fleet).await,
            20 => storage.reach_limit(&mut rig, &mut fleet, &mut random).await,
            26 => storage.fill_disk(&mut rig, &mut fleet, &mut random),
            _ => {}
        }
        fleet.harm(&mut rig, &writer, &mut random);
        // By turns too, so that even a short run harms both.
        match number % 4 {
            0 => fleet.harm_program(&mut rig, "archiver", &mut extra_random),
            2 => fleet.harm_program(&mut rig, "plugin-agent", &mut extra_random),
            _ => {}
        }
        tokio::join!(plugins.change_one(&rig), tokio::time::sleep(Duration::from_millis(random.u64(50..700))));
    }
    fleet.heal_what_is_due(&mut rig, true);
    changes_flow_again(&rig).await;
    let changes = writer.finish();
    let mut evidence = eventually("the log and the functions have caught up", async || {
        let scripted = scripted::check_end(&rig.api, &rig.namespace).await;
        let evidence = Evidence::gather(&rig, &audit_log, &receiver, changes.clone(), storage.lost.clone()).await;
        if let Err(undone) = scripted.and_then(|()| evidence.check_end()) {
            // Tells an event that still waits from one that was acknowledged without effect.
            let consumers = log.function_consumers("lab").await.unwrap_or_default();
            let lags = Vec::from_iter(consumers.iter().map(|consumer| (&consumer.info.name, consumer.lag())));
            return Err(format!("{undone}; the consumers' lags: {lags:?}"));
        }
        plugins.check_end(&evidence.events, &evidence.records).map(|()| evidence)
    })
    .await;
    let archived = Archived::gather(&rig, &evidence.events, &storage.lost).await;
    fleet.assert_running();
    current_state::assert_equals_the_whole_log(
        &log,
        &KeyFilters::new([format!("core.configmap.{}.*", rig.namespace)]),
        "at the end",
    )
    .await;
    assert_eq!(evidence.check_course(), Ok(()), "seed {seed}");
    assert_eq!(plugins.check_course(&evidence.events), Ok(()), "seed {seed}");
    assert_eq!(archived.check(), Ok(()), "seed {seed}");
    println!("seed {seed}: {:?}; {evidence}; {plugins}; {archived}", fleet.counts);
    drop(fleet);
    archive::assert_verifies(&rig).await;

    // The checkers can fail.
    plugins.assert_checks_can_fail(&evidence.events, &evidence.records);
    archived.assert_check_can_fail();
    let whole = evidence.events.clone();
    let at = evidence.a_proven_step().expect("gaps leave some step uncovered");
    let earlier = whole[..at].iter().rposition(|event| event["subject"] == whole[at]["subject"]).unwrap();
    let mut fails_after = |change: &dyn Fn(&mut Vec<Logged>)| {
        evidence.events = whole.clone();
        change(&mut evidence.events);
        evidence.check_course().unwrap_err()
    };
    assert!(fails_after(&|events| drop(events.remove(at))).contains("is not in the log"));
    assert!(fails_after(&|events| events.insert(at, whole[at].clone())).contains("more than once"));
    assert!(fails_after(&|events| events.swap(earlier, at)).contains("configmap"));
    assert!(fails_after(&|events| events.retain(|event| event.action() != "started")).contains("unannounced"));
}
