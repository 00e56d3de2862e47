//! Finds what would get a workload's Pods placed. A remedy is offered only once the simulator has carried it out.
//!
//! `options` lists the edits that might help, and `proposals` puts them together. `trial` turns a proposal into a
//! change for the simulator, and `steps` words it.

mod edit;
mod options;
mod proposals;
mod steps;
mod subject;
mod template;
mod trial;

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::Result;
use edit::Edit;
use foldhash::HashMap;
use policy_cluster::{Identity, Name, NodeTaint};
use policy_simulator::{NodeId, NodeSet, PodId, Simulator, Trial};
use proposals::{Proposal, Queue};
use serde::Serialize;
use subject::Subject;

use crate::fix::Fixer;
use crate::policy::Admitting;
use crate::what_if::WhatIf;
use crate::{Finding, Step};

const MOST_REMEDIES: usize = 3;
const MOST_PROPOSALS: usize = 24;

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Remedy {
    /// All of them are needed, in this order.
    pub steps: Vec<Step>,
    pub new_nodes: Vec<NewNodes>,
    /// How many Pods the workload still lacks afterwards.
    pub missing: usize,
    /// The taints, if all that the remedy does is to tolerate them. A rule can do that.
    #[serde(skip)]
    pub tolerates: Vec<NodeTaint>,
    /// For a DaemonSet: the step that adds tolerations to its template. A rule can take the place of that step.
    #[serde(skip)]
    pub toleration_step: Option<usize>,
}

/// Copies of the node `like`, apart from these labels and amounts.
#[derive(Clone, Serialize)]
pub struct NewNodes {
    pub count: usize,
    pub like: Name,
    pub labels: BTreeMap<Name, Name>,
    pub allocatable: BTreeMap<Name, String>,
}

/// Returns the remedies for each finding, the least drastic first.
pub fn find(what_if: WhatIf<'_>, fixer: &Fixer<'_>, findings: &[Finding<'_>]) -> Result<Vec<Vec<Remedy>>> {
    if !findings.iter().any(subject::can_be_tried) {
        return Ok(vec![Vec::new(); findings.len()]);
    }
    let policy = Admitting::new(what_if.snapshot, what_if.admission, what_if.replaced);
    let simulator = Simulator::new(what_if.snapshot, &policy);
    let troubled = findings.iter().flat_map(|it| it.pods.iter().chain(&it.stuck).chain(&it.not_running));
    let mut ids = HashMap::from_iter(troubled.map(|it| (it.identity, PodId::MAX)));
    for (id, pod) in simulator.state.pods().iter().enumerate() {
        ids.entry(pod.object.identity).and_modify(|known| *known = id);
    }
    ids.retain(|_, id| *id != PodId::MAX);
    let mut search =
        Search { what_if, fixer, simulator, ids, changed_nodes: HashMap::default(), models: RefCell::default() };
    let remedies = findings.iter().map(|finding| search.remedies_for(finding)).collect();
    policy.finish().and(remedies)
}

struct Search<'s> {
    what_if: WhatIf<'s>,
    fixer: &'s Fixer<'s>,
    simulator: Simulator<'s>,
    /// The Pods that the findings name.
    ids: HashMap<Identity, PodId>,
    /// Many workloads get the same new nodes, and indexing the nodes is dear.
    changed_nodes: HashMap<(Vec<Edit>, usize), trial::ChangedNodes>,
    /// For each set of nodes, those that new nodes may be copies of. Many workloads are kept off the same set.
    models: RefCell<HashMap<NodeSet, Vec<NodeId>>>,
}

impl<'s> Search<'s> {
    fn remedies_for(&mut self, finding: &'s Finding<'s>) -> Result<Vec<Remedy>> {
        let Some(subject) = Subject::of(self, finding) else { return Ok(Vec::new()) };
        let mut untouched = self.run(&subject, &[], 0)?;
        untouched.missing +=
            finding.nodes.iter().filter(|it| finding.is_gap(it)).map(|it| it.nodes.len()).sum::<usize>();
        let (mut offered, mut remedies, mut partial) = (Vec::<Proposal>::new(), Vec::new(), None::<Remedy>);
        if untouched.missing == 0 {
            remedies.push(steps::waiting());
        }
        let mut queue = Queue::default();
        if untouched.missing > 0 || !subject.stuck.is_empty() {
            queue.add(self.proposals(&subject));
        }
        for _ in 0..MOST_PROPOSALS {
            let Some(proposal) = queue.pop().filter(|_| remedies.len() < MOST_REMEDIES) else { break };
            if offered.iter().any(|known| known.makes_needless(&proposal)) {
                continue;
            }
            let (count, trial) = self.with_fewest_nodes(&subject, &proposal.edits)?;
            if trial.missing == 0 {
                remedies.push(self.remedy(&subject, &proposal.edits, count, &trial));
                offered.push(proposal);
                continue;
            }
            queue.add(self.follow_ups(&subject, &proposal, &trial));
            if trial.missing < partial.as_ref().map_or(untouched.missing, |it| it.missing) {
                partial = Some(self.remedy(&subject, &proposal.edits, count, &trial));
            }
        }
        // A StatefulSet may meet a new obstacle with a Pod that it has not created yet.
        let places_the_pending =
            |it: &Remedy| it.missing + subject.pending.len() <= untouched.missing && !subject.pending.is_empty();
        let is_worth_it =
            |it: &Remedy| remedies.is_empty() || (places_the_pending(it) && remedies.len() < MOST_REMEDIES);
        remedies.extend(partial.filter(is_worth_it));
        Ok(remedies)
    }

    /// Doubles the number of nodes that the edits open for as long as that helps, and then looks for the least.
    fn with_fewest_nodes(&mut self, subject: &Subject<'s>, edits: &[Edit]) -> Result<(usize, Trial)> {
        let Some((first, most)) = edits.iter().filter_map(Edit::node_counts).max_by_key(|(_, most)| *most) else {
            return Ok((0, self.run(subject, edits, 0)?));
        };
        let (mut too_few, mut count, mut trial) = (0, first, self.run(subject, edits, first)?);
        while trial.missing > 0 && count < most {
            let more = self.run(subject, edits, most.min(2 * count))?;
            // Other Pending Pods may take the first nodes.
            if more.missing >= trial.missing && more.helped <= trial.helped {
                // A node that stays empty shows what else is in the way.
                (trial.obstacles, trial.opened) = (more.obstacles, more.opened);
                break;
            }
            (too_few, count, trial) = (count, most.min(2 * count), more);
        }
        while trial.missing == 0 && too_few + 1 < count {
            match self.run(subject, edits, too_few.midpoint(count))? {
                fewer if fewer.missing == 0 => (count, trial) = (too_few.midpoint(count), fewer),
                _ => too_few = too_few.midpoint(count),
            }
        }
        Ok((count, trial))
    }
}
