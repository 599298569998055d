//! What a worker needs to join: where the cluster is, how to recognise it, and a token of its own.

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::digest::{SHA256, digest};
use rustls::{
    pki_types::{CertificateDer, pem::PemObject},
    server::ParsedCertificate,
};
use wakeline_sdk::{prelude::*, settings::Secret};

use crate::{
    nodes,
    pool::{Pool, base36},
    problem::{CreateResult, Problem},
};

/// Where the API server looks for bootstrap tokens.
pub const NAMESPACE: &str = "kube-system";

pub struct Discovery {
    /// `host:port`
    pub endpoint: String,
    pub ca_hashes: Vec<String>,
}

/// `host:port` from that or a URL. It holds nothing that a shell or YAML would act on.
pub fn endpoint(address: &str) -> Option<String> {
    let url = url::Url::parse(&format!("https://{}", address.trim_start_matches("https://"))).ok()?;
    let host =
        url.host_str().filter(|host| host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-.:[]".contains(&b)))?;
    Some(format!("{host}:{}", url.port_or_known_default()?))
}

impl Discovery {
    pub async fn read(api_server: Option<&str>, view: &View) -> CreateResult<Self> {
        let info = view.live_get(&GroupKind::new("", "ConfigMap").named(Some("kube-public"), "cluster-info")).await?;
        let message = "The ConfigMap kube-public/cluster-info has no server and certificate: kubeadm must have built the cluster.";
        let found = info.and_then(|info| Self::parse(info.text("/data/kubeconfig")?, api_server));
        Ok(found.ok_or_else(|| Problem::new("NoClusterInfo", message))?)
    }

    fn parse(kubeconfig: &str, api_server: Option<&str>) -> Option<Self> {
        let kubeconfig: Value = serde_saphyr::from_str(kubeconfig).ok()?;
        let cluster = &kubeconfig["clusters"][0]["cluster"];
        let pem = BASE64_STANDARD.decode(cluster["certificate-authority-data"].as_str()?).ok()?;
        // Of the public key, not of the certificate.
        let hash = |certificate: CertificateDer| {
            let key = ParsedCertificate::try_from(&certificate).ok()?.subject_public_key_info();
            Some(format!("sha256:{}", hex::encode(digest(&SHA256, &key))))
        };
        let ca_hashes =
            CertificateDer::pem_slice_iter(&pem).map(|found| hash(found.ok()?)).collect::<Option<Vec<_>>>()?;
        let endpoint = endpoint(api_server.or(cluster["server"].as_str())?)?;
        (!ca_hashes.is_empty()).then_some(Self { endpoint, ca_hashes })
    }
}

fn field(secret: &Object, key: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok()
}

/// The token in `secret`, if it is still good at `time`.
pub fn token_in(secret: &Object, time: Timestamp) -> Option<Secret> {
    let expires: Timestamp = field(secret, "expiration")?.parse().ok()?;
    let token = format!("{}.{}", field(secret, "token-id")?, field(secret, "token-secret")?);
    let is_plain = token.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'.');
    (expires >= time && is_plain).then(|| Secret::new(token))
}

/// A new token, and the step that stores it.
#[expect(clippy::disallowed_types, reason = "nobody must be able to work out a join token")]
pub fn create_token(pool: &Pool, serial: u64, expires: Timestamp) -> Result<(Secret, Step)> {
    let random = ring::rand::generate::<[u8; 16]>(&ring::rand::SystemRandom::new())
        .map_err(|_| Error::Outage("there are no random numbers".into()))?;
    let id = pool.token_id(serial);
    let secret = base36(u128::from_le_bytes(random.expose()), 16);
    let server = pool.server_name(serial);
    let object = json!({
        "apiVersion": "v1", "kind": "Secret", "type": "bootstrap.kubernetes.io/token",
        "metadata": {"name": pool.token_name(serial), "namespace": NAMESPACE, "labels": {nodes::POOL_UID: pool.uid()}},
    });
    let data = json!({"stringData": {
        "description": format!("Lets {server} join"),
        "token-id": id,
        "token-secret": secret,
        "expiration": expires.strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
        "usage-bootstrap-authentication": "true",
        "usage-bootstrap-signing": "true",
        "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
    }});
    let step = Step::create(object, format!("The server {server} needs a token to join.")).with_secret(data).required();
    Ok((Secret::new(format!("{id}.{secret}")), step))
}
