//! Kubernetes Events. A background task sends them. They are dropped if too many are waiting, so they never delay
//! updates.

use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1 as api;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::mpsc;

use crate::stored::{Key, Stored};

const MAX_WAITING: usize = 20_000;
/// The API server's limit, in bytes.
const MAX_NOTE: usize = 1024;

pub struct Event {
    about: Key,
    uid: String,
    /// Replicas that see the same change choose the same name, so the API server stores only one Event.
    name: String,
    severity: &'static str,
    reason: &'static str,
    note: String,
    time: Timestamp,
}

impl Event {
    pub fn normal(about: &Stored, reason: &'static str, gate: &str, note: String) -> Self {
        let parts = [about.uid.as_str(), &about.version, gate, &reason.to_ascii_lowercase()].map(str::to_owned);
        let name = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(".");
        Self {
            about: about.key.clone(),
            uid: about.uid.clone(),
            name,
            severity: "Normal",
            reason,
            note,
            time: Timestamp::now(),
        }
    }

    pub fn warning(about: &Stored, reason: &'static str, gate: &str, note: String) -> Self {
        Self { severity: "Warning", ..Self::normal(about, reason, gate, note) }
    }

    fn to_api(&self) -> api::Event {
        api::Event {
            metadata: ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() },
            regarding: Some(ObjectReference {
                api_version: Some("v1".to_owned()),
                kind: Some(self.about.kind().to_owned()),
                name: Some(self.about.name().to_owned()),
                namespace: self.about.namespace().map(str::to_owned),
                uid: Some(self.uid.clone()),
                ..ObjectReference::default()
            }),
            event_time: Some(MicroTime(self.time)),
            action: Some("Reconcile".to_owned()),
            type_: Some(self.severity.to_owned()),
            reason: Some(self.reason.to_owned()),
            note: Some(self.note[..self.note.floor_char_boundary(MAX_NOTE)].to_owned()),
            reporting_controller: Some("taints-and-tolerations/controller".to_owned()),
            reporting_instance: Some(crate::writes::MANAGER.to_owned()),
            ..api::Event::default()
        }
    }
}

/// The channel to the background task. It is `None` in a dry run.
pub struct Events(Option<mpsc::Sender<Event>>);

impl Events {
    pub fn start(client: Client, writes_per_second: u32, is_dry_run: bool) -> Self {
        let (sender, mut waiting) = mpsc::channel::<Event>(MAX_WAITING);
        let pause = Duration::from_secs(1) / writes_per_second;
        tokio::spawn(async move {
            while let Some(event) = waiting.recv().await {
                let api = Api::<api::Event>::namespaced(client.clone(), event.about.namespace().unwrap_or("default"));
                let (parameters, event) = (PostParams::default(), event.to_api());
                // The sleep limits the rate of Events.
                let (result, ()) = tokio::join!(api.create(&parameters, &event), tokio::time::sleep(pause));
                match result {
                    // Another replica has created the same Event.
                    Err(kube::Error::Api(status)) if status.code == 409 => {}
                    Err(error) => tracing::warn!(%error, "cannot create an Event"),
                    Ok(_) => {}
                }
            }
        });
        Self((!is_dry_run).then_some(sender))
    }

    pub fn send(&self, event: Event) {
        tracing::info!(object = %event.about, reason = event.reason, "{}", event.note);
        if self.0.as_ref().is_some_and(|sender| sender.try_send(event).is_err()) {
            tracing::warn!("dropped an Event, because too many Events are waiting to be sent");
        }
    }
}
