//! Comparing names quickly.

/// The name's first eight bytes as a number, filled up with zeros. Numbers that differ are in the order of
/// their names.
#[inline]
pub fn first_bytes(name: &[u8]) -> u64 {
    match name.first_chunk() {
        Some(bytes) => u64::from_be_bytes(*bytes),
        None => name.iter().zip((0..8).rev()).map(|(byte, at)| u64::from(*byte) << (8 * at)).sum(),
    }
}
