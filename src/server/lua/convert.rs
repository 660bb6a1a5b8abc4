//! Turns Lua's values into requests and replies, and replies into Lua's values, by the rules of Redis.
//!
//! Lua's numbers are doubles, so a large ID would become another. No such number passes in either direction.

use bytes::BytesMut;
use mlua::{BString, Lua, MultiValue, Table, Value};
use redis_protocol::resp2::decode::decode_range;
use redis_protocol::resp2::types::RangeFrame;

use crate::server::refusal::{Code, Refusal};
use crate::server::resp::{self, Frame, write_array_header, write_bulk};

/// Every integer below this is a double of its own.
const EXACT_BELOW: u64 = 1 << 53;

/// The limits of a script's reply or request. Each value counts for some bytes besides its text.
const MOST_BYTES: usize = 1 << 20;
const BYTES_PER_VALUE: usize = 16;
const MOST_DEPTH: usize = 32;
const MOST_ARGUMENTS: usize = 1024;

/// The longest text of an error or a status.
const MOST_LINE_BYTES: usize = 1024;

/// The fields by which a script asks Redis for a reply of RESP3.
const RESP3_FIELDS: [&str; 5] = ["big_number", "double", "map", "set", "verbatim_string"];

/// Writes the request for the arguments of `redis.call`.
pub fn write_request(
    name: Option<BString>,
    arguments: MultiValue,
    request: &mut BytesMut,
) -> Result<(), Refusal> {
    let name = name
        .ok_or_else(|| Code::Script.because("redis.call needs at least the name of a command"))?;
    if arguments.len() > MOST_ARGUMENTS {
        return Err(
            Code::Limit.because(format!("a command has at most {MOST_ARGUMENTS} arguments"))
        );
    }
    write_array_header(1 + arguments.len() as u64, request);
    write_bulk(&name, request);
    for argument in &arguments {
        match argument {
            Value::String(text) => write_bulk(&text.as_bytes(), request),
            Value::Integer(number) => {
                write_bulk(itoa::Buffer::new().format(exact(*number)?).as_bytes(), request);
            }
            Value::Number(number) => {
                exact(*number as i64)?;
                write_bulk(number.to_string().as_bytes(), request);
            }
            _ => {
                return Err(
                    Code::Script.because("a command's arguments must be strings or numbers")
                );
            }
        }
        if request.len() > MOST_BYTES {
            return Err(too_large());
        }
    }
    Ok(())
}

/// The value for a reply in RESP2, or the text of its error.
pub fn to_value(lua: &Lua, reply: &[u8]) -> mlua::Result<Result<Value, String>> {
    let frame = decode(reply).expect("the server writes whole replies");
    if let Err(refusal) = check_exact(&frame) {
        return Ok(Err(refusal.to_string()));
    }
    match frame {
        RangeFrame::Error((start, end)) => Ok(Err(line(&reply[start..end]))),
        frame => value_of(lua, reply, &frame).map(Ok),
    }
}

/// The reply for what a script returns.
pub fn to_reply(value: &Value) -> Result<Frame, Refusal> {
    match reply_of(value, 0, &mut 0)? {
        Frame::SimpleError { data, .. } => match Refusal::parse(&data) {
            Some(refusal) => Err(refusal),
            None => Ok(Frame::SimpleError { data, attributes: None }),
        },
        reply => Ok(reply),
    }
}

/// The refusal for an error that a script has raised. That of a command keeps its prefix.
pub fn to_refusal(error: &Value) -> Refusal {
    let text = error_text(error)
        .unwrap_or_else(|| "the script has raised an error that is no text".into());
    let known = Refusal::parse(&text).filter(|refusal| refusal.code != Code::Err);
    known.unwrap_or_else(|| without_err(&text))
}

/// The text of an error that a script has raised, if it has one.
pub fn error_text(error: &Value) -> Option<String> {
    match error {
        Value::Table(table) => field(table, "err"),
        Value::String(text) => Some(line(&text.as_bytes())),
        Value::Error(error) => error.to_string().lines().next().map(|text| line(text.as_bytes())),
        _ => None,
    }
}

/// An error of a script's, with a prefix for which every client raises an exception.
fn without_err(text: &str) -> Refusal {
    Code::Script.because(text.strip_prefix("ERR ").unwrap_or(text))
}

