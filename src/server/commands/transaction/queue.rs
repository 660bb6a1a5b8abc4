//! The commands that a connection has sent since `MULTI`.

use bytes::BytesMut;

use crate::server::commands::job::Job;
use crate::server::refusal::{Code, Refusal};
use crate::server::service::Limits;

/// The most commands in a transaction that has a view, since it holds all its replies until it ends.
const MOST_WITH_VIEW: u64 = 100_000;

/// The requests of an open transaction, as the bytes that arrived.
#[derive(Default)]
pub struct TransactionQueue {
    requests: BytesMut,
    count: u64,
    /// The error for `EXEC`, once a command has been refused.
    failure: Option<Refusal>,
    is_watched: bool,
    reads: bool,
    draws: bool,
    sets: bool,
    /// The name of a queued command that can't share a view.
    alone: Option<&'static str>,
}

impl TransactionQueue {
    /// An empty queue. `is_watched` says whether a `WATCH` came before.
    pub fn new(is_watched: bool) -> Self {
        Self { is_watched, ..Self::default() }
    }

    /// Queues a request for the command `name`, unless the transaction can't hold it.
    pub fn push(
        &mut self,
        request: &[u8],
        name: &'static str,
        job: Job,
        limits: &Limits,
    ) -> Result<(), Refusal> {
        if self.count >= limits.multi.get() {
            let cause = format!("one MULTI holds at most {} commands", limits.multi);
            return Err(Code::Limit.because(cause));
        }
        self.count += 1;
        match job {
            Job::Reads => self.reads = true,
            Job::Draws => self.draws = true,
            Job::Sets => self.sets = true,
            // A script runs again after a conflict, where a watched transaction must end.
            Job::Script if self.is_watched => return Err(script_under_watch()),
            Job::Script => {
                self.reads = true;
                self.draws = true;
            }
            Job::Alone => self.alone = Some(name),
            Job::Asks | Job::Other => {}
        }
        if self.failure.is_none() {
            self.check_fits_view()?;
            self.requests.extend_from_slice(request);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether a reply could be wrong if other clients' IDs fell between the commands, or if one of
    /// them were refused.
    pub fn needs_view(&self) -> bool {
        self.is_watched || u8::from(self.reads) + u8::from(self.draws) + u8::from(self.sets) > 1
    }

    /// Makes the transaction fail, so that `EXEC` runs nothing, and frees its requests.
    pub fn fail(&mut self, cause: &Refusal) {
        // Jedis shows only the error of `EXEC`, so that names any cause that Redis would not have.
        let message = match cause.code {
            Code::Unsafe | Code::Unsupported => {
                format!("Transaction discarded because of: {cause}")
            }
            _ => "Transaction discarded because of previous errors.".into(),
        };
        self.failure.get_or_insert(Code::ExecAbort.because(message));
        self.requests = BytesMut::new();
    }

    /// How many requests there are, and their bytes. `EXECABORT` if the transaction failed.
    pub fn into_requests(self) -> Result<(u64, BytesMut), Refusal> {
        self.failure.map_or(Ok((self.count, self.requests)), Err)
    }

    /// How much memory the requests hold.
    pub fn bytes(&self) -> usize {
        self.requests.len()
    }

    fn check_fits_view(&self) -> Result<(), Refusal> {
        const WITH_VIEW: &str = "a MULTI that follows WATCH, or mixes reads, draws and SETs,";
        if !self.needs_view() {
            Ok(())
        } else if let Some(name) = self.alone {
            let name = name.to_uppercase();
            Err(Code::Unsupported
                .because(format!("{WITH_VIEW} can't hold {name}; send it on its own")))
        } else if self.count > MOST_WITH_VIEW {
            Err(Code::Limit.because(format!("{WITH_VIEW} holds at most {MOST_WITH_VIEW} commands")))
        } else {
            Ok(())
        }
    }
}

fn script_under_watch() -> Refusal {
    Code::Unsupported
        .because("a MULTI that follows WATCH can't hold a script; let the script read the counter")
}
