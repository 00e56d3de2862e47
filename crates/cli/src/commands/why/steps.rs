//! What to do about each finding, given what is installed.

use policy_analysis::fix::{Alternative, Fixer, NoFix};
use policy_analysis::{Finding, Step};
use policy_cluster::Object;
use rayon::prelude::*;

use super::Arguments;
use crate::cluster::{BaseSettings, ClusterState};
use crate::settings::Loaded;

/// The most values of `--to` that are suggested. `--fix` lists all of them.
const MAX_ALTERNATIVES: usize = 3;
const FILE: &str = "placement.yaml";

pub fn for_each(
    arguments: &Arguments,
    cluster: &ClusterState,
    fixer: &Fixer<'_>,
    findings: &[Finding<'_>],
) -> Vec<Vec<Step>> {
    let adviser = Adviser {
        arguments,
        cluster,
        fixer,
        base: BaseSettings::of(&arguments.inputs.installation_flag, cluster, None).ok(),
    };
    findings.par_iter().map(|finding| adviser.steps(finding)).collect()
}

/// The steps after installing a rule that is for new Pods only.
pub fn replace_pods(finding: &Finding<'_>) -> Vec<Step> {
    let step = || {
        Step::new(
            "The rule is for new Pods only, because an existing Pod cannot be kept off other nodes with the same \
             taint. After you install the rule, replace the Pending Pods.",
        )
    };
    if finding.workload.is("apps", "Deployment") {
        return vec![finding.restart(step())];
    }
    // Nothing creates a Pod without a controller again, so no command is offered that deletes one.
    let replace =
        |pod: &&Object| if pod.controller.is_some() { step().on("delete", &pod.identity, &[]) } else { step() };
    finding.pods.iter().map(replace).collect()
}

struct Adviser<'a> {
    arguments: &'a Arguments,
    cluster: &'a ClusterState,
    fixer: &'a Fixer<'a>,
    /// `None` if `--fix` could not tell which settings to add to.
    base: Option<BaseSettings>,
}

impl Adviser<'_> {
    fn steps(&self, finding: &Finding<'_>) -> Vec<Step> {
        let mut steps = match self.existing_rule(finding) {
            Some(steps) => [finding.advice_besides_a_rule(), steps].concat(),
            None => self.with_new_rule(finding),
        };
        // A suggested `why` command must read the same inputs as this run.
        let inputs = self.arguments.inputs.as_command_line();
        let commands = steps.iter_mut().flat_map(|step| &mut step.command);
        commands.filter(|it| it.starts_with("kubectl placement why ")).for_each(|command| *command += &inputs);
        steps
    }

    fn existing_rule(&self, finding: &Finding<'_>) -> Option<Vec<Step>> {
        let helps = |loaded: &Loaded| {
            let rules = self.fixer.rules_that_help(finding, &loaded.settings)?;
            Some((rules.names.join(", "), rules.are_for_new_pods))
        };
        if let Some(given) = &self.cluster.given {
            let (rules, are_for_new_pods) = helps(given)?;
            let step = Step::new(format_args!("The rule {rules} solves this. Install the settings:"));
            let mut steps = vec![self.with_apply_command(step, self.arguments.inputs.settings.as_flags(), true)];
            if are_for_new_pods {
                steps.extend(replace_pods(finding));
            }
            return Some(steps);
        }
        self.cluster.installed.iter().flatten().find_map(|installed| {
            let (record, name) = (installed.newest(), &installed.name);
            let (rules, _) = helps(&record.loaded)?;
            BaseSettings::new(record.loaded.clone(), Some((name, record.engine)))
                .ok()
                .filter(|it| it.sees_namespace_of(&finding.workload))?;
            Some(vec![match record.loaded.is_monitor() {
                true => Step::new(format_args!(
                    "The rule {rules} would solve this, but the installation {name} is in monitor mode. Save the \
                     output of the next command as {FILE}, then run `kubectl placement apply -s {FILE} --name {name} \
                     --mode protect`."
                ))
                .kubectl(&["placement", "get", "--name", name]),
                false => finding.restart(Step::new(format_args!(
                    "The rule {rules} is installed, and solves this when the workload is next updated. Restart the \
                     workload."
                ))),
            }])
        })
    }

    fn with_new_rule(&self, finding: &Finding<'_>) -> Vec<Step> {
        // If a rule cannot be added or would have no effect, the fix is a patch for the workload's own manifest.
        let base = self.base.as_ref().filter(|base| base.sees_namespace_of(&finding.workload) && !finding.is_queued());
        let how: &[_] = if base.is_some() { &["--fix", "--write", FILE] } else { &["--fix", "--patch"] };
        let fix = |text: String, to: &[&str]| {
            Step::new(text).on("placement why", &finding.named_object(), &[how, to].concat())
        };
        let (besides, mut settings) =
            (finding.advice_besides_a_rule(), base.map(|it| it.loaded.clone()).unwrap_or_default().settings);
        let offer = |no_fix: &NoFix, caution: &str| {
            let step = |it: &Alternative| {
                fix(format!("A toleration would allow the workload on {it}{caution}."), &["--to", &it.selector])
            };
            no_fix.alternatives().iter().take(MAX_ALTERNATIVES).map(step).collect()
        };
        let fixed = self.fixer.fix_finding(finding, &mut settings);
        let fixes: Vec<_> = match &fixed {
            Ok(fixed) if fixed.nodes.is_empty() && finding.daemon_set.is_some() => {
                vec![fix("A rule can keep the DaemonSet off virtual and Fargate nodes.".into(), &[])]
            }
            Ok(_) => vec![fix("A toleration would help.".into(), &[])],
            Err(no_fix @ NoFix::DifferentTaints(_)) => offer(no_fix, ""),
            Err(NoFix::ProtectedNodes(_)) if !besides.is_empty() => return besides,
            Err(no_fix @ NoFix::ProtectedNodes(_)) => {
                offer(no_fix, ". Add the toleration only if the workload belongs on such nodes")
            }
            Err(no_fix @ NoFix::PartOfPool(_)) => offer(
                no_fix,
                ". Only some nodes of the pool have this taint, so first check that the taint is permanent",
            ),
            Err(NoFix::NotByToleration | NoFix::AlreadyFits { .. } | NoFix::NodesUnknown { .. }) => {
                return finding.advice();
            }
            Err(no_fix) => {
                return [finding.advice(), vec![Step::new(format_args!("`--fix` cannot write a rule: {no_fix}."))]]
                    .concat();
            }
        };
        let install = base.map(|_| {
            let file = ["-s", FILE].map(str::to_owned).into_iter();
            self.with_apply_command(Step::new("Then install the rule."), file, finding.daemon_set.is_some())
        });
        let must_replace = install.is_some() && fixed.is_ok_and(|it| it.is_for_new_pods);
        let replace = if must_replace { replace_pods(finding) } else { Vec::new() };
        [besides, fixes, Vec::from_iter(install), replace].concat()
    }

    /// The command has the `--name` of this run, so that it changes the same installation.
    fn with_apply_command(&self, step: Step, settings_flags: impl Iterator<Item = String>, restarts: bool) -> Step {
        let settings_flags: Vec<_> = settings_flags.collect();
        let mut words = vec!["placement", "apply"];
        words.extend(settings_flags.iter().map(String::as_str));
        words.extend(self.arguments.inputs.installation_flag.name.iter().flat_map(|name| ["--name", name]));
        words.extend(restarts.then_some("--restart"));
        step.kubectl(&words)
    }
}
