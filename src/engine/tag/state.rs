//! A tag's definition, made ready for this node to use.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::store_set::StoreSet;
use super::tokens::Tokens;
use crate::engine::definition::{
    CounterRules, DecodedId, Definition, GivenSettings, KindSettings, Rotations, TagSettings,
    TextFormat, TokenKeys, WorkerPin,
};
use crate::engine::error::Error;
use crate::engine::token::TokenCodec;

/// A tag's definition with its parsed settings and its token cipher. It never changes; the tag gets a
/// new state.
///
/// Where tags are many, most differ only in their floors, which a `SET` or a skip has raised. So they
/// share all the rest.
pub struct TagState {
    floor: u64,
    common: Arc<CommonState>,
}

/// All of a [`TagState`] but its floor.
#[derive(Clone)]
pub struct CommonState {
    /// Its floor is 0.
    definition: Definition,
    pub settings: TagSettings,
    pub(in crate::engine) route: StoreSet,
    tokens: Option<Result<Tokens, Error>>,
    /// No rotation that this state lacks has its boundary below this ID. `None` if there can be no
    /// such rotation: the tag's key can't be replaced, or no other node can do that.
    keys_final_below: Option<Arc<AtomicU64>>,
    /// The tag's declared settings have not reached the store yet.
    pub(in crate::engine) unwritten: bool,
    /// The tag was purged. Its name is free, or another tag's.
    pub(in crate::engine) is_purged: bool,
    /// What another store holds that keeps this node from serving the tag.
    pub(in crate::engine) obstacle: Option<Box<Error>>,
}

/// The parts of a serial number: an ID of a tag with a period or a format.
pub struct Serial {
    /// The digits of its day, month or year, such as 20261226. `None` without a period.
    pub date: Option<u64>,
    pub sequence: u64,
    /// `None` where [`TagState::format`] is.
    pub text: Option<String>,
}

/// A token or its ID, by the keys that one state knows of.
pub struct TokenAnswer<T> {
    pub result: Result<T, Error>,
    /// Whether it holds even if another node has replaced the key since. That is so only below a mark
    /// that this node has seen. Above it, the caller must read the store.
    pub is_final: bool,
}

impl Deref for TagState {
    type Target = CommonState;

    #[inline]
    fn deref(&self) -> &CommonState {
        &self.common
    }
}

impl TagState {
    /// Makes the state on a node with this pin and these keys. A missing key fails only the tokens.
    pub(in crate::engine) fn new(
        tag: &str,
        mut definition: Definition,
        route: StoreSet,
        shared: bool,
        node: WorkerPin,
        keys: &TokenKeys,
    ) -> Result<Self, Error> {
        let mut settings = definition.resolve(shared)?;
        if let KindSettings::Snowflake(snowflake) = &mut settings.of_kind {
            snowflake.workers = snowflake.workers.on_node(node, &snowflake.layout);
        }
        let tokens =
            settings.token.is_some().then(|| Tokens::new(tag, &definition, &settings, keys));
        let keys_final_below = (shared && settings.can_rotate()).then(Arc::default);
        let floor = std::mem::take(&mut definition.floor);
        let common = CommonState {
            definition,
            settings,
            route,
            tokens,
            keys_final_below,
            unwritten: false,
            is_purged: false,
            obstacle: None,
        };
        Ok(Self { floor, common: common.into() })
    }

    /// A copy that `change` has changed.
    pub(in crate::engine) fn changed(&self, change: impl FnOnce(&mut CommonState)) -> Self {
        let mut common = CommonState::clone(&self.common);
        change(&mut common);
        Self { floor: self.floor, common: common.into() }
    }

    /// A state for another tag that shares this one's memory, if their definitions allow that. The other's is
    /// given as its `floor`, and the `rest` with a floor of 0.
    pub(in crate::engine) fn share(
        self: &Arc<Self>,
        floor: u64,
        rest: &Definition,
    ) -> Option<Arc<Self>> {
        if self.common.definition != *rest {
            None
        } else if floor == self.floor {
            Some(self.clone())
        } else if self.settings.snowflake().is_some() {
            // Its settings depend on its floor.
            None
        } else {
            Some(Self { floor, common: self.common.clone() }.into())
        }
    }

    /// A copy of the whole definition.
    pub fn definition(&self) -> Definition {
        Definition { floor: self.floor, ..self.common.definition.clone() }
    }

    /// The lowest ID that may still be issued.
    pub fn floor(&self) -> u64 {
        self.floor
    }

    pub fn given_settings(&self) -> &GivenSettings {
        &self.definition.settings
    }

    /// How the key for tokens was replaced.
    pub fn rotations(&self) -> &Rotations {
        &self.definition.rotations
    }

    pub fn is_dropped(&self) -> bool {
        self.definition.dropped
    }

    pub fn is_blank(&self) -> bool {
        self.definition.blank
    }

    pub fn is_unused(&self) -> bool {
        self.definition.unused
    }

    /// Says why the tag may not issue IDs on this node, if there is a reason.
    #[inline]
    pub fn check_open(&self) -> Result<(), Error> {
        if self.is_purged {
            Err(Error::Rerouted)
        } else if self.unwritten {
            Err(Error::NotWrittenYet)
        } else if self.definition.dropped {
            Err(Error::Dropped)
        } else {
            self.obstacle.as_deref().map_or(Ok(()), |error| Err(error.clone()))
        }
    }

