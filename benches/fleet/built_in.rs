//! The same fleet on KEDA's own trigger, under real KEDA and the real HPA.

use futures::future::join_all;
use tokio::time::sleep;

use crate::{
    fleets::{Fleet, Member},
    keda::{HPA_INTERVAL, POLLING_INTERVAL, State},
    measure::spread,
    servicebus::{Outcome, messages, time_to_wake},
    support::{Clouds, KedaCluster, Kind, Via, Workload, sim::ServiceBus},
};

pub(crate) async fn run(fleet: Fleet) -> Outcome {
    let clouds = Clouds::start().await;
    let deployed = fleet.deploy(&clouds, ServiceBus::tls_connection_of).await;
    let mut cluster = KedaCluster::start(&clouds).await;
    cluster.start_hpa(HPA_INTERVAL);
    let objects = deployed.members.iter().flat_map(|member| {
        // More pods would load the API server, and change no poll.
        Workload::new(&member.trigger, Via::BuiltIn).with("maxReplicaCount", 1).scaled_object()
    });
    cluster.apply(&objects.collect::<Vec<_>>()).await;
    let path = |member: &Member| format!("shop/{}", member.trigger.name);
    for member in &deployed.members {
        let active = cluster.first_answer(Kind::ScaledObject, &path(member)).await;
        assert_eq!(active, member.state == State::Busy, "{}", path(member));
    }
    sleep(HPA_INTERVAL).await;

    // Requests are counted before the wakes. A woken workload adds the HPA's polls, which the
    // scaler's run does not have.
    let before = deployed.requests();
    sleep(POLLING_INTERVAL).await;
    let requests = deployed.requests() - before;

    let wakes = messages(&deployed, POLLING_INTERVAL).into_iter().map(async |(member, at)| {
        let member = &deployed.members[member];
        time_to_wake(&deployed, member, at, cluster.scales_to(&path(member), 1)).await
    });
    Outcome {
        requests_a_second: requests as f64 / POLLING_INTERVAL.as_secs_f64(),
        wake: spread(join_all(wakes).await),
    }
}
