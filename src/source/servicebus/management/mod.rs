//! Message counts from the management API.
//!
//! <https://learn.microsoft.com/rest/api/servicebus/get-queue>

mod atom;
mod client;
mod errors;
mod planner;
mod scan;

pub(crate) use self::{
    client::{ManagementClient, ManagementReply, ManagementRequest},
    planner::{Entities, ListPlanner, Selector},
};
