//! Manifests that `check` and `migrate` are given, kept as plain values so that nothing is lost.

mod document;
mod edit;
pub(crate) mod files;
mod located;
mod mentions;
mod objects;
mod outline;
mod render;
mod scope;
mod triggers;
pub(crate) mod yaml;

pub(crate) use self::{
    document::{is_from_cluster, is_keda, is_list, is_partial, objects, text_at, without_nulls},
    edit::{Editor, Place},
    located::{LineIndex, Located, ParsedText},
    mentions::{Mentions, SkippedFiles},
    objects::InputObjects,
    outline::InputBudget,
    scope::{InScope, ScopeOptions},
    triggers::{
        cells, describe, is_own, metadata, name, named_source, reference, scalable, triggers, twins,
    },
};
