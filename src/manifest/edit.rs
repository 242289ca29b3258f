//! Changes values in a YAML or JSON text, and keeps every other byte.

use std::ops::Range;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{ScalarStyle, StructureStyle};

use super::{
    outline::{Node, Outline, Shape},
    render::Notation,
};

/// Where a value is written or, if it has no text of its own, the nearest node around it.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    node: &'a Node,
    /// `false` if the value is absent, or if an alias repeats it, so that an edit would change other values too.
    is_editable: bool,
}

impl Place<'_> {
    pub(crate) fn span(self) -> Range<usize> {
        self.node.span.clone()
    }
}

pub(crate) struct Editor<'a> {
    text: &'a str,
    outline: &'a Outline,
    is_json: bool,
    splices: Vec<(Range<usize>, String)>,
}

impl<'a> Editor<'a> {
    pub(crate) fn new(text: &'a str, outline: &'a Outline, is_json: bool) -> Self {
        Self { text, outline, is_json, splices: Vec::new() }
    }

    pub(crate) fn documents(&self) -> impl Iterator<Item = Place<'a>> + use<'a> {
        self.outline.documents.iter().map(|node| Place { node, is_editable: true })
    }

    pub(crate) fn field(&self, place: Place<'a>, key: &str) -> Place<'a> {
        let found = entries(place.node).iter().rfind(|[name, _]| self.key(name) == key);
        self.descend(place, found.map(|[_, value]| value))
    }

    pub(crate) fn item(&self, place: Place<'a>, index: usize) -> Place<'a> {
        match &place.node.shape {
            Shape::Sequence(items) => self.descend(place, items.get(index)),
            _ => self.descend(place, None),
        }
    }

    /// Records the edits that turn `before` into `after`: all of them, or none and `false`.
    pub(crate) fn change(&mut self, place: Place<'a>, before: &Value, after: &Value) -> bool {
        let recorded = self.splices.len();
        let is_done = self.diff(place, before, after).is_some();
        if !is_done {
            self.splices.truncate(recorded);
        }
        is_done
    }

    /// The edited text. `None` if two edits overlap.
    pub(crate) fn finish(mut self) -> Option<String> {
        self.splices.sort_by_key(|(range, _)| (range.start, range.end));
        let mut edited = String::with_capacity(self.text.len());
        let mut done = 0;
        for (range, replacement) in &self.splices {
            edited.extend([self.text.get(done..range.start)?, replacement]);
            done = range.end;
        }
        Some(edited + self.text.get(done..)?)
    }

    fn descend(&self, parent: Place<'a>, child: Option<&'a Node>) -> Place<'a> {
        let is_own = child.is_some_and(|child| !self.outline.shared.contains(&child.span.start));
        Place { node: child.unwrap_or(parent.node), is_editable: parent.is_editable && is_own }
    }

    fn key(&self, node: &Node) -> &'a str {
        self.text[node.span.clone()].trim_matches(['"', '\''])
    }

    fn diff(&mut self, place: Place<'a>, before: &Value, after: &Value) -> Option<()> {
        match (&place.node.shape, before, after) {
            _ if before == after => {}
            _ if !place.is_editable => return None,
            (Shape::Mapping(style, _), Value::Object(before), Value::Object(after)) => {
                self.diff_mapping(place, *style == StructureStyle::Flow, before, after)?;
            }
            (Shape::Scalar(style), _, Value::String(text)) => {
                let written = match style {
                    ScalarStyle::Plain if !self.is_json => Notation::Block.string(text),
                    ScalarStyle::Plain | ScalarStyle::DoubleQuoted => Notation::Json.string(text),
                    ScalarStyle::SingleQuoted => format!("'{}'", text.replace('\'', "''")),
                    _ => return None,
                };
                self.splices.push((place.span(), written));
            }
            _ => return None,
        }
        Some(())
    }

    fn diff_mapping(
        &mut self,
        place: Place<'a>,
        is_flow: bool,
        before: &Map<String, Value>,
        after: &Map<String, Value>,
    ) -> Option<()> {
        let entries = entries(place.node);
        let first = entries.first().map(|[key, _]| key);
        let notation = match first.map(|key| &key.shape) {
            _ if !is_flow => Notation::Block,
            Some(Shape::Scalar(ScalarStyle::DoubleQuoted)) => Notation::Json,
            _ if self.is_json => Notation::Json,
            _ => Notation::Flow,
        };
        let mut gone: Vec<&str> =
            before.keys().filter(|key| !after.contains_key(*key)).map(String::as_str).collect();
        // A key that came from a merge key (`<<`) is written elsewhere, and cannot be removed here.
        if !gone.iter().all(|name| entries.iter().any(|[key, _]| self.key(key) == *name)) {
            return None;
        }
        let mut added = Vec::new();
        for (key, value) in after.iter().filter(|(key, _)| !before.contains_key(*key)) {
            // A key that only gains or loses a suffix keeps its place and its comments.
            let is_alike = |old: &&str| old.starts_with(key) || key.starts_with(old);
            match gone.iter().position(is_alike).map(|index| gone.remove(index)) {
                Some(old) => self.rename(place, notation, (old, &before[old]), (key, value))?,
                None => added.push(key),
            }
        }
        let Some(kept) = entries.iter().position(|[key, _]| !gone.contains(&self.key(key))) else {
            self.splices.push((place.span(), notation.inline(&after.clone().into())));
            return Some(());
        };
        self.remove(entries, &gone, kept, is_flow);
        for (key, value) in after {
            match before.get(key) {
                Some(old) => self.diff(self.field(place, key), old, value)?,
                None if !added.contains(&key) => {}
                None if is_flow => self.add_inline(first?, &notation.entry(key, value)),
                None => self.add_lines(entries, &notation.entry(key, value))?,
            }
        }
        Some(())
    }

