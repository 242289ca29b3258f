//! One call's whole story, for `check`.

use tokio::time::Instant;

use super::{Answer, CALL_PATIENCE, Scaler};
use crate::{
    cluster::{Freshness, Match},
    error::Result,
    resolve::{Settings, Standing, Subject},
};

pub(crate) struct Probe {
    pub(crate) settings: Result<Settings>,
    pub(crate) outcome: Result<Answer>,
    /// What is amiss behind an answer.
    pub(crate) doubts: Vec<String>,
}

impl Scaler {
    pub(crate) async fn probe(&self, matched: &Match) -> Probe {
        let request = matched.request();
        let subject = Subject { request: &request, standing: Standing::Matched(matched.clone()) };
        let mut doubts = Vec::new();
        let outcome = async {
            let live = self.table.admit(&subject)?;
            let answer = self
                .answer_live(&subject, &live, Freshness::afresh(), Instant::now() + CALL_PATIENCE)
                .await?;
            if let Some(bound) = live.bound() {
                doubts = bound.doubts().await;
            }
            Ok(answer)
        };
        let outcome = outcome.await;
        Probe {
            settings: self.resolver.resolve(&subject, Freshness::Cached).await,
            outcome,
            doubts,
        }
    }
}
