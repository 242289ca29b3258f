//! Odd replies, lost links and hostile messages.

use std::time::Duration;

use futures::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::{TcpListener, TcpStream},
};
use tonic::Code;

use super::{Observed, one_in_each_session, plain};
use crate::support::{
    Cases, assert_fails, eventually, free_port,
    sim::{Ending, Mishap, Rule, Stored},
};

#[tokio::test]
async fn short_pages_either_spelling_and_a_late_empty_reply_change_no_count() {
    let cloud = Observed::start().await;
    cloud.bus.store("orders", one_in_each_session(40));
    cloud.bus.amqp.limit_pages(7);
    cloud.bus.amqp.swap_spellings();
    cloud.bus.amqp.mishap("", usize::MAX, Mishap::LateReply);
    assert_eq!(cloud.scaler.value(&cloud.peeking("orders")).await.unwrap(), 40.0);
    assert_eq!(cloud.scaler.value(&cloud.sessions("orders")).await.unwrap(), 40.0);
}

#[tokio::test]
async fn each_way_to_say_that_there_is_no_more_ends_a_peek_and_a_list_on_the_same_link() {
    use Ending::{Accepted, EmptyList, NoContent, NotFound, Null, TypedEmptyArray};
    let (cloud, mut cases) = (Observed::start().await, Cases::default());
    for ending in [NoContent, NotFound, Accepted, EmptyList, TypedEmptyArray, Null] {
        let queue = format!("{ending:?}").to_lowercase();
        cloud.bus.store(&queue, one_in_each_session(3));
        cloud.bus.amqp.end_with(ending);
        cases.reads(&cloud.scaler, &cloud.peeking(&queue), 3.0).await;
        cases.reads(&cloud.scaler, &cloud.listening(&queue).with("sessionCount", "1"), 3.0).await;
        assert_eq!(cloud.bus.amqp.count(&format!("attach {queue}/")), 2, "{queue}");
    }
}

#[tokio::test]
async fn a_lost_link_token_or_connection_is_replaced_within_the_call() {
    let cloud = Observed::start().await;
    let (amqp, trigger) = (&cloud.bus.amqp, cloud.peeking("orders").with("maxStale", "0s"));
    let losses: [&dyn Fn(); 6] = [
        &|| (),
        &|| amqp.mishap("peek", 1, Mishap::Detach("amqp:link:detach-forced")),
        &|| amqp.expire_tokens(),
        &|| amqp.mishap("peek", 1, Mishap::Refusal(500, "amqp:internal-error")),
        &|| amqp.mishap("peek", 1, Mishap::Delay(Duration::from_secs(7))),
        &|| amqp.disconnect(),
    ];
    for (lose, expected) in losses.into_iter().zip(1..) {
        lose();
        cloud.bus.store("orders", plain(1));
        let is_new = async || cloud.scaler.value(&trigger).await.unwrap() == f64::from(expected);
        eventually("the new count", is_new).await;
    }
    // The first, one after the refused token, and one after the disconnection.
    assert_eq!(amqp.connections(), 3);
    assert_eq!(cloud.scaler.gauge("amqp_connections").await, 1.0);
}

#[tokio::test]
async fn each_refusal_has_its_class_and_none_is_a_zero() {
    let cloud = Observed::start().await;
    let cases = [
        (Mishap::Refusal(404, "amqp:not-found"), Code::NotFound, "no such queue"),
        (Mishap::Refusal(404, ""), Code::NotFound, "AMQP 404"),
        (Mishap::Refusal(400, "amqp:not-allowed"), Code::FailedPrecondition, "requires sessions"),
        (Mishap::Refusal(200, ""), Code::Unavailable, "not one that Service Bus gives"),
        (Mishap::Refusal(408, "com.microsoft:timeout"), Code::Unavailable, "Resource health"),
        (Mishap::Detach("amqp:link:detach-forced"), Code::Unavailable, "keeps closing"),
        (
            Mishap::Detach("amqp:resource-limit-exceeded"),
            Code::ResourceExhausted,
            "fewer credentials",
        ),
        (Mishap::Silence, Code::Unavailable, "in time"),
    ];
    let cloud = &cloud;
    join_all(cases.into_iter().zip(0..).map(async |((mishap, code, words), number)| {
        let queue = format!("queue-{number}");
        cloud.bus.store(&queue, one_in_each_session(2));
        cloud.bus.amqp.mishap(&queue, usize::MAX, mishap);
        assert_fails(cloud.scaler.value(&cloud.sessions(&queue)).await, code, &[&queue, words]);
    }))
    .await;
    cloud.bus.store("healthy", one_in_each_session(2));
    assert_eq!(cloud.scaler.value(&cloud.sessions("healthy")).await.unwrap(), 2.0);
    // All those refusals together have opened one more.
    assert_eq!(cloud.bus.amqp.connections(), 2);
}

