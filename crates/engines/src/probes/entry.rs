//! One entry of the settings, and what a probe must be like for that entry to act on it.

use std::fmt;

use policy_core::model::marks;
use policy_core::settings::Rule;
use policy_core::{Arena, Json, Request, Settings, Source, decide};
use serde::Serialize;
use serde_json::{Value, json};

use super::synthetic::NAME;
use super::{Expectation, Namespaces};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Rule,
    /// A gate's `toleratedBy`.
    GateTolerations,
    /// `extendedResources` or `namespaceAnnotations`. Each replaces an admission plugin.
    StandIn,
    Guard,
    Gate,
    /// An entry of `addTaints` or `removeTaints`.
    NodeTaints,
}

impl Role {
    pub fn is_for_nodes(self) -> bool {
        matches!(self, Self::Gate | Self::NodeTaints)
    }
}

/// An entry of the settings. It is displayed like `rule spot`.
#[derive(Clone)]
pub struct Entry {
    pub role: Role,
    /// The entry's name, or its path if it has no name.
    pub name: String,
    pub expected: Expectation,
    /// The synthetic probes. The error says why no object could be built that the entry acts on.
    pub synthetic: Result<Vec<Value>, String>,
    path: String,
    additions: Additions,
    /// The tolerations that a Pod needs for the entry to remove or refuse them.
    pub(super) needed_tolerations: Vec<Value>,
    /// A merge patch that gives a Node the entry's taints and marks.
    pub(super) held: Value,
}

/// What an entry adds to a Pod. A probe must not have these already.
#[derive(Clone, Default)]
pub(super) struct Additions {
    toleration_keys: Vec<String>,
    has_any_toleration: bool,
    selector_keys: Vec<String>,
    has_affinity: bool,
}

impl Additions {
    pub fn of(rule: &Rule<'_>) -> Self {
        Self {
            toleration_keys: rule.tolerations.iter().map(|it| it.key.to_owned()).collect(),
            has_any_toleration: false,
            selector_keys: rule.node_selector.iter().map(|(key, _)| (*key).to_owned()).collect(),
            has_affinity: rule.sets_affinity(),
        }
    }

    pub fn any() -> Self {
        Self { has_any_toleration: true, ..Self::default() }
    }

    fn remove_from(&self, spec: &mut Value) {
        let is_added = |toleration: &Value| {
            let key = toleration["key"].as_str().unwrap_or_default();
            self.has_any_toleration || self.toleration_keys.iter().any(|own| own == key)
        };
        let kept = spec["tolerations"].as_array().into_iter().flatten().filter(|it| !is_added(it));
        spec["tolerations"] = kept.cloned().collect();
        for key in &self.selector_keys {
            json_patch::merge(spec, &json!({"nodeSelector": {key: null}}));
        }
        if self.has_affinity {
            json_patch::merge(spec, &json!({"affinity": {"nodeAffinity": null}}));
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = match self.role {
            Role::Rule => "rule",
            Role::GateTolerations => return write!(f, "the setting `toleratedBy` of the gate \"{}\"", self.name),
            Role::StandIn => "stand-in",
            Role::Guard => "guard",
            Role::Gate => "gate",
            Role::NodeTaints => "entry",
        };
        write!(f, "{noun} {}", self.name)
    }
}

impl Entry {
    pub(super) fn new(role: Role, source: Source<'_>, expected: Expectation, additions: Additions) -> Self {
        let (name, path) = (source.to_string(), source.path().to_string());
        Self {
            role,
            name,
            expected,
            synthetic: Ok(Vec::new()),
            path,
            additions,
            needed_tolerations: Vec::new(),
            held: json!({}),
        }
    }

    /// Whether the entry does what is expected of it when `object` is created.
    pub fn acts_on(&self, settings: &Settings<'_>, namespaces: &Namespaces, object: &Value) -> bool {
        let Evaluation { changing, rejection, warnings } = evaluate(settings, namespaces, object, false);
        match self.expected {
            Expectation::Changed => rejection.is_none() && changing.contains(&self.path),
            Expectation::Refused => rejection.is_some_and(|reason| reason.contains(&self.path)),
            Expectation::Warned => rejection.is_none() && warnings.contains(&self.path),
        }
    }

