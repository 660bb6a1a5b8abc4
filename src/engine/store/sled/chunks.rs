//! How the members of families are packed into sled's values. There is no I/O here.
//!
//! Sled keeps some memory for every dozen keys, and each key is hashed when the store is opened. So
//! members with neighbouring names share a value, which is called a *chunk*.
//!
//! A chunk's key is `\0m`, the family, `\0`, and a *bound*. The chunk has the names up to and
//! including its bound, and above that of the chunk before it. A family's last chunk has the bound
//! `\xff`, which no name reaches.
//!
//! | Bytes | A chunk holds |
//! |---|---|
//! | 1 | [`PACKED`] |
//! | 1 | The width of each mark |
//! | 2 | The width of each name, without the prefix |
//! | 2 | The length of the prefix |
//! | | The prefix, which all its names share |
//! | | A row for each member, in order: the rest of its name, filled up with zeros, and its mark |
//!
//! Numbers are big-endian. The rows are alike in width, so a member is found by bisection and raised in
//! place, and a numbered one takes about five bytes. The cache keeps the same bytes in memory.

use std::cmp::Ordering;
use std::hint::{black_box, select_unpredictable};

use crate::common::names::first_bytes;
use crate::engine::old_formats::plain_chunk;

/// What every chunk's key starts with.
const KEY_PREFIX: &[u8] = b"\0m";
const LAST_BOUND: &[u8] = b"\xff";

/// No chunk of an earlier format starts with this byte.
const PACKED: u8 = 0x80;
const HEAD_BYTES: usize = 6;

const CACHE_LINE: usize = 64;

/// A chunk that has grown beyond this is split when it is written.
pub const MAX_BYTES: usize = 1024;

/// A member's name, without its family's, and its mark.
pub type Member = (Vec<u8>, u64);

/// The key of a family's chunk with this bound. The chunk that has a name is the first whose key is
/// not below `key(family, name)`.
pub fn key(family: &str, bound: &[u8]) -> Vec<u8> {
    [KEY_PREFIX, family.as_bytes(), b"\0", bound].concat()
}

/// The family and the bound of a key, or `None` if it is not a chunk's.
pub fn parts(key: &[u8]) -> Option<(&str, &[u8])> {
    let family = family_of(key)?;
    Some((family, key.get(KEY_PREFIX.len() + family.len() + 1..)?))
}

pub fn last_key(family: &str) -> Vec<u8> {
    key(family, LAST_BOUND)
}

/// The family that a key belongs to, or `None` if it is not a chunk's.
pub fn family_of(key: &[u8]) -> Option<&str> {
    str::from_utf8(key.strip_prefix(KEY_PREFIX)?.split(|byte| *byte == 0).next()?).ok()
}

/// The members of a chunk of any format, in order.
pub fn members(chunk: &[u8]) -> Vec<Member> {
    match PackedChunk::of(chunk) {
        Some(rows) => (0..rows.len()).map(|index| (rows.name(index), rows.mark(index))).collect(),
        None => plain_chunk::read(chunk),
    }
}

/// How many members a chunk of any format has.
pub fn count(chunk: &[u8]) -> usize {
    PackedChunk::of(chunk).map_or_else(|| plain_chunk::read(chunk).len(), |rows| rows.len())
}

/// A chunk of any format, in the one that the functions below work on.
pub fn packed(chunk: &[u8]) -> Vec<u8> {
    if PackedChunk::of(chunk).is_some() { chunk.into() } else { pack(&members(chunk)) }
}

/// The chunk with these members, which are in order.
pub fn pack(members: &[Member]) -> Vec<u8> {
    let Shape { prefix, name_width, mark_width } = Shape::of(members);
    let mut chunk = Vec::with_capacity(packed_len(members));
    chunk.extend([PACKED, mark_width as u8]);
    chunk.extend((name_width as u16).to_be_bytes());
    chunk.extend((prefix.len() as u16).to_be_bytes());
    chunk.extend(prefix);
    for (name, mark) in members {
        let name_end = chunk.len() + name_width;
        chunk.extend(&name[prefix.len()..]);
        chunk.resize(name_end, 0);
        chunk.extend(&mark.to_be_bytes()[8 - mark_width..]);
    }
    chunk
}

