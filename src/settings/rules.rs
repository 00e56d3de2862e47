use super::reader::Field;
use super::{PodMatch, forms};
use crate::model::{Section, Selector, Source, Subject, Toleration, names};

#[derive(Clone, Copy, PartialEq)]
pub enum OnConflict {
    Extend,
    Keep,
    Replace,
}

pub struct Rule<'a> {
    pub source: Source<'a>,
    /// Any one of these selects a Pod. Only the rule of a gate's `toleratedBy` has several.
    pub matches: Vec<PodMatch<'a>>,
    pub exclude: Vec<PodMatch<'a>>,
    pub tolerations: Vec<Toleration<'a>>,
    pub remove_tolerations: Vec<Toleration<'a>>,
    pub on_conflict: OnConflict,
    pub node_selector: Vec<(&'a str, &'a str)>,
    pub require_nodes: Selector<'a>,
    pub prefer_nodes: Selector<'a>,
    pub prefer_weight: i32,
}

const MOST_WEIGHT: i32 = 100;

impl<'a> Rule<'a> {
    /// A rule that only extends tolerations: what gates and stand-ins are short for.
    pub fn adding(source: Source<'a>, matches: Vec<PodMatch<'a>>, tolerations: Vec<Toleration<'a>>) -> Self {
        Self {
            source,
            matches,
            exclude: Vec::new(),
            tolerations,
            remove_tolerations: Vec::new(),
            on_conflict: OnConflict::Extend,
            node_selector: Vec::new(),
            require_nodes: Selector::default(),
            prefer_nodes: Selector::default(),
            prefer_weight: MOST_WEIGHT,
        }
    }

    /// Given a request's namespace, `None` for a rule that is for other namespaces: most rules, in a large cluster.
    pub(super) fn from_field(field: &Field<'a, '_>, namespace: Option<&str>) -> Option<Self> {
        #[rustfmt::skip]
        let [name, matcher, exclude, add, remove, on_conflict, allow_wildcard, node_selector, require, prefer, weight] =
            field.fields([
                "name", "match", "exclude", "tolerations", "removeTolerations", "onConflict", "allowWildcard",
                "nodeSelector", "requireNodes", "preferNodes", "preferWeight",
            ]);
        let matcher = PodMatch::from_field(&matcher);
        // One that steers hides a field from every JSONPath, so it is needed wherever it applies.
        let may_steer = node_selector.is_present() || require.is_present() || prefer.is_present();
        if !may_steer && namespace.is_some_and(|namespace| matcher.rules_out(namespace)) {
            return None;
        }
        let name = name.checked_text(names::check_dns_label);
        let exclude = PodMatch::narrowing_list(&exclude);
        let allows_wildcard = allow_wildcard.flag() == Some(true) || matcher.is_only_daemon_sets();
        let (rule, clean) = field.cleanly(|| Self {
            source: Source { section: Section::Rules, index: Some(field.index()), name },
            matches: vec![matcher],
            exclude,
            tolerations: add.comma_list(|item| added_toleration(item, allows_wildcard)),
            remove_tolerations: remove.comma_list(forms::toleration),
            on_conflict: on_conflict.choice(
                ("extend", OnConflict::Extend),
                &[("keep", OnConflict::Keep), ("replace", OnConflict::Replace)],
            ),
            node_selector: forms::label_map(&node_selector),
            require_nodes: forms::selector(&require, Subject::Labels),
            prefer_nodes: forms::selector(&prefer, Subject::Labels),
            prefer_weight: prefer_weight(&weight).unwrap_or(MOST_WEIGHT),
        });
        let does_nothing = rule.tolerations.is_empty() && rule.remove_tolerations.is_empty() && !rule.steers();
        if clean && does_nothing && field.is_map() {
            field
                .refuse(&"does nothing: add tolerations, removeTolerations, nodeSelector, requireNodes or preferNodes");
        }
        Some(rule)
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

fn added_toleration<'a>(field: &Field<'a, '_>, allows_wildcard: bool) -> Option<Toleration<'a>> {
    let toleration = forms::toleration(field)?;
    if toleration.key.is_empty() && !allows_wildcard {
        field.refuse(&format_args!(
            "\"{toleration}\" has no key, so drained Pods would come back and stay on lost nodes: \
             name a key, list only DaemonSets in match.workloads, or set allowWildcard: true"
        ));
    }
    Some(toleration)
}

fn prefer_weight(field: &Field<'_, '_>) -> Option<i32> {
    let weight = i32::try_from(field.integer()?).ok().filter(|weight| (1..=MOST_WEIGHT).contains(weight));
    if weight.is_none() {
        field.expected("a weight from 1 to 100");
    }
    weight
}
