//! `EXPIRE` and its kin. Nothing ever expires, since a counter that did would start again.
//!
//! Code that keeps a counter for each day puts the date in the key, and sets an expiry only to tidy
//! up. For a tag with `ignore_expire`, these commands answer as Redis would, and do nothing.

use super::call::{Call, Outcome, Reply, is, reply};
use super::caller::Caller;
use super::counters::{Counters, KeyType};
use crate::engine::{Error, Registry, Source, field_name};
use crate::server::refusal::{Code, Refusal, excerpt};
use crate::server::resp;
use crate::server::wording::{self, about};

/// `EXPIRE`, `PEXPIRE`, `EXPIREAT` and `PEXPIREAT`: 1 if Redis would have set an expiry on a key that
/// has none.
pub fn expire<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let (counters, key) = target(caller, call)?;
    let would_set = would_set(call).and_then(|would_set| call.integer(2).map(|_| would_set));
    if_ignored(&caller.service.registry, key, move |key| {
        let would_set = would_set?;
        counters
            .key_type(&key)
            .reply(move |found| resp::flag(found != KeyType::Missing && would_set))
    })
}

/// `PERSIST`: 0, as for any key without an expiry.
pub fn persist<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    target(caller, call)?;
    reply(resp::flag(false))
}

/// `TTL` and `PTTL`: -1 for a counter, which never expires, and -2 if there is none.
pub fn ttl<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let (counters, key) = target(caller, call)?;
    counters
        .key_type(&key)
        .reply(|found| resp::integer(if found == KeyType::Missing { -2 } else { -1 }))
}

/// Runs the rest of a command that sets an expiry, if the name's tag or family has `ignore_expire`.
/// Otherwise it refuses the command.
pub fn if_ignored<'a>(
    registry: &'a Registry,
    name: String,
    run: impl FnOnce(String) -> Outcome<'a> + Send + 'a,
) -> Outcome<'a> {
    let go_on = |name: String, source: Option<Source>| {
        let is_ignored =
            source.is_some_and(|it| !it.tag.is_dropped() && it.tag.state().settings.ignore_expire);
        if is_ignored { run(name) } else { Err(refusal().about(name)) }
    };
    if let Some(known) = registry.tags().source(&name).filter(|it| it.check_open().is_ok()) {
        return go_on(name, Some(known));
    }
    Ok(Reply::Later(Box::pin(async move {
        let source = find_counter_or_field(registry, &name).await.map_err(about(&name))?;
        match go_on(name, source) {
            Ok(Reply::Later(pending) | Reply::Queued(pending, _)) => pending.await,
            outcome => outcome,
        }
    })))
}

/// The tag or member of this name, or else one that stands for the key's fields.
async fn find_counter_or_field(registry: &Registry, key: &str) -> Result<Option<Source>, Error> {
    let found = registry.find(key).await?.or_else(|| registry.tags().source(&field_name(key, "")));
    if found.is_some() {
        return Ok(found);
    }
    let fields = registry.fields(key, 1).await?;
    Ok(fields.first().and_then(|field| registry.tags().source(field)))
}

/// The command's key, which may be a hash's.
fn target<'a>(caller: &Caller<'a>, call: Call<'_>) -> Result<(Counters<'a>, String), Refusal> {
    let counters = Counters::of(caller)?;
    let key = wording::tag_name(call.args.at(1))?;
    if !counters.sees_key(key) {
        counters.user.check_sees(key)?;
    }
    Ok((counters, key.into()))
}

fn refusal() -> Refusal {
    Code::Unsafe.because(
        "a counter that expired would repeat its IDs; for a number that starts again each day, give \
         a tag a period, or if the date is in the name, set ignore_expire on its family",
    )
}

/// Whether the options let a key without an expiry get one. The errors are Redis's.
fn would_set(call: Call<'_>) -> Result<bool, Refusal> {
    let names = ["nx", "xx", "gt", "lt"];
    if let Some(other) = call.args.from(3).find(|option| !names.iter().any(|name| is(option, name)))
    {
        return Err(Code::Err.because(format!("Unsupported option {}", excerpt(other))));
    }
    let [nx, xx, gt, lt] = names.map(|name| call.args.from(3).any(|option| is(option, name)));
    if nx && (xx || gt || lt) {
        Err(Code::Err.because("NX and XX, GT or LT options at the same time are not compatible"))
    } else if gt && lt {
        Err(Code::Err.because("GT and LT options at the same time are not compatible"))
    } else {
        Ok(!xx && !gt)
    }
}
