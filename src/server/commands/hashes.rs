//! Redis's hashes of counters. The field `f` of the key `k` is the counter named `k#f`.

use super::call::{Call, Outcome, is, later, wrong_arity};
use super::caller::Caller;
use super::counters::Counters;
use super::{ids, keys};
use crate::engine::{FIELD_SEPARATOR, field_name};
use crate::server::refusal::{Code, Refusal};
use crate::server::resp;
use crate::server::wording;

/// The most fields that `HGETALL` gives.
const MOST_FIELDS: usize = 10_000;

/// `HINCRBY`: as `INCRBY`.
pub fn hincrby<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    ids::count_up(caller, call, &joined(call, 2), 3)
}

/// `HGET`: as `GET`.
pub fn hget<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    Counters::of(caller)?.read(name(caller, call, 2)?).reply(keys::value_frame)
}

/// `HMGET`: as `MGET`.
pub fn hmget<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let names = (2..call.args.len()).map(|index| name(caller, call, index));
    let values = keys::read_all(Counters::of(caller)?, names.collect::<Result<_, _>>()?);
    later(async { Ok(resp::array(values.await?.into_iter().map(keys::value_frame))) })
}

/// `HEXISTS`: 1 if the field has a value.
pub fn hexists<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    Counters::of(caller)?.exists(&name(caller, call, 2)?).reply(resp::flag)
}

/// `HSETNX`: as `SETNX`.
pub fn hsetnx<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let name = name(caller, call, 2)?;
    let value = keys::value(call, 3, &name)?;
    Counters::of(caller)?.set_if_new(name, value).reply(resp::flag)
}

/// `HSET` and `HMSET`: as `SET`, for each field in turn, until one is refused. `HSET` returns how many had
/// no value.
pub fn hset<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let is_hmset = is(call.args.at(0), "hmset");
    if !call.args.len().is_multiple_of(2) {
        return Err(wrong_arity(if is_hmset { "hmset" } else { "hset" }));
    }
    let mut fields = Vec::new();
    for index in (2..call.args.len()).step_by(2) {
        let name = name(caller, call, index)?;
        let value = keys::value(call, index + 1, &name)?;
        fields.push((name, value));
    }
    let counters = Counters::of(caller)?;
    later(async move {
        let mut added = 0;
        for (name, value) in fields {
            added += u64::from(counters.clone().set(name, value)?.wait().await?);
        }
        Ok(if is_hmset { resp::ok() } else { resp::integer(added) })
    })
}

/// `HGETALL`: the fields that the user may see, in order, with their values.
pub fn hgetall<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let counters = Counters::of(caller)?;
    let key = wording::tag_name(call.args.at(1))?.to_owned();
    let prefix = field_name(&key, "");
    // An empty reply would say that the key has no fields.
    counters.user.check_sees(&prefix)?;
    later(async move {
        let mut names = counters.fields(&key, MOST_FIELDS + 1).await?;
        if names.len() > MOST_FIELDS {
            let cause = format!("HGETALL gives at most {MOST_FIELDS} fields; use HMGET, or SCAN");
            return Err(Code::Limit.because(cause).about(key));
        }
        names.retain(|name| counters.user.sees(name));
        let values = keys::read_all(counters.clone(), names.clone()).await?;
        counters.note_listed(&key);
        let fields = names.iter().map(|name| &name[prefix.len()..]).zip(values);
        let present = fields.filter(|(_, value)| value.is_some());
        Ok(resp::map(present.map(|(field, value)| (field, keys::value_frame(value)))))
    })
}

/// The checked name of the counter for the field at `index`.
fn name(caller: &Caller<'_>, call: Call<'_>, index: usize) -> Result<String, Refusal> {
    caller.tag_name(&joined(call, index))
}

fn joined(call: Call<'_>, index: usize) -> Vec<u8> {
    [call.args.at(1), &[FIELD_SEPARATOR as u8], call.args.at(index)].concat()
}
