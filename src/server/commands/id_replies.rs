//! IDs on their way into the output. They are all drawn before the first is written, and written a
//! piece at a time, so a million of them take neither much memory nor a long turn.

use std::sync::Arc;

use super::turn::{Turn, Written};
use crate::engine::{Ids, TextFormat, TokenCodec};
use crate::server::resp::{write_array_header, write_bulk, write_ids};

/// How many IDs are written between two checks of whether the turn is over.
const PIECE_IDS: u64 = 512;

/// What writing one ID in a format takes from a turn.
const TEXT_COST: usize = 64;

/// Drawn IDs that are not written yet. They answer one command, or several identical ones.
pub struct IdReplies {
    ids: Ids,
    as_string: bool,
    text: Option<Arc<TextFormat>>,
    codec: Option<Arc<TokenCodec>>,
    /// How many IDs each reply holds, if replies are arrays.
    array_len: Option<u64>,
    left_in_array: u64,
}

impl IdReplies {
    /// Makes the replies for `ids`: one for each ID, or an array for each `array_len` of them. With
    /// a `codec`, each ID is paired with its token.
    #[inline]
    pub fn new(
        ids: Ids,
        array_len: Option<u64>,
        as_string: bool,
        codec: Option<Arc<TokenCodec>>,
    ) -> Self {
        Self { ids, as_string, text: None, codec, array_len, left_in_array: 0 }
    }

    /// Writes each ID in this format, if there is one.
    #[inline]
    pub fn with_format(self, text: Option<Arc<TextFormat>>) -> Self {
        Self { text, ..self }
    }

    /// How many commands these answer. Call this before any is written.
    #[inline]
    pub fn commands(&self) -> usize {
        let ids = self.ids.remaining();
        self.array_len.map_or(ids, |len| ids / len) as usize
    }

    /// Writes IDs until the turn is over.
    #[inline]
    pub fn write(&mut self, turn: &mut Turn<'_>) -> Written {
        let mut left = self.ids.remaining();
        while left > 0 && !turn.is_over() {
            let is_plain = self.codec.is_none() && self.text.is_none();
            let mut most = if is_plain { PIECE_IDS } else { 1 };
            if let Some(len) = self.array_len {
                if self.left_in_array == 0 {
                    write_array_header(len, turn.output);
                    self.left_in_array = len;
                }
                most = most.min(self.left_in_array);
            }
            let series = self.ids.next_series(most);
            left -= series.count;
            self.left_in_array = self.left_in_array.saturating_sub(series.count);
            if self.codec.is_some() {
                write_array_header(2, turn.output);
            }
            match &self.text {
                None => write_ids(series, self.as_string, turn.output),
                Some(text) => write_bulk(text.write(series.first).as_bytes(), turn.output),
            }
            turn.spend(if self.text.is_some() { TEXT_COST } else { series.count as usize });
            if let Some(codec) = &self.codec {
                write_bulk(&codec.encode(series.first), turn.output);
                turn.spend(codec.cost());
            }
        }
        if left == 0 { Written::All } else { Written::Partly }
    }
}
