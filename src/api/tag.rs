//! Drawing a tag's IDs, reading them, and turning them into tokens.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::background::ThreadHandle;
use super::error::Error;
use crate::engine::{
    self, Done, DrawRequest, ErrorKind, Operation, Registry, Source, TagState, TokenAnswer,
    draw_without_waiting, just_after,
};

/// The most IDs in one batch. It keeps a wrong count from using a tag up.
const MAX_BATCH: usize = 1_000_000;

const MEMBERS_AT_ONCE: usize = 1000;

/// A named source of unique IDs: a tag, or a member of a family. It is cheap to clone, and any
/// number of threads can share it.
///
/// IDs lie between 0 and `i64::MAX`, so they fit a signed column. Within one engine they rise,
/// except across a clock step under [`OnRollback::SpareWorker`](crate::OnRollback::SpareWorker). They
/// have gaps, and several engines or servers give no common order, unless the tag is
/// [strict](crate::Order::Strict).
#[derive(Clone)]
pub struct Tag {
    source: Source,
    handle: Arc<ThreadHandle>,
}

/// The IDs of one batch, in rising order. However many they are, they take only a few words.
#[derive(Debug)]
#[must_use = "the IDs are used up whether or not they are read"]
pub struct Ids(engine::Ids);

/// The fields of a snowflake ID. One that its layout lacks is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SnowflakeParts {
    /// When the ID's tick began. Under load, or after a clock step, it can be ahead of the true time.
    pub time: SystemTime,
    /// The datacenter of the node that issued it.
    pub datacenter: u32,
    /// The worker within that datacenter.
    pub worker: u32,
    /// What tells the ID from the worker's others in the same tick.
    pub sequence: u64,
}

/// The parts of an ID of a tag with a period or a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SerialParts {
    /// The digits of its day, month or year: 20261226, 202612 or 2026. `None` without a period.
    pub date: Option<u64>,
    /// Its number within that period.
    pub sequence: u64,
}

impl Tag {
    /// Wraps one of the engine's tags or members.
    pub(super) fn new(source: Source, handle: Arc<ThreadHandle>) -> Self {
        Self { source, handle }
    }

    /// The name that the tag was found by.
    pub fn name(&self) -> &str {
        self.source.name()
    }

    /// Draws the next ID.
    ///
    /// Nearly always the ID is in memory, and this takes no lock and is ready at once. Otherwise it
    /// waits up to a second for the store, and then fails with [`ErrorKind::Unavailable`]. A
    /// snowflake tag may also wait for its clock. Dropping the future costs at most a gap.
    ///
    /// A strict tag or a member waits for a commit, which all the draws of that moment share.
    #[inline]
    pub async fn next(&self) -> Result<u64, Error> {
        self.handle.check_running()?;
        match self.source.tag.try_count(1) {
            Some(ids) => Ok(ids.start),
            None => self.draw(DrawRequest::UpTo(1)).await.map(only),
        }
    }

    /// Draws exactly `count` IDs, or none. They need not be consecutive.
    ///
    /// It waits as [`next`](Tag::next) does. More than a million give [`ErrorKind::Limit`], and so
    /// do more than a snowflake tag can issue within its `max_borrow`.
    pub async fn next_batch(&self, count: usize) -> Result<Ids, Error> {
        self.handle.check_running()?;
        match count {
            0 => Ok(Ids(engine::Ids::from_runs(std::iter::empty()))),
            1..=MAX_BATCH => self.draw(DrawRequest::Exactly(count as u64)).await.map(Ids),
            _ => Err(Error::new(
                ErrorKind::Limit,
                format_args!("a batch has at most {MAX_BATCH} IDs; ask for fewer"),
            )),
        }
    }

