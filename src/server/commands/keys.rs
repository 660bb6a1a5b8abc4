//! Tags and members, seen as Redis keys that hold counters.
//!
//! By its source, Spring's `RedisAtomicLong` needs `GET`, `SETNX` and `SET tag 0 NX`.

use futures_util::future::try_join_all;
use tokio::task::coop::consume_budget;

use super::call::{Call, Outcome, Reply, is, later, syntax_error};
use super::caller::Caller;
use super::counters::{Counters, KeyType};
use super::expiry::if_ignored;
use super::long::TagNames;
use super::work::Work;
use crate::common::pattern::Pattern;
use crate::engine::{Error, MAX_ID, Registry, check_name};
use crate::server::refusal::{Code, Refusal, excerpt};
use crate::server::resp::{self, Frame};
use crate::server::service::auth::User;

/// `GET`: one below the counter's next ID, or null if there is none. It draws nothing.
pub fn get<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    Counters::of(caller)?.read(caller.tag_name(call.args.at(1))?).reply(value_frame)
}

/// `MGET`: as `GET`, for each name.
pub fn mget<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let names = call.args.from(1).map(|name| caller.tag_name(name)).collect::<Result<_, _>>()?;
    let values = read_all(Counters::of(caller)?, names);
    later(async { Ok(resp::array(values.await?.into_iter().map(value_frame))) })
}

/// Reads the counters together. As in Redis, what is no counter has no value.
pub async fn read_all(
    counters: Counters<'_>,
    names: Vec<String>,
) -> Result<Vec<Option<i64>>, Refusal> {
    let read = async |name| match counters.clone().read(name).wait().await {
        Err(refusal) if refusal.code == Code::WrongKind => Ok(None),
        value => value,
    };
    try_join_all(names.into_iter().map(read)).await
}

/// `SET`: creates or raises a counter. With `NX` it only creates one.
pub fn set<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let counters = Counters::of(caller)?;
    let name = caller.tag_name(call.args.at(1))?;
    let (mut only_new, mut expires) = (false, false);
    let mut options = call.args.from(3);
    while let Some(option) = options.next() {
        if ["ex", "px", "exat", "pxat"].iter().any(|expiry| is(option, expiry)) {
            options.next().and_then(resp::parse_integer).ok_or_else(syntax_error)?;
            expires = true;
        } else if is(option, "nx") {
            only_new = true;
        } else if is(option, "xx") || is(option, "get") {
            return Err(Code::Unsupported.because(
                "SET has no XX or GET; to compare and set, use WATCH or a script, or else use INCRBY",
            ));
        } else if !is(option, "keepttl") {
            return Err(syntax_error());
        }
    }
    let value = value(call, 2, &name);
    let set = move |name: String| {
        if only_new {
            let answer = |is_new| if is_new { resp::ok() } else { Frame::Null };
            counters.set_if_new(name, value?).reply(answer)
        } else {
            counters.set(name, value?)?.reply(|_| resp::ok())
        }
    };
    if expires { if_ignored(&caller.service.registry, name, set) } else { set(name) }
}

/// `SETEX` and `PSETEX`: as `SET` with an expiry. Laravel's `put` sends it, and so does the script of its
/// `add`.
pub fn setex<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let counters = Counters::of(caller)?;
    let name = caller.tag_name(call.args.at(1))?;
    let value = call.integer(2).and_then(|_| value(call, 3, &name));
    if_ignored(&caller.service.registry, name, move |name| {
        counters.set(name, value?)?.reply(|_| resp::ok())
    })
}

/// `SETNX`: creates a counter unless it exists, and returns 1 if it did.
pub fn setnx<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let name = caller.tag_name(call.args.at(1))?;
    let value = value(call, 2, &name)?;
    Counters::of(caller)?.set_if_new(name, value).reply(resp::flag)
}

