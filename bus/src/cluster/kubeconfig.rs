//! Makes clients from kubeconfigs: the user's own, or one that a stranger may have written.

use http::{HeaderValue, header};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Config,
    client::ConfigExt,
    config::{KubeConfigOptions, Kubeconfig},
};
use tower::{BoxError, ServiceBuilder};

use super::Cluster;
use crate::settings::KubernetesSettings;

#[derive(Debug, thiserror::Error)]
pub enum KubeconfigError {
    #[error("cannot find a way to the cluster: {0}. Set KUBECONFIG or `kubernetes.kubeconfig`")]
    Unusable(String),
    /// Says nothing of the content, which is secret.
    #[error("it is not a usable kubeconfig")]
    Malformed,
    #[error("it {0}, and only inline credentials are accepted")]
    Unsafe(&'static str),
}

impl Cluster {
    /// The cluster that the settings name, or else the one kubectl would use, or else the one this Pod runs in.
    pub async fn connect(settings: &KubernetesSettings, program: &str) -> Result<Self, KubeconfigError> {
        let options = KubeConfigOptions { context: settings.context.clone(), ..Default::default() };
        let file = settings.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let chosen = settings.kubeconfig.is_some() || settings.context.is_some();
        let config = match file {
            Ok(file) => Config::from_custom_kubeconfig(file, &options).await,
            Err(error) if chosen || std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty()) => Err(error),
            Err(error) => Config::incluster().map_err(|_| error),
        };
        let config = config.map_err(|error| {
            // The parser quotes the lines around a mistake, and those may hold a token.
            let parse_error = matches!(error, kube::config::KubeconfigError::Parse(_));
            KubeconfigError::Unusable(if parse_error {
                "the kubeconfig is not valid".into()
            } else {
                error.to_string()
            })
        })?;
        Self::new(config, program).map_err(|error| KubeconfigError::Unusable(error.to_string()))
    }

    /// A cluster from a kubeconfig that must not make this process run a command or send out one of its files.
    pub async fn from_untrusted(kubeconfig: &str, program: &str) -> Result<Self, KubeconfigError> {
        let kubeconfig = Kubeconfig::from_yaml(kubeconfig).map_err(|_| KubeconfigError::Malformed)?;
        let users = || kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref());
        let mut clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
        if users().any(|user| user.exec.is_some() || user.auth_provider.is_some()) {
            return Err(KubeconfigError::Unsafe("runs a command or a plugin"));
        }
        if users()
            .any(|user| user.token_file.is_some() || user.client_key.is_some() || user.client_certificate.is_some())
            || clusters.any(|cluster| cluster.certificate_authority.is_some())
        {
            return Err(KubeconfigError::Unsafe("reads a local file"));
        }
        let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
        Self::new(config.map_err(|_| KubeconfigError::Malformed)?, program).map_err(|_| KubeconfigError::Malformed)
    }

    fn new(mut config: Config, program: &str) -> kube::Result<Self> {
        // One call could otherwise retry for minutes; callers have their own backoff.
        config.default_retry = false;
        let agent = HeaderValue::from_str(&format!("{program}/{}", env!("CARGO_PKG_VERSION")));
        config.headers.extend(agent.map(|agent| (header::USER_AGENT, agent)));
        let address = config.cluster_url.authority().map_or("", |authority| authority.as_str());
        let url = address.rsplit('@').next().unwrap_or_default().into();
        Ok(Self { client: if config.proxy_url.is_some() { config.try_into()? } else { prompt_client(config)? }, url })
    }
}

/// kube's own client leaves Nagle's algorithm on, which holds up the first request of each connection for 40 ms.
fn prompt_client(config: Config) -> kube::Result<kube::Client> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(config.connect_timeout);
    let connector = config.rustls_https_connector_with_connector(connector)?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector));
    Ok(kube::Client::new(service, config.default_namespace))
}
