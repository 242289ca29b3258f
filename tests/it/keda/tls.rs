//! KEDA's own failed handshakes, in the scaler's log and in the words that the manual quotes.

use crate::support::{Clouds, KedaCluster, Via, Workload, eventually, pki::Authority};

#[tokio::test]
#[ignore = "needs KEDA_OPERATOR, KEDA_ADAPTER, KEDA_CRDS, etcd and Kubernetes"]
async fn the_log_names_each_way_in_which_keda_fails_the_handshake() {
    let (clouds, own) = (Clouds::start().await, Authority::new("own"));
    let (cluster, leaf) = (KedaCluster::start(&clouds).await, own.issue());
    let (cert, key) = (clouds.file("cert", leaf.certificate), clouds.file("key", leaf.key));
    let ca = clouds.file("ca", own.certificate());
    let mutual = ["--tls-cert", &cert, "--tls-key", &key, "--tls-client-ca", &ca];
    let (tls, unverified) = (("enableTLS", "true"), ("unsafeSsl", "true"));
    for (name, flags, keys, fix, kedas_words) in [
        ("plain-client", &mutual[..], &[][..], "enableTLS", "error reading server preface"),
        ("unknown-ca", &mutual, &[tls], "caCert", "handshake failed"),
        (
            "no-certificate",
            &mutual,
            &[tls, unverified],
            "tlsClientCert",
            "tls: certificate required",
        ),
        ("plain-server", &[], &[tls], "--tls-cert", "handshake failed"),
    ] {
        let scaler = clouds.launch().args(flags).serve().await;
        let trigger = clouds.queue("orders").of("shop", name).and(keys);
        cluster.apply(&Workload::new(&trigger, Via::Polls(&scaler)).scaled_object()).await;
        scaler.logs(fix).await;
        assert!(scaler.gauge("tls_handshake_failures_total").await >= 1.0);
        eventually(kedas_words, async || {
            let log = cluster.operator_log();
            log.lines().any(|line| line.contains(name) && line.contains(kedas_words))
        })
        .await;
    }
}
