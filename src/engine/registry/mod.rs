//! The engine as its users see it: starting and closing, finding and changing tags, and reports.
//!
//! [`Registry`] wires the other modules together and hands each call to the one that does the job.
//! None of them knows of it.

mod draws;
mod presence;
mod requests;
mod skip;
mod warm_up;

use std::sync::Arc;
use std::time::Duration;

pub use draws::Drawn;
use draws::Draws;
use futures_util::future::{join_all, join3};
use requests::Begun;
pub use requests::Done;
pub use skip::Skipped;
use smol_str::SmolStr;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::warn;
use warm_up::WarmUp;

use crate::common::pattern::Pattern;
use crate::engine::catalog::{Catalog, DeclaredTags, EngineSettings, Routes, STORE_WAIT};
use crate::engine::clock::Clock;
use crate::engine::definition::{Boundary, GivenSettings};
use crate::engine::directory::{Directory, Source};
use crate::engine::editor::{
    self, Asker, Editor, StartError, check_declared, claim_pending, keep_claiming,
};
use crate::engine::error::Error;
use crate::engine::journal::JOURNAL;
use crate::engine::report::{
    MemberScan, StoreReport, TagReport, is_all_in_doubt, list_members, measure_regularly,
    read_first_marks, read_marks, read_marks_regularly, report_on, report_on_member,
    report_with_ending_members, review_regularly,
};
use crate::engine::store::{self, Store, StoreSettings};
use crate::engine::stripe::Stripe;
use crate::engine::supply::{Operation, Supply};
use crate::engine::tag::{RefillQueue, Tag, TagState, TokenAnswer};
use crate::engine::watch::{Answerer, Watcher, await_answer};

/// A start waits this long for older tags to claim their names. With very many tags, the rest do so
/// while the node serves.
const CLAIMS_HOLD_START: Duration = Duration::from_secs(5);

/// One node's tags and stores.
pub struct Registry {
    catalog: Arc<Catalog>,
    editor: Arc<Editor>,
    stops_old_nodes: bool,
    supply: Supply,
    warm_up: Arc<WarmUp>,
}

impl Registry {
    /// Makes a registry on these stores, each with the patterns of the tags that it holds. It does no
    /// I/O until [`Registry::start`].
    pub fn new(
        stores: Vec<(StoreSettings, Vec<Pattern>)>,
        settings: EngineSettings,
        clock: Arc<dyn Clock>,
    ) -> store::Result<Arc<Self>> {
        let open = |(store, tags)| Ok((Store::new(store, clock.clone())?, tags));
        let routes = Routes::new(stores.into_iter().map(open).collect::<store::Result<_>>()?);
        Ok(Self::with_routes(routes, settings, clock))
    }

    /// Like [`Registry::new`], on stores that the caller has made, as a simulation does.
    pub fn with_routes(
        routes: Routes,
        settings: EngineSettings,
        clock: Arc<dyn Clock>,
    ) -> Arc<Self> {
        let (queue, requests) = RefillQueue::new();
        let EngineSettings { declared, node, max_tags, stops_old_nodes } = settings;
        let catalog = Arc::new(Catalog::new(routes, declared, node, clock, queue));
        let editor = Arc::new(Editor::new(catalog.clone(), max_tags));
        let supply = Supply::new(editor.clone(), requests);
        let warm_up = WarmUp::new(editor.clone());
        Self { catalog, editor, stops_old_nodes, supply, warm_up }.into()
    }

