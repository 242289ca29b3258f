//! Simulated clouds: HTTP servers on loopback that follow recorded replies and the vendors'
//! documentation. They check credentials, page, refuse what they do not know, and fail on request.

mod atom;
mod entra;
mod google;
mod google_tokens;
mod monitoring;
mod server;
mod servicebus;
mod servicebus_auth;

pub use self::{
    atom::Entity,
    entra::Entra,
    google::{Google, Role},
    monitoring::Series,
    server::{Fault, Wire},
    servicebus::ServiceBus,
    servicebus_auth::Rule,
};
