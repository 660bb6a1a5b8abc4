//! The etcd store, through the v3 JSON gateway: the gRPC client would need `protoc` to build.

mod adds;
mod connector;
mod gateway;
mod keys;
mod place;

use std::sync::Arc;

use async_trait::async_trait;
use connector::EtcdConnector;
use gateway::GatewayClient;
use keys::{
    EtcdTransaction, KeyValue, Keyspace, definition_key, malformed, mark_key, member_key,
    receipt_text,
};
use parking_lot::Mutex;
use place::{STAMP_KEY, StampReading};
use serde_json::{Value, json};

use super::add::{Add, Found};
use super::backend::{
    BatchLimits, DefinitionSwap, Fence, FirstSegment, Head, MarkSwap, Quota, ReceiptStep,
};
use super::place::cannot_see_restores;
use super::remote::{Pool, Url};
use super::{Backend, Error, Place, Record, Result, Slot, StoreSettings};

/// The most keys in one page of a scan. It is small in tests, so that the contract's few tags take
/// several pages.
const PAGE_KEYS: usize = if cfg!(test) { 5 } else { 10_000 };

/// The most tags in one batch. By default etcd takes 128 operations in a transaction. A load needs
/// two for each tag. A swap needs one, and the conditions within it count too.
const BATCH: usize = 64;

/// How etcd refuses a request that is beyond its limits, which an operator may have lowered.
const TOO_MUCH: [&str; 2] = ["too many operations in txn request", "request is too large"];

pub struct Etcd {
    pool: Pool<EtcdConnector>,
    keys: Keyspace,
    latest_place: Arc<Mutex<Place>>,
}

impl Etcd {
    /// This doesn't connect.
    pub fn new(url: &Url, settings: &StoreSettings) -> Result<Self> {
        let latest_place = Arc::<Mutex<Place>>::default();
        let connector = EtcdConnector::new(url, latest_place.clone())?;
        Ok(Self {
            pool: Pool::new(connector, url, settings),
            keys: Keyspace::new(url),
            latest_place,
        })
    }

    async fn read_stamp(&self, client: &mut GatewayClient) -> Result<StampReading> {
        let reply = client.read("kv/txn", &json!({"success": [self.keys.get(STAMP_KEY)]})).await?;
        place::read(client, &self.keys, &reply, 0).await
    }

    /// Writes the stamp, if the place is still as it was `found`, but for the time.
    async fn write_stamp(&self, found: &Place, now_ms: u64) -> Result<bool> {
        let write = async |client: &mut GatewayClient| {
            let now = self.read_stamp(client).await?;
            if now.place.signals != found.signals || now.place.is_foreign != found.is_foreign {
                return Ok(false);
            }
            now.write_stamp(client, &self.keys, now_ms).await
        };
        self.pool.write(write).await
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.pool.read(async |client| within_limits(client.read(path, &body).await)).await
    }

    /// The first `most` keys of a range.
    async fn page(&self, mut range: Value, most: usize) -> Result<Vec<KeyValue>> {
        range["limit"] = most.into();
        self.keys.pairs(&self.post("kv/range", range).await?)
    }

    /// The keys from `start` up to `end` that were written after the revision `since`.
    async fn scan(&self, start: &str, end: &str, since: u64) -> Result<Vec<KeyValue>> {
        let mut from = start.to_owned();
        let mut found = Vec::new();
        loop {
            let mut range = self.keys.range(&from, end);
            // With this filter etcd reads the whole range for every page.
            if since > 0 {
                range["min_mod_revision"] = (since + 1).to_string().into();
            }
            let page = self.page(range, PAGE_KEYS).await?;
            let next = page.get(PAGE_KEYS - 1).map(|last| format!("{}\0", last.key));
            found.extend(page);
            let Some(next) = next else { return Ok(found) };
            from = next;
        }
    }

    /// Runs a transaction that has the fence. No condition can tell a restore, so this checks the place.
    async fn send(&self, at: Fence<'_>, body: Value) -> Result<Value> {
        let send = async |client: &mut GatewayClient| {
            if self.latest_place.lock().is_other_than(at.signals) {
                return Err(Error::Down("it has just been restored".into()));
            }
            within_limits(client.write(&body).await)
        };
        self.pool.write(send).await
    }

    async fn swap(&self, condition: Value, request: Value) -> Result<bool> {
        let body =
            EtcdTransaction { conditions: vec![condition], requests: vec![request] }.into_json();
        let reply =
            self.pool.write(async |client| within_limits(client.write(&body).await)).await?;
        Ok(reply["succeeded"] == true)
    }

