//! What to do about each finding, given what is installed.

use policy_analysis::fix::{Alternative, Fixer, NoFix};
use policy_analysis::{Finding, Step};
use rayon::prelude::*;

use super::Arguments;
use crate::case::{Base, Case};
use crate::settings::Loaded;

/// Where there are more ways to choose nodes, `--fix` lists them all.
const MAX_ALTERNATIVES: usize = 3;
const FILE: &str = "placement.yaml";

pub fn for_each(arguments: &Arguments, case: &Case, fixer: &Fixer<'_>, findings: &[Finding<'_>]) -> Vec<Vec<Step>> {
    let adviser = Adviser { arguments, case, fixer, base: Base::of(&arguments.inputs.which, case, None).ok() };
    findings.par_iter().map(|finding| adviser.steps(finding)).collect()
}

struct Adviser<'a> {
    arguments: &'a Arguments,
    case: &'a Case,
    fixer: &'a Fixer<'a>,
    /// `None` where `--fix` could not tell which settings to add to.
    base: Option<Base>,
}

impl Adviser<'_> {
    fn steps(&self, finding: &Finding<'_>) -> Vec<Step> {
        let mut steps = match self.rule_that_is_there(finding) {
            Some(step) => finding.advice_besides_a_rule().into_iter().chain([step]).collect(),
            None => self.with_new_rule(finding),
        };
        // A further question is about the same inputs.
        let inputs = self.arguments.inputs.as_typed();
        let commands = steps.iter_mut().flat_map(|step| &mut step.command);
        commands.filter(|it| it.starts_with("kubectl placement why ")).for_each(|command| *command += &inputs);
        steps
    }

    fn rule_that_is_there(&self, finding: &Finding<'_>) -> Option<Step> {
        let helps =
            |loaded: &Loaded| self.fixer.rules_that_help(finding, &loaded.settings).map(|rules| rules.join(", "));
        if let Some(given) = &self.case.given {
            return helps(given).map(|rules| {
                Step::new(format_args!("The rule {rules} solves this. Apply those settings, with --restart."))
            });
        }
        self.case.installed.iter().flatten().find_map(|installed| {
            let (record, name) = (installed.newest(), &installed.name);
            let rules = helps(&record.loaded)?;
            Base::new(record.loaded.clone(), Some((name, record.engine))).ok().filter(|it| it.sees(&finding.workload))?;
            Some(match record.loaded.is_monitor() {
                true => Step::new(format_args!(
                    "The rule {rules} would solve this, but the installation {name} is in monitor mode. Apply its settings with --mode protect."
                ))
                .kubectl(&["placement", "get", "--name", name]),
                false => finding.restart(Step::new(format_args!(
                    "The rule {rules} is installed, and solves this once the workload is next written. It needs a restart."
                ))),
            })
        })
    }

    fn with_new_rule(&self, finding: &Finding<'_>) -> Vec<Step> {
        // Where no rule could be added or would act, the fix is for the workload's own manifest.
        let base = self.base.as_ref().filter(|base| base.sees(&finding.workload) && !finding.is_queued());
        let how: &[_] = if base.is_some() { &["--fix", "--write", FILE] } else { &["--fix", "--patch"] };
        let fix = |text: String, to: &[&str]| {
            Step::new(text).on("placement why", &finding.named_object(), &[how, to].concat())
        };
        let (besides, mut settings) =
            (finding.advice_besides_a_rule(), base.map(|it| it.loaded.clone()).unwrap_or_default().settings);
        let offer = |no_fix: &NoFix, caution: &str| {
            let step = |it: &Alternative| {
                fix(format!("A toleration would let it onto {it}{caution}."), &["--to", &it.selector])
            };
            no_fix.alternatives().iter().take(MAX_ALTERNATIVES).map(step).collect()
        };
        let fixes: Vec<_> = match &self.fixer.fix_finding(finding, &mut settings) {
            Ok(fixed) if fixed.nodes.is_empty() && finding.daemon_set.is_some() => {
                vec![fix("A rule can do that.".into(), &[])]
            }
            Ok(_) => vec![fix("A toleration would help.".into(), &[])],
            Err(no_fix @ NoFix::DifferentTaints(_)) => offer(no_fix, ""),
            Err(NoFix::ProtectedNodes(_)) if !besides.is_empty() => return besides,
            Err(no_fix @ NoFix::ProtectedNodes(_)) => offer(no_fix, ", but only if it belongs on such nodes"),
            Err(no_fix @ NoFix::PartOfPool(_)) => {
                offer(no_fix, ", but first find out why only a part of the pool has that taint")
            }
            Err(NoFix::NotByToleration | NoFix::AlreadyFits { .. } | NoFix::NodesUnknown { .. }) => {
                return finding.advice();
            }
            Err(no_fix) => {
                return [finding.advice(), vec![Step::new(format_args!("No rule can be written: {no_fix}."))]].concat();
            }
        };
        let apply: Vec<_> =
            ["placement", "apply", "-s", FILE].into_iter().chain(finding.daemon_set.map(|_| "--restart")).collect();
        [besides, fixes, Vec::from_iter(base.map(|_| Step::new("Then install the rule.").kubectl(&apply)))].concat()
    }
}
