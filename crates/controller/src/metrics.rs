//! Prometheus metrics and health checks.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    registry: Registry,
    held: Family<Labels, Gauge>,
    braked: Family<Labels, Gauge>,
    time_to_release: Family<Labels, Histogram, fn() -> Histogram>,
    writes: Family<Labels, Counter>,
    /// 1 while the settings files are invalid and the previous settings are still in use.
    pub invalid_settings: Gauge,
    is_ready: AtomicBool,
}

impl Default for Metrics {
    fn default() -> Self {
        let (held, braked) = (Family::default(), Family::default());
        let (writes, invalid_settings) = (Family::default(), Gauge::default());
        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(1.0, 2.0, 13));
        let time_to_release = Family::new_with_constructor(buckets);
        let mut registry = Registry::with_prefix("placement");
        registry.register("nodes_held", "Nodes that a gate holds", held.clone());
        registry.register(
            "nodes_braked",
            "Nodes that lost their Pod but are not held, because the gate reached maxHeld",
            braked.clone(),
        );
        registry.register(
            "time_to_release_seconds",
            "Time from when the controller first saw a node held until the node was released",
            time_to_release.clone(),
        );
        registry.register("writes", "Updates of Nodes and Pods, by result", writes.clone());
        registry.register(
            "invalid_settings",
            "1 if the settings files are invalid and the previous settings are still in use",
            invalid_settings.clone(),
        );
        Self { registry, held, braked, time_to_release, writes, invalid_settings, is_ready: AtomicBool::new(false) }
    }
}

impl Metrics {
    pub(crate) fn held_by(&self, gate: &str) -> Gauge {
        self.held.get_or_create(&vec![("gate", gate.to_owned())]).clone()
    }

    pub(crate) fn set_braked(&self, gate: &str, nodes: usize) {
        self.braked.get_or_create(&vec![("gate", gate.to_owned())]).set(nodes.try_into().unwrap_or(i64::MAX));
    }

    /// Clears the gauges of all gates, because new settings may have other gates.
    pub(crate) fn forget_gates(&self) {
        self.held.clear();
        self.braked.clear();
    }

    pub(crate) fn count_release(&self, gate: &str, after: Duration) {
        self.time_to_release.get_or_create(&vec![("gate", gate.to_owned())]).observe(after.as_secs_f64());
    }

    pub(crate) fn count_write(&self, kind: &str, result: &str) {
        self.writes.get_or_create(&vec![("kind", kind.to_owned()), ("result", result.to_owned())]).inc();
    }

    pub(crate) fn set_ready(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Ordering::Relaxed);
    }
}

/// Serves `/metrics`, `/healthz` and `/readyz`. `/readyz` fails while any watch has not finished listing.
pub async fn serve(listener: TcpListener, metrics: Arc<Metrics>) -> io::Result<()> {
    async fn ready(State(metrics): State<Arc<Metrics>>) -> StatusCode {
        if metrics.is_ready.load(Ordering::Relaxed) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
    }
    async fn text(State(metrics): State<Arc<Metrics>>) -> Result<impl axum::response::IntoResponse, StatusCode> {
        let mut text = String::new();
        encode(&mut text, &metrics.registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
    }
    let routes =
        Router::new().route("/metrics", get(text)).route("/readyz", get(ready)).route("/healthz", get(|| async {}));
    axum::serve(listener, routes.with_state(metrics)).await
}
