//! Stands in for every address that a program must not reach, and for its proxy.

use super::{
    Wire,
    server::{Server, reply},
};

/// Logs each request and refuses it.
pub struct DeadEnd {
    pub wire: Wire,
    server: Server,
}

impl DeadEnd {
    pub async fn start() -> Self {
        let wire = Wire::default();
        let refuse = |_: &_| reply(403, "text/plain", "Tests reach only their own servers.".into());
        Self { server: Server::start(&wire, false, refuse).await, wire }
    }

    /// `HOST:PORT`, for plain HTTP.
    pub fn address(&self) -> String {
        self.server.address.to_string()
    }
}
