//! A connection's input and output, and their share of the memory limits.
//!
//! A connection keeps a buffer only while there is much in it. Otherwise it borrows those of its
//! thread, which stay in the processor's cache however many connections take turns with them.

use std::cell::RefCell;
use std::mem::{replace, take};

use bytes::buf::Limit;
use bytes::{BufMut, BytesMut};

use crate::refusal::{Code, Refusal};
use crate::service::Service;

pub const READ_BYTES: usize = 32 << 10;

/// This much, such as half a command, is copied in and out of a borrowed buffer.
const SMALL_BYTES: usize = 1 << 10;

/// What any connection may hold without asking: a read and a watermark of output, with room to
/// spare. So ordinary traffic touches no shared counter, and no other client can get it refused.
const ALLOWANCE_BYTES: usize = 128 << 10;

/// Room for the largest command before `AUTH`, but not for a pipeline that is never read.
const UNAUTHENTICATED_BYTES: usize = 256 << 10;

thread_local! {
    /// For input and for output. They are always empty.
    static SPARES: RefCell<[BytesMut; 2]> = RefCell::default();
}

pub struct Buffers<'a> {
    pub input: BytesMut,
    pub output: BytesMut,
    service: &'a Service,
    /// The most that was held since the memory was last freed.
    peak_bytes: usize,
}

impl<'a> Buffers<'a> {
    pub fn new(service: &'a Service) -> Self {
        Self { input: BytesMut::new(), output: BytesMut::new(), service, peak_bytes: 0 }
    }

    #[inline]
    pub fn borrow_spares(&mut self) {
        self.for_each_small(|own, spare| {
            spare.extend_from_slice(own);
            *own = take(spare);
        });
    }

    /// Call this before every wait. A buffer that may have grown large is freed instead.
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

    #[inline]
    pub fn room_to_read(&mut self) -> Limit<&mut BytesMut> {
        self.input.reserve(READ_BYTES);
        (&mut self.input).limit(READ_BYTES)
    }

    /// `queued` is what the session holds besides.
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

    pub fn is_grown(&self) -> bool {
        self.peak_bytes > ALLOWANCE_BYTES
    }

    pub fn shrink(&mut self, queued: usize) {
        (self.input, self.output) = (self.input[..].into(), self.output[..].into());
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
        let (all, limits) = (self.set_peak(held), &self.service.limits);
        let cause = if held <= ALLOWANCE_BYTES {
            return Ok(());
        } else if !authenticated && held > UNAUTHENTICATED_BYTES {
            "this connection buffers too much before AUTH".into()
        } else if held as u64 > limits.connection_buffer.0 {
            format!("this connection buffers more than {}", limits.connection_buffer)
        } else if all > limits.total_buffer.0 {
            format!("all connections together buffer more than {}", limits.total_buffer)
        } else {
            return Ok(());
        };
        Err(Code::Limit.because(format!("{cause}; read the replies before sending more")))
    }

    /// Returns what all connections now hold beyond their allowances, if this one is among them.
    fn set_peak(&mut self, bytes: usize) -> u64 {
        let excess = |bytes: usize| bytes.saturating_sub(ALLOWANCE_BYTES) as u64;
        let change = excess(bytes).wrapping_sub(excess(replace(&mut self.peak_bytes, bytes)));
        if change == 0 { 0 } else { self.service.stats.buffered_bytes.add(change) }
    }
}

impl Drop for Buffers<'_> {
    fn drop(&mut self) {
        self.set_peak(0);
    }
}
