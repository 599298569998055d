//! Adds tolerations to workloads by rule.
//!
//! Each event leads up to the top owner of its object's family. That one is patched where it can be, since a change
//! further down would be reverted; otherwise the Pods are.

mod family;
mod rules;
mod toleration;
mod writes;

use std::collections::BTreeMap;

use wakeline_sdk::{prelude::*, settings::FieldPath, workloads};

use self::{
    family::{Line, Top},
    rules::{Reach, Rule},
};

/// Adds tolerations to workloads by rule.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TolerationPatcher {
    rules: Vec<Rule>,
    /// For each custom resource, the path of its list of tolerations. Mattermost's is built in.
    paths: BTreeMap<ResourceName, FieldPath>,
    /// How many workloads all replicas together may restart in what time.
    rollout_budget: Rate,
}

impl Default for TolerationPatcher {
    fn default() -> Self {
        Self { rules: Vec::new(), paths: BTreeMap::new(), rollout_budget: Rate::new(10, 300) }
    }
}

fn namespace_kind() -> GroupKind {
    GroupKind::new("", "Namespace")
}

impl Function for TolerationPatcher {
    const NAME: &str = "toleration-patcher";

    fn validate(&self) -> Result<(), String> {
        let in_list = |step: &String| step == "*" || step.parse::<usize>().is_ok();
        if let Some((name, path)) = self.paths.iter().find(|(_, path)| path.0.iter().any(in_list)) {
            return Err(format!("the path {path} of `{name}` leads through a list: give one of plain keys"));
        }
        rules::validate(&self.rules)
    }

    fn rights(&self) -> Vec<Right> {
        let sources = self.owner_sources().into_iter().chain([workloads::pod_kind().into()]);
        sources.map(|source| Right::to(&["get", "patch"], source)).collect()
    }

    fn triggers(&self) -> Vec<Trigger> {
        let namespaces = rules::namespaces(&self.rules);
        let mut triggers = Vec::new();
        for source in self.owner_sources().into_iter().chain([workloads::pod_kind().into()]) {
            // A sweep looks everywhere, for what a rule added before it was changed.
            let swept = Trigger::reads(source.clone()).swept(true);
            let woken = (!self.rules.is_empty()).then(|| Trigger::on(source.clone()).within(&namespaces));
            let optional = source == family::mattermost_kind().into();
            triggers.extend(
                [swept].into_iter().chain(woken).map(|trigger| if optional { trigger.optional() } else { trigger }),
            );
        }
        triggers
            .extend(self.rules.iter().any(Rule::reads_namespace).then(|| Trigger::on(namespace_kind()).swept(false)));
        triggers
    }

    async fn decide(&self, event: &Event, view: &View) -> Result<Plan> {
        let mut plan = Plan::new();
        let Some(object) = view.current(event).await? else { return Ok(plan) };
        let (namespace, objects) = match object.group_kind() == namespace_kind() {
            true => (object.name(), self.heads_in(object.name(), view).await?),
            false => (object.namespace().unwrap_or_default(), vec![object.clone()]),
        };
        let Some(rules) = rules::for_namespace(&self.rules, namespace, view).await? else { return Ok(plan) };
        for object in objects {
            if let Some(line) = self.line_of(object, view).await? {
                self.plan_family(&line, &rules, view, &mut plan).await?;
            }
        }
        Ok(plan)
    }
}

impl TolerationPatcher {
    /// Plans the top of `line`, and the Pods at or below its foot.
    async fn plan_family(&self, line: &Line, rules: &[&Rule], view: &View, plan: &mut Plan) -> Result<()> {
        let mut at_top: Vec<&Rule> = Vec::new();
        if let Top::Patchable(top, path) = &line.top {
            let ways = self.ways_to(top, path, view).await?;
            at_top.extend(
                rules.iter().filter(|rule| rule.target == Reach::Workload && ways.iter().any(|way| rule.matches(way))),
            );
            // A Pod's event says nothing new of its owners.
            if line.foot().group_kind() != workloads::pod_kind() {
                writes::plan_owner(
                    top,
                    path,
                    &at_top,
                    Budget { setting: "rollout_budget", rate: self.rollout_budget },
                    plan,
                );
            }
        }
        if rules.is_empty() {
            return Ok(());
        }
        let is_at_top = |rule: &Rule| at_top.iter().any(|applied| applied.name == rule.name);
        for line in self.lines_below(line, view).await? {
            let matching = rules.iter().copied().filter(|rule| is_at_top(rule) || rule.matches(&line.objects));
            let for_pods: Vec<&Rule> = matching.filter(|rule| !is_at_top(rule) || line.is_stuck()).collect();
            match line.daemon_set() {
                Some(set) => for_pods.iter().for_each(|rule| plan.refuse(set, rule.cannot_serve_daemon_set())),
                None if line.foot().group_kind() == workloads::pod_kind() => {
                    writes::plan_pod(line.foot(), &for_pods, plan)
                }
                _ => {}
            }
        }
        Ok(())
    }
}
