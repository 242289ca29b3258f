//! What the user asks for, and what becomes of one trigger.

use std::fmt;

use serde_json::Value;

use crate::{
    base::{ErrorKind, Result},
    trigger::Policy,
};

#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    pub(crate) direction: Direction<'a>,
    /// The address whose triggers are taken. On the way back, `None` is every address.
    pub(crate) from: Option<&'a str>,
    pub(crate) force: &'a [Force],
    /// What the scaler's flags allow.
    pub(crate) policy: &'a Policy,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction<'a> {
    /// To the scaler at this address.
    To(&'a str),
    Back,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Force {
    /// A ScaledJob that is not gradual; its Jobs are deleted
    Jobs,
    /// An object that Flux, Argo CD, Helm or a controller owns
    Owned,
    /// A trigger whose value would change
    Values,
    /// A trigger whose credential then crosses the network
    Plaintext,
}

pub(crate) struct Conversion {
    pub(crate) index: usize,
    pub(crate) source: &'static str,
    /// An error is the reason why the trigger is left as it is.
    pub(crate) outcome: Result<Replacement>,
}

pub(crate) struct Replacement {
    pub(crate) trigger: Value,
    pub(crate) notes: Vec<Note>,
}

impl Conversion {
    /// A copy of `object` with every replacement in its place.
    pub(crate) fn applied(conversions: &[Self], object: &Value) -> Value {
        let mut object = object.clone();
        for Self { index, outcome, .. } in conversions {
            if let Ok(replacement) = outcome {
                object["spec"]["triggers"][index] = replacement.trigger.clone();
            }
        }
        object
    }
}

impl Replacement {
    /// Fails unless this edit also suits a variant of the trigger, as under an overlay or with another
    /// authentication. `again` is the variant's own replacement, and `expected` is what this edit gives
    /// for the variant. `place` and `cause` say where the variant comes from. Its own notes are added.
    pub(super) fn require_same(
        &mut self,
        again: Result<Self>,
        expected: &Value,
        place: &str,
        cause: &str,
    ) -> Result<()> {
        let again = again.map_err(|error| error.context(cause))?;
        if again.trigger != *expected {
            return Err(ErrorKind::Invalid
                .error(format!("{cause}, which then needs another edit; change both by hand")));
        }
        for note in again.notes {
            if !self.notes.contains(&note) {
                self.notes.push(match note {
                    Note::Warning(text) => Note::Warning(format!("with {place}: {text}")),
                    Note::Remark(text) => Note::Remark(format!("with {place}: {text}")),
                });
            }
        }
        Ok(())
    }
}

/// What a user should know before applying a replacement.
#[derive(Clone, PartialEq)]
pub(crate) enum Note {
    /// About something that can do harm.
    Warning(String),
    Remark(String),
}

impl Note {
    pub(crate) fn is_warning(&self) -> bool {
        matches!(self, Self::Warning(_))
    }

    /// The warnings that apply.
    pub(super) fn warnings<'a>(
        candidates: impl IntoIterator<Item = (bool, &'a str)>,
    ) -> impl Iterator<Item = Self> {
        let applying = candidates.into_iter().filter(|(applies, _)| *applies);
        applying.map(|(_, text)| Self::Warning(text.into()))
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Warning(text) => write!(f, "WARNING: {text}"),
            Self::Remark(text) => f.write_str(text),
        }
    }
}

impl serde::Serialize for Note {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
