//! Whose rights the process has, so that a refusal names the place to widen them.

use std::net::SocketAddr;

use super::{ClusterOptions, Location};
use crate::{
    base::{Environment, Error, ErrorKind},
    keda::Kind,
};

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum RbacRole {
    /// The rights of a person who runs a command.
    #[default]
    User,
    /// The role that the scaler's chart makes.
    Chart,
    /// The role of KEDA's operator, which KEDA's chart makes.
    Sidecar,
}

impl RbacRole {
    /// The role that a command runs with. That is the scaler's if the command runs in the scaler's
    /// container, which is recognised by the variables of a pod and of the server.
    pub(crate) fn of_command(options: &ClusterOptions, environment: &Environment) -> Self {
        let is_set = |name| environment.setting(name).is_some();
        let in_scaler_container =
            is_set("KUBERNETES_SERVICE_HOST") && is_set("QUEUE_SCALER_KUBERNETES");
        if !in_scaler_container || options.kubeconfig.is_some() || options.context.is_some() {
            return Self::User;
        }
        let is_loopback = |address: &str| {
            address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback())
        };
        match environment.setting("QUEUE_SCALER_LISTEN").is_none_or(is_loopback) {
            true => Self::Sidecar,
            false => Self::Chart,
        }
    }

    /// The error for a request that RBAC refused. `verbs` is what the role lacks, as in `get` or
    /// `list and watch`.
    pub(super) fn refusal(self, verbs: &str, location: &Location) -> Error {
        let right = format!("{verbs} on {}", location.resource);
        if self == Self::User {
            return ErrorKind::Denied.error(format!(
                "your own rights, in this kubeconfig, do not reach {location}; you need {right}. This says nothing about the scaler's rights"
            )).local();
        }
        let error = ErrorKind::Unresolved.error(format!(
            "RBAC refuses the scaler access to {location}; grant its ServiceAccount {right}"
        ));
        let (own_values, kedas_values) = chart_values(&location.resource);
        let error = error.hint(match self {
            Self::Sidecar => {
                format!("A sidecar has the operator's role: in KEDA's chart, see {kedas_values}")
            }
            _ => format!("In the scaler's chart, see {own_values}"),
        });
        if location.resource == Kind::SECRET.resource() {
            error.hint("Or use a secret store, an identity, or a ClusterTriggerAuthentication")
        } else {
            error
        }
    }
}

/// The values that decide the right to a resource, in the scaler's chart and in KEDA's.
fn chart_values(resource: &str) -> (&'static str, &'static str) {
    match resource {
        "secrets" => (
            "rbac.secrets and rbac.secretNames",
            "permissions.operator.restrict.secret and watchNamespace",
        ),
        "serviceaccounts" => ("workloadIdentity", "watchNamespace"),
        "serviceaccounts/token" => {
            ("workloadIdentity", "permissions.operator.restrict.serviceAccountTokenCreationRoles")
        }
        "horizontalpodautoscalers.autoscaling" => ("repairHpa", "watchNamespace"),
        "events.events.k8s.io" => ("events", "watchNamespace"),
        "clustertriggerauthentications.keda.sh" => ("rbac.secrets: clusterObjects", "rbac.create"),
        "configmaps"
        | "deployments.apps"
        | "statefulsets.apps"
        | "jobs.batch"
        | "scaledobjects.keda.sh"
        | "scaledjobs.keda.sh"
        | "triggerauthentications.keda.sh" => ("kubernetes.watchNamespaces", "watchNamespace"),
        // Any other kind is read as a scale target.
        _ => ("rbac.extraWorkloads", "rbac.enabledCustomScaledRefKinds and rbac.scaledRefKinds"),
    }
}
