//! Microsoft's own client sends and receives on the simulated namespace, so its signer checks the
//! simulator's verifier, and the counts come from real sends.

use std::sync::Arc;

use azure_core_legacy::{Body, HttpClient, Request, Response, StatusCode, headers::Headers};
use azure_messaging_servicebus::prelude::{QueueClient, TopicClient};

use crate::support::{Clouds, sim::ServiceBus};

/// The client's host is fixed to Azure's, so its requests are sent to the simulator instead.
#[derive(Debug)]
struct Redirect(String);

#[async_trait::async_trait]
impl HttpClient for Redirect {
    async fn execute_request(&self, request: &Request) -> azure_core_legacy::Result<Response> {
        let Body::Bytes(body) = request.body() else { panic!("a streamed body") };
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let url = format!("http://{}{}", self.0, request.path_and_query());
        let mut sent =
            http.request(request.method().as_ref().parse().unwrap(), url).body(body.clone());
        for (name, value) in request.headers().iter() {
            sent = sent.header(name.as_str(), value.as_str());
        }
        let response = sent.send().await.unwrap();
        let status = StatusCode::try_from(response.status().as_u16()).unwrap();
        let body = response.bytes().await.unwrap();
        Ok(Response::new(status, Headers::new(), Box::pin(futures::stream::iter([Ok(body)]))))
    }
}

#[tokio::test]
async fn counts_follow_real_sends_and_receives_and_reading_takes_no_message() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    clouds.bus.set("orders", 0);
    clouds.bus.set("events/Subscriptions/audit", 0);
    let (http, rule) = (Arc::new(Redirect(clouds.bus.address())), ServiceBus::root());
    let queue = QueueClient::new(http.clone(), "simulated", "orders", &rule.name, rule.key.clone())
        .unwrap();
    let topic = TopicClient::new(http.clone(), "simulated", "events", &rule.name, rule.key.clone())
        .unwrap();
    let subscription =
        clouds.queue("").and(&[("topicName", "events"), ("subscriptionName", "audit")]);

    for message in ["first", "second", "third"] {
        queue.send_message(message, None).await.unwrap();
        topic.topic_sender().send_message(message, None).await.unwrap();
    }
    scaler.reaches(&clouds.queue("orders"), 3.0).await;
    scaler.reaches(&subscription, 3.0).await;

    assert_eq!(queue.receive_and_delete_message().await.unwrap(), "first");
    assert_eq!(
        topic.subscription_receiver("audit").receive_and_delete_message().await.unwrap(),
        "first"
    );
    scaler.reaches(&clouds.queue("orders"), 2.0).await;
    scaler.reaches(&subscription, 2.0).await;

    let forger = QueueClient::new(http, "simulated", "orders", &rule.name, "another key").unwrap();
    assert!(forger.send_message("forged", None).await.is_err());
}
