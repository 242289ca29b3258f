//! One call's whole story, for `check`.

use tokio::time::Instant;

use super::{Answer, CALL_TIMEOUT, Engine};
use crate::{
    base::error::Result,
    cluster::{Match, Refetch},
    resolve::{Caller, Trust},
    trigger::Settings,
};

pub(crate) struct Diagnosis {
    pub(crate) settings: Result<Settings>,
    pub(crate) outcome: Result<Answer>,
    /// What is amiss behind an answer.
    pub(crate) warnings: Vec<String>,
}

impl Engine {
    pub(crate) async fn diagnose(&self, matched: &Match) -> Diagnosis {
        let request = matched.request();
        let caller = Caller { request: &request, trust: Trust::Matched(matched.clone()) };
        let mut warnings = Vec::new();
        let outcome = async {
            let state = self.registry.admit(&caller)?;
            let answer = self
                .answer_for(&caller, &state, Refetch::now(), Instant::now() + CALL_TIMEOUT)
                .await?;
            if let Some(resolved) = state.resolved() {
                warnings = resolved.source.warnings().await;
            }
            Ok(answer)
        };
        let outcome = outcome.await;
        Diagnosis {
            settings: self.resolver.resolve(&caller, Refetch::Never).await,
            outcome,
            warnings,
        }
    }
}
