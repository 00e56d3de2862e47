use super::reader::Field;
use super::{Gate, NodeMatch, forms};
use crate::model::{Effect, Section, Source, Taint, marks};

/// Kubernetes adds and removes these itself, and would fight any other writer.
const MANAGED_PREFIXES: [&str; 2] = ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"];

pub struct NodeSettings<'a> {
    pub remove_taints: Vec<TaintList<'a>>,
    pub add_taints: Vec<TaintList<'a>>,
    pub gates: Vec<Gate<'a>>,
    pub wake: bool,
}

/// An entry of `removeTaints` or `addTaints`.
pub struct TaintList<'a> {
    pub source: Source<'a>,
    pub matcher: NodeMatch<'a>,
    pub taints: Vec<Taint<'a>>,
}

impl<'a> NodeSettings<'a> {
    pub(super) fn from_field(field: &Field<'a, '_>) -> Self {
        let [remove_taints, add_taints, gates, wake] = field.fields(["removeTaints", "addTaints", "gates", "wake"]);
        Self {
            remove_taints: remove_taints.list(|item| Some(TaintList::to_remove(item))),
            add_taints: add_taints.list(|item| Some(TaintList::to_add(item))),
            gates: gates.list(|item| Some(Gate::from_field(item))),
            wake: wake.flag().unwrap_or(true),
        }
    }

    /// The fields of a Node that these settings can write. No match may see them, or its answer could change.
    pub fn written_fields(&self) -> Vec<Vec<&'a str>> {
        let gate_labels = self.gates.iter().flat_map(Gate::label_keys);
        let labels = gate_labels.chain([marks::WAITING]).map(|key| vec!["metadata", "labels", key]);
        let annotations =
            [marks::WAITING_FOR, marks::CORDONED_BY, marks::TTL].map(|key| vec!["metadata", "annotations", key]);
        labels.chain(annotations).chain([vec!["spec", "taints"], vec!["spec", "unschedulable"]]).collect()
    }
}

impl<'a> TaintList<'a> {
    fn to_remove(field: &Field<'a, '_>) -> Self {
        let [matcher, taints] = field.fields(["match", "taints"]);
        let read = || taints.comma_list(|item| forms::taint_pattern(item).filter(|taint| is_unmanaged(item, taint)));
        Self::new(field, Section::RemoveTaints, NodeMatch::from_match(&matcher), field.cleanly(read))
    }

    fn to_add(field: &Field<'a, '_>) -> Self {
        let [matcher, taints, allow_eviction] = field.fields(["match", "taints", "allowEviction"]);
        let matcher =
            NodeMatch::required(&matcher, NodeMatch::from_match, "the nodes to taint, such as {labels: pool=web}");
        Self::new(field, Section::AddTaints, matcher, field.cleanly(|| added_taints(&taints, &allow_eviction)))
    }

    fn new(field: &Field<'a, '_>, section: Section, matcher: NodeMatch<'a>, read: (Vec<Taint<'a>>, bool)) -> Self {
        let (taints, clean) = read;
        if clean && taints.is_empty() {
            field.refuse(&"does nothing: add taints");
        }
        Self { source: Source { section, index: Some(field.index()), name: None }, matcher, taints }
    }
}

/// The taints of a gate or of `addTaints`.
pub(super) fn added_taints<'a>(field: &Field<'a, '_>, allow_eviction: &Field<'a, '_>) -> Vec<Taint<'a>> {
    let allows_eviction = allow_eviction.flag() == Some(true);
    field.comma_list(|item| {
        let taint = forms::taint(item).filter(|taint| is_unmanaged(item, taint))?;
        if taint.key.starts_with(marks::AKS_PREFIX) {
            item.refuse(&format_args!(
                "AKS manages \"{taint}\": use a key of your own or, to strip it as nodes register, nodes.removeTaints"
            ));
        }
        if taint.effect == Some(Effect::NoExecute) && !allows_eviction {
            item.refuse(&format_args!(
                "\"{taint}\" is NoExecute, which evicts running Pods: use NoSchedule, or set allowEviction: true"
            ));
        }
        Some(taint)
    })
}

fn is_unmanaged(field: &Field<'_, '_>, taint: &Taint<'_>) -> bool {
    let managed = MANAGED_PREFIXES.iter().any(|prefix| taint.key.starts_with(prefix));
    if managed {
        field.refuse(&format_args!(
            "Kubernetes manages \"{taint}\": use a key of your own, or tolerate it in pods.rules"
        ));
    }
    !managed
}
