//! What keeps Pods off one node: each taint and cordon with its owner, and what each gate waits for.

mod awaited_pod;
mod barriers;
mod times;

use std::sync::OnceLock;

use anyhow::Result;
use awaited_pod::Agents;
pub use barriers::Barrier;
use k8s_openapi::jiff::Timestamp;
use policy_core::Settings;
use policy_core::model::{Requirement, marks};
use policy_core::nodes::{GateState, Unmet};
use policy_core::settings::{Gate, Mode};
use serde::Serialize;
use serde_json::Value;
use times::{time_in, written_at};

use crate::gates::{holders, wait, with_gate_states};
use crate::messages::rounded;
use crate::messages::with_message;
use crate::values::{items, text};
use crate::what_if::node_in;
use crate::{NodeVocabulary, Step};
use policy_cluster::{Object, Snapshot};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeDiagnosis {
    pub node: String,
    pub pool: Option<String>,
    pub is_skipped: bool,
    pub barriers: Vec<Barrier>,
    pub holds: Vec<Hold>,
    /// A sentence for each continuous gate that would be expected to hold the node, and does not.
    pub notes: Vec<String>,
    pub not_checked: Vec<String>,
}

/// One gate's hold on one node.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub gate: String,
    /// `startup` or `continuous`; `None` for a gate that is not in the settings.
    pub mode: Option<&'static str>,
    /// When the hold began. The marks have no timestamp, so this is estimated from the times on the Node and its Pods.
    pub since: Option<Timestamp>,
    pub seconds: Option<i64>,
    /// `seconds` as text, such as `2h 5m`.
    #[serde(skip)]
    pub duration: Option<String>,
    pub timeout: Option<String>,
    pub has_timed_out: bool,
    /// False where the node came with the gate's taint, and the gate does not adopt it.
    pub can_be_released: bool,
    pub waits_for: String,
    /// Sentences about the current state of what the gate waits for.
    pub state: Vec<String>,
    pub advice: Vec<Step>,
}

/// The state of one thing that a gate waits for.
#[derive(Default)]
struct Awaited {
    state: String,
    /// When it came into that state.
    since: Option<Timestamp>,
    step: Option<Step>,
}

pub struct NodeDiagnoser<'i> {
    snapshot: &'i Snapshot,
    settings: &'i [&'i Settings<'i>],
    now: Timestamp,
    agents: OnceLock<Agents<'i>>,
    vocabulary: OnceLock<NodeVocabulary>,
}

impl<'i> NodeDiagnoser<'i> {
    /// `settings` are those of every installation.
    pub fn new(snapshot: &'i Snapshot, settings: &'i [&'i Settings<'i>], now: Timestamp) -> Self {
        Self { snapshot, settings, now, agents: OnceLock::new(), vocabulary: OnceLock::new() }
    }

    /// The Node's `managedFields`, if it has them, say who changed each field, and when.
    pub fn diagnose(&self, object: &Object) -> Result<NodeDiagnosis> {
        let value = object.value();
        let node = object.get::<policy_cluster::Node>().map_or_else(|| node_in(&value), |it| Ok(it.body.clone()))?;
        let gates = self.settings.iter().flat_map(|it| &it.nodes.gates);
        let holds = self.holds_on(object);
        let holding = gates.filter(|gate| holds.iter().any(|hold| hold.gate == gate.name));
        let gaps = holding.flat_map(|gate| gate.ready_when.pod_queries()).filter_map(|query| {
            Some(format!(
                "the Pods that the gate waits for were not checked, because {}",
                self.snapshot.gap_in_namespace("Pod", query.namespace)?
            ))
        });
        Ok(NodeDiagnosis {
            pool: node.pool(),
            is_skipped: value["metadata"]["annotations"][marks::SKIP] == "true",
            barriers: self.barriers(object, &node, &value),
            notes: self
                .open_without_pod(object)
                .iter()
                .map(|(gate, lack)| open_without_pod_note(gate, lack, "the node"))
                .collect(),
            not_checked: gaps.collect(),
            holds,
            node: node.name.into(),
        })
    }

    pub fn holds_on(&self, object: &Object) -> Vec<Hold> {
        let node = object.value();
        with_gate_states(self.snapshot, self.settings, object, |gates| {
            holders(&node, gates).into_iter().map(|name| self.hold(name, gates, &node)).collect()
        })
    }

