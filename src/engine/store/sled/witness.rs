//! The witness: a copy of the ledger in a file outside sled. Sled takes a bad checksum for the end
//! of its log, and opens with older values. Comparing it with the witness shows that.
//!
//! | Sector | Content |
//! |---|---|
//! | 0 | The ledger. If its header is too long for that, a *stub* stands in for the header. |
//! | 1 | A note on the write-ahead log |
//! | 2 on | The header that the stub stands for, as one line |

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::records::{Ledger, checksum, seal, unseal};

/// A disk writes this much whole or not at all, and can still overwrite it when it is full.
pub const SECTOR_BYTES: usize = 512;

const LONG_HEADER_AT: usize = 2 * SECTOR_BYTES;

/// Reads the ledger from the witness. `Ok(Err(_))` says whether the file is missing or damaged.
///
/// A power cut can tear a long header, and the ledger then keeps the stub. Sled has the header too.
pub fn read(path: &Path) -> io::Result<Result<Ledger, &'static str>> {
    let Some(bytes) = read_file(path)? else { return Ok(Err("missing")) };
    let Some(mut ledger) = sector::<Ledger>(&bytes, 0) else { return Ok(Err("damaged")) };
    let rest = String::from_utf8_lossy(bytes.get(LONG_HEADER_AT..).unwrap_or_default());
    fill_in_header(&mut ledger, rest.lines().next());
    Ok(Ok(ledger))
}

/// Gives the ledger this header, if it has a stub that stands for it.
pub fn fill_in_header(ledger: &mut Ledger, header: Option<&str>) {
    if ledger.header == header.map(stub_of) {
        ledger.header = header.map(Into::into);
    }
}

/// Whether the ledger has only the stub of its header.
pub fn lacks_header(ledger: &Ledger) -> bool {
    ledger.header.as_ref().is_some_and(|header| header.starts_with(r#"{"checksum":"#))
}

/// What [`note_logged`] last wrote, or 0 if that can't be read.
pub fn read_logged(path: &Path) -> io::Result<u128> {
    Ok(read_file(path)?.and_then(|bytes| sector(&bytes, 1)).unwrap_or(0))
}

/// Notes the sum of moves that the write-ahead log has made durable, so that an older copy of the log
/// is noticed. It is not synced: a power cut may lose or garble it, and then it proves nothing.
pub fn note_logged(file: &File, moved: u128) -> io::Result<()> {
    write_sector(file, 1, sealed(&moved))
}

/// Overwrites the witness with `ledger` and its checksum, and syncs it.
pub fn write(file: &File, ledger: &Ledger) -> io::Result<()> {
    let mut first = sealed_ledger(ledger, ledger.header.as_deref());
    if let Some(header) = &ledger.header
        && first.len() > SECTOR_BYTES
    {
        file.write_all_at(format!("{header}\n").as_bytes(), LONG_HEADER_AT as u64)?;
        first = sealed_ledger(ledger, Some(&stub_of(header)));
    }
    write_sector(file, 0, first)?;
    file.sync_data()
}

/// The stub keeps the format, so that a release that is too old says so.
fn stub_of(header: &str) -> String {
    let fields: Value = serde_json::from_str(header).unwrap_or_default();
    json!({ "checksum": hex::encode(checksum(header.as_bytes())), "format": fields["format"] })
        .to_string()
}

fn sealed_ledger(ledger: &Ledger, header: Option<&str>) -> Vec<u8> {
    sealed(&Ledger { header: header.map(Into::into), ..*ledger })
}

fn sealed(value: &impl Serialize) -> Vec<u8> {
    seal(&serde_json::to_vec(value).expect("plain data"))
}

fn read_file(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => bytes.map(Some),
    }
}

fn sector<T: DeserializeOwned>(bytes: &[u8], index: usize) -> Option<T> {
    let sector = bytes.chunks(SECTOR_BYTES).nth(index)?;
    serde_json::from_slice(unseal(sector.trim_ascii_end())?).ok()
}

fn write_sector(file: &File, index: usize, mut sector: Vec<u8>) -> io::Result<()> {
    assert!(sector.len() <= SECTOR_BYTES, "the ledger has outgrown the witness");
    sector.resize(SECTOR_BYTES, b' ');
    file.write_all_at(&sector, (index * SECTOR_BYTES) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::store::sled::records::WalState;

    #[test]
    fn a_header_of_any_length_is_kept_and_a_torn_one_is_known() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for length in [30_000, 0, 600] {
            let header = json!({ "format": 3, "more": "x".repeat(length) }).to_string();
            let ledger = Ledger {
                commit: u64::MAX,
                digest: u64::MAX,
                header: Some(header.clone()),
                tags: u64::MAX,
                moved: u128::MAX,
                latest_window_end_ms: u64::MAX,
                written_ms: Some(u64::MAX),
                wal: Some(WalState { sectors: u64::MAX, commit: u64::MAX, unsettled: u64::MAX }),
            };
            write(file.as_file(), &ledger).unwrap();
            note_logged(file.as_file(), 7).unwrap();
            assert_eq!(read(file.path()).unwrap(), Ok(ledger.clone()));
            file.as_file().write_all_at(b"y", LONG_HEADER_AT as u64 + 100).unwrap();
            let mut torn = read(file.path()).unwrap().unwrap();
            assert_eq!(lacks_header(&torn), length > 0);
            fill_in_header(&mut torn, Some(&header));
            assert_eq!(torn, ledger);
        }
    }
}
