//! Batches and their cost, for Cloud Monitoring.

use futures::future::join_all;

use super::*;

fn sizes(seen: &[Seen]) -> Vec<usize> {
    seen.iter().map(|seen| seen.entities.len()).collect()
}

#[tokio::test(start_paused = true)]
async fn calls_that_come_together_share_batches_of_a_hundred() {
    let cloud = FakeCloud::with([]);
    let handles: Vec<_> = (0..250).map(|entity| cloud.subscription(0, entity)).collect();
    let calls = handles.iter().enumerate().map(async |(index, handle)| {
        sleep(Duration::from_micros(index as u64 * 10)).await;
        call(handle).await.unwrap();
    });
    join_all(calls).await;
    assert_eq!(sizes(&cloud.take_seen()), [100, 100, 50]);
}

#[tokio::test(start_paused = true)]
async fn long_names_make_smaller_batches() {
    let cloud = FakeCloud::with([]);
    let handles: Vec<_> = (0..20)
        .map(|entity| cloud.subscription_named(0, &(name(entity) + &"%".repeat(249))))
        .collect();
    join_all(handles.iter().map(|handle| call(handle))).await;
    assert_eq!(sizes(&cloud.take_seen()), [9, 9, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_name_rides_along_only_if_it_is_past_half_its_refresh_and_was_asked_for_lately() {
    let cloud = FakeCloud::with([]);
    let [forgotten, ageing, fresh, asked] =
        [1, 2, 3, 4].map(|entity| cloud.subscription(0, entity));
    call(&forgotten).await.unwrap();
    sleep(seconds(61)).await;
    call(&ageing).await.unwrap();
    sleep(seconds(10)).await;
    call(&fresh).await.unwrap();
    sleep(seconds(10)).await;
    call(&asked).await.unwrap();
    let batches: Vec<_> = cloud.take_seen().into_iter().map(|seen| seen.entities).collect();
    assert_eq!(batches, [vec![1], vec![2], vec![3], vec![4, 2]]);
}

#[tokio::test(start_paused = true)]
async fn scattered_polls_settle_into_full_batches() {
    let cloud = FakeCloud::with([]);
    let handles: Vec<_> = (0..300).map(|entity| cloud.subscription(0, entity)).collect();
    let _polls = poll(&handles, seconds(10));
    sleep(seconds(90)).await;
    let sizes = sizes(&cloud.seen_in(seconds(120)).await);
    assert!(sizes.len() <= 12 && sizes.iter().all(|size| *size == 100), "{sizes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_name_that_google_rejects_fails_alone() {
    let cloud = FakeCloud::with([]);
    cloud.behave(|seen| {
        if seen.entities.contains(&13) {
            Behaviour::fail(ErrorKind::Invalid)
        } else {
            Behaviour::Answer
        }
    });
    let handles: Vec<_> = (0..100).map(|entity| cloud.subscription(0, entity)).collect();
    for most_requests in [15, 2] {
        let outcomes = join_all(handles.iter().map(|handle| call(handle))).await;
        let failed: Vec<_> = (0..100).filter(|entity| outcomes[*entity].is_err()).collect();
        assert_eq!(failed, [13]);
        assert!(cloud.take_seen().len() <= most_requests);
        sleep(MONITORING_REFRESH * 2).await;
    }
}

#[tokio::test(start_paused = true)]
async fn what_google_said_of_a_batch_is_told_to_none_of_its_names() {
    let cloud = FakeCloud::with([]);
    cloud.behave(|seen| {
        let filter = format!("{:?}", seen.entities);
        Behaviour::Fail(LATENCY, ErrorKind::Denied.error("no").with_cloud_text(&filter))
    });
    let [first, second, alone] = [1, 2, 3].map(|entity| cloud.subscription(0, entity));
    assert_eq!(join_all([told(&first), told(&second)]).await, ["no", "no"]);
    assert_eq!(told(&alone).await, "no. The cloud said: [3]");
}
