//! A Node as matches see it, parsed only as far as somebody asks.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::json::Json;
use crate::model::json_path::Document;
use crate::model::unreadable::{self, Lazy};
use crate::model::{Effort, Glob, Requirement, StringMap, Unreadable, marks, quantity, timestamp};
use crate::settings::{NodeMatch, NodeSettings, PodQuery};

pub(super) struct NodeView<'a> {
    pub object: Json<'a>,
    pub metadata: Option<Json<'a>>,
    pub spec: Option<Json<'a>>,
    pub name: &'a str,
    pub is_being_deleted: bool,
    settings: &'a NodeSettings<'a>,
    status: Option<Json<'a>>,
    created: (Option<Json<'a>>, Lazy<Option<i64>>),
    labels: (Option<Json<'a>>, Lazy<StringMap<'a>>),
    annotations: (Option<Json<'a>>, Lazy<StringMap<'a>>),
    conditions: Lazy<BTreeMap<&'a str, &'a str>>,
    allocatable: Lazy<BTreeMap<&'a str, Json<'a>>>,
    document: OnceCell<Document<'a>>,
}

/// The part of a match that does not hold.
pub enum Unmet<'a> {
    Name,
    Label(&'a Requirement<'a>),
    Annotation(&'a Requirement<'a>),
    Condition(&'a Requirement<'a>),
    Allocatable(&'a str),
    JsonPath(&'a str),
    Pod(&'a PodQuery<'a>),
}

impl<'a> NodeView<'a> {
    pub fn read(object: Json<'a>, settings: &'a NodeSettings<'a>) -> Result<Self, Unreadable> {
        let [metadata, spec, status] = object.pick(["metadata", "spec", "status"]);
        let metadata = unreadable::object(metadata, "metadata")?;
        let [name, labels, annotations, created, deleted] =
            unreadable::members(metadata, ["name", "labels", "annotations", "creationTimestamp", "deletionTimestamp"]);
        Ok(Self {
            object,
            metadata,
            spec: unreadable::object(spec, "spec")?,
            name: unreadable::text(name, "metadata.name")?,
            is_being_deleted: deleted.is_some(),
            settings,
            status,
            created: (created, OnceCell::new()),
            labels: (labels, OnceCell::new()),
            annotations: (annotations, OnceCell::new()),
            conditions: OnceCell::new(),
            allocatable: OnceCell::new(),
            document: OnceCell::new(),
        })
    }

    /// Takes from the stored Node what this write cannot change, whatever it says.
    pub fn take_stored_fields(&mut self, old: &Self, is_status_write: bool) {
        self.created.0 = old.created.0.or(self.created.0);
        self.is_being_deleted |= old.is_being_deleted;
        if !is_status_write {
            self.status = old.status;
        }
    }

    pub fn labels(&self) -> Result<&StringMap<'a>, Unreadable> {
        unreadable::once(&self.labels.1, || StringMap::read(self.labels.0, "metadata.labels"))
    }

    pub fn annotations(&self) -> Result<&StringMap<'a>, Unreadable> {
        unreadable::once(&self.annotations.1, || StringMap::read(self.annotations.0, "metadata.annotations"))
    }

    /// The gates that one of the marks names.
    pub fn names_in(&self, mark: &str) -> Result<BTreeSet<&'a str>, Unreadable> {
        let mut names = BTreeSet::new();
        names.extend(marks::names_in(self.annotations()?.get(mark)));
        Ok(names)
    }

    pub fn is_unschedulable(&self) -> Result<bool, Unreadable> {
        unreadable::flag(self.spec.and_then(|spec| spec.get("unschedulable")), "spec.unschedulable")
    }

    /// Seconds since the Unix epoch.
    pub fn created_at(&self) -> Result<Option<i64>, Unreadable> {
        let parse = |text: Json<'_>| text.as_str().and_then(timestamp::parse_seconds);
        let unreadable = || Unreadable::new("metadata.creationTimestamp", "is not a time");
        unreadable::once(&self.created.1, || self.created.0.map(|text| parse(text).ok_or_else(unreadable)).transpose())
            .copied()
    }

    pub fn matches(&self, matcher: &'a NodeMatch<'a>, effort: &Effort) -> Result<bool, Unreadable> {
        Ok(self.annotations()?.get(marks::SKIP) != Some("true") && self.first_unmet(matcher, effort)?.is_none())
    }

    /// Cheapest first. `pods` is not a matter of the Node alone, and is left to `Readiness`.
    pub fn first_unmet(&self, matcher: &'a NodeMatch<'a>, effort: &Effort) -> Result<Option<Unmet<'a>>, Unreadable> {
        effort.spend(matcher.labels.cost() + matcher.annotations.cost() + matcher.conditions.cost())?;
        if !matcher.names.is_empty() && !Glob::any_matches(&matcher.names, self.name, effort)? {
            return Ok(Some(Unmet::Name));
        }
        for requirement in &matcher.labels.0 {
            if !requirement.holds(self.labels()?.get(requirement.key)) {
                return Ok(Some(Unmet::Label(requirement)));
            }
        }
        for requirement in &matcher.annotations.0 {
            if !requirement.holds(self.annotations()?.get(requirement.key)) {
                return Ok(Some(Unmet::Annotation(requirement)));
            }
        }
        for requirement in &matcher.conditions.0 {
            let status = self.conditions()?.get(requirement.key).copied();
            if !requirement.holds(status) {
                return Ok(Some(Unmet::Condition(requirement)));
            }
        }
        for resource in &matcher.allocatable {
            let amount = self.allocatable()?.get(resource);
            effort.spend(amount.map_or(0, |amount| amount.raw().len()))?;
            if !amount.is_some_and(|amount| quantity::is_positive(*amount)) {
                return Ok(Some(Unmet::Allocatable(resource)));
            }
        }
        for path in &matcher.json_paths {
            let build =
                || Document::new(self.object, self.settings.written_fields()).with_member("status", self.status);
            if !self.document.get_or_init(build).holds(path, effort)? {
                return Ok(Some(Unmet::JsonPath(path.text)));
            }
        }
        Ok(None)
    }

    fn status_member(&self, key: &str) -> Result<Option<Json<'a>>, Unreadable> {
        Ok(unreadable::object(self.status, "status")?.and_then(|status| status.get(key)))
    }

    /// Each condition's status, by type.
    fn conditions(&self) -> Result<&BTreeMap<&'a str, &'a str>, Unreadable> {
        unreadable::once(&self.conditions, || {
            let mut statuses = BTreeMap::new();
            for condition in unreadable::objects(self.status_member("conditions")?, "status.conditions")? {
                let [name, status] = condition.pick(["type", "status"]);
                let name = unreadable::text(name, "status.conditions.type")?;
                statuses.insert(name, unreadable::text(status, "status.conditions.status")?);
            }
            Ok(statuses)
        })
    }

    fn allocatable(&self) -> Result<&BTreeMap<&'a str, Json<'a>>, Unreadable> {
        unreadable::once(&self.allocatable, || {
            let amounts = unreadable::object(self.status_member("allocatable")?, "status.allocatable")?;
            Ok(amounts.map(Json::member_map).unwrap_or_default())
        })
    }
}

impl fmt::Display for Unmet<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name => f.write_str("a name in readyWhen.names"),
            Self::Label(requirement) => write!(f, "label {requirement}"),
            Self::Annotation(requirement) => write!(f, "annotation {requirement}"),
            Self::Condition(requirement) => write!(f, "condition {requirement}"),
            Self::Allocatable(resource) => write!(f, "allocatable {resource}"),
            Self::JsonPath(path) => write!(f, "JSONPath {path}"),
            Self::Pod(query) => write!(f, "a Ready Pod {} in namespace {}", query.labels, query.namespace),
        }
    }
}
