//! A connection's input and output, and their share of the memory limits.

use bytes::BytesMut;

use crate::refusal::{Code, Refusal};
use crate::service::Service;

const FIRST_READ_BYTES: usize = 512;
const LAST_READ_BYTES: usize = 32 << 10;

/// What any connection may hold without asking: a read and a watermark of output, with room to
/// spare. So ordinary traffic touches no shared counter, and no other client can get it refused.
const ALLOWANCE_BYTES: usize = 128 << 10;

/// Room for the largest command before `AUTH`, but not for a pipeline that is never read.
const UNAUTHENTICATED_BYTES: usize = 256 << 10;

pub struct Buffers<'a> {
    pub input: BytesMut,
    pub output: BytesMut,
    service: &'a Service,
    /// Grows while reads fill it.
    read_bytes: usize,
    /// The most that was held since the memory was last freed.
    peak_bytes: usize,
}

impl<'a> Buffers<'a> {
    pub fn new(service: &'a Service) -> Self {
        Self {
            input: BytesMut::new(),
            output: BytesMut::new(),
            service,
            read_bytes: FIRST_READ_BYTES,
            peak_bytes: 0,
        }
    }

    #[inline]
    pub fn room_to_read(&mut self) -> bytes::buf::Limit<&mut BytesMut> {
        self.input.reserve(self.read_bytes);
        bytes::BufMut::limit(&mut self.input, self.read_bytes)
    }

    /// Returns whether the read filled its room, in which case more is probably waiting.
    #[inline]
    pub fn note_read(&mut self, bytes: usize) -> bool {
        let filled = bytes == self.read_bytes;
        if filled {
            self.read_bytes = LAST_READ_BYTES.min(bytes * 4);
        }
        filled
    }

    /// `queued` is what the session holds besides.
    #[inline]
    pub fn check(&mut self, queued: usize, authenticated: bool) -> Result<(), Refusal> {
        let held = self.input.len() + self.output.len() + queued;
        if held > self.peak_bytes {
            return self.grow(held, authenticated);
        }
        if self.peak_bytes > ALLOWANCE_BYTES && held < self.peak_bytes / 4 {
            self.shrink(queued);
        }
        Ok(())
    }

    pub fn is_grown(&self) -> bool {
        self.peak_bytes > FIRST_READ_BYTES || self.read_bytes > FIRST_READ_BYTES
    }

    pub fn shrink(&mut self, queued: usize) {
        (self.input, self.output) = (self.input[..].into(), self.output[..].into());
        self.read_bytes = FIRST_READ_BYTES;
        self.set_peak(self.input.len() + self.output.len() + queued);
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
        let change =
            excess(bytes).wrapping_sub(excess(std::mem::replace(&mut self.peak_bytes, bytes)));
        if change == 0 { 0 } else { self.service.stats.buffered_bytes.add(change) }
    }
}

impl Drop for Buffers<'_> {
    fn drop(&mut self) {
        self.set_peak(0);
    }
}
