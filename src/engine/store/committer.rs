//! The one way by which a commit to a shared store gives this process IDs, for refills and strict draws alike.

use super::backend::{Backend, Fence, ReceiptStep};
use super::link::{Link, overtaken};
use super::loaded::Basis;
use super::roster::commits::Commit;
use super::{Receipt, Result};

/// A batch that raises marks.
pub(super) trait Write: Sync {
    /// What the back end says of each item.
    type Outcome: Send;

    /// Sends the batch with the step of a receipt. Returns `None` if no mark has moved for the fence, the step
    /// or other writers.
    fn send(
        &self,
        backend: &dyn Backend,
        at: Fence<'_>,
        step: ReceiptStep<'_>,
    ) -> impl Future<Output = Result<Option<Self::Outcome>>> + Send;

    /// The marks that it has raised.
    fn commits(&self, outcome: &Self::Outcome) -> impl Iterator<Item = Commit>;
}

/// Commits the batch, which was planned on `basis`, under the receipt of this lane, and logs it for a roll call.
/// Returns `None` if it has lost. After an error the caller owns nothing, even if the marks did move.
pub(super) async fn commit<W: Write>(
    link: &Link,
    lane: usize,
    basis: &Basis,
    write: W,
) -> Result<Option<(W::Outcome, Receipt)>> {
    let Some(writer) = link.queue(link.receipts.writer(lane, basis.resets)).await? else {
        return Ok(None);
    };
    let backend = &*link.backend;
    let now_ms = link.receipt_time_ms(&basis.opened);
    let send = async {
        let Some(step) = writer.step(backend, basis.fence(), now_ms).await? else {
            return Ok(None);
        };
        let outcome = write.send(backend, basis.fence(), step).await?;
        Ok(outcome.map(|outcome| (outcome, step.new)))
    };
    let Some((outcome, value)) = link.call(link.settings.timeout, send).await? else {
        return Ok(None);
    };
    let receipt = writer.confirm(value, write.commits(&outcome)).ok_or_else(overtaken)?;
    Ok(Some((outcome, receipt)))
}
