//! What `profile: <name>` stands for: the public clouds that the `openstack` client knows by name.

use reqwest::{Client, Url};
use serde_json::{Value, json};
use wakeline_settings::ClientTls;

use super::{CloudError, TIMEOUT};

/// A name, Keystone's address, and the regions with the default one first.
const KNOWN: &[(&str, &str, &[&str])] = &[
    ("auro", "https://api.van2.auro.io:5000", &["RegionOne"]),
    ("binero", "https://auth.binero.cloud:5000", &["europe-se-1"]),
    ("bluebox", "", &["RegionOne"]),
    ("catalyst", "https://api.cloud.catalyst.net.nz:5000", &["nz-por-1", "nz_wlg_2"]),
    ("citycloud", "https://{region_name}.citycloud.com:5000", &["Buf1", "Fra1", "Sto2", "Kna1", "dx1", "tky1"]),
    ("conoha", "https://identity.{region_name}.conoha.io", &["sin1", "sjc1", "tyo1"]),
    ("dreamcompute", "https://iad2.dream.io:5000", &["RegionOne"]),
    ("elastx", "https://ops.elastx.cloud:5000", &["se-sto"]),
    ("entercloudsuite", "https://api.entercloudsuite.com", &["it-mil1", "nl-ams1", "de-fra1"]),
    ("fuga", "https://identity.api.fuga.io:5000", &["cystack"]),
    ("limestonenetworks", "https://auth.cloud.lstn.net:5000", &["us-dfw-1", "us-slc"]),
    ("otc", "https://iam.{region_name}.otc.t-systems.com", &["eu-de", "eu-nl"]),
    ("otc-swiss", "https://iam-pub.eu-ch2.sc.otc.t-systems.com", &["eu-ch2"]),
    ("ovh-us", "https://auth.cloud.ovh.us", &["US-EAST-VA-1", "US-WEST-OR-1", "US-EAST-VA", "US-WEST-OR"]),
    ("rackspace", "https://identity.api.rackspacecloud.com", &["DFW", "HKG", "IAD", "ORD", "SYD", "LON"]),
    ("switchcloud", "https://identity.compute.cloud.switch.ch", &["zhw", "zhc"]),
    ("switchengines", "https://keystone.cloud.switch.ch:5000", &["LS", "ZH"]),
    ("zetta", "https://identity.api.zetta.io", &["no-osl1"]),
];
/// These name the domain `Default` for users and projects.
const WITH_DOMAIN: [&str; 3] = ["auro", "fuga", "ovh-us"];
const PUBLISHED: [(&str, &str); 2] = [("ovh", "https://ovhcloud.com"), ("vexxhost", "https://vexxhost.com")];
const CLOSED: [&str; 5] = ["betacloud", "ibmcloud", "internap", "ultimum", "unitedstack"];

const LARGEST: usize = 1 << 20;

pub enum Profile {
    /// Keys as in a cloud's entry. Null where the entry names no profile.
    Keys(Value),
    /// The vendor publishes its keys at this address.
    Published(Url),
    /// The client goes on without it.
    Unknown(String),
}

impl Profile {
    pub fn built_in(name: &str) -> Result<Self, CloudError> {
        if CLOSED.contains(&name) {
            return Err(CloudError::login(format!("the profile {name:?} is of a cloud that has closed")));
        }
        if let Some((_, auth_url, regions)) = KNOWN.iter().find(|(known, ..)| *known == name) {
            let domain = WITH_DOMAIN.contains(&name).then_some("Default");
            let auth = json!({"auth_url": auth_url, "user_domain_name": domain, "project_domain_name": domain});
            return Ok(Self::Keys(json!({"auth": auth, "regions": regions})));
        }
        let site = PUBLISHED.iter().find(|(known, _)| *known == name).map_or(name, |(_, site)| site);
        let url = Url::parse(site).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        Ok(match url.and_then(|url| url.join("/.well-known/openstack/api").ok()) {
            Some(url) => Self::Published(url),
            None => Self::Unknown(name.to_owned()),
        })
    }
}

/// The keys that a vendor publishes. It has no say in which certificates are trusted, or which files are read.
pub async fn fetch(url: &Url) -> Result<Value, CloudError> {
    let failed = |error: anyhow::Error| {
        let remedy = "to do without it, replace `profile` by `auth_url` and `region_name`";
        CloudError::Unreachable("the vendor's profile", format!("{}; {remedy}", error.root_cause()))
    };
    let mut keys = download(url).await.map_err(failed)?.into();
    remove_tls_keys(&mut keys);
    Ok(keys)
}

/// At every depth, since `auth` and each region's `values` take them too.
fn remove_tls_keys(value: &mut Value) {
    match value {
        Value::Object(keys) => {
            keys.retain(|key, _| {
                !["verify", "insecure", "cacert", "cert", "key"].contains(&key.to_lowercase().as_str())
            });
            keys.values_mut().for_each(remove_tls_keys);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_tls_keys),
        _ => {}
    }
}

async fn download(url: &Url) -> anyhow::Result<serde_json::Map<String, Value>> {
    let client = Client::builder().tls_backend_preconfigured(wakeline_service::tls::client(&ClientTls::default())?);
    let client = client.https_only(url.scheme() == "https").timeout(TIMEOUT).user_agent("wakeline").build()?;
    let mut response = client.get(url.clone()).send().await.map_err(reqwest::Error::without_url)?;
    anyhow::ensure!(response.status().is_success(), "it answered {}", response.status());
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend(chunk);
        anyhow::ensure!(body.len() <= LARGEST, "it is over the limit of 1 MiB");
    }
    let document: Value = serde_json::from_slice(&body).unwrap_or_default();
    document["profile"].as_object().cloned().ok_or_else(|| anyhow::anyhow!("it is not JSON with a `profile`"))
}

#[test]
fn a_vendor_has_no_say_in_tls_through_a_region() {
    let mut profile =
        json!({"Verify": false, "regions": [{"name": "R", "values": {"auth": {"cacert": "a"}, "insecure": true}}]});
    remove_tls_keys(&mut profile);
    assert_eq!(profile, json!({"regions": [{"name": "R", "values": {"auth": {}}}]}));
}
