//! Recognizes a `readyWhen` or a `match` that no node can meet, because a name in it is misspelt.
//!
//! That no node has a name proves nothing: the agent may not be installed yet. So a name counts as misspelt only if the
//! cluster has another name that is one slip of the keyboard away.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use policy_cluster::{Node, Object, Snapshot};
use policy_core::model::{Relation, Selector};
use policy_core::settings::{KUBELET_CONDITIONS, PodQuery, Readiness, ReadyWhen};

use crate::values::text;

/// Shorter names, such as `db` and `dc`, are often one letter apart on purpose.
const MIN_LENGTH: usize = 4;

/// The values of each key, in any number of maps.
#[derive(Default)]
struct Entries(BTreeMap<String, BTreeSet<String>>);

impl Entries {
    fn add(&mut self, entries: impl Iterator<Item = (impl ToString, impl ToString)>) {
        for (key, value) in entries {
            self.0.entry(key.to_string()).or_default().insert(value.to_string());
        }
    }

    /// Returns what the selector asks for, and what is probably meant.
    fn typo_in(&self, selector: &Selector<'_>) -> Option<(String, String)> {
        selector.0.iter().filter(|wanted| !wanted.holds(None)).find_map(|wanted| {
            let key = wanted.key;
            let Some(values) = self.0.get(key) else {
                return Some((key.to_owned(), meant_by(key, self.0.keys())?.to_owned()));
            };
            let [value] = wanted.values[..] else { return None };
            let meant = meant_by(value, values).filter(|_| wanted.relation == Relation::In)?;
            Some((format!("{key}={value}"), format!("{key}={meant}")))
        })
    }
}

#[derive(Default)]
struct OfNodes {
    labels: Entries,
    annotations: Entries,
    conditions: Entries,
    resources: Entries,
}

pub(super) struct Vocabulary<'s> {
    snapshot: &'s Snapshot,
    of_nodes: OnceLock<OfNodes>,
}

impl<'s> Vocabulary<'s> {
    pub fn of(snapshot: &'s Snapshot) -> Self {
        Self { snapshot, of_nodes: OnceLock::new() }
    }

    /// Returns whole sentences about the typo. One alternative without a typo is enough for a node to become ready.
    pub fn typo_in(&self, ready: &ReadyWhen<'_>) -> Option<String> {
        let in_every_alternative = || ready.any_of.iter().map(|it| self.typo_in_part(it)).collect::<Option<Vec<_>>>();
        self.typo_in_part(&ready.all).or_else(|| in_every_alternative()?.into_iter().next())
    }

    pub fn typo_in_labels(&self, labels: &Selector<'_>) -> Option<String> {
        let (typed, meant) = self.of_nodes().labels.typo_in(labels)?;
        Some(format!("No node has the label {typed}. Did you mean {meant}?"))
    }

    fn typo_in_part(&self, part: &Readiness<'_>) -> Option<String> {
        let (known, node) = (self.of_nodes(), &part.node);
        let say = |noun: &str, (typed, meant)| format!("No node has the {noun} {typed}. Did you mean {meant}?");
        let of_resource = |name: &str| Some((name.to_owned(), meant_by(name, known.resources.0.keys())?.to_owned()));
        let resource = node.allocatable.iter().find_map(|glob| of_resource(glob.literal()?));
        self.typo_in_labels(&node.labels)
            .or_else(|| known.annotations.typo_in(&node.annotations).map(|it| say("annotation", it)))
            .or_else(|| known.conditions.typo_in(&node.conditions).map(|it| say("condition", it)))
            .or_else(|| resource.map(|it| say("resource", it)))
            .or_else(|| part.pods.iter().find_map(|query| self.typo_in_query(query)))
    }

    fn typo_in_query(&self, PodQuery { namespace, labels }: &PodQuery<'_>) -> Option<String> {
        let namespaces = Vec::from_iter(self.snapshot.of_core_kind("Namespace").map(|it| it.identity.name.to_owned()));
        if let Some(meant) = meant_by(namespace, &namespaces) {
            return Some(format!("There is no namespace {namespace}. Did you mean {meant}?"));
        }
        let (mut known, is_there) = (Entries::default(), |it: &&Object| it.identity.namespace == *namespace);
        for pod in self.snapshot.of_core_kind("Pod").filter(is_there) {
            known.add(pod.labels.iter());
        }
        for (labels, _) in self.snapshot.daemon_sets().filter(|it| is_there(&it.object)).filter_map(|it| it.template())
        {
            known.add(labels.iter());
        }
        let (typed, meant) = known.typo_in(labels)?;
        Some(format!("No Pod in {namespace} has the label {typed}. Did you mean {meant}?"))
    }

    fn of_nodes(&self) -> &OfNodes {
        self.of_nodes.get_or_init(|| {
            let mut known = OfNodes::default();
            known.conditions.0.extend(KUBELET_CONDITIONS.iter().map(|name| ((*name).to_owned(), BTreeSet::new())));
            for node in self.snapshot.all::<Node>() {
                let annotations = node.object.value()["metadata"]["annotations"].take();
                known.labels.add(node.labels.iter());
                known
                    .annotations
                    .add(annotations.as_object().into_iter().flatten().map(|(key, value)| (key, text(value))));
                known.resources.add(node.allocatable.unwrap_or_default().iter());
                for condition in &node.conditions {
                    known.conditions.0.entry(condition.kind.into()).or_default();
                }
            }
            known
        })
    }
}

/// `None` if `typed` is itself a known name.
fn meant_by<'k>(typed: &str, known: impl IntoIterator<Item = &'k String>) -> Option<&'k str> {
    let known: Vec<_> = known.into_iter().map(String::as_str).collect();
    known.iter().copied().find(|name| is_slip(typed, name)).filter(|_| !known.contains(&typed))
}

/// Names that differ in a digit or in the first letter of a word, such as `v1` and `v2` or `gpu` and `cpu`, are
/// different names.
fn is_slip(typed: &str, known: &str) -> bool {
    let [typed, known] = [typed, known].map(str::to_ascii_lowercase);
    let same = typed.bytes().zip(known.bytes()).take_while(|(a, b)| a == b).count();
    let is_inside_a_word = typed.as_bytes()[..same].last().is_some_and(u8::is_ascii_alphanumeric);
    let is_digit = [&typed, &known].iter().any(|name| name.as_bytes().get(same).is_some_and(u8::is_ascii_digit));
    typed == known
        || (known.len().max(typed.len()) >= MIN_LENGTH
            && is_inside_a_word
            && !is_digit
            && typed.len().abs_diff(known.len()) <= 1
            && strsim::osa_distance(&typed, &known) == 1)
}

#[cfg(test)]
mod tests {
    use super::is_slip;

    #[test]
    fn only_a_slip_of_the_keyboard_counts() {
        for (typed, known) in
            [("Raedy", "Ready"), ("cpus", "cpu"), ("sucess", "success"), ("True", "true"), ("is_warm", "is-warm")]
        {
            assert!(is_slip(typed, known), "{typed}");
        }
        let different =
            [("a/gpu-ready", "a/cpu-ready"), ("driver-v2", "driver-v1"), ("ready", "unready"), ("db", "dc")];
        for (typed, known) in different {
            assert!(!is_slip(typed, known), "{typed}");
        }
    }
}
