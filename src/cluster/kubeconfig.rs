//! Which cluster is read, chosen as kubectl chooses it.

use std::fmt;

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use super::ClusterOptions;
use crate::base::{Error, ErrorKind, Result, quote, root_cause};

/// What a person knows a cluster by.
#[derive(serde::Serialize)]
pub(crate) struct ClusterName {
    /// `None` in a pod.
    context: Option<String>,
    /// The API server's host and port.
    server: String,
}

pub(super) async fn load(options: &ClusterOptions) -> Result<(Config, ClusterName)> {
    let file = match &options.kubeconfig {
        Some(path) => Kubeconfig::read_from(path),
        None => Kubeconfig::read(),
    };
    let current = file.as_ref().ok().and_then(|file| file.current_context.clone());
    let config = if options.kubeconfig.is_none() && options.context.is_none() {
        Config::infer().await.map_err(|error| unusable(&error))?
    } else {
        // A kubeconfig or context that the user named must never fall back to the pod's own
        // cluster.
        choose(file, options.context.as_deref()).await?
    };
    let url = &config.cluster_url;
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let server = format!("{}{port}", url.host().unwrap_or_default());
    Ok((config, ClusterName { context: options.context.clone().or(current), server }))
}

async fn choose(
    file: Result<Kubeconfig, KubeconfigError>,
    context: Option<&str>,
) -> Result<Config> {
    let invalid = |error: KubeconfigError| {
        let cause = match error {
            // The parser's own text may quote a token.
            KubeconfigError::Parse(_) => "it does not parse".into(),
            other => root_cause(&other),
        };
        ErrorKind::Invalid.error(format!(
            "the kubeconfig cannot be used ({cause}); check --kubeconfig and --context"
        ))
    };
    let file = file.map_err(invalid)?;
    if let Some(context) = context
        && !file.contexts.iter().any(|known| known.name == context)
    {
        return Err(ErrorKind::Invalid.error(format!(
            "the kubeconfig has no context {}; kubectl config get-contexts lists them",
            quote(context)
        )));
    }
    let options = KubeConfigOptions { context: context.map(Into::into), ..Default::default() };
    Config::from_custom_kubeconfig(file, &options).await.map_err(invalid)
}

pub(super) fn unusable(error: &(dyn std::error::Error + 'static)) -> Error {
    ErrorKind::Unresolved.error(format!(
        "--kubernetes finds no usable cluster configuration ({}); run in a pod, or set KUBECONFIG",
        root_cause(error)
    ))
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.context {
            Some(context) => write!(f, "context {}, at {}", quote(context), self.server),
            None => write!(f, "this pod's, at {}", self.server),
        }
    }
}
