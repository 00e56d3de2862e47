//! Everything that is printed passes through here, so that no input can drive the terminal.

use std::collections::HashMap;
use std::fmt::{Display, Write as _};
use std::hash::Hash;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result, ensure};
use indicatif::{ProgressDrawTarget, ProgressStyle};
use policy_analysis::Progress;
use serde::Serialize;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

/// A long name breaks after a slash or a comma too.
const IN_A_CELL: textwrap::WordSeparator = textwrap::WordSeparator::Custom(|cell| {
    Box::new(cell.split_inclusive([' ', '/', ',']).map(textwrap::core::Word::from))
});

pub fn choose_colour(choice: clap::ColorChoice) {
    match choice {
        clap::ColorChoice::Auto => anstream::ColorChoice::Auto,
        clap::ColorChoice::Always => anstream::ColorChoice::Always,
        clap::ColorChoice::Never => anstream::ColorChoice::Never,
    }
    .write_global();
}

/// Escapes control characters, and those that reverse the direction of text.
fn escape_controls(text: &str) -> String {
    escape(text, |_| false)
}

fn escape(text: &str, is_layout: impl Fn(&str) -> bool) -> String {
    let mut out = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        let acts = character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if acts && !is_layout(&text[at..]) {
            let _ = write!(out, "\\u{:04x}", u32::from(character));
        } else {
            out.push(character);
        }
    }
    out
}

/// Text for people, built a line at a time.
#[derive(Default)]
pub struct Page {
    text: String,
    most_columns: Option<usize>,
}

impl Page {
    /// Its paragraphs, commands and tables fit this many columns, even on a wider terminal.
    pub fn at_most(columns: usize) -> Self {
        Self { most_columns: Some(columns), ..Self::default() }
    }

    pub fn width(&self) -> usize {
        known_width().unwrap_or(120).min(self.most_columns.unwrap_or(usize::MAX))
    }

    /// On a terminal it is broken to fit. In a pipe it stays one line, for grep.
    pub fn line(&mut self, style: Style, text: impl Display) {
        let text = text.to_string();
        match known_width() {
            Some(_) => {
                self.paragraph(style, text.len() - text.trim_start_matches(' ').len(), text.trim_start_matches(' '))
            }
            None => self.unbroken(style, text),
        }
    }

    /// For text that breaking would falsify, such as a diff.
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

