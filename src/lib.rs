//! A KEDA external scaler for Azure Service Bus and Google Pub/Sub.
//!
//! The product is the `queue-scaler` command. A request flows one way:
//!
//! ```text
//! grpc → scaler → resolve → trigger → readings → servicebus | pubsub
//! ```

mod check;
mod cli;
mod cluster;
mod error;
mod fingerprint;
mod grpc;
mod identity;
mod log;
mod manifest;
mod metrics;
mod migrate;
mod output;
mod pace;
mod policy;
mod pool;
mod pubsub;
mod readings;
mod resolve;
mod scaler;
mod serve;
mod servicebus;
mod task;
mod text;
mod trigger;
mod wake;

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
