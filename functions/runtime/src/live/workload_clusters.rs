//! Reaches workload clusters through a kubeconfig in a Secret.

use std::{collections::HashMap, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::MutexGuard;
use tokio::time::Instant;
use wakeline_kubernetes::Cluster;
use wakeline_schemas::ObjectRef;

use super::{LiveReader, api::Api};
use crate::{Error, LiveRead, Result};

/// The credentials in a kubeconfig rotate.
const REREAD_AFTER: Duration = Duration::from_secs(60);
/// Events for a cluster that is down wait outside, and leave the workers to the other clusters.
const LEAVE_ALONE_FOR: Duration = Duration::from_secs(10);

/// By their Secret, each with the time until which it is used.
pub type Remotes = HashMap<ObjectRef, (Instant, Result<Arc<Api>>)>;

impl LiveReader {
    fn remotes(&self) -> MutexGuard<'_, Remotes> {
        let mut remotes = self.remotes.lock();
        remotes.retain(|_, (until, _)| *until > Instant::now());
        remotes
    }

    pub(super) async fn call<T>(
        &self,
        kubeconfig: Option<&ObjectRef>,
        call: impl AsyncFnOnce(Arc<Api>) -> Result<T>,
    ) -> Result<T> {
        let Some(secret) = kubeconfig else { return call(self.home.clone()).await };
        let known = self.remotes().get(secret).map(|(_, api)| api.clone());
        let api = match known {
            Some(api) => api?,
            None => {
                let api = self.connect(secret).await?;
                self.remotes().insert(secret.clone(), (Instant::now() + REREAD_AFTER, Ok(api.clone())));
                api
            }
        };
        let result = call(api).await;
        if let Err(outage @ Error::Outage(_)) = &result {
            self.remotes().insert(secret.clone(), (Instant::now() + LEAVE_ALONE_FOR, Err(outage.clone())));
        }
        result
    }

    async fn connect(&self, secret: &ObjectRef) -> Result<Arc<Api>> {
        let found = self.home.read(&LiveRead::one(secret)).await?.pop();
        let found = found.ok_or_else(|| Error::Failure(format!("the kubeconfig {secret} does not exist")))?;
        let text =
            found.text("/data/value").and_then(|text| String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok());
        let cluster = Cluster::from_untrusted(&text.unwrap_or_default(), &self.home.manager).await;
        let cluster =
            cluster.map_err(|error| Error::Refusal(format!("The kubeconfig in {secret} is refused: {error}.")))?;
        Ok(Arc::new(Api::new(cluster, &self.home.manager)))
    }
}
