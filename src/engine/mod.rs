//! The engine behind every method: request → settings → source → answer.

mod calls;
mod change;
mod edits;
mod events;
mod formula;
mod gauges;
mod health;
mod history;
mod hpa;
mod jobs;
mod metrics;
mod name;
mod plaintext;
mod registry;
mod state;
mod status;
mod stream;

pub(crate) use self::{
    calls::{Diagnosis, Engine, EngineOptions},
    change::ChangeStatus,
    events::EventWriter,
    gauges::TriggerGauges,
    health::HealthState,
    hpa::HpaMonitor,
    name::ObjectName,
    registry::MAX_TRIGGERS,
    status::{StatusFilter, StatusPage, TriggerStatus},
    stream::ActivationStream,
};