    /// Opens the stores, reads their tags, and checks the declared tags against them. A shared store
    /// that is down is no error. The node runs for as long as the returned tasks are kept.
    pub async fn start(&self) -> Result<JoinSet<()>, StartError> {
        let catalog = &self.catalog;
        let count = catalog.routes.stores().len();
        let mut watchers: Vec<_> = (0..count)
            .map(|index| Watcher::new(self.editor.clone(), index, self.stops_old_nodes))
            .collect();
        let polls = join_all(watchers.iter_mut().map(Watcher::poll)).await;
        for (store, poll) in catalog.routes.stores().zip(polls) {
            let location = store.settings().location.to_string();
            match poll {
                Err(error @ store::Error::Down(_)) if store.is_shared() => {
                    warn!(target: JOURNAL, store = store.name(), %location, "starting without the store: {error}");
                }
                poll => poll.map_err(|cause| StartError::Store { location, cause })?,
            }
        }
        check_declared(catalog, &catalog.declared.load())?;
        // This comes after all that can fail, which would leave an entry behind. The watcher tries again.
        join_all(catalog.routes.stores().map(|store| store.roster().keep_up())).await;
        let mut tasks = JoinSet::new();
        tasks.spawn(self.supply.run());
        tasks.spawn(review_regularly(catalog.clone()));
        for (index, watcher) in watchers.into_iter().enumerate() {
            let answerer = Answerer::new(self.editor.clone(), index);
            tasks.spawn(answerer.drop_lost_reserves());
            tasks.spawn(answerer.run());
            tasks.spawn(watcher.run());
        }
        if count > 1 {
            let _ = timeout(CLAIMS_HOLD_START, claim_pending(catalog)).await;
            tasks.spawn(keep_claiming(catalog.clone()));
        }
        let waiting =
            self.warm_up.warm(catalog.declared.load().tags.keys().cloned().collect()).await;
        if !self.warm_up.finish_warming(&waiting) {
            tasks.spawn(self.warm_up.clone().keep_warming(waiting));
        }
        let measure = timeout(STORE_WAIT, join_all(catalog.routes.stores().map(Store::measure)));
        let ((), scan, _) =
            join3(read_first_marks(catalog), MemberScan::start(catalog.clone()), measure).await;
        tasks.spawn(read_marks_regularly(catalog.clone()));
        tasks.spawn(scan.run());
        for index in 0..count {
            tasks.spawn(measure_regularly(catalog.clone(), index));
        }
        Ok(tasks)
    }

    /// Whether the node has warmed up, and so should be sent requests, unless a doubt stops all its tags,
    /// or it has lost the files of all its stores.
    pub fn is_ready(&self) -> bool {
        self.warm_up.is_ready()
            && !is_all_in_doubt(&self.catalog)
            && !self.catalog.routes.stores().all(Store::needs_restart)
    }

    /// Replaces the declared tags and keys. Nothing changes if this fails. Otherwise the returned
    /// task writes the new settings to the stores.
    pub fn reload(
        &self,
        declared: DeclaredTags,
    ) -> Result<impl Future<Output = ()> + use<>, StartError> {
        check_declared(&self.catalog, &declared)?;
        let names = declared.tags.keys().cloned().collect();
        self.catalog.declare(declared);
        Ok(self.warm_up.clone().keep_warming(names))
    }

    /// Stops all tags, and gives back what they hold. Returns whether every store answered. If one did
    /// not, or if this is cut short, what is left becomes a gap.
    pub async fn close(&self) -> bool {
        let indices = 0..self.catalog.routes.stores().len();
        join_all(indices.map(|index| await_answer(&self.catalog, index))).await;
        self.supply.close().await
    }

    /// Whether a roll call waits for this node, or may be about to in a store that it can't reach.
    pub fn owes_answer(&self) -> bool {
        self.catalog.routes.stores().any(|store| {
            let can_fail_over = store.with_header(|header| header.primary.is_some());
            store.roster().is_awaited() || (can_fail_over && !store.is_up())
        })
    }

    /// Leaves the rosters of the shared stores, for a node whose start is cut short before it has served.
    pub async fn leave(&self) {
        let shared = self.catalog.routes.stores().filter(|store| store.is_shared());
        join_all(shared.map(Store::leave)).await;
    }

    /// The tags in this node's memory. [`Registry::find`] asks the stores too.
    #[inline]
    pub fn tags(&self) -> &Directory {
        &self.catalog.tags
    }

    /// Fails if [`Registry::tags`] lacks a store's tags, because that has been down since this node started.
    pub fn check_listed(&self) -> Result<(), Error> {
        self.catalog.check_listed()
    }

    /// Finds a tag or a member, in the stores if this node has no tag of that name. It may be a dropped
    /// tag, or under a dropped family.
    pub async fn find(&self, name: &str) -> Result<Option<Source>, Error> {
        match self.known_member(name) {
            None => editor::find(&self.editor, name).await,
            Some(member) => Ok(Some(member)),
        }
    }

