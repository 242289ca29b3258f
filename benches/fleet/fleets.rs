//! Fleets of Service Bus triggers, and the simulated namespaces that they read.

use std::time::Duration;

use crate::{
    keda::State,
    support::{
        Clouds, Trigger,
        sim::{Rule, ServiceBus},
    },
};

/// What each trigger has of its own.
#[derive(Clone, Copy)]
pub(crate) enum Each {
    Queue,
    /// A queue, and a key for that queue alone.
    Key,
    /// A topic with one subscription.
    Topic,
    /// A queue, and a regex that matches no other.
    Regex,
}

#[derive(Clone, Copy)]
pub(crate) struct Fleet {
    pub(crate) size: usize,
    pub(crate) each: Each,
    pub(crate) namespaces: usize,
    pub(crate) half_busy: bool,
    /// So many more triggers, of another team, have a wrong key.
    pub(crate) broken: usize,
    /// Replies take 0.3 s, one in twenty is an HTTP 500, and no old reading may cover for it.
    pub(crate) flaky: bool,
}

pub(crate) struct Member {
    pub(crate) trigger: Trigger,
    pub(crate) state: State,
    namespace: usize,
    /// The queue or subscription.
    pub(crate) path: String,
}

/// A fleet whose entities exist.
pub(crate) struct Deployed {
    pub(crate) members: Vec<Member>,
    namespaces: Vec<ServiceBus>,
}

impl Fleet {
    /// Idle, in one healthy namespace.
    pub(crate) const fn of(size: usize, each: Each) -> Self {
        Self { size, each, namespaces: 1, half_busy: false, broken: 0, flaky: false }
    }

    /// `connection` writes the connection string of a rule.
    pub(crate) async fn deploy(
        self,
        clouds: &Clouds,
        connection: fn(&ServiceBus, &Rule) -> String,
    ) -> Deployed {
        let mut namespaces = Vec::new();
        for _ in 0..self.namespaces {
            let bus = ServiceBus::start(&clouds.entra).await;
            if self.flaky {
                bus.wire.delay("", Duration::from_millis(300));
                bus.wire.fail_share("", 0.05, 4, ServiceBus::error(500, "An internal error."));
            }
            namespaces.push(bus);
        }
        let members = (0..self.size + self.broken).map(|number| {
            let (namespace, name) = (number % self.namespaces, format!("queue-{number}"));
            let (bus, state) = (&namespaces[namespace], self.state(number));
            let (path, mut trigger) = self.each.entity(&name);
            bus.set(&path, if state == State::Busy { 50 } else { 0 });
            let rule = match (state, self.each) {
                (State::Broken, _) => Rule::new("revoked"),
                (_, Each::Key) => {
                    let rule = Rule::new(&name).on(&name);
                    bus.add_rule(rule.clone());
                    rule
                }
                _ => ServiceBus::root(),
            };
            trigger = trigger.with("connectionFromEnv", connection(bus, &rule));
            if self.flaky {
                trigger = trigger.with("maxStale", "0s");
            }
            Member { trigger, state, namespace, path }
        });
        Deployed { members: members.collect(), namespaces }
    }

    fn state(self, number: usize) -> State {
        if number >= self.size {
            State::Broken
        } else if self.half_busy && number % 2 == 1 {
            State::Busy
        } else {
            State::Idle
        }
    }
}

impl Each {
    /// The entity's path, and its trigger with no credential.
    fn entity(self, name: &str) -> (String, Trigger) {
        let trigger = Trigger::new("azure-servicebus").of("shop", name);
        match self {
            Self::Queue | Self::Key => (name.into(), trigger.with("queueName", name)),
            Self::Topic => (
                format!("{name}/Subscriptions/worker"),
                trigger.and(&[("topicName", name), ("subscriptionName", "worker")]),
            ),
            Self::Regex => (
                name.into(),
                trigger.with("queueName", format!("{name}(-retry)?")).with("useRegex", "true"),
            ),
        }
    }
}

impl Deployed {
    pub(crate) fn triggers(&self) -> Vec<(Trigger, State)> {
        self.members.iter().map(|member| (member.trigger.clone(), member.state)).collect()
    }

    pub(crate) fn bus(&self, member: &Member) -> &ServiceBus {
        &self.namespaces[member.namespace]
    }

    pub(crate) fn requests(&self) -> usize {
        self.namespaces.iter().map(|bus| bus.wire.count("")).sum()
    }
}
