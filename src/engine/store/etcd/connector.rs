//! Opens connections for the pool, and asks each member of the cluster what it holds.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::json;

use super::gateway::{Gateway, GatewayClient};
use super::keys::Keyspace;
use super::place::{self, STAMP_KEY};
use crate::common::endpoint::Endpoint;
use crate::engine::store::backend::Head;
use crate::engine::store::remote::{Connector, HostStatus, Url};
use crate::engine::store::{Error, Place, Result};

pub struct EtcdConnector {
    gateway: Gateway,
    keys: Keyspace,
    /// Why no store should be created under this prefix.
    may_not_be_new: Option<Error>,
    /// What a member has said last. The pool asks before it uses a connection that has been idle, as
    /// each has been after a restore.
    latest_place: Arc<Mutex<Place>>,
}

impl EtcdConnector {
    pub fn new(url: &Url, latest_place: Arc<Mutex<Place>>) -> Result<Self> {
        let may_not_be_new = url.typo_in_path.map(|cause| {
            Error::Unusable(format!(
                "there is no store under the URL's prefix, and this {cause}; correct the URL, or \
                 if you do want a new store there, run `nextid init`"
            ))
        });
        Ok(Self {
            gateway: Gateway::new(url)?,
            keys: Keyspace::new(url),
            may_not_be_new,
            latest_place,
        })
    }
}

#[async_trait]
impl Connector for EtcdConnector {
    type Connection = GatewayClient;

    async fn connect(&self, at: &Endpoint) -> Result<GatewayClient> {
        self.gateway.connect(at).await
    }

    /// Reads the header, which also tests the member: one that is cut off from its quorum still
    /// accepts connections, but can't read.
    async fn examine(&self, client: &mut GatewayClient) -> Result<HostStatus> {
        let reads = ["header", "changed", STAMP_KEY].map(|key| self.keys.get(key));
        let reply = client.read("kv/txn", &json!({"success": reads})).await?;
        let pair = |index| self.keys.found(&reply, index).map(|mut pairs| pairs.pop());
        let header = pair(0)?.map(|pair| pair.value);
        let revision = pair(1)?.map_or(0, |pair| pair.revision);
        let may_not_be_new = if header.is_none() { self.may_not_be_new.clone() } else { None };
        let place = place::read(client, &self.keys, &reply, 2).await?.place;
        self.latest_place.lock().clone_from(&place);
        let head = Head { header, revision, may_not_be_new, place, ..Head::default() };
        Ok(HostStatus { head, sources: Some(Vec::new()), ..HostStatus::default() })
    }

    async fn ping(&self, client: &mut GatewayClient) -> Result<()> {
        self.examine(client).await.map(drop)
    }
}
