//! `wakeline fn new`

use std::{fs, path::Path};

use anyhow::{Context, ensure};
use wakeline_runner::{catalogue, offline::cases};
use wakeline_settings::DnsLabel;

use crate::output;

/// Write a script, its test, and its types for an editor into the current folder
#[derive(clap::Args)]
#[command(next_help_heading = None)]
pub struct Arguments {
    /// The function's name
    name: DnsLabel,
    /// Start from this entry of the catalogue, such as `reload`
    #[arg(long, value_name = "ENTRY")]
    from: Option<String>,
}

pub fn run(Arguments { name, from }: &Arguments) -> anyhow::Result<()> {
    let entry = from.as_deref().map_or(Ok(catalogue::STARTER), catalogue::find).map_err(anyhow::Error::msg)?;
    let own = [(format!("{name}.js"), entry.source), (format!("{name}{}", cases::ENDING), entry.test)];
    for (file, _) in &own {
        ensure!(!Path::new(file).exists(), "{file} exists: choose another name, or remove it");
    }
    let shared = catalogue::EDITOR_FILES.into_iter().filter(|(file, _)| !Path::new(file).exists());
    for (file, text) in own.into_iter().chain(shared.map(|(file, text)| (file.to_owned(), text))) {
        fs::write(&file, text).with_context(|| format!("cannot write {file}"))?;
        output::line(format!("Wrote {file}"))?;
    }
    Ok(output::line(format!("Next: `wakeline fn test`, and `wakeline fn dev {name}.js` to try it on your cluster."))?)
}
