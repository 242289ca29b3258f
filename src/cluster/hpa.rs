//! A ScaledObject's HPA, which KEDA rebuilds when one of its annotations changes.

use std::{fmt, time::SystemTime};

use serde_json::json;

use super::{ApiServer, Location};
use crate::{
    base::Result,
    keda::{Kind, Scalable},
};

const ANNOTATION: &str = "queue-scaler/rebuild-requested";

#[derive(Clone)]
pub(crate) struct Hpa {
    location: Location,
    namespace: String,
    name: String,
    has_formula: bool,
}

impl Hpa {
    /// `None` for a ScaledJob, a paused object, and one that KEDA has not accepted yet.
    pub(crate) fn of(object: &Scalable) -> Option<Self> {
        let namespace = &object.metadata.namespace;
        let name = &object.status.hpa_name;
        if object.metadata.annotations.is_paused() {
            return None;
        }
        let location = Kind::HPA.object(Some(namespace), name).ok()?;
        Some(Self {
            location,
            namespace: namespace.clone(),
            name: name.clone(),
            has_formula: object.has_formula(),
        })
    }

    pub(crate) async fn request_rebuild(&self, api: &ApiServer) -> Result<()> {
        let patch = json!({ "metadata": { "annotations": { ANNOTATION: now() } } });
        let request = http::Request::patch(&self.location.path)
            .header(http::header::CONTENT_TYPE, "application/merge-patch+json")
            .body(patch.to_string().into());
        let patched = api.send(request, "patch", &self.location).await?;
        patched.map(drop).ok_or_else(|| self.location.missing())
    }

    /// The kubectl command with which a person can have the HPA rebuilt. With a formula it deletes
    /// the HPA, since only a new one makes KEDA reload the formula's triggers too (see `engine::formula`).
    pub(crate) fn rebuild_command(&self) -> String {
        let Self { namespace, name, .. } = self;
        if self.has_formula {
            return format!("kubectl delete -n {namespace} hpa/{name}");
        }
        format!("kubectl annotate --overwrite -n {namespace} hpa/{name} {ANNOTATION}={}", now())
    }
}

impl fmt::Display for Hpa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.fmt(f)
    }
}

fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}
