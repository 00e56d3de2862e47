//! JSON Patches, and the only values that they can carry: literals, scalars, and lists and maps made of those.
//!
//! Kubernetes 1.37 cannot convert a list or map from the object into a patch value. The mutation then fails, and
//! `failurePolicy: Ignore` hides the failure. No function here accepts such a value, so the mistake does not compile.

use serde_json::Value;

use super::{Expr, Local, Node, Program, call, empty_list, list, lists, map};

/// A value that a patch can carry.
#[derive(Clone, PartialEq)]
pub struct Plain(Expr);

/// A list of values that a patch can carry.
#[derive(Clone, PartialEq)]
pub struct PlainList(Expr);

/// A list of operations.
#[derive(Clone)]
pub struct Patch(Expr);

macro_rules! readable_as_expressions {
    ($($type:ty),*) => {$(
        impl std::ops::Deref for $type {
            type Target = Expr;

            fn deref(&self) -> &Expr {
                &self.0
            }
        }

        impl From<&$type> for Expr {
            fn from(value: &$type) -> Self {
                value.0.clone()
            }
        }
    )*};
}

readable_as_expressions!(Plain, PlainList, Patch);

impl From<&PlainList> for Plain {
    fn from(items: &PlainList) -> Self {
        Self(items.0.clone())
    }
}

impl Plain {
    pub fn literal(value: &Value) -> Self {
        Self(value.into())
    }

    pub fn text(value: &Expr) -> Self {
        Self(call("string", [value]))
    }

    pub fn number(value: &Expr) -> Self {
        Self(call("int", [value]))
    }

