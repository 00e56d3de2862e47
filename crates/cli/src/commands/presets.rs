//! `presets`: lists the presets, or prints one preset.

use anyhow::Result;
use clap::builder::PossibleValuesParser;

use crate::output::{self, Page, Status};
use crate::settings::presets;

#[derive(clap::Args)]
pub struct Arguments {
    /// The preset to print [default: list all presets]
    #[arg(value_parser = PossibleValuesParser::new(presets::names()), hide_possible_values = true)]
    name: Option<String>,
}

pub fn run(Arguments { name }: &Arguments) -> Result<Status> {
    if let Some(name) = name {
        return output::print_data(presets::text(name)).map(|()| Status::Success);
    }
    let rows = presets::names().map(|name| [name, presets::summary(name)].map(str::to_owned));
    let mut page = Page::default();
    page.table(["NAME", "WHAT IT DOES"], rows.collect());
    page.print().map(|()| Status::Success)
}
