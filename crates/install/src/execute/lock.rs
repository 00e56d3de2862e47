//! The lock that allows only one run at a time on an installation. It is a set of annotations on one of the
//! installation's objects, and never depends on another machine's clock.

use std::collections::BTreeSet;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use policy_client::{Api, Deadline, Refusal, Run, escape_pointer_key, give_up, unless_refused};
use serde_json::{Value, json};

use super::ProgressMessage;
use crate::installed::journal::{HEARTBEAT, HOLDER, Journal, UNFINISHED, unlock_patch};
use crate::installed::{self, Installed};
use crate::plan::{Step, lock_object};
use crate::resource::Resource;
use crate::{Inventory, Plan, conflicts, token};

/// This differs from our objects' field manager, whose last update time shows which revision is the newest.
const FIELD_MANAGER: &str = "placement-lock";
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// A run writes only if its last heartbeat is younger than this.
const MAX_HEARTBEAT_AGE: Duration = Duration::from_secs(2);
/// A run whose heartbeat has not changed for this long counts as killed.
const LOCK_EXPIRY: Duration = Duration::from_secs(5);
const STALE_PLAN: &str = "nothing was changed, because another run or person changed the installation after this \
    plan was made. Run this command again to see the new plan";

/// Waits until no other run holds the installation's lock, and returns what is installed then.
pub fn wait_for_other_run(
    api: &Api,
    mut inventory: Inventory,
    name: &str,
    deadline: Deadline,
    tell: &dyn Fn(ProgressMessage),
) -> Result<Inventory> {
    let locks_in = |inventory: &Inventory| inventory.named(name).map(Installed::locks).unwrap_or_default();
    let (mut locks, mut since) = (locks_in(&inventory), Instant::now());
    if locks.is_empty() {
        return Ok(inventory);
    }
    tell(ProgressMessage::Waiting(format!(
        "Another `apply` or `uninstall` has locked the installation {name}. Waiting for that command to finish. \
         If it was interrupted, this takes {} seconds.",
        LOCK_EXPIRY.as_secs()
    )));
    let look = || {
        let start = Instant::now();
        inventory = Inventory::read(api)?;
        if locks_in(&inventory) != locks {
            (locks, since) = (locks_in(&inventory), Instant::now());
        }
        Ok(locks.is_empty() || start.saturating_duration_since(since) >= LOCK_EXPIRY)
    };
    match deadline.at_least(2 * LOCK_EXPIRY).poll(look, |is_free| *is_free)? {
        true => Ok(inventory),
        false => give_up(&format!("another `apply` or `uninstall` is still running on the installation {name}")),
    }
}

pub struct Lock<'l> {
    api: &'l Api,
    holder: String,
    journal: String,
    state: Mutex<State>,
    /// On a first install, the object that was created with the lock on it.
    pub created: Option<Resource>,
}

struct State {
    /// `None` until the lock is taken.
    lock_object: Option<Resource>,
    beats: u64,
    /// Unlike an `Instant`, a `SystemTime` advances while the machine sleeps.
    renewed: SystemTime,
}

impl<'l> Lock<'l> {
    /// Takes the lock. Fails, and leaves nothing behind, if the installation has changed since the plan was made.
    pub fn take(api: &'l Api, plan: &Plan) -> Result<Self> {
        let state = Mutex::new(State { lock_object: None, beats: 0, renewed: SystemTime::now() });
        let journal = serde_json::to_string(&plan.journal)?;
        let mut lock = Self { api, holder: token::random()?, journal, state, created: None };
        let lock_object = lock.mark(plan)?;
        lock.state().lock_object = Some(lock_object);
        // Two runs may have locked two different objects. At least one run sees the other's lock here.
        if let Err(error) = lock.ensure_alone(plan) {
            match &lock.created {
                Some(created) => api.delete(created.json())?,
                None => lock.release(plan.facts.installed().and_then(|it| it.journal.as_ref()))?,
            }
            return Err(error);
        }
        Ok(lock)
    }

    fn mark(&mut self, plan: &Plan) -> Result<Resource> {
        let seen = |it: &Installed| (it.fingerprint(), it.locks(), it.journal.clone());
        // A controller may write an object's status between our read and our write.
        for _ in 0..5 {
            let now = installed::everything(self.api)?.into_iter().find(|it| it.name == plan.facts.name);
            ensure!(now.as_ref().map(seen) == plan.facts.installed().map(seen), STALE_PLAN);
            let Some(lock_object) = now.as_ref().and_then(lock_object) else { return self.create_first(plan) };
            let mut patch = self.annotations_patch();
            patch["metadata"]["resourceVersion"] = lock_object.metadata.resource_version.as_str().into();
            self.state().renewed = SystemTime::now();
            unless_refused(409, self.api.merge_patch(lock_object.json(), FIELD_MANAGER, &patch, Run::Real))
                .with_context(|| format!("nothing was changed, because {lock_object} cannot be updated"))?;
            // A conflict can also mean that our own update succeeded and was then retried.
            if let Some(marked) =
                lock_object.read_again(self.api)?.filter(|it| it.metadata.annotation(HOLDER) == self.holder)
            {
                return Ok(marked);
            }
        }
        bail!(STALE_PLAN)
    }

