//! Opening an engine on a store, and finding, creating and changing its tags.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::background::Background;
use super::error::Error;
use super::options::TagOptions;
use super::tag::Tag;
use crate::common::pattern::Pattern;
use crate::common::secret::Secret;
use crate::engine::{
    self, Asker, Boundary, DEFAULT_STORE, DeclaredTags, EngineSettings, ErrorKind, Location,
    MAX_ID, Operation, Registry, Skipped, StoreSettings, TokenKey, WorkerPin, check_name,
};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// A store that is open, and the tags in it. Clones share one engine; open one for each store.
///
/// # Closing and dropping
///
/// An engine holds IDs in reserve. [`close`](Engine::close) gives them back, so that the next start
/// goes on without a gap, unless another node has reserved above them.
///
/// Dropping the last clone without `close` is as safe as a crash: the reserve becomes a gap, and no
/// ID is repeated. The drop blocks for the moment that it takes to let go of the store: at most
/// 5 s, after any `close` that is under way.
///
/// **A [`Tag`] doesn't keep its engine alive**: after either, it fails with
/// [`ErrorKind::Closed`].
#[derive(Clone)]
pub struct Engine(Arc<Background>);

/// The options of an engine and its store. [`Engine::builder`] makes one.
///
/// Each option means what the server's setting of the same name does. Mistakes are reported by
/// [`open`](Builder::open).
///
/// ```no_run
/// # async fn example(password: &str) -> Result<(), nextid::Error> {
/// let engine = nextid::Engine::builder("postgres://app@db.example.com/ids?sslmode=verify-full")
///     .password(password)
///     .store_id("5f2c0e1d9a7b3c44")
///     .auto_create("order:*")
///     .open()
///     .await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    store: Secret,
    password: Option<Secret>,
    store_id: Option<String>,
    create: bool,
    stripe: Option<(u32, u32)>,
    timeout: Duration,
    failover_skip: Option<u64>,
    trust_failover: bool,
    cache: u64,
    auto_create: Option<Vec<String>>,
    /// The name is hidden too, since with the arguments swapped it would be the key.
    keys: Vec<(Secret, Secret)>,
    node: WorkerPin,
    max_tags: u64,
    max_members: u64,
}

impl Engine {
    /// Opens a store with the default options, and creates it if it is empty.
    ///
    /// `store` is a directory, which only one process can have open, or a `postgres://`, `mysql://`,
    /// `jdbc:` or `etcd://` URL. Prefer an absolute path: in another working directory, a relative
    /// one names a new store, whose tags start again at 1.
    ///
    /// It fails with [`ErrorKind::Unavailable`] if the store can't be reached, and with
    /// [`ErrorKind::Unsafe`] if it is damaged, retired, locked or not the expected one. A later
    /// outage is ridden out on the IDs in reserve.
    pub async fn open(store: &str) -> Result<Self, Error> {
        Self::builder(store).open().await
    }

    /// Begins to open a store, as [`Engine::open`] does, with options.
    pub fn builder(store: &str) -> Builder {
        Builder {
            store: Secret::new(store),
            password: None,
            store_id: None,
            create: true,
            stripe: None,
            timeout: engine::DEFAULT_TIMEOUT,
            failover_skip: None,
            trust_failover: false,
            cache: engine::DEFAULT_CACHE as u64,
            auto_create: None,
            keys: Vec::new(),
            node: WorkerPin::default(),
            max_tags: engine::DEFAULT_MAX_TAGS,
            max_members: engine::DEFAULT_MAX_MEMBERS,
        }
    }

    /// Finds a tag, or a member of a [family](TagOptions::family). Keep a tag, rather than calling this
    /// for each ID. A member is cheap to find, and need not have been used.
    ///
    /// In a directory, a new name becomes a counter that starts at 1. In a database it gives
    /// [`ErrorKind::NotFound`] unless [`Builder::auto_create`] allows it, so that a mistyped name
    /// can't start a second sequence. If it must ask the store, it waits at most a second.
    pub async fn tag(&self, name: &str) -> Result<Tag, Error> {
        let tag = self.on_tag(name, |registry, name| async move {
            let source = registry.open_or_create(&name).await?;
            source.check_open()?;
            Ok(source)
        });
        Ok(Tag::new(tag.await?, self.0.handle.clone()))
    }

