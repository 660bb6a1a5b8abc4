//! The store's keys, and the requests and conditions on them in the gateway's JSON.
//!
//! | Key, after the prefix | Value |
//! |---|---|
//! | `header` | The header |
//! | `changed` | Nothing; it is written with each definition, and so has the latest revision |
//! | `place` | The stamp; see `place.rs` |
//! | `tags/` tag | The definition |
//! | `marks/` tag `\0` and `segment` or a worker number | The mark, in decimal |
//! | `members/` family `\0` and the rest of the name | The member's mark, in decimal |
//! | `receipts/` name | The receipt, in 20 digits, since etcd compares values as bytes |

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::engine::store::backend::{Fence, ReceiptStep};
use crate::engine::store::remote::Url;
use crate::engine::store::{Error, Result, Slot};

/// The keys under one store's prefix. Callers name them without it.
pub struct Keyspace {
    prefix: String,
}

/// Requests, and the conditions on which they are done.
pub struct EtcdTransaction {
    pub conditions: Vec<Value>,
    pub requests: Vec<Value>,
}

/// A key that was read, without the prefix.
pub struct KeyValue {
    pub key: String,
    pub value: String,
    pub revision: u64,
}

impl EtcdTransaction {
    /// The transaction as the gateway takes it.
    pub fn into_json(self) -> Value {
        let fields = [("compare", self.conditions), ("success", self.requests)];
        fields.into_iter().collect()
    }
}

impl Keyspace {
    pub fn new(url: &Url) -> Self {
        let path = url.path.trim_end_matches('/');
        Self { prefix: format!("/{}/", if path.is_empty() { "nextid" } else { path }) }
    }

    /// The range of keys from `start` up to `end`.
    pub fn range(&self, start: &str, end: &str) -> Value {
        json!({"key": self.key(start), "range_end": self.key(end)})
    }

    /// The request to read one key.
    pub fn get(&self, key: &str) -> Value {
        json!({"request_range": {"key": self.key(key)}})
    }

    /// The request to write one key.
    pub fn put(&self, key: &str, value: &str) -> Value {
        json!({"request_put": {"key": self.key(key), "value": encode(value)}})
    }

    /// The request to delete one key.
    pub fn delete(&self, key: &str) -> Value {
        json!({"request_delete_range": {"key": self.key(key)}})
    }

    /// The condition that `key` has this value, or with `None`, that it doesn't exist.
    pub fn holds(&self, key: &str, value: Option<&str>) -> Value {
        match value {
            Some(value) => json!({"key": self.key(key), "target": "VALUE", "value": encode(value)}),
            None => self.has_revision(key, 0),
        }
    }

    /// The condition that `key` was last written at this revision.
    pub fn has_revision(&self, key: &str, revision: u64) -> Value {
        json!({"key": self.key(key), "target": "MOD", "mod_revision": revision.to_string()})
    }

    /// A transaction that needs the fence to hold, and takes the step of the receipt.
    pub fn fence(&self, at: Fence<'_>, receipt: Option<ReceiptStep<'_>>) -> EtcdTransaction {
        let mut conditions = vec![self.holds("header", Some(at.header))];
        let mut requests = Vec::new();
        if let Some(ReceiptStep { name, least, new }) = receipt {
            let key = format!("receipts/{name}");
            conditions.push(self.receipt_is(&key, "LESS", new));
            if least > 0 {
                conditions.push(self.receipt_is(&key, "GREATER", least - 1));
            }
            requests.push(self.put(&key, &receipt_text(new)));
        }
        EtcdTransaction { conditions, requests }
    }

    /// The keys in the reply to a read of a range.
    pub fn pairs(&self, range: &Value) -> Result<Vec<KeyValue>> {
        let decode = |field: &Value| {
            String::from_utf8(BASE64_STANDARD.decode(field.as_str().unwrap_or_default()).ok()?).ok()
        };
        let pair = |pair: &Value| {
            Some(KeyValue {
                key: decode(&pair["key"])?.strip_prefix(&self.prefix)?.into(),
                value: decode(&pair["value"])?,
                revision: pair["mod_revision"].as_str()?.parse().ok()?,
            })
        };
        // The gateway leaves out what is empty.
        let pairs = range.as_object().ok_or_else(malformed)?.get("kvs").and_then(Value::as_array);
        pairs.into_iter().flatten().map(|found| pair(found).ok_or_else(malformed)).collect()
    }

    /// The keys that a transaction's read with this `index` has found.
    pub fn found(&self, reply: &Value, index: usize) -> Result<Vec<KeyValue>> {
        self.pairs(&reply["responses"][index]["response_range"])
    }

    /// The whole key, in base64.
    fn key(&self, key: &str) -> String {
        encode(format!("{}{key}", self.prefix))
    }

    /// The condition that a receipt is `LESS` or `GREATER` than `value`, as `order` says. Neither
    /// holds for a key that is missing.
    fn receipt_is(&self, key: &str, order: &str, value: u64) -> Value {
        let mut condition = self.holds(key, Some(&receipt_text(value)));
        condition["result"] = order.into();
        condition
    }
}

pub fn definition_key(tag: &str) -> String {
    format!("tags/{tag}")
}

pub fn mark_key(tag: &str, slot: Slot) -> String {
    match slot {
        Slot::Segment => format!("marks/{tag}\0segment"),
        Slot::Worker(worker) => format!("marks/{tag}\0{worker}"),
    }
}

pub fn member_key(family: &str, member: &str) -> String {
    format!("members/{family}\0{member}")
}

/// A receipt's value as it is stored.
pub fn receipt_text(value: u64) -> String {
    format!("{value:020}")
}

/// The error for a key or a value that can't be read.
pub fn malformed() -> Error {
    Error::Rejected("etcd holds a key or a value there that nextid did not write".into())
}

fn encode(text: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(text)
}
