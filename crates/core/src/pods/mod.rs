//! Pods and pod templates: which of them a request may change, and how.

mod admission_plugins;
mod affinity;
mod guards;
mod matching;
mod namespace;
mod node_selector;
mod placement;
mod review;
mod templates;
mod tolerations;
mod view;
mod workload;

use bumpalo::Bump;
pub use templates::Template;

use crate::cluster::{Cluster, NoCluster};
use crate::decision::Decision;
use crate::json;
use crate::model::{Budget, TemplateKeys, Unreadable, WorkloadKind};
use crate::request::Request;
use crate::settings::{Enforcement, PodSettings, Rule, Settings, Source};
use guards::OldTolerations;
use matching::Matcher;
use namespace::Namespace;
use review::Review;
use view::PodView;
use workload::Workload;

/// What every step of one request shares.
struct Context<'a> {
    request: Request<'a>,
    settings: &'a PodSettings<'a>,
    gate_rules: Vec<Rule<'a>>,
    namespace: Namespace<'a>,
    budget: Budget,
    arena: &'a Bump,
}

impl<'a> Context<'a> {
    fn new(request: &Request<'a>, settings: &'a Settings<'a>, cluster: &'a dyn Cluster, arena: &'a Bump) -> Self {
        Self {
            request: *request,
            settings: &settings.pods,
            gate_rules: settings.gate_rules(),
            namespace: Namespace::new(request.namespace, settings.pods.namespace_annotations, cluster, arena),
            budget: Budget::default(),
            arena,
        }
    }

    fn rules(&self) -> impl Iterator<Item = &Rule<'a>> {
        self.settings.rules.iter().chain(&self.gate_rules)
    }

    fn is_idle(&self) -> bool {
        if self.only_checks() {
            // No controller creates Pods from a PodTemplate.
            return !self.settings.may_judge() || self.request.kind == "PodTemplate";
        }
        !self.settings.makes_changes() && !self.settings.has_guards() && self.gate_rules.is_empty()
    }

    /// Whether the object is judged as its Pods will be, and left unchanged.
    fn only_checks(&self) -> bool {
        let Request { group, kind, .. } = self.request;
        self.settings.check_only.contains(&kind) && WorkloadKind::built_in(group, kind).is_some()
    }
}

pub(crate) fn decide<'a>(
    request: &Request<'a>,
    settings: &'a Settings<'a>,
    cluster: &'a dyn Cluster,
    arena: &'a Bump,
) -> Decision<'a> {
    let context = Context::new(request, settings, cluster, arena);
    let Some(layout) = templates::Layout::of(request, context.settings).filter(|_| !context.is_idle()) else {
        return Decision::default();
    };
    let mut decision = match review_all(&context, &layout) {
        Ok(decision) => decision,
        Err(cause) if is_guarded(&context, &cause) => {
            let mut decision = Decision::default();
            decision.reject(format_args!("cannot check which taints this {} tolerates: {cause}", request.kind));
            // A request that ran out of budget still reports its Namespace errors, below.
            if cause != Unreadable::TooCostly {
                return decision;
            }
            decision
        }
        Err(cause) => return Decision::unreadable(&cause),
    };
    for error in context.namespace.errors() {
        match context.settings.on_namespace_error {
            Enforcement::Warn => {
                decision.warn(format_args!("{error}; the settings that need this information were skipped"))
            }
            Enforcement::Deny => decision.reject(format_args!("{error}")),
        }
    }
    match &decision.rejection {
        // An UPDATE that adds no toleration is never rejected, so that an existing object can always be edited and
        // deleted.
        Some(reason) if request.is_update && adds_a_toleration(request, &layout) == Ok(false) => {
            Decision::unchanged_because(reason)
        }
        _ => decision,
    }
}

/// Whether accepting an unreadable object would bypass a guard.
fn is_guarded(context: &Context<'_>, cause: &Unreadable) -> bool {
    // The API server lets a tenant send a Pod that is too costly, but not one that is malformed.
    context.settings.has_denying_guard() || (*cause == Unreadable::TooCostly && context.namespace.has_whitelist())
}

