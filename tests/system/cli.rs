//! `wakeline` and the start-up path that all programs share.

use std::net::TcpStream;

use serde_json::{Value, json};
use wakeline_lab::{Rig, free_port, http_get, until};

use crate::{BRIDGE, CONFIG_MAPS, WATCH_CONFIG_MAPS, refused};

#[tokio::test]
async fn init_repeats_safely_and_shrinks_or_prunes_only_when_told() {
    let rig = Rig::new(1).await;
    assert!(refused(&rig, &["status"]).await.contains("run `wakeline init`"));
    rig.configure("[functions.node-labeller]");
    assert_eq!(rig.cli(&["init"]).await.matches(": created").count(), 2);
    assert_eq!(rig.cli(&["init"]).await, "stream WAKELINE: unchanged\nconsumer lab_node-labeller: unchanged\n");
    assert_eq!(rig.events("sys.lab.node-labeller._.resync").await.len(), 1);

    rig.configure("[log]\nretention = '14d'");
    let grown = rig.cli(&["init"]).await;
    assert!(grown.contains("`log.retention` from 7days to 14days") && grown.contains("--prune deletes it"), "{grown}");
    assert_eq!(rig.lag("lab_node-labeller").await, 1);
    for smaller in ["retention = '1h'", "retention = '14d'\nmax_bytes = '1GB'"] {
        rig.configure(&format!("[log]\n{smaller}"));
        assert!(refused(&rig, &["init"]).await.contains("--shrink"));
    }
    for command in
        [&["init", "--shrink"][..], &["init", "--prune"], &["up", "--prune"], &["dead-letters", "dismiss", "--all"]]
    {
        let output = rig.try_cli(&[command, &["--dry-run"]].concat()).await;
        assert!(output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains("has no dry run"));
    }
    rig.configure("[log]\nretention = '14d'\n[functions.node-labeller]\ndry_run = true");
    assert!(!rig.cli(&["init", "--prune"]).await.contains("deleted"), "a dry run names its live consumer too");
    rig.configure("[log]\nretention = '14d'\nmax_bytes = '1GB'");
    assert!(rig.cli(&["init", "--shrink", "--prune"]).await.contains("deleted, with 1 pending event"));

    rig.configure("[log]\nretention = '1h'\nmanage = false");
    assert_eq!(rig.cli(&["init"]).await, "stream WAKELINE: unchanged\n");
    let config = rig.jetstream.get_stream("WAKELINE").await.unwrap().cached_info().config.clone();
    assert_eq!((config.max_age.as_secs(), config.max_bytes), (14 * 86_400, 1_000_000_000));
    rig.configure("[log]\nprefix = 'other'");
    assert!(refused(&rig, &["init"]).await.contains("does not hold the subjects other.>"));
}

#[tokio::test]
async fn tail_follows_one_object_with_its_changed_fields() {
    let rig = Rig::new(1).await;
    rig.configure(&format!("{WATCH_CONFIG_MAPS}[log]\nstream = 'OTHER'\nprefix = 'acme.events'"));
    let object = rig.config_map("a", "1").await;
    let bridge = rig.start(BRIDGE);
    bridge.says("watching configmaps").await;
    let tail = rig.spawn(rig.command("wakeline").args(["tail", "ConfigMap/a", "-n", &rig.namespace, "--since", "1m"]));
    rig.config_map("b", "").await;
    rig.api.patch(&object, json!({"data": {"value": "2"}})).await;
    tail.says(&format!("updated         configmap/a -n {}  data.value: \"1\" → \"2\"  (by lab)\n", rig.namespace))
        .await;
    assert_eq!(tail.output().lines().count(), 2);
    assert!(tail.terminate().await.success());

    let lines = rig.cli(&["tail", "--since", "1m", "--no-follow", "-o", "json"]).await;
    let first: Value = serde_json::from_str(lines.lines().next().unwrap()).unwrap();
    assert_eq!(
        (&first["type"], &first["sequence"]),
        (&json!("io.wakeline.k8s.listed"), &json!("00000000000000000001"))
    );
    assert!(refused(&rig, &["tail", "confgmaps"]).await.contains("did you mean `configmaps`?"));
    let status = rig.cli(&["status"]).await;
    assert!(status.contains("active on") && status.contains("configmaps  watching"), "{status}");
}

#[tokio::test]
async fn up_starts_a_local_nats_that_keeps_its_data_and_ends_with_it() {
    let rig = Rig::new(1).await;
    rig.configure(WATCH_CONFIG_MAPS);
    let wakeline = |arguments: &[&str]| {
        let mut command = rig.local_command();
        command.args(arguments);
        command
    };
    let url_file = rig.folder.join("wakeline/nats.url");
    let address = || std::fs::read_to_string(&url_file).unwrap().rsplit('@').next().unwrap().to_owned();
    rig.config_map("a", "").await;
    let up = rig.spawn(&mut wakeline(&["up"]));
    up.says("started a local nats-server").await;
    up.says("watching configmaps").await;
    let first = address();
    assert!(up.terminate().await.success());
    assert!(TcpStream::connect(first).is_err());

    let up = rig.spawn(&mut wakeline(&["up"]));
    up.says("watching configmaps").await;
    let shown = wakeline(&["tail", "cm", "--since", "1h", "--no-follow"]).output().unwrap().stdout;
    assert_eq!(String::from_utf8_lossy(&shown).matches("listed").count(), 1);
    drop(up);
    until("the server has gone too", async || TcpStream::connect(address()).is_err()).await;

    let missing = wakeline(&["up"]).env("PATH", "").env("XDG_CACHE_HOME", &*rig.folder).output().unwrap();
    assert!(String::from_utf8_lossy(&missing.stderr).contains("github.com/nats-io/nats-server"));
}

#[tokio::test]
async fn probes_and_metrics_follow_the_connection_and_logs_can_be_json() {
    let mut rig = Rig::new(1).await;
    let port = free_port();
    rig.configure(WATCH_CONFIG_MAPS);
    rig.config_map("a", "").await;
    rig.nats.stop().await;
    let bridge =
        rig.spawn(rig.command(BRIDGE).args(["--listen", &format!("127.0.0.1:{port}"), "--log-format", "json"]));
    let answers = async |path: &str, status: u16| {
        until(path, async || http_get(port, path).is_some_and(|found| found.0 == status)).await
    };
    answers("/healthz", 200).await;
    assert_eq!(http_get(port, "/readyz"), Some((503, "waiting for NATS\n".to_owned())));

    rig.nats.start_stopped();
    answers("/readyz", 200).await;
    assert_eq!(rig.events(CONFIG_MAPS).await.len(), 1);
    let metrics = http_get(port, "/metrics").unwrap().1;
    assert!(metrics.contains("wakeline_bridge_events_total{resource=\"configmaps\",action=\"listed\"} 1"), "{metrics}");
    assert!(metrics.contains("\nwakeline_bridge_active 1"), "{metrics}");
    rig.nats.stop().await;
    answers("/readyz", 503).await;
    assert!(
        bridge
            .output()
            .lines()
            .all(|line| serde_json::from_str::<Value>(line).is_ok_and(|line| line["message"].is_string()))
    );
    assert!(bridge.terminate().await.success());
}
