use std::fmt;

use super::forms::{Choice, Flag, NotEmpty, Required, Text, list};
use super::keys::{Map, keys, map};
use super::reader::{Field, Scope};
use super::{AllowedTolerations, Enforcement, ReservedTaint, Rule, Section, Source, Syntax};
use crate::json::Json;
use crate::model::messages::Quoted;
use crate::model::{Invalid, JsonPath, WorkloadKind, names};

keys! {
    /// The half of the settings for Pods and their templates.
    pub struct PodSettings<'a> {
        "rules" => rules: Vec<Rule<'a>> as list(map());
        "reservedTaints" => reserved_taints: Vec<ReservedTaint<'a>> as list(map());
        "allowedTolerations" => allowed_tolerations: Vec<AllowedTolerations<'a>> as list(map());
        "namespaceAnnotations" => namespace_annotations: bool as Flag;
        "onNamespaceError" => on_namespace_error: Enforcement
            as Choice(&[("allow", Enforcement::Warn), ("deny", Enforcement::Deny)]), default Enforcement::Warn;
        "extendedResources" => extended_resources: bool as Flag;
        "customResources" => custom_resources: Vec<CustomResource<'a>> as list(map());
        "checkOnly" =>
            /// The built-in kinds that the guards judge, but that are never changed.
            check_only: Vec<&'static str> as super::check_only::kinds();
    }
}

impl<'a> Map<'a> for PodSettings<'a> {
    fn is_needed(_: Json<'a>, scope: Scope<'_>) -> bool {
        !matches!(scope, Scope::Node { .. })
    }
}

impl PodSettings<'_> {
    pub(crate) fn makes_changes(&self) -> bool {
        !self.rules.is_empty() || self.namespace_annotations || self.extended_resources
    }

    /// Whether there are `reservedTaints` or `allowedTolerations`.
    pub fn has_guards(&self) -> bool {
        !self.reserved_taints.is_empty() || !self.allowed_tolerations.is_empty()
    }

    pub fn has_denying_guard(&self) -> bool {
        self.reserved_taints.iter().any(|reserved| reserved.action == Enforcement::Deny)
            || self.allowed_tolerations.iter().any(|allowed| allowed.action == Enforcement::Deny)
    }

    /// The fields of a Pod that these settings can change. No JSONPath may read them, or a change could alter what
    /// matches.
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

keys! {
    /// A kind that is not built in, and holds pod templates.
    pub struct CustomResource<'a> {
        "group" => group: &'a str
            as Required(Text(Syntax::ApiGroup, check_group), "the API group, such as kubeflow.org");
        "kind" => kind: &'a str as Required(Text(Syntax::Kind, check_kind), "the kind, such as PyTorchJob");
        "templates" => templates: Vec<TemplatePath<'a>> as Required(
            NotEmpty {
                form: list(Text(Syntax::TemplatePath, TemplatePath::parse)),
                message: "names no pod template",
                help: "add its path, such as $.spec.template",
            },
            "the path of its pod template, such as $.spec.template",
        );
    } with {
        source: Source<'a>,
    }
}

impl<'a> Map<'a> for CustomResource<'a> {
    fn finish(&mut self, field: &Field<'a, '_>) {
        self.source = Source { section: Section::CustomResources, index: Some(field.index()), name: None };
        if !self.group.is_empty() && WorkloadKind::built_in(self.group, self.kind).is_some() {
            field.refuse(
                &format_args!("{} is a built-in kind, which the policy already handles", self.kind),
                &"remove this entry",
            );
        }
    }
}

fn check_group(group: &str) -> Result<&str, Invalid> {
    let help = "write it without a version, like kubeflow.org";
    let valid = names::is_dns_subdomain(group).then_some(group);
    valid.ok_or_else(|| Invalid::new(format_args!("{} is not an API group", Quoted(group)), help))
}

fn check_kind(kind: &str) -> Result<&str, Invalid> {
    let help = "write it as the manifests do, like PyTorchJob";
    let valid = names::check_dns_label(&kind.to_ascii_lowercase()).is_ok().then_some(kind);
    valid.ok_or_else(|| Invalid::new(format_args!("{} is not a kind", Quoted(kind)), help))
}

/// A JSONPath of keys and `*` that leads to pod templates.
#[derive(Clone, Debug, PartialEq)]
pub struct TemplatePath<'a> {
    pub text: &'a str,
    /// `None` is `*`.
    pub keys: Vec<Option<&'a str>>,
}

impl<'a> TemplatePath<'a> {
    fn parse(text: &'a str) -> Result<Self, Invalid> {
        let help = "write it like $.spec.workers[*].template";
        let path = JsonPath::parse(text)?.as_keys().map(|keys| Self { text, keys });
        path.ok_or_else(|| Invalid::new(format_args!("{} may contain only keys and *", Quoted(text)), help))
    }
}

impl fmt::Display for TemplatePath<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text)
    }
}
