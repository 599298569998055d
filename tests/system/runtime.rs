//! Promises 3 to 6, with a function that does what each ConfigMap tells it to.

use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use wakeline_bus::log::Log;
use wakeline_lab::{Fault, Logged, Process, Proxy, Relay, Rig, eventually, unique, until};
use wakeline_runtime::Definition;
use wakeline_sdk::{Effect, prelude::*};
use wakeline_service::{Program, Readiness};
use wakeline_settings::Settings;

use crate::{BRIDGE, concurrently, summary};

const CONSUMER: &str = "lab_stamper";

/// Labels ConfigMaps with `stamp`.
#[derive(Deserialize, JsonSchema)]
struct Stamper {
    namespace: String,
    stamp: String,
    /// Whether it states rights, which lack `delete`.
    #[serde(default)]
    limited: bool,
}

impl Function for Stamper {
    const NAME: &str = "stamper";

    fn triggers(&self) -> Vec<Trigger> {
        vec![Trigger::on(GroupKind::new("", "ConfigMap")).within([&self.namespace])]
    }

    fn rights(&self) -> Vec<Right> {
        Vec::from_iter(self.limited.then(|| Right::to(&["get", "patch"], GroupKind::new("", "ConfigMap"))))
    }

    async fn decide(&self, event: &Event, view: &View) -> Result<Plan> {
        let object = view.current(event).await?.filter(|object| object.label("stamp") != Some(&self.stamp));
        let Some(object) = object else { return Ok(Plan::new()) };
        let stamp = Step::patch(&object, json!({"metadata": {"labels": {"stamp": self.stamp}}}), "It lacks the stamp.");
        let mut plan = Plan::new();
        match object.text("/data/value").unwrap_or_default() {
            "panic" => panic!("as it was told"),
            "refuse" => plan.refuse(&object, "It says no."),
            "budget" => plan.push(stamp.within(Budget { setting: "budget", rate: Rate::new(2, 3600) })),
            "no budget" => plan.push(stamp.within(Budget { setting: "none", rate: Rate::new(0, 3600) })),
            "secret" => plan.push(stamp.with_secret(json!({"metadata": {"labels": {"bad": "s3cret value"}}}))),
            "list" => plan.push(Step::patch(
                &object,
                json!({"metadata": {"finalizers": object["metadata"]["finalizers"]}}),
                "So.",
            )),
            "copy" => plan.push(Step::patch(&object, json!({"data": object["data"]}), "It is tidied.")),
            "live" => {
                let secret =
                    view.live_get(&GroupKind::new("", "Secret").named(object.namespace(), "s")).await?.unwrap();
                let real = view.live_get(&object.reference()).await?.unwrap();
                let both = format!("{} {}", secret["data"]["key"], real["data"]["hidden"]);
                let patch = json!({"metadata": {"labels": {"stamp": self.stamp}}, "data": {"both": both}});
                plan.push(Step::patch(&object, patch, format!("It needs {both}.")));
            }
            "keep" => {
                let kept = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": self.namespace, "name": "kept"}});
                if view.live_get(&Object::from(kept.clone()).reference()).await?.is_none() {
                    plan.push(Step::create(kept, "It is missing."));
                }
                plan.requeue_at(view.now() + std::time::Duration::from_secs(1));
            }
            "status" => plan.push(Step::patch_status(&object, json!({}), "It has no such subresource.")),
            "delete" => plan.push(Step::delete(&object, Propagation::Background, "It asks to go.")),
            time if time.parse().is_ok_and(|time: Timestamp| view.now() < time) => {
                plan.requeue_at(time.parse().unwrap())
            }
            _ => plan.push(stamp),
        }
        Ok(plan)
    }
}

/// A replica in this process, through the same `serve` as every function's program.
struct Replica {
    stop: CancellationToken,
    task: tokio::task::JoinHandle<()>,
}

