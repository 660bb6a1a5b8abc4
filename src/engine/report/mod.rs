//! Figures and warnings about tags and stores. Nothing here writes to a store, and no ID depends on a figure.
//!
//! A report on a tag asks no store. It rests on what three background tasks leave in the tag:
//! `rounds` has `marks` read the stores, `member_scan` reads the members, and `review` measures how fast the tag moves.

mod doubt;
mod forecast;
mod marks;
mod member_scan;
mod members;
mod nodes;
mod position;
mod review;
mod rounds;
mod settings;
mod stores;
mod tag_report;
mod tags;
mod usage;

#[cfg(test)]
pub use forecast::Forecast;
pub use marks::read_marks;
pub use member_scan::MemberScan;
pub use members::list_members;
pub use nodes::{NodeReport, NodeState, report_on_nodes};
pub use review::review_regularly;
pub use rounds::{read_first_marks, read_marks_regularly};
pub use settings::settings_in_force;
pub use stores::StoreReport;
pub use tag_report::{TagReport, roughly};
pub use tags::{is_all_in_doubt, report_on, report_on_member, report_with_ending_members};
pub use usage::measure_regularly;
