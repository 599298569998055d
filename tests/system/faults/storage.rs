//! Faults of NATS's storage: a lost end of the log, a reached limit, a full disk, and a damaged snapshot.

use std::time::Duration;

use wakeline_bus::log::Log;
use wakeline_lab::{LogCopy, Logged, Rig, refuse_file_writes};

use super::fleet::Fleet;
use crate::current_state::{MANIFEST, damage_pages};

#[derive(Default)]
pub struct StorageFaults {
    copy: Option<LogCopy>,
    /// Events that the log once had.
    pub lost: Vec<Logged>,
}

impl StorageFaults {
    /// What is stored from now on will be lost.
    pub async fn copy_log(&mut self, rig: &mut Rig, fleet: &mut Fleet) {
        fleet.heal_nats(rig);
        self.copy = Some(rig.nats.copy_log(&rig.jetstream).await);
    }

    /// Checkpoints and consumers stay as far as they had got.
    pub async fn lose_tail(&mut self, rig: &mut Rig, fleet: &mut Fleet) {
        fleet.heal_nats(rig);
        // No program may hear of an event that the checker has not read.
        let stalled = fleet.stall_nats();
        let before = rig.events(">").await;
        rig.nats.lose_events_since(&self.copy.take().expect("the copy comes first"));
        let kept = rig.events(">").await.last().map_or(0, |last| last.sequence);
        self.lost.extend(before.into_iter().filter(|event| event.sequence > kept));
        // Others take the lost sequence numbers before a bridge looks.
        for _ in 0..50 {
            let publish = async || rig.jetstream.publish("wakeline.other", "".into()).await?.await;
            wakeline_lab::eventually("NATS takes writes", publish).await;
        }
        fleet.reconnect(stalled);
        fleet.count("lose the log's tail");
    }

    pub async fn reach_limit(&self, rig: &mut Rig, fleet: &mut Fleet, random: &mut fastrand::Rng) {
        fleet.heal_nats(rig);
        rig.nats.fill(&rig.jetstream).await;
        tokio::time::sleep(Duration::from_millis(random.u64(1000..9000))).await;
        rig.nats.make_room(&rig.jetstream).await;
        fleet.count("reach the storage limit");
    }

    /// One server's. It is restarted later, as the remedy says.
    pub fn fill_disk(&self, rig: &mut Rig, fleet: &mut Fleet, random: &mut fastrand::Rng) {
        fleet.heal_nats(rig);
        let server = random.usize(..3);
        refuse_file_writes(rig.nats.process(server).expect("it was healed").id());
        fleet.restart_later(server, Duration::from_millis(random.u64(3000..12_000)));
        fleet.count("fill a disk");
    }
}

/// The bridge saves one only after thousands of events. NATS may be down, and then it is left half written.
pub async fn save_snapshot(log: &Log, fleet: &mut Fleet) {
    if let Ok(Ok(())) = tokio::time::timeout(Duration::from_secs(2), log.save_snapshot("lab")).await {
        fleet.count("save a snapshot");
    }
}

pub async fn damage_snapshot(log: &Log, fleet: &mut Fleet, random: &mut fastrand::Rng) {
    let damaged = match random.u8(..3) {
        0 => log.state_bucket().put(MANIFEST, &(), None).await.map(drop),
        sort => damage_pages(log, sort == 1).await,
    };
    if damaged.is_ok() {
        fleet.count("damage the snapshot");
    }
}
