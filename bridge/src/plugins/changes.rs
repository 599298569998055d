//! Compares the sockets with their plugins' last events, and hands the changes to the fenced writer.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tokio::time::Instant;
use wakeline_bus::{
    log::{LogError, LogState, Result},
    source_state::HEARTBEAT,
    writer::{StoredAt, Writer},
};
use wakeline_schemas::{
    Envelope, Event, Notice, PLUGIN_AGENT, PluginChange, PluginData, SocketState, Synced, Topic, token,
};

use super::observer::Observed;

pub struct NodePlugins<'a> {
    writer: &'a Writer,
    cluster: &'a str,
    node: String,
    known: BTreeMap<Topic, Known>,
    /// Matches all the node's events.
    subjects: [String; 1],
    /// The sequence of the last of them that `known` accounts for.
    newest: u64,
    /// The last `synced`.
    synced: Option<StoredAt>,
    /// True until the first comparison is complete. Its changes happened while no agent was watching.
    catching_up: bool,
    next_heartbeat: Instant,
}

struct Known {
    plugin: PluginData,
    stored: StoredAt,
}

impl<'a> NodePlugins<'a> {
    pub async fn load(writer: &'a Writer, cluster: &'a str, node: &str) -> Result<Self> {
        let log = writer.log();
        let subjects = [format!("plugin.{cluster}.{}.*.*.*", token::escape(node))];
        let newest = log.head(&subjects).await?;
        let events = log.latest_of_each(&subjects[0]).await?;
        let stored = |event: &Event| StoredAt { sequence: event.sequence, time: event.time };
        let known = events.iter().filter_map(|event| {
            Some((event.topic().clone(), Known { plugin: event.plugin()?.clone(), stored: stored(event) }))
        });
        let synced = log.latest(&Topic::system(cluster, PLUGIN_AGENT, node).filter()).await?.event();
        Ok(Self {
            writer,
            cluster,
            node: node.to_owned(),
            known: known.collect(),
            subjects,
            newest,
            synced: synced.as_ref().map(stored),
            catching_up: true,
            next_heartbeat: Instant::now(),
        })
    }

    pub async fn reconcile(&mut self, sockets: &[Observed]) -> Result<()> {
        if self.catching_up && sockets.iter().any(|observed| !observed.settled) {
            return Ok(());
        }
        let mut present = self.plugins_of(sockets);
        let still_there = |plugin: &PluginData| {
            sockets.iter().any(|observed| observed.socket.name == plugin.socket && !observed.settled)
        };
        let missing = self.known.iter().filter(|(topic, _)| !present.contains_key(*topic));
        let missing = missing.map(|(_, known)| known.plugin.clone());
        let gone: Vec<_> = missing.filter(|plugin| plugin.state != SocketState::Gone && !still_there(plugin)).collect();
        for plugin in gone {
            self.vanish(plugin).await?;
        }
        while let Some((topic, plugin)) = present.pop_first() {
            self.update(self.known.get(&topic).map(|known| known.plugin.clone()), plugin).await?;
        }
        if self.catching_up || Instant::now() >= self.next_heartbeat {
            self.heartbeat_and_republish().await?;
        }
        self.catching_up = false;
        Ok(())
    }

    /// During an upgrade two sockets serve one plugin. The newest that answers counts.
    fn plugins_of(&self, sockets: &[Observed]) -> BTreeMap<Topic, PluginData> {
        let mut settled: Vec<&Observed> = sockets.iter().filter(|observed| observed.settled).collect();
        settled.sort_by_key(|observed| (observed.problem.is_none(), observed.socket.made, &observed.socket.name));
        let plugins = settled.into_iter().map(|observed| self.describe(observed));
        plugins.map(|plugin| (plugin.topic(self.cluster), plugin)).collect()
    }

