//! Enough of Sentinel for its clients to fail over: each node that is ready names itself master.
//!
//! That is enough for clients that ask again when a connection fails: redis-py, ioredis, node-redis
//! and redis-rb. The following need more than this gives, and so need a TCP load balancer, which
//! works with every client.
//!
//! - Jedis 5.2 stays on a dead node until a sentinel publishes `+switch-master`.
//! - StackExchange.Redis wants `redis_mode:sentinel` in the `INFO` of a sentinel's port.
//! - Redisson, by its source, polls the sentinels in turn, and so would change master at each poll.

use super::call::{Call, Outcome, Reply, reply};
use super::caller::Caller;
use crate::common::endpoint::Endpoint;
use crate::server::refusal::{Code, Refusal};
use crate::server::resp::{self, Frame};
use crate::server::service::stats::Addresses;

const MAX_SUBSCRIPTIONS: usize = 64;
const MAX_CHANNEL_BYTES: usize = 256;

/// `SENTINEL GET-MASTER-ADDR-BY-NAME`: this node's host and port. It is null if the node is not
/// ready, or the name is another.
pub fn address<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let own = check_name(caller, call).ok().and_then(|()| own_address(caller));
    reply(own.map_or(Frame::Null, |own| {
        resp::array([resp::bulk(own.host), resp::bulk(own.port.to_string())])
    }))
}

/// `SENTINEL MASTERS`: a list of this node alone, which is empty while the node is not ready.
pub fn masters<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    reply(resp::array(own_entry(caller)))
}

/// `SENTINEL MASTER`: this node's entry, or an error while the node is not ready.
pub fn master<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    check_name(caller, call)?;
    reply(own_entry(caller).ok_or_else(no_such_master)?)
}

/// `SENTINEL SENTINELS`: the nodes in `sentinel.peers`.
pub fn peers<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    check_name(caller, call)?;
    let peers = caller.service.sentinel.peers.iter();
    reply(resp::array(peers.map(|peer| entry(&peer.to_string(), peer, "sentinel", &[]))))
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

/// `SUBSCRIBE` if `KIND` is 0, and `PSUBSCRIBE` if it is 1. Sentinel's clients subscribe to hear of
/// failovers, but nothing is ever published.
pub fn subscribe<'a, const KIND: usize>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let names = || call.args.from(1);
    if caller.subscription_count() + names().len() > MAX_SUBSCRIPTIONS
        || names().any(|name| name.len() > MAX_CHANNEL_BYTES)
    {
        let most = format!("{MAX_SUBSCRIPTIONS} subscriptions of {MAX_CHANNEL_BYTES} bytes");
        return Err(Code::Limit.because(format!("a connection has at most {most}")));
    }
    let acknowledge = |name: &[u8]| {
        caller.subscriptions[KIND].insert(name.into());
        acknowledgement(caller, ["subscribe", "psubscribe"][KIND], resp::bulk(name))
    };
    Ok(Reply::Frames(names().map(acknowledge).collect()))
}

/// `UNSUBSCRIBE` if `KIND` is 0, and `PUNSUBSCRIBE` if it is 1. With no names, it ends all
/// subscriptions of that kind.
pub fn unsubscribe<'a, const KIND: usize>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let verb = ["unsubscribe", "punsubscribe"][KIND];
    let names: Vec<Vec<u8>> = match call.args.len() {
        1 => caller.subscriptions[KIND].iter().cloned().collect(),
        _ => call.args.from(1).map(Vec::from).collect(),
    };
    if names.is_empty() {
        return reply(acknowledgement(caller, verb, Frame::Null));
    }
    let acknowledge = |name: Vec<u8>| {
        caller.subscriptions[KIND].remove(&name);
        acknowledgement(caller, verb, resp::bulk(name))
    };
    Ok(Reply::Frames(names.into_iter().map(acknowledge).collect()))
}

fn acknowledgement(caller: &Caller<'_>, verb: &str, name: Frame) -> Frame {
    resp::push([resp::bulk(verb), name, resp::integer(caller.subscription_count())])
}

/// The address to send the client to. It is `None` while the node is warming up or draining, so
/// that clients ask the next one.
fn own_address(caller: &Caller<'_>) -> Option<Endpoint> {
    let Addresses { local_address, sentinel_for, .. } = &caller.client.addresses;
    let connected_to = || {
        let Endpoint { host, port } = Endpoint::parse(local_address, None)?;
        Some(Endpoint { host, port: sentinel_for.unwrap_or(port) })
    };
    caller
        .service
        .sentinel
        .advertise
        .clone()
        .or_else(connected_to)
        .filter(|_| caller.service.is_ready())
}

fn own_entry(caller: &Caller<'_>) -> Option<Frame> {
    let sentinel = &caller.service.sentinel;
    let more = [
        ("runid", &*caller.service.run_id),
        ("role-reported", "master"),
        ("num-slaves", "0"),
        ("num-other-sentinels", &sentinel.peers.len().to_string()),
        ("quorum", "1"),
    ];
    Some(entry(&sentinel.name, &own_address(caller)?, "master", &more))
}

fn entry(name: &str, at: &Endpoint, flags: &str, more: &[(&str, &str)]) -> Frame {
    let port = at.port.to_string();
    let fields = [("name", name), ("ip", &at.host), ("port", &port), ("flags", flags)];
    resp::map(fields.iter().chain(more).map(|(key, value)| (key, resp::bulk(value))))
}

fn check_name(caller: &Caller<'_>, call: Call<'_>) -> Result<(), Refusal> {
    (call.args.at(2) == caller.service.sentinel.name.as_bytes())
        .then_some(())
        .ok_or_else(no_such_master)
}

fn no_such_master() -> Refusal {
    Code::Err.because("No such master with that name")
}
