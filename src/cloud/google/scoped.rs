//! Lets one SDK client serve every credential. A client takes its credentials when it is built,
//! and has CA roots and connections of its own, which is too much for each of a thousand keys.

use google_cloud_auth::{
    credentials::{CacheableResource, CredentialsProvider, EntityTag},
    errors::CredentialsError,
};
use http::{Extensions, HeaderMap};

tokio::task_local! {
    static AUTHORIZATION: HeaderMap;
}

/// Presents the headers of the enclosing [`Self::send`]. Outside one, a request fails.
#[derive(Debug)]
pub(crate) struct ScopedCredentials;

impl ScopedCredentials {
    pub(crate) async fn send<F: Future>(authorization: HeaderMap, request: F) -> F::Output {
        AUTHORIZATION.scope(authorization, request).await
    }
}

impl CredentialsProvider for ScopedCredentials {
    async fn headers(
        &self,
        _: Extensions,
    ) -> Result<CacheableResource<HeaderMap>, CredentialsError> {
        let data = AUTHORIZATION
            .try_with(HeaderMap::clone)
            .map_err(|error| CredentialsError::from_source(false, error))?;
        Ok(CacheableResource::New { entity_tag: EntityTag::new(), data })
    }

    async fn universe_domain(&self) -> Option<String> {
        None
    }
}