/// Halves the members until each part fits in a chunk.
pub fn split(members: &[Member]) -> Vec<&[Member]> {
    if members.len() <= 1 || packed_len(members) <= MAX_BYTES {
        return vec![members];
    }
    let (lower, upper) = members.split_at(members.len() / 2);
    [split(lower), split(upper)].concat()
}

/// Where a name is in a packed chunk, or would be.
pub enum Lookup {
    At { row: usize, mark: u64 },
    Before { row: usize },
}

/// Looks a name up in a packed chunk.
pub fn find(chunk: &[u8], name: &[u8]) -> Lookup {
    let rows = PackedChunk::of(chunk).expect("the chunk is packed");
    let Some(rest) = name.strip_prefix(rows.shape.prefix) else {
        return Lookup::Before { row: if name < rows.shape.prefix { 0 } else { rows.len() } };
    };
    // A bisection would wait for memory at each step. These reads wait together.
    black_box(
        rows.bytes.iter().step_by(CACHE_LINE).take(MAX_BYTES / CACHE_LINE).fold(0, |a, b| a ^ b),
    );
    // The steps don't depend on what they find, so the processor has no branch to guess.
    let (mut low, mut left) = (0, rows.len());
    let wanted = first_bytes(rest);
    while left > 1 {
        let half = left / 2;
        let is_below = rows.compare(low + half - 1, rest, wanted).is_lt();
        low = select_unpredictable(is_below, low + half, low);
        left -= half;
    }
    if left == 0 {
        return Lookup::Before { row: 0 };
    }
    match rows.compare(low, rest, wanted) {
        Ordering::Equal => Lookup::At { row: low, mark: rows.mark(low) },
        Ordering::Less => Lookup::Before { row: low + 1 },
        Ordering::Greater => Lookup::Before { row: low },
    }
}

/// Sets the mark of the member that [`find`] has looked for.
pub fn set(chunk: &mut Vec<u8>, lookup: &Lookup, name: &[u8], mark: u64) {
    let rows = PackedChunk::of(chunk).expect("the chunk is packed");
    let Shape { prefix, name_width, mark_width } = rows.shape;
    let fits_a_row = |rest: &&[u8]| rest.len() <= name_width && width_of(mark) <= mark_width;
    let Some(rest) = name.strip_prefix(prefix).filter(fits_a_row) else {
        let mut members = members(chunk);
        match *lookup {
            Lookup::At { row, .. } => members[row].1 = mark,
            Lookup::Before { row } => members.insert(row, (name.into(), mark)),
        }
        *chunk = pack(&members);
        return;
    };
    let row_width = name_width + mark_width;
    let (Lookup::At { row, .. } | Lookup::Before { row }) = *lookup;
    let start = HEAD_BYTES + prefix.len() + row * row_width;
    if let Lookup::Before { .. } = lookup {
        let end = chunk.len();
        // Doubling would leave a quarter of the cache unused.
        if chunk.capacity() < end + row_width {
            chunk.reserve_exact(row_width + end / 8);
        }
        chunk.resize(end + row_width, 0);
        chunk.copy_within(start..end, start + row_width);
        chunk[start..start + name_width].fill(0);
        chunk[start..start + rest.len()].copy_from_slice(rest);
    }
    chunk[start + name_width..start + row_width]
        .copy_from_slice(&mark.to_be_bytes()[8 - mark_width..]);
}

/// What a chunk's rows have in common.
#[derive(Clone, Copy)]
struct Shape<'a> {
    prefix: &'a [u8],
    name_width: usize,
    mark_width: usize,
}

