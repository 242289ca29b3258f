//! One page of `timeSeries.list`, read into the SDK's types. The SDK's own client is not used,
//! because it reads a 204, or a 200 with any JSON object, as "no series", which `valueIfNull` would
//! turn into a zero. It also follows redirects, and takes a reply of any size.

use std::{collections::HashMap, ops::Range, sync::Arc, time::SystemTime};

use google_cloud_gax::error::{Error as SdkError, rpc::Status};
use google_cloud_monitoring_v3::model::ListTimeSeriesResponse;
use http::{HeaderMap, StatusCode};
use serde::de::IgnoredAny;
use url::Url;

use super::{ClockSkew, Query, TIMEOUT};
use crate::{
    base::{ErrorKind, Result},
    cloud::{MAX_REPLY, read_body},
    source::pubsub::{
        PubSubClient,
        errors::{LIST_SERIES, setup_error},
        time::timestamp,
    },
};

/// The points in a page. Google's default is 100,000, which could exceed the limit on a reply's
/// size.
const PAGE_POINTS: u32 = 20_000;
/// The fields that a list of series can have. A reply with no series has some of these, or is `{}`.
const FIELDS: [&str; 5] = ["timeSeries", "nextPageToken", "executionErrors", "unit", "unreachable"];

impl PubSubClient {
    pub(super) fn series_url(
        &self,
        query: &Query,
        ids: &[Arc<str>],
        interval: Range<SystemTime>,
    ) -> Result<Url> {
        let endpoint = &self.transport.options.monitoring_endpoint;
        let parameters = [
            ("filter", query.filter(ids)),
            ("interval.startTime", timestamp(interval.start).into()),
            ("interval.endTime", timestamp(interval.end).into()),
            ("view", "FULL".into()),
            ("pageSize", PAGE_POINTS.to_string()),
            // Google indents its JSON unless told not to.
            ("prettyPrint", "false".into()),
        ];
        let url = format!("{endpoint}/v3/projects/{}/timeSeries", query.project);
        Url::parse_with_params(&url, parameters).map_err(setup_error)
    }

    pub(super) async fn series_page(
        &self,
        url: &Url,
        token: &str,
    ) -> Result<(ListTimeSeriesResponse, Option<ClockSkew>)> {
        let mut url = url.clone();
        if !token.is_empty() {
            url.query_pairs_mut().append_pair("pageToken", token);
        }
        let request = self.transport.http.get(url).headers(self.authorization().await?);
        let page = async {
            let mut response = request.timeout(TIMEOUT).send().await.map_err(transport_error)?;
            let clock_skew = ClockSkew::of(response.headers());
            let Some(body) = read_body(&mut response, MAX_REPLY).await.map_err(transport_error)?
            else {
                let fault = "the reply is over the limit of 16 MiB; shorten timeHorizon";
                return Err(SdkError::deser(ErrorKind::Limit.error(fault)));
            };
            Ok((parse(response.status(), response.headers(), body)?, clock_skew))
        };
        self.record_outcome(&LIST_SERIES, page.await)
    }
}

fn transport_error(error: reqwest::Error) -> SdkError {
    if error.is_timeout() { SdkError::timeout(error) } else { SdkError::io(error.without_url()) }
}

fn parse(
    status: StatusCode,
    headers: &HeaderMap,
    body: Vec<u8>,
) -> Result<ListTimeSeriesResponse, SdkError> {
    if status != StatusCode::OK {
        let code = status.as_u16();
        let headers = headers.clone();
        let body = body.into();
        return Err(match Status::try_from(&body) {
            Ok(status) => SdkError::service_with_http_metadata(status, Some(code), Some(headers)),
            Err(_) => SdkError::http(code, headers, body),
        });
    }
    #[expect(clippy::zero_sized_map_values, reason = "only a map reads a JSON object")]
    let fields: HashMap<String, IgnoredAny> =
        serde_json::from_slice(&body).map_err(SdkError::deser)?;
    let is_list = fields.is_empty() || FIELDS.iter().any(|field| fields.contains_key(*field));
    if !is_list || fields.contains_key("error") {
        return Err(SdkError::deser("the reply is not a list of series"));
    }
    serde_json::from_slice(&body).map_err(SdkError::deser)
}
