//! Google's clients, made once for each credential.

use std::{env, sync::Arc, time::Duration};

use google_cloud_auth::credentials::{Credentials, anonymous};
use google_cloud_monitoring_v3::client::MetricService;
use google_cloud_pubsub::client::SubscriptionAdmin;
use moka::sync::Cache;

use tokio::sync::OnceCell;

use super::{
    Credential, Existence, GoogleOptions, Resource, check_project, errors::Attempt, tokens::Tokens,
};
use crate::{
    base::{
        cached::{Cached, ttl},
        error::{Error, ErrorKind, Result},
        fingerprint::Fingerprint,
        pool::Pool,
    },
    cloud::RequestCounter,
    identity::Owner,
};

pub(super) const EXISTENCE_KEPT: Duration = Duration::from_mins(10);
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a failure to learn the project from the metadata server is remembered.
const METADATA_RETRY: Duration = Duration::from_secs(5);
const PROJECT_VARIABLES: [&str; 2] = ["CLOUDSDK_CORE_PROJECT", "GOOGLE_CLOUD_PROJECT"];

/// What all projects share.
pub(crate) struct PubSub {
    options: Arc<GoogleOptions>,
    http: reqwest::Client,
    clients: Pool<Fingerprint, Client>,
    own_project: Cached<Arc<str>>,
    requests: RequestCounter,
}

/// Monitoring and Pub/Sub under one credential. Each SDK client loads its own CA roots, so it is
/// made when first needed.
pub(crate) struct Client {
    pub(super) options: Arc<GoogleOptions>,
    pub(super) tokens: Tokens,
    pub(super) monitoring: OnceCell<MetricService>,
    pub(super) subscriptions: OnceCell<SubscriptionAdmin>,
    pub(super) existence: Cache<Resource, Arc<Cached<Existence>>>,
    requests: RequestCounter,
}

impl PubSub {
    pub(crate) fn new(
        options: GoogleOptions,
        http: reqwest::Client,
        requests: RequestCounter,
    ) -> Self {
        let (clients, own_project) = Default::default();
        Self { options: Arc::new(options), http, clients, own_project, requests }
    }

    pub(crate) fn client(&self, credential: &Credential) -> Arc<Client> {
        self.clients.share(credential.fingerprint(), || Client {
            options: self.options.clone(),
            tokens: Tokens::new(credential.clone(), self.options.clone(), self.http.clone()),
            monitoring: OnceCell::new(),
            subscriptions: OnceCell::new(),
            existence: Cache::builder().time_to_idle(EXISTENCE_KEPT).build(),
            requests: self.requests.clone(),
        })
    }

    /// The project of a short name whose trigger gives no `projectId`.
    pub(crate) async fn default_project(&self, credential: &Credential) -> Result<Arc<str>> {
        let owner = match credential {
            Credential::Key(key) => {
                return checked_project(
                    key.project.as_deref().unwrap_or_default(),
                    "the key's project_id",
                );
            }
            Credential::Identity(owner) => owner,
        };
        for variable in PROJECT_VARIABLES {
            if let Some(project) =
                env::var(variable).ok().filter(|project| !project.trim().is_empty())
            {
                return checked_project(&project, &format!("the scaler's {variable}"));
            }
        }
        if let (Owner::Workload(_), Some(cluster)) = (owner, &self.options.gke_cluster) {
            return checked_project(&cluster.project, "the project in --gke-cluster");
        }
        self.own_project.get(ttl(Duration::MAX, METADATA_RETRY), metadata_project).await
    }
}

fn checked_project(project: &str, origin: &str) -> Result<Arc<str>> {
    check_project(project.trim()).map_err(|problem| {
        ErrorKind::Invalid.error(format!("{origin} {problem}; or set projectId"))
    })
}

/// <https://cloud.google.com/compute/docs/metadata/predefined-metadata-keys#project-metadata>
async fn metadata_project() -> Result<Arc<str>> {
    let host = env::var("GCE_METADATA_HOST").unwrap_or_else(|_| "metadata.google.internal".into());
    let fetch = async {
        // The server is link-local, so no proxy can reach it.
        let http = reqwest::Client::builder().no_proxy().timeout(METADATA_TIMEOUT).build()?;
        let request = http.get(format!("http://{host}/computeMetadata/v1/project/project-id"));
        request.header("metadata-flavor", "Google").send().await?.error_for_status()?.text().await
    };
    let project = fetch.await.map_err(|_| {
        ErrorKind::Unresolved.error(
            "the project is unknown, and no metadata server told it; set projectId, or the scaler's GOOGLE_CLOUD_PROJECT",
        )
    })?;
    checked_project(&project, "the metadata server's project")
}

impl Client {
    /// Pub/Sub's URL, and what to present there.
    pub(super) fn pubsub_access(&self) -> (String, Credentials) {
        let emulator = env::var("PUBSUB_EMULATOR_HOST").ok().filter(|host| !host.trim().is_empty());
        match (&self.options.pubsub_endpoint, emulator) {
            (Some(endpoint), _) => (endpoint.clone(), self.tokens.clone().into()),
            (None, Some(host)) => (
                format!("http://{}", host.trim().trim_start_matches("http://")),
                anonymous::Builder::new().build(),
            ),
            (None, None) => ("https://pubsub.googleapis.com".into(), self.tokens.clone().into()),
        }
    }

    /// Classes and counts the outcome of one request.
    pub(super) fn record_outcome<T>(
        &self,

        attempt: &Attempt,
        outcome: google_cloud_gax::Result<T>,
    ) -> Result<T> {
        let outcome = outcome.map_err(|error| attempt.explain(&error, &self.tokens));
        self.requests.count(attempt.label, &outcome);
        outcome
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it is passed to `map_err`")]
pub(super) fn unbuildable(error: google_cloud_gax::client_builder::Error) -> Error {
    ErrorKind::Unresolved.error(format!(
        "Google's client cannot be set up ({error}); check the endpoint flags and the CA roots"
    ))
}
