//! The bridge at sizes and rates that the lab's API server cannot give, from a server that plays them back.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_nats::{HeaderMap, jetstream::stream};
use futures::StreamExt;
use wakeline_lab::{ControlPlane, Playback, Process, Rig, eventually, memory_of, synthetic};

use crate::{
    cleaner, labeller,
    table::{MEGABYTE, ROUNDS, Table},
};

const STREAMED: u64 = 30_000;
const SIZES: [u64; 2] = [100_000, 10_000];
const DEAD: u64 = 1_000_000;

struct Stage {
    playback: Playback,
    rig: Rig,
}

pub async fn rate() {
    let plane = Arc::new(ControlPlane::start());
    let mut table = Table::default();
    for (servers, name) in [(1, "One server"), (3, "Three servers")] {
        for _ in 0..ROUNDS {
            let stage = Stage::new(&plane, servers, 0).await;
            let (_bridge, _) = stage.start().await;
            let before = stage.stored().await;
            let began = Instant::now();
            stage.playback.create(STREAMED);
            while stage.stored().await < before + STREAMED {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            let seconds = [began.elapsed().as_secs_f64(), stage.publish_bare().await];
            table.record(
                &format!("{name}, thousand events a second"),
                seconds.map(|time| STREAMED as f64 / time / 1000.0),
            );
        }
    }
    table.print(["Wakeline", "Bare publishes"]);
}

pub async fn size() {
    let plane = Arc::new(ControlPlane::start());
    let mut table = Table::default();
    for _ in 0..ROUNDS {
        let [large, small] = [steps(&plane, SIZES[0]).await, steps(&plane, SIZES[1]).await];
        for (index, name) in ["First sync, s", "Relist, s", "Restart, s", "Highest memory, MB"].iter().enumerate() {
            table.record(name, [large[index], small[index]]);
        }
    }
    table.print(["100,000 objects", "10,000"]);
}

pub async fn dead() {
    let plane = Arc::new(ControlPlane::start());
    let empty = Stage::new(&plane, 1, 0).await.rounds_with(0).await;
    let stage = Stage::new(&plane, 1, SIZES[0]).await;
    let without = stage.rounds_with(0).await;
    let with = stage.rounds_with(DEAD).await;
    let bridge = ["Restart, s", "Takeover after `kill -9`, s", "The bridge's highest memory, MB", "NATS's, MB"];
    let functions = ["The labeller, ms", "The cleaner, ms"];
    let mut tables = [Table::default(), Table::default()];
    for ((with, without), empty) in with.iter().zip(&without).zip(&empty) {
        bridge.iter().enumerate().for_each(|(at, name)| tables[0].record(name, [with[at], without[at]]));
        (bridge.len()..).zip(functions).for_each(|(at, name)| tables[1].record(name, [with[at], empty[at]]));
    }
    tables[0].print(["With a million dead objects", "Without"]);
    tables[1].print(["From a function's start to its first write", "In an empty cluster"]);
}

fn peak(process: &Process) -> f64 {
    memory_of(process.id(), "VmHWM").expect("it runs") as f64 / MEGABYTE
}

/// Seconds for a first sync, a relist and a restart, and the highest megabytes in all that.
async fn steps(plane: &Arc<ControlPlane>, objects: u64) -> [f64; 4] {
    let stage = Stage::new(plane, 1, objects).await;
    let (bridge, first) = stage.start().await;
    let relist = stage.until_watching(|| stage.playback.expire()).await.1;
    stage.until_snapshot_is_recent().await;
    let highest = peak(&bridge);
    assert!(bridge.terminate().await.success());
    let (bridge, restart) = stage.start().await;
    assert!((objects..objects + 10).contains(&stage.stored().await), "each object is stored once");
    [first, relist, restart, highest.max(peak(&bridge))]
}

impl Stage {
    async fn new(plane: &Arc<ControlPlane>, servers: usize, objects: u64) -> Self {
        let mut rig = Rig::on(plane.clone(), servers).await;
        rig.jetstream.set_timeout(Duration::from_secs(60));
        rig.configure("[bridge]\nwatch = ['configmaps']");
        Self { playback: Playback::start(&plane.kubeconfig(), objects).await, rig }
    }

    /// With the seconds until it watches.
    async fn start(&self) -> (Process, f64) {
        self.until_watching(|| self.rig.start_with("wakeline-bridge", &self.playback.kubeconfig())).await
    }

    async fn rounds_with(&self, dead: u64) -> Vec<[f64; 6]> {
        let rig = &self.rig;
        rig.configure(
            "[bridge]\nwatch = ['configmaps']\n[functions.node-labeller]\n[functions.cascade-cleaner]\ngrace = '1s'",
        );
        rig.cli(&["init"]).await;
        let (bridge, _) = self.start().await;
        synthetic::fill_with_deletions(&rig.jetstream, dead).await;
        // The cleaner is to start with no backlog.
        let log = rig.jetstream.get_stream("WAKELINE").await.expect("the log");
        log.delete_consumer(cleaner::CONSUMER).await.expect("the consumer exists");
        rig.cli(&["init"]).await;
        self.until_snapshot_is_recent().await;
        cleaner::first_deletion(rig).await;
        assert!(bridge.terminate().await.success());
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            rounds.push(self.restart_and_take_over().await);
        }
        rounds
    }

    async fn restart_and_take_over(&self) -> [f64; 6] {
        let (bridge, restart) = self.start().await;
        let memory = [peak(&bridge), peak(self.rig.nats.process(0).expect("it runs"))];
        let standby = self.rig.start_with("wakeline-bridge", &self.playback.kubeconfig());
        standby.says("standing by").await;
        let takeover = self.until_watching(|| drop(bridge)).await.1;
        let (first_write, function) = labeller::first_write(&self.rig, || self.rig.start(labeller::PROGRAM)).await;
        assert!(function.terminate().await.success());
        let first_deletion = cleaner::first_deletion(&self.rig).await;
        assert!(standby.terminate().await.success());
        [restart, takeover, memory[0], memory[1], first_write, first_deletion]
    }

    /// Until the bridge has no reason to save another.
    async fn until_snapshot_is_recent(&self) {
        let bucket = self.rig.jetstream.get_key_value("WAKELINE_state").await.expect("the bucket");
        loop {
            let manifest = bucket.get("checkpoint.lab._.snapshot.manifest").await.ok().flatten().unwrap_or_default();
            let manifest: serde_json::Value = serde_json::from_slice(&manifest).unwrap_or_default();
            let covered = manifest["mark"]["sequence"].as_u64().unwrap_or_default();
            if self.stored().await <= covered + 5000 {
                return;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn until_watching<T>(&self, cause: impl FnOnce() -> T) -> (T, f64) {
        let before = self.playback.watches();
        let began = Instant::now();
        let result = cause();
        while self.playback.watches() == before {
            assert!(began.elapsed() < Duration::from_secs(600), "the bridge never watched");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        (result, began.elapsed().as_secs_f64())
    }

    async fn stored(&self) -> u64 {
        // Three servers do not answer while they choose a leader.
        let ask =
            async || tokio::time::timeout(Duration::from_secs(1), self.rig.jetstream.get_stream("WAKELINE")).await;
        eventually("NATS answers", ask).await.expect("the log").cached_info().state.messages
    }

    /// Seconds to store the bridge's last message as often, under as many subjects and the same fence.
    async fn publish_bare(&self) -> f64 {
        let jetstream = &self.rig.jetstream;
        let log = self.rig.jetstream.get_stream("WAKELINE").await.expect("the log");
        let model = log.get_last_raw_message_by_subject("wakeline.k8s.>").await.expect("an event");
        let config = stream::Config {
            name: "BARE".into(),
            subjects: vec!["bareline.>".into()],
            // Two of the log's default bound would not fit.
            max_bytes: 1 << 30,
            ..log.cached_info().config.clone()
        };
        jetstream.create_stream(config).await.expect("a stream like it");
        let began = Instant::now();
        let stored = futures::stream::iter(0..STREAMED).for_each_concurrent(512, async |number| {
            let (topic, mut headers): (_, HeaderMap) =
                (format!("bareline.k8s.lab.core.configmap.played.c-{number}"), model.headers.clone());
            headers.insert("Nats-Expected-Last-Subject-Sequence", "0");
            headers.insert("Nats-Expected-Last-Subject-Sequence-Subject", format!("{topic}.*"));
            let sent = jetstream.publish_with_headers(format!("{topic}.created"), headers, model.payload.clone()).await;
            sent.expect("NATS is up").await.expect("the stream takes it");
        });
        stored.await;
        began.elapsed().as_secs_f64()
    }
}
