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
    /// How many IDs each reply holds, if replies are arrays.
    array_len: Option<u64>,
}

impl Batch {
    #[inline]
    pub fn new(
        ids: Ids,
        array_len: Option<u64>,
        as_string: bool,
        codec: Option<Arc<Codec>>,
    ) -> Self {
        Self { ids, as_string, codec, array_len }
    }

    /// How many commands a new batch answers.
    #[inline]
    pub fn commands(&self) -> usize {
        let ids = self.ids.remaining();
        self.array_len.map_or(ids, |len| ids / len) as usize
    }

    /// Returns whether all is written.
    #[inline]
    pub fn write(&mut self, output: &mut BytesMut, budget: &mut usize) -> bool {
        let mut left = self.ids.remaining();
        while left > 0 && *budget > 0 && output.len() < OUTPUT_WATERMARK {
            let mut most = if self.codec.is_some() { 1 } else { PIECE_IDS };
            if let Some(len) = self.array_len {
                let left_in_array = (left - 1) % len + 1;
                if left_in_array == len {
                    write_array_header(len, output);
                }
                most = most.min(left_in_array);
            }
            let series = self.ids.next_series(most);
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
