//! The `TAG` subcommands that change and list tags.

use super::call::{Call, Outcome, is, later, syntax_error, wrong_arity};
use super::caller::Caller;
use super::keys;
use super::work::Work;
use crate::engine::{Asker, Boundary, Done, Error, GivenSettings, Operation, Registry, Skipped};
use crate::server::refusal::{Code, Refusal};
use crate::server::resp::{self, Frame};
use crate::server::wording::about;

/// The most names in each list of a reply to `TAG SKIP`.
const NAMES_IN_REPLY: usize = 1000;

/// `TAG CREATE`. It also succeeds if the tag exists with these very settings.
pub fn create<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let (name, registry) = target(caller, call)?;
    let mut words: Vec<_> = call.args.from(3).collect();
    let is_forced = words.len() % 2 == 1 && words.pop_if(|last| is(last, "force")).is_some();
    let given = given_settings(&words, "tag|create", &name)?;
    if is_forced && !given.has("start") {
        return Err(Code::Err.because("FORCE needs a start").about(name));
    }
    later(async move { done(registry.create(&name, &given, asker(is_forced)).await, &name) })
}

/// `TAG ALTER`: changes the given settings, and keeps the rest.
pub fn alter<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let (name, registry) = target(caller, call)?;
    let words: Vec<_> = call.args.from(3).collect();
    let given = given_settings(&words, "tag|alter", &name)?;
    later(async move { done(registry.alter(&name, &given, Asker::Admin).await, &name) })
}

/// `TAG ADVANCE`: makes the tag's later IDs higher than the given one.
pub fn advance<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let (name, registry) = target(caller, call)?;
    let id = call.id(3)?;
    let is_forced = has_option(call, "force")?;
    operate(registry, name, Operation::Advance(id, asker(is_forced)), |_| resp::ok())
}

/// `TAG IMPORT`, which `nextid import` sends: creates or raises a counter, so that its next ID is
/// above another system's last. The reply is what the name stands for, and what `GET` gave before.
pub fn import<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let (name, registry) = target(caller, call)?;
    let id = call.id(3)?;
    let operation =
        if has_option(call, "dryrun")? { Operation::Read } else { Operation::Import(id) };
    operate(registry, name, operation, |done| {
        let is_member = done.source.as_ref().is_some_and(|source| source.member.is_some());
        resp::array([
            resp::bulk(if is_member { "member" } else { "tag" }),
            keys::value_frame(done.last),
        ])
    })
}

/// `TAG SKIP`: ends the doubt of the tags that match. The reply has the first names of those that it has
/// moved and of those still in doubt, and how many they are.
pub fn skip<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    // A pattern also covers names that the store has forgotten, and the reply names other tags.
    if !caller.user()?.sees_all {
        return Err(Code::NoPerm.because("TAG SKIP needs a user who may see every tag"));
    }
    let tags = keys::pattern(call.args.at(2))?;
    let ids = u64::try_from(call.integer(3)?)
        .map_err(|_| Code::Err.because("a skip can't be negative"))?;
    let dry_run = has_option(call, "dryrun")?;
    let registry = &caller.service.registry;
    later(async move {
        let Skipped { moved, in_doubt, needs_general_skip } =
            registry.skip(&tags, ids, dry_run).await?;
        let first = |names: &[String]| {
            resp::array(names.iter().take(NAMES_IN_REPLY).cloned().map(resp::bulk))
        };
        Ok(resp::map([
            ("moved", first(&moved)),
            ("moved_count", resp::integer(moved.len() as u64)),
            ("in_doubt", first(&in_doubt)),
            ("in_doubt_count", resp::integer(in_doubt.len() as u64)),
            ("needs_general_skip", resp::flag(needs_general_skip)),
        ]))
    })
}

/// `TAG ROTATE`: gives the tag's later IDs their tokens from another key.
pub fn rotate<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let (name, registry) = target(caller, call)?;
    let key = String::from_utf8_lossy(call.args.at(3)).into_owned();
    let boundary = match call.args.from(4).collect::<Vec<_>>()[..] {
        [] => Boundary::Next,
        [from, _] if is(from, "from") => Boundary::At(call.id(5)?),
        [from, _, force] if is(from, "from") && is(force, "force") => Boundary::Forced(call.id(5)?),
        _ => return Err(syntax_error()),
    };
    later(async move {
        match registry.rotate(&name, &key, boundary).await {
            // The argument is not repeated, since it may be the key itself.
            Err(Error::UnknownKey { .. }) => {
                let cause = "the key must be a name under [keys] in this node's config file";
                Err(Code::Err.because(cause).about(name))
            }
            result => done(result, &name),
        }
    })
}

/// `TAG DROP`. The tag's marks and fixed settings stay in the store.
pub fn drop_tag<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let (name, registry) = target(caller, call)?;
    later(async move { done(registry.drop_tag(&name).await, &name) })
}

/// `TAG PURGE`: forgets a dropped tag that was never used.
pub fn purge<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let (name, registry) = target(caller, call)?;
    later(async move { done(registry.purge(&name).await, &name) })
}

/// `TAG LIST`: as `KEYS`, but the pattern may be left out.
pub fn list<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    if call.args.len() > 3 {
        return Err(wrong_arity("tag|list"));
    }
    keys::matching(caller, call.args.get(2).unwrap_or(b"*"))
}

fn target<'a>(caller: &Caller<'a>, call: Call<'_>) -> Result<(String, &'a Registry), Refusal> {
    Ok((caller.tag_name(call.args.at(2))?, &caller.service.registry))
}

/// People and setup scripts send a command again after a loss, with its old number. So a number counts as an
/// admin's word only with `FORCE`.
fn asker(is_forced: bool) -> Asker {
    if is_forced { Asker::Admin } else { Asker::Program }
}

/// Reads the one option of `TAG ADVANCE`, `TAG IMPORT` and `TAG SKIP`.
fn has_option(call: Call<'_>, name: &str) -> Result<bool, Refusal> {
    match call.args.from(4).collect::<Vec<_>>()[..] {
        [] => Ok(false),
        [option] if is(option, name) => Ok(true),
        _ => Err(syntax_error()),
    }
}

fn given_settings(words: &[&[u8]], command: &str, name: &str) -> Result<GivenSettings, Refusal> {
    let invalid = |cause: String| Code::Err.because(cause).about(name);
    let words: Result<Vec<_>, _> = words.iter().copied().map(str::from_utf8).collect();
    let words = words.map_err(|_| invalid("settings and their values are UTF-8".into()))?;
    let (pairs, []) = words.as_chunks() else { return Err(wrong_arity(command)) };
    let mut given = GivenSettings::default();
    pairs.iter().try_for_each(|[setting, value]| given.set(setting, value)).map_err(invalid)?;
    Ok(given)
}

fn done(result: Result<(), Error>, name: &str) -> Result<Frame, Refusal> {
    result.map(|()| resp::ok()).map_err(about(name))
}

/// Carries out `operation` on a tag or a member, and replies with what `answer` makes of the outcome.
fn operate<'a>(
    registry: &'a Registry,
    name: String,
    operation: Operation,
    answer: impl FnOnce(Done) -> Frame + Send + 'a,
) -> Outcome<'a> {
    Work::of(registry, name, operation, |name, done| async { done.map_err(about(name)) })
        .reply(answer)
}
