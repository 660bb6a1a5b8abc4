//! The life of a tag in one store, as a state machine. Requests, declared tags, refills,
//! `migrate` and `repair` all change a tag's stage through [`Stage::after`], and in no other way.
//!
//! A tag is *open* in a store while it is live, dropped or halted there: that store then holds its
//! true marks. Apart from stripes, a tag is open in at most one store.

use serde::{Deserialize, Serialize};

use crate::engine::error::{Error, HaltCause, LeastAdvance};
use crate::engine::store::Header;
use crate::engine::stripe::Stripe;

/// Where a tag is in its life, in one store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The store has no definition for the name.
    #[default]
    #[serde(skip)]
    Absent,
    /// The only stage in which IDs are reserved.
    Live,
    Dropped,
    /// The marks can't be trusted until an operator moves the tag forward.
    Halted(Halt),
    /// The tag lives in these other stores. The *claim* keeps a node that lacks them from starting
    /// the tag again.
    Claimed(Vec<StoreId>),
    /// These stores had it, and an operator has said that they are gone for good.
    Orphaned(Vec<StoreId>),
    /// The tag was never used, and is forgotten. This record only tells other nodes so.
    Purged,
    /// A migration holds the name, and has not finished copying it.
    Arriving {
        from: StoreId,
        halt: Option<Halt>,
    },
    /// A migration has taken it to these stores. Its marks here are final.
    Moved {
        to: Vec<StoreId>,
        halt: Option<Halt>,
    },
}

/// What can happen to a tag in one store.
#[derive(Clone, Debug)]
pub enum StageEvent {
    /// It is created, altered, raised or dropped, by a request or as a declared tag.
    Define,
    /// An admin has raised its floor to this.
    Advance(u64),
    /// An admin's skip has taken it to this position.
    Skip(u64),
    Halt(Halt),
    /// It is about to be created in other stores, or was found there.
    Claim(Vec<StoreId>),
    /// The claim turns out not to stand in the way of creating the tag here.
    Unclaim,
    /// An admin frees the name of an unused tag, here and where it is claimed.
    Purge,
    /// The store with this id is gone for good.
    Lose(String),
    /// The three steps of a migration, in their order: in the target, the source and the target.
    Hold(StoreId),
    Retire(StoreId),
    Open,
}

/// Why a tag may not reserve, and what would let it go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Halt {
    /// The tag can resume once its floor is at least this.
    pub below: u64,
    pub cause: HaltCause,
}

/// Another store, as a claim or a migration names it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct StoreId {
    #[serde(rename = "store_id")]
    pub id: String,
    pub stripe: Stripe,
}

