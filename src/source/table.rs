//! All types of source together: their schemas, their flags and their connectors.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::{Connector, SOURCES, Shared, Source, SourceType, Thresholds};
use crate::{
    base::{
        environment::Environment,
        error::{ErrorKind, Result},
        metrics::Metrics,
        text,
    },
    cloud::{RequestCounter, http_client},
    trigger::{Policy, Schema, Schemas, Settings},
};

pub(crate) fn schemas() -> Schemas {
    static ALL: LazyLock<Vec<&Schema>> =
        LazyLock::new(|| SOURCES.iter().map(|source| &source.schema).collect());
    &ALL
}

impl SourceType {
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        SOURCES.iter().copied().find(|source| source.schema.name.eq_ignore_ascii_case(name))
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Readings")]
pub(crate) struct SourceOptions {
    /// How long past its refresh a reading may answer while reads fail
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = text::duration_flag)]
    max_stale: Duration,

    #[command(flatten)]
    own: OwnFlags,
}

// Each source adds its own flags, and later parses them.
#[derive(Clone)]
struct OwnFlags(ArgMatches);

impl Args for OwnFlags {
    fn augment_args(command: Command) -> Command {
        SOURCES.iter().fold(command, |command, source| (source.flags)(command))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for OwnFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.clone_from(matches);
        Ok(())
    }
}

pub(super) fn parse_flags<T: FromArgMatches>(matches: &ArgMatches) -> Result<T> {
    T::from_arg_matches(matches).map_err(|error| ErrorKind::Invalid.error(error.to_string()))
}

pub(crate) struct Sources {
    connectors: HashMap<&'static str, Box<dyn Connector>>,
    max_stale: Duration,
}

impl Sources {
    /// Makes no request.
    pub(crate) fn new(
        options: &SourceOptions,
        policy: &Policy,
        environment: &Environment,
        metrics: &mut Metrics,
    ) -> Result<Self> {
        let (http, requests) = (http_client()?, RequestCounter::register(metrics));
        let mut shared = Shared { http, requests, policy, environment, metrics };
        let connectors = SOURCES.iter().map(|source| {
            Ok((source.schema.name, (source.connector)(&options.own.0, &mut shared)?))
        });
        Ok(Self { connectors: connectors.collect::<Result<_>>()?, max_stale: options.max_stale })
    }

    pub(crate) async fn open(&self, settings: &Settings) -> Result<Arc<dyn Source>> {
        let thresholds = Thresholds::parse(settings, self.max_stale)?;
        self.connectors[settings.schema.name].open(settings, thresholds).await
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_manual_lists_exactly_each_sources_keys() {
        let manual = include_str!("../../docs/triggers.md");
        let documented = |section: &'static str| {
            let first_cells = section
                .lines()
                .filter(|line| line.starts_with("| `"))
                .filter_map(|row| row.split('|').nth(1));
            first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2))
        };
        // After the introduction and the common keys, each source has a section, in the table's order.
        let sections: Vec<_> = manual.split("\n## ").collect();
        for (index, schema) in schemas().iter().enumerate() {
            let known: BTreeSet<_> = schema.all_keys().map(|key| key.name).collect();
            assert_eq!(
                documented(sections[1])
                    .chain(documented(sections[2 + index]))
                    .collect::<BTreeSet<_>>(),
                known
            );
        }
    }
}