impl Replica {
    async fn of<F: Function>(rig: &Rig, table: &str, kubeconfig: Option<std::path::PathBuf>) -> Self {
        let text = format!(
            "cluster = 'lab'\n[functions.{}]\nexternal = true\nnamespace = '{}'\n{table}",
            F::NAME,
            rig.namespace
        );
        let file = rig.folder.write(&format!("{}.toml", unique("replica")), text);
        let kubeconfig = kubeconfig.unwrap_or_else(|| rig.plane.kubeconfig()).display().to_string();
        let settings =
            Settings::load(Some(&file), [], [("nats.url", rig.nats.url()), ("kubernetes.kubeconfig", kubeconfig)])
                .unwrap();
        let function = Definition::of::<F>().load(settings.functions().unwrap().remove(0)).unwrap();
        let log = Log::connect(&settings, "test").await.unwrap();
        let stop = CancellationToken::new();
        let program = Program { settings: Arc::new(settings), stop: stop.clone(), readiness: Readiness::default() };
        Self {
            stop,
            task: tokio::spawn(async move { wakeline_runtime::serve(&program, &log, function).await.unwrap() }),
        }
    }

    async fn start(rig: &Rig, table: &str) -> Self {
        Self::of::<Stamper>(rig, table, None).await
    }

    async fn stop(self) {
        self.stop.cancel();
        self.task.await.unwrap();
    }
}

async fn bridged(servers: usize, settings: &str) -> (Rig, Process) {
    let rig = Rig::new(servers).await;
    rig.configure(&format!("[bridge]\nwatch = ['configmaps']\n{settings}"));
    let bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    (rig, bridge)
}

async fn stamped(rig: &Rig, object: &Object, stamp: &str) {
    rig.api.once("it is stamped", object, |object| object.label("stamp") == Some(stamp)).await;
}

async fn outcomes(rig: &Rig, name: &str) -> Vec<Logged> {
    rig.events(&format!("fn.lab.*.core.configmap.*.{name}.*")).await
}

/// As if it had been held up on its way until now.
async fn land_again(rig: &Rig, event: &Logged) {
    rig.jetstream.publish(event.subject.clone(), event.to_string().into()).await.unwrap().await.unwrap();
}

fn actions(events: &[Logged]) -> Vec<&str> {
    events.iter().map(Logged::action).collect()
}

crate::on_one_and_three_servers!(each_write_is_announced_first_and_two_replicas_make_it_once);

async fn each_write_is_announced_first_and_two_replicas_make_it_once(servers: usize) {
    let (rig, _bridge) = bridged(servers, "").await;
    let old = rig.config_map("old", "").await;
    let _replicas = [Replica::start(&rig, "stamp = 'a'").await, Replica::start(&rig, "stamp = 'a'").await];
    stamped(&rig, &old, "a").await;
    concurrently((0..30).map(async |n| rig.config_map(&format!("c-{n}"), "").await)).await;
    rig.wait_for(31, "fn.lab.stamper.*.*.*.*.applied").await;
    rig.wait_for(31, &format!("k8s.lab.core.configmap.{}.*.updated", rig.namespace)).await;
    rig.idle(CONSUMER).await;
    assert_eq!(rig.events("fn.lab.stamper.*.*.*.*.applied").await.len(), 31);

    let changes = rig.events(&format!("k8s.lab.core.configmap.{}.c-7.*", rig.namespace)).await;
    let said = outcomes(&rig, "c-7").await;
    assert_eq!((actions(&changes), actions(&said)), (vec!["created", "updated"], vec!["started", "applied"]));
    assert!(said[0].sequence < changes[1].sequence);
    assert_eq!((&said[1]["causationid"], &changes[1]["manager"]), (&changes[0]["id"], &json!("wakeline-stamper")));
    assert_eq!(
        said[1]["data"]["actions"],
        json!([{"verb": "patch", "patch": {"metadata": {"labels": {"stamp": "a"}}}}])
    );
}

/// Nothing in the log tells the two creations apart, as when the bridge is down.
#[tokio::test]
async fn an_object_that_is_created_twice_for_one_event_is_announced_twice() {
    let (rig, _bridge) = bridged(1, "").await;
    let _replica = Replica::start(&rig, "stamp = 'a'").await;
    rig.idle(CONSUMER).await;
    rig.config_map("keeper", "keep").await;
    let said = "fn.lab.stamper.core.secret.*.kept.*";
    rig.wait_for(2, said).await;
    rig.kubectl("ann", "delete secret/kept").unwrap();
    assert_eq!(actions(&rig.wait_for(4, said).await), ["started", "applied", "started", "applied"]);
}