    /// Draws the next ID if one is in memory. It never waits, and needs no executor.
    ///
    /// `None` means that [`next`](Tag::next) would have to wait, as it does for a tag's first ID, and
    /// for a snowflake tag that has been idle for its `reserve_for`. The engine then fetches more in
    /// the background, so a call soon after gets an ID, or the reason why there is none. A caller
    /// that draws rarely should fall back on `next`, or it may get `None` every time.
    ///
    /// A strict tag or a member has no ID in memory, and gives [`ErrorKind::WrongKind`].
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), nextid::Error> {
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let engine = nextid::Engine::open(directory.path().to_str().unwrap()).await?;
    /// let order = engine.tag("order").await?;
    /// assert_eq!(order.next().await?, 1);
    /// assert_eq!(order.try_next()?, Some(2));
    /// # engine.close().await
    /// # }
    /// ```
    #[inline]
    pub fn try_next(&self) -> Result<Option<u64>, Error> {
        self.handle.check_running()?;
        match self.source.tag.try_count(1) {
            Some(ids) => Ok(Some(ids.start)),
            None if self.source.member.is_some() => self.about(Err(engine::Error::IsStrict)),
            None => {
                let drawn = draw_without_waiting(&self.source.tag, DrawRequest::UpTo(1));
                Ok(self.about(drawn)?.map(only))
            }
        }
    }

    /// One below a counter's next ID, without drawing. For a strict tag or a member, that is the last ID
    /// that any node has issued. `None` for a member that was never used, and before an ID of 0.
    pub async fn last(&self) -> Result<Option<u64>, Error> {
        let floor = self.source.tag.state().floor();
        let last = self.perform(Operation::Read).await?.last;
        // A blank tag looks absent only to code that was written for Redis.
        if last.is_none() && self.source.member.is_none() && !self.source.tag.is_dropped() {
            return Ok(floor.checked_sub(1));
        }
        Ok(last.and_then(|last| last.try_into().ok()))
    }

    /// The names of a family's members that follow the name `after`, in order, and at most 1,000 of
    /// them. Begin with `None`, and go on with the last name until there are no more.
    pub async fn members(&self, after: Option<&str>) -> Result<Vec<String>, Error> {
        let family = self.source.tag.clone();
        if self.source.member.is_some() || !family.state().settings.is_family {
            return Err(Error::new(ErrorKind::WrongKind, "only a family has members"));
        }
        let from = just_after(after.unwrap_or(&family.name));
        if !from.starts_with(&*family.name) {
            return Err(Error::new(ErrorKind::Invalid, "after must be the name of a member"));
        }
        let list = move |registry: Arc<Registry>| async move {
            registry.members(&family, &from, MEMBERS_AT_ONCE).await
        };
        self.about(self.handle.run(list).await?)
    }

    /// Writes an ID in the tag's [format](crate::TagOptions::format), or as a plain number if it has none.
    /// For a format with `{member}`, call this on the member: the family itself gives the number.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), nextid::Error> {
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let engine = nextid::Engine::open(directory.path().to_str().unwrap()).await?;
    /// use nextid::{Period, TagOptions};
    ///
    /// let options = TagOptions::new().period(Period::Day).digits(4).format("SO{date}-{seq}");
    /// let order = engine.create("order", options).await?;
    /// assert!(order.format(order.next().await?).ends_with("-0001"));
    /// assert_eq!(order.format(202612260042), "SO20261226-0042");
    /// assert_eq!(order.decode_serial(202612260042)?.date, Some(20261226));
    /// # engine.close().await
    /// # }
    /// ```
    pub fn format(&self, id: u64) -> String {
        let format = self.source.tag.state().format(self.source.suffix());
        format.map_or_else(|| id.to_string(), |format| format.write(id))
    }

    /// Splits an ID of a tag with a period or a format into its date and its sequence.
    pub fn decode_serial(&self, id: u64) -> Result<SerialParts, Error> {
        let serial = self.about(self.source.tag.state().serial(self.source.suffix(), id))?;
        Ok(SerialParts { date: serial.date, sequence: serial.sequence })
    }

    /// Splits one of a snowflake tag's IDs into its fields.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), nextid::Error> {
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let store = directory.path().to_str().unwrap();
    /// use nextid::{Engine, TagOptions};
    ///
    /// let engine = Engine::builder(store).worker(7).open().await?;
    /// let message = engine.create("message", TagOptions::snowflake()).await?;
    /// let id = message.next().await?;
    /// assert_eq!(message.decode(id)?.worker, 7);
    /// # engine.close().await
    /// # }
    /// ```
    pub fn decode(&self, id: u64) -> Result<SnowflakeParts, Error> {
        let (unix_ms, fields) = self.about(self.source.tag.state().decode(id))?;
        let field = |name| fields.iter().find(|field| field.0 == name).map_or(0, |field| field.1);
        Ok(SnowflakeParts {
            time: SystemTime::UNIX_EPOCH + Duration::from_millis(unix_ms),
            // A layout has at most 24 bits for these two.
            datacenter: field("datacenter") as u32,
            worker: field("worker") as u32,
            sequence: field("sequence"),
        })
    }

    /// The ID's token: a form that can be shown to the outside world. It is the same on every node.
    ///
    /// On a shared store, this and [`decode_token`](Tag::decode_token) wait for the store if another
    /// node could have replaced the key for that ID.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), nextid::Error> {
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let (store, key) = (directory.path().to_str().unwrap(), &"5a".repeat(32));
    /// use nextid::{Engine, TagOptions, TokenMethod};
    ///
    /// let engine = Engine::builder(store).token_key("main", key).open().await?;
    /// let options = TagOptions::new().token(TokenMethod::Aes).token_key("main");
    /// let user = engine.create("user", options).await?;
    /// let id = user.next().await?;
    /// let token = user.encode_token(id).await?;
    /// assert_eq!((token.len(), user.decode_token(&token).await?), (22, id));
    /// # engine.close().await
    /// # }
    /// ```
    pub async fn encode_token(&self, id: u64) -> Result<String, Error> {
        self.token(move |state, name| state.to_token(name, id)).await
    }

    /// The ID of a token. Treat [`ErrorKind::BadToken`] as not found.
    ///
    /// Only [`Aes`](crate::TokenMethod::Aes) tells every made-up token from a real one; with other
    /// methods, such text can give an ID. A [`Hash`](crate::TokenMethod::Hash) token never gives
    /// one.
    pub async fn decode_token(&self, token: &str) -> Result<u64, Error> {
        let token = token.to_owned();
        self.token(move |state, name| state.id_of_token(name, token.as_bytes())).await
    }

    /// Makes or reads a token on the caller's thread if it can, and otherwise on the engine's.
    async fn token<T: Send + 'static>(
        &self,
        answer: impl Fn(&TagState, &str) -> TokenAnswer<T> + Send + Sync + 'static,
    ) -> Result<T, Error> {
        if let TokenAnswer { result, is_final: true } =
            answer(&self.source.tag.state(), self.name())
        {
            return self.about(result);
        }
        let source = self.source.clone();
        let ask = move |registry: Arc<Registry>| async move {
            registry.token(&source.tag, |state| answer(state, source.name())).await
        };
        self.about(self.handle.run(ask).await?)
    }

    /// Draws from memory on the caller's thread if it can, and otherwise waits on the engine's.
    async fn draw(&self, request: DrawRequest) -> Result<engine::Ids, Error> {
        if let Ok(ids) = self.source.tag.try_draw(&self.source.tag.state(), request) {
            return Ok(ids);
        }
        Ok(self.perform(Operation::Draw(request)).await?.ids)
    }

    async fn perform(&self, operation: Operation) -> Result<Done, Error> {
        let source = self.source.clone();
        let perform =
            move |registry: Arc<Registry>| async move { registry.begin(source, operation).await };
        self.about(self.handle.run(perform).await?)
    }

    fn about<T>(&self, result: Result<T, engine::Error>) -> Result<T, Error> {
        result.map_err(|error| Error::about(self.name(), error))
    }
}

impl fmt::Debug for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tag").field(&self.name()).finish()
    }
}

impl Iterator for Ids {
    type Item = u64;

    #[inline]
    fn next(&mut self) -> Option<u64> {
        self.0.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.0.remaining() as usize;
        (len, Some(len))
    }
}

impl ExactSizeIterator for Ids {}

impl FusedIterator for Ids {}

fn only(ids: engine::Ids) -> u64 {
    ids.last().expect("a draw gives at least one ID")
}
