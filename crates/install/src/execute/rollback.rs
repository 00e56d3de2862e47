//! Rolls back the changes of a run, if they do harm or cannot be shown to work.

use std::thread::sleep;

use anyhow::Result;
use policy_client::Run;
use policy_core::Arena;
use policy_engines::checksum;

use super::{Execution, POLICY_RELOAD};
use crate::installed::journal::unlock_patch;
use crate::installed::kinds::Purpose;
use crate::resource::Resource;
use crate::{earlier_module, holds};

pub enum Written {
    /// Holds the object as the API server stored it.
    Created(Resource),
    /// Holds the object as it was before the update.
    Replaced(Resource),
}

impl Written {
    fn purpose(&self) -> Purpose {
        let (Self::Created(object) | Self::Replaced(object)) = self;
        Purpose::of(object)
    }
}

impl Execution<'_> {
    /// Returns a sentence that says what was done.
    pub(super) fn roll_back(&mut self) -> Result<&'static str> {
        let revision = self.plan.journal.revision.as_ref();
        let was_installed = self.plan.earlier.iter().any(|it| Some(&it.revision()) == revision);
        if self.has_deleted || (was_installed && !earlier_module::may_be_kept(&self.plan.facts)) {
            return Ok("These settings are still installed. To remove them, apply other settings or run `kubectl \
                 placement uninstall`.");
        }
        let written = std::mem::take(&mut self.written);
        let has_reached_nodes = written.iter().any(|it| it.purpose() >= Purpose::Nodes);
        let (guards, others): (Vec<_>, Vec<_>) = written.into_iter().partition(|it| it.purpose() == Purpose::Guard);
        // On a first install, the first object has the lock, so it is deleted last.
        let first = self.lock.and_then(|it| it.created.as_ref());
        let is_first = |it: &&Written| matches!(it, Written::Created(stored) if Some(stored) == first);
        others.iter().rev().filter(|it| !is_first(it)).try_for_each(|it| self.undo(it))?;
        // The guards must allow the new rules' tolerations until those rules have stopped acting.
        sleep(POLICY_RELOAD);
        guards.iter().rev().filter(|it| !is_first(it)).try_for_each(|it| self.undo(it))?;
        if let Some(first) = first {
            self.api.delete(first.json())?;
            self.lock = None;
        }
        // An upgrade alone keeps the revision, so its probes reach the restored policies too.
        if !was_installed {
            self.await_deleted_policies(self.plan.facts.target.as_slice())?;
        }
        if has_reached_nodes && !was_installed {
            self.remove_holds_of_new_gates()?;
        }
        self.is_half_done = false;
        Ok("The change was rolled back.")
    }

    fn undo(&self, written: &Written) -> Result<()> {
        self.ensure_lock()?;
        match written {
            Written::Created(stored) => self.api.delete(stored.json()),
            Written::Replaced(before) => {
                let mut before = before.json().clone();
                json_patch::merge(&mut before, &unlock_patch());
                // The checksum that this run wrote would make an object that had none look edited.
                if checksum::is_intact(&before).is_none() {
                    checksum::stamp(&mut before);
                }
                self.api.replace(&before, Run::Real).map(drop)
            }
        }
    }

    /// Releases the nodes that the new gates held before the rollback.
    fn remove_holds_of_new_gates(&self) -> Result<()> {
        let arena = Arena::new();
        let new = self.plan.facts.next_settings(&arena).nodes;
        let old = self.plan.earlier.last().map(|it| it.acting_settings(&arena).nodes).unwrap_or_default();
        let old = old.of_installation(new.installation);
        let added = new.gates.iter().filter(|gate| !old.gates.iter().any(|it| holds::supersedes(it, gate)));
        self.settle_nodes(&added.map(holds::to_value).collect::<Vec<_>>(), &old)
    }
}
