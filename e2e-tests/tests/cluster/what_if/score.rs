//! Counts how often a forecast and the real change agree, and keeps the evidence where they do not.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::fs;
use std::path::Path;

use e2e_tests::{announce, seed};

use super::forecast::Forecast;
use super::generate::{Blueprint, Verb};
use super::harm::Harms;

pub struct Trial {
    pub forecast: Forecast,
    pub harms: Harms,
    pub history: String,
}

#[derive(Default)]
pub struct Tally {
    pub all: usize,
    pub alarms: usize,
    pub misses: usize,
    pub false_alarms: usize,
}

impl Tally {
    fn add(&mut self, is_alarm: bool, is_harmed: bool) {
        self.all += 1;
        self.alarms += usize::from(is_alarm);
        self.misses += usize::from(is_harmed && !is_alarm);
        self.false_alarms += usize::from(is_alarm && !is_harmed);
    }
}

impl Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { all, alarms, misses, false_alarms } = self;
        write!(out, "{all}, with {alarms} alarms, {false_alarms} false alarms and {misses} misses")
    }
}

#[derive(Default)]
pub struct Score {
    pub clusters: Tally,
    in_order: Tally,
    by_verb: BTreeMap<Verb, Tally>,
    /// This is only for information. One run shows one order, and a blocked drain leaves other workloads untouched.
    workloads: Tally,
}

impl Score {
    pub fn add(&mut self, blueprint: &Blueprint, trial: &Trial) {
        let Trial { forecast, harms, .. } = trial;
        let (is_alarm, is_harmed) = (!forecast.alarms.is_empty(), !harms.is_empty());
        self.clusters.add(is_alarm, is_harmed);
        self.by_verb.entry(blueprint.change.verb).or_default().add(is_alarm, is_harmed);
        if forecast.order().is_some() {
            self.in_order.add(is_alarm, is_harmed);
        }
        for name in blueprint.workloads.iter().map(|it| &it.name) {
            let is_named = forecast.alarms.iter().any(|entry| entry["name"] == *name);
            self.workloads.add(is_named, harms.iter().any(|(harmed, _)| harmed == name));
        }
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("what-if/{}-{}", seed(), blueprint.number));
        let summary = summary(blueprint, trial);
        trial.save(&folder, &summary);
        if is_alarm != is_harmed {
            let verdict = if is_harmed { "MISS" } else { "False alarm" };
            announce(&format!(
                "{verdict}: {summary}\n  The dump, the answer and the history are in {}",
                folder.display()
            ));
        }
    }
}

impl Display for Score {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "what-if with SEED={}\n  Clusters: {}", seed(), self.clusters)?;
        self.by_verb.iter().try_for_each(|(verb, tally)| writeln!(out, "    {verb:?}: {tally}"))?;
        write!(out, "    Tried in a named order: {}\n  Workloads: {}", self.in_order, self.workloads)
    }
}

impl Trial {
    fn save(&self, folder: &Path, summary: &str) {
        fs::create_dir_all(folder).unwrap();
        fs::write(folder.join("dump.json"), self.forecast.dump.to_string()).unwrap();
        fs::write(folder.join("answer.json"), format!("{:#}", self.forecast.answer)).unwrap();
        fs::write(folder.join("history.txt"), format!("{summary}\n{}\n", self.history)).unwrap();
    }
}

fn summary(blueprint: &Blueprint, Trial { forecast, harms, .. }: &Trial) -> String {
    let said = forecast.alarms.iter().map(|it| format!("{} {}", it["name"], it["effect"]).replace('"', ""));
    format!(
        "SEED={} WHAT_IF_ONLY={}: {}{}\n  said {:?}\n  seen {harms:?}",
        seed(),
        blueprint.number,
        blueprint.change.command(),
        if forecast.order().is_some() { ", in a named order" } else { "" },
        said.collect::<BTreeSet<_>>(),
    )
}
