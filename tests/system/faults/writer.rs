//! Keeps changing ConfigMaps, apps, Nodes with their CSINodes, and a script's objects, and remembers each change.
//!
//! It stays within the functions' default budgets and fight limit, so that none has an excuse to leave work undone.

use std::{
    collections::HashMap,
    sync::Arc,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use wakeline_lab::{Api, Rig, apps};
use wakeline_schemas::Object;

pub const SPOT: &str = "karpenter.sh/capacity-type";
pub const LABEL: &str = "cluster.x-k8s.io/interruptible";

#[derive(Clone, Debug)]
pub struct Change {
    /// After the change, or before a deletion.
    pub object: Object,
    pub is_deletion: bool,
    pub began: Timestamp,
}

pub struct Writer {
    /// Held for each write. False ends the work.
    turn: Arc<Mutex<bool>>,
    thread: JoinHandle<Vec<Change>>,
}

struct Work {
    api: Api,
    namespace: String,
    living: HashMap<String, Object>,
    changes: Vec<Change>,
    began: Instant,
    /// Apps that have a Service for the cleaner to delete.
    with_service: u64,
    /// Apps that lack the patcher's toleration.
    unpatched: u64,
    /// How often each Node has lost its label.
    unlabelled: HashMap<String, u32>,
}

impl Writer {
    /// On a thread of its own, so that it goes on while the test waits for a server.
    pub fn start(rig: &Rig, seed: u64) -> Self {
        let turn = Arc::new(Mutex::new(true));
        let kubeconfig = rig.plane.kubeconfig();
        let namespace = rig.namespace.clone();
        let shared = turn.clone();
        let write = async move || {
            let api = Api::connect(&kubeconfig).await;
            let mut random = fastrand::Rng::with_seed(!seed);
            let mut work = Work {
                api,
                namespace,
                living: HashMap::new(),
                changes: Vec::new(),
                began: Instant::now(),
                with_service: 0,
                unpatched: 0,
                unlabelled: HashMap::new(),
            };
            for step in 0.. {
                tokio::time::sleep(Duration::from_millis(60)).await;
                let turn = shared.lock().await;
                if !*turn {
                    break;
                }
                work.step(step, &mut random).await;
                // Closely at first, so that even a short run has objects for the script.
                if step < 40 || step % 12 == 0 {
                    let began = Timestamp::now();
                    let deleted = super::scripted::step(&work.api, &work.namespace, step, &mut random).await;
                    work.changes.extend(deleted.map(|object| Change { object, is_deletion: true, began }));
                }
            }
            work.changes
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { turn, thread: std::thread::spawn(move || runtime.block_on(write())) }
    }

    /// No write is under way meanwhile, so none has an unknown result.
    pub fn paused(&self, action: impl FnOnce()) {
        let _turn = futures::executor::block_on(tokio::task::unconstrained(self.turn.lock()));
        action();
    }

    pub fn finish(self) -> Vec<Change> {
        *futures::executor::block_on(tokio::task::unconstrained(self.turn.lock())) = false;
        self.thread.join().unwrap()
    }
}

impl Work {
    async fn step(&mut self, step: u32, random: &mut fastrand::Rng) {
        let number = random.u8(..12);
        let ends = random.u8(..5) == 0;
        let (kind, name) = match random.u8(..10) {
            0..6 => ("ConfigMap", format!("map-{number}")),
            6..9 => ("Node", format!("node-{number}")),
            _ => ("Deployment", format!("app-{number}")),
        };
        let began = Timestamp::now();
        let is_worn = self.unlabelled.get(&name).is_some_and(|times| *times >= 5);
        let (object, is_deletion) = match self.living.remove(&name) {
            Some(object) if ends || is_worn || kind == "Deployment" => {
                self.unlabelled.remove(&name);
                self.api.delete_with(&object, json!({"propagationPolicy": "Background"})).await;
                if let Some(drivers) = self.living.remove(&format!("{name}'s drivers")) {
                    self.api.delete(&drivers).await;
                }
                (object, true)
            }
            Some(object) => {
                if kind == "Node" {
                    *self.unlabelled.entry(name.clone()).or_default() += 1;
                }
                let patch = json!({"metadata": {"labels": {LABEL: null}, "annotations": {"step": step.to_string()}}});
                (self.api.patch(&object, patch).await, false)
            }
            None if kind == "Deployment" => {
                let name = format!("app-{step}");
                let seconds = self.began.elapsed().as_secs();
                if self.with_service < 6 + seconds / 16 {
                    self.with_service += 1;
                    let spec = json!({"selector": {"app": name}, "clusterIP": "None"});
                    let object = self.create("v1", "Service", &name, json!({"spec": spec})).await;
                    self.changes.push(Change { object, is_deletion: false, began });
                }
                let mut template = apps::template(&name, "Always");
                if self.unpatched < 3 + seconds / 75 {
                    self.unpatched += 1;
                } else {
                    template["spec"]["tolerations"] = json!([{"key": "patched", "operator": "Exists"}]);
                }
                let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
                (self.create("apps/v1", kind, &name, json!({"spec": spec})).await, false)
            }
            None => {
                let slot = &name;
                let name = if kind == "Node" { format!("node-{step}") } else { name.clone() };
                if kind == "Node" {
                    let spec = json!({"spec": {"drivers": [{"name": "toy.csi", "nodeID": name}]}});
                    let drivers = self.create("storage.k8s.io/v1", "CSINode", &name, spec).await;
                    self.living.insert(format!("{slot}'s drivers"), drivers);
                }
                let labels = json!({SPOT: if number.is_multiple_of(3) { "on-demand" } else { "spot" }});
                (self.create("v1", kind, &name, json!({"metadata": {"labels": labels}})).await, false)
            }
        };
        self.living.extend((!is_deletion).then(|| (name, object.clone())));
        self.changes.push(Change { object, is_deletion, began });
    }

    async fn create(&self, api_version: &str, kind: &str, name: &str, mut rest: Value) -> Object {
        rest["apiVersion"] = api_version.into();
        rest["kind"] = kind.into();
        rest["metadata"]["name"] = name.into();
        rest["metadata"]["namespace"] = (!kind.ends_with("Node")).then_some(self.namespace.as_str()).into();
        self.api.create(rest).await
    }
}
