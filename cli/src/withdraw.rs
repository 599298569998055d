//! `wakeline withdraw`

mod applied;

use std::sync::Arc;

use anyhow::bail;
use serde_json::{Map, Value, json};
use wakeline_history::describe;
use wakeline_kubernetes::Cluster;
use wakeline_runtime::{ApiOnlyReader, Backend, ClusterReader, Loaded, StepResult, View, async_trait, execute};
use wakeline_schemas::{Plan, Refusal, SharedFields, Step};
use wakeline_settings::{FunctionTable, Settings};

use crate::{
    PROGRAM, functions,
    output::{self, Output, count},
};

/// Each round reads the cluster again, which is needed after a conflict.
const MOST_ROUNDS: usize = 10;

/// Show the labels, taints, tolerations or objects that a function has made; --apply takes them back
///
/// It asks the cluster itself, and needs no NATS.
#[derive(clap::Args)]
#[command(next_help_heading = None)]
pub struct Arguments {
    /// `node-labeller`, `toleration-patcher`, or a script as `wakeline fn list` names it
    function: String,
    /// Make the changes. Without it they are only shown
    #[arg(long)]
    apply: bool,
}

/// The function with nothing to ask for, which plans the removal of all that it has recorded.
fn without_rules(settings: &Settings, name: &str) -> anyhow::Result<Loaded> {
    let table = settings.functions()?.into_iter().find(|table| table.name == name);
    let mut own: Map<String, Value> = table.map(|table| table.parse()).transpose()?.unwrap_or_default();
    own.remove("rules");
    if name == "node-labeller" {
        own.insert("interruptible".to_owned(), false.into());
    }
    Ok(functions::load_table(FunctionTable::new(name, own)?).expect("both are built in")?)
}

/// A plan for each object that has the function's record.
async fn plans(function: &Loaded, reader: &ApiOnlyReader, view: &View) -> anyhow::Result<Vec<Plan>> {
    reader.forget().await;
    let record = format!("wakeline.io/{}", function.name());
    let mut plans = Vec::new();
    for filter in function.sweep_filters(reader.cluster(), &*reader.catalog(None).await?) {
        let events = reader.latest_of_each(&filter).await?.into_iter();
        for event in events.filter(|event| event.object().is_some_and(|object| object.annotation(&record).is_some())) {
            plans.push(function.decide(&event, view).await?);
        }
    }
    Ok(plans)
}

/// The executor's back end for this command. It prints each write, and stops at the first error.
struct Withdrawal<'a> {
    reader: &'a ApiOnlyReader,
    apply: bool,
    output: Output,
    changed: u64,
}

#[async_trait]
impl Backend for Withdrawal<'_> {
    type Error = anyhow::Error;

    fn is_dry_run(&self) -> bool {
        !self.apply
    }

    async fn write(&mut self, step: &Step, shared: Option<&SharedFields>) -> anyhow::Result<StepResult> {
        if let Some(budget) = step.budget.as_ref().filter(|budget| self.apply && self.changed >= budget.count as u64) {
            tokio::time::sleep(budget.per.unsigned_abs().div_f64(budget.count as f64)).await;
        }
        let result = if self.apply { self.reader.write(step, shared).await? } else { StepResult::Applied };
        if matches!(result, StepResult::Applied) {
            let restarts = if step.budget.is_some() { " Its Pods restart." } else { "" };
            let value =
                json!({"target": step.target, "action": step.action, "reason": step.reason, "applied": self.apply});
            self.output
                .print(value, format!("{}: {}{restarts}", describe::object(&step.target.object), step.reason))?;
            self.changed += 1;
        }
        Ok(result)
    }

    async fn refuse(&mut self, refusal: &Refusal) -> anyhow::Result<()> {
        output::note(format!("{}: {}", refusal.target, refusal.reason));
        Ok(())
    }
}

pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let Arguments { function: name, apply } = arguments;
    let function = match name.as_str() {
        "node-labeller" | "toleration-patcher" => Some(without_rules(settings, name)?),
        _ if functions::BUILT_IN.iter().any(|known| known.name == name) => bail!("{name} has nothing to withdraw"),
        _ => None,
    };
    let rights = function.as_ref().map(|function| function.rights.clone()).unwrap_or_default();
    let apply = *apply && !settings.dry_run;
    let cluster = Cluster::connect(&settings.kubernetes, PROGRAM).await?;
    let reader = Arc::new(ApiOnlyReader::new(cluster.clone(), PROGRAM));
    let view = View::new(reader.clone(), 0);
    let mut withdrawal = Withdrawal { reader: &reader, apply, output, changed: 0 };
    // What a running script applies comes back at once, and each further deletion counts toward its fight limit.
    for _ in 0..if function.is_some() { MOST_ROUNDS } else { 3 } {
        let plans = match &function {
            Some(function) => plans(function, &reader, &view).await?,
            None => vec![applied::plan(settings, name, apply, &view).await?],
        };
        for plan in &plans {
            execute(plan, &rights, &view, &mut withdrawal).await?;
        }
        if !apply || plans.iter().all(|plan| plan.steps.is_empty()) {
            let changes = format!("{} at {}", count(withdrawal.changed, "object"), cluster.url());
            let plan = format!("--apply would change {changes}. If {name} still runs, it puts all back.");
            output::note(if apply { format!("Changed {changes}.") } else { plan });
            return Ok(());
        }
    }
    bail!("what it made keeps coming back: stop {name}, and run this again")
}
