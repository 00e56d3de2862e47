//! Everything that is printed passes through here, so that no input can drive the terminal.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

pub fn choose_colour(choice: clap::ColorChoice) {
    match choice {
        clap::ColorChoice::Auto => anstream::ColorChoice::Auto,
        clap::ColorChoice::Always => anstream::ColorChoice::Always,
        clap::ColorChoice::Never => anstream::ColorChoice::Never,
    }
    .write_global();
}

/// Escapes control characters, and those that reverse the direction of text.
pub fn harmless(text: &str) -> String {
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
pub struct Page(String);

impl Page {
    pub fn line(&mut self, style: Style, text: impl Display) {
        let _ = writeln!(self.0, "{style}{}{style:#}", harmless(&text.to_string()));
    }

    /// A blank line, unless this is the top.
    pub fn gap(&mut self) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
    }

    pub fn print(self) -> Result<()> {
        write_out(anstream::stdout().lock(), &self.0)
    }

    pub fn print_aside(self) {
        let _ = anstream::stderr().write_all(self.0.as_bytes());
    }
}

/// Text for programs: exact in a pipe or file, and harmless on a terminal.
pub fn print_data(text: &str) -> Result<()> {
    let stdout = io::stdout().lock();
    if stdout.is_terminal() {
        return write_out(stdout, &escape(text, |rest| rest.starts_with(['\n', '\t']) || rest.starts_with("\r\n")));
    }
    write_out(stdout, text)
}

fn write_out(mut out: impl Write, text: &str) -> Result<()> {
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the output"),
    }
}

pub fn warn(message: impl Display) {
    let mut page = Page::default();
    page.line(YELLOW, format_args!("warning: {message}"));
    page.print_aside();
}

pub fn report(error: &anyhow::Error) {
    let mut page = Page::default();
    format!("{error:#}").lines().for_each(|line| page.line(RED, format_args!("error: {line}")));
    page.print_aside();
}

/// A bar on standard error, if that is a terminal. It shows only once the work has proved long.
pub struct Progress(ProgressBar);

impl Progress {
    const PATIENCE: Duration = Duration::from_millis(500);

    pub fn new(activity: &str, total: usize) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%").expect("the template is valid");
        let bar = ProgressBar::with_draw_target(Some(total as u64), ProgressDrawTarget::hidden());
        Self(bar.with_style(style).with_message(harmless(activity)).with_finish(ProgressFinish::AndClear))
    }

    pub fn advance(&self, steps: usize) {
        if self.0.is_hidden() && self.0.elapsed() > Self::PATIENCE && io::stderr().is_terminal() {
            self.0.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.0.inc(steps as u64);
    }

    pub fn reach(&self, position: usize) {
        self.advance(position.saturating_sub(self.0.position() as usize));
    }
}
