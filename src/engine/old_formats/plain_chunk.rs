//! A chunk of members in a sled store of format 2. Each entry is the length of a name in two bytes, the name,
//! and its mark in eight.

/// Each member's name and mark, up to an entry that is cut short.
pub fn read(mut chunk: &[u8]) -> Vec<(Vec<u8>, u64)> {
    let next = || {
        let (length, rest) = chunk.split_first_chunk()?;
        let (name, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
        let (mark, rest) = rest.split_first_chunk()?;
        chunk = rest;
        Some((name.to_vec(), u64::from_be_bytes(*mark)))
    };
    std::iter::from_fn(next).collect()
}

/// A store is written to before it is upgraded, when its log is replayed or it is rebuilt. Until its header
/// has the new format, an older release would open it, and would take a later chunk for an empty one.
pub fn write(members: &[(Vec<u8>, u64)]) -> Vec<u8> {
    let mut chunk = Vec::new();
    for (name, mark) in members {
        chunk.extend((name.len() as u16).to_be_bytes());
        chunk.extend(name);
        chunk.extend(mark.to_be_bytes());
    }
    chunk
}
