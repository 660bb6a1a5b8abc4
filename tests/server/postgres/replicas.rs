//! What a node says of the standbys that it sees. Its user has no privileges.

use super::*;
use crate::databases::replica_warnings::{
    NEEDS_EVERY_NODE, REPEATS, SET_SKIP, SET_TRUST, SKIP, TRUST, assert_warns,
};

#[test]
#[ignore = "needs PostgreSQL"]
fn the_warning_fits_the_replication() {
    let primary = Postgres::new();
    let url = primary.user("app");
    assert_warns(&url, "", &[]);
    assert_warns(&url, TRUST, &[]);
    let with_silent_host = with_next_host(&url, support::process::free_port());
    assert_warns(&with_silent_host, "", &[NEEDS_EVERY_NODE, SET_SKIP]);

    let _standbys = ["b", "c"].map(|name| {
        let standby = primary.asynchronous_standby();
        standby.set("primary_conninfo", &format!("{}?application_name={name}", primary.url()));
        standby
    });
    let names = "SELECT application_name FROM pg_stat_replication ORDER BY 1";
    until("both have their names", || primary.sql(names) == "b\nc");
    assert_warns(&url, "", &[NEEDS_EVERY_NODE, "is asynchronous", SET_SKIP]);
    assert_warns(&url, TRUST, &[REPEATS, "is asynchronous"]);

    for setting in ["ANY 1 (b, c)", "b", "*"] {
        primary.set("synchronous_standby_names", setting);
        assert_warns(&url, TRUST, &[REPEATS, "not every replica"]);
    }
    primary.set("synchronous_standby_names", "ANY 2 (b, c)");
    assert_warns(&url, "", &[NEEDS_EVERY_NODE, SET_TRUST]);
    assert_warns(&url, TRUST, &[]);

    primary.set("synchronous_standby_names", "");
    assert_warns(&url, SKIP, &[]);
    // The store remembers the skip.
    assert_warns(&url, "", &[]);
    assert_warns(&url, "failover_skip = 0", &[NEEDS_EVERY_NODE, SET_SKIP]);
}