    fn describe(&self, Observed { socket, info, problem, .. }: &Observed) -> PluginData {
        let file = socket.name.rsplit('/').next().unwrap_or_default();
        let unidentified = PluginData {
            node: self.node.clone(),
            r#type: if socket.is_device_plugin { "DevicePlugin" } else { "Unknown" }.to_owned(),
            name: file.strip_suffix(".sock").unwrap_or(file).to_owned(),
            identified: false,
            versions: Vec::new(),
            endpoint: String::new(),
            socket: socket.name.clone(),
            socket_id: socket.id.clone(),
            state: if problem.is_none() { SocketState::Answering } else { SocketState::Unresponsive },
            since: Timestamp::now(),
            restarts: 0,
            problem: problem.clone(),
        };
        // A socket that died before this process started is known by what the log last had at its path.
        let earlier = self.known.values().filter(|known| known.plugin.socket == socket.name && known.plugin.identified);
        let earlier = earlier.max_by_key(|known| known.stored.sequence).map(|known| known.plugin.clone());
        let (r#type, name, endpoint, versions) = match (info.clone(), earlier) {
            (Some(info), _) => (info.r#type, info.name, info.endpoint, info.supported_versions),
            (None, Some(earlier)) => (earlier.r#type, earlier.name, earlier.endpoint, earlier.versions),
            (None, None) => return unidentified,
        };
        PluginData { r#type, name, endpoint, versions, identified: true, ..unidentified }
    }

    async fn vanish(&mut self, plugin: PluginData) -> Result<()> {
        let gone = PluginData { state: SocketState::Gone, since: Timestamp::now(), problem: None, ..plugin };
        self.append(PluginChange::Vanished, gone).await
    }

    async fn update(&mut self, old: Option<PluginData>, mut new: PluginData) -> Result<()> {
        if let Some(old) = old {
            let is_recreated = old.socket_id != new.socket_id;
            if !is_recreated && (old.state, &old.versions, &old.endpoint) == (new.state, &new.versions, &new.endpoint) {
                return Ok(());
            }
            new.restarts = old.restarts.saturating_add(is_recreated.into());
            if is_recreated && old.state != SocketState::Gone && old.socket == new.socket {
                self.vanish(old).await?;
            }
        }
        let change = match new.state {
            _ if self.synced.is_none() => PluginChange::Listed,
            SocketState::Answering => PluginChange::Appeared,
            _ => PluginChange::Unresponsive,
        };
        self.append(change, new).await
    }

    async fn append(&mut self, change: PluginChange, plugin: PluginData) -> Result<()> {
        self.check_for_late_events().await?;
        let mut topic = self.writer.topic(plugin.topic(self.cluster)).await?;
        let subject = topic.topic.subject(change);
        let id = token::digest(format!("{subject} {} {}", plugin.socket_id, topic.fence()));
        let mut envelope = Envelope::new(&subject, id, Timestamp::now(), &plugin);
        envelope.inferred = (self.catching_up && change != PluginChange::Listed).then(|| "true".to_owned());
        let stored = topic.append(topic.prepare(subject, envelope)).await?;
        self.known.insert(topic.topic, Known { plugin, stored });
        self.newest = stored.sequence;
        Ok(())
    }

    /// An event from the previous agent can arrive after this one has read the log, which it must then read again.
    async fn check_for_late_events(&self) -> Result<()> {
        if self.writer.log().head(&self.subjects).await? > self.newest { Err(LogError::Fenced) } else { Ok(()) }
    }

    async fn heartbeat_and_republish(&mut self) -> Result<()> {
        let log = self.writer.log();
        let LogState { retention, first_sequence, .. } = self.writer.refresh().await?;
        self.check_for_late_events().await?;
        log.heartbeat(self.cluster, &self.node, true).await?;
        self.next_heartbeat = Instant::now() + retention.map_or(HEARTBEAT, |retention| HEARTBEAT.min(retention / 20));
        let is_present = |known: &Known| known.plugin.state != SocketState::Gone;
        self.known.retain(|_, known| is_present(known) || known.stored.sequence >= first_sequence);
        let present = self.known.values().filter(|known| is_present(known));
        let objects = present.clone().count() as u64;
        for (plugin, _) in self.writer.expiring(present.map(|known| (known.plugin.clone(), known.stored))) {
            self.append(PluginChange::Listed, plugin).await?;
        }
        if self.catching_up || self.writer.must_republish(self.synced) {
            let topic = Topic::system(self.cluster, PLUGIN_AGENT, &self.node);
            let synced = Synced { node: Some(self.node.clone()), objects, ..Synced::default() };
            let sequence = self.writer.publish(log.notice(&topic, Notice::Synced, None, synced)).await?;
            self.synced = Some(StoredAt::now(sequence));
        }
        Ok(())
    }
}
