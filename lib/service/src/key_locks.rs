//! One holder at a time for each key, in the order of asking. Memory follows the keys that are wanted at once.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Mutex as Turn, OwnedMutexGuard};

#[derive(Default)]
pub struct KeyLocks(Mutex<HashMap<String, Arc<Turn<()>>>>);

impl KeyLocks {
    pub fn lock(&self, key: &str) -> impl Future<Output = OwnedMutexGuard<()>> {
        let mut turns = self.0.lock();
        // Before the map would grow, it drops the keys that nobody holds or awaits.
        if turns.len() == turns.capacity() {
            turns.retain(|_, turn| Arc::strong_count(turn) > 1);
        }
        turns.entry(key.to_owned()).or_default().clone().lock_owned()
    }
}
