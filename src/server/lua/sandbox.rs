//! The globals that a script sees. It can change none of them, so nothing passes from one script to the
//! next. It has no files, no `load` and no bytecode.

use std::rc::Rc;

use mlua::{Function, Lua, LuaString, Table, Value};

use super::convert::error_text;
use super::host::{OnError, command_function};
use super::meter::{StepMeter, steps_to_match};
use crate::server::service::scripts::sha_of;

/// Takes some functions from Rust, and returns the globals and the function that starts a script.
const SETUP: &str = r#"
local call, protected_call, error_text, spend, steps_to_match, random, sha1hex = ...
local pcall, select, type = pcall, select, type

-- A library function is charged before it runs, since nothing can stop it.
local function charged(run, cost)
    return function(...)
        spend(cost and cost(...) or 0)
        return run(...)
    end
end
local function number(value) return math.abs(tonumber(value) or 0) end
local function size(value) return type(value) == "string" and #value or 32 end
local function length(list) return type(list) == "table" and #list or 0 end
local function as_text(pattern) return type(pattern) == "string" and pattern or "" end
local function matching(text, pattern) return steps_to_match(size(text), as_text(pattern)) end
-- For gmatch and a plain find, a ^ is a character like any other.
local function searching(text, pattern) return matching(text, " " .. as_text(pattern)) end

local costs = {
    find = function(text, pattern, _, plain) return (plain and searching or matching)(text, pattern) end,
    match = matching,
    gmatch = searching,
    -- A call from within gsub keeps a large buffer on the thread's stack.
    gsub = function(text, pattern, new)
        return matching(text, pattern) + (type(new) == "string" and size(text) * #new / 8 or 25000)
    end,
    rep = function(text, times) return number(times) * (1 + size(text)) / 8 end,
    insert = function(list, ...) return select('#', ...) > 1 and length(list) + number((...)) or 0 end,
    remove = function(list, place) return place and length(list) + number(place) or 0 end,
}
local sort = table.sort
local function less(a, b) return a < b end
-- The order is always a function in Lua, so that its steps are counted.
function table.sort(list, order)
    return sort(list, order and function(a, b) return order(a, b) end or less)
end
string.dump, string.gfind, table.foreach, table.foreachi, table.setn = nil, nil, nil, nil, nil
for _, library in ipairs({ string, table }) do
    for name, run in pairs(library) do
        library[name] = charged(run, costs[name])
    end
end

function math.random(low, high)
    if not low then return random() end
    if not high then low, high = 1, low end
    low, high = math.floor(low), math.floor(high)
    if low > high then error("bad argument to 'random' (interval is empty)", 2) end
    return low + math.floor(random() * (high - low + 1))
end
function math.randomseed() end

local redis = { LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3 }
redis.call, redis.pcall = call, protected_call
function redis.error_reply(text) return { err = text } end
function redis.status_reply(text) return { ok = text } end
function redis.sha1hex(text)
    spend(size(text))
    return sha1hex(tostring(text))
end
function redis.log() end
function redis.replicate_commands() return true end

-- Lua's pcall makes no room on the stack for its own result, so it is never given a list of others.
local function pack(...) return { n = select('#', ...), ... } end
local function packed(run, ...) return pack(run(...)) end
local function first(run, ...) return (run(...)) end

-- A script that was stopped can't catch that. As in Redis, a command's error is caught as its text.
local function protected(...)
    local ok, result = pcall(packed, ...)
    if ok then return true, unpack(result, 1, result.n) end
    spend(0)
    if type(result) == "userdata" then return false, error_text(result) end
    return false, type(result) == "table" and rawget(result, "err") or result
end

-- Even table.insert can't write to a userdata.
local function read_only(library)
    local proxy = newproxy(true)
    getmetatable(proxy).__index = library
    return proxy
end

local globals = {
    assert = assert, error = error, ipairs = ipairs, next = next, pairs = pairs, rawequal = rawequal,
    rawget = rawget, rawset = rawset, select = select, setmetatable = setmetatable, tonumber = tonumber,
    tostring = tostring, type = type,
    pcall = protected,
    unpack = charged(unpack, function(_, from, to) return number(from) + number(to) end),
    math = read_only(math), redis = read_only(redis), string = read_only(string), table = read_only(table),
}
setmetatable(globals, { __index = function(_, name)
    error("Script attempted to access nonexistent global variable '" .. name .. "'", 2)
end })
local environment = setmetatable({}, { __index = globals, __newindex = function(_, name)
    error("Script attempted to set global variable '" .. name .. "'; declare it with local", 2)
end })

local read_only_redis = globals.redis
return environment, function(script, keys, arguments)
    return pcall(first, script, keys, arguments, read_only_redis)
end
"#;

/// What scripts run in.
pub struct Sandbox {
    pub globals: Table,
    /// Takes a compiled script, `KEYS` and `ARGV`. Returns whether the script has returned, and
    /// its value or its error.
    pub start: Function,
}

impl Sandbox {
    pub fn new(lua: &Lua, meter: &Rc<StepMeter>) -> mlua::Result<Self> {
        let (spending, drawing) = (meter.clone(), meter.clone());
        let helpers = (
            command_function(lua, meter.clone(), OnError::Raise)?,
            command_function(lua, meter.clone(), OnError::Return)?,
            lua.create_function(|_, error: Value| Ok(error_text(&error)))?,
            lua.create_function(move |_, steps: f64| spending.spend(steps))?,
            lua.create_function(|_, (length, pattern): (f64, LuaString)| {
                Ok(steps_to_match(length, &pattern.as_bytes()))
            })?,
            lua.create_function(move |_, ()| Ok(drawing.random()))?,
            lua.create_function(|_, text: LuaString| Ok(hex::encode(sha_of(&text.as_bytes()))))?,
        );
        let (globals, start) = lua.load(SETUP).set_name("=library").call(helpers)?;
        Ok(Self { globals, start })
    }
}
