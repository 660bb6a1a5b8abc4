//! The real engine, on simulated time and simulated stores.
//!
//! A test makes a [`Setup`], starts a [`Node`] or several from it, and changes a store behind their
//! backs or gives their calls to it a [`Fate`]. Most modules go case by case. `chaos`, `healing`,
//! `operator` and `strict::seeded` draw their faults from a seed, with the tools of `machine`.

mod blanks;
mod chaos;
mod copies;
mod failovers;
mod figures;
mod files;
mod healing;
mod losses;
mod machine;
mod many;
mod migrations;
mod operator;
mod purges;
mod roll_calls;
mod rosters;
mod rotations;
mod segments;
mod skips;
mod snowflakes;
mod stores;
mod strict;
mod upgrades;
mod waste;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{MappedMutexGuard, MutexGuard};
use tokio::task::JoinSet;

use crate::common::pattern::Pattern;
use crate::engine::internals::{
    Access, Asker, BLOCK, Boundary, Clock, Data, DeclaredTags, DrawRequest, EngineSettings, Fate,
    Forecast, GivenSettings, Halt, HaltCause, Header, MAX_ID, Memory, Operation, PAGE, PRESETS,
    Place, Record, Registry, Routes, Slot, Stage, StageEvent, Store, StoredTag, Stripe, TagReport,
    TestClock, TokenKey, WorkerPin, migrate, plan, upgrade,
};
use crate::engine::maintenance::{self, AskedSkip, Effects};
use crate::server::refusal::{Code, Refusal};

/// A `failover_skip` that covers what most tests lose.
const SKIP: u64 = 1_000_000;

const DAY_MS: i64 = 86_400_000;

/// One store, as a config file names it.
#[derive(Clone, Default)]
pub struct StoreSetup {
    pub memory: Memory,
    stripe: Option<Stripe>,
    /// The patterns that are routed to it.
    tags: Vec<Pattern>,
}

impl StoreSetup {
    fn on(memory: Memory) -> Self {
        Self { memory, ..Self::default() }
    }

    /// A new store for the tags that match one of these patterns.
    fn for_tags(patterns: &[&str]) -> Self {
        Self { tags: patterns.iter().copied().map(pattern).collect(), ..Self::default() }
    }
}

/// What a node is started from.
#[derive(Clone)]
pub struct Setup {
    pub stores: Vec<StoreSetup>,
    pub shared: bool,
    pub create: bool,
    pub failover_skip: Option<u64>,
    pub trust_failover: bool,
    pub max_members: u64,
    /// How the roster names the node.
    pub address: &'static str,
    pub options: EngineSettings,
    pub clock: Arc<TestClock>,
}

impl Setup {
    /// One node's own store, like sled.
    pub fn alone() -> Self {
        let options = EngineSettings {
            declared: DeclaredTags::default(),
            node: WorkerPin::default(),
            max_tags: 1000,
            stops_old_nodes: true,
        };
        Self {
            stores: vec![StoreSetup::default()],
            shared: false,
            create: true,
            failover_skip: None,
            trust_failover: false,
            max_members: u64::MAX,
            address: "node:6390",
            options,
            clock: TestClock::new(),
        }
    }

    fn shared() -> Self {
        Self { shared: true, ..Self::alone() }
    }

    /// Two shared stores that both hold every tag.
    fn striped() -> Self {
        let stores = ["0/2", "1/2"].map(|text| StoreSetup {
            stripe: Some(stripe(text)),
            tags: vec![Pattern::any()],
            ..StoreSetup::default()
        });
        Self { stores: stores.into(), ..Self::shared() }
    }

    /// The same, with the tag `t` in its config file.
    fn with_tag(&self, settings: &str) -> Self {
        let mut setup = self.clone();
        setup.options.declared.tags = [("t".into(), parse_settings(settings))].into();
        setup
    }

    fn store(&self, index: usize) -> Store {
        let StoreSetup { memory, stripe, .. } = &self.stores[index];
        let mut settings = Memory::settings(&format!("store{index}"), self.shared, *stripe);
        settings.create = self.create;
        settings.failover_skip = self.failover_skip;
        settings.trust_failover = self.trust_failover;
        settings.address = self.address.into();
        settings.max_members = self.max_members;
        Store::with_backend(settings, Box::new(memory.clone()), self.clock.clone()).unwrap()
    }

    fn memory(&self) -> &Memory {
        &self.stores[0].memory
    }

    fn mark(&self, tag: &str, slot: Slot) -> u64 {
        self.marks(tag)[&slot]
    }

    fn stage(&self, store: usize, tag: &str) -> Stage {
        let record =
            self.stores[store].memory.data.lock().records.get(tag).cloned().unwrap_or_default();
        StoredTag::of(&record).unwrap().stage().clone()
    }

