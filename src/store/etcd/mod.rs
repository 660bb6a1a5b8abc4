//! The etcd store, through the v3 JSON gateway: the gRPC client would need `protoc` to build.
//!
//! | Key, after the prefix | Value |
//! |---|---|
//! | `header` | The header |
//! | `changed` | Nothing; it is written with each definition, and so has the latest revision |
//! | `tags/` tag | The definition |
//! | `marks/` tag `\0` and `segment` or a worker number | The mark, in decimal |
//! | `receipts/` name | The receipt, in 20 digits, since etcd compares values as bytes |

mod gateway;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use gateway::{Gateway, Member};
use serde_json::{Value, json};

use super::backend::{Fence, Head, ReceiptStep};
use super::remote::{Connector, Pool, Standing, Url};
use super::{Backend, Error, Record, Result, Settings, Slot};
use crate::endpoint::Endpoint;

/// Small in tests, so that the contract's few tags take several pages.
const PAGE_KEYS: usize = if cfg!(test) { 5 } else { 10_000 };

pub struct Etcd {
    pool: Pool<Login>,
    prefix: String,
}

struct Login {
    gateway: Gateway,
    prefix: String,
}

#[async_trait]
impl Connector for Login {
    type Connection = Member;

    async fn connect(&self, at: &Endpoint) -> Result<Member> {
        self.gateway.connect(at).await
    }

    /// A member that is cut off from its quorum still accepts connections, but can't read.
    async fn examine(&self, member: &mut Member) -> Result<Standing> {
        let read = |key| json!({"request_range": {"key": encode(self.prefix.clone() + key)}});
        let reads = ["header", "changed"].map(read);
        let reply = member.read("kv/txn", &json!({"success": reads})).await?;
        let pair = |index: usize| {
            pairs(&self.prefix, &reply["responses"][index]["response_range"])
                .map(|mut pairs| pairs.pop())
        };
        let (header, revision) =
            (pair(0)?.map(|pair| pair.value), pair(1)?.map_or(0, |pair| pair.revision));
        let head = Head { header, revision, ..Head::default() };
        Ok(Standing { head, sources: Some(Vec::new()), ..Standing::default() })
    }

    async fn ping(&self, member: &mut Member) -> Result<()> {
        self.examine(member).await.map(drop)
    }
}

impl Etcd {
    pub fn new(url: &Url, settings: &Settings) -> Result<Self> {
        let login = Login { gateway: Gateway::new(url)?, prefix: prefix(url) };
        Ok(Self { pool: Pool::new(login, url, settings), prefix: prefix(url) })
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.pool.read(async |member| member.read(path, &body).await).await
    }

    /// Reads two ranges at one revision.
    async fn read(&self, ranges: [Value; 2]) -> Result<[Vec<Pair>; 2]> {
        let reads = ranges.map(|range| json!({"request_range": range}));
        let reply = self.post("kv/txn", json!({"success": reads})).await?;
        let pairs =
            |index: usize| pairs(&self.prefix, &reply["responses"][index]["response_range"]);
        Ok([pairs(0)?, pairs(1)?])
    }

    /// The keys from `start` up to `end` that were written after the revision `since`.
    async fn scan(&self, start: &str, end: &str, since: u64) -> Result<Vec<Pair>> {
        let (mut from, mut found) = (start.to_owned(), Vec::new());
        loop {
            let mut range =
                json!({"key": self.key(&from), "range_end": self.key(end), "limit": PAGE_KEYS});
            // With this filter etcd reads the whole range for every page.
            if since > 0 {
                range["min_mod_revision"] = (since + 1).to_string().into();
            }
            let page = pairs(&self.prefix, &self.post("kv/range", range).await?)?;
            let next = page.get(PAGE_KEYS - 1).map(|last| format!("{}\0", last.key));
            found.extend(page);
            let Some(next) = next else { return Ok(found) };
            from = next;
        }
    }

    async fn swap(&self, conditions: &[Value], puts: &[(&str, &str)]) -> Result<bool> {
        let put = |(key, value): &(&str, &str)| json!({"request_put": {"key": self.key(key), "value": encode(value)}});
        self.change(conditions, puts.iter().map(put).collect()).await
    }

    async fn change(&self, conditions: &[Value], requests: Vec<Value>) -> Result<bool> {
        let body = json!({"compare": conditions, "success": requests});
        let reply = self.pool.write(async |member| member.write(&body).await).await?;
        Ok(reply["succeeded"] == true)
    }

    fn key(&self, key: &str) -> String {
        encode(format!("{}{key}", self.prefix))
    }

    fn holds(&self, key: &str, value: Option<&str>) -> Value {
        match value {
            Some(value) => json!({"key": self.key(key), "target": "VALUE", "value": encode(value)}),
            None => self.has_revision(key, 0),
        }
    }

    /// `order` is `LESS` or `GREATER`. Neither holds for a key that is missing.
    fn receipt_is(&self, key: &str, order: &str, value: u64) -> Value {
        let mut condition = self.holds(key, Some(&receipt_text(value)));
        condition["result"] = order.into();
        condition
    }

    fn has_revision(&self, key: &str, revision: u64) -> Value {
        json!({"key": self.key(key), "target": "MOD", "mod_revision": revision.to_string()})
    }

    fn fence(&self, at: Fence<'_>) -> Vec<Value> {
        let definition = format!("tags/{}", at.tag);
        vec![self.holds("header", Some(at.header)), self.has_revision(&definition, at.revision)]
    }
}

