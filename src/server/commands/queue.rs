//! x

use bytes::BytesMut;

use super::call::{Outcome, Reply, reply};
use crate::server::refusal::Code;
use crate::server::resp;
use crate::server::service::Limits;

#[derive(Default)]
pub struct TransactionQueue {
    requests: BytesMut,
    count: u64,
    failed: bool,
}

impl TransactionQueue {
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

    pub fn into_replay<'a>(self) -> Outcome<'a> {
        if self.failed {
            return Err(
                Code::ExecAbort.because("Transaction discarded because of previous errors.")
            );
        }
        Ok(Reply::Replay(self.count, self.requests))
    }

    pub fn bytes(&self) -> usize {
        self.requests.len()
    }
}
