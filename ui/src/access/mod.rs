//! Who is asking, and what they may see.

mod caller;
mod oidc;
mod rights;
mod sessions;

use std::sync::Arc;

use anyhow::Context;
use axum::{
    Json, Router,
    extract::{ConnectInfo, Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::Deserialize;
use serde_json::{Value, json};
use wakeline_kubernetes::Cluster;
use wakeline_service::{http::has_token, report_outage};
use wakeline_settings::{Secret, Settings};

pub use self::{
    caller::Caller,
    oidc::last_failure,
    rights::{Scope, Viewer},
};
use self::{oidc::Provider, rights::Reviewer, sessions::Sessions};
use crate::{
    App,
    api::{ApiError, Cause},
};

const HEADERS: [(header::HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

/// In place of a cause, which can name other teams' objects.
pub const WITHHELD: &str = "Whoever runs Wakeline can see the cause.";

pub enum Access {
    /// Only the user who runs the page, on loopback.
    Owner,
    /// All who have this token see everything.
    Token(Secret),
    SignIn(Box<SignIn>),
}

pub struct SignIn {
    sessions: Sessions,
    provider: Option<Provider>,
    takes_tokens: bool,
}

impl Access {
    /// `cluster` is the log's name for the cluster of the kubeconfig.
    pub async fn new(settings: &Settings, cluster: String) -> anyhow::Result<Self> {
        let ui = &settings.ui;
        if !ui.has_sign_in() {
            let made_up = || (!Caller::can_be_known()).then(|| Secret::new(sessions::random_text()));
            return Ok(ui.token()?.or_else(made_up).map_or(Self::Owner, Self::Token));
        }
        let api = Cluster::connect(&settings.kubernetes, "wakeline-ui")
            .await
            .context("the page asks the cluster what each person may see")?;
        let provider = ui.oidc.as_ref().zip(ui.url.as_ref()).map(|(oidc, url)| Provider::new(oidc, url)).transpose()?;
        let is_secure = ui.url.as_ref().is_some_and(|url| url.scheme() == "https");
        let sessions = Sessions::new(Reviewer::new(api, cluster), is_secure);
        Ok(Self::SignIn(SignIn { sessions, provider, takes_tokens: ui.kubernetes_tokens }.into()))
    }

    fn sign_in(&self) -> Result<&SignIn, ApiError> {
        if let Self::SignIn(sign_in) = self {
            Ok(sign_in)
        } else {
            Err(ApiError::not_found("Nobody signs in to this page."))
        }
    }

    /// The ways to sign in.
    pub fn methods(&self) -> Value {
        let sign_in = self.sign_in().ok();
        json!({"oidc": sign_in.is_some_and(|own| own.provider.is_some()), "token": sign_in.is_some_and(|own| own.takes_tokens)})
    }

    /// `None` for someone who has not signed in.
    async fn viewer(&self, headers: &HeaderMap, caller: Caller) -> Result<Option<Viewer>, Response> {
        match self {
            Self::Token(token) if !has_token(headers, token) => {
                let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"Wakeline\", charset=\"UTF-8\"")];
                Err((
                    StatusCode::UNAUTHORIZED,
                    challenge,
                    "The password is `ui.token`, or else the one that `wakeline ui` printed.\n",
                )
                    .into_response())
            }
            Self::Owner if !is_addressed_to_loopback(headers) => {
                Err((StatusCode::FORBIDDEN, "Open it as localhost, or let people sign in.\n").into_response())
            }
            Self::Owner if !caller.is_own_user => Err((
                StatusCode::FORBIDDEN,
                "It serves only the user who started it. To share it, let people sign in.\n",
            )
                .into_response()),
            Self::Owner | Self::Token(_) => Ok(Some(Viewer::Unrestricted)),
            Self::SignIn(own) => {
                own.sessions.viewer(headers, own.takes_tokens).await.map_err(IntoResponse::into_response)
            }
        }
    }
}

/// Another site can point a name of its own at loopback, but a browser then sends that name.
fn is_addressed_to_loopback(headers: &HeaderMap) -> bool {
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.is_some_and(|host| {
        let address = host.host().trim_matches(['[', ']']).parse::<std::net::IpAddr>();
        host.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
    })
}

/// Gives each request its [`Viewer`]. Without one, only the page's files and the ways to sign in can be had.
pub async fn guard(
    State(app): State<Arc<App>>,
    ConnectInfo(caller): ConnectInfo<Caller>,
    mut request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    let needs_viewer = path.starts_with("/api/") && path != "/api/session";
    let is_from_elsewhere = request.headers().get("sec-fetch-site").is_some_and(|site| site != "same-origin");
    let viewer = match request.method() {
        _ if path == "/healthz" => return StatusCode::OK.into_response(),
        &Method::POST if is_from_elsewhere => Err(StatusCode::FORBIDDEN.into_response()),
        _ if !path.starts_with("/api/") && matches!(app.access, Access::SignIn(_)) => Ok(None),
        _ => app.access.viewer(request.headers(), caller).await,
    };
    let asker = viewer.as_ref().ok().cloned().flatten();
    let mut response = match viewer {
        Err(refusal) => refusal,
        Ok(None) if needs_viewer => ApiError::new(StatusCode::UNAUTHORIZED, "Sign in first.").into_response(),
        Ok(viewer) => {
            viewer.map(|viewer| request.extensions_mut().insert(viewer));
            next.run(request).await
        }
    };
    if let Some(Cause(cause)) = response.extensions_mut().remove() {
        let may_know = match asker {
            Some(viewer) => viewer.sees_everything().await.unwrap_or_default(),
            None => false,
        };
        if !may_know {
            report_outage(&cause);
            response =
                ApiError::new(response.status(), format!("This cannot be answered now. {WITHHELD}")).into_response();
        }
    }
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/token", post(with_token))
        .route("/sign-out", post(sign_out))
        .route("/oidc", get(oidc::begin))
        .route("/callback", get(oidc::finish))
}

#[derive(Deserialize)]
struct GivenToken {
    token: String,
}

async fn with_token(State(app): State<Arc<App>>, Json(given): Json<GivenToken>) -> Result<Response, ApiError> {
    let sign_in = app.access.sign_in().ok().filter(|own| own.takes_tokens);
    let sessions = &sign_in.ok_or_else(|| ApiError::not_found("This page takes no Kubernetes tokens."))?.sessions;
    let cookie =
        sessions.open_with_token(Secret::new(given.token.trim().trim_start_matches("Bearer ").to_owned())).await?;
    Ok(([(header::SET_COOKIE, cookie)], Json(json!({}))).into_response())
}

async fn sign_out(State(app): State<Arc<App>>, headers: HeaderMap) -> Result<Response, ApiError> {
    Ok(([(header::SET_COOKIE, app.access.sign_in()?.sessions.close(&headers))], Json(json!({}))).into_response())
}
