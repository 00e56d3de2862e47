//! Watches that report when they have finished listing, and when they have failed.

use std::time::Duration;

use futures::stream::{BoxStream, select_all};
use futures::{Stream, StreamExt, stream};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};
pub use policy_core::needs::Watch;

/// The page is small, because a page of whole Nodes causes the controller's peak memory use.
const PAGE_SIZE: u32 = 100;
/// A little longer than the API server's own timeout for a request.
const PAGE_TIMEOUT: Duration = Duration::from_secs(70);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub enum Update {
    /// A new list begins. The cache is incomplete until the list ends.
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

/// Starts all watches. The stream yields each update together with its watch. With `node_label`, only the Nodes that
/// have that label are watched.
pub fn start<'w>(
    client: &Client,
    watches: &'w [Watch],
    node_label: Option<&'w str>,
) -> BoxStream<'w, (&'w Watch, Update)> {
    let follow = |watch: &'w Watch| {
        let client = client.clone();
        updates(watch, move || open(client.clone(), watch, node_label)).map(move |update| (watch, update)).boxed()
    };
    select_all(watches.iter().map(follow)).chain(stream::pending()).boxed()
}

type Events = BoxStream<'static, watcher::Result<Event<DynamicObject>>>;

/// The state of one watch, which lasts across relists.
struct WatchState<Open> {
    open: Open,
    /// `None` after an error.
    events: Option<Events>,
    is_listing: bool,
    pause: Duration,
}

/// Lists again after any error. If the watch resumed instead, a quiet watch would look the same as a broken watch.
fn updates(watch: &Watch, open: impl Fn() -> Events) -> impl Stream<Item = Update> {
    let state = WatchState { open, events: None, is_listing: true, pause: Duration::ZERO };
    stream::unfold(state, move |mut state| async move {
        let update = state.next().await.unwrap_or_else(|error| {
            tracing::warn!(?watch, error, "the watch failed, so the controller will list the objects again");
            (state.events, state.is_listing) = (None, true);
            state.pause = (state.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            Update::Listing
        });
        Some((update, state))
    })
}

impl<Open: Fn() -> Events> WatchState<Open> {
    async fn next(&mut self) -> Result<Update, String> {
        if self.events.is_none() {
            tokio::time::sleep(self.pause).await;
        }
        let next = self.events.get_or_insert_with(&self.open).next();
        // kube-rs gives up on a silent watch by itself, but would wait for a list for ever.
        let event = if self.is_listing {
            tokio::time::timeout(PAGE_TIMEOUT, next)
                .await
                .map_err(|_| "the API server did not answer a list request in time")?
        } else {
            next.await
        };
        let event = event.ok_or("the watch ended")?.map_err(|error| error.to_string())?;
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

fn open(client: Client, watch: &Watch, node_label: Option<&str>) -> Events {
    let config = watcher::Config::default().page_size(PAGE_SIZE);
    let (kind, namespace, config) = match watch {
        Watch::Nodes => ("Node", None, watcher::Config { label_selector: node_label.map(str::to_owned), ..config }),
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