    /// Like [`TagState::check_open`], and it also refuses a tag that keeps no reserve.
    #[inline]
    pub fn check_reserves(&self) -> Result<(), Error> {
        self.check_open()?;
        match &self.settings {
            TagSettings { is_strict: false, .. } => Ok(()),
            TagSettings { is_family: true, .. } => Err(Error::IsFamily),
            _ => Err(Error::IsStrict),
        }
    }

    /// What decides the IDs of a strict tag or a member.
    pub(in crate::engine) fn counter_rules(&self) -> CounterRules<'_> {
        CounterRules { floor: self.floor, ..self.definition.counter_rules(&self.settings) }
    }

    /// Whether it is a segment tag or a family whose IDs every client gets as integers.
    pub(in crate::engine) fn has_plain_ids(&self) -> bool {
        let settings = &self.settings;
        settings.snowflake().is_none()
            && settings.format.is_none()
            && !settings.as_string
            && settings.allows_incr()
    }

    /// One above the `max` of a *plain counter*, and 0 for any other tag. A plain counter is a loose
    /// segment tag that may issue, and whose IDs every client gets as integers.
    pub(in crate::engine) fn plain_limit(&self) -> u64 {
        let plain = self.has_plain_ids() && self.check_reserves().is_ok();
        if plain { self.settings.max_id() + 1 } else { 0 }
    }

    /// The token of an ID of the tag or the member called `name`.
    pub fn to_token(&self, name: &str, id: u64) -> TokenAnswer<String> {
        let max = self.settings.max_id();
        let result = self.codec(name).and_then(|codec| {
            if id > max { Err(Error::NotItsId { max }) } else { Ok(codec.encode_to_string(id)) }
        });
        TokenAnswer { is_final: result.is_err() || self.is_key_final(id), result }
    }

    /// The ID of a token of the tag or the member called `name`.
    pub fn id_of_token(&self, name: &str, token: &[u8]) -> TokenAnswer<u64> {
        let result = self.codec(name).and_then(|codec| codec.decode(token, self.settings.max_id()));
        let is_final = match &result {
            Ok(id) => self.is_key_final(*id),
            Err(Error::NotAToken) => self.keys_final_below.is_none(),
            Err(_) => true,
        };
        TokenAnswer { result, is_final }
    }

    /// Records that a mark had reached the ID `end` while no rotation was pending, and that this state
    /// is no older than that reading. Any later boundary lies above every mark.
    pub(in crate::engine) fn note_reserved_below(&self, end: u64) {
        if let Some(below) = &self.keys_final_below {
            below.fetch_max(end, Relaxed);
        }
    }

    /// A snowflake ID's time in Unix milliseconds, and its other fields by name.
    pub fn decode(&self, id: u64) -> Result<DecodedId, Error> {
        let layout = self.settings.layout().ok_or(Error::NoFields)?;
        layout.decode(id).ok_or(Error::NotItsId { max: layout.max_id() })
    }

    /// The format of the tag, or of the member whose name has this `suffix` behind its family's. `None`
    /// without a format, and for a family itself if its format names the member.
    #[inline]
    pub fn format(&self, suffix: Option<&str>) -> Option<Arc<TextFormat>> {
        self.settings.format.as_ref()?.for_member(suffix)
    }

    /// The ID that [`TagState::format`] writes as this text. `None` without a format.
    pub fn id_of_text(&self, suffix: Option<&str>, text: &[u8]) -> Option<Result<u64, Error>> {
        let given = self.settings.format.as_ref()?;
        let Some(format) = given.for_member(suffix) else { return Some(Err(Error::IsFamily)) };
        let calendar = self.settings.calendar.as_deref();
        let id = format.read(text).and_then(|id| match calendar {
            Some(calendar) if !calendar.has_date(id) => {
                Err(format!("{} is no date that its IDs can have", calendar.split(id).0))
            }
            _ => Ok(id),
        });
        Some(id.map_err(|cause| Error::NotItsText { format: given.text.to_string(), cause }))
    }

    /// The parts of an ID of a tag with a period or a format, or of its member with this `suffix`.
    pub fn serial(&self, suffix: Option<&str>, id: u64) -> Result<Serial, Error> {
        let TagSettings { calendar, format, .. } = &self.settings;
        let (date, sequence) = match calendar {
            None if format.is_none() => return Err(Error::NoFields),
            Some(calendar) if !calendar.has_date(id) => return Err(Error::NotASerial),
            Some(calendar) => {
                let (date, sequence) = calendar.split(id);
                (Some(date), sequence)
            }
            None => (None, id),
        };
        Ok(Serial { date, sequence, text: self.format(suffix).map(|format| format.write(id)) })
    }

    /// What turns the IDs of the tag or the member called `name` into tokens. For drawn IDs, take
    /// the state after the draw: an earlier one may lack their key.
    pub fn codec(&self, name: &str) -> Result<Arc<TokenCodec>, Error> {
        match &self.tokens {
            None => Err(Error::NoTokens),
            Some(Err(error)) => Err(error.clone()),
            Some(Ok(tokens)) => Ok(tokens.codec(name, &self.definition, &self.settings)),
        }
    }

    fn is_key_final(&self, id: u64) -> bool {
        self.keys_final_below.as_ref().is_none_or(|below| id < below.load(Relaxed))
    }
}
