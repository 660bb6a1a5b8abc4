//! This thread's interpreter, and the scripts that it has compiled.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use mlua::chunk::ChunkMode;
use mlua::{
    Either, Function, HookTriggers, IntoLua, Lua, LuaOptions, LuaString, StdLib, Value, VmState,
};

use super::convert::{to_refusal, to_reply};
use super::host::lend;
use super::input::{Allowance, Ending, Host, ScriptInput, Word};
use super::meter::{MOST_STEPS, MOST_TIME, RunState, StepMeter};
use super::sandbox::Sandbox;
use crate::server::refusal::{Code, Refusal, excerpt};
use crate::server::service::scripts::{Script, Sha};

/// The memory that a script may take, besides what the interpreter had when it started.
const MOST_MEMORY: usize = 4 << 20;

/// An interpreter that holds more than this, or more scripts, is replaced. Garbage is collected only once
/// the memory has doubled, so this also leaves a script room for its own.
const MOST_KEPT_BYTES: usize = 2 << 20;
const MOST_COMPILED: usize = 1024;

/// The meter is asked after this many instructions.
const STEPS_PER_CHECK: u32 = 50;

thread_local! {
    static INTERPRETER: RefCell<Option<Box<Interpreter>>> = const { RefCell::new(None) };
}

/// Refuses a script that doesn't compile.
pub fn check(script: &Script) -> Result<(), Refusal> {
    with_interpreter(|interpreter| interpreter.compile(script))
}

/// Runs the script from its start. `host` carries out its commands.
pub fn run(input: &ScriptInput, allowance: Allowance, host: &mut dyn Host) -> Ending {
    lend(host, || with_interpreter(|interpreter| interpreter.run(input, allowance)))
        .unwrap_or_else(Ending::Failed)
}

fn with_interpreter<T>(
    work: impl FnOnce(&mut Interpreter) -> mlua::Result<T>,
) -> Result<T, Refusal> {
    let mut interpreter = match INTERPRETER.take() {
        Some(kept) => kept,
        None => Interpreter::new().map_err(refusal)?,
    };
    let result = work(&mut interpreter).map_err(refusal);
    if interpreter.lua.used_memory() <= MOST_KEPT_BYTES && interpreter.scripts.len() < MOST_COMPILED
    {
        INTERPRETER.set(Some(interpreter));
    }
    result
}

struct Interpreter {
    scripts: HashMap<Sha, Function>,
    sandbox: Sandbox,
    meter: Rc<StepMeter>,
    lua: Lua,
}

impl Interpreter {
    fn new() -> mlua::Result<Box<Self>> {
        let lua = Lua::new_with(StdLib::STRING | StdLib::TABLE | StdLib::MATH, LuaOptions::new())?;
        let meter = Rc::new(StepMeter::new());
        let sandbox = Sandbox::new(&lua, &meter)?;
        let hooked = meter.clone();
        lua.set_global_hook(
            HookTriggers::new().every_nth_instruction(STEPS_PER_CHECK),
            move |_, _| hooked.spend(STEPS_PER_CHECK.into()).map(|()| VmState::Continue),
        )?;
        Ok(Box::new(Self { scripts: HashMap::default(), sandbox, meter, lua }))
    }

    fn compile(&mut self, script: &Script) -> mlua::Result<()> {
        if self.scripts.contains_key(&script.sha) {
            return Ok(());
        }
        // Redis's flags, on a first line that starts with `#!`, make no difference here.
        let flags = if script.text.starts_with(b"#!") { "--" } else { "" };
        let text = [b"local KEYS, ARGV, redis = ...; ", flags.as_bytes(), &script.text].concat();
        let chunk = self.lua.load(text).set_name("=user_script").set_mode(ChunkMode::Text);
        // Lua 5.1's parser can use the chunk's name after a collection has freed it (CVE-2025-49844).
        self.lua.gc_stop();
        let function = chunk.set_environment(self.sandbox.globals.clone()).into_function();
        self.lua.gc_restart();
        self.scripts.insert(script.sha, function?);
        Ok(())
    }

    fn run(&mut self, input: &ScriptInput, allowance: Allowance) -> mlua::Result<Ending> {
        let Some(script) = self.scripts.get(&input.script.sha) else {
            self.compile(&input.script)?;
            return self.run(input, allowance);
        };
        let (lua, meter) = (&self.lua, &self.meter);
        let list = |words: &[Word]| lua.create_sequence_from(words.iter().map(to_string));
        let (keys, arguments) = input.values.split_at(input.key_count);
        let (keys, arguments) = (list(keys)?, list(arguments)?);
        meter.start(allowance, &input.random);
        lua.set_memory_limit(lua.used_memory() + MOST_MEMORY)?;
        let ended = self.sandbox.start.call::<(bool, Value)>((script, keys, arguments));
        lua.set_memory_limit(0)?;
        Ok(match meter.state() {
            RunState::Stopped => Ending::Stopped,
            RunState::Spent if allowance == Allowance::Quick => Ending::NeedsMore,
            RunState::Spent => Ending::Failed(Code::Limit.because(format!(
                "a script may take at most {MOST_STEPS} steps and {} ms",
                MOST_TIME.as_millis()
            ))),
            RunState::Running => match ended? {
                (true, value) => to_reply(&value).map_or_else(Ending::Failed, Ending::Returned),
                (false, error) => Ending::Failed(with_memory_limit(to_refusal(&error))),
            },
        })
    }
}

/// A key or an argument, for Lua. mlua passes a `str` on at half the cost of other bytes.
fn to_string(word: &Word) -> impl IntoLua {
    str::from_utf8(word).map_or_else(|_| Either::Right(LuaString::wrap(word)), Either::Left)
}

fn refusal(error: mlua::Error) -> Refusal {
    let text = error.to_string();
    with_memory_limit(
        Code::Script.because(excerpt(text.lines().next().unwrap_or_default().as_bytes())),
    )
}

/// Names the limit, if Lua's error says that it was reached.
fn with_memory_limit(refusal: Refusal) -> Refusal {
    if refusal.message.ends_with("not enough memory") {
        return Code::Limit
            .because(format!("a script may take at most {MOST_MEMORY} bytes of memory"));
    }
    refusal
}
