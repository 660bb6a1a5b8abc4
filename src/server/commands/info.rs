//! The commands that describe the server to tools and health checks.

use std::fmt::Display;

use super::call::{Call, Outcome, Reply, is, later, reply};
use super::caller::Caller;
use super::keys;
use super::long::Lines;
use crate::common::endpoint::Endpoint;
use crate::common::pattern::any_matches;
use crate::engine::{StoreReport, Stripe};
use crate::server::resp;
use crate::server::service::auth::Role;
use crate::server::service::stats::{Client, resident_bytes};
use crate::server::service::{Service, VERSION};

/// The version of Redis that this server is compatible with. Clients pick their features by it.
pub const REDIS_VERSION: &str = "7.2.0";
/// How many databases `SELECT` knows, which is Redis's default.
pub const DATABASES: i64 = 16;

/// `INFO [section]...`. ioredis asks when it connects, and redis_exporter and `redis-cli --stat`
/// poll it. By its source, Spring's health check uses it too.
pub fn info<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let service = caller.service;
    let user = caller.user()?.clone();
    let port = Endpoint::parse(&caller.client.addresses.local_address, None)
        .map_or(0, |endpoint| endpoint.port);
    // StackExchange.Redis takes a port for a sentinel's or a cluster's only if this says so.
    let mode = if caller.client.addresses.sentinel_for.is_some() {
        "sentinel"
    } else if caller.client.addresses.is_cluster {
        "cluster"
    } else {
        "standalone"
    };
    let asked: Vec<_> = call.args.from(1).map(Vec::from).collect();
    let asks_for = move |title: &str| {
        let names = |name: &Vec<u8>| {
            [title, "all", "default", "everything"].iter().any(|word| is(name, word))
        };
        asked.is_empty() || asked.iter().any(names)
    };
    later(async move {
        let tags = keys::count_visible(&service.registry, &user).await.ok();
        let wanted =
            sections(service, mode, port, tags).into_iter().filter(|(title, _)| asks_for(title));
        let texts: Vec<_> =
            wanted.map(|(title, lines)| format!("# {title}\r\n{}", lines.concat())).collect();
        Ok(resp::text(texts.join("\r\n")))
    })
}

/// The title and the lines of each section of `INFO`. No tag names go here: parsers split these
/// lines on `:` and `\`, which a name may hold.
fn sections(
    service: &Service,
    mode: &str,
    port: u16,
    tags: Option<u64>,
) -> [(&'static str, Vec<String>); 10] {
    let Service { stats, limits, registry, .. } = service;
    let uptime = service.clock.monotonic().as_secs();
    let memory = resident_bytes();
    let stores = registry.store_reports();
    let errors = stats.errors().filter(|(_, count)| *count > 0);
    // Clients read `redis_version`, `redis_mode`, `run_id` and `uptime_in_seconds`. They take the
    // first for Redis's, so this program's own version has another field.
    let server = vec![
        line("redis_version", REDIS_VERSION),
        line("nextid_version", VERSION),
        line("redis_mode", mode),
        line("process_id", std::process::id()),
        line("run_id", &service.run_id),
        line("tcp_port", port),
        line("uptime_in_seconds", uptime),
        line("uptime_in_days", uptime / 86_400),
    ];
    // Clients read `connected_clients` and `blocked_clients`.
    let clients = vec![
        line("connected_clients", stats.connected()),
        line("blocked_clients", stats.blocked_clients.get()),
        line("maxclients", limits.connections),
    ];
    // Clients read `total_connections_received` and `total_commands_processed`.
    let counts = vec![
        line("total_connections_received", stats.connections_received.get()),
        line("total_commands_processed", stats.commands()),
        line("rejected_connections", stats.connections_rejected.get()),
        line("acl_access_denied_auth", stats.auth_failures.get()),
        line("total_error_replies", stats.errors().map(|(_, count)| count).sum::<u64>()),
    ];
    let is_striped = |store: &&StoreReport| store.stripe.is_some_and(|it| it != Stripe::WHOLE);
    let own = vec![
        line("ready", u8::from(service.is_ready())),
        line("stores", stores.len()),
        // `nextid import` reads these two.
        line("stores_shared", stores.iter().filter(|store| store.is_shared).count()),
        line("stores_striped", stores.iter().filter(is_striped).count()),
        line("stores_up", stores.iter().filter(|store| store.fault.is_none()).count()),
    ];
    // Clients read the number of keys from `db0:keys=N`. It is left out while `DBSIZE` gives `LOADING`.
    let keyspace = tags.map(|tags| line("db0", format!("keys={tags},expires=0,avg_ttl=0")));
    [
        ("Server", server),
        ("Clients", clients),
        // Clients read `used_memory`.
        ("Memory", vec![line("used_memory", memory), line("used_memory_rss", memory)]),
        // Clients read `loading:0`.
        ("Persistence", vec![line("loading", 0)]),
        ("Stats", counts),
        // Clients read `role:master`.
        ("Replication", vec![line("role", "master"), line("connected_slaves", 0)]),
        (
            "Errorstats",
            errors.map(|(prefix, n)| format!("errorstat_{prefix}:count={n}\r\n")).collect(),
        ),
        ("Cluster", vec![line("cluster_enabled", u8::from(mode == "cluster"))]),
        ("Nextid", own),
        ("Keyspace", keyspace.into_iter().collect()),
    ]
}

fn line(name: &str, value: impl Display) -> String {
    format!("{name}:{value}\r\n")
}

/// `CLIENT INFO`: this connection's line of `CLIENT LIST`.
pub fn client_info<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    reply(resp::text(client_line(&caller.client, caller.service)))
}