#[tokio::test]
async fn after_a_failover_every_credential_moves_to_a_new_connection_with_no_error() {
    let cloud = Observed::start().await;
    let own_key = cloud.bus.add_rule(Rule { manage: false, ..Rule::new("own") });
    let listening = cloud.peeking("orders").with("maxStale", "0s");
    let triggers = [listening.clone().with("connectionFromEnv", own_key), listening];
    for (added, expected) in [(4, 4.0), (36, 40.0)] {
        cloud.bus.store("orders", plain(added));
        for trigger in &triggers {
            let is_new = async || cloud.scaler.value(trigger).await.unwrap() == expected;
            eventually("the new count", is_new).await;
        }
        cloud.bus.amqp.fail_over();
    }
    assert_eq!(cloud.bus.amqp.connections(), 4);
}

#[tokio::test]
async fn a_misspelt_name_leaves_other_entities_on_their_links() {
    let cloud = Observed::start().await;
    for count in 1..=3 {
        cloud.bus.store("orders", plain(1));
        cloud.scaler.reaches(&cloud.peeking("orders"), count.into()).await;
        assert_fails(cloud.scaler.value(&cloud.peeking("typo")).await, Code::NotFound, &[]);
    }
    assert_eq!(cloud.bus.amqp.count("attach orders"), 2);
}

#[tokio::test]
#[ignore = "waits 5 minutes"]
async fn a_connection_is_replaced_after_five_minutes_and_the_old_one_is_closed() {
    let cloud = Observed::start().await;
    for queue in ["polled", "forgotten"] {
        cloud.bus.store(queue, plain(1));
        assert_eq!(cloud.scaler.value(&cloud.peeking(queue)).await.unwrap(), 1.0);
    }
    for _ in 0..31 {
        tokio::time::sleep(Duration::from_secs(10)).await;
        let polled = cloud.peeking("polled").with("maxStale", "0s");
        assert_eq!(cloud.scaler.value(&polled).await.unwrap(), 1.0);
    }
    assert_eq!(cloud.bus.amqp.connections(), 2);
    assert_eq!(cloud.scaler.gauge("amqp_connections").await, 1.0);
}

#[tokio::test]
async fn a_missing_entity_is_an_error_and_a_disabled_one_is_zero() {
    let (cloud, mut cases) = (Observed::start().await, Cases::default());
    cloud.bus.store("closed", plain(5));
    cloud.bus.edit("closed", |entity| entity.status = Some("Disabled"));
    cases.reads(&cloud.scaler, &cloud.peeking("closed"), 0.0).await;
    cases.fails(&cloud.scaler, &cloud.peeking("typo"), Code::NotFound, &["no such queue"]).await;
}

#[tokio::test]
async fn a_throttle_over_amqp_does_not_pause_http_and_an_http_outage_does_not_stop_amqp() {
    let cloud = Observed::start().await;
    cloud.bus.store("orders", one_in_each_session(2));
    cloud.bus.amqp.mishap(
        "sessions",
        usize::MAX,
        Mishap::Refusal(503, "com.microsoft:server-busy"),
    );
    let (sessions, counted) = (cloud.sessions("orders"), cloud.queue("orders"));
    let (throttled, ()) = tokio::join!(cloud.scaler.value(&sessions), async {
        eventually("the throttle", async || cloud.bus.amqp.count("sessions") > 0).await;
        // While paused, the scaler would answer with the last count and say that it is stale.
        for expected in 3..10 {
            cloud.bus.store("orders", one_in_each_session(1));
            cloud.scaler.reaches(&counted, expected.into()).await;
        }
        assert_eq!(cloud.scaler.gauge("stale_answers_total").await, 0.0);
    });
    assert_fails(throttled, Code::Unavailable, &["throttling"]);

    cloud.bus.amqp.heal();
    cloud.bus.wire.fail(crate::support::sim::Fault::Stall);
    cloud.scaler.reaches(&sessions, 2.0).await;
}

