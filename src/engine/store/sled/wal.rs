//! The write-ahead log: a file that makes the marks of strict tags and members durable with one sync.
//!
//! The file is written over again and again, each time from its start. That is a *pass*. It is as long as
//! a multiple of the cache, so that writing the cache back costs each add the same, however many members there are.
//!
//! The file is made of sectors, and each sector stands alone. A disk writes a sector whole or not at
//! all, and every sector is valid before the ledger counts it. So a power cut leaves no bad checksum,
//! and any bad checksum is damage. Order doesn't matter either: a sector only says that some marks are
//! at least so high, which stays true. So an old commit may be applied, and so may half of one, whose IDs
//! nobody was given.
//!
//! | Bytes | A sector holds |
//! |---|---|
//! | 8 | The start of the SHA-256 of the rest |
//! | 8 | How many commits sled had had |
//! | 16 | [`Ledger::moved`], with these marks |
//! | 480 | Entries, and then zeros |
//!
//! An entry has three bytes that count: how much of the counter's key is new, how much before that is as
//! in the sector's last entry, and how long the mark is. The new part of the key and the mark follow.
//! Numbers are big-endian. The shorter the entries, the more seldom sled has to catch up.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::files::{self, WAL, WITNESS};
use super::mark_list::{self, MarkList};
use super::records::{Ledger, WalState, checksum};
use super::witness::{SECTOR_BYTES, read_logged};

/// How far the log may move marks beyond the sum in the witness. If the file is lost, this bounds what
/// it held. A commit that would go further goes to sled and the witness.
pub const MOST_MOVED: u128 = 1 << 16;

/// How many sectors the file grows to: 16 to 256 MiB. A start after a crash reads them all.
pub const SECTORS: RangeInclusive<u64> =
    if cfg!(test) { 1 << 7..=1 << 9 } else { 1 << 15..=1 << 19 };

/// Within those limits, it grows to this many times the memory that the cache takes.
const TIMES_CACHE: u64 = 2;

/// The share of a pass that may be written during one lap of the cache. The sectors of two laps are needed at
/// once, and the last commit of each may overshoot.
const LAP_SHARE: f64 = 7.0 / 16.0;

/// The file doubles, by no fewer and no more sectors than these.
const GROWTH: RangeInclusive<u64> = 16..=2048;

const HEAD_BYTES: usize = 32;

type Sector = [u8; SECTOR_BYTES];

/// The log, open for writing.
pub struct Wal {
    file: File,
    /// How many sectors the file should have. It never falls.
    wanted: u64,
    /// The sectors of the present pass and of the last, numbered in the order of their writing.
    pass: Range<u64>,
    last_pass: Range<u64>,
    /// The first sector of the present lap.
    lap_start: u64,
    /// The first sector of the last lap. Sled has all that is older.
    last_lap_start: u64,
    /// A commit has found no sector that it may overwrite.
    is_full: bool,
}

/// Marks, laid out in sectors.
pub struct Sectors {
    bytes: Vec<u8>,
    commit: u64,
}

/// What a log says of itself.
#[derive(Default)]
pub struct Logged {
    /// The highest sum of moves in any sector, and the latest commit of sled that any names.
    pub moved: u128,
    pub commit: u64,
    /// What is wrong with the file. The fields above then tell of what could be read.
    pub damage: Option<&'static str>,
}

impl Wal {
    /// Makes a file without sectors, in place of any other.
    pub fn create(directory: &Path) -> io::Result<Self> {
        let file = File::create(directory.join(WAL))?;
        files::sync(directory)?;
        Ok(Self {
            file,
            wanted: *SECTORS.start(),
            pass: 0..0,
            last_pass: 0..0,
            lap_start: 0,
            last_lap_start: 0,
            is_full: false,
        })
    }

    /// Whether the file is still the one in the directory.
    pub fn is_in(&self, directory: &Path) -> io::Result<bool> {
        files::is_at(&self.file, &directory.join(WAL))
    }

