//! Checks whether each installation works, and reports its problems.

pub(crate) mod controller;
mod gates;
mod without_checksum;

use anyhow::Result;
use controller::Rollout;
pub use controller::controller_problem;
pub use gates::HeldNode;
use policy_analysis::{Progress, Remedy, Simulation, explain, shell_word, some_of};
use policy_client::Api;
use policy_client::snapshot::DISRUPTION_BUDGETS;
use policy_cluster::Snapshot;
use policy_core::model::marks;
use policy_core::{Arena, Settings};
use policy_engines::probes::Role;
use policy_engines::{Engine, checksum};
use serde::Serialize;

use crate::installed::Installed;
use crate::installed::kinds::is_clean_up;
use crate::proof::{Prober, Proof, Subject, Verdict, causes, policy_server};
use crate::resource::Resource;
use crate::{Inventory, Target, conflicts, holds, kyverno};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// Whether all is well. If nothing is installed, the verdict is `Refuted`.
    pub verdict: Verdict,
    pub installations: Vec<Health>,
    /// The problems that belong to no installation.
    pub problems: Vec<String>,
    /// The installations that were not asked about.
    #[serde(skip)]
    pub other_names: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    pub name: String,
    pub engine: String,
    /// `protect` or `monitor`.
    pub mode: &'static str,
    pub managed_by: Option<&'static str>,
    pub verdict: Verdict,
    pub entries: Proof,
    pub held_nodes: Vec<HeldNode>,
    /// The nodes that the skip annotation exempts from the settings.
    pub skipped_nodes: Vec<String>,
    /// Each problem ends with advice on how to fix it.
    pub problems: Vec<String>,
    /// What could not be checked, apart from the entries.
    pub not_checked: Vec<String>,
    pub notes: Vec<String>,
}

/// Checks the named installation, or every installation if `name` is `None`.
pub fn check(api: &Api, name: Option<&str>, progress: &dyn Progress) -> Result<Report> {
    let inventory = Inventory::read(api)?;
    let snapshot = inventory.snapshot(api, None, policy_client::snapshot::of_workloads)?;
    let chosen = inventory.installations.iter().filter(|it| name.is_none_or(|name| name == it.name));
    let check = |installed| HealthCheck { api, inventory: &inventory, snapshot: &snapshot, installed, progress }.run();
    let installations: Vec<_> = chosen.map(check).collect::<Result<_>>()?;
    let problems = gates::unknown_gates(&inventory, &snapshot);
    let has = |verdict| installations.iter().any(|it| it.verdict == verdict);
    let is_refuted = installations.is_empty() || !problems.is_empty() || has(Verdict::Refuted);
    let names = inventory.installations.iter().map(|it| it.name.clone());
    let other_names = names.filter(|other| name.is_some_and(|name| name != other)).collect();
    Ok(Report { verdict: verdict(is_refuted, !has(Verdict::NotChecked)), installations, problems, other_names })
}

fn verdict(is_refuted: bool, is_all_checked: bool) -> Verdict {
    match (is_refuted, is_all_checked) {
        (true, _) => Verdict::Refuted,
        (false, true) => Verdict::Shown,
        (false, false) => Verdict::NotChecked,
    }
}

struct HealthCheck<'c> {
    api: &'c Api,
    inventory: &'c Inventory,
    snapshot: &'c Snapshot,
    installed: &'c Installed,
    progress: &'c dyn Progress,
}

