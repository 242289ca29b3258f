//! Message counts from the management API. Each call here is exactly one request: rate limits and
//! retries belong to the poller.
//!
//! <https://learn.microsoft.com/rest/api/servicebus/get-queue>

mod atom;
mod errors;
mod lister;
mod matches;
mod pages;
mod planner;
#[cfg(test)]
mod tests;
mod topics;

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use secrecy::ExposeSecret;
use url::Url;

pub(crate) use self::planner::{Entities, ListPlanner, ManagementPoller, Selector};

use super::{Counts, Credential, Name, PAGE_SIZE, Page, Parent, TopicSize, sas};
use crate::{
    base::{ErrorKind, Outcomes, Result},
    cloud::{Http, MAX_REPLY, azure::Endpoint, read_body},
};

const API_VERSION: &str = "2021-05";
const TIMEOUT: Duration = Duration::from_secs(10);

/// One namespace's management API, under one credential. Tests implement this too, to run on a
/// paused clock.
#[async_trait::async_trait]
pub(crate) trait Management: Send + Sync {
    async fn entity(&self, parent: &Parent, name: &Name) -> Result<Counts>;

    /// Reads one list page. Each entry has its own result, since its counts can be missing while
    /// those of its neighbours are there.
    async fn page(&self, parent: &Parent, skip: usize) -> Result<Page<Result<Counts>>>;

    async fn topics(&self, skip: usize) -> Result<Page<TopicSize>>;
}

pub(crate) struct ManagementClient {
    pub(crate) http: Http,
    pub(crate) requests: Outcomes,
    pub(crate) endpoint: Endpoint,
    pub(crate) credential: Credential,
}

#[async_trait::async_trait]
impl Management for ManagementClient {
    async fn entity(&self, parent: &Parent, name: &Name) -> Result<Counts> {
        self.send(parent, &[&parent.path(name)], None, |body| atom::entity(body, parent)).await
    }

    async fn page(&self, parent: &Parent, skip: usize) -> Result<Page<Result<Counts>>> {
        let path = match parent {
            Parent::Namespace => ["$Resources", "Queues"],
            Parent::Topic(topic) => [topic.as_str(), "Subscriptions"],
        };
        self.send(parent, &path, Some(skip), |body| atom::page(body, parent)).await
    }

    async fn topics(&self, skip: usize) -> Result<Page<TopicSize>> {
        self.send(&Parent::Namespace, &["$Resources", "Topics"], Some(skip), atom::topics).await
    }
}

impl ManagementClient {
    async fn send<T>(
        &self,
        parent: &Parent,
        path: &[&str],
        skip: Option<usize>,
        parse: impl FnOnce(&str) -> Result<T>,
    ) -> Result<T> {
        let mut url = self.endpoint.url().clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.clear().extend(path.iter().flat_map(|part| part.split('/')));
        }
        let authorization = self.authorize(&url).await?;
        let paging = skip.map(|skip| format!("$skip={skip}&$top={PAGE_SIZE}&")).unwrap_or_default();
        url.set_query(Some(&format!("{paging}api-version={API_VERSION}")));
        let body = self.get(url, authorization, parent).await;
        let reply =
            body.and_then(|body| parse(str::from_utf8(&body).map_err(|_| atom::malformed())?));
        // A missing entity may mean a failover. The HTTP client cannot notice that itself, because
        // Service Bus says "no such queue" with a status of 200.
        if reply.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            self.http.suspect(self.endpoint.url());
        }
        self.requests.count("servicebus", &reply);
        reply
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

    async fn get(&self, url: Url, authorization: HeaderValue, parent: &Parent) -> Result<Vec<u8>> {
        let host = self.endpoint.host();
        let headers = HeaderMap::from_iter([(AUTHORIZATION, authorization)]);
        let request = self.http.get(url).headers(headers).timeout(TIMEOUT);
        let mut response = request.send().await.map_err(|error| errors::transport(error, host))?;
        let body = read_body(&mut response, MAX_REPLY)
            .await
            .map_err(|error| errors::transport(error, host))?;
        let Some(body) = body else {
            return Err(ErrorKind::Limit.error("the reply is over the limit of 16 MiB; check that the host is a Service Bus namespace"));
        };
        if response.status().is_success() {
            return Ok(body);
        }
        let refusal = errors::Refusal {
            status: response.status(),
            headers: response.headers(),
            body: &String::from_utf8_lossy(&body),
            host,
            parent,
            credential: &self.credential,
        };
        Err(refusal.explain())
    }
}
