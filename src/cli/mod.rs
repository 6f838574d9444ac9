//! The `ting` command. Results go to standard output, logs and progress to standard error.

mod args;
mod backup;
mod connection;
mod export;
mod files;
mod frames;
mod import;
mod init;
mod keys;
mod logs;
mod maintain;
mod outcome;
mod output;
mod peers;
mod progress;
mod run;
mod send;
mod show;
mod tx;
mod wallet;
mod words;

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use args::{Cli, Command, Db};
use clap::{CommandFactory, Parser};
use output::Output;
use parking_lot::Mutex;
use signal_hook::consts::SIGXFSZ;

use crate::config::FileError;
use crate::disk::{Dir, ReadOnlyDisk};
use crate::error::StorageError;
use crate::query::{Failure, Kind};
use crate::signal::Stop;
use crate::store::set_panic_hook;
use crate::vm::THREAD_STACK_BYTES;

/// What every command is given.
struct Context {
    dir: Dir,
    /// Nobody named the directory, so it cannot be a typo or an unmounted volume.
    is_default_dir: bool,
    /// The directory cannot be written, and the command does not need to.
    is_read_only: bool,
    output: Output,
    stop: Arc<Stop>,
    /// Whether a signal is to set `stop`, once a directory is opened.
    takes_signals: bool,
    /// The pipes that have been opened as inputs, by device and inode.
    pipes_read: Mutex<BTreeSet<(u64, u64)>>,
}

/// A failure that the command's own output has explained.
#[derive(Debug, thiserror::Error)]
#[error("failed")]
struct Reported;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let is_node = matches!(cli.command, Command::Run { .. });
    logs::start(if is_node { "ting=info" } else { "ting=warn,ting::cli=info" });
    std::panic::set_hook(Box::new(|panic| {
        let name = std::thread::current().name().unwrap_or_default().to_owned();
        logs::complain(&format!("the {name} thread {panic}"));
    }));
    // Ending here is a crash like any other, which loses nothing that was acknowledged.
    set_panic_hook(|damage| {
        let status = fail(&damage.into());
        logs::finish();
        std::process::exit(status.into())
    });
    // Programs may run on this thread, and need more stack than the system promises it.
    let main = std::thread::Builder::new()
        .name("main".into())
        .stack_size(THREAD_STACK_BYTES)
        .spawn(|| execute(cli));
    let main = main.context("cannot start a thread; see `ulimit -v` and `ulimit -u`");
    let status = match main.map(|thread| thread.join()) {
        Ok(Ok(Ok(()))) => ExitCode::SUCCESS,
        Ok(Ok(Err(error))) | Err(error) => fail(&error).into(),
        // The panic hook has reported it.
        Ok(Err(_)) => ExitCode::FAILURE,
    };
    logs::finish();
    status
}

/// Reports an error, and returns the exit status for it.
fn fail(error: &anyhow::Error) -> u8 {
    if !error.is::<Reported>() {
        logs::complain(&format!("{error:#}"));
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
    let default_dir = || Some(dirs::data_dir()?.join("ting"));
    let is_default_dir = datadir.is_none();
    // A write past the limit on a file's size then fails with an error, instead of ending the process unheard.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    let root =
        datadir.or_else(default_dir).context("there is no home directory; give --datadir")?;
    let mut dir = Dir::os(root);
    let is_read_only = command.only_reads() && connection::is_read_only(&dir);
    if is_read_only {
        dir = Dir::new(Arc::new(ReadOnlyDisk::default()), dir.root());
    }
    let context = &Context {
        dir,
        is_default_dir,
        is_read_only,
        output: Output { json, to_stderr: false },
        stop: Arc::default(),
        takes_signals: true,
        pipes_read: Mutex::default(),
    };
    match command {
        Command::Init(args) => init::init(context, &args),
        Command::Run { mine } => run::run(context, mine),
        Command::Stop => run::stop(context),
        Command::Status => show::status(context),
        Command::Block { block } => show::block(context, block),
        Command::Tips => show::tips(context),
        Command::Peers { command } => peers::peers(context, command),
        Command::Tx { command: Some(command), .. } => tx::tx(context, command),
        Command::Tx { id, page, .. } => tx::show(context, id.unwrap_or_default(), page),
        Command::Events { program, topic, heights, page } => {
            show::events(context, &program, topic, &heights, page)
        }
        Command::Deploy { file, salt, input, sending } => {
            send::deploy(context, &file, salt, input, &sending)
        }
        Command::Call { program, input, sending } => send::call(context, &program, input, &sending),
        Command::Query { program, input } => send::query(context, &program, input),
        Command::Deferred(command) => tx::deferred(context, &command),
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
        Command::Backup { dir } => backup::backup(context, &dir),
        Command::Compact => maintain::compact(context),
        Command::Db(Db::Stats) => show::database(context),
        Command::Audit { file, strace } => maintain::audit(context, &file, strace.as_deref()),
        Command::Completions { shell } => {
            let mut script = vec![];
            clap_complete::generate(shell, &mut Cli::command(), "ting", &mut script);
            output::write(&script)
        }
    }
}
