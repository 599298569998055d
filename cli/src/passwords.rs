//! `wakeline passwords`, which the chart runs. A chart that made them itself would not render the same twice.

use anyhow::anyhow;
use reqwest::Method;
use ring::rand::{SystemRandom, generate};
use serde_json::{Map, json};
use wakeline_bus::log::Issuer;
use wakeline_kubernetes::Cluster;
use wakeline_schemas::Object;
use wakeline_settings::{DnsLabel, Settings};

use crate::{
    PROGRAM,
    output::{self, Output},
};

/// Give a Kubernetes Secret the random passwords that it lacks, as the Helm chart does
#[derive(clap::Args)]
pub struct Arguments {
    /// The Secret, in the namespace of the kubeconfig's context or of this Pod
    secret: DnsLabel,
    /// Each that the Secret lacks gets a random value
    #[arg(value_name = "KEY", required = true)]
    keys: Vec<DnsLabel>,
    /// Unless it has both, it gets an NKey's seed under this key, and the public key under KEY-public
    #[arg(long, value_name = "KEY")]
    key_pair: Option<DnsLabel>,
}

pub async fn run(settings: &Settings, arguments: &Arguments, _: Output) -> anyhow::Result<()> {
    let Arguments { secret, keys, key_pair } = arguments;
    let cluster = Cluster::connect(&settings.kubernetes, PROGRAM).await?;
    let all = format!("/api/v1/namespaces/{}/secrets", cluster.default_namespace());
    let existing = cluster.find::<Object>(&format!("{all}/{secret}")).await?;
    let mut new = Map::new();
    let lacks = |key: &String| existing.as_ref().is_none_or(|secret| secret["data"].get(key).is_none());
    for key in keys.iter().map(ToString::to_string).filter(lacks) {
        new.insert(key, random_password()?.into());
    }
    let pair = key_pair.as_ref().map(|key| [key.to_string(), format!("{key}-public")]);
    if let Some(pair) = pair.filter(|pair| pair.iter().any(lacks)) {
        new.extend(pair.into_iter().zip(Issuer::generate()?.map(Into::into)));
    }
    let made = output::count(new.len(), "password");
    let metadata = json!({"name": &**secret, "resourceVersion": existing.as_ref().map(Object::resource_version)});
    let (method, path) =
        if existing.is_some() { (Method::PATCH, format!("{all}/{secret}")) } else { (Method::POST, all) };
    let dry_run = if settings.dry_run { "?dryRun=All" } else { "" };
    cluster.write(method, &format!("{path}{dry_run}"), &json!({"metadata": metadata, "stringData": new})).await?;
    let secret =
        format!("{}secret/{secret} -n {}", if existing.is_some() { "" } else { "new " }, cluster.default_namespace());
    Ok(output::line(format!("{secret}: {} {made}", if settings.dry_run { "would make" } else { "made" }))?)
}

pub fn random_password() -> anyhow::Result<String> {
    let random = generate::<[u8; 24]>(&SystemRandom::new()).map_err(|_| anyhow!("there are no random numbers"))?;
    // A letter comes first, since nats-server reads a variable that begins with a digit as a number.
    Ok(format!("w{}", hex::encode(random.expose())))
}