#[tokio::test]
async fn a_deletion_decided_on_an_old_state_spares_what_has_changed_since() {
    let (rig, bridge) = bridged(1, "").await;
    Replica::start(&rig, "stamp = 'a'").await.stop_once_idle(&rig).await;
    let edited = rig.config_map("edited", "delete").await;
    let replaced = rig.config_map("replaced", "delete").await;
    let doomed = rig.config_map("doomed", "delete").await;
    rig.wait_for(3, &format!("k8s.lab.core.configmap.{}.>", rig.namespace)).await;
    bridge.terminate().await;
    rig.api.patch(&edited, json!({"data": {"value": ""}})).await;
    rig.api.delete(&replaced).await;
    rig.config_map("replaced", "").await;

    let _replica = Replica::start(&rig, "stamp = 'a'").await;
    stamped(&rig, &edited, "a").await;
    stamped(&rig, &replaced, "a").await;
    until("the other has gone", async || rig.api.get(&doomed).await.is_none()).await;
}

#[tokio::test]
async fn a_step_outside_the_functions_rights_is_refused_though_rbac_allows_it() {
    let (rig, _bridge) = bridged(1, "").await;
    let _replica = Replica::start(&rig, "stamp = 'a'\nlimited = true").await;
    let doomed = rig.config_map("doomed", "delete").await;
    stamped(&rig, &rig.config_map("other", "").await, "a").await;
    rig.wait_for(1, "fn.lab.stamper.*.*.*.doomed.refused").await;
    rig.idle(CONSUMER).await;
    let said = outcomes(&rig, "doomed").await;
    assert_eq!(actions(&said), ["refused"]);
    assert!(said[0].reason().contains("lack `delete` on ConfigMap named doomed"));
    assert!(rig.api.get(&doomed).await.is_some());
}

impl Replica {
    async fn stop_once_idle(self, rig: &Rig) {
        rig.wait_for(1, "sys.lab.stamper._.resync").await;
        rig.idle(CONSUMER).await;
        self.stop().await;
    }
}

#[tokio::test]
async fn a_panic_or_a_malformed_message_is_one_dead_letter_and_blocks_nothing() {
    let (rig, _bridge) = bridged(1, "").await;
    let _replica = Replica::start(&rig, "stamp = 'a'\nattempts = 2").await;
    rig.wait_for(1, "sys.lab.stamper._.resync").await;
    rig.idle(CONSUMER).await;
    let subject = format!("wakeline.k8s.lab.core.configmap.{}.junk.created", rig.namespace);
    let junk = rig.jetstream.publish(subject, "{".into()).await.unwrap().await.unwrap().sequence;
    let bad = rig.config_map("bad", "panic").await;
    stamped(&rig, &rig.config_map("good", "").await, "a").await;
    let letters = rig.wait_for(2, "fn.lab.stamper.*.*.*.*.failed").await;
    assert_eq!(letters[0].subject, format!("wakeline.fn.lab.stamper.wakeline.message._.{junk}.failed"));
    assert!(letters[1].name() == "bad" && letters[1].reason().contains("panicked"));
    rig.idle(CONSUMER).await;

    rig.api.patch(&bad, json!({"data": {"value": "refuse"}})).await;
    rig.wait_for(1, "fn.lab.stamper.core.configmap.*.bad.resolved").await;
    rig.cli(&["dead-letters", "dismiss", &letters[0].sequence.to_string()]).await;
    assert_eq!(rig.cli(&["dead-letters", "list"]).await, "No dead letters.\n");

    rig.api.patch(&bad, json!({"data": {"value": "panic"}})).await;
    rig.wait_for(3, "fn.lab.stamper.*.*.*.*.failed").await;
    land_again(&rig, &rig.events("fn.lab.stamper.core.configmap.*.bad.resolved").await[0]).await;
    assert!(rig.cli(&["dead-letters", "list"]).await.contains("configmap/bad"));
}

