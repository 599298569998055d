//! `wakeline ui`

use std::sync::Arc;

use anyhow::{Context, ensure};
use serde_json::json;
use wakeline_history::History;
use wakeline_settings::Settings;
use wakeline_ui::{App, FunctionStatuses};

use crate::{
    arguments::Source,
    output::{self, Output},
    status::function_statuses,
};

/// Serve a read-only timeline page, by default at http://127.0.0.1:8420; --listen names another address
#[derive(clap::Args)]
pub struct Arguments {
    // The flag alone moves the page. The setting of the same name is for the probes.
    #[arg(from_global)]
    listen: Option<String>,
    #[command(flatten)]
    source: Source,
}

pub async fn run(settings: &Arc<Settings>, Arguments { listen, source }: &Arguments, _: Output) -> anyhow::Result<()> {
    let address = settings.listen.filter(|_| listen.is_some()).unwrap_or(settings.ui.listen);
    let token = settings.ui.token()?;
    ensure!(
        address.ip().is_loopback() || token.is_some(),
        "{address} is not loopback, and the page shows the whole log: set `ui.token_file` or WAKELINE_UI__TOKEN"
    );
    let mut history = History::load(source.store(settings).await?, output::note).await?;
    // With several clusters the page names the cluster of each row, so none needs to be chosen.
    if source.flags.are_given() || history.clusters().len() == 1 {
        history.choose_cluster(&source.flags, settings).await?;
    }
    let cluster = source.flags.are_given().then(|| history.cluster(settings));
    let own = settings.clone();
    let statuses: FunctionStatuses = Box::new(move |cluster, consumers, letters| {
        let settings = if *own.cluster == *cluster { &*own } else { &Settings::default() };
        Ok(function_statuses(settings, cluster, consumers, letters)?.iter().map(|status| json!(status)).collect())
    });
    let app = App::new(history, cluster, statuses);
    let listener = tokio::net::TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
    output::line(format!("The timeline is at http://{}/", listener.local_addr()?))?;
    wakeline_ui::serve(app, listener, token).await
}
