//! The Dockerfile and the Kubernetes manifests, played against the real binary. A directory stands
//! for the container's file system, and free ports on loopback for its own.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use support::databases::{Database, Postgres};
use support::process::{Process, free_port};
use tempfile::TempDir;

use super::*;

const DOCKERFILE: &str = include_str!("../../Dockerfile");
const MANIFEST: &str = include_str!("../../conf/kubernetes.yaml");
const INIT_JOB: &str = include_str!("../../conf/kubernetes-init.yaml");
const MANUAL: &str = include_str!("../../docs/containers.md");
const PASSWORD: &str = "pod-s3cret";

/// What follows the Dockerfile's last instruction of this name.
fn instruction(name: &str) -> &'static str {
    DOCKERFILE.lines().rev().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).unwrap()
}

/// The source and the target of each `COPY` from the repository.
fn copies() -> Vec<(&'static str, &'static str)> {
    let lines = DOCKERFILE.lines().filter_map(|line| line.strip_prefix("COPY "));
    let pairs = lines.filter(|line| !line.starts_with("--from")).flat_map(|line| {
        let (sources, target) = line.rsplit_once(' ').unwrap();
        sources.split(' ').map(move |source| (source, target))
    });
    pairs.collect()
}

/// The lines that are nested under the first YAML line that is just `head`.
#[track_caller]
fn block(yaml: &str, head: &str) -> String {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let mut lines = yaml.lines().skip_while(|line| line.trim() != head);
    let depth = indent(lines.next().unwrap_or_else(|| panic!("no {head} in\n{yaml}")));
    let nested = lines.take_while(|line| line.is_empty() || indent(line) > depth);
    nested.collect::<Vec<_>>().join("\n")
}

/// The value of the first YAML key of this name.
#[track_caller]
fn value(yaml: &str, key: &str) -> String {
    let mut lines = yaml.lines().map(|line| line.trim_start_matches([' ', '-']));
    let found = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix(": "));
    found.unwrap_or_else(|| panic!("no {key} in\n{yaml}")).into()
}

/// The number of the pod's port of this name.
fn container_port(name: &str) -> String {
    value(&block(&block(MANIFEST, "ports:"), &format!("- name: {name}")), "containerPort")
}

struct Container {
    process: Option<Process>,
    root: TempDir,
    /// What stands for each port that the image exposes.
    addresses: BTreeMap<String, SocketAddr>,
    arguments: Vec<String>,
    variables: BTreeMap<String, String>,
}

impl Container {
    /// As `docker create` makes it, with no flags.
    fn new() -> Self {
        let address = |port: &str| (port.into(), ([127, 0, 0, 1], free_port()).into());
        let (name, config) = instruction("ENV").split_once('=').unwrap();
        let container = Self {
            process: None,
            root: TempDir::new().unwrap(),
            addresses: instruction("EXPOSE").split(' ').map(address).collect(),
            arguments: serde_json::from_str(instruction("CMD")).unwrap(),
            variables: [(name.into(), config.into())].into(),
        };
        let is_config = |(_, target): &(_, &str)| target.strip_prefix("/image") == Some(config);
        let (source, _) = copies().into_iter().find(is_config).unwrap();
        container.write(config, &fs::read_to_string(source).unwrap());
        fs::create_dir(container.path("/data")).unwrap();
        container
    }

    /// With the arguments and the variable that a manifest gives it. `url` is the store's.
    fn of(manifest: &str, url: &str) -> Self {
        let mut container = Self::new();
        let variable = block(manifest, "env:");
        assert!(MANUAL.contains(&format!("--from-file={}", value(&variable, "key"))));
        container.arguments = serde_json::from_str(&value(manifest, "args")).unwrap();
        container.variables.insert(value(&variable, "name"), url.into());
        container
    }

    /// A pod of the Deployment, with the ConfigMap, and the Secret that the manual makes.
    fn pod(url: &str, store_id: &str) -> Self {
        let pod = Self::of(MANIFEST, url);
        let mount = value(MANIFEST, "mountPath");
        let config = block(MANIFEST, "nextid.toml: |").replace("PASTE-THE-ID", store_id);
        pod.write(&format!("{mount}/nextid.toml"), &config);
        for key in MANUAL.split_whitespace().filter_map(|word| word.strip_prefix("--from-file=")) {
            pod.write(&format!("{mount}/{key}"), &format!("{PASSWORD}\n"));
        }
        pod
    }

    fn path(&self, inside: &str) -> PathBuf {
        self.root.path().join(inside.trim_start_matches('/'))
    }

