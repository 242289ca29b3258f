//! A KEDA external scaler for Azure Service Bus and Google Pub/Sub.
//!
//! The product is the `queue-scaler` command. The only public item is [`main`], which lets the demo
//! start the real server. A folder imports only from the rows below its own, which
//! `tests/it/layers.rs` holds it to:
//!
//! ```text
//! cli
//! check
//! server    migrate
//! engine    manifest
//! resolve   source
//! cluster   secrets   poller
//! keda      cloud
//! trigger
//! base
//! ```

mod base;
mod check;
mod cli;
mod cloud;
mod cluster;
mod engine;
mod keda;
mod manifest;
mod migrate;
mod poller;
mod resolve;
mod secrets;
mod server;
mod source;
mod trigger;

/// Runs the command that the process's arguments name.
#[must_use]
pub fn main() -> std::process::ExitCode {
    cli::main()
}

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
