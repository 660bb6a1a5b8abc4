//! A cluster of etcd, on loopback.

use serde_json::{Value, json};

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
        let [client, peer, tls] = self.ports[index];
        let clients = format!("{},https://127.0.0.1:{tls}", url(client));
        let mut command = Command::new("etcd");
        command.current_dir(self.directory()).args([
            "--name",
            &format!("m{index}"),
            "--initial-cluster",
            &self.peers(),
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

    /// Removes a member and its data, and adds a new one with its ports.
    pub fn replace_member(&mut self, index: usize) {
        let list = self.run(&["member", "list"]);
        let line = list.lines().find(|line| line.contains(&format!(", m{index},"))).unwrap();
        let peer = format!("--peer-urls={}", url(self.ports[index][1]));
        // etcd refuses a change until its members have been connected for some seconds.
        let change = |arguments: &[&str]| {
            until("the cluster takes it", || {
                succeeds(self.as_root().arg("member").args(arguments))
            });
        };
        change(&["remove", line.split(',').next().unwrap()]);
        change(&["add", &format!("m{index}"), &peer]);
        self.members[index] = None;
        fs::remove_dir_all(self.directory().join(format!("m{index}.etcd"))).unwrap();
        self.options.push("--initial-cluster-state=existing");
        self.start_member(index);
        until("the new member serves", || self.is_healthy(index));
    }

    pub fn save_snapshot(&self) {
        run(self.as_root().current_dir(self.directory()).args(["snapshot", "save", "snapshot"]));
    }

    /// Starts all members again from the snapshot. `token` and the peers make the cluster's id.
    pub fn restore_snapshot(&mut self, token: &str) {
        self.stop();
        for (index, ports) in self.ports.iter().enumerate() {
            fs::remove_dir_all(self.directory().join(format!("m{index}.etcd"))).unwrap();
            let mut command = self.control(index);
            command.current_dir(self.directory()).args(["snapshot", "restore", "snapshot"]);
            command.args(["--name", &format!("m{index}"), "--initial-cluster", &self.peers()]);
            command.args(["--initial-cluster-token", token]);
            run(command.args(["--initial-advertise-peer-urls", &url(ports[1])]));
        }
        self.start();
    }

    /// Sends the same request to the first member's gateway so many times, after one login. Returns the
    /// last reply.
    pub fn post(&self, path: &str, body: &Value, times: usize) -> Value {
        let post = |path: &str, token: &str, body: &Value, times: usize| {
            let mut curl = Command::new("curl");
            curl.args(["-sSf", "-w", "\n", "-H", &format!("Authorization: {token}")]);
            curl.args(["-d", &body.to_string()]);
            let replies =
                run(curl.args(vec![format!("{}/v3/{path}", url(self.ports[0][0])); times]));
            serde_json::from_str::<Value>(replies.trim().lines().last().unwrap()).unwrap()
        };
        let login =
            post("auth/authenticate", "", &json!({"name": "root", "password": PASSWORD}), 1);
        post(path, login["token"].as_str().unwrap(), body, times)
    }

    /// The store's URL with only this member.
    pub fn url_of(&self, index: usize) -> String {
        format!("etcd://root:{PASSWORD}@127.0.0.1:{}/ids", self.ports[index][0])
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
        run(self.as_root().args(arguments))
    }

    fn as_root(&self) -> Command {
        let mut command = self.control(0);
        command.args(["--user", &format!("root:{PASSWORD}")]);
        command
    }

    fn peers(&self) -> String {
        let mut peers = Vec::new();
        for (index, [_, peer, _]) in self.ports.iter().enumerate() {
            peers.push(format!("m{index}={}", url(*peer)));
        }
        peers.join(",")
    }

    fn control(&self, index: usize) -> Command {
        let mut command = Command::new("etcdctl");
        command.env("ETCDCTL_API", "3").args(["--dial-timeout=1s", "--command-timeout=3s"]);
        command.arg(format!("--endpoints=127.0.0.1:{}", self.ports[index][0]));
        command
    }
}

fn url(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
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
