//! Policies in CEL, as Kubernetes' own objects or as Kyverno's objects. Both engines use the same expressions.

use policy_core::Settings;
use policy_core::settings::Enforcement;
use serde_json::{Value, json};

use super::ADMISSION;
use crate::cel::{Expr, Program};
use crate::engine::{Engine, STABLE_KUBE_MINOR};
use crate::installation::Installation;
use crate::options::{FailurePolicy, Mode};
use crate::pods::Mutations;
use crate::pods::filter::Purpose;
use crate::pods::kind_group::{checked_kind_groups, kind_groups};
use crate::policy::{Body, Policy, Validation};
use crate::{nodes, pods};

const KYVERNO: &str = "policies.kyverno.io/v1";

pub fn objects(installation: &Installation<'_>) -> Vec<Value> {
    let Installation { settings, options, engine, .. } = installation;
    let mut objects: Vec<_> = kind_groups(settings, options)
        .iter()
        .chain(&checked_kind_groups(options))
        .flat_map(|kind_group| pods::policies(settings, kind_group, mutations(installation)))
        .flat_map(|policy| objects_of(installation, policy, options.mode, None))
        .collect();
    for (settings, mode) in installation.node_policies().iter().filter(|_| *engine == Engine::Native) {
        let selector = nodes::filter::object_selector(&settings.nodes);
        let policy = nodes::policy(settings, installation.node_policy_suffix(&settings.nodes, *mode));
        objects.extend(objects_of(installation, policy, *mode, selector));
    }
    objects
}

/// The policies that refuse Pods, compiled from `settings` instead of the installation's own settings.
pub fn denying(installation: &Installation<'_>, settings: &Settings<'_>) -> Vec<Value> {
    let mut kind_groups = kind_groups(installation.settings, installation.options);
    kind_groups.extend(checked_kind_groups(installation.options));
    let policies =
        kind_groups.iter().flat_map(|kind_group| pods::policies(settings, kind_group, mutations(installation)));
    let denies = |policy: &Policy| matches!(policy.body, Body::Validations(Enforcement::Deny, _));
    policies
        .filter(denies)
        .flat_map(|policy| objects_of(installation, policy, installation.options.mode, None))
        .collect()
}

fn objects_of(installation: &Installation<'_>, policy: Policy, mode: Mode, selector: Option<Value>) -> Vec<Value> {
    let Policy { suffix, is_for_nodes, must_fail_open, resource_rules, conditions, mut program, body } = policy;
    let options = installation.options;
    let purpose = if matches!(body, Body::Mutation(_)) { Purpose::Changes } else { Purpose::Guards };
    let body = if mode == Mode::Monitor { only_warning(&mut program, body) } else { body };
    let denies = matches!(body, Body::Validations(Enforcement::Deny, _));
    let is_closed = match options.pod_failure_policy {
        _ if must_fail_open || matches!(body, Body::Validations(Enforcement::Warn, _)) => false,
        FailurePolicy::ByGuards => denies,
        chosen => chosen == FailurePolicy::Fail,
    };
    let roots: Vec<&Expr> = match &body {
        Body::Mutation(_) if program.will_be_inlined => Vec::new(),
        Body::Mutation(patch) => vec![patch],
        Body::Validations(_, list) => list.iter().flat_map(|it| [&it.holds, &it.message]).collect(),
    };
    let variable = |(name, expr): (String, Expr)| json!({"name": name, "expression": expr.to_string()});
    let namespaces =
        (!is_for_nodes).then(|| installation.namespace_selector(purpose, installation.excluded_namespaces()));
    let mut spec = json!({
        "failurePolicy": if is_closed { "Fail" } else { "Ignore" },
        "matchConstraints": {"resourceRules": resource_rules, "namespaceSelector": namespaces, "objectSelector": selector},
        "matchConditions": installation.match_conditions(conditions),
        "variables": program.needed_by(roots).into_iter().map(variable).collect::<Value>(),
    });
    let actions = if denies { json!(["Deny"]) } else { json!(["Warn", "Audit"]) };
    let (verb, version, actions) = match &body {
        Body::Mutation(patch) => {
            let patch = if program.will_be_inlined { program.inlined(patch) } else { patch.into() };
            spec["reinvocationPolicy"] = "Never".into();
            spec["mutations"] = json!([{"patchType": "JSONPatch", "jsonPatch": {"expression": patch.to_string()}}]);
            ("Mutating", if installation.kube_minor < STABLE_KUBE_MINOR { "v1beta1" } else { "v1" }, Value::Null)
        }
        Body::Validations(_, list) => {
            let validation = |Validation { holds, message }: &Validation| json!({"expression": holds.to_string(), "messageExpression": message.to_string(), "reason": "Forbidden"});
            spec["validations"] = list.iter().map(validation).collect();
            ("Validating", "v1", actions)
        }
    };
    if installation.engine == Engine::Kyverno {
        // Kyverno would otherwise copy a Pod policy to every controller, ReplicaSets too.
        let own = json!({
            "validationActions": actions,
            "autogen": {"podControllers": {"controllers": []}},
            // A background scan would report every Pod that is older than the policy as failed.
            "evaluation": {"background": {"enabled": false}},
        });
        json_patch::merge(&mut spec, &own);
        return vec![installation.object(KYVERNO, &format!("{verb}Policy"), &suffix, "", json!({"spec": spec}))];
    }
    let (version, kind) = (format!("{ADMISSION}/{version}"), format!("{verb}AdmissionPolicy"));
    let binding = json!({"policyName": format!("{}-{suffix}", installation.name), "validationActions": actions});
    vec![
        installation.object(&version, &kind, &suffix, "", json!({"spec": spec})),
        installation.object(&version, &format!("{kind}Binding"), &suffix, "", json!({"spec": binding})),
    ]
}

fn mutations(Installation { engine, settings, options, .. }: &Installation<'_>) -> Mutations {
    let acts = options.mode == Mode::Protect;
    Mutations {
        // The variables of Kyverno 1.17's MutatingPolicy cannot see the Namespace, though its mutations can.
        will_be_inlined: acts && *engine == Engine::Kyverno && settings.reads_namespaces(),
        fail_closed: acts && options.pod_failure_policy == FailurePolicy::Fail,
    }
}

/// A mutating policy has no audit mode. So monitor mode uses a validation that warns if the patch is not empty.
fn only_warning(program: &mut Program, body: Body) -> Body {
    let validations = match body {
        Body::Validations(_, list) => list,
        Body::Mutation(patch) => {
            let paths = program.define_for_all("pathsToChange", patch.paths());
            let message = Expr::from("would change ").plus(paths.method("join", [", ".into()]));
            vec![Validation { holds: paths.is_empty(), message }]
        }
    };
    Body::Validations(Enforcement::Warn, validations)
}
