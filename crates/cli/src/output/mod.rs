//! Everything that the command prints goes through this module, so that control characters in an input never reach the
//! terminal.

mod page;
mod progress;
mod raw;

use std::collections::HashMap;
use std::fmt::Display;
use std::hash::Hash;
use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
pub use page::{BOLD, CYAN, GREEN, PLAIN, Page, RED, YELLOW};
pub use progress::ProgressBar;
pub use raw::escape_controls;
use raw::{escape, unless_closed, write_out};
use serde::Serialize;

/// The exit status. The first three values mean the same as in `kubectl diff`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Success = 0,
    /// The command found a change, invalid settings or another problem.
    Found = 1,
    Error = 2,
    /// The policy would reject an object.
    Rejected = 3,
}

pub fn choose_colour(choice: clap::ColorChoice) {
    match choice {
        clap::ColorChoice::Auto => anstream::ColorChoice::Auto,
        clap::ColorChoice::Always => anstream::ColorChoice::Always,
        clap::ColorChoice::Never => anstream::ColorChoice::Never,
    }
    .write_global();
}

/// Streams the JSON, so that a large report is never in memory as one string.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    let mut out = io::BufWriter::with_capacity(1 << 16, io::stdout().lock());
    unless_closed(serde_json::to_writer_pretty(EscapingJson(&mut out), value).map_err(Into::into))?;
    write_out(out, "\n")
}

/// Escapes DEL, the C1 controls and the direction marks, which JSON allows unescaped in a string. The escaped JSON has
/// the same value.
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

/// Prints one line on standard output.
pub fn say(message: impl Display) -> Result<()> {
    let mut page = Page::default();
    page.line(PLAIN, message);
    page.print()
}

/// Prints one line on standard error, so that it does not mix with data on standard output.
pub fn note(message: impl Display) {
    let mut page = Page::default();
    page.line(PLAIN, message);
    page.print_to_stderr();
}

pub fn confirm(question: &str) -> Result<bool> {
    eprint!("\n{question} [y/N] ");
    let mut answer = String::new();
    ensure!(
        io::stdin().read_line(&mut answer)? > 0,
        "cannot ask for confirmation, because standard input is closed. Nothing was changed. To continue without a \
         question, pass --yes"
    );
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// Such as `1 node` or `2 nodes`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Groups the items that have the same key. The groups are in the order of their first items.
pub fn grouped<T, K: Eq + Hash>(items: impl Iterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let (mut places, mut groups) = (HashMap::new(), Vec::<Vec<T>>::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}

/// What follows a verdict that rests on less than was needed.
pub fn doubt(is_all_checked: bool) -> &'static str {
    if is_all_checked { "" } else { " Some things could not be checked: see the warnings." }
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
