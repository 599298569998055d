//! The arguments that choose objects: by kind, name, namespace, cluster and labels.

use std::str::FromStr;

use wakeline_history::{History, ObjectState, Query, Selection};
use wakeline_settings::{DnsLabel, ResourceName, Selector, Settings};

use super::Source;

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
        let object: Self = text.parse()?;
        if object.name.is_some() { Ok(object) } else { Err("write KIND/NAME, such as `deploy/web`".into()) }
    }
}

#[derive(Clone, clap::Args)]
pub struct Scope {
    /// Only this namespace; for OpenStack the project's id, and for a plugin the node
    #[arg(long, short)]
    pub namespace: Option<String>,
    /// Every namespace, which is the default
    #[arg(long, short = 'A', conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Every cluster and cloud in the log
    #[arg(long)]
    pub all_clusters: bool,
    /// Only this OpenStack cloud
    #[arg(long, value_name = "NAME")]
    cloud: Option<DnsLabel>,
}

impl Scope {
    pub fn query(&self, history: &History, settings: &Settings, object: Option<&ObjectArgument>) -> Query {
        let configured = settings.bridge.openstack.as_ref().map(|cloud| cloud.name()).filter(|_| !self.all_clusters);
        Query {
            cluster: if self.all_clusters { "*".to_owned() } else { history.cluster(settings) },
            cloud: self.cloud.as_deref().or(configured).map(str::to_owned),
            kind: object.map(|object| object.resource.clone()),
            namespace: self.namespace.clone(),
            name: object.and_then(|object| object.name.clone()),
        }
    }
}

#[derive(clap::Args)]
pub struct ObjectFlags {
    /// Only this kind or object: `pods`, `deploy/web`, `servers`, `plugins`
    #[arg(value_name = "KIND[/NAME]")]
    pub object: Option<ObjectArgument>,
    /// Only objects with these labels
    #[arg(long, short = 'l')]
    selector: Option<Selector>,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    source: Source,
}

impl ObjectFlags {
    pub async fn open(&self, settings: &Settings) -> anyhow::Result<(History, Selection)> {
        let history = self.source.open_for(&self.scope, settings).await?;
        let selection = history.select(self.scope.query(&history, settings, self.object.as_ref())).await?;
        Ok((history, selection))
    }

    pub fn takes(&self, state: &ObjectState) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.matches(&state.object["metadata"]["labels"]))
    }
}
