//! The progress bar.

use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{ProgressDrawTarget, ProgressStyle};
use policy_analysis::Progress;

use super::raw::escape_controls;

/// A progress bar on standard error. It appears only on a terminal, and only if the work takes long.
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
