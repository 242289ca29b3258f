//! Requests to the API server, and what their failures mean.

use std::{borrow::Cow, collections::HashMap, fmt, sync::Arc, time::Duration};

use serde::de::DeserializeOwned;
use tokio::{sync::Semaphore, time::timeout};

use super::ClusterOptions;
use crate::{
    base::{
        error::{Error, ErrorKind, Result, root_cause},
        text::quote,
    },
    trigger::is_name,
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Keeps a start with thousands of triggers from opening as many connections.
const MAX_IN_FLIGHT: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Kind {
    pub(super) api_version: Cow<'static, str>,
    pub(super) name: Cow<'static, str>,
    pub(super) plural: Cow<'static, str>,
}

impl Kind {
    pub(super) const SCALED_OBJECT: Self =
        Self::new("keda.sh/v1alpha1", "ScaledObject", "scaledobjects");
    pub(super) const SCALED_JOB: Self = Self::new("keda.sh/v1alpha1", "ScaledJob", "scaledjobs");
    pub(super) const AUTHENTICATION: Self =
        Self::new("keda.sh/v1alpha1", "TriggerAuthentication", "triggerauthentications");
    pub(super) const CLUSTER_AUTHENTICATION: Self = Self::new(
        "keda.sh/v1alpha1",
        "ClusterTriggerAuthentication",
        "clustertriggerauthentications",
    );
    pub(super) const SECRET: Self = Self::new("v1", "Secret", "secrets");
    pub(super) const CONFIG_MAP: Self = Self::new("v1", "ConfigMap", "configmaps");
    pub(super) const SERVICE_ACCOUNT: Self = Self::new("v1", "ServiceAccount", "serviceaccounts");
    pub(super) const DEPLOYMENT: Self = Self::new("apps/v1", "Deployment", "deployments");
    pub(super) const STATEFUL_SET: Self = Self::new("apps/v1", "StatefulSet", "statefulsets");

    const fn new(api_version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self {
            api_version: Cow::Borrowed(api_version),
            name: Cow::Borrowed(name),
            plural: Cow::Borrowed(plural),
        }
    }

    /// As RBAC and kubectl name it.
    pub(super) fn resource(&self) -> String {
        match self.api_version.split_once('/') {
            Some((group, _)) => format!("{}.{group}", self.plural),
            None => self.plural.to_string(),
        }
    }

    pub(super) fn object(self, namespace: Option<&str>, name: &str) -> Result<Location> {
        let description = Location::describe(&self.name, namespace, name);
        self.locate(namespace, Some(name), description)
    }

    pub(super) fn collection(self, namespace: &str) -> Result<Location> {
        let description = format!("the {}s in {}", self.name, quote(namespace));
        self.locate(Some(namespace), None, description)
    }

    fn locate(
        self,
        namespace: Option<&str>,
        name: Option<&str>,
        description: String,
    ) -> Result<Location> {
        let scope = namespace.into_iter().flat_map(|namespace| ["namespaces", namespace]);
        let segments: Vec<&str> = scope.chain([&*self.plural]).chain(name).collect();
        if !segments.iter().copied().all(is_name) {
            return Err(ErrorKind::Invalid.error(format!("{description} is not a Kubernetes name; use lower-case letters, digits, '-' and '.'")));
        }
        let path = format!("{}/{}", Location::group(&self.api_version)?.path, segments.join("/"));
        Ok(Location { path, description, resource: self.resource() })
    }
}

/// Something to fetch. It displays as, for example, `Secret "shop/bus"`.
#[derive(Clone)]
pub(super) struct Location {
    pub(super) path: String,
    description: String,
    resource: String,
}

impl Location {
    pub(super) fn describe(kind: &str, namespace: Option<&str>, name: &str) -> String {
        match namespace {
            Some(namespace) => format!("{kind} {}", quote(&format!("{namespace}/{name}"))),
            None => format!("{kind} {}", quote(name)),
        }
    }

    /// The list of the kinds in a group's version.
    pub(super) fn group(api_version: &str) -> Result<Self> {
        let description = format!("apiVersion {}", quote(api_version));
        let path = match api_version.split_once('/') {
            Some((group, version)) if is_name(group) && is_name(version) => {
                format!("/apis/{api_version}")
            }
            None if is_name(api_version) => format!("/api/{api_version}"),
            _ => {
                return Err(ErrorKind::Invalid.error(format!("{description} is not GROUP/VERSION")));
            }
        };
        Ok(Self { description, resource: path.clone(), path })
    }

    fn misshapen(&self) -> Error {
        ErrorKind::Unresolved
            .error(format!("{self} has an unexpected shape; check it against its schema"))
    }

    pub(super) fn missing(&self) -> Error {
        ErrorKind::Unresolved.error(format!("{self} does not exist; create it or correct the name"))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

#[derive(Clone)]
pub(super) struct Api {
    /// `None` only for `check` without `--kubernetes`.
    pub(super) client: Option<kube::Client>,
    /// The kubeconfig's default namespace.
    pub(super) namespace: String,
    /// Only for `check`: the objects in its input, by their locations' descriptions.
    pub(super) given: Option<Arc<HashMap<String, serde_json::Value>>>,
    in_flight: Arc<Semaphore>,
}

impl Api {
    pub(super) async fn configure(options: &ClusterOptions) -> Result<Self> {
        options.validate()?;
        let unusable = |cause: String| {
            ErrorKind::Unresolved.error(format!("--kubernetes finds no usable cluster configuration ({cause}); run in a pod, or set KUBECONFIG"))
        };
        let mut client = None;
        if options.kubernetes {
            let mut config =
                kube::Config::infer().await.map_err(|error| unusable(root_cause(&error)))?;
            // Its retries take minutes, and callers have seconds.
            config.default_retry = false;
            client =
                Some(kube::Client::try_from(config).map_err(|error| unusable(root_cause(&error)))?);
        }
        Ok(Self {
            namespace: client.as_ref().map_or("default", kube::Client::default_namespace).into(),
            client,
            given: None,
            in_flight: Arc::new(Semaphore::new(MAX_IN_FLIGHT)),
        })
    }

    /// `None` if there is no such object.
    pub(super) async fn get<T: DeserializeOwned>(&self, location: &Location) -> Result<Option<T>> {
        match self.given.as_ref().and_then(|given| given.get(&location.description)) {
            Some(object) => T::deserialize(object).map(Some).map_err(|_| location.misshapen()),
            None => self.read("get", location).await,
        }
    }

    pub(super) async fn list<T: DeserializeOwned>(&self, location: &Location) -> Result<Option<T>> {
        self.read("list", location).await
    }

    async fn read<T: DeserializeOwned>(
        &self,
        verb: &str,
        location: &Location,
    ) -> Result<Option<T>> {
        let right = format!("{verb} on {}", location.resource);
        self.send(http::Request::get(&location.path).body(Vec::new()), location, &right).await
    }

    pub(super) async fn create<T: DeserializeOwned>(
        &self,
        location: &Location,
        subresource: &str,
        body: &serde_json::Value,
    ) -> Result<Option<T>> {
        let request = http::Request::post(format!("{}/{subresource}", location.path));
        let request = request
            .header(http::header::CONTENT_TYPE, "application/json")
            .body(body.to_string().into());
        self.send(request, location, &format!("create on {}/{subresource}", location.resource))
            .await
    }

    async fn send<T: DeserializeOwned>(
        &self,
        request: http::Result<http::Request<Vec<u8>>>,
        location: &Location,
        right: &str,
    ) -> Result<Option<T>> {
        let Some(client) = &self.client else {
            return Err(ErrorKind::Unresolved.error(format!(
                "{location} is not in the input; add it there, or use --kubernetes"
            )));
        };
        let send = async {
            let _permit = self.in_flight.acquire().await;
            client.request_text(request.map_err(kube::Error::HttpError)?).await
        };
        let cause = match timeout(TIMEOUT, send).await {
            // Parsed here, because the client and serde both repeat what they fail to read.
            Ok(Ok(body)) => {
                return serde_json::from_str(&body).map(Some).map_err(|_| location.misshapen());
            }
            Ok(Err(kube::Error::Api(status))) => match status.code {
                404 => return Ok(None),
                403 => {
                    return Err(ErrorKind::Unresolved.error(format!(
                        "RBAC refuses the scaler access to {location}; grant its ServiceAccount {right}"
                    )));
                }
                code => format!("HTTP {code}"),
            },
            Ok(Err(error)) => root_cause(&error),
            Err(_) => "it did not answer in time".into(),
        };
        Err(ErrorKind::Unavailable.error(format!("the Kubernetes API server did not give {location} ({cause}); check the scaler's access to it")))
    }
}
