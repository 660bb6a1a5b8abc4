//! Enough of Sentinel for its clients to fail over.
//!
//! By default each node that is ready names itself master. That is enough for clients that ask again
//! when a connection fails: redis-py, ioredis, node-redis and redis-rb. With `sentinel.agree`, all
//! nodes name the same one, and publish each change. These clients need that:
//!
//! - Jedis 5.2 stays on a dead node until a sentinel publishes `+switch-master`.
//! - Redisson, by its source, polls the sentinels in turn, and so would change master at each poll.

use super::call::{Call, Outcome, reply};
use super::caller::Caller;
use crate::common::endpoint::Endpoint;
use crate::server::refusal::{Code, Refusal};
use crate::server::resp::{self, Frame};
use crate::server::service::sentinel::{Candidate, NOT_READY};
use crate::server::service::stats::Addresses;

/// `SENTINEL GET-MASTER-ADDR-BY-NAME`: the master's host and port. It is null if there is none, or
/// the name is another.
pub fn address<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let master = check_name(caller, call).ok().and_then(|()| chosen_master(caller));
    reply(master.map_or(Frame::Null, |Candidate { address, .. }| {
        resp::array([resp::bulk(address.host), resp::bulk(address.port.to_string())])
    }))
}

/// `SENTINEL MASTERS`: a list of the one master, or an empty one.
pub fn masters<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    reply(resp::array(master_entry(caller)))
}

/// `SENTINEL MASTER`: the master's entry, or an error if there is none.
pub fn master<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    check_name(caller, call)?;
    reply(master_entry(caller).ok_or_else(no_such_master)?)
}

/// `SENTINEL SENTINELS`: the nodes in `sentinel.peers`. Redisson stops polling one that is flagged as
/// down.
pub fn peers<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    check_name(caller, call)?;
    let down = caller.service.agreement.down.lock();
    let flags = |peer| if down.contains(peer) { "s_down,sentinel" } else { "sentinel" };
    let peers = caller.service.sentinel.peers.iter();
    reply(resp::array(peers.map(|peer| entry(&peer.to_string(), peer, flags(peer), &[]))))
}

/// `SENTINEL REPLICAS` and `SLAVES`: an empty list, since all nodes are equal.
pub fn replicas<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    check_name(caller, call)?;
    reply(resp::array([]))
}

/// `ROLE`, which clients use in Sentinel mode: sentinel on a `sentinel:` address, and master on any
/// other.
pub fn role<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    if caller.client.addresses.sentinel_for.is_some() {
        let masters = resp::array([resp::bulk(&caller.service.sentinel.name)]);
        return reply(resp::array([resp::bulk("sentinel"), masters]));
    }
    reply(resp::array([resp::bulk("master"), resp::integer(0), resp::array([])]))
}

/// `SENTINEL PROBE`, which nodes send each other: whether this one is ready, and how it ranks.
pub fn probe<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    check_name(caller, call)?;
    let service = caller.service;
    let address = service.sentinel.agreed_address().cloned();
    let address = address.ok_or_else(|| Code::Err.because("this node has no sentinel.agree"))?;
    reply(resp::simple(service.as_candidate(address).map_or(NOT_READY.into(), |it| it.to_string())))
}

/// The node to send the client to. This one is never named unless it is ready, so that clients
/// ask the next.
fn chosen_master(caller: &Caller<'_>) -> Option<Candidate> {
    let service = caller.service;
    if service.sentinel.agree {
        return service
            .agreement
            .master()
            .filter(|it| it.run_id != service.run_id || service.is_ready());
    }
    let Addresses { local_address, sentinel_for, .. } = &caller.client.addresses;
    let connected_to = || {
        let Endpoint { host, port } = Endpoint::parse(local_address, None)?;
        Some(Endpoint { host, port: sentinel_for.unwrap_or(port) })
    };
    service.as_candidate(service.sentinel.advertise.clone().or_else(connected_to)?)
}

fn master_entry(caller: &Caller<'_>) -> Option<Frame> {
    let sentinel = &caller.service.sentinel;
    let master = chosen_master(caller)?;
    let more = [
        ("runid", &*master.run_id),
        ("role-reported", "master"),
        ("num-slaves", "0"),
        ("num-other-sentinels", &sentinel.peers.len().to_string()),
        ("quorum", "1"),
    ];
    Some(entry(&sentinel.name, &master.address, "master", &more))
}

fn entry(name: &str, at: &Endpoint, flags: &str, more: &[(&str, &str)]) -> Frame {
    let port = at.port.to_string();
    let fields = [("name", name), ("ip", &at.host), ("port", &port), ("flags", flags)];
    resp::map(fields.iter().chain(more).map(|(key, value)| (key, resp::bulk(value))))
}

fn check_name(caller: &Caller<'_>, call: Call<'_>) -> Result<(), Refusal> {
    if call.args.at(2) == caller.service.sentinel.name.as_bytes() {
        Ok(())
    } else {
        Err(no_such_master())
    }
}

fn no_such_master() -> Refusal {
    Code::Err.because("No such master with that name")
}
