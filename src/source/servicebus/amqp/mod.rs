//! Sessions, age and counts by peeking, from an entity's `$management` node.
//!
//! <https://learn.microsoft.com/azure/service-bus-messaging/service-bus-amqp-request-response>
//!
//! The modules, from the wire up: a `link` pair carries requests and replies. A `connection` has
//! one pair for tokens, and a `node` has one for its entity. `scan` and `sessions` page through a
//! node, `reader` turns their results into a value, and `planner` connects that to the poller.

mod budget;
mod connection;
mod encoding;
mod errors;
mod link;
mod message;
mod node;
mod planner;
mod reader;
mod request;
mod scan;
#[cfg(test)]
pub(super) mod scripted;
mod sessions;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use self::{
    budget::PeekBudget,
    connection::{AmqpClient, Dialer},
    node::AmqpNode,
};
pub(super) use self::{
    planner::{AmqpPlanner, PARTITIONED},
    reader::{NO_SESSIONS, Peeked},
};
use super::{Credential, Name, Parent, PeekQuery, ServiceBusOptions};
use crate::{
    base::{Fingerprint, Metrics, Outcomes, Pool, Redial},
    cloud::azure::Endpoint,
    poller::{GroupKey, Handle, Poller},
};

/// The readings of all namespaces.
pub(super) struct AmqpPoller {
    poller: Poller<AmqpPlanner>,
    /// Each credential has its own connection. Tokens belong to a connection, so on a shared one a
    /// weak key would get a strong one's rights.
    clients: Pool<(Arc<str>, Fingerprint), AmqpClient>,
    budgets: Pool<Arc<str>, PeekBudget>,
    redials: Pool<Arc<str>, Redial>,
    dialer: Arc<Dialer>,
    rate: f64,
    requests: Outcomes,
}

impl AmqpPoller {
    pub(super) fn new(
        options: &ServiceBusOptions,
        poller: Poller<AmqpPlanner>,
        requests: Outcomes,
        metrics: &mut Metrics,
    ) -> Self {
        let dialer = Arc::new(Dialer::new(options.amqp_port, metrics));
        Self {
            poller,
            clients: Pool::default(),
            budgets: Pool::default(),
            redials: Pool::default(),
            dialer,
            rate: options.servicebus_rate,
            requests,
        }
    }

    /// Opens a handle on one query of one entity. This makes no request.
    pub(super) fn open(
        &self,
        endpoint: &Endpoint,
        credential: &Credential,
        parent: &Parent,
        name: &Name,
        query: PeekQuery,
    ) -> Arc<Handle<AmqpPlanner>> {
        let url = Arc::<str>::from(endpoint.url().as_str());
        let fingerprint = credential.fingerprint();
        let scope = (parent.clone(), name.clone());
        let key = GroupKey { endpoint: url.clone(), credential: fingerprint, scope };
        let group = self.poller.group(key, |_| {
            let client = self.clients.share((url.clone(), fingerprint), || {
                let redial = self.redials.share(url.clone(), Redial::default);
                AmqpClient::new(self.dialer.clone(), endpoint.clone(), credential.clone(), redial)
            });
            let node = AmqpNode::new(client, parent.clone(), name, self.requests.clone());
            let budget = self.budgets.share(url, || PeekBudget::new(self.rate));
            AmqpPlanner::new(parent.fingerprint(name), Box::new(node), budget)
        });
        Handle::open(group, query, Peeked::measure)
    }
}
