//! Tries a function's decisions with no server.

mod cloud;
mod hosted;
mod in_memory_cluster;

use std::{convert::Infallible, sync::Arc};

use async_trait::async_trait;
use futures::FutureExt;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use wakeline_schemas::{
    Action, Change, ChangeData, Data, Envelope, Event, GroupKind, Notice, Object, ObjectRef, PLUGIN_AGENT, Plan,
    PluginChange, PluginData, Refusal, SharedFields, Step, Subject, Synced, Topic,
};
use wakeline_settings::FunctionTable;

use self::in_memory_cluster::{CLUSTER, Contents, Memory};
use crate::{
    Backend, ClusterReader, Definition, Error, Function, Loaded, Progress, StepResult, View, WriteError, execute,
};

/// One function with its settings, and the objects that it sees. Misuse panics, as a test should.
pub struct Sandbox {
    function: Loaded,
    cluster: Arc<Memory>,
}

impl Sandbox {
    /// An empty cluster, and `F` with these settings.
    pub fn new<F: Function>(settings: Value) -> Self {
        let now = "2026-01-01T00:00:00Z".parse().expect("a valid time");
        let cluster = Arc::new(Memory::new(Contents { now, ..Contents::default() }));
        Self { function: Self::load::<F>(settings).expect("valid settings"), cluster }
    }

    /// `F` with these settings, or what is wrong with them.
    pub fn load<F: Function>(settings: Value) -> Result<Loaded, String> {
        let table = serde_json::from_value(settings).map_err(|error| error.to_string())?;
        let loaded = FunctionTable::new(F::NAME, table).and_then(|table| Definition::of::<F>().load(table));
        loaded.map_err(|error| error.to_string())
    }

    /// Changes the settings, which makes each object due again as in a sweep.
    pub fn reconfigure<F: Function>(&mut self, settings: Value) {
        self.function = Self::load::<F>(settings).expect("valid settings");
        self.sweep();
    }

    /// Makes each watched object due again.
    pub fn sweep(&self) {
        let mut state = self.cluster.lock();
        let filters = self.function.sweep_filters(CLUSTER, &state.catalog());
        let last: Vec<Event> = filters.iter().flat_map(|filter| state.latest_of_each(filter)).collect();
        let now = state.now;
        let existing = last.into_iter().filter(|event| event.change().is_none_or(Change::is_present));
        state.pending.extend(existing.map(|event| (now, event)));
    }

    /// Creates or replaces an object, and gives its event.
    pub fn put(&self, object: Value) -> Event {
        let (change, object) = self.cluster.lock().store(object);
        self.record(change, object, false)
    }

    /// Like [`Self::put`], with the log lagging: only live reads see it.
    pub fn put_unlogged(&self, object: Value) {
        self.cluster.lock().store(object);
    }

    /// Applies a merge patch to the object of an earlier event.
    pub fn patch(&self, of: &Event, patch: Value) -> Event {
        let mut object = self.get(of).expect("the object exists").into_value();
        json_patch::merge(&mut object, &patch);
        self.put(object)
    }

    /// Deletes the object of an earlier event, as seen by a watch.
    pub fn delete(&self, of: &Event) -> Event {
        self.remove(&reference(of), false)
    }

    /// Deletes the object of an earlier event, as found out from a list.
    pub fn delete_inferred(&self, of: &Event) -> Event {
        self.remove(&reference(of), true)
    }

    /// Like [`Self::delete`], with the log lagging: only live reads see it.
    pub fn delete_unlogged(&self, of: &Event) {
        self.cluster.lock().objects.remove(&reference(of));
    }

    /// From now on, live reads of this kind fail so. With `None` they work again.
    pub fn fail_reads(&self, kind: GroupKind, error: Option<Error>) {
        let failing = &mut self.cluster.lock().failing;
        failing.remove(&kind);
        failing.extend(error.map(|error| (kind, error)));
    }

    /// From now on, external steps fail so. With `None` they count as applied. The sandbox never makes their writes.
    pub fn fail_effects(&self, error: Option<WriteError>) {
        self.cluster.lock().effect_error = error;
    }

    /// Sets what [`View::cloud`] finds in a collection, such as `servers`. Its login is to `project` in `region`.
    pub fn set_cloud(&self, collection: &str, items: impl IntoIterator<Item = Value>) {
        self.cluster.lock().cloud.collections.insert(collection.to_owned(), items.into_iter().collect());
    }

