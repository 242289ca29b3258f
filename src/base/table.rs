//! A line for each trigger. In a pipe the line holds everything. In a terminal the columns fit its
//! width, and a message that is too long follows its line.

use std::collections::HashMap;

use console::{measure_text_width, truncate_str};
use tabled::{
    builder::Builder,
    settings::{Padding, Style},
};

use super::{Terminal, Tone};

const GAP: usize = 2;
/// The heading of the last column, which is made of each row's texts.
const MESSAGE: &str = "MESSAGE";
/// No column is shortened to fewer characters than this.
const NARROWEST: usize = 14;

pub(crate) struct Table<'a> {
    /// A column whose cells are all empty is left out.
    pub(crate) headings: &'a [&'a str],
    /// The heading of the column that is shortened first in a narrow terminal, by cutting off the
    /// start of its cells. If nothing else helps, `NAME` is shortened too.
    pub(crate) shortened: &'a str,
    /// The columns that are left out if shortening that one is not enough, the least needed first.
    pub(crate) optional: &'a [&'a str],
    pub(crate) rows: Vec<Row>,
}

#[derive(Default)]
pub(crate) struct Row {
    pub(crate) cells: Vec<String>,
    /// Texts that are always printed in full, with their row.
    pub(crate) messages: Vec<String>,
    /// Like `messages`, but a note that several rows have is printed once, below the table.
    pub(crate) notes: Vec<String>,
    /// Text that is cut off where the line has no more room.
    pub(crate) detail: String,
}

impl Table<'_> {
    /// Up to this many triggers are each described in full. More than that get a table.
    pub(crate) const FEW: usize = 3;

    /// Empty if there are no rows.
    pub(crate) fn render(mut self, terminal: Terminal) -> String {
        if self.rows.is_empty() {
            return String::new();
        }
        let footnotes = self.take_shared_notes();
        let has_messages = self.rows.iter().any(|row| !row.text().is_empty());
        let heading = Row {
            cells: self.headings.iter().map(|&heading| heading.into()).collect(),
            detail: if has_messages { MESSAGE.into() } else { String::new() },
            ..Row::default()
        };
        self.rows.insert(0, heading);
        self.drop_empty_columns();
        if let Some(width) = terminal.width {
            self.fit(width);
        }

        let cells = self.rows.iter_mut().map(|row| std::mem::take(&mut row.cells));
        let mut columns = cells.collect::<Builder>().build();
        let columns = columns.with(Style::empty()).with(Padding::new(0, GAP, 0, 0)).to_string();
        let mut text = String::new();
        for (index, (start, row)) in columns.lines().zip(&self.rows).enumerate() {
            let lines = row.lines(start, terminal);
            match index {
                0 => text.extend([&terminal.paint(Tone::Heading, lines.trim_end()), "\n"]),
                _ => text.push_str(&lines),
            }
        }
        if !footnotes.is_empty() {
            text.push('\n');
            text.extend(footnotes.iter().map(|footnote| terminal.line(footnote)));
        }
        text
    }

    /// Turns the notes that several rows have into footnotes, and returns those. Each row's detail
    /// then starts with the numbers of its footnotes. A footnote that applies to all rows has no
    /// number.
    fn take_shared_notes(&mut self) -> Vec<String> {
        let mut counts: HashMap<String, usize> = HashMap::new();
        for note in self.rows.iter().flat_map(|row| &row.notes) {
            *counts.entry(note.clone()).or_default() += 1;
        }
        let mut for_all = Vec::new();
        let mut numbered = Vec::new();
        let mut numbers = HashMap::new();
        let all = self.rows.len();
        for row in &mut self.rows {
            let mut marks = Vec::new();
            for note in std::mem::take(&mut row.notes) {
                match counts[&note] {
                    1 => row.messages.push(note),
                    count if count == all && for_all.contains(&note) => {}
                    count if count == all => for_all.push(note),
                    count => {
                        let number = numbers.entry(note).or_insert_with_key(|note| {
                            let number = numbered.len() + 1;
                            numbered.push(format!("[{number}] {count} triggers: {note}"));
                            number
                        });
                        marks.push(*number);
                    }
                }
            }
            if !marks.is_empty() {
                marks.sort_unstable();
                let marks: Vec<_> = marks.iter().map(usize::to_string).collect();
                row.detail = format!("[{}] {}", marks.join(","), row.detail).trim_end().into();
            }
        }
        let for_all = for_all.iter().map(|note| format!("All {all} triggers: {note}"));
        numbered.into_iter().chain(for_all).collect()
    }

    fn drop_empty_columns(&mut self) {
        for column in (0..self.headings.len()).rev() {
            if self.rows[1..].iter().all(|row| row.cells[column].is_empty()) {
                self.remove(column);
            }
        }
    }

    fn fit(&mut self, width: usize) {
        let details = self.rows.iter().map(|row| measure_text_width(&row.detail));
        let wanted = details.max().unwrap_or(0).min(width / 3);
        // Leave room for at least the heading of the message column.
        let room = width.saturating_sub(wanted.min(MESSAGE.len()));
        for heading in self.optional {
            let slack = self.column(self.shortened).map_or(0, |it| self.width_of(it));
            let narrowest = self.width() - slack.saturating_sub(NARROWEST);
            if let Some(column) = self.column(heading).filter(|_| narrowest > room) {
                self.remove(column);
            }
        }
        self.shorten(self.shortened, width - wanted);
        self.shorten("NAME", room);
    }

    /// Shortens one column until all of them fit in `room`.
    fn shorten(&mut self, heading: &str, room: usize) {
        let Some(column) = self.column(heading) else { return };
        let excess = self.width().saturating_sub(room);
        let limit = self.width_of(column).saturating_sub(excess).max(NARROWEST);
        self.rows.iter_mut().for_each(|row| keep_end(&mut row.cells[column], limit));
    }

    fn column(&self, heading: &str) -> Option<usize> {
        self.rows[0].cells.iter().position(|cell| cell == heading)
    }

    fn remove(&mut self, column: usize) {
        for row in &mut self.rows {
            row.cells.remove(column);
        }
    }

    fn width(&self) -> usize {
        (0..self.rows[0].cells.len()).map(|column| self.width_of(column) + GAP).sum()
    }

    fn width_of(&self, column: usize) -> usize {
        self.rows.iter().map(|row| measure_text_width(&row.cells[column])).max().unwrap_or(0)
    }
}

