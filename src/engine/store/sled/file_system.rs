//! Refuses a file system whose locks may not exclude another host. Two nodes could then open one store,
//! and issue the same IDs.

use std::fs::{self, File};
use std::os::fd::AsRawFd;

use crate::engine::store::{Error, Result};

/// The types of file system that several hosts can mount, as Linux names them.
const SHARED: [&str; 13] = [
    "9p", "afs", "beegfs", "ceph", "cifs", "gfs2", "gpfs", "lustre", "nfs", "nfs4", "ocfs2",
    "smb3", "vboxsf",
];

/// With FUSE a lock is local unless the driver says otherwise, and most drivers are for networks. These
/// are how container engines offer a local disk.
const LOCAL_FUSE: [&str; 2] = ["fuse.fuse-overlayfs", "fuse.grpcfuse"];

/// Checks the file system of an open directory. Only Linux says which it is.
pub fn check(directory: &File) -> Result<()> {
    let read = |name: &str| fs::read_to_string(format!("/proc/self/{name}")).unwrap_or_default();
    let handle = read(&format!("fdinfo/{}", directory.as_raw_fd()));
    match kind_of(&handle, &read("mountinfo")) {
        Some(kind) if may_be_shared(kind) => Err(Error::Unusable(format!(
            "it is on a file system of the type {kind}, where a lock may not keep another host out; \
             use a local disk, or a shared store: a postgres://, mysql:// or etcd:// URL"
        ))),
        _ => Ok(()),
    }
}

/// The type of the mount that a handle is on, from the two files that proc(5) describes.
fn kind_of<'a>(fdinfo: &str, mountinfo: &'a str) -> Option<&'a str> {
    let id = fdinfo.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim();
    let mount = mountinfo.lines().find(|line| line.split(' ').next() == Some(id))?;
    mount.split_once(" - ")?.1.split(' ').next()
}

fn may_be_shared(kind: &str) -> bool {
    let is_fuse = kind == "fuse" || kind.starts_with("fuse.");
    SHARED.contains(&kind) || (is_fuse && !LOCAL_FUSE.contains(&kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_found_by_its_id_and_judged_by_its_type() {
        let mounts = "\
            3 1 254:0 / / rw shared:1 - ext4 /dev/vda rw\n\
            36 3 0:52 / /a\\040-\\040b rw shared:9 master:2 - nfs4 nas:/ids rw,vers=4.2\n\
            37 3 0:53 / /b rw - fuse.sshfs me@far:/ rw\n\
            38 3 8:17 / /c rw - fuseblk /dev/sdb1 rw\n\
            39 3 0:54 / /d rw - fuse.fuse-overlayfs overlay rw";
        for (id, kind, is_refused) in [
            (3, "ext4", false),
            (36, "nfs4", true),
            (37, "fuse.sshfs", true),
            (38, "fuseblk", false),
            (39, "fuse.fuse-overlayfs", false),
        ] {
            assert_eq!(kind_of(&format!("pos:\t0\nmnt_id:\t{id}\nino:\t2\n"), mounts), Some(kind));
            assert_eq!(may_be_shared(kind), is_refused, "{kind}");
        }
    }
}
