//! `MULTI`: a queue of requests as they arrived, which `EXEC` hands back to the session to run.
//! They run in order, but not in isolation: other clients' IDs may fall between them.

use bytes::BytesMut;

use super::call::{Call, Outcome, Reply, reply};
use super::caller::Caller;
use crate::server::refusal::Code;
use crate::server::resp;
use crate::server::service::Limits;

#[derive(Default)]
pub struct Queue {
    requests: BytesMut,
    count: u64,
    failed: bool,
}

impl Queue {
    pub fn push<'a>(&mut self, request: &[u8], limits: &Limits) -> Outcome<'a> {
        if self.count >= limits.multi.get() {
            self.fail();
            return Err(
                Code::Limit.because(format!("one MULTI holds at most {} commands", limits.multi))
            );
        }
        self.count += 1;
        if !self.failed {
            self.requests.extend_from_slice(request);
        }
        reply(resp::simple("QUEUED"))
    }

    /// `EXEC` will run nothing.
    pub fn fail(&mut self) {
        (self.failed, self.requests) = (true, BytesMut::new());
    }

    pub fn bytes(&self) -> usize {
        self.requests.len()
    }
}

pub fn multi<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    if caller.transaction.is_some() {
        return Err(Code::Err.because("MULTI calls can not be nested"));
    }
    caller.transaction = Some(Queue::default());
    reply(resp::ok())
}

pub fn exec<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    match caller.transaction.take() {
        None => Err(Code::Err.because("EXEC without MULTI")),
        Some(Queue { failed: true, .. }) => {
            Err(Code::ExecAbort.because("Transaction discarded because of previous errors."))
        }
        Some(Queue { requests, count, .. }) => Ok(Reply::Replay(count, requests)),
    }
}

pub fn discard<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    caller.transaction.take().ok_or_else(|| Code::Err.because("DISCARD without MULTI"))?;
    reply(resp::ok())
}
