//! MariaDB, on loopback.

use super::*;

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
