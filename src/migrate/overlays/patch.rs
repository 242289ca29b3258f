//! The fields that one patch, replacement or field spec addresses.

use std::{fmt::Display, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

use crate::{manifest::Located, migrate::authentications::FileId};

/// Stands for a value that only kustomize knows. Being a placeholder, it is not judged.
const UNKNOWN: &str = "${overlay}";

pub(super) struct Patch {
    /// The file of the kustomization.
    pub(super) file: FileId,
    pub(super) target: PatchTarget,
    pub(super) operations: Vec<PatchOperation>,
}

/// Empty text selects everything. Kustomize can select by more, which only narrows this.
#[derive(Clone, Default)]
pub(super) struct PatchTarget {
    pub(super) kind: String,
    pub(super) name: String,
}

pub(super) struct PatchOperation {
    /// Its file and line.
    pub(super) place: String,
    /// From the object's root.
    path: Vec<Step>,
    action: Action,
}

#[derive(Clone, PartialEq)]
enum Step {
    /// A field's name, or an item's index.
    Key(String),
    /// `*` or `[]`
    Every,
    /// `[field=value]`
    Where(String, String),
}

#[derive(PartialEq)]
enum Action {
    Replace(Value),
    /// In a list, this moves the later items.
    Add(Value),
    Remove,
    /// It reads the field, or writes what cannot be told from here.
    Unknown {
        creates: bool,
    },
}

/// What cannot be told about an object's overlays without building them, and so is assumed.
#[derive(Clone, Copy)]
pub(super) struct Doubts {
    /// Whether an overlay adds or removes triggers, so that a patch's index may mean any trigger.
    pub(super) any_index: bool,
    /// Whether a text that kustomize fills in is taken to be unlike the one that is there.
    pub(super) any_text: bool,
}

impl Patch {
    /// What it makes of `object`, except that whole triggers stay where they are.
    pub(super) fn applied(&self, object: &Value, doubts: Doubts) -> Value {
        let mut object = object.clone();
        let has_triggers = object["spec"]["triggers"].is_array();
        for operation in &self.operations {
            if !(has_triggers && operation.is_on_whole_triggers()) {
                operation.apply(&mut object, &operation.path, doubts);
            }
        }
        object
    }
}

impl PatchTarget {
    pub(super) fn of(selector: &Value) -> Option<Self> {
        let text = |field| selector[field].as_str().unwrap_or_default().to_owned();
        selector.is_object().then(|| Self { kind: text("kind"), name: text("name") })
    }
}

impl PatchOperation {
    /// For what cannot be read, and so may change anything.
    pub(super) fn unreadable(at: impl Display) -> Self {
        Self::on_field(at, "spec", false)
    }

    /// `path` is as a field spec, a replacement or a variable writes it: `spec/triggers/metadata`,
    /// `spec.triggers.[type=cron].metadata` or `spec.triggers[0].metadata`.
    pub(super) fn on_field(at: impl Display, path: &str, creates: bool) -> Self {
        Self { place: at.to_string(), path: steps(path), action: Action::Unknown { creates } }
    }

    /// From one item of a JSON patch.
    pub(super) fn of_json(item: Located<'_>) -> Vec<Self> {
        let path = item.field("path");
        let from = item.field("from");
        let value = &item.value["value"];
        let action = match item.field("op").as_str() {
            "replace" => Action::Replace(value.clone()),
            "add" => Action::Add(value.clone()),
            "remove" => Action::Remove,
            other => Action::Unknown { creates: other != "test" },
        };
        let own = Self { place: path.to_string(), path: steps(path.as_str()), action };
        let source = from.value.as_str().map(|path| Self::on_field(from, path, false));
        source.into_iter().chain([own]).collect()
    }

    /// From a strategic merge patch. It replaces a custom resource's lists whole, unless a
    /// schema says that it `merges_lists`.
    pub(super) fn of_merge(patch: Located<'_>, merges_lists: bool) -> Vec<Self> {
        let mut operations = Vec::new();
        let spec = steps("spec");
        if patch.value["$patch"] == "delete" {
            return vec![Self { place: patch.to_string(), path: spec, action: Action::Remove }];
        }
        let mut nodes =
            Vec::from_iter(patch.value.get("spec").map(|_| (spec, patch.field("spec"))));
        while let Some((path, node)) = nodes.pop() {
            let action = match node.value {
                Value::Object(fields) if !fields.contains_key("$patch") => {
                    let child = |key: &str| [&path[..], &[Step::Key(key.into())]].concat();
                    nodes.extend(node.fields().map(|(key, value)| (child(key), value)));
                    continue;
                }
                Value::Array(_) if merges_lists => Action::Unknown { creates: true },
                value if value.is_null() || value["$patch"] == "delete" => Action::Remove,
                value => Action::Replace(value.clone()),
            };
            operations.push(Self { place: node.to_string(), path, action });
        }
        operations
    }

    pub(super) fn is_in_spec(&self) -> bool {
        self.path.first().is_none_or(|first| first.is("spec"))
    }

    pub(super) fn is_known(&self) -> bool {
        !matches!(self.action, Action::Unknown { .. })
    }

    /// Whether it changes which trigger an index means.
    pub(super) fn moves_triggers(&self) -> bool {
        let shifts = matches!(self.action, Action::Add(_) | Action::Remove);
        matches!(self.in_triggers(), Some([index]) if shifts && !index.is("-"))
    }

    /// Whether it addresses anything in which the trigger at `index` and its replacement differ.
    pub(super) fn addresses(&self, index: usize, versions: [&Value; 2], doubts: Doubts) -> bool {
        let Some(path) = self.in_triggers() else { return false };
        let (selector, field) = split_list(path);
        let [before, after] = versions.map(|trigger| {
            let is_selected = selector.selects(index, trigger, doubts);
            is_selected.then(|| field.iter().fold(trigger, |value, step| step.enter(value)))
        });
        // What replaces a whole trigger, or all of them, does the same whatever was there.
        before != after && !(field.is_empty() && self.is_known())
    }

    /// What it does that an edit is at odds with, as the end of a sentence.
    pub(super) fn conflict(&self) -> &'static str {
        match self.path.len() {
            0 | 1 => "may change any field, since it is not in the input or cannot be followed",
            _ => "addresses a field that the edit changes",
        }
    }

    pub(super) fn is_on_trigger(&self, index: usize, trigger: &Value, doubts: Doubts) -> bool {
        self.in_triggers().is_some_and(|path| split_list(path).0.selects(index, trigger, doubts))
    }

    pub(super) fn is_on_whole_triggers(&self) -> bool {
        self.in_triggers().is_some_and(|path| split_list(path).1.is_empty())
    }

    fn apply(&self, value: &mut Value, path: &[Step], doubts: Doubts) {
        let creates = matches!(
            self.action,
            Action::Replace(_) | Action::Add(_) | Action::Unknown { creates: true }
        );
        match (path, value) {
            ([], value) => match &self.action {
                Action::Replace(new) | Action::Add(new) => *value = new.clone(),
                Action::Remove => *value = Value::Null,
                Action::Unknown { .. } if value.is_string() && !doubts.any_text => {}
                Action::Unknown { .. } => *value = UNKNOWN.into(),
            },
            (_, Value::Array(items)) => {
                let (selector, rest) = split_list(path);
                // An item that is added to a list stands beside the others.
                if rest.is_empty() && matches!(self.action, Action::Add(_)) {
                    items.push(Value::Null);
                    items.last_mut().into_iter().for_each(|new| self.apply(new, rest, doubts));
                    return;
                }
                for (index, item) in items.iter_mut().enumerate() {
                    if selector.selects(index, item, doubts) {
                        self.apply(item, rest, doubts);
                    }
                }
                if rest.is_empty() {
                    items.retain(|item| !item.is_null());
                }
            }
            ([Step::Key(key), rest @ ..], value) if creates && value.is_null() => {
                self.apply(&mut value[key], rest, doubts);
            }
            ([Step::Key(key)], Value::Object(fields)) if self.action == Action::Remove => {
                fields.shift_remove(key);
            }
            ([Step::Key(key), rest @ ..], Value::Object(fields))
                if creates || fields.contains_key(key) =>
            {
                self.apply(fields.entry(key).or_insert(Value::Null), rest, doubts);
            }
            _ => {}
        }
    }

    /// The path below `spec.triggers`, which is empty for that list and for what holds it.
    fn in_triggers(&self) -> Option<&[Step]> {
        let is_on_way = self.path.iter().zip(["spec", "triggers"]).all(|(step, key)| step.is(key));
        is_on_way.then(|| self.path.get(2..).unwrap_or_default())
    }
}

