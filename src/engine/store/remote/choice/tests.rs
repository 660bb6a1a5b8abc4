//! Which host is chosen, for each shape that replication can have.

use super::*;
use crate::engine::error::LossCause;
use crate::engine::store::{Bound, Loss};
use crate::engine::stripe::Stripe;

/// A host that is the server `name`, with a header that names `primary` since `term`.
fn host(name: &str, primary: &str, term: u64) -> HostStatus {
    let primary = Primary { server: primary.into(), term, partners: Vec::new() };
    unnamed(name).with_header(|header| header.primary = Some(primary))
}

/// Its header names no primary, as a released node leaves it.
fn unnamed(name: &str) -> HostStatus {
    let mut status = empty(name);
    status.head.header = Some(Header::new(Stripe::WHOLE).unwrap().encode());
    status.with_header(|header| header.id = "ours".into())
}

fn empty(name: &str) -> HostStatus {
    let head = Head { server: (!name.is_empty()).then(|| name.into()), ..Head::default() };
    HostStatus { head, sources: Some(Vec::new()), ..HostStatus::default() }
}

/// Its answer is an error.
fn down() -> HostStatus {
    HostStatus::default().read_only()
}

impl HostStatus {
    fn with_header(mut self, change: impl FnOnce(&mut Header)) -> Self {
        let mut header = Header::parse(self.head.header.as_ref().unwrap()).unwrap();
        change(&mut header);
        self.head.header = Some(header.encode());
        self
    }

    fn paired(self, partners: [&str; 2]) -> Self {
        self.with_header(|header| {
            header.primary.as_mut().unwrap().partners = partners.map(Into::into).into()
        })
    }

    fn read_only(self) -> Self {
        Self { unwritable: Some("it is read-only".into()), ..self }
    }

    fn waiting(self) -> Self {
        Self { commits_wait: true, ..self }
    }

    fn without_grant(self) -> Self {
        Self { sources: None, ..self }
    }

    fn with_source(self, server: &str, connected: bool, applied: bool) -> Self {
        let server = (!server.is_empty()).then(|| server.into());
        Self {
            sources: Some(vec![ReplicationSource { server, connected, applied, remedy: None }]),
            ..self
        }
    }

    fn following(self, server: &str) -> Self {
        self.with_source(server, true, true)
    }

    fn calling(self, server: &str) -> Self {
        self.with_source(server, false, true)
    }
}

fn outcome(hosts: &[HostStatus], stalled: Option<usize>, store_id: Option<&str>) -> String {
    let endpoint = Endpoint::parse("db", Some(1)).unwrap();
    let answer = |host: &HostStatus| {
        let is_down = host.sources.is_none() && host.head.header.is_none();
        if is_down { Err(Error::Down("no answer".into())) } else { Ok(host.clone()) }
    };
    let hosts: Vec<_> = hosts.iter().map(|host| (&endpoint, answer(host))).collect();
    match choose(&HostSurvey { hosts: &hosts, store_id, stalled }) {
        Ok(index) => format!("host {index}"),
        Err(error) => error.to_string(),
    }
}

/// Each row has what happened, the hosts, and the index of the host or a part of the error. The
/// order of the URL must not matter.
#[track_caller]
fn check<const N: usize>(rows: [(&str, [HostStatus; 2], &str); N]) {
    for (what, mut hosts, expected) in rows {
        let reversed = match expected {
            "host 0" => "host 1",
            "host 1" => "host 0",
            error => error,
        };
        for expected in [expected, reversed] {
            let outcome = outcome(&hosts, None, None);
            assert!(outcome.contains(expected), "{what}: {outcome}");
            hosts.reverse();
        }
    }
}

const REPLICA: &str = "is a replica";
const BEHIND: &str = "yet to apply";
const OLD: &str = "lacks a change of primary";

#[test]
fn a_replica_that_takes_writes_waits_to_be_promoted() {
    let (a, b) = (|| host("a", "a", 1), || host("b", "a", 1));
    check([
        ("all is well", [a(), b().following("a")], "host 0"),
        ("a new store", [empty("a"), empty("b").following("a")], "host 0"),
        ("a released node's store", [unnamed("a"), unnamed("b").following("a")], "host 0"),
        ("the same, without its primary", [down(), unnamed("b").calling("a")], REPLICA),
        ("the node is cut off", [down(), b().following("a")], REPLICA),
        ("the primary restarts", [down(), b().calling("a")], REPLICA),
        ("both restart", [down(), b().calling("")], REPLICA),
        ("it is back, and read-only", [a().read_only(), b().following("a")], REPLICA),
        ("replication is paused", [a(), b()], "host 0"),
        ("promoted after a crash", [down(), b()], "host 1"),
        ("promoted in a switchover", [a().read_only(), b()], "host 1"),
        ("promoted while commits wait", [a().waiting(), b()], "host 1"),
        ("commits wait for it", [a().waiting(), b().calling("a")], "host 0"),
        ("the old primary is back", [a(), host("b", "b", 2)], "host 1"),
        ("and the new one waits", [a(), host("b", "b", 2).waiting()], "host 1"),
        ("and the new one is read-only", [a(), host("b", "b", 2).read_only()], OLD),
        ("each side took over", [host("a", "a", 2), host("b", "b", 2)], "host 1"),
        ("no grant", [a().without_grant(), b().without_grant()], "host 0"),
        ("no grant, and cut off", [down(), b().without_grant()], "host 1"),
        ("no grant, and commits wait", [a().waiting(), b().without_grant()], "host 0"),
        ("no grant, but a status", [down(), b().following("")], REPLICA),
    ]);
}

