//! `wakeline check`

mod live;

use std::io::Write;

use anyhow::ensure;
use serde_json::json;
use wakeline_bus::log::Log;
use wakeline_forwarder::{Fault, Forwarder, Sources};
use wakeline_history::archive::SigningKey;
use wakeline_kubernetes::{Catalog, Cluster};
use wakeline_runner::{
    Runner,
    offline::{Offline, with_usual_kinds},
};
use wakeline_runtime::{Error, Loaded};
use wakeline_service::tls;
use wakeline_settings::Settings;

use crate::{
    PROGRAM, functions,
    output::{self, Output, count},
};

/// Validate the settings; with --live, against the cluster and NATS too
#[derive(clap::Args)]
#[command(next_help_heading = None)]
pub struct Arguments {
    /// Print the JSON Schema of the settings file instead, for an editor
    #[arg(long)]
    pub schema: bool,
    /// Also connect, and name each missing right, resource and consumer
    #[arg(long, conflicts_with = "schema")]
    live: bool,
    /// Check the rights of a Helm release's service accounts, and not your own
    #[arg(long, value_name = "NAMESPACE/NAME", requires = "live", value_parser = parse_release)]
    release: Option<(String, String)>,
}

pub fn parse_release(text: &str) -> Result<(String, String), &'static str> {
    let (namespace, name) = text.split_once('/').ok_or("write it like `wakeline/wakeline`")?;
    Ok((namespace.to_owned(), name.to_owned()))
}

/// The resources that the kubeconfig's cluster serves. `None` if it cannot be asked.
pub async fn served_catalog(settings: &Settings) -> Option<Catalog> {
    Catalog::discover(&Cluster::connect(&settings.kubernetes, PROGRAM).await.ok()?).await.ok()
}

/// Refuses a script that cannot be loaded. Only the cluster knows custom resources.
async fn load_scripts(settings: &Settings, live: bool) -> anyhow::Result<Vec<Loaded>> {
    let Some(runner) = Runner::load(settings)? else { return Ok(Vec::new()) };
    let served = if live { served_catalog(settings).await } else { None };
    let is_known = served.is_some();
    let catalog = served.unwrap_or_else(|| with_usual_kinds(&Catalog::default()));
    let mut loaded = Vec::new();
    for script in runner.scripts {
        let table = format!("`functions.{}`", script.name());
        match Offline::load(script, &runner.settings, &catalog).await {
            Ok(script) => loaded.push(script.loaded()),
            Err(Error::Failure(cause)) if !is_known => {
                output::note(format!("{table} needs `check --live`. With only the usual resources: {cause}"))
            }
            Err(error) => anyhow::bail!("{table}: {error}"),
        }
    }
    Ok(loaded)
}

/// Refuses a route that can get no event, or that reads what its events never have.
async fn check_routes(settings: &Settings, scripts: &[Loaded], live: bool) -> anyhow::Result<()> {
    let functions = functions::load(settings)?;
    let Some(forwarder) = Forwarder::load(settings)? else { return Ok(()) };
    let mut sources = Sources::new(settings, functions.iter().chain(scripts).flat_map(Loaded::needs));
    if live {
        let reading = async {
            let log = Log::connect(settings, PROGRAM).await?;
            sources.add_catalog(&wakeline_runtime::best_catalog(settings, &log).await?);
            anyhow::Ok(sources.read_log(&log, &forwarder.routes).await?)
        };
        // The live checks that follow name the cause as a problem of their own.
        reading.await.ok();
    }
    let (unchecked, mistakes): (Vec<_>, Vec<_>) =
        forwarder.problems(&sources).into_iter().partition(|problem| problem.fault == Fault::Unchecked);
    unchecked.iter().for_each(|problem| output::note(problem.to_string()));
    for mistake in &mistakes {
        writeln!(std::io::stderr(), "error: {mistake}")?;
    }
    ensure!(mistakes.is_empty(), "the forwarder's routes have {}", count(mistakes.len(), "mistake"));
    Ok(())
}

/// Only notes, since the programs may run where the files are.
fn note_unusable_files(settings: &Settings) {
    let key = settings.archive.as_ref().and_then(|archive| archive.key_file.as_deref());
    let mut problems =
        Vec::from_iter(key.and_then(|file| SigningKey::read(file).err()).map(|error| ("archive.key_file", error)));
    for (table, webhook) in [("bridge.audit", &settings.bridge.audit), ("bridge.admission", &settings.bridge.admission)]
    {
        let Some(webhook) = webhook else { continue };
        problems.extend(webhook.token(table).err().map(|error| (table, error.into())));
        let tls = tls::server(&webhook.cert_file, &webhook.key_file, webhook.client_ca_file.as_deref());
        problems.extend(tls.err().map(|error| (table, error)));
    }
    problems
        .iter()
        .for_each(|(name, error)| output::note(format!("`{name}` would not work on this machine: {error:#}")));
}

pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    if arguments.schema {
        return Ok(writeln!(std::io::stdout(), "{:#}", functions::settings_schema())?);
    }
    note_unusable_files(settings);
    let scripts = load_scripts(settings, arguments.live).await?;
    check_routes(settings, &scripts, arguments.live).await?;
    if arguments.live {
        return live::run(settings, arguments.release.as_ref(), output).await;
    }
    let cloud = settings.bridge.openstack.iter().map(|cloud| format!("the cloud {}", cloud.name()));
    let mut watch: Vec<String> =
        settings.bridge.watch.iter().map(|rule| rule.resource.to_string()).chain(cloud).collect();
    let mut seen = std::collections::HashSet::new();
    watch.retain(|name| seen.insert(name.clone()));
    let tables = [settings.functions()?, settings.scripts()?].concat();
    let cluster = &*settings.cluster;
    let stream = &settings.log.stream;
    let retention = settings.log.retention.to_string();
    if output == Output::Json {
        let functions = tables
            .iter()
            .map(|table| json!({"name": table.name, "dryRun": table.runtime.dry_run, "settings": table.hash()}));
        let functions: Vec<_> = functions.collect();
        let summary = json!({"cluster": cluster, "stream": stream, "retention": retention, "watch": watch,
            "functions": functions});
        return Ok(output::json(summary)?);
    }
    let functions =
        tables.iter().map(|table| format!("{}{}", table.name, if table.runtime.dry_run { " (dry run)" } else { "" }));
    let listed = |names: Vec<String>| if names.is_empty() { "none".to_owned() } else { names.join(", ") };
    output::line("The settings are valid.")?;
    output::line(format!("Cluster:    {cluster}"))?;
    output::line(format!("Log:        {stream}, kept for {retention}"))?;
    output::line(format!("Watches:    {}", listed(watch)))?;
    settings
        .archive
        .iter()
        .try_for_each(|archive| output::line(format!("Archive:    {}, every {}", archive.url, archive.every)))?;
    Ok(output::line(format!("Functions:  {}", listed(functions.collect())))?)
}