#[tokio::test]
async fn a_dead_letter_can_be_sent_again() {
    let (rig, _bridge) = bridged(1, "").await;
    let user = unique("function");
    let object = rig.config_map("a", "").await;
    let _replica =
        Replica::of::<Stamper>(&rig, "stamp = 'a'\nattempts = 2", Some(rig.plane.kubeconfig_as(&user))).await;
    rig.wait_for(1, "fn.lab.stamper.*.*.*.*.failed").await;
    rig.idle(CONSUMER).await;
    let listed = rig.cli(&["dead-letters", "list"]).await;
    assert!(listed.contains("configmap/a") && listed.contains("cannot patch resource"), "{listed}");

    rig.cli(&["dead-letters", "retry", "--all"]).await;
    rig.wait_for(2, "fn.lab.stamper.*.*.*.*.failed").await;
    assert_eq!(rig.cli(&["dead-letters", "list", "-o", "json"]).await.lines().count(), 1);

    rig.api.grant(&user, None, &["patch"], &["configmaps"]).await;
    rig.cli(&["dead-letters", "retry", "--function", "stamper"]).await;
    stamped(&rig, &object, "a").await;
    rig.wait_for(1, "fn.lab.stamper.*.*.*.*.resolved").await;
    assert_eq!(rig.cli(&["dead-letters", "list", "-o", "json"]).await, "");
}

#[tokio::test]
async fn outages_and_waits_make_no_dead_letters() {
    let (mut rig, _bridge) = bridged(1, "").await;
    let proxy = Proxy::start(&rig.plane.kubeconfig()).await;
    proxy.inject(|request| request.starts_with("PATCH").then_some(Fault::Status(503)));
    let _replica = Replica::of::<Stamper>(&rig, "stamp = 'a'\nattempts = 1", Some(proxy.kubeconfig())).await;
    let due = Timestamp::now() + SignedDuration::from_secs(8);
    let now = rig.config_map("now", "").await;
    let later = rig.config_map("later", &due.to_string()).await;
    until("it has tried thrice", async || proxy.requests().iter().filter(|r| r.starts_with("PATCH")).count() >= 3)
        .await;
    rig.nats.stop().await;
    proxy.heal();
    rig.nats.start_stopped();
    stamped(&rig, &now, "a").await;
    stamped(&rig, &later, "a").await;
    assert!(outcomes(&rig, "later").await[0]["time"].as_str().unwrap().parse::<Timestamp>().unwrap() >= due);
    assert!(rig.events("fn.lab.stamper.*.*.*.*.failed").await.is_empty());
}

#[tokio::test]
async fn a_list_with_a_redacted_value_is_not_written_back_and_a_lasting_404_is_a_failure() {
    let (rig, _bridge) = bridged(1, "redact = [{ paths = ['metadata.finalizers'] }]").await;
    let rest = json!({"metadata": {"finalizers": ["example.com/hidden"]}, "data": {"value": "list"}});
    rig.create("v1", "ConfigMap", "list", rest).await;
    rig.config_map("status", "status").await;
    let _replica = Replica::start(&rig, "stamp = 'a'\nattempts = 1").await;
    assert!(rig.wait_for(1, "fn.lab.stamper.*.*.*.status.failed").await[0].reason().contains("404"));
    assert!(
        rig.wait_for(1, "fn.lab.stamper.*.*.*.list.*").await[0]
            .reason()
            .contains("redacted value /metadata/finalizers/0")
    );
}