    /// From now on, the log gets only the metadata of this kind.
    pub fn log_metadata_only(&self, kind: GroupKind) {
        self.cluster.lock().metadata_only.push(kind);
    }

    /// Says what a plugin agent would.
    pub fn plugin(&self, change: PluginChange, plugin: PluginData) -> Event {
        self.publish(plugin.topic(CLUSTER).subject(change), Data::Plugin(plugin.into()), false)
    }

    /// Says that a node has a plugin agent.
    pub fn plugin_agent(&self, node: &str) -> Event {
        let synced = Synced { node: Some(node.to_owned()), ..Synced::default() };
        let subject = Topic::system(CLUSTER, PLUGIN_AGENT, node).subject(Notice::Synced);
        self.publish(subject, Data::Synced(synced.into()), false)
    }

    /// The object of an earlier event, as it is now.
    pub fn get(&self, of: &Event) -> Option<Object> {
        self.cluster.lock().objects.get(&reference(of)).cloned()
    }

    /// Every object.
    pub fn objects(&self) -> Vec<Object> {
        self.cluster.lock().objects.values().cloned().collect()
    }

    /// Every write that [`Self::settle`] has made.
    pub fn writes(&self) -> Vec<Step> {
        self.cluster.lock().writes.clone()
    }

    /// Every refusal that [`Self::settle`] has met: the function's own, and those of steps outside its rights.
    pub fn refusals(&self) -> Vec<Refusal> {
        self.cluster.lock().refusals.clone()
    }

    /// Moves the clock.
    pub fn advance(&self, seconds: i64) {
        self.cluster.lock().now += SignedDuration::from_secs(seconds);
    }

    /// The clock.
    pub fn now(&self) -> Timestamp {
        self.cluster.now()
    }

    /// A view of the sandbox.
    pub fn view(&self) -> View {
        View::new(self.cluster.clone(), u64::MAX)
    }

    /// The function's decision, with nothing applied.
    pub fn decide(&self, event: &Event) -> Plan {
        self.try_decide(event).expect("a decision")
    }

    /// Like [`Self::decide`], where it may fail.
    pub fn try_decide(&self, event: &Event) -> Result<Plan, Error> {
        let view = self.view();
        self.function.decide(event, &view).now_or_never().expect("only the view is awaited")
    }

    /// Handles the events that wake the function, in order, and applies its plans until none is due.
    pub fn settle(&self) {
        self.run(|_| Some((0, false)));
    }

    /// Like [`Self::settle`] at its worst: in any order, and some events twice. Stops after `most` deliveries.
    pub fn deliver_shuffled(&self, random: &mut fastrand::Rng, most: usize) {
        let mut left = 0..most;
        self.run(|due| left.next().map(|_| (random.usize(..due), random.u8(..4) == 0)));
    }

    fn run(&self, pick: impl FnMut(usize) -> Option<(usize, bool)>) {
        let result = self.deliver(100_000, pick).now_or_never().expect("nothing in the sandbox waits");
        result.unwrap_or_else(|error| panic!("{}: {error}", self.function.name()));
    }

    /// `pick` chooses among so many due events, and says whether that one will come again.
    async fn deliver(&self, most: usize, mut pick: impl FnMut(usize) -> Option<(usize, bool)>) -> Result<(), Error> {
        for _ in 0..most {
            let event = {
                let mut state = self.cluster.lock();
                let due: Vec<usize> = (0..state.pending.len()).filter(|at| state.pending[*at].0 <= state.now).collect();
                let Some((chosen, again)) = (!due.is_empty()).then(|| pick(due.len())).flatten() else { return Ok(()) };
                if again { state.pending[due[chosen]].1.clone() } else { state.pending.remove(due[chosen]).1 }
            };
            // As in the runtime, an event whose own object calls for nothing is done.
            let trusting = View::trusting(self.cluster.clone(), &event, event.sequence);
            if self.function.decide(&event, &trusting).await.is_ok_and(|plan| plan.is_empty()) {
                continue;
            }
            let plan = self.function.decide(&event, &self.view()).await?;
            plan.steps.iter().filter_map(Step::object).for_each(|object| self.cluster.lock().serve_kind_of(object));
            let Ok(progress) = execute(&plan, &self.function.rights, &self.view(), &mut &*self).await;
            let due = match progress {
                Progress::Done | Progress::FailuresReported => continue,
                Progress::DecideAgain => self.now(),
                Progress::RequeueAt(time) => time,
                Progress::Outage(_) | Progress::Failed(_) => self.now() + SignedDuration::from_secs(1),
            };
            self.cluster.lock().pending.push((due, event));
        }
        Err(Error::Failure("it does not converge: each of its writes leads to another".to_owned()))
    }

