//! Pods and pod templates: which of them a request may change, and how.

mod affinity;
mod guards;
mod matching;
mod namespace;
mod placement;
mod review;
mod stand_ins;
mod steering;
mod templates;
mod tolerations;
mod view;
mod workload;

use bumpalo::Bump;

use crate::cluster::Cluster;
use crate::json;
use crate::model::{Decision, Effort, Request, Source, Unreadable, WorkloadKind};
use crate::settings::{PodSettings, Response};
use guards::OldTolerations;
use matching::Matcher;
use namespace::Namespace;
use review::Review;
use view::PodView;
use workload::Workload;

pub use templates::Template;

/// What every step of one request shares.
struct Context<'a> {
    request: &'a Request<'a>,
    settings: &'a PodSettings<'a>,
    namespace: Namespace<'a>,
    effort: Effort,
    arena: &'a Bump,
}

impl<'a> Context<'a> {
    fn new(request: &'a Request<'a>, settings: &'a PodSettings<'a>, cluster: &'a dyn Cluster, arena: &'a Bump) -> Self {
        let namespace = Namespace::new(request.namespace, settings.namespace_annotations, cluster, arena);
        Self { request, settings, namespace, effort: Effort::default(), arena }
    }
}

pub fn decide<'a>(
    request: &'a Request<'a>,
    settings: &'a PodSettings<'a>,
    cluster: &'a dyn Cluster,
    arena: &'a Bump,
) -> Decision<'a> {
    let Some(layout) = templates::Layout::of(request, settings).filter(|_| !settings.is_idle()) else {
        return Decision::default();
    };
    let context = Context::new(request, settings, cluster, arena);
    let mut decision = match review_all(&context, &layout) {
        Ok(decision) => decision,
        Err(cause) if is_guarded(&context, &cause) => {
            let mut decision = Decision::default();
            decision.reject(format_args!("cannot check which taints this {} tolerates: {cause}", request.kind));
            if cause != Unreadable::TooCostly {
                return decision;
            }
            decision
        }
        Err(cause) => return Decision::unreadable(&cause),
    };
    for trouble in context.namespace.troubles() {
        match settings.on_namespace_error {
            Response::Warn => decision.warn(format_args!("{trouble}; what depends on it was skipped")),
            Response::Deny => decision.reject(format_args!("{trouble}")),
        }
    }
    match &decision.rejection {
        // An old object can always be edited and deleted.
        Some(reason) if request.is_update && adds_a_toleration(request, &layout) == Ok(false) => {
            Decision::unchanged_because(reason)
        }
        _ => decision,
    }
}

/// Whether letting the object through unread would be a way round a guard.
fn is_guarded(context: &Context<'_>, cause: &Unreadable) -> bool {
    // A tenant can make a valid Pod costly, but not malformed.
    context.settings.has_denying_taint() || (*cause == Unreadable::TooCostly && context.namespace.has_whitelist())
}

fn review_all<'a>(context: &Context<'a>, layout: &templates::Layout<'a>) -> Result<Decision<'a>, Unreadable> {
    let mut decision = Decision::default();
    let object = context.request.object()?;
    let workload = Workload::read(context.request, layout.kind)?;
    if workload.is_off_limits {
        return Ok(decision);
    }
    let old_templates = old_templates(context.request, layout)?;
    let old_tolerations = OldTolerations::new(&old_templates);
    for template in layout.templates(object, &context.effort)? {
        context.effort.spend_each(old_templates.len(), 1 + template.path.len() / 4)?;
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
    let found = request.old_object()?.map(|old| layout.templates(old, &Effort::default())).transpose();
    Ok(found.map_err(|cause| cause.under("oldObject"))?.unwrap_or_default())
}

fn adds_a_toleration<'a>(request: &Request<'a>, layout: &templates::Layout<'a>) -> Result<bool, Unreadable> {
    let old_templates = old_templates(request, layout)?;
    let old = OldTolerations::new(&old_templates);
    for template in layout.templates(request.object()?, &Effort::default())? {
        for toleration in PodView::read(template.pod)?.tolerations()?.iter() {
            if !old.had(toleration) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// What the settings make of a Pod or workload, whether or not they would change it.
pub struct Survey<'a> {
    /// Kind and name, as `match.workloads` sees them: its own, then its CronJob's.
    pub workloads: Vec<(&'a str, &'a str)>,
    pub templates: Vec<Template<'a>>,
    pub matching: Vec<Source<'a>>,
}

/// `None` for an object that the policy never changes.
pub fn survey<'a>(
    request: &'a Request<'a>,
    settings: &'a PodSettings<'a>,
    cluster: &'a dyn Cluster,
    arena: &'a Bump,
) -> Result<Option<Survey<'a>>, Unreadable> {
    let Some(layout) = templates::Layout::of(request, settings) else { return Ok(None) };
    let context = Context::new(request, settings, cluster, arena);
    let workload = Workload::read(request, layout.kind)?;
    if workload.is_off_limits {
        return Ok(None);
    }
    let templates = layout.templates(request.object()?, &context.effort)?;
    let mut matching = Vec::new();
    for template in &templates {
        let pod = PodView::read(template.pod)?;
        let rules = Matcher::new(&context, &workload, &pod).rules(|_, _| Ok(false))?;
        matching.extend(rules.iter().map(|rule| rule.source));
    }
    Ok(Some(Survey { workloads: workload.names().collect(), templates, matching }))
}