fn review_all<'a>(context: &Context<'a>, layout: &templates::Layout<'a>) -> Result<Decision<'a>, Unreadable> {
    let object = context.request.object()?;
    let mut decision = Decision::about(object);
    let workload = Workload::read(&context.request, layout.kind)?;
    // Refusing the Jobs of a CronJob that exists already would tell no user anything. Their Pods are judged.
    if workload.must_not_change || (context.only_checks() && workload.is_controlled_job) {
        return Ok(decision);
    }
    let old_templates = old_templates(&context.request, layout)?;
    let old_tolerations = OldTolerations::new(&old_templates);
    for template in layout.templates(object, &context.budget)? {
        context.budget.spend_each(old_templates.len(), 1 + template.path.len() / 4)?;
        let old = old_templates.iter().find(|old| old.path == template.path);
        // Changing a template that the request leaves alone would start a rollout, or be refused.
        if layout.kind != WorkloadKind::Pod && old.is_some_and(|old| json::same(old.pod, template.pod)) {
            continue;
        }
        let review = Review { context, workload: &workload, old_tolerations: &old_tolerations };
        review.run(&template, old, &mut decision).map_err(|cause| cause.under(&template.path))?;
    }
    Ok(decision)
}

fn old_templates<'a>(request: &Request<'a>, layout: &templates::Layout<'a>) -> Result<Vec<Template<'a>>, Unreadable> {
    let found = request.old_object()?.map(|old| layout.templates(old, &Budget::default())).transpose();
    Ok(found.map_err(|cause| cause.under("oldObject"))?.unwrap_or_default())
}

fn adds_a_toleration<'a>(request: &Request<'a>, layout: &templates::Layout<'a>) -> Result<bool, Unreadable> {
    let old_templates = old_templates(request, layout)?;
    let old = OldTolerations::new(&old_templates);
    for template in layout.templates(request.object()?, &Budget::default())? {
        for toleration in PodView::read(template.pod)?.tolerations()?.iter() {
            if !old.had(toleration) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// How the settings apply to a Pod or workload, whether or not they would change it.
pub struct Inspection<'a> {
    /// The kinds and names that `match.workloads` sees: the workload's own, then its CronJob's.
    pub workloads: Vec<(&'a str, &'a str)>,
    pub templates: Vec<Template<'a>>,
    /// The paths that lead to at least one of `templates`.
    pub paths_in_use: Vec<TemplateKeys<'a>>,
    /// The rules that match, including the rules of gates.
    pub matching: Vec<Source<'a>>,
}

/// `None` for an object that the policy never changes.
pub fn inspect<'a>(
    request: &Request<'a>,
    settings: &'a Settings<'a>,
    cluster: &'a dyn Cluster,
    arena: &'a Bump,
) -> Result<Option<Inspection<'a>>, Unreadable> {
    let Some(layout) = templates::Layout::of(request, &settings.pods) else { return Ok(None) };
    let context = Context::new(request, settings, cluster, arena);
    let workload = Workload::read(request, layout.kind)?;
    if workload.must_not_change {
        return Ok(None);
    }
    let templates = layout.templates(request.object()?, &context.budget)?;
    let mut matching = Vec::new();
    for template in &templates {
        let pod = PodView::read(template.pod)?;
        let matcher = Matcher::new(&context, &workload, &pod);
        for rule in context.rules() {
            matching.extend(matcher.applies(rule.matches(), &rule.exclude)?.then_some(rule.source));
        }
    }
    let paths_in_use = layout.paths_in_use(request.object()?, &context.budget)?;
    Ok(Some(Inspection { workloads: workload.names().collect(), templates, paths_in_use, matching }))
}

/// For each Pod match in the settings, whether it would select a new Pod like this one, whatever the Namespace's labels.
/// The settings treat two Pods of one namespace alike if these answers, their tolerations and their steering are equal.
pub fn matches_met<'a>(
    pod: &Request<'a>,
    settings: &'a Settings<'a>,
    arena: &'a Bump,
) -> Result<Vec<bool>, Unreadable> {
    let context = Context::new(pod, settings, &NoCluster, arena);
    let (workload, view) = (Workload::read(pod, WorkloadKind::Pod)?, PodView::read(pod.object()?)?);
    let matcher = Matcher::new(&context, &workload, &view).before_binding();
    // A gate's rule may be derived from `readyWhen.pods`, and is then written nowhere.
    let of_gates = context.gate_rules.iter().flat_map(Rule::matches);
    settings.pod_matches().into_iter().map(|(_, it)| it).chain(of_gates).map(|it| matcher.holds_locally(it)).collect()
}