impl<'a> Shape<'a> {
    /// The narrowest that holds these members, which are in order.
    fn of(members: &'a [Member]) -> Self {
        let (Some((first, _)), Some((last, _))) = (members.first(), members.last()) else {
            return Self { prefix: &[], name_width: 0, mark_width: 1 };
        };
        let shared = first.iter().zip(last).take_while(|(a, b)| a == b).count();
        let longest = members.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        let highest = members.iter().map(|(_, mark)| *mark).max().unwrap_or(0);
        Self {
            prefix: &first[..shared],
            name_width: longest - shared,
            mark_width: width_of(highest),
        }
    }

    fn row_width(self) -> usize {
        self.name_width + self.mark_width
    }
}

struct PackedChunk<'a> {
    shape: Shape<'a>,
    bytes: &'a [u8],
}

impl<'a> PackedChunk<'a> {
    fn of(chunk: &'a [u8]) -> Option<Self> {
        let (&[PACKED, mark_width @ 1..=8, a, b, c, d], rest) = chunk.split_first_chunk()? else {
            return None;
        };
        let name_width = u16::from_be_bytes([a, b]).into();
        let (prefix, bytes) = rest.split_at_checked(u16::from_be_bytes([c, d]).into())?;
        Some(Self { shape: Shape { prefix, name_width, mark_width: mark_width.into() }, bytes })
    }

    fn len(&self) -> usize {
        self.bytes.len() / self.shape.row_width()
    }

    fn padded_name(&self, row: usize) -> &'a [u8] {
        &self.bytes[row * self.shape.row_width()..][..self.shape.name_width]
    }

    /// Orders a row's name and this `rest` of one, whose first bytes are `wanted`.
    #[inline(always)]
    fn compare(&self, row: usize, rest: &[u8], wanted: u64) -> Ordering {
        let width = self.shape.name_width;
        if width > 8 || rest.len() > 8 {
            let name = self.padded_name(row);
            return name[..name.iter().position(|byte| *byte == 0).unwrap_or(width)].cmp(rest);
        }
        let of_name = !u64::MAX.unbounded_shr(8 * width as u32);
        (first_bytes(&self.bytes[row * self.shape.row_width()..]) & of_name).cmp(&wanted)
    }

    fn name(&self, row: usize) -> Vec<u8> {
        let rest = self.padded_name(row).iter().take_while(|byte| **byte != 0);
        self.shape.prefix.iter().chain(rest).copied().collect()
    }

    fn mark(&self, row: usize) -> u64 {
        let start = row * self.shape.row_width() + self.shape.name_width;
        let bytes = &self.bytes[start..][..self.shape.mark_width];
        bytes.iter().fold(0, |mark, byte| mark << 8 | u64::from(*byte))
    }
}

fn packed_len(members: &[Member]) -> usize {
    let shape = Shape::of(members);
    HEAD_BYTES + shape.prefix.len() + members.len() * shape.row_width()
}

fn width_of(mark: u64) -> usize {
    (8 - mark.leading_zeros() as usize / 8).max(1)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_chunk_is_a_sorted_map(changes in vec(("(ab)?[abé]{1,9}", any::<u64>(), 0..64), 0..400)) {
            let (mut chunk, mut model) = (pack(&[]), BTreeMap::new());
            for (name, mark, shift) in changes {
                let (name, mark) = (name.into_bytes(), mark >> shift);
                let lookup = find(&chunk, &name);
                let found = if let Lookup::At { mark, .. } = lookup { Some(mark) } else { None };
                set(&mut chunk, &lookup, &name, mark);
                prop_assert_eq!(found, model.insert(name, mark));
            }
            let model: Vec<_> = model.into_iter().collect();
            prop_assert_eq!(&members(&chunk), &model);
            prop_assert_eq!(&members(&packed(&plain_chunk::write(&model))), &model);
            let parts = split(&model);
            prop_assert!(parts.iter().all(|part| pack(part).len() <= MAX_BYTES));
            prop_assert_eq!(parts.concat(), model);
        }
    }
}
