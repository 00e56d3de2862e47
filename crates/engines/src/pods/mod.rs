//! The Pod half of the settings, in CEL. It follows `policy_core::pods` step by step, and is tested against the module.

mod affinity;
mod eviction_order;
pub mod filter;
mod guards;
pub mod kind_group;
mod listed;
mod matching;
mod node_selector;
mod toleration_expr;
mod tolerations;
mod workloads;

use filter::Purpose;
use kind_group::KindGroup;
use matching::PodFacts;
pub use matching::hidden_fields;
use policy_core::Settings;
use policy_core::model::WorkloadKind;
use policy_core::settings::{Enforcement, Rule};
use workloads::Workloads;

use crate::cel::lists::flattened;
use crate::cel::patch::{Patch, PlainList};
use crate::cel::{Expr, Program, empty_list, empty_map, global, map};
use crate::limits::MAX_TOLERATIONS_OF_A_POD;
use crate::matching::{IfUnknown, is_create};
use crate::policy::{Body, Policy, variable_of};

/// How the engine will run a mutation.
#[derive(Clone, Copy)]
pub struct Mutations {
    pub will_be_inlined: bool,
    pub fail_closed: bool,
}

/// Builds one policy for the changes, and one for each action of the guards. Policies that can never act are left out.
pub fn policies(settings: &Settings<'_>, kind_group: &KindGroup<'_>, mutations: Mutations) -> Vec<Policy> {
    let rules = [settings.pods.rules.clone(), settings.gate_rules()].concat();
    let policy = |suffix: &str, purpose, body: &dyn Fn(&mut Program, &Review<'_>) -> Body| {
        let mut program = Program::default();
        program.will_be_inlined = mutations.will_be_inlined && purpose == Purpose::Changes;
        let review = Review::new(&mut program, settings, &rules, kind_group);
        Policy {
            suffix: format!("{}{suffix}", kind_group.name),
            is_for_nodes: false,
            must_fail_open: kind_group.is_only_checked,
            resource_rules: kind_group.resource_rules(),
            conditions: filter::conditions(settings, kind_group, purpose),
            body: body(&mut program, &review),
            program,
        }
    };
    let mut policies = Vec::new();
    if !kind_group.is_only_checked {
        policies
            .push(policy("", Purpose::Changes, &|program, review| Body::Mutation(review.patch(program, mutations))));
    }
    for (suffix, action) in [("-deny", Enforcement::Deny), ("-warn", Enforcement::Warn)] {
        policies.push(policy(suffix, Purpose::Guards, &|program, review| {
            Body::Validations(action, guards::validations(program, review, action))
        }));
    }
    policies.retain(|policy| match &policy.body {
        Body::Mutation(patch) => !patch.is_empty_list(),
        Body::Validations(_, list) => !list.is_empty(),
    });
    policies
}

/// A rule that can match this group of kinds.
struct MatchedRule<'r> {
    rule: &'r Rule<'r>,
    matches: Expr,
}

impl MatchedRule<'_> {
    /// Defines a variable named after the rule. It has `values` if the rule matches, and is empty otherwise.
    fn part(&self, program: &mut Program, suffix: &str, values: &PlainList) -> PlainList {
        values.only_if(&self.matches).named_part(program, &(variable_of(self.rule.source) + suffix))
    }
}

/// The Pod or template that is being admitted.
struct Review<'r> {
    class: WorkloadKind,
    /// For a kind that is only checked, whether only its Pods can be judged. `None` for a kind that rules change.
    is_undecidable: Option<Expr>,
    facts: PodFacts<'r>,
    rules: Vec<MatchedRule<'r>>,
    pod: Expr,
    pointer: Expr,
    written: Expr,
    tolerations: PlainList,
    /// The old object's template at the same path. It is valid only if `has_old_pod` is true.
    old_pod: Expr,
    has_old_pod: Expr,
    old_written: Expr,
    old_tolerations: PlainList,
    /// The tolerations of all the old object's templates.
    any_old_tolerations: PlainList,
}

