//! The witness: a copy of the ledger in a file outside sled. Sled takes a bad checksum for the end
//! of its log, and opens with older values. Comparing it with the witness shows that.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::records::Ledger;

/// A disk writes this much whole or not at all, and can still overwrite it when it is full. The ledger
/// takes one such sector, and while there is a write-ahead log, a note on that takes a second.
pub const SECTOR_BYTES: usize = 512;

/// Reads the ledger from the witness. `Ok(Err(_))` says whether the file is missing or damaged.
pub fn read(path: &Path) -> io::Result<Result<Ledger, &'static str>> {
    read_sector(path, 0)
}

/// What [`note_logged`] last wrote, or 0 if that can't be read.
pub fn read_logged(path: &Path) -> io::Result<u128> {
    Ok(read_sector(path, 1)?.unwrap_or(0))
}

/// Notes the sum of moves that the write-ahead log has made durable, so that an older copy of the log
/// is noticed. It is not synced: a power cut may lose or garble it, and then it proves nothing.
pub fn note_logged(file: &File, moved: u128) -> io::Result<()> {
    write_sector(file, 1, &moved)
}

/// Removes that note.
pub fn forget_logged(file: &File) -> io::Result<()> {
    file.set_len(SECTOR_BYTES as u64)
}

/// Overwrites the witness with `ledger` and its checksum, and syncs it.
pub fn write(file: &File, ledger: &Ledger) -> io::Result<()> {
    let Ledger { commit, digest, header, tags, moved, latest_window_end_ms, wal } = ledger;
    match wal.map(|wal| (wal.sectors, wal.stamp, wal.unsettled)) {
        None => write_sector(file, 0, ledger)?,
        // With the fields' names it might not fit. Serde reads a struct from an array too.
        wal => write_sector(
            file,
            0,
            &(commit, digest, header, tags, moved, latest_window_end_ms, wal),
        )?,
    }
    file.sync_data()
}

fn read_sector<T: DeserializeOwned>(
    path: &Path,
    index: usize,
) -> io::Result<Result<T, &'static str>> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Err("missing")),
        bytes => bytes?,
    };
    let sector = bytes.chunks(SECTOR_BYTES).nth(index).unwrap_or_default();
    let value = sector.trim_ascii_end().split_at_checked(16).and_then(|(sum, json)| {
        (sum == hex::encode(checksum(json)).as_bytes())
            .then(|| serde_json::from_slice(json).ok())?
    });
    Ok(value.ok_or("damaged"))
}

fn write_sector(file: &File, index: usize, value: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_vec(value)?;
    let mut sector = [hex::encode(checksum(&json)).as_bytes(), &json].concat();
    assert!(sector.len() <= SECTOR_BYTES, "the ledger has outgrown the witness");
    sector.resize(SECTOR_BYTES, b' ');
    file.write_all_at(&sector, (index * SECTOR_BYTES) as u64)
}

/// The start of the SHA-256 of these bytes.
pub fn checksum(bytes: &[u8]) -> [u8; 8] {
    *Sha256::digest(bytes).first_chunk().expect("32 bytes")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::clock::END_OF_TIME_MS;
    use crate::engine::store::Header;
    use crate::engine::store::sled::records::WalState;

    #[test]
    fn the_longest_ledger_fits() {
        let mut header = Header::new("1023/1024".to_owned().try_into().unwrap()).unwrap();
        header.forgot_until_ms = Some(END_OF_TIME_MS);
        header.inherit(&Header::parse(&header.encode().replace(":2,", ":1,")).unwrap());
        header.add_repair(u64::MAX, Some(END_OF_TIME_MS));
        header.failover_ms = END_OF_TIME_MS;
        (header.partial_migrations, header.skips.repairs) = (999_999, 999_999);
        header.names = u32::MAX;
        assert!(header.has_unsized_skip());
        let ledger = Ledger {
            commit: 1 << 46,
            digest: u64::MAX,
            header: Some(header.encode()),
            tags: 1 << 33,
            moved: 1 << 96,
            latest_window_end_ms: END_OF_TIME_MS,
            wal: None,
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        let wal = Some(WalState { sectors: 1 << 20, stamp: 1 << 46, unsettled: u64::MAX });
        for ledger in [ledger.clone(), Ledger { wal, ..ledger }] {
            write(file.as_file(), &ledger).unwrap();
            assert_eq!(read(file.path()).unwrap(), Ok(ledger));
        }
    }
}
