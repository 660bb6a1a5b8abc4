//! Subscriptions, through which Sentinel's clients hear of a new master. Nothing else is published.

use std::collections::BTreeSet;
use std::task::{Context, Poll, ready};

use futures_util::StreamExt;

use super::call::{Call, Outcome, Reply, reply};
use super::caller::{Caller, Subscriptions};
use super::keys;
use crate::server::refusal::Code;
use crate::server::resp::{self, Frame};

const MAX_SUBSCRIPTIONS: usize = 64;
const MAX_CHANNEL_BYTES: usize = 256;

const SWITCH_MASTER: &str = "+switch-master";

/// Whether a command is about channels, as `SUBSCRIBE` is, or about patterns, as `PSUBSCRIBE` is.
#[derive(Clone, Copy)]
pub enum Topic {
    Channel,
    Pattern,
}

/// `SUBSCRIBE` and `PSUBSCRIBE`.
pub fn subscribe<'a>(caller: &mut Caller<'a>, call: Call<'_>, topic: Topic) -> Outcome<'a> {
    let names = || call.args.from(1);
    if caller.subscription_count() + names().len() > MAX_SUBSCRIPTIONS
        || names().any(|name| name.len() > MAX_CHANNEL_BYTES)
    {
        let most = format!("{MAX_SUBSCRIPTIONS} subscriptions of {MAX_CHANNEL_BYTES} bytes");
        return Err(Code::Limit.because(format!("a connection has at most {most}")));
    }
    if caller.subscription_count() == 0 {
        caller.switches = Some(caller.service.agreement.switches());
    }
    let verb = match topic {
        Topic::Channel => "subscribe",
        Topic::Pattern => "psubscribe",
    };
    let mut frames = Vec::new();
    for name in names() {
        subscribed(caller, topic).insert(name.into());
        frames.push(acknowledgement(caller, verb, resp::bulk(name)));
    }
    Ok(Reply::Frames(frames))
}

/// `UNSUBSCRIBE` and `PUNSUBSCRIBE`. With no names, they end all subscriptions of their kind.
pub fn unsubscribe<'a>(caller: &mut Caller<'a>, call: Call<'_>, topic: Topic) -> Outcome<'a> {
    let verb = match topic {
        Topic::Channel => "unsubscribe",
        Topic::Pattern => "punsubscribe",
    };
    let names: Vec<Vec<u8>> = match call.args.len() {
        1 => subscribed(caller, topic).iter().cloned().collect(),
        _ => call.args.from(1).map(Vec::from).collect(),
    };
    if names.is_empty() {
        return reply(acknowledgement(caller, verb, Frame::Null));
    }
    let mut frames = Vec::new();
    for name in names {
        subscribed(caller, topic).remove(&name);
        frames.push(acknowledgement(caller, verb, resp::bulk(name)));
    }
    Ok(Reply::Frames(frames))
}

/// Waits for the next change of master, and gives the messages that the connection is owed for it.
#[inline]
pub fn poll_messages(caller: &mut Caller<'_>, cx: &mut Context<'_>) -> Poll<Vec<Frame>> {
    let Some(switches) = &mut caller.switches else { return Poll::Pending };
    let Some(text) = ready!(switches.poll_next_unpin(cx)) else { return Poll::Pending };
    let Subscriptions { channels, patterns } = &caller.subscriptions;
    let message = |head: &[&[u8]]| {
        let tail = [SWITCH_MASTER, &text].map(resp::bulk);
        resp::push(head.iter().map(resp::bulk).chain(tail))
    };
    let mut messages = Vec::new();
    if channels.contains(SWITCH_MASTER.as_bytes()) {
        messages.push(message(&[b"message"]));
    }
    for pattern in patterns {
        if keys::pattern(pattern).is_ok_and(|pattern| pattern.matches(SWITCH_MASTER)) {
            messages.push(message(&[b"pmessage", pattern]));
        }
    }
    Poll::Ready(messages)
}

fn subscribed<'c>(caller: &'c mut Caller<'_>, topic: Topic) -> &'c mut BTreeSet<Vec<u8>> {
    match topic {
        Topic::Channel => &mut caller.subscriptions.channels,
        Topic::Pattern => &mut caller.subscriptions.patterns,
    }
}

fn acknowledgement(caller: &Caller<'_>, verb: &str, name: Frame) -> Frame {
    resp::push([resp::bulk(verb), name, resp::integer(caller.subscription_count())])
}
