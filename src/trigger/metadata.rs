//! A trigger's metadata, sorted into known keys and the form that each is given in.

use std::collections::BTreeMap;

use super::{Key, Piece, Schema, Schemas, Target, keys, pieces};
use crate::base::{Error, ErrorKind, Result, quote, text};

const MAX_KEYS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Form {
    Literal,
    Secret,
    File,
    Env,
}

impl Form {
    pub(crate) fn suffix(self) -> &'static str {
        match self {
            Self::Literal => "",
            Self::Secret => "FromSecret",
            Self::File => "FromFile",
            Self::Env => "FromEnv",
        }
    }

    /// Splits a key as typed into its stem and its form.
    pub(crate) fn split(typed: &str) -> (&str, Self) {
        let split = [Self::Secret, Self::File, Self::Env].into_iter().find_map(|form| {
            let (stem, suffix) =
                typed.split_at_checked(typed.len().checked_sub(form.suffix().len())?)?;
            suffix.eq_ignore_ascii_case(form.suffix()).then_some((stem, form))
        });
        split.unwrap_or((typed, Self::Literal))
    }
}

/// Whether KEDA resolves this key from a variable. It does so only for the exact suffix `FromEnv`.
pub(crate) fn is_from_env(key: &str) -> bool {
    key.ends_with(Form::Env.suffix())
}

pub(crate) struct Metadata<'a> {
    pub(crate) schema: &'static Schema,
    given: BTreeMap<(Key, Form), &'a str>,
    pub(crate) unknown: Vec<&'a str>,
    /// The first fault in the metadata. The other keys are still parsed, because GetMetricSpec must
    /// answer even then. If it fails, KEDA applies no fallback:
    /// <https://github.com/kedacore/keda/issues/8056>
    pub(crate) fault: Option<Error>,
}

impl<'a> Metadata<'a> {
    pub(crate) fn parse(raw: &'a BTreeMap<String, String>, schemas: Schemas) -> Result<Self> {
        if raw.len() > MAX_KEYS {
            return Err(ErrorKind::Limit.error(format!(
                "the trigger has over {MAX_KEYS} keys; remove those that it does not use"
            )));
        }
        let entries = raw.iter().map(|(key, value)| (text::trim(key), text::trim(value)));
        let entries: Vec<_> = entries.filter(|(_, value)| !value.is_empty()).collect();
        let mut metadata = Self {
            schema: schema(&entries, schemas)?,
            given: BTreeMap::new(),
            unknown: Vec::new(),
            fault: None,
        };
        for (typed, value) in entries {
            if let Err(fault) = metadata.add(typed, value) {
                metadata.fault.get_or_insert(ErrorKind::Invalid.error(fault));
            }
        }
        Ok(metadata)
    }

    pub(crate) fn get(&self, key: Key, form: Form) -> Option<&'a str> {
        self.given.get(&(key, form)).copied()
    }

    /// The target's keys, and its text if the request has one.
    pub(crate) fn target(&self) -> (&'static Target, Option<&'a str>) {
        let given = |key| self.get(key, Form::Literal).or(self.get(key, Form::Env));
        let target = self.schema.target(|key| given(key).is_some());
        (target, given(target.key))
    }

    /// A key's literal text, unless it holds a variable.
    pub(crate) fn literal(&self, key: Key) -> Option<String> {
        pieces(self.get(key, Form::Literal)?).iter().map(Piece::text).collect()
    }

    fn add(&mut self, typed: &'a str, value: &'a str) -> Result<(), String> {
        if let Some((name, advice)) =
            self.schema.unsupported.iter().find(|(name, _)| name.eq_ignore_ascii_case(typed))
        {
            return Err(format!("{name} is not supported; {advice}"));
        }
        let (stem, form) = Form::split(typed);
        let Some(key) = self.schema.key(stem) else {
            if !keys::is_ignored(stem) {
                self.unknown.push(typed);
            }
            return Ok(());
        };
        if form == Form::Env && !is_from_env(typed) {
            return Err(format!("KEDA does not resolve {}; spell it {key}FromEnv", quote(typed)));
        }
        if key == keys::SOURCE && form != Form::Literal {
            return Err(format!("source must be literal; remove {}", quote(typed)));
        }
        match self.given.insert((key, form), value) {
            Some(earlier) if earlier != value => Err(format!(
                "{key}{} is given twice, in two spellings, with different values; keep one",
                form.suffix()
            )),
            _ => Ok(()),
        }
    }
}

fn schema(entries: &[(&str, &str)], schemas: Schemas) -> Result<&'static Schema> {
    let advice = || format!("set source to {}, as a literal", Schema::names(schemas));
    let Some((_, name)) = entries.iter().find(|(key, _)| keys::SOURCE.is_named(key)) else {
        let error = ErrorKind::Invalid.error(format!("source is missing; {}", advice()));
        let typed = entries.iter().map(|(key, _)| *key);
        return Err(near_miss(keys::SOURCE, typed).into_iter().fold(error, Error::hint));
    };
    schemas.iter().copied().find(|schema| schema.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
        ErrorKind::Invalid.error(format!("source {} is unknown; {}", quote(name), advice()))
    })
}

/// A sentence about the unknown key that was most likely meant as `key`.
pub(super) fn near_miss<'a>(key: Key, unknown: impl Iterator<Item = &'a str>) -> Option<String> {
    let typed = most_like(key, unknown)?;
    let suffix = Form::split(typed).1.suffix();
    Some(format!("The key {} is unknown: was {key}{suffix} meant?", quote(typed)))
}

/// The name that was most likely meant as `key`, if any is close.
pub(super) fn most_like<'a>(key: Key, unknown: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let wanted = key.name.to_ascii_lowercase();
    let candidates = unknown.filter(|typed| typed.len() <= 64).filter_map(|typed| {
        let lower = typed.to_ascii_lowercase();
        let stem = Form::split(&lower).0;
        let distance = strsim::osa_distance(stem, &wanted);
        let related = stem.len() >= 5 && (wanted.starts_with(stem) || stem.starts_with(&wanted));
        (distance <= 2 || related).then_some((distance, typed))
    });
    candidates.min().map(|(_, typed)| typed)
}
