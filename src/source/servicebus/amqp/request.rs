//! The only requests that can be sent, and their replies. The node that takes them could also lock,
//! settle and delete messages, so that the scaler only observes rests on this file.

use fe2o3_amqp::types::{
    messaging::{AmqpValue, ApplicationProperties, Body, Message, Properties},
    primitives::{OrderedMap, SimpleValue, Timestamp, Value},
};
use secrecy::{ExposeSecret, SecretString};

use super::errors::AmqpFault;

/// The year 10000, which asks for the sessions that have messages or state.
const ALL_SESSIONS: i64 = 253_402_300_800_000;
/// What Microsoft's SDKs ask for.
const SESSION_PAGE: i32 = 100;

/// Its message is private, so no other file can make one with another operation.
pub(super) struct AmqpRequest(ApplicationProperties, Value);

/// What an entity's `$management` node is asked.
#[derive(Clone, Copy)]
pub(super) enum NodeOperation {
    Peek { from: i64, count: u32 },
    ListSessions { skip: u32 },
}

impl AmqpRequest {
    pub(super) fn of(operation: NodeOperation) -> Self {
        let int = |number: u32| Value::Int(number.cast_signed());
        let (name, fields) = match operation {
            NodeOperation::Peek { from, count } => (
                "com.microsoft:peek-message",
                // The last is undocumented, and may be ignored.
                [
                    ("from-sequence-number", Value::Long(from)),
                    ("message-count", int(count)),
                    ("omit-message-body", true.into()),
                ],
            ),
            NodeOperation::ListSessions { skip } => (
                "com.microsoft:get-message-sessions",
                [
                    ("last-updated-time", Timestamp::from(ALL_SESSIONS).into()),
                    ("skip", int(skip)),
                    ("top", SESSION_PAGE.into()),
                ],
            ),
        };
        let body: OrderedMap<_, _> =
            fields.into_iter().map(|(key, value)| (key.into(), value)).collect();
        Self(ApplicationProperties::builder().insert("operation", name).build(), Value::Map(body))
    }

    /// For the `$cbs` node.
    pub(super) fn put_token(audience: &str, kind: &str, token: &SecretString) -> Self {
        let properties = ApplicationProperties::builder()
            .insert("operation", "put-token")
            .insert("type", kind)
            .insert("name", audience);
        Self(properties.build(), token.expose_secret().into())
    }

    pub(super) fn into_message(self, id: &str, reply_to: &str) -> Message<AmqpValue<Value>> {
        let properties = Properties::builder().message_id(id.to_owned()).reply_to(reply_to).build();
        Message::builder()
            .properties(properties)
            .application_properties(self.0)
            .value(self.1)
            .build()
    }
}

/// It holds the workload's data, and so has no `Debug`.
pub(super) struct AmqpReply {
    pub(super) status: i64,
    condition: String,
    description: String,
    body: Value,
}

impl AmqpReply {
    /// `$cbs` spells its keys one way and `$management` the other.
    pub(super) fn of(message: Message<Body<Value>>) -> Self {
        let properties = message.application_properties.unwrap_or_default();
        let either = |keys: [&str; 2]| keys.into_iter().find_map(|key| properties.get(key));
        let text = |keys| match either(keys) {
            Some(SimpleValue::String(text)) => text.clone(),
            Some(SimpleValue::Symbol(symbol)) => symbol.0.clone(),
            _ => String::new(),
        };
        Self {
            status: match either(["statusCode", "status-code"]) {
                Some(SimpleValue::Int(status)) => (*status).into(),
                Some(SimpleValue::Uint(status)) => (*status).into(),
                Some(SimpleValue::Long(status)) => *status,
                _ => 0,
            },
            condition: text(["errorCondition", "error-condition"]),
            description: text(["statusDescription", "status-description"]),
            body: message.body.try_into_value().unwrap_or_default(),
        }
    }

    /// SDKs have seen a list with no sessions come as a 404. Any other 404 is a missing entity.
    pub(super) fn accepted(self, is_listing: bool) -> Result<Self, AmqpFault> {
        let is_none = ["com.microsoft:session-not-found", "com.microsoft:message-not-found"]
            .contains(&&*self.condition);
        match self.status {
            200 | 202 | 204 => Ok(self),
            404 if is_listing && is_none => Ok(Self { status: 204, ..self }),
            status => Err(AmqpFault::Refused {
                status: Some(status),
                condition: self.condition,
                description: self.description,
            }),
        }
    }

    pub(super) fn field(&self, name: &str) -> Option<&Value> {
        field(&self.body, name)
    }

    /// A field that is a list or an array.
    pub(super) fn items(&self, name: &str) -> Option<&[Value]> {
        match self.field(name)? {
            Value::List(items) => Some(items),
            Value::Array(items) => Some(items),
            _ => None,
        }
    }
}

pub(super) fn field<'a>(map: &'a Value, name: &str) -> Option<&'a Value> {
    let Value::Map(map) = map else { return None };
    map.get(&Value::from(name)).or_else(|| map.get(&Value::Symbol(name.into())))
}
