//! The commands that draw IDs.

use std::sync::Arc;

use super::call::{Call, Outcome, Reply, is, served, syntax_error};
use super::caller::Caller;
use super::counters::Counters;
use super::id_replies::IdReplies;
use super::new_counters;
use super::view::{CounterEvent, View, ViewFailure};
use crate::engine::{
    Done, DrawRequest, Drawn, Error, Ids, MAX_NARROW_ID, Operation, Registry, Source, TagState,
    TokenCodec,
};
use crate::server::refusal::{Code, Refusal};
use crate::server::resp;
use crate::server::wording::about;

/// Identical small `NEXTIDS` commands in a row share one draw, of up to this many IDs.
const MAX_JOINED_IDS: u64 = 4096;

/// The most IDs that one `NEXTIDS` gives a script, which must hold them all.
const MAX_SCRIPT_IDS: u64 = 1000;

/// The format of `INCR` and `INCRBY`.
const COUNTER: IdFormat = IdFormat { as_string: Some(false), with_token: false, counter: true };

/// `NEXTID`: one ID. Identical commands right behind it share the draw.
pub fn nextid<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let format = IdFormat::parse(call, 2, "withtoken")?;
    draw(caller, call, call.args.at(1), DrawRequest::UpTo(call.repeats()), format)
}

/// `NEXTIDS`: an array of exactly `count` IDs.
pub fn nextids<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let not_positive = || Code::Err.because("value is out of range, must be positive");
    let name = call.args.at(1);
    let count = count(caller, name, call.integer(2)?)?.ok_or_else(not_positive)?;
    if count > MAX_SCRIPT_IDS && caller.view.as_ref().is_some_and(View::is_script) {
        let cause = format!("NEXTIDS gives a script at most {MAX_SCRIPT_IDS} IDs; use INCRBY");
        return Err(Code::Limit.because(cause));
    }
    draw(caller, call, name, DrawRequest::Exactly(count), IdFormat::parse(call, 3, "withtokens")?)
}

/// `INCR`: one ID, always as an integer.
pub fn incr<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    draw(caller, call, call.args.at(1), DrawRequest::UpTo(call.repeats()), COUNTER)
}

/// `INCRBY`: draws consecutive IDs, and returns the last. `INCRBY tag 1` is what redis-py's
/// `incr()` sends, so it is treated as `INCR`.
pub fn incrby<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    count_up(caller, call, call.args.at(1), 2)
}

/// Draws as many consecutive IDs from the counter `name` as the argument at `index` says.
#[inline]
pub fn count_up<'a>(
    caller: &mut Caller<'a>,
    call: Call<'_>,
    name: &[u8],
    index: usize,
) -> Outcome<'a> {
    match count(caller, name, call.integer(index)?)? {
        Some(1) => draw(caller, call, name, DrawRequest::UpTo(call.repeats()), COUNTER),
        Some(count) => draw(caller, call, name, DrawRequest::Consecutive(count), COUNTER),
        None => {
            let refusal =
                Code::Unsafe.because("INCRBY below 1 would repeat IDs; GET reads without drawing");
            Err(refusal.about(caller.tag_name(name)?))
        }
    }
}

/// Answers from the IDs in memory if it can, and otherwise leaves the request to [`draw_later`].
#[inline]
fn draw<'a>(
    caller: &mut Caller<'a>,
    call: Call<'_>,
    name: &[u8],
    request: DrawRequest,
    format: IdFormat,
) -> Outcome<'a> {
    let at_once = caller.with_tag(name, |tag| {
        let state = tag.state();
        let all_repeats = || match request {
            DrawRequest::Exactly(count) => {
                let times = call.repeats().min(MAX_JOINED_IDS / count);
                if times > 1 {
                    tag.try_draw(&state, DrawRequest::Exactly(count * times)).ok()
                } else {
                    None
                }
            }
            _ => None,
        };
        format.check(&state, &tag.name).ok()?;
        let ids = match &caller.view {
            None => all_repeats().or_else(|| tag.try_draw(&state, request).ok())?,
            Some(view) => {
                let ids = tag.try_draw(&state, conditional(view, &tag.name, request)).ok()?;
                view.note(&tag.name, event_of(&ids, &state));
                ids
            }
        };
        // The IDs may be from after a change of the key.
        let codec = if format.with_token { Some(tag.state().codec(&tag.name).ok()?) } else { None };
        Some(format.reply(ids, request, Some(&state), None, codec))
    });
    match at_once {
        Some(reply) => Ok(reply),
        None => draw_later(caller, name, request, format),
    }
}

