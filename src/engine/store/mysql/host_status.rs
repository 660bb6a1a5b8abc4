//! Asks a server what it holds, and what part it plays in replication.

use std::collections::HashMap;

use mysql_async::Row;

use super::dialect::{NOW_MS, UNWRITABLE};
use super::replies::{NO_SUCH_TABLE, parse, rows_unless};
use super::session::MysqlSession;
use super::sql::receipts_under;
use crate::engine::store::backend::Head;
use crate::engine::store::remote::{HostStatus, ReplicationSource, Synchrony, UNNAMED_PARTNER};
use crate::engine::store::{Error, Result};

const PRIVILEGE_NEEDED: u16 = 1227;

/// A query for the state of Galera and of replication, which any user may see. A server leaves out
/// the variables that it doesn't have.
const STATUS: &str = "SHOW GLOBAL STATUS WHERE variable_name IN (
    'wsrep_cluster_status', 'wsrep_ready', 'Slave_running', 'Slaves_running', 'Slaves_connected',
    'Rpl_semi_sync_master_status', 'Rpl_semi_sync_master_clients',
    'Rpl_semi_sync_source_status', 'Rpl_semi_sync_source_clients')";

/// A query for the settings of Group Replication. The group's members are hidden from ordinary users.
const GROUP: &str = "SHOW GLOBAL VARIABLES WHERE variable_name IN (
    'group_replication_group_name', 'group_replication_single_primary_mode')";

/// A query for the settings of semi-synchronous replication, under their old names or their new ones.
const SEMI_SYNC: &str = "SHOW GLOBAL VARIABLES LIKE 'rpl_semi_sync%'";

/// Counts the replicas that are connected. Without the privilege `PROCESS`, it finds none.
const SENDERS: &str =
    "SELECT COUNT(*) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'";

/// A semi-synchronous timeout that is this long leaves time to mend a replica before commits go on
/// without it.
const LONG_TIMEOUT_MS: u64 = 3_600_000;

/// How a server takes part in Group Replication.
#[derive(PartialEq, Eq)]
enum GroupMode {
    SinglePrimary,
    MultiPrimary,
}

/// Reads the server's header, identity and clock, and whether it takes writes. If
/// `with_replication` is set, this also asks what it replicates from.
pub async fn examine(session: &mut MysqlSession, with_replication: bool) -> Result<HostStatus> {
    // Each member has a name of its own, so nodes on two of them would record failovers without end.
    if group_mode(session).await? == Some(GroupMode::MultiPrimary) {
        return Err(Error::Unusable(
            "it runs Group Replication in multi-primary mode, and nextid needs one primary; run \
             `SELECT group_replication_switch_to_single_primary_mode()`, or with the group stopped, \
             turn group_replication_single_primary_mode on"
                .into(),
        ));
    }
    let mut status = NamedValues::default();
    if with_replication || session.dialect.is_galera {
        status = NamedValues::new(session.select(STATUS).await?);
    }
    // Such a member refuses reads too, so there is no telling what it holds.
    if session.dialect.is_galera
        && (status.get("wsrep_cluster_status") != "Primary" || status.get("wsrep_ready") != "ON")
    {
        return Err(Error::Down(
            "it is a Galera member that is cut off from its cluster, or not ready".into(),
        ));
    }
    let sql = format!("SELECT {UNWRITABLE}, {}, {NOW_MS}", session.dialect.server());
    let mut rows = session.select(&sql).await?;
    let (unwritable, server, clock_ms) = rows.pop().unwrap_or_default();
    let receipts = if with_replication {
        format!("(SELECT BIT_XOR(CRC32(CONCAT(tag, mark))) FROM {})", receipts_under(""))
    } else {
        "NULL".into()
    };
    let sql = format!(
        "SELECT header, (SELECT COALESCE(MAX(revision), 0) FROM nextid_tags), {receipts}
        FROM nextid_store"
    );
    let rows = rows_unless(session.query(&sql).await, &[NO_SUCH_TABLE])?.unwrap_or_default();
    let (header, revision, receipts_digest) = parse(rows)?.pop().unwrap_or_default();
    let sources = if with_replication {
        sources(session).await?.or_else(|| sources_from_status(&status))
    } else {
        None
    };
    let connected = sources.iter().flatten().filter(|source| source.connected);
    let partners =
        connected.map(|source| source.server.clone().unwrap_or(UNNAMED_PARTNER.into())).collect();
    let commits_wait = status.get("rpl_semi_sync_source_status") == "ON"
        && status.get("rpl_semi_sync_source_clients") == "0";
    let head = Head { header, revision, server, partners, clock_ms, ..Head::default() };
    Ok(HostStatus { head, unwritable, commits_wait, sources, receipts_digest })
}

/// A warning, if this user may not see what the server replicates from.
pub async fn missing_grant(session: &mut MysqlSession) -> Result<Option<String>> {
    if sources(session).await?.is_some() {
        return Ok(None);
    }
    let privilege = session.dialect.privilege_to_see_sources(session.connection.server_version());
    let account: String = session.select("SELECT CURRENT_USER()").await?.pop().unwrap_or_default();
    let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
    Ok(Some(format!(
        "the store's user can't see replication, so a replica that takes writes could be taken for \
         the primary, and IDs could repeat; mend it with: GRANT {privilege} ON *.* TO \
         '{user}'@'{host}'"
    )))
}

