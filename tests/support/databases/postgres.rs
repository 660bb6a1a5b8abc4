//! PostgreSQL and PgBouncer, on loopback.

use super::*;

pub struct Postgres {
    process: Option<Process>,
    pub port: u16,
    /// Holds from the next start.
    pub offers_tls: bool,
    directory: TempDir,
}

impl Postgres {
    pub fn new() -> Self {
        let mut server = Self::empty();
        fs::write(server.directory().join("password"), PASSWORD).unwrap();
        let options = [
            "-D",
            "data",
            "-U",
            "nextid",
            "-E",
            "UTF8",
            "--pwfile=password",
            "-A",
            "scram-sha-256",
            "--no-sync",
        ];
        run(server.tool("initdb").args(options));
        server.start();
        server
    }

    /// A standby that the primary waits for.
    pub fn synchronous_standby(&self) -> Self {
        let standby = self.asynchronous_standby();
        self.set("synchronous_standby_names", "*");
        until("it is synchronous", || {
            self.sql("SELECT sync_state FROM pg_stat_replication") == "sync"
        });
        standby
    }

    pub fn asynchronous_standby(&self) -> Self {
        let mut standby = Self::empty();
        let options = ["-D", "data", "-R", "-c", "fast", "--no-sync", "-d", &self.url()];
        run(standby.tool("pg_basebackup").args(options));
        standby.start();
        standby.catch_up_with(self);
        standby
    }

    /// Waits until this standby has all that the primary has committed so far.
    pub fn catch_up_with(&self, primary: &Self) {
        let position = primary.sql("SELECT pg_current_wal_flush_lsn()");
        let replayed = format!(
            "SELECT pg_last_wal_replay_lsn() >= '{position}' FROM pg_stat_wal_receiver
            WHERE status = 'streaming'"
        );
        until("the standby has caught up", || self.sql(&replayed) == "t");
    }

    /// This standby goes on answering reads, but gets none of the primary's later commits.
    pub fn stop_replication(&self) {
        self.set("primary_conninfo", "");
        until("it receives nothing", || {
            self.sql("SELECT pid FROM pg_stat_wal_receiver").is_empty()
        });
    }

    /// Returns once this standby takes writes.
    pub fn promote(&self) {
        assert_eq!(self.sql("SELECT pg_promote()"), "t");
    }

    /// Unlike [`Database::stop`], this is no crash: the standbys first get every commit.
    pub fn shut_down(&mut self) {
        run(self.tool("pg_ctl").args(["-D", "data", "-m", "fast", "stop", "--no-wait"]));
        let mut process = self.process.take().unwrap();
        until("PostgreSQL has ended", || process.exited().is_some());
    }

    /// Changes a setting of the whole server. Give the value as `SHOW` prints it.
    pub fn set(&self, name: &str, value: &str) {
        self.sql(&format!("ALTER SYSTEM SET {name} = '{value}'"));
        self.sql("SELECT pg_reload_conf()");
        until("the setting applies", || self.sql(&format!("SHOW {name}")) == value);
    }

    /// Makes a user without privileges, and a schema of the same name that is first on its
    /// `search_path`. Returns its URL.
    pub fn user(&self, name: &str) -> String {
        self.sql(&format!(
            "CREATE USER {name} PASSWORD '{PASSWORD}'; CREATE SCHEMA AUTHORIZATION {name}"
        ));
        self.url().replace("//nextid:", &format!("//{name}:"))
    }

    /// Makes another database on this server, and returns its URL.
    pub fn database(&self, name: &str) -> String {
        self.sql(&format!("CREATE DATABASE {name}"));
        self.url().replace(&format!("{}/postgres", self.port), &format!("{}/{name}", self.port))
    }

    pub fn sql(&self, sql: &str) -> String {
        run(&mut self.psql(&self.url(), sql)).trim().into()
    }

    /// What `pg_dump` prints with these options.
    pub fn dump(&self, options: &[&str]) -> String {
        run(self.tool("pg_dump").args(options).arg(self.url()))
    }

    pub fn restore(&self, dump: &str) {
        fs::write(self.directory().join("dump.sql"), dump).unwrap();
        run(self.tool("psql").args([
            "-Xq",
            "-v",
            "ON_ERROR_STOP=1",
            "-f",
            "dump.sql",
            &self.url(),
        ]));
    }

