//! Reads the members of all families in the background, a page at a time, to find those that have got furthest. A
//! node would otherwise know only of those that it has served since it started.

use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep, timeout};

use crate::common::pacing::PAUSE_PER_WORK;
use crate::engine::catalog::{Catalog, STORE_WAIT};
use crate::engine::definition::just_after;
use crate::engine::tag::Tag;

const PAGE: usize = 1000;
const PAGES_AT_START: usize = 100;
const BETWEEN_PAGES: Duration = Duration::from_millis(100);
const BETWEEN_LAPS: Duration = Duration::from_secs(10);

/// Goes through the families in the order of their names. One pass over all of them is a *lap*.
pub struct MemberScan {
    catalog: Arc<Catalog>,
    /// The last family that this lap has come to.
    last: SmolStr,
    /// The family that is being read, and the name that its next page starts at.
    unfinished: Option<(Arc<Tag>, String)>,
}

impl MemberScan {
    /// Reads the first pages without a pause, so that a node with few members knows them all before it serves. It
    /// takes no longer than one request may wait for a store.
    pub async fn start(catalog: Arc<Catalog>) -> Self {
        let mut scan = Self { catalog, last: SmolStr::default(), unfinished: None };
        let first_pages = async {
            for _ in 0..PAGES_AT_START {
                if !scan.read_page().await {
                    break;
                }
            }
        };
        let _ = timeout(STORE_WAIT, first_pages).await;
        scan
    }

    /// Does one lap after another. The pauses grow with the work.
    pub async fn run(mut self) {
        loop {
            let lap_began = Instant::now();
            let mut page_began = lap_began;
            while self.read_page().await {
                sleep(BETWEEN_PAGES.max(page_began.elapsed() * PAUSE_PER_WORK)).await;
                page_began = Instant::now();
            }
            sleep(BETWEEN_LAPS.max(lap_began.elapsed() * PAUSE_PER_WORK)).await;
            self.last = SmolStr::default();
        }
    }

    /// Returns `false` if the lap has no page left. A family whose store fails is left for the next lap.
    async fn read_page(&mut self) -> bool {
        if self.unfinished.is_none() {
            self.unfinished = self.next_family().await.map(|family| (family, String::new()));
        }
        let Some((family, from)) = self.unfinished.clone() else { return false };
        let store = self.catalog.routes.first_store(&family.name);
        let before = family.furthest();
        let page = store.members(&family.name, &from, PAGE).await;
        self.unfinished = None;
        if let Ok(page) = page {
            let next = page.get(PAGE - 1).map(|(last, _)| just_after(last));
            let is_last = next.is_none();
            family.supply.lock().update(|it| it.furthest.note_page(&before, &from, &page, is_last));
            self.unfinished = next.map(|next| (family, next));
        }
        true
    }

    async fn next_family(&mut self) -> Option<Arc<Tag>> {
        loop {
            consume_budget().await;
            self.last = self.catalog.tags.families.next_after(&self.last)?;
            let Some(family) = self.catalog.tags.get(self.last.as_bytes()) else { continue };
            // Only this node moves a mark on sled.
            let may_have_news =
                !family.furthest().is_complete() || self.catalog.routes.is_shared(family.route());
            if may_have_news && family.state().settings.is_family && !family.is_dropped() {
                return Some(family);
            }
        }
    }
}
