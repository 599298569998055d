//! `wakeline ui`

use std::sync::Arc;

use anyhow::{Context, ensure};
use wakeline_history::History;
use wakeline_settings::Settings;
use wakeline_ui::{App, BuiltInStatuses};

use crate::{
    arguments::Source,
    function_status::function_statuses,
    output::{self, Output},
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
    ensure!(
        address.ip().is_loopback() || settings.ui.token()?.is_some() || settings.ui.has_sign_in(),
        "{address} is not loopback, and the page shows the whole log: let people sign in with `ui.oidc` or \
         `ui.kubernetes_tokens`, or set `ui.token_file`"
    );
    let mut history = History::load(source.store(settings).await?, output::note).await?;
    let archives = Vec::from_iter(source.archives.iter().map(|file| file.display().to_string()));
    ensure!(
        history.store.log.is_some() || !archives.is_empty(),
        "there is no log to follow; --from shows the archive alone"
    );
    // With several clusters the page names the cluster of each row, so none needs to be chosen.
    if source.flags.are_given() || history.clusters().len() == 1 || settings.ui.has_sign_in() {
        history.choose_cluster(&source.flags, settings).await?;
    }
    let own = settings.clone();
    let statuses: BuiltInStatuses = Box::new(move |cluster, consumers| {
        let settings = if *own.cluster == *cluster { &*own } else { &Settings::default() };
        Ok(function_statuses(settings, cluster, consumers, &[])?.into_iter().map(Into::into).collect())
    });
    let app = App::new(settings.clone(), history, source.flags.are_given(), archives, statuses).await?;
    let listener = tokio::net::TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
    if let Some(password) = app.own_password() {
        output::line(format!("Open it with any user name, and the password {}", password.expose()))?;
    }
    output::line(format!("The timeline is at http://{}/", listener.local_addr()?))?;
    app.serve(listener).await
}
