//! What every layer may use. Nothing here knows of KEDA or of a cloud.

pub(crate) mod cached;
pub(crate) mod environment;
pub(crate) mod error;
pub(crate) mod fingerprint;
pub(crate) mod metrics;
pub(crate) mod output;
pub(crate) mod pool;
pub(crate) mod rate;
pub(crate) mod readiness;
pub(crate) mod text;
