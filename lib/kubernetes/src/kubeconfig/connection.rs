//! Sends requests to one API server, and keeps the credentials for it fresh.
//!
//! Files are read again every minute, and a plugin runs again when its answer expires. After a 401 both happen at once,
//! and the request is repeated if that gave other credentials. A new certificate needs new connections, so it gets a new
//! client; watches finish on the old one.

use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderValue, Request, Response, StatusCode, Uri, header};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioTimer},
};
use jiff::{SignedDuration, Timestamp};
use kube::{
    client::{Body, ConfigExt},
    config::AuthInfo,
};
use rustls::pki_types::ServerName;
use tokio::sync::Mutex;
use tower::{BoxError, ServiceBuilder};
use url::{Position, Url};

use super::{
    credentials::{self, Credentials},
    file::{Origin, Profile, Server, User},
    load, plugin,
    proxy::{self, Proxy},
    tls::{self, Trust},
};
use crate::{ApiError, collect, in_time};

const REREAD_AFTER: SignedDuration = SignedDuration::from_mins(1);

pub struct Connection {
    pub namespace: String,
    endpoint: Endpoint,
    session: Mutex<Arc<Session>>,
}

/// What stays the same for the life of a connection.
struct Endpoint {
    url: Url,
    server: Server,
    origin: Origin,
    proxy: Option<Proxy>,
    /// For kube's layers: the URL, the impersonation, and an `auth-provider`.
    config: kube::Config,
}

struct Session {
    client: kube::Client,
    user: User,
    trust: Trust,
    credentials: Credentials,
    is_from_a_plugin: bool,
    renew_at: Timestamp,
}

#[derive(Clone, Copy, PartialEq)]
enum Renewal {
    Due,
    Rejected,
}

impl Connection {
    pub async fn open(Profile { server, mut user, namespace, origin }: Profile, program: &str) -> anyhow::Result<Self> {
        let mut url = server_url(&server, &user)?;
        if let Some((name, password)) = proxy::login(&url).filter(|_| !user.username.is_set()) {
            user.username = name.into();
            user.password = password.into();
        }
        url.set_username("").and(url.set_password(None)).ok();
        let proxy = match origin {
            // A Pod's proxy is for the way out of the cluster.
            Origin::Pod => None,
            _ => Proxy::choose(&url, server.proxy_url.get(), |name| std::env::var(name).ok())?,
        };
        let mut config = kube::Config::new(url[..Position::AfterPath].parse().context("`server` is not a URL")?);
        config.auth_info = AuthInfo {
            auth_provider: user.auth_provider.clone().filter(|_| url.scheme() == "https"),
            impersonate: user.as_user.get().map(str::to_owned),
            impersonate_uid: user.as_uid.get().map(str::to_owned),
            impersonate_groups: user.as_groups.clone(),
            impersonate_user_extra: user.as_user_extra.clone(),
            ..AuthInfo::default()
        };
        let agent = HeaderValue::from_str(&format!("{program}/{}", env!("CARGO_PKG_VERSION")));
        config.headers.extend(agent.map(|agent| (header::USER_AGENT, agent)));
        let endpoint = Endpoint { url, server, origin, proxy, config };
        let session = Mutex::new(Arc::new(endpoint.session(user, None, Renewal::Due).await?));
        Ok(Self { namespace: namespace.unwrap_or_else(|| "default".to_owned()), endpoint, session })
    }

    pub fn impersonates(&self) -> bool {
        let AuthInfo { impersonate, impersonate_groups, .. } = &self.endpoint.config.auth_info;
        impersonate.is_some() || impersonate_groups.iter().flatten().next().is_some()
    }

    /// The server's host and port.
    pub fn address(&self) -> &str {
        &self.endpoint.url[Position::BeforeHost..Position::AfterPort]
    }

    /// A status of 400 or more is an error.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, ApiError> {
        let mut session = self.session.lock().await.clone();
        if session.renew_at <= Timestamp::now() {
            session = self.renew(&session, Renewal::Due).await?;
        }
        let mut response = session.send(request.clone()).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let renewed = self.renew(&session, Renewal::Rejected).await?;
            if renewed.credentials != session.credentials {
                session = renewed;
                response = session.send(request).await?;
            }
        }
        let status = response.status();
        if !status.is_client_error() && !status.is_server_error() {
            return Ok(response);
        }
        let mut error = ApiError::from_status(status.as_u16(), &collect(response.into_body()).await?);
        if let ApiError::Status { code, message, .. } = &mut error
            && (*code == 401 || (*code == 403 && message.contains("system:anonymous")))
        {
            *message = format!("{message}; {}", self.endpoint.why_rejected(&session));
        }
        Err(error)
    }

    /// Requests that find the same session stale share one renewal.
    async fn renew(&self, stale: &Arc<Session>, renewal: Renewal) -> Result<Arc<Session>, ApiError> {
        let mut current = self.session.lock().await;
        if Arc::ptr_eq(&current, stale) {
            let Endpoint { origin, server, .. } = &self.endpoint;
            let user = if renewal == Renewal::Rejected { load::user_again(origin, server) } else { None };
            let renewed = self.endpoint.session(user.unwrap_or_else(|| stale.user.clone()), Some(stale), renewal).await;
            *current = Arc::new(renewed.map_err(|error| ApiError::Unreachable(format!("{error:#}")))?);
        }
        Ok(current.clone())
    }
}

