//! The simulator's own faults. A test of the scaler would pass for no reason if one did nothing.

use std::time::Duration;

use futures::FutureExt;
use regex::Regex;

use crate::support::{
    Clouds, eventually,
    pki::unix_now,
    sim::{Fault, ServiceBus},
};

/// The status and body of a request with the root key. `target` ends in `?` or in a parameter.
async fn get(bus: &ServiceBus, target: &str) -> (u16, String) {
    let root = format!("http://{}", bus.address());
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let request = http.get(format!("{root}/{target}&api-version=2021-05"));
    let signature = ServiceBus::root().signature(&root, unix_now() + 3600);
    let reply = request.header("authorization", signature).send().await.unwrap();
    (reply.status().as_u16(), reply.text().await.unwrap())
}

/// The text of each element of this name.
async fn texts(bus: &ServiceBus, target: &str, element: &str) -> Vec<String> {
    let (pattern, (_, body)) = (format!("<{element}>([^<]*)"), get(bus, target).await);
    Regex::new(&pattern).unwrap().captures_iter(&body).map(|found| found[1].to_owned()).collect()
}

async fn statuses(bus: &ServiceBus, target: &str, requests: usize) -> Vec<u16> {
    let mut statuses = Vec::new();
    for _ in 0..requests {
        statuses.push(get(bus, target).await.0);
    }
    statuses
}

#[tokio::test]
async fn a_delay_holds_only_the_replies_that_it_picks() {
    let Clouds { bus, .. } = &Clouds::start().await;
    bus.wire.delay("/slow", Duration::from_hours(1));
    let mut slow = Box::pin(get(bus, "slow?"));
    eventually("the request", async || {
        assert!((&mut slow).now_or_never().is_none());
        bus.wire.count("/slow") == 1
    })
    .await;
    assert_eq!(statuses(bus, "quick?", 5).await, [200; 5]);
    assert!(slow.now_or_never().is_none());

    bus.wire.delay("/slow", Duration::from_millis(50));
    assert_eq!(get(bus, "slow?").await.0, 200);
}

#[tokio::test]
async fn a_counted_fault_ends_by_itself() {
    let Clouds { bus, .. } = &Clouds::start().await;
    bus.wire.fail_next("/orders", 2, Fault::reply(500, ""));
    assert_eq!(statuses(bus, "other?", 1).await, [200]);
    assert_eq!(statuses(bus, "orders?", 3).await, [500, 500, 200]);
}

#[tokio::test]
async fn the_same_seed_fails_the_same_share_of_requests() {
    let Clouds { bus, .. } = &Clouds::start().await;
    let run = async |seed| {
        bus.wire.heal();
        bus.wire.fail_share("", 0.25, seed, Fault::reply(500, ""));
        statuses(bus, "orders?", 100).await
    };
    let first = run(1).await;
    let failed = first.iter().filter(|status| **status == 500).count();
    assert!((15..=35).contains(&failed), "{failed}");
    assert_eq!(run(1).await, first);
    assert_ne!(run(2).await, first);
}

#[tokio::test]
async fn a_short_page_has_no_next_link_though_more_follows() {
    let Clouds { bus, .. } = &Clouds::start().await;
    for number in 0..250 {
        bus.set(&format!("queue-{number}"), 0);
    }
    bus.shorten_page(0, 97);
    let mut pages = Vec::new();
    for skip in [0, 97, 197] {
        let (_, body) = get(bus, &format!("$Resources/Queues?$skip={skip}")).await;
        pages.push((body.matches("<entry ").count(), body.contains(r#"rel="next""#)));
    }
    assert_eq!(pages, [(97, false), (100, true), (53, false)]);
}

#[tokio::test]
async fn a_sick_partition_shows_alone_and_in_a_list() {
    let Clouds { bus, .. } = &Clouds::start().await;
    bus.set("healthy", 1);
    bus.edit("sick", |queue| queue.limited = true);
    let status = "EntityAvailabilityStatus";
    assert_eq!(texts(bus, "sick?", status).await, ["Limited"]);
    assert_eq!(texts(bus, "$Resources/Queues?", status).await, ["Available", "Limited"]);
}

#[tokio::test]
async fn a_topics_size_follows_its_subscriptions_and_its_count_stays_zero() {
    let Clouds { bus, .. } = &Clouds::start().await;
    for (path, count) in
        [("a/Subscriptions/x", 1), ("a/Subscriptions/y", 2), ("b/Subscriptions/x", 0)]
    {
        bus.set(path, count);
    }
    let list = "$Resources/Topics?";
    assert_eq!(texts(bus, list, "SizeInBytes").await, ["510", "0"]);
    assert_eq!(texts(bus, list, "d2p1:ActiveMessageCount").await, ["0", "0"]);
    bus.set("b/Subscriptions/x", 1);
    assert_eq!(texts(bus, "$Resources/Topics?$skip=1", "SizeInBytes").await, ["170"]);
    assert_eq!(texts(bus, "b?", "SizeInBytes").await, ["170"]);
}