    pub fn psql(&self, url: &str, sql: &str) -> Command {
        let mut command = self.tool("psql");
        command.args(["-XAtc", sql, url]);
        command
    }

    pub fn log(&self) -> String {
        self.process.as_ref().unwrap().log()
    }

    fn empty() -> Self {
        Self {
            process: None,
            port: free_port(),
            offers_tls: true,
            directory: directory_of_postgres(),
        }
    }

    /// PostgreSQL refuses to run as root, and Debian keeps its programs off the path.
    fn tool(&self, name: &str) -> Command {
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let program =
            versions.map(|v| v.path().join("bin").join(name)).filter(|path| path.exists()).max();
        let mut command = Command::new(if is_root() { "setpriv" } else { "env" });
        if is_root() {
            command.args(["--reuid=postgres", "--regid=postgres", "--clear-groups"]);
        }
        command
            .arg(program.unwrap_or(name.into()))
            .current_dir(self.directory())
            .env("HOME", self.directory())
            .env("LC_ALL", "C");
        command
    }
}

impl Database for Postgres {
    fn url(&self) -> String {
        format!("postgres://nextid:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }

    fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// An immediate shutdown: every backend dies at once, as in a crash.
    fn stop(&mut self) {
        self.process.take().map(|mut process| process.end(Signal::QUIT));
    }

    fn start(&mut self) {
        let mut command = self.tool("postgres");
        command.args(["-D", "data", "-h", "127.0.0.1", "-p", &self.port.to_string()]);
        command.arg("-k").arg(self.directory()).arg(format!("--ssl={}", self.offers_tls));
        command.args(["--ssl_cert_file=../server.pem", "--ssl_key_file=../server.key"]);
        self.process = Some(Process::spawn(&mut command, &self.directory().join("log")));
        until("PostgreSQL is up", || succeeds(self.tool("pg_isready").args(["-d", &self.url()])));
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A pooler in transaction mode, for the users `nextid` and `app`. It takes its sessions in turn, so
/// that a client seldom gets the same one twice.
pub struct PgBouncer {
    process: Process,
    pub port: u16,
    directory: TempDir,
}

impl PgBouncer {
    pub fn to(server: &Postgres) -> Self {
        let (port, directory) = (free_port(), directory_of_postgres());
        let users = format!("\"nextid\" \"{PASSWORD}\"\n\"app\" \"{PASSWORD}\"\n");
        fs::write(directory.path().join("users"), users).unwrap();
        Self::configure(directory.path(), port, server);
        let installed = Some("/usr/sbin/pgbouncer").filter(|path| Path::new(path).exists());
        let mut command = Command::new(installed.unwrap_or("pgbouncer"));
        command.current_dir(&directory).args(is_root().then_some("--user=postgres"));
        let process = Process::spawn(command.arg("pgbouncer.ini"), &directory.path().join("log"));
        process.await_log("process up");
        Self { process, port, directory }
    }

    pub fn url(&self) -> String {
        format!("postgres://nextid:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }

    /// Has `ca.pem`.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Sends later transactions to another server, while the clients stay connected.
    pub fn lead_to(&self, server: &Postgres) {
        Self::configure(self.directory(), self.port, server);
        run(&mut server.psql(&self.url().replace("/postgres", "/pgbouncer"), "RELOAD"));
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    fn configure(directory: &Path, port: u16, server: &Postgres) {
        let lines = [
            "[databases]",
            &format!("postgres = host=127.0.0.1 port={}", server.port),
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            &format!("listen_port = {port}"),
            "unix_socket_dir =",
            "pool_mode = transaction",
            "server_round_robin = 1",
            "server_login_retry = 1",
            "auth_type = scram-sha-256",
            "auth_file = users",
            "admin_users = nextid",
            "client_tls_sslmode = allow",
            "client_tls_cert_file = server.pem",
            "client_tls_key_file = server.key\n",
        ];
        fs::write(directory.join("pgbouncer.ini"), lines.join("\n")).unwrap();
    }
}

fn directory_of_postgres() -> TempDir {
    let directory = directory();
    if is_root() {
        run(Command::new("chown").args(["-R", "postgres"]).arg(directory.path()));
    }
    directory
}
