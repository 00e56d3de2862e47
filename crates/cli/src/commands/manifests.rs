//! `manifests`: prints the objects of an installation without a cluster.

use anyhow::{Context, Result, ensure};
use policy_engines::{Engine, OLDEST_KUBE_MINOR};
use policy_install::Target;
use policy_install::installed::DEFAULT_NAME;

use crate::flags::InstallFlags;
use crate::output::{self, Status};
use crate::settings::generated;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    flags: InstallFlags,
    /// The name of the installation. Every object's name starts with it
    #[arg(long, default_value = DEFAULT_NAME)]
    name: String,
    /// The cluster's Kubernetes version, which decides the API version of MutatingAdmissionPolicy
    #[arg(long, value_name = "VERSION", default_value = "1.36", value_parser = minor_version)]
    kube_version: u32,
}

/// Parses the minor version from text such as `1.34`, `v1.34.3` or `1.35+`.
fn minor_version(text: &str) -> Result<u32, &'static str> {
    let minor = text.trim_start_matches('v').strip_prefix("1.").and_then(|rest| rest.split(['.', '+', '-']).next());
    minor.and_then(|minor| minor.parse().ok()).ok_or("expected a Kubernetes version such as 1.36")
}

pub fn run(Arguments { flags, name, kube_version }: &Arguments) -> Result<Status> {
    let loaded = flags.load()?;
    let engine = flags
        .engine
        .or(loaded.has_image().then_some(Engine::Kubewarden))
        .context("no engine is chosen: add --engine kubewarden, --engine native or --engine kyverno")?;
    let mut target = Target::new(name, engine, loaded)?;
    target.kube_minor = *kube_version;
    ensure!(
        engine != Engine::Native || *kube_version >= OLDEST_KUBE_MINOR,
        "the engine native needs Kubernetes 1.{OLDEST_KUBE_MINOR} or later: use --engine kubewarden or --engine \
         kyverno"
    );
    let documents: Vec<_> = target.objects()?.iter().map(kube_yaml::to_compact_yaml).collect();
    target.with(|it| it.caveats()).iter().for_each(output::warn);
    output::print_data(&(generated::summary(&target) + &documents.join("---\n"))).map(|()| Status::Success)
}