    /// Creates a tag and returns it. If it exists with these very settings, it is only returned, so
    /// every instance of an application can call this as it starts. Other settings are an error,
    /// so after an [`alter`](Engine::alter), pass the new ones. A dropped tag is made again, above its
    /// old IDs.
    ///
    /// A store that has failed over or was repaired may have forgotten the tag. A new tag then starts
    /// above the store's skips, or is refused with [`ErrorKind::NotFound`] until an operator has
    /// [recovered](Engine::recover) it.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), nextid::Error> {
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let engine = nextid::Engine::open(directory.path().to_str().unwrap()).await?;
    /// let invoice = engine.create("invoice", nextid::TagOptions::new().start(1000)).await?;
    /// assert_eq!(invoice.next().await?, 1000);
    /// # engine.close().await
    /// # }
    /// ```
    pub async fn create(&self, name: &str, options: TagOptions) -> Result<Tag, Error> {
        let tag = self.on_tag(name, |registry, name| async move {
            registry.create(&name, &options.given()?, Asker::Program).await?;
            registry.open(&name).await
        });
        Ok(Tag::new(tag.await?, self.0.handle.clone()))
    }

    /// Creates a tag that [`create`](Engine::create) refuses because the store may have forgotten it.
    ///
    /// The `start` in `options` is taken as your word that the tag never issued an ID that high. So
    /// call this by hand, and never as an application starts: after the next loss, the same `start`
    /// would repeat IDs. From then on, use [`tag`](Engine::tag), or `create` with the same options.
    pub async fn recover(&self, name: &str, options: TagOptions) -> Result<(), Error> {
        self.on_tag(name, |registry, name| async move {
            registry.create(&name, &options.given()?, Asker::Admin).await
        })
        .await
    }

    /// Changes those of a tag's settings that `changes` gives, for every node on the store. Its kind,
    /// layout, epoch, tick and period can't change, and neither can its format or its tokens once it
    /// has any.
    ///
    /// A store that has failed over or was repaired may have lost this very change. So a tag whose
    /// `start`, `max` or `failover_skip` rises goes on above the store's skips.
    pub async fn alter(&self, name: &str, changes: TagOptions) -> Result<(), Error> {
        self.on_tag(name, |registry, name| async move {
            registry.alter(&name, &changes.given()?, Asker::Program).await
        })
        .await
    }

    /// Makes the tag's later IDs higher than `id`: here at once, and on the store's other nodes within
    /// five seconds. It never lowers a tag, and ends no halt or doubt. It also takes a member, or a family, all
    /// of whose members it raises.
    ///
    /// The store's skips don't cover an advance that it loses. So to put a tag at a fixed place
    /// whenever an application starts, give it a [`start`](TagOptions::start) instead.
    pub async fn advance(&self, name: &str, id: u64) -> Result<(), Error> {
        self.on_tag(name, move |registry, name| async move {
            registry.perform(&name, Operation::Advance(id, Asker::Program)).await.map(drop)
        })
        .await
    }

    /// Lets a tag that is halted or in doubt issue again, above `id`. A tag halts when its store has lost
    /// track of what it issued.
    ///
    /// `id` is taken as your word that no node has issued or holds a higher one. So call this by hand,
    /// and never as an application starts: after the next halt, the same `id` would repeat IDs.
    pub async fn resume(&self, name: &str, id: u64) -> Result<(), Error> {
        self.on_tag(name, move |registry, name| async move {
            registry.perform(&name, Operation::Advance(id, Asker::Admin)).await.map(drop)
        })
        .await
    }

    /// Lets the tags in doubt that match `pattern` go on, moved forward by `ids`. A tag is in doubt when its
    /// store may have forgotten IDs, as a restored backup has. It fails if nothing that matches is in doubt.
    ///
    /// Give the narrow patterns first, and `*` last. That one is for all the rest, and for the names that
    /// the store has forgotten. A tag that the skip would use up stays in doubt.
    ///
    /// `ids` is taken as your word that no tag has lost more. So call this by hand, and never as an
    /// application starts.
    pub async fn skip(&self, pattern: &str, ids: u64) -> Result<Skipped, Error> {
        let tags = Pattern::try_from(pattern.to_owned())
            .map_err(|cause| Error::new(ErrorKind::Invalid, cause))?;
        let skip =
            move |registry: Arc<Registry>| async move { registry.skip(&tags, ids, false).await };
        self.0.handle.run(skip).await?.map_err(|error| Error::about(pattern, error))
    }