/// The other paths of a draw: a strict tag or a member, a tag's first use, a wait for IDs, or a
/// refusal to put into words.
#[cold]
fn draw_later<'a>(
    caller: &Caller<'a>,
    name: &[u8],
    request: DrawRequest,
    format: IdFormat,
) -> Outcome<'a> {
    let name = caller.tag_name(name)?;
    let registry = &caller.service.registry;
    let view = caller.view.clone();
    let script = view.clone().filter(View::is_script);
    if script.is_none()
        && let Some(source) = registry.queued_source(&name, Operation::Draw(request))
    {
        let drawn = begin_draw(registry, source, request, format, view).map_err(about(&name))?;
        return Ok(Reply::Queued(Box::pin(drawn), commands(request)));
    }
    // Only this one command has been taken from the input.
    let request = if let DrawRequest::UpTo(_) = request { DrawRequest::UpTo(1) } else { request };
    let counters = Counters::of(caller)?;
    Ok(Reply::Later(Box::pin(async move {
        if let Some(view) = &script {
            if !format.with_token
                && let Some(ids) =
                    new_counters::hold_draw(&counters, view, &name, request.least()).await?
            {
                return reply_held(registry, &name, ids, request, format);
            }
            new_counters::create(&counters, view, &name).await?;
        }
        let source = registry.open_to_draw(&name, format.with_token).await.map_err(about(&name))?;
        begin_draw(registry, source, request, format, view).map_err(about(&name))?.await
    })))
}

/// The reply for IDs that a script holds. Their tag may not exist yet.
fn reply_held<'a>(
    registry: &Registry,
    name: &str,
    ids: Ids,
    request: DrawRequest,
    format: IdFormat,
) -> Outcome<'a> {
    let Some(source) = registry.tags().source(name) else {
        return Ok(format.reply(ids, request, None, None, None));
    };
    let state = source.tag.state();
    format.check(&state, name).map_err(about(name))?;
    Ok(format.reply(ids, request, Some(&state), source.suffix(), None))
}

/// Refuses a format that the source can't give, or else begins the draw. The future answers all the
/// commands that `request` stands for.
fn begin_draw<'a>(
    registry: &'a Registry,
    source: Source,
    request: DrawRequest,
    format: IdFormat,
    view: Option<View>,
) -> Result<impl Future<Output = Outcome<'a>> + Send + use<'a>, Refusal> {
    format.check(&source.tag.state(), source.name())?;
    let asked = view.as_ref().map_or(request, |view| conditional(view, source.name(), request));
    let drawn = registry.begin(source.clone(), Operation::Draw(asked));
    Ok(finish_draw(registry, source, request, format, view, drawn))
}

/// The replies of plain requests for one ID that were queued together. `is_incr` is false for `NEXTID`.
pub async fn answer_drawn<'a>(
    registry: &'a Registry,
    drawn: Drawn<'a>,
    is_incr: bool,
) -> Outcome<'a> {
    match drawn.all_ids() {
        Some(ids) => Ok(Reply::Integers(ids)),
        // This is rare, and would make every such future large.
        None => Box::pin(answer_each(registry, drawn, is_incr)).await,
    }
}

async fn answer_each<'a>(registry: &'a Registry, drawn: Drawn<'a>, is_incr: bool) -> Outcome<'a> {
    let format = if is_incr { COUNTER } else { IdFormat::default() };
    let mut outcomes = Vec::new();
    for (source, request, done) in drawn.into_each() {
        outcomes.push(finish_draw(registry, source, request, format, None, done).await);
    }
    Ok(Reply::Several(outcomes))
}

/// Waits for a draw, and answers all the commands that `request` stands for.
async fn finish_draw<'a>(
    registry: &'a Registry,
    source: Source,
    request: DrawRequest,
    format: IdFormat,
    view: Option<View>,
    drawn: impl Future<Output = Result<Done, Error>>,
) -> Outcome<'a> {
    let answer = |done: Result<Done, Error>, request| {
        match (&view, &done) {
            (Some(view), Ok(done)) => {
                view.note(source.name(), event_of(&done.ids, &source.tag.state()));
            }
            (Some(view), Err(Error::Conflict)) => view.fail(ViewFailure::Conflict),
            _ => {}
        }
        let Done { source: found, ids, .. } = done?;
        // A change during the wait may have made the tag wide, or replaced its key.
        let found = found.as_ref().unwrap_or(&source);
        let state = found.tag.state();
        Ok::<_, Refusal>(format.reply(
            ids,
            request,
            Some(&state),
            found.suffix(),
            format.check(&state, source.name())?,
        ))
    };
    let first = answer(drawn.await, request).map_err(about(source.name()));
    let mut left = commands(request) - served(&first);
    if left == 0 {
        return first;
    }
    // Identical commands share an error. If they only ran short, the rest ask again.
    let mut outcomes = vec![first];
    while left > 0 {
        let next = match outcomes.last() {
            Some(Err(refusal)) => Err(refusal.clone()),
            _ => {
                let rest = DrawRequest::UpTo(left);
                let drawn = Box::pin(registry.begin(source.clone(), Operation::Draw(rest))).await;
                answer(drawn, rest).map_err(about(source.name()))
            }
        };
        left -= served(&next);
        outcomes.push(next);
    }
    Ok(Reply::Several(outcomes))
}

