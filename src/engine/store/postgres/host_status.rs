//! Asks a server what it holds and what part it plays. None of this needs a privileged user.

use tokio_postgres::Row;
use tokio_postgres::error::{DbError, SqlState};

use super::connection::PostgresConnection;
use super::replies::{column, failure};
use super::{schema, standbys, subscriptions};
use crate::engine::store::backend::{Head, can_lose_commits};
use crate::engine::store::remote::{HostStatus, Synchrony};
use crate::engine::store::{Error, Result};

/// An expression for the server's name: the system identifier, which standbys share, and the
/// timeline, which a promotion changes. The timeline is taken from the name of the current WAL
/// file, because the control file has the old one until the next checkpoint. It is null on a
/// standby.
pub const SERVER: &str = "CASE WHEN NOT pg_is_in_recovery() THEN
    (SELECT system_identifier FROM pg_control_system()) || '/'
        || ltrim(left(pg_walfile_name(pg_current_wal_lsn()), 8), '0') END";

/// How a server says that a function in [`SERVER`] is denied, missing or turned off.
const REFUSALS: [SqlState; 4] = [
    SqlState::INSUFFICIENT_PRIVILEGE,
    SqlState::UNDEFINED_FUNCTION,
    SqlState::FEATURE_NOT_SUPPORTED,
    SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
];

/// Five columns: the server's clock, why it takes no writes, which standbys it waits for, which are
/// connected, and whether it has a subscription. A user without `pg_read_all_stats` sees each
/// standby's name, but null for its state.
const ROLE: &str = "
    (extract(epoch FROM clock_timestamp()) * 1000)::bigint,
    CASE WHEN pg_is_in_recovery() THEN 'it is a standby'
        WHEN current_setting('transaction_read_only')::boolean
        THEN 'it is read-only (default_transaction_read_only is on)' END,
    current_setting('synchronous_standby_names'),
    ARRAY(SELECT application_name FROM pg_stat_replication
        WHERE application_name IS NOT NULL AND coalesce(state, 'streaming') = 'streaming'),
    EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = to_regclass('nextid_marks'))";

const RISKY_SETTINGS: &str = "
    SELECT name || ' is off' FROM pg_settings
    WHERE name IN ('fsync', 'full_page_writes') AND setting = 'off'
    UNION ALL SELECT 'synchronous_commit is ' || reset_val || ' (nextid turns it on for itself)'
    FROM pg_settings WHERE name = 'synchronous_commit' AND reset_val IN ('off', 'local')";

/// Which standbys the server waits for, and the names of those that are connected, in any state.
const STANDBYS: &str = "
    SELECT current_setting('synchronous_standby_names'),
        ARRAY(SELECT application_name FROM pg_stat_replication
            WHERE application_name <> 'pg_basebackup')";

/// Reads the server's header, identity and clock, and its part in replication.
pub async fn examine(connection: &mut PostgresConnection) -> Result<HostStatus> {
    let search = schema::find(connection).await?;
    let row = ask(connection, search.found).await?;
    let header: Option<String> = column(&row, 0)?;
    let head = Head {
        may_not_be_new: if header.is_none() { search.may_not_be_new() } else { None },
        header,
        revision: column::<Option<i64>>(&row, 1)?.unwrap_or(0) as u64,
        server: column(&row, 2)?,
        clock_ms: column::<i64>(&row, 3)?.try_into().ok(),
        ..Head::default()
    };
    let has_subscription: bool = column(&row, 7)?;
    let sources =
        if has_subscription { subscriptions::sources(connection).await? } else { Vec::new() };
    Ok(HostStatus {
        head,
        unwritable: column(&row, 4)?,
        commits_wait: standbys::too_few(column(&row, 5)?, &column::<Vec<&str>>(&row, 6)?),
        sources: Some(sources),
        receipts_digest: None,
    })
}

/// Reads the header, the revision, [`SERVER`] and [`ROLE`]. It is one statement, so that all the
/// answers are one server's even behind a pooler.
async fn ask(connection: &mut PostgresConnection, has_tables: bool) -> Result<Row> {
    let store = if has_tables {
        "(SELECT header FROM nextid_store), (SELECT revision FROM nextid_store)"
    } else {
        "NULL::text, NULL::bigint"
    };
    let select = |server| format!("SELECT {store}, {server}, {ROLE}");
    let mut refusal = connection.identity_refusal.clone();
    if refusal.is_none() {
        match connection.read(&select(SERVER), &[]).await {
            Err(error) if error.code().is_some_and(|code| REFUSALS.contains(code)) => {
                refusal = error.as_db_error().cloned();
            }
            reply => return only_row(reply.map_err(failure)?),
        }
    }
    let rows = connection.read(&select("NULL::text"), &[]).await.map_err(failure)?;
    connection.identity_refusal = refusal;
    only_row(rows)
}

fn only_row(mut rows: Vec<Row>) -> Result<Row> {
    rows.pop().ok_or(Error::Down("it returned no row".into()))
}

/// Whether each standby has every commit, given how many `other_hosts` the URL has. `None` if there is
/// no sign of a standby.
pub async fn synchrony(
    connection: &mut PostgresConnection,
    other_hosts: usize,
) -> Result<Option<Synchrony>> {
    let row = only_row(connection.read(STANDBYS, &[]).await.map_err(failure)?)?;
    Ok(standbys::synchrony(column(&row, 0)?, &column::<Vec<&str>>(&row, 1)?, other_hosts))
}

/// Warns of settings that can lose a commit, and of a server that won't say which one it is.
pub async fn warnings(connection: &mut PostgresConnection) -> Result<Vec<String>> {
    let rows = connection.read(RISKY_SETTINGS, &[]).await.map_err(failure)?;
    let mut warnings: Vec<_> =
        rows.iter().map(|row| column(row, 0).map(can_lose_commits)).collect::<Result<_>>()?;
    ask(connection, false).await?;
    if let Some(refusal) = &connection.identity_refusal {
        warnings.push(cannot_see_failovers(refusal));
    }
    Ok(warnings)
}

fn cannot_see_failovers(refusal: &DbError) -> String {
    let remedy = if *refusal.code() == SqlState::INSUFFICIENT_PRIVILEGE {
        "if you can, grant this user EXECUTE on pg_control_system, pg_current_wal_lsn and \
         pg_walfile_name"
    } else {
        "let only a standby that has every commit take over, or IDs could repeat"
    };
    format!(
        "the store's server does not say which server it is ({}), so nextid can't tell when a \
         standby takes its place; {remedy}",
        refusal.message()
    )
}
