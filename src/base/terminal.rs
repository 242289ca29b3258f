//! Text that suits where it goes. A terminal gets colour and lines of its width, and a pipe neither.

use console::{Alignment, Style, Term, measure_text_width, pad_str};
use textwrap::{Options, WordSplitter};

#[derive(Clone, Copy)]
pub(crate) struct Terminal {
    /// `None` for a pipe or a file.
    pub(super) width: Option<usize>,
    pub(super) has_colour: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Tone {
    Good,
    Warning,
    Bad,
    Unknown,
    Heading,
}

impl Terminal {
    pub(crate) fn stdout() -> Self {
        Self::of(&Term::stdout(), console::colors_enabled())
    }

    pub(crate) fn stderr() -> Self {
        Self::of(&Term::stderr(), console::colors_enabled_stderr())
    }

    fn of(stream: &Term, has_colour: bool) -> Self {
        let size = stream.size_checked().filter(|_| stream.is_term());
        Self { width: size.map(|(_, columns)| columns.into()), has_colour }
    }

    pub(crate) fn has_width(self) -> bool {
        self.width.is_some()
    }

    pub(crate) fn paint(self, tone: Tone, text: &str) -> String {
        let style = Style::new().force_styling(self.has_colour);
        let style = match tone {
            Tone::Good => style.green(),
            Tone::Warning => style.yellow(),
            Tone::Bad => style.red().bold(),
            Tone::Unknown => style.cyan(),
            Tone::Heading => style.bold(),
        };
        style.apply_to(text).to_string()
    }

    /// Wraps one line and ends it with a newline. Continuation lines are indented further than the
    /// first.
    pub(crate) fn line(self, text: &str) -> String {
        let (indent, text) = text.split_at(text.len() - text.trim_start().len());
        self.wrap(indent, text, indent.len() + 4)
    }

    /// Indented lines of a label and its text, with the texts in one column.
    pub(crate) fn fields(self, fields: &[(String, String)]) -> String {
        let widest = fields.iter().map(|(label, _)| measure_text_width(label)).max().unwrap_or(0);
        let lines = fields.iter().map(|(label, text)| {
            let start = format!("  {}  ", pad_str(label, widest, Alignment::Left, None));
            self.wrap(&start, text, widest + 4)
        });
        lines.collect()
    }

    /// A word is never broken, so that a name or a path can be copied.
    pub(super) fn wrap(self, start: &str, text: &str, indent: usize) -> String {
        let Some(width) = self.width else { return format!("{start}{text}\n") };
        let indent = " ".repeat(indent);
        let options = Options::new(width)
            .initial_indent(start)
            .subsequent_indent(&indent)
            .break_words(false)
            .word_splitter(WordSplitter::NoHyphenation);
        textwrap::fill(text, options) + "\n"
    }
}
