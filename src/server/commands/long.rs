//! Replies whose size the server's state decides. They are gathered and written over many turns,
//! and what they hold meanwhile counts against the connection's limits.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use bytes::{Buf, BytesMut};
use smol_str::SmolStr;

use super::turn::{Turn, Written};
use crate::common::pattern::Pattern;
use crate::engine::Tag;
use crate::server::resp::{self, Frame, Protocol};
use crate::server::service::auth::User;

/// What one tag, line or frame takes from a turn.
const ITEM_COST: usize = 32;

/// How much gathered text one step writes.
const PIECE_BYTES: usize = 16 << 10;

/// A reply that the session makes and writes step by step.
pub trait LongReply: Send {
    fn step(&mut self, protocol: Protocol, turn: &mut Turn<'_>) -> Written;

    /// How much memory the unwritten reply holds.
    fn held_bytes(&self) -> usize;
}

/// An array whose items are made as they are written.
pub struct Frames<I> {
    items: I,
    begun: bool,
}

impl<I> Frames<I> {
    pub fn new(items: I) -> Box<Self> {
        Self { items, begun: false }.into()
    }
}

impl<I: ExactSizeIterator<Item = Frame> + Send> LongReply for Frames<I> {
    fn step(&mut self, protocol: Protocol, turn: &mut Turn<'_>) -> Written {
        if !self.begun {
            self.begun = true;
            resp::write_array_header(self.items.len() as u64, turn.output);
        }
        let Some(frame) = self.items.next() else { return Written::All };
        let before = turn.output.len();
        protocol.write(frame, turn.output);
        turn.spend(turn.output.len() - before);
        Written::Partly
    }

    fn held_bytes(&self) -> usize {
        self.items.len() * size_of::<usize>()
    }
}

/// Lines of text as one string, whose length comes first.
pub struct Lines<I> {
    /// The lines still to gather, or `None` once all are. An item that is `None` is left out.
    lines: Option<I>,
    text: BytesMut,
    gathered_bytes: usize,
}

impl<I> Lines<I> {
    /// Makes the string from an iterator of lines, each with its own line break.
    pub fn new(lines: I) -> Box<Self> {
        Self { lines: Some(lines), text: BytesMut::new(), gathered_bytes: 0 }.into()
    }
}

impl<I: Iterator<Item = Option<String>> + Send> LongReply for Lines<I> {
    fn step(&mut self, protocol: Protocol, turn: &mut Turn<'_>) -> Written {
        turn.spend(4 * ITEM_COST);
        let Some(lines) = &mut self.lines else {
            let len = self.text.len().min(PIECE_BYTES);
            turn.output.extend_from_slice(&self.text[..len]);
            self.text.advance(len);
            return if self.text.is_empty() { Written::All } else { Written::Partly };
        };
        if let Some(line) = lines.next() {
            self.text.extend_from_slice(line.unwrap_or_default().as_bytes());
            self.gathered_bytes = self.text.len();
        } else {
            self.lines = None;
            protocol.write_text_header(self.text.len(), turn.output);
            self.text.extend_from_slice(b"\r\n");
        }
        Written::Partly
    }

    fn held_bytes(&self) -> usize {
        self.gathered_bytes
    }
}

/// The names of the tags that a user asks for and may see, in order.
pub struct TagNames<I> {
    /// The tags still to look at, each with its cursor, or `None` once the names are gathered.
    tags: Option<I>,
    /// How many more to look at, if this is a page of a scan.
    page: Option<usize>,
    user: Arc<User>,
    /// The pattern to match. `None` matches nothing.
    wanted: Option<Pattern>,
    /// The names so far. A heap spreads the sorting over the turns.
    names: BinaryHeap<Reverse<SmolStr>>,
    gathered: usize,
}

impl<I> TagNames<I> {
    /// Makes a plain list of names, or with `page`, a reply to `SCAN` that looks at that many tags.
    pub fn new(
        tags: I,
        page: Option<usize>,
        user: Arc<User>,
        wanted: Option<Pattern>,
    ) -> Box<Self> {
        Self { tags: Some(tags), page, user, wanted, names: BinaryHeap::new(), gathered: 0 }.into()
    }

    fn gather(&mut self, tag: &Tag, turn: &mut Turn<'_>) {
        self.page = self.page.map(|left| left - 1);
        let Some(wanted) = &self.wanted else { return };
        turn.spend(wanted.cost(&tag.name) / 4);
        if self.user.sees(&tag.name) && wanted.matches(&tag.name) && !tag.is_dropped() {
            self.names.push(Reverse(tag.name.clone()));
            self.gathered += 1;
        }
    }

    /// Writes what comes before the names. `cursor` is that of a scan's next page.
    fn end_gathering(&mut self, cursor: u64, turn: &mut Turn<'_>) {
        self.tags = None;
        if self.page.is_some() {
            resp::write_array_header(2, turn.output);
            resp::write_bulk(cursor.to_string().as_bytes(), turn.output);
        }
        resp::write_array_header(self.names.len() as u64, turn.output);
    }
}

impl<I: Iterator<Item = (u64, Arc<Tag>)> + Send> LongReply for TagNames<I> {
    fn step(&mut self, _: Protocol, turn: &mut Turn<'_>) -> Written {
        turn.spend(ITEM_COST);
        if let Some(tags) = &mut self.tags {
            match tags.next() {
                Some((_, tag)) if self.page != Some(0) => self.gather(&tag, turn),
                Some((cursor, _)) => self.end_gathering(cursor, turn),
                None => self.end_gathering(0, turn),
            }
        } else if let Some(Reverse(name)) = self.names.pop() {
            resp::write_bulk(name.as_bytes(), turn.output);
        }
        if self.tags.is_none() && self.names.is_empty() { Written::All } else { Written::Partly }
    }

    /// Counts only the list, since a long name's text is shared with its tag.
    fn held_bytes(&self) -> usize {
        self.gathered * size_of::<SmolStr>()
    }
}
