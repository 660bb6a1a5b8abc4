//! Sends counters to a nextid node.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use redis::Value;

use super::connection::{ImportConnection, ServerAddress};

/// Counters that get `LOADING` are sent again, until none has got through for this long.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// A counter to copy.
pub struct RedisCounter {
    pub name: String,
    /// The next ID must be above this.
    pub last: u64,
    pub expires: bool,
}

/// What nextid had of a counter before.
pub struct PriorValue {
    pub is_member: bool,
    /// `None` if the counter is new.
    pub last: Option<i64>,
}

/// The node that is imported into.
pub struct NextidTarget {
    connection: ImportConnection,
    dry_run: bool,
    /// Whether other nodes can have the same tags.
    pub is_shared: bool,
    is_striped: bool,
}

impl NextidTarget {
    /// Connects, and refuses any server but a nextid that can import.
    pub fn open(server: &ServerAddress, dry_run: bool) -> Result<Self> {
        let mut connection = server.connect()?;
        let info = connection.info()?;
        let name = &connection.name;
        ensure!(info.contains_key("nextid_version"), "{name}: this is not nextid");
        let has = |field| info.get(field).map(|count| count != "0");
        let Some((is_shared, is_striped)) = has("stores_shared").zip(has("stores_striped")) else {
            bail!("{name}: this nextid is too old to import into; upgrade it");
        };
        Ok(Self { connection, dry_run, is_shared, is_striped })
    }

    /// Imports the counters. For each, in order, it gives what was there, or why it was refused.
    pub fn import(&mut self, counters: &[RedisCounter]) -> Result<Vec<Result<PriorValue, String>>> {
        let mut outcomes = Vec::new();
        let mut waiting = Vec::from_iter(0..counters.len());
        let mut progressed = Instant::now();
        while !waiting.is_empty() {
            let mut commands = redis::pipe();
            for RedisCounter { name, last, .. } in waiting.iter().map(|index| &counters[*index]) {
                commands.cmd("TAG").arg("IMPORT").arg(name).arg(last);
                if self.dry_run {
                    commands.arg("DRYRUN");
                }
            }
            let replies = self.connection.call_all(&commands)?;
            for (index, reply) in std::mem::take(&mut waiting).into_iter().zip(replies) {
                let outcome = match reply {
                    Value::ServerError(error)
                        if error.code() == "LOADING" && progressed.elapsed() < PATIENCE =>
                    {
                        waiting.push(index);
                        continue;
                    }
                    // These two would be the answer for most other counters too, so they end the import.
                    Value::ServerError(error) if !["LOADING", "NOPERM"].contains(&error.code()) => {
                        Err(format!("{} {}", error.code(), error.details().unwrap_or_default()))
                    }
                    reply => {
                        let (kind, last): (String, _) = self.connection.parse(reply)?;
                        Ok(PriorValue { is_member: kind == "member", last })
                    }
                };
                outcomes.push((index, outcome));
                progressed = Instant::now();
            }
            if !waiting.is_empty() {
                std::thread::sleep(RETRY_PAUSE);
            }
        }
        outcomes.sort_by_key(|(index, _)| *index);
        Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
    }

    /// What the operator should know.
    pub fn note(&self) -> Option<String> {
        let note =
            "This node has a striped store. Import into a node of each stripe that it lacks too.";
        self.is_striped.then(|| note.into())
    }
}
