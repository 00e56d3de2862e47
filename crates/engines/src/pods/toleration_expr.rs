//! One toleration in CEL, and the relations of `policy_core::model::Toleration`.
//!
//! Every toleration is first converted to a canonical form: with its operator, and without empty members. Two
//! tolerations are then the same if their maps are equal.

use policy_core::model::{Effect, Operator, Toleration};
use serde_json::{Value, json};

use crate::cel::patch::{Plain, PlainList};
use crate::cel::{Expr, all, any, call, list, null};

const SECONDS: &str = "tolerationSeconds";
const MEMBERS: [(&str, Option<&str>); 5] =
    [("key", None), ("operator", Some("Equal")), ("value", None), ("effect", None), (SECONDS, None)];

/// Converts an object's tolerations to the canonical form. Only in a custom resource can a member be null, empty or of
/// the wrong type.
pub fn canonical(written: &Expr, is_custom: bool) -> PlainList {
    let cleaned = |toleration: &Expr| {
        let is_known = |key: &Expr| key.is_in(list(MEMBERS.map(|(name, _)| name)));
        let is_set = |value: Expr| value.is_not(null()).and(value.is_not(""));
        // The `+` fails for a member of the wrong type. The module cannot read such a member either.
        let checked = |key: &Expr| toleration.at(key).plus(key.is(SECONDS).then(call("dyn", [&0.into()]), ""));
        let keys = toleration.filter("key", |key| is_known(key).and(is_set(toleration.at(key))));
        keys.to_map("key", |key| (key.clone(), checked(key)))
    };
    let written = if is_custom { written.map("t", cleaned) } else { written.clone() };
    PlainList::made_from(&written, "t", |toleration| Plain::scalars_of(toleration, &MEMBERS))
}

/// The tolerations as a CEL list, without duplicates.
pub fn literals(tolerations: &[Toleration<'_>]) -> PlainList {
    let is_first = |(at, it): &(usize, &Toleration<'_>)| !tolerations[..*at].contains(it);
    PlainList::literal(tolerations.iter().enumerate().filter(is_first).map(|(_, it)| to_json(it)))
}

pub fn literal(toleration: &Toleration<'_>) -> Plain {
    Plain::literal(&to_json(toleration))
}

fn to_json(toleration: &Toleration<'_>) -> Value {
    let mut json = json!(toleration.to_api());
    let present = MEMBERS.iter().filter_map(|(key, _)| Some((*key, json.get_mut(key)?.take())));
    present.collect()
}

/// A CEL expression for a toleration in canonical form. If a check has the same result for every possible value, it is
/// decided at compile time.
#[derive(Clone, Copy)]
pub struct TolerationExpr<'e> {
    expr: &'e Expr,
    /// The values that the expression can have. `None` is for a toleration of the object, which can have any value.
    possible: Option<&'e [Toleration<'e>]>,
}

impl<'e> TolerationExpr<'e> {
    pub fn any(expr: &'e Expr) -> Self {
        Self { expr, possible: None }
    }

