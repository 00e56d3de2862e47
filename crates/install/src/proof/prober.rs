//! Sending the probes of one revision, and judging each answer.

use std::time::{Duration, Instant};

use anyhow::Result;
use policy_analysis::{admit, is_refusal_by_quota};
use policy_client::{Api, MAX_REQUESTS, Refusal, Reply, side_by_side};
use policy_cluster::Snapshot;
use policy_core::Arena;
use policy_engines::probes::{self, Entry, Expectation, Namespaces};
use policy_engines::{Engine, PATH_PREFIXES};
use serde_json::Value;

use super::probe::{Chooser, Probe, Write};
use super::{EntryProof, Finding, Proof, Verdict};
use crate::resource::Resource;
use crate::samples::{creation_of, namespaces_of};
use crate::{Loaded, Target, conflicts};

/// The message of both kinds of guard contains this text, on every engine and in every release.
const GUARD_MESSAGE_PART: &str = "remove or narrow it";
/// No revision has this name, so a probe for it shows what the cluster does without us.
const NO_REVISION: &str = "none";
/// A webhook that is down makes every probe slow. After this many slow failures, the other probes are left out.
const MAX_SLOW_FAILURES: usize = 3;
const SLOW: Duration = Duration::from_secs(1);

/// What is probed.
pub struct Subject<'s> {
    pub target: &'s Target,
    /// Empty for the chart's policies, which answer every probe.
    pub revision: String,
    /// The revision's policies and webhooks. A refusal from the API server names the policy or webhook that refused.
    pub objects: &'s [Resource],
    /// The other installations.
    pub others: &'s [Target],
}

pub struct Prober<'p> {
    api: &'p Api,
    subject: Subject<'p>,
    namespaces: Namespaces,
    entries: Vec<(Entry, Vec<(Probe, Finding)>)>,
}

impl<'p> Prober<'p> {
    pub fn new(
        api: &'p Api,
        subject: Subject<'p>,
        snapshot: &Snapshot,
        counts: impl Fn(&Entry) -> bool,
    ) -> Result<Self> {
        let (arena, target, namespaces) = (Arena::new(), subject.target, namespaces_of(snapshot));
        let mut entries = target.with(|it| probes::entries(it, &namespaces));
        entries.retain(counts);
        let chooser = Chooser {
            api,
            settings: &target.settings(&arena),
            namespaces: &namespaces,
            unseen_namespaces: target.unseen_namespaces(),
            probes_nodes: target.engine != Engine::Kyverno,
        };
        let untried = |probe| {
            (
                probe,
                Finding::not_checked("this dry run was not sent, because the engine did not answer earlier dry runs"),
            )
        };
        let probes = chooser.probes_of(&entries, snapshot)?.into_iter().map(|it| it.into_iter().map(untried).collect());
        Ok(Self { api, subject, entries: entries.into_iter().zip(probes).collect(), namespaces })
    }

    /// Leaves out the probes that a widened guard allows while it follows the `bridged` settings.
    pub fn while_bridged(&mut self, bridged: &Loaded) -> Result<()> {
        let arena = Arena::new();
        let settings = bridged.read(&arena)?;
        for (entry, probes) in self.entries.iter_mut().filter(|(it, _)| it.expected != Expectation::Changed) {
            probes.retain(|(probe, _)| entry.acts_on(&settings, &self.namespaces, &probe.object));
        }
        self.entries.retain(|(entry, probes)| !probes.is_empty() || entry.synthetic.is_err());
        Ok(())
    }

    /// Sends each probe that has shown nothing yet.
    pub fn try_all(&mut self) -> Result<Proof> {
        self.try_until(|_| false)
    }

    /// Like `try_all`, but stops after the batch with the first finding for which `is_enough` returns true.
    pub fn try_until(&mut self, is_enough: impl Fn(&Finding) -> bool) -> Result<Proof> {
        let (mut entries, mut slow_failures) = (std::mem::take(&mut self.entries), 0);
        let mut open = Vec::new();
        for (entry, probes) in &mut entries {
            let unshown = probes.iter_mut().filter(|(_, it)| it.verdict != Verdict::Shown);
            open.extend(unshown.map(|(probe, finding)| (&*entry, &*probe, finding)));
        }
        // One probe goes ahead alone, so that a wait for the engine costs one request at a time.
        let ahead = open.len().min(1);
        let (first, others) = open.split_at_mut(ahead);
        for batch in [first].into_iter().chain(others.chunks_mut(MAX_REQUESTS)) {
            let answers = side_by_side(batch, |(entry, probe, _)| {
                let start = Instant::now();
                self.judge(entry, probe).map(|finding| (finding, start.elapsed()))
            });
            for ((.., finding), answer) in batch.iter_mut().zip(answers) {
                let (found, took) = answer?;
                slow_failures += usize::from(found.verdict == Verdict::Refuted && took > SLOW);
                **finding = found;
            }
            if batch.iter().any(|(.., finding)| is_enough(finding)) || slow_failures >= MAX_SLOW_FAILURES {
                break;
            }
        }
        self.entries = entries;
        let proof_of = |(entry, probes): &(Entry, Vec<(Probe, Finding)>)| {
            EntryProof::new(entry, probes.iter().map(|(probe, finding)| probe.trial(finding.clone())).collect())
        };
        Ok(Proof(self.entries.iter().map(proof_of).collect()))
    }

