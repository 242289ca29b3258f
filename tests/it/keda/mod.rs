//! The scaler under real KEDA. A test that must tell a first poll from a later one gives KEDA a
//! polling interval that it never reaches.

mod beside;
mod burst;
mod describe;
mod events;
mod guides;
mod healing;
mod moving;
mod scaling;
mod sessions;
mod status;
mod stores;
mod switching;
mod tls;

use crate::support::{Clouds, KedaCluster, Scaler};

/// A polling interval, in seconds, with which only the first poll happens.
const ONCE: u32 = 3600;

/// The scaler has its default flags.
async fn start() -> (Clouds, KedaCluster, Scaler) {
    let clouds = Clouds::start().await;
    let (cluster, scaler) = (KedaCluster::start(&clouds).await, clouds.launch().serve().await);
    (clouds, cluster, scaler)
}
