//! A simulated Service Bus namespace: the management API, and sending and receiving over REST.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use axum::response::Response;
use http::Method;
use parking_lot::Mutex;

use super::{
    Amqp, Entity, Entra, Fault, Rule, Stored, Wire, atom,
    server::{Call, Issued, Server, reply},
    servicebus_auth::{Claim, covers, verify},
};

const ROOT: &str = "RootManageSharedAccessKey";
const SUBSCRIPTIONS: &str = "/subscriptions";

/// By name in lower case, which is also the order of lists.
type Entities = BTreeMap<String, Entity>;

pub struct ServiceBus {
    pub wire: Wire,
    pub amqp: Amqp,
    namespace: Arc<Mutex<Namespace>>,
    /// As the emulator speaks.
    plain: Server,
    /// As Azure speaks.
    tls: Server,
}

pub(super) struct Namespace {
    queues: Entities,
    topics: BTreeMap<String, Entities>,
    /// How many entries a page has at most, by its `$skip`.
    short_pages: HashMap<usize, usize>,
    rules: HashMap<String, Rule>,
    /// Entra clients that may read, and under which entity.
    readers: Vec<(String, String)>,
    tokens: Arc<Mutex<Issued>>,
}

impl ServiceBus {
    pub async fn start(entra: &Entra) -> Self {
        let namespace = Arc::new(Mutex::new(Namespace {
            queues: Entities::new(),
            topics: BTreeMap::new(),
            short_pages: HashMap::new(),
            rules: HashMap::from([(ROOT.into(), Rule::new(ROOT))]),
            readers: Vec::new(),
            tokens: entra.tokens.clone(),
        }));
        let wire = Wire::default();
        let start = |tls| {
            let namespace = namespace.clone();
            Server::start(&wire, tls, move |call| namespace.lock().answer(call))
        };
        let (plain, tls) = (start(false).await, start(true).await);
        Self { wire, amqp: Amqp::start(namespace.clone()).await, namespace, plain, tls }
    }

    /// `HOST:PORT` for plain HTTP.
    pub fn address(&self) -> String {
        self.plain.address.to_string()
    }

    /// `HOST:PORT` for HTTPS, as a trigger's `namespace` takes it.
    pub fn tls_address(&self) -> String {
        self.tls.address.to_string()
    }

    pub fn root() -> Rule {
        Rule::new(ROOT)
    }

    pub fn connection(&self) -> String {
        self.connection_of(&Self::root())
    }

    /// A connection string for `rule`, whether or not the namespace has it.
    pub fn connection_of(&self, rule: &Rule) -> String {
        format!(
            "Endpoint=sb://{};SharedAccessKeyName={};SharedAccessKey={};UseDevelopmentEmulator=true",
            self.address(),
            rule.name,
            rule.key
        )
    }

    /// The same for HTTPS, which is all that KEDA's own trigger speaks.
    pub fn tls_connection_of(&self, rule: &Rule) -> String {
        let Rule { name, key, .. } = rule;
        format!(
            "Endpoint=sb://{}/;SharedAccessKeyName={name};SharedAccessKey={key}",
            self.tls_address()
        )
    }

    /// Adds or replaces a rule, and returns its connection string.
    pub fn add_rule(&self, rule: Rule) -> String {
        let connection = self.connection_of(&rule);
        self.namespace.lock().rules.insert(rule.name.clone(), rule);
        connection
    }

    /// Gives an Entra client a reading role on an entity, or with `""` on the namespace.
    pub fn grant(&self, client_id: &str, entity: &str) {
        self.namespace.lock().readers.push((client_id.into(), entity.to_lowercase()));
    }

    /// Changes, or first makes, a queue or `TOPIC/Subscriptions/NAME`.
    pub fn edit(&self, path: &str, change: impl FnOnce(&mut Entity)) {
        let mut namespace = self.namespace.lock();
        let (entities, name) = namespace.holder(&path.to_lowercase());
        change(entities.entry(name).or_default());
    }

    pub fn set(&self, path: &str, active: u64) {
        self.edit(path, |entity| entity.active = active);
    }

    pub fn store(&self, path: &str, messages: impl IntoIterator<Item = Stored>) {
        self.edit(path, |entity| entity.store(messages));
    }

    /// The connection string of a rule that may only receive.
    pub fn listen_key(&self) -> String {
        self.add_rule(Rule { manage: false, ..Rule::new("listen") })
    }

    pub fn remove(&self, path: &str) {
        let mut namespace = self.namespace.lock();
        let (entities, name) = namespace.holder(&path.to_lowercase());
        entities.remove(&name);
    }

    /// In every list, the page that starts at `skip` ends after `entries`, and has no next link.
    pub fn shorten_page(&self, skip: usize, entries: usize) {
        self.namespace.lock().short_pages.insert(skip, entries);
    }

    /// An error reply in Service Bus's form.
    pub fn error(status: u16, detail: &str) -> Fault {
        Fault::reply(status, atom::error(status, detail))
    }

    pub fn throttle(&self) {
        self.wire.fail(Self::error(
            429,
            "The request was terminated because the entity is being throttled. Error code: 50009.",
        ));
    }
}

impl Namespace {
    fn holder(&mut self, path: &str) -> (&mut Entities, String) {
        match path.split_once(&format!("{SUBSCRIPTIONS}/")) {
            Some((topic, name)) => (self.topics.entry(topic.into()).or_default(), name.into()),
            None => (&mut self.queues, path.into()),
        }
    }