    /// Whether the subject still does what some probe expects of it.
    pub fn still_acts(&self) -> Result<bool> {
        for (entry, probes) in &self.entries {
            for (probe, _) in probes.iter().filter(|(probe, _)| probe.write == Write::Create) {
                match self.judge(entry, probe)?.verdict {
                    Verdict::Shown => return Ok(true),
                    Verdict::Refuted => break,
                    Verdict::NotChecked => {}
                }
            }
        }
        Ok(false)
    }

    /// Returns the message with which a guard of the subject refuses a Pod only because `mutating` has changed the Pod.
    pub fn refusal_of_pods_changed_by(&self, mutating: &Target) -> Result<Option<String>> {
        for pod in self.pods_changed_by(mutating)? {
            let refusal = Probe::synthetic(pod).send(self.api, Some(&self.subject.revision))?.err();
            if let Some(refusal) = refusal.filter(|it| self.is_ours(it)) {
                return Ok(Some(refusal.message));
            }
        }
        Ok(None)
    }

    /// Whether the cluster admits a Pod that `mutating` has changed, though the subject's settings refuse it.
    pub fn admits_pods_changed_by(&self, mutating: &Target) -> Result<bool> {
        let arena = Arena::new();
        let guards = self.subject.target.acting_settings(&arena);
        let unseen = self.subject.target.unseen_namespaces();
        for pod in self.pods_changed_by(mutating)? {
            let is_seen = !unseen.iter().any(|name| pod["metadata"]["namespace"] == *name);
            // A guard may leave kube-system alone, so that an outage cannot stop the cluster.
            let is_guarded = is_seen && pod["metadata"]["namespace"] != "kube-system";
            if is_guarded
                && admit(&creation_of(&pod), &guards, &self.namespaces)?.rejection.is_some()
                && Probe::synthetic(pod).send(self.api, Some(&self.subject.revision))?.is_ok()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Takes the made-up Pods that the subject admits, and returns them as changed by the rules of `mutating`.
    fn pods_changed_by(&self, mutating: &Target) -> Result<Vec<Value>> {
        let (arena, mut pods) = (Arena::new(), Vec::new());
        let (rules, guards) = (mutating.acting_settings(&arena), self.subject.target.acting_settings(&arena));
        let entries = mutating.with(|it| probes::entries(it, &self.namespaces));
        let changing = entries.into_iter().filter(|it| it.expected == Expectation::Changed);
        for pod in changing.filter_map(|it| it.synthetic.ok()?.into_iter().find(|it| it["kind"] == "Pod")) {
            let verdict = |settings| admit(&creation_of(&pod), settings, &self.namespaces);
            if verdict(&guards)?.rejection.is_none() {
                pods.extend(verdict(&rules)?.changed);
            }
        }
        Ok(pods)
    }

    fn judge(&self, entry: &Entry, probe: &Probe) -> Result<Finding> {
        let target = self.subject.target;
        if !target.acts() && target.engine == Engine::Kubewarden {
            return Ok(Finding::not_checked(
                "in monitor mode, Kubewarden only writes to its log, so a dry run shows nothing",
            ));
        }
        let reply = match probe.send(self.api, Some(&self.subject.revision))? {
            Ok(reply) => reply,
            Err(refusal) => return self.judge_refusal(entry, probe, refusal),
        };
        let warned = |words| match reply.warnings.iter().any(|warning| warning.contains(words)) {
            true => Finding::shown(),
            false => Finding::refuted("the API server returned no warning for the probe"),
        };
        match entry.expected {
            Expectation::Changed if target.acts() => self.judge_change(entry, probe, reply),
            Expectation::Changed => Ok(warned("would change")),
            Expectation::Refused if target.acts() => Ok(Finding::refuted("the test object was not refused")),
            Expectation::Refused | Expectation::Warned => Ok(warned(GUARD_MESSAGE_PART)),
        }
    }

    fn judge_refusal(&self, entry: &Entry, probe: &Probe, refusal: Refusal) -> Result<Finding> {
        let acts = self.subject.target.acts();
        if self.is_ours(&refusal) {
            let is_expected =
                acts && entry.expected == Expectation::Refused && refusal.message.contains(GUARD_MESSAGE_PART);
            return Ok(if is_expected { Finding::shown() } else { Finding::refuted(refusal.message) });
        }
        if acts
            && entry.expected == Expectation::Changed
            && let Some(without_us) = self.without_us(probe)?
            && is_due_to_us(&without_us, &refusal)
        {
            // Sending the probe again rules out a temporary failure that ended between the two requests.
            if let Err(again) = probe.send(self.api, Some(&self.subject.revision))?
                && is_due_to_us(&without_us, &again)
            {
                return Ok(Finding::harm(again.message));
            }
        }
        Ok(Finding::not_checked(refusal.message))
    }

    fn judge_change(&self, entry: &Entry, probe: &Probe, reply: Reply) -> Result<Finding> {
        if self.lacks_change(entry, probe, reply.object) {
            return Ok(Finding::refuted("the test object was not changed"));
        }
        if self
            .without_us(probe)?
            .and_then(Result::ok)
            .is_some_and(|reply| !self.lacks_change(entry, probe, reply.object))
        {
            return Ok(Finding::not_checked("something else in the cluster makes the same change"));
        }
        Ok(self.refusal_with_other_installations(probe)?.map_or_else(Finding::shown, Finding::harm))
    }

    /// Whether the entry would still change what the API server made of the probe.
    fn lacks_change(&self, entry: &Entry, probe: &Probe, mut result: Value) -> bool {
        let arena = Arena::new();
        let settings = self.subject.target.settings(&arena);
        // Another name or label could take the result out of the entry's match, though nothing was added.
        if !entry.role.is_for_nodes() {
            result["metadata"] = probe.object["metadata"].clone();
        }
        match probe.write {
            Write::EmptyUpdate => entry.changes_stored(&settings, &self.namespaces, &result),
            Write::Create | Write::Restart => entry.acts_on(&settings, &self.namespaces, &result),
        }
    }

    /// The answer to the probe without this installation. `None` if its policies cannot be told to ignore the probe.
    fn without_us(&self, probe: &Probe) -> Result<Option<Result<Reply, Refusal>>> {
        (!self.subject.revision.is_empty()).then(|| probe.send(self.api, Some(NO_REVISION))).transpose()
    }

    /// A real request passes through every installation. Returns the refusal if each installation alone admits the
    /// probe, but all of them together do not.
    fn refusal_with_other_installations(&self, probe: &Probe) -> Result<Option<String>> {
        let others = self.subject.others;
        if others.is_empty() {
            return Ok(None);
        }
        let Some(refusal) = probe.send(self.api, None)?.err().filter(|it| !self.is_ours(it)) else { return Ok(None) };
        for other in others {
            let conflicts =
                |third| conflicts::refusal_after_mutation(other, third, &self.namespaces, &probe.object).is_some();
            if others.iter().any(conflicts) || probe.send(self.api, Some(&other.revision()))?.is_err() {
                return Ok(None);
            }
        }
        Ok(probe.send(self.api, None)?.err().map(|_| refusal.message))
    }

    fn is_ours(&self, refusal: &Refusal) -> bool {
        names_one_of(&refusal.message, self.subject.objects)
    }
}

/// Whether the installation is the reason for a refusal. Quotas are asked last, so a probe that a quota refuses has
/// passed every other check.
fn is_due_to_us(without_us: &Result<Reply, Refusal>, with_us: &Refusal) -> bool {
    match without_us {
        Ok(_) => true,
        Err(without_us) => is_refusal_by_quota(&without_us.message) && !is_refusal_by_quota(&with_us.message),
    }
}

/// Whether the message has the whole name of one of these policies or webhooks.
fn names_one_of(message: &str, objects: &[Resource]) -> bool {
    let is_named = |object: &Resource| {
        let name = object.metadata.name.as_str();
        let is_match = |word: &str| word == name || PATH_PREFIXES.iter().any(|it| word.strip_prefix(it) == Some(name));
        let mut words = message.split(|it: char| !it.is_ascii_alphanumeric() && it != '-');
        (object.is_policy() && words.any(is_match))
            || object.webhooks().iter().any(|it| message.contains(&format!("\"{}\"", it.name)))
    };
    objects.iter().any(is_named)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refusal_is_ours_only_by_a_whole_name() {
        let objects = [
            json!({"kind": "ClusterAdmissionPolicy", "metadata": {"name": "a-pods"}}),
            json!({"kind": "MutatingWebhookConfiguration", "metadata": {"name": "a-kube-system"}, "webhooks": [{"name": "a.b.c"}]}),
        ];
        let objects = Resource::all(objects).unwrap();
        for (message, is_ours) in [
            ("ValidatingAdmissionPolicy 'a-pods' with binding 'a-pods' denied request", true),
            ("admission webhook \"clusterwide-a-pods.kubewarden.admission\" denied the request", true),
            ("failed calling webhook \"a.b.c\"", true),
            ("ValidatingAdmissionPolicy 'team-a-pods' with binding 'team-a-pods' denied request", false),
            ("exceeded quota: a-pods-limit", false),
        ] {
            assert_eq!(names_one_of(message, &objects), is_ours, "{message}");
        }
    }
}
