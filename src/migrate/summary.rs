//! What `migrate` tells the user, with what can do harm first.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    comparison::Comparison,
    conversion::{Conversion, Note},
    guards::JOBS_ARE_DELETED,
};
use crate::{
    base::{Row, Table, Terminal, Tone, output::number},
    keda::Scalable,
    manifest::{self, SkippedFiles},
};

/// One trigger that was moved or left. These fields are also its JSON.
#[derive(Serialize)]
pub(super) struct SummaryItem {
    pub(super) trigger: String,
    /// Its namespace and name, for a table.
    #[serde(skip)]
    cells: [String; 2],
    /// Its file and line.
    #[serde(skip)]
    pub(super) place: Option<String>,
    source: &'static str,
    notes: Vec<Note>,
    /// Why it stays as it is.
    left: Option<String>,
    /// On a cluster, its value in KEDA and in the scaler.
    pub(super) values: Option<Comparison>,
    /// On a cluster, the keys that change.
    pub(super) change: Option<String>,
}

#[derive(Default)]
pub(super) struct Summary {
    pub(super) items: Vec<SummaryItem>,
    /// Triggers that were only noticed.
    pub(super) unhandled: Vec<String>,
    pub(super) skipped: SkippedFiles,
}

impl SummaryItem {
    pub(super) fn new(object: &Scalable, conversion: Conversion) -> Self {
        let left = conversion.outcome.as_ref().err().map(ToString::to_string);
        let notes = conversion.outcome.map(|replacement| replacement.notes).unwrap_or_default();
        Self {
            trigger: manifest::describe(object, conversion.index),
            cells: manifest::cells(object, conversion.index),
            place: None,
            source: conversion.source,
            notes,
            left,
            values: None,
            change: None,
        }
    }

    /// Indented lines that are about this trigger alone.
    fn facts(&self) -> impl Iterator<Item = String> {
        let values = self.values.iter().map(|values| format!("  values: {values}"));
        values.chain(self.change.iter().map(|change| format!("  change: {change}")))
    }

    /// `remarks` are the notes that are given nowhere else.
    fn row(&self, state: String, remarks: Vec<String>) -> Row {
        let values = self.values.as_ref().map(Comparison::sides).unwrap_or_default();
        let values = values.map(|value| value.map(number).unwrap_or_default());
        let place = self.place.clone().unwrap_or_default();
        let left = self.left.iter().map(|reason| match &self.place {
            Some(place) => format!("{place}: {reason}"),
            None => reason.clone(),
        });
        let caveat = self.values.as_ref().and_then(Comparison::caveat);
        Row {
            cells: self.cells.iter().cloned().chain([state]).chain(values).chain([place]).collect(),
            messages: left.collect(),
            notes: caveat.into_iter().chain(self.change.clone()).chain(remarks).collect(),
            detail: String::new(),
        }
    }

    fn heading(&self) -> String {
        match &self.place {
            Some(place) => format!("{place}: {}", self.trigger),
            None => self.trigger.clone(),
        }
    }
}

