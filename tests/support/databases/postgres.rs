//! PostgreSQL, on loopback.

use super::*;

pub struct Postgres {
    process: Option<Process>,
    pub port: u16,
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
        let mut standby = Self::empty();
        run(standby.tool("pg_basebackup").args([
            "-D",
            "data",
            "-R",
            "-c",
            "fast",
            "--no-sync",
            "-d",
            &self.url(),
        ]));
        standby.start();
        self.sql("ALTER SYSTEM SET synchronous_standby_names = '*'");
        self.sql("SELECT pg_reload_conf()");
        until("it is synchronous", || {
            self.sql("SELECT sync_state FROM pg_stat_replication") == "sync"
        });
        standby
    }

    pub fn sql(&self, sql: &str) -> String {
        run(self.tool("psql").args(["-XAtc", sql, &self.url()])).trim().into()
    }

    fn empty() -> Self {
        let directory = directory();
        if is_root() {
            run(Command::new("chown").args(["-R", "postgres"]).arg(directory.path()));
        }
        Self { process: None, port: free_port(), directory }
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
        command.args([
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-k",
            "",
            "-p",
            &self.port.to_string(),
            "--ssl=on",
        ]);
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
