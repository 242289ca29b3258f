//! `queue-scaler migrate`: rewrites KEDA's built-in triggers for this scaler.

mod blockers;
mod convert;
pub(crate) mod manifest;
mod notes;
pub(crate) mod yaml;

use std::path::PathBuf;

pub(crate) use self::convert::Converter;
use crate::base::{Result, output};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct MigrateOptions {
    /// Where KEDA reaches the scaler, such as queue-scaler.keda:9090
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    address: String,

    /// Manifests; `-` or none is standard input
    #[arg(value_name = "FILE", default_value = "-", hide_default_value = true)]
    files: Vec<PathBuf>,
}

pub(crate) fn address(text: &str) -> Result<String, &'static str> {
    match text.trim().rsplit_once(':') {
        Some((host, port)) if url::Host::parse(host).is_ok() && port.parse::<u16>().is_ok() => {
            Ok(text.trim().into())
        }
        _ => Err("give HOST:PORT with no scheme, such as queue-scaler.keda:9090"),
    }
}

pub(crate) fn run(options: &MigrateOptions) -> Result<()> {
    let mut documents = yaml::read(&options.files)?;
    let mut objects = manifest::objects(&mut documents);
    let converter = Converter::new(&options.address, objects.iter().map(|object| &**object));
    let (mut migrated, mut left) = (0, 0);
    for object in &mut objects {
        let scalable = manifest::scalable(object);
        for (index, outcome) in converter.convert(object) {
            let trigger = manifest::describe(&scalable, index);
            match outcome {
                Ok(notes) => {
                    migrated += 1;
                    output::note(format_args!("{trigger}: migrated"));
                    for note in notes {
                        output::note(format_args!("  {note}"));
                    }
                }
                Err(reason) => {
                    left += 1;
                    output::note(format_args!("{trigger}: left as it is: {reason}"));
                }
            }
        }
    }
    output::note(format_args!("Triggers migrated: {migrated}. Left as they are: {left}."));
    output::print(&yaml::write(&documents)?)
}
