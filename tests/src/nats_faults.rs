//! Harm to NATS's storage: a lost end of the log, a reached limit, and a disk that takes no more.

use std::{fs, path::PathBuf, process::Command};

use async_nats::jetstream::{self, stream};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::{Folder, Nats, eventually, run};

const BALLAST: &str = "BALLAST";

/// The log's files on each server, as they were at one moment.
pub struct LogCopy {
    folder: Folder,
    originals: Vec<PathBuf>,
}

fn copy(from: &std::path::Path, to: &std::path::Path) {
    fs::remove_dir_all(to).ok();
    run(Command::new("cp").arg("-a").args([from, to])).expect("the files can be copied");
}

/// From now on the kernel fails each write of this process to a file, as it does on a full disk.
pub fn refuse_file_writes(process: u32) {
    let id = Pid::from_raw(process.try_into().expect("a process id"));
    prlimit(id, Resource::Fsize, Rlimit { current: Some(0), maximum: Some(0) }).expect("it is our own process");
}

impl Nats {
    /// All servers must be running.
    pub async fn copy_log(&self, jetstream: &jetstream::Context) -> LogCopy {
        self.copy_streams(jetstream, &[]).await
    }

    /// The same, with the files of these other streams. For a single server.
    pub async fn copy_streams(&self, jetstream: &jetstream::Context, others: &[&str]) -> LogCopy {
        let info = eventually("the log answers", async || jetstream.get_stream("WAKELINE").await).await;
        let group = info.cached_info().cluster.as_ref().and_then(|cluster| cluster.raft_group.as_ref());
        let parts = ["WAKELINE"].iter().chain(others).map(|stream| format!("$G/streams/{stream}/msgs"));
        let parts: Vec<String> = parts.chain(group.map(|group| format!("$SYS/_js_/{group}"))).collect();
        let stores = (0..self.count()).map(|index| self.store(index).join("jetstream"));
        let originals: Vec<PathBuf> = stores.flat_map(|store| parts.iter().map(move |part| store.join(part))).collect();
        let folder = Folder::default();
        let processes = || (0..self.count()).map(|index| self.process(index).expect("it is running"));
        processes().for_each(|process| process.freeze());
        for (index, original) in originals.iter().enumerate() {
            copy(original, &folder.join(index.to_string()));
        }
        processes().for_each(|process| process.thaw());
        LogCopy { folder, originals }
    }

    /// A power failure of all servers, before which only the log's files had not reached the disk since `kept`.
    pub fn lose_events_since(&mut self, kept: &LogCopy) {
        self.kill_all();
        for (index, original) in kept.originals.iter().enumerate() {
            copy(&kept.folder.join(index.to_string()), original);
        }
        self.start_stopped();
    }

    /// Another stream takes all the storage that is left. For a server made by [`Self::with_storage`].
    pub async fn fill(&self, jetstream: &jetstream::Context) {
        let config = stream::Config { name: BALLAST.into(), num_replicas: self.count(), ..Default::default() };
        eventually("the stream is made", async || jetstream.create_stream(config.clone()).await).await;
        eventually("NATS is full", async || -> Result<(), jetstream::context::PublishError> {
            loop {
                match async { jetstream.publish(BALLAST, vec![0; 1_000_000].into()).await?.await }.await {
                    Err(error) if format!("{error:?}").contains("insufficient resources") => return Ok(()),
                    stored => drop(stored?),
                }
            }
        })
        .await;
    }

    /// Undoes [`Self::fill`].
    pub async fn make_room(&self, jetstream: &jetstream::Context) {
        delete_stream(jetstream, BALLAST).await;
    }
}

pub(crate) async fn delete_stream(jetstream: &jetstream::Context, name: &str) {
    eventually("the stream is deleted", async || match jetstream.delete_stream(name).await {
        Err(error) if !error.to_string().contains("stream not found") => Err(error),
        _ => Ok(()),
    })
    .await;
}