#[tokio::test]
async fn a_blocked_port_is_named() {
    let cloud = Observed::start().await;
    let port = free_port().to_string();
    let scaler = cloud.launch().args(&["--amqp-port", &port]).serve().await;
    cloud.bus.store("orders", one_in_each_session(2));
    let words = [&*format!("egress to port {port}"), "HTTPS_PROXY"];
    assert_fails(scaler.value(&cloud.sessions("orders")).await, Code::Unavailable, &words);
    assert_eq!(scaler.value(&cloud.queue("orders")).await.unwrap(), 2.0);
}

#[tokio::test]
async fn entities_that_time_out_in_line_on_a_slow_connection_do_not_end_it() {
    let cloud = Observed::start().await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    tokio::spawn(delay_replies(listener, cloud.bus.amqp.port));
    let scaler = cloud.launch().args(&["--amqp-port", &port]).serve().await;
    // Sessions begin one at a time, so the last must wait longer than a request may take.
    join_all((0..45).map(async |number| {
        let queue = format!("queue-{number}");
        cloud.bus.store(&queue, one_in_each_session(2));
        let is_read = async || scaler.value(&cloud.sessions(&queue)).await.ok() == Some(2.0);
        eventually("a count", is_read).await;
    }))
    .await;
    assert_eq!(cloud.bus.amqp.connections(), 1);
}

async fn delay_replies(listener: TcpListener, port: u16) -> std::io::Result<()> {
    loop {
        let (mut requests, mut to_scaler) = listener.accept().await?.0.into_split();
        let (mut replies, mut to_bus) = TcpStream::connect(("127.0.0.1", port)).await?.into_split();
        tokio::spawn(async move { copy(&mut requests, &mut to_bus).await });
        tokio::spawn(async move {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = replies.read(&mut buffer).await {
                tokio::time::sleep(Duration::from_millis(150)).await;
                to_scaler.write_all(&buffer[..length]).await.ok();
            }
        });
    }
}

#[tokio::test]
async fn a_deep_or_huge_body_gives_the_count_or_a_clear_error_and_harms_no_neighbour() {
    let (cloud, mut cases) = (Observed::start().await, Cases::default());
    let with_body = |section: Vec<u8>| Stored { body: Some(section.into()), ..Stored::default() };
    let lists = (0..100_000_u32)
        .rev()
        .flat_map(|inner| [&[0xd0][..], &(inner * 9 + 5).to_be_bytes(), &[0, 0, 0, 1]].concat());
    let data = |size: u32| {
        [&[0, 0x53, 0x75, 0xb0][..], &size.to_be_bytes(), &vec![0; size as usize]].concat()
    };
    cloud.bus.store(
        "deep",
        [with_body([0, 0x53, 0x77].into_iter().chain(lists).chain([0x40]).collect())],
    );
    cloud.bus.store("large", vec![with_body(data(6_000_000)); 3]);
    cloud.bus.store("huge", [with_body(data(100_000_000))]);
    cases.reads(&cloud.scaler, &cloud.peeking("deep"), 1.0).await;
    // A scan that runs out of time answers with a lower bound.
    cloud.scaler.reaches(&cloud.peeking("large"), 3.0).await;
    let huge = cloud.scaler.value_at_length(&cloud.peeking("huge")).await;
    assert_fails(huge, Code::ResourceExhausted, &["16 MiB"]);
    cloud.bus.store("withheld", plain(1));
    cloud.bus.amqp.mishap(
        "peek-message withheld",
        usize::MAX,
        Mishap::Detach("amqp:link:message-size-exceeded"),
    );
    cases
        .fails(&cloud.scaler, &cloud.peeking("withheld"), Code::ResourceExhausted, &["16 MiB"])
        .await;
    cloud.bus.store("deep", plain(1));
    cloud.scaler.reaches(&cloud.peeking("deep"), 2.0).await;
}
