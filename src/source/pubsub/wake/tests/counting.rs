//! Which messages are counted, and for whom.

use super::*;
use crate::source::Source;

const LIMIT: Option<u64> = Some(10_000);

#[tokio::test(start_paused = true)]
async fn a_message_that_is_delivered_again_counts_once() {
    let topic = Topic::retaining();
    let trigger = topic.stream(LIMIT, 0.0).await;
    // The IDs are forgotten by the minute, so this crosses from one to the next.
    sleep(SECOND * 50).await;
    topic.flow(500, 1).await;
    sleep(SECOND * 55).await;
    *topic.cursor.lock() = 0;
    topic.flow(0, 1).await;
    assert_eq!((trigger.value().await, topic.taken()), (500.0, 1000));
}

#[tokio::test(start_paused = true)]
async fn messages_from_before_the_seek_neither_count_nor_wake_and_are_not_drained() {
    let topic = Topic::new();
    topic.publish_many(50_000, 100);
    sleep(HOLD + SECOND).await;
    let trigger = topic.stream(LIMIT, 0.0).await;
    sleep(SECOND * 10).await;
    let counted = topic.wakes.shared.metrics.pulled.get();
    assert_eq!((trigger.value().await, counted), (0.0, 20_000));
    topic.publish().await;
    assert_eq!(trigger.value().await, 1.0);
}

