//! What Pod and Node matches share: names, selectors, amounts and JSONPaths, in CEL.

use policy_core::model::{Glob, JsonPath, Relation, Requirement, Selector};

use crate::cel::{Expr, all, any, call, empty_map, global, list, null};

/// The value to assume for a part of a match that CEL cannot evaluate. An engine that needs the exact answer refuses
/// such settings.
#[derive(Clone, Copy, PartialEq)]
pub enum IfUnknown {
    True,
    False,
}

impl IfUnknown {
    pub fn answer(self) -> Expr {
        (self == Self::True).into()
    }

    pub fn opposite(self) -> Self {
        if self == Self::True { Self::False } else { Self::True }
    }
}

/// Reads the operation from `oldObject`, because the variables of Kyverno 1.17 cannot see `request`. On CREATE,
/// `oldObject` is null in Kubernetes, and an empty map in Kyverno's ValidatingPolicy.
pub fn is_create() -> Expr {
    global("oldObject").has("metadata").not()
}

pub fn metadata(object: &Expr, map: &'static str) -> Expr {
    object.field("metadata").field_or(map, empty_map())
}

/// The result is true if there are no globs.
pub fn is_named(name: &Expr, globs: &[Glob<'_>]) -> Expr {
    let literals = name.is_in(list(globs.iter().filter_map(|glob| glob.literal())));
    let wild = globs.iter().filter(|glob| glob.literal().is_none()).map(|glob| matches_glob(name, glob.as_str()));
    any([globs.is_empty().into(), literals].into_iter().chain(wild))
}

pub fn matches_glob(name: &Expr, glob: &str) -> Expr {
    match glob.split('*').collect::<Vec<_>>().as_slice() {
        [whole] => name.is(*whole),
        ["", ""] => true.into(),
        [start, ""] => name.method("startsWith", [(*start).into()]),
        parts => {
            let parts: Vec<_> = parts.iter().map(|part| regex_syntax::escape(part)).collect();
            name.method("matches", [format!("(?s)^{}$", parts.join(".*")).into()])
        }
    }
}

pub fn satisfies(map: &Expr, selector: &Selector<'_>) -> Expr {
    all(selector.0.iter().map(|Requirement { key, relation, values }| {
        let has_key = Expr::from(*key).is_in(map);
        let is_listed = match values.contains(&"") {
            true => has_key.and(map.at(*key).is_in(list(values.iter().copied()))),
            false => map.at_or(*key, "").is_in(list(values.iter().copied())),
        };
        match relation {
            Relation::In => is_listed,
            Relation::NotIn => is_listed.not(),
            Relation::Exists => has_key,
            Relation::DoesNotExist => has_key.not(),
            Relation::Gt | Relation::Lt => unreachable!("only requireNodes and preferNodes compare numbers"),
        }
    }))
}

/// Whether a map of resources has an amount above zero for a name that passes `test`.
pub fn has_some(amounts: &Expr, test: impl Fn(&Expr) -> Expr) -> Expr {
    amounts.exists("name", |name| test(name).and(is_positive(&amounts.at(name))))
}

/// Whether a quantity is above zero. Only its mantissa decides.
pub fn is_positive(amount: &Expr) -> Expr {
    call("string", [amount]).method("matches", [r"^\s*\+?[0.]*[1-9]".into()])
}

/// The path's keys, with `None` for `*`. Returns `None` if the path uses other syntax, or can reach a `hidden` field.
pub fn exact_keys<'a>(path: &JsonPath<'a>, hidden: &[Vec<&str>]) -> Option<Vec<Option<&'a str>>> {
    let keys = path.as_keys()?;
    let reaches = |field: &Vec<&str>| {
        // A map that has only hidden fields exists only when those fields exist, so the map counts as hidden too.
        let is_deep_enough = keys.len() >= field.len().min(2);
        is_deep_enough && keys.iter().zip(field).all(|(key, name)| key.is_none_or(|key| key == *name))
    };
    (!hidden.iter().any(reaches)).then_some(keys)
}

/// Whether `keys` lead from `value` to something other than `null` and `false`.
pub fn selects(value: &Expr, keys: &[Option<&str>]) -> Expr {
    match keys.split_first() {
        None => value.is_not(null()).and(value.is_not(false)),
        Some((Some(key), rest)) => {
            all([value.has_type("map"), Expr::from(*key).is_in(value), selects(&value.at(*key), rest)])
        }
        Some((None, rest)) => {
            let items = value.has_type("map").then(value.map("key", |key| value.at(key)), value);
            is_collection(value).and(items.exists("item", |item| selects(item, rest)))
        }
    }
}

pub fn is_collection(value: &Expr) -> Expr {
    value.has_type("map").or(value.has_type("list"))
}
