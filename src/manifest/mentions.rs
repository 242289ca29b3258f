//! What a command cannot work on: triggers outside any object that it reads, and files that do not parse.

use std::ops::Range;

use regex::Regex;

use super::{LineIndex, files::ManifestFile};
use crate::{
    base::{ErrorKind, Result},
    source::SCHEMAS,
    trigger::keys,
};

/// Finds a trigger by its text, wherever it is, as in Helm values, a patch or a template.
pub(crate) struct Mentions(Regex);

impl Mentions {
    /// A trigger has a source's name in one of `keys`, or else points at `address`.
    pub(crate) fn new(keys: &[&str], address: Option<&str>) -> Result<Self> {
        // As a key, or as the end of a JSON patch's path.
        let entry = |key: &str, values: &str| {
            format!(
                r#"(?-u:\b){key}(?:["']?,?\s*["']?value)?\\?["']?\s*:\s*\\?["']?(?:{values})(?:[^a-z0-9._-]|$)"#
            )
        };
        let names: Vec<_> = SCHEMAS.iter().map(|schema| regex::escape(schema.name)).collect();
        let by_name = keys.iter().map(|key| entry(key, &names.join("|")));
        let by_address = address.map(|it| entry(keys::SCALER_ADDRESS, &regex::escape(it)));
        let pattern = by_name.chain(by_address).collect::<Vec<_>>().join("|");
        Regex::new(&pattern).map(Self).map_err(|error| ErrorKind::Invalid.error(error.to_string()))
    }

    /// The line of each trigger that is outside comments and the `handled` spans, which must be sorted.
    pub(crate) fn lines(&self, text: &str, handled: &[Range<usize>]) -> Vec<usize> {
        let mut index = None;
        let mut lines = Vec::new();
        for at in self.0.find_iter(text).map(|found| found.start()) {
            let around = handled.get(handled.partition_point(|span| span.end <= at));
            if around.is_some_and(|span| span.contains(&at)) {
                continue;
            }
            let (line, start) = index.get_or_insert_with(|| LineIndex::of(text)).locate(at);
            if !text[start..at].trim_start().starts_with('#') {
                lines.push(line);
            }
        }
        lines
    }
}

/// The files of a folder that do not parse. A chart has many templates with no trigger, so those are
/// reported together in one line.
#[derive(Default)]
pub(crate) struct SkippedFiles {
    named: Vec<String>,
    /// Each with its name, and the reason for skipping it.
    templates: Vec<(String, String)>,
}

impl SkippedFiles {
    /// Does nothing for a file that parses.
    pub(crate) fn add(&mut self, file: &ManifestFile, has_trigger: bool) {
        let Err(error) = &file.parsed else { return };
        match file.is_template() && !has_trigger {
            true => self.templates.push((file.name.clone(), error.to_string())),
            false => self.named.push(error.to_string()),
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.named.len() + self.templates.len()
    }

    pub(crate) fn lines(&self) -> impl Iterator<Item = String> {
        let templates = match &self.templates[..] {
            [] => None,
            [(_, reason)] => Some(reason.clone()),
            all @ [(first, _), ..] => Some(format!(
                "{} templates that show no trigger are skipped, such as {first}",
                all.len()
            )),
        };
        self.named.iter().cloned().chain(templates)
    }
}
