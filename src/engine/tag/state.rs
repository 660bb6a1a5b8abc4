//! A tag's definition, made ready for this node to use.

use std::sync::Arc;

use crate::engine::definition::{
    DecodedId, Definition, Keys, KindSettings, TagKind, TagSettings, WorkerPin,
};
use crate::engine::error::Error;
use crate::engine::token::TokenCodec;

/// A tag's definition with its parsed settings and its token cipher. It never changes; the tag gets
/// a new one.
#[derive(Clone)]
pub struct TagState {
    pub definition: Definition,
    pub settings: TagSettings,
    codec: Option<Result<Arc<TokenCodec>, Error>>,
    /// The tag's declared settings have not reached the store yet.
    pub(in crate::engine) unwritten: bool,
    /// What another store holds that keeps this node from serving the tag.
    pub(in crate::engine) obstacle: Option<Box<Error>>,
}

impl TagState {
    /// Makes the state on a node with this pin and these keys. A missing key fails only the tokens.
    pub(in crate::engine) fn new(
        tag: &str,
        definition: Definition,
        shared: bool,
        node: WorkerPin,
        keys: &Keys,
    ) -> Result<Self, Error> {
        let mut settings = definition.resolve(shared)?;
        if let KindSettings::Snowflake(snowflake) = &mut settings.of_kind {
            snowflake.workers = snowflake.workers.on_node(node, &snowflake.layout);
        }
        let codec = settings.token.as_ref().map(|token| {
            // `KeyMissing`, and not `UnknownKey`: draws get this error, and they gave no bad
            // setting.
            let key = definition.key(keys).map_err(|error| match error {
                Error::UnknownKey { key } => Error::KeyMissing { key },
                other => other,
            })?;
            let codec =
                TokenCodec::new(token.method, token.alphabet, definition.ff1_width, key, tag);
            Ok(codec.expect("resolving has checked that the method has its key").into())
        });
        Ok(Self { definition, settings, codec, unwritten: false, obstacle: None })
    }

    /// Says why the tag may not issue IDs on this node, if there is a reason.
    #[inline]
    pub fn check_open(&self) -> Result<(), Error> {
        if self.unwritten {
            Err(Error::NotWrittenYet)
        } else if self.definition.dropped {
            Err(Error::Dropped)
        } else {
            self.obstacle.as_deref().map_or(Ok(()), |error| Err(error.clone()))
        }
    }

    /// One above the `max` of a *plain counter*, and 0 for any other tag. A plain counter is a
    /// segment tag that may issue, and whose IDs every client gets as integers.
    pub(in crate::engine) fn plain_limit(&self) -> u64 {
        let settings = &self.settings;
        let plain = settings.kind() == TagKind::Segment
            && self.check_open().is_ok()
            && !settings.as_string
            && settings.allows_incr();
        if plain { settings.max_id() + 1 } else { 0 }
    }

    /// The token of an ID.
    pub fn to_token(&self, id: u64) -> Result<Vec<u8>, Error> {
        let (codec, max) = (self.codec()?, self.settings.max_id());
        if id > max { Err(Error::NotItsId { max }) } else { Ok(codec.encode(id).to_vec()) }
    }

    /// The ID of a token.
    pub fn id_of_token(&self, token: &[u8]) -> Result<u64, Error> {
        self.codec()?.decode(token, self.settings.max_id())
    }

    /// A snowflake ID's time in Unix milliseconds, and its other fields by name.
    pub fn decode(&self, id: u64) -> Result<DecodedId, Error> {
        let layout = self.settings.layout().ok_or(Error::NoFields)?;
        layout.decode(id).ok_or(Error::NotItsId { max: layout.max_id() })
    }

    /// What turns this tag's IDs into tokens.
    pub fn codec(&self) -> Result<&Arc<TokenCodec>, Error> {
        self.codec.as_ref().ok_or(Error::NoTokens)?.as_ref().map_err(Error::clone)
    }
}