    /// Lets the file grow with a cache that takes this much memory.
    pub fn follow_cache(&mut self, bytes: usize) {
        let sectors = (bytes / SECTOR_BYTES) as u64 * TIMES_CACHE;
        self.wanted = sectors.clamp(self.wanted, *SECTORS.end());
    }

    /// Writes and syncs the sectors. Returns `false` if the file must first grow, or sled catch up.
    pub fn append(&mut self, sectors: &Sectors, state: &mut WalState) -> io::Result<bool> {
        let count = sectors.count();
        if length(&self.pass) + count > state.sectors {
            if state.sectors < self.wanted || count > state.sectors {
                return Ok(false);
            }
            self.last_pass = self.pass.clone();
            self.pass.start = self.pass.end;
        }
        let at = length(&self.pass);
        let overwritten = self.last_pass.end.min(self.last_pass.start + at + count);
        if overwritten > self.last_lap_start {
            self.is_full = true;
            return Ok(false);
        }
        self.file.write_all_at(&sectors.bytes, bytes(at))?;
        self.file.sync_data()?;
        self.pass.end += count;
        state.commit = sectors.commit;
        Ok(true)
    }

    /// Adds empty sectors as of the ledger `now`, if the file is to grow and has no room for `room` more. They
    /// count once the changed `state` is committed. An append then changes no size, which would take a second
    /// write.
    pub fn grow(&mut self, room: u64, state: &mut WalState, now: &Ledger) -> io::Result<()> {
        if (length(&self.pass) + room).min(self.wanted) > state.sectors {
            let more = state.sectors.max(room).clamp(*GROWTH.start(), *GROWTH.end());
            let more = more.min(SECTORS.end() - state.sectors);
            let empty = Sectors::of(&MarkList::default(), now.commit, now.moved)
                .expect("no key is too long")
                .bytes;
            self.file.write_all_at(&empty.repeat(more as usize), bytes(state.sectors))?;
            self.file.sync_data()?;
            state.sectors += more;
            state.commit = now.commit;
        }
        Ok(())
    }

    /// How much of the present lap should be over, from 0 to 1 or more.
    pub fn share_of_lap(&self) -> f64 {
        if self.is_full {
            return 1.0;
        }
        // Until this pass is past the end of the last, it is that one's sectors that must be freed in time.
        let (present, last) = (length(&self.pass), length(&self.last_pass));
        let pass = if present < last { last } else { self.wanted };
        (self.pass.end - self.lap_start) as f64 / (pass as f64 * LAP_SHARE)
    }

    /// Frees the sectors from before the lap that has just ended.
    pub fn end_lap(&mut self) {
        self.last_lap_start = self.lap_start;
        self.lap_start = self.pass.end;
        self.is_full = false;
    }
}

impl Sectors {
    /// Lays the marks out. Returns `None` if a key has more than 255 bytes.
    pub fn of(marks: &MarkList, commit: u64, moved: u128) -> Option<Self> {
        let mut all = Vec::new();
        let mut marks = marks.iter().peekable();
        while all.is_empty() || marks.peek().is_some() {
            let start = all.len();
            let mut last: &[u8] = &[];
            all.reserve(SECTOR_BYTES);
            all.extend([0; 8]);
            all.extend(commit.to_be_bytes());
            all.extend(moved.to_be_bytes());
            while let Some((key, mark)) = marks.peek() {
                let key = key.as_bytes();
                let len = u8::try_from(key.len()).ok()?;
                // At least one byte is new, since a zero ends the entries.
                let same =
                    last.iter().zip(key).take_while(|(a, b)| a == b).count().min(key.len() - 1);
                let mark = &mark.to_be_bytes()[mark.leading_zeros() as usize / 8..];
                let counts = [len - same as u8, same as u8, mark.len() as u8];
                if all.len() + counts.len() + key.len() - same + mark.len() > start + SECTOR_BYTES {
                    break;
                }
                all.extend(counts);
                all.extend_from_slice(&key[same..]);
                all.extend_from_slice(mark);
                last = key;
                marks.next();
            }
            all.resize(start + SECTOR_BYTES, 0);
            let (sum, sector) = all[start..].split_at_mut(8);
            sum.copy_from_slice(&checksum(sector));
        }
        Some(Self { bytes: all, commit })
    }

