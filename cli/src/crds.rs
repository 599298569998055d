//! `wakeline crds`

use std::io::Write;

use crate::output::{self, Output};

pub fn run(output: Output) -> anyhow::Result<()> {
    for definition in wakeline_schemas::crds::all() {
        match output {
            Output::Json => output::json(definition)?,
            Output::Text => write!(std::io::stdout(), "---\n{}", serde_saphyr::to_string(&definition)?)?,
        }
    }
    Ok(())
}
