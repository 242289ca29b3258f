//! YAML as kubectl reads it.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::base::{Error, ErrorKind, Result};

const MAX_INPUT: usize = 16 << 20;
/// What aliases may add to the input, in parser events.
const MAX_REPLAYED: usize = 200_000;

/// The documents in the files, less the empty ones. `-` is standard input.
pub(crate) fn read(paths: &[PathBuf]) -> Result<Vec<Value>> {
    let (mut documents, mut left) = (Vec::new(), MAX_INPUT);
    for path in paths {
        let name = if path == Path::new("-") {
            "standard input".into()
        } else {
            path.display().to_string()
        };
        let bytes = load(path, left)
            .map_err(|error| ErrorKind::Invalid.error(format!("{name} cannot be read: {error}")))?;
        left = left.checked_sub(bytes.len()).ok_or_else(|| {
            ErrorKind::Limit.error("the input is over the limit of 16 MiB; split it")
        })?;
        documents.extend(parse(&bytes).map_err(|error| error.context(&name))?);
    }
    Ok(documents)
}

fn load(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn parse(bytes: &[u8]) -> Result<Vec<Value>> {
    let text = std::str::from_utf8(bytes)
        .map_err(|_| ErrorKind::Invalid.error("it is not UTF-8 text; save it as that"))?;
    let options = serde_saphyr::options! {
        // The size of the input already bounds these.
        budget: serde_saphyr::budget! {
            max_documents: MAX_INPUT,
            max_events: MAX_INPUT,
            max_nodes: MAX_INPUT,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_REPLAYED },
        // Charts often repeat a label, and kubectl takes the last.
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        // As in `defaultMode: 0644`.
        legacy_octal_numbers: true,
        // A snippet could show a Secret.
        with_snippet: false,
    };
    let mut documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| explain(&error, text))?;
    documents.retain(|document| !document.is_null());
    match documents.iter().position(|document| !document.is_object()) {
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

/// The line's number. Block text, such as an alert's message, may hold another program's templates.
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

pub(crate) fn write(documents: &[Value]) -> Result<String> {
    let written = documents.iter().map(serde_saphyr::to_string).collect::<Result<Vec<_>, _>>();
    written
        .map(|documents| documents.join("---\n"))
        .map_err(|error| ErrorKind::Invalid.error(format!("YAML cannot be written: {error}")))
}