    /// Gives the tag's later IDs their tokens from another key, as when its key has leaked. Earlier IDs
    /// keep their tokens. `key` is a name that was given to [`Builder::token_key`], and every engine and
    /// server on the store needs that key as well as the old ones.
    ///
    /// It works for [`Aes`](crate::TokenMethod::Aes) and [`Hash`](crate::TokenMethod::Hash) tokens.
    /// Call it once, by hand, and then back the store up: an older backup can't read the new tokens.
    pub async fn rotate_key(&self, name: &str, key: &str) -> Result<(), Error> {
        let key = key.to_owned();
        self.on_tag(name, |registry, name| async move {
            registry.rotate(&name, &key, Boundary::Next).await
        })
        .await
    }

    /// Stops all tags, gives back the IDs that they hold, and lets go of the store.
    ///
    /// If the store doesn't take the IDs back within 10 s, they become a gap, and the result is
    /// [`ErrorKind::Unavailable`]. A disk that hangs adds 5 s. The engine is closed either way, for all
    /// its clones, and another call gives the same result.
    pub async fn close(&self) -> Result<(), Error> {
        self.0.close().await
    }

    /// Checks the name, and runs `work` on the engine's thread.
    async fn on_tag<T: Send + 'static, F: Future<Output = Result<T, engine::Error>> + Send>(
        &self,
        name: &str,
        work: impl FnOnce(Arc<Registry>, String) -> F + Send + 'static,
    ) -> Result<T, Error> {
        let about = |error| Error::about(name, error);
        let name = check_name(name.as_bytes()).map_err(about)?.to_owned();
        self.0.handle.run(|registry| work(registry, name)).await?.map_err(about)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").finish_non_exhaustive()
    }
}

impl Builder {
    /// The database's password, in the place of any in the URL.
    pub fn password(self, password: &str) -> Self {
        Self { password: Some(Secret::new(password)), ..self }
    }

    /// Refuses any store but the one with this id, which `nextid init` prints. A wrong URL or an
    /// unmounted disk then can't start the tags again.
    pub fn store_id(self, id: &str) -> Self {
        Self { store_id: Some(id.to_ascii_lowercase()), ..self }
    }

    /// Whether an empty store may be created. By default it may.
    pub fn create(self, create: bool) -> Self {
        Self { create, ..self }
    }

    /// Gives a new store only every `count`th block of each tag's IDs, from block `index` on, so that
    /// independent stores can serve one tag. An existing store with another stripe is refused.
    ///
    /// An engine can't see the other stripes. It is up to you to give each store another `index` and
    /// each tag the same fixed settings, and to make each change in all of them. A new stripe starts at
    /// its first block, so if the tags have issued IDs before, make it with `nextid migrate --stripe`.
    pub fn stripe(self, index: u32, count: u32) -> Self {
        Self { stripe: Some((index, count)), ..self }
    }

    /// How long one call to the store may take, from 1 ms to a day. The default is 3 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Moves the tags forward by this many IDs when the database has a new primary, so that they go
    /// on even if a process has ended with the old one. By default the store keeps the value that it
    /// has recorded.
    ///
    /// It leaves out a counter for which that is over a twentieth of what is left. Give such a tag
    /// a [`TagOptions::failover_skip`] of its own.
    pub fn failover_skip(self, ids: u64) -> Self {
        Self { failover_skip: Some(ids), ..self }
    }

    /// Says that the database's replication is synchronous. After a promotion, tags then don't wait
    /// for processes that have ended, unless a running one has lost a commit.
    pub fn trust_failover(self, trust_failover: bool) -> Self {
        Self { trust_failover, ..self }
    }

