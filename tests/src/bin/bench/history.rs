//! Queries and the export, on a log of a million events.

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use async_nats::jetstream::consumer::pull::OrderedConfig;
use futures::StreamExt;
use jiff::Timestamp;
use wakeline_lab::{ControlPlane, Rig, memory_of, synthetic};

use crate::table::{MEGABYTE, ROUNDS, Table, median};

const SIZES: [u64; 2] = [100_000, 1_000_000];

/// Seconds, and the highest resident megabytes.
pub async fn measure(rig: &Rig, arguments: &[&str]) -> [f64; 2] {
    let start = Instant::now();
    let mut peak = 0;
    let mut child =
        rig.command("wakeline").args(arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("it runs");
    loop {
        peak = peak.max(memory_of(child.id(), "VmHWM").unwrap_or_default());
        match child.try_wait().expect("the child can be asked") {
            Some(status) => break assert!(status.success(), "{arguments:?} failed"),
            None => tokio::time::sleep(Duration::from_millis(5)).await,
        }
    }
    [start.elapsed().as_secs_f64(), peak as f64 / MEGABYTE]
}

/// Seconds for async-nats' own ordered consumer to receive so many messages, and do nothing with them.
pub async fn bare_read(rig: &Rig, filter: &str, count: u64) -> f64 {
    let start = Instant::now();
    let config = OrderedConfig { filter_subject: filter.to_owned(), ..Default::default() };
    let consumer = rig.jetstream.create_consumer_on_stream(config, "WAKELINE").await.expect("a consumer");
    assert_eq!(consumer.messages().await.expect("messages").take(count as usize).count().await as u64, count);
    start.elapsed().as_secs_f64()
}

/// Gives a namespace of 200 objects five more versions. Milliseconds for `at` to list it now, and at a past time.
async fn measure_at(rig: &Rig, first_version: u64) -> Vec<[f64; 2]> {
    synthetic::fill_with_versions(&rig.jetstream, "shop", 200, first_version..first_version + 5).await;
    let past = Timestamp::now().to_string();
    // A time within ten seconds of the log's end would be answered like `now`.
    tokio::time::sleep(Duration::from_secs(11)).await;
    let millis = async |time: &str| 1000.0 * measure(rig, &["at", time, "-n", "shop"]).await[0];
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push([millis("now").await, millis(&past).await]);
    }
    rounds
}

pub async fn run() {
    let mut rig = Rig::on(ControlPlane::start().into(), 1).await;
    rig.jetstream.set_timeout(Duration::from_secs(60));
    rig.cli(&["init"]).await;
    let export = async |name: &str| {
        let file = rig.folder.join(name);
        let figures = measure(&rig, &["export", &file.display().to_string()]).await;
        std::fs::remove_file(file).expect("it was written");
        figures
    };
    let mut speed = Table::default();
    let mut growth = Table::default();
    synthetic::fill(&rig.jetstream, 0..SIZES[0]).await;
    let small = [measure(&rig, &["events"]).await[1], export("a.jsonl").await[1]];
    let at_small = measure_at(&rig, 0).await;
    synthetic::fill(&rig.jetstream, SIZES[0]..SIZES[1]).await;
    for (large, small) in measure_at(&rig, 5).await.into_iter().zip(at_small) {
        growth.record("`at now` for one namespace, ms", [large[0], small[0]]);
        growth.record("`at` a past time for one namespace, ms", [large[1], small[1]]);
    }
    let rate = |seconds: f64| SIZES[1] as f64 / seconds / 1000.0;
    for _ in 0..ROUNDS {
        let bare = rate(bare_read(&rig, "", SIZES[1]).await);
        let plain = export("a.jsonl").await;
        let packed = export("a.zst").await;
        let events = measure(&rig, &["events"]).await;
        for (name, [seconds, _]) in [("`export`", plain), ("`export` with zstd", packed), ("`events`", events)] {
            speed.record(&format!("{name}, thousand events a second"), [rate(seconds), bare]);
        }
        growth.record("`events`, highest MB", [events[1], small[0]]);
        growth.record("`export`, highest MB", [plain[1], small[1]]);
        let mut times = Vec::new();
        for index in [7, 20_007, 50_007, 80_007, 99_007] {
            let ours = measure(&rig, &["history", &format!("cm/c-{index}"), "-n", "team-7"]).await[0];
            let filter = format!("k8s.lab.core.configmap.team-7.c-{index}.*");
            let count = rig.events(&filter).await.len() as u64;
            times.push([ours, bare_read(&rig, &format!("wakeline.{filter}"), count).await]);
        }
        speed.record(
            "`history` of one object, ms",
            [0, 1].map(|side| 1000.0 * median(times.iter().map(|pair| pair[side]))),
        );
    }
    speed.print(["Wakeline", "A bare consumer"]);
    growth.print(["A million events", "100,000"]);
}
