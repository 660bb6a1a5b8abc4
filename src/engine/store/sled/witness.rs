//! The witness: a copy of the ledger in a file outside sled. Sled takes a bad checksum for the end
//! of its log, and opens with older values. Comparing it with the witness shows that.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::records::Ledger;

/// A disk writes this much whole or not at all, and can still overwrite it when it is full. The witness
/// is one such sector.
pub const SECTOR_BYTES: usize = 512;

/// Reads the ledger from the witness. `Ok(Err(_))` says whether the file is missing or damaged.
pub fn read(path: &Path) -> io::Result<Result<Ledger, &'static str>> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Err("missing")),
        bytes => bytes?,
    };
    let ledger = bytes.trim_ascii_end().split_at_checked(16).and_then(|(sum, json)| {
        (sum == hex::encode(checksum(json)).as_bytes())
            .then(|| serde_json::from_slice(json).ok())?
    });
    Ok(ledger.ok_or("damaged"))
}

/// Overwrites the witness with `ledger` and its checksum, and syncs it.
pub fn write(file: &File, ledger: &Ledger) -> io::Result<()> {
    let Ledger { commit, digest, header, tags, moved, latest_window_end_ms, wal } = ledger;
    let json = match wal.map(|wal| (wal.sectors, wal.stamp, wal.unsettled)) {
        None => serde_json::to_vec(ledger)?,
        // With the fields' names it might not fit. Serde reads a struct from an array too.
        wal => {
            serde_json::to_vec(&(commit, digest, header, tags, moved, latest_window_end_ms, wal))?
        }
    };
    let mut sector = [hex::encode(checksum(&json)).as_bytes(), &json].concat();
    assert!(sector.len() <= SECTOR_BYTES, "the ledger has outgrown the witness");
    sector.resize(SECTOR_BYTES, b' ');
    file.write_all_at(&sector, 0)?;
    file.sync_data()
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
