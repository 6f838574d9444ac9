//! The `ting` command. Results go to standard output, logs and progress to standard error.

mod args;
mod connection;
mod export;
mod import;
mod init;
mod keys;
mod logs;
mod maintain;
mod output;
mod peers;
mod progress;
mod run;
mod send;
mod show;
mod wallet;

use std::process::ExitCode;

use anyhow::{Context as _, Result};
use args::{Cli, Command, Db};
use clap::{CommandFactory, Parser};
use output::Output;

use crate::config::FileError;
use crate::disk::Dir;
use crate::error::StorageError;
use crate::query::{Failure, Kind};
use crate::store::set_panic_hook;
use crate::vm::THREAD_STACK_BYTES;

/// What every command is given.
struct Context {
    dir: Dir,
    /// Nobody named the directory, so it cannot be a typo or an unmounted volume.
    is_default_dir: bool,
    output: Output,
}

/// A failure that the command's own output has explained.
#[derive(Debug, thiserror::Error)]
#[error("failed")]
struct Reported;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let level = if matches!(cli.command, Command::Run { .. }) {
        "ting=info"
    } else {
        "ting=warn,ting::cli=info"
    };
    logs::start(level);
    // Ending here is a crash like any other, which loses nothing that was acknowledged.
    set_panic_hook(|damage| std::process::exit(fail(&damage.into()).into()));
    // Programs may run on this thread, and need more stack than the system promises it.
    let main = std::thread::Builder::new()
        .name("main".into())
        .stack_size(THREAD_STACK_BYTES)
        .spawn(|| execute(cli));
    match main.map(|thread| thread.join()) {
        Ok(Ok(Ok(()))) => ExitCode::SUCCESS,
        Ok(Ok(Err(error))) => fail(&error).into(),
        Ok(Err(_)) => ExitCode::FAILURE,
        Err(error) => fail(&error.into()).into(),
    }
}

/// Reports an error, and returns the exit status for it.
fn fail(error: &anyhow::Error) -> u8 {
    if !error.is::<Reported>() {
        output::complain(&format!("error: {error:#}"));
    }
    let needs_operator = error.chain().any(|cause| {
        match (cause.downcast_ref(), cause.downcast_ref(), cause.downcast_ref()) {
            (Some(error), ..) | (_, Some(FileError::Storage(error)), _) => {
                StorageError::needs_operator(error)
            }
            (.., Some(Failure { kind, .. })) => matches!(kind, Kind::NeedsOperator | Kind::Damaged),
            _ => false,
        }
    });
    if needs_operator { 3 } else { 1 }
}

fn execute(Cli { datadir, json, command }: Cli) -> Result<()> {
    let default_dir = || {
        dirs::data_dir()
            .map(|dir| dir.join("ting"))
            .context("there is no home directory; give --datadir")
    };
    let is_default_dir = datadir.is_none();
    let context = &Context {
        dir: Dir::os(datadir.map_or_else(default_dir, Ok)?),
        is_default_dir,
        output: Output { json },
    };
    match command {
        Command::Init(args) => init::init(context, &args),
        Command::Run { mine } => run::run(context, mine),
        Command::Stop => run::stop(context),
        Command::Status => show::status(context),
        Command::Block { block } => show::block(context, block),
        Command::Tips => show::tips(context),
        Command::Peers { command } => peers::peers(context, command),
        Command::Tx { id, page } => show::transaction(context, id, page),
        Command::Events { program, topic, heights, page } => {
            show::events(context, &program, topic, &heights, page)
        }
        Command::Deploy { file, salt, input, sending } => {
            send::deploy(context, &file, salt, input, &sending)
        }
        Command::Call { program, input, sending } => send::call(context, &program, input, &sending),
        Command::Query { program, input } => send::query(context, &program, input),
        Command::Deferred(command) => send::deferred(context, &command),
        Command::Kv(command) => wallet::kv(context, command),
        Command::Coin(command) => wallet::coin(context, command),
        Command::Key(command) => keys::key(context, &command),
        Command::Mine { count } => maintain::mine(context, count),
        Command::Invalidate { block } => maintain::mark(context, block, true),
        Command::Reconsider { block } => maintain::mark(context, block, false),
        Command::Export { file, heights } => export::export(context, &file, &heights),
        Command::Import { files } => import::import(context, &files),
        Command::Verify { deep } => maintain::verify(context, deep),
        Command::Reindex { discard } => maintain::reindex(context, discard),
        Command::Backup { dir } => maintain::backup(context, &dir),
        Command::Compact => maintain::compact(context),
        Command::Db(Db::Stats) => show::database(context),
        Command::Audit { file } => maintain::audit(context, &file),
        Command::Completions { shell } => {
            let mut script = vec![];
            clap_complete::generate(shell, &mut Cli::command(), "ting", &mut script);
            output::write(&script)
        }
    }
}
