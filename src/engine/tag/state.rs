//! A tag's definition, made ready for this node to use.

use std::sync::Arc;

use crate::engine::definition::{
    Definition, Keys, KindSettings, TagKind, TagSettings, WorkerPin, dropped,
};
use crate::engine::refusal::{Code, Refusal};
use crate::engine::token::TokenCodec;

#[derive(Clone)]
pub struct TagState {
    pub definition: Definition,
    pub settings: TagSettings,
    codec: Option<Result<Arc<TokenCodec>, Refusal>>,
    /// The config file's settings for the tag have not reached the store yet.
    pub(super) unsettled: bool,
    /// What another store holds that keeps this node from serving the tag.
    pub(super) obstacle: Option<Box<Refusal>>,
}

impl TagState {
    pub(super) fn new(
        tag: &str,
        definition: Definition,
        shared: bool,
        node: WorkerPin,
        keys: &Keys,
    ) -> Result<Self, Refusal> {
        let mut settings = definition.resolve(shared)?;
        if let KindSettings::Snowflake(snowflake) = &mut settings.of_kind {
            snowflake.workers = snowflake.workers.on_node(node, &snowflake.layout);
        }
        let codec = settings.token.as_ref().map(|token| {
            // This refusal answers draws, and those never get `ERR`.
            let key = definition.key(keys).map_err(|no| Code::Unsafe.because(no.message))?;
            let codec =
                TokenCodec::new(token.method, token.alphabet, definition.ff1_width, key, tag);
            Ok(codec.expect("resolving has checked that the method has its key").into())
        });
        Ok(Self { definition, settings, codec, unsettled: false, obstacle: None })
    }

    #[inline]
    pub fn check_open(&self) -> Result<(), Refusal> {
        if self.unsettled {
            Err(Code::Loading
                .because("its settings from the config file are not in the store yet; try again"))
        } else if self.definition.dropped {
            Err(dropped())
        } else {
            self.obstacle.as_deref().map_or(Ok(()), |refusal| Err(refusal.clone()))
        }
    }

    /// A *plain counter* is an open segment tag that answers both `NEXTID` and `INCR` with integers.
    /// This is one above its `max`, and 0 for any other tag.
    pub(super) fn plain_limit(&self) -> u64 {
        let settings = &self.settings;
        let plain = settings.kind() == TagKind::Segment
            && self.check_open().is_ok()
            && !settings.as_string
            && settings.allows_incr();
        if plain { settings.max_id() + 1 } else { 0 }
    }

    pub fn codec(&self) -> Result<&Arc<TokenCodec>, Refusal> {
        let none = || Code::WrongKind.because("it has no tokens; set token with TAG ALTER");
        self.codec.as_ref().ok_or_else(none)?.as_ref().map_err(Refusal::clone)
    }
}