impl<'r> Review<'r> {
    fn new(
        program: &mut Program,
        settings: &'r Settings<'r>,
        rules: &'r [Rule<'r>],
        kind_group: &'r KindGroup<'r>,
    ) -> Self {
        let (object, old) = (global("object"), global("oldObject"));
        let names = workloads::names(settings, kind_group, &mut |name, expr| program.define(name, expr));
        let mut facts = PodFacts {
            pod: None,
            namespace: Some(global("namespaceObject")),
            namespace_name: object.field("metadata").field("namespace"),
            workloads: Workloads { kind_group, names: program.define("workloads", names), may_approximate: false },
            may_have_nulls: kind_group.is_custom,
            settings: &settings.pods,
        };
        let written_in = |facts: &PodFacts<'_>, pod: &Expr| facts.in_spec(pod, "tolerations", empty_list());
        let (pod, pointer, old_pod, has_old_pod, any_old);
        if kind_group.is_custom {
            let olds = program.define("oldTemplates", is_create().then(empty_list(), kind_group.templates(&old)));
            let all_written = flattened(&olds.map("at", |at| written_in(&facts, &at.field("pod"))));
            any_old = Some(toleration_expr::canonical(&all_written, true).named(program, "oldInAnyTemplate"));
            let templates = program.define("templates", kind_group.templates(&object));
            let here = program.repeat_for(&templates);
            (pod, pointer) = (here.field("pod"), here.field("pointer"));
            let at_same_path = program.define("oldTemplate", olds.filter("at", |at| at.field("pointer").is(&pointer)));
            has_old_pod = at_same_path.is_not_empty();
            old_pod = program
                .define("oldPod", has_old_pod.then(at_same_path.at(0).field("pod"), map([("spec", empty_map())])));
        } else {
            (pod, pointer, has_old_pod) =
                (kind_group.template(&object), kind_group.pointer().into(), is_create().not());
            (old_pod, any_old) = (kind_group.template_if_any(&old), None);
        }
        facts.pod = Some(pod.clone());
        let matched = |rule: &'r Rule<'r>| {
            let matches = facts.applies(rule.matches(), &rule.exclude, IfUnknown::False);
            let has_parts = [
                rule.tolerations.len(),
                rule.remove_tolerations.len(),
                rule.node_selector.len(),
                rule.require_nodes.len(),
                rule.prefer_nodes.0.len(),
            ];
            let name = variable_of(rule.source) + "_matches";
            let is_shared = has_parts.iter().filter(|count| **count > 0).count() > 1;
            MatchedRule { rule, matches: if is_shared { program.define_part(&name, matches) } else { matches } }
        };
        let rules = rules.iter().map(matched).filter(|it| it.matches.as_bool() != Some(false)).collect();
        let written = written_in(&facts, &pod);
        let old_written = facts.member(&old_pod.field_or("spec", empty_map()), "tolerations", empty_list());
        let tolerations = toleration_expr::canonical(&written, kind_group.is_custom).named(program, "own");
        let old_tolerations = toleration_expr::canonical(&old_written, kind_group.is_custom).named(program, "old");
        let any_old_tolerations = any_old.unwrap_or_else(|| old_tolerations.clone());
        // CronJob is the one kind that makes a difference here, and it has a group of its own.
        let undecidable = || settings.pods.undecidable_templates(&settings.gate_rules(), kind_group.kinds[0].kind);
        Self {
            class: kind_group.class,
            is_undecidable: kind_group.is_only_checked.then(|| facts.applies(&undecidable(), &[], IfUnknown::True)),
            facts,
            rules,
            pod,
            pointer,
            written,
            tolerations,
            old_pod,
            has_old_pod,
            old_written,
            old_tolerations,
            any_old_tolerations,
        }
    }

    /// Whether the template is mutable, so that an UPDATE may make the same changes as a CREATE.
    fn is_template_mutable(&self) -> bool {
        matches!(self.class, WorkloadKind::Rolling | WorkloadKind::Replicating)
    }

    fn has_too_many_tolerations(&self) -> Expr {
        self.written.size().above(MAX_TOLERATIONS_OF_A_POD)
    }

    fn patch(&self, program: &mut Program, mutations: Mutations) -> Patch {
        let mut patch = tolerations::patch(program, self);
        let is_pod = self.class == WorkloadKind::Pod;
        // A scheduled Pod may have got a node selector or affinity on CREATE. An UPDATE must restore those values.
        let is_unbound = self.facts.in_spec(&self.pod, "nodeName", "".into()).is("");
        let may_select_nodes =
            self.facts.is_daemon().and(is_pod).not().and(is_unbound.or(is_create().not().and(is_pod)));
        for (field, field_change) in [
            ("nodeSelector", node_selector::field_change(program, self)),
            ("affinity", affinity::field_change(program, self)),
        ] {
            let Some(FieldChange { patch: changes, result }) = field_change else { continue };
            let old = self.facts.member(&self.old_pod.field_or("spec", empty_map()), field, empty_map());
            let may_change = is_create().or(self.is_template_mutable()).or(result.is(old));
            patch = patch.followed_by(&changes.only_if(&may_select_nodes.and(may_change)));
        }
        // With failurePolicy Fail, exceeding the CEL cost limit would refuse the request.
        patch.only_if(&self.has_too_many_tolerations().and(mutations.fail_closed).not()).for_all_templates(program)
    }
}

/// The change that CREATE makes to `nodeSelector` or `affinity`.
struct FieldChange {
    patch: Patch,
    /// The field's value after the patch. An UPDATE gets the patch only if the old object has exactly this value.
    result: Expr,
}
