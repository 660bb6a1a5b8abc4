//! Finds definitions by their labels in the bytes of sled's file. Sled reaches every record through a
//! few pages, so a little damage can hide all records from it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use super::records::{LABEL_EDGE, read_labelled};
use crate::engine::store::Record;

/// No labelled text is nearly this long.
const LONGEST: u64 = 1 << 20;

/// The latest definition of each tag that the file still has whole. It may not be the last that was
/// written, nor one that was committed.
pub fn definitions(file: &Path) -> io::Result<BTreeMap<String, Record>> {
    let mut found = BTreeMap::<String, Record>::new();
    if !file.try_exists()? {
        return Ok(found);
    }
    let mut reader = BufReader::new(File::open(file)?);
    let mut piece = Vec::new();
    while reader.by_ref().take(LONGEST).read_until(LABEL_EDGE, &mut piece)? > 0 {
        piece.pop();
        if let Some((tag, record)) = read_labelled(&piece)
            && found.get(tag).is_none_or(|other| other.revision < record.revision)
        {
            found.insert(tag.into(), record);
        }
        piece.clear();
    }
    Ok(found)
}