impl Summary {
    /// `verdict` says what became of a trigger that is not left, such as `migrated`.
    pub(super) fn text(&self, verdict: &str, terminal: Terminal) -> String {
        let mut lines = Vec::new();
        let warnings = self.warnings();
        for (warning, items) in &warnings {
            lines.push(format!("{} {warning}:", terminal.paint(Tone::Warning, "WARNING:")));
            lines.extend(items.iter().map(|item| format!("  {}", item.heading())));
        }
        let (left, moved): (Vec<_>, Vec<_>) =
            self.items.iter().partition(|item| item.left.is_some());
        let common = CommonNotes::of(moved.iter().map(|item| (item.source, &*item.notes)));
        let remarks = |item: &SummaryItem| -> Vec<String> {
            let own = common.without(item.source, &item.notes).filter(|note| !note.is_warning());
            own.map(ToString::to_string).collect()
        };
        let unread = self.unhandled.iter().cloned().chain(self.skipped.lines());
        let paint = |tone, word| terminal.paint(tone, word);

        let mut table = String::new();
        if terminal.has_width() && self.items.len() > Table::FEW {
            lines.extend(unread);
            let rows = left.iter().map(|item| item.row(paint(Tone::Bad, "left"), Vec::new()));
            let rest = moved.iter().map(|item| item.row(paint(Tone::Good, verdict), remarks(item)));
            let headings = &["NAMESPACE", "NAME", "STATE", "KEDA", "SCALER", "FILE"];
            let rows = rows.chain(rest).collect();
            table =
                Table { headings, shortened: "FILE", optional: &[], rows }.render(terminal) + "\n";
        } else {
            for item in &left {
                let state = paint(Tone::Bad, "left as it is");
                let reason = item.left.as_deref();
                lines.push(format!("{}: {state}: {}", item.heading(), reason.unwrap_or_default()));
                lines.extend(item.facts());
            }
            lines.extend(unread);
            for item in &moved {
                lines.push(format!("{}: {}", item.heading(), paint(Tone::Good, verdict)));
                lines.extend(item.facts());
                lines.extend(remarks(item).iter().map(|note| format!("  {note}")));
            }
        }

        let mut counts =
            vec![format!("Triggers {verdict}: {}. Left as they are: {}.", moved.len(), left.len())];
        let others = [
            ("Not handled", self.unhandled.len()),
            ("Files skipped", self.skipped.count()),
            ("Warnings at the top", warnings.len()),
        ];
        let others = others.into_iter().filter(|(_, count)| *count > 0);
        counts.extend(others.map(|(label, count)| format!("{label}: {count}.")));
        let closing = common.lines().chain([counts.join(" ")]).map(|line| terminal.line(&line));
        lines.iter().map(|line| terminal.line(line)).chain([table]).chain(closing).collect()
    }

    /// Each warning, with the triggers that it is about. The one about deleted Jobs comes first.
    fn warnings(&self) -> Vec<(&str, Vec<&SummaryItem>)> {
        let mut grouped: BTreeMap<&str, Vec<&SummaryItem>> = BTreeMap::new();
        for item in &self.items {
            for note in &item.notes {
                if let Note::Warning(warning) = note {
                    grouped.entry(warning).or_default().push(item);
                }
            }
        }
        let mut warnings: Vec<_> = grouped.into_iter().collect();
        warnings.sort_by_key(|(warning, _)| *warning != JOBS_ARE_DELETED);
        warnings
    }
}

/// The remarks that hold for each of a source's triggers, where it has several.
pub(crate) struct CommonNotes<'a>(BTreeMap<&'static str, Vec<&'a Note>>);

impl<'a> CommonNotes<'a> {
    pub(crate) fn of(triggers: impl Iterator<Item = (&'static str, &'a [Note])>) -> Self {
        let mut sources: BTreeMap<_, (usize, Vec<&Note>)> = BTreeMap::new();
        for (source, notes) in triggers {
            let remarks = || (0, notes.iter().filter(|note| !note.is_warning()).collect());
            let (count, common) = sources.entry(source).or_insert_with(remarks);
            *count += 1;
            common.retain(|note| notes.contains(note));
        }
        sources.retain(|_, (count, common)| *count > 1 && !common.is_empty());
        Self(sources.into_iter().map(|(source, (_, common))| (source, common)).collect())
    }

    /// Those of a trigger's notes that are not common.
    pub(crate) fn without<'n>(
        &self,
        source: &str,
        notes: &'n [Note],
    ) -> impl Iterator<Item = &'n Note> {
        let common = self.0.get(source);
        notes.iter().filter(move |note| common.is_none_or(|common| !common.contains(note)))
    }

    pub(crate) fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().flat_map(|(source, notes)| {
            let notes = notes.iter().map(|note| format!("  {note}"));
            std::iter::once(format!("For every {source} trigger:")).chain(notes)
        })
    }
}
