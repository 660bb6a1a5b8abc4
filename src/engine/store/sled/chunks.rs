//! How the members of families are packed into sled's values. There is no I/O here.
//!
//! Sled keeps some memory for every dozen keys, and each key is hashed when the store is opened. So
//! members with neighbouring names share a value, which is called a *chunk*.
//!
//! A chunk's key is `\0m`, the family, `\0`, and a *bound*. The chunk has the names up to and
//! including its bound, and above that of the chunk before it. A family's last chunk has the bound
//! `\xff`, which no name reaches. Its entries are in order, and each is the length of the name in two
//! bytes, the name, and the mark in eight.

/// What every chunk's key starts with.
const PREFIX: &[u8] = b"\0m";
const LAST_BOUND: &[u8] = b"\xff";

/// A chunk that grows beyond this is split. Every change writes a whole chunk.
const MAX_BYTES: usize = 512;

/// The members under one key.
#[derive(Clone, Copy)]
pub struct Chunk<'a>(pub &'a [u8]);

/// The key of a family's chunk with this bound. The chunk that has a name is the first whose key is
/// not below `key(family, name)`.
pub fn key(family: &str, bound: &[u8]) -> Vec<u8> {
    [PREFIX, family.as_bytes(), b"\0", bound].concat()
}

/// The key of a family's last chunk.
pub fn last_key(family: &str) -> Vec<u8> {
    key(family, LAST_BOUND)
}

/// The bound in the key of one of this family's chunks.
pub fn bound<'k>(key: &'k [u8], family: &str) -> &'k [u8] {
    &key[PREFIX.len() + family.len() + 1..]
}

/// The family that a key belongs to, or `None` if it is not a chunk's.
pub fn family_of(key: &[u8]) -> Option<&str> {
    str::from_utf8(key.strip_prefix(PREFIX)?.split(|byte| *byte == 0).next()?).ok()
}

impl<'a> Chunk<'a> {
    /// Each member's name and mark, in order.
    pub fn members(self) -> impl Iterator<Item = (&'a str, u64)> {
        self.entries().filter_map(|entry| Some((str::from_utf8(entry.name).ok()?, entry.mark)))
    }

    /// The mark of the member with this name.
    pub fn mark(self, name: &str) -> Option<u64> {
        self.entries().find(|entry| entry.name == name.as_bytes()).map(|entry| entry.mark)
    }

    /// The chunk with these members, whose names must be in order. Of the marks for one name, the
    /// highest counts.
    pub fn raised(self, members: impl Iterator<Item = (&'a str, u64)>) -> Vec<u8> {
        let own = self.entries().map(|entry| (entry.name, entry.mark));
        let mut all: Vec<_> = own.chain(members.map(|(name, it)| (name.as_bytes(), it))).collect();
        // This sort only has to merge the two runs.
        all.sort();
        let mut chunk = Vec::with_capacity(MAX_BYTES);
        for (name, mark) in all.chunk_by(|a, b| a.0 == b.0).filter_map(<[_]>::last) {
            chunk.extend((name.len() as u16).to_be_bytes());
            chunk.extend(*name);
            chunk.extend(mark.to_be_bytes());
        }
        chunk
    }

    /// If the chunk is too large, returns the bound of a first part, and where the rest begins.
    pub fn split(self) -> Option<(&'a [u8], usize)> {
        if self.0.len() <= MAX_BYTES {
            return None;
        }
        let but_last = self.entries().take_while(|entry| entry.end < self.0.len());
        let part = (self.0.len() / 2).min(MAX_BYTES * 3 / 4);
        let last = but_last.take_while(|entry| entry.start < part).last()?;
        Some((last.name, last.end))
    }

    /// Stops at an entry that is cut short.
    fn entries(self) -> impl Iterator<Item = Entry<'a>> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let (length, rest) = self.0[start..].split_first_chunk()?;
            let (name, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
            let (mark, end) = (u64::from_be_bytes(*rest.first_chunk()?), start + name.len() + 10);
            Some(Entry { name, mark, start: std::mem::replace(&mut start, end), end })
        })
    }
}

/// One member, and where its bytes lie in the chunk.
struct Entry<'a> {
    name: &'a [u8],
    mark: u64,
    start: usize,
    end: usize,
}
