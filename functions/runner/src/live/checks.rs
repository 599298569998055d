//! What must hold before a function decides: its account has its rights, and the log holds all that it reads.

use futures::{StreamExt, TryStreamExt};
use serde_json::json;
use wakeline_bus::{
    log::Log,
    source_state::{self, BRIDGE, Health, Sources},
};
use wakeline_kubernetes::{ApiError, Cluster};
use wakeline_runtime::{Right, Source};
use wakeline_schemas::{Data, Notice, Topic, WatchFilter};

use super::status::{Problem, Reason};
use crate::decision::Decider;

const REMEDY: &str = "`wakeline fn manifest` prints the RBAC that it needs";

pub fn unavailable(error: impl ToString) -> Problem {
    Problem::new(Reason::Unavailable, error)
}

/// The view is the log, in which RBAC hides nothing. So this is all that keeps a function to what it may read.
pub async fn check_rights(decider: &Decider, cluster: &Cluster) -> Result<(), Problem> {
    let Decider { spec, access, .. } = decider;
    let rights = if spec.table.runtime.dry_run { access.read_rights() } else { access.rights() };
    let mut questions = Vec::new();
    for Right { source, verbs, subresource, namespace, .. } in rights {
        let Source::Kind(kind) = source else { continue };
        let Some(resource) = access.resource_of(&kind) else { continue };
        for verb in verbs {
            let text = format!(
                "{verb} {}{}",
                resource.full_name(),
                subresource.map(|name| format!("/{name}")).unwrap_or_default()
            );
            let text = namespace.iter().fold(text, |text, namespace| format!("{text} in {namespace}"));
            let attributes = json!({"verb": verb, "group": resource.group, "resource": resource.plural,
                "subresource": subresource, "namespace": namespace});
            questions.push((text, attributes));
        }
    }
    questions.sort_by(|a, b| a.0.cmp(&b.0));
    questions.dedup();
    let answers = futures::stream::iter(questions).map(|(text, attributes)| async move {
        let spec = json!({"resourceAttributes": attributes});
        let status = cluster.review("authorization.k8s.io", "SelfSubjectAccessReview", spec).await?;
        Ok((status["allowed"] != true).then_some(text))
    });
    let account = spec.account.as_ref().map(|(namespace, name)| format!("the account {namespace}/{name}"));
    let account = account.unwrap_or_else(|| "the runner's own account".to_owned());
    match answers.buffered(8).try_filter_map(|missing| std::future::ready(Ok(missing))).try_collect::<Vec<_>>().await {
        Ok(missing) if missing.is_empty() => Ok(()),
        Ok(missing) => {
            Err(Problem::new(Reason::Forbidden, format!("{account} may not {}. {REMEDY}", missing.join(", "))))
        }
        Err(ApiError::Status { code: 403, .. }) => {
            Err(Problem::new(Reason::Forbidden, format!("the runner may not impersonate {account}. {REMEDY}")))
        }
        Err(error) => Err(unavailable(error)),
    }
}

/// Until then, an object that the log lacks may well exist.
pub async fn check_published(decider: &Decider, log: &Log, cluster: &str) -> Result<(), Problem> {
    let sources = log.state_bucket().peek::<Sources>(&source_state::sources_key(cluster)).await.map_err(unavailable)?;
    let sources = sources.unwrap_or_default();
    for scope in &decider.access.readable {
        let name = scope.resource.full_name();
        let synced = Topic::system(cluster, BRIDGE, &name).subject(Notice::Synced).to_string();
        let synced = log.latest(&synced).await.map_err(unavailable)?.event();
        let filters = match synced.as_ref().map(|event| &event.data) {
            Some(Data::Synced(synced)) => &synced.filters[..],
            _ => &[],
        };
        for namespace in scope.each_namespace() {
            let health = sources.get(&source_state::watch_name(&name, namespace)).or_else(|| sources.get(&name));
            let why = match health {
                Some(Health::Watching)
                    if filters.is_empty() || filters.iter().any(|filter| passes_all(filter, namespace)) =>
                {
                    continue;
                }
                Some(Health::Forbidden(_)) => {
                    format!("the bridge may not list and watch {name}: ask the operator to allow that")
                }
                Some(Health::Failing(_) | Health::Missing(_)) => {
                    format!("the bridge cannot watch {name}: see `wakeline status`")
                }
                _ => format!("the bridge has not published the {name} yet"),
            };
            return Err(Problem::new(Reason::Waiting, why));
        }
    }
    Ok(())
}

fn passes_all(filter: &WatchFilter, namespace: Option<&str>) -> bool {
    let WatchFilter { namespaces, selector: None, when: None, annotation: None, metadata_only: false } = filter else {
        return false;
    };
    namespaces.is_empty() || namespaces.iter().any(|name| Some(name.as_str()) == namespace)
}
