//! Tells a logical subscriber that still follows its publisher from one that has been promoted.

use tokio_postgres::error::SqlState;

use super::connection::PostgresConnection;
use super::replies::{column, failure};
use crate::engine::store::Result;
use crate::engine::store::remote::ReplicationSource;

/// For each subscription that has tables of the store: its name, whether it may still apply changes,
/// and whether it has finished the first copy of those tables. A worker outlives `DISABLE` for a
/// moment.
///
/// The join is by name, since before PostgreSQL 14 an ordinary user can't read `pg_subscription.oid`.
const SUBSCRIPTIONS: &str = "
    SELECT quote_ident(subname), bool_or(subenabled OR pid IS NOT NULL), bool_and(srsubstate = 'r')
    FROM pg_subscription_rel
        JOIN pg_stat_subscription ON subid = srsubid
        JOIN pg_subscription USING (subname)
    WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND srrelid IN (to_regclass('nextid_store'), to_regclass('nextid_tags'),
            to_regclass('nextid_marks'), to_regclass('nextid_members'))
    GROUP BY subname ORDER BY subname";

/// The publishers that a subscriber must still count as a replica of.
pub async fn sources(connection: &mut PostgresConnection) -> Result<Vec<ReplicationSource>> {
    let rows = match connection.read(SUBSCRIPTIONS, &[]).await {
        Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
            let remedy = "this user can't see whether its subscription is disabled, so if it is \
                the new primary, drop that subscription";
            return Ok(vec![publisher(remedy.into())]);
        }
        rows => rows.map_err(failure)?,
    };
    let mut sources = Vec::new();
    for row in &rows {
        let name: &str = column(row, 0)?;
        let (is_running, has_copied): (bool, bool) = (column(row, 1)?, column(row, 2)?);
        if !has_copied {
            sources.push(publisher(format!(
                "its subscription {name} has not finished copying the store's tables, so it can't \
                 be the new primary"
            )));
        } else if is_running {
            sources.push(publisher(format!(
                "if it is the new primary, run `ALTER SUBSCRIPTION {name} DISABLE` there"
            )));
        }
    }
    Ok(sources)
}

/// Which server it is, and how far the subscriber has come, is not for every user to see.
fn publisher(remedy: String) -> ReplicationSource {
    ReplicationSource { server: None, connected: true, applied: false, remedy: Some(remedy) }
}
