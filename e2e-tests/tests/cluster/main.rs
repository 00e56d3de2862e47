//! The built module behind a real API server, under real Helm and through a real registry: `make e2e-tests`.

mod chart;
mod node_scenarios;
mod parity;
mod pod_scenarios;
mod preview;
mod races;
mod registry;
