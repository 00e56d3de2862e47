//! A list of tolerations, and what rules do to it.

use std::collections::BTreeSet;

use crate::decision::{Action, Change};
use crate::json::{Edit, Json};
use crate::model::{Budget, Effect, Toleration, Unreadable, unreadable};
use crate::settings::{OnConflict, Rule, Source};

/// Limits the memory that a list takes. An UPDATE holds the object twice, and no valid object with more entries fits
/// twice into a request.
const MAX_ENTRIES: usize = 100_000;

#[derive(Clone, Copy)]
struct Entry<'a> {
    toleration: Toleration<'a>,
    /// The original JSON, including unknown fields. An entry that the policy adds has `None`.
    written: Option<Json<'a>>,
}

#[derive(Clone, Default)]
pub(super) struct Tolerations<'a> {
    entries: Vec<Entry<'a>>,
    /// Empty until the list changes.
    pub changes: Vec<Change<'a>>,
}

/// The matching rules, including those that emulate admission plugins, in order.
#[derive(Clone, Copy)]
pub(super) struct MatchingRules<'r, 'a> {
    pub rules: &'r [&'r Rule<'a>],
    pub budget: &'r Budget,
    /// Only a Pod gets Kubernetes' defaults. In a template, the same tolerations are the author's own.
    pub is_for_pod: bool,
}

