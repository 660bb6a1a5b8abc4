//! What an operator should know of a tag, in the words of `TAG INFO` and the status page.

use super::refusal::Refusal;
use crate::engine::TagReport;

const HALTED: &str = "halted: a store went backwards, lost the tag's mark, or forgot which tags were \
                      migrated out of it; TAG ADVANCE it only if it still belongs there";

/// The most pressing thing that an operator should know of a tag.
pub fn warning(report: &TagReport) -> Option<String> {
    let fault = report.fault.clone().map(|error| Refusal::from(error).to_string());
    fault.or_else(|| report.halted.then(|| HALTED.into())).or_else(|| report.caution())
}
