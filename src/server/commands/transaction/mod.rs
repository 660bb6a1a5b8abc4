//! `MULTI`, `EXEC`, `DISCARD`, `WATCH` and `UNWATCH`. redis-py's default pipeline is a transaction, and by
//! its source, Spring's `compareAndSet` is a watched one.
//!
//! The queued commands run in order, but not in isolation: other clients' IDs may fall between them. Where
//! that could make a reply wrong, they run with a [`View`].

pub mod queue;
mod refused;
mod viewed;

use futures_util::future::try_join_all;

use super::call::{Call, Outcome, Reply, later, reply};
use super::caller::Caller;
use super::command::Command;
use super::counters::Counters;
use super::keys::read_all;
use super::view::{CounterEvent, MOST_WATCHED, View, ViewFailure, too_many_watched};
use crate::engine::Registry;
use crate::server::refusal::{Code, Refusal};
use crate::server::resp;
use crate::server::wording::{self, about};
use queue::TransactionQueue;
use viewed::ViewedTransaction;

/// Roughly the memory that a command takes while its reply is held.
const BYTES_PER_COMMAND: usize = 1024;

/// `MULTI`: starts queueing commands.
pub fn multi<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    if caller.transaction.is_some() {
        return Err(Code::Err.because("MULTI calls can not be nested"));
    }
    caller.transaction = Some(TransactionQueue::new(caller.watch.is_some()));
    reply(resp::ok())
}

/// Adds a command to the open transaction, and answers `QUEUED`. A refusal makes the transaction fail.
pub fn queue<'a>(caller: &mut Caller<'a>, command: &Command, call: Call<'_>) -> Outcome<'a> {
    let Caller { service, transaction: Some(queue), watch, .. } = caller else {
        return Err(Code::Err.because("no MULTI is open"));
    };
    let checked = match watch {
        Some(watch) if queue.is_empty() => check_comparable(&service.registry, watch),
        _ => Ok(()),
    };
    let queued = queue.push(call.raw, command.name, command.job, &service.limits).and(checked);
    if let Err(refusal) = queued {
        queue.fail(&refusal);
        return Err(refusal);
    }
    reply(resp::simple("QUEUED"))
}

/// `EXEC`: runs the queued commands. Without a view the session does that, and sends each reply as it comes.
pub fn exec<'a>(table: &'static [Command], caller: &mut Caller<'a>) -> Outcome<'a> {
    let queue = caller.transaction.take().ok_or_else(|| Code::Err.because("EXEC without MULTI"))?;
    let watch = caller.watch.take();
    let needs_view = queue.needs_view();
    let (count, requests) = queue.into_requests()?;
    if !needs_view {
        return Ok(Reply::Replay(count, requests));
    }
    let bytes = requests.len() + count as usize * BYTES_PER_COMMAND;
    let transaction = ViewedTransaction::new(table, caller.fork(), watch);
    caller.waiting_bytes += bytes;
    Ok(Reply::Later(Box::pin(transaction.run(requests.freeze()))))
}

/// `DISCARD`: drops the queued commands.
pub fn discard<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    caller.transaction.take().ok_or_else(|| Code::Err.because("DISCARD without MULTI"))?;
    caller.watch = None;
    reply(resp::ok())
}

/// `WATCH`: reads the counters, so that the next transaction can depend on them. If it is refused, so is
/// that transaction, since a client may have sent it already.
pub fn watch<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    if caller.transaction.is_some() {
        return Err(Code::Err.because("WATCH inside MULTI is not allowed"));
    }
    let view = caller.watch.get_or_insert_default().clone();
    let counters = Counters::of(caller)?;
    let keys: Vec<_> = call.args.from(1).map(Vec::from).collect();
    later(async move {
        let watch_one =
            async |key: &Vec<u8>| watch_key(&counters, &view, wording::tag_name(key)?).await;
        if let Err(refusal) = try_join_all(keys.iter().map(watch_one)).await {
            view.fail(ViewFailure::Refused(refusal.clone()));
            return Err(refusal);
        }
        Ok(resp::ok())
    })
}

/// Reads the counter, or if it has no value, all the fields of the key.
async fn watch_key(counters: &Counters<'_>, view: &View, key: &str) -> Result<(), Refusal> {
    view.watch(key)?;
    // A user who sees only the key's fields can depend on nothing else.
    if counters.user.sees(key) || !counters.sees_key(key) {
        counters.user.check_sees(key)?;
        if counters.clone().read(key.into()).wait().await?.is_some() {
            return Ok(());
        }
    }
    let mut fields = counters.fields(key, MOST_WATCHED + 1).await?;
    if fields.len() > MOST_WATCHED {
        return Err(too_many_watched());
    }
    fields.retain(|name| counters.user.sees(name));
    read_all(counters.clone(), fields).await?;
    counters.note_listed(key);
    Ok(())
}

/// `UNWATCH`: forgets the watched keys.
pub fn unwatch<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    caller.watch = None;
    reply(resp::ok())
}

/// Refuses a transaction that depends on a value which differs from node to node.
///
/// `WATCH` itself is accepted, since code that only seeds a missing counter sends no transaction for one that
/// has a value. And `EXEC` would be too late: phpredis takes any error of it for a conflict, and its callers
/// would try again for ever.
fn check_comparable(registry: &Registry, watch: &View) -> Result<(), Refusal> {
    for (name, seen) in watch.unwritten() {
        if let (CounterEvent::Read(Some(_)), Some(source)) = (seen, registry.tags().source(&name)) {
            registry.check_common_value(&source.tag).map_err(about(&name))?;
        }
    }
    Ok(())
}
