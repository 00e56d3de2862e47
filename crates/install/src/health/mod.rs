//! What each installation can be shown to do, and what is wrong with it.

mod gates;

use anyhow::Result;
pub use gates::HeldNode;
use policy_analysis::fix::some_of;
use policy_analysis::{Progress, Remedy, Simulation, Snapshot, explain, shell_word};
use policy_core::Arena;
use policy_core::model::marks;
use policy_engines::probes::Role;
use policy_engines::{Engine, checksum, record};
use serde::Serialize;
use serde_json::Value;

use crate::cluster::snapshot::DISRUPTION_BUDGETS;
use crate::cluster::{Api, describe, is_same_object, items, text};
use crate::installed::Installed;
use crate::proof::{Prober, Proof, Subject, Verdict, causes, policy_server};
use crate::{Inventory, Target, clashes, holds, kyverno};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// Whether all is well. Where nothing is installed, that is refuted.
    pub verdict: Verdict,
    pub installations: Vec<Health>,
    /// Those that belong to no installation.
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
    /// Each ends with the way out.
    pub problems: Vec<String>,
    /// Beside the entries that were not checked.
    pub not_checked: Vec<String>,
    pub notes: Vec<String>,
}

/// Of every installation, or of the one that is named.
pub fn check(api: &Api, name: Option<&str>, progress: &dyn Progress) -> Result<Report> {
    let inventory = Inventory::read(api)?;
    let snapshot = inventory.snapshot(api, None)?;
    let chosen = inventory.installations.iter().filter(|it| name.is_none_or(|name| name == it.name));
    let check = |installed| Checkup { api, inventory: &inventory, snapshot: &snapshot, installed, progress }.run();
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

/// The first release wrote no checksum, other CEL, and another list of what Kyverno hides from the controller.
/// So those parts count as edited only if somebody else has written them.
fn is_as_first_released(stored: &Value, today: &Value) -> bool {
    const CEL: [&str; 4] = ["matchConditions", "variables", "mutations", "validations"];
    let unchanged_parts = |object: &Value| {
        let mut rest = object.clone();
        rest["spec"].as_object_mut().iter_mut().for_each(|spec| spec.retain(|key, _| !CEL.contains(&key.as_str())));
        if let Ok(values) = serde_json::from_str::<Value>(text(&object["data"]["values.json"])) {
            rest["data"] = Value::from_iter([values["pods"].clone(), values["nodes"].clone()]);
        }
        checksum::of(&rest)
    };
    let wrote_other_parts = |fields: &Value| {
        fields.get("f:data").is_some() || CEL.iter().any(|key| fields["f:spec"].get(format!("f:{key}")).is_some())
    };
    let wrote_record =
        |fields: &Value| fields["f:metadata"]["f:annotations"].get(format!("f:{}", record::VALUES)).is_some();
    let mut writers = items(&stored["metadata"]["managedFields"]).iter().map(|it| &it["fieldsV1"]);
    unchanged_parts(stored) == unchanged_parts(today)
        && writers.all(|fields| wrote_record(fields) || !wrote_other_parts(fields))
}

struct Checkup<'c> {
    api: &'c Api,
    inventory: &'c Inventory,
    snapshot: &'c Snapshot,
    installed: &'c Installed,
    progress: &'c dyn Progress,
}

