//! Builds probes: objects whose dry run shows whether each entry of the settings acts.
//!
//! A probe is built to fit a match, or copied from a real object. `core` then confirms that the entry would act on it.

mod entry;
mod synthetic;

use entry::{Additions, evaluate};
pub use entry::{Entry, Role};
use policy_core::model::{Effect, Glob, Operator, Taint, Toleration, marks};
use policy_core::settings::{Enforcement, Gate, NodeMatch, PodMatch};
use policy_core::{Cluster, Metadata, Pod, Section, Settings, Source};
use serde_json::{Value, json};
use synthetic::{NAME, node, workloads};

use crate::engine::Engine;
use crate::installation::{Installation, KUBE_SYSTEM};

const NO_PROBE: &str = "the plugin found no way to build a test object that it would act on. It may still work: check it with a real object";

/// One probe for one entry of the settings.
pub struct Probe {
    /// Such as `rule spot`.
    pub subject: String,
    /// The error says why no object could be built that the entry acts on.
    pub write: Result<(Value, Expectation), String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expectation {
    Changed,
    Refused,
    Warned,
}

/// The cluster's Namespaces, by name.
pub struct Namespaces(pub Vec<(String, Metadata)>);

impl Cluster for Namespaces {
    fn namespace(&self, name: &str) -> Result<Metadata, String> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, found)| found.clone()).ok_or_else(|| "not found".to_owned())
    }

    fn pods(&self, _: &str, _: &str, _: &str) -> Result<Vec<Pod>, String> {
        Ok(Vec::new())
    }
}

/// Whether the settings would change nothing more in `result`, which is the API server's answer to a probe.
pub fn is_settled(settings: &Settings<'_>, namespaces: &Namespaces, result: &Value) -> bool {
    evaluate(settings, namespaces, result, false).changing.is_empty()
}

/// The synthetic probes of every entry.
pub fn probes(installation: &Installation<'_>, namespaces: &Namespaces) -> Vec<Probe> {
    let of_entry = |entry: Entry| {
        let writes = match entry.synthetic.clone() {
            Ok(objects) => objects.into_iter().map(|object| Ok((object, entry.expected))).collect(),
            Err(cause) => vec![Err(cause)],
        };
        writes.into_iter().map(move |write| Probe { subject: entry.to_string(), write })
    };
    entries(installation, namespaces).into_iter().flat_map(of_entry).collect()
}

/// Every entry of the settings that can be probed.
pub fn entries(installation: &Installation<'_>, namespaces: &Namespaces) -> Vec<Entry> {
    let (prober, mut entries) = (Prober { installation, namespaces }, Vec::new());
    let (pods, nodes) = (&installation.settings.pods, &installation.settings.nodes);
    for rule in pods.rules.iter().chain(&installation.settings.gate_rules()) {
        let role = if rule.source.section == Section::Gates { Role::GateTolerations } else { Role::Rule };
        let entry = Entry::new(role, rule.source, Expectation::Changed, Additions::of(rule));
        entries.push(prober.pods(entry, rule.matches(), &rule.remove_tolerations));
    }
    let anywhere = [PodMatch::default()];
    let stand_in = |section| Entry::new(Role::StandIn, Source::whole(section), Expectation::Changed, Additions::any());
    if pods.extended_resources {
        let matcher = PodMatch { requests: vec![Glob::new("example.com/probe")], ..PodMatch::default() };
        entries.push(prober.pods(stand_in(Section::ExtendedResources), &[matcher], &[]));
    }
    if pods.namespace_annotations {
        entries.push(prober.pods(stand_in(Section::NamespaceAnnotations), &anywhere, &[]));
    }
    let guard = |source, action| {
        let expected = if action == Enforcement::Deny { Expectation::Refused } else { Expectation::Warned };
        Entry::new(Role::Guard, source, expected, Additions::default())
    };
    for reserved in &pods.reserved_taints {
        // A toleration for any value could be refused by an earlier guard that reserves the same key.
        let any_value = Toleration::exists(reserved.taint.key, reserved.taint.effect);
        let toleration = reserved.taint.value.map_or(any_value, |value| Toleration {
            operator: Operator::Equal,
            value,
            ..any_value
        });
        entries.push(prober.pods(guard(reserved.source, reserved.action), &anywhere, &[toleration]));
    }
    for allowed in &pods.allowed_tolerations {
        let (matcher, unlisted) = (std::slice::from_ref(&allowed.matcher), Toleration::exists(NAME, None));
        entries.push(prober.pods(guard(allowed.source, allowed.action), matcher, &[unlisted]));
    }
    for (source, matcher, taints) in nodes.entries() {
        entries.push(prober.node(source, matcher, taints, nodes.gates.iter().find(|gate| gate.source == source)));
    }
    entries
}

