//! Requests to the management API. Each call here is exactly one request: pace and retries
//! belong to `readings`.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use http::{HeaderValue, header::AUTHORIZATION};
use secrecy::ExposeSecret;
use url::Url;

use super::{Counts, Credential, Endpoint, Name, Page, Parent, atom, errors, sas};
use crate::{
    base::{
        error::{ErrorKind, Result},
        fingerprint::Fingerprint,
        pool::Pool,
    },
    cloud::RequestCounter,
    identity::TokenCache,
};

const API_VERSION: &str = "2021-05";
const MAX_REPLY: usize = 16 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
#[cfg_attr(test, derive(Debug, PartialEq))]
pub(crate) enum Request {
    Entity(Name),
    /// A page of the list, counted from 0.
    Page(usize),
}

pub(crate) enum Reply {
    Entity(Counts),
    Page(Page),
}

/// What all namespaces share: connections and access tokens.
pub(crate) struct ServiceBus {
    http: reqwest::Client,
    tokens: Pool<Fingerprint, TokenCache>,
    requests: RequestCounter,
}

impl ServiceBus {
    /// `http` must not follow redirects.
    pub(crate) fn new(http: reqwest::Client, requests: RequestCounter) -> Self {
        Self { http, tokens: Pool::default(), requests }
    }

    pub(crate) fn client(
        &self,
        endpoint: &Endpoint,
        credential: &Credential,
        parent: &Parent,
    ) -> Client {
        Client {
            http: self.http.clone(),
            endpoint: endpoint.clone(),
            credential: credential.clone(),
            parent: parent.clone(),
            token: self.tokens.share(credential.fingerprint(), TokenCache::default),
            requests: self.requests.clone(),
        }
    }
}

/// Reads a namespace's queues, or a topic's subscriptions, with one credential.
pub(crate) struct Client {
    http: reqwest::Client,
    endpoint: Endpoint,
    credential: Credential,
    parent: Parent,
    token: Arc<TokenCache>,
    requests: RequestCounter,
}

impl Client {
    pub(crate) async fn send(&self, request: Request) -> Result<Reply> {
        let mut url = self.locate(&request);
        let authorization = self.authorize(&url).await?;
        url.set_query(Some(&match request {
            Request::Entity(_) => format!("api-version={API_VERSION}"),
            Request::Page(page) => {
                format!("$skip={}&$top={}&api-version={API_VERSION}", page * Page::SIZE, Page::SIZE)
            }
        }));
        let reply = self.get(url, authorization).await.and_then(|body| {
            let body = String::from_utf8(body).map_err(|_| atom::malformed())?;
            match request {
                Request::Entity(_) => atom::entity(&body, &self.parent).map(Reply::Entity),
                Request::Page(_) => atom::page(&body, &self.parent).map(Reply::Page),
            }
        });
        self.requests.count("servicebus", &reply);
        reply
    }

    fn locate(&self, request: &Request) -> Url {
        let parts = match (&self.parent, request) {
            (Parent::Namespace, Request::Entity(queue)) => vec![queue.as_str()],
            (Parent::Namespace, Request::Page(_)) => vec!["$Resources", "Queues"],
            (Parent::Topic(topic), Request::Entity(name)) => {
                vec![topic.as_str(), "Subscriptions", name.as_str()]
            }
            (Parent::Topic(topic), Request::Page(_)) => vec![topic.as_str(), "Subscriptions"],
        };
        let mut url = self.endpoint.url().clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.clear().extend(parts.iter().flat_map(|part| part.split('/')));
        }
        url
    }

    async fn authorize(&self, url: &Url) -> Result<HeaderValue> {
        let value = match &self.credential {
            Credential::Key { rule, key } => sas::token(
                url.as_str(),
                rule.expose_secret(),
                key.expose_secret(),
                SystemTime::now(),
            ),
            Credential::Signature(token) => token.expose_secret().into(),
            Credential::Identity(identity) => {
                let token = self.token.get(|| identity.clone().exchange(self.http.clone())).await?;
                format!("Bearer {}", token.expose_secret())
            }
        };
        let mut header = HeaderValue::try_from(value).map_err(|_| {
            ErrorKind::Invalid
                .error("the access token is not fit for a header; check the authority host")
        })?;
        header.set_sensitive(true);
        Ok(header)
    }

    async fn get(&self, url: Url, authorization: HeaderValue) -> Result<Vec<u8>> {
        let host = self.endpoint.host();
        let request = self.http.get(url).header(AUTHORIZATION, authorization).timeout(TIMEOUT);
        let mut response = request.send().await.map_err(|error| errors::transport(error, host))?;
        let mut body = Vec::new();
        while let Some(chunk) =
            response.chunk().await.map_err(|error| errors::transport(error, host))?
        {
            if body.len() + chunk.len() > MAX_REPLY {
                return Err(ErrorKind::Limit.error("the reply is over the limit of 16 MiB; check that the host is a Service Bus namespace"));
            }
            body.extend_from_slice(&chunk);
        }
        if response.status().is_success() {
            return Ok(body);
        }
        let refusal = errors::Refusal {
            status: response.status(),
            headers: response.headers(),
            body: &String::from_utf8_lossy(&body),
            host,
            parent: &self.parent,
            credential: &self.credential,
        };
        Err(refusal.explain())
    }
}