    /// Lists each continuous gate that does not hold the node although the gate's Pod is not Ready, with what the node
    /// lacks.
    pub fn open_without_pod(&self, node: &Object) -> Vec<(String, String)> {
        let knows_pods = |gate: &Gate<'_>| {
            gate.ready_when.pod_queries().all(|it| self.snapshot.gap_in_namespace("Pod", it.namespace).is_none())
        };
        with_gate_states(self.snapshot, self.settings, node, |gates| {
            let open = gates.iter().filter(|it| it.gate.mode == Mode::Continuous && knows_pods(it.gate));
            open.filter_map(|state| Some((state.gate.name.to_owned(), state.missing_pod_on_unheld_node()?.to_string())))
                .collect()
        })
    }

    fn hold(&self, name: &str, gates: &[GateState<'_>], node: &Value) -> Hold {
        let known = gates.iter().find(|state| state.gate.name == name);
        let awaited = known.map(|state| self.awaited_by(state, node)).unwrap_or_default();
        let since = held_since(known.map(|state| state.gate), &awaited, node);
        Hold {
            gate: name.to_owned(),
            mode: known.map(|state| if state.gate.mode == Mode::Startup { "startup" } else { "continuous" }),
            since,
            seconds: since.map(|since| self.now.duration_since(since).as_secs().max(0)),
            duration: since.map(|since| self.time_since(since)),
            timeout: known.and_then(|state| state.gate.timeout).map(|timeout| timeout.to_string()),
            has_timed_out: known.is_some_and(|state| state.matches && state.is_marked && state.has_timed_out),
            can_be_released: known.is_none_or(|state| state.is_marked || state.adopts),
            waits_for: wait(name, gates).waits_for,
            state: awaited.iter().map(|it| it.state.clone()).collect(),
            advice: awaited.into_iter().filter_map(|it| it.step).collect(),
        }
    }

    fn awaited_by(&self, state: &GateState<'_>, node: &Value) -> Vec<Awaited> {
        if !state.is_marked && !state.adopts {
            let state = "The gate will not remove this taint, because the taint may come from the node pool. \
                AKS refuses an update that removes a pool's taint."
                .to_owned();
            let step = Step::new(
                "Remove the taint from the node pool. If the taint does not come from the pool, set adopt: true \
                 on the gate.",
            );
            return vec![Awaited { state, since: None, step: Some(step) }];
        }
        let unmet = state.unmet.as_ref().filter(|_| state.matches);
        let mut awaited = unmet.map(|unmet| self.awaited(unmet, state.gate, node)).unwrap_or_default();
        if unmet.is_none() || state.has_timed_out {
            let cause = match unmet {
                _ if !state.matches => "The gate no longer matches the node",
                None => "The node is ready",
                Some(_) => "The gate's timeout has passed",
            };
            let step = Step::new(
                "Update the node with this command. If the gate still holds the node, run `kubectl placement status`.",
            )
            .kubectl(&["annotate", "node", name_of(node), "taints-and-tolerations/wake-"]);
            awaited.push(Awaited {
                state: format!("{cause}, but the node has not been updated since then."),
                since: None,
                step: Some(step),
            });
        }
        awaited
    }

    fn awaited(&self, unmet: &Unmet<'_>, gate: &Gate<'_>, node: &Value) -> Vec<Awaited> {
        let describe = |text: String| Some(Step::new(text).kubectl(&["describe", "node", name_of(node)]));
        let one = match unmet {
            Unmet::AnyOf(alternatives) => {
                return alternatives.iter().flat_map(|it| self.awaited(it, gate, node)).collect();
            }
            Unmet::Pod(query) => self.awaited_pod(query, gate, node),
            Unmet::Label(wanted) => self.awaited_entry("label", wanted, node),
            Unmet::Annotation(wanted) => self.awaited_entry("annotation", wanted, node),
            Unmet::Condition(wanted) => {
                let (state, since) = self.condition_of(node, wanted.key);
                Awaited {
                    state,
                    since,
                    step: describe(format!("Check the agent that reports the condition {}.", wanted.key)),
                }
            }
            Unmet::Heartbeat(condition, max_age) => {
                let reported = condition_in(node, condition).and_then(|it| time_in(&it["lastHeartbeatTime"]));
                let when =
                    reported.map_or("without a timestamp".to_owned(), |time| format!("{} ago", self.time_since(time)));
                Awaited {
                    state: format!("The condition {condition} was last reported {when}."),
                    since: reported
                        .and_then(|time| Timestamp::from_second(time.as_second().checked_add(max_age.seconds)?).ok()),
                    step: describe(format!("Check that the agent that reports {condition} still runs.")),
                }
            }
            Unmet::Allocatable(resource) => Awaited {
                state: format!("The node offers no {resource}."),
                since: None,
                step: describe("Check the device plugin on this node.".to_owned()),
            },
            Unmet::Name | Unmet::JsonPath(_) => Awaited {
                state: format!("The node lacks {unmet}."),
                since: None,
                step: describe("Look at the node.".to_owned()),
            },
        };
        vec![one]
    }

    /// `noun` is `label` or `annotation`.
    fn awaited_entry(&self, noun: &str, wanted: &Requirement<'_>, node: &Value) -> Awaited {
        let (map, key) = (format!("{noun}s"), wanted.key);
        let state = match node["metadata"][&map][key].as_str() {
            Some(value) => format!("The node has the {noun} {key}={value}."),
            None => {
                let nowhere = self.vocabulary().unknown_label(wanted).filter(|_| noun == "label");
                nowhere.unwrap_or_else(|| format!("The node has no {noun} {key}."))
            }
        };
        let step = Step::new(format_args!("Check the agent that sets the {noun} {key}.")).kubectl(&[
            "get",
            "pods",
            "-A",
            "--field-selector",
            &format!("spec.nodeName={}", name_of(node)),
        ]);
        Awaited { state, since: written_at(node, &["metadata", &map, key]).map(|(_, time)| time), step: Some(step) }
    }

    /// A sentence about one of the node's conditions, and since when that has been so.
    fn condition_of(&self, node: &Value, name: &str) -> (String, Option<Timestamp>) {
        let Some(condition) = condition_in(node, name) else {
            let state = self
                .vocabulary()
                .unknown_condition(name)
                .unwrap_or_else(|| format!("The node has no condition {name}."));
            return (state, time_in(&node["metadata"]["creationTimestamp"]));
        };
        let since = time_in(&condition["lastTransitionTime"]);
        let status = text(&condition["status"]);
        let state = match since {
            Some(since) => format!("The condition {name} has been {status} for {}.", self.time_since(since)),
            None => format!("The condition {name} is {status}."),
        };
        let detail = with_message(text(&condition["reason"]), text(&condition["message"]));
        (format!("{state} {detail}").trim_end().to_owned(), since)
    }

    fn vocabulary(&self) -> &NodeVocabulary {
        self.vocabulary.get_or_init(|| NodeVocabulary::of(self.snapshot))
    }

    fn time_since(&self, time: Timestamp) -> String {
        rounded(self.now.duration_since(time).as_secs())
    }
}