impl Step {
    fn is(&self, key: &str) -> bool {
        matches!(self, Self::Key(own) if own == key)
    }

    /// For anything but a field's name, `value` itself: the step may mean any part of it.
    fn enter<'a>(&self, value: &'a Value) -> &'a Value {
        if let Self::Key(key) = self { &value[key] } else { value }
    }

    fn selects(&self, index: usize, item: &Value, doubts: Doubts) -> bool {
        match self {
            Self::Key(key) => doubts.any_index || key.parse() == Ok(index),
            Self::Every => true,
            // A replacement's targets take the value as a regex that need not match the whole.
            Self::Where(field, pattern) => item[field].as_str().is_some_and(|text| {
                Regex::new(pattern).map_or(text == pattern, |pattern| pattern.is_match(text))
            }),
        }
    }
}

/// What selects a list's items, and the rest of the path. A field spec has no step for that.
fn split_list(path: &[Step]) -> (&Step, &[Step]) {
    match path {
        [Step::Key(key), ..] if key != "-" && key.parse::<usize>().is_err() => (&Step::Every, path),
        [selector, rest @ ..] => (selector, rest),
        [] => (&Step::Every, path),
    }
}

fn steps(path: &str) -> Vec<Step> {
    #[expect(clippy::unwrap_used, reason = "the pattern is a constant")]
    static STEP: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[[^\]]*\]|[^./\[\]]+").unwrap());
    let step = |text: &str| match text.split_once('=') {
        Some((field, value)) => Step::Where(field.into(), value.into()),
        None if ["", "*"].contains(&text) => Step::Every,
        None => Step::Key(text.into()),
    };
    STEP.find_iter(path).map(|found| step(found.as_str().trim_matches(['[', ']']))).collect()
}
