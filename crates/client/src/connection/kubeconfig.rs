//! Finds and merges the kubeconfig files, and selects a context.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::Config;
use kube::config::Kubeconfig;

pub struct Found {
    pub config: Config,
    /// The cluster's `proxy-url` from the kubeconfig. Do not use the proxy in `config`, which may be a placeholder.
    pub proxy_url: Option<String>,
    pub user: Option<UserEntry>,
}

/// The file and the entry that define the context's user.
pub struct UserEntry {
    pub file: PathBuf,
    pub name: String,
}

pub fn find(explicit: Option<&Path>, context: Option<&str>) -> Result<Found> {
    let paths = explicit.map_or_else(default_paths, |path| vec![path.to_owned()]);
    let (mut merged, mut users) = (Kubeconfig::default(), Vec::new());
    for path in paths.iter().filter(|path| explicit.is_some() || !matches!(path.try_exists(), Ok(false))) {
        // kube's own message repeats the path and the cause.
        let unread = |error| anyhow!("cannot read {}: {}", path.display(), anyhow::Error::new(error).root_cause());
        let mut next = Kubeconfig::read_from(path).map_err(unread)?;
        // kubectl writes an empty name when no context is set. That must not hide the current context of a later file.
        next.current_context.take_if(|name| name.is_empty());
        users.extend(next.auth_infos.iter().map(|user| UserEntry { file: path.clone(), name: user.name.clone() }));
        merged = merged.merge(next)?;
    }
    match context.filter(|name| !name.is_empty()).map(str::to_owned).or(merged.current_context.take()) {
        Some(context) => select(merged, context, users),
        None if explicit.is_none() && env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
            Ok(Found { config: Config::incluster()?, proxy_url: None, user: None })
        }
        None => {
            let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
            bail!("found no current context in {}", names.join(", "))
        }
    }
}

fn default_paths() -> Vec<PathBuf> {
    match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect(),
        None => env::home_dir().map(|home| home.join(".kube").join("config")).into_iter().collect(),
    }
}

fn select(mut kubeconfig: Kubeconfig, name: String, users: Vec<UserEntry>) -> Result<Found> {
    let context = kubeconfig.contexts.iter().find(|it| it.name == name).and_then(|it| it.context.clone());
    let context = context.with_context(|| {
        let names: Vec<_> = kubeconfig.contexts.iter().map(|it| it.name.as_str()).collect();
        format!("the kubeconfig has no context {name}. Its contexts are [{}]", names.join(", "))
    })?;
    let cluster = kubeconfig.clusters.iter_mut().find(|it| it.name == context.cluster);
    let cluster = cluster.and_then(|it| it.cluster.as_mut());
    let cluster = cluster.with_context(|| format!("the kubeconfig has no cluster {}", context.cluster))?;
    // Without a `proxy-url`, kube parses HTTPS_PROXY, and fails on values that kubectl takes or never looks at.
    let proxy_url = cluster.proxy_url.replace("unused".to_owned()).filter(|url| !url.is_empty());
    kubeconfig.current_context = Some(name);
    let mut config = Config::try_from(kubeconfig)?;
    if let Some(cluster) = config.auth_info.exec.as_mut().and_then(|exec| exec.cluster.as_mut()) {
        cluster.proxy_url.clone_from(&proxy_url);
    }
    if config.cluster_url.scheme().is_none() {
        config.cluster_url = format!("https://{}", config.cluster_url).parse()?;
    }
    Ok(Found { config, proxy_url, user: users.into_iter().find(|user| Some(&user.name) == context.user.as_ref()) })
}

/// The content of a pair of fields such as `client-key-data` and `client-key`.
pub fn data_or_file(field: &str, data: Option<&str>, file: Option<&str>) -> Result<Option<Vec<u8>>> {
    match (data.filter(|it| !it.is_empty()), file.filter(|it| !it.is_empty())) {
        (Some(data), _) => {
            let data: String = data.split_whitespace().collect();
            BASE64_STANDARD.decode(data).map(Some).with_context(|| format!("{field}-data is not base64"))
        }
        (None, Some(file)) => std::fs::read(file).map(Some).with_context(|| format!("cannot read {field} {file}")),
        (None, None) => Ok(None),
    }
}