/// `nodes` names one node or several.
pub fn open_without_pod_note(gate: &str, lack: &str, nodes: &str) -> String {
    format!(
        "Gate {gate} leaves {nodes} open without {lack}. There are three possible causes: the controller's brake \
         is on because too many nodes are held, the gate's taint would keep that Pod off the node, or the \
         controller is not running."
    )
}

/// Estimates when the hold began. A hold cannot be older than its mark, than the label that made the gate match, or
/// than the change that made the node unready.
fn held_since(gate: Option<&Gate<'_>>, awaited: &[Awaited], node: &Value) -> Option<Timestamp> {
    let marked = written_at(node, &["metadata", "annotations", marks::WAITING_FOR]).map(|(_, time)| time);
    let Some(gate) = gate else { return marked };
    let labelled = gate.matcher.labels.0.iter().filter_map(|it| written_at(node, &["metadata", "labels", it.key]));
    let created = time_in(&node["metadata"]["creationTimestamp"]);
    // A kubelet sets its labels when it registers the node, so its later timestamp is about other fields.
    let late = labelled.filter(|(manager, time)| *manager != "kubelet" && Some(*time) > created);
    let matched = late.map(|(_, time)| time).max();
    let unready = match gate.mode {
        Mode::Startup => created,
        Mode::Continuous => {
            awaited.iter().filter_map(|it| it.since).max().max(marked).or_else(|| times::last_update(node))
        }
    };
    unready.max(matched)
}

fn name_of(node: &Value) -> &str {
    text(&node["metadata"]["name"])
}

fn condition_in<'n>(node: &'n Value, name: &str) -> Option<&'n Value> {
    items(&node["status"]["conditions"]).iter().rfind(|it| it["type"] == name)
}