    pub fn count(&self) -> u64 {
        (self.bytes.len() / SECTOR_BYTES) as u64
    }
}

/// Reads the log of the store in `directory`, and checks it against what the ledger and the witness know
/// of it. Sectors that the ledger doesn't count may be unfinished.
pub fn check(directory: &Path, state: Option<WalState>) -> io::Result<Logged> {
    let mut logged = Logged::default();
    if !directory.join(WAL).try_exists()? {
        return Ok(Logged { damage: state.and(Some("missing")), ..logged });
    }
    // It counts the sectors before the first damaged one.
    let mut sound = 0;
    let mut is_unbroken = true;
    for sector in sectors(directory)? {
        let Some((commit, moved)) = read_head(&sector?) else {
            is_unbroken = false;
            continue;
        };
        if is_unbroken {
            sound += 1;
        }
        logged.commit = logged.commit.max(commit);
        logged.moved = logged.moved.max(moved);
    }
    let Some(state) = state else { return Ok(logged) };
    if sound < state.sectors {
        logged.damage = Some("damaged");
    } else if logged.commit < state.commit || logged.moved < read_logged(&directory.join(WITNESS))?
    {
        logged.damage = Some("from an earlier time");
    }
    Ok(logged)
}

/// The marks in each sound sector of the log of the store in `directory`, if it has one.
pub fn marks(directory: &Path) -> io::Result<impl Iterator<Item = io::Result<MarkList>> + use<>> {
    let has_log = directory.join(WAL).try_exists()?;
    let sectors = if has_log { Some(sectors(directory)?) } else { None };
    Ok(sectors.into_iter().flatten().map(|sector| Ok(read_entries(&sector?).unwrap_or_default())))
}

/// Each whole sector of the file.
fn sectors(directory: &Path) -> io::Result<impl Iterator<Item = io::Result<Sector>> + use<>> {
    let file = File::open(directory.join(WAL))?;
    let count = (file.metadata()?.len() / SECTOR_BYTES as u64).min(*SECTORS.end());
    let mut file = BufReader::with_capacity(1 << 16, file);
    Ok((0..count).map(move |_| {
        let mut sector = [0; SECTOR_BYTES];
        file.read_exact(&mut sector).map(|()| sector)
    }))
}

/// The sector's commit of sled and its sum of moves, unless it is damaged.
fn read_head(sector: &Sector) -> Option<(u64, u128)> {
    let (sum, rest) = sector.split_first_chunk()?;
    if *sum != checksum(rest) {
        return None;
    }
    let (commit, moved) = rest.split_first_chunk()?;
    Some((u64::from_be_bytes(*commit), u128::from_be_bytes(*moved.first_chunk()?)))
}

/// The sector's marks, unless it is damaged.
fn read_entries(sector: &Sector) -> Option<MarkList> {
    read_head(sector)?;
    let mut entries = &sector[HEAD_BYTES..];
    let mut key = Vec::new();
    let mut marks = MarkList::default();
    while let [new @ 1..=u8::MAX, same, mark_len, rest @ ..] = entries {
        let (new, rest) = rest.split_at_checked(usize::from(*new))?;
        let (mark, rest) = rest.split_at_checked(usize::from(*mark_len))?;
        key.truncate(usize::from(*same));
        key.extend_from_slice(new);
        let mark = mark.iter().fold(0, |mark, byte| mark << 8 | u64::from(*byte));
        let (tag, member) = mark_list::parts(str::from_utf8(&key).ok()?);
        marks.push(tag, member, mark);
        entries = rest;
    }
    Some(marks)
}

fn length(sectors: &Range<u64>) -> u64 {
    sectors.end - sectors.start
}

fn bytes(sectors: u64) -> u64 {
    sectors * SECTOR_BYTES as u64
}
