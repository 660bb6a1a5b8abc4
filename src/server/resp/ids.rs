//! Writes ID replies straight into the output buffer. They read the same in RESP2 and RESP3.
//!
//! An ID is an integer or a bulk string. It is never one of RESP3's big numbers, which crash some
//! clients.

use std::cell::RefCell;

use bytes::BytesMut;

use crate::engine::Series;

/// The fewest IDs that are copied from a [`Page`]. For fewer, updating the page can cost more than
/// formatting each ID.
const PAGE_PAYS_FROM: u64 = 12;

/// How many replies a [`Page`] holds.
const ROWS: usize = 100;

/// More bytes than the longest reply has: `$19\r\n`, 19 digits and `\r\n`.
const ROW_LIMIT: usize = 32;

thread_local! {
    static PAGE: RefCell<Page> = RefCell::new(Page::new());
}

/// Appends one reply for each ID of the series: a bulk string if `as_string`, or else an integer.
#[inline(always)]
pub fn write_ids(series: Series, as_string: bool, out: &mut BytesMut) {
    if series.count == 1 {
        write_id(series.first, as_string, out);
    } else {
        write_many(series, as_string, out);
    }
}

/// Appends the start of an array. The caller must append its `len` items.
pub fn write_array_header(len: u64, out: &mut BytesMut) {
    write_number(b'*', len, out);
}

/// Appends a bulk string, without making a frame.
pub fn write_bulk(data: &[u8], out: &mut BytesMut) {
    write_number(b'$', data.len() as u64, out);
    out.extend_from_slice(data);
    out.extend_from_slice(b"\r\n");
}

fn write_many(Series { first, step, count }: Series, as_string: bool, out: &mut BytesMut) {
    if step != 1 || count < PAGE_PAYS_FROM || first < ROWS as u64 {
        return (0..count).for_each(|index| write_id(first + index * step, as_string, out));
    }
    PAGE.with_borrow_mut(|page| {
        let (mut next, end) = (first, first + count);
        while next < end {
            let top = next - next % ROWS as u64;
            page.turn_to(top, as_string);
            let offset = |id: u64| (id - top) as usize * page.row_bytes;
            let stop = end.min(top + ROWS as u64);
            out.extend_from_slice(&page.text[offset(next)..offset(stop)]);
            next = stop;
        }
    });
}

/// The replies for a hundred IDs in a row. The next hundred mostly differ in one column, so a
/// long series costs one byte's change for each ID, and a copy.
struct Page {
    /// The first ID, and whether the replies are strings.
    shows: Option<(u64, bool)>,
    row_bytes: usize,
    text: [u8; (ROWS + 1) * ROW_LIMIT],
    top_row: BytesMut,
}

impl Page {
    fn new() -> Self {
        Self {
            shows: None,
            row_bytes: 0,
            text: [0; (ROWS + 1) * ROW_LIMIT],
            top_row: BytesMut::new(),
        }
    }

    /// Makes the page show the hundred IDs from `top` on. `top` is a multiple of 100, and not 0, so
    /// all the rows have one length.
    #[inline]
    fn turn_to(&mut self, top: u64, as_string: bool) {
        let shown = self.shows.replace((top, as_string));
        if shown == Some((top - 100, as_string)) && !top.is_multiple_of(1000) {
            let hundreds = &mut self.text[self.row_bytes - 5..];
            let digit = hundreds[0] + 1;
            fill_column(hundreds, self.row_bytes, |_| digit);
        } else if shown != self.shows {
            self.rewrite(top, as_string);
        }
    }

    fn rewrite(&mut self, top: u64, as_string: bool) {
        self.top_row.clear();
        write_id(top, as_string, &mut self.top_row);
        let len = self.top_row.len();
        let resized = std::mem::replace(&mut self.row_bytes, len) != len;
        for (column, &byte) in self.top_row.iter().enumerate() {
            if resized || self.text[column] != byte {
                fill_column(&mut self.text[column..], len, |_| byte);
            }
        }
        if resized {
            fill_column(&mut self.text[len - 4..], len, |row| b'0' + row / 10);
            fill_column(&mut self.text[len - 3..], len, |row| b'0' + row % 10);
        }
    }
}

#[inline]
fn fill_column(text: &mut [u8], row_bytes: usize, byte_in: impl Fn(u8) -> u8) {
    // Checking here lets the loop go without checks.
    assert!(row_bytes < ROW_LIMIT && text.len() >= ROWS * ROW_LIMIT);
    (0..ROWS).for_each(|row| text[row * row_bytes] = byte_in(row as u8));
}

#[inline(always)]
fn write_id(id: u64, as_string: bool, out: &mut BytesMut) {
    if as_string {
        write_bulk(itoa::Buffer::new().format(id).as_bytes(), out);
    } else {
        write_number(b':', id, out);
    }
}

/// Appends a line that holds one number, after the byte that says what it is.
#[inline(always)]
pub fn write_number(kind: u8, number: u64, out: &mut BytesMut) {
    out.extend_from_slice(&[kind]);
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    out.extend_from_slice(b"\r\n");
}