    pub fn one_of(expr: &'e Expr, possible: &'e [Toleration<'e>]) -> Self {
        Self { expr, possible: Some(possible) }
    }

    /// The result of `test`, if it is the same for every possible value.
    fn known(self, test: impl Fn(&Toleration<'_>) -> bool) -> Option<bool> {
        let mut answers = self.possible?.iter().map(test);
        let first = answers.next()?;
        answers.all(|answer| answer == first).then_some(first)
    }

    fn ask(self, test: impl Fn(&Toleration<'_>) -> bool, in_cel: Expr) -> Expr {
        self.known(test).map_or(in_cel, Expr::from)
    }

    fn text(self, name: &str, is_set: impl Fn(&Toleration<'_>) -> bool) -> Expr {
        match self.known(is_set) {
            Some(true) => self.expr.field(name),
            Some(false) => "".into(),
            None => self.expr.field_or(name, ""),
        }
    }

    pub fn key(self) -> Expr {
        self.text("key", |it| !it.key.is_empty())
    }

    fn value(self) -> Expr {
        self.text("value", |it| !it.value.is_empty())
    }

    pub fn effect(self) -> Expr {
        self.text("effect", |it| it.effect.is_some())
    }

    fn has_operator(self, operator: Operator<'_>) -> Expr {
        self.ask(|it| it.operator == operator, self.expr.field("operator").is(operator.as_str()))
    }

    /// Whether the toleration has this key, or no key.
    pub fn matches_key(self, key: Expr) -> Expr {
        self.lacks_or_has("key", |it| it.key.is_empty(), &key)
    }

    /// Whether the toleration has this effect, or no effect.
    pub fn matches_effect(self, effect: Expr) -> Expr {
        self.lacks_or_has("effect", |it| it.effect.is_none(), &effect)
    }

    fn lacks_or_has(self, name: &str, lacks: impl Fn(&Toleration<'_>) -> bool, wanted: &Expr) -> Expr {
        match self.known(lacks) {
            Some(true) => true.into(),
            Some(false) => self.expr.field(name).is(wanted),
            None if *wanted == "".into() => self.expr.has(name).not(),
            None => self.expr.field_or(name, wanted).is(wanted),
        }
    }

    pub fn applies_to_no_execute(self) -> Expr {
        self.ask(|it| it.applies_to(Effect::NoExecute), self.matches_effect("NoExecute".into()))
    }

    fn is_timed(self) -> Expr {
        self.ask(|it| it.seconds.is_some(), self.expr.has(SECONDS))
    }

    fn seconds(self) -> Expr {
        // If some literals in a list have no duration, the type checker treats them all as maps of strings.
        self.possible.map_or(self.expr.clone(), |_| call("dyn", [self.expr])).field(SECONDS)
    }

    /// A duration below zero counts as zero.
    pub fn lasts_as_long_as(self, other: TolerationExpr<'_>) -> Expr {
        let is_over_at_once = other.ask(|it| it.seconds.is_some_and(|seconds| seconds <= 0), other.seconds().below(1));
        self.is_timed().not().or(other.is_timed().and(self.seconds().at_least(other.seconds()).or(is_over_at_once)))
    }

    pub fn has_key_and_effect_of(self, other: TolerationExpr<'_>) -> Expr {
        self.key().is(other.key()).and(self.effect().is(other.effect()))
    }

    /// Whether the two tolerations are equal apart from their durations.
    pub fn equals_ignoring_duration(self, other: TolerationExpr<'_>) -> Expr {
        let operators = self.expr.field("operator").is(other.expr.field("operator"));
        all([self.has_key_and_effect_of(other), operators, self.value().is(other.value())])
    }

    /// Whether this toleration is `other` with the same or a longer duration. Negative durations are compared as
    /// written.
    pub fn is_longer_copy_of(self, other: TolerationExpr<'_>) -> Expr {
        let is_longer = self.is_timed().not().or(other.is_timed().and(self.seconds().at_least(other.seconds())));
        self.equals_ignoring_duration(other).and(is_longer)
    }

    pub fn covers(self, other: TolerationExpr<'_>) -> Expr {
        let same_value = all([
            self.has_operator(Operator::Equal),
            other.has_operator(Operator::Equal),
            self.value().is(other.value()),
        ]);
        let by_members = all([
            self.matches_key(other.key()),
            self.has_operator(Operator::Exists).or(same_value),
            self.matches_effect(other.effect()),
            other.applies_to_no_execute().not().or(self.lasts_as_long_as(other)),
        ]);
        // With any other operator, a toleration covers only its own copy.
        let is_usual = |it: &Toleration<'_>| matches!(it.operator, Operator::Equal | Operator::Exists);
        let may_be_unusual = [self, other].iter().all(|it| it.known(is_usual) != Some(true));
        by_members.or(self.expr.is(other.expr).and(may_be_unusual))
    }

    /// Whether both tolerations match some taint. Both must apply to NoExecute, and `other` must come from the
    /// settings.
    pub fn shares_a_taint_with(self, other: TolerationExpr<'_>) -> Expr {
        let keys = self.matches_key(other.key()).or(other.ask(|it| it.key.is_empty(), other.key().is("")));
        let may_be_number = other.known(|it| it.value.parse::<i64>().is_ok()) != Some(false);
        keys.and(other.has_operator(Operator::Exists).or(self.tolerates_value(&other.value(), may_be_number)))
    }

    /// Whether the toleration matches a taint with this value. Pass false for `may_be_number` if the value is never a
    /// number.
    pub fn tolerates_value(self, value: &Expr, may_be_number: bool) -> Expr {
        let (operator, own) = (self.expr.field("operator"), self.value());
        let [number, limit] = [value, &own].map(|text| call("int", [text]));
        let is_within = operator.is("Lt").then(number.below(&limit), number.above(&limit));
        let by_number = all([may_be_number.into(), is_integer(value), is_integer(&own), is_within]);
        operator.is("Equal").then(own.is(value), operator.is_in(list(["Lt", "Gt"])).not().or(by_number))
    }

    /// Whether Kubernetes adds this toleration. This check also works on a toleration that is not in canonical form.
    pub fn is_added_by_kubernetes(self, is_daemon: &Expr) -> Expr {
        let text = self.key().plus(":").plus(self.effect());
        let is_among = |own: &[Toleration<'_>]| {
            text.is_in(list(own.iter().map(|it| format!("{}:{}", it.key, it.effect.map_or("", Effect::as_str)))))
        };
        let is_listed =
            is_among(&Toleration::ADDED_TO_ANY_POD).or(is_daemon.and(is_among(&Toleration::ADDED_TO_DAEMONS)));
        all([is_listed, self.expr.field_or("operator", "").is("Exists"), self.value().is("")])
    }

    /// The toleration in its short text form, for messages.
    pub fn described(self) -> Expr {
        let part = |prefix: &str, text: Expr| text.is("").then("", Expr::from(prefix).plus(&text));
        self.expr.field_or("key", "op=Exists").plus(part("=", self.value())).plus(part(":", self.effect()))
    }
}

/// What `extendedResources` adds for a resource.
pub fn for_resource(name: &Expr) -> Plain {
    let [operator, effect] = ["Exists", "NoSchedule"].map(|text| Plain::literal(&text.into()));
    Plain::map([("key", Plain::text(name)), ("operator", operator), ("effect", effect)])
}

/// Whether the text is an integer in canonical form that fits in 64 bits.
fn is_integer(text: &Expr) -> Expr {
    let has_form = |pattern: &str| text.method("matches", [pattern.into()]);
    any([
        has_form("^(0|-?[1-9][0-9]{0,17})$"),
        has_form("^[1-9][0-9]{18}$").and(text.above("9223372036854775807").not()),
        has_form("^-[1-9][0-9]{18}$").and(text.above("-9223372036854775808").not()),
    ])
}
