//! Token endpoints that stall, fail or refuse.

use std::time::Instant;

use super::*;

/// What Entra answers when it cannot reach the cluster's issuer.
fn issuer_unreachable() -> Fault {
    Fault::reply(400, r#"{"error":"invalid_request","error_codes":[50166]}"#)
}

#[tokio::test]
async fn a_valid_token_serves_while_its_renewal_stalls_or_is_refused() {
    join_all([Fault::Stall, issuer_unreachable()].map(async |fault| {
        let clouds = clouds_with_orders().await;
        clouds.entra.set_token_lifetime(200);
        let scaler = on_azure(&clouds, clouds.launch().quick()).serve().await;
        let trigger = queue(&clouds).with("maxStale", "0s");
        assert_eq!(scaler.value(&trigger).await.unwrap(), 4.0);
        clouds.entra.wire.fail(fault);
        eventually("a renewal", async || {
            assert_eq!(scaler.value(&trigger).await.unwrap(), 4.0);
            clouds.entra.wire.count("") > 1
        })
        .await;
        clouds.bus.set("orders", 5);
        eventually("the new count", async || scaler.value(&trigger).await.unwrap() == 5.0).await;
    }))
    .await;
}

#[tokio::test]
async fn a_failure_to_get_a_token_answers_every_entity_from_memory_and_then_heals() {
    let clouds = clouds_with_orders().await;
    clouds.google.grant(Google::NODE_ACCOUNT, Role::MonitoringViewer);
    let (scaler, start) =
        (on_azure(&clouds, clouds.launch().quick()).serve().await, Instant::now());
    let cases = [
        (&clouds.entra.wire, issuer_unreachable(), queue(&clouds), "queueName", Code::Unavailable),
        (
            &clouds.google.wire,
            Fault::reply(403, ""),
            subscription(),
            "subscriptionName",
            Code::PermissionDenied,
        ),
    ];
    join_all(cases.map(async |(wire, fault, trigger, key, code)| {
        wire.fail_on("/token", fault);
        let calls = (0..40).map(|number| trigger.clone().with(key, format!("entity-{number}")));
        let calls =
            calls.map(async |trigger| assert_fails(scaler.value(&trigger).await, code, &[]));
        join_all(calls).await;
        // Exchanges are at least half a second apart, however slow the machine is.
        assert!(wire.count("/token") as u128 <= 1 + start.elapsed().as_millis() / 500);
        wire.heal();
        scaler.reaches(&trigger, 4.0).await;
    }))
    .await;
}

#[tokio::test]
async fn one_failure_of_a_token_endpoint_does_not_fail_the_call() {
    let clouds = clouds_with_orders().await;
    clouds.google.grant(Google::NODE_ACCOUNT, Role::MonitoringViewer);
    let scaler = on_azure(&clouds, clouds.launch()).serve().await;
    for (wire, trigger) in
        [(&clouds.entra.wire, queue(&clouds)), (&clouds.google.wire, subscription())]
    {
        wire.fail_next("/token", 1, Fault::reply(500, ""));
        assert_eq!(scaler.value(&trigger).await.unwrap(), 4.0);
        assert_eq!(wire.count("/token"), 2);
    }
}
