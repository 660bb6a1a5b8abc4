//! The requests for strict tags and members that one caller sends together, and waits for once.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use smol_str::format_smolstr;

use crate::engine::directory::Source;
use crate::engine::editor::Asker;
use crate::engine::generator::DrawRequest;
use crate::engine::journal::Author;
use crate::engine::tag::Tag;

/// What a request wants of a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Draw(DrawRequest),
    Read,
    /// Makes the next ID higher than this value, and refuses a value below the last ID.
    Set(u64),
    /// Like `Set`, and leaves a counter alone that exists.
    SetIfNew(u64),
    /// Like `SetIfNew(last)`, for a caller that may issue the values from `first` to `last`. The counter
    /// counts as new only if it could have issued them itself.
    Start {
        first: u64,
        last: u64,
    },
    /// Like `Set`, and does nothing if the counter is further on.
    Advance(u64, Asker),
    /// Like `Set`, for another system's last ID. A counter that is further on is no error. It also
    /// creates a tag in doubt.
    Import(u64),
}

impl Operation {
    /// Whether it is a draw or a read, and so sets nothing.
    pub fn draws_or_reads(self) -> bool {
        matches!(self, Self::Draw(_) | Self::Read)
    }

    /// Whether it only raises a mark, and so is safe in a store that has forgotten some.
    pub fn only_raises(self) -> bool {
        matches!(self, Self::Set(_) | Self::Import(_) | Self::Advance(..))
    }
}

/// What a request has found, and what it has drawn.
#[derive(Debug, PartialEq, Eq)]
pub struct CounterAnswer {
    /// One below the counter's next ID, before this request. `None` for a member that was never used.
    pub last: Option<i64>,
    pub ids: Range<u64>,
}

/// Requests for one store. Those for one name take effect in their order.
#[derive(Default)]
pub struct Pipeline {
    /// The tags and families that the requests are about. One may be here more than once.
    pub(super) tags: SmallVec<[Arc<Tag>; 1]>,
    pub(super) requests: SmallVec<[PipelineRequest; 1]>,
    /// The members' names without their families', one after the other.
    members: String,
    /// Who asks, if any request sets a member.
    pub(super) author: Option<Author>,
    /// How many requests to make room for when the first comes.
    expected: usize,
}

/// Where a request of a batch is. Older requests sort first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    /// The index of its pipeline among those that wait.
    pub pipeline: usize,
    /// Its index in that pipeline.
    pub request: usize,
}

/// One operation on one counter.
pub struct PipelineRequest {
    /// An index into [`Pipeline::tags`].
    pub tag: usize,
    /// Where its member's name is in the pipeline's buffer. It is empty for a tag.
    member: Range<usize>,
    pub operation: Operation,
}

impl Pipeline {
    /// A pipeline for about this many requests. It allocates nothing until it has one.
    pub fn expecting(expected: usize) -> Self {
        Self { expected, ..Self::default() }
    }

    /// Adds a request for a strict tag, or for a member of this family. Returns `false` if it can't, because
    /// the tag lives in another store.
    #[inline]
    pub fn push(&mut self, tag: &Arc<Tag>, member: Option<&str>, operation: Operation) -> bool {
        if !self.tags.last().is_some_and(|last| Arc::ptr_eq(last, tag)) {
            if self.store().is_some_and(|store| Some(store) != tag.route().iter().next()) {
                return false;
            }
            self.tags.push(tag.clone());
            self.requests.reserve(self.expected.saturating_sub(self.requests.len()));
        }
        if !operation.draws_or_reads() {
            self.author.get_or_insert_with(Author::current);
        }
        let start = self.members.len();
        if let Some(member) = member {
            if start == 0 {
                self.members.reserve(member.len() * self.requests.capacity());
            }
            self.members.push_str(member);
        }
        let tag = self.tags.len() - 1;
        let member = start..self.members.len();
        self.requests.push(PipelineRequest { tag, member, operation });
        true
    }

    /// If the request is for a member, what follows the family's name in that one's own.
    #[inline]
    pub(super) fn member(&self, request: &PipelineRequest) -> Option<&str> {
        if request.member.is_empty() { None } else { Some(&self.members[request.member.clone()]) }
    }

    /// The index of the store that the requests go to. `None` if there are none.
    pub fn store(&self) -> Option<usize> {
        self.tags.first()?.route().iter().next()
    }

    pub fn tags(&self) -> &[Arc<Tag>] {
        &self.tags
    }

    /// Each request's operation, in order.
    pub fn operations(&self) -> impl Iterator<Item = Operation> {
        self.requests.iter().map(|request| request.operation)
    }

    /// Each request's counter, in order.
    pub fn sources(&self) -> impl Iterator<Item = Source> {
        self.requests.iter().map(|request| {
            let tag = self.tags[request.tag].clone();
            let member = self.member(request).map(|rest| format_smolstr!("{}{rest}", tag.name));
            Source { tag, member }
        })
    }
}
