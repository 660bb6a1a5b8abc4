//! Scripts: their cache, their users, their sandbox and their limits.

use super::*;

#[test]
fn scripts_are_cached_as_in_redis() {
    let name = "e0e1f9fabfc9d4800c877a703b823ac0578ff8db";
    Node::run("").expect(&format!(
        r#"EVALSHA {name} 0 => -NOSCRIPT No matching script. Please use EVAL.
        SCRIPT LOAD `return 1` => "{name}"
        EVALSHA {upper} 0 => 1
        SCRIPT EXISTS {name} nope => [1, 0]
        SCRIPT FLUSH => OK
        SCRIPT EXISTS {name} => [0]
        EVAL `return 1` 0 => 1
        EVALSHA {name} 0 => 1
        SCRIPT LOAD `return (` => -SCRIPT …user_script:1:…
        EVAL `return 1` 1 => -SCRIPT Number of keys can't be greater…
        EVAL `return 1` -1 => -SCRIPT Number of keys can't be negative"#,
        upper = name.to_uppercase()
    ));
}

#[test]
fn the_cache_has_a_limit_and_eval_goes_on_past_it() {
    let node = Node::run("");
    let mut client = node.client();
    let loaded = client.pipeline((0..1001).map(|n| format!("SCRIPT LOAD `return {n}`")));
    assert!(
        loaded[1000].to_string().starts_with("-LIMIT 1000 scripts are loaded"),
        "{}",
        loaded[1000]
    );
    let first = client.call("EVAL `return redis.sha1hex('return -1')` 0").text();
    let values = client.pipeline((1..3000).map(|n| format!("EVAL `return -{n}` 0")));
    assert_eq!(values, Vec::from_iter((1..3000).map(|n| Reply::Integer(-n))));
    client
        .expect(&format!("SCRIPT EXISTS {first} => [0]\nEVALSHA {} 0 => 999", loaded[999].text()));
}

#[test]
fn each_command_of_a_script_needs_the_role_and_the_pattern() {
    let node = Node::run(
        "[users.app]\npassword = 'app-s3cret'\ntags = ['order*']\n[users.eye]\npassword = 'eye-s3cret'\nrole = 'monitor'",
    );
    node.expect(
        r#"EVAL `return 1` 0 => -NOAUTH …
        AUTH app app-s3cret => OK
        EVAL `return redis.call('incr', 'order')` 0 => 1
        EVAL `return redis.call('incr', 'private')` 1 order => -NOPERM …'private'…
        EVAL `return redis.call('set', 'order', 50)` 0 => -NOPERM …'set'…
        EVAL `return redis.call('auth', 'eye', 'eye-s3cret')` 0 => -SCRIPT a script can't call AUTH…
        EVAL `return redis.call('tag', 'list')` 0 => -SCRIPT a script can't call TAG LIST…
        EVAL `return redis.call('eval', 'return 1', 0)` 0 => -SCRIPT a script can't call EVAL…
        EVAL `return redis.call('multi')` 0 => -SCRIPT a script can't call MULTI…
        SCRIPT FLUSH => -NOPERM …
        AUTH eye eye-s3cret => OK
        EVAL `return redis.call('get', 'order')` 0 => "1"
        EVAL `return redis.call('incr', 'order')` 0 => -NOPERM …'incr'…"#,
    );
}

#[test]
fn a_script_may_call_nextids_own_commands() {
    Node::run("[tags.time]\nkind = 'snowflake'\n[tags.text]\nformat = 'A{seq}'\norder = 'strict'").expect(
        r#"EVAL `return {redis.call('nextids', 't', 2), redis.call('get', 't')}` 0 => [[1, 2], "2"]
        EVAL `return redis.call('nextid', 'time') < redis.call('nextid', 'time')` 0 => 1
        EVAL `return redis.call('idinfo', 'text', redis.call('nextid', 'text'))[2]` 0 => 1
        EVAL `return redis.call('nextids', 't', 1001)` 0 => -LIMIT …use INCRBY
        INCR t => 3"#,
    );
}