    /// The same text, with this container's stand-ins for its paths and addresses.
    fn localize(&self, text: &str) -> String {
        let text = self.addresses.iter().fold(text.to_owned(), |text, (port, address)| {
            text.replace(&format!("0.0.0.0:{port}"), &address.to_string())
        });
        assert!(!text.contains("0.0.0.0"), "a port is not exposed:\n{text}");
        let local = |path| self.path(path).display().to_string();
        text.replace("/etc/nextid", &local("/etc/nextid"))
            .replace("\"/data\"", &format!("\"{}\"", local("/data")))
    }

    fn write(&self, inside: &str, text: &str) {
        fs::create_dir_all(self.path(inside).parent().unwrap()).unwrap();
        fs::write(self.path(inside), self.localize(text)).unwrap();
    }

    fn mount_data(&self, volume: &TempDir) {
        fs::remove_dir(self.path("/data")).unwrap();
        std::os::unix::fs::symlink(volume.path(), self.path("/data")).unwrap();
    }

    fn spawn(&mut self) -> &mut Process {
        let mut command = Command::new(support::node::BINARY);
        command.args(self.arguments.iter().map(|argument| self.localize(argument)));
        command.env_clear().envs(self.variables.iter().map(|(k, v)| (k, self.localize(v))));
        let process = Process::spawn(command.current_dir(&self.root), &self.path("log"));
        self.process.insert(process)
    }

    /// Runs it until it exits by itself. Returns its log, as an error if it failed.
    fn run(&mut self) -> Result<String, String> {
        let process = self.spawn();
        let status = eventually("it exits", || process.exited());
        if status.success() { Ok(process.log()) } else { Err(process.log()) }
    }

    /// Starts it as the kubelet does, and waits until it is ready.
    fn start(&mut self) {
        self.spawn();
        until("it has started", || self.passes("startupProbe"));
        until("it is ready", || self.passes("readinessProbe"));
    }

    fn process(&mut self) -> &mut Process {
        self.process.as_mut().unwrap()
    }

    /// The status of a GET on the port of this name, or `None` if nothing answers.
    fn get(&self, port: &str, path: &str, headers: &str) -> Option<u16> {
        let mut stream = TcpStream::connect(self.addresses[&container_port(port)]).ok()?;
        write!(stream, "GET {path} HTTP/1.0\r\n{headers}\r\n").ok()?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).ok()?;
        reply.get(9..12)?.parse().ok()
    }

    fn passes(&self, probe: &str) -> bool {
        let probe = block(MANIFEST, &format!("{probe}:"));
        self.get(&value(&probe, "port"), &value(&probe, "path"), "") == Some(200)
    }

    /// A connection to where the Service leads.
    fn client(&self) -> Client {
        let service = MANIFEST.split("\n---\n").find(|part| value(part, "kind") == "Service");
        let target = value(&block(service.unwrap(), "- name: resp"), "targetPort");
        Client::connect(self.addresses[&container_port(&target)]).unwrap()
    }

    fn client_as(&self, user: &str) -> Client {
        let mut client = self.client();
        client.expect(&format!("AUTH {user} {PASSWORD} => OK"));
        client
    }
}

/// Runs the init job, and returns the id that it prints.
fn init(url: &str) -> String {
    let log = Container::of(INIT_JOB, url).run().unwrap();
    log.split_once("was created: id ").unwrap().1[..16].into()
}

#[test]
fn the_builder_gets_just_what_the_dockerfile_copies() {
    let mut copied: Vec<_> = copies().into_iter().map(|(source, _)| source).collect();
    copied.sort_unstable();
    let rules = include_str!("../../.dockerignore").lines();
    assert_eq!(rules.filter_map(|line| line.strip_prefix('!')).collect::<Vec<_>>(), copied);
    assert!(copied.iter().all(|source| fs::exists(source).unwrap()), "{copied:?}");
}

#[test]
fn the_image_and_the_pods_have_one_user_that_is_not_root() {
    assert!(!instruction("USER").starts_with("0:"));
    assert!(instruction("COPY").contains(&format!("--chown={} ", instruction("USER"))));
    for manifest in [MANIFEST, INIT_JOB] {
        let user = format!("{}:{}", value(manifest, "runAsUser"), value(manifest, "runAsGroup"));
        assert_eq!(user, instruction("USER"));
    }
    assert_eq!(value(MANIFEST, "image"), value(INIT_JOB, "image"));
}

#[test]
fn a_container_goes_on_from_its_volume_and_refuses_to_start_without_it() {
    let volume = TempDir::new().unwrap();
    let with_volume = || {
        let mut container = Container::new();
        container.mount_data(&volume);
        container.variables.insert("NEXTID_PASSWORD".into(), PASSWORD.into());
        container
    };
    assert!(with_volume().run().unwrap_err().contains("run `nextid init`"));
    let mut first = with_volume();
    first.arguments = vec!["init".into()];
    first.run().unwrap();
    for expected in [1, 2] {
        let mut container = with_volume();
        container.start();
        container.client().expect("NEXTID order => -NOAUTH…");
        assert_eq!(container.client_as("default").id("order"), expected);
        assert!(container.process().end(Signal::TERM).success());
    }
    let refusal = Container::new().run().unwrap_err();
    assert!(refusal.contains("it is empty and may not be created here"), "{refusal}");
}