impl Checkup<'_> {
    fn run(&self) -> Result<Health> {
        let (installed, record) = (self.installed, self.installed.newest());
        let rights = self
            .snapshot
            .missing_rights
            .values()
            .cloned()
            .chain(installed.unread.iter().map(|it| format!("list {it}")));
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
            not_checked: rights
                .map(|right| format!("problems may be missed, since you lack the right to {right}"))
                .collect(),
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
        // Only we know which objects we would have made.
        let expected = target.objects().ok().filter(|_| !revision.is_empty());
        // Kyverno's filters may have changed since, and so may what we refuse.
        let target = &mut Target { is_installed: false, ..target.clone() };
        health.notes.extend(kyverno::adopt_filters(self.api, target)?);
        if target.engine == Engine::Kyverno
            && let Err(refusal) = target.objects()
        {
            health.problems.push(refusal.to_string());
        }
        let target = &*target;
        let others = self.inventory.beside(&installed.name);
        let subject = Subject { target, revision, objects: &installed.objects, others: &others };
        health.entries = Prober::new(self.api, subject, self.snapshot, |_| true)?.try_all()?;

        let mut faults =
            causes::in_objects(self.api, target, installed, expected.as_ref().unwrap_or(&installed.objects))?;
        self.check_edits(expected.as_deref().unwrap_or_default(), &mut faults, &mut health.notes);
        if health.entries.trials().any(|(_, it)| it.finding.verdict == Verdict::Refuted && !it.finding.does_harm) {
            faults = causes::of_failure(self.api, target, &health.entries, faults)?;
        }
        let serving = policy_server::runs(self.api, target, &installed.objects)?;
        match serving.verdict {
            Verdict::Refuted => faults.push(serving.cause),
            Verdict::NotChecked => health.not_checked.push(serving.cause),
            Verdict::Shown => {}
        }
        // A half-done job has all sorts of faults, and finishing it mends them.
        if installed.journal.is_none() {
            health.problems.extend(faults);
        }
        let clashes = clashes::find(target, &others, self.snapshot);
        let harm = health.entries.harm().filter(|_| clashes.is_empty());
        health.problems.extend(
            harm.map(|it| format!("{it}. Have that policy allow the change, or apply settings without that entry")),
        );
        health.problems.extend(clashes);
        let is_down = |it: &&Value| {
            it["kind"] == "Deployment" && it["status"]["availableReplicas"].as_u64().unwrap_or_default() == 0
        };
        let down = installed.objects.iter().filter(is_down);
        health
            .problems
            .extend(down.map(|it| format!("the controller is not running: see its Pods, of {}", describe(it))));
        let rules = health.entries.with_verdict(Verdict::Shown).filter(|it| it.role == Role::Rule);
        let made_up = rules.filter(|it| it.probes.iter().all(|probe| probe.made_from.is_none()));
        let made_up: Vec<_> = made_up.map(|it| &it.entry).collect();
        health.notes.extend((!made_up.is_empty()).then(|| {
            format!(
                "only made-up objects were tried for {}. To see what matches in the cluster: kubectl placement explain --live",
                some_of(&made_up)
            )
        }));
        health.notes.extend(target.with(|it| it.caveats()));
        self.check_gates(target, health)
    }

    fn unfinished(&self) -> Option<String> {
        let (command, name) = (self.installed.unfinished_command()?, shell_word(&self.installed.name));
        let state =
            if self.installed.locks().is_empty() { "did not finish" } else { "is still at work, or was interrupted" };
        let settings = if command == "apply" { " -s FILE, with your settings" } else { "" };
        Some(format!("an {command} {state}: to finish it, run kubectl placement {command} --name {name}{settings}"))
    }

    fn check_edits(&self, expected: &[Value], faults: &mut Vec<String>, notes: &mut Vec<String>) {
        let name = shell_word(&self.installed.name);
        let way_out = match self.installed.other_manager() {
            Some(manager) => format!("have {manager} write it again"),
            None => {
                format!("run kubectl placement get --name {name} | kubectl placement apply --name {name} -s - --yes")
            }
        };
        let mut is_of_earlier_release = false;
        for stored in &self.installed.objects {
            let Some(today) = expected.iter().find(|it| is_same_object(it, stored)) else { continue };
            let (is_as_today, is_intact) = (checksum::of(today) == checksum::of(stored), checksum::is_intact(stored));
            if is_intact.unwrap_or_else(|| is_as_first_released(stored, today)) {
                is_of_earlier_release |= is_intact.is_none() || !is_as_today;
            } else {
                faults.push(format!("{} was edited after it was installed: {way_out}", describe(stored)));
            }
        }
        let budget =
            expected.iter().find(|it| it["kind"] == DISRUPTION_BUDGETS.1).filter(|_| self.installed.unread.is_empty());
        if let Some(budget) = budget.filter(|it| !is_of_earlier_release && self.installed.stored(it).is_none()) {
            notes.push(format!("{} is missing, so a drain can stop every replica: {way_out}", describe(budget)));
        }
        if is_of_earlier_release && self.installed.unfinished_command().is_none() {
            notes.push(format!("an earlier release made these objects. To bring them up to date, {way_out}"));
        }
    }

    /// Finds the held nodes, and the restarts without which an awaited DaemonSet cannot get onto them.
    fn check_gates(&self, target: &Target, health: &mut Health) -> Result<()> {
        let (arena, snapshot) = (Arena::new(), self.snapshot);
        let settings = &target.acting_settings(&arena);
        if !settings.nodes.is_idle() {
            health.skipped_nodes = gates::skipped_nodes(snapshot);
        }
        if settings.nodes.gates.is_empty() {
            return Ok(());
        }
        let is_ours = |gate: &str| settings.nodes.gates.iter().any(|own| own.name == gate);
        health.held_nodes = gates::held_nodes(self.api, snapshot, settings)?;
        health.notes.extend(gates::open_without_pod(snapshot, settings));
        health.problems.extend(gates::stuck(&health.held_nodes, snapshot, settings));
        let due = snapshot.of_core_kind("Node").filter(|it| holds::released(&it.value(), &settings.nodes).is_some());
        let due: Vec<_> = due.map(|node| &node.identity.name).collect();
        health.notes.extend((!due.is_empty()).then(|| {
            format!(
                "only a write is missing to release {}. To send one: kubectl annotate nodes -l {} taints-and-tolerations/wake-",
                some_of(&due),
                marks::WAITING
            )
        }));
        let excluded_namespaces = &target.unseen_namespaces();
        let simulation = Simulation {
            snapshot,
            admission: settings,
            excluded_namespaces,
            new_nodes: false,
            progress: self.progress,
        };
        for workload in explain(&simulation, settings)?.workloads {
            if workload.qualified_identity().is("apps", "DaemonSet")
                && workload.applied.iter().any(|name| is_ours(name))
            {
                let restart = Remedy::Restart(workload.identity.clone());
                health
                    .problems
                    .push(format!("{} does not yet tolerate the gate that waits for it: {restart}", workload.identity));
            }
        }
        Ok(())
    }
}
