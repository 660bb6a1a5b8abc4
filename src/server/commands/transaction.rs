//! `MULTI`: a queue of requests as they arrived, which `EXEC` hands back to the session to run.
//! They run in order, but not in isolation: other clients' IDs may fall between them.

use super::call::{Call, Outcome, reply};
use super::caller::Caller;
use super::queue::TransactionQueue;
use crate::server::refusal::Code;
use crate::server::resp;

pub fn multi<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    if caller.transaction.is_some() {
        return Err(Code::Err.because("MULTI calls can not be nested"));
    }
    caller.transaction = Some(TransactionQueue::default());
    reply(resp::ok())
}

pub fn exec<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    caller.transaction.take().ok_or_else(|| Code::Err.because("EXEC without MULTI"))?.into_replay()
}

pub fn discard<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    caller.transaction.take().ok_or_else(|| Code::Err.because("DISCARD without MULTI"))?;
    reply(resp::ok())
}
