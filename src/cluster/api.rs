//! Requests to the API server, and what their failures mean.

use std::{sync::Arc, time::Duration};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::SecretString;
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::timeout};

use super::{ClusterOptions, Location, Objects};
use crate::{
    base::{ErrorKind, Pool, Result, quote, root_cause},
    keda::Kind,
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Keeps a start with thousands of triggers from opening as many connections.
const MAX_IN_FLIGHT: usize = 32;
/// The rest of a namespace's requests wait in a queue of its own, and not ahead of the others'.
const MAX_IN_FLIGHT_EACH: usize = 16;
/// The shortest that Kubernetes issues. The token is exchanged at once and not kept.
const TOKEN_SECONDS: u32 = 600;
/// As kubectl's.
const PAGE: usize = 500;
const NARROW_RIGHTS: &str = "In the chart, that is rbac.secrets and rbac.secretNames. Or use a secret store, an identity, or a ClusterTriggerAuthentication";

pub(crate) struct ApiServer {
    pub(super) client: kube::Client,
    in_flight: InFlight,
    /// Whether the rights are those of someone who runs a command, and not the server's.
    is_users: bool,
}

#[async_trait::async_trait]
impl Objects for ApiServer {
    async fn get(&self, location: &Location) -> Result<Option<Value>> {
        self.read("get", &location.path, location).await
    }

    /// <https://kubernetes.io/docs/reference/kubernetes-api/authentication-resources/token-request-v1/>
    async fn mint_token(&self, account: &Location, audience: &str) -> Result<SecretString> {
        let body = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenRequest",
            "spec": { "audiences": [audience], "expirationSeconds": TOKEN_SECONDS },
        });
        let request = http::Request::post(format!("{}/token", account.path))
            .header(http::header::CONTENT_TYPE, "application/json")
            .body(body.to_string().into());
        let right = format!("create on {}/token", account.resource);
        let reply = self.send(request, account, &right).await?.ok_or_else(|| account.missing())?;
        reply["status"]["token"].as_str().map(SecretString::from).ok_or_else(|| account.misshapen())
    }
}

impl ApiServer {
    /// `None` without `--kubernetes`. Makes no request.
    pub(crate) async fn configure(options: &ClusterOptions) -> Result<Option<Arc<Self>>> {
        Self::new(options, false).await
    }

    /// The same for a command, whose errors speak to the person who runs it.
    pub(crate) async fn configure_for_user(options: &ClusterOptions) -> Result<Option<Arc<Self>>> {
        Self::new(options, true).await
    }

    async fn new(options: &ClusterOptions, is_users: bool) -> Result<Option<Arc<Self>>> {
        options.validate()?;
        if !options.kubernetes {
            return Ok(None);
        }
        let unusable = |cause: String| {
            ErrorKind::Unresolved.error(format!("--kubernetes finds no usable cluster configuration ({cause}); run in a pod, or set KUBECONFIG"))
        };
        let mut config =
            kube::Config::infer().await.map_err(|error| unusable(root_cause(&error)))?;
        // Its retries take minutes, and callers have seconds.
        config.default_retry = false;
        let client =
            kube::Client::try_from(config).map_err(|error| unusable(root_cause(&error)))?;
        Ok(Some(Arc::new(Self { client, in_flight: InFlight::new(), is_users })))
    }

    /// The kubeconfig's.
    pub(crate) fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Empty if the server has no such kind.
    pub(crate) async fn list(&self, collection: &Location) -> Result<Vec<Value>> {
        let (mut items, mut next) = (Vec::new(), String::new());
        loop {
            let path = format!("{}?limit={PAGE}&continue={next}", collection.path);
            let mut page = self.read("list", &path, collection).await?.unwrap_or_default();
            items.extend(
                page.get_mut("items")
                    .and_then(Value::as_array_mut)
                    .into_iter()
                    .flat_map(std::mem::take),
            );
            match page["metadata"]["continue"].as_str().filter(|token| !token.is_empty()) {
                Some(token) => next = utf8_percent_encode(token, NON_ALPHANUMERIC).to_string(),
                None => return Ok(items),
            }
        }
    }

