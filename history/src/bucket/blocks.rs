//! Files of zstd frames that each hold whole lines. Any tool reads such a file as one, and a query reads one block.

use std::{
    io::{self, Read, Write},
    ops::Range,
};

use zstd::{
    bulk::Compressor,
    zstd_safe::{CParameter, find_frame_compressed_size},
};

const BLOCK_BYTES: usize = 500 << 10;
/// A block with an oversize event.
const LARGEST_BLOCK: u64 = 80 << 20;
const LEVEL: i32 = 1;
/// A quarter of the usual table, so that it stays in the processor's first cache.
const HASH_LOG: u32 = 12;

pub struct BlockWriter<R = ()> {
    /// Sees each block while that is still in the processor's cache.
    pub reader: R,
    compressor: Compressor<'static>,
    block: Vec<u8>,
    pub file: Vec<u8>,
}

pub trait BlockReader {
    fn read(&mut self, place: Range<u64>, text: &[u8]);
}

impl BlockReader for () {
    fn read(&mut self, _: Range<u64>, _: &[u8]) {}
}

impl BlockWriter {
    pub fn new() -> io::Result<Self> {
        Self::with_reader(())
    }
}

impl<R: BlockReader> BlockWriter<R> {
    pub fn with_reader(reader: R) -> io::Result<Self> {
        let mut compressor = Compressor::new(LEVEL)?;
        compressor.include_checksum(true)?;
        compressor.set_parameter(CParameter::HashLog(HASH_LOG))?;
        Ok(Self { reader, compressor, block: Vec::new(), file: Vec::new() })
    }

    /// Appends `text` as a block of its own, and gives its place.
    pub fn write_block(&mut self, text: &[u8]) -> io::Result<Range<u64>> {
        let start = self.file.len() as u64;
        self.file.extend(self.compressor.compress(text)?);
        Ok(start..self.file.len() as u64)
    }

    /// The same, and shows the block to the reader.
    fn write_lines(&mut self, lines: &[u8]) -> io::Result<()> {
        let place = self.write_block(lines)?;
        self.reader.read(place, lines);
        Ok(())
    }
}

/// Each write must end at the end of a line.
impl<R: BlockReader> Write for BlockWriter<R> {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        if self.block.is_empty() && lines.len() >= BLOCK_BYTES {
            self.write_lines(lines)?;
            return Ok(lines.len());
        }
        self.block.extend_from_slice(lines);
        if self.block.len() >= BLOCK_BYTES {
            self.flush()?;
        }
        Ok(lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.block.is_empty() {
            let mut block = std::mem::take(&mut self.block);
            self.write_lines(&block)?;
            block.clear();
            self.block = block;
        }
        Ok(())
    }
}

/// The place and the text of the block that begins at `start`. `None` if it is not as it was written.
pub fn read_block(file: &[u8], start: usize) -> Option<(Range<usize>, Vec<u8>)> {
    let place = start..start + find_frame_compressed_size(file.get(start..)?).ok()?;
    let frame = &file[place.clone()];
    let text = match zstd::zstd_safe::get_frame_content_size(frame).ok()? {
        Some(size) => zstd::bulk::decompress(frame, size.min(LARGEST_BLOCK) as usize).ok()?,
        // Someone has compressed the file again, as a stream.
        None => {
            let mut text = Vec::new();
            zstd::Decoder::with_buffer(frame).ok()?.take(LARGEST_BLOCK).read_to_end(&mut text).ok()?;
            text
        }
    };
    text.ends_with(b"\n").then_some((place, text))
}

pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', text).map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
}