#[test]
fn a_pair_keeps_to_one_side() {
    let side = |name, primary, term| host(name, primary, term).paired(["a", "b"]);
    let (a, b) = (|| side("a", "a", 1).following("b"), || side("b", "a", 1));
    let ahead = HostStatus { receipts_digest: Some(7), ..a() };
    let blind = || host("b", "a", 1).paired(["a", UNNAMED_PARTNER]);
    let passive = unnamed("a").following("b").read_only();
    check([
        ("all is well", [a(), b().following("a")], "host 0"),
        ("the link is broken", [a().calling("b"), b().calling("a")], "host 0"),
        ("the node is cut off", [down(), b().following("a")], REPLICA),
        ("one side dies", [down(), b().calling("a")], "host 1"),
        ("and the other lags", [down(), b().with_source("a", false, false)], BEHIND),
        ("one side steps down", [a().read_only(), b().following("a")], "host 1"),
        ("and the other is not connected", [a().read_only(), b().calling("a")], BEHIND),
        ("and the other has not received all", [ahead.read_only(), b().following("a")], BEHIND),
        ("the old side is back", [a(), side("b", "b", 2).calling("a")], "host 1"),
        ("a third host", [down(), side("c", "a", 1).calling("a")], REPLICA),
        ("no grant, and cut off", [down(), blind().following("")], REPLICA),
        ("no grant, and one side dies", [down(), blind().calling("")], "host 1"),
        ("a released node's store", [passive, unnamed("b").following("a")], "host 1"),
    ]);
    for (first, second) in [("b", "a"), ("", "")] {
        let hosts = [empty("a").following(first), empty("b").following(second)];
        assert_eq!(outcome(&hosts, None, None), "host 0", "a new store, where either will do");
    }
}

/// A standby has its primary's name until it is promoted, and takes no writes.
#[test]
fn postgres_is_followed_to_each_new_timeline() {
    let (old, new) = (|| host("7/1", "7/1", 1), || host("7/2", "7/1", 1));
    let subscriber = || host("8/1", "7/1", 1).with_source("", true, false);
    check([
        ("all is well", [old(), old().read_only()], "host 0"),
        ("the primary is down", [down(), old().read_only()], "read-only"),
        ("its standby is down", [old().waiting(), down()], "host 0"),
        ("promoted after a crash", [down(), new()], "host 1"),
        ("promoted while commits wait", [old().waiting(), new()], "host 1"),
        ("promoted beside a working primary", [old(), new()], "host 0"),
        ("and a node has moved there", [old(), host("7/2", "7/2", 2)], "host 1"),
        ("a logical replica", [old(), subscriber()], "host 0"),
        ("the same, without its source", [down(), subscriber()], REPLICA),
        ("servers that give no name", [unnamed("").read_only(), unnamed("")], "host 1"),
    ]);
}

#[test]
fn two_standbys_with_one_timeline_are_told_apart_by_their_headers() {
    let unused = || host("7/2", "7/1", 1);
    let used_since = |now_ms| {
        let head = unused().head;
        unused().with_header(|header| {
            assert!(header.record_primary(&head, None));
            header.losses.add(Loss::new(LossCause::Promotion, "7/2", now_ms, Bound::OPEN));
        })
    };
    check([
        ("nodes have used one", [unused(), used_since(5)], "host 1"),
        ("and its commits wait", [unused(), used_since(5).waiting()], "host 1"),
        ("and it is read-only", [unused(), used_since(5).read_only()], OLD),
        ("nodes have used both", [used_since(5), used_since(6)], "host 1"),
        ("and the later is read-only", [used_since(5), used_since(6).read_only()], OLD),
    ]);
}

#[test]
fn a_host_that_left_a_write_unanswered_is_left_only_for_a_primary() {
    let a = || host("a", "a", 1);
    for (what, other, expected) in [
        ("a promoted replica", host("b", "a", 1), "host 1"),
        ("another member of Galera", a(), "host 1"),
        ("a replica", host("b", "a", 1).calling("a"), "host 0"),
        ("perhaps a replica", host("b", "a", 1).without_grant(), "host 0"),
        ("the primary before it", host("b", "b", 0), "host 0"),
    ] {
        assert_eq!(outcome(&[a(), other], Some(0), None), expected, "{what}");
    }
}

#[test]
fn only_hosts_of_the_one_store_count() {
    let other = || unnamed("b").with_header(|header| header.id = "theirs".into());
    check([
        ("an empty database", [empty("b"), unnamed("a")], "host 1"),
        ("even beside a read-only store", [empty("b"), unnamed("a").read_only()], "not hold"),
        ("another store", [unnamed("a"), other()], "different stores"),
    ]);
    assert_eq!(outcome(&[other(), unnamed("a")], None, Some("ours")), "host 1");
    assert!(outcome(&[other(), down()], None, Some("ours")).contains("not hold"));
    assert_eq!(outcome(&[host("b", "a", 1).following("a")], None, None), "host 0", "no choice");
}
