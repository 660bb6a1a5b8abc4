//! Enough of Redis Cluster for its clients, on a `cluster:` listener.
//!
//! Each node describes a cluster of one shard, whose only master is itself. Every node serves every
//! name, so no client is ever redirected, and a command may mix keys of different slots.

use redis_protocol::redis_keyslot;

use super::call::{Call, Outcome, reply};
use super::caller::Caller;
use crate::common::endpoint::Endpoint;
use crate::server::refusal::{Code, Refusal};
use crate::server::resp::{self, Frame};

const SLOTS: u16 = 16_384;
const LAST_SLOT: u16 = SLOTS - 1;

/// `CLUSTER SLOTS`, by which redis-py, ioredis and node-redis find the master.
pub fn slots<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    let Endpoint { host, port } = offered_address(caller)?;
    let no_metadata: [(&str, Frame); 0] = [];
    let master = resp::array([
        resp::bulk(host),
        resp::integer(port),
        resp::bulk(&caller.service.run_id),
        resp::map(no_metadata),
    ]);
    let range = resp::array([resp::integer(0), resp::integer(LAST_SLOT), master]);
    reply(resp::array([range]))
}

/// `CLUSTER SHARDS`: what [`slots`] says, in the form of Redis 7.
pub fn shards<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    let Endpoint { host, port } = offered_address(caller)?;
    let master = resp::map([
        ("id", resp::bulk(&caller.service.run_id)),
        ("port", resp::integer(port)),
        ("ip", resp::bulk(&host)),
        ("endpoint", resp::bulk(&host)),
        ("role", resp::bulk("master")),
        ("replication-offset", resp::integer(0)),
        ("health", resp::bulk("online")),
    ]);
    let shard = resp::map([
        ("slots", resp::array([resp::integer(0), resp::integer(LAST_SLOT)])),
        ("nodes", resp::array([master])),
    ]);
    reply(resp::array([shard]))
}

/// `CLUSTER NODES`: what [`slots`] says, as a line of text. As in Redis, an IPv6 address has no
/// brackets. There is no cluster bus, so its port is 0.
pub fn nodes<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    let Endpoint { host, port } = offered_address(caller)?;
    let id = &caller.service.run_id;
    reply(resp::text(format!(
        "{id} {host}:{port}@0 myself,master - 0 0 1 connected 0-{LAST_SLOT}\n"
    )))
}

/// `CLUSTER INFO`. ioredis drops a new connection if the state is `fail`, and starts again.
pub fn info<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    check_listener(caller)?;
    let (state, served) = if caller.service.is_ready() { ("ok", SLOTS) } else { ("fail", 0) };
    let failed = SLOTS - served;
    reply(resp::text(format!(
        "cluster_state:{state}\r\n\
         cluster_slots_assigned:{SLOTS}\r\n\
         cluster_slots_ok:{served}\r\n\
         cluster_slots_pfail:0\r\n\
         cluster_slots_fail:{failed}\r\n\
         cluster_known_nodes:1\r\n\
         cluster_size:1\r\n\
         cluster_current_epoch:1\r\n\
         cluster_my_epoch:1\r\n"
    )))
}

/// `CLUSTER MYID`: the node's `run_id`.
pub fn myid<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    check_listener(caller)?;
    reply(resp::bulk(&caller.service.run_id))
}

/// `CLUSTER KEYSLOT key`: the slot that Redis would give the key.
pub fn keyslot<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    check_listener(caller)?;
    reply(resp::integer(redis_keyslot(call.args.at(2))))
}

/// `READONLY`, `READWRITE` and `ASKING`, which have nothing to change. Clients that may read from
/// replicas send `READONLY` when they connect.
pub fn accept<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    check_listener(caller)?;
    reply(resp::ok())
}

/// The address that the client is to use: the one that it connected to, with the host of
/// `sentinel.advertise` if that is set. Redis's empty host, for "the one that you used", would need no
/// setting behind NAT, but ioredis leaves such a node out.
///
/// A node that is not ready gives an error, so that the client asks its next startup node. ioredis
/// and node-redis would take an empty list for the answer.
fn offered_address(caller: &Caller<'_>) -> Result<Endpoint, Refusal> {
    check_listener(caller)?;
    if !caller.service.is_ready() {
        return Err(Code::Loading.because("this node is not ready, or is stopping; ask another"));
    }
    let mut address = Endpoint::parse(&caller.client.addresses.local_address, None)
        .ok_or_else(|| Code::Loading.because("this connection has no address; connect again"))?;
    if let Some(advertised) = &caller.service.sentinel.advertise {
        address.host.clone_from(&advertised.host);
    }
    Ok(address)
}

/// Gives Redis's own error on any other listener. Add no advice to it: programs learn from it that
/// this is no cluster, and many compare the whole text.
fn check_listener(caller: &Caller<'_>) -> Result<(), Refusal> {
    if caller.client.addresses.is_cluster {
        return Ok(());
    }
    Err(Code::Err.because("This instance has cluster support disabled"))
}
