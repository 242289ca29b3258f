//! One file's edit: its triggers, what the API server added, and what cannot be edited.

use std::{
    hash::{BuildHasher, RandomState},
    ops::Range,
};

use serde_json::Value;

use super::{
    authentications::FileId,
    conversion::Direction,
    convert::Converter,
    guards::guard,
    overlays::Overlays,
    summary::{Summary, SummaryItem},
};
use crate::{
    base::{ErrorKind, Result},
    manifest::{self, Editor, LineIndex, Mentions, Place, yaml, yaml::Parsed},
};

/// Applying a copy that has these fails once the object has changed, or spoils the next apply.
const SET_BY_SERVER: [&str; 5] =
    ["resourceVersion", "uid", "generation", "creationTimestamp", "managedFields"];
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const SHARED: &str = "it shares an anchor with other text, or is written in a way that cannot be edited; change it by hand, to what check -f prints";

pub(super) struct Rewriter<'a> {
    converter: &'a Converter<'a>,
    overlays: &'a Overlays,
    /// Finds triggers that should move, also where they cannot be edited.
    mentions: Mentions,
    pub(super) summary: Summary,
}

pub(super) struct Rewritten {
    pub(super) text: String,
    pub(super) has_moved_triggers: bool,
}

/// One file while it is edited.
struct FileDraft<'a> {
    id: FileId,
    name: &'a str,
    lines: LineIndex,
    editor: Editor<'a>,
    /// Where the objects are whose triggers were dealt with, in order.
    handled: Vec<Range<usize>>,
    has_moved_triggers: bool,
}

impl<'a> Rewriter<'a> {
    pub(super) fn new(converter: &'a Converter<'a>, overlays: &'a Overlays) -> Result<Self> {
        let is_back = converter.route.direction == Direction::Back;
        let key = if is_back { "source" } else { "type" };
        let mentions = Mentions::new(&[key], converter.route.from.filter(|_| !is_back))?;
        Ok(Self { converter, overlays, mentions, summary: Summary::default() })
    }

    /// The edited text is parsed again, and must give exactly the intended objects.
    pub(super) fn rewrite(
        &mut self,
        id: FileId,
        name: &str,
        text: &str,
        parsed: Parsed,
    ) -> Result<Rewritten> {
        let Parsed { mut documents, outline, is_json } = parsed;
        let mut draft = FileDraft {
            id,
            name,
            lines: LineIndex::of(text),
            editor: Editor::new(text, &outline, is_json),
            handled: Vec::new(),
            has_moved_triggers: false,
        };
        for (document, place) in documents.iter_mut().zip(draft.editor.documents()) {
            self.visit(&mut draft, document, place);
        }
        self.notice(name, text, &draft.handled);
        let has_moved_triggers = draft.has_moved_triggers;
        let edited = draft.editor.finish();

        // A digest stands in for the objects, so that only one copy of them is in memory.
        let hasher = RandomState::new();
        let intended = hasher.hash_one(&documents);
        drop((documents, outline));
        let is_intended = |edited: &String| {
            edited == text
                || yaml::read_back(edited).is_ok_and(|read| hasher.hash_one(&read) == intended)
        };
        let text = edited.filter(is_intended).ok_or_else(|| {
            ErrorKind::Invalid.error(format!(
                "{name}: an edit of its text would change more than is meant; change it by hand, to what check -f prints"
            ))
        })?;
        Ok(Rewritten { text, has_moved_triggers })
    }

    /// Names the triggers outside `handled`, and says whether there are any.
    pub(super) fn notice(&mut self, name: &str, text: &str, handled: &[Range<usize>]) -> bool {
        let lines = self.mentions.lines(text, handled);
        self.summary.unhandled.extend(lines.iter().map(|line| format!(
            "{name}:{line}: not handled: this trigger is not in a ScaledObject or ScaledJob of keda.sh that can be read; change it by hand"
        )));
        !lines.is_empty()
    }

    fn visit<'t>(&mut self, draft: &mut FileDraft<'t>, object: &mut Value, place: Place<'t>) {
        if manifest::is_list(object) {
            let items = draft.editor.field(place, "items");
            for (index, item) in object["items"].as_array_mut().into_iter().flatten().enumerate() {
                self.visit(draft, item, draft.editor.item(items, index));
            }
            return;
        }
        if !manifest::triggers(object).is_empty() {
            draft.handled.push(place.span());
            self.move_triggers(draft, object, place);
        }
        if manifest::is_from_cluster(object) {
            let cleaned = as_authored(object.clone());
            if draft.editor.change(place, object, &cleaned) {
                *object = cleaned;
            }
        }
    }

    fn move_triggers<'t>(
        &mut self,
        draft: &mut FileDraft<'t>,
        object: &mut Value,
        place: Place<'t>,
    ) {
        let conversions = self.overlays.judge(object, draft.id, |object, file| {
            let mut conversions = self.converter.convert(object, Some(file));
            guard(&mut conversions, object, false, self.converter.route.force);
            conversions
        });
        let scalable = manifest::scalable(object);
        let list = draft.editor.field(draft.editor.field(place, "spec"), "triggers");
        for mut conversion in conversions {
            let index = conversion.index;
            let place = draft.editor.item(list, index);
            let written = &mut object["spec"]["triggers"][index];
            if let Ok(replacement) = &mut conversion.outcome {
                if draft.editor.change(place, written, &replacement.trigger) {
                    *written = replacement.trigger.take();
                } else {
                    conversion.outcome = Err(ErrorKind::Invalid.error(SHARED));
                }
            }
            draft.has_moved_triggers |= conversion.outcome.is_ok();
            let (line, _) = draft.lines.locate(draft.editor.field(place, "type").span().start);
            let mut item = SummaryItem::new(&scalable, conversion);
            item.place = Some(format!("{}:{line}", draft.name));
            self.summary.items.push(item);
        }
    }
}

/// Without what the API server and kubectl added.
fn as_authored(mut object: Value) -> Value {
    object.as_object_mut().map(|fields| fields.shift_remove("status"));
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|key, _| !SET_BY_SERVER.contains(&key.as_str()));
        if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut)
            && annotations.shift_remove(LAST_APPLIED).is_some()
            && annotations.is_empty()
        {
            metadata.shift_remove("annotations");
        }
    }
    object
}
