//! A connection's input and output, and their share of the memory limits.
//!
//! A connection keeps a buffer only while there is much in it. Otherwise it borrows those of its
//! thread, which stay in the processor's cache however many connections take turns with them.

use std::cell::RefCell;
use std::mem::{replace, take};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::buf::Limit;
use bytes::{BufMut, BytesMut};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::server::refusal::{Code, Refusal};
use crate::server::service::Service;
use crate::server::service::budget::{ALLOWANCE_BYTES, Share};

/// The most that one read takes from the socket.
pub const READ_BYTES: usize = 32 << 10;

/// A connection that holds up to this much, such as half a command, still borrows its thread's
/// buffer: the bytes are copied in and out.
const SMALL_BYTES: usize = 1 << 10;

/// What a connection may hold before `AUTH`: room for the largest command, but not for a pipeline
/// that is never read.
const UNAUTHENTICATED_BYTES: usize = 256 << 10;

thread_local! {
    /// The thread's buffers for input and for output. They are empty while they are here.
    static SPARES: RefCell<[BytesMut; 2]> = RefCell::default();
}

/// The bytes that a connection has read and not run, and those that it has not sent.
pub struct Buffers<'a> {
    pub input: BytesMut,
    pub output: BytesMut,
    service: &'a Service,
    /// The most that was held since the memory was last freed.
    peak_bytes: usize,
    /// While the peak is beyond the allowance, the share of the budget and its signal to close.
    share: Option<(Share, Pin<Box<WaitForCancellationFutureOwned>>)>,
}

impl<'a> Buffers<'a> {
    /// Makes empty buffers, which hold no memory.
    pub fn new(service: &'a Service) -> Self {
        Self {
            input: BytesMut::new(),
            output: BytesMut::new(),
            service,
            peak_bytes: 0,
            share: None,
        }
    }

    /// Swaps each buffer that holds little for the thread's own, and keeps its contents.
    #[inline]
    pub fn borrow_spares(&mut self) {
        self.for_each_small(|own, spare| {
            spare.extend_from_slice(own);
            *own = take(spare);
        });
    }

    /// Gives the thread's buffers back; call this before every wait. A buffer that may have grown
    /// large is freed instead.
    #[inline]
    pub fn return_spares(&mut self) {
        let grown = self.is_grown();
        self.for_each_small(|own, spare| {
            let mut borrowed = replace(own, BytesMut::from(&own[..]));
            if !grown {
                borrowed.clear();
                *spare = borrowed;
            }
        });
    }

    /// The end of the input, with room for exactly one read.
    #[inline]
    pub fn room_to_read(&mut self) -> Limit<&mut BytesMut> {
        self.input.reserve(READ_BYTES);
        (&mut self.input).limit(READ_BYTES)
    }

    /// Applies the memory limits, and frees memory that is no longer needed. `queued` is what the
    /// session holds besides these buffers. After a refusal, the connection must close.
    #[inline]
    pub fn check(&mut self, queued: usize, authenticated: bool) -> Result<(), Refusal> {
        let held = self.input.len() + self.output.len() + queued;
        if held > self.peak_bytes {
            return self.grow(held, authenticated);
        }
        if self.is_grown() && held < self.peak_bytes / 4 {
            self.shrink(queued);
        }
        Ok(())
    }

    /// Polls for eviction, which comes when the budget is used up and this connection holds the
    /// most.
    pub fn poll_evicted(&mut self, cx: &mut Context<'_>) -> Poll<Refusal> {
        let Some((_, close)) = &mut self.share else { return Poll::Pending };
        close.as_mut().poll(cx).map(|()| self.evicted())
    }

    /// Whether the connection has held more than its allowance since its memory was last freed.
    pub fn is_grown(&self) -> bool {
        self.peak_bytes > ALLOWANCE_BYTES
    }

    /// Frees the buffers' spare room, and counts the peak anew from what they and `queued` hold.
    pub fn shrink(&mut self, queued: usize) {
        self.input = self.input[..].into();
        self.output = self.output[..].into();
        self.set_peak(self.input.len() + self.output.len() + queued);
    }

    #[inline]
    fn for_each_small(&mut self, trade: impl Fn(&mut BytesMut, &mut BytesMut)) {
        SPARES.with_borrow_mut(|spares| {
            for (own, spare) in [&mut self.input, &mut self.output].into_iter().zip(spares) {
                if own.len() <= SMALL_BYTES {
                    trade(own, spare);
                }
            }
        });
    }

    fn grow(&mut self, held: usize, authenticated: bool) -> Result<(), Refusal> {
        let most = self.service.limits.connection_buffer;
        if !authenticated && held > UNAUTHENTICATED_BYTES {
            Err(too_much("this connection buffers too much before AUTH"))
        } else if held > ALLOWANCE_BYTES && held as u64 > most.0 {
            Err(too_much(&format!("this connection buffers more than {most}")))
        } else if self.set_peak(held) {
            Ok(())
        } else {
            Err(self.evicted())
        }
    }

    /// Records the peak, in the budget too if it is beyond the allowance. Returns `false` if that
    /// evicts this connection.
    fn set_peak(&mut self, bytes: usize) -> bool {
        self.peak_bytes = bytes;
        if !self.is_grown() {
            self.share = None;
            return true;
        }
        let (share, _) = self.share.get_or_insert_with(|| {
            let close = CancellationToken::new();
            (self.service.budget.share(close.clone()), Box::pin(close.cancelled_owned()))
        });
        share.set(bytes)
    }

    fn evicted(&self) -> Refusal {
        let most = self.service.limits.total_buffer;
        too_much(&format!(
            "all connections together buffer more than {most}, and this one the most"
        ))
    }
}

fn too_much(cause: &str) -> Refusal {
    Code::Limit.because(format!("{cause}; read the replies before sending more, or ask for less"))
}
