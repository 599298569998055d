//! Checks that an event is of the cluster that this process talks to.

use std::collections::HashSet;

use wakeline_kubernetes::IdentityError;
use wakeline_schemas::Event;

use super::{Engine, Shared};
use crate::{ClusterReader, Error, LiveReader, Result};

#[derive(Default)]
pub struct ClusterIdentity {
    uid: Option<String>,
    /// Clusters that had this name before.
    former: HashSet<String>,
}

impl Shared {
    async fn verified_uid(&self, reader: &LiveReader) -> Result<Option<String>, IdentityError> {
        self.cluster.verified_uid(&reader.log, reader.cluster()).await
    }

    /// Fails if the kubeconfig leads to another cluster than the log's. An outage is left to each event's own check.
    pub async fn check_cluster(&self, reader: &LiveReader) -> Result<(), IdentityError> {
        let mut identity = self.identity.lock().await;
        // In turn, since a second connection costs more than the wait.
        reader.catalog(None).await.ok();
        match self.verified_uid(reader).await.map(|uid| identity.uid = uid) {
            Err(other @ IdentityError::OtherCluster { .. }) => Err(other),
            _ => Ok(()),
        }
    }
}

impl Engine {
    pub(crate) async fn check_cluster(&self) -> Result<(), IdentityError> {
        self.shared.check_cluster(&self.reader).await
    }

    /// False for an event of a cluster that had this name before it was rebuilt. An error if the kubeconfig leads to
    /// another cluster than the log's, so that the event waits and is not lost.
    pub(super) async fn belongs_here(&self, event: &Event) -> Result<bool> {
        let Some(claimed) = &event.clusteruid else { return Ok(true) };
        let mut identity = self.shared.identity.lock().await;
        if identity.uid.as_ref() != Some(claimed) && !identity.former.contains(claimed) {
            let verified = Box::pin(self.shared.verified_uid(&self.reader)).await;
            identity.uid = verified.map_err(|error| Error::Outage(error.to_string()))?;
            if identity.uid.as_ref().is_some_and(|uid| uid != claimed) {
                identity.former.insert(claimed.clone());
            }
        }
        Ok(identity.uid.as_ref().is_none_or(|uid| uid == claimed))
    }
}
