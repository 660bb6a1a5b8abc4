//! Which node this one names as master to Sentinel's clients, when the nodes agree on one.
//!
//! The choice only steers clients. Every node serves every request, so nodes that disagree, as in a
//! partition, repeat no ID. That is why it needs no vote: each node applies one rule to what it sees.

use std::fmt;
use std::str::FromStr;

use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tracing::info;

use crate::common::endpoint::Endpoint;
use crate::engine::Stripe;

/// The `[sentinel]` section.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sentinel {
    pub name: String,
    /// The address to send clients to. By default it is the one that the client connected to.
    pub advertise: Option<Endpoint>,
    pub peers: Vec<Endpoint>,
    /// Whether all nodes name the same master, and not each itself.
    pub agree: bool,
}

/// A node that is ready, as it describes itself to its peers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// When it started, by its own clock. That need not be right, since all nodes compare the same
    /// numbers.
    pub started_ms: u64,
    pub run_id: String,
    pub address: Endpoint,
    /// The [`fingerprint`] and the stripe of each store that it has reached.
    pub stores: Vec<(String, Stripe)>,
}

/// The master that this node names, and the news of each change.
#[derive(Default)]
pub struct Agreement {
    choice: Mutex<Choice>,
    /// The peers that don't answer.
    pub down: Mutex<Vec<Endpoint>>,
    /// The text of the latest `+switch-master`. A subscriber that is slow misses all but that.
    switches: watch::Sender<String>,
}

#[derive(Default)]
struct Choice {
    /// `None` while no node is ready.
    now: Option<Candidate>,
    /// Where clients were last sent.
    last: Option<Endpoint>,
}

impl Default for Sentinel {
    fn default() -> Self {
        Self { name: "nextid".into(), advertise: None, peers: Vec::new(), agree: false }
    }
}

impl Sentinel {
    /// This node's address, if the nodes agree on one master.
    pub fn agreed_address(&self) -> Option<&Endpoint> {
        if self.agree { self.advertise.as_ref() } else { None }
    }

    /// Refuses settings with which the nodes can't agree.
    pub fn check(&self) -> Result<(), &'static str> {
        let is_wildcard =
            |at: &Endpoint| at.host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_unspecified());
        match &self.advertise {
            _ if !self.agree => Ok(()),
            _ if self.peers.is_empty() => Err("agree needs the other nodes' addresses in peers"),
            None => Err("agree needs advertise: the address at which clients reach this node"),
            Some(at) if is_wildcard(at) => {
                Err("advertise must be an address that clients can reach")
            }
            // It is a word of the `+switch-master` message.
            _ if self.name.is_empty() || self.name.contains(char::is_whitespace) => {
                Err("with agree, name must be one word")
            }
            _ => Ok(()),
        }
    }
}

impl Agreement {
    /// The node that was chosen last, or `None` if none was ready.
    pub fn master(&self) -> Option<Candidate> {
        self.choice.lock().now.clone()
    }

    /// Names the ready node that has run longest, so that one that keeps restarting draws no clients.
    /// If its address is new, subscribers are told. `name` is the master's name.
    pub fn choose(&self, name: &str, ready: impl Iterator<Item = Candidate>) {
        let chosen = ready.min_by_key(|node| (node.started_ms, node.run_id.clone()));
        let mut choice = self.choice.lock();
        choice.now = chosen.clone();
        let Some(Candidate { address: new, .. }) = chosen else { return };
        let old = choice.last.replace(new.clone());
        if old.as_ref() == Some(&new) {
            return;
        }
        info!(master = %new, "Sentinel's clients are sent to this address");
        if let Some(old) = old {
            let text = format!("{name} {} {} {} {}", old.host, old.port, new.host, new.port);
            self.switches.send_replace(text);
        }
    }

    /// The text of each `+switch-master` from now on.
    pub fn switches(&self) -> BoxStream<'static, String> {
        let next = |mut receiver: watch::Receiver<String>| async move {
            receiver.changed().await.ok()?;
            let text = receiver.borrow_and_update().clone();
            Some((text, receiver))
        };
        stream::unfold(self.switches.subscribe(), next).fuse().boxed()
    }
}

impl Candidate {
    /// Whether the two could each issue the same IDs: they have no store in common that would tell one
    /// of the other's tags, and their stripes overlap.
    pub fn could_share_ids_with(&self, other: &Self) -> bool {
        let mut overlaps = false;
        for (our_store, our_stripe) in &self.stores {
            for (their_store, their_stripe) in &other.stores {
                if our_store == their_store {
                    return false;
                }
                overlaps |= our_stripe.overlaps(*their_stripe);
            }
        }
        overlaps
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "READY {} {} {}", self.started_ms, self.run_id, self.address)?;
        self.stores.iter().try_for_each(|(print, stripe)| write!(f, " {print}@{stripe}"))
    }
}

impl FromStr for Candidate {
    type Err = ();

    /// Reads what `Display` writes. A later version may add words.
    fn from_str(text: &str) -> Result<Self, ()> {
        let words: Vec<_> = text.split(' ').collect();
        let ["READY", started_ms, run_id, address, ref rest @ ..] = words[..] else {
            return Err(());
        };
        let store = |word: &&str| {
            let (print, stripe) = word.split_once('@')?;
            Some((print.to_owned(), stripe.to_owned().try_into().ok()?))
        };
        Ok(Self {
            stores: rest.iter().filter_map(store).collect(),
            started_ms: started_ms.parse().map_err(drop)?,
            run_id: run_id.into(),
            address: Endpoint::parse(address, None).ok_or(())?,
        })
    }
}

/// Tells stores apart without giving their ids away, since a probe needs no login.
pub fn fingerprint(store_id: &str) -> String {
    hex::encode(&Sha256::digest(format!("nextid store {store_id}"))[..8])
}

/// What a node that is not ready tells its peers.
pub const NOT_READY: &str = "NOT-READY";
