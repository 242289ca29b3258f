//! Azure Service Bus: message counts from the management API.
//!
//! <https://learn.microsoft.com/rest/api/servicebus/get-queue>

mod atom;
mod client;
mod cloud;
mod connection;
mod credential;
mod entity;
mod entra;
mod errors;
mod sas;

pub(crate) use self::{
    atom::is_gone,
    client::{Reply, Request, ServiceBus},
    cloud::{Cloud, Endpoint},
    connection::Connection,
    credential::Credential,
    entity::{Count, Counts, Name, Page, Parent},
    entra::Identity,
};
