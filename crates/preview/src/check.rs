use std::path::{Path, PathBuf};

use anyhow::Result;
use kube_yaml::Problem;
use policy_host::Policy;

use crate::files::{self, TextFile};
use crate::terminal::{self, GREEN, Page, RED, YELLOW};
use crate::{Status, advice, settings};

pub fn run(policy: &Policy, paths: &[PathBuf]) -> Result<Status> {
    let mut status = Status::Success;
    for path in files::expand(paths)? {
        status = status.max(check_file(policy, &path).unwrap_or_else(|error| {
            terminal::report(&error);
            Status::Error
        }));
    }
    Ok(status)
}

fn check_file(policy: &Policy, path: &Path) -> Result<Status> {
    let file = TextFile::read(path, files::MOST_BYTES)?;
    let (mut errors, mut warnings): (Vec<Problem>, Vec<Problem>) = (Vec::new(), file.traps().cloned().collect());
    for found in settings::find(&file)? {
        errors.extend(found.problems(policy)?);
        warnings.extend(advice::for_settings(&found.value).iter().map(|(path, advice)| found.at(path, advice)));
    }
    let mut page = Page::default();
    for (problems, style, level) in [(&errors, RED, "error"), (&warnings, YELLOW, "warning")] {
        for Problem { line, message } in problems {
            page.line(style, format_args!("{}:{line}: {level}: {message}", file.name));
        }
    }
    if errors.is_empty() {
        page.line(GREEN, format_args!("{}: valid", file.name));
    }
    page.print().map(|()| if errors.is_empty() { Status::Success } else { Status::Found })
}