    /// A metric's path has no object's name, so RBAC takes the request for a list.
    pub(crate) async fn metric(&self, metric: &Location) -> Result<Option<Value>> {
        self.read("list", &metric.path, metric).await
    }

    /// Applies a JSON patch, whole or not at all, and gives the object as it then is.
    pub(crate) async fn patch(&self, location: &Location, operations: &Value) -> Result<Value> {
        let request = http::Request::patch(format!("{}?fieldManager=queue-scaler", location.path))
            .header(http::header::CONTENT_TYPE, "application/json-patch+json")
            .body(operations.to_string().into());
        let right = format!("patch on {}", location.resource);
        self.send(request, location, &right).await?.ok_or_else(|| location.missing())
    }

    async fn read(&self, verb: &str, path: &str, location: &Location) -> Result<Option<Value>> {
        let right = format!("{verb} on {}", location.resource);
        self.send(http::Request::get(path).body(Vec::new()), location, &right).await
    }

    pub(super) async fn send(
        &self,
        request: http::Result<http::Request<Vec<u8>>>,
        location: &Location,
        right: &str,
    ) -> Result<Option<Value>> {
        let send = async {
            let request = self.client.request_text(request.map_err(kube::Error::HttpError)?);
            self.in_flight.run(&location.namespace, request).await
        };
        let cause = match timeout(TIMEOUT, send).await {
            // Parsed here, because the client repeats what it fails to read.
            Ok(Ok(body)) => {
                return serde_json::from_str(&body).map(Some).map_err(|_| location.misshapen());
            }
            Ok(Err(kube::Error::Api(status))) => match status.code {
                404 => return Ok(None),
                // An admission webhook refuses with this code too.
                403 if self.is_users && !status.message.contains("admission") => {
                    return Err(ErrorKind::Denied.error(format!(
                        "your own rights, in this kubeconfig, do not reach {location}; you need {right}. This says nothing about the scaler's rights"
                    )));
                }
                code if self.is_users => format!("HTTP {code}, {}", quote(&status.message)),
                403 => {
                    let error = ErrorKind::Unresolved.error(format!("RBAC refuses the scaler access to {location}; grant its ServiceAccount {right}"));
                    return Err(if location.resource == Kind::SECRET.resource() {
                        error.hint(NARROW_RIGHTS)
                    } else {
                        error
                    });
                }
                code => format!("HTTP {code}"),
            },
            Ok(Err(error)) => root_cause(&error),
            Err(_) => "it did not answer in time".into(),
        };
        Err(ErrorKind::Unavailable.error(match self.is_users {
            true => format!("the request to the Kubernetes API server for {location} failed ({cause})"),
            false => format!("the Kubernetes API server did not give {location} ({cause}); check the scaler's access to it"),
        }))
    }
}

struct InFlight {
    all: Semaphore,
    by_namespace: Pool<String, Semaphore>,
}

impl InFlight {
    fn new() -> Self {
        Self { all: Semaphore::new(MAX_IN_FLIGHT), by_namespace: Pool::default() }
    }

    async fn run<F: Future>(&self, namespace: &str, request: F) -> F::Output {
        let own = self.by_namespace.share(namespace.into(), || Semaphore::new(MAX_IN_FLIGHT_EACH));
        let _permits = (own.acquire().await, self.all.acquire().await);
        request.await
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_namespaces_burst_does_not_hold_up_anothers_request() {
        let (in_flight, start) = (InFlight::new(), Instant::now());
        let seconds = async |namespace| {
            in_flight.run(namespace, async { sleep(Duration::from_secs(1)).await }).await;
            start.elapsed().as_secs()
        };
        let namespaces = std::iter::repeat_n("busy", MAX_IN_FLIGHT_EACH * 10).chain(["quiet"]);
        assert!(join_all(namespaces.map(seconds)).await.ends_with(&[10, 1]));
    }
}
