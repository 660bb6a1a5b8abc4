//! The commands that a connection has sent since `MULTI`.

use bytes::BytesMut;

use super::call::{Outcome, Reply, reply};
use crate::server::refusal::Code;
use crate::server::resp;
use crate::server::service::Limits;

/// The requests of an open transaction, as the bytes that arrived.
#[derive(Default)]
pub struct TransactionQueue {
    requests: BytesMut,
    count: u64,
    failed: bool,
}

impl TransactionQueue {
    /// Queues a request, and answers `QUEUED`. Past `limits.multi`, the transaction fails.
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

    /// Makes the transaction fail, so that `EXEC` runs nothing, and frees its requests.
    pub fn fail(&mut self) {
        (self.failed, self.requests) = (true, BytesMut::new());
    }

    /// Hands the requests to the session to run, or answers `EXECABORT` if the transaction failed.
    pub fn into_replay<'a>(self) -> Outcome<'a> {
        if self.failed {
            return Err(
                Code::ExecAbort.because("Transaction discarded because of previous errors.")
            );
        }
        Ok(Reply::Replay(self.count, self.requests))
    }

    /// How much memory the requests hold.
    pub fn bytes(&self) -> usize {
        self.requests.len()
    }
}
