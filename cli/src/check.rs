//! `wakeline check`

use std::io::Write;

use serde_json::json;
use wakeline_bus::settings::Settings;

use crate::{
    functions,
    output::{self, Output},
};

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

fn parse_release(text: &str) -> Result<(String, String), &'static str> {
    let (namespace, name) = text.split_once('/').ok_or("write it like `wakeline/wakeline`")?;
    Ok((namespace.to_owned(), name.to_owned()))
}

pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    if arguments.schema {
        return Ok(writeln!(std::io::stdout(), "{:#}", functions::settings_schema())?);
    }
    if arguments.live {
        return crate::check_live::run(settings, arguments.release.as_ref(), output).await;
    }
    functions::load(settings)?;
    let cloud = settings.bridge.openstack.iter().map(|cloud| format!("the cloud {}", cloud.name()));
    let watch: Vec<String> = settings.bridge.watch.iter().map(|rule| rule.resource.to_string()).chain(cloud).collect();
    let tables = settings.functions()?;
    let (cluster, stream, retention) = (&*settings.cluster, &settings.log.stream, settings.log.retention.to_string());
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
    Ok(output::line(format!("Functions:  {}", listed(functions.collect())))?)
}
