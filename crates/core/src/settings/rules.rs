use serde_json::Value;

use super::forms::{Choice, Flag, Optional, comma_list, dns_label};
use super::keys::{Form, Map, keys, map};
use super::pod_match::non_empty_pod_matches;
use super::reader::{Field, Scope};
use super::selectors::{Alternatives, LabelMap, SelectorForm};
use super::taints::TolerationForm;
use super::{PodMatch, Section, Shape, Source, Syntax};
use crate::json::{Json, same_key};
use crate::model::{Glob, Invalid, Selector, Subject, Toleration, names};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OnConflict {
    #[default]
    Extend,
    Keep,
    Replace,
}

const ON_CONFLICT: Choice<OnConflict> =
    Choice(&[("extend", OnConflict::Extend), ("keep", OnConflict::Keep), ("replace", OnConflict::Replace)]);
const MAX_WEIGHT: i32 = 100;
const STEERING_KEYS: [&str; 3] = ["nodeSelector", "requireNodes", "preferNodes"];

keys! {
    /// An entry of `pods.rules`. A gate's `toleratedBy` and the emulated admission plugins are also turned into rules.
    pub struct Rule<'a> {
        "name" => name: Option<&'a str> as Optional(dns_label());
        "match" => matcher: PodMatch<'a> as map();
        "exclude" => exclude: Vec<PodMatch<'a>> as non_empty_pod_matches();
        "tolerations" => tolerations: Vec<Toleration<'a>> as comma_list(TolerationForm::InSettings);
        "removeTolerations" => remove_tolerations: Vec<Toleration<'a>> as comma_list(TolerationForm::InSettings);
        "onConflict" => on_conflict: OnConflict as ON_CONFLICT;
        "allowWildcard" => allow_wildcard: bool as Flag;
        "nodeSelector" => node_selector: Vec<(&'a str, &'a str)> as LabelMap::NodeSelector;
        "requireNodes" =>
            /// Alternatives, of which a node must meet one.
            require_nodes: Vec<Selector<'a>> as Alternatives;
        "preferNodes" => prefer_nodes: Selector<'a> as SelectorForm(Subject::NodeAffinity);
        "preferWeight" => prefer_weight: i32 as Weight, default MAX_WEIGHT;
    } with {
        source: Source<'a>,
        /// A gate's rule uses these matches instead of `matcher`. A Pod needs to meet only one of them.
        tolerated_by: Vec<PodMatch<'a>>,
    }
}

impl<'a> Map<'a> for Rule<'a> {
    /// In a large cluster, most rules are for other namespaces.
    fn is_needed(json: Json<'a>, scope: Scope<'_>) -> bool {
        let Scope::Pod { namespace } = scope else { return true };
        let [selector, require, prefer] = STEERING_KEYS;
        let [matcher, steering @ ..] = json.pick(["match", selector, require, prefer]);
        // A rule that steers hides a field from every JSONPath, so it matters in other namespaces too.
        steering.iter().any(Option::is_some)
            || matcher
                .and_then(|matcher| matcher.get("namespaces"))
                .is_none_or(|list| may_contain_namespace(list, namespace))
    }

    fn finish(&mut self, field: &Field<'a, '_>) {
        self.source = Source { section: Section::Rules, index: Some(field.index()), name: self.name };
        let is_wildcard = |toleration: &Toleration<'_>| toleration.key.is_empty();
        if self.tolerations.iter().any(is_wildcard) && !self.allow_wildcard && !self.matcher.is_only_daemon_sets() {
            field.member("tolerations").refuse_items(&TolerationForm::InSettings, |toleration| {
                let harm = "so Pods would return to drained nodes, and stay on failed nodes";
                let help = "name a key, list only DaemonSets in match.workloads, or set allowWildcard: true";
                is_wildcard(toleration).then(|| Invalid::new(format_args!("\"{toleration}\" has no key, {harm}"), help))
            });
        }
        let is_idle = self.tolerations.is_empty() && self.remove_tolerations.is_empty() && !self.steers();
        if is_idle
            && !field.had_problem_in(&STEERING_KEYS)
            && !field.had_problem_in(&["tolerations", "removeTolerations"])
        {
            field.refuse(
                &"does nothing",
                &"add tolerations, removeTolerations, nodeSelector, requireNodes or preferNodes",
            );
        }
    }
}

/// Returns false only if the unparsed list of names cannot match `namespace`.
fn may_contain_namespace(list: Json<'_>, namespace: &str) -> bool {
    let may_name = |item: Json<'_>| match item.as_str() {
        // Most items are one plain name.
        Some(text) if is_one_name(text) => same_key(text, namespace),
        Some(text) => text.split(',').any(|name| Glob::new(name.trim_ascii()).matches(namespace)),
        None => true,
    };
    // A name that is too long for a namespace is left to the full matcher, which charges the budget.
    namespace.len() > names::MAX_NAME_BYTES || if list.is_list() { list.items().any(may_name) } else { may_name(list) }
}

/// Whether the text is one plain name. In ASCII, a comma, a star and whitespace all come before the characters of a
/// name.
fn is_one_name(text: &str) -> bool {
    let mut rest = text.as_bytes();
    while let [b'-'..=u8::MAX, later @ ..] = rest {
        rest = later;
    }
    rest.is_empty()
}

impl<'a> Rule<'a> {
    /// A rule that only extends the tolerations of every Pod.
    pub(crate) fn adding(source: Source<'a>, tolerations: Vec<Toleration<'a>>) -> Self {
        Self { source, tolerations, ..Self::default() }
    }

    /// The rule's matches. A Pod needs to meet only one of them.
    pub fn matches(&self) -> &[PodMatch<'a>] {
        if self.tolerated_by.is_empty() { std::slice::from_ref(&self.matcher) } else { &self.tolerated_by }
    }

    pub fn steers(&self) -> bool {
        !self.node_selector.is_empty() || self.sets_affinity()
    }

    pub fn sets_affinity(&self) -> bool {
        !self.require_nodes.is_empty() || !self.prefer_nodes.is_empty()
    }

    pub fn can_take_tolerations_away(&self) -> bool {
        !self.remove_tolerations.is_empty() || self.on_conflict == OnConflict::Replace
    }
}

struct Weight;

impl<'a> Form<'a> for Weight {
    type Value = i32;

    fn read(&self, field: &Field<'a, '_>) -> Option<i32> {
        let weight = |json: Json<'_>| i32::try_from(json.as_i64()?).ok().filter(|it| (1..=MAX_WEIGHT).contains(it));
        field.typed(weight, "a weight from 1 to 100, without quotes")
    }

    fn write(&self, weight: &i32) -> Value {
        (*weight).into()
    }

    fn shape(&self) -> Shape {
        Shape::Value(Syntax::Weight)
    }
}