fn pairs(prefix: &str, range: &Value) -> Result<Vec<Pair>> {
    let decode = |field: &Value| {
        String::from_utf8(BASE64_STANDARD.decode(field.as_str().unwrap_or_default()).ok()?).ok()
    };
    let pair = |pair: &Value| {
        Some(Pair {
            key: decode(&pair["key"])?.strip_prefix(prefix)?.into(),
            value: decode(&pair["value"])?,
            revision: pair["mod_revision"].as_str()?.parse().ok()?,
        })
    };
    // The gateway leaves out what is empty.
    let pairs = range.as_object().ok_or_else(malformed)?.get("kvs").and_then(Value::as_array);
    pairs.into_iter().flatten().map(|found| pair(found).ok_or_else(malformed)).collect()
}

struct Pair {
    key: String,
    value: String,
    revision: u64,
}

#[async_trait]
impl Backend for Etcd {
    async fn head(&self) -> Result<Head> {
        self.pool.head().await
    }

    async fn swap_header(&self, old: Option<&str>, new: &str) -> Result<bool> {
        self.swap(&[self.holds("header", old)], &[("header", new)]).await
    }

    async fn load(&self, tag: &str) -> Result<Record> {
        let (start, end) = (format!("marks/{tag}\0"), format!("marks/{tag}\x01"));
        let marks = json!({"key": self.key(&start), "range_end": self.key(&end)});
        let [mut definition, marks] =
            self.read([json!({"key": self.key(&format!("tags/{tag}"))}), marks]).await?;
        let mark = |pair: &Pair| {
            let slot = match pair.key.strip_prefix(&start)? {
                "segment" => Slot::Segment,
                worker => Slot::Worker(worker.parse().ok()?),
            };
            Some((slot, pair.value.parse().ok()?))
        };
        Ok(Record {
            revision: definition.first().map_or(0, |pair| pair.revision),
            definition: definition.pop().map(|pair| pair.value),
            marks: marks.iter().map(mark).collect::<Option<_>>().ok_or_else(malformed)?,
            no_segment: None,
        })
    }

    async fn swap_mark(
        &self,
        at: Fence<'_>,
        slot: Slot,
        old: Option<u64>,
        new: u64,
    ) -> Result<bool> {
        let key = mark_key(at.tag, slot);
        let mut conditions = self.fence(at);
        conditions.push(self.holds(&key, old.map(|old| old.to_string()).as_deref()));
        self.swap(&conditions, &[(&key, &new.to_string())]).await
    }

    async fn swap_mark_and_receipt(
        &self,
        at: Fence<'_>,
        slot: Slot,
        old: u64,
        new: u64,
        receipt: ReceiptStep<'_>,
    ) -> Result<bool> {
        let (mark, key) = (mark_key(at.tag, slot), format!("receipts/{}", receipt.name));
        let mut conditions = self.fence(at);
        conditions.push(self.holds(&mark, Some(&old.to_string())));
        conditions.push(self.receipt_is(&key, "LESS", receipt.new));
        let below_least = receipt.least.checked_sub(1);
        conditions.extend(below_least.map(|value| self.receipt_is(&key, "GREATER", value)));
        self.swap(&conditions, &[(&mark, &new.to_string()), (&key, &receipt_text(receipt.new))])
            .await
    }

    async fn swap_definition(&self, at: Fence<'_>, new: &str) -> Result<bool> {
        self.swap(&self.fence(at), &[(&format!("tags/{}", at.tag), new), ("changed", "")]).await
    }

    async fn receipts(&self, prefix: &str) -> Result<Vec<(String, u64)>> {
        // `~` is above every character of a receipt's name.
        let (start, end) = (format!("receipts/{prefix}"), format!("receipts/{prefix}~"));
        let found = self.scan(&start, &end, 0).await?;
        let receipt = |pair: Pair| {
            Some((pair.key.strip_prefix("receipts/")?.into(), pair.value.parse().ok()?))
        };
        found.into_iter().map(|pair| receipt(pair).ok_or_else(malformed)).collect()
    }

    async fn swap_receipt(&self, name: &str, old: Option<u64>, new: Option<u64>) -> Result<bool> {
        let key = format!("receipts/{name}");
        let unchanged = [self.holds(&key, old.map(receipt_text).as_deref())];
        match new {
            Some(new) => self.swap(&unchanged, &[(&key, &receipt_text(new))]).await,
            None => {
                let delete = json!({"request_delete_range": {"key": self.key(&key)}});
                self.change(&unchanged, vec![delete]).await
            }
        }
    }

    async fn changes(&self, since: u64) -> Result<Vec<(String, String)>> {
        Ok(definitions(self.scan("tags/", "tags0", since).await?))
    }

    async fn list(&self, after: Option<&str>, most: usize) -> Result<Vec<(String, String)>> {
        let from = after.map_or("tags/".into(), |after| format!("tags/{after}\0"));
        let range = json!({"key": self.key(&from), "range_end": self.key("tags0"), "limit": most});
        Ok(definitions(pairs(&self.prefix, &self.post("kv/range", range).await?)?))
    }
}

fn definitions(pairs: Vec<Pair>) -> Vec<(String, String)> {
    pairs.into_iter().map(|pair| (pair.key["tags/".len()..].into(), pair.value)).collect()
}

fn mark_key(tag: &str, slot: Slot) -> String {
    match slot {
        Slot::Segment => format!("marks/{tag}\0segment"),
        Slot::Worker(worker) => format!("marks/{tag}\0{worker}"),
    }
}

fn receipt_text(value: u64) -> String {
    format!("{value:020}")
}

fn prefix(url: &Url) -> String {
    let path = url.path.trim_end_matches('/');
    format!("/{}/", if path.is_empty() { "nextid" } else { path })
}

fn encode(text: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(text)
}

fn malformed() -> Error {
    Error::Rejected("etcd holds a key or a value there that nextid did not write".into())
}
