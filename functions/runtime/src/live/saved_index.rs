//! Saves an index in the state bucket, so that a function which starts from zero reads only the objects that changed.
//!
//! It is a cache. An index's values come from the function's code, so only the very same program uses what it saved.

use std::{collections::HashMap, sync::LazyLock};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use wakeline_bus::{
    consumers::state_key,
    log::{Log, Mark, Result},
};
use wakeline_schemas::token;

/// Well within NATS's default limit for a message, also once it is quoted.
const PAGE_BYTES: usize = 256 << 10;

/// The digest of this program's file. Without one, no index is saved.
static PROGRAM: LazyLock<Option<String>> = LazyLock::new(|| {
    // Unlike `current_exe`, this is still the running program after its file has been replaced.
    let mut file = std::fs::File::open("/proc/self/exe").ok()?;
    let mut digest = Sha256::new();
    std::io::copy(&mut file, &mut digest).ok()?;
    Some(token::digest(digest.finalize()))
});

#[derive(Clone)]
pub struct SavedIndex {
    log: Log,
    prefix: String,
    filters: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    program: String,
    filters: Vec<String>,
    /// It covers each object whose last event is no later than this.
    mark: Mark,
    /// Of each page.
    digests: Vec<String>,
}

impl SavedIndex {
    pub fn new(log: &Log, consumer: &str, name: &str, filters: &[String]) -> Self {
        let prefix = state_key(consumer, &format!("index.{}", token::digest(name)));
        Self { log: log.clone(), prefix, filters: filters.to_vec() }
    }

    /// The sequence that it covers, and the values by each object's key. `None` unless it is whole and valid.
    pub async fn load(&self) -> Result<Option<(u64, HashMap<String, Vec<String>>)>> {
        let bucket = self.log.state_bucket();
        let Some(manifest) = bucket.peek::<Manifest>(&self.key("manifest")).await? else { return Ok(None) };
        let is_own = PROGRAM.as_ref() == Some(&manifest.program) && manifest.filters == self.filters;
        if !is_own || !self.log.holds(&manifest.mark, &self.log.state().await?).await? {
            return Ok(None);
        }
        let mut values = HashMap::new();
        for (number, digest) in manifest.digests.iter().enumerate() {
            let Some(page) = bucket.page(&self.key(number), digest).await? else { return Ok(None) };
            values.extend(page.lines().filter_map(|line| serde_json::from_str::<(String, Vec<String>)>(line).ok()));
        }
        Ok(Some((manifest.mark.sequence, values)))
    }

    /// Copies the entries at once, and gives the work of storing them.
    pub fn save<'a, E: Iterator<Item = (&'a str, &'a [String])>>(
        &self,
        mark: &Mark,
        entries: E,
    ) -> futures::future::BoxFuture<'static, ()> {
        let mut pages = Vec::<String>::new();
        for entry in entries {
            let line = format!("{}\n", serde_json::json!(entry));
            match pages.last_mut().filter(|page| page.len() + line.len() < PAGE_BYTES) {
                Some(page) => *page += &line,
                None => pages.push(line),
            }
        }
        let storing = self.clone().store(mark.clone(), pages);
        Box::pin(async {
            if let Err(error) = storing.await {
                tracing::debug!("could not save an index: {error}");
            }
        })
    }

    async fn store(self, mark: Mark, pages: Vec<String>) -> Result<()> {
        let fits = pages.iter().all(|page| page.len() < PAGE_BYTES);
        let Some(program) = PROGRAM.clone().filter(|_| fits) else { return Ok(()) };
        let bucket = self.log.state_bucket();
        let mut digests = Vec::new();
        for (number, page) in pages.into_iter().enumerate() {
            bucket.put(&self.key(number), &page, None).await?;
            digests.push(token::digest(page));
        }
        let manifest = Manifest { program, filters: self.filters.clone(), mark, digests };
        bucket.put(&self.key("manifest"), &manifest, None).await.map(drop)
    }

    fn key(&self, part: impl std::fmt::Display) -> String {
        format!("{}.{part}", self.prefix)
    }
}