    /// A blank line, unless this is the top.
    pub fn gap(&mut self) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
    }

    /// Adds nothing if there are no rows.
    pub fn table<const N: usize>(&mut self, header: [&str; N], rows: Vec<[String; N]>) {
        if rows.is_empty() {
            return;
        }
        let rows = std::iter::once(header.map(str::to_owned)).chain(rows);
        let rows: Vec<_> = rows.map(|row| row.map(|cell| escape_controls(&cell))).collect();
        let mut widths: [usize; N] =
            std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default());
        // The widest columns give way, and their cells go on in further lines.
        let room = self.width().saturating_sub(2 * (N - 1));
        let cap = (1..=room).rfind(|cap| widths.iter().map(|it| it.min(cap)).sum::<usize>() <= room).unwrap_or(1);
        widths = widths.map(|it| it.min(cap));
        self.gap();
        for (index, row) in rows.iter().enumerate() {
            let cells: Vec<_> = row
                .iter()
                .zip(widths)
                .map(|(cell, width)| textwrap::wrap(cell, wrapping(width).word_separator(IN_A_CELL)))
                .collect();
            for at in 0..cells.iter().map(Vec::len).max().unwrap_or_default() {
                let parts = cells
                    .iter()
                    .zip(widths)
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

/// That of `COLUMNS`, or of the terminal. `format!` refuses a width that does not fit 16 bits.
fn known_width() -> Option<usize> {
    let chosen = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    chosen.or_else(|| io::stdout().is_terminal().then(textwrap::termwidth)).map(|width: usize| width.clamp(20, 10_000))
}

fn wrapping<'o>(width: usize) -> textwrap::Options<'o> {
    textwrap::Options::new(width).word_splitter(textwrap::WordSplitter::NoHyphenation)
}

/// It is written as it is made.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    let mut out = io::BufWriter::with_capacity(1 << 16, io::stdout().lock());
    unless_closed(serde_json::to_writer_pretty(EscapingJson(&mut out), value).map_err(Into::into))?;
    write_out(out, "\n")
}

/// JSON allows DEL, the C1 controls and marks of direction in a string. Escaped, they read as the same value.
struct EscapingJson<W>(W);

impl<W: Write> Write for EscapingJson<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // serde_json writes whole characters.
        match std::str::from_utf8(bytes).ok().filter(|_| bytes.iter().any(|byte| *byte >= 0x7f)) {
            Some(text) => self.0.write_all(escape_controls(text).as_bytes()).map(|()| bytes.len()),
            None => self.0.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Text for programs: exact in a pipe or file, and with control characters escaped on a terminal.
pub fn print_data(text: &str) -> Result<()> {
    let stdout = io::stdout().lock();
    if stdout.is_terminal() {
        return write_out(stdout, &escape(text, |rest| rest.starts_with(['\n', '\t']) || rest.starts_with("\r\n")));
    }
    write_out(stdout, text)
}

fn write_out(mut out: impl Write, text: &str) -> Result<()> {
    unless_closed(out.write_all(text.as_bytes()).and_then(|()| out.flush()))
}

fn unless_closed(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the output"),
    }
}

/// A line of news on standard output.
pub fn say(message: impl Display) -> Result<()> {
    let mut page = Page::default();
    page.line(PLAIN, message);
    page.print()
}

/// A line on standard error, for when standard output is for a program.
pub fn note(message: impl Display) {
    let mut page = Page::default();
    page.line(PLAIN, message);
    page.print_to_stderr();
}

pub fn confirm(question: &str) -> Result<bool> {
    eprint!("\n{question} [y/N] ");
    let mut answer = String::new();
    ensure!(io::stdin().read_line(&mut answer)? > 0, "there is nobody to ask, so nothing was changed: pass --yes");
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// Such as `1 node` or `2 nodes`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Groups the items that have the same key, in the order in which each group first comes.
pub fn grouped<T, K: Eq + Hash>(items: impl Iterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let (mut places, mut groups) = (HashMap::new(), Vec::<Vec<T>>::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}

pub fn warn(message: impl Display) {
    let mut page = Page::default();
    page.line(YELLOW, format_args!("warning: {message}"));
    page.print_to_stderr();
}

pub fn report(error: &anyhow::Error) {
    let mut page = Page::default();
    format!("{error:#}").lines().for_each(|line| page.line(RED, format_args!("error: {line}")));
    page.print_to_stderr();
}

/// A bar on standard error, if that is a terminal. It shows only once the work has proved long.
pub struct ProgressBar(indicatif::ProgressBar);

impl Default for ProgressBar {
    fn default() -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%").expect("the template is valid");
        Self(indicatif::ProgressBar::hidden().with_style(style))
    }
}

impl ProgressBar {
    const SHOWN_AFTER: Duration = Duration::from_millis(500);

    pub fn advance_by(&self, steps: usize) {
        self.0.inc(steps as u64);
        self.show_if_slow();
    }

    fn show_if_slow(&self) {
        if self.0.is_hidden() && self.0.elapsed() > Self::SHOWN_AFTER && io::stderr().is_terminal() {
            self.0.set_draw_target(ProgressDrawTarget::stderr());
        }
    }
}

impl Progress for ProgressBar {
    fn start(&self, activity: &str, steps: usize) {
        self.0.reset();
        self.0.set_length(steps as u64);
        self.0.set_message(escape_controls(activity));
    }

    fn advance(&self) {
        self.advance_by(1);
    }

    fn finish(&self) {
        self.0.finish_and_clear();
    }
}
