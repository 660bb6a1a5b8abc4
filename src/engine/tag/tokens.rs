//! The ciphers for the tokens of one tag, or of a family's members.

use std::sync::Arc;

use crate::engine::definition::{Definition, TagSettings, TokenKeys};
use crate::engine::error::Error;
use crate::engine::token::{TokenCodec, TokenKey};

#[derive(Clone)]
pub enum Tokens {
    OfTag(Arc<TokenCodec>),
    /// Each member has a cipher of its own, which is made from the key and its name when it is needed.
    OfMembers(Option<Arc<TokenKey>>),
}

impl Tokens {
    /// `settings` are the definition's, and have a token method.
    pub fn new(
        tag: &str,
        definition: &Definition,
        settings: &TagSettings,
        keys: &TokenKeys,
    ) -> Result<Self, Error> {
        // `KeyMissing`, and not `UnknownKey`: draws get this error, and they gave no bad setting.
        let keys = definition.keys(keys).map_err(|error| match error {
            Error::UnknownKey { key } => Error::KeyMissing { key },
            other => other,
        })?;
        let first_key = keys.first().map(|(_, key)| *key);
        if settings.is_family {
            return Ok(Self::OfMembers(first_key.cloned().map(Arc::new)));
        }
        let mut codec = codec_for(tag, definition, settings, first_key);
        for (from, key) in keys.iter().skip(1) {
            codec = codec.until(*from, codec_for(tag, definition, settings, Some(key)));
        }
        Ok(Self::OfTag(Arc::new(codec)))
    }

    /// The codec of the tag, or of its member called `name`.
    pub fn codec(
        &self,
        name: &str,
        definition: &Definition,
        settings: &TagSettings,
    ) -> Arc<TokenCodec> {
        match self {
            Self::OfTag(codec) => codec.clone(),
            Self::OfMembers(key) => Arc::new(codec_for(name, definition, settings, key.as_deref())),
        }
    }
}

fn codec_for(
    name: &str,
    definition: &Definition,
    settings: &TagSettings,
    key: Option<&TokenKey>,
) -> TokenCodec {
    let token = settings.token.as_ref().expect("the tag has tokens");
    TokenCodec::new(token.method, token.alphabet, definition.ff1_width, key, name)
        .expect("resolving has checked that the method has its key")
}
