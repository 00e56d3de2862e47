//! `check`: validates settings files.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use policy_core::settings::Severity;
use serde_json::{Value, json};

use crate::flags::Format;
use crate::input::Module;
use crate::input::files::{self, TextFile};
use crate::output::{self, GREEN, PLAIN, Page, RED, Status, YELLOW};
use crate::settings::{self, Finding, Sources};

#[derive(clap::Args)]
pub struct Arguments {
    /// Settings files, or folders of them. Each file is checked separately. To check several files as one set of settings, use -s
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    joined: Sources,
    /// Also exit with 1 if there is a warning
    #[arg(long)]
    strict: bool,
    /// The output format
    #[arg(short, long, default_value = "table")]
    output: Format,
}

pub fn run(check: &Arguments, module: Option<&Module>) -> Result<Status> {
    let results = check_all(check, module).unwrap_or_else(|error| vec![Err(error)]);
    let status = |result: &Result<Checked>| match result {
        Ok(checked) if checked.passes(check.strict) => Status::Success,
        Ok(_) => Status::Found,
        Err(_) => Status::Error,
    };
    for result in &results {
        match result {
            Ok(checked) if check.output == Format::Table => checked.page(check.strict).print()?,
            Ok(_) => {}
            Err(error) => output::report(error),
        }
    }
    if check.output == Format::Json {
        let errors = results.iter().filter_map(|result| result.as_ref().err());
        output::print_json(&json!({
            "valid": results.iter().all(|result| result.as_ref().is_ok_and(Checked::is_valid)),
            "results": results.iter().flatten().map(Checked::to_json).collect::<Value>(),
            "errors": errors.map(|error| format!("{error:#}")).collect::<Value>(),
        }))?;
    }
    Ok(results.iter().map(status).max().unwrap_or(Status::Success))
}

/// Returns one result for each FILE argument, and one result for the joined settings of `-s` and `--preset`.
fn check_all(check: &Arguments, module: Option<&Module>) -> Result<Vec<Result<Checked>>> {
    ensure!(
        !check.files.is_empty() || !check.joined.is_empty(),
        "nothing to check: name a file, or a preset with --preset"
    );
    let alone = |path: &Path| {
        let file = TextFile::read(path)?;
        let findings = settings::check_each(&settings::find(&file)?, module)?;
        Ok(Checked::new(&[file], findings))
    };
    let together = || {
        let files = check.joined.read()?;
        Ok(Checked::new(&files, settings::join(&files, module)?.1))
    };
    let mut results: Vec<_> = files::expand(&check.files)?.iter().map(|path| alone(path)).collect();
    results.extend((!check.joined.is_empty()).then(together));
    Ok(results)
}

/// The findings for one set of settings. Errors come first.
struct Checked {
    files: Vec<String>,
    findings: Vec<Finding>,
    /// The number of generated policies that match their recorded settings.
    matching_policies: usize,
}

impl Checked {
    fn new(files: &[TextFile], mut findings: Vec<Finding>) -> Self {
        let mut matching_policies = 0;
        for file in files {
            let (matching, faults) = settings::generated::check(file);
            matching_policies += matching;
            findings.extend(faults);
            findings.extend(file.surprises().map(|problem| Finding {
                severity: Severity::Warning,
                location: format!("{}:{}", file.name, problem.line),
                line: problem.line,
                message: problem.message.clone(),
            }));
        }
        findings.sort_by_key(|finding| finding.severity);
        Self { files: files.iter().map(|file| file.name.clone()).collect(), findings, matching_policies }
    }

    fn is_valid(&self) -> bool {
        self.findings.iter().all(|finding| finding.severity != Severity::Error)
    }

    fn passes(&self, is_strict: bool) -> bool {
        self.is_valid() && (self.findings.is_empty() || !is_strict)
    }

    fn page(&self, is_strict: bool) -> Page {
        let mut page = Page::default();
        for Finding { severity, location, message, .. } in &self.findings {
            let style = if *severity == Severity::Error { RED } else { YELLOW };
            page.line(style, format_args!("{location}: {severity}: {message}"));
        }
        let names = self.files.join(" + ");
        if self.matching_policies > 0 {
            let policies = if self.matching_policies == 1 { "policy" } else { "policies" };
            page.line(
                PLAIN,
                format_args!("{names}: the CEL of {} {policies} matches the settings", self.matching_policies),
            );
        }
        if self.passes(is_strict) {
            page.line(GREEN, format_args!("{names}: valid"));
        } else if self.is_valid() {
            page.line(RED, format_args!("{names}: valid, but --strict allows no warning"));
        }
        page
    }

    fn to_json(&self) -> Value {
        let finding = |Finding { severity, location, line, message }: &Finding| {
            let file = location.strip_suffix(&format!(":{line}")).unwrap_or(location);
            json!({"severity": severity.to_string(), "file": file, "line": line, "message": message})
        };
        let findings: Value = self.findings.iter().map(finding).collect();
        json!({
            "files": self.files,
            "valid": self.is_valid(),
            "findings": findings,
            "faithfulPolicies": self.matching_policies,
        })
    }
}
