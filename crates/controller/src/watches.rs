//! Watches that say when their view is complete, and when it is broken.

use std::time::Duration;

use futures::stream::{BoxStream, select_all};
use futures::{Stream, StreamExt, stream};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};
pub use policy_core::needs::Watch;

/// Small, since a page of whole Nodes is the most memory that the controller ever takes.
const PAGE: u32 = 100;
/// A little more than the API server gives a request.
const PATIENCE_FOR_A_PAGE: Duration = Duration::from_secs(70);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub enum Update {
    /// A new list begins. Until it ends, the view is incomplete.
    Listing,
    Listed,
    Stored(Box<DynamicObject>),
    Deleted(Box<DynamicObject>),
}

pub fn api(client: Client, kind: &str, namespace: Option<&str>) -> Api<DynamicObject> {
    let resource =
        ApiResource::from_gvk(&GroupVersionKind::gvk(if kind == "DaemonSet" { "apps" } else { "" }, "v1", kind));
    match namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &resource),
        None => Api::all_with(client, &resource),
    }
}

/// With each update, its watch.
pub fn start<'w>(client: &Client, watches: &'w [Watch]) -> BoxStream<'w, (&'w Watch, Update)> {
    let follow = |watch: &'w Watch| {
        let client = client.clone();
        updates(watch, move || open(client.clone(), watch)).map(move |update| (watch, update)).boxed()
    };
    select_all(watches.iter().map(follow)).chain(stream::pending()).boxed()
}

type Events = BoxStream<'static, watcher::Result<Event<DynamicObject>>>;

/// One watch, across all its lists.
struct Follower<Open> {
    open: Open,
    /// `None` after an error.
    events: Option<Events>,
    is_listing: bool,
    pause: Duration,
}

/// Lists again after any error: a watch that resumes in silence could not be told from a broken one.
fn updates(watch: &Watch, open: impl Fn() -> Events) -> impl Stream<Item = Update> {
    let follower = Follower { open, events: None, is_listing: true, pause: Duration::ZERO };
    stream::unfold(follower, move |mut follower| async move {
        let update = follower.next().await.unwrap_or_else(|error| {
            tracing::warn!(?watch, error, "the watch is broken");
            (follower.events, follower.is_listing) = (None, true);
            follower.pause = (follower.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            Update::Listing
        });
        Some((update, follower))
    })
}

impl<Open: Fn() -> Events> Follower<Open> {
    async fn next(&mut self) -> Result<Update, String> {
        if self.events.is_none() {
            tokio::time::sleep(self.pause).await;
        }
        let next = self.events.get_or_insert_with(&self.open).next();
        // kube-rs gives up on a silent watch by itself, but would wait for a list for ever.
        let event = if self.is_listing {
            tokio::time::timeout(PATIENCE_FOR_A_PAGE, next).await.map_err(|_| "the API server did not answer a list")?
        } else {
            next.await
        };
        let event = event.ok_or("it has ended")?.map_err(|error| error.to_string())?;
        self.is_listing = matches!(event, Event::Init | Event::InitApply(_));
        if matches!(event, Event::Apply(_) | Event::Delete(_)) {
            self.pause = Duration::ZERO;
        }
        Ok(match event {
            Event::Init => Update::Listing,
            Event::InitDone => Update::Listed,
            Event::InitApply(object) | Event::Apply(object) => Update::Stored(object.into()),
            Event::Delete(object) => Update::Deleted(object.into()),
        })
    }
}

fn open(client: Client, watch: &Watch) -> Events {
    let config = watcher::Config::default().page_size(PAGE);
    let (kind, namespace, config) = match watch {
        Watch::Nodes => ("Node", None, config),
        Watch::AwaitedPods { namespace, labels } => {
            ("Pod", Some(namespace), config.labels(labels).fields("spec.nodeName!="))
        }
        Watch::DaemonSets { namespace } => ("DaemonSet", Some(namespace), config),
        Watch::UnscheduledPods { namespace } => {
            ("Pod", namespace.as_ref(), config.fields("spec.nodeName=,status.phase=Pending"))
        }
        Watch::Namespaces => ("Namespace", None, config),
    };
    watcher::watcher(api(client, kind, namespace.map(String::as_str)), config).boxed()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_list_that_gets_no_answer_is_begun_again_and_a_quiet_watch_is_not() {
        let lists = Cell::new(0);
        let open = || {
            let is_answered = lists.replace(lists.get() + 1) > 0;
            let events = [Event::Init].into_iter().chain(is_answered.then_some(Event::InitDone));
            stream::iter(events.map(Ok)).chain(stream::pending()).boxed()
        };
        let mut updates = std::pin::pin!(updates(&Watch::Nodes, open));
        let mut are_listed = Vec::new();
        while let Ok(Some(update)) = timeout(Duration::from_secs(3600), updates.next()).await {
            are_listed.push(matches!(update, Update::Listed));
        }
        assert_eq!((are_listed, lists.get()), (vec![false, false, false, true], 2));
    }
}
