//! The product on real kubelets, with containerd and the controller's own image: `make kubelet-tests`.

include!(concat!(env!("OUT_DIR"), "/on_kubelets.rs"));

mod chart;
mod cluster;
mod controller;
mod gates;
mod objects;
mod tolerations;
