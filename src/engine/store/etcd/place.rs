//! The signals of an etcd store's place.
//!
//! A snapshot that is restored with the same peers has the same cluster id and the same revisions, but its
//! raft log starts again. Each revision takes an entry of that log, so the log's *lead* over the revision
//! never falls in the life of a cluster, and a restore takes it far below 0. The stamp holds a lead that
//! the cluster has had.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::gateway::GatewayClient;
use super::keys::{Keyspace, malformed};
use crate::engine::store::place::{Place, Signals};
use crate::engine::store::{Error, Result};

pub const STAMP_KEY: &str = "place";

/// The stamp's value.
#[derive(Deserialize, Serialize)]
struct Stamp {
    /// `None` if no user has been allowed to see it.
    lead: Option<i64>,
    written_ms: u64,
    /// The version that etcd gives the key with this write. An old value that is put back gets another.
    version: i64,
}

/// What one member says of the place.
pub struct StampReading {
    pub place: Place,
    /// The stamp's revision, version and lead.
    revision: i64,
    version: i64,
    lead: Option<i64>,
    /// An index of the log that the member had applied. `None` if it doesn't say.
    applied: Option<i64>,
}

/// Judges the stamp, which is the read with this `index` in `reply`.
pub async fn read(
    client: &mut GatewayClient,
    keys: &Keyspace,
    reply: &Value,
    index: usize,
) -> Result<StampReading> {
    let key = &reply["responses"][index]["response_range"]["kvs"][0];
    let revision = number(&key["mod_revision"]);
    let version = number(&key["version"]);
    let stamp = keys
        .found(reply, index)?
        .pop()
        .and_then(|pair| serde_json::from_str::<Stamp>(&pair.value).ok());
    let status = status_after(client, revision.unwrap_or(0)).await?;
    // The revision is read before the index, so this errs high.
    let revisions = [reply, &status].map(|reply| number(&reply["header"]["revision"]));
    let lowest_revision = revisions.into_iter().flatten().min();
    let lead =
        number(&status["raftIndex"]).zip(lowest_revision).map(|(index, revision)| index - revision);
    let recorded = stamp.as_ref().and_then(|stamp| stamp.lead);

    let text = |value: &Value| value.as_str().map(str::to_owned);
    let created = if stamp.is_some() { text(&key["create_revision"]) } else { None };
    let mut signals = Signals::from([("stamp", created)]);
    if let Some(id) = text(&reply["header"]["cluster_id"]) {
        signals.insert("cluster", Some(id));
    }
    let has_fallen = lead.zip(recorded).is_some_and(|(lead, recorded)| lead < recorded);
    let is_put_back = stamp.as_ref().is_some_and(|stamp| Some(stamp.version) != version);
    Ok(StampReading {
        place: Place {
            signals,
            is_foreign: has_fallen || is_put_back,
            written_ms: stamp.map(|stamp| stamp.written_ms),
        },
        revision: revision.unwrap_or(0),
        version: version.unwrap_or(0),
        lead: recorded,
        applied: number(&status["raftAppliedIndex"]),
    })
}

impl StampReading {
    /// Whether the member shows this user its raft log.
    pub fn sees_log(&self) -> bool {
        self.applied.is_some()
    }

    /// Replaces the stamp that was read. Returns `false` if another writer came first.
    pub async fn write_stamp(
        &self,
        client: &mut GatewayClient,
        keys: &Keyspace,
        now_ms: u64,
    ) -> Result<bool> {
        // The revision is read after the index, so this errs low.
        let later = client.read("kv/txn", &json!({"success": [keys.get(STAMP_KEY)]})).await?;
        let revision = number(&later["header"]["revision"]).ok_or_else(malformed)?;
        let lead = self.applied.map(|index| index - revision);
        let is_new = self.place.needs_stamp();
        let stamp = Stamp {
            lead: if is_new { lead } else { lead.max(self.lead) },
            written_ms: now_ms,
            version: self.version + 1,
        };
        let put = keys.put(STAMP_KEY, &serde_json::to_string(&stamp).expect("plain data"));
        let unchanged = keys.has_revision(STAMP_KEY, self.revision as u64);
        let reply = client.write(&json!({"compare": [unchanged], "success": [put]})).await?;
        Ok(reply["succeeded"] == true)
    }
}

/// The status of a member that has this revision, or null if this user may not see it: etcd 3.6 shows it
/// only to root. Behind a proxy, the member that answers may lag.
async fn status_after(client: &mut GatewayClient, revision: i64) -> Result<Value> {
    for _ in 0..3 {
        match client.read_if_permitted("maintenance/status", &json!({})).await? {
            None => return Ok(Value::Null),
            Some(status) if number(&status["header"]["revision"]) >= Some(revision) => {
                return Ok(status);
            }
            Some(_) => {}
        }
    }
    Err(Error::Down("it is behind its cluster".into()))
}

/// The gateway gives 64-bit numbers as strings.
fn number(value: &Value) -> Option<i64> {
    value.as_str()?.parse().ok()
}
