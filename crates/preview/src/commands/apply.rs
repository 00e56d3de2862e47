//! Each step can be repeated, and the old policy stays until the new one acts. So a second run mends an interrupted one.

use anyhow::{Result, bail, ensure};
use policy_analysis::{Identity, Remedy, Snapshot, compare, explain, rescued_by_a_write};
use policy_core::Arena;
use policy_engines::Engine;
use serde_json::{Value, json};

use super::explain::add_differences;
use crate::Status;
use crate::inputs::detail_for;
use crate::install::changes::{Changes, ensure_no_clash, leftovers};
use crate::install::retire::Retirement;
use crate::install::{Consent, Flags, Target, ensure_ours, proof};
use crate::live::installed::{self, Installed, KYVERNO_POLICIES, Which};
use crate::live::{Api, Connection, Refusal, describe, snapshot};
use crate::settings::Loaded;
use crate::terminal::{self, BOLD, PLAIN, Page};

/// On a workload: the revision for which it was restarted, so that a second run does not do it again.
const RESTARTED_FOR: &str = "taints-and-tolerations/restarted-for";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    consent: Consent,
    /// With --yes, allow dropping a rule, guard or gate
    #[arg(long)]
    prune: bool,
    /// Restart the workloads that need it, and do not only print the commands
    #[arg(long)]
    restart: bool,
}

pub fn run(Arguments { flags, which, consent, prune, restart }: &Arguments, connection: &Connection) -> Result<Status> {
    let given = flags.load()?;
    let api = &Api::connect(connection)?;
    let all = installed::everything(api)?;
    let (name, installed) = (which.name_among(&all)?, which.among(&all)?);
    let way_out = "change the settings there, or install beside it with another --name";
    installed.map(|installed| ensure_ours(installed, way_out)).transpose()?;
    let loaded = with_what_stays(given, installed);
    let engine =
        flags.engine.or(installed.map(|it| it.newest().engine)).map_or_else(|| choose_engine(api, &loaded), Ok)?;
    let target = Target::in_cluster(api, &all, &name, engine, loaded)?;
    let objects = target.objects()?;
    ensure_no_clash(&target, &all)?;

    let old =
        installed.map(Installed::newest).map(|it| Target::new(&name, it.engine, it.loaded.clone())).transpose()?;
    let of_settings = Changes::of_settings(old.as_ref().map(|old| &old.loaded), &target.loaded)?;
    let of_objects = Changes::of_objects(api, installed, &objects)?;
    let retirement =
        installed.map(|it| Retirement::plan(api, &all, it, Some(&target))).transpose()?.unwrap_or_default();
    let before = gather(api, &target, old.as_ref())?;
    let workloads = Workloads::of(&target, &before)?;
    let restarts: Vec<_> = workloads.restarts().filter(|_| *restart).cloned().collect();
    if of_objects.is_empty() && workloads.rescued.is_empty() && restarts.is_empty() {
        proof::wait_until_acting(api, &target, consent.deadline())?;
        terminal::say(format_args!("The installation {name} is up to date, on {engine}."))?;
        return workloads.print_the_rest().map(|()| Status::Success);
    }

    let mut page = Page::default();
    page.line(BOLD, format_args!("Installation {name}, on {engine}, at {}", api.server));
    of_settings.show("Settings:", &mut page);
    of_objects.show("Objects:", &mut page);
    let old = old.map_or_else(|| Target::new(&name, engine, Loaded::default()), Ok)?;
    old.simulate(&before, |simulation, settings| {
        let old = explain(simulation, settings)?;
        target.simulate(&before, |simulation, settings| {
            explain(simulation, settings).map(|new| add_differences(&mut page, &compare(&old, &new)))
        })
    })?;
    page.list(
        "Pending Pods that get an empty write, and with it their tolerations:",
        &workloads.rescued.iter().map(describe).collect::<Vec<_>>(),
    );
    page.list("Workloads to restart, unless that write is enough:", &restarts);
    page.gap();
    retirement.describe(api)?.into_iter().for_each(|line| page.paragraph(PLAIN, 0, line));
    page.print()?;
    target.with(|it| it.caveats()).iter().for_each(terminal::warn);
    let is_allowed = of_settings.dropped.is_empty() || *prune || !consent.yes || consent.dry_run;
    ensure!(
        is_allowed,
        "nothing was changed, since this would drop what is marked with - under Settings: add --prune, or keep it in the settings"
    );

    consent.then("Apply this?", |deadline| {
        retirement.carry_out(api, deadline)?;
        target.put_in_force(api, deadline)?;
        for installed in installed::everything(api)?.iter().filter(|it| it.name == name) {
            leftovers(&installed.objects, &objects).try_for_each(|object| api.delete(object))?;
        }
        terminal::say(format_args!("The installation {name} is in force, on {engine}."))?;
        bring_in_line(api, &target, &restarts)
    })
}

