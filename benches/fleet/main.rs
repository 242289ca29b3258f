//! Drives the release binary with KEDA's call pattern against the simulated clouds. Linux only.
//!
//! `cargo bench` runs every scenario, and `cargo bench -- NAME…` some. It fails if a target is
//! missed. `docs/performance.md` has the method.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "test code")]

#[path = "../../tests/support/mod.rs"]
mod support;

mod calls;
mod keda;
mod kubernetes;
mod measure;
mod pubsub;
mod servicebus;

use std::process::ExitCode;

use futures::{FutureExt, future::LocalBoxFuture};

use self::{measure::Figure, servicebus::Fleet};

#[tokio::main]
async fn main() -> ExitCode {
    let scenarios: [(&str, LocalBoxFuture<'_, Vec<Figure>>); 9] = [
        ("half-busy", Fleet::HALF_BUSY.run().boxed_local()),
        ("thousand", Fleet::THOUSAND.run().boxed_local()),
        ("ten-thousand", Fleet::TEN_THOUSAND.run().boxed_local()),
        ("own-keys", Fleet::OWN_KEYS.run().boxed_local()),
        ("monitoring", pubsub::monitoring().boxed_local()),
        ("calls", calls::run().boxed_local()),
        ("kubernetes", kubernetes::run().boxed_local()),
        ("wake", pubsub::wake().boxed_local()),
        ("wake-flood", pubsub::wake_flood().boxed_local()),
    ];
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let names = scenarios.each_ref().map(|(name, _)| *name);
    assert!(
        wanted.iter().all(|name| names.contains(&name.as_str())),
        "the scenarios are {names:?}"
    );

    let mut all_met = true;
    for (name, scenario) in scenarios {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            println!("{name}");
            for figure in scenario.await {
                println!("  {figure}");
                all_met &= figure.is_met();
            }
        }
    }
    if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