    /// The most memory for the marks of members and strict tags, in bytes. The default is 512 MiB, and the
    /// least is 1 MiB. It applies only to a store in a directory.
    pub fn cache(self, bytes: u64) -> Self {
        Self { cache: bytes, ..self }
    }

    /// Lets [`Engine::tag`] create the tags that match a pattern, such as `order:*`. Each call adds
    /// one, and no other name is created then; the empty pattern matches none. By default, all are
    /// created in a directory, and none in a database.
    pub fn auto_create(mut self, pattern: &str) -> Self {
        self.auto_create.get_or_insert_default().push(pattern.into());
        self
    }

    /// Adds a key for tokens, as 64 hex digits. Tags refer to it by `name`, in
    /// [`TagOptions::token_key`]. The store never sees it, so every node needs the same one.
    pub fn token_key(mut self, name: &str, hex_digits: &str) -> Self {
        self.keys.push((Secret::new(name), Secret::new(hex_digits)));
        self
    }

    /// Has snowflake tags take only the worker numbers of this datacenter.
    pub fn datacenter(self, datacenter: u32) -> Self {
        Self { node: WorkerPin { datacenter: Some(datacenter), ..self.node }, ..self }
    }

    /// Has snowflake tags take only this worker number. By default the store gives out a free one.
    pub fn worker(self, worker: u32) -> Self {
        Self { node: WorkerPin { worker: Some(worker), ..self.node }, ..self }
    }

    /// Creates no tag once the store has this many. The default is a million.
    pub fn max_tags(self, max_tags: u64) -> Self {
        Self { max_tags, ..self }
    }

    /// Makes no member of a family once the store has about this many. The default is a hundred million.
    pub fn max_members(self, max_members: u64) -> Self {
        Self { max_members, ..self }
    }

    /// Opens the store, as [`Engine::open`] describes. A wrong option gives [`ErrorKind::Invalid`].
    pub async fn open(self) -> Result<Engine, Error> {
        let invalid = |cause| Error::new(ErrorKind::Invalid, cause);
        let store = self.store_settings().map_err(invalid)?;
        let settings = self.engine_settings().map_err(invalid)?;
        for warning in store.location.warnings() {
            tracing::warn!("{warning}");
        }
        Ok(Engine(Background::start(store, settings).await?.into()))
    }

    fn store_settings(&self) -> Result<StoreSettings, String> {
        let mut location = Location::parse(self.store.expose(), Path::new(""))
            .map_err(|cause| format!("store: {cause}"))?;
        if let Some(password) = self.password.clone() {
            location.set_password(password);
        }
        if !(Duration::from_millis(1)..=LONGEST_TIMEOUT).contains(&self.timeout) {
            return Err("timeout: expected from 1 ms to a day".into());
        }
        if self.failover_skip > Some(MAX_ID) {
            return Err(format!("failover_skip: expected at most {MAX_ID}"));
        }
        let stripe = self.stripe.map(|(index, count)| format!("{index}/{count}").try_into());
        Ok(StoreSettings {
            origin: "the application",
            id: self.store_id.clone(),
            create: self.create,
            stripe: stripe.transpose().map_err(|cause| format!("stripe: {cause}"))?,
            timeout: self.timeout,
            failover_skip: self.failover_skip,
            trust_failover: self.trust_failover,
            cache: engine::check_cache(self.cache).map_err(|cause| format!("a {cause}"))?,
            max_members: self.max_members,
            ..StoreSettings::new(DEFAULT_STORE, location)
        })
    }

    fn engine_settings(&self) -> Result<EngineSettings, String> {
        let mut declared = DeclaredTags::default();
        for (name, digits) in &self.keys {
            let key = TokenKey::parse(digits).map_err(|cause| format!("token_key: {cause}"))?;
            declared.keys.insert(name.expose().into(), key);
        }
        if let Some(texts) = &self.auto_create {
            let patterns: Result<_, _> = texts.iter().cloned().map(Pattern::try_from).collect();
            declared.auto_create = Some(patterns.map_err(|cause| format!("auto_create: {cause}"))?);
        }
        Ok(EngineSettings {
            declared,
            node: self.node,
            max_tags: self.max_tags,
            stops_old_nodes: false,
        })
    }
}
