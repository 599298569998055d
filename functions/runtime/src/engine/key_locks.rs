//! One holder at a time for each key, in the order of asking. A key costs memory only while it is wanted.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Mutex as Turn, OwnedMutexGuard};

#[derive(Default)]
pub struct KeyLocks {
    wanted: Mutex<HashMap<String, Arc<Turn<()>>>>,
}

pub struct KeyGuard<'a> {
    locks: &'a KeyLocks,
    key: String,
    turn: Option<OwnedMutexGuard<()>>,
}

impl KeyLocks {
    pub async fn lock(&self, key: &str) -> KeyGuard<'_> {
        let turn = self.wanted.lock().entry(key.to_owned()).or_default().clone();
        KeyGuard { locks: self, key: key.to_owned(), turn: Some(turn.lock_owned().await) }
    }
}

impl Drop for KeyGuard<'_> {
    fn drop(&mut self) {
        let mut wanted = self.locks.wanted.lock();
        self.turn = None;
        if wanted.get(&self.key).is_some_and(|turn| Arc::strong_count(turn) == 1) {
            wanted.remove(&self.key);
        }
    }
}
