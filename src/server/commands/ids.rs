//! The commands that draw IDs, and those that read them.

use std::sync::Arc;

use super::batch::IdBatch;
use super::call::{Call, Outcome, Reply, is, later, reply, served, syntax_error};
use super::caller::Caller;
use crate::engine::{
    Done, DrawRequest, Error, Ids, MAX_NARROW_ID, Operation, Registry, Source, Tag, TagState,
    TokenAnswer, TokenCodec, rfc3339,
};
use crate::server::refusal::{Code, Refusal};
use crate::server::resp::{self, Frame};
use crate::server::wording::about;

/// Identical small `NEXTIDS` commands in a row share one draw, of up to this many IDs.
const MAX_JOINED_IDS: u64 = 4096;

/// The format of `INCR` and `INCRBY`.
const COUNTER: IdFormat = IdFormat { as_string: Some(false), with_token: false, counter: true };

/// `NEXTID`: one ID. Identical commands right behind it share the draw.
pub fn nextid<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let format = IdFormat::parse(call, 2, "withtoken")?;
    draw(caller, call, DrawRequest::UpTo(call.repeats()), format)
}

/// `NEXTIDS`: an array of exactly `count` IDs.
pub fn nextids<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let not_positive = || Code::Err.because("value is out of range, must be positive");
    let count = count(caller, call)?.ok_or_else(not_positive)?;
    draw(caller, call, DrawRequest::Exactly(count), IdFormat::parse(call, 3, "withtokens")?)
}

/// `INCR`: one ID, always as an integer.
pub fn incr<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    draw(caller, call, DrawRequest::UpTo(call.repeats()), COUNTER)
}

/// `INCRBY`: draws consecutive IDs, and returns the last. `INCRBY tag 1` is what redis-py's
/// `incr()` sends, so it is treated as `INCR`.
pub fn incrby<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    match count(caller, call)? {
        Some(1) => incr(caller, call),
        Some(count) => draw(caller, call, DrawRequest::Consecutive(count), COUNTER),
        None => {
            let refusal =
                Code::Unsafe.because("INCRBY below 1 would repeat IDs; GET reads without drawing");
            Err(refusal.about(caller.tag_name(call.args.at(1))?))
        }
    }
}

/// `IDINFO`: the time and the fields of a snowflake ID, or the parts of a serial number. The
/// tag's own text is tried before a number, since it may be all digits too.
pub fn idinfo<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let (number, text) = (call.id(2), call.args.at(2).to_vec());
    read(caller, call, move |state, suffix| {
        let id = match state.id_of_text(suffix, &text) {
            Some(own) => own.or_else(|cause| number.map_err(|_| cause))?,
            None => number?,
        };
        if state.settings.snowflake().is_none() {
            let serial = state.serial(suffix, id)?;
            let date = serial.date.map(|date| ("date", resp::bulk(date.to_string())));
            let text = serial.text.map(|text| ("formatted", resp::bulk(text)));
            let sequence = ("sequence", id_frame(serial.sequence, state));
            return Ok(resp::map(date.into_iter().chain([sequence]).chain(text)));
        }
        let (unix_ms, fields) = state.decode(id)?;
        let time = [("time", resp::bulk(rfc3339(unix_ms))), ("unix_ms", resp::integer(unix_ms))];
        Ok(resp::map(
            time.into_iter()
                .chain(fields.into_iter().map(|(name, value)| (name, resp::integer(value)))),
        ))
    })
}

/// `IDENCODE`: the token of an ID.
pub fn idencode<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let id = call.id(2)?;
    token(caller, call, move |state, name| state.to_token(name, id), |token, _| resp::bulk(token))
}

/// `IDDECODE`: the ID of a token.
pub fn iddecode<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let text = call.args.at(2).to_vec();
    token(caller, call, move |state, name| state.id_of_token(name, &text), id_frame)
}

/// An ID as an integer or a string, as the tag's `reply` setting says.
pub fn id_frame(id: u64, state: &TagState) -> Frame {
    if state.settings.as_string { resp::bulk(id.to_string()) } else { resp::integer(id) }
}

/// Answers from the IDs in memory if it can, and otherwise leaves the request to [`draw_later`].
#[inline]
fn draw<'a>(
    caller: &mut Caller<'a>,
    call: Call<'_>,
    request: DrawRequest,
    format: IdFormat,
) -> Outcome<'a> {
    let at_once = caller.with_tag(call.args.at(1), |tag| {
        let state = tag.state();
        let all_repeats = || match request {
            DrawRequest::Exactly(count) => {
                let times = call.repeats().min(MAX_JOINED_IDS / count);
                (times > 1)
                    .then(|| tag.try_draw(&state, DrawRequest::Exactly(count * times)).ok())?
            }
            _ => None,
        };
        format.check(&state, &tag.name).ok()?;
        let ids = all_repeats().or_else(|| tag.try_draw(&state, request).ok())?;
        // The IDs may be from after a change of the key.
        let codec = format.with_token.then(|| tag.state().codec(&tag.name)).transpose().ok()?;
        Some(format.reply(ids, request, &state, None, codec))
    });
    at_once.map_or_else(|| draw_later(caller, call, request, format), Ok)
}

