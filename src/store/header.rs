//! What a store records about itself.

use serde::{Deserialize, Serialize};

use super::{Error, Result};
use crate::stripe::Stripe;

/// The version of everything that is stored, in any back end.
const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Header {
    format: u32,
    pub id: String,
    pub stripe: Stripe,
    /// `nextid migrate` has moved, or is moving, the whole store elsewhere.
    pub retired: bool,
    /// Counts the times that some tags were retired, so that a repair can tell if it lost that.
    pub partial_migrations: u32,
    /// Set once the store may have forgotten a tag: no forgotten time window ends later than this.
    pub forgot_until_ms: Option<u64>,
}

impl Header {
    pub fn new(stripe: Stripe) -> Result<Self> {
        let id = format!("{:016x}", getrandom::u64().map_err(|e| Error::Down(e.to_string()))?);
        Ok(Self {
            format: FORMAT,
            id,
            stripe,
            retired: false,
            partial_migrations: 0,
            forgot_until_ms: None,
        })
    }

    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let damaged = |error| Error::Unusable(format!("its header is damaged: {error}"));
        match serde_json::from_str(text).map_err(damaged)? {
            Version { format: FORMAT } => serde_json::from_str(text).map_err(damaged),
            Version { format } => Err(Error::Unusable(format!(
                "it has format {format} and this nextid reads format {FORMAT}; upgrade nextid"
            ))),
        }
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("plain data")
    }

    pub fn may_have_forgotten(&mut self, until_ms: u64) {
        self.forgot_until_ms = self.forgot_until_ms.max(Some(until_ms));
    }
}
