//! The steps that change nothing. They wait until new policies act, or until deleted policies stop acting.

use std::thread::sleep;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use policy_client::give_up;
use policy_client::snapshot::PODS;
use policy_engines::probes::{Entry, Role};
use policy_engines::{COMPONENT_LABEL, CONTROLLER, Engine, record};

use super::{Execution, POLICY_RELOAD, ProgressMessage, Stop};
use crate::health::controller::{Outlook, deployment_of};
use crate::installed;
use crate::installed::kinds::{KUBEWARDEN_POLICIES, Purpose};
use crate::plan::Section;
use crate::proof::{Prober, Proof, Subject, Verdict, causes, policy_server};
use crate::resource::{self, Pod, Resource};
use crate::{Inventory, Loaded, Target, earlier_module};

const ADVICE_AFTER_HARM: &str = "Allow the change in the policy that refuses it, or narrow the `match` in your \
    settings. Then run `apply` again.";
const ADVICE_IF_UNVERIFIED: &str = "Fix the new engine, or allow the dry runs that the cluster refuses. Then run \
    `apply` again. To change engines without this check, run `uninstall` first.";

impl Section {
    fn has(self, role: Role) -> bool {
        role.is_for_nodes() == (self == Self::Nodes)
    }
}

impl Execution<'_> {
    fn target(&self) -> Result<&Target> {
        self.plan.facts.target.as_ref().context("only apply has a target")
    }

    fn with_prober<T>(
        &self,
        (target, others): (&Target, &[Target]),
        counts: impl Fn(&Entry) -> bool,
        work: impl FnOnce(&mut Prober<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut objects = target.resources().unwrap_or_default();
        objects.extend(self.plan.facts.installed().into_iter().flat_map(|it| it.objects.clone()));
        let subject = Subject { target, revision: target.revision(), objects: &objects, others };
        work(&mut Prober::new(self.api, subject, &self.plan.facts.snapshot, counts)?)
    }

    pub(super) fn prove(&mut self, section: Section, bridged: Option<&Loaded>) -> Result<(), Stop> {
        let (target, facts) = (self.target()?, &self.plan.facts);
        // Another installation may have been added since the plan was made.
        let others = Inventory { installations: installed::policies(self.api)?, ..facts.inventory.clone() }
            .other_installations(&facts.name);
        let proof = self.with_prober(
            (target, &others),
            |entry| section.has(entry.role),
            |prober| {
                bridged.map_or(Ok(()), |bridged| prober.while_bridged(bridged))?;
                self.wait_until_acting(target, section, prober)
            },
        );
        let new_setting = if section == Section::Nodes { earlier_module::FOR_NODES } else { earlier_module::FOR_PODS };
        let proof = match proof {
            Err(error) if earlier_module::may_refuse(facts, new_setting) => {
                return Err(Stop::RollBack { cause: format!("{error:#}"), advice: earlier_module::ADVICE });
            }
            proof => proof?,
        };
        if let Some(cause) = proof.harm() {
            return Err(Stop::RollBack { cause, advice: ADVICE_AFTER_HARM });
        }
        let entries = &mut self.outcome.proof.0;
        entries.retain(|it| !section.has(it.role));
        entries.extend(proof.0);
        Ok(())
    }

    /// Waits until no probe is refuted. Returns at once if a probe shows harm.
    fn wait_until_acting(&self, target: &Target, section: Section, prober: &mut Prober<'_>) -> Result<Proof> {
        let start = Instant::now();
        let look = || {
            let is_reloaded = self.written.is_empty() || start.elapsed() >= POLICY_RELOAD;
            let proof = prober.try_until(|it| it.verdict == Verdict::Refuted)?;
            let pending = self.still_starting(target, section, &proof)?;
            let has_doubt = proof.trials().any(|(_, it)| it.finding.verdict != Verdict::Shown) || !proof.is_complete();
            // A probe that is refused now may pass, or do harm, after the API server has loaded the policy.
            let is_final = proof.0.is_empty() || is_reloaded || !has_doubt;
            let is_over =
                proof.harm().is_some() || (proof.count(Verdict::Refuted) == 0 && pending.is_none() && is_final);
            Ok((proof, pending, is_over))
        };
        let (proof, pending, is_over) = self.deadline.at_least(POLICY_RELOAD).poll(look, |(.., is_over)| *is_over)?;
        if is_over {
            return Ok(proof);
        }
        let proof = prober.try_all()?;
        let failure = proof.trials().find(|(_, it)| it.finding.verdict == Verdict::Refuted);
        match (failure.filter(|_| proof.harm().is_none()), pending) {
            (Some((entry, trial)), _) => {
                let causes = self.causes(target, &proof)?.join("\n");
                give_up(&format!("{} does not act on {trial}: {}\n{causes}", entry.entry, trial.finding.cause))
            }
            (None, Some(pending)) if proof.harm().is_none() => give_up(&pending),
            _ => Ok(proof),
        }
    }

    fn causes(&self, target: &Target, proof: &Proof) -> Result<Vec<String>> {
        // The plan has yet to create the objects of its later steps.
        let mut expected = target.resources()?;
        let inventory = Inventory::read(self.api)?;
        let installed = inventory
            .named(&target.name)
            .context("the installation was deleted while this command ran. Run this command again")?;
        expected.retain(|it| installed.stored(it).is_some());
        let mut causes =
            causes::of_failure(self.api, target, proof, causes::in_objects(self.api, target, installed, &expected)?)?;
        let kept = self.plan.earlier.iter().map(|it| it.engine).find(|engine| *engine != target.engine);
        if let Some(old) = kept {
            causes.push(format!(
                "The policies on {old} are still installed. To stay on {old}, run `apply` with --engine {old}"
            ));
        }
        Ok(causes)
    }

    /// Describes a component that does not run the new revision yet. Probes cannot detect this, because each probe
    /// reaches only one replica.
    fn still_starting(&self, target: &Target, section: Section, proof: &Proof) -> Result<Option<String>> {
        if target.engine == Engine::Kubewarden
            && let Some(pending) = self.kubewarden_rollout(target, section, proof)?
        {
            return Ok(Some(pending));
        }
        let Some(deployment) = deployment_of(target).filter(|_| section == Section::Nodes) else { return Ok(None) };
        let revision = target.revision();
        let labels = format!("{COMPONENT_LABEL}={CONTROLLER},{}={}", record::INSTANCE_LABEL, target.name);
        let pods: Vec<Pod> = resource::list(self.api, PODS, &target.with(|it| it.helper_namespace()), &labels)?;
        let is_older = |pod: &&Pod| pod.is_running() && pod.metadata.annotation(record::REVISION) != revision;
        let Some(older) = pods.iter().find(is_older) else { return Ok(None) };
        // An old replica stays until a new replica is Ready.
        if let Some(fault) = self.controller_fault(&deployment)?.filter(|it| it.outlook >= Outlook::Failing) {
            bail!("the controller does not start. {}", fault.cause);
        }
        Ok(Some(format!("{older} still runs with the older settings")))
    }

    /// Describes what Kubewarden has not rolled out yet, if anything.
    fn kubewarden_rollout(&self, target: &Target, section: Section, proof: &Proof) -> Result<Option<String>> {
        let revision = target.revision();
        let mut policies = Resource::all(self.api.list(KUBEWARDEN_POLICIES, "", "")?)?;
        let is_of_section = |policy: &Resource| (Purpose::of(policy) == Purpose::Nodes) == (section == Section::Nodes);
        policies.retain(|policy| policy.metadata.annotation(record::REVISION) == revision && is_of_section(policy));
        let is_unready = |policy: &&Resource| {
            policy.kubewarden_policy().map(|it| &it.status).is_some_and(|status| {
                let is_inactive = proof.count(Verdict::Shown) == 0 && status.policy_status.as_deref() != Some("active");
                is_inactive || status.conditions.has("PolicyUniquelyReachable", "False")
            })
        };
        if let Some(policy) = policies.iter().find(is_unready) {
            return Ok(Some(format!("Kubewarden has not yet made {policy} active on every replica")));
        }
        let serving = policy_server::runs(self.api, target, &policies)?;
        Ok((serving.verdict == Verdict::Refuted).then_some(serving.cause))
    }

    /// Checks that the new engine works before the policies on the old engine are deleted.
    pub(super) fn prove_successor(&self, section: Section, earlier: &[Target]) -> Result<(), Stop> {
        let target = self.target()?;
        // On Kyverno only the controller holds nodes, and an earlier step has waited for it.
        if !target.acts() || (section == Section::Nodes && target.engine == Engine::Kyverno) {
            return Ok(());
        }
        let of_section = || self.outcome.proof.0.iter().filter(|it| section.has(it.role));
        let is_anything_shown = of_section().any(|it| it.finding.verdict == Verdict::Shown);
        for old in earlier.iter().filter(|it| it.acts()) {
            let was = self.with_prober((old, &[]), |entry| section.has(entry.role), |prober| prober.try_all())?;
            let was_shown = |entry: &str| was.with_verdict(Verdict::Shown).any(|it| it.entry == entry);
            let mut unproven = of_section().filter(|it| it.finding.verdict != Verdict::Shown);
            if let Some(it) = unproven.find(|it| was_shown(&it.entry) || (!is_anything_shown && !was.0.is_empty())) {
                let (new, old) = (target.engine, old.engine);
                let cause = format!(
                    "{} could not be verified on {new}, so the policies on {old} stay installed: {}",
                    it.entry, it.finding.cause
                );
                return Err(Stop::RollBack { cause, advice: ADVICE_IF_UNVERIFIED });
            }
        }
        Ok(())
    }

    pub(super) fn await_guards(&self, earlier: &[Target]) -> Result<()> {
        let target = self.target()?;
        for old in earlier {
            self.with_prober(
                (old, &[]),
                |_| false,
                |prober| {
                    let pending = |refusal| {
                        format!(
                            "a guard on {} still refuses a toleration that the new rules add: {refusal}",
                            old.engine
                        )
                    };
                    self.deadline.wait_until(|| Ok(prober.refusal_of_pods_changed_by(target)?.map(pending)))
                },
            )?;
        }
        // The other API servers must load the guards too, not only the server that answered.
        sleep(POLICY_RELOAD);
        Ok(())
    }

    /// This needs its own check, because a guard's own probes also pass while the guard is still widened.
    pub(super) fn await_narrow_guards(&self, earlier: &[Target]) -> Result<()> {
        let wait = |prober: &mut Prober<'_>| {
            let pending = || "a guard still allows a toleration that only a removed rule added".to_owned();
            let timeout = self.deadline.at_least(POLICY_RELOAD);
            earlier
                .iter()
                .try_for_each(|old| timeout.wait_until(|| Ok(prober.admits_pods_changed_by(old)?.then(pending))))
        };
        self.with_prober((self.target()?, &[]), |_| false, wait)
    }

    pub(super) fn await_deleted_policies(&self, earlier: &[Target]) -> Result<()> {
        let start = Instant::now();
        for old in earlier {
            self.with_prober(
                (old, &[]),
                |_| true,
                |prober| {
                    let pending = || format!("the deleted policies on {} still act", old.engine);
                    self.deadline.at_least(POLICY_RELOAD).wait_until(|| Ok(prober.still_acts()?.then(pending)))
                },
            )?;
        }
        sleep(POLICY_RELOAD.saturating_sub(start.elapsed()));
        Ok(())
    }

    /// A failure is only a warning, because a broken engine must not block its own removal. The next step updates the
    /// nodes without the engine's help.
    pub(super) fn await_interim_gates(&self, interim: &Target) {
        let wait = |prober: &mut Prober<'_>| self.wait_until_acting(interim, Section::Nodes, prober);
        if let Err(error) = self.with_prober((interim, &[]), |entry| entry.role == Role::Gate, wait) {
            let cause = format!("{error:#}").lines().next().unwrap_or_default().to_owned();
            (self.tell)(ProgressMessage::Warning(format!(
                "the engine does not run the retired gates, so this command updates the nodes \
                 itself: {cause}"
            )));
        }
    }
}
