//! Tags, seen as Redis keys that hold counters.
//!
//! By its source, Spring's `RedisAtomicLong` needs `GET`, `SETNX` and `SET tag 0 NX`.

use std::sync::Arc;

use tokio::task::coop::consume_budget;

use super::call::{Call, Outcome, Reply, is, later, syntax_error};
use super::caller::Caller;
use super::long::Names;
use crate::common::pattern::Pattern;
use crate::engine::{Registry, Tag, check_name, last_value};
use crate::server::refusal::{Code, Refusal, excerpt};
use crate::server::resp;
use crate::server::service::auth::{Role, User};
use crate::server::wording::about;

/// `GET`: one below the tag's next ID, or null if there is no such tag. It draws nothing.
pub fn get<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let (name, registry) = (caller.tag_name(call.args.at(1))?, &caller.service.registry);
    later(async move {
        let Some(tag) = live(registry, &name).await? else { return Ok(resp::Frame::Null) };
        Ok(resp::bulk(last_value(&tag).await.map_err(about(&name))?.to_string()))
    })
}

/// `SET`: creates or raises a tag, which takes an admin. With `NX` it only creates one, which any
/// user who may draw can do.
pub fn set<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let (name, registry) = (caller.tag_name(call.args.at(1))?, &caller.service.registry);
    if call
        .args
        .from(3)
        .any(|option| ["ex", "px", "exat", "pxat"].iter().any(|expiry| is(option, expiry)))
    {
        return Err(Code::Unsafe
            .because("a tag that expired would repeat its IDs; leave out the expiry")
            .about(name));
    }
    if !call.args.from(3).all(|option| is(option, "nx")) {
        return Err(syntax_error());
    }
    let only_new = call.args.len() > 3;
    if !only_new {
        caller.user()?.require(Role::Admin, "set")?;
    }
    let value = value(call, &name)?;
    later(async move {
        let set = match only_new {
            true => registry.set_if_new(&name, value).await,
            false => registry.set(&name, value).await.map(|()| true),
        };
        Ok(if set.map_err(about(&name))? { resp::ok() } else { resp::Frame::Null })
    })
}

/// `SETNX`: creates a tag unless it exists, and returns 1 if it did.
pub fn setnx<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let (name, registry) = (caller.tag_name(call.args.at(1))?, &caller.service.registry);
    let value = value(call, &name)?;
    later(async move {
        let created = registry.set_if_new(&name, value).await.map_err(about(&name))?;
        Ok(resp::integer(u8::from(created)))
    })
}

/// `EXISTS`: how many of the given tags exist.
pub fn exists<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let count = count_existing(caller, call)?;
    later(async { count.await.map(resp::integer) })
}

/// `TYPE`: `string` for a tag, as for a counter in Redis, and otherwise `none`.
pub fn type_of<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let count = count_existing(caller, call)?;
    later(async { Ok(resp::simple(if count.await? > 0 { "string" } else { "none" })) })
}

/// `SCAN`: looks at `COUNT` tags from the cursor on, and lists those that match.
pub fn scan<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let cursor = str::from_utf8(call.args.at(1)).ok().and_then(|cursor| cursor.parse::<u64>().ok());
    let cursor = cursor.ok_or_else(|| Code::Err.because("invalid cursor"))?;
    let (mut wanted, mut count, mut strings) = (Pattern::any(), 10, true);
    for at in (2..call.args.len()).step_by(2) {
        match (call.args.at(at), call.args.get(at + 1).ok_or_else(syntax_error)?) {
            (option, text) if is(option, "match") => wanted = pattern(text)?,
            (option, kind) if is(option, "type") => strings = is(kind, "string"),
            (option, _) if is(option, "count") => {
                count = usize::try_from(call.integer(at + 1)?)
                    .ok()
                    .filter(|n| *n > 0)
                    .ok_or_else(syntax_error)?;
            }
            _ => return Err(syntax_error()),
        }
    }
    let (user, tags) = (caller.user()?.clone(), caller.service.registry.tags().from(cursor));
    Ok(Reply::Long(Names::new(tags, Some(count), user, strings.then_some(wanted))))
}

/// `KEYS`: all tags that match the pattern.
pub fn keys<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    matching(caller, call.args.at(1))
}

/// Lists the tags that match the pattern `text` and that the user may see, in order.
pub fn matching<'a>(caller: &Caller<'a>, text: &[u8]) -> Outcome<'a> {
    let (user, tags) = (caller.user()?.clone(), caller.service.registry.tags().from(0));
    Ok(Reply::Long(Names::new(tags, None, user, Some(pattern(text)?))))
}

/// `DBSIZE`: how many tags the user may see.
pub fn dbsize<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    let (user, registry) = (caller.user()?.clone(), &caller.service.registry);
    later(async move { Ok(resp::integer(count_visible(registry, &user).await)) })
}

/// Refuses a command that would lower, delete or expire a tag, and says why.
pub fn refuse<'a>(_: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let command = excerpt(call.args.at(0)).to_uppercase();
    let refusal = Code::Unsafe
        .because(format!("{command} could repeat an ID; tags only rise, and TAG DROP retires one"));
    Err(match call.args.get(1).filter(|_| !command.starts_with("FLUSH")) {
        Some(tag) => refusal.about(excerpt(tag)),
        None => refusal,
    })
}

/// Counts the tags that the user may see, leaving out dropped ones.
pub async fn count_visible(registry: &Registry, user: &User) -> u64 {
    if user.sees_all {
        return registry.tags().live_count();
    }
    let mut count = 0;
    for tag in registry.tags().all() {
        count += u64::from(user.sees(&tag.name) && !tag.is_dropped());
        // Other connections get their turns, since there can be a million tags.
        consume_budget().await;
    }
    count
}

/// Counts the arguments that name a live tag. An invalid name, or one that the user may not see,
/// counts as missing, and is no error.
fn count_existing<'a>(
    caller: &Caller<'a>,
    call: Call<'_>,
) -> Result<impl Future<Output = Result<u64, Refusal>> + use<'a>, Refusal> {
    let (user, registry) = (caller.user()?, &caller.service.registry);
    let names = call.args.from(1).filter_map(|name| check_name(name).ok());
    let names: Vec<String> = names.filter(|name| user.sees(name)).map(Into::into).collect();
    Ok(async move {
        let mut count = 0;
        for name in names {
            count += u64::from(live(registry, &name).await?.is_some());
        }
        Ok(count)
    })
}

async fn live(registry: &Registry, name: &str) -> Result<Option<Arc<Tag>>, Refusal> {
    let tag = registry.find(name).await.map_err(about(name))?;
    Ok(tag.filter(|tag| !tag.is_dropped()))
}

fn value(call: Call<'_>, name: &str) -> Result<u64, Refusal> {
    if call.integer(2)? < 0 {
        return Err(Code::Unsafe.because("IDs are never negative; give 0 or more").about(name));
    }
    call.id(2)
}

/// Reads an argument as a glob pattern.
pub fn pattern(text: &[u8]) -> Result<Pattern, Refusal> {
    String::from_utf8_lossy(text)
        .into_owned()
        .try_into()
        .map_err(|cause: String| Code::Limit.because(cause))
}
