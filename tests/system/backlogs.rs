//! A long backlog is worked off beside the consumer, and no event of it is lost or forgotten for that.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use async_nats::jetstream::consumer::{DeliverPolicy, pull};
use futures::StreamExt;
use tokio_util::sync::CancellationToken;
use wakeline_bus::{
    consumers::{Verdict, deliver_unordered},
    log::Message,
};
use wakeline_lab::{Rig, eventually, until};

use crate::on_one_and_three_servers;

const CONSUMER: &str = "lab_node-labeller";
const EVENTS: u64 = 12_000;

on_one_and_three_servers!(each_event_of_a_backlog_is_handled_though_few_are_delivered);

/// Stores a backlog for the labeller's consumer, among other events. Gives the sequences that are its own.
async fn backlog(rig: &Rig) -> Vec<u64> {
    let store = async |number: u64| {
        let (kind, action) = [("node", "created"), ("pod", "created"), ("node", "updated")][number as usize % 3];
        let subject = format!("wakeline.k8s.lab.core.{kind}._.n{number}.{action}");
        let publish = async || rig.jetstream.publish(subject.clone(), "{}".into()).await?.await;
        let stored = eventually("the stream has a leader", publish).await;
        (kind == "node").then_some(stored.sequence)
    };
    let stored: Vec<_> = futures::stream::iter(0..EVENTS).map(store).buffered(200).collect().await;
    stored.into_iter().flatten().collect()
}

async fn rig(servers: usize) -> Rig {
    let mut rig = Rig::new(servers).await;
    rig.jetstream.set_timeout(Duration::from_secs(60));
    rig.configure("[functions.node-labeller]");
    rig.cli(&["init"]).await;
    rig
}

/// Delivers until the consumer has only so many events left, and gives how often each was handled.
async fn deliver(rig: &Rig, left: u64, verdict: impl Fn(u64) -> Verdict + Sync) -> HashMap<u64, u32> {
    let log = rig.nats.log().await;
    let ended = CancellationToken::new();
    let handled = Mutex::new(HashMap::new());
    let handle = |message: Message| {
        *handled.lock().unwrap().entry(message.sequence).or_default() += 1;
        std::future::ready(verdict(message.sequence))
    };
    let ending = async {
        until("the backlog is worked off", async || rig.lag(CONSUMER).await <= left).await;
        ended.cancel();
    };
    tokio::join!(deliver_unordered(&log, CONSUMER, &ended, handle), ending).0.unwrap();
    handled.into_inner().unwrap()
}

async fn each_event_of_a_backlog_is_handled_though_few_are_delivered(servers: usize) {
    let rig = rig(servers).await;
    let own = backlog(&rig).await;
    let handled = deliver(&rig, 0, |_| Verdict::Done).await;
    // The one more is the `resync` of a new function.
    assert_eq!(handled.len(), own.len() + 1);
    assert!(own.iter().all(|sequence| handled.contains_key(sequence)));
    if rig.jetstream.client().is_server_compatible(2, 14, 0) {
        let info = rig.jetstream.get_stream("WAKELINE").await.unwrap().consumer_info(CONSUMER).await.unwrap();
        // With none at all, the bridge would not trust the consumer's place after a loss.
        assert!((1..own.len() as u64).contains(&info.delivered.consumer_sequence), "{info:?}");
    }
}

#[tokio::test]
async fn an_event_that_must_wait_stays_with_the_consumer_wherever_it_is_in_a_backlog() {
    for place in [3, 4000] {
        let rig = rig(1).await;
        let own = backlog(&rig).await;
        let waits = own[place];
        let later = Verdict::Later(Duration::from_secs(3600));
        let handled = deliver(&rig, 1, |sequence| if sequence == waits { later } else { Verdict::Done }).await;
        assert!(own.iter().all(|sequence| handled.contains_key(sequence)), "{place}");
        let info = rig.jetstream.get_stream("WAKELINE").await.unwrap().consumer_info(CONSUMER).await.unwrap();
        assert_eq!((info.num_ack_pending, info.num_pending), (1, 0), "{place}");
        assert!(info.ack_floor.stream_sequence < waits, "{place}");
    }
}

#[tokio::test]
async fn a_consumer_of_format_1_takes_new_settings_and_gets_its_whole_backlog() {
    let rig = rig(1).await;
    let stream = rig.jetstream.get_stream("WAKELINE").await.unwrap();
    let made = stream.consumer_info(CONSUMER).await.unwrap().config;
    stream.delete_consumer(CONSUMER).await.unwrap();
    let config = pull::Config {
        durable_name: made.durable_name,
        filter_subjects: made.filter_subjects,
        metadata: made.metadata,
        deliver_policy: DeliverPolicy::New,
        ..Default::default()
    };
    stream.create_consumer(config).await.unwrap();
    let own = backlog(&rig).await;
    rig.configure("[functions.node-labeller]\n[[functions.node-labeller.rules]]\nname = 'a'\nselector = 'a=b'\nlabels = { c = 'd' }");
    rig.cli(&["init"]).await;
    let handled = deliver(&rig, 0, |_| Verdict::Done).await;
    assert_eq!(handled.len(), own.len() + 1);
}

#[tokio::test]
async fn a_replica_that_catches_up_counts_as_running_beside_a_dry_run() {
    let rig = rig(1).await;
    rig.cli(&["--dry-run", "init"]).await;
    rig.cli(&["init"]).await;
    let own = backlog(&rig).await;
    let log = rig.nats.log().await;
    // The dry run is ahead.
    let dry_run = format!("{CONSUMER}_dry-run");
    let ended = CancellationToken::new();
    let ending = async {
        rig.idle(&dry_run).await;
        ended.cancel();
    };
    tokio::join!(deliver_unordered(&log, &dry_run, &ended, |_| async { Verdict::Done }), ending).0.unwrap();

    let ended = CancellationToken::new();
    let reached = tokio::sync::Notify::new();
    let handle = |message: Message| {
        let (is_held, reached, ended) = (message.sequence >= own[1000], &reached, &ended);
        async move {
            if is_held {
                reached.notify_one();
                ended.cancelled().await;
            }
            Verdict::Done
        }
    };
    let registering = async {
        reached.notified().await;
        rig.cli(&["init"]).await;
        ended.cancel();
    };
    tokio::join!(deliver_unordered(&log, CONSUMER, &ended, handle), registering).0.unwrap();
    assert!(rig.events("sys.lab.node-labeller._.gap").await.is_empty());
}