    fn create_first(&mut self, plan: &Plan) -> Result<Resource> {
        let first = plan.steps.iter().find(|step| step.writes());
        let Some(Step::Create(object)) = first else { bail!(STALE_PLAN) };
        let object = object.patched(&self.annotations_patch())?;
        super::wait_until_deleted(self.api, &object, Deadline::after(12 * LOCK_EXPIRY))?;
        let stored = unless_refused(409, self.api.create(object.json()))?.context(STALE_PLAN)?;
        self.created = Some(Resource::new(stored)?);
        Ok(object)
    }

    fn ensure_alone(&self, plan: &Plan) -> Result<()> {
        let (facts, inventory) = (&plan.facts, Inventory::read(self.api)?);
        let mut now = inventory.named(&facts.name).context(STALE_PLAN)?.clone();
        now.objects.retain(|it| self.created.as_ref().is_none_or(|created| !it.is_same_as(created)));
        let (fingerprint, locks) = facts.installed().map(|it| (it.fingerprint(), it.locks())).unwrap_or_default();
        let new_holders: BTreeSet<_> = now.locks().difference(&locks).map(|[holder, _]| holder.clone()).collect();
        ensure!(now.fingerprint() == fingerprint && new_holders.iter().all(|it| *it == self.holder), STALE_PLAN);

        let revisions = |inventory: &Inventory| -> Vec<_> {
            inventory.other_installations(&facts.name).iter().map(|it| it.revision()).collect()
        };
        if let Some(target) = facts.target.as_ref().filter(|_| revisions(&inventory) != revisions(&facts.inventory)) {
            conflicts::ensure_none(target, &inventory.other_installations(&facts.name), &facts.snapshot)?;
        }
        Ok(())
    }

    fn annotations_patch(&self) -> Value {
        json!({"metadata": {"annotations": {HOLDER: self.holder, HEARTBEAT: "0", UNFINISHED: self.journal}}})
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no thread panics while it holds the mutex")
    }

    /// Sets or, with null, removes annotations. Returns false if the lock is not ours any more.
    fn write_if_held(&self, annotations: &[(&str, Value)]) -> Result<bool> {
        let path = |key: &str| format!("/metadata/annotations/{}", escape_pointer_key(key));
        let change = |(key, value): &(&str, Value)| match value {
            Value::Null => json!({"op": "remove", "path": path(key)}),
            value => json!({"op": "add", "path": path(key), "value": value}),
        };
        let test = json!({"op": "test", "path": path(HOLDER), "value": self.holder});
        let operations = [test].into_iter().chain(annotations.iter().map(change)).collect();
        let Some(lock_object) = self.state().lock_object.clone() else { return Ok(false) };
        match self.api.json_patch(lock_object.json(), FIELD_MANAGER, &operations, Run::Real) {
            Err(error) if matches!(Refusal::code_of(&error), Some(404 | 422)) => Ok(false),
            written => written.map(|_| true),
        }
    }

    fn renew(&self) -> Result<()> {
        let (start, beats) = (SystemTime::now(), self.state().beats + 1);
        self.state().beats = beats;
        ensure!(
            self.write_if_held(&[(HEARTBEAT, beats.to_string().into())])?,
            "this command stopped, because another `apply` or `uninstall` has taken over the installation. \
             To see the current state: kubectl placement status"
        );
        self.state().renewed = start;
        Ok(())
    }

    /// Sends heartbeats until the channel's sender is dropped.
    pub fn keep_alive(&self, until: &Receiver<()>) {
        while until.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            // If this fails, `ensure_held` tries again before the next update, and reports the error.
            let _ = self.renew();
        }
    }

    /// Call this before each change to the cluster.
    pub fn ensure_held(&self) -> Result<()> {
        let is_fresh = self.state().renewed.elapsed().is_ok_and(|age| age < MAX_HEARTBEAT_AGE);
        if is_fresh { Ok(()) } else { self.renew() }
    }

    pub fn move_to(&self, object: &Resource) -> Result<()> {
        self.api
            .merge_patch(object.json(), FIELD_MANAGER, &self.annotations_patch(), Run::Real)?
            .with_context(|| format!("{object} was deleted while this command ran. Run this command again"))?;
        self.state().lock_object = Some(object.clone());
        Ok(())
    }

    /// Removes the lock annotations of earlier runs from every object except the one that has this lock.
    pub fn clear_others(&self, installed: &Installed) -> Result<()> {
        let (lock_object, keys) = (self.state().lock_object.clone(), [HOLDER, HEARTBEAT, UNFINISHED]);
        let is_marked = |it: &&Resource| keys.iter().any(|key| !it.metadata.annotation(key).is_empty());
        for object in installed
            .trusted()
            .filter(is_marked)
            .filter(|it| lock_object.as_ref().is_none_or(|own| !own.is_same_as(it)))
        {
            self.api.merge_patch(object.json(), FIELD_MANAGER, &unlock_patch(), Run::Real)?;
        }
        Ok(())
    }

    /// Releases the lock, and leaves the journal `unfinished` for the next run.
    pub fn release(&self, unfinished: Option<&Journal>) -> Result<()> {
        let journal = unfinished.map(serde_json::to_string).transpose()?;
        self.write_if_held(&[(HOLDER, Value::Null), (HEARTBEAT, Value::Null), (UNFINISHED, journal.into())]).map(drop)
    }
}
