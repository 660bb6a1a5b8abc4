//! Generated transactions and scripts, sent to nextid and to Redis.

use fastrand::Rng;

use super::super::support::redis::Redis;
use super::*;

const CASES: u64 = 1800;

/// The refusals that the manual gives for what is generated here. After one, the servers differ.
const REFUSALS: [&str; 4] = [
    "can write to no other",
    "set it after a draw from another",
    "a lower value would repeat IDs",
    "INCRBY below 1 would repeat IDs",
];

/// Makes the commands of one case, on keys of its own.
struct Case {
    random: Rng,
    /// A loose tag, a strict tag and a member.
    counters: [String; 3],
    /// With fields that are tags, and with fields that are members.
    hashes: [String; 2],
    /// Values mostly rise, since nextid refuses a lower one.
    value: u64,
}

impl Case {
    fn new(seed: u64) -> Self {
        let counters = ["loose", "strict", "m:"].map(|kind| format!("{kind}{seed}"));
        let hashes = ["hash", "m:hash"].map(|kind| format!("{kind}{seed}"));
        Self { random: Rng::with_seed(seed), counters, hashes, value: 0 }
    }

    fn counter(&mut self) -> String {
        self.counters[self.random.usize(..3)].clone()
    }

    fn command(&mut self) -> String {
        let (key, other) = (self.counter(), self.counter());
        let hash = self.hashes[self.random.usize(..2)].clone();
        let field = ["a", "b"][self.random.usize(..2)];
        let count = self.random.u8(1..5);
        self.value += 40;
        let value = if self.random.u8(..30) == 0 { 1 } else { self.value };
        match self.random.u8(..24) {
            0..3 => format!("INCR {key}"),
            3 => format!("INCRBY {key} {count}"),
            4..7 => format!("GET {key}"),
            7 => format!("MGET {key} {other}"),
            8 => format!("SET {key} {value}"),
            9 => format!("SETNX {key} {value}"),
            10 => format!("SET {key} {value} NX EX 9000"),
            11 => format!("SETEX {key} 9000 {value}"),
            12 => format!("EXISTS {key} {hash}"),
            13 => format!("EXPIRE {key} 9000"),
            14 => format!("TYPE {}", if count > 2 { key } else { hash }),
            15 | 16 => format!("HINCRBY {hash} {field} {count}"),
            17 => format!("HGET {hash} {field}"),
            18 => format!("HMGET {hash} b a"),
            19 => format!("HSET {hash} {field} {value}"),
            20 => format!("HSETNX {hash} {field} {value}"),
            21 => format!("HEXISTS {hash} {field}"),
            22 if self.random.u8(..8) == 0 => format!("INCRBY {key} 0"),
            _ => format!("INCRBY {key} x"),
        }
    }

    fn call(&mut self) -> String {
        let command = self.command();
        let function = if command.ends_with(" x") { "type(redis.pcall" } else { "(redis.call" };
        format!("{function}('{}'))", command.replace(' ', "', '"))
    }

    fn script(&mut self) -> String {
        let mut text = "local r = {}".to_owned();
        for _ in 0..self.random.u8(1..6) {
            let key = self.counter();
            let hash = self.hashes[self.random.usize(..2)].clone();
            let (call, other) = (self.call(), self.call());
            text += &match self.random.u8(..8) {
                0 => format!(" if {call} then r[#r + 1] = {other} end"),
                1 => format!(" redis.call('set', '{key}', (redis.call('get', '{key}') or 0) + 2)"),
                2 => format!(
                    " if redis.call('incr', '{key}') == 1 then redis.call('set', '{key}', 9) end"
                ),
                3 => format!(" r[#r + 1] = #redis.call('hgetall', '{hash}')"),
                _ => format!(" r[#r + 1] = {call}"),
            };
        }
        format!("EVAL `{text} return r` 0")
    }

    /// Commands, each with the number of the connection that sends it.
    fn step(&mut self) -> Vec<(usize, String)> {
        let mut commands = Vec::new();
        match self.random.u8(..6) {
            0 => return vec![(0, self.command())],
            1 => return vec![(0, self.script())],
            2 => {
                let all =
                    ["MULTI".into(), self.command(), self.script(), self.command(), "EXEC".into()];
                return all.map(|command| (0, command)).into();
            }
            3 => {
                commands.push((0, format!("WATCH {} {}", self.counter(), self.counter())));
                commands.push((0, format!("GET {}", self.counter())));
                commands.push((self.random.usize(..2), format!("INCR {}", self.counter())));
            }
            _ => {}
        }
        commands.push((0, "MULTI".into()));
        commands.extend((0..self.random.u8(..7)).map(|_| (0, self.command())));
        commands.push((0, if self.random.u8(..20) == 0 { "DISCARD" } else { "EXEC" }.into()));
        commands
    }
}

