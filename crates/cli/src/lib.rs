//! The command line.

mod arguments;
mod backup;
mod client;
mod compare;
mod decisions;
mod init;
mod output;
mod progress;
mod remote;
mod repair;
mod serve;
mod shared;
mod validate;
mod workers;

use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser};
use tieout_connectors::Systems;
use tieout_core::WallTime;
use tieout_engine::Engine;
use tieout_runner::{Runner, Settings};
use tieout_server::{Error, Result};

use self::arguments::{Arguments, Audit, Command, Memory};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Of a command that came to an answer.
#[derive(Clone, Copy)]
enum Answer {
    Passed = 0,
    Failed = 1,
    CouldNotTell = 3,
}

impl From<bool> for Answer {
    fn from(has_passed: bool) -> Self {
        if has_passed { Self::Passed } else { Self::Failed }
    }
}

#[expect(clippy::disallowed_methods, reason = "this is the clock that is injected")]
fn clock() -> WallTime {
    let since_epoch = std::time::SystemTime::now().duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
    WallTime(i64::try_from(since_epoch.as_micros()).unwrap_or(i64::MAX))
}

/// For a command that reads tables without a service.
fn runner(settings: Settings, memory: &Memory) -> Result<Runner> {
    Ok(Runner::standalone(Arc::new(Engine::new(memory.bytes(), None)?), settings, Arc::new(clock))?)
}

/// Runs the command that the program was started with. Its connections may be to any of `systems`.
pub fn main(systems: Systems) -> ExitCode {
    let command = Arguments::parse().command;
    // DataFusion's planner recurses deeply, so nothing runs on the main thread's small stack.
    let outcome = match tokio::runtime::Builder::new_multi_thread().thread_stack_size(16 << 20).enable_all().build() {
        Ok(runtime) => {
            let outcome = runtime.block_on(runtime.spawn(run(command, systems))).map_err(Error::from).flatten();
            runtime.shutdown_background();
            outcome
        }
        Err(error) => Err(Error::Unavailable(format!("threads cannot be started: {error}"))),
    };
    ExitCode::from(match outcome {
        Ok(answer) => answer as u8,
        Err(error) => {
            eprintln!("tieout: {error}");
            error.exit_code()
        }
    })
}

async fn run(command: Command, systems: Systems) -> Result<Answer> {
    match command {
        Command::Serve(arguments) => serve::serve(*arguments, systems).await,
        Command::Worker(arguments) => workers::worker(arguments, systems).await,
        Command::Migrate(arguments) => shared::migrate(arguments).await,
        Command::Diff(arguments) => compare::diff(*arguments, &systems).await,
        Command::Check(arguments) => compare::check(arguments, &systems).await,
        Command::Init(arguments) => init::init(arguments, &systems).await,
        Command::Validate(arguments) => validate::validate(arguments, &systems).await,
        Command::Sql(arguments) => remote::sql(arguments).await,
        Command::Status(remote) => remote::status(remote).await,
        Command::Recheck(arguments) => remote::recheck(arguments).await,
        Command::Backfill(arguments) => remote::backfill(arguments).await,
        Command::Gate(arguments) => remote::gate(arguments).await,
        Command::Ack(arguments) => remote::ack(arguments).await,
        Command::Forget(arguments) => remote::forget(arguments).await,
        Command::Accept(arguments) => decisions::accept(arguments).await,
        Command::Pause(arguments) => decisions::pause(arguments).await,
        Command::Resume(arguments) => decisions::resume(arguments).await,
        Command::Freeze(arguments) => decisions::freeze(arguments).await,
        Command::Alerts(decisions::Alerts::Test(arguments)) => decisions::test_alerts(arguments, &systems).await,
        Command::Repair(arguments) => repair::repair(arguments).await,
        Command::Report(arguments) => repair::report(arguments).await,
        Command::Replay(arguments) => remote::replay(arguments).await,
        Command::Audit(Audit::Verify(arguments)) => remote::verify(arguments).await,
        Command::Backup(arguments) => backup::backup(arguments).await,
        Command::QueryWorker { service_id, memory_limit, spill } => {
            tieout_server::query_worker::work(service_id, memory_limit, &spill).await.map(|()| Answer::Passed)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "tieout", &mut script);
            output::text(String::from_utf8_lossy(&script)).map(|()| Answer::Passed)
        }
    }
}
