//! The time-outs that depend on each other, from one request to the end of the process.
//!
//! The manual promises that a call ends within 8 seconds of the cloud's last reply, and within 30 in all.

use std::time::Duration;

/// How long a call waits for a reply before it repeats its request. The first request keeps
/// running. The built-in waits 3 seconds, but may have started later, and this keeps a call within
/// one default refresh of it.
pub(crate) const ATTEMPT: Duration = Duration::from_secs(2);
/// The pauses before a call's retries. They are those of Azure's Go SDK, which the built-in uses.
pub(crate) const RETRY_DELAYS: [Duration; 3] =
    [Duration::from_millis(800), Duration::from_millis(2_400), LAST_RETRY_DELAY];
const LAST_RETRY_DELAY: Duration = Duration::from_millis(5_600);

/// How long a call waits for the cloud's first reply. It then answers with a stale value or an
/// error.
pub(crate) const CALL: Duration = Duration::from_secs(7);
/// How long a call goes on after each reply: a page of a list, or a failure that it will retry.
pub(crate) const AFTER_REPLY: Duration = Duration::from_millis(7_800);
/// The longest that a call lasts, however many replies it has had.
pub(crate) const LONGEST_CALL: Duration = Duration::from_secs(29);
/// The gRPC server's own limit on a call, since KEDA's polls have no deadline. For a stream it
/// covers only the opening.
///
/// <https://github.com/kedacore/keda/blob/v2.20.2/pkg/scalers/external_scaler.go#L205-L220>
pub(crate) const RPC: Duration = Duration::from_millis(29_900);
/// The poller's limit on one read, in case a client's own time-out fails to end it.
pub(crate) const REQUEST: Duration = Duration::from_secs(30);

/// How long calls may take to finish after SIGTERM. The chart's `terminationGracePeriodSeconds` must
/// cover this and its `preStop` sleep, which a test of the chart checks.
pub(crate) const DRAIN: Duration = Duration::from_secs(30);

const _: () = {
    assert!(ATTEMPT.as_millis() < CALL.as_millis(), "a call can repeat a request that hangs");
    assert!(
        LAST_RETRY_DELAY.as_millis() + ATTEMPT.as_millis() <= AFTER_REPLY.as_millis(),
        "a call waits for its last retry"
    );
    assert!(CALL.as_millis() <= AFTER_REPLY.as_millis(), "a reply never shortens a call");
    assert!(AFTER_REPLY.as_secs() < 8 && RPC.as_secs() < 30, "the manual's promise");
    assert!(LONGEST_CALL.as_millis() < RPC.as_millis(), "a call gives its own error");
    assert!(LONGEST_CALL.as_millis() < REQUEST.as_millis(), "the backstop ends no call's request");
    assert!(RPC.as_millis() < DRAIN.as_millis(), "a shutdown cuts no call short");
};
