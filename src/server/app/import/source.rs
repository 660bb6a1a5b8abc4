//! Reads the keys of a Redis or Valkey server, or of each master of a cluster. It writes nothing there.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use redis::{Value, cmd};

use super::connection::{ImportConnection, ServerAddress};
use super::scan::{RedisKey, Scan};

const CLUSTER_SLOTS: u64 = 16_384;

/// A scan of all the masters, one after another.
pub struct RedisSource {
    seed: ServerAddress,
    /// `None` unless it is a cluster.
    slots: Option<BTreeSet<SlotRange>>,
    /// The masters that are left, last first.
    masters: Vec<ServerAddress>,
    /// The one that is being read.
    current: Option<Scan>,
    /// The other databases that have keys.
    unread: BTreeSet<String>,
}

/// A range of a cluster's slots, and the address of its master.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SlotRange {
    first: u64,
    last: u64,
    host: String,
    port: u16,
}

impl RedisSource {
    /// Connects, and finds the masters. It refuses a server whose values can't be trusted.
    pub fn open(seed: ServerAddress) -> Result<Self> {
        let mut connection = seed.connect()?;
        let info = connection.info()?;
        ensure!(
            !info.contains_key("nextid_version"),
            "{}: this is nextid, not Redis; to move between stores, use `nextid migrate`",
            connection.name
        );
        let is_cluster = is(&info, "cluster_enabled", "1");
        let slots = if is_cluster { Some(slots(&mut connection)?) } else { None };
        let masters = match &slots {
            Some(slots) => masters(&seed, slots),
            None => vec![seed.clone()],
        };
        for master in &masters {
            check_master(&mut master.connect()?)?;
        }
        Ok(Self { seed, slots, masters, current: None, unread: BTreeSet::new() })
    }

    /// The next keys that match or fields of such keys, or `None` at the end. As with any `SCAN`, one
    /// may come twice, and one that is made meanwhile may not come.
    pub fn next_page(&mut self, pattern: &str) -> Result<Option<Vec<RedisKey>>> {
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
            for (name, value) in check_master(&mut scan.connection)? {
                if name != own && name.starts_with("db") && value.starts_with("keys=") {
                    self.unread.insert(name);
                }
            }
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
        if self.unread.is_empty() {
            return Ok(None);
        }
        let names = Vec::from_iter(self.unread).join(", ");
        Ok(Some(format!("Redis also has keys in {names}, which was not read.")))
    }
}

/// Refuses anything but a master whose keys stay where they are. Returns its `INFO`.
fn check_master(connection: &mut ImportConnection) -> Result<BTreeMap<String, String>> {
    let info = connection.info()?;
    let name = connection.name.clone();
    // Valkey has its own name for the field.
    let is_sentinel = is(&info, "redis_mode", "sentinel") || is(&info, "server_mode", "sentinel");
    ensure!(!is_sentinel, "{name}: this is a Sentinel; give the address of its master");
    ensure!(
        !is(&info, "role", "slave"),
        "{name}: this is a replica, whose counters may be behind; give the address of its master"
    );
    if is(&info, "cluster_enabled", "1") {
        // A slot on the move is listed as `[slot->-node]` or `[slot-<-node]`.
        let nodes: String = connection.call(cmd("CLUSTER").arg("NODES"))?;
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

fn slots(connection: &mut ImportConnection) -> Result<BTreeSet<SlotRange>> {
    let ranges: Vec<Vec<Value>> = connection.call(cmd("CLUSTER").arg("SLOTS"))?;
    let parse = |range: &Vec<Value>| {
        let [Value::Int(first), Value::Int(last), Value::Array(master), ..] = &range[..] else {
            return None;
        };
        let [host, Value::Int(port), ..] = &master[..] else { return None };
        let host = connection.parse::<Option<String>>(host.clone()).ok()?.unwrap_or_default();
        Some(SlotRange {
            first: (*first).try_into().ok()?,
            last: (*last).try_into().ok()?,
            host,
            port: (*port).try_into().ok()?,
        })
    };
    let slots: Option<BTreeSet<SlotRange>> = ranges.iter().map(parse).collect();
    let slots =
        slots.with_context(|| format!("{}: can't read its CLUSTER SLOTS", connection.name))?;
    let sizes = slots.iter().map(|range| range.last.saturating_sub(range.first) + 1);
    ensure!(
        sizes.fold(0, u64::saturating_add) == CLUSTER_SLOTS,
        "{}: some of the cluster's slots have no master, so keys would be missed",
        connection.name
    );
    Ok(slots)
}

fn masters(seed: &ServerAddress, slots: &BTreeSet<SlotRange>) -> Vec<ServerAddress> {
    let addresses: BTreeSet<_> = slots.iter().map(|range| (&range.host, range.port)).collect();
    addresses.into_iter().map(|(host, port)| seed.sibling(host, port)).collect()
}
