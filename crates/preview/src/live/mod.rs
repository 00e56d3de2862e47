//! The current cluster.

mod api;
pub mod installed;
pub mod snapshot;

use std::path::PathBuf;

use anyhow::{Context, Result};
pub use api::{Api, Refusal, describe};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Connection {
    /// The kubeconfig file [default: as for kubectl]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The namespace to look in, and that of objects in files that have none
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
}

impl Connection {
    pub fn namespace_in_files(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }

    /// With the API server's address.
    pub async fn client(&self) -> Result<(Client, String)> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = async {
            anyhow::Ok(match (&self.kubeconfig, &self.context) {
                (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
                (None, Some(_)) => Config::from_kubeconfig(&options).await?,
                (None, None) => Config::infer().await?,
            })
        };
        let mut config =
            config.await.context("cannot find a cluster; set KUBECONFIG, or pass --kubeconfig and --context")?;
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        let server = config.cluster_url.to_string();
        Ok((Client::try_from(config).with_context(|| format!("cannot log in to {server}"))?, server))
    }
}

/// The objects of a JSON list; none for an absent one.
pub fn items(list: &serde_json::Value) -> &[serde_json::Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a JSON string; empty for anything else.
pub fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}
