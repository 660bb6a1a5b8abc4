//! The variables by which other clients of a database are set up. nextid reads none of them, since one that was
//! meant for `psql` could lead it to another store.

use super::form::Scheme;

/// What a URL says in the place of those variables.
pub struct InForce<'a> {
    pub user: Option<&'a str>,
    pub password: Option<&'a str>,
    pub port: u16,
    pub database: &'a str,
    pub mode: &'a str,
}

/// A warning for each such variable that is set, unless the URL says the same.
pub fn warnings(scheme: Scheme, url: InForce<'_>) -> Vec<String> {
    let InForce { user, password, port, database, mode } = url;
    let port = port.to_string();
    // Each has its name, the value in force, and what to do instead.
    let known: &[(&str, Option<&str>, &str)] = match scheme {
        Scheme::Postgres => &[
            ("PGPASSWORD", password, "name it as the store's password_env"),
            ("PGPASSFILE", None, "give the store a password_file"),
            ("PGSSLMODE", Some(mode), "put sslmode in the URL"),
            ("PGSSLROOTCERT", None, "put sslrootcert in the URL"),
            ("PGSSLCERT", None, "put sslcert and sslkey in the URL"),
            ("PGCHANNELBINDING", None, "put channel_binding in the URL"),
            ("PGUSER", user, "put the user in the URL"),
            ("PGPORT", Some(&port), "put the port in the URL"),
            ("PGDATABASE", Some(database), "put the database in the URL"),
            ("PGOPTIONS", None, "put options in the URL"),
            ("PGSERVICE", None, "put its settings in the URL"),
        ],
        Scheme::Mysql => &[
            ("MYSQL_PWD", password, "name it as the store's password_env"),
            ("MYSQL_TCP_PORT", Some(&port), "put the port in the URL"),
        ],
        Scheme::Etcd => &[],
    };
    let mut warnings = Vec::new();
    for (name, in_force, advice) in known {
        if std::env::var(name).is_ok_and(|value| !value.is_empty() && Some(&*value) != *in_force) {
            warnings.push(format!("{name} is set, and nextid ignores it; {advice}"));
        }
    }
    warnings
}
