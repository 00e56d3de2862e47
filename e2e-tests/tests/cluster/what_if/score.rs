//! Counts how often a forecast and the real change agree.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use e2e_tests::seed;

use super::claims::{Claim, Verdict};
use super::generate::Verb;
use super::trial::Trial;

/// What one cluster has shown.
pub struct Finding {
    is_alarm: bool,
    is_harmed: bool,
    is_in_named_order: bool,
    /// For each workload, whether an alarm names it and whether it was harmed.
    workloads: Vec<(bool, bool)>,
    pub verdicts: Vec<Verdict>,
}

impl Finding {
    pub fn of(trial: &Trial, verdicts: Vec<Verdict>) -> Self {
        let (alarms, harms) = (trial.forecast.alarms(), &trial.outcome.harms);
        let of = |name: &String| (alarms.iter().any(|it| it["name"] == *name), harms.iter().any(|(it, _)| it == name));
        Self {
            is_alarm: !alarms.is_empty(),
            is_harmed: !harms.is_empty(),
            is_in_named_order: trial.is_in_named_order,
            workloads: trial.stage.workloads().iter().map(|it| of(&it.name)).collect(),
            verdicts,
        }
    }

    pub fn mistake(&self) -> Option<&'static str> {
        (self.is_alarm != self.is_harmed).then_some(if self.is_harmed { "MISS" } else { "False alarm" })
    }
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
    /// Whether the claim held, each time that it was checked.
    claims: BTreeMap<Claim, Vec<bool>>,
}

impl Score {
    pub fn add(&mut self, verb: Verb, finding: &Finding) {
        let Finding { is_alarm, is_harmed, .. } = *finding;
        self.clusters.add(is_alarm, is_harmed);
        self.by_verb.entry(verb).or_default().add(is_alarm, is_harmed);
        if finding.is_in_named_order {
            self.in_order.add(is_alarm, is_harmed);
        }
        finding.workloads.iter().for_each(|&(is_named, is_harmed)| self.workloads.add(is_named, is_harmed));
        finding.verdicts.iter().for_each(|it| self.claims.entry(it.claim).or_default().push(it.holds));
    }

    pub fn wrong_claims(&self) -> usize {
        self.claims.values().flatten().filter(|holds| !**holds).count()
    }
}

impl Display for Score {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "what-if with SEED={}\n  Clusters: {}", seed(), self.clusters)?;
        self.by_verb.iter().try_for_each(|(verb, tally)| writeln!(out, "    {verb:?}: {tally}"))?;
        write!(out, "    Tried in a named order: {}\n  Workloads: {}", self.in_order, self.workloads)?;
        self.claims.iter().try_for_each(|(claim, all)| {
            write!(out, "\n  {claim:?}: right in {} of {}", all.iter().filter(|holds| **holds).count(), all.len())
        })
    }
}
