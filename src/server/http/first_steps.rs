//! What the status page tells a user who sees no tag: where to connect, and commands that will work for that user.

use serde_json::{Value, json};

use crate::engine::{StoreReport, check_name};
use crate::server::net::{Address, is_loopback};
use crate::server::service::Service;
use crate::server::service::auth::{Role, User};
use crate::server::wording::quoted;

/// The name to suggest, with the start of one of the user's patterns before it if need be.
const EXAMPLE: &str = "order";

/// The `first_steps` of `/status.json`. `listen` has the addresses that serve RESP.
pub fn render(service: &Service, user: &User, stores: &[StoreReport], listen: &[Address]) -> Value {
    let is_usable = |store: &StoreReport| {
        store.fault.is_none() && store.doubt.is_none() && !store.is_in_roll_call
    };
    let commands =
        if stores.iter().all(is_usable) { first_commands(service, user) } else { Vec::new() };
    json!({
        "commands": commands,
        "needs_password": user.has_password(),
        "listener": listener(listen),
    })
}

/// The commands for the first name, of those that the user's patterns suggest, that would work.
fn first_commands(service: &Service, user: &User) -> Vec<String> {
    for pattern in &user.tags {
        let prefix = pattern.prefix();
        for name in [format!("{prefix}{EXAMPLE}"), prefix] {
            if user.sees(&name)
                && check_name(name.as_bytes()).is_ok()
                && let Some(commands) = commands(service, user, &name)
            {
                return commands;
            }
        }
    }
    Vec::new()
}

/// The commands by which the user gets an ID of this name, unless one would be refused.
fn commands(service: &Service, user: &User, name: &str) -> Option<Vec<String>> {
    let registry = &service.registry;
    let is_plain = name.chars().all(|it| it.is_alphanumeric() || "_-.:/".contains(it));
    let word = if is_plain { name.into() } else { quoted(name) };
    let draw = format!("NEXTID {word}");
    let has_room = registry.tags().live_count() < service.limits.tags.get();
    match (registry.tags().source(name), user.role) {
        (_, Role::Monitor) => None,
        (Some(source), _) => source.check_open().ok().map(|()| vec![draw]),
        (None, _) if !has_room || registry.is_declared(name) => None,
        (None, Role::Admin) => Some(vec![format!("TAG CREATE {word}"), draw]),
        (None, Role::Issue) => registry.may_create(name).then(|| vec![draw]),
    }
}

/// The listener that most readers can reach. `host` is null if it listens on every address of its machine.
fn listener(listen: &[Address]) -> Value {
    let is_local = |address: &Address| address.socket().is_none_or(is_loopback);
    let serving = listen.iter().filter(|address| !address.is_sentinel());
    let Some(address) = serving.min_by_key(|it| (is_local(it), it.socket().is_none())) else {
        return Value::Null;
    };
    let ip = address.socket().map(|socket| socket.ip());
    json!({
        "host": ip.filter(|ip| !ip.is_unspecified()),
        "port": address.socket().map(|socket| socket.port()),
        "path": if let Address::Unix(path) = address { path.to_str() } else { None },
        "tls": address.has_tls(),
        "is_local": is_local(address),
    })
}
