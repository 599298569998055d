//! Plans the writes for one PluginRegistration: its phase, its status, and a Kubernetes Event for each new phase.

use wakeline_sdk::{
    prelude::*,
    schemas::{
        SocketState,
        crds::{Condition, Phase, PluginRegistrationSpec as Spec, PluginRegistrationStatus as Status},
        token,
    },
};

use crate::{
    PluginRegistrar,
    observations::{CSI, DEVICE, DRA, Observation},
    registration::{self, PROGRAM},
};

/// Since when Kubernetes has listed the plugin, or has not, as far as the status has recorded it.
fn listing_since(seen: &Observation, old: &Status, now: Timestamp) -> Option<Timestamp> {
    let condition = old.conditions.iter().find(|condition| condition.r#type == "Listed")?;
    Some(if (condition.status == "True") == seen.listed { condition.last_transition_time } else { now })
}

fn phase(seen: &Observation, old: &Status, now: Timestamp) -> Phase {
    let answers = seen.socket.as_ref().is_some_and(|socket| socket.state == SocketState::Answering);
    let before = old.phase.filter(|_| listing_since(seen, old, now) <= old.since);
    match (seen.listed, answers) {
        (true, true) => Phase::Registered,
        // With no agent nothing becomes stale, and a stale plugin stays so until it is listed again.
        (true, false) if seen.observed || before == Some(Phase::Stale) => Phase::Stale,
        (true, false) => Phase::Registered,
        (false, true) if seen.observed || before == Some(Phase::Pending) => Phase::Pending,
        (false, _) => Phase::Gone,
    }
}

pub struct Planner<'a> {
    pub settings: &'a PluginRegistrar,
    pub view: &'a View,
    pub plan: Plan,
}

impl Planner<'_> {
    pub async fn delete(&mut self, registration: &Object, reason: &str) -> Result<()> {
        match self.view.live_get(&registration.reference()).await? {
            Some(live) if live.resource_version() == registration.resource_version() => {
                self.plan.push(Step::delete(&live, Propagation::Background, reason));
            }
            // The log is behind, and a change of the status alone would not wake this function.
            Some(_) => self.plan.requeue_at(self.view.now() + SignedDuration::from_secs(2)),
            None => {}
        }
        Ok(())
    }

    /// Returns whether the plugin is registered.
    pub async fn reconcile(&mut self, node: &Object, spec: &Spec, seen: &Observation) -> Result<bool> {
        let registration = self.view.get(&registration::kind().named(None, &registration::name(spec))).await?;
        let old = registration.as_ref().and_then(|registration| Status::deserialize(&registration["status"]).ok());
        let old = old.unwrap_or_default();
        let now = self.view.now();
        let phase = phase(seen, &old, now);
        // The kubelet takes a moment to follow a socket, and about ten seconds to report devices.
        let wait = self.settings.settle.0 * if spec.r#type == DEVICE { 3 } else { 1 };
        let settled = seen.changed.max(listing_since(seen, &old, now)).map(|time| time + wait);
        let unsettled = settled.filter(|time| *time > now && phase != Phase::Registered && old.phase != Some(phase));
        match (registration, unsettled) {
            (None, _) if phase == Phase::Gone => {}
            (registration, Some(settled)) => {
                // The conditions follow at once, and so remember when the wait began.
                let own = registration.filter(|registration| registration::spec(registration).is_some());
                if let Some((registration, phase)) = own.zip(old.phase) {
                    self.set_status(&registration, &old, status(spec, seen, phase, &old, now)).await?;
                }
                self.plan.requeue_at(settled);
            }
            (None, None) => {
                let reason = format!("{} {} is new on {}.", spec.r#type, spec.plugin, spec.node);
                self.plan.push(Step::create(registration::manifest(node, spec), reason));
                self.plan.decide_again = true;
            }
            (Some(registration), None) if registration::spec(&registration).is_none() => {
                self.plan.refuse(&registration, "Another writer made this record, so it is left as it is.")
            }
            (Some(registration), None) if registration.owners().all(|owner| owner.uid != node.uid()) => {
                self.delete(&registration, "It belongs to an earlier Node of this name.").await?;
            }
            (Some(registration), None) => {
                self.set_status(&registration, &old, status(spec, seen, phase, &old, now)).await?
            }
        }
        Ok(phase == Phase::Registered)
    }

    async fn set_status(&mut self, registration: &Object, old: &Status, new: Status) -> Result<()> {
        let keep_gone = self.settings.keep_gone;
        if let (Some(Phase::Gone), Some(since)) = (new.phase, new.since) {
            if self.view.now() >= since + keep_gone.0 {
                return self.delete(registration, &format!("It has been gone for {keep_gone}.")).await;
            }
            self.plan.requeue_at(since + keep_gone.0);
        }
        if new.phase != old.phase {
            // First, and under a name that the transition fixes, so that a crash neither loses nor repeats it.
            self.plan.push(Step::create_once(kubernetes_event(registration, &new), new.message.clone()));
        }
        if new != *old {
            self.plan.push(Step::patch_status(registration, json!(new), new.message));
        }
        Ok(())
    }
}

