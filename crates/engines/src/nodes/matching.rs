//! Evaluates a Node match in CEL.

use policy_core::model::{Effect, Relation, Taint, marks};
use policy_core::settings::{Gate, NodeMatch, NodeSettings, Readiness};

use crate::cel::{Expr, all, any, empty_list, empty_map, global, list};
use crate::matching::{
    IfUnknown, exact_keys, has_some, is_create, is_named, matches_glob, metadata, satisfies, selects,
};

pub struct NodeFacts<'n> {
    pub object: Expr,
    status: Expr,
    settings: &'n NodeSettings<'n>,
}

pub fn is_status_update() -> Expr {
    global("request").field_or("subResource", "").is("status")
}

/// Whether the request is a kubelet's UPDATE or a status update. The policy must not change the Node in such a request.
pub fn is_restricted() -> Expr {
    let groups = global("request").field("userInfo").field_or("groups", empty_list());
    is_status_update().or(is_create().not().and(Expr::from("system:nodes").is_in(groups)))
}

/// Whether `taint` has the key and effect of one of `patterns`.
pub fn is_one_of<'t>(taint: &Expr, patterns: impl IntoIterator<Item = &'t Taint<'t>>) -> Expr {
    any(patterns.into_iter().map(|pattern| {
        let effect = pattern.effect.map(Effect::as_str).map(|effect| taint.field("effect").is(effect));
        all([taint.field("key").is(pattern.key)].into_iter().chain(effect))
    }))
}

impl<'n> NodeFacts<'n> {
    /// The Node in the request. An update of the main resource cannot change the status, so the stored status is used.
    pub fn requested(settings: &'n NodeSettings<'n>) -> Self {
        let holder = is_create().or(is_status_update()).then(global("object"), global("oldObject"));
        Self { object: global("object"), status: holder.field_or("status", empty_map()), settings }
    }

    pub fn stored(settings: &'n NodeSettings<'n>) -> Self {
        Self { object: global("oldObject"), status: global("oldObject").field_or("status", empty_map()), settings }
    }

    pub fn labels(&self) -> Expr {
        metadata(&self.object, "labels")
    }

    pub fn annotations(&self) -> Expr {
        metadata(&self.object, "annotations")
    }

    pub fn taints(&self) -> Expr {
        self.object.field_or("spec", empty_map()).field_or("taints", empty_list())
    }

    pub fn has_one_of(&self, taints: &[Taint<'_>]) -> Expr {
        self.taints().exists("t", |taint| is_one_of(taint, taints))
    }

    pub fn is_cordoned(&self) -> Expr {
        self.object.field_or("spec", empty_map()).field_or("unschedulable", false)
    }

    pub fn is_skipped(&self) -> Expr {
        self.annotations().at_or(marks::SKIP, "").is("true")
    }

    /// The gates that a mark names.
    pub fn names_in(&self, mark: &str) -> Expr {
        let names = self.annotations().at_or(mark, "").method("split", [",".into()]);
        names.map("name", |name| name.method("trim", [])).filter("name", |name| name.is_not(""))
    }

    pub fn matches(&self, matcher: &NodeMatch<'_>, if_unknown: IfUnknown) -> Expr {
        self.meets(matcher, if_unknown).and(self.is_skipped().not())
    }

    /// Like `matches`, but ignores the skip annotation.
    pub fn meets(&self, matcher: &NodeMatch<'_>, if_unknown: IfUnknown) -> Expr {
        let NodeMatch { names, labels, annotations, conditions, allocatable, json_paths } = matcher;
        let conditions = conditions.0.iter().map(|wanted| {
            let is_listed = |condition: &Expr| condition.field("status").is_in(list(wanted.values.iter().copied()));
            let is_named = |condition: &Expr| condition.field("type").is(wanted.key);
            // Of two conditions of one type, the last counts.
            self.status.field_or("conditions", empty_list()).filter("c", is_named).bind("found", |found| {
                let is_there = found.is_empty().not();
                let has_status = is_there.and(is_listed(&found.at(found.size().minus(1))));
                match wanted.relation {
                    Relation::In => has_status,
                    Relation::NotIn => has_status.not(),
                    Relation::Exists => is_there,
                    _ => is_there.not(),
                }
            })
        });
        let allocatable = allocatable.iter().map(|resource| {
            let amounts = self.status.field_or("allocatable", empty_map());
            has_some(&amounts, |name| matches_glob(name, resource.as_str()))
        });
        let hidden = self.settings.written_fields();
        let paths = json_paths.iter().map(|path| match exact_keys(path, &hidden).as_deref() {
            Some([Some("status"), rest @ ..]) => self.status.bind("status", |status| selects(status, rest)),
            Some(keys @ [Some(_), ..]) => selects(&self.object, keys),
            _ => if_unknown.answer(),
        });
        let parts = [
            is_named(&self.object.field("metadata").field_or("name", ""), names),
            satisfies(&self.labels(), labels),
            satisfies(&self.annotations(), annotations),
        ];
        all(parts.into_iter().chain(conditions).chain(allocatable).chain(paths))
    }

    /// CEL cannot look up Pods or read the time. `pods` and `max_age` are the results to assume for those two checks.
    pub fn is_ready(&self, gate: &Gate<'_>, pods: &Expr, max_age: &Expr, if_unknown: IfUnknown) -> Expr {
        let holds = |part: &Readiness<'_>| {
            all([self.meets(&part.node, if_unknown), pods.or(part.pods.is_empty()), max_age.or(part.max_age.is_none())])
        };
        let alternatives = &gate.ready_when.any_of;
        holds(&gate.ready_when.all).and(any(alternatives.iter().map(holds)).or(alternatives.is_empty()))
    }
}
