//! Where each node of a YAML or JSON text is, from the parser's events.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use serde_saphyr::granit_parser::{self, Event, Parser, ScalarStyle, StructureStyle};

use crate::base::{ErrorKind, Result};

/// What aliases may add to the whole input. A node counts as [`NODE_SIZE`] and its text.
const MAX_EXPANSION: usize = 16 << 20;
const NODE_SIZE: usize = 16;
/// A node takes far more memory than its text. 16 MiB of ordinary manifests have about 1.5 million.
const MAX_FILE_NODES: usize = 2_000_000;
const MAX_INPUT_NODES: usize = 4 * MAX_FILE_NODES;

/// What the files so far have used of the limits on the whole input.
#[derive(Default)]
pub(crate) struct InputBudget {
    expansion: usize,
    nodes: usize,
}

#[derive(Default)]
pub(crate) struct Outline {
    /// The documents that are a mapping or a sequence.
    pub(super) documents: Vec<Node>,
    /// The offset of each node that an alias repeats.
    pub(super) shared: HashSet<usize>,
    nodes: usize,
}

pub(super) struct Node {
    /// Without its anchor, its tag, and any space or comment after it.
    pub(super) span: Range<usize>,
    pub(super) shape: Shape,
}

pub(super) enum Shape {
    Scalar(ScalarStyle),
    Alias,
    Sequence(Box<[Node]>),
    /// Keys and values by turns.
    Mapping(StructureStyle, Box<[Node]>),
}

/// A collection whose end has not come yet.
struct OpenCollection {
    start: usize,
    style: StructureStyle,
    anchor: usize,
    children: Vec<Node>,
    /// With its aliases expanded.
    size: usize,
}

impl Outline {
    /// Adds the documents in `text[part]`. Aliases are measured, and not expanded.
    pub(super) fn read(
        &mut self,
        text: &str,
        part: Range<usize>,
        budget: &mut InputBudget,
    ) -> Result<()> {
        let options = granit_parser::options! { emit_comments: false };
        let mut open: Vec<OpenCollection> = Vec::new();
        let mut anchors: HashMap<usize, (usize, usize)> = HashMap::new();
        for event in Parser::new_from_str_with_options(&text[part.clone()], options) {
            let (event, span) = event.map_err(|error| {
                ErrorKind::Invalid.error(format!("it is not YAML that can be read: {error}"))
            })?;
            let Range { start, end } = span.byte_range().unwrap_or_default();
            let start = part.start + start;
            let end = part.start + end;
            let (node, anchor, size) = match event {
                Event::SequenceStart(style, anchor, _) | Event::MappingStart(style, anchor, _) => {
                    let children = Vec::new();
                    open.push(OpenCollection { start, style, anchor, children, size: NODE_SIZE });
                    continue;
                }
                Event::SequenceEnd | Event::MappingEnd => {
                    let Some(closed) = open.pop() else { continue };
                    let anchor = closed.anchor;
                    let size = closed.size;
                    (closed.close(end, event == Event::MappingEnd), anchor, size)
                }
                Event::Scalar(value, style, anchor, _) => {
                    let written = text.get(start..end).unwrap_or_default().trim_end();
                    let is_absent = written.is_empty()
                        || (style == ScalarStyle::Plain && value == "~" && written != "~");
                    // The parser puts a value that is left out wherever the next token is.
                    let previous = open.last().and_then(|parent| parent.children.last());
                    let span = match previous.filter(|_| is_absent) {
                        Some(previous) => previous.span.end..previous.span.end,
                        None => start..start + written.len(),
                    };
                    (Node { span, shape: Shape::Scalar(style) }, anchor, NODE_SIZE + value.len())
                }
                Event::Alias(anchor) => {
                    let target = anchors.get(&anchor);
                    self.shared.extend(target.map(|(start, _)| *start));
                    let size = target.map_or(NODE_SIZE, |(_, size)| *size);
                    budget.expand(size)?;
                    (Node { span: start..end, shape: Shape::Alias }, 0, size)
                }
                _ => continue,
            };
            self.nodes += 1;
            self.require_within_limit()?;
            if anchor != 0 {
                anchors.insert(anchor, (node.span.start, size));
            }
            match open.last_mut() {
                Some(parent) => {
                    parent.size += size;
                    parent.children.push(node);
                }
                None if matches!(node.shape, Shape::Scalar(_)) => {}
                None => self.documents.push(node),
            }
        }
        Ok(())
    }

    pub(super) fn require_within_limit(&self) -> Result<()> {
        if self.nodes > MAX_FILE_NODES {
            return Err(ErrorKind::Invalid
                .error("it is over the limit of 2 million keys and values; split it"));
        }
        Ok(())
    }
}

impl OpenCollection {
    fn close(self, end: usize, is_mapping: bool) -> Node {
        let end = match (self.style, self.children.last()) {
            (StructureStyle::Block, Some(last)) => last.span.end,
            _ => end,
        };
        let children = self.children.into();
        let shape = match is_mapping {
            true => Shape::Mapping(self.style, children),
            false => Shape::Sequence(children),
        };
        Node { span: self.start..end, shape }
    }
}

impl InputBudget {
    pub(super) fn add_nodes(&mut self, file: &Outline) -> Result<()> {
        self.nodes += file.nodes;
        if self.nodes > MAX_INPUT_NODES {
            return Err(ErrorKind::Limit.error(
                "it takes the input over the limit of 8 million keys and values; give fewer files",
            ));
        }
        Ok(())
    }

    fn expand(&mut self, size: usize) -> Result<()> {
        self.expansion += size;
        if self.expansion > MAX_EXPANSION {
            return Err(ErrorKind::Limit.error(
                "the input's aliases make it too large, by over 16 MiB; use fewer, or give fewer files",
            ));
        }
        Ok(())
    }
}
