//! Message counts from the management API. Each call here is exactly one request: rate limits and
//! retries belong to the poller.
//!
//! <https://learn.microsoft.com/rest/api/servicebus/get-queue>

mod atom;
mod errors;
mod planner;
mod scan;

use std::time::{Duration, SystemTime};

use http::{HeaderValue, header::AUTHORIZATION};
use secrecy::ExposeSecret;
use url::Url;

pub(crate) use self::planner::{Entities, ListPlanner, Selector};

use super::{Counts, Credential, Name, Page, Parent, sas};
use crate::{
    base::{ErrorKind, Outcomes, Result},
    cloud::azure::Endpoint,
};

const API_VERSION: &str = "2021-05";
const MAX_REPLY: usize = 16 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
#[cfg_attr(test, derive(Debug, PartialEq))]
pub(crate) enum ManagementRequest {
    Entity(Name),
    /// A page of the list, counted from 0.
    Page(usize),
}

pub(crate) enum ManagementReply {
    Entity(Counts),
    Page(Page),
}

/// Reads a namespace's queues, or a topic's subscriptions, with one credential.
pub(crate) struct ManagementClient {
    pub(crate) http: reqwest::Client,
    pub(crate) requests: Outcomes,
    pub(crate) endpoint: Endpoint,
    pub(crate) credential: Credential,
    pub(crate) parent: Parent,
}

impl ManagementClient {
    pub(crate) async fn send(&self, request: ManagementRequest) -> Result<ManagementReply> {
        let mut url = self.locate(&request);
        let authorization = self.authorize(&url).await?;
        url.set_query(Some(&match request {
            ManagementRequest::Entity(_) => format!("api-version={API_VERSION}"),
            ManagementRequest::Page(page) => {
                format!("$skip={}&$top={}&api-version={API_VERSION}", page * Page::SIZE, Page::SIZE)
            }
        }));
        let reply = self.get(url, authorization).await.and_then(|body| {
            let body = String::from_utf8(body).map_err(|_| atom::malformed())?;
            match request {
                ManagementRequest::Entity(_) => {
                    atom::entity(&body, &self.parent).map(ManagementReply::Entity)
                }
                ManagementRequest::Page(_) => {
                    atom::page(&body, &self.parent).map(ManagementReply::Page)
                }
            }
        });
        self.requests.count("servicebus", &reply);
        reply
    }

    fn locate(&self, request: &ManagementRequest) -> Url {
        let parts = match (&self.parent, request) {
            (Parent::Namespace, ManagementRequest::Entity(queue)) => vec![queue.as_str()],
            (Parent::Namespace, ManagementRequest::Page(_)) => vec!["$Resources", "Queues"],
            (Parent::Topic(topic), ManagementRequest::Entity(name)) => {
                vec![topic.as_str(), "Subscriptions", name.as_str()]
            }
            (Parent::Topic(topic), ManagementRequest::Page(_)) => {
                vec![topic.as_str(), "Subscriptions"]
            }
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
            Credential::Identity(tokens) => {
                format!("Bearer {}", tokens.get().await?.expose_secret())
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
