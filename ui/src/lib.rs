//! The read-only timeline page of `wakeline ui`, and its API. The files in `page/` are built into the program.

mod api;
mod caller;
mod side_by_side;
mod timeline;

use std::sync::Arc;

pub use api::{App, FunctionStatuses};
use axum::{
    Router,
    extract::{ConnectInfo, Request, State},
    http::{HeaderValue, StatusCode, header, uri::Authority},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use tokio::net::TcpListener;
use wakeline_service::http::has_token;
use wakeline_settings::Secret;

use crate::caller::Caller;

const FILES: [(&str, &str, &str); 7] = [
    ("/", "text/html; charset=utf-8", include_str!("../page/index.html")),
    ("/style.css", "text/css", include_str!("../page/style.css")),
    ("/main.js", "text/javascript", include_str!("../page/main.js")),
    ("/dom.js", "text/javascript", include_str!("../page/dom.js")),
    ("/chart.js", "text/javascript", include_str!("../page/chart.js")),
    ("/rows.js", "text/javascript", include_str!("../page/rows.js")),
    ("/panels.js", "text/javascript", include_str!("../page/panels.js")),
];

const HEADERS: [(header::HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

/// Runs until it fails. Without a `token`, it answers only its own user's requests that are addressed to loopback.
pub async fn serve(app: App, listener: TcpListener, token: Option<Secret>) -> anyhow::Result<()> {
    let app = Arc::new(app);
    let routes = FILES.into_iter().fold(Router::new(), |routes, (path, content_type, text)| {
        routes.route(path, get(async move || ([(header::CONTENT_TYPE, content_type)], text)))
    });
    let routes =
        routes.nest("/api", api::routes(app.clone())).layer(middleware::from_fn_with_state(token, check_access));
    let routes = routes.into_make_service_with_connect_info::<Caller>();
    tokio::try_join!(async { Ok(axum::serve(listener, routes).await?) }, app.timeline.load_and_follow()).map(drop)
}

async fn check_access(
    State(token): State<Option<Secret>>,
    ConnectInfo(caller): ConnectInfo<Caller>,
    request: Request,
    next: Next,
) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    // Another site can point a name of its own at loopback, but a browser then sends that name.
    let is_local = host.is_some_and(|host| {
        let address = host.host().trim_matches(['[', ']']).parse::<std::net::IpAddr>();
        host.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
    });
    let mut response = match &token {
        Some(token) if !has_token(request.headers(), token) => {
            let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"Wakeline\", charset=\"UTF-8\"")];
            (StatusCode::UNAUTHORIZED, challenge, "Give `ui.token` as the password.\n").into_response()
        }
        None if !is_local => (StatusCode::FORBIDDEN, "Open it as localhost, or set `ui.token`.\n").into_response(),
        None if !caller.is_own_user => {
            (StatusCode::FORBIDDEN, "It serves only the user who started it. To share it, set `ui.token`.\n")
                .into_response()
        }
        _ => next.run(request).await,
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
