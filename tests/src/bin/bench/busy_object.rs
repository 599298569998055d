//! The memory of `history` and `restore`, for one object of 5 KB that is updated all the time.

use wakeline_lab::{ControlPlane, Rig, synthetic};

use crate::{
    history::measure,
    table::{ROUNDS, Table},
};

const UPDATES: [u64; 3] = [500, 5000, 50_000];

pub async fn run() {
    let rig = Rig::on(ControlPlane::start().into(), 1).await;
    rig.cli(&["init"]).await;
    synthetic::fill(&rig.jetstream, 0..1).await;
    for updates in UPDATES {
        synthetic::fill_with_versions(&rig.jetstream, &format!("n-{updates}"), 1, 0..updates + 1).await;
    }
    let mut memory = Table::default();
    for _ in 0..ROUNDS {
        for command in ["history", "restore"] {
            let peak = async |updates: u64| measure(&rig, &[command, "cm/c-0", "-n", &format!("n-{updates}")]).await[1];
            let least = peak(UPDATES[0]).await;
            for updates in &UPDATES[1..] {
                memory
                    .record(&format!("`{command}` with {updates} updates, highest MB"), [peak(*updates).await, least]);
            }
        }
    }
    memory.print(["So many updates", "500"]);
}
