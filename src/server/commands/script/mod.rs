//! `EVAL`, `EVALSHA` and `SCRIPT`. django-redis's `incr` is a script, and so is Laravel's `add`.

mod calls;
mod run;

use std::sync::Arc;
use std::time::Instant;

use super::call::{Call, Outcome, is, reply, syntax_error};
use super::caller::Caller;
use super::command::Command;
use super::turn::work_in;
use crate::server::lua;
use crate::server::refusal::{Code, Refusal};
use crate::server::resp;
use crate::server::service::scripts::{Script, Scripts, Sha};
use run::{ScriptRun, note_failure};

/// The longest text of a script.
const MOST_BYTES: usize = 64 << 10;

/// `EVAL`: runs the script, and keeps it for `EVALSHA`.
pub fn eval<'a>(table: &'static [Command], caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let text = call.args.at(1);
    let key_count = key_count(call)?;
    timed(caller, |caller| match remembered(&caller.service.scripts, text) {
        Ok(script) => ScriptRun::new(table, caller, script, call, key_count).start(),
        Err(refusal) => {
            note_failure(caller, text, call.args.from(3).take(key_count), &refusal);
            Err(refusal)
        }
    })
}

/// `EVALSHA`: runs a cached script. After `NOSCRIPT`, clients send its text.
pub fn evalsha<'a>(
    table: &'static [Command],
    caller: &mut Caller<'a>,
    call: Call<'_>,
) -> Outcome<'a> {
    let key_count = key_count(call)?;
    let script = cached(&caller.service.scripts, call.args.at(1))
        .ok_or_else(|| Code::NoScript.because("No matching script. Please use EVAL."))?;
    timed(caller, |caller| ScriptRun::new(table, caller, script, call, key_count).start())
}

/// `SCRIPT LOAD`: keeps the script, and returns its name.
pub fn load<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let scripts = &caller.service.scripts;
    timed(caller, |_| {
        let script = checked(call.args.at(2))?;
        let name = hex::encode(script.sha);
        scripts.load(script)?;
        reply(resp::bulk(name))
    })
}

/// `SCRIPT EXISTS`: 1 for each script that is cached.
pub fn exists<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let is_cached = |name| resp::flag(cached(&caller.service.scripts, name).is_some());
    reply(resp::array(call.args.from(2).map(is_cached)))
}

/// `SCRIPT FLUSH`: forgets all scripts.
pub fn flush<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    if call.args.len() > 3 || call.args.from(2).any(|it| !is(it, "async") && !is(it, "sync")) {
        return Err(syntax_error());
    }
    caller.service.scripts.flush();
    reply(resp::ok())
}

/// Like [`checked`], and keeps the script among the recent ones.
fn remembered(scripts: &Scripts, text: &[u8]) -> Result<Arc<Script>, Refusal> {
    if let Some(script) = scripts.recent(text) {
        return Ok(script);
    }
    let script = checked(text)?;
    scripts.remember(&script);
    Ok(script)
}

/// The script with this text, if it compiles.
fn checked(text: &[u8]) -> Result<Arc<Script>, Refusal> {
    if text.len() > MOST_BYTES {
        return Err(Code::Limit.because(format!("a script has at most {MOST_BYTES} bytes")));
    }
    let script = Script::new(text);
    lua::check(&script)?;
    Ok(script.into())
}

fn cached(scripts: &Scripts, name: &[u8]) -> Option<Arc<Script>> {
    let mut sha = Sha::default();
    hex::decode_to_slice(name, &mut sha).ok()?;
    scripts.get(&sha)
}

/// How many of the arguments are keys. The words are Redis's.
fn key_count(call: Call<'_>) -> Result<usize, Refusal> {
    let cause = match call.integer(2).map(usize::try_from) {
        Ok(Ok(count)) if count <= call.args.len() - 3 => return Ok(count),
        Ok(Ok(_)) => "Number of keys can't be greater than number of args".into(),
        Ok(Err(_)) => "Number of keys can't be negative".into(),
        Err(refusal) => refusal.message,
    };
    Err(Code::Script.because(cause))
}

/// Counts the time that `run` takes against the connection's turn.
fn timed<'a>(caller: &mut Caller<'a>, run: impl FnOnce(&Caller<'a>) -> Outcome<'a>) -> Outcome<'a> {
    let began = Instant::now();
    let outcome = run(caller);
    caller.extra_work += work_in(began.elapsed());
    outcome
}
