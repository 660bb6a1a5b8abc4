//! The write-ahead log: a file that makes the marks of strict tags and members durable with one sync,
//! where a commit to sled and the witness takes two.
//!
//! The file is a ring of sectors, and each sector stands alone. A disk writes a sector whole or not at
//! all, and every sector is valid before the ledger counts it. So a power cut leaves no bad checksum,
//! and any bad checksum is damage. Order doesn't matter either: a sector only says that some marks are
//! at least so high, which stays true.
//!
//! | Bytes | A sector holds |
//! |---|---|
//! | 8 | The start of the SHA-256 of the rest |
//! | 8 | The *stamp*: how many commits sled had had |
//! | 16 | [`Ledger::moved`], with these marks |
//! | 480 | Entries, and then zeros |
//!
//! An entry has three bytes that count: how much of the [`CounterKey`] is new, how much before that is as
//! in the sector's last entry, and how long the mark is. The new part of the key and the mark follow.
//! Numbers are big-endian. The shorter the entries, the more seldom sled has to catch up.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use foldhash::HashMap;

use super::files::{self, WAL, WITNESS};
use super::recent::CounterKey;
use super::records::{Ledger, WalState, checksum};
use super::witness::{SECTOR_BYTES, read_logged};

/// How far the log may move marks beyond the sum in the witness. If the file is lost, this bounds what
/// it held.
pub const MOST_MOVED: u128 = 1 << 16;

/// The file grows to this many sectors, and is then overwritten from its start.
pub const MOST_SECTORS: u64 = if cfg!(test) { 1 << 9 } else { 1 << 15 };

/// How many sectors may be written during one lap of the marks to sled. Those of two laps are needed at
/// once, and the last commit of each may overshoot.
const SECTORS_PER_LAP: u64 = MOST_SECTORS * 7 / 16;

/// The file doubles, by no fewer and no more sectors than these.
const GROWTH: (u64, u64) = (16, 2048);

const HEAD_BYTES: usize = 32;

/// The log, open for writing.
pub struct Wal {
    file: File,
    /// How many sectors have been written in all.
    written: u64,
    /// What `written` was when the last lap began, and when the present one did. Sled has all that is
    /// older than the first.
    laps: (u64, u64),
}

/// Marks, laid out in sectors.
pub struct Sectors {
    bytes: Vec<u8>,
    stamp: u64,
}

/// All that a log holds.
#[derive(Default)]
pub struct Logged {
    /// The highest mark of each counter.
    pub marks: HashMap<CounterKey, u64>,
    /// The highest sum of moves in any sector, and the latest stamp.
    pub moved: u128,
    pub stamp: u64,
    /// What is wrong with the file. The fields above then tell of what could be read.
    pub damage: Option<&'static str>,
}

impl Wal {
    /// Makes a file without sectors, in place of any other.
    pub fn create(directory: &Path) -> io::Result<Self> {
        let file = File::create(directory.join(WAL))?;
        files::sync(directory)?;
        Ok(Self { file, written: 0, laps: (0, 0) })
    }

    /// Whether the file is still the one in the directory.
    pub fn is_in(&self, directory: &Path) -> io::Result<bool> {
        files::is_at(&self.file, &directory.join(WAL))
    }

    /// Writes and syncs the sectors. Returns `false` if the file must first grow, or sled catch up.
    pub fn append(&mut self, sectors: &Sectors, state: &mut WalState) -> io::Result<bool> {
        let end = self.written + sectors.count();
        if end.min(MOST_SECTORS) > state.sectors || end - self.laps.0 > MOST_SECTORS {
            return Ok(false);
        }
        let at = self.written % MOST_SECTORS;
        let (first, wrapped) =
            sectors.bytes.split_at(bytes(sectors.count().min(MOST_SECTORS - at)));
        self.file.write_all_at(first, bytes(at) as u64)?;
        self.file.write_all_at(wrapped, 0)?;
        self.file.sync_data()?;
        (self.written, state.stamp) = (end, sectors.stamp);
        Ok(true)
    }

    /// Adds empty sectors as of the ledger `now`, if there is no room for `wanted` more. They count once the
    /// changed `state` is committed. An append then changes no size, which would take a second write.
    pub fn grow(&mut self, wanted: u64, state: &mut WalState, now: &Ledger) -> io::Result<()> {
        if (self.written + wanted).min(MOST_SECTORS) > state.sectors {
            let more = state.sectors.max(wanted).clamp(GROWTH.0, GROWTH.1);
            let more = more.min(MOST_SECTORS - state.sectors);
            let empty = Sectors::of(&[], now.commit, now.moved).expect("no key is too long").bytes;
            self.file.write_all_at(&empty.repeat(more as usize), bytes(state.sectors) as u64)?;
            self.file.sync_data()?;
            (state.sectors, state.stamp) = (state.sectors + more, now.commit);
        }
        Ok(())
    }