impl<'r, 'a> MatchingRules<'r, 'a> {
    /// The first rule whose `list` has an entry that passes `test`. The budget is charged for comparing with
    /// `toleration`.
    fn find(
        self,
        mut rules: impl Iterator<Item = &'r &'r Rule<'a>>,
        toleration: &Toleration<'_>,
        list: impl Fn(&'r Rule<'a>) -> &'r [Toleration<'a>],
        test: impl Fn(&Toleration<'a>) -> bool,
    ) -> Result<Option<Source<'a>>, Unreadable> {
        let mut compared = 0;
        let found = rules.find(|rule| {
            compared += 1 + list(rule).len();
            list(rule).iter().any(&test)
        });
        self.budget.spend_each(compared, toleration.cost().min(MAX_STEPS_AGAINST_SETTINGS))?;
        Ok(found.map(|rule| rule.source))
    }

    /// The first rule that lists exactly this toleration, whether or not the rule would add it.
    fn listed_by(self, toleration: &Toleration<'a>) -> Result<Option<Source<'a>>, Unreadable> {
        self.find(self.rules.iter(), toleration, |rule| &rule.tolerations, |listed| listed == toleration)
    }

    fn removed_by(self, toleration: &Toleration<'a>) -> Result<Option<Source<'a>>, Unreadable> {
        let named = |listed: &Toleration<'a>| listed.without_seconds() == toleration.without_seconds();
        self.find(self.rules.iter(), toleration, |rule| &rule.remove_tolerations, named)
    }

    /// The last `replace` rule that names this key and effect.
    fn owned_by(self, toleration: &Toleration<'a>) -> Result<Option<Source<'a>>, Unreadable> {
        let owned = |rule: &'r Rule<'a>| if rule.on_conflict == OnConflict::Replace { &*rule.tolerations } else { &[] };
        self.find(self.rules.iter().rev(), toleration, owned, |listed| same_key_and_effect(listed, toleration))
    }

    pub fn covers(self, toleration: &Toleration<'a>) -> Result<bool, Unreadable> {
        Ok(self
            .find(self.rules.iter(), toleration, |rule| &rule.tolerations, |listed| listed.covers(toleration))?
            .is_some())
    }
}

/// A comparison ends with the shorter text, and a valid key and value have at most 380 bytes.
const MAX_STEPS_AGAINST_SETTINGS: usize = 100;

fn same_key_and_effect(a: &Toleration<'_>, b: &Toleration<'_>) -> bool {
    a.key == b.key && a.effect == b.effect
}

impl<'a> Tolerations<'a> {
    pub fn read(list: Option<Json<'a>>) -> Result<Self, Unreadable> {
        const FIELD: &str = "spec.tolerations";
        let is_long = |list: Json<'_>| list.raw().len() > MAX_ENTRIES && list.items().count() > MAX_ENTRIES;
        if list.is_some_and(is_long) {
            return Err(Unreadable::TooCostly);
        }
        let mut entries = Vec::new();
        for (index, written) in unreadable::objects(list, FIELD)?.into_iter().enumerate() {
            let toleration = Toleration::read(written).map_err(|cause| cause.under(&format!("{FIELD}[{index}]")))?;
            entries.push(Entry { toleration, written: Some(written) });
        }
        Ok(Self { entries, changes: Vec::new() })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Toleration<'a>> {
        self.entries.iter().map(|entry| &entry.toleration)
    }

    fn to_set(&self) -> BTreeSet<Toleration<'a>> {
        let mut set = BTreeSet::new();
        set.extend(self.iter());
        set
    }

    pub fn equals_in_any_order(&self, other: &Self) -> bool {
        self.iter().eq(other.iter()) || self.to_set() == other.to_set()
    }

    /// Iterates over the entries, and charges the budget for comparing each with `toleration`.
    fn scan(
        &self,
        toleration: &Toleration<'_>,
        budget: &Budget,
    ) -> Result<impl Iterator<Item = &Toleration<'a>> + use<'_, 'a>, Unreadable> {
        budget.spend_each(self.entries.len(), toleration.cost())?;
        Ok(self.iter())
    }

    fn contains(&self, toleration: &Toleration<'a>, budget: &Budget) -> Result<bool, Unreadable> {
        Ok(self.scan(toleration, budget)?.any(|entry| entry == toleration))
    }

    /// Restores each toleration of the old Pod that the request lacks and that a matching rule lists.
    pub fn restore_listed(&mut self, old: &Self, matching: MatchingRules<'_, 'a>) -> Result<(), Unreadable> {
        for entry in &old.entries {
            if let Some(source) = matching.listed_by(&entry.toleration)?
                && !self.contains(&entry.toleration, matching.budget)?
            {
                self.insert(*entry, source, matching.budget)?;
            }
        }
        Ok(())
    }

    /// Applies `removeTolerations`. A toleration that `old` has, with any duration, is kept.
    pub fn remove_named(&mut self, old: &Self, matching: MatchingRules<'_, 'a>) -> Result<(), Unreadable> {
        if matching.rules.iter().all(|rule| rule.remove_tolerations.is_empty()) {
            return Ok(());
        }
        let mut spared = BTreeSet::new();
        spared.extend(old.iter().map(|toleration| toleration.without_seconds()));
        for entry in std::mem::take(&mut self.entries) {
            let toleration = &entry.toleration;
            match matching.removed_by(toleration)? {
                Some(source)
                    if matching.listed_by(toleration)?.is_none() && !spared.contains(&toleration.without_seconds()) =>
                {
                    self.changes.push(Change { source, action: Action::RemoveToleration(*toleration) });
                }
                _ => self.entries.push(entry),
            }
        }
        Ok(())
    }

    /// For each key and effect that a `replace` rule owns, replaces the existing tolerations with the rule's.
    pub fn replace(&mut self, matching: MatchingRules<'_, 'a>) -> Result<(), Unreadable> {
        for rule in matching.rules.iter().filter(|rule| rule.on_conflict == OnConflict::Replace) {
            for owned in &rule.tolerations {
                if matching.owned_by(owned)? != Some(rule.source) {
                    continue;
                }
                let own: Vec<_> = rule.tolerations.iter().filter(|own| same_key_and_effect(own, owned)).collect();
                matching.budget.spend_each(own.len().saturating_mul(self.entries.len() + own.len()), owned.cost())?;
                let is_replaced = |entry: &Entry<'a>| {
                    same_key_and_effect(&entry.toleration, owned) && !own.contains(&&entry.toleration)
                };
                let Some(mut place) = self.entries.iter().position(is_replaced) else { continue };
                let change = |action| Change { source: rule.source, action };
                let removed = self.entries.iter().filter(|entry| is_replaced(entry));
                self.changes.extend(removed.map(|entry| change(Action::RemoveToleration(entry.toleration))));
                self.entries.retain(|entry| !is_replaced(entry));
                for &toleration in &own {
                    if !self.iter().any(|entry| entry == toleration) {
                        self.entries.insert(place, Entry { toleration: *toleration, written: None });
                        self.changes.push(change(Action::AddToleration(*toleration)));
                        place += 1;
                    }
                }
            }
        }
        Ok(())
    }

    /// Puts a rule's shorter time in the place of each of Kubernetes' defaults. Anywhere later it would have no effect.
    /// A default that a rule lists is kept.
    pub fn shorten_defaults(&mut self, matching: MatchingRules<'_, 'a>) -> Result<(), Unreadable> {
        for rule in matching.rules.iter().filter(|_| matching.is_for_pod) {
            for shorter in &rule.tolerations {
                let Some(default) = shorter.default_that_it_shortens() else { continue };
                if !self.contains(default, matching.budget)? || matching.listed_by(default)?.is_some() {
                    continue;
                }
                let is_new = !self.contains(shorter, matching.budget)?;
                for entry in std::mem::take(&mut self.entries) {
                    if entry.toleration != *default {
                        self.entries.push(entry);
                    } else if is_new {
                        self.entries.push(Entry { toleration: *shorter, written: None });
                    }
                }
                self.changes.push(Change { source: rule.source, action: Action::RemoveToleration(*default) });
                if is_new {
                    self.changes.push(Change { source: rule.source, action: Action::AddToleration(*shorter) });
                }
            }
        }
        Ok(())
    }

    /// Adds the tolerations that the rules list, except any that covers an entry of `old`. Calls `on_longer_entry` for
    /// each timed toleration that is skipped because an entry with its key lasts longer.
    pub fn add(
        &mut self,
        old: &Self,
        matching: MatchingRules<'_, 'a>,
        on_longer_entry: &mut dyn FnMut(&Rule<'a>, &Toleration<'a>),
    ) -> Result<(), Unreadable> {
        let any_owner = matching.rules.iter().any(|rule| rule.on_conflict == OnConflict::Replace);
        for rule in matching.rules {
            let kept =
                if rule.on_conflict == OnConflict::Keep { self.kept_by(rule, matching)? } else { Self::default() };
            for new in &rule.tolerations {
                if (any_owner && matching.owned_by(new)?.is_some_and(|owner| owner != rule.source))
                    || kept.scan(new, matching.budget)?.any(|entry| entry.key == new.key)
                {
                    continue;
                }
                if self.scan(new, matching.budget)?.any(|entry| entry.covers(new)) {
                    let outlasts = |entry: &Toleration<'a>| {
                        entry.seconds_tolerated() > new.seconds_tolerated() && entry.key == new.key && entry.covers(new)
                    };
                    if self.iter().any(outlasts) && !self.contains(new, matching.budget)? {
                        on_longer_entry(rule, new);
                    }
                    continue;
                }
                // PodTolerationRestriction would drop a covered entry, and the API server then refuses the update.
                if !old.scan(new, matching.budget)?.any(|entry| new.covers(entry)) {
                    self.insert(Entry { toleration: *new, written: None }, rule.source, matching.budget)?;
                }
            }
        }
        Ok(())
    }

    /// The entries that a `keep` rule yields to. Kubernetes' defaults are not among them, and neither is a shorter time
    /// that this rule or a later one has put in their place.
    fn kept_by(&self, rule: &Rule<'a>, matching: MatchingRules<'_, 'a>) -> Result<Self, Unreadable> {
        matching.budget.spend_each(self.entries.len(), 4)?;
        let mut kept = Self::default();
        for entry @ Entry { toleration, written } in &self.entries {
            let is_default = Toleration::DEFAULTS.contains(toleration)
                || (written.is_none()
                    && toleration.default_that_it_shortens().is_some()
                    && matching.listed_by(toleration)? >= Some(rule.source));
            if !is_default || !matching.is_for_pod {
                kept.entries.push(*entry);
            }
        }
        Ok(kept)
    }

    /// The first matching toleration decides the eviction time. So the entry is inserted before an entry that would
    /// evict sooner, and otherwise at the end.
    fn insert(&mut self, entry: Entry<'a>, source: Source<'a>, budget: &Budget) -> Result<(), Unreadable> {
        let new = &entry.toleration;
        let mut place = None;
        if new.applies_to(Effect::NoExecute) {
            for (index, existing) in self.scan(new, budget)?.enumerate() {
                if !existing.applies_to(Effect::NoExecute) || !existing.shares_a_taint_with(new) {
                    continue;
                }
                if existing.seconds_tolerated() < new.seconds_tolerated() {
                    place.get_or_insert(index);
                } else if existing.seconds_tolerated() > new.seconds_tolerated() && place.is_some() {
                    place = None;
                    break;
                }
            }
        }
        self.entries.insert(place.unwrap_or(self.entries.len()), entry);
        self.changes.push(Change { source, action: Action::AddToleration(entry.toleration) });
        Ok(())
    }

    pub fn to_edit(&self) -> Option<Edit<'a>> {
        let edit =
            |entry: &Entry<'a>| entry.written.map_or_else(|| Edit::serialized(&entry.toleration.to_api()), Edit::kept);
        Edit::list_unless_empty(self.entries.iter().map(edit).collect())
    }
}