impl HealthCheck<'_> {
    fn run(&self) -> Result<Health> {
        let (installed, record) = (self.installed, self.installed.newest());
        let unread = installed.unread.iter().map(|it| format!("you do not have permission to list {it}"));
        let causes = self.snapshot.unlisted().values().cloned().chain(unread);
        let mut health = Health {
            name: installed.name.clone(),
            engine: record.engine.to_string(),
            mode: record.loaded.mode(),
            managed_by: installed.other_manager(),
            verdict: Verdict::Refuted,
            entries: Proof::default(),
            held_nodes: Vec::new(),
            skipped_nodes: Vec::new(),
            problems: Vec::from_iter(self.unfinished()),
            not_checked: causes.map(|cause| format!("some problems may not be found, because {cause}")).collect(),
            notes: Vec::new(),
        };
        match self.inventory.as_recorded(&installed.name, record) {
            Ok(target) => self.check(&target, &mut health)?,
            Err(error) => health.problems.push(format!("{error:#}")),
        }
        health.verdict =
            verdict(!health.problems.is_empty(), health.entries.is_complete() && health.not_checked.is_empty());
        Ok(health)
    }

    fn check(&self, target: &Target, health: &mut Health) -> Result<()> {
        let (installed, revision) = (self.installed, self.installed.newest().revision.clone());
        // The expected objects are known only for a revision that this command rendered, not for the chart's.
        let mut expected = target.resources().ok().filter(|_| !revision.is_empty());
        // An earlier release installed no clean-up, and everything else works without one.
        if expected.iter().flatten().any(is_clean_up) && !installed.objects.iter().any(is_clean_up) {
            let mut without = target.clone();
            without.options.clean_up_nodes = false;
            expected = without.resources().ok();
            let advice = self.how_to_apply_again();
            health
                .notes
                .push(format!("the installation has no policy that cleans up after former gates. To add it, {advice}"));
        }
        // Kyverno's filters may have changed since the install, so the settings are checked against them again.
        let target = &mut Target { is_installed: false, ..target.clone() };
        health.notes.extend(kyverno::load_filters(self.api, target)?);
        if target.engine == Engine::Kyverno
            && let Err(refusal) = target.objects()
        {
            health.problems.push(refusal.to_string());
        }
        let target = &*target;
        let others = self.inventory.other_installations(&installed.name);
        let subject = Subject { target, revision, objects: &installed.objects, others: &others };
        health.entries = Prober::new(self.api, subject, self.snapshot, |_| true)?.try_all()?;
        self.check_objects(target, expected.as_deref(), health)?;
        self.check_conflicts(target, &others, health);
        for deployment in installed.objects.iter().filter(|it| it.is_deployment()) {
            health.problems.extend(Rollout::read(self.api, deployment.json())?.and_then(|it| it.problem()));
        }
        health.notes.extend(note_on_synthetic_probes(&health.entries));
        health.notes.extend(target.with(|it| it.caveats()));
        self.check_gates(target, health)
    }

    /// Reports missing, edited and misconfigured objects, and the likely cause of each probe that failed.
    fn check_objects(&self, target: &Target, expected: Option<&[Resource]>, health: &mut Health) -> Result<()> {
        let installed = self.installed;
        let mut faults = causes::in_objects(self.api, target, installed, expected.unwrap_or(&installed.objects))?;
        self.check_edits(expected.unwrap_or_default(), &mut faults, &mut health.notes);
        if health.entries.trials().any(|(_, it)| it.finding.verdict == Verdict::Refuted && !it.finding.does_harm) {
            faults = causes::of_failure(self.api, target, &health.entries, faults)?;
        }
        let serving = policy_server::runs(self.api, target, &installed.objects)?;
        match serving.verdict {
            Verdict::Refuted => faults.push(serving.cause),
            Verdict::NotChecked => health.not_checked.push(serving.cause),
            Verdict::Shown => {}
        }
        // An unfinished run leaves many such faults, and finishing the run fixes them.
        if installed.journal.is_none() {
            health.problems.extend(faults);
        }
        Ok(())
    }

    /// Reports conflicts with other installations or, if there are none, with the cluster's own policies.
    fn check_conflicts(&self, target: &Target, others: &[Target], health: &mut Health) {
        let conflicts = conflicts::find(target, others, self.snapshot);
        if conflicts.is_empty()
            && let Some(harm) = health.entries.harm()
        {
            health.problems.push(format!(
                "{harm}. Allow the change in the policy that refuses it, or remove that rule or gate from your \
                 settings and run `apply`"
            ));
        }
        health.problems.extend(conflicts);
    }

    fn unfinished(&self) -> Option<String> {
        let (command, name) = (self.installed.unfinished_command()?, shell_word(&self.installed.name));
        let state =
            if self.installed.locks().is_empty() { "did not finish" } else { "is still running, or was interrupted" };
        let settings = if command == "apply" { " -s FILE" } else { "" };
        Some(format!("an `{command}` {state}. To finish it, run: kubectl placement {command} --name {name}{settings}"))
    }

    fn how_to_apply_again(&self) -> String {
        let name = shell_word(&self.installed.name);
        match self.installed.other_manager() {
            Some(manager) => format!("apply the installation again with {manager}"),
            None => {
                format!("run: kubectl placement get --name {name} | kubectl placement apply --name {name} -s - --yes")
            }
        }
    }

    fn check_edits(&self, expected: &[Resource], faults: &mut Vec<String>, notes: &mut Vec<String>) {
        let advice = self.how_to_apply_again();
        let mut is_of_earlier_release = false;
        for stored in &self.installed.objects {
            let Some(today) = expected.iter().find(|it| it.is_same_as(stored)) else { continue };
            let is_as_today = checksum::of(today.json()) == checksum::of(stored.json());
            let is_intact = checksum::is_intact(stored.json());
            if is_intact.unwrap_or_else(|| without_checksum::is_intact(stored, today)) {
                is_of_earlier_release |= is_intact.is_none() || !is_as_today;
            } else {
                faults.push(format!("{stored} was edited after it was installed. To restore the object, {advice}"));
            }
        }
        let budget =
            expected.iter().find(|it| it.kind == DISRUPTION_BUDGETS.1).filter(|_| self.installed.unread.is_empty());
        if let Some(budget) = budget.filter(|it| !is_of_earlier_release && self.installed.stored(it).is_none()) {
            notes.push(format!(
                "{budget} is missing, so a drain can stop every replica of the controller. To create the budget, {advice}"
            ));
        }
        if is_of_earlier_release && self.installed.unfinished_command().is_none() {
            notes.push(format!(
                "an earlier release created this installation's objects. To update the objects, {advice}"
            ));
        }
    }

    /// Reports the held nodes, and each awaited DaemonSet that needs a restart before it can run on them.
    fn check_gates(&self, target: &Target, health: &mut Health) -> Result<()> {
        let (arena, snapshot) = (Arena::new(), self.snapshot);
        let settings = &target.acting_settings(&arena);
        if !settings.nodes.is_idle() {
            health.skipped_nodes = gates::skipped_nodes(snapshot);
        }
        if settings.nodes.gates.is_empty() {
            return Ok(());
        }
        health.held_nodes = gates::held_nodes(self.api, snapshot, settings)?;
        health.notes.extend(gates::open_without_pod(snapshot, settings));
        health.problems.extend(gates::stuck(&health.held_nodes, snapshot, settings));
        let due = snapshot.of_core_kind("Node").filter(|it| holds::is_due_for_release(&it.value(), &settings.nodes));
        let due: Vec<_> = due.map(|node| &node.identity.name).collect();
        health.notes.extend((!due.is_empty()).then(|| {
            format!(
                "these nodes will be released on their next update: {}. To update them now: kubectl annotate \
                 nodes -l {} taints-and-tolerations/wake-",
                some_of(&due),
                marks::WAITING
            )
        }));
        self.check_awaited_daemon_sets(target, settings, health)
    }

    fn check_awaited_daemon_sets(&self, target: &Target, settings: &Settings<'_>, health: &mut Health) -> Result<()> {
        let is_ours = |gate: &str| settings.nodes.gates.iter().any(|own| own.name == gate);
        let excluded_namespaces = &target.unseen_namespaces();
        let simulation = Simulation {
            snapshot: self.snapshot,
            admission: settings,
            excluded_namespaces,
            new_nodes: false,
            progress: self.progress,
        };
        for workload in explain(&simulation, settings)?.workloads {
            if workload.qualified_identity().is("apps", "DaemonSet")
                && workload.applied.iter().any(|name| is_ours(name))
            {
                let restart = Remedy::Restart(workload.identity);
                health.problems.push(format!(
                    "{} does not yet tolerate the taints of a gate, so it cannot run on held nodes. To fix this: {restart}",
                    workload.identity
                ));
            }
        }
        Ok(())
    }
}

/// Names the rules that acted only on made-up objects. Such a rule may match nothing in the cluster.
fn note_on_synthetic_probes(proof: &Proof) -> Option<String> {
    let rules = proof.with_verdict(Verdict::Shown).filter(|it| it.role == Role::Rule);
    let synthetic = rules.filter(|it| it.probes.iter().all(|probe| probe.made_from.is_none()));
    let names: Vec<_> = synthetic.map(|it| &it.entry).collect();
    (!names.is_empty()).then(|| {
        format!(
            "no existing Pod or DaemonSet was tested for {}, only invented ones. That is fine if no such workload \
             exists yet. To see which workloads match: kubectl placement explain --live",
            some_of(&names)
        )
    })
}
