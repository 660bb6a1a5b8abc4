//! MariaDB and MySQL on loopback: alone, replicating, and as a Galera cluster.

use super::*;

/// The user in [`Database::url`]. It starts with all rights on the database `ids`, and no others.
pub const ACCOUNT: &str = "nextid@'127.0.0.1'";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Mariadb,
    /// MySQL 8.4, from the directory that the variable `MYSQL_BIN` names.
    Mysql,
}

pub struct Mysql {
    pub process: Option<Process>,
    pub port: u16,
    pub flavor: Flavor,
    /// More options for the next start.
    pub options: Vec<String>,
    directory: TempDir,
}

impl Mysql {
    pub fn mariadb() -> Self {
        Self::new(Flavor::Mariadb)
    }

    pub fn new(flavor: Flavor) -> Self {
        Self::with_options(flavor, &[])
    }

    /// It keeps a binary log, so that it can have replicas.
    pub fn primary(flavor: Flavor) -> Self {
        Self::with_options(flavor, &["--log-bin=binary", "--sync-binlog=1", "--relay-log=relay"])
    }

    fn with_options(flavor: Flavor, options: &[&str]) -> Self {
        let mut server = Self::without_data(flavor, options);
        match flavor {
            Flavor::Mariadb => run(server.tool("mariadb-install-db").args([
                "--auth-root-authentication-method=normal",
                "--skip-test-db",
                // Flushing would take most of the installation's time. The server still flushes.
                "--debug-no-sync",
                "--innodb-flush-method=nosync",
            ])),
            Flavor::Mysql => run(server.tool("mysqld").arg("--initialize-insecure")),
        };
        server.start();
        run(server.client().arg("-e").arg(format!(
            "SET sql_log_bin = 0; CREATE DATABASE ids;
            CREATE USER {ACCOUNT} IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON ids.* TO {ACCOUNT};
            CREATE USER copier@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';
            GRANT REPLICATION SLAVE ON *.* TO copier@'127.0.0.1'"
        )));
        server
    }

    /// An asynchronous replica of a [`Mysql::primary`], which has caught up. It is read-only.
    pub fn replica(&self) -> Self {
        let replica = Self::primary(self.flavor);
        replica.set_read_only(true);
        replica.follow(self.port);
        replica.catch_up_with(self);
        replica
    }

    /// Replicates from the start of the log of the server at this port.
    pub fn follow(&self, port: u16) {
        let source = format!(
            "MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'copier',
            MASTER_PASSWORD = '{PASSWORD}', MASTER_CONNECT_RETRY = 1"
        );
        self.sql(&match self.flavor {
            Flavor::Mariadb => format!("CHANGE MASTER TO {source}, MASTER_USE_GTID = no"),
            Flavor::Mysql => format!(
                "CHANGE REPLICATION SOURCE TO {}, SOURCE_RETRY_COUNT = 1000, GET_SOURCE_PUBLIC_KEY = 1",
                source.replace("MASTER", "SOURCE")
            ),
        });
        self.sql("START REPLICA");
    }

    /// Waits until it has applied all that `source` has committed so far.
    #[track_caller]
    pub fn catch_up_with(&self, source: &Self) {
        let end = source.sql(self.pick("SHOW MASTER STATUS", "SHOW BINARY LOG STATUS"));
        let end: Vec<_> = end.split('\t').collect();
        let wait = self.pick("MASTER_POS_WAIT", "SOURCE_POS_WAIT");
        let sql = format!("SELECT {wait}('{}', {}, 1) >= 0", end[0], end[1]);
        until("the replica has caught up", || self.sql(&sql) == "1");
    }

    /// The fields of `SHOW REPLICA STATUS`.
    pub fn replica_status(&self) -> std::collections::BTreeMap<String, String> {
        let text = run(self.client().args(["--column-names", "-E", "-e", "SHOW REPLICA STATUS"]));
        let fields = text.lines().filter_map(|line| line.split_once(": "));
        fields.map(|(name, value)| (name.trim().into(), value.into())).collect()
    }

    /// It gets none of its source's later commits, and stays a replica.
    pub fn stop_receiving(&self) {
        self.sql("STOP REPLICA IO_THREAD");
    }

    /// It forgets its source and takes writes, with whatever it has applied.
    pub fn promote(&self) {
        self.sql("STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = 0");
    }

    pub fn set_read_only(&self, read_only: bool) {
        self.sql(&format!("SET GLOBAL read_only = {}", u8::from(read_only)));
    }