/// The request of one command, on the condition that the counter is still as the view has read it.
fn conditional(view: &View, name: &str, request: DrawRequest) -> DrawRequest {
    match view.condition(name) {
        Some(last) => {
            DrawRequest::From { first: (last.unwrap_or(0) + 1) as u64, count: request.least() }
        }
        None => request,
    }
}

/// What a draw tells a view. A snowflake tag has no value to compare.
fn event_of(ids: &Ids, state: &TagState) -> CounterEvent {
    match (ids.clone().next(), ids.clone().last(), state.settings.snowflake()) {
        (Some(first), Some(last), None) => CounterEvent::Drew { first, last },
        _ => CounterEvent::Found,
    }
}

/// How many identical commands the request stands for.
fn commands(request: DrawRequest) -> u64 {
    if let DrawRequest::UpTo(repeats) = request { repeats } else { 1 }
}

/// The count of `NEXTIDS` or `INCRBY`, or `None` if it is below 1. Refuses one above
/// `limits.batch`.
#[inline]
fn count(caller: &Caller<'_>, name: &[u8], count: i64) -> Result<Option<u64>, Refusal> {
    let count = u64::try_from(count).unwrap_or(0);
    if let Err(refusal) = caller.service.limits.check_batch(count) {
        return Err(refusal.about(caller.tag_name(name)?));
    }
    Ok((count > 0).then_some(count))
}

/// How a command wants its IDs written.
#[derive(Clone, Copy, Default)]
struct IdFormat {
    /// Whether IDs are bulk strings. `None` leaves it to the tag.
    as_string: Option<bool>,
    with_token: bool,
    /// Whether the command is `INCR` or `INCRBY`, whose reply must be an integer. A bulk string is
    /// exact in every client, but by their sources it breaks the typed `incr()` of phpredis,
    /// hiredis and Jedis.
    counter: bool,
}

impl IdFormat {
    #[inline(always)]
    fn parse(call: Call<'_>, from: usize, token_option: &str) -> Result<Self, Refusal> {
        let mut format = Self::default();
        let mut options = call.args.from(from);
        while let Some(option) = options.next() {
            if is(option, token_option) && !format.with_token {
                format.with_token = true;
            } else if is(option, "as") && format.as_string.is_none() {
                let kind = options.next().filter(|kind| is(kind, "int") || is(kind, "string"));
                format.as_string = Some(is(kind.ok_or_else(syntax_error)?, "string"));
            } else {
                return Err(syntax_error());
            }
        }
        Ok(format)
    }

    /// Refuses a format that the tag can't give, and returns the codec if tokens are wanted. It
    /// comes before the draw, so that a refusal consumes no ID.
    #[inline]
    fn check(self, state: &TagState, name: &str) -> Result<Option<Arc<TokenCodec>>, Refusal> {
        // JavaScript rounds large integers without an error: 1,000 `INCR`s near 1.9e18 gave 2 to 5
        // distinct values in node-redis and ioredis. node-redis 4 and 5 go wrong from 2^53 - 47.
        if self.counter && !state.settings.allows_incr() {
            return Err(Code::Unsafe.because(format!(
                "its IDs can pass {MAX_NARROW_ID}, where JavaScript clients round integers into \
                 duplicates; use NEXTID, or set wide_incr to true"
            )));
        }
        if self.with_token { Ok(Some(state.codec(name)?)) } else { Ok(None) }
    }

    #[inline]
    fn reply<'a>(
        self,
        ids: Ids,
        request: DrawRequest,
        state: Option<&TagState>,
        suffix: Option<&str>,
        codec: Option<Arc<TokenCodec>>,
    ) -> Reply<'a> {
        if let DrawRequest::Consecutive(_) = request {
            return Reply::Frame(
                resp::integer(ids.last().expect("at least one was wanted")).into(),
            );
        }
        let as_string =
            self.as_string.unwrap_or(state.is_some_and(|state| state.settings.as_string));
        let array_len = if let DrawRequest::Exactly(count) = request { Some(count) } else { None };
        let text = match state {
            Some(state) if self.as_string != Some(false) => state.format(suffix),
            _ => None,
        };
        Reply::Ids(IdReplies::new(ids, array_len, as_string, codec).with_format(text))
    }
}