    /// Runs each of `items` as a transaction within `shared`, and returns whether each has won.
    async fn swap_each(
        &self,
        at: Fence<'_>,
        mut shared: EtcdTransaction,
        mut items: Vec<EtcdTransaction>,
    ) -> Result<Vec<bool>> {
        if let [item] = &mut items[..] {
            shared.conditions.append(&mut item.conditions);
            shared.requests.append(&mut item.requests);
            return Ok(vec![self.send(at, shared.into_json()).await?["succeeded"] == true]);
        }
        let indexes = shared.requests.len()..shared.requests.len() + items.len();
        let nested = |item: EtcdTransaction| Value::from_iter([("request_txn", item.into_json())]);
        shared.requests.extend(items.into_iter().map(nested));
        // If a shared condition fails, there are no responses.
        let reply = self.send(at, shared.into_json()).await?;
        Ok(indexes
            .map(|index| reply["responses"][index]["response_txn"]["succeeded"] == true)
            .collect())
    }
}

/// Turns etcd's refusal of too large a request into [`Error::Rejected`], so that the batch is
/// split.
fn within_limits(reply: Result<Value>) -> Result<Value> {
    match reply {
        Err(Error::Down(cause)) if TOO_MUCH.iter().any(|text| cause.ends_with(text)) => {
            Err(Error::Rejected(cause))
        }
        reply => reply,
    }
}

#[async_trait]
impl Backend for Etcd {
    async fn head(&self) -> Result<Head> {
        self.pool.head().await
    }

    async fn swap_header(
        &self,
        old: Option<&str>,
        new: &str,
        _server: Option<&str>,
    ) -> Result<bool> {
        self.swap(self.keys.holds("header", old), self.keys.put("header", new)).await
    }

    async fn stamp(&self, found: &Place, now_ms: u64) -> Result<()> {
        self.write_stamp(found, now_ms).await.map(drop)
    }

    async fn renew_stamp(&self, found: &Place, now_ms: u64) -> Result<bool> {
        self.write_stamp(found, now_ms).await
    }

    fn batch_limits(&self) -> BatchLimits {
        BatchLimits { loads: BATCH, swaps: BATCH, adds: adds::BATCH }
    }

    async fn load(&self, tags: &[&str]) -> Result<Vec<Record>> {
        let reads = tags.iter().flat_map(|tag| {
            let (start, end) = (format!("marks/{tag}\0"), format!("marks/{tag}\x01"));
            [
                self.keys.get(&definition_key(tag)),
                json!({"request_range": self.keys.range(&start, &end)}),
            ]
        });
        let reads = EtcdTransaction { conditions: Vec::new(), requests: reads.collect() };
        let reply = self.post("kv/txn", reads.into_json()).await?;
        let pairs = |index| self.keys.found(&reply, index);
        (0..tags.len())
            .map(|index| record(pairs(2 * index)?.pop(), &pairs(2 * index + 1)?))
            .collect()
    }