fn status(spec: &Spec, seen: &Observation, phase: Phase, old: &Status, now: Timestamp) -> Status {
    let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
    let place = match spec.r#type.as_str() {
        CSI => "the CSINode",
        DEVICE => "the Node's allocatable resources",
        DRA => "a ResourceSlice",
        _ => "Kubernetes, which has no such type of plugin",
    };
    let condition = |kind: &str, status: &str, reason: &str, message: &str| {
        Condition::new(kind, status, [reason, message], &old.conditions, now)
    };
    let listed = match seen.listed {
        true => condition("Listed", "True", "Listed", &format!("It is in {place}.")),
        false => condition("Listed", "False", "NotListed", &format!("It is not in {place}.")),
    };
    let responsive = match seen.socket.as_ref().map(|socket| (socket.state, socket.problem.as_deref())) {
        _ if !seen.observed => condition("Responsive", "Unknown", "NotObserved", "No agent sees its socket."),
        Some((SocketState::Answering, _)) => condition("Responsive", "True", "Answering", "Its socket answers."),
        Some((SocketState::Unresponsive, problem)) => {
            let message = format!("Its socket is dead: {}.", problem.unwrap_or("no answer"));
            condition("Responsive", "False", "Unresponsive", &message)
        }
        Some((SocketState::Gone, _)) | None => condition("Responsive", "False", "NoSocket", "Its socket is gone."),
    };
    let advice =
        if phase == Phase::Pending { " The kubelet's log says why it has not accepted the plugin." } else { "" };
    let message =
        format!("{} on {} is {phase}. {} {}{advice}", spec.plugin, spec.node, listed.message, responsive.message);
    let mut status = Status { phase: Some(phase), message, conditions: vec![listed, responsive], ..old.clone() };
    if old.phase != Some(phase) {
        status.since = Some(now);
        status.transitions += 1;
        status.last_registered = (phase == Phase::Registered).then_some(now).or(old.last_registered);
    }
    if let Some(socket) = seen.socket.clone() {
        status.versions = socket.versions;
        status.endpoint = socket.endpoint;
        status.socket = socket.socket;
        status.restarts = socket.restarts.into();
    }
    status
}

fn kubernetes_event(registration: &Object, status: &Status) -> Value {
    let digest = token::digest(json!([registration.uid(), status.transitions, status.phase]).to_string());
    let name = format!("{}.{}", registration.name(), &digest[..12]);
    let is_warning = matches!(status.phase, Some(Phase::Pending | Phase::Stale));
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        // Where Kubernetes keeps the Events of objects that have no namespace.
        "metadata": {"name": name, "namespace": "default"},
        "involvedObject": {"apiVersion": registration.api_version(), "kind": registration.kind(), "name": registration.name(),
            "uid": registration.uid()},
        "type": if is_warning { "Warning" } else { "Normal" },
        "reason": status.phase,
        "message": status.message,
        "source": {"component": PROGRAM},
        "firstTimestamp": status.since,
        "lastTimestamp": status.since,
        "count": 1,
    })
}
