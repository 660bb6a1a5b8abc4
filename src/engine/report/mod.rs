//! Figures and warnings about tags and stores. Nothing here changes which IDs are issued.

mod members;
mod stores;
mod tags;

pub use members::list_members;
pub use stores::StoreReport;
pub use tags::{TagReport, highest_mark, report_on, review_regularly};
