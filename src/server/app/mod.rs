//! The `nextid` program: reads the command line and the config file, and then serves (`serve`), runs
//! an offline command (`offline`, `repair`), lists stores (`tags`, `nodes`), or copies counters from Redis (`import`). No
//! message quotes a value from the file that could be a secret.

mod cli;
mod config;
mod descriptors;
mod import;
mod logging;
mod nodes;
mod offline;
mod repair;
pub mod reports;
mod runtime;
mod serve;
mod table;
mod tags;
mod throttle;

use std::io::{Write, stdout};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cli::{Action, Cli};
use config::Config;
use runtime::runtime;

use crate::common::panic;
use crate::engine::{Clock, SystemClock};
use crate::server::log_queue;
use crate::server::wording::with_causes;

/// How long the exit waits for a log that nobody reads.
const LAST_LINES_WAIT: Duration = Duration::from_secs(2);

/// Runs the whole `nextid` program, and returns its exit code. It is no part of the public API.
pub fn run_program() -> ExitCode {
    panic::abort_on_panic();
    let action = Cli::action();
    let is_server = matches!(action, Action::Serve(_));
    if !is_server {
        logging::print_notices();
    }
    let code = match run(action) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let error = with_causes(&error);
            if is_server && tracing::dispatcher::has_been_set() {
                tracing::error!("{error}");
            } else {
                let _ = writeln!(std::io::stderr(), "nextid: {error}");
            }
            ExitCode::FAILURE
        }
    };
    log_queue::drain(LAST_LINES_WAIT);
    code
}

fn run(action: Action) -> Result<()> {
    let clock: Arc<dyn Clock> = Arc::new(SystemClock::new());
    let overrides = action.overrides();
    let now_ms = clock.unix_ms();
    let config = || Config::load(&overrides, &config::environment(), now_ms);
    let report = match action {
        Action::Import(flags) => return import::run(&flags),
        Action::Tags(flags) => return tags::run(&config()?, flags, &clock),
        Action::Nodes(flags) => return nodes::run(&config()?, flags, &clock),
        Action::Repair(flags) => return repair::run(&config()?, flags, clock),
        Action::Serve(_) => {
            let config = config()?;
            let throttle = config.log.start(clock.clone())?;
            let runtime = runtime(config.threads)?;
            runtime.spawn(throttle.clone().report_regularly());
            let served = runtime.block_on(serve::serve(config, overrides, clock));
            // A name lookup or a disk that hangs must not keep the process alive.
            runtime.shutdown_background();
            throttle.report();
            return served;
        }
        Action::Check(_) => offline::check(&config()?),
        Action::Init(target) => offline::init(&config()?, target, clock)?,
        Action::Upgrade(target) => offline::upgrade(&config()?, target, clock)?,
        Action::Backup(flags) => offline::back_up(&config()?, flags)?,
        Action::Migrate(flags) => offline::migrate(&config()?, flags, clock)?,
    };
    Ok(writeln!(stdout(), "{}", report.trim_end())?)
}
