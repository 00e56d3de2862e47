//! A list of tolerations, and what rules do to it.

use std::collections::BTreeSet;

use crate::json::{Edit, Json};
use crate::model::{Effect, Effort, Source, Toleration, Unreadable, unreadable};
use crate::settings::{OnConflict, Rule};

/// Bounds the memory that they take. An UPDATE of a valid object cannot have more and stay under 2 MiB.
const MOST_ENTRIES: usize = 100_000;

#[derive(Clone, Copy)]
struct Entry<'a> {
    toleration: Toleration<'a>,
    /// As the object has it, unknown fields included; `None` for one that we add.
    written: Option<Json<'a>>,
}

#[derive(Clone, Default)]
pub(super) struct Tolerations<'a> {
    entries: Vec<Entry<'a>>,
    /// Empty until the list changes.
    pub changed_by: Vec<Source<'a>>,
}

/// The matching rules and stand-ins, in order.
#[derive(Clone, Copy)]
pub(super) struct Asks<'r, 'a> {
    pub rules: &'r [&'r Rule<'a>],
    pub effort: &'r Effort,
}

impl<'r, 'a> Asks<'r, 'a> {
    /// The first rule that passes `test` with one of the tolerations that `list` gives, compared with `toleration`.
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
        self.effort.spend_each(compared, toleration.cost().min(MOST_STEPS_AGAINST_SETTINGS))?;
        Ok(found.map(|rule| rule.source))
    }

    /// Who lists this very toleration, whether or not they would add it.
    fn asker(self, toleration: &Toleration<'a>) -> Result<Option<Source<'a>>, Unreadable> {
        self.find(self.rules.iter(), toleration, |rule| &rule.tolerations, |listed| listed == toleration)
    }

    fn remover(self, toleration: &Toleration<'a>) -> Result<Option<Source<'a>>, Unreadable> {
        let named = |listed: &Toleration<'a>| listed.untimed() == toleration.untimed();
        self.find(self.rules.iter(), toleration, |rule| &rule.remove_tolerations, named)
    }

    /// The last `replace` rule that names this key and effect.
    fn owner(self, toleration: &Toleration<'a>) -> Result<Option<Source<'a>>, Unreadable> {
        let owned = |rule: &'r Rule<'a>| if rule.on_conflict == OnConflict::Replace { &*rule.tolerations } else { &[] };
        self.find(self.rules.iter().rev(), toleration, owned, |listed| same_slot(listed, toleration))
    }

    pub fn covers(self, toleration: &Toleration<'a>) -> Result<bool, Unreadable> {
        Ok(self
            .find(self.rules.iter(), toleration, |rule| &rule.tolerations, |listed| listed.covers(toleration))?
            .is_some())
    }
}

/// A comparison ends with the shorter text, and a valid key and value have at most 380 bytes.
const MOST_STEPS_AGAINST_SETTINGS: usize = 100;

fn same_slot(a: &Toleration<'_>, b: &Toleration<'_>) -> bool {
    a.key == b.key && a.effect == b.effect
}

impl<'a> Tolerations<'a> {
    pub fn read(list: Option<Json<'a>>) -> Result<Self, Unreadable> {
        const FIELD: &str = "spec.tolerations";
        let is_long = |list: Json<'_>| list.raw().len() > MOST_ENTRIES && list.items().count() > MOST_ENTRIES;
        if list.is_some_and(is_long) {
            return Err(Unreadable::TooCostly);
        }
        let mut entries = Vec::new();
        for (index, written) in unreadable::objects(list, FIELD)?.into_iter().enumerate() {
            let toleration = Toleration::read(written).map_err(|cause| cause.under(&format!("{FIELD}[{index}]")))?;
            entries.push(Entry { toleration, written: Some(written) });
        }
        Ok(Self { entries, changed_by: Vec::new() })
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

    /// Charges for one pass over the entries with `toleration`.
    fn scan(
        &self,
        toleration: &Toleration<'_>,
        effort: &Effort,
    ) -> Result<impl Iterator<Item = &Toleration<'a>> + use<'_, 'a>, Unreadable> {
        effort.spend_each(self.entries.len(), toleration.cost())?;
        Ok(self.iter())
    }

    fn contains(&self, toleration: &Toleration<'a>, effort: &Effort) -> Result<bool, Unreadable> {
        Ok(self.scan(toleration, effort)?.any(|entry| entry == toleration))
    }

    /// Takes back each entry of the old Pod that is missing and that somebody asks for.
    pub fn regain(&mut self, old: &Self, asks: Asks<'_, 'a>) -> Result<(), Unreadable> {
        for entry in &old.entries {
            if let Some(source) = asks.asker(&entry.toleration)?
                && !self.contains(&entry.toleration, asks.effort)?
            {
                self.insert(*entry, source, asks.effort)?;
            }
        }
        Ok(())
    }

    /// Applies `removeTolerations`, sparing what `old` has for any duration.
    pub fn remove_named(&mut self, old: &Self, asks: Asks<'_, 'a>) -> Result<(), Unreadable> {
        if asks.rules.iter().all(|rule| rule.remove_tolerations.is_empty()) {
            return Ok(());
        }
        let mut spared = BTreeSet::new();
        spared.extend(old.iter().map(|toleration| toleration.untimed()));
        for entry in std::mem::take(&mut self.entries) {
            let toleration = &entry.toleration;
            match asks.remover(toleration)? {
                Some(source) if asks.asker(toleration)?.is_none() && !spared.contains(&toleration.untimed()) => {
                    self.changed_by.push(source);
                }
                _ => self.entries.push(entry),
            }
        }
        Ok(())
    }

    /// Makes the entries in each slot that a `replace` rule owns give way to the rule's.
    pub fn give_way(&mut self, asks: Asks<'_, 'a>) -> Result<(), Unreadable> {
        for rule in asks.rules.iter().filter(|rule| rule.on_conflict == OnConflict::Replace) {
            for slot in &rule.tolerations {
                if asks.owner(slot)? != Some(rule.source) {
                    continue;
                }
                let own: Vec<_> = rule.tolerations.iter().filter(|own| same_slot(own, slot)).collect();
                asks.effort.spend_each(own.len().saturating_mul(self.entries.len() + own.len()), slot.cost())?;
                let is_foreign =
                    |entry: &Entry<'a>| same_slot(&entry.toleration, slot) && !own.contains(&&entry.toleration);
                let Some(mut place) = self.entries.iter().position(is_foreign) else { continue };
                self.entries.retain(|entry| !is_foreign(entry));
                for &toleration in &own {
                    if !self.iter().any(|entry| entry == toleration) {
                        self.entries.insert(place, Entry { toleration: *toleration, written: None });
                        place += 1;
                    }
                }
                self.changed_by.push(rule.source);
            }
        }
        Ok(())
    }

    /// Adds what the rules list, except one that covers an entry of `old`.
    /// `outlasted` hears of each timed toleration that is skipped because an entry with its key lasts longer.
    pub fn add(
        &mut self,
        old: &Self,
        asks: Asks<'_, 'a>,
        outlasted: &mut dyn FnMut(&Rule<'a>, &Toleration<'a>),
    ) -> Result<(), Unreadable> {
        let any_owner = asks.rules.iter().any(|rule| rule.on_conflict == OnConflict::Replace);
        for rule in asks.rules {
            let kept = if rule.on_conflict == OnConflict::Keep { self.clone() } else { Self::default() };
            asks.effort.spend(kept.entries.len())?;
            for new in &rule.tolerations {
                if (any_owner && asks.owner(new)?.is_some_and(|owner| owner != rule.source))
                    || kept.scan(new, asks.effort)?.any(|entry| entry.key == new.key)
                {
                    continue;
                }
                if self.scan(new, asks.effort)?.any(|entry| entry.covers(new)) {
                    let outlasts =
                        |entry: &Toleration<'a>| entry.stay() > new.stay() && entry.key == new.key && entry.covers(new);
                    if self.iter().any(outlasts) && !self.contains(new, asks.effort)? {
                        outlasted(rule, new);
                    }
                    continue;
                }
                // PodTolerationRestriction would drop a covered entry, and the API server then refuses the update.
                if !old.scan(new, asks.effort)?.any(|entry| new.covers(entry)) {
                    self.insert(Entry { toleration: *new, written: None }, rule.source, asks.effort)?;
                }
            }
        }
        Ok(())
    }

    /// Goes last, unless a shorter stay ahead of it would decide the eviction time: the first match counts.
    fn insert(&mut self, entry: Entry<'a>, source: Source<'a>, effort: &Effort) -> Result<(), Unreadable> {
        let new = &entry.toleration;
        let mut place = None;
        if new.applies_to(Effect::NoExecute) {
            for (index, rival) in self.scan(new, effort)?.enumerate() {
                if !rival.applies_to(Effect::NoExecute) || !rival.shares_a_taint_with(new) {
                    continue;
                }
                if rival.stay() < new.stay() {
                    place.get_or_insert(index);
                } else if rival.stay() > new.stay() && place.is_some() {
                    place = None;
                    break;
                }
            }
        }
        self.entries.insert(place.unwrap_or(self.entries.len()), entry);
        self.changed_by.push(source);
        Ok(())
    }

    pub fn to_edit(&self) -> Option<Edit<'a>> {
        let edit =
            |entry: &Entry<'a>| entry.written.map_or_else(|| Edit::serialized(&entry.toleration.to_api()), Edit::kept);
        Edit::list_unless_empty(self.entries.iter().map(edit).collect())
    }
}
