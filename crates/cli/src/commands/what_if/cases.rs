//! The output of `lose --each`: the workloads in trouble against the values of a label.

use std::collections::BTreeMap;

use policy_analysis::some_of;
use policy_analysis::what_if::{Case, Effect, Impact};

use super::print::{MOST_SHOWN, add_already, add_list, add_rest};
use super::words;
use crate::output::{GREEN, PLAIN, Page, RED, counted, doubt};

/// With more values than this, as with hostnames, one column lists them.
const MOST_COLUMNS: usize = 6;

pub fn verdict(label: &str, cases: &[Case]) -> String {
    let harmful = cases.iter().filter(|it| it.prediction.breaks_something()).count();
    let values = counted(cases.len(), "value");
    let doubt = doubt(cases.iter().all(|it| it.prediction.not_checked.is_empty()));
    match harmful {
        0 => format!("Nothing would break if you lose the nodes with any one value of {label}.{doubt}"),
        _ => format!("For {harmful} of {values} of {label}, losing those nodes would put workloads in trouble.{doubt}"),
    }
}

/// For each workload in trouble, its worst effect in each case that has one, by the case's place.
fn by_workload(cases: &[Case]) -> Vec<BTreeMap<usize, &Impact>> {
    let mut all = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (at, case) in cases.iter().enumerate() {
        for impact in case.prediction.workloads.iter().filter(|it| it.effect.is_harm()) {
            all.entry(impact.workload).or_default().entry(at).or_insert(impact);
        }
    }
    let mut all = Vec::from_iter(all.into_values());
    all.sort_by_key(|impacts| impacts.values().map(|it| it.replicas.after * 100 / it.replicas.wanted.max(1)).min());
    all
}

fn left(impact: &Impact) -> String {
    let effect = match impact.effect {
        Effect::Down => "but down for a while".to_owned(),
        effect => format!("{effect:?}").to_lowercase(),
    };
    let doubt = if impact.depends_on_order { " in some orders" } else { "" };
    format!("{} of {} left, {effect}{doubt}", impact.replicas.after, impact.replicas.wanted)
}

/// The header comes first.
pub fn table(cases: &[Case]) -> Vec<Vec<String>> {
    let is_wide = cases.len() > MOST_COLUMNS;
    let header = if is_wide {
        vec!["IN TROUBLE WITHOUT".to_owned()]
    } else {
        cases.iter().map(|it| it.value.to_owned()).collect()
    };
    let row = |impacts: BTreeMap<usize, &Impact>| {
        let cells = match is_wide {
            true => vec![some_of(&Vec::from_iter(
                impacts.iter().map(|(at, it)| format!("{} ({})", cases[*at].value, left(it))),
            ))],
            false => (0..cases.len()).map(|at| impacts.get(&at).map_or("ok".to_owned(), |it| left(it))).collect(),
        };
        impacts.values().take(1).map(|it| it.workload.to_string()).chain(cells).collect()
    };
    [[vec!["WORKLOAD".to_owned()], header].concat()]
        .into_iter()
        .chain(by_workload(cases).into_iter().map(row))
        .collect()
}

/// Each workload's cause in its first case.
pub fn causes(cases: &[Case]) -> Vec<String> {
    let cause = |(at, impact): (&usize, &&Impact)| {
        format!("{}, without {}: {}", impact.workload, cases[*at].value, words::reasons(impact).join(" "))
    };
    by_workload(cases).iter().filter_map(|impacts| impacts.first_key_value().map(cause)).collect()
}

pub fn notes(cases: &[Case]) -> Vec<String> {
    let of_case = |Case { value, prediction }: &Case| {
        let added = prediction.nodes_added.iter().map(|nodes| format!("With {nodes}."));
        let notes = Vec::from_iter(added.chain(words::notes(prediction)).chain(words::nodes_needed(prediction)));
        (!notes.is_empty()).then(|| format!("{value}: {}", notes.join(" ")))
    };
    cases.iter().filter_map(of_case).collect()
}

pub fn page(label: &str, cases: &[Case]) -> Page {
    let (mut page, mut table) = (Page::default(), table(cases));
    let workloads = table.len() - 1;
    page.paragraph(if workloads == 0 { GREEN } else { RED }.bold(), 0, verdict(label, cases));
    table.truncate(MOST_SHOWN + 1);
    page.grid(table);
    add_rest(&mut page, workloads);
    add_list(&mut page, "Why:", &causes(cases));
    add_list(&mut page, "Notes:", &notes(cases));
    add_already(&mut page, &cases[0].prediction);
    page.gap();
    page.paragraph(
        PLAIN,
        0,
        format_args!(
            "This is a forecast, and nothing was changed. For one value in full, \
        use -l {label}=VALUE in place of --each."
        ),
    );
    page
}