    /// Lets the user see replication, on this server alone.
    pub fn grant_monitoring(&self) {
        self.grant(self.pick("SLAVE MONITOR", "REPLICATION CLIENT"));
    }

    /// On this server alone. It holds for connections that are opened later.
    pub fn grant(&self, privilege: &str) {
        self.sql(&format!("SET sql_log_bin = 0; GRANT {privilege} ON *.* TO {ACCOUNT}"));
    }

    /// From now on, a commit waits for `replica`, and never falls back.
    pub fn wait_for(&self, replica: &Self) {
        let (source, follower) = self.pick(("master", "slave"), ("source", "replica"));
        for (server, role) in [(self, source), (replica, follower)] {
            if self.flavor == Flavor::Mysql {
                server.sql(&format!(
                    "INSTALL PLUGIN rpl_semi_sync_{role} SONAME 'semisync_{role}.so'"
                ));
            }
            server.sql(&format!("SET GLOBAL rpl_semi_sync_{role}_enabled = 1"));
        }
        self.sql(&format!(
            "SET GLOBAL rpl_semi_sync_{source}_timeout = 3600000;
            SET GLOBAL rpl_semi_sync_{source}_wait_point = AFTER_SYNC"
        ));
        replica.sql("STOP REPLICA; START REPLICA");
        until("it is semi-synchronous", || {
            self.status(&format!("Rpl_semi_sync_{source}_clients")) == "1"
        });
    }

    /// Members of one MariaDB cluster. The first makes a majority by itself.
    pub fn galera<const N: usize>() -> [Self; N] {
        let first = free_port();
        std::array::from_fn(|index| {
            let (mut member, port, peer, weight) = match index {
                0 => (Self::mariadb(), first, String::new(), N),
                _ => {
                    let empty = Self::without_data(Flavor::Mariadb, &[]);
                    (empty, free_port(), format!("127.0.0.1:{first}"), 1)
                }
            };
            member.shut_down();
            member.options = vec![
                "--wsrep-on=ON".into(),
                "--wsrep-provider=/usr/lib/galera/libgalera_smm.so".into(),
                "--binlog-format=ROW".into(),
                format!("--wsrep-cluster-address=gcomm://{peer}"),
                format!("--wsrep-node-address=127.0.0.1:{port}"),
                format!("--wsrep-sst-receive-address=127.0.0.1:{}", free_port()),
                format!(
                    "--wsrep-provider-options=gmcast.listen_addr=tcp://127.0.0.1:{port};\
                     ist.recv_addr=127.0.0.1:{};gcache.size=8M;pc.weight={weight}",
                    free_port()
                ),
            ];
            member.start();
            until("it is in the cluster", || member.status("wsrep_ready") == "ON");
            member
        })
    }

    /// Members of one group of MySQL's Group Replication. The first is its single primary.
    pub fn group<const N: usize>() -> [Self; N] {
        let seed = free_port();
        std::array::from_fn(|index| {
            let options = [
                "--gtid-mode=ON",
                "--enforce-gtid-consistency=ON",
                "--relay-log=relay",
                "--report-host=127.0.0.1",
                "--performance-schema=ON",
            ];
            let member = Self::with_options(Flavor::Mysql, &options);
            let is_first = index == 0;
            let port = if is_first { seed } else { free_port() };
            member.sql(&format!(
                "INSTALL PLUGIN group_replication SONAME 'group_replication.so';
                SET GLOBAL group_replication_group_name = 'aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee';
                SET GLOBAL group_replication_local_address = '127.0.0.1:{port}';
                SET GLOBAL group_replication_group_seeds = '127.0.0.1:{seed}';
                SET GLOBAL group_replication_recovery_get_public_key = ON;
                SET GLOBAL group_replication_bootstrap_group = {is_first};
                START GROUP_REPLICATION USER = 'copier', PASSWORD = '{PASSWORD}';
                SET GLOBAL group_replication_bootstrap_group = OFF"
            ));
            let state = "SELECT member_state FROM performance_schema.replication_group_members
                WHERE member_id = @@server_uuid";
            until("it is in the group", || member.sql(state) == "ONLINE");
            member
        })
    }

    /// Unlike [`Database::stop`], this is no crash.
    pub fn shut_down(&mut self) {
        self.process.take().map(|mut process| process.end(Signal::TERM));
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        run(self.client().args(["ids", "-e", sql])).trim().into()
    }

    /// What the server's own program for dumps prints, with these options and tables.
    pub fn dump(&self, arguments: &[&str]) -> String {
        let mut command = self.program(self.pick("mariadb-dump", "mysqldump"));
        command.args(["-uroot", "--hex-blob", "-S"]).arg(self.path("socket"));
        run(command.arg("ids").args(arguments))
    }

