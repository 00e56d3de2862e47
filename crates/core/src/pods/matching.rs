//! Decides which rules apply to a Pod. The Namespace is looked up last, and only if it can change the result.

use std::cell::OnceCell;

use super::view::{Binding, PodView};
use super::{Context, Workload};
use crate::model::json_path::Document;
use crate::model::{Glob, Selector, Unreadable};
use crate::settings::{PodMatch, WorkloadPattern};

const STEPS_PER_MATCH: usize = 4;

pub(super) struct Matcher<'m, 'a> {
    context: &'m Context<'a>,
    workload: &'m Workload<'a>,
    pub pod: &'m PodView<'a>,
    /// Differs from `pod.binding` when a bound Pod is matched as it was before it was bound.
    pub binding: Binding,
    document: OnceCell<Document<'a>>,
}

/// What a list of matches says before the Namespace is known.
enum Answer<'m, 'a> {
    Yes,
    No,
    /// Yes, if the Namespace's labels meet any of these selectors.
    Depends(Vec<&'m Selector<'a>>),
}

/// An entry of the settings that applies to the Pod, unless the Namespace's labels say otherwise.
pub(super) struct Candidate<'m, 'a> {
    matched: Answer<'m, 'a>,
    excluded: Answer<'m, 'a>,
}

impl Candidate<'_, '_> {
    /// Whether the entry applies whatever the Namespace's labels are.
    pub fn is_decided(&self) -> bool {
        matches!((&self.matched, &self.excluded), (Answer::Yes, Answer::No))
    }
}

impl<'m, 'a> Matcher<'m, 'a> {
    pub fn new(context: &'m Context<'a>, workload: &'m Workload<'a>, pod: &'m PodView<'a>) -> Self {
        Self { context, workload, pod, binding: pod.binding, document: OnceCell::new() }
    }

    pub fn before_binding(&self) -> Self {
        Self { binding: Binding::Unbound, ..Self::new(self.context, self.workload, self.pod) }
    }

    /// Returns `None` if the entry cannot apply. This makes no look-up.
    pub fn candidate<'s>(
        &self,
        matches: &'s [PodMatch<'a>],
        exclude: &'s [PodMatch<'a>],
    ) -> Result<Option<Candidate<'s, 'a>>, Unreadable> {
        let matched = self.answer(matches)?;
        if matches!(matched, Answer::No) {
            return Ok(None);
        }
        let excluded = self.answer(exclude)?;
        Ok((!matches!(excluded, Answer::Yes)).then_some(Candidate { matched, excluded }))
    }

    /// Whether the entry applies, looking the Namespace up if needed. An entry that depends on an unreadable Namespace
    /// does not apply.
    pub fn resolve(&self, candidate: Candidate<'_, 'a>) -> Result<bool, Unreadable> {
        Ok(self.look_up(candidate.matched)? == Some(true) && self.look_up(candidate.excluded)? == Some(false))
    }

    /// Whether one of `matches` is known to select the Pod, and all of `exclude` are known not to.
    pub fn applies(&self, matches: &[PodMatch<'a>], exclude: &[PodMatch<'a>]) -> Result<bool, Unreadable> {
        self.candidate(matches, exclude)?.map_or(Ok(false), |candidate| self.resolve(candidate))
    }

    fn answer<'s>(&self, matches: &'s [PodMatch<'a>]) -> Result<Answer<'s, 'a>, Unreadable> {
        let mut open = Vec::new();
        for matcher in matches {
            if self.holds_locally(matcher)? {
                if matcher.namespace_labels.is_empty() {
                    return Ok(Answer::Yes);
                }
                open.push(&matcher.namespace_labels);
            }
        }
        Ok(if open.is_empty() { Answer::No } else { Answer::Depends(open) })
    }

    /// `None` if the Namespace cannot be read.
    fn look_up(&self, answer: Answer<'_, 'a>) -> Result<Option<bool>, Unreadable> {
        let Answer::Depends(selectors) = answer else { return Ok(Some(matches!(answer, Answer::Yes))) };
        self.context.budget.spend(selectors.iter().map(|selector| selector.cost()).sum())?;
        let namespace = self.context.namespace.metadata();
        Ok(namespace
            .map(|found| selectors.iter().any(|selector| selector.first_unmet(|key| found.label(key)).is_none())))
    }

    /// Tests all but `namespaceLabels`, the cheapest parts first.
    pub fn holds_locally(&self, matcher: &PodMatch<'a>) -> Result<bool, Unreadable> {
        let PodMatch {
            namespaces,
            namespace_labels: _,
            workloads,
            labels,
            annotations,
            node_selector,
            requests,
            json_paths,
            index: _,
        } = matcher;
        let Context { request, budget, .. } = self.context;
        budget.spend(STEPS_PER_MATCH)?;
        let holds = (namespaces.is_empty() || Glob::any_matches(namespaces, request.namespace, budget)?)
            && (workloads.is_empty() || self.is_one_of(workloads)?)
            && (labels.is_empty() || self.pod.labels()?.satisfies(labels, budget)?)
            && (annotations.is_empty() || self.pod.annotations()?.satisfies(annotations, budget)?)
            && (node_selector.is_empty() || self.pod.selected_labels()?.satisfies(node_selector, budget)?)
            && (requests.is_empty() || self.requests_any(requests)?);
        for path in json_paths.iter().filter(|_| holds) {
            if !self.document().holds(path, budget)? {
                return Ok(false);
            }
        }
        Ok(holds)
    }

    fn is_one_of(&self, patterns: &[WorkloadPattern<'_>]) -> Result<bool, Unreadable> {
        for (kind, name) in self.workload.names() {
            for pattern in patterns {
                self.context.budget.spend(pattern.kind.cost(kind) + pattern.name.cost(name))?;
                if pattern.kind.matches_in_any_case(kind) && pattern.name.matches(name) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn requests_any(&self, resources: &[Glob<'_>]) -> Result<bool, Unreadable> {
        for name in self.pod.resources()? {
            if Glob::any_matches(resources, name, &self.context.budget)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn document(&self) -> &Document<'a> {
        self.document.get_or_init(|| {
            let mut hidden = self.context.settings.written_fields();
            if self.binding == Binding::Unbound {
                hidden.push(vec!["spec", "nodeName"]);
            }
            Document::new(self.pod.pod, hidden)
        })
    }
}
