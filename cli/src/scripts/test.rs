//! `wakeline fn test`

use std::{
    fs,
    path::{Path, PathBuf},
};

use anstyle::AnsiColor;
use anyhow::{Context, ensure};
use serde_json::json;
use wakeline_runner::offline::cases::{self, ENDING, Mismatch};
use wakeline_settings::Settings;

use super::{Params, record};
use crate::{
    arguments::{ObjectArgument, Scope, Source, misuse},
    output::{self, Output, count},
};

/// Run the cases in NAME.test.yaml against NAME.js. It needs no cluster and no NATS
#[derive(clap::Args)]
#[command(next_help_heading = None)]
pub struct Arguments {
    /// A script, its test, or a folder of them
    #[arg(default_value = ".")]
    pub path: PathBuf,
    /// Add a case to the script's test: this object as the log has it, and what the script does to it
    #[arg(long, value_name = "KIND/NAME", value_parser = ObjectArgument::parse_one)]
    pub record: Option<ObjectArgument>,
    #[command(flatten, next_help_heading = "With --record")]
    pub params: Params,
    #[command(flatten)]
    pub scope: Scope,
    #[command(flatten)]
    pub source: Source,
}

/// The script and its test, given either.
pub fn pair(path: &Path) -> (PathBuf, PathBuf) {
    let text = path.to_string_lossy();
    let stem = text.strip_suffix(ENDING).or_else(|| text.strip_suffix(".js")).unwrap_or(&text);
    (format!("{stem}.js").into(), format!("{stem}{ENDING}").into())
}

fn tests_in(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        // It would be left out in silence.
        ensure!(!name.ends_with(".test.yml"), "rename {} so that it ends in {ENDING}", entry.path().display());
        if entry.file_type()?.is_dir() && !name.starts_with('.') && !["node_modules", "target"].contains(&name.as_str())
        {
            found.extend(tests_in(&entry.path())?);
        } else if name.ends_with(ENDING) {
            found.push(entry.path());
        }
    }
    found.sort();
    Ok(found)
}

pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let path = &arguments.path;
    if let Some(object) = &arguments.record {
        return record::run(settings, arguments, object).await;
    }
    ensure!(arguments.params.to_map().is_empty(), misuse("--param goes with --record: give a case its own `params`"));
    let files = if path.is_dir() { tests_in(path)? } else { vec![path.clone()] };
    ensure!(
        !files.is_empty(),
        "{} has no file that ends in {ENDING}: `wakeline fn new NAME` writes one",
        path.display()
    );
    let (mut all, mut failed) = (0, 0);
    for (script, test) in files.iter().map(|file| pair(file)) {
        let function = script.file_stem().unwrap_or_default().to_string_lossy();
        for case in cases::read(&test)? {
            let unrun = |error| (vec![Mismatch { what: format!("{error:#}"), values: None }], Vec::new());
            let (mismatches, printed) = case.run(&script).await.unwrap_or_else(unrun);
            all += 1;
            failed += usize::from(!mismatches.is_empty());
            if output == Output::Json {
                let problems = Vec::from_iter(mismatches.iter().map(|found| &found.what));
                output::json(json!({"function": function, "case": case.name, "problems": problems}))?;
            } else if mismatches.is_empty() {
                output::line(format!("ok      {function}: {}", case.name))?;
            } else {
                output::styled(AnsiColor::Red.on_default(), &format!("FAILED  {function}: {}", case.name))?;
                print(&mismatches, &printed)?;
            }
        }
    }
    ensure!(failed == 0, "{failed} of {} failed", count(all, "case"));
    output::note(format!("{} passed.", count(all, "case")));
    Ok(())
}

fn print(mismatches: &[Mismatch], printed: &[String]) -> std::io::Result<()> {
    for Mismatch { what, values } in mismatches {
        output::line(format!("  {what}{}", if values.is_some() { " (- expected, + found):" } else { "" }))?;
        values.iter().try_for_each(|(expected, found)| output::yaml_diff(expected, found))?;
    }
    printed.iter().try_for_each(|line| output::line(format!("  printed: {line}")))
}