impl Row {
    fn text(&self) -> String {
        let messages = self.messages.join(". ");
        format!("{}  {messages}", self.detail).trim().into()
    }

    /// `start` is the row's cells, in their columns.
    fn lines(&self, start: &str, terminal: Terminal) -> String {
        let whole = format!("{start}{}", self.text());
        let whole = whole.trim_end();
        let Some(width) = terminal.width.filter(|width| measure_text_width(whole) > *width) else {
            return format!("{whole}\n");
        };
        let first = format!("{start}{}", self.detail);
        let first = match measure_text_width(first.trim_end()) > width {
            true => truncate_str(&first, width, "…"),
            false => first.trim_end().into(),
        };
        let messages = self.messages.iter().map(|message| terminal.wrap("    ", message, 4));
        format!("{first}\n{}", messages.collect::<String>())
    }
}

/// Shortens a cell by cutting off its start, because names, metrics and paths differ most at their
/// ends.
fn keep_end(cell: &mut String, limit: usize) {
    if measure_text_width(cell) > limit {
        let mut ends = cell.char_indices().map(|(start, _)| &cell[start..]);
        let end = ends.find(|end| measure_text_width(end) < limit).unwrap_or_default();
        *cell = format!("…{end}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(width: Option<usize>) -> String {
        let row = |name: &str, messages: &[&str], notes: &[&str], detail: &str| Row {
            cells: vec![name.into(), String::new(), format!("apps/production/{name}.yaml:14")],
            messages: messages.iter().map(|&it| it.into()).collect(),
            notes: notes.iter().map(|&it| it.into()).collect(),
            detail: detail.into(),
        };
        let rows = vec![
            row("orders", &["there is no such queue; create it or correct the name"], &["all"], ""),
            row("mail", &[], &["some", "all", "own"], ""),
            row("注文", &[], &["all", "some"], "monitoring 40, surge 1500"),
        ];
        Table { headings: &["NAME", "EMPTY", "FILE"], shortened: "FILE", optional: &["FILE"], rows }
            .render(Terminal { width, has_colour: false })
    }

    #[test]
    fn a_pipe_gets_whole_lines_and_a_shared_note_once() {
        let expected = "\
NAME    FILE                            MESSAGE
orders  apps/production/orders.yaml:14  there is no such queue; create it or correct the name
mail    apps/production/mail.yaml:14    [1]  own
注文    apps/production/注文.yaml:14    [1] monitoring 40, surge 1500

[1] 2 triggers: some
All 3 triggers: all
";
        assert_eq!(render(None), expected);
    }

    #[test]
    fn a_narrow_terminal_loses_details_and_the_start_of_a_column_but_no_message() {
        let expected = "\
NAME    FILE                  MESSAGE
orders  …tion/orders.yaml:14
    there is no such queue; create it or
    correct the name
mail    …uction/mail.yaml:14  [1]  own
注文    …uction/注文.yaml:14  [1] monitoring…

[1] 2 triggers: some
All 3 triggers: all
";
        assert_eq!(render(Some(45)), expected);
        assert!(render(Some(24)).starts_with("NAME    MESSAGE\norders\n    there is no such\n"));
    }
}
