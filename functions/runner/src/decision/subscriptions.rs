//! Which watched objects must be reconciled again when something that their decision read changes.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use wakeline_schemas::{Family, Topic, token};

/// A key is that of an object's topic, of a [list](wakeline_schemas::GroupKind::keys_in), or of a [`server_key`].
#[derive(Default)]
pub struct Subscriptions(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    readers: HashMap<String, HashSet<Arc<Topic>>>,
    keys: HashMap<Arc<Topic>, Vec<String>>,
}

pub fn server_key(id: &str) -> String {
    format!("server {}", token::escape(id))
}

impl Subscriptions {
    /// Call it before the read, so that a change in between is not missed.
    pub fn add(&self, reader: &Topic, key: &str) {
        let Entries { readers, keys } = &mut *self.0.lock();
        let reader = keys.get_key_value(reader).map_or_else(|| Arc::new(reader.clone()), |(known, _)| known.clone());
        if readers.entry(key.to_owned()).or_default().insert(reader.clone()) {
            keys.entry(reader).or_default().push(key.to_owned());
        }
    }

    /// Ends those that the reader's last decision did not need.
    pub fn keep_only(&self, reader: &Topic, needed: &HashSet<String>) {
        let Entries { readers, keys } = &mut *self.0.lock();
        let Some(own) = keys.get_mut(reader) else { return };
        for key in own.extract_if(.., |key| !needed.contains(key)) {
            if readers.get_mut(&key).is_some_and(|others| others.remove(reader) && others.is_empty()) {
                readers.remove(&key);
            }
        }
        if own.is_empty() {
            keys.remove(reader);
        }
    }

    pub fn readers_of(&self, changed: &Topic) -> Vec<Topic> {
        let keys = match (changed.family, &changed.key.split('.').collect::<Vec<_>>()[..]) {
            (Family::K8s, [group, kind, namespace, _]) => {
                vec![changed.key.clone(), format!("{group}.{kind}.{namespace}.*"), format!("{group}.{kind}.*.*")]
            }
            (Family::Openstack, [.., id]) => vec![format!("server {id}")],
            _ => Vec::new(),
        };
        let entries = self.0.lock();
        keys.iter().filter_map(|key| entries.readers.get(key)).flatten().map(|reader| Topic::clone(reader)).collect()
    }
}
