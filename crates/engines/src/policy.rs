//! An admission policy in CEL, before it is dressed as Kubernetes' own or as Kyverno's.

use policy_core::settings::Enforcement;
use serde_json::Value;

use crate::cel::{Expr, Program, empty_list, list, map};

pub struct Policy {
    /// The end of the objects' names.
    pub suffix: String,
    pub is_for_nodes: bool,
    pub resource_rules: Vec<Value>,
    /// Spares the requests that the rest would leave alone.
    pub condition: Expr,
    pub program: Program,
    pub body: Body,
}

pub enum Body {
    /// A list of JSON Patch operations, as maps.
    Mutation(Expr),
    Validations(Enforcement, Vec<Validation>),
}

pub struct Validation {
    pub holds: Expr,
    pub message: Expr,
}

pub fn operation(op: impl Into<Expr>, path: impl Into<Expr>, value: impl Into<Expr>) -> Expr {
    map([("op", op.into()), ("path", path.into()), ("value", value.into())])
}

/// The operation that sets `path` if `test` holds, as a list.
pub fn set_if(test: &Expr, path: impl Into<Expr>, value: impl Into<Expr>) -> Expr {
    test.then(list([operation("add", path, value)]), empty_list())
}

pub fn remove_if(test: &Expr, path: impl Into<Expr>) -> Expr {
    test.then(list([operation("remove", path, "")]), empty_list())
}

/// A key as a step of a JSON Pointer.
pub fn pointer_step(key: &str) -> String {
    format!("/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// As `pointer_step`, for a key that only the request knows.
pub fn pointer_step_of(key: &Expr) -> Expr {
    let escaped = key.method("replace", ["~".into(), "~0".into()]).method("replace", ["/".into(), "~1".into()]);
    Expr::from("/").plus(escaped)
}
