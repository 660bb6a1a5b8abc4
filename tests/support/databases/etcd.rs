//! A cluster of etcd, on loopback.

use super::*;

pub struct Etcd {
    pub members: Vec<Option<Process>>,
    /// For clients, for peers, and for clients with TLS.
    pub ports: Vec<[u16; 3]>,
    /// More arguments for members that are started from now on.
    pub options: Vec<&'static str>,
    directory: TempDir,
}

impl Etcd {
    pub fn new(members: usize) -> Self {
        let ports = (0..members).map(|_| [(); 3].map(|()| free_port())).collect();
        let members = (0..members).map(|_| None).collect();
        let mut cluster = Self { members, ports, options: Vec::new(), directory: directory() };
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
        command.args(&self.options);
        self.members[index] =
            Some(Process::spawn(&mut command, &self.directory().join(format!("log{index}"))));
    }

    /// The first member's port for TLS, without options.
    pub fn tls_url(&self) -> String {
        format!("etcd://root:{PASSWORD}@127.0.0.1:{}/ids", self.ports[0][2])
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

    /// Runs `etcdctl` as root.
    pub fn run(&self, arguments: &[&str]) -> String {
        run(self.control(0).args(["--user", &format!("root:{PASSWORD}")]).args(arguments))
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
