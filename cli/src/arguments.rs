//! Objects and times, as people write them on a command line.

use std::str::FromStr;

use anyhow::bail;
use jiff::Timestamp;
use wakeline_bus::{
    cluster::{Catalog, Unresolved},
    log::Log,
    settings::{Period, ResourceName, Settings},
};
use wakeline_schemas::Resource;

/// `deploy` or `deploy/web`.
#[derive(Clone, Debug)]
pub struct ObjectArgument {
    pub resource: ResourceName,
    pub name: Option<String>,
}

impl FromStr for ObjectArgument {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (resource, name) = text.split_once('/').map_or((text, None), |(resource, name)| (resource, Some(name)));
        if name.is_some_and(|name| name.is_empty() || name.contains('/')) {
            return Err("write KIND or KIND/NAME, such as `deploy/web`, and give the namespace with -n".to_owned());
        }
        Ok(Self { resource: resource.parse()?, name: name.map(str::to_owned) })
    }
}

impl ObjectArgument {
    /// For a command that needs the name.
    pub fn parse_one(text: &str) -> Result<Self, String> {
        Some(text.parse::<Self>()?)
            .filter(|object| object.name.is_some())
            .ok_or_else(|| "write KIND/NAME, such as `deploy/web`".into())
    }

    /// By what the log says is watched, so that no cluster is needed.
    pub async fn watched(&self, log: &Log, settings: &Settings) -> anyhow::Result<Vec<Resource>> {
        match Catalog::from_log(log, &settings.cluster).await?.resolve(&self.resource) {
            Ok(found) => Ok(found.into_iter().cloned().collect()),
            Err(Unresolved::Missing { name, nearest }) => {
                let remedy = nearest
                    .map_or_else(|| "add it to `bridge.watch`".to_owned(), |meant| format!("did you mean `{meant}`?"));
                bail!("the log has no `{name}` for the cluster {:?}: {remedy}", &*settings.cluster)
            }
            Err(ambiguous) => Err(ambiguous.into()),
        }
    }
}

/// RFC 3339, or a time ago such as `2h`.
pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    let ago = |period: Period| Timestamp::now().checked_sub(period.0).ok();
    let time = text.parse().ok().or_else(|| text.parse().ok().and_then(ago));
    time.ok_or_else(|| {
        "write a time ago, such as `2h`, or RFC 3339 with its zone, such as `2026-01-31T14:00:00Z`".into()
    })
}
