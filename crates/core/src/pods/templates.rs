//! Finds the pod templates in an object.

use std::collections::BTreeMap;

use crate::json::Json;
use crate::model::{Budget, TemplateKeys, Unreadable, WorkloadKind};
use crate::request::Request;
use crate::settings::PodSettings;

const STEPS_PER_MEMBER: usize = 8;
/// The fixed cost of reviewing a template, on top of the cost of its lists.
const STEPS_PER_TEMPLATE: usize = 1000;

/// A Pod, or a pod template to be read as one.
pub struct Template<'a> {
    /// The path from the object to the template. It is used in messages, and to find the old object's template.
    pub path: String,
    pub pod: Json<'a>,
}

pub(super) struct Layout<'a> {
    pub kind: WorkloadKind,
    paths: Vec<TemplateKeys<'a>>,
    /// A custom resource may leave a template out; a built-in kind may not.
    is_custom: bool,
}

impl<'a> Layout<'a> {
    pub fn of(request: &Request<'a>, settings: &'a PodSettings<'a>) -> Option<Self> {
        if let Some((kind, path)) = WorkloadKind::built_in(request.group, request.kind) {
            return Some(Self { kind, paths: vec![path], is_custom: false });
        }
        let entries = settings
            .custom_resources
            .iter()
            .filter(|custom| (custom.group, custom.kind) == (request.group, request.kind));
        let paths: Vec<_> = entries.flat_map(|custom| &custom.templates).map(|path| path.keys.as_slice()).collect();
        (!paths.is_empty()).then_some(Self { kind: WorkloadKind::Fixed, paths, is_custom: true })
    }

    /// The templates in the order of the text. A template inside another template is left out.
    pub fn templates(&self, object: Json<'a>, budget: &Budget) -> Result<Vec<Template<'a>>, Unreadable> {
        let mut found = Vec::new();
        for path in &self.paths {
            self.descend(Template { path: String::new(), pod: object }, path, budget, &mut found)?;
        }
        if found.len() > 1 {
            let mut by_start = BTreeMap::new();
            by_start.extend(found.drain(..).map(|template| (template.pod.span().start, template)));
            for template in by_start.into_values() {
                if found.last().is_none_or(|last| last.pod.span().end <= template.pod.span().start) {
                    found.push(template);
                }
            }
        }
        Ok(found)
    }

    /// The paths that lead to a Pod spec in this object.
    pub fn paths_in_use(&self, object: Json<'a>, budget: &Budget) -> Result<Vec<TemplateKeys<'a>>, Unreadable> {
        let mut in_use = Vec::new();
        for &path in &self.paths {
            let mut found = Vec::new();
            self.descend(Template { path: String::new(), pod: object }, path, budget, &mut found)?;
            in_use.extend((!found.is_empty()).then_some(path));
        }
        Ok(in_use)
    }

    fn descend(
        &self,
        here: Template<'a>,
        keys: TemplateKeys<'a>,
        budget: &Budget,
        found: &mut Vec<Template<'a>>,
    ) -> Result<(), Unreadable> {
        if self.is_custom {
            budget.spend(here.path.len() + here.pod.raw().len() / STEPS_PER_MEMBER + STEPS_PER_MEMBER)?;
        }
        let Some((key, below)) = keys.split_first() else {
            if !self.is_custom || here.pod.get("spec").is_some() {
                budget.spend(STEPS_PER_TEMPLATE)?;
                found.push(here);
            }
            return Ok(());
        };
        let dot = if here.path.is_empty() { "" } else { "." };
        let member_path = |key: &str| [&here.path, dot, key].concat();
        let mut descend = |path, pod: Json<'a>| match pod.is_null() {
            true => Ok(()),
            false => self.descend(Template { path, pod }, below, budget, found),
        };
        match key {
            Some(key) => match here.pod.get(key) {
                Some(member) => descend(member_path(key), member),
                None if self.is_custom => Ok(()),
                None => Err(Unreadable::new(&member_path(key), "is missing")),
            },
            None => {
                here.pod.member_map().into_iter().try_for_each(|(key, member)| descend(member_path(key), member))?;
                here.pod.items().enumerate().try_for_each(|(at, item)| descend(format!("{}[{at}]", here.path), item))
            }
        }
    }
}
