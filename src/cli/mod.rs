//! The command line.

mod help;
mod log;
mod status;

use std::process::ExitCode;

use clap::{Arg, ArgAction, Args, CommandFactory, FromArgMatches};

use crate::{
    base::{Error, ErrorKind, output},
    check, engine, migrate, server,
};

/// The exit code for wrong use, as in most tools.
const WRONG_USE: u8 = 2;
/// Tokio would start one for each of the node's cores, and the allocator keeps freed memory for each
/// thread. Two answer many times the calls that the limit on triggers allows. The allocator is the
/// system's: at that limit, mimalloc 2.0 took 8% more memory than glibc, and jemalloc 5.3 took 13% more.
const WORKER_THREADS: usize = 2;

/// A KEDA external scaler for Azure Service Bus and Google Pub/Sub
#[derive(clap::Parser)]
#[command(name = "queue-scaler", version)]
enum Command {
    /// Answer KEDA over gRPC
    Serve {
        #[command(flatten)]
        log: log::LogOptions,
        #[command(flatten)]
        server: server::ServerOptions,
    },
    /// Show the triggers that a running server answers for
    Status(status::StatusOptions),
    /// Run triggers once with no server, or lint their manifests
    Check(check::CheckOptions),
    /// Move KEDA's built-in triggers to this scaler, or back
    Migrate(migrate::MigrateOptions),
    /// Print a script that completes commands and flags in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

pub(crate) fn main() -> ExitCode {
    let command = match parse() {
        Ok(command) => command,
        Err(error)
            if !error.use_stderr()
                || error.kind()
                    == clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            error.exit()
        }
        Err(error) => {
            output::note(format_args!("queue-scaler: {}", one_line(&error)));
            return WRONG_USE.into();
        }
    };
    // A burst of calls takes a connection each, and container runtimes may start a process with
    // only 1,024 files. If the limit stays, that shows in the errors of those calls.
    rlimit::increase_nofile_limit(u64::MAX).ok();
    // Fails only if a provider is installed already.
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let Ok(runtime) = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(WORKER_THREADS)
        .enable_all()
        .build()
        .inspect_err(|error| output::note(format_args!("queue-scaler: cannot start: {error}")))
    else {
        return ExitCode::FAILURE;
    };
    let code = runtime.block_on(run(command));
    // Dropping it would wait for name look-ups that are still under way.
    runtime.shutdown_background();
    code
}

async fn run(command: Command) -> ExitCode {
    let mut log = None;
    let outcome = match command {
        Command::Serve { log: options, server } => {
            log = Some(log::install(&options));
            Box::pin(server::run(server)).await.map(|()| ExitCode::SUCCESS)
        }
        Command::Status(options) => status::run(&options).await.map(|()| ExitCode::SUCCESS),
        Command::Check(options) => check::run(options).await,
        Command::Migrate(options) => migrate::run(options).await,
        Command::Completions { shell } => completions(shell).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error: Error| {
        let line = format_args!("queue-scaler: {error}");
        match &log {
            Some(log) => log.note(line),
            None => output::note(line),
        }
        match error.kind() {
            ErrorKind::Invalid | ErrorKind::Limit => WRONG_USE.into(),
            _ => ExitCode::FAILURE,
        }
    })
}

fn completions(shell: clap_complete::Shell) -> Result<(), Error> {
    // The generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "queue-scaler", &mut script);
    output::print(&String::from_utf8_lossy(&script))
}

fn parse() -> Result<Command, clap::Error> {
    Command::from_arg_matches(&definition().try_get_matches()?)
}

fn definition() -> clap::Command {
    let shared = engine::EngineOptions::augment_args(clap::Command::default());
    let is_shared =
        |flag: &Arg| shared.get_arguments().any(|shared| shared.get_id() == flag.get_id());
    // In `check`, a flag with many values would swallow the arguments after it.
    help::with_examples(Command::command())
        .mut_subcommand("serve", |serve| {
            serve.mut_args(|flag| with_many_values(with_variable(flag)))
        })
        .mut_subcommand("check", |check| {
            help::with_server_flags_listed(check, is_shared)
                .mut_args(|flag| if is_shared(&flag) { with_variable(flag) } else { flag })
        })
        // A variable that was set for the server must not turn an edit of files into one of a cluster.
        .mut_subcommand("migrate", |migrate| {
            help::with_server_flags_listed(migrate, is_shared).mut_args(|flag| {
                match is_shared(&flag) && flag.get_id() != "kubernetes" {
                    true => with_variable(flag),
                    false => flag,
                }
            })
        })
}

/// Each flag is also `QUEUE_SCALER_<FLAG>`. An empty variable is an unset one.
fn with_variable(flag: Arg) -> Arg {
    let Some(long) = flag.get_long() else {
        return flag;
    };
    let variable = format!("QUEUE_SCALER_{}", long.to_ascii_uppercase().replace('-', "_"));
    if std::env::var_os(&variable).is_some_and(|value| value.is_empty()) {
        return flag;
    }
    flag.env(variable).hide_env_values(true)
}

fn with_many_values(flag: Arg) -> Arg {
    if matches!(flag.get_action(), ArgAction::Append) { flag.num_args(1..) } else { flag }
}

/// Clap's message and its tip, without the usage text.
fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines = text
        .lines()
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let words: Vec<_> =
        lines.flat_map(str::split_whitespace).skip_while(|word| *word == "error:").collect();
    words.join(" ")
}
