//! Finds the ends of a bucket's series, and the archive that holds a given time.

use std::{io::Cursor, ops::RangeInclusive, path::Path};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;

use super::{
    Bucket,
    manifest::Manifest,
    names::{self, Side},
};
use crate::archive::{Reader, Summary};

/// An archive is a few megabytes at most.
const ARCHIVES_AHEAD: usize = 4;

pub(crate) struct BucketSeries {
    pub bucket: Bucket,
    pub(super) first: u64,
    pub(super) last: u64,
    /// Of the last archive.
    pub summary: Summary,
    pub horizon: Option<Timestamp>,
    /// The newest. The archives after it are not indexed yet.
    pub(super) manifest: Option<Manifest>,
}

impl Bucket {
    pub(super) fn reader(&self, number: u64, file: Bytes) -> anyhow::Result<Reader> {
        Reader::new(Cursor::new(file), Path::new(&self.url_of(&names::archive(number))))
    }

    async fn open_archive(&self, number: u64) -> anyhow::Result<Reader> {
        self.reader(number, self.get(&names::archive(number), None).await?)
    }

    pub(super) fn archives(
        &self,
        numbers: RangeInclusive<u64>,
    ) -> impl Stream<Item = (u64, anyhow::Result<Bytes>)> + use<> {
        let bucket = self.clone();
        let read = move |number| {
            let bucket = bucket.clone();
            async move { (number, bucket.get(&names::archive(number), None).await) }
        };
        stream::iter(numbers).map(read).buffered(ARCHIVES_AHEAD)
    }
}

impl BucketSeries {
    /// For queries. `None` if the bucket has no archive.
    pub async fn open(bucket: &Bucket) -> anyhow::Result<Option<Self>> {
        Self::read(bucket.with_cache(), true).await
    }

    /// Without `needs_index`, a damaged manifest counts as none.
    pub(super) async fn read(bucket: Bucket, needs_index: bool) -> anyhow::Result<Option<Self>> {
        let newest = |name| names::number_at(&bucket, name, Side::Newest);
        let (archived, indexed) = tokio::try_join!(newest(names::archive), newest(names::manifest))?;
        let Some(last) = archived.max(indexed) else { return Ok(None) };
        let manifest = match indexed {
            Some(number) => match Manifest::read(&bucket, number).await {
                Err(error) if !needs_index && !error.is::<super::client::Unavailable>() => None,
                manifest => Some(manifest?),
            },
            None => None,
        };
        let summary = match manifest.as_ref().filter(|manifest| manifest.number == last) {
            Some(manifest) => manifest.summary.clone(),
            None => bucket.open_archive(last).await?.finish()?,
        };
        let (first, horizon) = match &manifest {
            Some(manifest) => (manifest.first, manifest.horizon),
            None => {
                let first = names::number_at(&bucket, names::archive, Side::Oldest).await?.unwrap_or(last);
                (first, bucket.open_archive(first).await?.summary.begin.period.horizon)
            }
        };
        Ok(Some(Self { bucket, first, last, summary, horizon, manifest }))
    }

    pub(super) fn first_unindexed(&self) -> u64 {
        self.manifest.as_ref().map_or(self.first, |manifest| manifest.number + 1)
    }

    /// The newest indexed archive that `is_before`, which must hold for all up to some archive.
    pub(super) async fn last_before(&self, is_before: impl Fn(&Summary) -> bool) -> anyhow::Result<Option<Manifest>> {
        if let Some(newest) = self.manifest.as_ref().filter(|newest| is_before(&newest.summary)) {
            return Ok(Some(newest.clone()));
        }
        let mut open = self.first..self.first_unindexed();
        let mut found = None;
        while !open.is_empty() {
            let manifest = Manifest::read(&self.bucket, open.start.midpoint(open.end)).await?;
            if is_before(&manifest.summary) {
                open.start = manifest.number + 1;
                found = Some(manifest);
            } else {
                open.end = manifest.number;
            }
        }
        Ok(found)
    }
}