    /// Finds a tag or a member that must exist. A member need not have been used.
    pub async fn open(&self, name: &str) -> Result<Source, Error> {
        match self.known_member(name) {
            None => editor::open(&self.editor, name).await,
            Some(member) => Ok(member),
        }
    }

    /// Like [`Registry::find`], for a draw. It creates a tag if `auto_create` allows.
    pub async fn open_or_create(&self, name: &str) -> Result<Source, Error> {
        match self.known_member(name) {
            None => editor::open_or_create(&self.editor, name).await,
            Some(member) => Ok(member),
        }
    }

    /// Whether `auto_create` lets first use create a tag of this name.
    pub fn may_create(&self, name: &str) -> bool {
        editor::may_create(&self.catalog, name)
    }

    /// Finds a tag or a member that may issue IDs. It creates a tag if `auto_create` allows, unless
    /// tokens are wanted: a tag that first use makes has none, so it would be made only to be refused.
    pub async fn open_to_draw(&self, name: &str, with_tokens: bool) -> Result<Source, Error> {
        let source =
            if with_tokens { self.open(name).await? } else { self.open_or_create(name).await? };
        source.check_open()?;
        Ok(source)
    }

    /// The strict tag or the member of this name, if [`Registry::begin`] would queue `operation` for
    /// it. It asks no store.
    pub fn queued_source(&self, name: &str, operation: Operation) -> Option<Source> {
        requests::queued_source(&self.catalog, name, operation)
    }

