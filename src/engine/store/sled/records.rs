//! How tags are laid out in sled, and the ledger that vouches for them.
//!
//! | Key | Value |
//! |---|---|
//! | `\0ledger` | [`Ledger`] as JSON |
//! | `\0m`, family, `\0`, a bound | Some of the family's members; see `chunks.rs` |
//! | tag, `\0d` | Revision, then the definition as a *labelled* text |
//! | tag, `\0s` | The segment mark |
//! | tag, `\0w`, worker number | That worker's mark |
//!
//! Numbers are big-endian. Values stay small, because sled never syncs the files of large ones.
//!
//! A labelled text has a checksum, the tag's name and the revision before the definition, and stands
//! between two bytes that UTF-8 lacks. So a repair can find it in a file that sled can't open.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::engine::store::{Record, Slot};

/// The key of the [`Ledger`]. No tag's key starts with a zero byte.
pub const LEDGER_KEY: &[u8] = b"\0ledger";

/// No tag's key is below this, and the ledger and all members are.
pub const FIRST_TAG_KEY: &[u8] = b"\x01";

/// The byte before and after a labelled text.
pub const LABEL_EDGE: u8 = 0xff;

/// A summary of the whole store after one commit. It is written in the same atomic batch as that
/// commit, and then to the witness. Format 2 has a witness with only the values, so new fields go last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Ledger {
    /// How many commits sled has had.
    pub commit: u64,
    /// The wrapping sum of [`digest`] over all other records.
    pub digest: u64,
    pub header: Option<String>,
    /// How many tags have a definition. This and the next two bound what a damaged store may have
    /// lost.
    pub tags: u64,
    /// The sum of every forward move of a segment mark or of a family's shift. Giving IDs back doesn't
    /// reduce it. Of the members in one batch it counts the one that moved furthest, which bounds each of them.
    pub moved: u128,
    /// The latest end of a window, or start of a period, in which IDs were reserved.
    pub latest_window_end_ms: u64,
    /// `None` unless the write-ahead log may have marks that sled lacks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wal: Option<WalState>,
    /// When a node last noted that it had written a tag, in Unix milliseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written_ms: Option<u64>,
}

/// What the ledger knows of the write-ahead log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct WalState {
    /// How many sectors the file has.
    pub sectors: u64,
    /// The commit that the last written sector names. A file without it is from an earlier time.
    #[serde(rename = "stamp")]
    pub commit: u64,
    /// How much of [`Ledger::moved`] sled's own marks may not show yet.
    pub unsettled: u64,
}

impl Ledger {
    /// How much of `moved` sled's own marks are sure to show.
    pub fn settled(&self) -> u128 {
        self.moved.saturating_sub(self.wal.map_or(0, |wal| wal.unsettled.into()))
    }
}

/// A 64-bit hash of one key and its value.
pub fn digest(key: &[u8], value: &[u8]) -> u64 {
    let hash = Sha256::new().chain_update((key.len() as u64).to_be_bytes()).chain_update(key);
    u64::from_be_bytes(*hash.chain_update(value).finalize().first_chunk().expect("32 bytes"))
}

/// The start of the SHA-256 of these bytes.
pub fn checksum(bytes: &[u8]) -> [u8; 8] {
    *Sha256::digest(bytes).first_chunk().expect("32 bytes")
}

/// The bytes with their checksum before them, in hex digits.
pub fn seal(bytes: &[u8]) -> Vec<u8> {
    [hex::encode(checksum(bytes)).as_bytes(), bytes].concat()
}

/// What [`seal`] was given, if it is whole.
pub fn unseal(sealed: &[u8]) -> Option<&[u8]> {
    let (digits, bytes) = sealed.split_at_checked(16)?;
    (hex::decode(digits).ok()? == checksum(bytes)).then_some(bytes)
}

/// The value that holds a tag's definition.
pub fn definition_value(tag: &str, revision: u64, definition: &str) -> Vec<u8> {
    let labelled = seal(format!("{tag}\0{revision}\0{definition}").as_bytes());
    [&revision.to_be_bytes()[..], &[LABEL_EDGE], &labelled, &[LABEL_EDGE]].concat()
}

/// The tag's name and its record without marks, if the bytes are a whole labelled text.
pub fn read_labelled(bytes: &[u8]) -> Option<(&str, Record)> {
    let (tag, rest) = str::from_utf8(unseal(bytes)?).ok()?.split_once('\0')?;
    let (revision, definition) = rest.split_once('\0')?;
    let revision = revision.parse().ok()?;
    Some((tag, Record { revision, definition: Some(definition.into()), ..Record::default() }))
}

/// Adds one stored pair to its tag's record, and returns the tag's name. `None` if it is malformed.
pub fn decode<'a>(key: &'a [u8], value: &[u8], record: &mut Record) -> Option<&'a str> {
    let (tag, part) = key.split_at(key.iter().position(|byte| *byte == 0)?);
    let (number, rest) = value.split_first_chunk()?;
    let number = u64::from_be_bytes(*number);
    match part {
        b"\0d" => {
            // Earlier formats have no label.
            let text = rest.strip_suffix(&[LABEL_EDGE]).unwrap_or(rest);
            let definition = text.splitn(3, |byte| *byte == 0).last()?;
            record.revision = number;
            record.definition = Some(str::from_utf8(definition).ok()?.into());
        }
        b"\0s" => {
            record.marks.insert(Slot::Segment, number);
        }
        _ => {
            let worker = u32::from_be_bytes(part.strip_prefix(b"\0w")?.try_into().ok()?);
            record.marks.insert(Slot::Worker(worker), number);
        }
    }
    str::from_utf8(tag).ok()
}

/// The key of a tag's revision and definition.
pub fn definition_key(tag: &str) -> Vec<u8> {
    [tag.as_bytes(), b"\0d"].concat()
}

/// The key of one of a tag's marks.
pub fn mark_key(tag: &str, slot: Slot) -> Vec<u8> {
    match slot {
        Slot::Segment => [tag.as_bytes(), b"\0s"].concat(),
        Slot::Worker(worker) => [tag.as_bytes(), b"\0w", &worker.to_be_bytes()].concat(),
    }
}

/// The number that a definition's value or a mark's begins with.
pub fn number(value: &[u8]) -> Option<u64> {
    value.first_chunk().copied().map(u64::from_be_bytes)
}
