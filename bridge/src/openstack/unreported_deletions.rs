//! With a broker and no `poll`: finds the deletions that no notification reported, and publishes nothing else.

use std::time::Duration;

use tokio::sync::mpsc;
use wakeline_openstack::{Cloud, CloudError};
use wakeline_settings::Polled;

use super::{
    Shared,
    list_resources::{self, List, api_of},
    polling::{self, ListToCompare},
};

const PERIOD: Duration = Duration::from_secs(300);
/// How long a notification may take to explain a resource that a list lacks.
const GRACE: Duration = Duration::from_secs(10);

/// Only a named cloud is known to be the broker's. In any other, every resource would seem to be gone.
pub fn can_be_found(shared: &Shared<'_>) -> bool {
    let problem = match &shared.settings.cloud {
        Some(_) => shared.cloud.check().err().map(|error| error.to_string()),
        None => Some("set `bridge.openstack.cloud` to a login".to_owned()),
    };
    problem
        .inspect(|problem| tracing::warn!("a deletion that no notification reports cannot be found: {problem}"))
        .is_none()
}

pub async fn look_for(shared: &Shared<'_>, resource: Polled, lists: mpsc::UnboundedSender<ListToCompare>) {
    let mut is_confirming = false;
    loop {
        let has_unconfirmed = match widest_list(&shared.cloud, resource).await {
            Ok(list) => polling::submit(&lists, list).await,
            Err(CloudError::NoService(_)) => false,
            Err(error) => {
                tracing::warn!("cannot look for missed deletions of {}: {error}; trying again", api_of(resource).1);
                false
            }
        };
        is_confirming = has_unconfirmed && !is_confirming;
        tokio::time::sleep(if is_confirming { GRACE } else { PERIOD }).await;
    }
}

/// Notifications cover every project, so the list does too where the login may see them.
async fn widest_list(cloud: &Cloud, resource: Polled) -> Result<List, CloudError> {
    let mut list = match list_resources::fetch(cloud, resource, true).await {
        Err(error) if error.code() == Some(403) => return list_resources::fetch(cloud, resource, false).await,
        list => list?,
    };
    // Neutron and Cinder silently hide other projects, even from a login that Nova shows them to.
    let own = cloud.login().await?.project.clone();
    if resource != Polled::Servers && list.observations.iter().all(|observation| observation.project == own) {
        list.project = Some(own);
    }
    Ok(list)
}