#[tokio::test(start_paused = true)]
async fn at_the_start_an_earlier_flow_is_no_burst_and_an_earlier_burst_is_one() {
    for (burst, expected) in [(0, 1.0), (3000, 3000.0)] {
        let topic = Topic::retaining();
        topic.flow(20, 600).await;
        topic.flow(20 + burst, 1).await;
        // Another replica has had them all.
        *topic.cursor.lock() = topic.published.borrow().len();
        let trigger = topic.stream(LIMIT, 0.0).await;
        topic.flow(20, 5).await;
        assert_eq!(trigger.value().await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_steady_flow_is_no_burst_however_late_the_replay_comes() {
    for (delay, restart) in [(25, 0), (55, 0), (25, 10)] {
        let topic = Topic::retaining();
        *topic.seek_delay.lock() = SECOND * delay;
        topic.flow(20, 600).await;
        // An earlier process has acknowledged all but those that came during the restart.
        *topic.cursor.lock() = topic.published.borrow().len();
        topic.flow(20, restart).await;
        let trigger = topic.stream(LIMIT, 40.0).await;
        for second in 0..90 {
            topic.flow(20, 1).await;
            assert_eq!(trigger.value().await, 40.0, "{second} s, with a replay after {delay}");
        }
        topic.flow(2020, 1).await;
        assert_eq!(trigger.value().await, 2000.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_that_begins_with_the_counting_is_sized_once_it_pauses_or_after_a_minute() {
    for (burst, pause, expected) in [(5, 3, 500.0), (61, 0, 3000.0)] {
        let topic = Topic::retaining();
        let trigger = topic.stream(LIMIT, 0.0).await;
        topic.flow(100, burst - 2).await;
        assert_eq!(trigger.value().await, 1.0);
        topic.flow(100, 2).await;
        topic.flow(0, pause).await;
        assert_eq!(trigger.value().await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_budget_that_runs_out_on_earlier_messages_gives_no_surge() {
    let topic = Topic::retaining();
    topic.flow(1000, 30).await;
    let trigger = topic.stream(LIMIT, 0.0).await;
    for _ in 0..10 {
        assert_eq!(trigger.value().await, 1.0);
        sleep(SECOND).await;
    }
    assert_eq!(topic.taken(), 20_000);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_reopened_still_knows_the_earlier_flow() {
    let topic = Topic::new();
    let mut trigger = topic.stream(LIMIT, 40.0).await;
    topic.flow(5, 400).await;
    drop(trigger.stream);
    topic.flow(5, 20).await;
    trigger.stream = trigger.source.clone().watch();
    topic.flow(5, 60).await;
    assert_eq!((trigger.value().await, topic.taken(), topic.count("seek")), (40.0, 2400, 1));
}

#[tokio::test(start_paused = true)]
async fn after_an_outage_longer_than_a_hold_its_messages_are_passed_over() {
    let topic = Topic::retaining();
    let trigger = topic.stream(LIMIT, 0.0).await;
    trigger.access.refuse("describe", ErrorKind::Unavailable);
    sleep(HOLD / 2).await;
    topic.flow(5000, 1).await;
    sleep(HOLD).await;
    trigger.access.refusals.lock().clear();
    sleep(SECOND * 31).await;
    assert_eq!((trigger.value().await, topic.taken()), (0.0, 0));
    // The retry may have started the new counter only a second ago.
    topic.pause().await;
    topic.flow(700, 1).await;
    assert_eq!(trigger.value().await, 700.0);
}

#[tokio::test(start_paused = true)]
async fn a_shared_listener_takes_the_largest_limit_and_each_trigger_stops_at_its_own() {
    let topic = Topic::retaining();
    let mut triggers = Vec::new();
    for limit in [None, Some(100), Some(3000)] {
        triggers.push(topic.stream(limit, 0.0).await);
    }
    topic.pause().await;
    topic.flow(50_000, 1).await;
    for (trigger, expected) in triggers.iter().zip([1.0, 100.0, 3000.0]) {
        assert_eq!(trigger.value().await, expected);
    }
    assert_eq!(topic.taken(), 6000);
}

#[tokio::test(start_paused = true)]
async fn a_larger_limit_ends_the_wait_after_a_spent_budget() {
    let topic = Topic::retaining();
    let _small = topic.stream(Some(100), 0.0).await;
    topic.flow(500, 1).await;
    let large = topic.stream(LIMIT, 0.0).await;
    topic.pause().await;
    topic.flow(1000, 5).await;
    assert_eq!(large.value().await, 5500.0);
}

#[tokio::test(start_paused = true)]
async fn a_trigger_that_may_not_look_gets_no_surge_and_raises_no_limit() {
    let topic = Topic::retaining();
    let (outsider, access) = topic.counting_trigger("outsider", LIMIT);
    access.refuse("describe", ErrorKind::Denied);
    let (_listening, trigger) = (outsider.listen(), topic.stream(Some(100), 0.0).await);
    topic.pause().await;
    topic.flow(5000, 1).await;
    assert_eq!(
        (outsider.surge(None), trigger.value().await, topic.taken()),
        (Ok(None), 100.0, 200)
    );
}

#[tokio::test(start_paused = true)]
async fn counting_starts_and_ends_with_the_stream_that_asks_for_it() {
    let topic = Topic::retaining();
    let plain = topic.stream(None, 0.0).await;
    topic.flow(1, 1).await;
    let counting = topic.stream(LIMIT, 0.0).await;
    topic.pause().await;
    topic.flow(1000, 5).await;
    assert_eq!(counting.value().await, 5001.0, "the pause after the first message has ended");
    drop(counting);
    let before = topic.taken();
    topic.flow(1000, 30).await;
    assert_eq!((plain.value().await, topic.taken() - before), (1.0, BATCH as u64));
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_cannot_be_counted_fails_only_the_trigger_that_counts() {
    let changes: [(fn(&mut Subscription), _); 3] = [
        (|wake| wake.is_ordered = true, "ordering"),
        (|wake| wake.is_exactly_once = true, "exactly-once"),
        (|wake| wake.has_transform = true, "transform"),
    ];
    for (change, words) in changes {
        let topic = Topic::retaining();
        change(&mut topic.wake.lock());
        let (mut counting, plain) = (topic.stream(LIMIT, 0.0).await, topic.stream(None, 0.0).await);
        topic.flow(5000, 1).await;
        assert!(counting.poll().await.unwrap_err().to_string().contains(words));
        assert!(counting.stream.observe().0, "it is still woken");
        assert_eq!((plain.value().await, topic.taken()), (1.0, BATCH as u64));
    }
}

#[tokio::test(start_paused = true)]
async fn counting_ends_when_the_subscription_stops_being_safe() {
    let topic = Topic::retaining();
    let trigger = topic.stream(LIMIT, 0.0).await;
    topic.wake.lock().labels.clear();
    topic.flow(5, 61).await;
    let before = topic.taken();
    topic.flow(5, 300).await;
    assert_eq!(trigger.poll().await.unwrap_err().kind(), ErrorKind::Denied);
    assert_eq!((topic.taken(), topic.count("seek")), (before, 1));
}