    /// Whether the entry changes a stored object on an update that changes nothing else.
    pub fn changes_stored(&self, settings: &Settings<'_>, namespaces: &Namespaces, object: &Value) -> bool {
        // A gate and its `toleratedBy` have the same path.
        (object["kind"] == "Node") == self.role.is_for_nodes()
            && evaluate(settings, namespaces, object, true).changing.contains(&self.path)
    }

    /// Builds a probe that is as close to `real` as possible. `real` is a new Pod, a DaemonSet or a Node. Returns
    /// `None` if the entry would not act on the probe.
    pub fn made_from(&self, settings: &Settings<'_>, namespaces: &Namespaces, real: &Value) -> Option<Value> {
        let mut probe = real.clone();
        let spec = match (real["kind"].as_str()?, self.role.is_for_nodes()) {
            ("Node", true) => return self.fresh_or_held(settings, namespaces, new_node_like(real)),
            ("Pod", false) => probe.get_mut("spec")?,
            // A guard lets a stored DaemonSet keep what it has, so only a Pod is sure to be refused.
            ("DaemonSet", false) if self.role != Role::Guard => probe.pointer_mut("/spec/template/spec")?,
            _ => return None,
        };
        self.additions.remove_from(spec);
        spec["tolerations"].as_array_mut()?.extend(self.needed_tolerations.iter().cloned());
        self.acts_on(settings, namespaces, &probe).then_some(probe)
    }

    /// Tries a new node, and one that already has the taints and the gate's marks.
    pub(super) fn fresh_or_held(
        &self,
        settings: &Settings<'_>,
        namespaces: &Namespaces,
        fresh: Value,
    ) -> Option<Value> {
        let mut held = fresh.clone();
        json_patch::merge(&mut held, &self.held);
        held["spec"]["taints"]
            .as_array_mut()?
            .extend(fresh["spec"]["taints"].as_array().into_iter().flatten().cloned());
        [fresh, held].into_iter().find(|node| self.acts_on(settings, namespaces, node))
    }
}

fn new_node_like(real: &Value) -> Value {
    let metadata = &real["metadata"];
    let mut node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NAME}});
    let copied = json!({"labels": metadata["labels"], "annotations": metadata["annotations"]});
    let unmarked = json!({"labels": {marks::WAITING: null}, "annotations": {marks::WAITING_FOR: null, marks::CORDONED_BY: null, marks::RELEASED_BY: null}});
    json_patch::merge(&mut node, &json!({"metadata": copied, "status": real["status"]}));
    json_patch::merge(&mut node["metadata"], &unmarked);
    for map in ["labels", "annotations"] {
        let members = node["metadata"].get_mut(map).and_then(Value::as_object_mut);
        members.into_iter().for_each(|members| members.retain(|key, _| !key.starts_with(marks::HELD_BY)));
    }
    node
}

/// The decision of `core` for one request.
#[derive(Default)]
pub(super) struct Evaluation {
    /// The paths of the entries that change the object.
    pub changing: Vec<String>,
    rejection: Option<String>,
    warnings: String,
}

pub(super) fn evaluate(
    settings: &Settings<'_>,
    namespaces: &Namespaces,
    object: &Value,
    is_stored: bool,
) -> Evaluation {
    let arena = Arena::new();
    let Ok(json) = Json::from_value(object, &arena) else { return Evaluation::default() };
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let group = text("/apiVersion").rsplit_once('/').map_or("", |(group, _)| group);
    let write = if is_stored { Request::empty_update } else { Request::create };
    let request = write(group, text("/kind"), text("/metadata/namespace"), json);
    let decision = decide(&request, settings, namespaces, &arena);
    let changing = decision.changes.iter().map(|change| change.source.path().to_string()).collect();
    Evaluation { changing, rejection: decision.rejection, warnings: decision.warnings.join("\n") }
}
