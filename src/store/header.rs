//! What a store records about itself.

use serde::{Deserialize, Serialize};

use super::backend::Head;
use super::{Error, Result};
use crate::stripe::Stripe;

/// The version of everything that is stored, in any back end.
const FORMAT: u32 = 1;

const MAX_PARTNERS: usize = 16;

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
    /// The database server that nodes last wrote to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub primary: Option<Primary>,
}

/// What lets a node tell the primary from a replica or an old primary.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Primary {
    pub server: String,
    /// Rises with each change of server, so that the newest of several hosts' headers is known.
    pub term: u64,
    /// Servers that have been seen to replicate from each other. One may take over from another
    /// without being promoted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partners: Vec<String>,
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
            primary: None,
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

    /// Records the server that has answered. `known` is the header that this process saw last.
    pub(super) fn meet(&mut self, head: &Head, known: Option<&Self>) {
        let Some(server) = &head.server else { return };
        let known_term = known.and_then(|known| known.primary.as_ref()).map_or(0, |p| p.term);
        let first = Primary { server: server.clone(), term: known_term, partners: Vec::new() };
        let primary = self.primary.get_or_insert(first);
        // A lower term shows an old primary that is in use again.
        if primary.server != *server || primary.term < known_term {
            (primary.server, primary.term) = (server.clone(), primary.term.max(known_term) + 1);
        }
        for partner in head.partners.iter().flat_map(|partner| [server, partner]) {
            if !primary.partners.contains(partner) {
                primary.partners.push(partner.clone());
            }
        }
        primary.partners.drain(..primary.partners.len().saturating_sub(MAX_PARTNERS));
    }

    pub fn may_have_forgotten(&mut self, until_ms: u64) {
        self.forgot_until_ms = self.forgot_until_ms.max(Some(until_ms));
    }
}