    fn remove(&self, object: &ObjectRef, inferred: bool) -> Event {
        let mut state = self.cluster.lock();
        let mut object = state.objects.remove(object).expect("the object exists").into_value();
        state.version += 1;
        if !inferred {
            object["metadata"]["resourceVersion"] = state.version.to_string().into();
        }
        drop(state);
        self.record(Change::Deleted, object.into(), inferred)
    }

    fn record(&self, mut change: Change, object: Object, inferred: bool) -> Event {
        let mut data = ChangeData::from(object.clone());
        if self.cluster.lock().metadata_only.contains(&object.group_kind()) {
            let mut fields = object.as_object().cloned().unwrap_or_default();
            let is_kept = |key: &str| ["apiVersion", "kind", "metadata"].contains(&key);
            data.omitted = fields.keys().filter(|key| !is_kept(key)).map(|key| format!("/{key}")).collect();
            fields.retain(|key, _| is_kept(key));
            data.object = Value::Object(fields).into();
            change = if change == Change::StatusUpdated { Change::Updated } else { change };
        }
        let mut state = self.cluster.lock();
        if let Some(publisher) = state.publisher {
            let before = state.published.insert(object.reference(), object.clone());
            publisher(&mut data, before.as_ref().filter(|_| matches!(change, Change::Updated | Change::StatusUpdated)));
        }
        drop(state);
        self.publish(Topic::object(CLUSTER, &object.reference()).subject(change), Data::Change(data), inferred)
    }

    fn publish(&self, subject: Subject, data: Data, inferred: bool) -> Event {
        let mut state = self.cluster.lock();
        let sequence = state.events.len() as u64 + 1;
        let mut envelope = Envelope::new(&subject, sequence.to_string(), state.now, data.clone());
        if let Data::Change(change) = &data {
            envelope = envelope.about_state(&change.object);
        }
        envelope.inferred = inferred.then(|| "true".to_owned());
        let event = Event { sequence, subject, envelope };
        let wakes = self.function.wake_filters(CLUSTER, &state.catalog());
        if wakes.iter().any(|filter| Subject::covers(filter, &event.subject.to_string())) {
            let now = state.now;
            state.pending.push((now, event.clone()));
        }
        state.events.push(event.clone());
        event
    }
}

#[async_trait]
impl Backend for &Sandbox {
    type Error = Infallible;

    async fn write(&mut self, step: &Step, _: Option<&SharedFields>) -> Result<StepResult, Infallible> {
        let current = self.cluster.lock().objects.get(&step.target.object).cloned();
        let effect_error = self.cluster.lock().effect_error.clone();
        let with_secret = |body: &Value| {
            let mut body = body.clone();
            step.secret.iter().for_each(|secret| json_patch::merge(&mut body, secret.expose()));
            body
        };
        match &step.action {
            Action::External { .. } if let Some(error) = effect_error => return Ok(StepResult::Error(error)),
            Action::External { .. } => {}
            _ if current.as_ref().map(Object::resource_version) != step.seen().map(Object::resource_version) => {
                return Ok(if step.may_exist { StepResult::Applied } else { StepResult::Conflict });
            }
            Action::Patch { patch, .. } => {
                let mut object = current.expect("the object exists").into_value();
                json_patch::merge(&mut object, &with_secret(patch));
                self.put(object);
            }
            Action::Create { object } => drop(self.put(with_secret(object))),
            Action::Delete { .. } | Action::Evict => drop(self.remove(&step.target.object, false)),
        }
        self.cluster.lock().writes.push(step.clone());
        Ok(StepResult::Applied)
    }

    async fn refuse(&mut self, refusal: &Refusal) -> Result<(), Infallible> {
        self.cluster.lock().refusals.push(refusal.clone());
        Ok(())
    }
}

fn reference(event: &Event) -> ObjectRef {
    event.object().expect("an event about an object").reference()
}
