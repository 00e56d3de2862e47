//! Lays out text for people: paragraphs, commands, lists and tables.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Result;

use super::raw::{escape_controls, write_out};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

/// In a table cell, a line may also break after a slash, a comma or a colon.
const IN_A_CELL: textwrap::WordSeparator = textwrap::WordSeparator::Custom(|cell| {
    Box::new(cell.split_inclusive([' ', '/', ',', ':']).map(textwrap::core::Word::from))
});

/// Text for people, built a line at a time.
#[derive(Default)]
pub struct Page {
    text: String,
    most_columns: Option<usize>,
}

impl Page {
    /// A page whose paragraphs, commands and tables fit this many columns, even on a wider terminal.
    pub fn at_most(columns: usize) -> Self {
        Self { most_columns: Some(columns), ..Self::default() }
    }

    pub fn width(&self) -> usize {
        known_width().unwrap_or(120).min(self.most_columns.unwrap_or(usize::MAX))
    }

    /// On a terminal, the text is wrapped to fit. In a pipe, it stays on one line, for grep.
    pub fn line(&mut self, style: Style, text: impl Display) {
        let text = text.to_string();
        match known_width() {
            Some(_) => {
                self.paragraph(style, text.len() - text.trim_start_matches(' ').len(), text.trim_start_matches(' '))
            }
            None => self.unbroken(style, text),
        }
    }

    /// Adds text that must not be wrapped, such as a line of a diff.
    pub fn unbroken(&mut self, style: Style, text: impl Display) {
        let _ = writeln!(self.text, "{style}{}{style:#}", escape_controls(&text.to_string()));
    }

    /// Breaks the text to fit the terminal. Further lines are indented a little more than the first.
    pub fn paragraph(&mut self, style: Style, indent: usize, text: impl Display) {
        let (first, further) = (" ".repeat(indent), " ".repeat(indent + 4));
        let options = wrapping(self.width()).initial_indent(&first).subsequent_indent(&further);
        textwrap::wrap(&escape_controls(&text.to_string()), options).iter().for_each(|line| self.unbroken(style, line));
    }

    /// Breaks a shell command between its words, so that it can still be pasted.
    pub fn command(&mut self, indent: usize, command: &str) {
        let mut is_quoted = false;
        let words = command.split(|character| {
            is_quoted ^= character == '\'';
            character == ' ' && !is_quoted
        });
        let mut line = " ".repeat(indent);
        for word in words {
            if !line.trim().is_empty() && line.chars().count() + word.chars().count() + 2 > self.width() {
                self.unbroken(PLAIN, line + "\\");
                line = " ".repeat(indent + 2);
            }
            line = line + word + " ";
        }
        self.unbroken(PLAIN, line.trim_end());
    }

    pub fn append(&mut self, other: Self) {
        self.text += &other.text;
    }

    /// Adds a blank line, unless the page is still empty.
    pub fn gap(&mut self) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
    }

    /// Adds nothing if there are no rows.
    pub fn table<const N: usize>(&mut self, header: [&str; N], rows: Vec<[String; N]>) {
        self.grid(std::iter::once(header.map(str::to_owned)).chain(rows).map(Vec::from).collect());
    }

    /// A table whose first row is its header.
    pub fn grid(&mut self, rows: Vec<Vec<String>>) {
        let [header, _, ..] = &rows[..] else { return };
        let columns = header.len();
        let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(|cell| escape_controls(cell)).collect()).collect();
        let width_of = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default();
        let mut widths = Vec::from_iter((0..columns).map(width_of));
        // If the table is too wide, the widest columns are narrowed and their cells are wrapped.
        let room = self.width().saturating_sub(2 * (columns - 1));
        let cap = (1..=room).rfind(|cap| widths.iter().map(|it| it.min(cap)).sum::<usize>() <= room).unwrap_or(1);
        widths.iter_mut().for_each(|it| *it = cap.min(*it));
        self.gap();
        for (index, row) in rows.iter().enumerate() {
            let cells: Vec<_> = row
                .iter()
                .zip(widths.iter().copied())
                .map(|(cell, width)| textwrap::wrap(cell, wrapping(width).word_separator(IN_A_CELL)))
                .collect();
            for at in 0..cells.iter().map(Vec::len).max().unwrap_or_default() {
                let parts = cells
                    .iter()
                    .zip(widths.iter().copied())
                    .map(|(cell, width)| format!("{:width$}  ", cell.get(at).map_or("", |it| it)));
                self.unbroken(if index == 0 { BOLD } else { PLAIN }, parts.collect::<String>().trim_end());
            }
        }
    }

    /// Adds nothing if there are no items.
    pub fn list(&mut self, title: &str, items: &[impl Display]) {
        if !items.is_empty() {
            self.gap();
            self.line(BOLD, title);
            for item in items.iter().map(ToString::to_string) {
                if item.starts_with("kubectl ") {
                    self.command(2, &item)
                } else {
                    self.line(PLAIN, format_args!("  {item}"))
                }
            }
        }
    }

    pub fn print(self) -> Result<()> {
        write_out(anstream::stdout().lock(), &self.text)
    }

    pub fn print_to_stderr(self) {
        let _ = anstream::stderr().write_all(self.text.as_bytes());
    }
}

/// The value of `COLUMNS`, or else the terminal's width. It is capped because `format!` panics on a width over 16 bits.
fn known_width() -> Option<usize> {
    let chosen = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    chosen.or_else(|| io::stdout().is_terminal().then(textwrap::termwidth)).map(|width: usize| width.clamp(20, 10_000))
}

fn wrapping<'o>(width: usize) -> textwrap::Options<'o> {
    textwrap::Options::new(width).word_splitter(textwrap::WordSplitter::NoHyphenation)
}