    async fn swap_marks(
        &self,
        at: Fence<'_>,
        swaps: &[MarkSwap<'_>],
        receipt: Option<ReceiptStep<'_>>,
    ) -> Result<Vec<bool>> {
        let shared = self.keys.fence(at, receipt);
        let item = |&MarkSwap { tag, revision, slot, old, new }| {
            let key = mark_key(tag, slot);
            let old = old.map(|old| old.to_string());
            let defined = self.keys.has_revision(&definition_key(tag), revision);
            EtcdTransaction {
                conditions: vec![defined, self.keys.holds(&key, old.as_deref())],
                requests: vec![self.keys.put(&key, &new.to_string())],
            }
        };
        self.swap_each(at, shared, swaps.iter().map(item).collect()).await
    }

    async fn swap_definitions(
        &self,
        at: Fence<'_>,
        swaps: &[DefinitionSwap<'_>],
    ) -> Result<Vec<bool>> {
        let mut shared = self.keys.fence(at, None);
        shared.requests.push(self.keys.put("changed", ""));
        let item = |&DefinitionSwap { tag, revision, new, .. }| {
            let key = definition_key(tag);
            EtcdTransaction {
                conditions: vec![self.keys.has_revision(&key, revision)],
                requests: vec![self.keys.put(&key, new)],
            }
        };
        self.swap_each(at, shared, swaps.iter().map(item).collect()).await
    }

    async fn first_segments(
        &self,
        at: Fence<'_>,
        firsts: &[FirstSegment<'_>],
        receipt: ReceiptStep<'_>,
    ) -> Result<Vec<bool>> {
        let mut shared = self.keys.fence(at, Some(receipt));
        shared.requests.push(self.keys.put("changed", ""));
        let item = |&FirstSegment { tag, revision, definition, end }| {
            let (key, mark) = (definition_key(tag), mark_key(tag, Slot::Segment));
            EtcdTransaction {
                conditions: vec![
                    self.keys.has_revision(&key, revision),
                    self.keys.holds(&mark, None),
                ],
                requests: vec![
                    self.keys.put(&key, definition),
                    self.keys.put(&mark, &end.to_string()),
                ],
            }
        };
        self.swap_each(at, shared, firsts.iter().map(item).collect()).await
    }

    async fn add(
        &self,
        at: Fence<'_>,
        adds: &[Add<'_>],
        receipt: Option<ReceiptStep<'_>>,
    ) -> Result<Option<Vec<Found>>> {
        adds::add(&self.keys, at, adds, receipt, |body| self.send(at, body)).await
    }

    async fn members(&self, family: &str, from: &str, most: usize) -> Result<Vec<(String, u64)>> {
        let (start, end) = (member_key(family, from), format!("members/{family}\x01"));
        let member =
            |pair: KeyValue| Some((pair.key.split_once('\0')?.1.into(), pair.value.parse().ok()?));
        let found = self.page(self.keys.range(&start, &end), most).await?;
        found.into_iter().map(|pair| member(pair).ok_or_else(malformed)).collect()
    }

    async fn count_members(&self) -> Result<u64> {
        let mut range = self.keys.range("members/", "members0");
        range["count_only"] = true.into();
        // The gateway leaves out a count of 0.
        let reply = self.post("kv/range", range).await?;
        reply["count"].as_str().unwrap_or("0").parse().map_err(|_| malformed())
    }

    /// Only the metrics have the quota before etcd 3.6, which in turn shows its status only to root.
    async fn quota(&self) -> Result<Option<Quota>> {
        let Some(metrics) = self.pool.read(async |client| client.metrics().await).await? else {
            return Ok(None);
        };
        let bytes = |name: &str| {
            let value =
                metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?;
            Some(value.parse::<f64>().ok()? as u64)
        };
        let used = bytes("etcd_mvcc_db_total_size_in_bytes");
        // A negative quota turns it off.
        let most = bytes("etcd_server_quota_backend_bytes").filter(|most| *most > 0);
        Ok(used.zip(most).map(|(used_bytes, most_bytes)| Quota { used_bytes, most_bytes }))
    }

    async fn receipts(&self, prefix: &str) -> Result<Vec<(String, u64)>> {
        // `~` is above every character of a receipt's name.
        let (start, end) = (format!("receipts/{prefix}"), format!("receipts/{prefix}~"));
        let found = self.scan(&start, &end, 0).await?;
        let receipt = |pair: KeyValue| {
            Some((pair.key.strip_prefix("receipts/")?.into(), pair.value.parse().ok()?))
        };
        found.into_iter().map(|pair| receipt(pair).ok_or_else(malformed)).collect()
    }

    async fn swap_receipt(
        &self,
        at: Fence<'_>,
        name: &str,
        old: Option<u64>,
        new: Option<u64>,
    ) -> Result<bool> {
        let key = format!("receipts/{name}");
        let request = match new {
            Some(new) => self.keys.put(&key, &receipt_text(new)),
            None => self.keys.delete(&key),
        };
        let mut swap = self.keys.fence(at, None);
        swap.conditions.push(self.keys.holds(&key, old.map(receipt_text).as_deref()));
        swap.requests.push(request);
        Ok(self.send(at, swap.into_json()).await?["succeeded"] == true)
    }

    async fn changes(&self, since: u64) -> Result<Vec<(String, String)>> {
        Ok(definitions(self.scan("tags/", "tags0", since).await?))
    }

    async fn list(&self, after: Option<&str>, most: usize) -> Result<Vec<(String, String)>> {
        let from = after.map_or("tags/".into(), |after| format!("tags/{after}\0"));
        Ok(definitions(self.page(self.keys.range(&from, "tags0"), most).await?))
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        let reading = self.pool.read(async |client| self.read_stamp(client).await).await?;
        let cause = "etcd doesn't show this user its status; give the user the root role";
        let mut warnings = Vec::new();
        if !reading.sees_log() {
            warnings.push(cannot_see_restores(cause));
        }
        if self.quota().await == Ok(None) {
            warnings.push(
                "etcd shows no quota in its /metrics, so nothing warns before it is full".into(),
            );
        }
        Ok(warnings)
    }
}

fn record(definition: Option<KeyValue>, marks: &[KeyValue]) -> Result<Record> {
    let mark = |pair: &KeyValue| {
        let slot = match pair.key.split_once('\0')?.1 {
            "segment" => Slot::Segment,
            worker => Slot::Worker(worker.parse().ok()?),
        };
        Some((slot, pair.value.parse().ok()?))
    };
    Ok(Record {
        revision: definition.as_ref().map_or(0, |pair| pair.revision),
        definition: definition.map(|pair| pair.value),
        marks: marks.iter().map(mark).collect::<Option<_>>().ok_or_else(malformed)?,
        no_segment: None,
    })
}

fn definitions(pairs: Vec<KeyValue>) -> Vec<(String, String)> {
    pairs.into_iter().map(|pair| (pair.key["tags/".len()..].into(), pair.value)).collect()
}
