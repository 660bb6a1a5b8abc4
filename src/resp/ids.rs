//! Writes ID replies straight into the output buffer. They read the same in RESP2 and RESP3.

use bytes::BytesMut;

/// Holds the longest reply, `$19\r\n`, 19 digits and `\r\n`, at a size that copies in one move.
const TEMPLATE_BYTES: usize = 32;

/// Formats one ID in each hundred, and makes the others from it by changing its last two digits.
pub struct IdWriter {
    as_string: bool,
    template: [u8; TEMPLATE_BYTES],
    len: usize,
    /// The template's ID rounded down to a hundred, or `NONE`.
    hundred: u64,
}

/// No ID lies within a hundred above this.
const NONE: u64 = 1 << 63;

impl IdWriter {
    pub fn new(as_string: bool) -> Self {
        Self { as_string, template: [0; TEMPLATE_BYTES], len: 0, hundred: NONE }
    }

    /// Writes the first `count` IDs, of which there must be that many.
    #[inline]
    pub fn write(&mut self, ids: impl Iterator<Item = u64>, count: usize, out: &mut BytesMut) {
        let start = out.len();
        out.resize(start + count * TEMPLATE_BYTES, 0);
        let room = &mut out[start..];
        let mut written = 0;
        for id in ids.take(count) {
            let reply = &mut room[written..written + TEMPLATE_BYTES];
            match id.wrapping_sub(self.hundred) {
                last_two @ 0..100 => {
                    reply.copy_from_slice(&self.template);
                    let digits = [b'0' + last_two as u8 / 10, b'0' + last_two as u8 % 10];
                    reply[self.len - 4..self.len - 2].copy_from_slice(&digits);
                }
                _ => {
                    self.format(id);
                    reply.copy_from_slice(&self.template);
                }
            }
            written += self.len;
        }
        out.truncate(start + written);
    }

    fn format(&mut self, id: u64) {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(id).as_bytes();
        self.len = 0;
        if self.as_string {
            self.append(b"$");
            self.append(itoa::Buffer::new().format(digits.len()).as_bytes());
            self.append(b"\r\n");
        } else {
            self.append(b":");
        }
        self.append(digits);
        self.append(b"\r\n");
        self.hundred = if id < 100 { NONE } else { id - id % 100 };
    }

    #[inline]
    fn append(&mut self, bytes: &[u8]) {
        self.template[self.len..self.len + bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }
}

pub fn write_array_header(len: u64, out: &mut BytesMut) {
    write_header(b'*', len, out);
}

pub fn write_bulk(data: &[u8], out: &mut BytesMut) {
    write_header(b'$', data.len() as u64, out);
    out.extend_from_slice(data);
    out.extend_from_slice(b"\r\n");
}

#[inline]
fn write_header(kind: u8, len: u64, out: &mut BytesMut) {
    out.extend_from_slice(&[kind]);
    out.extend_from_slice(itoa::Buffer::new().format(len).as_bytes());
    out.extend_from_slice(b"\r\n");
}
