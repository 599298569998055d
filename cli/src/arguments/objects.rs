//! The arguments that choose objects: by kind, name, namespace, cluster and labels.

use std::str::FromStr;

use anyhow::ensure;
use wakeline_history::{ClusterFlags, History, ObjectName, ObjectState, Query, Selection};
use wakeline_schemas::Topic;
use wakeline_settings::{DnsLabel, ResourceName, Selector, Settings};

use super::{Source, misuse};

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

impl From<ObjectArgument> for ObjectName {
    fn from(ObjectArgument { resource, name }: ObjectArgument) -> Self {
        Self { kind: Some(resource), name }
    }
}

/// Objects in any of kubectl's forms.
#[derive(Clone, clap::Args)]
pub struct ObjectList {
    /// As for kubectl: `deploy`, `deploy,svc`, `deploy web`, or `deploy/web svc/web`. Also `servers` and `plugins`
    #[arg(value_name = "KIND[/NAME]")]
    words: Vec<String>,
}

impl ObjectList {
    pub fn objects(&self) -> anyhow::Result<Vec<ObjectArgument>> {
        let Some((kinds, names)) = self.words.split_first() else { return Ok(Vec::new()) };
        let words: Vec<String> = match self.words.iter().filter(|word| word.contains('/')).count() {
            0 if names.is_empty() => kinds.split(',').map(str::to_owned).collect(),
            0 => kinds.split(',').flat_map(|kind| names.iter().map(move |name| format!("{kind}/{name}"))).collect(),
            all if all == self.words.len() => self.words.clone(),
            _ => return Err(misuse("write each object as KIND/NAME, or one KIND and then its names")),
        };
        words.iter().map(|word| word.parse().map_err(misuse)).collect()
    }

    /// For a command that takes one object.
    pub fn one(&self) -> anyhow::Result<ObjectArgument> {
        let only = <[_; 1]>::try_from(self.objects()?).ok().and_then(|[only]| only.name.is_some().then_some(only));
        only.ok_or_else(|| misuse("name one object, such as `deploy/web` or `deploy web`"))
    }
}

#[derive(Clone, clap::Args)]
pub struct Scope {
    /// Only this namespace; for OpenStack the project's id, and for a plugin the node
    #[arg(long, short)]
    pub namespace: Option<String>,
    /// Every namespace, which is the default unless the kubeconfig's context sets one
    #[arg(long, short = 'A', conflicts_with = "namespace")]
    pub all_namespaces: bool,
    /// Every cluster and cloud in the log
    #[arg(long)]
    pub all_clusters: bool,
    /// Only this OpenStack cloud
    #[arg(long, value_name = "NAME")]
    pub cloud: Option<DnsLabel>,
}

impl Scope {
    /// With `flags`, the namespace is by default that of the kubeconfig's context.
    pub fn query(
        &self,
        history: &History,
        settings: &Settings,
        flags: Option<&ClusterFlags>,
        objects: Vec<ObjectArgument>,
    ) -> Query {
        let flags = flags
            .filter(|_| self.namespace.is_none() && !self.all_namespaces && !self.all_clusters && self.cloud.is_none());
        let configured = settings.bridge.openstack.as_ref().map(|cloud| cloud.name()).filter(|_| !self.all_clusters);
        Query {
            cluster: if self.all_clusters { "*".to_owned() } else { history.cluster(settings) },
            cloud: self.cloud.as_deref().or(configured).map(str::to_owned),
            objects: objects.into_iter().map(Into::into).collect(),
            namespace: self.namespace.clone(),
            context_namespace: flags.and_then(|flags| flags.context_namespace(settings)),
        }
    }
}

#[derive(clap::Args)]
pub struct ObjectFlags {
    #[command(flatten)]
    pub list: ObjectList,
    /// Only objects with these labels
    #[arg(long, short = 'l')]
    pub selector: Option<Selector>,
    #[command(flatten)]
    pub scope: Scope,
    #[command(flatten)]
    pub source: Source,
}

impl ObjectFlags {
    pub async fn open(&self, settings: &Settings) -> anyhow::Result<(History, Selection)> {
        let objects = self.list.objects()?;
        let history = self.source.open_for(&self.scope, settings).await?;
        let selection = self.select(&history, settings, objects).await?;
        Ok((history, selection))
    }

    pub async fn select(
        &self,
        history: &History,
        settings: &Settings,
        objects: Vec<ObjectArgument>,
    ) -> anyhow::Result<Selection> {
        history.select(self.scope.query(history, settings, Some(&self.source.flags), objects)).await
    }

    /// For a command that goes through objects one by one.
    pub fn require_names(&self) -> anyhow::Result<()> {
        let objects = self.list.objects()?;
        let has_names = !objects.is_empty() && objects.iter().all(|object| object.name.is_some());
        if has_names || self.selector.is_some() {
            Ok(())
        } else {
            Err(misuse("name an object, such as `deploy/web` or `deploy web`, or choose some with -l"))
        }
    }

    /// The topic of each object that is named, or that has had the labels.
    pub async fn topics(&self, history: &History, settings: &Settings) -> anyhow::Result<Vec<Topic>> {
        let objects = self.list.objects()?;
        let mut topics = Vec::new();
        if let Some(labels) = &self.selector {
            topics.extend(history.locate_all(&self.select(history, settings, objects).await?, labels).await?);
            ensure!(!topics.is_empty(), "the log has no such object with these labels: check them, and -n");
            return Ok(topics);
        }
        for object in objects {
            topics.push(history.locate(&self.select(history, settings, vec![object]).await?).await?);
        }
        Ok(topics)
    }

    pub fn takes(&self, state: &ObjectState) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.matches(&state.object["metadata"]["labels"]))
    }
}
