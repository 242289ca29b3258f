//! A log that nobody reads.

use futures::{StreamExt, stream};
use tokio::io::{AsyncBufReadExt, BufReader};
use tonic::transport::Endpoint;

use crate::support::{Clouds, Keda, patiently, terminate};

#[tokio::test]
async fn a_log_that_nobody_reads_loses_lines_and_holds_up_neither_calls_nor_the_exit() {
    let clouds = Clouds::start().await;
    clouds.bus.set("orders", 1);
    let launch = clouds.launch().args(&["--log-format", "json"]);
    // Each unknown key is a line, and these are more than the pipe and the queue hold.
    let keys: Vec<_> = (0..100).map(|number| format!("k{number}")).collect();
    let keys: Vec<_> = keys.iter().map(|key| (&**key, "1")).collect();
    for is_read_again in [true, false] {
        let mut child = launch.command("serve").spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        let first: serde_json::Value =
            serde_json::from_str(&log.next_line().await.unwrap().unwrap()).unwrap();
        let address = format!("http://{}", first["grpc"].as_str().unwrap());
        let keda = Keda(Endpoint::from_shared(address).unwrap().connect_lazy());
        let calls = stream::iter(0..100).for_each_concurrent(4, async |number| {
            let trigger = clouds.queue("orders").and(&keys).of("shop", &format!("worker-{number}"));
            assert_eq!(keda.value(&trigger).await.unwrap(), 1.0);
        });
        patiently("the calls", calls).await;
        if is_read_again {
            patiently("word of the lost lines", async {
                while !log.next_line().await.unwrap().unwrap().contains("lines were dropped") {}
            })
            .await;
        }
        terminate(child.id().unwrap()).await;
        assert!(patiently("the exit", child.wait()).await.unwrap().success());
    }
}
