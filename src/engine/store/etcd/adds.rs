//! A batch of adds. etcd can't add to a value, so this guesses each mark, and writes the new ones on
//! the condition that all guesses are right. A transaction that fails returns the true marks, which
//! are the next guess.

use serde_json::{Value, json};

use super::keys::{Keyspace, definition_key, malformed, mark_key, member_key};
use crate::engine::store::add::{Add, Found, revisions};
use crate::engine::store::backend::{Fence, ReceiptStep};
use crate::engine::store::{Result, Slot};

/// The most counters in one batch. By default etcd takes 128 conditions or requests. Each counter
/// needs two of them, and the fence three.
pub const BATCH: usize = 62;

/// How often one call guesses. It then leaves it to the caller to try again, so that a busy counter
/// is not taken for a store that doesn't answer.
const GUESSES: usize = 8;

/// Applies the batch, as [`Backend::add`](crate::engine::store::Backend::add) describes. `send` runs
/// one transaction.
pub async fn add<F: Future<Output = Result<Value>>>(
    keys: &Keyspace,
    at: Fence<'_>,
    adds: &[Add<'_>],
    receipt: Option<ReceiptStep<'_>>,
    send: impl Fn(Value) -> F,
) -> Result<Option<Vec<Found>>> {
    let key_of = |add: &Add<'_>| match add.member {
        Some(member) => member_key(add.tag, member),
        None => mark_key(add.tag, Slot::Segment),
    };
    let marks: Vec<_> = adds.iter().map(key_of).collect();
    let read_marks: Vec<_> = marks.iter().map(|key| keys.get(key)).collect();
    // A tag's least mark is the last that this node saw. Of a member, nothing is known.
    let mut guesses: Vec<_> = adds.iter().map(|add| Some(add.rise.least.to_string())).collect();
    let mut is_defined = vec![false; adds.len()];
    let mut names = Vec::new();
    for (index, add) in adds.iter().enumerate() {
        if let Some(name) = add.member_name() {
            names.push((index, name));
        }
    }
    if !names.is_empty() {
        // Whoever defines such a name later changes the header first, and so fails the fence.
        let definitions = names.iter().map(|(_, name)| keys.get(&definition_key(name)));
        let reads: Vec<_> = read_marks.iter().cloned().chain(definitions).collect();
        guesses = values(keys, &send(json!({"success": reads})).await?, reads.len())?;
        for ((index, _), definition) in names.iter().zip(guesses.split_off(adds.len())) {
            is_defined[*index] = definition.is_some();
        }
    }
    for _ in 0..GUESSES {
        let mut transaction = keys.fence(at, receipt);
        let unchanged = |(tag, revision)| keys.has_revision(&definition_key(tag), revision);
        transaction.conditions.extend(revisions(adds).into_iter().map(unchanged));
        let mut all_found = Vec::new();
        for (index, add) in adds.iter().enumerate() {
            let found = match &guesses[index] {
                _ if is_defined[index] => Found::OwnRecord,
                Some(mark) => Found::Mark(mark.parse().map_err(|_| malformed())?),
                None => Found::NoMark,
            };
            transaction.conditions.push(keys.holds(&marks[index], guesses[index].as_deref()));
            if let Some(new) = add.new_mark(found) {
                transaction.requests.push(keys.put(&marks[index], &new.to_string()));
            }
            all_found.push(found);
        }
        let mut body = transaction.into_json();
        body["failure"] = read_marks.clone().into();
        let reply = send(body).await?;
        if reply["succeeded"] == true {
            return Ok(Some(all_found));
        }
        let actual = values(keys, &reply, adds.len())?;
        // If the guesses were right, it was the fence that failed.
        if actual == guesses {
            break;
        }
        guesses = actual;
    }
    Ok(None)
}

/// The value, if any, that each of a transaction's first `count` reads has found.
fn values(keys: &Keyspace, reply: &Value, count: usize) -> Result<Vec<Option<String>>> {
    (0..count).map(|index| Ok(keys.found(reply, index)?.pop().map(|pair| pair.value))).collect()
}
