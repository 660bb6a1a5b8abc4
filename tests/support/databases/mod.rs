//! Real database servers on loopback, each with a password and able to speak TLS.

mod etcd;
mod mysql;
mod pair;
mod postgres;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
#[allow(unused_imports)]
pub use {etcd::*, mysql::*, pair::*, postgres::*};

use super::certificates;
use super::process::{Process, Signal, free_port, run, until};

pub const PASSWORD: &str = "db-s3cret";

pub trait Database {
    /// Without options.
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
