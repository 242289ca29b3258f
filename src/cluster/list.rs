//! Lists a collection, one object at a time. Other people's objects may be many and large.

use std::{pin::pin, time::Duration};

use futures::{AsyncBufRead, AsyncBufReadExt};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tokio::time::timeout;

use super::{Location, split::Splitter};

/// The objects in a page, as in kubectl. This bounds the API server's work. It does not affect the
/// scaler's memory, since no page is held whole.
const PAGE: usize = 500;
/// How long the API server may take to start a reply, or pause in the middle of a list.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
struct ListEnvelope {
    metadata: ListMeta,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListMeta {
    resource_version: String,
    r#continue: String,
}

/// Calls `visit` with each object's JSON. Gives the version that a watch can go on from.
pub(super) async fn list(
    client: &kube::Client,
    collection: &Location,
    mut visit: impl FnMut(&[u8]),
) -> kube::Result<String> {
    let mut next = String::new();
    loop {
        let token = utf8_percent_encode(&next, NON_ALPHANUMERIC);
        let request =
            http::Request::get(collection.path_with(&format!("limit={PAGE}&continue={token}")));
        let mut body = pin!(open(client, request).await?);
        let mut splitter = Splitter::for_list();
        loop {
            let chunk = timeout(REPLY_TIMEOUT, body.fill_buf()).await.map_err(|_| too_slow())?;
            let chunk = chunk.map_err(kube::Error::ReadEvents)?;
            if chunk.is_empty() {
                break;
            }
            splitter.feed(chunk, &mut visit);
            let length = chunk.len();
            body.consume_unpin(length);
            // Yield, so that a long list does not hold up the calls on this thread.
            tokio::task::yield_now().await;
        }
        let ListEnvelope { metadata } =
            serde_json::from_slice(splitter.envelope()).map_err(kube::Error::SerdeError)?;
        if metadata.r#continue.is_empty() {
            return Ok(metadata.resource_version);
        }
        next = metadata.r#continue;
    }
}

/// Sends a request, and returns the reply's body as a stream.
pub(super) async fn open(
    client: &kube::Client,
    request: http::request::Builder,
) -> kube::Result<impl AsyncBufRead + use<>> {
    let request = request.body(Vec::new()).map_err(kube::Error::HttpError)?;
    timeout(REPLY_TIMEOUT, client.request_stream(request)).await.map_err(|_| too_slow())?
}

pub(super) fn too_slow() -> kube::Error {
    kube::Error::Service("it did not answer in time".into())
}