#[test]
fn no_error_of_a_script_is_an_err() {
    Node::run("").expect(
        r#"EVAL `return nil + 1` 0 => -SCRIPT user_script:1: attempt to perform arithmetic…
        EVAL `error({})` 0 => -SCRIPT …no text
        EVAL `return redis.call('incrby', 't', 'x')` 0 => -SCRIPT value is not an integer…
        EVAL `return redis.pcall('nope')` 0 => -SCRIPT unknown command 'nope'…
        EVAL `return redis.call('incr', {})` 0 => -SCRIPT …strings or numbers
        EVAL `return redis.call('del', 't')` 0 => -UNSAFE …
        EVAL `return redis.error_reply('ERR mine')` 0 => -SCRIPT mine
        EVAL `return redis.error_reply('SOLD out\r\n:1')` 0 => -SOLD out  :1
        EVAL `return {{ok = 'a\r\n:1'}, {err = 'ERROR'}}` 0 => [a  :1, -SCRIPT ERROR]
        EVAL `return {big_number = '12'}` 0 => -UNSUPPORTED …a string or a list
        EVAL `return 0/0` 0 => -SCRIPT …NaN"#,
    );
}

#[test]
fn no_number_that_lua_would_round_passes() {
    Node::run("[tags.wide]\nstart = 1152921504606846976\nwide_incr = true").expect(
        r#"EVAL `return redis.call('nextid', 'wide')` 0 => "1152921504606846976"
        EVAL `return redis.call('incr', 'wide')` 0 => -UNSAFE Lua rounds…
        EVAL `return redis.call('nextids', 'wide', 2, 'as', 'int')` 0 => -UNSAFE Lua rounds…
        EVAL `return tonumber(redis.call('get', 'wide'))` 0 => -UNSAFE Lua rounds…
        EVAL `return redis.call('set', 'wide', redis.call('get', 'wide') + 1000)` 0 => -UNSAFE Lua rounds…
        EVAL `return 2^53 - 1` 0 => 9007199254740991
        EVAL `return 1/0` 0 => -UNSAFE …"#,
    );
}

/// django-redis falls back to `GET` and `SET`.
#[test]
fn a_set_cannot_stand_in_for_a_script_that_was_refused() {
    Node::run("[tags.wide]\nstart = 1152921504606846976").expect(&format!(
        "EVAL {INCR_IF_EXISTS} 1 wide 1 => -UNSAFE …wide_incr…
        SET wide 1152921504606846976 => -UNSAFE …wide_incr…TAG ADVANCE
        TAG ADVANCE wide 1152921504606846999 => OK
        EVAL {INCR_IF_EXISTS} 1 other 1 => nil
        SET other 5 => OK
        EVAL {INCR_IF_EXISTS} 1 other 1 => 6"
    ));
}

#[test]
fn a_script_cannot_go_on_after_a_refusal() {
    Node::run("[tags.t]\nstart = 5\nmax = 5").expect(
        r#"EVAL `redis.pcall('incr', 't') return redis.call('get', 't')` 0 => "5"
        EVAL `redis.pcall('incr', 't') return redis.call('get', 't')` 0 => -EXHAUSTED …
        EVAL `pcall(redis.call, 'incr', 't') return redis.call('get', 't')` 0 => -EXHAUSTED …
        EVAL `redis.pcall('getset', 'u', 1000) return redis.call('incr', 'u')` 0 => -UNSAFE …"#,
    );
}

#[test]
fn a_script_that_waits_runs_each_command_once() {
    Node::run("[tags.'m:']\nkind = 'family'").expect(
        r#"EVAL `for i = 1, 200 do redis.call('incr', 'm:1') end return redis.call('get', 'm:1')` 0 => "200"
        EVAL `local n = math.random(1000) return redis.call('incrby', 'm:2', n) - n` 0 => 0
        EVAL `local n = redis.call('incr', 'm:3') for i = 1, 200000 do end return n` 0 => 1
        EVAL `return select(2, pcall(redis.call, 'incr', 'm:3'))` 0 => 2
        INCR m:3 => 3"#,
    );
}

