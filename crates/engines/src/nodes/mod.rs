//! The Node half of the settings, in CEL. It follows `policy_core::nodes`, and is tested against the module.

mod clean_up;
pub mod filter;
mod gates;
mod marks;
mod matching;
mod record;
mod steps;
mod taints;

use gates::{HOLD, NodeRequest};
use matching::{is_one_of, is_restricted};
use policy_core::Settings;
use policy_core::model::held_by::Fact;
use policy_core::model::marks::{LEAVING_TAINTS, TTL};
use policy_core::settings::NodeSettings;
use steps::Steps;
use taints::Taints;

use crate::cel::patch::{Operation, Patch, Plain, pointer_step};
use crate::cel::{Expr, Program, all, any, empty_list, global, list};
use crate::matching::is_create;
use crate::policy::{Body, Policy};

pub fn policy(all: &Settings<'_>, suffix: &str) -> Policy {
    let (settings, mut program) = (&all.nodes, Program::default());
    let (patch, conditions) = match settings.label_of_concerned_nodes() {
        // The policy's object selector is its filter.
        Some(key) => (clean_up::patch(&mut program, settings, key), Vec::new()),
        None => (patch(&mut program, settings), vec![("may-be-changed", filter::is_concerned(settings))]),
    };
    let (suffix, resource_rules) = (suffix.to_owned(), filter::resource_rules(all));
    Policy {
        suffix,
        is_for_nodes: true,
        must_fail_open: true,
        resource_rules,
        conditions,
        program,
        body: Body::Mutation(patch),
    }
}

fn patch(program: &mut Program, settings: &NodeSettings<'_>) -> Patch {
    let request = NodeRequest::new(program, settings);
    let (node, steps) = (&request.node, Steps::new(program, settings, &request));
    let has_holds = settings.held_by_key().map_or(false.into(), |key| marks::has_record(node, key));
    let has_holds = has_holds.or(!settings.gates.is_empty());

    let taints = Taints::new(program, settings, &request, &steps);
    let cordon = Cordon::new(program, settings, &request, &steps, &taints);
    let changes_cordon = cordon.stays.is_not(node.is_cordoned()).and(&has_holds);
    let marks = marks::Marks::new(program, settings, &request, &steps, &cordon);
    let [yes, no] = [true, false].map(|flag| Plain::literal(&flag.into()));
    let patch = taints
        .patch(node)
        .followed_by(
            &Operation::add("/spec/unschedulable", &Plain::choose(&cordon.stays, &yes, &no)).only_if(&changes_cordon),
        )
        .followed_by(&marks.patch.only_if(&has_holds));
    // The match condition ensures that `wake` is on, and that a restricted request has the TTL annotation.
    let wake = Operation::remove(format!("/metadata/annotations{}", pointer_step(TTL))).only_if(&any([
        taints.is_changed(),
        changes_cordon,
        marks.must_be_written,
    ]));
    Patch::choose(&is_restricted(), &wake, &patch)
}

/// The cordon after every gate has acted.
struct Cordon {
    /// This installation's claims.
    claims: Expr,
    stays: Expr,
}

impl Cordon {
    fn new(
        program: &mut Program,
        settings: &NodeSettings<'_>,
        request: &NodeRequest<'_>,
        steps: &Steps<'_>,
        taints: &Taints,
    ) -> Self {
        let NodeRequest { node, record, .. } = request;
        let claiming = program.define("gatesCordoning", steps.names(|gate| gate.cordon, &[HOLD]));
        let is_stale = |name: &Expr| {
            let is_ours = name.is_in(list(settings.gates.iter().map(|gate| gate.name)));
            all([name.is_in(&request.stale_claims), is_ours, name.is_in(&claiming).not()])
        };
        let valid = program.define("validClaims", record.claims.filter("name", |name| is_stale(name).not()));
        let is_foreign = all([node.is_cordoned(), valid.is_empty(), record.others_claims.is_empty()]);

        let is_deleted = |object| global(object).field("metadata").has("deletionTimestamp");
        let is_drained = taints.has_key(node, &LEAVING_TAINTS);
        let is_leaving = any([is_deleted("object"), is_create().not().and(is_deleted("oldObject")), is_drained]);
        let not_cordoning = settings.gates.iter().filter(|gate| !gate.cordon && settings.installation.is_some());
        let not_cordoning = list(not_cordoning.map(|gate| gate.name));
        let kept = valid.filter("name", |name| {
            let is_unwanted = name.is_in(not_cordoning).and(name.is_in(&steps.keeping_former).not());
            any([name.is_in(&steps.lifting), is_unwanted, record.is_former(name, Fact::Cordon)]).not().or(is_leaving)
        });
        let claims = program.define("newCordonClaims", is_foreign.then(empty_list(), kept.plus(claiming)));
        let stays = any([is_foreign, claims.is_not_empty(), record.others_claims.is_not_empty()]);
        Self { claims, stays: program.define("staysCordoned", stays) }
    }
}
