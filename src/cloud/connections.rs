//! The HTTP connections to the clouds and the secret stores. Each host has a pool of its own, which
//! [`Renewed`] replaces when it is old or a reply suggests a failover.

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use http::{HeaderMap, Method};
use parking_lot::Mutex;
use reqwest::{Client, IntoUrl, RequestBuilder, Response};
use rustls::ClientConfig;
use rustls_platform_verifier::ConfigVerifierExt;
use url::{Origin, Url};

use super::limits::{RequestLimits, RequestPermit};
use crate::base::{ErrorKind, Renewed, Result, root_cause};

pub(crate) const MAX_REPLY: usize = 16 << 20;
/// The time to connect, including the TLS handshake. KEDA's built-in trigger allows 3 seconds for a
/// whole request.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// The idle connections that are kept for one host, which is enough for a steady load. A burst's
/// other connections are closed when it ends.
const MAX_IDLE: usize = 32;

#[derive(Clone)]
pub(crate) struct Http(Arc<HostPools>);

struct HostPools {
    /// Made once, because loading the CA roots is slow.
    tls: ClientConfig,
    /// Only builds requests, and sends none.
    builder: Client,
    hosts: Mutex<HashMap<Origin, Renewed<Client>>>,
    limits: RequestLimits,
}

impl Http {
    pub(crate) fn new() -> Result<Self> {
        let unusable = |error: &(dyn std::error::Error + 'static)| {
            ErrorKind::Unresolved.error(format!(
                "HTTPS cannot be set up ({}); install CA certificates or set SSL_CERT_FILE",
                root_cause(error)
            ))
        };
        let mut tls = ClientConfig::with_platform_verifier().map_err(|error| unusable(&error))?;
        tls.alpn_protocols = vec![b"http/1.1".into()];
        let builder = client(&tls).map_err(|error| unusable(&error))?;
        let hosts = Mutex::default();
        let limits = RequestLimits::default();
        Ok(Self(Arc::new(HostPools { tls, builder, hosts, limits })))
    }

    pub(crate) fn get(&self, url: impl IntoUrl) -> HttpRequest {
        self.request(Method::GET, url)
    }

    pub(crate) fn post(&self, url: impl IntoUrl) -> HttpRequest {
        self.request(Method::POST, url)
    }

    pub(crate) fn request(&self, method: Method, url: impl IntoUrl) -> HttpRequest {
        HttpRequest { http: self.clone(), builder: self.0.builder.request(method, url) }
    }

    /// Waits until a request to `url` may be sent.
    pub(super) async fn permit(&self, url: &Url) -> RequestPermit {
        self.0.limits.acquire(url.origin()).await
    }

    /// The pool for one request to `url`, for an SDK that sends it by itself. Tell
    /// [`Self::note_status`] of the reply.
    pub(super) fn pool(&self, url: &Url) -> reqwest::Result<Client> {
        let mut hosts = self.0.hosts.lock();
        let slot = hosts.entry(url.origin()).or_default().slot();
        if let Some(pool) = slot {
            return Ok(pool.clone());
        }
        let pool = slot.insert(client(&self.0.tls)?).clone();
        // Forget the hosts that are no longer asked.
        hosts.retain(|_, host| !host.is_expired());
        Ok(pool)
    }

    pub(super) fn note_status(&self, url: &Url, status: u16) {
        if suggests_failover(status) {
            self.suspect(url);
        }
    }

    /// Has the host's connections replaced, for a reply whose status alone does not call for that.
    pub(crate) fn suspect(&self, url: &Url) {
        if let Some(host) = self.0.hosts.lock().get_mut(&url.origin()) {
            host.suspect();
        }
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").finish_non_exhaustive()
    }
}

/// Whether a server might give this status because a failover has replaced it: a refusal, a "not
/// found" or a 503.
pub(crate) fn suggests_failover(status: u16) -> bool {
    matches!(status, 401 | 403 | 404 | 410 | 503)
}

/// Builds one host's pool. It follows no redirect, so a credential goes only to the host that
/// policy has allowed.
fn client(tls: &ClientConfig) -> reqwest::Result<Client> {
    Client::builder()
        .tls_backend_preconfigured(tls.clone())
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_max_idle_per_host(MAX_IDLE)
        .user_agent(concat!("queue-scaler/", env!("CARGO_PKG_VERSION")))
        .build()
}

/// A request that can be sent only through its host's pool.
#[must_use]
pub(crate) struct HttpRequest {
    http: Http,
    builder: RequestBuilder,
}

impl HttpRequest {
    pub(crate) fn try_clone(&self) -> Option<Self> {
        Some(Self { http: self.http.clone(), builder: self.builder.try_clone()? })
    }

    pub(crate) fn header(self, name: &'static str, value: &str) -> Self {
        Self { builder: self.builder.header(name, value), ..self }
    }

    pub(crate) fn headers(self, headers: HeaderMap) -> Self {
        Self { builder: self.builder.headers(headers), ..self }
    }

    pub(crate) fn bearer_auth(self, token: &str) -> Self {
        Self { builder: self.builder.bearer_auth(token), ..self }
    }

    pub(crate) fn json(self, body: &impl serde::Serialize) -> Self {
        Self { builder: self.builder.json(body), ..self }
    }

    pub(crate) fn timeout(self, timeout: Duration) -> Self {
        Self { builder: self.builder.timeout(timeout), ..self }
    }

    pub(crate) async fn send(self) -> reqwest::Result<Response> {
        let request = self.builder.build()?;
        let permit = self.http.permit(request.url()).await;
        let mut response = self.http.pool(request.url())?.execute(request).await?;
        // The connection is in use until the body has been read.
        response.extensions_mut().insert(Arc::new(permit));
        self.http.note_status(response.url(), response.status().as_u16());
        Ok(response)
    }
}

/// `None` if the body has more than `limit` bytes.
pub(crate) async fn read_body(
    response: &mut Response,
    limit: usize,
) -> reqwest::Result<Option<Vec<u8>>> {
    let announced = response.content_length().unwrap_or(0) as usize;
    let mut body = Vec::with_capacity(announced.min(limit));
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limit {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}