/// Whether each replica has every commit, given how many `other_hosts` the URL has. `None` if there is
/// no sign of a replica.
pub async fn synchrony(
    session: &mut MysqlSession,
    other_hosts: usize,
) -> Result<Option<Synchrony>> {
    // A majority has each commit, and the group elects its next primary from a majority.
    if group_mode(session).await?.is_some() {
        return Ok(Some(Synchrony::Full));
    }
    let status = NamedValues::new(session.select(STATUS).await?);
    let settings = NamedValues::new(session.select(SEMI_SYNC).await?);
    let senders: Vec<u64> = session.select(SENDERS).await?;
    let listed = if session.dialect.is_galera { 0 } else { other_hosts as u64 };
    let replicas = listed
        .max(senders.first().copied().unwrap_or(0))
        .max(status.number("replicas_connected"))
        .max(status.number("rpl_semi_sync_source_clients"));
    if settings.get("rpl_semi_sync_source_enabled") != "ON" {
        return Ok((replicas > 0).then_some(Synchrony::Asynchronous));
    }
    // MariaDB has no such setting, and waits for one.
    let awaited = settings.number("rpl_semi_sync_source_wait_for_replica_count").max(1);
    let can_fall_back = settings.number("rpl_semi_sync_source_timeout") < LONG_TIMEOUT_MS
        || settings.get("rpl_semi_sync_source_wait_no_replica") == "OFF";
    Ok(Some(if status.get("rpl_semi_sync_source_status") != "ON" {
        Synchrony::FallenBack
    } else if can_fall_back {
        Synchrony::CanFallBack
    } else if replicas > awaited {
        Synchrony::Partial
    } else {
        Synchrony::Full
    }))
}

/// The mode of the group that the server is set up for, if any. It can change under a connection.
async fn group_mode(session: &mut MysqlSession) -> Result<Option<GroupMode>> {
    if !session.dialect.has_group_plugin {
        return Ok(None);
    }
    let group = NamedValues::new(session.select(GROUP).await?);
    if group.get("group_replication_group_name").is_empty() {
        return Ok(None);
    }
    Ok(Some(match group.get("group_replication_single_primary_mode") {
        "OFF" => GroupMode::MultiPrimary,
        _ => GroupMode::SinglePrimary,
    }))
}

/// The servers that this one replicates from. `None` if this user may not see them.
async fn sources(session: &mut MysqlSession) -> Result<Option<Vec<ReplicationSource>>> {
    let sql = session.dialect.show_sources(session.connection.server_version());
    let rows = rows_unless(session.query(sql).await, &[PRIVILEGE_NEEDED])?;
    Ok(rows.map(|rows| rows.iter().filter_map(|row| source(&NamedValues::of_row(row))).collect()))
}

/// Reads one row of the replica's status. `None` once replication from that source has been
/// stopped.
fn source(row: &NamedValues) -> Option<ReplicationSource> {
    let receiving = row.get("replica_io_running");
    let applying = row.get("replica_sql_running");
    if receiving == "No" && applying == "No" {
        return None;
    }
    // Until it has connected, a replica may not know its source's name.
    let server = row.0.get("source_uuid").or(row.0.get("source_server_id"));
    Some(ReplicationSource {
        server: server.filter(|name| !matches!(name.as_str(), "" | "0")).cloned(),
        connected: receiving == "Yes",
        applied: row.get("source_log_file") == row.get("relay_source_log_file")
            && row.get("read_source_log_pos") == row.get("exec_source_log_pos"),
        remedy: None,
    })
}

/// The fallback for a user who may not list sources: MariaDB shows anyone that it is applying a
/// source's log. If it is not, this is `None`, since it may still be a replica that an error has
/// stopped.
fn sources_from_status(status: &NamedValues) -> Option<Vec<ReplicationSource>> {
    let connected = status.get("replica_running") == "ON";
    if !connected && matches!(status.get("replicas_running"), "" | "0") {
        return None;
    }
    Some(vec![ReplicationSource { server: None, connected, applied: true, remedy: None }])
}

/// Values by name, in lower case and in the words of the newest MySQL.
#[derive(Default)]
struct NamedValues(HashMap<String, String>);

impl NamedValues {
    fn new(pairs: impl IntoIterator<Item = (String, String)>) -> Self {
        let rename = |name: String| {
            name.to_lowercase().replace("master", "source").replace("slave", "replica")
        };
        Self(pairs.into_iter().map(|(name, value)| (rename(name), value)).collect())
    }

    fn of_row(row: &Row) -> Self {
        Self::new(row.columns_ref().iter().enumerate().filter_map(|(index, column)| {
            Some((column.name_str().into(), row.get_opt(index)?.ok()?))
        }))
    }

    /// The value with this name, or an empty string if there is none.
    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// The number with this name, or 0 if there is none.
    fn number(&self, name: &str) -> u64 {
        self.get(name).parse().unwrap_or(0)
    }
}