#[test]
fn a_script_can_reach_nothing_but_counters_and_leaves_nothing_behind() {
    let node = Node::run("[server]\nthreads = 1");
    let names = "os io load loadstring loadfile dofile require package debug getfenv setfenv getmetatable \
        newproxy collectgarbage coroutine print xpcall _G cjson";
    for name in names.split(' ') {
        node.expect(&format!(
            "EVAL `return {name}` 0 => -SCRIPT …nonexistent global variable '{name}'"
        ));
    }
    node.expect(
        "EVAL `return string.dump or ('').dump` 0 => nil
        EVAL \x1bLuaQ 0 => -SCRIPT …
        EVAL `kept = 1` 0 => -SCRIPT …global variable 'kept'…
        EVAL `type = 1` 0 => -SCRIPT …
        EVAL `redis.call = 1` 0 => -SCRIPT …
        EVAL `rawset(string, 'rep', 1)` 0 => -SCRIPT …
        EVAL `table.insert(math, 1)` 0 => -SCRIPT …
        EVAL `setmetatable(redis, {})` 0 => -SCRIPT …
        EVAL `return {type(math[1]), ('a'):rep(2), redis.call('incr', 't')}` 0 => [\"nil\", \"aa\", 1]",
    );
}

#[test]
fn every_way_to_take_too_much_is_refused() {
    let node = Node::run("[server]\nthreads = 1");
    let cases = [
        ("while true do end", "steps"),
        ("while true do pcall(function() while true do end end) end", "steps"),
        ("local function f() pcall(f) pcall(f) end f()", "steps"),
        ("return string.rep('', 2^31 - 1)", "steps"),
        ("return string.find(('a'):rep(200), ('a*'):rep(20) .. 'b')", "steps"),
        ("return ('a'):rep(1e5):match(('a?'):rep(1e5))", "steps"),
        ("table.insert({}, -2^31, 1)", "steps"),
        ("return unpack({}, -2^31, 2^31 - 1)", "steps"),
        ("local function f() return (('a'):gsub('a', f)) end f()", "steps"),
        (
            "local t = {} for i = 1, 30000 do t[i] = -i end while true do table.sort(t, rawequal) end",
            "steps",
        ),
        ("local a, b = ('\\0'):rep(3e5), ('\\0'):rep(3e5 + 1) while a < b do end", "steps"),
        ("local s = 'x' while true do s = s .. s end", "memory"),
        ("local t = {} for i = 1, 1e9 do t[i] = {1, 2, 3, 4, 5, 6, 7, 8} end", "memory"),
        ("local t = {} t[1] = t return t", "deep"),
        ("local t = {1} for i = 1, 30 do t = {t, t} end return t", "bytes"),
        ("for i = 1, 1001 do redis.pcall('ping') end", "1000 commands"),
        ("local s = ('x'):rep(4e5) for i = 1, 9 do redis.pcall('echo', s) end", "bytes"),
    ];
    for (script, limit) in cases {
        // Filling the memory takes time too, and on a busy machine that limit can come first.
        let reply = node.client().call(&format!("EVAL `{script}` 0")).to_string();
        assert!(
            reply.starts_with("-LIMIT") && (reply.contains(limit) || reply.contains(" ms")),
            "{script}: {reply}"
        );
    }
    node.expect(&format!(
        "EVAL `--{}` 0 => -LIMIT a script has at most 65536 bytes
        EVAL `return {}1` 0 => -SCRIPT …
        EVAL `local function f() return 1 + f() end f()` 0 => -…
        EVAL `return redis.call(('x'):rep(7900):byte(1, -1))` 0 => -LIMIT …1024 arguments
        EVAL `return ('a'):rep(7900):byte(1, -1)` 0 => 97
        EVAL `return select('#', pcall(string.byte, ('a'):rep(7000), 1, -1))` 0 => 7001
        EVAL `return ARGV[1]:match('^(%a+):(%d+)%-(%d+)$')` 0 order:20261231-000042 => \"order\"",
        "x".repeat(65535),
        "(".repeat(5000),
    ));
}

#[test]
fn scripts_that_loop_for_ever_stall_no_other_client() {
    let node = Node::run("[server]\nthreads = 1");
    let (mut looping, mut other) = (node.client(), node.client());
    other.expect("INCR t => 1");
    looping
        .send(request("EVAL `while true do end` 0").repeat(2000) + &request("INCR done"))
        .unwrap();
    assert!(looping.read().unwrap().to_string().starts_with("-LIMIT"));
    other.expect(&format!("INCR t => 2\nEVAL {INCR_IF_EXISTS} 1 t 1 => 3\nEXISTS done => 0"));
}
