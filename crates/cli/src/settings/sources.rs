//! The flags `-s` and `--preset`. They are parsed without clap's derive, because their order on the command line
//! matters.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};

use super::presets;
use crate::input::files::TextFile;

#[derive(Clone)]
pub struct Sources(Vec<Source>);

#[derive(Clone)]
enum Source {
    File(PathBuf),
    Preset(String),
}

impl Sources {
    pub fn of_files(paths: &[PathBuf]) -> Self {
        Self(paths.iter().cloned().map(Source::File).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter_map(|source| match source {
            Source::File(path) => Some(path.as_path()),
            Source::Preset(_) => None,
        })
    }

    /// The flags as the user typed them.
    pub fn as_flags(&self) -> impl Iterator<Item = String> {
        self.0.iter().flat_map(|source| match source {
            Source::File(path) => ["-s".to_owned(), path.display().to_string()],
            Source::Preset(name) => ["--preset".to_owned(), name.clone()],
        })
    }

    pub fn read(&self) -> Result<Vec<TextFile>> {
        let read = |source: &Source| match source {
            Source::File(path) => TextFile::read(path),
            Source::Preset(name) => presets::read(name),
        };
        self.0.iter().map(read).collect()
    }
}

impl Args for Sources {
    fn augment_args(command: Command) -> Command {
        let file =
            Arg::new("settings").short('s').long("settings").value_name("FILE").value_parser(value_parser!(PathBuf));
        let preset = Arg::new("preset")
            .long("preset")
            .value_name("NAME")
            .value_parser(PossibleValuesParser::new(presets::names()));
        command
            .arg(file.action(ArgAction::Append).help(
                "A file with settings, Helm values, or manifests that contain settings. Repeat to join several files",
            ))
            .arg(
                preset
                    .action(ArgAction::Append)
                    .hide_possible_values(true)
                    .help("Use ready-made settings. `kubectl placement presets` lists them. Can be repeated"),
            )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Sources {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let places = |id| matches.indices_of(id).into_iter().flatten();
        let files = matches.get_many("settings").into_iter().flatten().cloned().map(Source::File);
        let presets = matches.get_many("preset").into_iter().flatten().cloned().map(Source::Preset);
        let mut sources: Vec<_> = places("settings").zip(files).chain(places("preset").zip(presets)).collect();
        sources.sort_by_key(|(place, _)| *place);
        Ok(Self(sources.into_iter().map(|(_, source)| source).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|sources| *self = sources)
    }
}
