//! YAML and JSON as kubectl reads them.

use std::{borrow::Cow, ops::Range};

use serde::de::IgnoredAny;
use serde_json::Value;

use super::outline::{InputBudget, Outline};
use crate::base::{Error, ErrorKind, Result};

pub(super) const MAX_FILE: usize = 16 << 20;

pub(crate) struct Parsed {
    /// Without the empty documents.
    pub(crate) documents: Vec<Value>,
    pub(crate) outline: Outline,
    pub(crate) is_json: bool,
}

/// The outline comes first, because it measures the text before any value is built.
pub(crate) fn parse(text: &str, budget: &mut InputBudget) -> Result<Parsed> {
    let text = &*hide_inner_boms(text);
    let mut outline = Outline::default();
    let json_parts = json_parts(text);
    let outlined = match &json_parts {
        Some(parts) => parts.iter().try_for_each(|part| outline.read(text, part.clone(), budget)),
        None => outline.read(text, 0..text.len(), budget),
    };
    outline.require_within_limit()?;
    if let Err(error) = &outlined
        && error.kind() == ErrorKind::Limit
    {
        return Err(error.clone());
    }
    budget.add_nodes(&outline)?;
    let json = json_parts.and_then(|parts| json_documents(text, parts));
    let is_json = json.is_some();
    // For bad syntax, this error says more than the outline's.
    let documents = json.map_or_else(|| yaml_documents(text), Ok)?;
    outlined.map(|()| Parsed { documents, outline, is_json })
}

/// The documents of an edited text, whose aliases have been measured.
pub(crate) fn read_back(text: &str) -> Result<Vec<Value>> {
    let text = hide_inner_boms(text);
    let json = json_parts(&text).and_then(|parts| json_documents(&text, parts));
    json.map_or_else(|| yaml_documents(&text), Ok)
}

/// One YAML document that reads back as `document`.
pub(crate) fn write(document: &Value) -> String {
    let is_faithful = |yaml: &String| {
        yaml_documents(yaml).is_ok_and(|read| read == std::slice::from_ref(document))
    };
    // JSON is YAML too. The marker keeps kubectl from taking the whole stream for JSON.
    let yaml = serde_saphyr::to_string(document).ok().filter(is_faithful);
    yaml.unwrap_or_else(|| format!("---\n{document:#}\n"))
}

/// Files that were joined have a byte order mark at the start of a line. It becomes as many spaces
/// at the end of the line before, so that every node keeps its offset and its line.
fn hide_inner_boms(text: &str) -> Cow<'_, str> {
    match text.contains("\n\u{feff}") {
        true => text.replace("\r\n\u{feff}", "   \r\n").replace("\n\u{feff}", "   \n").into(),
        false => text.into(),
    }
}

/// Where each document is. `None` unless the text is nothing but JSON objects or arrays, one after another.
fn json_parts(text: &str) -> Option<Vec<Range<usize>>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut parts = Vec::new();
    let mut end = 0;
    while let Some(document) = stream.next() {
        let start = text.len() - text[end..].trim_start().len();
        if document.is_err() || !text[start..].starts_with(['{', '[']) {
            return None;
        }
        end = stream.byte_offset();
        parts.push(start..end);
    }
    (!parts.is_empty()).then_some(parts)
}

fn json_documents(text: &str, parts: Vec<Range<usize>>) -> Option<Vec<Value>> {
    parts.into_iter().map(|part| serde_json::from_str(&text[part]).ok()).collect()
}

/// A list is accepted as a document too, because kustomize's JSON patches are lists.
fn is_collection(document: &Value) -> bool {
    document.is_object() || document.is_array()
}

fn yaml_documents(text: &str) -> Result<Vec<Value>> {
    let options = serde_saphyr::options! {
        // The size of the input and the limits on its nodes and aliases already bound these.
        budget: serde_saphyr::budget! {
            max_documents: MAX_FILE,
            max_events: MAX_FILE,
            max_nodes: MAX_FILE,
            max_aliases: MAX_FILE,
            max_anchors: MAX_FILE,
            max_merge_keys: MAX_FILE,
            enforce_alias_anchor_ratio: false,
        },
        // Charts often repeat a label, and kubectl takes the last.
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        // As in `defaultMode: 0644`.
        legacy_octal_numbers: true,
        // With comments on, a long run of them would pass one of the parser's limits.
        emit_comments: false,
        // A snippet could show a Secret.
        with_snippet: false,
    };
    let mut documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| explain(&error, text))?;
    documents.retain(|document| !document.is_null());
    match documents.iter().position(|document| !is_collection(document)) {
        Some(index) => {
            Err(ErrorKind::Invalid
                .error(format!("document {} is not a Kubernetes object", index + 1)))
        }
        None => Ok(documents),
    }
}

fn explain(error: &serde_saphyr::Error, text: &str) -> Error {
    let line = error.location().map_or(0, |location| location.line() as usize);
    // A template's action can upset the parser lines later.
    let template = first_template(text).filter(|found| *found <= line);
    ErrorKind::Invalid.error(match (template, error) {
        (Some(line), _) => format!(
            "line {line} is a template and not YAML; render it first, as with helm template"
        ),
        // Such as the commit 123e4567.
        (None, serde_saphyr::Error::NonFiniteFloat { .. }) => {
            format!("line {line} has a value that reads as an infinite number; put it in quotes")
        }
        (None, _) => format!(
            "it is not YAML that can be read: {}",
            error.render_with_formatter(&serde_saphyr::UserMessageFormatter)
        ),
    })
}

/// The number of the first line with a template's action. Block scalars are passed over, since
/// one may hold another program's template, as an alert's message does.
fn first_template(text: &str) -> Option<usize> {
    let mut block_key_at = None;
    let index = text.lines().position(|line| {
        let indent = line.len() - line.trim_start().len();
        if line.trim().is_empty() || block_key_at.is_some_and(|key| indent > key) {
            return false;
        }
        let opens_block = line.trim_end_matches([' ', '-', '+']).ends_with(['|', '>']);
        block_key_at = opens_block.then_some(indent);
        is_template(line)
    });
    Some(index? + 1)
}

/// Whether a line's key or value opens with `{{`, which no quoted text does.
fn is_template(line: &str) -> bool {
    let value = line.split_once(": ").map_or("", |(_, value)| value);
    [line, value].iter().any(|part| part.trim_start_matches([' ', '-']).starts_with("{{"))
}