    fn answer(&mut self, call: &Call) -> Response {
        let path = call.path.trim_start_matches('/').to_lowercase();
        let claim = if call.method == Method::GET { Claim::Manage } else { Claim::Any };
        if let Err((status, detail)) = self.authorize(call.header("authorization"), &path, claim) {
            return atom::error_reply(status, detail);
        }
        match (&call.method, path.strip_suffix("/messages"), path.strip_suffix("/messages/head")) {
            (&Method::POST, Some(entity), _) => {
                self.send(entity, &String::from_utf8_lossy(&call.body))
            }
            (&Method::DELETE, _, Some(entity)) => {
                let (entities, name) = self.holder(entity);
                let message =
                    entities.get_mut(&name).and_then(|entity| entity.messages.pop_front());
                reply(
                    if message.is_some() { 200 } else { 204 },
                    "text/plain",
                    message.unwrap_or_default(),
                )
            }
            (&Method::GET, ..)
                if ["2017-04", "2021-05", "2024-05"].contains(&call.parameter("api-version")) =>
            {
                self.describe(call, &path)
            }
            _ => atom::error_reply(400, "The simulator does not know this request."),
        }
    }

    pub(super) fn entity(&self, path: &str) -> Option<&Entity> {
        match path.split_once(&format!("{SUBSCRIPTIONS}/")) {
            Some((topic, name)) => self.topics.get(topic)?.get(name),
            None => self.queues.get(path),
        }
    }

    pub(super) fn authorize(
        &self,
        header: &str,
        path: &str,
        claim: Claim,
    ) -> Result<(), (u16, &'static str)> {
        match header.split_once(' ') {
            Some(("SharedAccessSignature", fields)) => verify(fields, &self.rules, path, claim),
            Some(("Bearer", token)) => {
                let client = self
                    .tokens
                    .lock()
                    .principal(token)
                    .ok_or((401, "MalformedToken: The token is not valid."))?;
                let allowed = self
                    .readers
                    .iter()
                    .any(|(reader, scope)| *reader == client && covers(scope, path));
                (allowed || claim == Claim::Any).then_some(()).ok_or((
                    401,
                    "Authorization failed for specified action: Manage,EntityRead,Send,Listen.",
                ))
            }
            _ => Err((401, "claim is empty or token is invalid.")),
        }
    }

    fn send(&mut self, entity: &str, message: &str) -> Response {
        let receivers: Vec<_> = match (self.queues.get_mut(entity), self.topics.get_mut(entity)) {
            (Some(queue), _) => vec![queue],
            (None, Some(topic)) => topic.values_mut().collect(),
            (None, None) => {
                return atom::error_reply(410, "The messaging entity could not be found.");
            }
        };
        for receiver in receivers {
            receiver.messages.push_back(message.into());
        }
        reply(201, "text/plain", String::new())
    }

    fn describe(&self, call: &Call, path: &str) -> Response {
        if path == "$resources/queues" {
            return self.list(call, "Queue", &self.queues);
        }
        if path == "$resources/topics" {
            let entry =
                |(name, topic): (&String, &Entities)| atom::topic_entry(name, topic.values());
            return self.page(call, "Topics", self.topics.iter(), entry);
        }
        if let Some((topic, rest)) = path.split_once(SUBSCRIPTIONS) {
            return match (self.topics.get(topic), rest.strip_prefix('/')) {
                (None, _) => atom::not_found_reply(),
                (Some(topic), None) => self.list(call, "Subscription", topic),
                (Some(subscriptions), Some(name)) => match subscriptions.get(name) {
                    Some(entity) => atom::entry_reply(atom::entry(name, "Subscription", entity)),
                    None => atom::error_reply(
                        404,
                        &format!("Entity 'simulated:Topic:{topic}|{name}' was not found."),
                    ),
                },
            };
        }
        match (self.queues.get(path), self.topics.get(path)) {
            (Some(queue), _) => atom::entry_reply(atom::entry(path, "Queue", queue)),
            (None, Some(topic)) => atom::entry_reply(atom::topic_entry(path, topic.values())),
            (None, None) => atom::not_found_reply(),
        }
    }

    fn list(&self, call: &Call, kind: &str, entities: &Entities) -> Response {
        let listed = entities.iter().filter(|(_, entity)| !entity.unlisted);
        self.page(call, &format!("{kind}s"), listed, |(name, entity)| {
            atom::entry(name, kind, entity)
        })
    }

    fn page<T>(
        &self,
        call: &Call,
        title: &str,
        items: impl Iterator<Item = T>,
        entry: impl Fn(T) -> String,
    ) -> Response {
        let number =
            |name, default| call.query.get(name).map_or(Ok(default), |text| text.parse::<usize>());
        let (Ok(skip), Ok(top)) = (number("$skip", 0), number("$top", 100)) else {
            return atom::error_reply(400, "Parameter 'skip' should be non-negative integer.");
        };
        let (mut items, short) = (items.skip(skip), self.short_pages.get(&skip).copied());
        let page: String = items.by_ref().take(top.min(short.unwrap_or(100))).map(entry).collect();
        atom::feed_reply(title, &page, short.is_none() && items.next().is_some())
    }
}
