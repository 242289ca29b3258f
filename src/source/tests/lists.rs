//! Sharing, lists, rate limits and back-off, for Service Bus.

use futures::future::join_all;

use super::*;
use crate::poller::EntryWatch;

fn watch(
    cloud: &Arc<FakeCloud>,
    credential: u64,
    entities: impl IntoIterator<Item = u64>,
) -> Vec<EntryWatch<ListPlanner>> {
    entities.into_iter().map(|entity| cloud.queue(credential, entity).watch()).collect()
}

fn pages(seen: &[Seen]) -> BTreeSet<usize> {
    seen.iter().filter_map(|seen| seen.page).collect()
}

fn oldest(looks: &mut [EntryWatch<ListPlanner>]) -> Duration {
    looks
        .iter_mut()
        .map(|watch| watch.latest(MAX_STALE).unwrap().unwrap().started.elapsed())
        .max()
        .unwrap()
}

async fn warm_up(looks: &mut [EntryWatch<ListPlanner>]) {
    join_all(looks.iter_mut().map(EntryWatch::changed)).await;
    sleep(seconds(5)).await;
}

#[tokio::test(start_paused = true)]
async fn concurrent_calls_share_a_request_and_its_reading_until_the_refresh() {
    let cloud = FakeCloud::with([1]);
    let handles = [cloud.queue(0, 1), cloud.queue(0, 1)];
    join_all(handles.iter().map(|handle| call(handle))).await;
    sleep(REFRESH.saturating_sub(LATENCY * 2)).await;
    call(&handles[0]).await.unwrap();
    assert_eq!(cloud.take_seen().len(), 1);
    sleep(LATENCY).await;
    call(&handles[1]).await.unwrap();
    assert_eq!(cloud.take_seen().len(), 1, "the refresh counts from the read's start");
}