/// The other paths of a draw: a strict tag or a member, a tag's first use, a wait for IDs, or a
/// refusal to put into words.
#[cold]
fn draw_later<'a>(
    caller: &Caller<'a>,
    call: Call<'_>,
    request: DrawRequest,
    format: IdFormat,
) -> Outcome<'a> {
    let (name, registry) = (caller.tag_name(call.args.at(1))?, &caller.service.registry);
    if let Some(source) = registry.queued_source(&name, Operation::Draw(request)) {
        let drawn = begin_draw(registry, source, request, format).map_err(about(&name))?;
        return Ok(Reply::Queued(Box::pin(drawn), commands(request)));
    }
    // Only this one command has been taken from the input.
    let request = if let DrawRequest::UpTo(_) = request { DrawRequest::UpTo(1) } else { request };
    Ok(Reply::Later(Box::pin(async move {
        let source = registry.open_to_draw(&name, format.with_token).await.map_err(about(&name))?;
        begin_draw(registry, source, request, format).map_err(about(&name))?.await
    })))
}

/// Refuses a format that the source can't give, or else begins the draw. The future answers all the
/// commands that `request` stands for.
fn begin_draw<'a>(
    registry: &'a Registry,
    source: Source,
    request: DrawRequest,
    format: IdFormat,
) -> Result<impl Future<Output = Outcome<'a>> + Send + use<'a>, Refusal> {
    format.check(&source.tag.state(), source.name())?;
    let drawn = registry.begin(source.clone(), Operation::Draw(request));
    Ok(async move {
        let answer = |done: Result<Done, Error>, request| {
            let Done { source: found, ids, .. } = done?;
            // A change during the wait may have made the tag wide, or replaced its key.
            let found = found.as_ref().unwrap_or(&source);
            let state = found.tag.state();
            Ok::<_, Refusal>(format.reply(
                ids,
                request,
                &state,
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
                    let drawn =
                        Box::pin(registry.begin(source.clone(), Operation::Draw(rest))).await;
                    answer(drawn, rest).map_err(about(source.name()))
                }
            };
            left -= served(&next);
            outcomes.push(next);
        }
        Ok(Reply::Several(outcomes))
    })
}

/// How many identical commands the request stands for.
fn commands(request: DrawRequest) -> u64 {
    if let DrawRequest::UpTo(repeats) = request { repeats } else { 1 }
}

/// Answers from the settings of a tag or a member, without drawing. `read` gets a member's
/// suffix too. It waits only if the tag is not open in memory.
fn read<'a>(
    caller: &mut Caller<'a>,
    call: Call<'_>,
    read: impl FnOnce(&TagState, Option<&str>) -> Result<Frame, Refusal> + Send + 'a,
) -> Outcome<'a> {
    let open = |tag: &Arc<Tag>| tag.state().check_open().is_ok().then(|| tag.clone());
    if let Some(tag) = caller.with_tag(call.args.at(1), open) {
        return reply(read(&tag.state(), None).map_err(about(&tag.name))?);
    }
    let (name, registry) = (caller.tag_name(call.args.at(1))?, &caller.service.registry);
    later(async move {
        let source = registry.open(&name).await.map_err(Refusal::from);
        source.and_then(|source| read(&source.tag.state(), source.suffix())).map_err(about(&name))
    })
}

/// Like [`read`], for a token or its ID. `answer` gets the name of the tag or the member too. It also
/// waits if only the store can say which key applies.
fn token<'a, T: Send + 'a>(
    caller: &mut Caller<'a>,
    call: Call<'_>,
    answer: impl Fn(&TagState, &str) -> TokenAnswer<T> + Send + Sync + 'a,
    frame: fn(T, &TagState) -> Frame,
) -> Outcome<'a> {
    let at_once = caller.with_tag(call.args.at(1), |tag| {
        let state = tag.state();
        let TokenAnswer { result, is_final } = answer(&state, &tag.name);
        let result = result.map(|value| frame(value, &state)).map_err(about(&tag.name));
        (is_final && state.check_open().is_ok()).then_some(result)
    });
    if let Some(result) = at_once {
        return reply(result?);
    }
    let (name, registry) = (caller.tag_name(call.args.at(1))?, &caller.service.registry);
    later(async move {
        let tag = registry.open(&name).await.map_err(about(&name))?.tag;
        let value = registry.token(&tag, |state| answer(state, &name)).await;
        Ok(frame(value.map_err(about(&name))?, &tag.state()))
    })
}

/// The count of `NEXTIDS` or `INCRBY`, or `None` if it is below 1. Refuses one above
/// `limits.batch`.
#[inline]
fn count(caller: &Caller<'_>, call: Call<'_>) -> Result<Option<u64>, Refusal> {
    let count = u64::try_from(call.integer(2)?).unwrap_or(0);
    if let Err(refusal) = caller.service.limits.check_batch(count) {
        return Err(refusal.about(caller.tag_name(call.args.at(1))?));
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
        let (mut format, mut options) = (Self::default(), call.args.from(from));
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
        self.with_token.then(|| Ok(state.codec(name)?)).transpose()
    }

    #[inline]
    fn reply<'a>(
        self,
        ids: Ids,
        request: DrawRequest,
        state: &TagState,
        suffix: Option<&str>,
        codec: Option<Arc<TokenCodec>>,
    ) -> Reply<'a> {
        if let DrawRequest::Consecutive(_) = request {
            return Reply::Frame(
                resp::integer(ids.last().expect("at least one was wanted")).into(),
            );
        }
        let as_string = self.as_string.unwrap_or(state.settings.as_string);
        let array_len = if let DrawRequest::Exactly(count) = request { Some(count) } else { None };
        let text = state.format(suffix).filter(|_| self.as_string != Some(false));
        Reply::Ids(IdBatch::new(ids, array_len, as_string, codec).with_format(text))
    }
}