/// The images and what describes the cluster stay as they were installed, unless they are given again.
fn with_what_stays(given: Loaded, installed: Option<&Installed>) -> Loaded {
    let Some(old) = installed.map(|it| &it.newest().loaded.chart_values) else { return given };
    let mut chart_values = json!({});
    let stays = json!({"image": old["image"], "controller": {"image": old["controller"]["image"]}, "kubewarden": old["kubewarden"], "aks": {"enabled": old["aks"]["enabled"]}});
    [stays, given.chart_values].iter().for_each(|values| json_patch::merge(&mut chart_values, values));
    Loaded { chart_values, ..given }
}

fn choose_engine(api: &Api, loaded: &Loaded) -> Result<Engine> {
    if loaded.chart_values["image"].as_str().is_some_and(|image| !image.is_empty()) {
        Ok(Engine::Kubewarden)
    } else if installed::native_version(api)?.is_some() {
        Ok(Engine::Native)
    } else if api.plural(KYVERNO_POLICIES.0, KYVERNO_POLICIES.1)?.is_some() {
        Ok(Engine::Kyverno)
    } else {
        bail!(
            "nothing here can run the policy. The cluster serves neither MutatingAdmissionPolicy (on by default from Kubernetes 1.36) \
             nor Kyverno's MutatingPolicy (1.17), and Kubewarden needs --image: get one of the three"
        )
    }
}

fn gather(api: &Api, target: &Target, old: Option<&Target>) -> Result<Snapshot> {
    let detail = detail_for([target].into_iter().chain(old).map(|it| &it.loaded));
    let snapshot = snapshot::of_workloads(api, &[&target.loaded.read(&Arena::new())?], detail)?;
    snapshot.missing_rights.values().for_each(|right| {
        terminal::warn(format_args!("some workloads are left out, since you lack the right to {right}"))
    });
    Ok(snapshot)
}

/// What existing workloads need, to be as the target would make them.
struct Workloads {
    rescued: Vec<Value>,
    remedies: Vec<Remedy>,
}

impl Workloads {
    fn of(target: &Target, snapshot: &Snapshot) -> Result<Self> {
        let checksum = target.checksum();
        // A DaemonSet's template shows whether it was restarted. Another workload's old Pods linger.
        let is_under_way = |remedy: &Remedy| match remedy {
            Remedy::Restart(workload) if workload.kind != "DaemonSet" => snapshot
                .get(workload)
                .is_some_and(|it| it.value()["metadata"]["annotations"][RESTARTED_FOR] == checksum),
            _ => false,
        };
        target.simulate(snapshot, |simulation, settings| {
            let remedies = explain(simulation, settings)?.workloads.into_iter().flat_map(|workload| workload.remedies);
            let rescued = rescued_by_a_write(simulation)?.into_iter().map(snapshot::reference).collect();
            Ok(Self { rescued, remedies: remedies.filter(|remedy| !is_under_way(remedy)).collect() })
        })
    }

    fn restarts(&self) -> impl Iterator<Item = &Identity> {
        self.remedies
            .iter()
            .filter_map(|remedy| if let Remedy::Restart(workload) = remedy { Some(workload) } else { None })
    }

    fn print_the_rest(&self) -> Result<()> {
        let mut page = Page::default();
        page.list("Existing workloads still need these (--restart does the restarts):", &self.remedies);
        page.print()
    }
}

/// `restarts` are those that were shown.
fn bring_in_line(api: &Api, target: &Target, restarts: &[Identity]) -> Result<()> {
    let mut workloads = Workloads::of(target, &gather(api, target, None)?)?;
    for pod in &workloads.rescued {
        match api.patch(pod, &json!({}), false) {
            Err(error) if Refusal::code_of(&error).is_some() => {
                terminal::warn(format_args!("cannot write to {}: {error}", describe(pod)))
            }
            written => written.and_then(|_| terminal::say(format_args!("Wrote to {}.", describe(pod))))?,
        }
    }
    if !workloads.rescued.is_empty() {
        workloads = Workloads::of(target, &gather(api, target, None)?)?;
    }
    let is_wanted = |remedy: &mut Remedy| matches!(remedy, Remedy::Restart(workload) if restarts.contains(workload));
    for remedy in workloads.remedies.extract_if(.., is_wanted).collect::<Vec<_>>() {
        let Remedy::Restart(Identity { namespace, kind, name }) = remedy else { continue };
        let workload =
            json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}});
        let now = k8s_openapi::apimachinery::pkg::apis::meta::v1::Time(k8s_openapi::jiff::Timestamp::now());
        let template = json!({"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": now}}});
        api.patch(
            &workload,
            &json!({"metadata": {"annotations": {RESTARTED_FOR: target.checksum()}}, "spec": {"template": template}}),
            false,
        )?;
        terminal::say(format_args!("Restarted {}.", describe(&workload)))?;
    }
    workloads.print_the_rest()
}
