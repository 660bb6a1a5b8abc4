//! Sled on a real file system that loses power or fills up.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::support::process::run;
use super::*;

/// An ext4 image on a loop device. What its file system has not synced is not in the image.
pub struct Mounted(PathBuf);

impl Mounted {
    pub fn fresh(node: &Node) -> Self {
        fs::File::create(node.path("image")).unwrap().set_len(32 << 20).unwrap();
        run(Command::new("mkfs.ext4").args(["-q", "-m0"]).arg(node.path("image")));
        Self::new(&node.path("image"), node)
    }

    pub fn new(image: &Path, node: &Node) -> Self {
        fs::create_dir_all(node.path("disk")).unwrap();
        run(Command::new("mount")
            .args(["-o", "loop,commit=600"])
            .args([image, &node.path("disk")]));
        Self(node.path("disk"))
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        run(Command::new("umount").arg("--lazy").arg(&self.0));
    }
}

const CONFIG: &str = "[store]\nurl = 'disk/a/b'\n[tags.t]\nstep = 5\nmax_step = 50";

#[test]
#[ignore = "needs root and loop devices"]
fn a_power_cut_loses_no_reservation() {
    let (mut node, mut survivor) = (Node::new(&on_a_fixed_port(CONFIG)), Node::new(CONFIG));
    let _disk = Mounted::fresh(&node);
    node.start();
    let load = Load::start(node.address, "t", Some(0), &Arc::default());
    for cut in 0..25 {
        if cut % 5 == 4 {
            node.start();
        }
        load.await_more(1 + cut * 200);
        // A copy takes time and a power cut doesn't, so the server is held still meanwhile.
        node.process().signal(Signal::STOP);
        let threads = format!("/proc/{}/task", node.process().id());
        let stopped = |task: fs::DirEntry| {
            fs::read_to_string(task.path().join("stat")).is_ok_and(|stat| stat.contains(") T "))
        };
        until("it has stopped", || fs::read_dir(&threads).unwrap().flatten().all(stopped));
        fs::copy(node.path("image"), survivor.path("image")).unwrap();
        let issued = *load.history.check(1..=MAX_ID, 1).last().unwrap();
        node.process().signal(Signal::CONT);

        let _copy = Mounted::new(&survivor.path("image"), &survivor);
        survivor.start();
        assert!(survivor.client().id("t") > issued, "cut {cut}");
        survivor.kill();
    }
}

#[test]
#[ignore = "needs root and loop devices"]
fn a_full_disk_gives_loading_until_there_is_room() {
    let mut node = Node::new(&on_a_fixed_port(CONFIG));
    let _disk = Mounted::fresh(&node);
    node.start();
    let load = Load::start(node.address, "t", Some(0), &Arc::default());
    for _ in 0..3 {
        load.await_more(1000);
        load.errors.lock().unwrap().clear();
        assert!(fs::write(node.path("disk/filler"), vec![1; 32 << 20]).is_err());
        until("the disk is too full to reserve", || {
            // Any room that is freed or left over is taken too.
            let mut filler =
                fs::File::options().append(true).open(node.path("disk/filler")).unwrap();
            while std::io::Write::write_all(&mut filler, &[1; 1024]).is_ok() {}
            load.errors.lock().unwrap().len() > 2000
        });
        load.assert_only_loading();
        assert!(node.log().contains("No space left"));
        fs::remove_file(node.path("disk/filler")).unwrap();
    }
    load.await_more(1000);
    node.start();
    load.await_more(1000);
    load.history.check(1..=MAX_ID, 5000);
}

const STRICT: &str =
    "[store]\nurl = 'disk/a/b'\n[tags.t]\norder = 'strict'\n[tags.'seq:']\nkind = 'family'";

/// A strict tag and a member, whose draws are synced to the write-ahead log and not to sled.
const LOGGED: [&str; 2] = ["t", "seq:1"];

#[test]
#[ignore = "needs root and loop devices"]
fn a_power_cut_loses_no_strict_draw_and_skips_only_those_in_flight() {
    let (mut node, mut survivor) = (Node::new(&on_a_fixed_port(STRICT)), Node::new(STRICT));
    let _disk = Mounted::fresh(&node);
    node.start();
    let loads = LOGGED.map(|tag| Load::start(node.address, tag, None, &Arc::default()));
    for cut in 0..12 {
        loads.iter().for_each(|load| load.await_more(1 + cut * 200));
        // A kill syncs nothing, so the image is as a power cut would leave it.
        node.kill();
        fs::copy(node.path("image"), survivor.path("image")).unwrap();
        let _copy = Mounted::new(&survivor.path("image"), &survivor);
        survivor.start();
        for (tag, Load { history, .. }) in LOGGED.iter().zip(&loads) {
            let next = survivor.client().id(tag);
            let ids = history.check_strict(1..=MAX_ID, 1);
            let asked = ids.len() as u64 + history.unanswered();
            assert!(next > *ids.last().unwrap() && next <= asked + 1, "{tag}, cut {cut}");
        }
        survivor.kill();
        node.start();
    }
}

#[test]
#[ignore = "needs root and loop devices"]
fn strict_draws_go_on_in_order_after_a_full_disk() {
    let mut node = Node::new(&on_a_fixed_port(STRICT));
    let _disk = Mounted::fresh(&node);
    node.start();
    let loads = LOGGED.map(|tag| Load::start(node.address, tag, None, &Arc::default()));
    for _ in 0..2 {
        loads.iter().for_each(|load| load.await_more(1000));
        loads[0].errors.lock().unwrap().clear();
        let mut filler = fs::File::create(node.path("disk/filler")).unwrap();
        until("the log can't grow", || {
            while std::io::Write::write_all(&mut filler, &[1; 1024]).is_ok() {}
            loads[0].errors.lock().unwrap().len() > 100
        });
        loads.iter().for_each(Load::assert_only_loading);
        filler.set_len(0).unwrap();
    }
    node.start();
    for load in loads {
        load.await_more(1000);
        load.history.check_strict(1..=MAX_ID, 3000);
    }
}
