//! A trigger's metadata, sorted into known keys and the form that each is given in.

use std::collections::BTreeMap;

use super::keys::{self, Key};
use crate::{
    base::{
        error::{Error, ErrorKind, Result},
        text::{self, quote},
    },
    trigger::Source,
};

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

pub(crate) struct Metadata<'a> {
    pub(crate) source: Source,
    given: BTreeMap<(Key, Form), &'a str>,
    pub(crate) unknown: Vec<&'a str>,
    /// The first fault. The other keys are still sorted, because GetMetricSpec must answer.
    pub(crate) fault: Option<Error>,
}

impl<'a> Metadata<'a> {
    pub(crate) fn parse(raw: &'a BTreeMap<String, String>) -> Result<Self> {
        if raw.len() > MAX_KEYS {
            return Err(ErrorKind::Limit.error(format!(
                "the trigger has over {MAX_KEYS} keys; remove those that it does not use"
            )));
        }
        let entries = raw.iter().map(|(key, value)| (text::trim(key), text::trim(value)));
        let entries: Vec<_> = entries.filter(|(_, value)| !value.is_empty()).collect();
        let mut metadata = Self {
            source: source(&entries)?,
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

    fn add(&mut self, typed: &'a str, value: &'a str) -> Result<(), String> {
        if self.source == Source::PubSub && typed.eq_ignore_ascii_case("credentialsFromEnvFile") {
            return Err("credentialsFromEnvFile is not supported; \
                        use credentialsFromFile, with the file under the scaler's --secrets-dir"
                .into());
        }
        let (stem, form) = Form::split(typed);
        let mut known = keys::COMMON_KEYS.iter().chain(keys::of(self.source));
        let Some(&key) = known.find(|key| key.is_named(stem)) else {
            if !keys::is_ignored(stem) {
                self.unknown.push(typed);
            }
            return Ok(());
        };
        if form == Form::Env && !typed.ends_with(form.suffix()) {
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

fn source(entries: &[(&str, &str)]) -> Result<Source> {
    let advice = "set source to azure-servicebus or gcp-pubsub, as a literal";
    let Some((_, name)) = entries.iter().find(|(key, _)| keys::SOURCE.is_named(key)) else {
        let error = ErrorKind::Invalid.error(format!("source is missing; {advice}"));
        let typed = entries.iter().map(|(key, _)| *key);
        return Err(near_miss(keys::SOURCE, typed).into_iter().fold(error, Error::hint));
    };
    Source::named(name).ok_or_else(|| {
        ErrorKind::Invalid.error(format!("source {} is unknown; {advice}", quote(name)))
    })
}

/// A sentence about the unknown key that was most likely meant as `key`.
pub(super) fn near_miss<'a>(key: Key, unknown: impl Iterator<Item = &'a str>) -> Option<String> {
    let wanted = key.name.to_ascii_lowercase();
    let candidates = unknown.filter(|typed| typed.len() <= 64).filter_map(|typed| {
        let lower = typed.to_ascii_lowercase();
        let (stem, form) = Form::split(&lower);
        let distance = strsim::osa_distance(stem, &wanted);
        let related = stem.len() >= 5 && (wanted.starts_with(stem) || stem.starts_with(&wanted));
        (distance <= 2 || related).then_some((distance, typed, form))
    });
    let (_, typed, form) = candidates.min()?;
    Some(format!("The key {} is unknown: was {key}{} meant?", quote(typed), form.suffix()))
}
