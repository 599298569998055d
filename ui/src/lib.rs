//! The read-only page of `wakeline ui`, and its API. The files in `page/` are built into the program.
//!
//! `index` keeps what filters need of each event in memory. `monitor` reads what changes apart from events, such as the
//! bridge's health. `api` answers from those two and from the store, with only what `access` lets the viewer see.

mod access;
mod api;
mod diff;
mod files;
mod index;
mod monitor;

use std::sync::Arc;

use axum::{Router, middleware};
use tokio::net::TcpListener;
use wakeline_history::{History, describe};
use wakeline_settings::{Secret, Settings};

pub use self::monitor::{BuiltInStatus, BuiltInStatuses};
use self::{
    access::{Access, Caller},
    api::RowCache,
    index::Timeline,
    monitor::Monitor,
};

pub struct App {
    settings: Arc<Settings>,
    /// The only cluster to show, if one was chosen.
    cluster: Option<String>,
    /// The names of the archives, if the page shows those and no log.
    archives: Vec<String>,
    access: Access,
    timeline: Timeline,
    monitor: Monitor,
    rows: RowCache,
}

impl App {
    pub async fn new(
        settings: Arc<Settings>,
        history: History,
        only_its_cluster: bool,
        archives: Vec<String>,
        statuses: BuiltInStatuses,
    ) -> anyhow::Result<Self> {
        describe::use_timestamps();
        let own = history.cluster(&settings);
        Ok(Self {
            cluster: (only_its_cluster || settings.ui.has_sign_in()).then(|| own.clone()),
            archives,
            access: Access::new(&settings, own).await?,
            timeline: Timeline::new(settings.ui.max_events, &history.store),
            monitor: Monitor::new(history, statuses),
            rows: RowCache::default(),
            settings,
        })
    }

    /// The password that it has made up, where the system cannot keep other users out.
    pub fn own_password(&self) -> Option<&Secret> {
        let is_given = self.settings.ui.token.is_some() || self.settings.ui.token_file.is_some();
        match &self.access {
            Access::Token(password) if !is_given => Some(password),
            _ => None,
        }
    }

    /// Runs until it fails.
    pub async fn serve(self, listener: TcpListener) -> anyhow::Result<()> {
        let app = Arc::new(self);
        let routes = Router::new().merge(files::routes()).nest("/api", api::routes()).nest("/auth", access::routes());
        let routes = routes.layer(middleware::from_fn_with_state(app.clone(), access::guard)).with_state(app.clone());
        tokio::select! {
            served = axum::serve(listener, routes.into_make_service_with_connect_info::<Caller>()) => Ok(served?),
            never = app.timeline.keep_current(&app.monitor) => match never {},
            never = app.monitor.keep_current(&app) => match never {},
        }
    }
}