#[test]
fn a_pod_takes_only_the_store_that_the_job_made() {
    let stores = [(); 3].map(|()| TempDir::new().unwrap());
    let [ours, other, empty] = stores.each_ref().map(|store| store.path().to_str().unwrap());
    let (id, _) = (init(ours), init(other));
    for (url, id, cause) in [
        (ours, "PASTE-THE-ID", "the 16 hex digits that `nextid init` prints"),
        (other, &id, &format!("expects {id}")),
        (empty, &id, &format!("expects the store {id}")),
    ] {
        let refusal = Container::pod(url, id).run().unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_pod_passes_its_probes_serves_its_users_and_drains() {
    let store = TempDir::new().unwrap();
    let url = store.path().to_str().unwrap();
    let mut pod = Container::pod(url, &init(url));
    pod.start();
    assert!(pod.passes("livenessProbe"));
    pod.client().expect("NEXTID order => -NOAUTH…");
    pod.client_as("admin").expect("TAG CREATE invoice => OK");
    pod.client_as("app")
        .expect("NEXTID order => 1\nNEXTID message => \"…\"\nNEXTID orders => -NOTAG…");
    let login = BASE64_STANDARD.encode(format!("prometheus:{PASSWORD}"));
    let scrape = |headers: &str| pod.get("http", "/metrics", headers);
    assert_eq!(scrape(""), Some(401));
    assert_eq!(scrape(&format!("Authorization: Basic {login}\r\n")), Some(200));

    pod.process().signal(Signal::TERM);
    until("it is not ready", || !pod.passes("readinessProbe"));
    assert!(pod.passes("livenessProbe"));
    assert_eq!(pod.client_as("app").id("order"), 2);
    // The second signal cuts the delay short.
    assert!(pod.process().end(Signal::TERM).success());
    pod.start();
    assert_eq!(pod.client_as("app").id("order"), 3);
}

#[test]
fn a_node_stops_before_it_is_killed() {
    let seconds = |config: &str, key: &str| -> u64 {
        let config: toml::Table = config.parse().unwrap();
        config["server"][key].as_str().unwrap().strip_suffix('s').unwrap().parse().unwrap()
    };
    let number = |yaml: &str, key| value(yaml, key).parse::<u64>().unwrap();
    let (config, probe) = (block(MANIFEST, "nextid.toml: |"), block(MANIFEST, "readinessProbe:"));
    let [delay, timeout] = ["shutdown_delay", "shutdown_timeout"].map(|key| seconds(&config, key));
    assert!(number(&probe, "periodSeconds") * number(&probe, "failureThreshold") < delay);
    assert!(delay + timeout < number(MANIFEST, "terminationGracePeriodSeconds"));
    // `docker stop` waits for 10 s.
    assert!(seconds(include_str!("../../conf/container.toml"), "shutdown_timeout") < 10);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn three_pods_outlast_an_outage_and_a_rollout() {
    let mut database = Postgres::new();
    let url = database.url();
    let history = History::default();
    let id = init(&url);
    let refusal = Container::pod(&database.database("empty"), &id).run().unwrap_err();
    assert!(refusal.contains(&format!("expects the store {id}")), "{refusal}");
    let mut pods = [(); 3].map(|()| Container::pod(&url, &id));
    let draw = |pod: &Container| {
        let started = history.start();
        history.record(None, started, &pod.client_as("app").call("NEXTIDS order 10").ids());
    };
    pods.iter_mut().for_each(Container::start);
    pods.iter().for_each(draw);

    database.stop();
    let mut new = Container::pod(&url, &id);
    new.spawn().await_log("serving");
    assert!(new.passes("startupProbe") && new.passes("livenessProbe"));
    assert!(!new.passes("readinessProbe"));
    for pod in &pods {
        pod.client_as("admin").expect("TAG CREATE invoice => -LOADING…");
        assert!(pod.passes("livenessProbe") && pod.passes("readinessProbe"));
        draw(pod);
    }
    database.start();
    until("the new pod is ready", || new.passes("readinessProbe"));

    for old in &mut pods {
        old.process().signal(Signal::TERM);
        until("it is not ready", || !old.passes("readinessProbe"));
        draw(old);
        assert!(old.process().end(Signal::TERM).success());
        *old = Container::pod(&url, &id);
        old.start();
        draw(old);
    }
    assert_eq!(history.check(1..=MAX_ID, 120).len(), 120);
}
