//! Real database servers on loopback, each with a password and able to speak TLS.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::certificates;
use super::process::{Process, Signal, free_port, run, until};

pub const PASSWORD: &str = "db-s3cret";

pub trait Database {
    /// Without options, and so without TLS.
    fn url(&self) -> String;
    fn directory(&self) -> &Path;
    /// Kills it.
    fn stop(&mut self);
    fn start(&mut self);
}

fn directory() -> TempDir {
    let directory = TempDir::new().unwrap();
    fs::set_permissions(&directory, PermissionsExt::from_mode(0o755)).unwrap();
    certificates::write(directory.path());
    directory
}

fn succeeds(command: &mut Command) -> bool {
    command.output().unwrap().status.success()
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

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

pub struct Mariadb {
    pub process: Option<Process>,
    pub port: u16,
    directory: TempDir,
}

impl Mariadb {
    pub fn new() -> Self {
        let mut server = Self { process: None, port: free_port(), directory: directory() };
        run(server
            .tool("mariadb-install-db")
            .args(["--auth-root-authentication-method=normal", "--skip-test-db"]));
        server.start();
        let user = format!("CREATE USER nextid@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'");
        run(server.client().args([
            "-e",
            &format!("CREATE DATABASE ids; {user}; GRANT ALL ON ids.* TO nextid@'127.0.0.1'"),
        ]));
        server
    }

    pub fn sql(&self, sql: &str) -> String {
        run(self.client().args(["ids", "-e", sql])).trim().into()
    }

    pub fn client(&self) -> Command {
        let mut command = Command::new("mariadb");
        command
            .args(["--no-defaults", "-uroot", "-BN", "--default-character-set=utf8mb4", "-S"])
            .arg(self.path("socket"));
        command
    }

    fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.arg("--no-defaults").arg(format!("--datadir={}", self.path("data").display()));
        command
            .args(["--innodb-log-file-size=8M", "--skip-name-resolve"])
            .args(is_root().then_some("--user=root"));
        command
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory().join(name)
    }
}

impl Database for Mariadb {
    fn url(&self) -> String {
        format!("mysql://nextid:{PASSWORD}@127.0.0.1:{}/ids", self.port)
    }

    fn directory(&self) -> &Path {
        self.directory.path()
    }

    fn stop(&mut self) {
        self.process = None;
    }

    fn start(&mut self) {
        let mut command = self.tool("mariadbd");
        command.args(["--bind-address=127.0.0.1", &format!("--port={}", self.port)]);
        for (option, file) in
            [("socket", "socket"), ("ssl-cert", "server.pem"), ("ssl-key", "server.key")]
        {
            command.arg(format!("--{option}={}", self.path(file).display()));
        }
        self.process = Some(Process::spawn(&mut command, &self.path("log")));
        until("MariaDB is up", || succeeds(self.client().args(["-e", "SELECT 1"])));
    }
}

pub struct Etcd {
    pub members: Vec<Option<Process>>,
    /// For clients, for peers, and for clients with TLS.
    pub ports: Vec<[u16; 3]>,
    directory: TempDir,
}

impl Etcd {
    pub fn new(members: usize) -> Self {
        let ports = (0..members).map(|_| [(); 3].map(|()| free_port())).collect();
        let mut cluster =
            Self { members: (0..members).map(|_| None).collect(), ports, directory: directory() };
        cluster.start();
        run(cluster.control(0).args(["user", "add", &format!("root:{PASSWORD}")]));
        run(cluster.control(0).args(["auth", "enable"]));
        cluster
    }

    pub fn start_member(&mut self, index: usize) {
        let url = |port: u16| format!("http://127.0.0.1:{port}");
        let peers: Vec<_> = self
            .ports
            .iter()
            .enumerate()
            .map(|(n, ports)| format!("m{n}={}", url(ports[1])))
            .collect();
        let [client, peer, tls] = self.ports[index];
        let clients = format!("{},https://127.0.0.1:{tls}", url(client));
        let mut command = Command::new("etcd");
        command.current_dir(self.directory()).args([
            "--name",
            &format!("m{index}"),
            "--initial-cluster",
            &peers.join(","),
        ]);
        command.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
        command.args([
            "--listen-peer-urls",
            &url(peer),
            "--initial-advertise-peer-urls",
            &url(peer),
        ]);
        command.args([
            "--cert-file",
            "server.pem",
            "--key-file",
            "server.key",
            "--bcrypt-cost",
            "4",
        ]);
        self.members[index] =
            Some(Process::spawn(&mut command, &self.directory().join(format!("log{index}"))));
    }

    pub fn leader(&self) -> Option<usize> {
        (0..self.members.len()).find(|index| {
            let status = self.control(*index).args(["endpoint", "status"]).output().unwrap().stdout;
            String::from_utf8_lossy(&status).split(", ").nth(4) == Some("true")
        })
    }

    pub fn is_healthy(&self, index: usize) -> bool {
        succeeds(self.control(index).args([
            "endpoint",
            "health",
            "--user",
            &format!("root:{PASSWORD}"),
        ]))
    }

    fn control(&self, index: usize) -> Command {
        let mut command = Command::new("etcdctl");
        command.env("ETCDCTL_API", "3").args(["--dial-timeout=1s", "--command-timeout=3s"]);
        command.arg(format!("--endpoints=127.0.0.1:{}", self.ports[index][0]));
        command
    }
}

impl Database for Etcd {
    fn url(&self) -> String {
        let hosts: Vec<_> =
            self.ports.iter().map(|ports| format!("127.0.0.1:{}", ports[0])).collect();
        format!("etcd://root:{PASSWORD}@{}/ids", hosts.join(","))
    }

    fn directory(&self) -> &Path {
        self.directory.path()
    }

    fn stop(&mut self) {
        self.members.fill_with(|| None);
    }

    fn start(&mut self) {
        (0..self.members.len()).for_each(|index| self.start_member(index));
        until("etcd has a leader", || self.leader().is_some());
    }
}
