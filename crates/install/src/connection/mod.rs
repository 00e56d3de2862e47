//! Finding the cluster, and logging in to it.
//!
//! kube's own client differs from kubectl in proxies, certificates and credentials, so its transport is replaced here.

mod credential;
mod exec;
mod gcp;
mod impersonation;
mod kubeconfig;
mod no_proxy;
mod oidc;
mod proxy;
mod session;
mod tls;
mod tls_errors;
mod transport;
mod trust;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::Client;
use kube::client::ConfigExt;
use kube::client::retry::RetryPolicy;
use tower::{BoxError, ServiceBuilder};

use credential::Source;
use proxy::Proxy;
use session::Session;
use transport::Endpoint;
use trust::Trust;

/// kubectl's flags of the same names.
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub namespace: Option<String>,
    /// `--as`.
    pub as_user: Option<String>,
    /// `--as-group`.
    pub as_groups: Vec<String>,
    /// How long one request may take. A watch has no such limit.
    pub request_timeout: Duration,
}

impl Connection {
    pub fn namespace_in_files(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }

    /// Returns a client, and the API server's address.
    pub async fn client(&self) -> Result<(Client, String)> {
        let found = kubeconfig::find(self.kubeconfig.as_deref(), self.context.as_deref()).map_err(|cause| {
            anyhow!("cannot find a cluster: {cause:#}\nChoose a cluster with KUBECONFIG, --kubeconfig or --context")
        })?;
        let server = found.config.cluster_url.to_string();
        Ok((self.log_in(found).await.with_context(|| format!("cannot log in to {server}"))?, server))
    }

    async fn log_in(&self, kubeconfig::Found { mut config, proxy_url, user }: kubeconfig::Found) -> Result<Client> {
        let account = std::mem::take(&mut config.auth_info);
        config.headers = impersonation::headers(&account, self.as_user.as_deref(), &self.as_groups)?;
        let endpoint = Endpoint {
            proxy: Proxy::choose(proxy_url.as_deref(), &config.cluster_url)?,
            trust: Trust::of_cluster(&config),
            server_name: config.tls_server_name.clone(),
            request_timeout: self.request_timeout,
        };
        // The first login is outside any request's timeout, because it may wait for a person.
        let session = Session::start(endpoint, Source::new(account, user, self.request_timeout)?).await?;
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .layer(config.extra_headers_layer()?)
            .retry(RetryPolicy::server_retry())
            .map_err(BoxError::from)
            .service_fn(move |request| session.clone().send(request));
        Ok(Client::new(service, self.namespace.clone().unwrap_or(config.default_namespace)))
    }
}
