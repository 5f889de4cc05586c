//! Bytes whose long runs of zeros take no memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use object::write::WritableBuffer;

/// A shorter run of zeros is stored. File systems leave no smaller holes.
const PAGE: usize = 4096;

/// Bytes whose long runs of zeros take no memory.
#[derive(Clone, Debug, Default)]
pub struct Sparse {
    stored: Vec<u8>,
    /// Each run of zeros: how many stored bytes come before it, and its length.
    holes: Vec<(usize, u64)>,
    hole_bytes: u64,
}

impl From<Vec<u8>> for Sparse {
    fn from(stored: Vec<u8>) -> Self {
        Sparse { stored, ..Sparse::default() }
    }
}

impl Sparse {
    /// Writes every byte.
    pub fn write_to(&self, mut out: impl Write) -> io::Result<()> {
        self.runs().try_for_each(|(bytes, zeros)| {
            out.write_all(bytes)?;
            io::copy(&mut io::repeat(0).take(zeros), &mut out).map(drop)
        })
    }

    /// Replaces the contents of a regular file, leaving holes for the zeros.
    pub fn write_file(&self, mut file: &File) -> io::Result<()> {
        let mut offset = 0;
        for (bytes, zeros) in self.runs() {
            // A file that is open for appending ignores its position.
            file.set_len(offset)?;
            file.seek(SeekFrom::Start(offset))?;
            file.write_all(bytes)?;
            offset += bytes.len() as u64 + zeros;
        }
        file.set_len(offset)
    }

    pub(super) fn len(&self) -> u64 {
        self.stored.len() as u64 + self.hole_bytes
    }

    pub(super) fn hole_bytes(&self) -> u64 {
        self.hole_bytes
    }

    /// Stored bytes, each with the number of zeros after them.
    pub(super) fn runs(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let mut start = 0;
        let holes = self.holes.iter().copied().chain([(self.stored.len(), 0)]);
        holes.map(move |(end, zeros)| (&self.stored[std::mem::replace(&mut start, end)..end], zeros))
    }

    /// The pages of zeros are left for the system to supply if they are ever read.
    pub(super) fn into_vec(self) -> Vec<u8> {
        if self.holes.is_empty() {
            return self.stored;
        }
        let (mut all, mut offset) = (vec![0; self.len() as usize], 0);
        for (bytes, zeros) in self.runs() {
            all[offset..][..bytes.len()].copy_from_slice(bytes);
            offset += bytes.len() + zeros as usize;
        }
        all
    }
}

impl WritableBuffer for Sparse {
    fn reserve(&mut self, _: u64) -> Result<(), ()> {
        Ok(())
    }

    fn write_bytes(&mut self, bytes: &[u8]) {
        for page in bytes.chunks(PAGE) {
            if page == [0; PAGE] { self.write_zeros(PAGE as u64) } else { self.stored.extend_from_slice(page) }
        }
    }

    fn write_zeros(&mut self, count: u64) {
        if count < PAGE as u64 {
            return self.stored.resize(self.stored.len() + count as usize, 0);
        }
        self.holes.push((self.stored.len(), count));
        self.hole_bytes += count;
    }
}
