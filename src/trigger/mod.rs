//! What a trigger says, and what may be said about it. Nothing here does I/O or knows a source.

mod context;
mod identity;
pub(crate) mod keys;
mod metadata;
pub(crate) mod parse;
mod policy;
mod preview;
mod request;
mod schema;
mod settings;
mod template;
mod value;

pub(crate) use self::{
    context::ErrorContext,
    identity::{Account, IdentityChoice, Owner},
    keys::{Key, Role},
    metadata::{Form, Metadata, is_from_env},
    policy::{Policy, is_under},
    preview::Preview,
    request::{Request, is_name, namespace_flag},
    schema::{Schema, Schemas},
    settings::Settings,
    template::{Piece, is_variable_name, pieces},
    value::{ResolvedText, Value},
};
