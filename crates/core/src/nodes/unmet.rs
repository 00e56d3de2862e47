use std::fmt;

use crate::model::{Duration, Glob, Requirement};
use crate::settings::PodQuery;

/// The part of a Node match, or of a `readyWhen`, that the node does not meet. It prints as what the node lacks.
#[derive(Clone, Debug)]
pub enum Unmet<'a> {
    Name,
    Label(&'a Requirement<'a>),
    Annotation(&'a Requirement<'a>),
    Condition(&'a Requirement<'a>),
    /// The condition of this type is older than `maxAge`.
    Heartbeat(&'a str, Duration),
    Allocatable(Glob<'a>),
    JsonPath(&'a str),
    Pod(&'a PodQuery<'a>),
    /// What each alternative lacks.
    AnyOf(Vec<Unmet<'a>>),
}

impl Unmet<'_> {
    /// Whether the Node object meets the gate's requirements, so that a Ready Pod could end the wait.
    pub(super) fn needs_only_a_pod(&self) -> bool {
        match self {
            Self::Pod(_) => true,
            Self::AnyOf(alternatives) => alternatives.iter().any(Self::needs_only_a_pod),
            _ => false,
        }
    }
}

impl fmt::Display for Unmet<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name => f.write_str("a name in readyWhen.names"),
            Self::Label(requirement) => write!(f, "label {requirement}"),
            Self::Annotation(requirement) => write!(f, "annotation {requirement}"),
            Self::Condition(requirement) => write!(f, "condition {requirement}"),
            Self::Heartbeat(condition, max_age) => write!(f, "a report of condition {condition} newer than {max_age}"),
            Self::Allocatable(resource) => write!(f, "allocatable {resource}"),
            Self::JsonPath(path) => write!(f, "JSONPath {path}"),
            Self::Pod(query) => write!(f, "a Ready Pod {} in namespace {}", query.labels, query.namespace),
            Self::AnyOf(alternatives) => {
                f.write_str(&alternatives.iter().map(Self::to_string).collect::<Vec<_>>().join(", or "))
            }
        }
    }
}
