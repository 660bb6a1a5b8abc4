//! IDs on their way into the output. They are all claimed before the first is written, and written
//! a piece at a time, so a million of them take neither much memory nor a long turn.

use std::sync::Arc;

use bytes::BytesMut;

use super::OUTPUT_WATERMARK;
use crate::ids::Ids;
use crate::resp::{write_array_header, write_bulk, write_ids};
use crate::token::Codec;

const PIECE_IDS: u64 = 512;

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
        let mut left = self.ids.remaining();
        if std::mem::take(&mut self.needs_header) {
            write_array_header(left, output);
        }
        while left > 0 && *budget > 0 && output.len() < OUTPUT_WATERMARK {
            let series = self.ids.next_series(if self.codec.is_some() { 1 } else { PIECE_IDS });
            left -= series.count;
            let Some(codec) = &self.codec else {
                write_ids(series, self.as_string, output);
                *budget = budget.saturating_sub(series.count as usize);
                continue;
            };
            write_array_header(2, output);
            write_ids(series, self.as_string, output);
            write_bulk(&codec.encode(series.first), output);
            *budget = budget.saturating_sub(codec.cost());
        }
        left == 0
    }
}
