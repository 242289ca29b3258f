//! Google Pub/Sub. Its own API has no backlog count, so sizes come from Cloud Monitoring; Pub/Sub
//! itself says what exists, and delivers to wake subscriptions.

mod admin;
mod aggregate;
mod client;
mod credential;
mod distribution;
mod errors;
mod federation;
mod key;
mod monitoring;
mod options;
mod pull;
mod resource;
mod tokens;

pub(crate) use self::{
    admin::{Existence, Subscription},
    aggregate::{Aggregation, Series, measure},
    client::{Client, PubSub},
    credential::Credential,
    key::ServiceAccountKey,
    monitoring::{BatchReply, Query},
    options::GoogleOptions,
    resource::{Kind, Metric, Resource, check_project},
};
