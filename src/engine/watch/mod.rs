//! Follows each store in the background.
//!
//! A [`Watcher`] polls for new definitions and brings the store back after a fault, and then has `audit` look
//! at the tags again. An [`Answerer`] does this node's part in a roll call.

mod answer;
mod audit;
mod watcher;

pub use answer::{Answerer, await_answer};
pub use watcher::Watcher;
