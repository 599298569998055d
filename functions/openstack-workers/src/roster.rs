//! Who stays, who goes, and how many are to come. Nothing here does I/O.

use std::{cmp::Reverse, collections::HashSet, time::Duration};

use wakeline_sdk::openstack::Complaint;

use crate::worker::{State, Worker};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Why {
    Failed(Complaint),
    NeverJoined,
    /// A creation was made twice, because its answer was lost.
    Duplicate,
    Outdated,
    Surplus,
}

#[derive(Debug, Default)]
pub struct Roster<'a> {
    pub staying: Vec<&'a Worker>,
    pub leaving: Vec<(&'a Worker, Why)>,
    /// How many to create now.
    pub vacancies: usize,
}

impl<'a> Roster<'a> {
    pub fn new(workers: &'a [Worker], wanted: usize, revision: &str, join_timeout: Duration) -> Self {
        // The best first. The order is the same from any replica, and a drain once begun keeps its worker last.
        let mut ranked: Vec<&Worker> = workers.iter().filter(|worker| worker.state != State::Deleting).collect();
        ranked.sort_by_key(|worker| {
            let has_failed = matches!(worker.state, State::Failed(_));
            (
                has_failed,
                !worker.has_joined(),
                worker.is_draining(),
                !worker.is_ready(),
                worker.serial,
                Reverse(worker.age),
                &worker.id,
            )
        });
        let (mut roster, mut names, mut outdated) = (Self::default(), HashSet::new(), Vec::new());
        for worker in ranked {
            let is_duplicate = !names.insert(&worker.name) && !worker.has_joined();
            let why = match worker.state {
                _ if is_duplicate => Why::Duplicate,
                State::Failed(complaint) => Why::Failed(complaint),
                _ if !worker.has_joined() && worker.awaited_for > join_timeout => Why::NeverJoined,
                _ if worker.revision != revision && worker.has_joined() => {
                    outdated.push(worker);
                    continue;
                }
                _ if worker.revision != revision => Why::Outdated,
                _ if roster.staying.len() >= wanted => Why::Surplus,
                _ => {
                    roster.staying.push(worker);
                    continue;
                }
            };
            roster.leaving.push((worker, why));
        }

        // A roll has room for one more than wanted, and an old worker goes only when a new one is ready in its place.
        let is_rolling = workers
            .iter()
            .any(|worker| worker.revision != revision && (worker.has_joined() || worker.state == State::Deleting));
        let going = workers.iter().filter(|worker| worker.state == State::Deleting).count();
        let room = (wanted + usize::from(is_rolling))
            .saturating_sub(roster.staying.len() + outdated.len() + if is_rolling { going } else { 0 });
        roster.vacancies = room.min(wanted - roster.staying.len());
        let needed = wanted - roster.staying.iter().filter(|worker| worker.is_ready()).count();
        let why = if outdated.len() > wanted { Why::Surplus } else { Why::Outdated };
        roster.leaving.extend(outdated.drain(needed.min(outdated.len())..).map(|worker| (worker, why)));
        roster.staying.extend(outdated);
        roster
    }
}

#[cfg(test)]
mod tests {
    use wakeline_sdk::prelude::*;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(900);

    fn node() -> Object {
        json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}).into()
    }

    fn worker(serial: u64, revision: &str, has_joined: bool) -> Worker {
        let (id, nodes) = (serial.to_string(), has_joined.then(node).into_iter().collect());
        let (revision, state) = (revision.to_owned(), State::Built);
        let (age, awaited_for) = (TIMEOUT * 9, Duration::ZERO);
        Worker { name: id.clone(), id, serial, revision, state, age, awaited_for, nodes, server: Value::Null }
    }

    fn leaving(workers: &[Worker], wanted: usize) -> Vec<(String, Why)> {
        Roster::new(workers, wanted, "new", TIMEOUT)
            .leaving
            .iter()
            .map(|(worker, why)| (worker.id.clone(), *why))
            .collect()
    }

    #[test]
    fn the_unjoined_go_first_and_then_the_newest() {
        let workers = [worker(1, "new", false), worker(2, "new", true), worker(3, "new", true)];
        assert_eq!(leaving(&workers, 3), []);
        assert_eq!(leaving(&workers, 1), [("3".into(), Why::Surplus), ("1".into(), Why::Surplus)]);
    }

    #[test]
    fn of_two_servers_with_one_name_the_joined_one_stays() {
        let workers = [Worker { id: "0".into(), ..worker(1, "new", false) }, worker(1, "new", true)];
        assert_eq!(leaving(&workers, 2), [("0".into(), Why::Duplicate)]);
        assert_eq!(Roster::new(&workers, 2, "new", TIMEOUT).vacancies, 1);
    }

    #[test]
    fn only_a_server_without_a_node_can_be_too_late() {
        let old = |worker| Worker { awaited_for: TIMEOUT * 2, ..worker };
        assert_eq!(
            leaving(&[old(worker(1, "new", true)), old(worker(2, "new", false))], 2),
            [("2".into(), Why::NeverJoined)]
        );
    }

    #[test]
    fn a_roll_with_failures_keeps_the_wanted_number_ready_and_has_one_extra_at_most() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let wanted = random.usize(1..6);
            let mut workers: Vec<Worker> = (0..wanted as u64).map(|serial| worker(serial, "old", true)).collect();
            for serial in 100..500 {
                let roster = Roster::new(&workers, wanted, "new", TIMEOUT);
                let (vacancies, gone) = (roster.vacancies, leaving(&workers, wanted));
                for worker in workers.iter_mut().filter(|worker| gone.iter().any(|(id, _)| *id == worker.id)) {
                    (worker.state, worker.nodes) = (State::Deleting, Vec::new());
                }
                workers.extend((0..vacancies as u64).map(|more| worker(serial * 10 + more, "new", false)));
                assert!(workers.iter().filter(|worker| worker.is_ready()).count() >= wanted, "seed {seed}");
                assert!(
                    workers.iter().filter(|worker| worker.state != State::Deleting).count() <= wanted + 1,
                    "seed {seed}"
                );

                workers.retain(|worker| worker.state != State::Deleting || random.bool());
                for worker in workers.iter_mut().filter(|worker| worker.state == State::Built && !worker.has_joined()) {
                    match random.u8(..4) {
                        0 => worker.state = State::Failed(Complaint::of("")),
                        1 => {}
                        _ => worker.nodes.push(node()),
                    }
                }
            }
            assert!(
                workers.len() == wanted && workers.iter().all(|worker| worker.revision == "new" && worker.is_ready()),
                "seed {seed}"
            );
        }
    }
}
