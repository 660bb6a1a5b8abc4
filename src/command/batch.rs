//! IDs on their way into the output. They are all claimed before the first is written, and written
//! a piece at a time, so a million of them take neither much memory nor a long turn.

use std::sync::Arc;

use bytes::BytesMut;

use super::OUTPUT_WATERMARK;
use crate::ids::Ids;
use crate::resp::{IdWriter, write_array_header, write_bulk};
use crate::token::Codec;

const PIECE_IDS: usize = 512;

pub struct Batch {
    ids: Ids,
    as_string: bool,
    codec: Option<Arc<Codec>>,
    /// The IDs are one array, whose header is still to be written, and not a reply each.
    needs_header: bool,
}

impl Batch {
    #[inline]
    pub fn new(ids: Ids, as_array: bool, as_string: bool, codec: Option<Arc<Codec>>) -> Self {
        Self { ids, as_string, codec, needs_header: as_array }
    }

    /// How many commands a new batch answers.
    #[inline]
    pub fn commands(&self) -> usize {
        if self.needs_header { 1 } else { self.ids.remaining() as usize }
    }

    /// Returns whether all is written.
    #[inline]
    pub fn write(&mut self, output: &mut BytesMut, budget: &mut usize) -> bool {
        let mut left = self.ids.remaining() as usize;
        if std::mem::take(&mut self.needs_header) {
            write_array_header(left as u64, output);
        }
        let mut writer = IdWriter::new(self.as_string);
        while left > 0 && *budget > 0 && output.len() < OUTPUT_WATERMARK {
            let (count, cost) = match &self.codec {
                None => {
                    let count = left.min(PIECE_IDS);
                    writer.write(&mut self.ids, count, output);
                    (count, count)
                }
                Some(codec) => {
                    let id = self.ids.next().expect("some are left");
                    write_array_header(2, output);
                    writer.write(std::iter::once(id), 1, output);
                    write_bulk(&codec.encode(id), output);
                    (1, codec.cost())
                }
            };
            left -= count;
            *budget = budget.saturating_sub(cost);
        }
        left == 0
    }
}