/// `EXISTS`: how many of the given keys exist.
pub fn exists<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let counters = Counters::of(caller)?;
    if call.args.len() == 2 {
        let found = type_if_seen(counters, call.args.at(1));
        return found.reply(|found| resp::flag(found != KeyType::Missing));
    }
    let keys: Vec<_> = call.args.from(1).map(Vec::from).collect();
    later(async move {
        let each = keys.iter().map(|key| type_if_seen(counters.clone(), key).wait());
        let found = try_join_all(each).await?;
        Ok(resp::integer(found.into_iter().filter(|it| *it != KeyType::Missing).count()))
    })
}

/// `TYPE`: `string` for a counter, as in Redis, and `hash` for a key that has fields.
pub fn type_of<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    type_if_seen(Counters::of(caller)?, call.args.at(1)).reply(|found| match found {
        KeyType::Missing => resp::simple("none"),
        KeyType::Counter => resp::simple("string"),
        KeyType::Hash => resp::simple("hash"),
    })
}

/// `KEYS`: all tags that match the pattern.
pub fn keys<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    matching(caller, call.args.at(1))
}

/// Lists the tags that match the pattern `text` and that the user may see, in order.
pub fn matching<'a>(caller: &Caller<'a>, text: &[u8]) -> Outcome<'a> {
    caller.service.registry.check_listed()?;
    let user = caller.user()?.clone();
    let tags = caller.service.registry.tags().from(0);
    Ok(Reply::Long(TagNames::new(tags, None, user, Some(pattern(text)?))))
}

/// `DBSIZE`: how many tags the user may see.
pub fn dbsize<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    let user = caller.user()?.clone();
    let registry = &caller.service.registry;
    later(async move { Ok(resp::integer(count_visible(registry, &user).await?)) })
}

/// Refuses a command that would lower or delete a tag, and says why.
pub fn refuse<'a>(_: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let command = excerpt(call.args.at(0)).to_uppercase();
    let refusal = Code::Unsafe
        .because(format!("{command} could repeat an ID; tags only rise, and TAG DROP retires one"));
    match call.args.get(1) {
        Some(tag) if !command.starts_with("FLUSH") => Err(refusal.about(excerpt(tag))),
        _ => Err(refusal),
    }
}

/// Counts the tags that the user may see, leaving out dropped ones. Fails while a store's tags are unknown.
pub async fn count_visible(registry: &Registry, user: &User) -> Result<u64, Error> {
    registry.check_listed()?;
    if user.sees_all {
        return Ok(registry.tags().live_count());
    }
    let mut count = 0;
    for tag in registry.tags().all() {
        count += u64::from(user.sees(&tag.name) && !tag.is_dropped());
        // Other connections get their turns, since there can be a million tags.
        consume_budget().await;
    }
    Ok(count)
}

/// What the key holds. An invalid name, or one that the user may not see, counts as missing, and is no
/// error.
fn type_if_seen<'a>(counters: Counters<'a>, key: &[u8]) -> Work<'a, KeyType> {
    match check_name(key) {
        Ok(key) if counters.sees_key(key) => counters.key_type(key),
        _ => Work::Ready(KeyType::Missing),
    }
}

/// The reply of `GET`.
pub fn value_frame(value: Option<i64>) -> Frame {
    value.map_or(Frame::Null, |last| resp::bulk(last.to_string()))
}

/// The argument at `index`, as the value to set the counter `name` to.
pub fn value(call: Call<'_>, index: usize, name: &str) -> Result<u64, Refusal> {
    let refusal = match call.integer(index).map(u64::try_from) {
        Ok(Ok(value @ ..=MAX_ID)) => return Ok(value),
        Ok(Ok(_)) => Code::Exhausted.because(format!("an ID is at most {MAX_ID}")),
        Ok(Err(_)) => Code::Unsafe.because("IDs are never negative; give 0 or more"),
        Err(_) => Code::WrongKind.because(
            "a counter holds only an integer in plain digits; turn the client's serializer off, and keep \
             other values in Redis",
        ),
    };
    Err(refusal.about(name))
}

/// Reads an argument as a glob pattern.
pub fn pattern(text: &[u8]) -> Result<Pattern, Refusal> {
    String::from_utf8_lossy(text)
        .into_owned()
        .try_into()
        .map_err(|cause: String| Code::Limit.because(cause))
}
