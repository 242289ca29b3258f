//! Assertions and waits. No test asserts how long something takes: the limit here only ends a hang.

use std::{fmt::Debug, time::Duration};

use tonic::{Code, Status};

const HANG: Duration = Duration::from_secs(90);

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
