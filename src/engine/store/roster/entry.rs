//! The roster's rows, which a back end keeps as receipts.
//!
//! | Name | Value |
//! |---|---|
//! | The entry's id, `/n`, and a description of the process in hexadecimal | When the entry was last renewed |
//! | The entry's id, `/`, and a lane's number | That lane's receipt |
//!
//! An id is the process's random name, `/`, and a number that rises each time that it enrols.

use std::collections::BTreeMap;

use crate::engine::store::backend::{Backend, Result};

/// The header lists the addresses of absent nodes, and must stay short.
const MOST_ADDRESS_BYTES: usize = 72;

/// A process that uses the store: a server, a program with the library, or a tool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RosterEntry {
    pub id: String,
    /// A server's host and port, or else the host and the number of the process.
    pub address: String,
    pub version: String,
    /// When the process started, in Unix milliseconds.
    pub started_ms: u64,
    /// When it last wrote one of its rows.
    pub seen_ms: u64,
}

/// The rows that have one id.
#[derive(Default)]
pub struct EntryRows {
    /// The row with the description. Without it, the others are left over from an entry that is gone.
    entry: Option<(String, u64)>,
    lanes: Vec<(String, u64)>,
}

/// The rows of each id.
pub struct Roster(pub BTreeMap<String, EntryRows>);

impl EntryRows {
    /// The name and the value of each, that of the entry first.
    pub fn iter(&self) -> impl Iterator<Item = &(String, u64)> {
        self.entry.iter().chain(&self.lanes)
    }

    pub fn value_of(&self, row: &str) -> Option<u64> {
        self.iter().find(|(name, _)| name == row).map(|(_, value)| *value)
    }

    /// The highest value, which is the time of the last write.
    pub fn latest_ms(&self) -> u64 {
        self.iter().map(|(_, value)| *value).max().unwrap_or(0)
    }
}

impl Roster {
    /// Reads the rows whose ids start with `prefix`.
    pub async fn read(backend: &dyn Backend, prefix: &str) -> Result<Self> {
        let mut by_id = BTreeMap::<String, EntryRows>::new();
        for (name, value) in backend.receipts(prefix).await? {
            let (id, rest) = name.rsplit_once('/').unwrap_or((&name, ""));
            let rows = by_id.entry(id.into()).or_default();
            if rest.starts_with('n') {
                rows.entry = Some((name, value));
            } else {
                rows.lanes.push((name, value));
            }
        }
        Ok(Self(by_id))
    }

    /// The entries, oldest first.
    pub fn entries(&self) -> Vec<RosterEntry> {
        let mut entries: Vec<_> = self.0.iter().filter_map(|(id, rows)| parse(id, rows)).collect();
        entries.sort_by_key(|entry| entry.started_ms);
        entries
    }

    /// When any row was last written.
    pub fn latest_ms(&self) -> Option<u64> {
        self.0.values().map(EntryRows::latest_ms).max()
    }
}

/// The name of the row with the description.
pub fn entry_row(id: &str, address: &str, started_ms: u64) -> String {
    let start = format!("{started_ms} {} ", env!("CARGO_PKG_VERSION"));
    let address = &address.as_bytes()[..address.len().min(MOST_ADDRESS_BYTES)];
    format!("{id}/n{}{}", hex::encode(start), hex::encode(address))
}

pub fn lane_row(id: &str, lane: usize) -> String {
    format!("{id}/{lane}")
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// An entry whose description can't be read still counts, and so is waited for.
fn parse(id: &str, rows: &EntryRows) -> Option<RosterEntry> {
    let (_, digits) = rows.entry.as_ref()?.0.rsplit_once("/n")?;
    let description = hex::decode(digits).unwrap_or_default();
    let description = String::from_utf8_lossy(&description).replace(char::is_control, " ");
    let mut words = description.splitn(3, ' ');
    Some(RosterEntry {
        id: id.into(),
        started_ms: words.next().and_then(|word| word.parse().ok()).unwrap_or(0),
        version: words.next().unwrap_or_default().into(),
        address: words.next().unwrap_or_default().into(),
        seen_ms: rows.latest_ms(),
    })
}