impl Session {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, ApiError> {
        let mut request = request.map(Body::from);
        let authorization = self.credentials.authorization.clone();
        request.headers_mut().extend(authorization.map(|value| (header::AUTHORIZATION, value)));
        let sent = in_time(self.client.send(request)).await?;
        sent.map_err(|error| tls::explain(&error).map_or_else(|| ApiError::unreachable(error), ApiError::Unreachable))
    }
}

impl Endpoint {
    async fn session(&self, user: User, last: Option<&Session>, renewal: Renewal) -> anyhow::Result<Session> {
        let read = match self.url.scheme() {
            "https" => credentials::trust(&self.server).and_then(|trust| Ok((trust, Credentials::read(&user)?))),
            // Like kubectl, send no credentials in the clear.
            _ => Ok((Trust::Listed(Vec::new()), Credentials::default())),
        };
        let (trust, mut credentials) = match (read, last) {
            // A file may be half replaced, or removed on purpose. What was read before may well be good still.
            (Err(_), Some(last)) if renewal == Renewal::Due => (
                last.trust.clone(),
                if last.is_from_a_plugin { Credentials::default() } else { last.credentials.clone() },
            ),
            (read, _) => read?,
        };
        let exec = user.exec.as_ref().filter(|_| credentials.is_empty() && self.url.scheme() == "https");
        if let Some(exec) = exec {
            let is_valid = |last: &&Session| last.credentials.expires.is_none_or(|time| Timestamp::now() < time);
            credentials = match last.filter(|last| last.is_from_a_plugin && renewal == Renewal::Due).filter(is_valid) {
                Some(last) => last.credentials.clone(),
                None => plugin::run(exec, &self.server).await?,
            };
        }
        let client = match last.filter(|last| last.trust == trust && last.credentials.identity == credentials.identity)
        {
            Some(last) => last.client.clone(),
            None => self.client(&trust, &credentials)?,
        };
        let renew_at = (Timestamp::now() + REREAD_AFTER).min(credentials.expires.unwrap_or(Timestamp::MAX));
        Ok(Session { client, is_from_a_plugin: exec.is_some(), user, trust, credentials, renew_at })
    }

    fn client(&self, trust: &Trust, credentials: &Credentials) -> anyhow::Result<kube::Client> {
        let tls = tls::config(trust, credentials.identity.as_ref())?;
        let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
        if let Some(name) = self.server.tls_server_name.get() {
            let name = ServerName::try_from(name.to_owned()).context("`tls-server-name` is not a host name")?;
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let proxy = self.proxy.clone();
        let dial = tower::service_fn(move |server: Uri| proxy::dial(server, proxy.clone(), tls.clone()).boxed());
        let connector = builder.enable_http1().wrap_connector(dial);
        let service = ServiceBuilder::new()
            .layer(self.config.base_uri_layer())
            .option_layer(self.config.auth_layer().map_err(|error| anyhow::anyhow!("the `auth-provider`: {error}"))?)
            .layer(self.config.extra_headers_layer().context("the user to impersonate")?)
            .map_err(BoxError::from)
            .service(Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector));
        Ok(kube::Client::new(service, ""))
    }

    fn why_rejected(&self, session: &Session) -> String {
        match &session.credentials.identity {
            _ if self.url.scheme() == "http" => "credentials are sent only to an https:// server".to_owned(),
            Some(identity) if identity.expires < Timestamp::now() => {
                format!("the client certificate expired at {}: renew it", identity.expires)
            }
            None if session.credentials.is_empty() && session.user.auth_provider.is_none() => {
                "the kubeconfig's context has no user with credentials".to_owned()
            }
            _ => "the credentials have expired, or are another cluster's: log in again".to_owned(),
        }
    }
}

/// As [`Connection::address`] would give it.
pub fn address_of(profile: &Profile) -> Option<String> {
    Some(server_url(&profile.server, &profile.user).ok()?[Position::BeforeHost..Position::AfterPort].to_owned())
}

/// The errors do not quote it, since it may hold a password.
fn server_url(server: &Server, user: &User) -> anyhow::Result<Url> {
    let text = server.server.get().context("the kubeconfig's cluster has no `server`")?.trim();
    let of_tls = [
        &server.certificate_authority,
        &server.certificate_authority_data,
        &user.client_certificate,
        &user.client_certificate_data,
    ];
    let scheme = match text.contains("://") {
        true => "",
        false if server.insecure_skip_tls_verify || of_tls.iter().any(|field| field.is_set()) => "https://",
        false => "http://",
    };
    let url = Url::parse(&format!("{scheme}{text}")).context("`server` is not a URL")?;
    ensure!(["http", "https"].contains(&url.scheme()), "`server` must begin with https:// or http://");
    Ok(url)
}
