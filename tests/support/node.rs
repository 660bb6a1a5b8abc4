//! The real binary, on a free port and in a directory of its own.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::client::{Client, Reply};
use super::process::{Process, Signal, eventually};

pub const BINARY: &str = env!("CARGO_BIN_EXE_nextid");

pub struct Node {
    process: Option<Process>,
    pub address: SocketAddr,
    pub binary: String,
    /// A program that runs the binary, with its arguments.
    pub wrapper: Vec<String>,
    pub variables: Vec<(String, String)>,
    directory: TempDir,
}

impl Node {
    /// Not started yet. Unless `config` says otherwise, it has a sled store in `data`.
    pub fn new(config: &str) -> Self {
        let node = Self {
            process: None,
            address: ([127, 0, 0, 1], 0).into(),
            binary: BINARY.into(),
            wrapper: Vec::new(),
            variables: Vec::new(),
            directory: TempDir::new().unwrap(),
        };
        node.configure(config);
        node
    }

    #[track_caller]
    pub fn run(config: &str) -> Self {
        let mut node = Self::new(config);
        node.start();
        node
    }

    pub fn configure(&self, config: &str) {
        let mut config: toml::Table = config.parse().unwrap();
        let listen = toml::Value::from(vec!["127.0.0.1:0"]);
        for (section, key, value) in [("server", "listen", listen), ("store", "url", "data".into())]
        {
            let section = config.entry(section).or_insert(toml::Table::new().into());
            section.as_table_mut().unwrap().entry(key).or_insert(value);
        }
        std::fs::write(self.path("nextid.toml"), config.to_string()).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Runs the node under faketime from its next start. The returned function sets how far its clock
    /// is from the real one, such as `-24h`.
    pub fn fake_clock(&mut self) -> impl Fn(&str) + use<> {
        let file = self.path("offset");
        // The wrapper finds the library. Without its variable, the library reads the file instead.
        let wrapper = "faketime -m -f +0 env -u FAKETIME FAKETIME_NO_CACHE=1 DONT_FAKE_MONOTONIC=1";
        self.wrapper = wrapper.split(' ').map(Into::into).collect();
        self.wrapper.push(format!("FAKETIME_TIMESTAMP_FILE={}", file.display()));
        move |offset| {
            std::fs::write(file.with_extension("new"), offset).unwrap();
            std::fs::rename(file.with_extension("new"), &file).unwrap();
        }
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut words = self
            .wrapper
            .iter()
            .map(String::as_str)
            .chain([self.binary.as_str()])
            .chain(arguments.iter().copied());
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(["--config", "nextid.toml"]).current_dir(&self.directory);
        let path = std::env::var_os("PATH").map(|path| ("PATH", path));
        command.env_clear().envs(path).envs(self.variables.clone());
        command
    }

    /// Runs a subcommand, and returns what it printed, as an error if it failed.
    pub fn tool(&self, arguments: &[&str]) -> Result<String, String> {
        let output = self.command(arguments).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.code().is_some(), "{arguments:?} crashed: {text}");
        if output.status.success() { Ok(text) } else { Err(text) }
    }

    /// Kills the node if it is running, and starts it. Doesn't wait for it to serve.
    pub fn spawn(&mut self) {
        self.kill();
        self.process = Some(Process::spawn(&mut self.command(&["serve"]), &self.path("log")));
    }

    /// The error is the log of a server that refused to start.
    pub fn try_start(&mut self) -> Result<(), String> {
        self.spawn();
        eventually("the server starts", || match (self.process().exited(), self.log()) {
            (Some(status), log) => {
                assert_eq!(status.code(), Some(1), "it crashed: {log}");
                Some(Err(log))
            }
            (None, log) => log.contains("serving").then_some(Ok(())),
        })?;
        self.address = self.logged_address("address");
        Ok(())
    }

    #[track_caller]
    pub fn start(&mut self) {
        self.try_start().unwrap();
    }

    pub fn stop(&mut self) {
        assert!(self.process().end(Signal::TERM).success());
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.stop();
        self.start();
    }

    pub fn reload(&mut self, config: &str) {
        let outcomes = |log: String| {
            log.matches("reloaded users").count() + log.matches("reload failed").count()
        };
        let before = outcomes(self.log());
        self.configure(config);
        self.process().signal(Signal::HUP);
        super::process::until("it has reloaded", || outcomes(self.log()) > before);
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().unwrap()
    }

    pub fn log(&self) -> String {
        self.process.as_ref().unwrap().log()
    }

    pub fn client(&self) -> Client {
        Client::connect(self.address).unwrap()
    }

    #[track_caller]
    pub fn expect(&self, script: &str) {
        self.client().expect(script);
    }

    /// The first reply that doesn't say to try again.
    #[track_caller]
    pub fn call_past_loading(&self, command: &str) -> Reply {
        eventually("the answer is not LOADING", || {
            Some(self.client().call(command)).filter(|reply| !reply.is_loading())
        })
    }

    /// The first address that follows `field` in the log, in either format.
    pub fn logged_address(&self, field: &str) -> SocketAddr {
        let log = self.log().replace("\":\"", "=").replace("=tls:", "=");
        let label = format!("{field}=");
        let mut after = log.split(&label).skip(1);
        after.find_map(|rest| rest.split(['"', '\n']).next()?.parse().ok()).unwrap()
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        self.get_as(None, path)
    }

    /// `credentials` is `user:password`.
    pub fn get_as(&self, credentials: Option<&str>, path: &str) -> (u16, String) {
        self.http(credentials, &format!("GET {path}"), "\r\n")
    }

    /// `start` is the method and the path. `rest` is more headers, an empty line, and the body.
    pub fn http(&self, credentials: Option<&str>, start: &str, rest: &str) -> (u16, String) {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let header = credentials
            .map(|pair| format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode(pair)));
        let mut stream = TcpStream::connect(self.logged_address("http")).unwrap();
        let request = format!("{start} HTTP/1.0\r\n{}{rest}", header.unwrap_or_default());
        stream.write_all(request.as_bytes()).unwrap();
        let reply = std::io::read_to_string(stream).unwrap();
        (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.into())
    }

    pub fn resident_mib(&self) -> f64 {
        self.client().info("used_memory_rss") as f64 / f64::from(1 << 20)
    }
}

/// A `PATH` on which a script finds this build as `nextid`.
pub fn path_with_binary() -> String {
    let directory = Path::new(BINARY).parent().unwrap();
    format!("{}:{}", directory.display(), std::env::var("PATH").unwrap())
}

/// The store's id in what `nextid init` has printed.
pub fn store_id(report: &str) -> String {
    report.split_once(": id ").unwrap().1[..16].into()
}
