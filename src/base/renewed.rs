//! When the connections to a host are replaced.
//!
//! After a failover a host's name leads to another server, but open connections stay with the old
//! one, which may refuse them, or go on answering for entities that nobody uses any more.
//! <https://github.com/kedacore/keda/issues/4678>

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// No request starts on a connection that is older than this.
pub(crate) const MAX_CONNECTION_AGE: Duration = Duration::from_mins(5);
/// The shortest time between two early reconnections. A wrong key or a missing queue also looks
/// like a failover, and must not cost a handshake at every poll.
const RECONNECT_INTERVAL: Duration = Duration::from_secs(30);

/// Limits how often one host's connections are replaced early, because of a suspected failover.
#[derive(Default)]
pub(crate) struct Redial {
    granted_at: Mutex<Option<Instant>>,
}

impl Redial {
    /// Asks for new connections, and returns whether that is granted. At most one request is
    /// granted in each [`RECONNECT_INTERVAL`].
    pub(crate) fn request(&self) -> bool {
        let mut granted_at = self.granted_at.lock();
        let is_granted = granted_at.is_none_or(|at| at.elapsed() >= RECONNECT_INTERVAL);
        if is_granted {
            *granted_at = Some(Instant::now());
        }
        is_granted
    }

    /// Whether a connection that was opened at `opened_at` must be replaced, because a request was
    /// granted since.
    pub(crate) fn replaces(&self, opened_at: Instant) -> bool {
        self.granted_at.lock().is_some_and(|at| opened_at < at)
    }
}

/// Holds a client, and with it a pool of connections to one host. Requests that are under way keep
/// their own clone of it, so replacing it cuts none of them short.
pub(crate) struct Renewed<T> {
    client: Option<T>,
    made_at: Instant,
    is_suspect: bool,
    redial: Redial,
}

impl<T> Default for Renewed<T> {
    fn default() -> Self {
        Self { client: None, made_at: Instant::now(), is_suspect: false, redial: Redial::default() }
    }
}

impl<T> Renewed<T> {
    /// The client for the next request. If this is `None`, the caller puts a new one there.
    pub(crate) fn slot(&mut self) -> &mut Option<T> {
        let reconnects = self.is_suspect && self.redial.request();
        if reconnects || self.is_expired() || self.client.is_none() {
            self.client = None;
            self.made_at = Instant::now();
            self.is_suspect = false;
        }
        &mut self.client
    }

    /// Records a reply that may mean a failover: a refusal, a "not found" or a 503. The client is
    /// then replaced as soon as [`Redial`] allows.
    pub(crate) fn suspect(&mut self) {
        self.is_suspect = true;
    }

    pub(crate) fn is_expired(&self) -> bool {
        self.made_at.elapsed() >= MAX_CONNECTION_AGE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which a client is made, with a request every 10 seconds for 11 minutes.
    async fn renewals(is_refused: impl Fn(u64) -> bool) -> Vec<u64> {
        let (mut renewed, mut made) = (Renewed::default(), Vec::new());
        for second in (0..660).step_by(10) {
            renewed.slot().get_or_insert_with(|| made.push(second));
            if is_refused(second) {
                renewed.suspect();
            }
            tokio::time::advance(Duration::from_secs(10)).await;
        }
        made
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_lasts_five_minutes() {
        assert_eq!(renewals(|_| false).await, [0, 300, 600]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_brings_a_new_client_at_once_but_at_most_every_thirty_seconds() {
        assert_eq!(renewals(|second| second == 0).await, [0, 10, 310, 610]);
        let lasting = renewals(|second| (100..=170).contains(&second)).await;
        assert_eq!(lasting, [0, 110, 140, 170, 200, 500]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_redial_replaces_only_the_connections_that_were_open_before_it() {
        let (redial, before) = (Redial::default(), Instant::now());
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!([redial.replaces(before), redial.request()], [false, true]);
        let after = Instant::now();
        tokio::time::advance(Duration::from_secs(29)).await;
        assert!(!redial.request());
        assert_eq!([before, after].map(|opened_at| redial.replaces(opened_at)), [true, false]);
    }
}
