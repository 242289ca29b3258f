//! The command line.

use std::process::ExitCode;

use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, error::ErrorKind};

use crate::{error::Result, log, serve};

/// The exit code for wrong use, as in most tools.
const WRONG_USE: u8 = 2;

/// A KEDA external scaler for Azure Service Bus and Google Pub/Sub
#[derive(clap::Parser)]
#[command(name = "queue-scaler", version)]
enum Command {
    /// Answer KEDA over gRPC
    Serve(serve::Options),
}

pub(crate) fn main() -> ExitCode {
    let command = match parse() {
        Ok(command) => command,
        Err(error)
            if !error.use_stderr()
                || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            error.exit()
        }
        Err(error) => {
            eprintln!("queue-scaler: {}", one_line(&error));
            return WRONG_USE.into();
        }
    };
    // Fails only if a provider is installed already.
    rustls::crypto::aws_lc_rs::default_provider()
        .install_default()
        .ok();
    let outcome = tokio::runtime::Runtime::new()
        .map_err(|error| error.to_string())
        .and_then(|runtime| {
            let outcome = runtime.block_on(run(command));
            // Dropping it would wait for name look-ups that are still under way.
            runtime.shutdown_background();
            outcome.map_err(|error| error.to_string())
        });
    outcome.unwrap_or_else(|error| {
        eprintln!("queue-scaler: {error}");
        ExitCode::FAILURE
    })
}

async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Serve(options) => {
            log::install(&options.log);
            serve::run(options).await.map(|()| ExitCode::SUCCESS)
        }
    }
}

fn parse() -> Result<Command, clap::Error> {
    Command::from_arg_matches(&definition().try_get_matches()?)
}

fn definition() -> clap::Command {
    Command::command().mut_subcommand("serve", |serve| {
        serve.mut_args(|flag| with_many_values(with_variable(flag)))
    })
}

/// Each flag is also `QUEUE_SCALER_<FLAG>`. An empty variable is an unset one.
fn with_variable(flag: Arg) -> Arg {
    let Some(long) = flag.get_long() else {
        return flag;
    };
    let variable = format!(
        "QUEUE_SCALER_{}",
        long.to_ascii_uppercase().replace('-', "_")
    );
    if std::env::var_os(&variable).is_some_and(|value| value.is_empty()) {
        return flag;
    }
    flag.env(variable).hide_env_values(true)
}

fn with_many_values(flag: Arg) -> Arg {
    if matches!(flag.get_action(), ArgAction::Append) {
        flag.num_args(1..)
    } else {
        flag
    }
}

/// Clap's message and its tip, without the usage text.
fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines = text
        .lines()
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let words: Vec<_> = lines
        .flat_map(str::split_whitespace)
        .skip_while(|word| *word == "error:")
        .collect();
    words.join(" ")
}
