//! Makes clients from kubeconfigs, by kubectl's rules: the user's own, or one that a stranger may have written.

mod certificate;
mod connection;
mod credentials;
mod file;
mod load;
mod plugin;
mod proxy;
mod tls;

use std::sync::Arc;

pub(super) use connection::Connection;
use file::Kubeconfig;
use wakeline_settings::KubernetesSettings;

use super::Cluster;

#[derive(Debug, thiserror::Error)]
pub enum KubeconfigError {
    #[error("cannot find a way to the cluster: {0}")]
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
        let unusable = |error: anyhow::Error| KubeconfigError::Unusable(format!("{error:#}"));
        let profile = load::profile(settings).map_err(unusable)?;
        Ok(Self {
            connection: Arc::new(Connection::open(profile, program).await.map_err(unusable)?),
            impersonated: None,
        })
    }

    /// The address that [`Self::connect`] would use. It needs no credentials, and runs no plugin.
    pub fn address_in(settings: &KubernetesSettings) -> Option<String> {
        connection::address_of(&load::profile(settings).ok()?)
    }

    /// The namespace that the kubeconfig's context sets. It runs no plugin.
    pub fn namespace_in(settings: &KubernetesSettings) -> Option<String> {
        // A pipe can be read only once, and that is for the connection.
        let is_pipe = load::named_paths(settings).iter().any(|path| path.exists() && !path.is_file());
        let profile = (!is_pipe).then(|| load::profile(settings).ok())??;
        profile.namespace.filter(|_| matches!(profile.origin, file::Origin::Files { .. }))
    }

    /// A cluster from a kubeconfig that must not make this process run a command or send out one of its files.
    pub async fn from_untrusted(kubeconfig: &str, program: &str) -> Result<Self, KubeconfigError> {
        let kubeconfig = Kubeconfig::parse(kubeconfig).map_err(|_| KubeconfigError::Malformed)?;
        if kubeconfig.runs_a_command() {
            return Err(KubeconfigError::Unsafe("runs a command or a plugin"));
        }
        if kubeconfig.reads_a_file() {
            return Err(KubeconfigError::Unsafe("reads a local file"));
        }
        let profile = kubeconfig.profile(None).map_err(|_| KubeconfigError::Malformed)?;
        let connection = Connection::open(profile, program).await.map_err(|_| KubeconfigError::Malformed)?;
        Ok(Self { connection: Arc::new(connection), impersonated: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_strangers_kubeconfig_runs_no_command_and_reads_no_file_in_any_entry_or_document() {
        let usable = "current-context: a\ncontexts: [{name: a, context: {cluster: a, user: a}}]\n\
            clusters: [{name: a, cluster: {server: 'http://127.0.0.1:1'}}]\nusers: [{name: a, user: {token: t}}]\n";
        assert!(Cluster::from_untrusted(usable, "test").await.is_ok());
        for entry in [
            "users: [{name: b, user: {exec: {command: x}}}]",
            "users: [{name: a, user: {auth-provider: {name: gcp}}}]",
            "users: [{name: b, user: {tokenFile: /x}}]",
            "users: [{name: b, user: {client-key: /x}}]",
            "users: [{name: b, user: {client-certificate: /x}}]",
            "clusters: [{name: b, cluster: {certificate-authority: /x}}]",
        ] {
            let refusal = Cluster::from_untrusted(&format!("{usable}---\n{entry}"), "test").await.err();
            assert!(matches!(refusal, Some(KubeconfigError::Unsafe(_))), "{entry}: {refusal:?}");
        }
    }
}
