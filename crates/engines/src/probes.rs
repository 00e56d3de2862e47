//! Objects whose dry-run creation shows whether each entry of the settings acts.
//!
//! They are built to fit each match, and `core` then confirms that the entry would act. One that cannot be built, as
//! for a JSONPath, is reported as untried.

use policy_core::model::{Effect, Glob, Relation, Selector, Taint, Toleration, marks};
use policy_core::settings::{Enforcement, Gate, NodeMatch, PodMatch};
use policy_core::{Arena, Cluster, Json, Metadata, Pod, Request, Section, Settings, Source, decide};
use serde_json::{Map, Value, json};

use crate::objects::kubewarden::SYSTEM;
use crate::{Engine, Installation};

const NAME: &str = "placement-probe";
const UNBUILT: &str = "no object could be made that it acts on in admission";

/// An entry of the settings, in one of the places where it should act.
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

/// What `core` makes of creating `object`: the entries that change it, and everything that it says of it.
fn judge(settings: &Settings<'_>, namespaces: &Namespaces, object: &Value) -> (Vec<String>, Option<String>, String) {
    let arena = Arena::new();
    let Ok(json) = Json::from_value(object, &arena) else { return Default::default() };
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let group = text("/apiVersion").rsplit_once('/').map_or("", |(group, _)| group);
    let request = Request::create(group, text("/kind"), text("/metadata/namespace"), json);
    let decision = decide(&request, settings, namespaces, &arena);
    let changing = decision.changes.iter().map(|change| change.source.path().to_string()).collect();
    (changing, decision.rejection, decision.warnings.join("\n"))
}

/// Whether the settings have nothing left to change in what the API server made of a probe.
pub fn is_settled(settings: &Settings<'_>, namespaces: &Namespaces, result: &Value) -> bool {
    judge(settings, namespaces, result).0.is_empty()
}

pub fn probes(installation: &Installation<'_>, namespaces: &Namespaces) -> Vec<Probe> {
    let mut prober = Prober { installation, namespaces, probes: Vec::new() };
    let (pods, nodes) = (&installation.settings.pods, &installation.settings.nodes);
    for rule in pods.rules.iter().chain(&installation.settings.gate_rules()) {
        let subject = if rule.source.section == Section::Gates { "toleratedBy of gate" } else { "rule" };
        prober.pods(subject, rule.source, rule.matches(), &rule.remove_tolerations, Expectation::Changed);
    }
    let anywhere = [PodMatch::default()];
    if pods.extended_resources {
        let matcher = PodMatch { requests: vec![Glob::new("example.com/probe")], ..PodMatch::default() };
        prober.pods("stand-in", Source::whole(Section::ExtendedResources), &[matcher], &[], Expectation::Changed);
    }
    if pods.namespace_annotations {
        prober.pods("stand-in", Source::whole(Section::NamespaceAnnotations), &anywhere, &[], Expectation::Changed);
    }
    let expected = |action| if action == Enforcement::Deny { Expectation::Refused } else { Expectation::Warned };
    for reserved in &pods.reserved_taints {
        let toleration = Toleration::exists(reserved.taint.key, reserved.taint.effect);
        prober.pods("guard", reserved.source, &anywhere, &[toleration], expected(reserved.action));
    }
    for allowed in &pods.allowed_tolerations {
        let (matcher, unlisted) = (std::slice::from_ref(&allowed.matcher), Toleration::exists(NAME, None));
        prober.pods("guard", allowed.source, matcher, &[unlisted], expected(allowed.action));
    }
    for (source, matcher, taints) in nodes.entries() {
        prober.node(source, matcher, taints, nodes.gates.iter().find(|gate| gate.source == source));
    }
    prober.probes
}

struct Prober<'p> {
    installation: &'p Installation<'p>,
    namespaces: &'p Namespaces,
    probes: Vec<Probe>,
}

