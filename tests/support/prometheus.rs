//! A real Prometheus on loopback.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::process::{Process, free_port, run};

pub struct Prometheus {
    pub process: Process,
    pub url: String,
}

impl Prometheus {
    /// Runs it on the `prometheus.yml` in `directory`.
    pub fn start(directory: &Path, flags: &[&str]) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = Command::new("prometheus");
        command.current_dir(directory).args(["--web.listen-address", &address]).args(flags);
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=series"]);
        let process = Process::spawn(&mut command, &directory.join("prometheus.log"));
        process.await_log("ready to receive web requests");
        Self { process, url: format!("http://{address}") }
    }

    /// The first series that the query gives now, if it gives any.
    pub fn query(&self, query: &str) -> Option<Value> {
        let ask = ["query", "instant", "--format=json", &self.url, query];
        let printed = run(Command::new("promtool").args(ask));
        serde_json::from_str::<Value>(&printed).unwrap().get(0).cloned()
    }
}
