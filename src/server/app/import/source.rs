//! Reads the keys of a Redis or Valkey server, or of each master of a cluster. It writes nothing there.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use redis::{Value, cmd};

use super::link::{Link, Server};
use super::scan::{Key, Scan};

const CLUSTER_SLOTS: u64 = 16_384;

/// A scan of all the masters, one after another.
pub struct Source {
    seed: Server,
    /// `None` unless it is a cluster.
    slots: Option<BTreeSet<SlotRange>>,
    /// The masters that are left, last first.
    masters: Vec<Server>,
    /// The one that is being read.
    current: Option<Scan>,
    /// The other databases that have keys.
    unread: BTreeSet<String>,
}

/// The first and the last slot of a range, and the host and the port of its master.
type SlotRange = (u64, u64, String, u16);

impl Source {
    /// Connects, and finds the masters. It refuses a server whose values can't be trusted.
    pub fn open(seed: Server) -> Result<Self> {
        let mut link = seed.connect()?;
        let info = link.info()?;
        ensure!(
            !info.contains_key("nextid_version"),
            "{}: this is nextid, not Redis; to move between stores, use `nextid migrate`",
            link.name
        );
        let slots = is(&info, "cluster_enabled", "1").then(|| slots(&mut link)).transpose()?;
        let masters = slots.as_ref().map_or(vec![seed.clone()], |slots| masters(&seed, slots));
        masters.iter().try_for_each(|master| check_master(&mut master.connect()?).map(drop))?;
        Ok(Self { seed, slots, masters, current: None, unread: BTreeSet::new() })
    }

    /// The next keys that match or fields of such keys, or `None` at the end. As with any `SCAN`, one
    /// may come twice, and one that is made meanwhile may not come.
    pub fn next_page(&mut self, pattern: &str) -> Result<Option<Vec<Key>>> {
        let mut scan = match self.current.take() {
            Some(current) => current,
            None => match self.masters.pop() {
                Some(master) => Scan::new(master.connect()?),
                None => return Ok(None),
            },
        };
        let keys = scan.next_page(pattern)?;
        if scan.is_finished() {
            let own = format!("db{}", self.seed.database());
            let fields = check_master(&mut scan.link)?.into_iter();
            let others = fields.filter(|(name, value)| {
                *name != own && name.starts_with("db") && value.starts_with("keys=")
            });
            self.unread.extend(others.map(|(name, _)| name));
        } else {
            self.current = Some(scan);
        }
        Ok(Some(keys))
    }

    /// Checks that no key can have moved past the scan. Returns what the operator should know.
    pub fn finish(self) -> Result<Option<String>> {
        if let Some(before) = &self.slots {
            let is_same = slots(&mut self.seed.connect()?)? == *before;
            ensure!(
                is_same,
                "the cluster's slots have moved, so keys may be missing; run it again"
            );
        }
        let names = Vec::from_iter(self.unread).join(", ");
        Ok((!names.is_empty())
            .then(|| format!("Redis also has keys in {names}, which was not read.")))
    }
}

/// Refuses anything but a master whose keys stay where they are. Returns its `INFO`.
fn check_master(link: &mut Link) -> Result<BTreeMap<String, String>> {
    let (info, name) = (link.info()?, link.name.clone());
    // Valkey has its own name for the field.
    let is_sentinel = is(&info, "redis_mode", "sentinel") || is(&info, "server_mode", "sentinel");
    ensure!(!is_sentinel, "{name}: this is a Sentinel; give the address of its master");
    ensure!(
        !is(&info, "role", "slave"),
        "{name}: this is a replica, whose counters may be behind; give the address of its master"
    );
    if is(&info, "cluster_enabled", "1") {
        // A slot on the move is listed as `[slot->-node]` or `[slot-<-node]`.
        let nodes: String = link.call(cmd("CLUSTER").arg("NODES"))?;
        let is_moving = nodes.contains("->-") || nodes.contains("-<-");
        ensure!(
            !is_moving,
            "{name}: a slot is being moved, so keys could be missed; wait for that"
        );
    }
    Ok(info)
}

fn is(info: &BTreeMap<String, String>, field: &str, value: &str) -> bool {
    info.get(field).is_some_and(|found| found == value)
}

fn slots(link: &mut Link) -> Result<BTreeSet<SlotRange>> {
    let ranges: Vec<Vec<Value>> = link.call(cmd("CLUSTER").arg("SLOTS"))?;
    let parse = |range: &Vec<Value>| {
        let [Value::Int(first), Value::Int(last), Value::Array(master), ..] = &range[..] else {
            return None;
        };
        let [host, Value::Int(port), ..] = &master[..] else { return None };
        let host = link.parse::<Option<String>>(host.clone()).ok()?.unwrap_or_default();
        Some(((*first).try_into().ok()?, (*last).try_into().ok()?, host, (*port).try_into().ok()?))
    };
    let slots: Option<BTreeSet<SlotRange>> = ranges.iter().map(parse).collect();
    let slots = slots.with_context(|| format!("{}: can't read its CLUSTER SLOTS", link.name))?;
    let sizes = slots.iter().map(|(first, last, ..)| last.saturating_sub(*first) + 1);
    ensure!(
        sizes.fold(0, u64::saturating_add) == CLUSTER_SLOTS,
        "{}: some of the cluster's slots have no master, so keys would be missed",
        link.name
    );
    Ok(slots)
}

fn masters(seed: &Server, slots: &BTreeSet<SlotRange>) -> Vec<Server> {
    let addresses: BTreeSet<_> = slots.iter().map(|(_, _, host, port)| (host, *port)).collect();
    addresses.into_iter().map(|(host, port)| seed.sibling(host, port)).collect()
}
