//! What the simulated servers share: listening, a log of requests, and faults.

use std::{
    collections::HashMap,
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    extract::Request,
    response::{IntoResponse, Response},
    serve::Listener,
};
use futures::{StreamExt, stream};
use http::{HeaderMap, Method, StatusCode, header};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::task::AbortOnDropHandle;

use crate::support::pki;

#[derive(Clone)]
pub enum Fault {
    /// Answers with this status, these headers and this body.
    Reply(u16, Vec<(&'static str, String)>, String),
    /// Holds requests until the fault is lifted.
    Stall,
    /// Drops the connection halfway through the body.
    Cut,
}

impl Fault {
    pub fn reply(status: u16, body: impl Into<String>) -> Self {
        Self::Reply(status, Vec::new(), body.into())
    }
}

/// A server's traffic: what it was asked, and how it is to fail.
#[derive(Clone, Default)]
pub struct Wire(Arc<Mutex<Traffic>>);

#[derive(Default)]
struct Traffic {
    requests: Vec<String>,
    /// By a part of the requests that they apply to.
    faults: Vec<(String, Fault)>,
}

impl Wire {
    pub fn fail(&self, fault: Fault) {
        self.fail_on("", fault);
    }

    /// Fails the requests whose path or query holds `part`. The newest fault that applies wins.
    pub fn fail_on(&self, part: &str, fault: Fault) {
        self.0.lock().faults.push((part.into(), fault));
    }

    pub fn heal(&self) {
        self.0.lock().faults.clear();
    }

    /// Each request's path and query, as sent.
    pub fn requests(&self) -> Vec<String> {
        self.0.lock().requests.clone()
    }

    pub fn count(&self, part: &str) -> usize {
        self.0.lock().requests.iter().filter(|request| request.contains(part)).count()
    }

    fn fault(&self, target: &str) -> Option<Fault> {
        self.0
            .lock()
            .faults
            .iter()
            .rfind(|(part, _)| target.contains(part))
            .map(|(_, fault)| fault.clone())
    }

    async fn answer(&self, request: Request, handler: &Handler) -> Response {
        let (parts, body) = request.into_parts();
        let target = parts.uri.path_and_query().unwrap().to_string();
        self.0.lock().requests.push(target.clone());
        let call = Call {
            method: parts.method,
            path: percent_encoding::percent_decode_str(parts.uri.path())
                .decode_utf8_lossy()
                .into_owned(),
            query: form(parts.uri.query().unwrap_or_default().as_bytes()),
            headers: parts.headers,
            body: to_bytes(body, 1 << 20).await.unwrap_or_default(),
        };
        while matches!(self.fault(&target), Some(Fault::Stall)) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        match self.fault(&target) {
            Some(Fault::Reply(status, headers, body)) => (
                StatusCode::from_u16(status).unwrap(),
                axum::response::AppendHeaders(headers),
                body,
            )
                .into_response(),
            Some(Fault::Cut) => {
                let (parts, body) = handler(&call).into_parts();
                let body = to_bytes(body, usize::MAX).await.unwrap();
                let half = stream::once(async move { Ok(body.slice(..body.len() / 2)) });
                let cut = stream::once(async {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                    Err(io::Error::other("cut"))
                });
                Response::from_parts(parts, Body::from_stream(half.chain(cut)))
            }
            Some(Fault::Stall) | None => handler(&call),
        }
    }
}

/// A request, decoded.
pub(super) struct Call {
    pub method: Method,
    pub path: String,
    pub query: HashMap<String, String>,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Call {
    pub(super) fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub(super) fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }
}

pub(super) fn form(encoded: &[u8]) -> HashMap<String, String> {
    url::form_urlencoded::parse(encoded).into_owned().collect()
}

pub(super) fn reply(status: u16, content_type: &'static str, body: String) -> Response {
    (StatusCode::from_u16(status).unwrap(), [(header::CONTENT_TYPE, content_type)], body)
        .into_response()
}

pub(super) fn json_reply(status: u16, body: &serde_json::Value) -> Response {
    reply(status, "application/json; charset=UTF-8", body.to_string())
}

type Handler = Arc<dyn Fn(&Call) -> Response + Send + Sync>;

/// Stops accepting when dropped.
pub(super) struct Server {
    pub address: SocketAddr,
    task: AbortOnDropHandle<io::Result<()>>,
}

impl Server {
    pub(super) async fn start(
        wire: &Wire,
        tls: bool,
        handler: impl Fn(&Call) -> Response + Send + Sync + 'static,
    ) -> Self {
        let (wire, handler): (Wire, Handler) = (wire.clone(), Arc::new(handler));
        let routes = Router::new()
            .fallback(async move |request: Request| wire.answer(request, &handler).await);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let task = match tls {
            true => tokio::spawn(axum::serve(Tls::new(listener), routes).into_future()),
            false => tokio::spawn(axum::serve(listener, routes).into_future()),
        };
        Self { address, task: AbortOnDropHandle::new(task) }
    }
}

struct Tls(TcpListener, TlsAcceptor);

impl Tls {
    fn new(listener: TcpListener) -> Self {
        let leaf = pki::CLOUD_CA.issue();
        let chain = vec![CertificateDer::from_pem_slice(leaf.certificate.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(leaf.key.as_bytes()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap();
        Self(
            listener,
            Arc::new(config.with_no_client_auth().with_single_cert(chain, key).unwrap()).into(),
        )
    }
}

impl Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (connection, peer) = Listener::accept(&mut self.0).await;
            if let Ok(connection) = self.1.accept(connection).await {
                return (connection, peer);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

/// Access tokens that a simulated token endpoint has issued.
#[derive(Default)]
pub(super) struct Issued {
    tokens: HashMap<String, (String, Instant)>,
    /// An hour, unless set.
    pub lifetime: Option<u64>,
}

impl Issued {
    /// A token for `principal`, and its lifetime in seconds.
    pub(super) fn issue(&mut self, principal: &str) -> (String, u64) {
        let (token, lifetime) =
            (format!("access-token-{}", self.tokens.len()), self.lifetime.unwrap_or(3600));
        self.tokens.insert(
            token.clone(),
            (principal.into(), Instant::now() + Duration::from_secs(lifetime)),
        );
        (token, lifetime)
    }

    /// Whose token this is, if it has not expired.
    pub(super) fn principal(&self, token: &str) -> Option<String> {
        self.tokens
            .get(token)
            .filter(|(_, expires)| Instant::now() < *expires)
            .map(|(principal, _)| principal.clone())
    }
}