    /// MySQL keeps the time at which a table was made in whole seconds.
    pub fn await_next_second(&self) {
        let then = self.sql("SELECT NOW()");
        until("a second has passed", || self.sql("SELECT NOW()") != then);
    }

    pub fn restore(&self, dump: &str) {
        fs::write(self.path("dump.sql"), dump).unwrap();
        run(self.client().arg("ids").stdin(fs::File::open(self.path("dump.sql")).unwrap()));
    }

    /// Of all the store's tables.
    pub fn checksums(&self) -> String {
        self.sql(
            "CHECKSUM TABLE nextid_store, nextid_tags, nextid_workers, nextid_members, leaf_alloc",
        )
    }

    pub fn status(&self, name: &str) -> String {
        let row = run(self.client().args(["-e", &format!("SHOW GLOBAL STATUS LIKE '{name}'")]));
        row.trim().split_once('\t').unwrap_or_default().1.into()
    }

    pub fn client(&self) -> Command {
        let mut command = self.program(self.pick("mariadb", "mysql"));
        command.args(["-uroot", "-BN", "--default-character-set=utf8mb4", "-S"]);
        command.arg(self.path("socket"));
        command
    }

    pub fn pick<T>(&self, on_mariadb: T, on_mysql: T) -> T {
        if self.flavor == Flavor::Mariadb { on_mariadb } else { on_mysql }
    }

    fn without_data(flavor: Flavor, options: &[&str]) -> Self {
        let options = options.iter().map(|&option| option.into()).collect();
        let server =
            Self { process: None, port: free_port(), flavor, options, directory: directory() };
        for name in ["data", "temporary"] {
            fs::create_dir(server.path(name)).unwrap();
        }
        if is_root() {
            run(Command::new("chown").args(["-R", server.owner()]).arg(server.directory()));
        }
        server
    }

    /// Whom root runs it as. Galera can't copy a member's files as root.
    pub fn owner(&self) -> &'static str {
        self.pick("mysql", "root")
    }

    fn program(&self, name: &str) -> Command {
        let mut command = Command::new(match self.flavor {
            Flavor::Mariadb => PathBuf::from(name),
            Flavor::Mysql => {
                Path::new(&std::env::var_os("MYSQL_BIN").expect("MYSQL_BIN is set")).join(name)
            }
        });
        command.arg("--no-defaults");
        command
    }

    /// With options that keep the server small. Tests kill servers but not the machine, so MySQL
    /// need not flush its tables.
    fn tool(&self, name: &str) -> Command {
        let mut command = self.program(name);
        command.arg(format!("--datadir={}", self.path("data").display()));
        // A server that starts deletes every temporary table that it finds.
        command.arg(format!("--tmpdir={}", self.path("temporary").display()));
        command.args(self.pick::<&[&str]>(
            &["--innodb-log-file-size=8M"],
            &[
                "--innodb-redo-log-capacity=32M",
                "--innodb-flush-method=nosync",
                "--innodb-doublewrite=OFF",
                "--performance-schema=OFF",
                "--mysqlx=OFF",
            ],
        ));
        command
            .arg("--skip-name-resolve")
            .args(is_root().then(|| format!("--user={}", self.owner())));
        command
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory().join(name)
    }
}

/// The URL of the database `ids` on all these ports.
pub fn mysql_url(ports: &[u16]) -> String {
    let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    format!("mysql://nextid:{PASSWORD}@{}/ids", hosts.join(","))
}

impl Database for Mysql {
    fn url(&self) -> String {
        mysql_url(&[self.port])
    }

    fn directory(&self) -> &Path {
        self.directory.path()
    }

    fn stop(&mut self) {
        self.process = None;
    }

    fn start(&mut self) {
        let mut command = self.tool(self.pick("mariadbd", "mysqld"));
        command.args(["--bind-address=127.0.0.1", &format!("--port={}", self.port)]);
        command.arg(format!("--server-id={}", self.port));
        for (option, file) in
            [("socket", "socket"), ("ssl-cert", "server.pem"), ("ssl-key", "server.key")]
        {
            command.arg(format!("--{option}={}", self.path(file).display()));
        }
        let mut process = Process::spawn(command.args(&self.options), &self.path("log"));
        until("the server is up", || {
            assert!(process.exited().is_none(), "the server has ended");
            succeeds(self.client().args(["-e", "SELECT 1"]))
        });
        self.process = Some(process);
    }
}
