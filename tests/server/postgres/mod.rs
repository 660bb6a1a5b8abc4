//! What is particular to PostgreSQL.

mod commits;
mod outages;
mod replicas;
mod subscribers;
mod twins;
mod which_store;

use super::common::{TINY, config, large_draw};
use super::support::databases::{Database, PgBouncer, Postgres};
use super::support::process::run;
use super::support::proxy::Proxy;
use super::*;

const MARK: &str = "SELECT mark FROM nextid_marks WHERE tag = 'count'";

/// The sessions of nodes, as the end of a query.
const SESSIONS: &str = "FROM pg_stat_activity WHERE application_name = 'nextid'";

/// Which server the header of the user `app` names as the primary.
const RECORDED_SERVER: &str = "SELECT header::json #>> '{primary,server}' FROM app.nextid_store";

fn number(database: &Postgres, sql: &str) -> u64 {
    database.sql(sql).parse().unwrap()
}

fn as_app(url: &str) -> String {
    url.replace("//nextid:", "//app:")
}

/// `url`, with another host after its own.
fn with_next_host(url: &str, port: u16) -> String {
    url.replace("/postgres", &format!(",127.0.0.1:{port}/postgres"))
}

/// Leaves the pooler with several sessions, which it then takes in turn.
fn open_sessions(database: &Postgres, url: &str) {
    let meet = "DO $$ BEGIN FOR attempt IN 1..6000 LOOP
        PERFORM pg_stat_clear_snapshot(), pg_sleep(0.01);
        EXIT WHEN (SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'DO $%') >= 3;
        END LOOP; END $$";
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| run(&mut database.psql(url, meet)));
        }
    });
}
