//! How MySQL, MariaDB and Galera differ in what they say of themselves.

/// An expression for why the server takes no writes, or NULL. `super_read_only` implies `read_only`,
/// which is a number in some versions and a word in others.
pub const UNWRITABLE: &str = "CASE
    WHEN CONCAT(@@global.read_only) NOT IN ('0', 'OFF') THEN 'it is read-only'
    WHEN CONCAT(@@global.innodb_read_only) NOT IN ('0', 'OFF') THEN 'it has innodb_read_only' END";

/// An expression for the server's clock, in Unix milliseconds.
pub const NOW_MS: &str = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000";

/// Which kind of server a connection leads to.
#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub is_mariadb: bool,
    pub is_galera: bool,
    /// It has the plugin for Group Replication, whether or not it is in a group.
    pub has_group_plugin: bool,
}

impl Dialect {
    /// An expression for the server's name. The members of a Galera cluster are one server.
    pub fn server(self) -> String {
        let schema = if self.is_mariadb { "information_schema" } else { "performance_schema" };
        if self.is_galera {
            format!(
                "(SELECT variable_value FROM {schema}.global_status
                WHERE variable_name = 'wsrep_cluster_state_uuid')"
            )
        } else if self.is_mariadb {
            "CONCAT(@@global.server_id)".into()
        } else {
            "@@global.server_uuid".into()
        }
    }

    /// The statement that lists what the server replicates from.
    pub fn show_sources(self, version: (u16, u16, u16)) -> &'static str {
        if self.is_mariadb {
            "SHOW ALL SLAVES STATUS"
        } else if version < (8, 0, 22) {
            "SHOW SLAVE STATUS"
        } else {
            "SHOW REPLICA STATUS"
        }
    }

    /// The privilege that [`Dialect::show_sources`] needs.
    pub fn privilege_to_see_sources(self, version: (u16, u16, u16)) -> &'static str {
        if self.is_mariadb && version >= (10, 5, 9) {
            "SLAVE MONITOR"
        } else {
            "REPLICATION CLIENT"
        }
    }
}
