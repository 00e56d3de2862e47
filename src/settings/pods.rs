use super::reader::Field;
use super::{Gate, PodMatch, Rule, forms};
use crate::model::json_path::JsonPath;
use crate::model::wording::Quoted;
use crate::model::{Taint, WorkloadKind, names};

pub struct PodSettings<'a> {
    /// `pods.rules`, then the rule of each gate's `toleratedBy`.
    pub rules: Vec<Rule<'a>>,
    pub reserved_taints: Vec<ReservedTaint<'a>>,
    pub namespace_annotations: bool,
    pub on_namespace_error: Response,
    pub extended_resources: bool,
    pub custom_resources: Vec<CustomResource<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Response {
    Warn,
    Deny,
}

pub struct ReservedTaint<'a> {
    pub index: usize,
    pub taint: Taint<'a>,
    pub allow: Vec<PodMatch<'a>>,
    pub action: Response,
}

pub struct CustomResource<'a> {
    pub group: &'a str,
    pub kind: &'a str,
    /// The keys that lead to each template; `None` is `*`.
    pub templates: Vec<Vec<Option<&'a str>>>,
}

impl<'a> PodSettings<'a> {
    pub(super) fn from_field(field: &Field<'a, '_>, namespace: Option<&str>) -> Self {
        #[rustfmt::skip]
        let [rules, reserved, annotations, on_error, extended, custom] = field.fields([
            "rules", "reservedTaints", "namespaceAnnotations", "onNamespaceError", "extendedResources", "customResources",
        ]);
        Self {
            rules: rules.list(|item| Rule::from_field(item, namespace)),
            reserved_taints: reserved.list(ReservedTaint::from_field),
            namespace_annotations: annotations.flag().unwrap_or_default(),
            on_namespace_error: on_error.choice(("allow", Response::Warn), &[("deny", Response::Deny)]),
            extended_resources: extended.flag().unwrap_or_default(),
            custom_resources: custom.list(CustomResource::from_field),
        }
    }

    pub(super) fn with_passes(mut self, gates: &[Gate<'a>]) -> Self {
        self.rules.extend(gates.iter().filter_map(Gate::pass));
        self
    }

    pub fn is_idle(&self) -> bool {
        self.rules.is_empty()
            && self.reserved_taints.is_empty()
            && !self.namespace_annotations
            && !self.extended_resources
    }

    pub fn has_denying_taint(&self) -> bool {
        self.reserved_taints.iter().any(|reserved| reserved.action == Response::Deny)
    }

    /// The fields of a Pod that these settings can write. No match may see them, or its answer could change.
    pub fn written_fields(&self) -> Vec<Vec<&'static str>> {
        let selects = self.namespace_annotations || self.rules.iter().any(|rule| !rule.node_selector.is_empty());
        let fields = [
            ("tolerations", true),
            ("nodeSelector", selects),
            ("affinity", self.rules.iter().any(Rule::sets_affinity)),
        ];
        fields.into_iter().filter(|(_, written)| *written).map(|(field, _)| vec!["spec", field]).collect()
    }
}

impl<'a> ReservedTaint<'a> {
    fn from_field(field: &Field<'a, '_>) -> Option<Self> {
        let [taint, allow, action] = field.fields(["taint", "allow", "action"]);
        let allow = allow.list(|item| Some(PodMatch::from_field(item)));
        let action = action.choice(("deny", Response::Deny), &[("warn", Response::Warn)]);
        let taint = forms::taint(taint.required("a taint, such as CriticalAddonsOnly=true:NoSchedule"))?;
        Some(Self { index: field.index(), taint, allow, action })
    }
}

impl<'a> CustomResource<'a> {
    fn from_field(field: &Field<'a, '_>) -> Option<Self> {
        let [group, kind, templates] = field.fields(["group", "kind", "templates"]);
        let group = group.required("the API group, such as kubeflow.org").checked_text(check_group);
        let kind = kind.required("the kind, such as PyTorchJob").checked_text(check_kind);
        let (paths, clean) = field.cleanly(|| templates.list(|item| item.parsed(template_path)));
        if clean && paths.is_empty() {
            templates.refuse(&"names no pod template: add its path, such as $.spec.template");
        }
        let (group, kind) = group.zip(kind)?;
        if WorkloadKind::built_in(group, kind).is_some() {
            field.refuse(&format_args!("the policy knows {kind} already: remove this entry"));
        }
        Some(Self { group, kind, templates: paths })
    }
}

fn check_group(group: &str) -> Result<(), String> {
    let valid = names::is_dns_subdomain(group).then_some(());
    valid.ok_or_else(|| format!("{} is not an API group: write it without a version, like kubeflow.org", Quoted(group)))
}

fn check_kind(kind: &str) -> Result<(), String> {
    let valid = names::check_dns_label(&kind.to_ascii_lowercase());
    valid.map_err(|_| format!("{} is not a kind: write it as the manifests do, like PyTorchJob", Quoted(kind)))
}

fn template_path(text: &str) -> Result<Vec<Option<&str>>, String> {
    let keys = JsonPath::parse(text)?.as_keys();
    keys.ok_or_else(|| format!("{} has more than keys and *: write it like $.spec.workers[*].template", Quoted(text)))
}
