//! Credentials, tokens and projects in Google Cloud.

mod credential;
mod federation;
mod key;
mod options;
mod project;
mod tokens;

use std::sync::Arc;

pub(crate) use self::{
    credential::GoogleCredential, key::ServiceAccountKey, options::GoogleOptions,
    project::check_project, tokens::GoogleTokens,
};
use crate::base::{cached::Cached, environment::Environment};

/// What all credentials share.
pub(crate) struct Google {
    options: GoogleOptions,
    http: reqwest::Client,
    environment: Environment,
    own_project: Cached<Arc<str>>,
}

impl Google {
    pub(crate) fn new(
        options: GoogleOptions,
        http: reqwest::Client,
        environment: Environment,
    ) -> Self {
        Self { options, http, environment, own_project: Cached::default() }
    }
}
