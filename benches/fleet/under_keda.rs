//! A fleet under real KEDA and the real HPA, on KEDA's own trigger or through the scaler.

use futures::future::join_all;
use tokio::time::sleep;

use crate::{
    fleets::{Fleet, Member},
    keda::{HPA_INTERVAL, POLLING_INTERVAL, State},
    measure::{Baseline, Figure, spread},
    servicebus::{Outcome, messages, time_to_wake},
    support::{Clouds, KedaCluster, Kind, Via, Workload, sim::ServiceBus},
};

/// Both sides in the same way, so that each wake ends when the Deployment has a replica.
pub(crate) async fn both(fleet: Fleet) -> Vec<Figure> {
    if !KedaCluster::is_configured() {
        println!("  left out: it needs KEDA_OPERATOR and KEDA_ADAPTER");
        return Vec::new();
    }
    let (own, built_in) = (run(fleet, true).await, run(fleet, false).await);
    let figures = [
        ("requests a second", own.requests_a_second, built_in.requests_a_second),
        ("message to replica, median (s)", own.wake.0, built_in.wake.0),
        ("message to replica, worst (s)", own.wake.1, built_in.wake.1),
    ];
    figures
        .map(|(name, own, other)| {
            Figure::new(name, own).at_most(other).baseline(Baseline::BuiltIn, other)
        })
        .into()
}

pub(crate) async fn run(fleet: Fleet, through_scaler: bool) -> Outcome {
    let clouds = Clouds::start().await;
    let scaler = clouds.launch().serve().await;
    let via = if through_scaler { Via::Pushes(&scaler) } else { Via::BuiltIn };
    let deployed = fleet.deploy(&clouds, ServiceBus::tls_connection_of).await;
    let mut cluster = KedaCluster::start(&clouds).await;
    cluster.start_hpa(HPA_INTERVAL);
    let objects = deployed.members.iter().flat_map(|member| {
        // More pods would load the API server, and change no poll.
        Workload::new(&member.trigger, via).with("maxReplicaCount", 1).scaled_object()
    });
    cluster.apply(&objects.collect::<Vec<_>>()).await;
    let path = |member: &Member| format!("shop/{}", member.trigger.name);
    for member in &deployed.members {
        let active = cluster.first_answer(Kind::ScaledObject, &path(member)).await;
        assert_eq!(active, member.state == State::Busy, "{}", path(member));
    }
    sleep(HPA_INTERVAL).await;

    // Requests are counted before the wakes. A woken workload adds the HPA's polls, which the
    // other scenarios do not have.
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