fn decode(reply: &[u8]) -> Option<RangeFrame> {
    match reply {
        // The commonest reply, which takes the crate several times as long.
        [b':', digits @ .., b'\r', b'\n'] => resp::parse_integer(digits).map(RangeFrame::Integer),
        _ => decode_range(reply).ok()?.map(|(frame, _)| frame),
    }
}

/// The value of `frame`, whose texts are ranges of `reply`.
fn value_of(lua: &Lua, reply: &[u8], frame: &RangeFrame) -> mlua::Result<Value> {
    let text = |&(start, end): &(usize, usize)| &reply[start..end];
    match frame {
        RangeFrame::Integer(number) => Ok(Value::Number(*number as f64)),
        RangeFrame::BulkString(range) => lua.create_string(text(range)).map(Value::String),
        RangeFrame::SimpleString(range) => named(lua, "ok", text(range)),
        RangeFrame::Error(range) => named(lua, "err", text(range)),
        RangeFrame::Null => Ok(Value::Boolean(false)),
        RangeFrame::Array(items) => {
            let table = lua.create_table_with_capacity(items.len(), 0)?;
            for item in items {
                table.raw_push(value_of(lua, reply, item)?)?;
            }
            Ok(Value::Table(table))
        }
    }
}

/// A table with one field, as Redis has for a status or an error.
pub fn named(lua: &Lua, name: &str, text: &[u8]) -> mlua::Result<Value> {
    lua.create_table_from([(name, lua.create_string(text)?)]).map(Value::Table)
}

/// `bytes` is the size of the reply so far. A table can hold itself, or another one many times.
fn reply_of(value: &Value, depth: usize, bytes: &mut usize) -> Result<Frame, Refusal> {
    *bytes += BYTES_PER_VALUE + value.as_string().map_or(0, |text| text.as_bytes().len());
    if *bytes > MOST_BYTES || depth > MOST_DEPTH {
        return Err(too_large());
    }
    let table = match value {
        Value::Integer(number) => return exact(*number).map(resp::integer),
        Value::Number(number) if number.is_nan() => {
            return Err(Code::Script.because("the script has returned NaN"));
        }
        Value::Number(number) => return exact(*number as i64).map(resp::integer),
        Value::String(text) => return Ok(resp::bulk(&*text.as_bytes())),
        Value::Boolean(true) => return Ok(resp::integer(1)),
        Value::Table(table) => table,
        _ => return Ok(Frame::Null),
    };
    if let Some(text) = field(table, "err") {
        *bytes += text.len();
        // phpredis turns any error that starts so into `false`.
        let text = if text.starts_with("ERR") { without_err(&text).to_string() } else { text };
        return Ok(Frame::SimpleError { data: text.into(), attributes: None });
    } else if let Some(text) = field(table, "ok") {
        *bytes += text.len();
        return Ok(resp::simple(text));
    }
    let mut items = Vec::new();
    for item in table.sequence_values() {
        items.push(reply_of(&item.map_err(|_| too_large())?, depth + 1, bytes)?);
    }
    let has = |name: &&str| table.raw_get(*name).is_ok_and(|value: Value| !value.is_nil());
    if items.is_empty()
        && let Some(name) = RESP3_FIELDS.into_iter().find(has)
    {
        let cause =
            format!("a script can't return a table with '{name}'; return a string or a list");
        return Err(Code::Unsupported.because(cause));
    }
    Ok(resp::array(items))
}

/// The text in a table's field, as one line.
fn field(table: &Table, name: &str) -> Option<String> {
    let value: Value = table.raw_get(name).ok()?;
    Some(line(&value.as_string()?.as_bytes()))
}

/// A script's text, made fit for a reply that ends at a line break.
fn line(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(MOST_LINE_BYTES)]).replace(['\r', '\n'], " ")
}

fn check_exact(reply: &RangeFrame) -> Result<(), Refusal> {
    match reply {
        RangeFrame::Integer(number) => exact(*number).map(drop),
        RangeFrame::Array(items) => items.iter().try_for_each(check_exact),
        _ => Ok(()),
    }
}

fn exact(number: i64) -> Result<i64, Refusal> {
    if number.unsigned_abs() < EXACT_BELOW {
        return Ok(number);
    }
    Err(Code::Unsafe.because(format!(
        "Lua rounds numbers from {EXACT_BELOW} on into duplicates; keep such an ID as a string, as NEXTID \
         tag AS STRING gives it"
    )))
}

fn too_large() -> Refusal {
    Code::Limit.because(format!(
        "a script's reply or command has at most {MOST_BYTES} bytes, in tables at most {MOST_DEPTH} deep"
    ))
}
