//! Types the commands of docs/tutorial.md into one shell, and checks the output that the page shows.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::process::Command;

use support::process::{Process, free_port};
use tempfile::TempDir;

use super::*;

const PAGE: &str = include_str!("../../docs/tutorial.md");
const PORTS: [&str; 5] = ["5490", "5491", "6390", "6391", "6392"];

/// However the shell ends, it stops PostgreSQL, which has left the shell's process group, and then
/// kills that group. PostgreSQL refuses to run as root, so root runs its tools as another user.
const PRELUDE: &str = r#"
set -eu
top=$PWD
stop() { pg_ctl -D "$top"/*/"$1" -m immediate stop 2>/dev/null || true; }
trap 'stop db; stop replica; kill -KILL 0' EXIT
if ((EUID == 0)); then
    chmod 755 .
    as_postgres() { setpriv --reuid=postgres --regid=postgres --clear-groups "$@"; }
    initdb() { chown postgres . && as_postgres initdb "$@"; }
    pg_ctl() { as_postgres pg_ctl "$@"; }
    pg_basebackup() { as_postgres pg_basebackup "$@"; }
fi
"#;

/// An `sh` block, and the `text` block that follows it. Without one, the commands print nothing.
struct Step {
    commands: &'static str,
    shown: &'static str,
}

fn steps() -> Vec<Step> {
    let mut steps = Vec::new();
    for block in PAGE.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => steps.push(Step { commands, shown: "" }),
            ("text", shown) => steps.last_mut().unwrap().shown = shown,
            (language, _) => panic!("this test would not check a {language} block"),
        }
    }
    steps
}

/// Cuts text into whole numbers and the text between them.
fn pieces(text: &str) -> impl Iterator<Item = &str> {
    let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| str::from_utf8(run).unwrap())
}

/// A shell that runs the steps one after another, with free ports in place of the page's.
struct Shell {
    process: Process,
    ports: HashMap<&'static str, String>,
    directory: TempDir,
}

impl Shell {
    fn run(steps: &[Step]) -> Self {
        let ports = HashMap::from(PORTS.map(|port| (port, free_port().to_string())));
        let mut script = PRELUDE.to_owned();
        for (index, step) in steps.iter().enumerate() {
            script += "{\n";
            script.extend(pieces(step.commands).map(|piece| ports.get(piece).map_or(piece, |p| p)));
            script += &format!("}} >\"$top/{index}.out\"\necho 'Step {index} is done.'\n");
        }
        let directory = TempDir::new().unwrap();
        let mut bash = Command::new("bash");
        bash.args(["-c", &script]).current_dir(&directory);
        // With FAKETTY, redis-cli prints what it would print on a terminal.
        bash.env("PATH", support::node::path_with_binary()).env("FAKETTY", "1").env("LC_ALL", "C");
        Self { process: Process::spawn(&mut bash, &directory.path().join("log")), ports, directory }
    }

    /// Waits for the end of a step, and returns its standard output.
    fn output(&mut self, index: usize, step: &Step) -> String {
        until(&format!("this has run:\n{}", step.commands), || {
            let has_exited = self.process.exited().is_some();
            let is_done = self.process.log().contains(&format!("Step {index} is done."));
            assert!(is_done || !has_exited, "this failed:\n{}", step.commands);
            is_done
        });
        fs::read_to_string(self.directory.path().join(format!("{index}.out"))).unwrap()
    }
}

impl Drop for Shell {
    /// Unlike the SIGKILL that a `Process` would get, this signal lets the shell's trap run.
    fn drop(&mut self) {
        if self.process.exited().is_none() {
            self.process.end(Signal::TERM);
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL, redis-cli, and Python with venv and a package index"]
fn the_tutorial_prints_what_it_shows() {
    let mut steps = steps();
    // The first step changes the whole machine. `.ci/external` and cargo have done its work.
    assert!(steps.remove(0).commands.contains("apt-get install"));
    let mut shell = Shell::run(&steps);
    let mut later_ids = HashSet::new();
    for (index, step) in steps.iter().enumerate() {
        let output = shell.output(index, step);
        let context = format!("{}printed\n{output}and not\n{}", step.commands, step.shown);
        assert_eq!(pieces(&output).count(), pieces(step.shown).count(), "{context}");
        for (printed, shown) in pieces(&output).zip(pieces(step.shown)) {
            let later_id = |piece: &str| piece.parse::<u64>().ok().filter(|id| *id >= 1000);
            let is_as_shown = match shell.ports.get(shown) {
                Some(port) => printed == port,
                // The page says that IDs beyond the first range vary. They must still be unique.
                None if later_id(shown).is_some() => {
                    later_id(printed).is_some_and(|id| later_ids.insert(id))
                }
                None => printed == shown,
            };
            assert!(is_as_shown, "{context}");
        }
    }
    assert!(!later_ids.is_empty());
    assert!(!shell.directory.path().join("nextid-tutorial").exists());
}
