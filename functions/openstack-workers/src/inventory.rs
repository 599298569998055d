//! Reads all that belongs to one pool, live. Whatever a filter returns, each result is checked for the pool's uid.

use std::{collections::BTreeSet, sync::Arc};

use wakeline_sdk::{
    openstack::{CloudReader, Scope, Service},
    prelude::*,
};

use crate::{
    kubeadm_join, nodes,
    pool::{Pool, UID_KEY, description, tag},
    worker::Worker,
};

pub struct Inventory {
    pub cloud: Arc<dyn CloudReader>,
    pub project: String,
    pub region: String,
    pub workers: Vec<Worker>,
    /// Servers of earlier pools of this name.
    pub adoptable_servers: Vec<Value>,
    /// The pool's Nodes whose servers are gone.
    pub orphaned_nodes: Vec<Object>,
    pub tokens: Vec<Object>,
    /// Those that the pool created. Nova deletes the ones that it made itself.
    pub ports: Vec<Value>,
    /// All of the project's.
    pub floating_ips: Vec<Value>,
}

/// What a pool's status says of where its servers are.
pub fn place(region: &str, project: &str) -> String {
    format!("{region}/{project}")
}

async fn find_server(cloud: &dyn CloudReader, id: &str) -> Result<Option<Value>> {
    let found = cloud.find(Service::Compute, "servers", id).await?;
    Ok(found.map(|found| found["server"].clone()).filter(|server| server["status"] != "SOFT_DELETED"))
}

impl Inventory {
    pub async fn read(pool: &Pool, cloud: Arc<dyn CloudReader>, view: &View) -> Result<Self> {
        let scope = cloud.scope().await?;
        let listing = cloud.list(Service::Compute, "servers/detail", &[("tags", &tag(&pool.full_name))]).await?;
        let is_own = |server: &Value| server["metadata"][UID_KEY] == pool.uid();
        let (own, mut adoptable_servers): (Vec<Value>, Vec<Value>) = listing.items.into_iter().partition(is_own);
        adoptable_servers.retain(|server| server["metadata"][crate::pool::NAME_KEY] == pool.full_name.as_str());
        let worker = |server| Worker::new(server, &pool.revision, listing.began);
        let mut workers: Vec<Worker> = own.into_iter().map(worker).collect();
        // Nova's list leaves out a cell that is down, in silence. Asked for one server, it says so.
        for awaited in &pool.status.awaited {
            if workers.iter().all(|worker| worker.id != awaited.id)
                && let Some(server) = find_server(&*cloud, &awaited.id).await?.filter(is_own)
            {
                workers.push(worker(server));
            }
        }

        let marked = Selector::from_labels(&json!({nodes::POOL_UID: pool.uid()}));
        let mut orphaned_nodes = Vec::new();
        for node in view.live(LiveRead::all(nodes::kind(), None).matching(marked.clone())).await? {
            let Some(id) = nodes::server_of(&node, &scope.region).map(str::to_owned) else { continue };
            match workers.iter_mut().find(|worker| worker.id == id) {
                Some(worker) => worker.nodes.push(node),
                None => match find_server(&*cloud, &id).await? {
                    // Someone has taken its tag off.
                    Some(server) if is_own(&server) => workers.push(Worker { nodes: vec![node], ..worker(server) }),
                    Some(_) => {}
                    None => orphaned_nodes.push(node),
                },
            }
        }
        for worker in workers.iter_mut().filter(|worker| !worker.has_joined()) {
            let since = pool.awaits(&worker.id).unwrap_or(view.now());
            worker.awaited_for = since.duration_until(view.now()).try_into().unwrap_or_default();
            for node in view.find(&nodes::by_server(), &worker.id).await? {
                let node = view.live_get(&node.reference()).await?;
                worker.nodes.extend(node.filter(|node| nodes::server_of(node, &scope.region) == Some(&worker.id)));
            }
        }

        let mark = description(pool.uid());
        let project = scope.project.as_str();
        let mut ports = cloud.list(Service::Network, "ports", &[("description", &mark)]).await?.items;
        ports.retain(|port| port["description"] == mark.as_str());
        let floating_ips = match cloud.list(Service::Network, "floatingips", &[("project_id", project)]).await {
            // A cloud with no routers has no such resource.
            Err(error) if error.is_absence() => Vec::new(),
            listing => listing?.items,
        };
        let secrets = LiveRead::all(GroupKind::new("", "Secret"), Some(kubeadm_join::NAMESPACE));
        let tokens = view.live(secrets.matching(marked)).await?;
        let Scope { project, region } = scope;
        Ok(Self { cloud, project, region, workers, adoptable_servers, orphaned_nodes, tokens, ports, floating_ips })
    }

    /// The log can lag. Before a server is deleted without a drain, the API server must say that it has no Node.
    pub async fn match_all_nodes(&mut self, view: &View) -> Result<()> {
        let all = view.live(LiveRead::all(nodes::kind(), None)).await?;
        for node in all.iter().filter(|node| node.text("/spec/providerID").is_none()) {
            if self.workers.iter().filter(|worker| worker.name == node.name()).count() > 1 {
                let cause = format!("two servers are named {}, and its Node has no providerID", node.name());
                return Err(Error::Outage(cause));
            }
        }
        let ids: BTreeSet<String> = self.workers.iter().map(|worker| worker.id.clone()).collect();
        for worker in self.workers.iter_mut().filter(|worker| !worker.has_joined()) {
            // A Node whose providerID is missing or mistyped runs Pods all the same, so it is matched by name.
            let is_its = |node: &&Object| match nodes::server_of(node, &self.region).filter(|id| ids.contains(*id)) {
                Some(id) => id == worker.id,
                None => node.name() == worker.name,
            };
            worker.nodes = all.iter().filter(is_its).cloned().collect();
        }
        Ok(())
    }

    pub fn adoptable(&self) -> Vec<String> {
        let uids = self.adoptable_servers.iter().filter_map(|server| server["metadata"][UID_KEY].as_str());
        uids.collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect()
    }
}