#[tokio::test(start_paused = true)]
async fn nothing_is_read_and_nothing_runs_without_demand() {
    let cloud = FakeCloud::with(0..5);
    let handles: Vec<_> = (0..5).map(|entity| cloud.queue(0, entity)).collect();
    let looks: Vec<_> = handles.iter().map(Handle::watch).collect();
    assert!(!cloud.seen_in(seconds(5)).await.is_empty());
    drop(looks);
    sleep(LATENCY * 2).await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
    assert!(cloud.seen_in(seconds(600)).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_active_stream_looks_every_thirty_seconds() {
    let cloud = FakeCloud::with([1]);
    let mut watch = cloud.queue(0, 1).watch();
    watch.changed().await;
    watch.set_active(true);
    assert_eq!(cloud.seen_in(seconds(100)).await.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_new_stream_does_not_go_by_an_old_reading() {
    let cloud = FakeCloud::with([1]);
    let handle = cloud.queue(0, 1);
    call(&handle).await.unwrap();
    assert!(handle.watch().latest(MAX_STALE).is_some());
    sleep(REFRESH).await;
    assert!(handle.watch().latest(MAX_STALE).is_none());
}

#[tokio::test(start_paused = true)]
async fn only_the_pages_that_hold_wanted_names_are_read() {
    let cloud = FakeCloud::with(0..1000);
    let mut looks = watch(&cloud, 0, (0..50).chain(300..350));
    warm_up(&mut looks).await;
    assert_eq!(pages(&cloud.take_seen()), (0..4).collect(), "paging stops when all are found");
    let seen = cloud.seen_in(seconds(120)).await;
    assert_eq!((pages(&seen), seen.len()), ([0, 3].into(), 120));
    assert!(oldest(&mut looks) <= REFRESH + LATENCY);
}

#[tokio::test(start_paused = true)]
async fn a_listing_is_given_up_once_it_has_cost_what_single_reads_would() {
    let cloud = FakeCloud::with(0..5000);
    let mut looks = watch(&cloud, 0, [4000, 4001, 4002]);
    warm_up(&mut looks).await;
    assert_eq!(pages(&cloud.take_seen()).len(), 3);
    assert!(pages(&cloud.seen_in(seconds(120)).await).is_empty());
}

#[tokio::test(start_paused = true)]
async fn calls_alone_use_lists_when_they_are_frequent_and_single_reads_when_rare() {
    for (count, most_requests, lists) in [(200, 62, true), (3, 6, false)] {
        let cloud = FakeCloud::with(0..200);
        let handles: Vec<_> = (0..count).map(|entity| cloud.queue(0, entity)).collect();
        let _polls = poll(&handles, seconds(30));
        sleep(seconds(45)).await;
        let seen = cloud.seen_in(seconds(60)).await;
        assert!(seen.len() <= most_requests, "{}", seen.len());
        assert_eq!(!pages(&seen).is_empty(), lists);
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_first_calls_is_served_by_pages() {
    let cloud = FakeCloud::with(0..1000);
    let handles: Vec<_> = (0..1000).map(|entity| cloud.queue(0, entity)).collect();
    assert!(join_all(handles.iter().map(|handle| call(handle))).await.iter().all(Result::is_ok));
    assert_eq!(cloud.take_seen().len(), 10);
}

#[tokio::test(start_paused = true)]
async fn single_reads_serve_when_lists_are_refused_or_keep_failing() {
    for kind in [ErrorKind::Denied, ErrorKind::Unavailable] {
        let cloud = FakeCloud::with(0..10);
        let mut looks = watch(&cloud, 0, 0..10);
        warm_up(&mut looks).await;
        cloud.behave(
            move |seen| {
                if seen.page.is_some() { Behaviour::fail(kind) } else { Behaviour::Answer }
            },
        );
        for _ in 0..300 {
            sleep(seconds(1)).await;
            assert!(oldest(&mut looks) < seconds(15), "{kind:?}");
        }
        assert!(cloud.take_seen().iter().filter(|seen| seen.page.is_some()).count() < 15);
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_that_a_list_lacks_is_confirmed_by_a_single_read() {
    let cloud = FakeCloud::with(0..10);
    let mut looks = watch(&cloud, 0, 0..10);
    warm_up(&mut looks).await;
    cloud.behave(|_| Behaviour::Omit(3));
    cloud.entities.lock().remove(&4);
    sleep(seconds(10)).await;
    assert!(oldest(&mut looks[3..4]) <= REFRESH + LATENCY * 2);
    assert_eq!(looks[4].latest(MAX_STALE).unwrap().err().unwrap().kind(), ErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn names_are_found_again_after_the_list_shifts() {
    let cloud = FakeCloud::with(1000..1200);
    let mut looks = watch(&cloud, 0, 1000..1200);
    warm_up(&mut looks).await;
    cloud.entities.lock().extend(0..350);
    sleep(seconds(10)).await;
    let seen = cloud.seen_in(seconds(20)).await;
    assert_eq!((pages(&seen), seen.len()), ([3, 4, 5].into(), 30));
}

#[tokio::test(start_paused = true)]
async fn a_rejected_confirmation_is_not_taken_for_a_deletion() {
    let cloud = FakeCloud::with(0..10);
    let all = cloud.regex(0, "^q");
    assert_eq!(call(&all).await.unwrap().value.len(), 10);
    cloud.behave(|seen| {
        if seen.page.is_some() { Behaviour::Omit(3) } else { Behaviour::fail(ErrorKind::Invalid) }
    });
    sleep(REFRESH).await;
    assert_eq!(failure(&all).await, ErrorKind::Invalid);
}

#[tokio::test(start_paused = true)]
async fn one_listing_serves_every_regex_and_every_name() {
    let cloud = FakeCloud::with(0..150);
    let (odd, low, named) =
        (cloud.regex(0, "[13579]$"), cloud.regex(0, "^q0000"), cloud.queue(0, 149));
    let (odd, low) = tokio::join!(call(&odd), call(&low));
    call(&named).await.unwrap();
    assert_eq!(
        (odd.unwrap().value.len(), low.unwrap().value.len(), cloud.take_seen().len()),
        (75, 10, 2)
    );
}

#[tokio::test(start_paused = true)]
async fn looks_take_only_what_calls_leave_of_the_rate() {
    let cloud = FakeCloud::with(0..200);
    let handles: Vec<_> = (0..200).map(|entity| cloud.queue(entity, entity)).collect();
    let mut looks: Vec<_> = handles.iter().map(Handle::watch).collect();
    let _polls = poll(&handles, seconds(30));
    warm_up(&mut looks).await;
    assert!((590..=610).contains(&cloud.seen_in(seconds(60)).await.len()));
    assert!(oldest(&mut looks) < seconds(30));
}

#[tokio::test(start_paused = true)]
async fn calls_read_at_once_whatever_the_rate() {
    let cloud = FakeCloud::with(0..100);
    let handles: Vec<_> = (0..100).map(|entity| cloud.queue(entity, entity)).collect();
    let start = Instant::now();
    join_all(handles.iter().map(|handle| call(handle))).await;
    assert!(start.elapsed() < LATENCY * 2);
}

#[tokio::test(start_paused = true)]
async fn a_credential_with_many_streams_does_not_crowd_out_one_with_few() {
    let cloud = FakeCloud::with(0..500);
    cloud.behave(|seen| {
        if seen.page.is_some() { Behaviour::fail(ErrorKind::Denied) } else { Behaviour::Answer }
    });
    let (_many, mut few) = (watch(&cloud, 0, 0..500), watch(&cloud, 1, [7]));
    warm_up(&mut few).await;
    for _ in 0..60 {
        sleep(seconds(1)).await;
        assert!(oldest(&mut few) < REFRESH + Duration::from_millis(300));
    }
}

#[tokio::test(start_paused = true)]
async fn a_temporary_failure_is_covered_until_the_stale_rule_ends() {
    let cloud = FakeCloud::with([1]);
    let handle = cloud.queue(0, 1);
    let started = call(&handle).await.unwrap().started;
    cloud.behave(|_| Behaviour::fail(ErrorKind::Unavailable));
    sleep(REFRESH).await;
    assert!(handle.read(Duration::ZERO, Instant::now() + CALL_TIMEOUT).await.is_err());
    tokio::time::sleep_until(started + REFRESH + MAX_STALE - LATENCY * 2).await;
    assert!(call(&handle).await.unwrap().stale_because.is_some());
    sleep(LATENCY * 3).await;
    assert_eq!(failure(&handle).await, ErrorKind::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn a_permanent_failure_is_reported_at_once_remembered_and_never_covered() {
    let cloud = FakeCloud::with([1]);
    let handle = cloud.queue(0, 1);
    call(&handle).await.unwrap();
    cloud.behave(|_| Behaviour::fail(ErrorKind::Denied));
    sleep(REFRESH).await;
    assert_eq!([failure(&handle).await, failure(&handle).await], [ErrorKind::Denied; 2]);
    assert_eq!(cloud.take_seen().len(), 2);
    cloud.behave(|_| Behaviour::fail(ErrorKind::Unavailable));
    sleep(REFRESH).await;
    assert_eq!(failure(&handle).await, ErrorKind::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn throttling_pauses_the_namespace_and_an_outage_only_the_credential() {
    for (kind, others_paused) in [(ErrorKind::Throttled, true), (ErrorKind::Unavailable, false)] {
        let cloud = FakeCloud::with([1, 2]);
        let retry_after = [(http::header::RETRY_AFTER, 20.into())].into_iter().collect();
        cloud.behave(move |_| {
            Behaviour::Fail(LATENCY, kind.error("fault").with_retry_after(&retry_after))
        });
        let (first, same_credential, other) =
            (cloud.queue(0, 1), cloud.queue(0, 2), cloud.queue(1, 1));
        assert_eq!(failure(&first).await, kind);
        cloud.behave(|_| Behaviour::Answer);
        sleep(seconds(19)).await;
        assert_eq!(failure(&same_credential).await, kind);
        assert_eq!(call(&other).await.is_err(), others_paused);
        sleep(seconds(1)).await;
        assert!(call(&same_credential).await.is_ok() && call(&other).await.is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn one_broken_entity_does_not_keep_its_credential_paused() {
    let cloud = FakeCloud::with([1, 2]);
    cloud.behave(|seen| {
        if seen.page.is_some() { Behaviour::fail(ErrorKind::Denied) } else { Behaviour::Spoil(1) }
    });
    let (_broken, sound) = (cloud.queue(0, 1).watch(), cloud.queue(0, 2));
    for _ in 0..20 {
        sleep(seconds(29)).await;
        assert!(call(&sound).await.unwrap().stale_because.is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_read_delays_nobody_else_and_outlives_its_call() {
    let cloud = FakeCloud::with([1, 2]);
    let stall = Behaviour::Fail(seconds(10), ErrorKind::Denied.error("late"));
    let mut stall = Some(stall);
    cloud.behave(move |_| stall.take().unwrap_or(Behaviour::Answer));
    let (stalled, other) = (cloud.queue(0, 1), cloud.queue(0, 2));
    let start = Instant::now();
    let (kind, others_wait) = tokio::join!(failure(&stalled), async {
        sleep(seconds(1)).await;
        cloud.behave(|seen| {
            if seen.page.is_some() { Behaviour::fail(ErrorKind::Denied) } else { Behaviour::Answer }
        });
        call(&other).await.unwrap();
        start.elapsed().saturating_sub(seconds(1))
    });
    assert_eq!((kind, start.elapsed()), (ErrorKind::Unavailable, CALL_TIMEOUT));
    assert!(others_wait < LATENCY * 3);
    assert_eq!(failure(&stalled).await, ErrorKind::Denied, "the next call joins the same read");
}

#[tokio::test(start_paused = true)]
async fn a_page_that_outlives_its_triggers_is_no_part_of_the_next_listing() {
    let cloud = FakeCloud::with(0..150);
    let closed = cloud.regex(0, "^q0000").watch();
    sleep(LATENCY * 3 / 2).await;
    assert_eq!(pages(&cloud.take_seen()), [0, 1].into());
    drop(closed);
    let reading = call(&cloud.regex(0, "^q0000")).await.unwrap();
    assert_eq!(reading.value.len(), 10);
}

#[tokio::test(start_paused = true)]
async fn what_the_cloud_said_of_one_entity_is_not_told_to_another() {
    let cloud = FakeCloud::with([1, 2]);
    let fault = ErrorKind::Unavailable.error("fault").with_cloud_text("q00001");
    cloud.behave(move |_| Behaviour::Fail(LATENCY, fault.clone()));
    let (first, second) = (cloud.queue(0, 1), cloud.queue(0, 2));
    assert_eq!(told(&first).await, "fault. The cloud said: q00001");
    assert_eq!(told(&second).await, "fault");
}

#[tokio::test(start_paused = true)]
async fn an_earlier_match_is_confirmed_even_after_a_refusal_and_once_gone_is_let_go() {
    let cloud = FakeCloud::with([1]);
    let handle = cloud.regex(0, "^q");
    call(&handle).await.unwrap();
    cloud.behave(|_| Behaviour::fail(ErrorKind::Denied));
    sleep(REFRESH).await;
    assert_eq!(failure(&handle).await, ErrorKind::Denied);
    cloud.behave(|_| Behaviour::Omit(1));
    sleep(REFRESH).await;
    assert_eq!(call(&handle).await.unwrap().value.len(), 1);

    cloud.entities.lock().clear();
    for requests in [2, 1] {
        cloud.seen_in(REFRESH).await;
        assert!(call(&handle).await.unwrap().value.is_empty());
        assert_eq!(cloud.take_seen().len(), requests);
    }
}
