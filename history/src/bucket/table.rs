//! Sorted tables of text rows. They are written and merged in flat memory, and a lookup reads only a few pages.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use wakeline_schemas::token;

use super::{
    Bucket,
    blocks::{BlockWriter, read_block},
};

const PAGE_BYTES: usize = 64 << 10;
const PART_BYTES: usize = 1 << 20;
pub const ALTERED: &str = "it was altered";

/// A row is `<key>\t<value>\n`. Pages of rows are blocks, in files that are named by their content.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    pub parts: Vec<String>,
    /// Where the last part has the list of [`Page`]s.
    directory: Range<u64>,
    /// Of its rows.
    pub bytes: u64,
}

/// Its first key, its part, and its place there.
#[derive(Serialize, Deserialize)]
struct Page(String, usize, u64, u64);

/// Reads rows in the order of their keys.
#[derive(Default)]
pub struct Rows {
    bucket: Option<Bucket>,
    prefix: String,
    unread: VecDeque<(String, Range<u64>)>,
    file: String,
    blocks: Bytes,
    page: String,
    /// In `page`: where the current row begins, its tab, and its end.
    row: Option<[usize; 3]>,
}

impl Table {
    /// The rows whose key begins with `prefix`.
    pub async fn rows(&self, bucket: &Bucket, prefix: &str) -> anyhow::Result<Rows> {
        let last = self.parts.last().map_or("", String::as_str);
        let directory = read_block(&bucket.get(last, Some(self.directory.clone())).await?, 0);
        let pages: Option<Vec<Page>> = directory.and_then(|(_, text)| serde_json::from_slice(&text).ok());
        let pages = pages.ok_or_else(|| bucket.damaged(last, ALTERED))?;
        let first = pages.partition_point(|Page(key, ..)| **key <= *prefix).saturating_sub(1);
        let end = pages.partition_point(|Page(key, ..)| **key < *prefix || key.starts_with(prefix));
        let mut unread = VecDeque::new();
        for run in pages[first..end].chunk_by(|a, b| a.1 == b.1) {
            let part = self.parts.get(run[0].1).ok_or_else(|| bucket.damaged(last, ALTERED))?;
            unread.push_back((part.clone(), run[0].2..run[run.len() - 1].3));
        }
        let mut rows = Rows { bucket: Some(bucket.clone()), prefix: prefix.to_owned(), unread, ..Rows::default() };
        rows.advance().await?;
        Ok(rows)
    }

    /// Writes the rows of all `inputs` to parts whose names begin with `stem`. `combine` gets the values of one key in
    /// the order of the inputs, and writes the new value. A row for which it writes nothing is left out.
    pub async fn merge(
        bucket: &Bucket,
        stem: &str,
        mut inputs: Vec<Rows>,
        combine: impl Fn(&mut dyn Iterator<Item = &str>, &mut String),
    ) -> anyhow::Result<Self> {
        let mut writer =
            TableWriter { bucket, stem, blocks: BlockWriter::new()?, pages: Vec::new(), parts: Vec::new(), bytes: 0 };
        let (mut page, mut key, mut value) = (String::new(), String::new(), String::new());
        while let Some(least) = inputs.iter().filter_map(|input| Some(input.row()?.0)).min() {
            least.clone_into(&mut key);
            value.clear();
            combine(&mut inputs.iter().filter_map(Rows::row).filter(|row| row.0 == key).map(|row| row.1), &mut value);
            if !value.is_empty() {
                page.extend([&key, "\t", &value, "\n"]);
            }
            if page.len() >= PAGE_BYTES {
                writer.add_page(&mut page).await?;
            }
            for input in &mut inputs {
                if input.row().is_some_and(|row| row.0 == key) {
                    input.advance().await?;
                }
            }
        }
        writer.add_page(&mut page).await?;
        let directory = writer.blocks.write_block(format!("{}\n", serde_json::to_string(&writer.pages)?).as_bytes())?;
        writer.end_part().await?;
        Ok(Self { parts: writer.parts, directory, bytes: writer.bytes })
    }
}

impl Rows {
    pub fn of(rows: &BTreeMap<String, String>) -> Self {
        let mut rows =
            Self { page: rows.iter().flat_map(|(key, value)| [key, "\t", value, "\n"]).collect(), ..Self::default() };
        rows.row = rows.row_at(0);
        rows
    }

    /// The current row's key and value. `None` at the end.
    #[inline]
    pub fn row(&self) -> Option<(&str, &str)> {
        self.row.map(|[start, tab, end]| (&self.page[start..tab], &self.page[tab + 1..end]))
    }

    fn row_at(&self, start: usize) -> Option<[usize; 3]> {
        let find = |byte, from: usize| Some(from + memchr::memchr(byte, &self.page.as_bytes()[from..])?);
        let tab = find(b'\t', start)?;
        Some([start, tab, find(b'\n', tab)?])
    }

    pub async fn advance(&mut self) -> anyhow::Result<()> {
        loop {
            self.row = self.row_at(self.row.map_or(0, |[.., end]| end + 1));
            let done = match self.row() {
                Some((key, _)) => key.starts_with(&self.prefix),
                None => !self.read_page().await?,
            };
            if done {
                return Ok(());
            }
        }
    }

    async fn read_page(&mut self) -> anyhow::Result<bool> {
        self.page.clear();
        let Some(bucket) = &self.bucket else { return Ok(false) };
        if self.blocks.is_empty() {
            let Some((file, range)) = self.unread.pop_front() else { return Ok(false) };
            self.blocks = bucket.get(&file, Some(range)).await?;
            self.file = file;
        }
        let page = read_block(&self.blocks, 0).and_then(|(place, text)| Some((place, String::from_utf8(text).ok()?)));
        let (place, page) = page.ok_or_else(|| bucket.damaged(&self.file, ALTERED))?;
        self.blocks = self.blocks.slice(place.end..);
        self.page = page;
        Ok(true)
    }

    pub async fn for_each(mut self, mut visit: impl FnMut(&str, &str)) -> anyhow::Result<()> {
        while let Some((key, value)) = self.row() {
            visit(key, value);
            self.advance().await?;
        }
        Ok(())
    }
}

struct TableWriter<'a> {
    bucket: &'a Bucket,
    stem: &'a str,
    blocks: BlockWriter,
    pages: Vec<Page>,
    parts: Vec<String>,
    bytes: u64,
}

impl TableWriter<'_> {
    async fn add_page(&mut self, page: &mut String) -> anyhow::Result<()> {
        let Some((key, _)) = page.split_once('\t') else { return Ok(()) };
        let place = self.blocks.write_block(page.as_bytes())?;
        self.pages.push(Page(key.to_owned(), self.parts.len(), place.start, place.end));
        self.bytes += page.len() as u64;
        page.clear();
        if self.blocks.file.len() >= PART_BYTES { self.end_part().await } else { Ok(()) }
    }

    async fn end_part(&mut self) -> anyhow::Result<()> {
        let content = std::mem::take(&mut self.blocks.file);
        let name = format!("{}{}", self.stem, &token::digest(&content)[..20]);
        self.bucket.create(&name, content.into()).await?;
        self.parts.push(name);
        Ok(())
    }
}
