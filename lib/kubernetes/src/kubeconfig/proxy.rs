//! Chooses the proxy for an API server as Go programs do, and opens connections through it.

use std::{io, net::IpAddr, time::Duration};

use anyhow::{Context, bail};
use http::Uri;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower::ServiceExt;
use url::{Host, Url};

use super::credentials::basic;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const SOCKS_PORT: u16 = 1080;

pub type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

#[derive(Clone)]
pub struct Proxy {
    protocol: Protocol,
    /// With the scheme `https` if the proxy itself speaks TLS, and else `http`.
    address: Uri,
    login: Option<(String, String)>,
    /// Where it was set, for messages.
    setting: &'static str,
}

#[derive(Clone, Copy)]
enum Protocol {
    Connect,
    Socks,
}

/// The user and password of a URL.
pub fn login(url: &Url) -> Option<(String, String)> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    (!url.username().is_empty()).then(|| (decoded(url.username()), decoded(url.password().unwrap_or_default())))
}

impl Proxy {
    /// `proxy_url` always applies. The environment's proxy does not apply to loopback, nor to what `NO_PROXY` lists.
    pub fn choose(
        server: &Url,
        proxy_url: Option<&str>,
        environment: impl Fn(&str) -> Option<String>,
    ) -> anyhow::Result<Option<Self>> {
        if let Some(url) = proxy_url {
            return Self::parse(url, "`proxy-url`").map(Some);
        }
        let variable = |name: &str| {
            [name, &name.to_lowercase()].into_iter().filter_map(&environment).find(|value| !value.is_empty())
        };
        let setting = if server.scheme() == "https" { "HTTPS_PROXY" } else { "HTTP_PROXY" };
        let url = variable(setting).filter(|_| !is_exempt(server, &variable("NO_PROXY").unwrap_or_default()));
        url.map(|url| Self::parse(&url, setting)).transpose()
    }

    /// The errors do not quote the URL, which may hold a password.
    fn parse(text: &str, setting: &'static str) -> anyhow::Result<Self> {
        let url = Url::parse(&if text.contains("://") { text.to_owned() } else { format!("http://{text}") });
        let url = url.with_context(|| format!("{setting} is not a URL"))?;
        let (protocol, scheme) = match url.scheme() {
            scheme @ ("http" | "https") => (Protocol::Connect, scheme),
            "socks5" | "socks5h" => (Protocol::Socks, "http"),
            _ => bail!("{setting} must begin with http://, https:// or socks5://"),
        };
        let port = url.port_or_known_default().unwrap_or(SOCKS_PORT);
        let address = format!("{scheme}://{}:{port}", url.host_str().unwrap_or_default()).parse();
        let address = address.with_context(|| format!("{setting} has no host"))?;
        Ok(Self { protocol, address, login: login(&url), setting })
    }

    async fn tunnel(&self, server: Uri, connector: HttpsConnector<HttpConnector>) -> anyhow::Result<Stream> {
        // Connected first, since the SOCKS client hides why a proxy cannot be reached.
        let stream = connector.oneshot(self.address.clone()).await.map_err(anyhow::Error::from_boxed)?;
        let mut stream = Some(stream);
        let connected = tower::service_fn(move |_: Uri| {
            std::future::ready(stream.take().ok_or_else(|| io::Error::from(io::ErrorKind::NotConnected)))
        });
        let address = self.address.clone();
        Ok(match (self.protocol, self.login.clone()) {
            (Protocol::Connect, None) => Tunnel::new(address, connected).oneshot(server).await?,
            (Protocol::Connect, Some((name, password))) => {
                Tunnel::new(address, connected).with_auth(basic(&name, &password)?).oneshot(server).await?
            }
            (Protocol::Socks, None) => SocksV5::new(address, connected).oneshot(server).await?,
            (Protocol::Socks, Some((name, password))) => {
                SocksV5::new(address, connected).with_auth(name, password).oneshot(server).await?
            }
        })
    }
}

