//! Reads, creates, lists and deletes the files under a bucket's URL. Each error names the file.

use std::{ops::Range, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use bytes::Bytes;
use hashlink::LruCache;
use object_store::{
    Error, GetOptions, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, aws::AmazonS3Builder,
    azure::MicrosoftAzureBuilder, gcp::GoogleCloudStorageBuilder, local::LocalFileSystem, path::Path,
    prefix::PrefixStore,
};
use parking_lot::Mutex;
use wakeline_schemas::escaping::{printable, shortened};
use wakeline_settings::BucketUrl;

use super::http::Http;

/// The scans of one query read many of the same small pieces.
const CACHED_PIECES: usize = 256;
const LARGEST_CACHED: usize = 128 << 10;

type Cache = LruCache<(String, Option<Range<u64>>), Bytes>;

/// Cheap to clone.
#[derive(Clone)]
pub struct Bucket {
    pub url: BucketUrl,
    store: Arc<dyn ObjectStore>,
    cache: Option<Arc<Mutex<Cache>>>,
}

/// The bucket does not answer or refuses, as opposed to one of its files being missing or damaged.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

/// What is directly in a folder.
#[derive(Default)]
pub(super) struct Listing {
    pub folders: Vec<String>,
    /// With their sizes.
    pub files: Vec<(String, u64)>,
}

impl Bucket {
    /// With the cloud's credentials from its usual variables. It sends no request yet.
    pub fn open(url: &BucketUrl) -> anyhow::Result<Self> {
        let retry = RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
        macro_rules! cloud {
            ($builder:ty) => {{
                let builder = <$builder>::from_env().with_url(url.as_str()).with_retry(retry);
                let store = builder.with_http_connector(Http::new()?).build();
                let store = store.map_err(|error| anyhow!("cannot use {url}: {}", cause(&error)))?;
                Arc::new(PrefixStore::new(store, Path::from_url_path(url.path())?))
            }};
        }
        let store: Arc<dyn ObjectStore> = match url.scheme() {
            "s3" => cloud!(AmazonS3Builder),
            "gs" => cloud!(GoogleCloudStorageBuilder),
            "az" => cloud!(MicrosoftAzureBuilder),
            _ => {
                let folder = url.to_file_path().ok().and_then(|folder| LocalFileSystem::new_with_prefix(folder).ok());
                let folder = folder.ok_or_else(|| Unavailable(format!("there is no folder {url}")))?;
                Arc::new(folder.with_fsync(true).with_automatic_cleanup(true))
            }
        };
        Ok(Self { url: url.clone(), store, cache: None })
    }

    /// Fails unless it can be listed.
    pub async fn check(&self) -> anyhow::Result<()> {
        self.list("").await.map(drop)
    }

    pub(super) fn with_cache(&self) -> Self {
        Self { cache: Some(Arc::new(LruCache::new(CACHED_PIECES).into())), ..self.clone() }
    }

    pub(super) fn url_of(&self, file: &str) -> String {
        format!("{}/{file}", self.url)
    }

    /// The error for a file that is not as it was written.
    pub(super) fn damaged(&self, file: &str, how: impl std::fmt::Display) -> anyhow::Error {
        let remedy = if file.starts_with(super::names::INDEX) {
            format!("Delete the folder {}, and the archiver builds it again", self.url_of(super::names::INDEX))
        } else {
            "Put it back from a backup, or from an earlier version in the bucket. Until then, settings without [archive] read \
             the log alone".to_owned()
        };
        anyhow!("{}: {how}. {remedy}", self.url_of(file))
    }

    fn unavailable(&self, verb: &str, file: &str, error: &Error) -> anyhow::Error {
        Unavailable(format!("cannot {verb} {}: {}", self.url_of(file), cause(error))).into()
    }

    /// `None` if there is no such file.
    pub(super) async fn find(&self, file: &str, range: Option<Range<u64>>) -> anyhow::Result<Option<Bytes>> {
        let key = (file.to_owned(), range.clone());
        if let Some(cached) = self.cache.as_ref().and_then(|cache| cache.lock().get(&key).cloned()) {
            return Ok(Some(cached));
        }
        let path = Path::parse(file)?;
        let reading =
            async { self.store.get_opts(&path, GetOptions::new().with_range(range.clone())).await?.bytes().await };
        let result = reading.await;
        tracing::debug!(bytes = result.as_ref().map_or(0, Bytes::len), "bucket request: get {file}");
        let bytes = match (result, range) {
            (Err(Error::NotFound { .. }), _) => return Ok(None),
            (Ok(bytes), Some(range)) if (bytes.len() as u64) < range.end - range.start => {
                return Err(self.damaged(file, "it is cut off"));
            }
            (Err(_), Some(range)) if self.store.head(&path).await.is_ok_and(|found| found.size < range.end) => {
                return Err(self.damaged(file, "it is cut off"));
            }
            (result, _) => result.map_err(|error| self.unavailable("read", file, &error))?,
        };
        if let Some(cache) = self.cache.as_ref().filter(|_| bytes.len() <= LARGEST_CACHED) {
            cache.lock().insert(key, bytes.clone());
        }
        Ok(Some(bytes))
    }

    pub(super) async fn get(&self, file: &str, range: Option<Range<u64>>) -> anyhow::Result<Bytes> {
        self.find(file, range).await?.ok_or_else(|| self.damaged(file, "it is missing"))
    }

    /// Gives false if the file exists with other content, and leaves that as it is.
    pub(super) async fn create(&self, file: &str, content: Bytes) -> anyhow::Result<bool> {
        let path = Path::parse(file).context("a file's name")?;
        match self.store.put_opts(&path, content.clone().into(), PutMode::Create.into()).await {
            Ok(_) => return Ok(true),
            Err(Error::AlreadyExists { .. }) => {}
            // A policy against overwrites refuses before the condition is looked at.
            Err(Error::PermissionDenied { .. }) if self.store.head(&path).await.is_ok() => {}
            Err(error) => return Err(self.unavailable("write", file, &error)),
        }
        // A request that is sent again after its answer was lost finds its own file.
        Ok(self.find(file, None).await? == Some(content))
    }

    /// By name.
    pub(super) async fn list(&self, folder: &str) -> anyhow::Result<Listing> {
        let found = self.store.list_with_delimiter(Some(&Path::parse(folder)?)).await;
        let found = found.map_err(|error| self.unavailable("list", folder, &error))?;
        let name = |path: &Path| path.filename().unwrap_or_default().to_owned();
        let mut listing = Listing {
            folders: found.common_prefixes.iter().map(name).collect(),
            files: found.objects.iter().map(|file| (name(&file.location), file.size)).collect(),
        };
        tracing::debug!("bucket request: list {folder}");
        listing.folders.sort();
        listing.files.sort();
        Ok(listing)
    }

    pub(super) async fn delete(&self, file: &str) -> anyhow::Result<()> {
        match self.store.delete(&Path::parse(file)?).await {
            Ok(()) | Err(Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.unavailable("delete", file, &error)),
        }
    }
}

/// Without the server's answer and any address, which can hold a session token or a signature.
fn cause(error: &Error) -> String {
    let text = error.to_string();
    let code =
        text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map(|(code, _)| format!(" ({code})"));
    let own = text.split(['<', '{']).next().unwrap_or_default();
    let last = own.rsplit(" - ").next().unwrap_or_default();
    let words: Vec<&str> = last.split_whitespace().map(|word| word.split('?').next().unwrap_or_default()).collect();
    let remedy = match error {
        Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => "; check the credentials and their rights",
        _ if text.contains(" 403 ") || text.contains(" 401 ") => "; check the credentials and their rights",
        _ if text.contains("169.254.") || text.contains("metadata.google") => {
            "; no credentials were found in the cloud's usual variables"
        }
        _ => "",
    };
    printable(&format!(
        "{}{}{remedy}",
        shortened(words.join(" ").trim_end_matches([':', ' ']), 300),
        code.unwrap_or_default()
    ))
}