/// Returns whether the case ran to its end, without a refusal.
fn compare(seed: u64, node: &Node, redis: &Redis) -> bool {
    let mut case = Case::new(seed);
    let mut ours = [node.client(), node.client()];
    let mut theirs = [redis.client(), redis.client()];
    let [loose, strict, _] = &case.counters;
    ours[0].expect(&format!(
        "TAG CREATE {loose} ignore_expire true step 3 => OK
        TAG CREATE {strict} ignore_expire true order strict => OK"
    ));
    let mut sent = Vec::new();
    // Many scripts are refused for what they do to new counters, so half the cases have none.
    let counters = case.counters.iter().map(|name| format!("SETNX {name} 0"));
    let fields = case.hashes.iter().map(|hash| format!("HSET {hash} a 0 b 0"));
    let mut first_values = Vec::new();
    if seed.is_multiple_of(2) {
        first_values.extend(counters.chain(fields).map(|command| (0, command)));
    }
    for (connection, command) in first_values.into_iter().chain((0..6).flat_map(|_| case.step())) {
        let reply = ours[connection].call(&command);
        let expected = theirs[connection].call(&command);
        sent.push(command);
        if REFUSALS.iter().any(|words| reply.to_string().contains(words)) {
            return false;
        }
        assert!(
            reply == expected,
            "seed {seed}: {reply}, not {expected}, after\n{}",
            sent.join("\n")
        );
    }
    let values = format!("MGET {}", case.counters.join(" "));
    assert_eq!(ours[0].call(&values), theirs[0].call(&values), "seed {seed}");
    for fields in case.hashes.map(|hash| format!("HGETALL {hash}")) {
        assert_eq!(ours[0].map(&fields), theirs[0].map(&fields), "seed {seed}");
    }
    true
}

#[test]
#[ignore = "needs redis-server"]
fn transactions_and_scripts_get_the_replies_of_redis_or_a_documented_refusal() {
    let node = Node::run("[tags.'m:']\nkind = 'family'\nignore_expire = true");
    let redis = Redis::start("");
    let whole = (0..CASES).filter(|seed| compare(*seed, &node, &redis)).count() as u64;
    println!("{whole} of {CASES} cases had no refusal");
    assert!(whole > CASES / 2, "only {whole} cases had no refusal");
}

#[test]
#[ignore = "needs redis-server"]
fn values_pass_through_lua_as_in_redis() {
    let node = Node::run("");
    let redis = Redis::start("");
    let scripts = [
        "return",
        "return {1, 2.9, -2.9, 'a', true, false, {3, {}}, nil, 4}",
        "return {KEYS, ARGV, #KEYS, #ARGV}",
        "return redis.status_reply('FINE')",
        "return redis.error_reply('SOLD out')",
        "return {redis.call('ping'), redis.call('ping').ok, redis.call('echo', 1.5), redis.call('echo', 1e15)}",
        "return {redis.call('get', 'none') == false, redis.call('mget', 'none', 'none')}",
        "return {tostring(1e15), tostring(12), 7 % -3, string.format('%s%06d', 'SO', 42)}",
        "return {pcall(redis.call, 'incrby', 'a', 'x')}",
        "return {pcall(error, {7})}",
        "return {select('#', unpack({1, 2, 3}, 2)), ('a,b'):gsub(',', function() return ';' end)}",
        "local t = {3, 1, 2} table.insert(t, 1, 9) table.sort(t) table.remove(t, 1) return table.concat(t, '-')",
        "local t = {} for word in ('a b'):gmatch('%S+') do t[#t + 1] = word:upper() end return t",
        "redis.log(redis.LOG_DEBUG, 'x') redis.replicate_commands() return redis.sha1hex('')",
        "return {math.random(4, 4), math.floor(math.random()), #redis.call('time')}",
        "#!lua\nreturn 1 -- a comment",
    ];
    for protocol in [2, 3] {
        let mut clients = [node.client(), redis.client()];
        for script in scripts {
            let [ours, theirs] = clients.each_mut().map(|client| {
                client.call(&format!("HELLO {protocol}"));
                client.call(&format!("EVAL `{script}` 1 key one two"))
            });
            assert_eq!(ours, theirs, "{script}");
        }
    }
}
