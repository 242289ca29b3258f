//! One message wakes, and a hold follows.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_message_holds_until_the_hold_ends_and_the_next_wakes_again() {
    let topic = Topic::new();
    let (wake, _) = topic.trigger("a");
    let mut watch = wake.listen();
    for _ in 0..2 {
        sleep(HOLD).await;
        assert_eq!(wake.is_held(), Ok(false));
        topic.publish().await;
        let woken = Instant::now();
        while wake.is_held().unwrap() {
            watch.changed().await;
        }
        assert!(woken.elapsed().abs_diff(HOLD) <= MOMENT, "the stream is told when the hold ends");
    }
}

#[tokio::test(start_paused = true)]
async fn a_steady_flow_never_lets_the_hold_end_and_costs_a_message_a_minute() {
    let topic = Topic::new();
    let (wake, _) = topic.trigger("a");
    let _listening = wake.listen();
    for _ in 0..3600 {
        topic.publish().await;
        assert_eq!(wake.is_held(), Ok(true));
        sleep(Duration::from_millis(990)).await;
    }
    assert_eq!(topic.count("pull"), 60);
    let requests = topic.requests.lock();
    assert!(requests.chunks(4).all(|round| round == ["describe", "describe", "seek", "pull"]));
}

#[tokio::test(start_paused = true)]
async fn a_message_during_the_rest_renews_the_hold() {
    let topic = Topic::new();
    let (wake, _) = topic.trigger("a");
    let _listening = wake.listen();
    topic.publish().await;
    sleep(HOLD / 8).await;
    topic.publish().await;
    sleep(HOLD).await;
    assert_eq!(wake.is_held(), Ok(true));
}

#[tokio::test(start_paused = true)]
async fn at_the_start_only_messages_of_the_last_hold_count() {
    for (age, held) in [(HOLD / 2, true), (HOLD + MOMENT, false)] {
        let topic = Topic::new();
        topic.publish().await;
        sleep(age).await;
        let (wake, _) = topic.trigger("a");
        let _listening = wake.listen();
        sleep(MOMENT).await;
        assert_eq!(wake.is_held(), Ok(held));
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_stream_nothing_is_pulled_and_nothing_runs() {
    let topic = Topic::new();
    let (wake, _) = topic.trigger("a");
    wake.verify().await.unwrap();
    topic.publish().await;
    assert_eq!((wake.is_held(), topic.count("seek")), (Ok(false), 0));
    let watch = wake.listen();
    sleep(MOMENT).await;
    drop(watch);
    sleep(MOMENT).await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
    assert_eq!((wake.is_held(), topic.wakes.shared.metrics.listeners.get()), (Ok(true), 0));
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_stops_being_safe_is_left_alone_and_fails_its_trigger() {
    let topic = Topic::new();
    let (wake, _) = topic.trigger("a");
    let _listening = wake.listen();
    sleep(MOMENT).await;
    topic.wake.lock().labels.clear();
    sleep(HOLD / 4).await;
    topic.publish().await;
    sleep(HOLD).await;
    assert_eq!(wake.is_held().unwrap_err().kind(), ErrorKind::Denied);
    assert_eq!((topic.count("seek"), topic.count("pull")), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_check_that_cannot_be_run_fails_closed_and_is_no_error() {
    for kind in [ErrorKind::Unavailable, ErrorKind::Denied, ErrorKind::NotFound] {
        let topic = Topic::new();
        let (wake, access) = topic.trigger("a");
        access.refuse("describe", kind);
        let _listening = wake.listen();
        topic.publish().await;
        sleep(HOLD / 2).await;
        assert_eq!(
            (wake.is_held(), topic.count("seek"), topic.wakes.shared.metrics.failing.get()),
            (Ok(false), 0, 1)
        );

        access.refusals.lock().clear();
        sleep(Duration::from_secs(31)).await;
        assert_eq!((wake.is_held(), topic.wakes.shared.metrics.failing.get()), (Ok(true), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn triggers_share_one_listener_and_only_those_that_pass_are_woken() {
    let topic = Topic::new();
    let triggers =
        ["may only look", "may pull", "may do nothing"].map(|credential| topic.trigger(credential));
    triggers[0].1.refuse("seek", ErrorKind::Denied);
    triggers[2].1.refuse("describe", ErrorKind::Denied);
    let _streams = triggers.each_ref().map(|(wake, _)| wake.listen());
    sleep(Duration::from_secs(10)).await;
    topic.publish().await;
    assert_eq!(triggers.each_ref().map(|(wake, _)| wake.is_held().unwrap()), [true, true, false]);
    assert_eq!(topic.count("pull"), 1);
}

#[tokio::test(start_paused = true)]
async fn listening_goes_on_when_the_stream_whose_credential_was_used_closes() {
    let topic = Topic::new();
    let ((first, _), (second, _)) = (topic.trigger("a"), topic.trigger("b"));
    let closing = first.listen();
    sleep(MOMENT).await;
    let _staying = second.listen();
    drop(closing);
    sleep(MOMENT).await;
    topic.publish().await;
    assert_eq!((second.is_held(), topic.count("pull")), (Ok(true), 2));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_opens_during_the_rest_is_checked_and_woken_at_once() {
    let topic = Topic::new();
    let ((first, _), (second, _)) = (topic.trigger("a"), topic.trigger("b"));
    let _early = first.listen();
    topic.publish().await;
    let (opened, mut late) = (Instant::now(), second.listen());
    while !second.is_held().unwrap() {
        late.changed().await;
    }
    assert!(opened.elapsed() <= MOMENT);
    sleep(HOLD / 8).await;
    assert_eq!(topic.count("pull"), 1, "the rest goes on");
}

#[tokio::test(start_paused = true)]
async fn a_throttled_check_makes_no_more_requests_than_a_healthy_one() {
    let requests = async |throttled| {
        let topic = Topic::new();
        let (wake, access) = topic.trigger("a");
        if throttled {
            access.refuse("describe", ErrorKind::Throttled);
        }
        let _listening = wake.listen();
        for _ in 0..120 {
            assert_eq!(wake.verify().await.is_err(), throttled);
            sleep(Duration::from_secs(5)).await;
        }
        access.sent.load(Ordering::Relaxed)
    };
    let (healthy, throttled) = (requests(false).await, requests(true).await);
    assert!((1..=healthy).contains(&throttled), "{throttled} against {healthy}");
}

#[tokio::test(start_paused = true)]
async fn a_refused_pull_counts_as_failing_and_is_reopened_with_back_off() {
    for (kind, most) in [(ErrorKind::Unavailable, 35), (ErrorKind::Throttled, 12)] {
        let topic = Topic::new();
        let (wake, access) = topic.trigger("a");
        access.refuse("pull", kind);
        let _listening = wake.listen();
        for _ in 0..600 {
            sleep(Duration::from_secs(1)).await;
            assert_eq!(topic.wakes.shared.metrics.failing.get(), 1);
        }
        assert!((10..=most).contains(&topic.count("seek")), "{}", topic.count("seek"));
    }
}