#[tokio::test]
async fn no_redacted_value_is_written_back_and_no_secret_of_a_live_read_is_published() {
    let (rig, _bridge) = bridged(1, "redact = [{ paths = ['data.hidden'] }]").await;
    rig.create("v1", "Secret", "s", json!({"data": {"key": "czNjcmV0LW9uZQ=="}})).await;
    let hiding = |value: &str| json!({"data": {"value": value, "hidden": "only-read-live"}});
    let blank = rig.create("v1", "ConfigMap", "blank", hiding("copy")).await;
    let partial = json!({"data": {"value": "copy", "url": "https://u:[redacted]@db"}});
    rig.create("v1", "ConfigMap", "partial", partial).await;
    let live = rig.create("v1", "ConfigMap", "live", hiding("live")).await;
    let _replica = Replica::start(&rig, "stamp = 'a'").await;
    for name in ["blank", "partial"] {
        let said = rig.wait_for(1, &format!("fn.lab.stamper.*.*.*.{name}.*")).await;
        assert!(said[0].action() == "refused" && said[0].reason().contains("redacted"), "{said:?}");
    }
    assert_eq!(rig.api.get(&blank).await, Some(blank));

    let applied = rig.wait_for(1, "fn.lab.stamper.*.*.*.live.applied").await;
    assert_eq!(rig.api.get(&live).await.unwrap()["data"]["both"], r#""czNjcmV0LW9uZQ==" "only-read-live""#);
    assert_eq!(applied[0].reason(), r#"It needs "[redacted]" "[redacted]"."#);
    assert_eq!(applied[0]["data"]["actions"][0]["patch"]["data"]["both"], r#""[redacted]" "[redacted]""#);
}

#[tokio::test]
async fn a_backlog_is_read_no_further_ahead_than_one_batch() {
    let (rig, _bridge) = bridged(1, "").await;
    let settings = Settings::load(None, [], [("nats.url", rig.nats.url())]).unwrap();
    let log = Log::connect(&settings, "test").await.unwrap();
    let config = async_nats::jetstream::consumer::pull::Config { durable_name: Some("c".into()), ..Default::default() };
    let mut consumer = rig.jetstream.create_consumer_on_stream(config, "WAKELINE").await.unwrap();
    concurrently((0..200).map(async |_| rig.jetstream.publish("wakeline.x", "".into()).await.unwrap().await.unwrap()))
        .await;
    let mut pull = wakeline_bus::log::Pull::new(&log, "c", wakeline_bus::log::Batches::Of(10)).await.unwrap();
    for _ in 0..50 {
        pull.next().await.unwrap().unwrap();
    }
    log.client().flush().await.unwrap();
    assert_eq!(consumer.info().await.unwrap().delivered.consumer_sequence, 50);
}

#[tokio::test]
async fn a_refusal_is_said_once() {
    let (rig, _bridge) = bridged(1, "").await;
    let object = rig.config_map("a", "refuse").await;
    let _replica = Replica::start(&rig, "stamp = 'a'").await;
    for round in 0..3 {
        rig.api.patch(&object, json!({"data": {"round": round.to_string()}})).await;
    }
    rig.wait_for(4, &format!("k8s.lab.core.configmap.{}.>", rig.namespace)).await;
    rig.wait_for(1, "fn.>").await;
    rig.idle(CONSUMER).await;
    assert_eq!(actions(&outcomes(&rig, "a").await), ["refused"]);
}

#[tokio::test]
async fn a_fight_is_stopped_and_reported() {
    let (rig, _bridge) = bridged(1, "").await;
    let object = rig.config_map("a", "").await;
    let _replica = Replica::start(&rig, "stamp = 'a'\nfight_limit = '3/h'").await;
    for _ in 0..3 {
        stamped(&rig, &object, "a").await;
        rig.api.patch(&object, json!({"metadata": {"labels": null}})).await;
    }
    let refused = rig.wait_for(1, "fn.lab.stamper.*.*.*.*.refused").await;
    assert!(refused[0].reason().contains("keeps undoing this write"), "{refused:?}");
    stamped(&rig, &rig.config_map("other", "").await, "a").await;
    assert_eq!(rig.api.get(&object).await.unwrap().label("stamp"), None);
}

#[tokio::test]
async fn replicas_share_one_budget_and_one_of_zero_allows_no_write() {
    let (rig, _bridge) = bridged(1, "").await;
    let _replicas = [Replica::start(&rig, "stamp = 'a'").await, Replica::start(&rig, "stamp = 'a'").await];
    concurrently((0..10).map(async |n| rig.config_map(&format!("c-{n}"), "budget").await)).await;
    assert!(
        rig.wait_for(8, "fn.lab.stamper.*.*.*.*.refused").await[0].reason().contains("`budget` (2 in 1h) is used up")
    );
    assert_eq!(rig.wait_for(2, "fn.lab.stamper.*.*.*.*.applied").await.len(), 2);
    assert!(rig.lag(CONSUMER).await > 0);

    let held = rig.config_map("held", "no budget").await;
    assert!(rig.wait_for(1, "fn.lab.stamper.*.*.*.held.refused").await[0].reason().contains("`none` (0 in 1h)"));
    assert_eq!(rig.api.get(&held).await.unwrap().label("stamp"), None);
}

#[tokio::test]
async fn secret_fields_reach_no_outcome_even_when_the_server_quotes_them() {
    let (rig, _bridge) = bridged(1, "").await;
    let _object = rig.config_map("a", "secret").await;
    let _replica = Replica::start(&rig, "stamp = 'a'\nattempts = 1").await;
    assert!(rig.wait_for(1, "fn.lab.stamper.*.*.*.*.failed").await[0].reason().contains("422"));
    assert!(!rig.nats.stores("s3cret"));
}

#[tokio::test]
async fn in_a_rolling_upgrade_the_new_rule_reaches_every_object_and_the_old_replica_stands_by() {
    let (rig, _bridge) = bridged(1, "").await;
    let objects = concurrently((0..20).map(async |n| rig.config_map(&format!("c-{n}"), "").await)).await;
    let old = Replica::start(&rig, "stamp = 'old'").await;
    concurrently(objects.iter().map(|object| stamped(&rig, object, "old"))).await;
    let new = Replica::start(&rig, "stamp = 'new'").await;
    concurrently(objects.iter().map(|object| stamped(&rig, object, "new"))).await;
    rig.idle(CONSUMER).await;
    new.stop().await;

    // Nor does an old replica that restarts take the settings back.
    old.stop().await;
    let _restarted = Replica::start(&rig, "stamp = 'old'").await;
    let late = rig.config_map("late", "").await;
    until("the event waits", async || rig.lag(CONSUMER).await > 0).await;
    let _new = Replica::start(&rig, "stamp = 'new'").await;
    stamped(&rig, &late, "new").await;
    rig.wait_for(1, "fn.lab.stamper.*.*.*.late.applied").await;
    assert_eq!(actions(&outcomes(&rig, "late").await), ["started", "applied"]);
}

#[tokio::test]
async fn a_function_that_is_rolled_back_works_again_without_init() {
    let (rig, _bridge) = bridged(1, "").await;
    let object = rig.config_map("a", "").await;
    for stamp in ["old", "new", "old"] {
        let replica = Replica::start(&rig, &format!("stamp = '{stamp}'")).await;
        stamped(&rig, &object, stamp).await;
        replica.stop_once_idle(&rig).await;
    }
}

#[tokio::test]
async fn a_write_or_a_resync_of_earlier_settings_that_comes_late_is_followed_by_a_sweep() {
    const RESYNCS: &str = "sys.lab.stamper._.resync";
    let (rig, _bridge) = bridged(1, "").await;
    let relay = Relay::to(rig.plane.port());
    let mut kubeconfig = rig.plane.kubeconfig_value();
    kubeconfig["clusters"][0]["cluster"]["server"] = format!("https://127.0.0.1:{}", relay.port).into();
    let _old =
        Replica::of::<Stamper>(&rig, "stamp = 'old'", Some(rig.folder.write("relayed", kubeconfig.to_string()))).await;
    stamped(&rig, &rig.config_map("first", "").await, "old").await;
    rig.idle(CONSUMER).await;
    relay.stall(true);
    let object = rig.config_map("held", "").await;
    rig.wait_for(1, "fn.lab.stamper.*.*.*.held.started").await;
    let _new = Replica::start(&rig, "stamp = 'new'").await;
    stamped(&rig, &object, "new").await;
    relay.stall(false);
    let resyncs = rig.wait_for(3, RESYNCS).await;
    assert!(resyncs[2].reason().contains("earlier settings"));

    land_again(&rig, &resyncs[0]).await;
    rig.idle(CONSUMER).await;
    stamped(&rig, &object, "new").await;
}

#[tokio::test]
async fn a_deletion_waits_for_the_first_sync() {
    let rig = Rig::new(1).await;
    let proxy = Proxy::start(&wakeline_lab::ControlPlane::shared().kubeconfig()).await;
    rig.configure(
        "[bridge]\nwatch = []\n[functions.cascade-cleaner]\nnamespaces = ['NAMESPACE']\ngrace = '0s'\ndry_run = true",
    );
    rig.cli(&["init"]).await;
    proxy.inject(|request| request.contains("/services?").then_some(Fault::Silence));
    let _running = [rig.start_with(BRIDGE, &proxy.kubeconfig()), rig.start("wakeline-cascade-cleaner")];
    rig.synced("deployments_apps").await;
    rig.api.delete(&wakeline_lab::apps::deployment(&rig, "web", 0).await).await;
    rig.wait_for(1, &format!("k8s.lab.apps.deployment.{}.web.deleted", rig.namespace)).await;
    // Longer than the cleaner waits for a dependent to reach the log.
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    let stream = rig.jetstream.get_stream("WAKELINE").await.unwrap();
    let done = stream.consumer_info("lab_cascade-cleaner_dry-run").await.unwrap().ack_floor.stream_sequence;
    assert!(done < rig.events(&format!("k8s.lab.apps.deployment.{}.web.deleted", rig.namespace)).await[0].sequence);
}

#[tokio::test]
async fn a_dry_run_needs_no_rights_and_leaves_nothing_for_a_live_run() {
    let (rig, _bridge) = bridged(1, "").await;
    let object = rig.config_map("a", "").await;
    let _bad = rig.config_map("bad", "panic").await;
    let no_rights = Some(rig.plane.kubeconfig_as(&unique("nobody")));
    let _dry = Replica::of::<Stamper>(&rig, "stamp = 'a'\ndry_run = true\nattempts = 1", no_rights).await;
    rig.wait_for(2, "fn.>").await;
    rig.idle("lab_stamper_dry-run").await;
    assert_eq!(crate::sorted(summary(&rig.events("fn.>").await)), ["planned a", "refused bad"]);
    assert_eq!(rig.api.get(&object).await, Some(object));
    assert!(rig.events("sys.lab.stamper.>").await.is_empty());
    assert!(rig.jetstream.get_stream("WAKELINE").await.unwrap().consumer_info(CONSUMER).await.is_err());
}

#[tokio::test]
async fn a_function_that_the_log_has_overtaken_says_gap_and_sweeps() {
    let (rig, _bridge) = bridged(1, "[log]\nretention = '6s'").await;
    Replica::start(&rig, "stamp = 'a'").await.stop_once_idle(&rig).await;
    let object = rig.config_map("missed", "").await;
    let created = format!("k8s.lab.core.configmap.{}.missed.created", rig.namespace);
    rig.wait_for(1, &created).await;
    until("its event has expired", async || rig.events(&created).await.is_empty()).await;
    let _replica = Replica::start(&rig, "stamp = 'a'").await;
    rig.wait_for(1, "sys.lab.stamper._.gap").await;
    stamped(&rig, &object, "a").await;

    // One that keeps up says nothing, though the log moves on past its last event.
    let gap = rig.events("sys.lab.stamper._.gap").await.remove(0);
    eventually("the gap has expired", async || match rig.events("sys.lab.stamper._.gap").await.as_slice() {
        [] => Ok(()),
        [.., last] => {
            assert_eq!(last.sequence, gap.sequence);
            Err("it is still there")
        }
    })
    .await;
}

#[tokio::test]
async fn a_deleted_consumer_is_made_anew() {
    let (rig, _bridge) = bridged(1, "").await;
    let _replica = Replica::start(&rig, "stamp = 'a'").await;
    stamped(&rig, &rig.config_map("before", "").await, "a").await;
    rig.jetstream.delete_consumer_from_stream(CONSUMER, "WAKELINE").await.unwrap();
    stamped(&rig, &rig.config_map("after", "").await, "a").await;
}

/// How many bookings are in progress, and the most that ever were.
static BOOKING: Mutex<(u32, u32)> = Mutex::new((0, 0));

/// Books each ConfigMap in a system that has no preconditions, and only then stamps it.
#[derive(Deserialize, JsonSchema)]
struct Booker {
    namespace: String,
}

#[derive(Serialize, Deserialize)]
struct Booking {
    is_slow: bool,
}

impl Effect for Booking {
    fn describe(&self) -> (String, Value) {
        ("book".to_owned(), json!({"seats": 1}))
    }
}

/// Each slow booking takes one of these permits.
static SLOW_BOOKINGS: Semaphore = Semaphore::const_new(0);

impl Function for Booker {
    const NAME: &str = "booker";
    const EXCLUSIVE: bool = true;

    fn triggers(&self) -> Vec<Trigger> {
        vec![Trigger::on(GroupKind::new("", "ConfigMap")).within([&self.namespace])]
    }

    fn key(&self, _: &Event) -> String {
        "the one system".to_owned()
    }

    async fn decide(&self, event: &Event, view: &View) -> Result<Plan> {
        let mut plan = Plan { in_order: true, ..Plan::new() };
        if let Some(object) = view.current(event).await?.filter(|object| object.label("stamp").is_none()) {
            let booking = Booking { is_slow: object.text("/data/value") == Some("slow") };
            plan.push(Step::external(&object, booking, "It is not booked."));
            plan.push(Step::patch(&object, json!({"metadata": {"labels": {"stamp": "booked"}}}), "It is booked."));
        }
        Ok(plan)
    }

    async fn apply_effect(&self, step: &Step) -> Result<(), wakeline_sdk::WriteError> {
        if step.effect::<Booking>()?.is_slow {
            SLOW_BOOKINGS.acquire().await.unwrap().forget();
            return Ok(());
        }
        BOOKING.lock().map(|mut count| *count = (count.0 + 1, count.1.max(count.0 + 1))).unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        BOOKING.lock().unwrap().0 -= 1;
        Ok(())
    }
}

#[tokio::test]
async fn an_exclusive_key_has_one_holder_across_replicas() {
    let (rig, _bridge) = bridged(1, "").await;
    let _replicas = [Replica::of::<Booker>(&rig, "", None).await, Replica::of::<Booker>(&rig, "", None).await];
    rig.wait_for(1, "sys.lab.booker._.resync").await;
    rig.idle("lab_booker").await;
    concurrently((0..10).map(async |n| stamped(&rig, &rig.config_map(&format!("c-{n}"), "").await, "booked").await))
        .await;
    assert_eq!(BOOKING.lock().unwrap().1, 1);
    assert_eq!(
        outcomes(&rig, "c-3").await[0]["data"]["actions"],
        json!([{"verb": "external", "name": "book", "details": {"seats": 1}}])
    );
}

#[tokio::test]
async fn a_plan_is_dropped_once_its_lease_has_lapsed_though_nobody_else_holds_it() {
    let (rig, _bridge) = bridged(1, "").await;
    let _replica = Replica::of::<Booker>(&rig, "", None).await;
    rig.wait_for(1, "sys.lab.booker._.resync").await;
    rig.idle("lab_booker").await;
    let object = rig.config_map("slow", "slow").await;
    rig.wait_for(1, "fn.lab.booker.*.*.*.slow.started").await;
    let leases = rig.jetstream.get_stream("KV_WAKELINE_leases").await.unwrap();
    let key = "$KV.WAKELINE_leases.work.>";
    leases.purge().filter(key).await.unwrap();
    let renewal = async || leases.get_last_raw_message_by_subject(key).await.map(|message| message.sequence).ok();
    let first = eventually("it has the lease again", async || renewal().await.ok_or(())).await;
    until("it knows that", async || renewal().await > Some(first)).await;
    SLOW_BOOKINGS.add_permits(2);
    stamped(&rig, &object, "booked").await;
    assert_eq!(SLOW_BOOKINGS.available_permits(), 0, "it decided again, and so booked again");
}