impl Prober<'_> {
    fn acts(&self, source: Source<'_>, object: &Value, expected: Expectation) -> bool {
        let (changing, rejection, warnings) = judge(self.installation.settings, self.namespaces, object);
        let path = source.path().to_string();
        match expected {
            Expectation::Changed => rejection.is_none() && changing.contains(&path),
            Expectation::Refused => rejection.is_some_and(|reason| reason.contains(&path)),
            Expectation::Warned => rejection.is_none() && warnings.contains(&path),
        }
    }

    /// Tries a Pod and a DaemonSet, which have policies of their own, both in kube-system and elsewhere.
    fn pods(
        &mut self,
        noun: &str,
        source: Source<'_>,
        matches: &[PodMatch<'_>],
        tolerations: &[Toleration<'_>],
        expected: Expectation,
    ) {
        let (unseen, before) = (self.installation.unseen_namespaces(), self.probes.len());
        let subject = format!("{noun} {source}");
        for (is_system, kind) in [(false, "Pod"), (false, "DaemonSet"), (true, "Pod"), (true, "DaemonSet")] {
            let mut names: Vec<_> = self.namespaces.0.iter().map(|(name, _)| name).collect();
            names.retain(|name| (*name == SYSTEM) == is_system && !unseen.contains(name));
            // AKS hides more of the namespaces that start with kube-.
            names.sort_by_key(|name| (*name != "default", name.starts_with("kube-")));
            let mut candidates = matches.iter().flat_map(|matcher| {
                let fits = |name: &&&String| {
                    matcher.namespaces.is_empty() || matcher.namespaces.iter().any(|glob| glob.matches(name))
                };
                names.iter().filter(fits).flat_map(|name| workloads(kind, name, matcher, tolerations))
            });
            let found = candidates.find(|object| self.acts(source, object, expected));
            self.probes.extend(found.map(|object| Probe { subject: subject.clone(), write: Ok((object, expected)) }));
        }
        if self.probes.len() == before {
            let named: Vec<_> = matches.iter().flat_map(|matcher| &matcher.namespaces).collect();
            let is_seen = |glob: &&Glob<'_>| {
                self.namespaces.0.iter().any(|(name, _)| glob.matches(name) && !unseen.contains(name))
            };
            let cause = match named.first().filter(|_| !named.iter().any(is_seen)) {
                Some(name) => format!("there is no namespace {} that the policy sees", name.as_str()),
                None => UNBUILT.to_owned(),
            };
            self.probes.push(Probe { subject, write: Err(cause) });
        }
    }

    /// Tries a new node, and one that already has the taints and the gate's marks.
    fn node(&mut self, source: Source<'_>, matcher: &NodeMatch<'_>, taints: &[Taint<'_>], gate: Option<&Gate<'_>>) {
        let fresh = node(matcher);
        let mut held = fresh.clone();
        let taint = |it: &Taint<'_>| json!({"key": it.key, "effect": it.effect.map_or("NoSchedule", Effect::as_str)});
        held["spec"]["taints"] = taints.iter().map(taint).collect();
        if let Some(gate) = gate {
            held["metadata"]["annotations"][marks::WAITING_FOR] = gate.name.into();
        }
        let has_admission = self.installation.engine != Engine::Kyverno;
        let found =
            [fresh, held].into_iter().find(|node| has_admission && self.acts(source, node, Expectation::Changed));
        let subject = format!("{} {source}", if gate.is_some() { "gate" } else { "entry" });
        self.probes
            .push(Probe { subject, write: found.map(|node| (node, Expectation::Changed)).ok_or(UNBUILT.to_owned()) });
    }
}

fn example(glob: Glob<'_>) -> String {
    glob.as_str().replace('*', "x")
}

/// A map that meets the selector, if any does.
fn meeting(selector: &Selector<'_>) -> Map<String, Value> {
    let wanted = selector.0.iter().filter(|it| matches!(it.relation, Relation::In | Relation::Exists));
    wanted.map(|it| (it.key.to_owned(), it.values.first().copied().unwrap_or("True").into())).collect()
}

fn amounts(resources: &[Glob<'_>]) -> Value {
    let name = |glob: &Glob<'_>| if glob.as_str() == "*" { "cpu".to_owned() } else { example(*glob) };
    resources.iter().map(|glob| (name(glob), "1")).collect()
}

/// Objects of `kind` that may meet `matcher`: one for each of its workloads.
fn workloads(kind: &str, namespace: &str, matcher: &PodMatch<'_>, tolerations: &[Toleration<'_>]) -> Vec<Value> {
    let mut labels = meeting(&matcher.labels);
    labels.insert(NAME.to_owned(), "true".into());
    // It meets the restricted Pod Security Standard, and a quota that asks for limits.
    let mut limits = json!({"cpu": "10m", "memory": "16Mi"});
    json_patch::merge(&mut limits, &amounts(&matcher.requests[..matcher.requests.len().min(1)]));
    let confined = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    let spec = json!({
        "containers": [{"name": "probe", "image": "registry.k8s.io/pause:3.10", "resources": {"limits": limits}, "securityContext": confined}],
        "nodeSelector": meeting(&matcher.node_selector),
        "tolerations": tolerations.iter().map(|it| it.to_api()).collect::<Vec<_>>(),
    });
    let template = json!({"metadata": {"labels": labels, "annotations": meeting(&matcher.annotations)}, "spec": spec});
    let listed = matcher.workloads.iter().map(|it| (example(it.kind), example(it.name)));
    let owners: Vec<_> = listed.chain([(kind.to_owned(), NAME.to_owned())]).collect();
    let build = |(owner_kind, name): (String, String)| {
        let mut object = template.clone();
        let is_itself = owner_kind.eq_ignore_ascii_case(kind);
        if kind == "DaemonSet" {
            object = json!({"spec": {"selector": {"matchLabels": {NAME: "true"}}, "template": template}});
        } else if !is_itself {
            let owner =
                json!({"apiVersion": "apps/v1", "kind": owner_kind, "name": name, "uid": NAME, "controller": true});
            object["metadata"]["ownerReferences"] = json!([owner]);
        }
        let metadata = json!({"name": if is_itself { &name } else { NAME }, "namespace": namespace});
        let version = if kind == "Pod" { "v1" } else { "apps/v1" };
        json_patch::merge(&mut object, &json!({"apiVersion": version, "kind": kind, "metadata": metadata}));
        object
    };
    owners.into_iter().map(build).collect()
}

fn node(matcher: &NodeMatch<'_>) -> Value {
    let name = matcher.names.first().map_or_else(|| NAME.to_owned(), |glob| example(*glob));
    let conditions: Value = meeting(&matcher.conditions)
        .into_iter()
        .map(|(kind, status)| json!({"type": kind, "status": status}))
        .collect();
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": meeting(&matcher.labels), "annotations": meeting(&matcher.annotations)},
        "status": {"conditions": conditions, "allocatable": amounts(&matcher.allocatable)},
    })
}