    /// What a backup or a replica of the first store would hold now.
    fn snapshot(&self) -> Data {
        self.memory().data.lock().clone()
    }

    /// Makes the first store hold `data`, as a restore does.
    fn put_back(&self, data: Data) {
        *self.memory().data.lock() = data;
    }

    /// A tag's marks in the first store, to be changed behind the nodes' backs.
    fn marks(&self, tag: &str) -> MappedMutexGuard<'_, BTreeMap<Slot, u64>> {
        MutexGuard::map(self.memory().data.lock(), |it| &mut it.records.get_mut(tag).unwrap().marks)
    }

    /// Rewrites a tag's JSON in the first store, as another version of nextid might.
    fn edit_definition(&self, tag: &str, edit: impl Fn(&str) -> String) {
        let data = &mut *self.memory().data.lock();
        let record = data.records.get_mut(tag).unwrap();
        let edited = record.definition.as_deref().map(edit);
        assert_ne!(edited, record.definition);
        data.head.revision += 1;
        record.revision = data.head.revision;
        record.definition = edited;
    }

    /// How often a mark in the first store has been moved.
    fn writes(&self) -> usize {
        self.memory().data.lock().moves.len()
    }

    /// `client` tells this node's writes from the others'.
    async fn try_start(&self, client: usize) -> anyhow::Result<Node> {
        let mut own = self.clone();
        for store in &mut own.stores {
            store.memory = store.memory.client(client);
        }
        let stores =
            (0..own.stores.len()).map(|index| (own.store(index), own.stores[index].tags.clone()));
        let registry = Registry::with_routes(
            Routes::new(stores.collect()),
            self.options.clone(),
            self.clock.clone(),
        );
        let tasks = registry.start().await?;
        Ok(Node {
            registry,
            links: own.stores.into_iter().map(|store| store.memory).collect(),
            _tasks: tasks,
        })
    }

    pub async fn start(&self) -> Node {
        self.try_start(0).await.unwrap()
    }
}

/// Dropping it is a crash.
pub struct Node {
    pub registry: Arc<Registry>,
    /// Its connections to the stores, each with faults of its own.
    links: Vec<Memory>,
    _tasks: JoinSet<()>,
}

/// The tags that a skip has moved, and those that are still in doubt.
#[derive(Debug)]
struct SkippedTags {
    moved: Vec<String>,
    in_doubt: Vec<String>,
}

impl Node {
    pub async fn create(&self, tag: &str, settings: &str) -> Result<(), Refusal> {
        Ok(self.registry.create(tag, &parse_settings(settings), Asker::Admin).await?)
    }

    async fn alter(&self, tag: &str, settings: &str) -> Result<(), Refusal> {
        Ok(self.registry.alter(tag, &parse_settings(settings), Asker::Admin).await?)
    }

    async fn advance(&self, tag: &str, id: u64) -> Result<(), Refusal> {
        self.perform(tag, Operation::Advance(id, Asker::Admin)).await.map(drop)
    }

    async fn set(&self, tag: &str, value: u64) -> Result<(), Refusal> {
        self.perform(tag, Operation::Set(value)).await.map(drop)
    }

    async fn set_if_new(&self, tag: &str, value: u64) -> Result<bool, Refusal> {
        Ok(self.perform(tag, Operation::SetIfNew(value)).await?.is_none())
    }

    /// Returns what `GET` would have before.
    async fn perform(&self, tag: &str, operation: Operation) -> Result<Option<i64>, Refusal> {
        Ok(self.registry.perform(tag, operation).await?.last)
    }

    /// By the shortcut if it can, as a session does.
    async fn draw(&self, tag: &str, request: DrawRequest) -> Result<Vec<u64>, Refusal> {
        if let DrawRequest::UpTo(most) = request
            && let Some(ids) =
                self.registry.tags().get(tag.as_bytes()).and_then(|tag| tag.try_count(most))
        {
            return Ok(ids.collect());
        }
        let source = self.registry.open_or_create(tag).await?;
        Ok(self.registry.begin(source, Operation::Draw(request)).await?.ids.collect())
    }

    /// A conditional draw. `None` is a conflict.
    async fn draw_from(
        &self,
        tag: &str,
        first: u64,
        count: u64,
    ) -> Result<Option<Vec<u64>>, Refusal> {
        match self.draw(tag, DrawRequest::From { first, count }).await {
            Err(refusal) if refusal.message.contains("moved since it was read") => Ok(None),
            drawn => drawn.map(Some),
        }
    }

