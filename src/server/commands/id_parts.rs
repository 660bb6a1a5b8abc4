//! The commands that take an ID apart, or turn it into its token and back. They draw nothing.

use std::sync::Arc;

use super::call::{Call, Outcome, later, reply};
use super::caller::Caller;
use crate::engine::{Tag, TagState, TokenAnswer, rfc3339};
use crate::server::refusal::Refusal;
use crate::server::resp::{self, Frame};
use crate::server::wording::about;

/// `IDINFO`: the time and the fields of a snowflake ID, or the parts of a serial number. The
/// tag's own text is tried before a number, since it may be all digits too.
pub fn idinfo<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let number = call.id(2);
    let text = call.args.at(2).to_vec();
    read(caller, call, move |state, suffix| {
        let id = match state.id_of_text(suffix, &text) {
            Some(own) => own.or_else(|cause| number.map_err(|_| cause))?,
            None => number?,
        };
        if state.settings.snowflake().is_none() {
            let serial = state.serial(suffix, id)?;
            let mut parts = Vec::new();
            if let Some(date) = serial.date {
                parts.push(("date", resp::bulk(date.to_string())));
            }
            parts.push(("sequence", id_frame(serial.sequence, state)));
            if let Some(text) = serial.text {
                parts.push(("formatted", resp::bulk(text)));
            }
            return Ok(resp::map(parts));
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
    let name = caller.tag_name(call.args.at(1))?;
    let registry = &caller.service.registry;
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
    let name = caller.tag_name(call.args.at(1))?;
    let registry = &caller.service.registry;
    later(async move {
        let tag = registry.open(&name).await.map_err(about(&name))?.tag;
        let value = registry.token(&tag, |state| answer(state, &name)).await;
        Ok(frame(value.map_err(about(&name))?, &tag.state()))
    })
}
