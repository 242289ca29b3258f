//! Assertions and waits. No test asserts how long something takes: the limit here only ends a hang.

use std::{fmt::Debug, panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use tonic::{Code, Status};

use super::{Keda, Trigger};

const HANG: Duration = Duration::from_mins(2);

/// Checks an error's code, that it is one line, and that it holds each of `words`. Returns it.
#[track_caller]
pub fn assert_fails<T: Debug>(outcome: Result<T, Status>, code: Code, words: &[&str]) -> String {
    let status = outcome.expect_err("the call should fail");
    let message = status.message();
    assert_eq!(status.code(), code, "{message}");
    assert!(!message.contains('\n'), "{message}");
    for word in words {
        assert!(message.contains(word), "{word:?} is not in: {message}");
    }
    message.to_owned()
}

/// Lets a test go on after a case fails. When dropped, it fails the test and lists every such case.
#[derive(Default)]
pub struct Cases {
    failures: Vec<String>,
}

impl Cases {
    pub async fn check(&mut self, case: impl Debug, assertions: impl Future<Output = ()>) {
        if let Err(panic) = AssertUnwindSafe(assertions).catch_unwind().await {
            let message = panic.downcast_ref::<String>().map(String::as_str);
            let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
            self.failures.push(format!("{case:?}\n{message}"));
        }
    }

    /// Checks that the trigger has this value.
    pub async fn reads(&mut self, keda: &Keda, trigger: &Trigger, value: f64) {
        self.check(trigger, async { assert_eq!(keda.value(trigger).await.unwrap(), value) }).await;
    }

    /// Checks the trigger's error as [`assert_fails`] does.
    pub async fn fails(&mut self, keda: &Keda, trigger: &Trigger, code: Code, words: &[&str]) {
        self.check(trigger, async { drop(assert_fails(keda.value(trigger).await, code, words)) })
            .await;
    }
}

impl Drop for Cases {
    fn drop(&mut self) {
        // A second panic would abort every test, and each failure was printed as it happened.
        assert!(
            self.failures.is_empty() || std::thread::panicking(),
            "{} failed:\n\n{}",
            self.failures.len(),
            self.failures.join("\n\n")
        );
    }
}

pub async fn patiently<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(HANG, work).await.unwrap_or_else(|_| panic!("gave up waiting: {what}"))
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    patiently(what, async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    })
    .await;
}
