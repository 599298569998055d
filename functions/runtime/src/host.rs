//! Runs many functions in one process, which then share its connections, its indexes and its dead letters.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use wakeline_bus::{
    consumers::{Consumer, DeadLetterIndex, Verdict},
    log::Message,
};
use wakeline_kubernetes::{Cluster, IdentityError, KubeconfigError};
use wakeline_schemas::Event;
use wakeline_settings::KubernetesSettings;

use crate::{ClusterReader, Engine, LiveReader, Loaded, engine::Shared, live::Api};

/// What the functions of one consumer have in common.
pub struct Host {
    reader: Arc<LiveReader>,
    shared: Arc<Shared>,
}

/// One function of a [`Host`]. Its host decides which events it gets, and when again.
pub struct Hosted(Engine);

impl Host {
    /// Connects to the cluster, with the program's own credentials.
    pub async fn connect(settings: &KubernetesSettings, consumer: &Consumer) -> Result<Self, KubeconfigError> {
        let home = Api::connect(settings, &consumer.table.name).await?;
        let reader = LiveReader::new(consumer.log.clone(), &consumer.cluster, &consumer.name, home.clone());
        Ok(Self { reader: Arc::new(reader), shared: Shared::new(&home) })
    }

    /// Fails if the kubeconfig leads to another cluster than the log's.
    pub async fn check_cluster(&self) -> Result<(), IdentityError> {
        self.shared.check_cluster(&self.reader).await
    }

    /// Reads the log, and the cluster with the program's own credentials.
    pub fn reader(&self) -> Arc<dyn ClusterReader> {
        self.reader.clone()
    }

    /// The client, with the program's own credentials.
    pub fn cluster(&self) -> &Cluster {
        &self.reader.home.cluster
    }

    /// The host's program must keep them current.
    pub fn dead_letters(&self) -> &DeadLetterIndex {
        &self.shared.dead_letters
    }

    /// Makes `function` ready to run. Its live reads and its writes go through `cluster`.
    pub fn add(&self, function: Loaded, cluster: Cluster) -> Hosted {
        let reader = self.reader.for_function(function.name(), cluster);
        Hosted(Engine::hosted(function, reader, self.shared.clone(), CancellationToken::new()))
    }
}

impl Hosted {
    /// Decides on one event, and carries out the plan.
    pub async fn handle(&self, event: &Event) -> Verdict {
        self.0.handle_change(event).await
    }

    /// The same for a message as it is stored.
    pub async fn handle_message(&self, message: &Message) -> Verdict {
        self.0.handle_message(message).await
    }

    /// Frees what it remembers of its own writes, once that is old.
    pub fn forget_old_writes(&self) {
        self.0.reader.recent.forget_old();
    }
}
