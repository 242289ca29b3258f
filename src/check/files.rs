//! The objects in the files that `check` is given, and where each trigger is written.

use std::{fmt, path::PathBuf, sync::Arc};

use serde::Serialize;
use serde_json::Value;

use crate::{
    base::Result,
    manifest::{self, Mentions, ParsedText, SkippedFiles, files},
    trigger::keys,
};

/// Displays as `FILE:LINE`.
#[derive(Clone, Serialize)]
pub(super) struct FileLine {
    file: Arc<str>,
    line: usize,
}

pub(super) struct InputObject {
    pub(super) value: Value,
    /// One for each of its triggers, if it is from a file.
    pub(super) positions: Vec<FileLine>,
}

#[derive(Default)]
pub(super) struct FileInput {
    pub(super) objects: Vec<InputObject>,
    /// Triggers that are in no ScaledObject or ScaledJob that can be read.
    pub(super) unread: Vec<FileLine>,
    pub(super) skipped: SkippedFiles,
    /// How many files have a trigger and do not parse, though they are no templates.
    pub(super) broken: usize,
}

impl FileInput {
    pub(super) fn read(paths: &[PathBuf]) -> Result<Self> {
        let mentions = Mentions::new(&["type", keys::SOURCE.name], None)?;
        let mut input = Self::default();
        for file in files::read(paths)? {
            let name: Arc<str> = file.name.as_str().into();
            let position = |line| FileLine { file: name.clone(), line };
            let mut positions = Vec::new();
            let mut handled = Vec::new();
            if let Ok(parsed) = &file.parsed {
                for object in ParsedText::new(&file.name, &file.text, parsed).objects() {
                    let count = manifest::triggers(object.value).len();
                    let triggers = object.field("spec").field("triggers").items().take(count);
                    positions.push(triggers.map(|it| position(it.field("type").line())).collect());
                    handled.extend((count > 0).then(|| object.span()));
                }
            }
            let unread = mentions.lines(&file.text, &handled);
            let has_unread = !unread.is_empty();
            input.unread.extend(unread.into_iter().map(position));
            input.skipped.add(&file, has_unread);
            input.broken += usize::from(has_unread && file.parsed.is_err() && !file.is_template());

            let mut documents = file.parsed.map(|parsed| parsed.documents).unwrap_or_default();
            let objects = manifest::objects(&mut documents).into_iter().zip(positions);
            input.objects.extend(
                objects.map(|(object, positions)| InputObject { value: object.take(), positions }),
            );
        }
        Ok(input)
    }

    /// What is not checked, and why.
    pub(super) fn notes(&self) -> impl Iterator<Item = String> {
        let unread = self.unread.iter().map(|position| format!(
            "{position}: not checked: this trigger is not in a ScaledObject or ScaledJob of keda.sh that can be read; check what helm template or kustomize build makes of it"
        ));
        // A file that does not parse is the true cause of its triggers' lines.
        let (first, last): (Vec<_>, Vec<_>) = self.skipped.lines().partition(|_| self.broken > 0);
        first.into_iter().chain(unread).chain(last)
    }
}

impl From<Value> for InputObject {
    fn from(value: Value) -> Self {
        Self { value, positions: Vec::new() }
    }
}

impl fmt::Display for FileLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}
