//! The witness: a copy of the ledger in a file outside sled. Sled takes a bad checksum for the end
//! of its log, and opens with older values. Comparing it with the witness shows that.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::records::Ledger;

/// The size of the file: one sector, which a disk writes whole or not at all, and which a full disk
/// can still overwrite.
const BYTES: usize = 512;

/// Reads the ledger from the witness. `Ok(Err(_))` says whether the file is missing or damaged.
pub fn read(path: &Path) -> io::Result<Result<Ledger, &'static str>> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Err("missing")),
        bytes => bytes?,
    };
    let ledger = bytes.trim_ascii_end().split_at_checked(16).and_then(|(sum, json)| {
        (sum == checksum(json).as_bytes()).then(|| serde_json::from_slice(json).ok())?
    });
    Ok(ledger.ok_or("damaged"))
}

/// Overwrites the witness with `ledger` and its checksum, and syncs it.
pub fn write(file: &File, ledger: &Ledger) -> io::Result<()> {
    let json = serde_json::to_vec(ledger)?;
    let mut sector = [checksum(&json).as_bytes(), &json].concat();
    assert!(sector.len() <= BYTES, "the ledger has outgrown the witness");
    sector.resize(BYTES, b' ');
    file.write_all_at(&sector, 0)?;
    file.sync_data()
}

fn checksum(json: &[u8]) -> String {
    hex::encode(&Sha256::digest(json)[..8])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::clock::END_OF_TIME_MS;
    use crate::engine::store::Header;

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
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        write(file.as_file(), &ledger).unwrap();
        assert_eq!(read(file.path()).unwrap(), Ok(ledger));
    }
}