    /// Starts to collect about this many draws from strict tags and members.
    pub fn draws(&self, expected: usize) -> Draws<'_> {
        Draws::new(&self.editor, &self.supply, expected)
    }

    /// Begins a request. For a strict tag or a member it is queued by this very call, so several can
    /// share a commit and keep their order. Anything else happens once the future is polled.
    pub fn begin(
        &self,
        source: Source,
        operation: Operation,
    ) -> impl Future<Output = Result<Done, Error>> + Send + '_ {
        let name = SmolStr::new(source.name());
        Begun::new(&self.editor, &self.supply, &name, Some(source), operation)
            .finish(&self.editor, &self.supply)
    }

    /// Finds what the name stands for, and carries out a request on that. A draw creates no tag.
    pub async fn perform(&self, name: &str, operation: Operation) -> Result<Done, Error> {
        let source = self.find(name).await?;
        let begun = Begun::new(&self.editor, &self.supply, name, source, operation);
        begun.finish(&self.editor, &self.supply).await
    }

    /// Whether the name is that of a live tag that is not blank, or of a member that has been used.
    pub async fn exists(&self, name: &str) -> Result<bool, Error> {
        match self.find(name).await? {
            Some(member @ Source { member: Some(_), .. }) => {
                Ok(self.begin(member, Operation::Read).await?.last.is_some())
            }
            Some(source) => presence::has_value(&self.editor, &source.tag).await,
            None => Ok(false),
        }
    }

    /// The whole names of up to `most` counters that exist as fields of `key`, in order.
    pub async fn fields(&self, key: &str, most: usize) -> Result<Vec<String>, Error> {
        presence::fields(&self.editor, key, most).await
    }

    /// Refuses a counter whose last value is not the same on every node.
    pub fn check_common_value(&self, tag: &Tag) -> Result<(), Error> {
        let is_striped = |index| self.catalog.routes.store(index).stripe() != Some(Stripe::WHOLE);
        if tag.state().settings.is_strict {
            Ok(())
        } else if tag.route().iter().any(is_striped) {
            Err(Error::NoValueOnStripe)
        } else if self.catalog.routes.is_shared(tag.route()) {
            Err(Error::NoCommonValue)
        } else {
            Ok(())
        }
    }

    /// How many more strict requests may come before a caller that has one waiting should hold the next back.
    pub fn room_to_queue(&self) -> usize {
        self.supply.room()
    }

    /// The names of up to `most` members of a family, in order, from the name `from` on. That starts
    /// with the family's own.
    pub async fn members(
        &self,
        family: &Tag,
        from: &str,
        most: usize,
    ) -> Result<Vec<String>, Error> {
        list_members(&self.catalog, family, from, most).await
    }

    /// Creates a tag, unless it exists with these very settings.
    ///
    /// Where the store may have forgotten the tag, it begins above the store's skips, or is refused.
    /// Only an admin's `start` is taken as it is.
    pub async fn create(
        &self,
        name: &str,
        given: &GivenSettings,
        asker: Asker,
    ) -> Result<(), Error> {
        editor::create(&self.editor, name, given, asker).await
    }

    /// Changes some of a tag's settings. Where the store may have lost this very change by a program,
    /// the tag goes on above the store's skips.
    pub async fn alter(
        &self,
        name: &str,
        changes: &GivenSettings,
        asker: Asker,
    ) -> Result<(), Error> {
        editor::alter(&self.editor, name, changes, asker).await
    }

    /// Drops a tag. Its marks and fixed settings stay in the stores.
    pub async fn drop_tag(&self, name: &str) -> Result<(), Error> {
        editor::drop_tag(&self.editor, name).await
    }

    /// Forgets a dropped tag from which nobody ever reserved, with its floor and its fixed settings.
    pub async fn purge(&self, name: &str) -> Result<(), Error> {
        editor::purge(&self.catalog, name).await
    }

    /// Ends the doubt of the tags that match, by the word that none has lost more than `ids`.
    pub async fn skip(&self, tags: &Pattern, ids: u64, dry_run: bool) -> Result<Skipped, Error> {
        skip::skip(&self.catalog, tags, ids, dry_run).await
    }

    /// Gives the tag's later IDs their tokens from another key. Earlier IDs keep theirs.
    pub async fn rotate(&self, name: &str, key: &str, boundary: Boundary) -> Result<(), Error> {
        editor::rotate(&self.editor, name, key, boundary).await
    }

    /// Makes or reads a token with `answer`. If a key that this node has not heard of could change
    /// the outcome, it asks the store first.
    pub async fn token<T>(
        &self,
        tag: &Tag,
        answer: impl Fn(&TagState) -> TokenAnswer<T>,
    ) -> Result<T, Error> {
        if let TokenAnswer { result, is_final: true } = answer(&tag.state()) {
            return result;
        }
        editor::confirm_keys(&self.editor, tag).await?;
        answer(&tag.state()).result
    }

    pub fn is_declared(&self, name: &str) -> bool {
        self.catalog.is_declared(name)
    }

    /// How a tag is doing on this node.
    pub fn report(&self, tag: &Tag) -> TagReport {
        report_on(&self.catalog, tag)
    }

    /// Like [`Registry::report`], and for a family also how those members are doing that are known to near their end.
    pub fn report_with_ending_members(&self, tag: &Tag) -> (TagReport, Vec<TagReport>) {
        report_with_ending_members(&self.catalog, tag)
    }

    /// Like [`Registry::report`], for a tag or a member, after asking its stores. It also returns the
    /// highest mark that they gave: for a snowflake tag, that of this node's worker number.
    pub async fn report_afresh(&self, source: &Source) -> (TagReport, Option<u64>) {
        let catalog = &*self.catalog;
        let tag = &*source.tag;
        let Some(member) = &source.member else {
            let mark = read_marks(catalog, tag, self.report(tag).worker).await;
            return (self.report(tag), mark);
        };
        match self.begin(source.clone(), Operation::Read).await {
            Ok(Done { source: Some(_), last, .. }) => {
                let mark = last.map(|last| (last + 1) as u64);
                // A member that was never used has no mark, and so begins at its family's floor.
                (report_on_member(catalog, tag, member, Some(mark.unwrap_or(0))), mark)
            }
            // A name that was purged looks like a member until the store has been asked.
            Ok(Done { source: None, .. }) | Err(_) => {
                (report_on_member(catalog, tag, member, None), None)
            }
        }
    }

    pub fn store_names(&self, tag: &Tag) -> Vec<&str> {
        tag.route().iter().map(|index| self.catalog.routes.store(index).name()).collect()
    }

    pub fn store_reports(&self) -> Vec<StoreReport> {
        self.catalog.routes.stores().map(StoreReport::of).collect()
    }

    /// The member of this name, if its family is in memory and serves.
    fn known_member(&self, name: &str) -> Option<Source> {
        self.queued_source(name, Operation::Read).filter(|source| source.member.is_some())
    }

    /// For tests that reach behind the front door.
    #[cfg(test)]
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }
}
