use anyhow::{Result, ensure};
use policy_analysis::shell_word;
use policy_install::cluster::Api;
use policy_install::proof::Verdict;
use policy_install::{Connection, Facts, Outcome, Placement, Plan, Preview, carry_out};

use super::plan;
use crate::Status;
use crate::cli::Format;
use crate::install_flags::{Consent, Flags};
use crate::terminal::{self, GREEN, PLAIN, Page, ProgressBar, YELLOW};
use crate::which::Which;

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
    /// Go on even if a gate would evict the Pods from every node that it matches
    #[arg(long)]
    force: bool,
    /// Restart the workloads that need it, and do not only print the commands
    #[arg(long)]
    restart: bool,
    /// The format of the plan; json needs --dry-run
    #[arg(short, long, default_value = "table")]
    output: Format,
}

pub fn run(arguments: &Arguments, connection: &Connection) -> Result<Status> {
    let Arguments { flags, which, consent, prune, force, restart, output } = arguments;
    ensure!(*output == Format::Table || consent.dry_run, "-o json prints only the plan: add --dry-run");
    let given = flags.load()?;
    let (api, progress) = (&Api::connect(connection)?, &ProgressBar::default());
    let (name, inventory) = plan::read_inventory(api, which, consent)?;
    let target = inventory.target(&name, flags.engine, given)?;
    let plan = Plan::new(Facts::for_apply(api, inventory, target)?, *restart, progress)?;
    let preview = &plan.preview;
    if *output == Format::Json {
        return terminal::print_json(preview).map(|()| Status::Success);
    }

    if preview.up_to_date {
        plan::warn(preview);
    } else {
        plan::show(preview, api.server())?;
        ensure!(
            preview.gates.evictions.is_empty() || *force || consent.dry_run,
            "nothing was changed, since a gate would evict the Pods from every node that it matches. \
             Check the spelling of its readyWhen, and that its agent runs. If you do mean this, add --force"
        );
        ensure!(
            preview.settings.dropped.is_empty() || *prune || !consent.yes || consent.dry_run,
            "nothing was changed, since this would drop what is marked with - under Settings: add --prune, or keep it in the settings"
        );
        if let Some(status) = consent.ask("Apply this?")? {
            return Ok(status);
        }
    }
    report(preview, &carry_out(api, &plan, consent.deadline(), &plan::tell, progress)?).map(|()| Status::Success)
}

fn report(Preview { installation, engine, mode, up_to_date, .. }: &Preview, outcome: &Outcome) -> Result<()> {
    for untried in outcome.proof.with_verdict(Verdict::NotChecked) {
        terminal::warn(format_args!("could not try {}: {}", untried.entry, untried.finding.cause));
    }
    let mut page = Page::default();
    if *up_to_date {
        page.line(PLAIN, format_args!("The installation {installation} is up to date, on {engine}."));
    }
    let fault: String = outcome.controller_fault.iter().chain(&outcome.doubt).map(|it| format!(", and {it}")).collect();
    if !outcome.proof.is_complete() || !fault.is_empty() {
        let (state, shown) = plan::short_of_proof(&outcome.proof);
        page.paragraph(
            YELLOW,
            0,
            format_args!("The installation {installation} is {state}, on {engine}: {shown}{fault}."),
        );
    } else if !up_to_date {
        let state = if *mode == "monitor" { "installed" } else { "in force" };
        page.line(GREEN, format_args!("The installation {installation} is {state}, on {engine}."));
    }
    plan::add_mode(&mut page, mode);
    add_placement(&mut page, &outcome.placement);
    page.list("Existing workloads still need these (--restart does the restarts):", &outcome.remedies);
    page.print()
}

fn add_placement(page: &mut Page, Placement { placed, unplaced }: &Placement) {
    if placed + unplaced.len() > 0 {
        let style = if unplaced.is_empty() { GREEN } else { YELLOW };
        page.line(style, format_args!("{placed} of {} Pods placed.", placed + unplaced.len()));
    }
    unplaced.iter().for_each(|(pod, cause)| page.paragraph(PLAIN, 2, format_args!("{pod} is not placed: {cause}")));
    if let Some((pod, _)) = unplaced.first() {
        page.line(PLAIN, format_args!("To see more: kubectl placement why -n {}", shell_word(&pod.namespace)));
    }
}
