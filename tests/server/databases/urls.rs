//! Connection strings as people paste them, each tried against a real server.
//!
//! Each line of a table is `URL => outcome`. The outcome is how the server saw the node connect
//! (`plain`, `tls` or `socket`), or `fails` with what the log says, or `refused` with why the node
//! didn't start.

use std::fs;

use super::*;
use crate::common::on_both_servers;

/// A server that can tell how it is connected to.
trait Watched: Database {
    fn port(&self) -> u16;
    /// Forgets the connections so far.
    fn forget(&self);
    /// `plain`, `tls` or `socket` for the connections since, with a line for each that differs.
    fn transports(&self) -> String;
    fn turn_tls_off(&mut self);
}

impl Watched for Postgres {
    fn port(&self) -> u16 {
        self.port
    }

    fn forget(&self) {
        until("the last node's sessions have ended", || self.transports().is_empty());
    }

    fn transports(&self) -> String {
        self.sql(
            "SELECT DISTINCT CASE WHEN ssl THEN 'tls' WHEN client_port = -1 THEN 'socket' ELSE 'plain' END
            FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name LIKE 'nextid%'",
        )
    }

    fn turn_tls_off(&mut self) {
        self.offers_tls = false;
    }
}

impl Watched for Mysql {
    fn port(&self) -> u16 {
        self.port
    }

    fn forget(&self) {
        self.sql(
            "SET GLOBAL log_output = 'TABLE', GLOBAL general_log = 1; TRUNCATE mysql.general_log",
        );
    }

    fn transports(&self) -> String {
        self.sql(
            "SELECT DISTINCT CASE WHEN argument LIKE '%SSL/TLS' THEN 'tls'
                WHEN argument LIKE '%Socket' THEN 'socket' WHEN argument LIKE '%TCP/IP' THEN 'plain' END
            FROM mysql.general_log WHERE command_type = 'Connect' AND argument LIKE 'nextid@%'",
        )
    }

    fn turn_tls_off(&mut self) {
        self.options.push(self.pick("--skip-ssl", "--tls-version=").into());
    }
}

/// Starts a node on each URL. All that work must lead to one store, and so to ever higher IDs.
/// `system_roots` is the file that stands for the system's roots.
fn try_each(database: &impl Watched, system_roots: &str, table: &str) {
    let directory = database.directory().to_str().unwrap();
    let mut last = 0;
    for line in table.lines() {
        let (url, outcome) = line.trim().split_once(" => ").unwrap();
        let url = [
            ("LOGIN", "nextid:PASSWORD"),
            ("PASSWORD", PASSWORD),
            ("HOST", "127.0.0.1:PORT"),
            ("PORT", &database.port().to_string()),
            ("CLOSED", &support::process::free_port().to_string()),
            ("ENCODED_DIR", &directory.replace('/', "%2F")),
            ("DIR", directory),
        ]
        .iter()
        .fold(url.to_owned(), |url, (name, value)| url.replace(name, value));
        database.forget();
        let mut node = Node::new(&config(&url, "[server]\nhttp = '127.0.0.1:0'\n[tags.count]"));
        node.variables.push(("SSL_CERT_FILE".into(), format!("{directory}/{system_roots}")));
        let mut shown = node.tool(&["check"]).unwrap_or_else(|error| error);
        match (node.try_start(), outcome.split_once(' ')) {
            (Err(log), Some(("refused", cause))) => assert!(log.contains(cause), "{line}\n{log}"),
            (Err(log), _) => panic!("{line}\n{log}"),
            (Ok(()), expected) => {
                let reply = node.client().call("NEXTID count");
                if let Some((kind, cause)) = expected {
                    let is_down = kind == "fails" && reply.to_string().starts_with("-LOADING");
                    assert!(
                        is_down && node.log().contains(cause),
                        "{line}\n{reply}\n{}",
                        node.log()
                    );
                } else {
                    let id = reply.ids().pop().unwrap_or_default();
                    assert!(id > last, "{line}\n{reply}\n{}", node.log());
                    assert_eq!(database.transports(), outcome, "{line}");
                    last = id;
                }
                let info = node.client().call("INFO");
                let status = node.get("/status.json").1;
                shown += &format!("{reply}{info}{status}");
            }
        }
        shown += &node.log();
        assert!(!shown.contains(PASSWORD), "{line}\n{shown}");
    }
}

