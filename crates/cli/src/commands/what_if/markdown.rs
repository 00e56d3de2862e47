//! A forecast as a comment for a pull request. Whoever wrote the manifests chose the names in it, so all text is
//! escaped.

use std::collections::BTreeSet;

use jiff::Timestamp;
use policy_analysis::what_if::{Case, Impact, Prediction, Question};

use super::{cases, words};
use crate::output::escape_controls;

/// These keep a comment under GitHub's limit of 65,536 characters.
const MOST_ITEMS: usize = 50;
const MOST_BYTES_IN_A_PART: usize = 12_000;

pub fn of_one(prediction: &Prediction, question: &Question<'_>, dumped: Option<Timestamp>) -> String {
    let row = |impact: &Impact| {
        let remedy = impact.remedy.iter().flat_map(|step| [&step.text].into_iter().chain(&step.command));
        let why = words::reasons(impact).into_iter().chain(impact.order_in_words.iter().chain(remedy).cloned());
        let forecast = format!("{}: {}", words::title(impact.effect), words::extent(impact));
        vec![impact.workload.to_string(), forecast, Vec::from_iter(why).join(" ")]
    };
    let header = ["Workload", "Forecast", "Why"].map(str::to_owned).to_vec();
    let rows = Vec::from_iter([header].into_iter().chain(words::worth_showing(prediction).into_iter().map(row)));
    let notes = Vec::from_iter(words::nodes_needed(prediction).into_iter().chain(words::notes(prediction)));
    comment(&words::verdict(prediction, question), &rows, &notes, &[prediction], dumped)
}

pub fn of_cases(label: &str, all: &[Case], dumped: Option<Timestamp>) -> String {
    let predictions = Vec::from_iter(all.iter().map(|it| &it.prediction));
    comment(
        &cases::verdict(label, all),
        &cases::table(all),
        &[cases::notes(all), cases::causes(all)].concat(),
        &predictions,
        dumped,
    )
}

/// `dumped` is the time of the dump, so that a reader sees when it has gone stale.
fn comment(
    verdict: &str,
    table: &[Vec<String>],
    notes: &[String],
    predictions: &[&Prediction],
    dumped: Option<Timestamp>,
) -> String {
    let result = if predictions.iter().any(|it| it.breaks_something()) { "fails" } else { "passes" };
    let mut parts = vec![format!("### The placement check {result}\n"), text(verdict) + "\n"];
    if let [header, rows @ ..] = table
        && !rows.is_empty()
    {
        let line =
            |cells: &Vec<String>| format!("| {} |\n", Vec::from_iter(cells.iter().map(|it| text(it))).join(" | "));
        parts.push(format!("{}|{}\n{}", line(header), "---|".repeat(header.len()), first_of(rows.iter().map(line))));
    }
    parts.extend((!notes.is_empty()).then(|| list(notes.iter())));
    let warnings = BTreeSet::from_iter(predictions.iter().flat_map(|it| &it.not_checked));
    parts.extend((!warnings.is_empty()).then(|| format!("**Warnings**\n\n{}", list(warnings.into_iter()))));
    let already = Vec::from_iter(
        predictions[0].already_in_trouble.iter().map(|it| format!("{}: {}", it.workload, words::already(it))),
    );
    parts.extend((!already.is_empty()).then(|| {
        format!(
            "<details><summary>{} ({})</summary>\n\n{}\n</details>\n",
            words::ALREADY,
            already.len(),
            list(already.iter())
        )
    }));
    parts.extend(dumped.map(|time| format!("The cluster was dumped at {time}.\n")));
    parts.join("\n")
}

fn list<'t>(items: impl ExactSizeIterator<Item = &'t String>) -> String {
    first_of(items.map(|item| format!("- {}\n", text(item))))
}

fn first_of(lines: impl ExactSizeIterator<Item = String>) -> String {
    let (mut left, mut shown) = (lines.len(), String::new());
    for line in lines.take(MOST_ITEMS) {
        if shown.len() + line.len() > MOST_BYTES_IN_A_PART {
            break;
        }
        shown += &line;
        left -= 1;
    }
    if left > 0 { format!("{shown}\nAnd {left} more: `-o json` lists them all.\n") } else { shown }
}

/// GitHub makes a mention, a reference or a link even of escaped text, but not across a comment.
fn text(plain: &str) -> String {
    let mut escaped = String::new();
    for character in escape_controls(plain).chars() {
        match character {
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => escaped.extend(['\\', character]),
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            '@' | '#' => escaped += &format!("{character}<!-- -->"),
            _ => escaped.push(character),
        }
    }
    escaped.replace("://", ":<!-- -->//").replace("www.", "www<!-- -->.")
}
