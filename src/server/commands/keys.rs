//! Tags and members, seen as Redis keys that hold counters.
//!
//! By its source, Spring's `RedisAtomicLong` needs `GET`, `SETNX` and `SET tag 0 NX`.

use futures_util::future::try_join_all;
use tokio::task::coop::consume_budget;

use super::call::{Call, Outcome, Reply, is, later, syntax_error};
use super::caller::Caller;
use super::expiry::if_ignored;
use super::long::Names;
use super::operate::{self, operate};
use crate::common::pattern::Pattern;
use crate::engine::{Done, ErrorKind, Operation, Registry, check_name};
use crate::server::refusal::{Code, Refusal, excerpt};
use crate::server::resp::{self, Frame};
use crate::server::service::auth::{Role, User};
use crate::server::wording::about;

/// `GET`: one below the counter's next ID, or null if there is none. It draws nothing.
pub fn get<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let (name, registry) = (caller.tag_name(call.args.at(1))?, &caller.service.registry);
    operate(registry, name, Operation::Read, last_frame)
}

/// `MGET`: as `GET`, for each name. As in Redis, what is no counter gives null.
pub fn mget<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let names =
        call.args.from(1).map(|name| caller.tag_name(name)).collect::<Result<Vec<_>, _>>()?;
    let registry = &caller.service.registry;
    let get = move |name: String| async move {
        match registry.perform(&name, Operation::Read).await {
            Err(error) if error.kind() == ErrorKind::WrongKind => Ok(Frame::Null),
            done => done.map(last_frame).map_err(about(&name)),
        }
    };
    later(async move { try_join_all(names.into_iter().map(get)).await.map(resp::array) })
}

/// `SET`: creates or raises a counter, which takes an admin. With `NX` it only creates one, which any
/// user who may draw can do.
pub fn set<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let (name, registry) = (caller.tag_name(call.args.at(1))?, &*caller.service.registry);
    let (mut only_new, mut expires, mut options) = (false, false, call.args.from(3));
    while let Some(option) = options.next() {
        if ["ex", "px", "exat", "pxat"].iter().any(|expiry| is(option, expiry)) {
            options.next().and_then(resp::parse_integer).ok_or_else(syntax_error)?;
            expires = true;
        } else if is(option, "nx") {
            only_new = true;
        } else {
            return Err(syntax_error());
        }
    }
    let operation = match only_new {
        true => value(call, &name).map(Operation::SetIfNew),
        false => {
            caller.user()?.require(Role::Admin, "set").and(value(call, &name)).map(Operation::Set)
        }
    };
    let answer =
        move |done: Done| if only_new && done.last.is_some() { Frame::Null } else { resp::ok() };
    let set = move |name| operate(registry, name, operation?, answer);
    if expires { if_ignored(registry, name, set) } else { set(name) }
}

/// `SETNX`: creates a counter unless it exists, and returns 1 if it did.
pub fn setnx<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let (name, registry) = (caller.tag_name(call.args.at(1))?, &caller.service.registry);
    let operation = Operation::SetIfNew(value(call, &name)?);
    operate(registry, name, operation, |done| resp::integer(u8::from(done.last.is_none())))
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

/// Refuses a command that would lower or delete a tag, and says why.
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

/// Counts the arguments that name a live tag or a used member. An invalid name, or one that the
/// user may not see, counts as missing, and is no error.
fn count_existing<'a>(
    caller: &Caller<'a>,
    call: Call<'_>,
) -> Result<impl Future<Output = Result<u64, Refusal>> + use<'a>, Refusal> {
    let (user, registry) = (caller.user()?, &caller.service.registry);
    let names = call.args.from(1).filter_map(|name| check_name(name).ok());
    let names: Vec<String> = names.filter(|name| user.sees(name)).map(Into::into).collect();
    Ok(async move {
        let each = async |name: &String| operate::exists(registry, name).await.map_err(about(name));
        let found = try_join_all(names.iter().map(each)).await?;
        Ok(found.into_iter().map(u64::from).sum())
    })
}

/// The reply of `GET`.
pub fn last_frame(done: Done) -> Frame {
    done.last.map_or(Frame::Null, |last| resp::bulk(last.to_string()))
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