/// Restarts the server with another certificate and key from its directory.
fn show_certificate(database: &mut impl Database, certificate: &str, key: &str) {
    database.stop();
    for (from, to) in [(certificate, "server.pem"), (key, "server.key")] {
        let directory = database.directory();
        fs::write(directory.join(to), fs::read(directory.join(from)).unwrap()).unwrap();
    }
    database.start();
}

fn restart_without_tls(database: &mut impl Watched) {
    database.stop();
    database.turn_tls_off();
    database.start();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres() {
    let mut database = Postgres::new();
    try_each(
        &database,
        "ca.pem",
        r#"postgres://LOGIN@HOST/postgres => tls
        "postgres://LOGIN@HOST/postgres" => tls
        postgresql://LOGIN@HOST/postgres?sslmode=require&channel_binding=require => tls
        postgresql://LOGIN@HOST/postgres?sslrootcert=system => tls
        postgresql://LOGIN@HOST/postgres?sslrootcert=DIR/other-ca.pem => fails UnknownIssuer
        postgresql://LOGIN@127.0.0.1:CLOSED,HOST/postgres?target_session_attrs=read-write => tls
        postgresql://?host=127.0.0.1,127.0.0.1&port=CLOSED,PORT&user=nextid&password=PASSWORD&dbname=postgres => tls
        postgresql://LOGIN@HOST/postgres?application_name=nextid-2&connect_timeout=10&keepalives=1&gssencmode=disable => tls
        postgresql://LOGIN@HOST/postgres?options=-c%20default_transaction_read_only%3Don => fails read-only
        postgresql://LOGIN@ENCODED_DIR:PORT/postgres => socket
        postgresql://LOGIN@/postgres?host=DIR&port=PORT&sslmode=require => socket
        jdbc:postgresql://HOST/postgres?user=nextid&password=PASSWORD => tls
        jdbc:postgresql://HOST/postgres?user=nextid&amp;password=PASSWORD&amp;ssl=true&amp;prepareThreshold=0 => tls
        jdbc:postgresql:postgres?port=PORT&user=nextid&password=PASSWORD&sslmode=disable&currentSchema=public => plain
        jdbc:postgresql://HOST/postgres?user=nextid&password=PASSWORD&currentSchema=other => refused the schema "public" has one
        jdbc:postgresql://HOST/postgres?password=PASSWORD&sslfactory=a.B => refused can't honour sslfactory
        postgresql://LOGIN@HOST/postgres?schema=public&pgbouncer=true&connection_limit=1 => tls
        postgresql://LOGIN@HOST/postgres?schema=other => refused the schema "public" has one
        postgresql+psycopg2://LOGIN@HOST/postgres => tls
        postgres://LOGIN@HOST/postgres?sslmod=require => refused unknown option sslmod
        postgres://HOST/postgres;password=PASSWORD => refused options follow one ?
        postgres//LOGIN@HOST/postgres => refused mistyped URL
        host=127.0.0.1 port=PORT password=PASSWORD => refused written as a URL
        ${DATABASE_URL} => refused variable"#,
    );
    try_each(
        &database,
        "other-ca.pem",
        "postgres://LOGIN@HOST/postgres?sslmode=disable => plain
        postgres://LOGIN@HOST/postgres?sslmode=allow => tls
        postgres://LOGIN@HOST/postgres?sslmode=prefer => tls
        postgres://LOGIN@HOST/postgres?sslmode=no-verify&channel_binding=require => tls
        postgres://LOGIN@HOST/postgres?sslmode=require => fails even with sslmode=require
        postgres://LOGIN@HOST/postgres?sslrootcert=system => fails UnknownIssuer
        postgres://LOGIN@HOST/postgres?sslmode=verify-full&sslrootcert=DIR/ca.pem => tls",
    );
    show_certificate(&mut database, "misnamed.pem", "misnamed.key");
    try_each(
        &database,
        "ca.pem",
        "postgres://LOGIN@HOST/postgres?sslmode=verify-ca&sslrootcert=DIR/ca.pem => fails use sslmode=verify-ca-only
        postgres://LOGIN@HOST/postgres?sslmode=verify-ca-only&sslrootcert=DIR/ca.pem => tls
        postgres://LOGIN@HOST/postgres?sslmode=verify-ca-only&sslrootcert=DIR/other-ca.pem => fails UnknownIssuer
        postgres://LOGIN@HOST/postgres?sslmode=verify-ca-only => fails not valid for name
        postgres://LOGIN@elsewhere.test:PORT/postgres?hostaddr=127.0.0.1&sslmode=verify-full => tls",
    );
    show_certificate(&mut database, "self-signed.pem", "self-signed.key");
    try_each(
        &database,
        "ca.pem",
        "postgres://LOGIN@HOST/postgres?sslrootcert=DIR/self-signed.pem => tls
        postgres://LOGIN@HOST/postgres?sslmode=require&sslrootcert=DIR/self-signed.pem => tls
        postgres://LOGIN@db.test:PORT/postgres?hostaddr=127.0.0.1&sslrootcert=DIR/self-signed.pem => fails not valid for name
        postgres://LOGIN@HOST/postgres?sslmode=require => fails give that very certificate
        postgres://LOGIN@HOST/postgres?sslmode=prefer&sslrootcert=DIR/ca.pem => fails invalid peer certificate",
    );
    show_certificate(&mut database, "version-1.pem", "self-signed.key");
    try_each(
        &database,
        "ca.pem",
        "postgres://LOGIN@HOST/postgres => tls
        postgres://LOGIN@HOST/postgres?sslmode=require => fails Replace it with one of version 3",
    );
    restart_without_tls(&mut database);
    try_each(
        &database,
        "ca.pem",
        "postgres://LOGIN@HOST/postgres => plain
        postgres://LOGIN@HOST/postgres?sslmode=prefer => plain
        jdbc:postgresql://HOST/postgres?user=nextid&password=PASSWORD => plain
        postgres://LOGIN@HOST/postgres?sslmode=no-verify => fails does not support TLS
        postgres://LOGIN@HOST/postgres?channel_binding=require => fails does not support TLS",
    );
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn the_schema_in_a_url_chooses_the_store_even_behind_a_pooler() {
    let database = Postgres::new();
    let pooler = PgBouncer::to(&database);
    database.sql("CREATE SCHEMA \"it's\"");
    Node::run(&config(&database.url(), "[tags.count]")).expect("NEXTID count => 1");
    let other = |url: String| Node::new(&config(&url, "[tags.count]\nstart = 5000000"));
    other(pooler.url() + "?currentSchema=%22it%27s%22").tool(&["init"]).unwrap();
    for url in [database.url(), pooler.url()] {
        for option in ["currentSchema=%22it%27s%22", "options=-c%20search_path%3D%22it%27s%22"] {
            let mut node = other(format!("{url}?{option}"));
            node.start();
            assert!(node.client().id("count") >= 5_000_000);
        }
    }
    let in_public = "SELECT mark < 5000000 FROM public.nextid_marks WHERE tag = 'count'";
    assert_eq!(database.sql(in_public), "t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn required_channel_binding_refuses_a_login_without_it() {
    let mut database = Postgres::new();
    database.stop();
    fs::write(database.directory().join("data/pg_hba.conf"), "host all all all password").unwrap();
    database.start();
    try_each(
        &database,
        "ca.pem",
        "postgres://LOGIN@HOST/postgres?sslmode=require => tls
        postgres://LOGIN@HOST/postgres?sslmode=require&channel_binding=require => fails channel binding",
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_is_used_without_tls_only_if_it_cannot_be_with() {
    let mut database = Postgres::new();
    let restart_with_rule = |database: &mut Postgres, kind: &str| {
        database.stop();
        let rule = format!("{kind} all all all password");
        fs::write(database.directory().join("data/pg_hba.conf"), rule).unwrap();
        database.start();
    };
    let table = "postgres://LOGIN@HOST/postgres => plain
        postgres://LOGIN@HOST/postgres?sslmode=no-verify => fails 127.0.0.1";
    restart_with_rule(&mut database, "hostnossl");
    try_each(&database, "ca.pem", table);

    // The server would tell a second try from the first, since it has no rule for that.
    restart_with_rule(&mut database, "hostssl");
    let barred = database.user("barred");
    database.sql("ALTER USER barred NOLOGIN");
    let wrong = database.url().replace(PASSWORD, "wrong");
    for (url, cause) in [(wrong, "password authentication"), (barred, "not permitted to log in")] {
        let refusal = Node::new(&config(&url, "")).tool(&["tags"]).unwrap_err();
        assert!(
            refusal.contains(cause) && !database.log().contains("pg_hba.conf entry"),
            "{refusal}"
        );
    }

    // rustls has none of these ciphers.
    database.set("ssl_max_protocol_version", "TLSv1.2");
    database.set("ssl_ciphers", "ECDHE-ECDSA-AES128-SHA");
    restart_with_rule(&mut database, "host");
    try_each(&database, "ca.pem", table);
    let node = Node::run(&config(&database.url(), ""));
    for text in [node.log(), node.tool(&["tags"]).unwrap()] {
        assert!(text.contains("without TLS, since that failed"), "{text}");
    }
}

#[test]
fn a_variable_that_is_ignored_is_named_by_every_command() {
    let url = format!("postgres://me@127.0.0.1:{}/ids", support::process::free_port());
    let mut node = Node::new(&config(&url, ""));
    let variables = [("PGPASSWORD", PASSWORD), ("PGSSLMODE", "require"), ("PGUSER", "me")];
    node.variables = variables.map(|(name, value)| (name.into(), value.into())).into();
    node.start();
    for text in [node.log(), node.tool(&["check"]).unwrap(), node.tool(&["init"]).unwrap_err()] {
        assert!(text.contains("PGPASSWORD is set, and nextid ignores it"), "{text}");
        assert!(text.contains("PGSSLMODE is set, and nextid ignores it"), "{text}");
        assert!(!text.contains("PGUSER") && !text.contains(PASSWORD), "{text}");
    }
    node.configure(&format!("[store]\nurl = '{url}'\npassword_env = 'PGPASSWORD'"));
    assert!(!node.tool(&["check"]).unwrap().contains("PGPASSWORD is set"));
    node.configure(&config("mysql://db/ids?ssl-mode=REQUIRED", ""));
    assert!(node.tool(&["check"]).unwrap().contains("REQUIRED verifies nothing, unlike require"));
}

on_both_servers!(with_a_mysql_url);

fn with_a_mysql_url(flavor: Flavor) {
    let mut database = Mysql::new(flavor);
    database.sql(&format!(
        "CREATE USER nextid@localhost IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON ids.* TO nextid@localhost"
    ));
    try_each(
        &database,
        "ca.pem",
        r"mysql://LOGIN@HOST/ids => tls
        mysql2://LOGIN@HOST/ids?pool=5&timeout=5000&encoding=utf8mb4&reaping_frequency=10 => tls
        mysql+pymysql://LOGIN@HOST/ids?charset=utf8mb4 => tls
        LOGIN@tcp(HOST)/ids?parseTime=true => refused write mysql://USER:PASSWORD@127.0.0.1:
        mysql://LOGIN@tcp(HOST)/ids => refused write mysql://USER:PASSWORD@127.0.0.1:
        mysql://LOGIN@HOST/ids?sslrootcert=system => tls
        mysql://LOGIN@localhost/ids?socket=DIR/socket => socket
        mysql://LOGIN@ENCODED_DIR%2Fsocket/ids?ssl-mode=REQUIRED => socket
        mysql://LOGIN@(DIR/socket)/ids => socket
        jdbc:mysql://HOST/ids?useUnicode=true&characterEncoding=utf8&autoReconnect=true&user=nextid&password=PASSWORD => tls
        jdbc:mysql://HOST/ids?user=nextid&amp;password=PASSWORD&amp;useSSL=false&amp;serverTimezone=GMT%2B8&amp;allowPublicKeyRetrieval=true => plain
        jdbc:mysql:replication://LOGIN@127.0.0.1:CLOSED,HOST/ids?sslMode=DISABLED => plain
        jdbc:mariadb://HOST/ids?user=nextid&password=PASSWORD => tls
        jdbc\:mysql\://HOST/ids?password\=PASSWORD => refused backslashes
        jdbc:mysql://LOGIN@HOST/ids?trustCertificateKeyStoreUrl=file:a.jks => refused no Java key store
        jdbc:mysql://LOGIN@HOST/ids?autoReconect=true => refused did you mean autoReconnect?
        mysql://HOST/ids;password=PASSWORD => refused options follow one ?",
    );
    try_each(
        &database,
        "other-ca.pem",
        "mysql://LOGIN@HOST/ids?ssl-mode=DISABLED => plain
        mysql://LOGIN@HOST/ids?ssl-mode=PREFERRED => tls
        mysql://LOGIN@HOST/ids?ssl-mode=REQUIRED => tls
        mysql://LOGIN@HOST/ids?ssl-mode=VERIFY_IDENTITY&ssl-ca=DIR/ca.pem => tls
        mysql://LOGIN@HOST/ids?sslmode=require => fails even with sslmode=require
        mysql://LOGIN@HOST/ids?sslrootcert=system => fails UnknownIssuer
        jdbc:mysql://LOGIN@HOST/ids?useSSL=true&requireSSL=true => tls
        jdbc:mysql://LOGIN@HOST/ids?useSSL=true&verifyServerCertificate=true => fails UnknownIssuer
        jdbc:mariadb://LOGIN@HOST/ids?useSsl=true => fails UnknownIssuer
        jdbc:mariadb://LOGIN@HOST/ids?sslMode=verify-full&serverSslCert=DIR/ca.pem => tls",
    );
    // MySQL has generated a certificate, which names no host. MariaDB 10.11 makes none.
    let [certificate, key, issuer] = database.pick(
        ["misnamed.pem", "misnamed.key", "ca.pem"],
        ["data/server-cert.pem", "data/server-key.pem", "data/ca.pem"],
    );
    show_certificate(&mut database, certificate, key);
    let table = "mysql://LOGIN@HOST/ids?ssl-mode=REQUIRED => tls
        mysql://LOGIN@HOST/ids?sslmode=no-verify => tls
        mysql://LOGIN@HOST/ids?ssl-mode=VERIFY_CA&ssl-ca=DIR/ISSUER => tls
        mysql://LOGIN@HOST/ids?sslmode=verify-ca-only&sslrootcert=DIR/ISSUER => tls
        mysql://LOGIN@HOST/ids?ssl-mode=VERIFY_CA&ssl-ca=DIR/other-ca.pem => fails UnknownIssuer
        mysql://LOGIN@HOST/ids?ssl-mode=REQUIRED&ssl-ca=DIR/other-ca.pem => fails UnknownIssuer
        mysql://LOGIN@HOST/ids?ssl-mode=VERIFY_IDENTITY&ssl-ca=DIR/ISSUER => fails not valid for name
        mysql://LOGIN@HOST/ids?sslmode=verify-ca&sslrootcert=DIR/ISSUER => fails use sslmode=verify-ca-only
        jdbc:mariadb://LOGIN@HOST/ids?sslMode=trust => tls";
    try_each(&database, "other-ca.pem", &table.replace("ISSUER", issuer));
    show_certificate(&mut database, "self-signed.pem", "self-signed.key");
    try_each(
        &database,
        "ca.pem",
        "mysql://LOGIN@HOST/ids => tls
        mysql://LOGIN@HOST/ids?sslrootcert=DIR/self-signed.pem => fails basicConstraints=CA:FALSE",
    );
    show_certificate(&mut database, "self-signed-leaf.pem", "self-signed-leaf.key");
    let own_root = "mysql://LOGIN@HOST/ids?sslrootcert=DIR/self-signed-leaf.pem => tls";
    try_each(&database, "ca.pem", own_root);
    // rustls has no such cipher.
    database.stop();
    let cipher = database.pick("ECDHE-ECDSA-AES128-SHA", "ECDHE-ECDSA-AES128-CCM");
    database.options.extend(["--tls-version=TLSv1.2".into(), format!("--ssl-cipher={cipher}")]);
    database.start();
    try_each(
        &database,
        "ca.pem",
        "mysql://LOGIN@HOST/ids => plain
        mysql://LOGIN@HOST/ids?sslmode=no-verify => fails HandshakeFailure
        mysql://nextid:wrong@HOST/ids => fails HandshakeFailure
        mysql://nextid:wrong@HOST/ids => fails and without TLS",
    );
    restart_without_tls(&mut database);
    try_each(
        &database,
        "ca.pem",
        "mysql://LOGIN@HOST/ids => plain
        mysql://LOGIN@HOST/ids?ssl-mode=PREFERRED => plain
        jdbc:mysql://LOGIN@HOST/ids => plain
        mysql://LOGIN@HOST/ids?ssl-mode=REQUIRED => fails does not have this capability
        jdbc:mysql://LOGIN@HOST/ids?requireSSL=true => fails does not have this capability",
    );
}

#[test]
#[ignore = "needs etcd"]
fn on_etcd() {
    let database = Etcd::new(1);
    let unverified = database.tls_url() + "?sslmode=no-verify";
    Node::run(&config(&unverified, "[tags.count]")).expect("NEXTID count => 1");
    for typo in ["$PREFIX", " ", ";password=s3cret"] {
        let mut node = Node::new(&config(&(database.url() + typo), "[tags.count]"));
        let refusal = node.try_start().unwrap_err();
        assert!(refusal.contains("correct the URL"), "{refusal}");
        let report = node.tool(&["init"]).unwrap();
        node.start();
        node.expect("NEXTID count => 1");
        assert!(!(refusal + &report + &node.log()).contains("s3cret"));
    }
}
