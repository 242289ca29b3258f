//! One message and one Job. The demo plays KEDA's polls and the Job controller.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::json;
use tokio::time::sleep;

use crate::{
    Demo, Outcome,
    support::{
        Trigger, eventually,
        objects::{object, pod, scaled_job, set},
        sim::Series,
    },
};

const POLLING_INTERVAL: Duration = Duration::from_secs(1);
/// How many polls it takes a Job to work on the message.
const WORK: usize = 3;

pub(crate) async fn one_job(demo: &Demo) -> Outcome {
    println!(
        "\n2. One Pub/Sub message starts one Job. Cloud Monitoring shows it minutes late, which"
    );
    println!("   the demo shortens. KEDA's own trigger goes by Monitoring's plain count.\n");
    let google = &demo.clouds.google;
    google.create("subscriptions/reports", json!({ "topic": "reports" }));
    let wake = json!({ "topic": "reports", "labels": { "queue-scaler": "wake" } });
    google.create("subscriptions/reports-wake", wake);
    google.set("reports", 0);
    let trigger = Demo::pubsub("reports").with("value", "1");
    let mut own = ScaledJob::new(demo, trigger.clone().with("wakeSubscription", "reports-wake"));
    let mut plain = ScaledJob::new(demo, trigger.of("shop", "plain").with("messagesPerJob", "0"));
    eventually("the wake subscription's pull", async || {
        demo.scaler.poll(&own.trigger).await.is_ok() && google.open_pulls() > 0
    })
    .await;

    println!("   {:<34}{:<28}the plain count", "", "queue-scaler");
    let mut published = 0;
    for poll in 0..10 {
        let event = match poll {
            1 => {
                google.publish(1);
                published = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs().cast_signed();
                "a message is published"
            }
            5 => {
                // Monitoring took this sample while the first Job was at work.
                google.put(Series::backlog("reports").fixed_at(published + 2).numbers(&[(0, 1)]));
                "Monitoring shows it at last"
            }
            _ => "",
        };
        sleep(POLLING_INTERVAL).await;
        println!("   {event:<34}{:<28}{}", own.poll(poll).await?, plain.poll(poll).await?);
    }
    println!("   {:<34}{:<28}{}", "Jobs for the one message", own.started, plain.started);

    println!("\n3. `queue-scaler status reports` gives the reason for its zero: Monitoring still");
    println!("   counts the message, but a Job has finished since that count.\n");
    print!("{}", demo.scaler.status(&["reports"]).await);
    Ok(())
}

struct ScaledJob<'a> {
    demo: &'a Demo,
    trigger: Trigger,
    started: usize,
    /// The poll before which the running Job ends.
    running_until: Option<usize>,
}

impl<'a> ScaledJob<'a> {
    fn new(demo: &'a Demo, trigger: Trigger) -> Self {
        demo.cluster.apply(set(
            scaled_job(&trigger, &pod(&[])),
            "spec.triggers.0.type",
            "external",
        ));
        Self { demo, trigger, started: 0, running_until: None }
    }

    /// KEDA starts Jobs for the value, less those that still run. Here the value is never above 1.
    async fn poll(&mut self, poll: usize) -> Outcome<String> {
        if self.running_until.take_if(|end| *end == poll).is_some() {
            self.finish_job().await;
        }
        let (value, _) = self.demo.scaler.poll(&self.trigger).await?;
        let action = match self.running_until {
            Some(_) => ", Job running",
            None if value > 0.0 => {
                self.started += 1;
                // Only the first Job finds the message. The others end at once.
                let is_needed = self.started == 1;
                self.running_until = Some(poll + if is_needed { WORK } else { 1 });
                if is_needed { ", starts a Job" } else { ", starts a needless Job" }
            }
            None => "",
        };
        Ok(format!("value {value}{action}"))
    }

    async fn finish_job(&self) {
        let (owner, now) =
            (&self.trigger.name, humantime::format_rfc3339_seconds(SystemTime::now()));
        let complete = json!({ "type": "Complete", "status": "True" });
        let status = json!({ "completionTime": now.to_string(), "conditions": [complete] });
        let path = format!("shop/{owner}-{}", self.started);
        let mut job = object("batch/v1", "Job", &path, json!({ "status": status }));
        job["metadata"]["labels"] = json!({ "scaledjob.keda.sh/name": owner });
        job["metadata"]["ownerReferences"] = json!([{ "kind": "ScaledJob", "uid": owner }]);
        self.demo.cluster.apply(job);
        // KEDA learns of the end through a watch, as the scaler does, and so no sooner.
        sleep(Duration::from_millis(200)).await;
    }
}
