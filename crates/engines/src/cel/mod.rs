//! CEL expressions as a tree. Text from users enters only as a string literal, which `print` escapes.
//!
//! The builders fold constants, so an expression contains nothing for the features that the settings do not use.

pub mod lists;
pub mod patch;
mod print;
mod program;

use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub use program::Program;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct Expr(Rc<Node>);

#[derive(Debug, PartialEq)]
enum Node {
    Null,
    Bool(bool),
    Int(i64),
    Text(String),
    List(Vec<Expr>),
    Map(Vec<(Expr, Expr)>),
    /// The key of a map's member whose value is an optional. Without a value, the map lacks the member.
    OptionalKey(&'static str),
    /// One operation of a JSON Patch, by its fields. Only `patch` makes these.
    Operation(Vec<(&'static str, Expr)>),
    /// A patch that is printed as the list of its operations' paths.
    Paths(Expr),
    /// What the API server provides, such as `object`.
    Global(&'static str),
    Variable(String),
    /// A variable, its value, and an expression that uses it.
    Inlined(String, Expr, Expr),
    Local(Local),
    Field(Expr, String),
    OptionalField(Expr, String),
    Index(Expr, Expr),
    OptionalIndex(Expr, Expr),
    Call {
        target: Option<Expr>,
        function: &'static str,
        arguments: Vec<Expr>,
    },
    Loop {
        range: Expr,
        function: &'static str,
        locals: Vec<Local>,
        arguments: Vec<Expr>,
    },
    Not(Expr),
    Binary(Expr, &'static str, Expr),
    All(Vec<Expr>),
    Any(Vec<Expr>),
    Choice(Expr, Expr, Expr),
}

/// A loop variable. It gets its name only when it is printed, so that no inner loop can shadow it.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Local {
    id: usize,
    hint: &'static str,
}

impl Local {
    fn new(hint: &'static str) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Self { id: NEXT.fetch_add(1, Ordering::Relaxed), hint }
    }
}

macro_rules! literals {
    ($($type:ty => |$value:ident| $node:expr,)*) => {$(
        impl From<$type> for Expr {
            fn from($value: $type) -> Self {
                Self(Rc::new($node))
            }
        }
    )*};
}

literals! {
    Node => |node| node,
    Local => |local| Node::Local(local),
    bool => |flag| Node::Bool(flag),
    i32 => |number| Node::Int(number.into()),
    usize => |index| Node::Int(i64::try_from(index).unwrap_or(i64::MAX)),
    &str => |text| Node::Text(text.to_owned()),
    String => |text| Node::Text(text),
}

impl From<&Self> for Expr {
    fn from(expr: &Self) -> Self {
        expr.clone()
    }
}

impl From<&Value> for Expr {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => null(),
            Value::Bool(flag) => (*flag).into(),
            Value::Number(number) => Node::Int(number.as_i64().unwrap_or_default()).into(),
            Value::String(text) => text.as_str().into(),
            Value::Array(items) => list(items),
            Value::Object(members) => map(members.iter().map(|(key, member)| (key.as_str(), member.into()))),
        }
    }
}

/// Whether the text of an expression is within the parser's limits of length and depth, with room to spare.
pub fn is_within_limits(text: &str) -> bool {
    const MAX_LENGTH: usize = 100_000;
    const MAX_BRACKETS: i32 = 80;
    let mut depths = text.bytes().scan(0, |depth, byte| {
        *depth += i32::from(b"([{".contains(&byte)) - i32::from(b")]}".contains(&byte));
        Some(*depth)
    });
    text.len() <= MAX_LENGTH && depths.all(|depth| depth <= MAX_BRACKETS)
}

pub fn null() -> Expr {
    Node::Null.into()
}

pub fn global(name: &'static str) -> Expr {
    Node::Global(name).into()
}

pub fn list(items: impl IntoIterator<Item = impl Into<Expr>>) -> Expr {
    Node::List(items.into_iter().map(Into::into).collect()).into()
}

pub fn empty_list() -> Expr {
    Node::List(Vec::new()).into()
}

pub fn map(members: impl IntoIterator<Item = (impl Into<Expr>, Expr)>) -> Expr {
    Node::Map(members.into_iter().map(|(key, value)| (key.into(), value)).collect()).into()
}

pub fn empty_map() -> Expr {
    Node::Map(Vec::new()).into()
}

pub fn call<const N: usize>(function: &'static str, arguments: [&Expr; N]) -> Expr {
    Node::Call { target: None, function, arguments: arguments.map(Expr::clone).into() }.into()
}

pub fn all(parts: impl IntoIterator<Item = Expr>) -> Expr {
    junction(parts, true)
}

pub fn any(parts: impl IntoIterator<Item = Expr>) -> Expr {
    junction(parts, false)
}

/// `neutral` is true for `&&`, and false for `||`.
fn junction(parts: impl IntoIterator<Item = Expr>, neutral: bool) -> Expr {
    let mut kept = Vec::new();
    for part in parts {
        match (&*part.0, neutral) {
            (Node::Bool(flag), _) if *flag == neutral => {}
            (Node::Bool(_), _) => return part,
            (Node::All(inner), true) | (Node::Any(inner), false) => kept.extend_from_slice(inner),
            _ if kept.contains(&part) => {}
            _ => kept.push(part),
        }
    }
    match kept.len() {
        0 => neutral.into(),
        1 => kept.remove(0),
        _ if neutral => Node::All(kept).into(),
        _ => Node::Any(kept).into(),
    }
}

macro_rules! operators {
    ($($name:ident $symbol:literal)*) => {$(
        pub fn $name(&self, other: impl Into<Self>) -> Self {
            Node::Binary(self.clone(), $symbol, other.into()).into()
        }
    )*};
}

impl Expr {
    operators! { below "<" at_least ">=" above ">" minus "-" }

    pub fn is(&self, other: impl Into<Self>) -> Self {
        let other = other.into();
        match (&*self.0, &*other.0) {
            (Node::Text(left), Node::Text(right)) => (left == right).into(),
            _ => Node::Binary(self.clone(), "==", other).into(),
        }
    }

    pub fn is_not(&self, other: impl Into<Self>) -> Self {
        self.is(other).not()
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Node::Bool(flag) = *self.0 { Some(flag) } else { None }
    }

    pub fn is_empty_list(&self) -> bool {
        matches!(&*self.0, Node::List(items) if items.is_empty())
    }

    pub fn plus(&self, other: impl Into<Self>) -> Self {
        let other = other.into();
        match (&*self.0, &*other.0) {
            (Node::Text(left), Node::Text(right)) => format!("{left}{right}").into(),
            (Node::Text(left), _) if left.is_empty() => other,
            _ if other.is_empty_list() => self.clone(),
            _ if self.is_empty_list() => other,
            _ => Node::Binary(self.clone(), "+", other).into(),
        }
    }

    pub fn is_in(&self, collection: impl Into<Self>) -> Self {
        let collection = collection.into();
        match &*collection.0 {
            Node::List(items) if items.is_empty() => false.into(),
            Node::List(items) if items.iter().all(|item| *item == items[0]) => self.is(&items[0]),
            Node::List(items) if items.contains(self) => true.into(),
            _ => Node::Binary(self.clone(), "in", collection).into(),
        }
    }

    pub fn not(&self) -> Self {
        match &*self.0 {
            Node::Bool(flag) => (!flag).into(),
            Node::Not(inner) => inner.clone(),
            Node::Binary(left, "==", right) => Node::Binary(left.clone(), "!=", right.clone()).into(),
            Node::Binary(left, "!=", right) => left.is(right),
            _ => Node::Not(self.clone()).into(),
        }
    }

    pub fn and(&self, other: impl Into<Self>) -> Self {
        all([self.clone(), other.into()])
    }

    pub fn or(&self, other: impl Into<Self>) -> Self {
        any([self.clone(), other.into()])
    }

    /// `self ? yes : no`
    pub fn then(&self, yes: impl Into<Self>, no: impl Into<Self>) -> Self {
        let (yes, no) = (yes.into(), no.into());
        match (self.as_bool(), yes.as_bool(), no.as_bool()) {
            (Some(false), ..) => no,
            (Some(true), ..) => yes,
            _ if yes == no => yes,
            (_, Some(true), _) => self.or(no),
            (_, _, Some(false)) => self.and(yes),
            _ => Node::Choice(self.clone(), yes, no).into(),
        }
    }

    pub fn field(&self, name: &str) -> Self {
        Node::Field(self.clone(), name.to_owned()).into()
    }

    pub fn has(&self, name: &str) -> Self {
        call("has", [&self.field(name)])
    }

    /// `self.?name`
    pub fn optional(&self, name: &str) -> Self {
        Node::OptionalField(self.without_empty_default(), name.to_owned()).into()
    }

    pub fn field_or(&self, name: &str, default: impl Into<Self>) -> Self {
        self.optional(name).method("orValue", [default.into()])
    }

    /// Simplifies `a.?b.orValue({}).?c` to `a.?b.?c`. A missing map has no members, just like an empty map.
    fn without_empty_default(&self) -> Self {
        match &*self.0 {
            Node::Call { target: Some(optional), function: "orValue", arguments } if arguments == &[empty_map()] => {
                optional.clone()
            }
            _ => self.clone(),
        }
    }

    pub fn at(&self, index: impl Into<Self>) -> Self {
        Node::Index(self.clone(), index.into()).into()
    }

    pub fn at_or(&self, key: impl Into<Self>, default: impl Into<Self>) -> Self {
        Self::from(Node::OptionalIndex(self.without_empty_default(), key.into())).method("orValue", [default.into()])
    }

    /// Whether a map has this key.
    pub fn has_key(&self, key: &str) -> Self {
        Self::from(Node::OptionalIndex(self.without_empty_default(), key.into())).method("hasValue", [])
    }

    pub fn method<const N: usize>(&self, function: &'static str, arguments: [Self; N]) -> Self {
        Node::Call { target: Some(self.clone()), function, arguments: arguments.into() }.into()
    }

    pub fn size(&self) -> Self {
        call("size", [self])
    }

    pub fn is_empty(&self) -> Self {
        if self.is_empty_list() { true.into() } else { self.size().is(0) }
    }

    pub fn is_not_empty(&self) -> Self {
        if self.is_empty_list() { false.into() } else { self.size().above(0) }
    }

    pub fn has_type(&self, name: &'static str) -> Self {
        call("type", [self]).is(global(name))
    }

    pub fn exists(&self, hint: &'static str, test: impl FnOnce(&Self) -> Self) -> Self {
        let item = Local::new(hint);
        let test = test(&item.into());
        if self.is_empty_list() || test.as_bool() == Some(false) {
            return false.into();
        }
        self.looped("exists", vec![item], vec![test])
    }

    /// Like `exists`, among the items from the index `first` on. Not for a match condition: see `select`.
    pub fn exists_from(&self, first: usize, hint: &'static str, test: impl FnOnce(&Self) -> Self) -> Self {
        if first == 0 {
            return self.exists(hint, test);
        }
        let (index, item) = (Local::new("i"), Local::new(hint));
        self.looped("exists", vec![index, item], vec![Self::from(index).at_least(first).and(test(&item.into()))])
    }

    pub fn all(&self, hint: &'static str, test: impl FnOnce(&Self) -> Self) -> Self {
        let item = Local::new(hint);
        self.looped("all", vec![item], vec![test(&item.into())])
    }

    pub fn filter(&self, hint: &'static str, test: impl FnOnce(&Self) -> Self) -> Self {
        let item = Local::new(hint);
        let test = test(&item.into());
        match test.as_bool() {
            _ if self.is_empty_list() => empty_list(),
            Some(keeps) => Self::from(keeps).then(self, empty_list()),
            None => self.looped("filter", vec![item], vec![test]),
        }
    }

    pub fn map(&self, hint: &'static str, result: impl FnOnce(&Self) -> Self) -> Self {
        let item = Local::new(hint);
        if self.is_empty_list() { empty_list() } else { self.looped("map", vec![item], vec![result(&item.into())]) }
    }

    /// `each` gives a test, and the result for an item that passes it.
    pub fn filter_map(&self, hint: &'static str, each: impl FnOnce(&Self) -> (Self, Self)) -> Self {
        let item = Local::new(hint);
        let (test, result) = each(&item.into());
        if test.as_bool() == Some(false) { empty_list() } else { self.looped("map", vec![item], vec![test, result]) }
    }

    /// Filters and maps a list or a map. `each` takes the index or key and the item, and gives the test and the result.
    ///
    /// Never use this method or `to_map` in a match condition. Kubewarden, and Kubernetes before 1.33, refuse them
    /// there.
    pub fn select(&self, hint: &'static str, each: impl FnOnce(&Self, &Self) -> (Self, Self)) -> Self {
        let (index, item) = (Local::new("i"), Local::new(hint));
        let (test, result) = each(&index.into(), &item.into());
        let arguments = match test.as_bool() {
            _ if self.is_empty_list() => return empty_list(),
            Some(false) => return empty_list(),
            Some(true) => vec![result],
            None => vec![test, result],
        };
        self.looped("transformList", vec![index, item], arguments)
    }

    /// A map with one entry for each item of a list. The keys must differ.
    pub fn to_map(&self, hint: &'static str, entry: impl FnOnce(&Self) -> (Self, Self)) -> Self {
        let (index, item) = (Local::new("i"), Local::new(hint));
        self.looped("transformMapEntry", vec![index, item], vec![map([entry(&item.into())])])
    }

    /// Evaluates this expression once for all its uses in `body`. The API server has no `cel.bind`.
    pub fn bind(&self, hint: &'static str, body: impl FnOnce(&Self) -> Self) -> Self {
        if matches!(*self.0, Node::Variable(_) | Node::Local(_)) || self.is_empty_list() {
            return body(self);
        }
        let local = Local::new(hint);
        let body = body(&local.into());
        let mut is_used = false;
        body.visit(&mut |node| is_used |= *node == Node::Local(local));
        if is_used { list([self]).looped("map", vec![local], vec![body]).at(0) } else { body }
    }

    fn looped(&self, function: &'static str, locals: Vec<Local>, arguments: Vec<Self>) -> Self {
        Node::Loop { range: self.clone(), function, locals, arguments }.into()
    }

    fn visit(&self, see: &mut impl FnMut(&Node)) {
        see(&self.0);
        let children: Vec<&Self> = match &*self.0 {
            Node::List(items) | Node::All(items) | Node::Any(items) => items.iter().collect(),
            Node::Map(members) => members.iter().flat_map(|(key, value)| [key, value]).collect(),
            Node::Operation(fields) => fields.iter().map(|(_, value)| value).collect(),
            Node::Field(inner, _) | Node::OptionalField(inner, _) | Node::Not(inner) | Node::Paths(inner) => {
                vec![inner]
            }
            Node::Index(left, right)
            | Node::OptionalIndex(left, right)
            | Node::Binary(left, _, right)
            | Node::Inlined(_, left, right) => {
                vec![left, right]
            }
            Node::Call { target, arguments, .. } => target.iter().chain(arguments).collect(),
            Node::Loop { range, arguments, .. } => std::iter::once(range).chain(arguments).collect(),
            Node::Choice(test, yes, no) => vec![test, yes, no],
            _ => Vec::new(),
        };
        children.into_iter().for_each(|child| child.visit(see));
    }
}
