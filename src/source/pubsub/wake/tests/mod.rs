//! The rules on a paused clock, against a Pub/Sub that is a list of publish times.

mod budgets;
mod bursts;
mod counting;
mod source;
mod waking;

use std::{
    collections::HashMap,
    sync::atomic::{AtomicUsize, Ordering},
    time::UNIX_EPOCH,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::*;
use crate::{base::Error, source::pubsub::ResourceKind};

const HOLD: Duration = Duration::from_mins(4);
const MOMENT: Duration = Duration::from_millis(10);
const SECOND: Duration = Duration::from_secs(1);
const BATCH: usize = 100;

/// A topic's wake subscription.
pub(in crate::source::pubsub) struct Topic {
    start: Instant,
    /// Each message's publish time and size. Its place is its ID.
    published: watch::Sender<Vec<(SystemTime, u64)>>,
    /// The first message that is not acknowledged.
    cursor: Mutex<usize>,
    /// How long a seek takes to apply, on a subscription that retains acknowledged messages.
    seek_delay: Mutex<Duration>,
    delivered: Mutex<Vec<Delivery>>,
    pub(in crate::source::pubsub) wake: Mutex<Subscription>,
    /// `describe`, `seek` and `pull`, in order.
    requests: Mutex<Vec<&'static str>>,
    wakes: WakeListeners,
}

#[derive(Clone, Copy)]
struct Delivery {
    at: Instant,
    flow: FlowControl,
    messages: u64,
    bytes: u64,
}

/// One credential's view of it.
struct Access {
    topic: Arc<Topic>,
    refusals: Mutex<HashMap<&'static str, Error>>,
    /// Requests, whether or not they were refused.
    sent: AtomicUsize,
}

impl Access {
    fn request(&self, kind: &'static str) -> Result<()> {
        self.sent.fetch_add(1, Ordering::Relaxed);
        self.refusals.lock().get(kind).cloned().map_or(Ok(()), Err)?;
        self.topic.requests.lock().push(kind);
        Ok(())
    }

    fn refuse(&self, request: &'static str, kind: ErrorKind) {
        self.refusals.lock().insert(request, kind.error("refused"));
    }
}

#[async_trait::async_trait]
impl PubSubAdmin for Access {
    fn now(&self) -> SystemTime {
        self.topic.now()
    }

    async fn exists(self: Arc<Self>, _: &Resource) -> Result<bool> {
        self.request("describe").map(|()| true)
    }

    async fn describe(&self, subscription: &Resource) -> Result<Subscription> {
        let sent = self.request("describe");
        tokio::task::yield_now().await;
        sent?;
        Ok(if &*subscription.id == "wake" { self.topic.wake.lock().clone() } else { plain() })
    }
}

#[async_trait::async_trait]
impl WakeClient for Access {
    /// Acknowledges nothing, as a real seek may not for a minute, unless the subscription retains
    /// acknowledged messages. Then it applies after `seek_delay`, in either direction.
    async fn seek(&self, _: &Resource, time: SystemTime) -> Result<()> {
        self.request("seek")?;
        if !self.topic.wake.lock().retains_acked {
            return Ok(());
        }
        let (topic, delay) = (self.topic.clone(), *self.topic.seek_delay.lock());
        let apply = move || {
            topic.published.send_modify(|all| {
                *topic.cursor.lock() = all.partition_point(|(at, _)| *at < time);
            });
        };
        match delay {
            Duration::ZERO => apply(),
            _ => drop(tokio::spawn(sleep(delay).map(move |()| apply()))),
        }
        Ok(())
    }

    /// Ignores flow control, as Google's emulator does.
    async fn pull(
        &self,
        _: &Resource,
        flow: FlowControl,
        on_batch: &mut OnBatch<'_>,
    ) -> Result<PullEnd> {
        self.request("pull")?;
        let mut published = self.topic.published.subscribe();
        loop {
            published.wait_for(|all| all.len() > *self.topic.cursor.lock()).await.unwrap();
            sleep(Duration::from_millis(1)).await;
            if on_batch(&self.topic.deliver(flow)).is_break() {
                return Ok(PullEnd::Stopped);
            }
        }
    }
}

fn plain() -> Subscription {
    Subscription { topic: "t".into(), plain_pull: true, ..Subscription::default() }
}

fn subscription(id: &str) -> Resource {
    Resource { kind: ResourceKind::Subscription, project: "p".into(), id: id.into() }
}

impl Topic {
    fn new() -> Arc<Self> {
        // A listener's retries have jitter.
        fastrand::seed(1);
        let wake =
            Subscription { labels: [("queue-scaler".into(), "wake".into())].into(), ..plain() };
        let (published, cursor, seek_delay, delivered, requests) = Default::default();
        let (wake, wakes) = (Mutex::new(wake), WakeListeners::new(HOLD, &mut Metrics::default()));
        Arc::new(Self {
            start: Instant::now(),
            published,
            cursor,
            seek_delay,
            delivered,
            wake,
            requests,
            wakes,
        })
    }

    pub(in crate::source::pubsub) fn now(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_hours(1) + self.start.elapsed()
    }

    pub(in crate::source::pubsub) fn publish_many(&self, count: usize, size: u64) {
        self.published
            .send_modify(|all| all.extend(std::iter::repeat_n((self.now(), size), count)));
    }

    async fn publish(&self) {
        self.publish_many(1, 1);
        sleep(MOMENT).await;
    }

    /// Publishes `rate` messages a second.
    async fn flow(&self, rate: usize, seconds: u64) {
        for _ in 0..seconds {
            self.publish_many(rate, 100);
            sleep(SECOND).await;
        }
    }

    /// Publishes nothing for long enough to show a new counter that no flow was under way.
    async fn pause(&self) {
        self.flow(0, 3).await;
    }

    fn taken(&self) -> u64 {
        self.delivered.lock().iter().map(|delivery| delivery.messages).sum()
    }

    fn deliver(&self, flow: FlowControl) -> Vec<ReceivedMessage> {
        let (published, mut cursor) = (self.published.borrow(), self.cursor.lock());
        let batch = (*cursor..).zip(&published[*cursor..]).take(BATCH).map(|(id, &(at, size))| {
            ReceivedMessage {
                ack_id: Vec::new(),
                id: id.to_be_bytes().into(),
                published: Some(at),
                size,
            }
        });
        let batch: Vec<_> = batch.collect();
        *cursor += batch.len();
        let bytes = batch.iter().map(|message| message.size).sum();
        self.delivered.lock().push(Delivery {
            at: Instant::now(),
            flow,
            messages: batch.len() as u64,
            bytes,
        });
        batch
    }

    pub(in crate::source::pubsub) fn count(&self, kind: &str) -> usize {
        self.requests.lock().iter().filter(|request| **request == kind).count()
    }

    fn trigger(self: &Arc<Self>, credential: &str) -> (Wake, Arc<Access>) {
        self.counting_trigger(credential, None)
    }

    fn counting_trigger(
        self: &Arc<Self>,
        credential: &str,
        count: Option<u64>,
    ) -> (Wake, Arc<Access>) {
        let key = WakeKey {
            credential: Fingerprint::of([credential]),
            workload: subscription("orders"),
            wake: subscription("wake"),
        };
        let access =
            Arc::new(Access { topic: self.clone(), refusals: Mutex::default(), sent: 0.into() });
        let config = WakeSubscription {
            project: None,
            id: "wake".into(),
            label: "wakeSubscription".into(),
            count,
        };
        (self.wakes.open(key, access.clone(), &config), access)
    }
}
