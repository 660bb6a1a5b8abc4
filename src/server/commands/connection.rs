//! The commands that clients send to set up, check and close a connection.

use super::call::{Call, Outcome, Reply, is, reply, syntax_error, wrong_arity};
use super::caller::Caller;
use super::info::{DATABASES, REDIS_VERSION};
use crate::server::refusal::{Code, Refusal, excerpt};
use crate::server::resp::{self, Frame, Protocol};
use crate::server::service::auth::DEFAULT_USER;

const MAX_LABEL_BYTES: usize = 512;

/// `PING [message]`. A RESP2 subscriber gets an array, as from Redis.
pub fn ping<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    match call.args.len() {
        3.. => Err(wrong_arity("ping")),
        _ if caller.is_subscriber() => {
            reply(resp::array([resp::bulk("pong"), resp::bulk(call.args.at(1))]))
        }
        2 => echo(caller, call),
        _ => reply(resp::simple("PONG")),
    }
}

/// `ECHO message`. It must return any bytes unchanged: `redis-cli --pipe` depends on that, and by
/// its source so does StackExchange.Redis.
pub fn echo<'a>(_: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    reply(resp::bulk(call.args.at(1)))
}

/// `HELLO`: picks the protocol, and can log in and name the connection too.
///
/// RESP3 is required, since node-redis 6 has no fallback to RESP2. Clients expect Redis's map of
/// seven fields, with `proto` and `id` as integers. They pipeline their handshakes, so the commands
/// behind this one may already be in the input.
pub fn hello<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let protocol = match call.args.get(1).map(resp::parse_integer) {
        None => caller.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(Code::NoProto.because("unsupported protocol version")),
        Some(None) => {
            return Err(Code::Err.because("Protocol version is not an integer or out of range"));
        }
    };
    let (mut credentials, mut name) = (None, None);
    let options: Vec<_> = call.args.from(2).collect();
    let mut rest = &options[..];
    while let Some(first) = rest.first() {
        match rest {
            [_, user, password, more @ ..] if is(first, "auth") => {
                credentials = Some((user, password));
                rest = more;
            }
            [_, given, more @ ..] if is(first, "setname") => {
                name = Some(label(given, "Client names")?);
                rest = more;
            }
            _ => {
                return Err(
                    Code::Err.because(format!("Syntax error in HELLO option '{}'", excerpt(first)))
                );
            }
        }
    }
    match credentials {
        Some((user, password)) => caller.log_in(user, password, |it| greet(it, protocol, name)),
        None => greet(caller, protocol, name),
    }
}

/// The rest of `HELLO`, after any login.
fn greet<'a>(caller: &mut Caller<'a>, protocol: Protocol, name: Option<String>) -> Outcome<'a> {
    if caller.user.is_none() {
        return Err(Code::NoAuth.because(
            "HELLO must be called with the client already authenticated, otherwise the HELLO <proto> \
             AUTH <user> <pass> option can be used to authenticate the client and select the RESP \
             protocol version at the same time",
        ));
    }
    caller.protocol = protocol;
    let mut labels = caller.client.labels.lock();
    labels.resp3 = protocol == Protocol::Resp3;
    if let Some(name) = name {
        labels.name = name;
    }
    let mode = if caller.client.addresses.is_cluster { "cluster" } else { "standalone" };
    reply(resp::map([
        ("server", resp::bulk("nextid")),
        ("version", resp::bulk(REDIS_VERSION)),
        ("proto", resp::integer(labels.protocol_version())),
        ("id", resp::integer(caller.client.id)),
        ("mode", resp::bulk(mode)),
        ("role", resp::bulk("master")),
        ("modules", resp::array([])),
    ]))
}

/// `AUTH [username] password`. Without a name, it means the user `default`.
pub fn auth<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let (name, password) = match call.args.len() {
        2 if caller.service.users.load().anonymous().is_some() => {
            return Err(Code::Err.because(
                "AUTH <password> called without any password configured for the default user. Are \
                 you sure your configuration is correct?",
            ));
        }
        2 => (DEFAULT_USER.as_bytes(), call.args.at(1)),
        3 => (call.args.at(1), call.args.at(2)),
        _ => return Err(syntax_error()),
    };
    caller.log_in(name, password, |_| reply(resp::ok()))
}

/// `SELECT index`. Most settings of Django and Laravel name a database other than 0. All databases
/// have the same tags, so no choice of one can repeat an ID.
pub fn select<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let index = call.integer(1)?;
    if !(0..DATABASES).contains(&index) {
        return Err(Code::Err.because("DB index is out of range"));
    }
    caller.client.labels.lock().database = index;
    reply(resp::ok())
}

/// `QUIT`: answers, and closes the connection.
pub fn quit<'a>(_: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    Ok(Reply::Close(vec![resp::ok()]))
}

/// `RESET`: drops the connection's login, protocol, labels, transaction and subscriptions.
pub fn reset<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    *caller = Caller::new(caller.service, caller.client.clone());
    reply(resp::simple("RESET"))
}

/// `CLIENT SETNAME`. Several clients give up the connection if this fails.
pub fn setname<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    caller.client.labels.lock().name = label(call.args.at(2), "Client names")?;
    reply(resp::ok())
}

/// `CLIENT GETNAME`: the connection's name, or null if it has none.
pub fn getname<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    let name = &caller.client.labels.lock().name;
    reply(if name.is_empty() { Frame::Null } else { resp::bulk(name) })
}

/// `CLIENT SETINFO`, by which a client library gives its name and version.
pub fn setinfo<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let attribute = call.args.at(2);
    let mut labels = caller.client.labels.lock();
    let field = match attribute {
        _ if is(attribute, "lib-name") => &mut labels.lib_name,
        _ if is(attribute, "lib-ver") => &mut labels.lib_version,
        _ => return Err(Code::Err.because(format!("Unrecognized option '{}'", excerpt(attribute)))),
    };
    *field = label(call.args.at(3), &excerpt(attribute))?;
    reply(resp::ok())
}

/// `CLIENT ID`: the connection's number.
pub fn id<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    reply(resp::integer(caller.client.id))
}

/// `CLIENT TRACKING`, which is accepted and does nothing. By its source, rueidis can't connect
/// without an `OK` here. Such clients cache only the reads that a program asks them to.
pub fn tracking<'a>(_: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    if !is(call.args.at(2), "on") && !is(call.args.at(2), "off") {
        return Err(syntax_error());
    }
    reply(resp::ok())
}

/// Checks a label's text, so that it can't break a line of `CLIENT LIST`.
fn label(text: &[u8], what: &str) -> Result<String, Refusal> {
    if text.len() > MAX_LABEL_BYTES {
        return Err(
            Code::Limit.because(format!("{what} cannot be longer than {MAX_LABEL_BYTES} bytes"))
        );
    }
    if !text.iter().all(u8::is_ascii_graphic) {
        return Err(Code::Err
            .because(format!("{what} cannot contain spaces, newlines or special characters.")));
    }
    Ok(String::from_utf8_lossy(text).into())
}
