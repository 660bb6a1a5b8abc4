//! Writes ID replies straight into the output buffer. They read the same in RESP2 and RESP3.

use bytes::BytesMut;

use crate::ids::Series;

/// Holds the longest reply, `$19\r\n`, 19 digits and `\r\n`, at a size that copies in one move.
const TEMPLATE_BYTES: usize = 32;

/// The last two digits of a reply, and its line end.
const ENDINGS: [[u8; 4]; 100] = {
    let (mut endings, mut n) = ([*b"00\r\n"; 100], 0);
    while n < 100 {
        (endings[n][0], endings[n][1]) = (b'0' + n as u8 / 10, b'0' + n as u8 % 10);
        n += 1;
    }
    endings
};

/// Formats one ID in each hundred, and makes the others from it by changing its last two digits.
#[inline]
pub fn write_ids(
    Series { mut first, step, mut count }: Series,
    as_string: bool,
    out: &mut BytesMut,
) {
    while count > 0 {
        let (template, len) = format(first, as_string);
        let last_two = first % 100;
        let alike = if step == 1 && first >= 100 { count.min(100 - last_two) } else { 1 };
        let start = out.len();
        if alike == 1 {
            out.extend_from_slice(&template);
        } else {
            out.resize(start + alike as usize * len + TEMPLATE_BYTES, 0);
            let mut room = &mut out[start..];
            for ending in &ENDINGS[last_two as usize..][..alike as usize] {
                room[..TEMPLATE_BYTES].copy_from_slice(&template);
                room[len - 4..len].copy_from_slice(ending);
                room = &mut room[len..];
            }
        }
        out.truncate(start + alike as usize * len);
        (first, count) = (first + alike * step, count - alike);
    }
}

#[inline]
fn format(id: u64, as_string: bool) -> ([u8; TEMPLATE_BYTES], usize) {
    let (mut template, mut len, mut buffer) = ([0; TEMPLATE_BYTES], 0, itoa::Buffer::new());
    let mut append = |bytes: &[u8]| {
        template[len..len + bytes.len()].copy_from_slice(bytes);
        len += bytes.len();
    };
    let digits = buffer.format(id).as_bytes();
    if as_string {
        append(b"$");
        append(itoa::Buffer::new().format(digits.len()).as_bytes());
        append(b"\r\n");
    } else {
        append(b":");
    }
    append(digits);
    append(b"\r\n");
    (template, len)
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
