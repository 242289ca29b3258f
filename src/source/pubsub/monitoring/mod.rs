//! Sizes from Cloud Monitoring.

mod aggregate;
mod distribution;
mod planner;
mod query;

pub(crate) use self::{
    aggregate::{Aggregation, Series, measure},
    planner::BatchPlanner,
    query::{BatchReply, Query, timestamp},
};