    pub fn map<const N: usize>(members: [(&'static str, Self); N]) -> Self {
        Self(map(members.map(|(key, value)| (key, value.0))))
    }

    /// A new map with some scalar members of `source`. A missing member gets its default, if it has one.
    pub fn scalars_of(source: &Expr, members: &[(&'static str, Option<&str>)]) -> Self {
        let member = |&(key, default): &(&'static str, Option<&str>)| match default {
            Some(default) => (key.into(), source.field_or(key, default)),
            None => (Expr::from(Node::OptionalKey(key)), source.optional(key)),
        };
        Self(map(members.iter().map(member)))
    }

    /// A new map with every member of `source`. The members must be scalars or, with `has_lists`, lists of scalars.
    pub fn copy_of(source: &Expr, has_lists: bool) -> Self {
        let (key, value) = (Local::new("k"), Local::new("v"));
        let member = Expr::from(value);
        let copy =
            member.has_type("list").and(has_lists).then(call("dyn", [&member.map("item", Expr::clone)]), &member);
        Self(source.looped("transformMap", vec![key, value], vec![copy]))
    }

    pub fn member(&self, name: &str) -> Self {
        Self(self.0.field(name))
    }

    pub fn list_in(&self, name: &str) -> PlainList {
        PlainList(self.0.field(name))
    }

    pub fn choose(test: &Expr, yes: &Self, no: &Self) -> Self {
        Self(test.then(yes, no))
    }
}

impl PlainList {
    pub fn empty() -> Self {
        Self(empty_list())
    }

    pub fn literal(items: impl IntoIterator<Item = Value>) -> Self {
        Self((&items.into_iter().collect::<Value>()).into())
    }

    pub fn of(items: impl IntoIterator<Item = Plain>) -> Self {
        Self(list(items.into_iter().map(|item| item.0)))
    }

    /// One value for each item of any list.
    pub fn made_from(items: &Expr, hint: &'static str, value: impl FnOnce(&Expr) -> Plain) -> Self {
        Self(items.map(hint, |item| value(item).0))
    }

    /// One value for each index of any list.
    pub fn for_indexes(items: &Expr, value: impl FnOnce(&Expr) -> Plain) -> Self {
        Self(items.select("item", |index, _| (true.into(), value(index).0)))
    }

    pub fn choose(test: &Expr, yes: &Self, no: &Self) -> Self {
        Self(test.then(yes, no))
    }

    pub fn only_if(&self, test: &Expr) -> Self {
        Self::choose(test, self, &Self::empty())
    }

    pub fn followed_by(&self, more: &Self) -> Self {
        Self(self.0.plus(more))
    }

    pub fn is_empty(&self) -> Expr {
        if self.is_empty_list() { true.into() } else { self.0.is(empty_list()) }
    }

    pub fn is_not_empty(&self) -> Expr {
        self.is_empty().not()
    }

    /// Concatenates lists. CEL's `+` on lists is lazy, and reading a long chain takes cubic time. So each group of ten
    /// lists is copied into a real list.
    pub fn joined(lists: impl IntoIterator<Item = Self>) -> Self {
        const MOST_TERMS: usize = 10;
        let sum = |lists: &[Self]| lists.iter().fold(Self::empty(), |sum, list| sum.followed_by(list));
        let lists: Vec<_> = lists.into_iter().filter(|list| !list.is_empty_list()).collect();
        match lists.len() {
            0..=MOST_TERMS => sum(&lists),
            _ => Self::joined(
                lists.chunks(MOST_TERMS).map(|chunk| sum(chunk).each("t", Plain::clone)).collect::<Vec<_>>(),
            ),
        }
    }

    pub fn keep(&self, hint: &'static str, test: impl FnOnce(&Expr) -> Expr) -> Self {
        Self(self.0.filter(hint, test))
    }

    /// Like `keep`, with each item's index.
    pub fn keep_at(&self, hint: &'static str, test: impl FnOnce(&Expr, &Expr) -> Expr) -> Self {
        Self(self.0.select(hint, |index, item| (test(index, item), item.clone())))
    }

    pub fn each(&self, hint: &'static str, value: impl FnOnce(&Plain) -> Plain) -> Self {
        Self::made_from(self, hint, |item| value(&Plain(item.clone())))
    }

    /// Like `each`, where each item is a list.
    pub fn each_list(&self, hint: &'static str, value: impl FnOnce(&Self) -> Plain) -> Self {
        Self::made_from(self, hint, |item| value(&Self(item.clone())))
    }

    /// Concatenates the lists that `values` returns.
    pub fn flat_map(&self, hint: &'static str, values: impl FnOnce(&Plain) -> Self) -> Self {
        Self(lists::flattened(&self.0.map(hint, |item| values(&Plain(item.clone())).0)))
    }

    /// Evaluates this list once for all its uses in `body`.
    pub fn once(&self, hint: &'static str, body: impl FnOnce(&Self) -> Self) -> Self {
        Self(self.0.bind(hint, |items| body(&Self(items.clone())).0))
    }

    /// The items at these indexes.
    pub fn picked(&self, indexes: &Expr) -> Self {
        Self(self.0.bind("items", |items| indexes.map("at", |index| items.at(index))))
    }

    /// Keeps only the first item for each `key`.
    pub fn distinct_by(&self, key: impl Fn(&Expr) -> Expr) -> Self {
        Self(lists::distinct_by(self, key))
    }

    pub fn named(&self, program: &mut Program, name: &str) -> Self {
        Self(program.define(name, self.0.clone()))
    }

    /// See [`Program::define_part`].
    pub fn named_part(&self, program: &mut Program, name: &str) -> Self {
        Self(program.define_part(name, self.0.clone()))
    }
}

/// One operation of a patch.
pub struct Operation(Expr);

impl Operation {
    fn new(op: &str, path: impl Into<Expr>, more: Option<(&'static str, Expr)>) -> Self {
        Self(Node::Operation([("op", op.into()), ("path", path.into())].into_iter().chain(more).collect()).into())
    }

    pub fn add(path: impl Into<Expr>, value: &Plain) -> Self {
        Self::new("add", path, Some(("value", value.into())))
    }

    pub fn remove(path: impl Into<Expr>) -> Self {
        Self::new("remove", path, None)
    }

    pub fn copy(from: Expr, path: Expr) -> Self {
        Self::new("copy", path, Some(("from", from)))
    }

    pub fn only_if(self, test: &Expr) -> Patch {
        Patch::from(self).only_if(test)
    }
}

impl From<Operation> for Patch {
    fn from(operation: Operation) -> Self {
        Self(list([operation.0]))
    }
}

impl Patch {
    pub fn empty() -> Self {
        Self(empty_list())
    }

    pub fn choose(test: &Expr, yes: &Self, no: &Self) -> Self {
        Self(test.then(yes, no))
    }

    pub fn only_if(&self, test: &Expr) -> Self {
        Self::choose(test, self, &Self::empty())
    }

    pub fn followed_by(&self, more: &Self) -> Self {
        Self(self.0.plus(more))
    }

    pub fn for_each(items: &PlainList, hint: &'static str, operation: impl FnOnce(&Plain) -> Operation) -> Self {
        Self(items.0.map(hint, |item| operation(&Plain(item.clone())).0))
    }

    /// `each` takes an index and its item, and gives a test, and the operation for an item that passes it.
    pub fn for_some(
        items: &PlainList,
        hint: &'static str,
        each: impl FnOnce(&Expr, &Plain) -> (Expr, Operation),
    ) -> Self {
        Self(items.0.select(hint, |index, item| {
            let (test, operation) = each(index, &Plain(item.clone()));
            (test, operation.0)
        }))
    }

    /// One operation for each item of any list.
    pub fn repeated(items: &Expr, hint: &'static str, operation: impl FnOnce(&Expr) -> Operation) -> Self {
        Self(items.map(hint, |item| operation(item).0))
    }

    /// Appends `new` to the list at `path`. Creates the list if it has no items.
    pub fn append(path: &Expr, has_items: &Expr, new: &PlainList) -> Self {
        let one_by_one = Self::for_each(new, "t", |item| Operation::add(path.plus("/-"), item));
        Self::choose(&has_items.or(new.is_empty()), &one_by_one, &Operation::add(path, &new.into()).into())
    }

    /// Removes the items that pass `test` from the list at `path`. It starts at the end, so that no index shifts.
    pub fn remove_items(path: &Expr, items: &Expr, test: impl FnOnce(&Expr) -> Expr) -> Self {
        let from_the_end = items.select("t", |index, _| (true.into(), items.size().minus(1).minus(index)));
        let going = from_the_end.filter("at", |index| test(&items.at(index)));
        Self::repeated(&going, "at", |index| Operation::remove(item_of(path, index)))
    }

    /// Concatenates the patches for all the templates of a custom resource.
    pub fn for_all_templates(&self, program: &Program) -> Self {
        Self(program.concatenated(self.0.clone()))
    }

    /// The list of the patch's paths. A validation can use this list, but only a mutation knows the type `JSONPatch`.
    pub fn paths(&self) -> Expr {
        Node::Paths(self.0.clone()).into()
    }
}

/// The JSON Pointer to an item of the list at `path`.
pub fn item_of(path: &Expr, index: &Expr) -> Expr {
    path.plus("/").plus(call("string", [index]))
}

/// A key as a step of a JSON Pointer.
pub fn pointer_step(key: &str) -> String {
    format!("/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// Like `pointer_step`, for a key that only the request knows.
pub fn pointer_step_of(key: &Expr) -> Expr {
    let escaped = key.method("replace", ["~".into(), "~0".into()]).method("replace", ["/".into(), "~1".into()]);
    Expr::from("/").plus(escaped)
}
