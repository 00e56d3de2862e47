//! Values that are stored once for the whole process.
//!
//! `internment` has the tables. A dump says the same few things millions of times, and with a lock for each, a quarter
//! of the time to read it went there. So each thread first looks among the values that it has seen recently.

use std::any::Any;
use std::borrow::Borrow;
use std::cell::Cell;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

const SLOTS: usize = 4096;

type Slot = Cell<Option<&'static dyn Any>>;

thread_local! {
    static RECENT: [Slot; SLOTS] = const { [const { Cell::new(None) }; SLOTS] };
}

/// Cheap to copy, to compare for equality and to hash, because equal values have one address.
pub struct Intern<T: 'static>(&'static T);

impl<T: Eq + Hash + Send + Sync> Intern<T> {
    pub fn new(value: T) -> Self {
        let slot = Self::slot(&value);
        Self::recent(slot, &value).unwrap_or_else(|| Self::remember(slot, internment::Intern::new(value)))
    }

    pub(crate) fn from_ref<'q, Q: Eq + Hash + ?Sized>(value: &'q Q) -> Self
    where
        T: Borrow<Q> + From<&'q Q>,
    {
        let slot = Self::slot(value);
        Self::recent(slot, value).unwrap_or_else(|| Self::remember(slot, internment::Intern::from_ref(value)))
    }

    /// The empty values of different types hash alike, so the type counts too.
    fn slot(value: &(impl Hash + ?Sized)) -> usize {
        foldhash::fast::FixedState::default().hash_one((std::any::TypeId::of::<T>(), value)) as usize % SLOTS
    }

    fn recent<Q: Eq + ?Sized>(slot: usize, value: &Q) -> Option<Self>
    where
        T: Borrow<Q>,
    {
        let stored: &T = RECENT.with(|recent| recent[slot].get())?.downcast_ref()?;
        (stored.borrow() == value).then_some(Self(stored))
    }

    fn remember(slot: usize, stored: internment::Intern<T>) -> Self {
        let stored = internment::Intern::as_ref(stored);
        RECENT.with(|recent| recent[slot].set(Some(stored)));
        Self(stored)
    }
}

impl<T> Intern<T> {
    /// Unlike `Deref`, this does not borrow `self`.
    #[expect(clippy::should_implement_trait)]
    pub fn as_ref(self) -> &'static T {
        self.0
    }
}

impl<T> Clone for Intern<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Intern<T> {}

impl<T> Deref for Intern<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0
    }
}

impl<T> PartialEq for Intern<T> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl<T> Eq for Intern<T> {}

impl<T> Hash for Intern<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}

/// By value, so that the order is the same in each run.
impl<T: Ord> Ord for Intern<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        if self == other { Ordering::Equal } else { self.0.cmp(other.0) }
    }
}

impl<T: Ord> PartialOrd for Intern<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: Eq + Hash + Send + Sync> From<T> for Intern<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: Default + Eq + Hash + Send + Sync> Default for Intern<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: fmt::Debug> fmt::Debug for Intern<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<T: fmt::Display> fmt::Display for Intern<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<T: Serialize> Serialize for Intern<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de> + Eq + Hash + Send + Sync> Deserialize<'de> for Intern<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self::new)
    }
}