impl Stage {
    /// The table of transitions: the stage after `event`, or `None` if the event is not allowed.
    /// `dropped` is what the tag's definition says after the event.
    pub fn after(&self, event: StageEvent, dropped: bool) -> Option<Self> {
        use Stage::{Absent, Arriving, Claimed, Dropped, Halted, Live, Moved, Orphaned, Purged};
        let usable = if dropped { Dropped } else { Live };
        Some(match (self.clone(), event) {
            (Absent | Live | Dropped, StageEvent::Define | StageEvent::Advance(_)) => usable,
            (Halted(halt), StageEvent::Advance(floor)) if floor >= halt.below => usable,
            (Halted(Halt { below, cause: HaltCause::Rewound }), StageEvent::Skip(to))
                if to >= below =>
            {
                usable
            }
            (same @ Halted(_), StageEvent::Define) => same,

            (Absent | Live | Dropped | Halted(_), StageEvent::Halt(new)) => {
                Halted(new.and(self.halt()))
            }
            (Arriving { from, halt }, StageEvent::Halt(new)) => {
                Arriving { from, halt: Some(new.and(halt)) }
            }
            (Moved { to, halt }, StageEvent::Halt(new)) => Moved { to, halt: Some(new.and(halt)) },

            (Absent | Claimed(_) | Orphaned(_) | Purged, StageEvent::Claim(by)) => Claimed(by),
            (Claimed(_) | Orphaned(_) | Purged, StageEvent::Unclaim) => Absent,
            (Absent | Dropped | Claimed(_) | Purged, StageEvent::Purge) => Purged,
            (Claimed(by), StageEvent::Lose(id)) if by.iter().any(|store| store.id == id) => {
                let others: Vec<_> = by.iter().filter(|store| store.id != id).cloned().collect();
                if others.is_empty() { Orphaned(by) } else { Claimed(others) }
            }
            // The marks here are stale for the lost stripe, so a new store for that gets a halt.
            (Moved { to, halt }, StageEvent::Lose(id)) if to.iter().any(|store| store.id == id) => {
                let others: Vec<_> = to.iter().filter(|store| store.id != id).cloned().collect();
                let halt = Some(Halt { below: 0, cause: HaltCause::MarkLost }.and(halt));
                if others.is_empty() { Orphaned(to) } else { Moved { to: others, halt } }
            }

            (Live | Dropped, StageEvent::Hold(_) | StageEvent::Open) => usable,
            (same @ Halted(_), StageEvent::Hold(_) | StageEvent::Open) => same,
            (_, StageEvent::Hold(from)) => Arriving { from, halt: self.halt() },
            (Live | Dropped | Halted(_), StageEvent::Retire(to)) => {
                Moved { to: vec![to], halt: self.halt() }
            }
            // An unfinished migration is undone by one in the other direction.
            (Arriving { from, halt }, StageEvent::Retire(to)) if from == to => {
                Moved { to: vec![to], halt }
            }
            (Moved { mut to, halt }, StageEvent::Retire(more))
                if !to.iter().any(|to| more.rivals(to)) =>
            {
                if !to.contains(&more) {
                    to.push(more);
                }
                Moved { to, halt }
            }
            (Arriving { halt, .. }, StageEvent::Open) => halt.map_or(usable, Halted),
            _ => return None,
        })
    }

    /// Whether this store holds the tag's true marks.
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Live | Self::Dropped | Self::Halted(_))
    }

    /// Whether the store keeps only the name: for other stores, or after a purge for none. Its marks,
    /// if any, are stale.
    pub fn is_claim(&self) -> bool {
        matches!(self, Self::Claimed(_) | Self::Orphaned(_) | Self::Purged)
    }

    /// The tag's halt, if it has one. A halt goes along with a migration.
    pub fn halt(&self) -> Option<Halt> {
        match self {
            Self::Halted(halt) => Some(*halt),
            Self::Arriving { halt, .. } | Self::Moved { halt, .. } => *halt,
            _ => None,
        }
    }

    /// The stores that have the tag instead of this one.
    pub fn elsewhere(&self) -> &[StoreId] {
        match self {
            Self::Claimed(stores) | Self::Orphaned(stores) | Self::Moved { to: stores, .. } => {
                stores
            }
            Self::Arriving { from, .. } => std::slice::from_ref(from),
            _ => &[],
        }
    }

    /// The error for a request that this stage is in the way of. `store` is the store's name.
    pub fn error(&self, store: &str) -> Error {
        let store = store.to_owned();
        match self {
            Self::Absent | Self::Live => Error::JustChanged,
            Self::Dropped => Error::Dropped,
            Self::Purged => Error::NoSuchTag,
            Self::Halted(Halt { below, cause }) => {
                Error::Halted { store, cause: *cause, least: LeastAdvance(below.saturating_sub(1)) }
            }
            Self::Claimed(by) | Self::Orphaned(by) => {
                Error::Claimed { store, other: by[0].id.clone() }
            }
            Self::Arriving { .. } => Error::Arriving { store },
            Self::Moved { to, .. } => Error::Moved { store, other: to[0].id.clone() },
        }
    }
}

impl Halt {
    /// The halt that it takes as much to lift as both.
    fn and(self, other: Option<Self>) -> Self {
        let other = other.unwrap_or(self);
        Self { below: self.below.max(other.below), cause: self.cause.max(other.cause) }
    }
}

impl StoreId {
    pub fn of(header: &Header) -> Self {
        Self { id: header.id.clone(), stripe: header.stripe }
    }

    /// Whether the two stores would issue the same IDs if both served a tag.
    pub fn rivals(&self, other: &Self) -> bool {
        self.id != other.id && self.stripe.overlaps(other.stripe)
    }
}