/// `CLIENT LIST`: a line for each connection of the same user, or for all if the user is an admin.
pub fn client_list<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    let service = caller.service;
    let user = caller.user()?.clone();
    Ok(Reply::Long(Lines::new(service.stats.clients().map(move |client| {
        let is_seen = user.role == Role::Admin || client.labels.lock().user == user.name;
        is_seen.then(|| client_line(&client, service))
    }))))
}

fn client_line(client: &Client, service: &Service) -> String {
    let labels = client.labels.lock();
    format!(
        "id={} addr={} laddr={} name={} age={} db={} tot-cmds={} user={} resp={} lib-name={} lib-ver={}\n",
        client.id,
        client.addresses.address,
        client.addresses.local_address,
        labels.name,
        service.clock.monotonic().saturating_sub(client.opened).as_secs(),
        labels.database,
        client.commands.get(),
        labels.user,
        labels.protocol_version(),
        labels.lib_name,
        labels.lib_version,
    )
}

/// `CONFIG GET`, for the few settings of Redis that tools ask for. redis-benchmark asks for `save`
/// and `appendonly`, and `redis-cli --stat` of Redis 8 aborts on an empty reply for `databases`.
pub fn config_get<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let patterns = call.args.from(2).map(|text| keys::pattern(&text.to_ascii_lowercase()));
    let patterns = patterns.collect::<Result<Vec<_>, _>>()?;
    let connections = caller.service.limits.connections.to_string();
    let known = [
        ("save", ""),
        ("appendonly", "no"),
        ("databases", &DATABASES.to_string()),
        ("maxmemory", "0"),
        ("maxclients", &connections),
    ];
    let asked = known.into_iter().filter(|(name, _)| any_matches(&patterns, name));
    reply(resp::map(asked.map(|(name, value)| (name, resp::bulk(value)))))
}

/// `TIME`: seconds and microseconds since 1970. Clients use it in Sentinel mode.
pub fn time<'a>(caller: &mut Caller<'a>, _: Call<'_>) -> Outcome<'a> {
    let now_ms = caller.service.clock.unix_ms();
    reply(resp::array(
        [now_ms / 1000, now_ms % 1000 * 1000].map(|part| resp::bulk(part.to_string())),
    ))
}
