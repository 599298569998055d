//! The bridge's admission webhook, on a free port and with a certificate.

use tokio::net::TcpStream;

use crate::{Certificates, Rig, free_port, unique, until};

const TOKEN: &str = "MARKER-token";

pub struct Admission {
    pub certificates: Certificates,
    pub port: u16,
}

impl Default for Admission {
    fn default() -> Self {
        Self { certificates: Certificates::default(), port: free_port() }
    }
}

impl Admission {
    pub fn settings(&self) -> String {
        let (certificate, key) = (self.certificates.certificate(), self.certificates.key());
        format!(
            "[bridge.admission]\nlisten = '127.0.0.1:{}'\ncert_file = {certificate:?}\nkey_file = {key:?}\ntoken = '{TOKEN}'\n",
            self.port
        )
    }

    /// Waits until the API server calls the bridge.
    pub async fn register(&self, rig: &Rig) {
        until("the bridge listens", async || TcpStream::connect(("127.0.0.1", self.port)).await.is_ok()).await;
        let url = format!("https://127.0.0.1:{}", self.port);
        let authority = self.certificates.authority().display().to_string();
        let manifest = rig.cli(&["admission", "manifest", "--url", &url, "--ca-file", &authority]).await;
        rig.plane.kubectl(&["apply", "-f", "-"], &manifest);
        rig.synced("configmaps").await;
        // The log may have the probe of an earlier registration.
        let probe = unique("probe");
        until("the webhook is called", async || {
            rig.api.delete(&rig.config_map(&probe, "").await).await;
            !rig.events(&format!("audit.lab.core.configmaps.*.{probe}.>")).await.is_empty()
        })
        .await;
    }
}