    fn rename(
        &mut self,
        mapping: Place<'a>,
        notation: Notation,
        (old_key, old): (&str, &Value),
        (new_key, new): (&str, &Value),
    ) -> Option<()> {
        let [key, _] = entries(mapping.node).iter().rfind(|[key, _]| self.key(key) == old_key)?;
        self.diff(self.descend(mapping, Some(key)), &old_key.into(), &new_key.into())?;
        let value = self.field(mapping, old_key);
        // If the old value is quoted only where YAML requires it, write the new one that way too.
        // Otherwise keep its style of quotes.
        if value.is_editable && self.text[value.span()] == notation.inline(old) {
            self.splices.push((value.span(), notation.inline(new)));
            return Some(());
        }
        self.diff(value, old, new)
    }

    /// `kept` is the index of the first entry that stays.
    fn remove(&mut self, entries: &[[Node; 2]], gone: &[&str], kept: usize, is_flow: bool) {
        let mut from = 0;
        // When the first keys go, the first one that stays takes their place on the line, which may
        // start with a list's dash.
        if kept > 0 && (is_flow || self.indent(&entries[0][0]).is_none()) {
            let leading = entries[0][0].span.start..entries[kept][0].span.start;
            self.splices.push((leading, String::new()));
            from = kept;
        }
        for (index, [key, value]) in entries.iter().enumerate().skip(from) {
            if !gone.contains(&self.key(key)) {
                continue;
            }
            self.splices.push(if is_flow {
                (entries[index - 1][1].span.end..value.span.end, String::new())
            } else {
                let lines = self.line_start(key.span.start)..self.next_line(value.span.end);
                (lines.clone(), self.comments(lines, [key, value]))
            });
        }
    }

    /// The comments among an entry's lines, each on a line of its own.
    fn comments(&self, lines: Range<usize>, [key, value]: [&Node; 2]) -> String {
        let mut gaps = Vec::new();
        let mut from = lines.start;
        let mut nodes = vec![value, key];
        while let Some(node) = nodes.pop() {
            match &node.shape {
                Shape::Mapping(_, children) | Shape::Sequence(children) => {
                    nodes.extend(children.iter().rev());
                }
                _ => {
                    gaps.push(from..node.span.start);
                    from = node.span.end;
                }
            }
        }
        let gaps = gaps
            .into_iter()
            .chain(std::iter::once(from..lines.end))
            .filter_map(|gap| self.text.get(gap));
        let comments = gaps
            .flat_map(|gap| gap.split_inclusive('\n'))
            .filter_map(|line| Some(&line[line.find('#')?..]));
        comments.flat_map(|comment| [self.indent(key).unwrap_or_default(), comment]).collect()
    }

    /// Adds an entry to a flow mapping, before its first one. If that starts a line, so does the new one.
    fn add_inline(&mut self, first: &Node, entry: &str) {
        let at = first.span.start;
        let space = &self.text[self.text[..at].trim_end().len()..at];
        let space = match space.rsplit_once('\n') {
            Some((above, indent)) if above.ends_with('\r') => format!("\r\n{indent}"),
            Some((_, indent)) => format!("\n{indent}"),
            None => " ".into(),
        };
        self.splices.push((at..at, format!("{entry},{space}")));
    }

    /// Adds an entry to a block mapping, above the first entry that starts a line and its comments.
    fn add_lines(&mut self, entries: &[[Node; 2]], entry: &str) -> Option<()> {
        let (key, indent) = entries.iter().find_map(|[key, _]| Some((key, self.indent(key)?)))?;
        let mut at = self.line_start(key.span.start);
        for line in self.text[..at].split_inclusive('\n').rev() {
            if !line.trim().is_empty() && !line.trim().starts_with('#') {
                break;
            }
            at -= line.len();
        }
        let end = if self.text[..at].ends_with("\r\n") { "\r\n" } else { "\n" };
        let lines = entry.lines().flat_map(|line| [indent, line, end]);
        self.splices.push((at..at, lines.collect()));
        Some(())
    }

    /// `None` if the node is not the first thing on its line.
    fn indent(&self, node: &Node) -> Option<&'a str> {
        let before = &self.text[self.line_start(node.span.start)..node.span.start];
        before.trim().is_empty().then_some(before)
    }

    fn line_start(&self, offset: usize) -> usize {
        self.text[..offset].rfind('\n').map_or(0, |end| end + 1)
    }

    fn next_line(&self, offset: usize) -> usize {
        self.text[offset..].find('\n').map_or(self.text.len(), |end| offset + end + 1)
    }
}

fn entries(node: &Node) -> &[[Node; 2]] {
    match &node.shape {
        Shape::Mapping(_, children) => children.as_chunks().0,
        _ => &[],
    }
}