struct Prober<'p> {
    installation: &'p Installation<'p>,
    namespaces: &'p Namespaces,
}

impl Prober<'_> {
    /// Tries a Pod and a DaemonSet, each in kube-system and in another namespace. Different policies can handle these
    /// four.
    fn pods(&self, mut entry: Entry, matches: &[PodMatch<'_>], tolerations: &[Toleration<'_>]) -> Entry {
        let (unseen, mut found) = (self.installation.unseen_namespaces(), Vec::new());
        for (is_system, kind) in [(false, "Pod"), (false, "DaemonSet"), (true, "Pod"), (true, "DaemonSet")] {
            let mut names: Vec<_> = self.namespaces.0.iter().map(|(name, _)| name).collect();
            names.retain(|name| (*name == KUBE_SYSTEM) == is_system && !unseen.contains(name));
            // Namespaces that start with kube- come last, because AKS hides several of them from webhooks.
            names.sort_by_key(|name| (*name != "default", name.starts_with("kube-")));
            let mut candidates = matches.iter().flat_map(|matcher| {
                let fits = |name: &&&String| {
                    matcher.namespaces.is_empty() || matcher.namespaces.iter().any(|glob| glob.matches(name))
                };
                names.iter().filter(fits).flat_map(|name| workloads(kind, name, matcher, tolerations))
            });
            found.extend(candidates.find(|object| entry.acts_on(self.installation.settings, self.namespaces, object)));
        }
        entry.synthetic = if found.is_empty() { Err(self.why_no_probe(matches, &unseen)) } else { Ok(found) };
        entry.needed_tolerations = tolerations.iter().map(|it| json!(it.to_api())).collect();
        entry
    }

    fn why_no_probe(&self, matches: &[PodMatch<'_>], unseen: &[String]) -> String {
        let named: Vec<_> = matches.iter().flat_map(|matcher| &matcher.namespaces).collect();
        let is_seen =
            |glob: &&Glob<'_>| self.namespaces.0.iter().any(|(name, _)| glob.matches(name) && !unseen.contains(name));
        match named.first().filter(|_| !named.iter().any(is_seen)) {
            Some(name) if unseen.iter().any(|it| name.matches(it)) => {
                format!("the namespace {} is excluded from the policy", name.as_str())
            }
            Some(name) => format!("there is no namespace {}", name.as_str()),
            None => NO_PROBE.to_owned(),
        }
    }

    fn node(
        &self,
        source: Source<'_>,
        matcher: &NodeMatch<'_>,
        taints: &[Taint<'_>],
        gate: Option<&Gate<'_>>,
    ) -> Entry {
        let role = if gate.is_some() { Role::Gate } else { Role::NodeTaints };
        let mut entry = Entry::new(role, source, Expectation::Changed, Additions::default());
        let taint = |it: &Taint<'_>| json!({"key": it.key, "effect": it.effect.map_or("NoSchedule", Effect::as_str)});
        let marks = json!({marks::WAITING_FOR: gate.map(|gate| gate.name)});
        entry.held = json!({"metadata": {"annotations": marks}, "spec": {"taints": taints.iter().map(taint).collect::<Value>()}});
        entry.synthetic = match self.installation.engine {
            Engine::Kyverno => {
                Err("on Kyverno only the controller changes nodes, and a dry run cannot test the controller".to_owned())
            }
            _ => {
                let found = entry.fresh_or_held(self.installation.settings, self.namespaces, node(matcher));
                found.map(|node| vec![node]).ok_or_else(|| NO_PROBE.to_owned())
            }
        };
        entry
    }
}

#[cfg(test)]
mod tests {
    use policy_core::{Arena, Json};

    use super::*;
    use crate::options::Options;

    #[test]
    fn each_guard_gets_a_probe_when_two_reserve_the_same_key() {
        let reserved = json!([{"taint": "pool=batch:NoSchedule"}, {"taint": "pool=gpu:NoSchedule"}]);
        let (arena, values) = (Arena::new(), &json!({"pods": {"reservedTaints": reserved}}));
        let installation = Installation {
            name: "placement",
            engine: Engine::Native,
            settings: &Settings::read(Json::from_value(values, &arena).unwrap()).unwrap(),
            values,
            options: &Options::read(&json!({})).unwrap(),
            kube_minor: 36,
            foreign_tolerations: &[],
        };
        let namespaces = Namespaces(vec![("default".to_owned(), Metadata::default())]);
        let has_probe = entries(&installation, &namespaces).into_iter().map(|entry| entry.synthetic.is_ok());
        assert_eq!(Vec::from_iter(has_probe), [true, true]);
    }
}
