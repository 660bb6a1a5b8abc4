//! `MULTI`, `EXEC` and `DISCARD`, which exist because redis-py's default pipeline is a transaction.
//!
//! The queued commands run in order, but not in isolation: other clients' IDs may fall between
//! them.

use super::call::{Call, Outcome, reply};
use super::caller::Caller;
use super::queue::TransactionQueue;
use crate::server::refusal::Code;
use crate::server::resp;

/// `MULTI`: starts queueing commands.
pub fn multi<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    if caller.transaction.is_some() {
        return Err(Code::Err.because("MULTI calls can not be nested"));
    }
    caller.transaction = Some(TransactionQueue::default());
    reply(resp::ok())
}

/// `EXEC`: hands the queued commands back to the session to run.
pub fn exec<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    caller.transaction.take().ok_or_else(|| Code::Err.because("EXEC without MULTI"))?.into_replay()
}

/// `DISCARD`: drops the queued commands.
pub fn discard<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    caller.transaction.take().ok_or_else(|| Code::Err.because("DISCARD without MULTI"))?;
    reply(resp::ok())
}