    /// How much of the present lap should be over, from 0 to 1 or more.
    pub fn share_of_lap(&self) -> f64 {
        (self.written - self.laps.1) as f64 / SECTORS_PER_LAP as f64
    }

    /// Frees the sectors from before the lap that has just ended.
    pub fn end_lap(&mut self) {
        self.laps = (self.laps.1, self.written);
    }
}

impl Sectors {
    /// Lays the marks out. Returns `None` if a key has more than 255 bytes.
    pub fn of(marks: &[(CounterKey, u64)], stamp: u64, moved: u128) -> Option<Self> {
        let (mut all, mut rest) = (Vec::new(), marks);
        while all.is_empty() || !rest.is_empty() {
            let (start, mut last) = (all.len(), &[][..]);
            all.extend([0; 8]);
            all.extend(stamp.to_be_bytes());
            all.extend(moved.to_be_bytes());
            while let [(CounterKey(key), mark), others @ ..] = rest {
                let (key, len) = (key.as_bytes(), u8::try_from(key.len()).ok()?);
                // At least one byte is new, since a zero ends the entries.
                let same =
                    last.iter().zip(key).take_while(|(a, b)| a == b).count().min(key.len() - 1);
                let mark = &mark.to_be_bytes()[mark.leading_zeros() as usize / 8..];
                let entry = [&[len - same as u8, same as u8, mark.len() as u8], &key[same..], mark];
                if all.len() + entry.map(<[u8]>::len).iter().sum::<usize>() > start + SECTOR_BYTES {
                    break;
                }
                entry.into_iter().for_each(|part| all.extend_from_slice(part));
                (last, rest) = (key, others);
            }
            all.resize(start + SECTOR_BYTES, 0);
            let (sum, sector) = all[start..].split_at_mut(8);
            sum.copy_from_slice(&checksum(sector));
        }
        Some(Self { bytes: all, stamp })
    }

    /// How many sectors there are.
    pub fn count(&self) -> u64 {
        (self.bytes.len() / SECTOR_BYTES) as u64
    }
}

/// Reads the log of the store in `directory`, and checks it against what the ledger and the witness know
/// of it. Sectors that the ledger doesn't count may be unfinished.
pub fn read(directory: &Path, state: Option<WalState>) -> io::Result<Logged> {
    let (mut logged, mut all) = (Logged::default(), Vec::new());
    match File::open(directory.join(WAL)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Ok(Logged { damage: state.and(Some("missing")), ..logged });
        }
        file => file?.take(bytes(MOST_SECTORS) as u64).read_to_end(&mut all)?,
    };
    let sectors = all.as_chunks().0.iter();
    let sound: Vec<_> = sectors.map(|sector| read_sector(sector, &mut logged).is_some()).collect();
    let Some(state) = state else { return Ok(logged) };
    if sound.get(..state.sectors as usize).is_none_or(|counted| counted.contains(&false)) {
        logged.damage = Some("damaged");
    } else if logged.stamp < state.stamp || logged.moved < read_logged(&directory.join(WITNESS))? {
        logged.damage = Some("from an earlier time");
    }
    Ok(logged)
}

/// Adds what the sector holds, unless it is damaged.
fn read_sector(sector: &[u8; SECTOR_BYTES], logged: &mut Logged) -> Option<()> {
    let (sum, rest) = sector.split_first_chunk()?;
    let (stamp, moved) = (*sum == checksum(rest)).then_some(rest)?.split_first_chunk()?;
    logged.stamp = logged.stamp.max(u64::from_be_bytes(*stamp));
    logged.moved = logged.moved.max(u128::from_be_bytes(*moved.first_chunk()?));
    let (mut entries, mut key) = (&sector[HEAD_BYTES..], Vec::new());
    while let [new @ 1..=u8::MAX, same, mark_len, rest @ ..] = entries {
        let (new, rest) = rest.split_at_checked(usize::from(*new))?;
        let (mark, rest) = rest.split_at_checked(usize::from(*mark_len))?;
        key.truncate(usize::from(*same));
        key.extend_from_slice(new);
        let highest =
            logged.marks.entry(CounterKey(str::from_utf8(&key).ok()?.into())).or_default();
        *highest = mark.iter().fold(0, |mark, byte| mark << 8 | u64::from(*byte)).max(*highest);
        entries = rest;
    }
    Some(())
}

fn bytes(sectors: u64) -> usize {
    sectors as usize * SECTOR_BYTES
}
