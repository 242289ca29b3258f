//! Requests to the API server, and what their failures mean.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use secrecy::SecretString;
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::timeout};

use super::{ClusterName, ClusterOptions, Location, Objects, RbacRole, kubeconfig, list};
use crate::{
    base::{Error, ErrorKind, Pool, Result, quote, root_cause},
    keda::Kind,
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Limits the requests in flight, so that a start with thousands of triggers does not open as many
/// connections.
const MAX_IN_FLIGHT: usize = 32;
/// Limits one namespace's requests in flight. Its further ones wait in a queue of its own, and so
/// do not hold up other namespaces.
const MAX_IN_FLIGHT_EACH: usize = 16;
/// The lifetime of a minted token, which is the shortest that Kubernetes allows. The token is
/// exchanged at once and not kept.
const TOKEN_SECONDS: u32 = 600;

pub(crate) struct ApiServer {
    pub(crate) name: ClusterName,
    pub(super) client: kube::Client,
    /// The watches have a client of their own, so that one never starts on a connection that died
    /// while it was idle.
    pub(super) watch_client: kube::Client,
    in_flight: InFlight,
    pub(super) rights: RbacRole,
    /// Whether the last Secret was read with `list`, which is then tried first.
    lists_secrets: AtomicBool,
}

#[async_trait::async_trait]
impl Objects for ApiServer {
    async fn get(&self, location: &Location) -> Result<Option<Value>> {
        if location.resource != Kind::SECRET.resource() {
            return self.read("get", location).await;
        }
        self.secret(location).await.map_err(|error| self.explain(&error, "get", location))
    }

    /// <https://kubernetes.io/docs/reference/kubernetes-api/authentication-resources/token-request-v1/>
    async fn mint_token(&self, account: &Location, audience: &str) -> Result<SecretString> {
        let body = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenRequest",
            "spec": { "audiences": [audience], "expirationSeconds": TOKEN_SECONDS },
        });
        let token = account.subresource("token");
        let request = http::Request::post(&token.path)
            .header(http::header::CONTENT_TYPE, "application/json")
            .body(body.to_string().into());
        let reply = self.send(request, "create", &token).await?.ok_or_else(|| account.missing())?;
        reply["status"]["token"].as_str().map(SecretString::from).ok_or_else(|| account.malformed())
    }
}

impl ApiServer {
    /// `None` without `--kubernetes`. Makes no request.
    pub(crate) async fn configure(
        options: &ClusterOptions,
        rights: RbacRole,
    ) -> Result<Option<Arc<Self>>> {
        options.validate()?;
        if !options.kubernetes {
            return Ok(None);
        }
        let (mut config, name) = kubeconfig::load(options).await?;
        // kube's own retries take minutes, and callers have only seconds.
        config.default_retry = false;
        let client =
            || kube::Client::try_from(config.clone()).map_err(|error| kubeconfig::unusable(&error));
        let for_calls = client()?;
        // A command has no watches, so it needs no second client. Making one could run the
        // kubeconfig's sign-in again.
        let watch_client = if rights == RbacRole::User { for_calls.clone() } else { client()? };
        Ok(Some(Arc::new(Self {
            name,
            client: for_calls,
            watch_client,
            in_flight: InFlight::new(),
            rights,
            lists_secrets: AtomicBool::new(false),
        })))
    }

    /// The namespace of the kubeconfig's context.
    pub(crate) fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Calls `visit` with the JSON of each object. There are none if the server has no such kind.
    pub(crate) async fn list(&self, collection: &Location, visit: impl FnMut(&[u8])) -> Result<()> {
        match list::list(&self.client, collection, visit).await {
            Err(error) if !has_code(&error, 404) => Err(self.explain(&error, "list", collection)),
            _ => Ok(()),
        }
    }

    /// Reads an external metric. Its path has no object's name, so RBAC takes the request for a
    /// list.
    pub(crate) async fn metric(&self, metric: &Location) -> Result<Option<Value>> {
        self.read("list", metric).await
    }

    /// Applies a JSON patch, whole or not at all, and gives the object as it then is.
    pub(crate) async fn patch(&self, location: &Location, operations: &Value) -> Result<Value> {
        let request = http::Request::patch(format!("{}?fieldManager=queue-scaler", location.path))
            .header(http::header::CONTENT_TYPE, "application/json-patch+json")
            .body(operations.to_string().into());
        self.send(request, "patch", location).await?.ok_or_else(|| location.missing())
    }

    async fn read(&self, verb: &str, location: &Location) -> Result<Option<Value>> {
        self.send(http::Request::get(&location.path).body(Vec::new()), verb, location).await
    }

    /// Reads a Secret with `get`, or with a `list` of its one name, which shows no more. A sidecar
    /// has KEDA's role, which may allow only the second.
    async fn secret(&self, location: &Location) -> kube::Result<Option<Value>> {
        let read = async |by_list: bool| {
            let path = if by_list { location.path_as_list() } else { location.path.clone() };
            let reply = self.request(http::Request::get(path).body(Vec::new()), location).await?;
            self.lists_secrets.store(by_list, Ordering::Relaxed);
            Ok(match by_list {
                true => reply.and_then(|mut list| list.pointer_mut("/items/0").map(Value::take)),
                false => reply,
            })
        };
        let by_list = self.lists_secrets.load(Ordering::Relaxed);
        match read(by_list).await {
            Err(error) if has_code(&error, 403) => read(!by_list).await,
            outcome => outcome,
        }
    }

    /// `None` if there is no such object. `verb` is what RBAC calls the request.
    pub(super) async fn send(
        &self,
        request: http::Result<http::Request<Vec<u8>>>,
        verb: &str,
        location: &Location,
    ) -> Result<Option<Value>> {
        self.request(request, location).await.map_err(|error| self.explain(&error, verb, location))
    }

    async fn request(
        &self,
        request: http::Result<http::Request<Vec<u8>>>,
        location: &Location,
    ) -> kube::Result<Option<Value>> {
        let reply = self.client.request_text(request.map_err(kube::Error::HttpError)?);
        let reply = timeout(TIMEOUT, self.in_flight.run(&location.namespace, reply)).await;
        match reply.map_err(|_| list::too_slow())? {
            // Parse the body here, because kube logs any body that it fails to parse, and this may
            // be a Secret.
            Ok(body) => serde_json::from_str(&body).map(Some).map_err(kube::Error::SerdeError),
            Err(error) if has_code(&error, 404) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn explain(&self, error: &kube::Error, verb: &str, location: &Location) -> Error {
        let is_user = self.rights == RbacRole::User;
        let cause = match error {
            kube::Error::SerdeError(_) => return location.malformed(),
            kube::Error::Api(status) => match status.code {
                // An admission webhook refuses with this code too.
                403 if !(is_user && status.message.contains("admission")) => {
                    return self.rights.refusal(verb, location);
                }
                code if is_user => format!("HTTP {code}, {}", quote(&status.message)),
                code => format!("HTTP {code}"),
            },
            other => root_cause(other),
        };
        ErrorKind::Unavailable.error(match is_user {
            true => format!("the request to the Kubernetes API server for {location} failed ({cause})"),
            false => format!("the Kubernetes API server did not give {location} ({cause}); check the scaler's access to it"),
        })
    }
}

fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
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
