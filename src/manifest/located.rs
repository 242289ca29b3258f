//! Values of the input, with the file and the line that each is written on.

use std::ops::Range;

use serde_json::Value;

use super::{Editor, Place, document::is_list, yaml::Parsed};

/// Where each line of a text starts.
pub(crate) struct LineIndex(Vec<usize>);

impl LineIndex {
    pub(crate) fn of(text: &str) -> Self {
        Self([0].into_iter().chain(text.match_indices('\n').map(|(end, _)| end + 1)).collect())
    }

    /// The number of the line that has this offset, and where it starts.
    pub(crate) fn locate(&self, offset: usize) -> (usize, usize) {
        let line = self.0.partition_point(|start| *start <= offset);
        (line, self.0[line - 1])
    }
}

/// A parsed text: a file, or YAML inside one of a file's strings.
pub(crate) struct ParsedText<'a> {
    name: &'a str,
    /// How many lines of the file come before the text.
    lines_above: usize,
    lines: LineIndex,
    documents: &'a [Value],
    editor: Editor<'a>,
}

impl<'a> ParsedText<'a> {
    pub(crate) fn new(name: &'a str, text: &'a str, parsed: &'a Parsed) -> Self {
        Self {
            name,
            lines_above: 0,
            lines: LineIndex::of(text),
            documents: &parsed.documents,
            editor: Editor::new(text, &parsed.outline, parsed.is_json),
        }
    }

    /// `parsed` is what the string `holder` holds.
    pub(crate) fn inside(holder: Located<'a>, parsed: &'a Parsed) -> Self {
        let text = Self::new(holder.text.name, holder.as_str(), parsed);
        Self { lines_above: holder.line() - 1, ..text }
    }

    pub(crate) fn documents(&self) -> impl Iterator<Item = Located<'_>> {
        let places = self.documents.iter().zip(self.editor.documents());
        places.map(|(value, place)| Located { value, place, text: self })
    }

    /// Every object in the documents, with the items of lists in place of the lists.
    pub(crate) fn objects(&self) -> Vec<Located<'_>> {
        self.documents().flat_map(Located::objects).collect()
    }
}

/// Displays as `FILE:LINE`.
#[derive(Clone, Copy)]
pub(crate) struct Located<'a> {
    pub(crate) value: &'a Value,
    place: Place<'a>,
    text: &'a ParsedText<'a>,
}

impl<'a> Located<'a> {
    /// Null if there is no such field.
    pub(crate) fn field(self, key: &str) -> Self {
        Self { value: &self.value[key], place: self.text.editor.field(self.place, key), ..self }
    }

    pub(crate) fn fields(self) -> impl Iterator<Item = (&'a str, Self)> {
        let keys = self.value.as_object().into_iter().flat_map(|fields| fields.keys());
        keys.map(move |key| (key.as_str(), self.field(key)))
    }

    pub(crate) fn items(self) -> impl Iterator<Item = Self> {
        let items = self.value.as_array().into_iter().flatten().enumerate();
        items.map(move |(index, value)| Self {
            value,
            place: self.text.editor.item(self.place, index),
            ..self
        })
    }

    /// Empty for anything but a string.
    pub(crate) fn as_str(self) -> &'a str {
        self.value.as_str().unwrap_or_default()
    }

    fn objects(self) -> Vec<Self> {
        if !is_list(self.value) {
            return vec![self];
        }
        self.field("items").items().flat_map(Self::objects).collect()
    }

    /// Where it is in its text.
    pub(crate) fn span(self) -> Range<usize> {
        self.place.span()
    }

    pub(crate) fn line(self) -> usize {
        self.text.lines_above + self.text.lines.locate(self.place.span().start).0
    }
}

impl std::fmt::Display for Located<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.text.name, self.line())
    }
}