    async fn id(&self, tag: &str) -> u64 {
        self.draw(tag, DrawRequest::UpTo(1)).await.unwrap()[0]
    }

    /// The code of the error that a draw gets.
    async fn refusal(&self, tag: &str) -> Code {
        self.draw(tag, DrawRequest::UpTo(1)).await.unwrap_err().code
    }

    /// Draws until the reserve is gone.
    async fn drain(&self, tag: &str) -> Refusal {
        for _ in 0..1_000_000 {
            if let Err(refusal) = self.draw(tag, DrawRequest::UpTo(1000)).await {
                return refusal;
            }
        }
        panic!("it never ran out");
    }

    /// `TAG SKIP`.
    async fn skip(&self, tags: &str, ids: u64) -> Result<SkippedTags, Refusal> {
        let skipped = self.registry.skip(&pattern(tags), ids, false).await?;
        Ok(SkippedTags { moved: skipped.moved, in_doubt: skipped.in_doubt })
    }

    /// The text of the error that a draw gets.
    async fn why_not(&self, name: &str) -> String {
        self.draw(name, DrawRequest::UpTo(1)).await.unwrap_err().to_string()
    }

    fn report(&self, tag: &str) -> TagReport {
        self.registry.report(&self.registry.tags().get(tag.as_bytes()).unwrap())
    }

    /// Whether it has the store's latest count of enrolments.
    fn has_seen_all_who_use(&self, store: &Memory) -> bool {
        let stored = header_of(store);
        let mut known = self.registry.catalog().routes.stores().filter_map(Store::header);
        known.any(|known| known.id == stored.id && known.enrolments == stored.enrolments)
    }

    pub fn set_fate(&self, store: usize, fate: Fate) {
        self.links[store].decide(move || fate);
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // Whatever outlives the node must reach no store.
        for store in 0..self.links.len() {
            self.set_fate(store, Fate::Hangs);
        }
    }
}

/// Reads settings as `TAG CREATE` takes them, such as `step 1 max 99`.
fn parse_settings(text: &str) -> GivenSettings {
    let mut given = GivenSettings::default();
    let words: Vec<_> = text.split_whitespace().collect();
    for pair in words.chunks(2) {
        given.set(pair[0], pair[1]).unwrap();
    }
    given
}

/// A shared store that names its primary, so that a failover shows.
fn replicated(failover_skip: Option<u64>) -> Setup {
    let setup = Setup { failover_skip, ..Setup::shared() };
    setup.memory().data.lock().head.server = Some("first".into());
    setup
}

/// Makes a replica that holds `data` the primary, under the name `server`.
fn promote(setup: &Setup, mut data: Data, server: &str) {
    data.head.server = Some(server.into());
    setup.put_back(data);
}

/// Long enough for every node to read of the others' enrolments. Until it has, its next write fails
/// at the fence, which would keep it out of a race that a test has set up.
async fn see_each_other() {
    pass_ms(1100).await;
}

/// Long enough for every node to notice a failover, and for the roll call to end if all can answer.
async fn pass_roll_call() {
    pass_ms(5000).await;
}

/// Opens the first store as a tool does, and joins its roster, so that the next write passes the fence.
async fn enrolled(setup: &Setup) -> Store {
    let store = setup.store(0);
    store.probe().await.unwrap();
    store.roster().keep_up().await.unwrap();
    store
}

/// `nextid repair --skip`.
async fn skip_ahead(store: Store, ids: u64) -> anyhow::Result<Effects> {
    skip_tags(store, "*", ids).await
}

/// The same with `--tags`.
async fn skip_tags(store: Store, tags: &str, ids: u64) -> anyhow::Result<Effects> {
    maintenance::skip_ahead(store, AskedSkip { tags: pattern(tags), ids }).await
}

/// `nextid repair --lost`.
async fn release_claims(store: Store, lost: &str) -> anyhow::Result<usize> {
    Ok(maintenance::release_claims(store, lost, false).await?.0)
}

fn header_of(memory: &Memory) -> Header {
    Header::parse(memory.data.lock().head.header.as_ref().unwrap()).unwrap()
}

fn pattern(text: &str) -> Pattern {
    text.to_owned().try_into().unwrap()
}

/// The value that a halted tag's error asks `TAG ADVANCE` for, or 0 if it names none.
fn least_to_advance(refusal: &Refusal) -> u64 {
    assert!(refusal.message.contains("halted"), "{refusal}");
    refusal.message.rsplit_once("at least to ").map_or(0, |(_, least)| least.parse().unwrap())
}

fn stripe(text: &str) -> Stripe {
    text.to_owned().try_into().unwrap()
}

async fn pass_ms(ms: u64) {
    tokio::time::sleep(Duration::from_millis(ms)).await;
}
