//! Which rules apply to a Pod. The Namespace is asked last, and only if its answer can matter.

use std::cell::OnceCell;

use super::view::PodView;
use super::{Context, Workload};
use crate::model::json_path::Document;
use crate::model::{Glob, Selector, Unreadable};
use crate::settings::{PodMatch, Rule, WorkloadPattern};

const STEPS_PER_MATCH: usize = 4;

pub(super) struct Matcher<'m, 'a> {
    context: &'m Context<'a>,
    workload: &'m Workload<'a>,
    pub pod: &'m PodView<'a>,
    /// False for a bound Pod that is read as it was before it was bound.
    pub is_bound: bool,
    document: OnceCell<Document<'a>>,
}

/// What a list of matches says before the Namespace is known.
enum Answer<'a> {
    Yes,
    No,
    /// Yes, if the Namespace's labels meet any of these.
    Depends(Vec<&'a Selector<'a>>),
}

impl<'m, 'a> Matcher<'m, 'a> {
    pub fn new(context: &'m Context<'a>, workload: &'m Workload<'a>, pod: &'m PodView<'a>) -> Self {
        Self { context, workload, pod, is_bound: pod.is_bound, document: OnceCell::new() }
    }

    pub fn without_node_name(&self) -> Self {
        Self { is_bound: false, ..Self::new(self.context, self.workload, self.pod) }
    }

    /// The matching rules, in order. A rule that needs the Namespace is left out unasked if `is_moot` says that it
    /// would make no difference. That is also told whether any rule that may match can take a toleration away.
    pub fn rules(
        &self,
        is_moot: impl Fn(&'a Rule<'a>, bool) -> Result<bool, Unreadable>,
    ) -> Result<Vec<&'a Rule<'a>>, Unreadable> {
        let mut candidates = Vec::new();
        for rule in &self.context.settings.rules {
            let matched = self.answer(&rule.matches)?;
            let excluded = if matches!(matched, Answer::No) { Answer::Yes } else { self.answer(&rule.exclude)? };
            if !matches!(excluded, Answer::Yes) {
                candidates.push((rule, matched, excluded));
            }
        }
        let any_takes_away = candidates.iter().any(|(rule, ..)| rule.can_take_tolerations_away());
        let mut matching = Vec::new();
        for (rule, matched, excluded) in candidates {
            let applies = match (matched, excluded) {
                (Answer::Yes, Answer::No) => true,
                _ if is_moot(rule, any_takes_away)? => false,
                (matched, excluded) => self.settle(matched)? == Some(true) && self.settle(excluded)? == Some(false),
            };
            if applies {
                matching.push(rule);
            }
        }
        Ok(matching)
    }

    /// Whether one of `matches` is known to hold.
    pub fn any(&self, matches: &'a [PodMatch<'a>]) -> Result<bool, Unreadable> {
        Ok(self.settle(self.answer(matches)?)? == Some(true))
    }

    fn answer(&self, matches: &'a [PodMatch<'a>]) -> Result<Answer<'a>, Unreadable> {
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
    fn settle(&self, answer: Answer<'a>) -> Result<Option<bool>, Unreadable> {
        let Answer::Depends(selectors) = answer else { return Ok(Some(matches!(answer, Answer::Yes))) };
        self.context.effort.spend(selectors.iter().map(|selector| selector.cost()).sum())?;
        let namespace = self.context.namespace.metadata();
        Ok(namespace
            .map(|found| selectors.iter().any(|selector| selector.first_unmet(|key| found.label(key)).is_none())))
    }

    /// Cheapest first.
    fn holds_locally(&self, matcher: &PodMatch<'a>) -> Result<bool, Unreadable> {
        let Context { request, effort, .. } = self.context;
        effort.spend(STEPS_PER_MATCH)?;
        let holds = (matcher.namespaces.is_empty()
            || Glob::any_matches(&matcher.namespaces, request.namespace, effort)?)
            && (matcher.workloads.is_empty() || self.is_one_of(&matcher.workloads)?)
            && (matcher.labels.is_empty() || self.pod.labels()?.satisfies(&matcher.labels, effort)?)
            && (matcher.annotations.is_empty() || self.pod.annotations()?.satisfies(&matcher.annotations, effort)?)
            && (matcher.requests.is_empty() || self.requests_any(&matcher.requests)?);
        for path in matcher.json_paths.iter().filter(|_| holds) {
            if !self.document().holds(path, effort)? {
                return Ok(false);
            }
        }
        Ok(holds)
    }

    fn is_one_of(&self, patterns: &[WorkloadPattern<'_>]) -> Result<bool, Unreadable> {
        for (kind, name) in self.workload.names() {
            for pattern in patterns {
                self.context.effort.spend(pattern.kind.cost(kind) + pattern.name.cost(name))?;
                if pattern.kind.matches_in_any_case(kind) && pattern.name.matches(name) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn requests_any(&self, resources: &[&str]) -> Result<bool, Unreadable> {
        self.context.effort.spend(resources.iter().map(|name| 16 + 2 * name.len()).sum())?;
        let requested = self.pod.resources()?;
        Ok(resources.iter().any(|name| requested.contains(name)))
    }

    fn document(&self) -> &Document<'a> {
        self.document.get_or_init(|| {
            let mut hidden = self.context.settings.written_fields();
            if !self.is_bound {
                hidden.push(vec!["spec", "nodeName"]);
            }
            Document::new(self.pod.pod, hidden)
        })
    }
}