/// A connection to `server`, before its TLS. `tls` is for a proxy that speaks TLS itself.
pub async fn dial(server: Uri, proxy: Option<Proxy>, tls: ClientConfig) -> io::Result<Stream> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // Nagle's algorithm would hold up the first request of each connection for 40 ms.
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let Some(proxy) = proxy else {
        return tcp.oneshot(server).await.map(MaybeHttpsStream::Http).map_err(io::Error::other);
    };
    proxy.tunnel(server, (tcp, tls).into()).await.map_err(|error| {
        let address = proxy.address.authority().map_or("", |authority| authority.as_str());
        io::Error::other(format!("the proxy at {address}, from {}: {}", proxy.setting, error.root_cause()))
    })
}

fn is_exempt(server: &Url, no_proxy: &str) -> bool {
    let name = server.host_str().unwrap_or_default();
    let address = match server.host() {
        Some(Host::Ipv4(address)) => Some(IpAddr::V4(address)),
        Some(Host::Ipv6(address)) => Some(address.to_canonical()),
        _ => None,
    };
    let lists_it = |entry: &str| {
        if let Ok(network) = entry.parse::<IpNet>() {
            return address.is_some_and(|address| network.contains(&address));
        }
        let (host, port) = match entry.rsplit_once(':') {
            Some((host, port)) if entry.parse::<IpAddr>().is_err() && !entry.ends_with(']') => (host, Some(port)),
            _ => (entry, None),
        };
        let fits = match (host.trim_matches(['[', ']']).parse::<IpAddr>(), address) {
            (Ok(listed), _) => Some(listed) == address,
            (Err(_), Some(_)) => false,
            (Err(_), None) if host.starts_with('.') || host.starts_with("*.") => {
                name.ends_with(host.trim_start_matches('*'))
            }
            (Err(_), None) => !host.is_empty() && (name == host || name.ends_with(&format!(".{host}"))),
        };
        entry == "*" || (fits && port.is_none_or(|port| port.parse().ok() == server.port_or_known_default()))
    };
    name == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || no_proxy.to_lowercase().split(',').map(str::trim).any(lists_it)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, proxy_url: Option<&str>, variables: &[(&str, &str)]) -> Option<String> {
        let environment = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).into());
        Proxy::choose(&server.parse().unwrap(), proxy_url, environment).unwrap().map(|proxy| proxy.address.to_string())
    }

    #[test]
    fn no_proxy_and_loopback_are_read_as_go_reads_them() {
        for (server, no_proxy, is_direct) in [
            ("localhost:6443", "", true),
            ("127.8.0.1", "", true),
            ("[::1]:6443", "", true),
            ("api.test", ",, ,", false),
            ("api.test", "a, *", true),
            ("API.test", "Api.Test", true),
            ("api.test", "test", true),
            ("api.test", ".api.test", false),
            ("a.api.test", "*.api.test", true),
            ("myapi.test", "api.test", false),
            ("api.test", "api.test:443", true),
            ("api.test:6443", "api.test:443", false),
            ("192.0.2.7", "192.0.2.0/24", true),
            ("192.0.2.7", "192.0.3.0/24,2.7,not/an/entry", false),
            ("192.0.2.7:6443", "192.0.2.7:6443", true),
            ("[2001:db8::1]", "2001:db8::1", true),
            ("[2001:db8::1]", "[2001:db8::1]:443", true),
            ("[2001:db8::1]", "2001:db8::/32", true),
        ] {
            let proxy = chosen(&format!("https://{server}"), None, &[("HTTPS_PROXY", "p"), ("no_proxy", no_proxy)]);
            assert_eq!(proxy.is_none(), is_direct, "{server} with {no_proxy}");
        }
    }

    #[test]
    fn the_kubeconfigs_proxy_always_applies_and_each_scheme_has_its_variable() {
        let variables = [("HTTPS_PROXY", ""), ("https_proxy", "a:1"), ("HTTP_PROXY", "https://u:p@b")];
        assert_eq!(chosen("https://api.test", None, &variables).unwrap(), "http://a:1/");
        assert_eq!(chosen("http://api.test", None, &variables).unwrap(), "https://b:443/");
        assert_eq!(chosen("https://localhost", Some("socks5://c"), &[("NO_PROXY", "*")]).unwrap(), "http://c:1080/");
    }
}
