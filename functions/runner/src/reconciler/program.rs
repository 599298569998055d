//! Runs one [`Reconciler`], as a program or in a test.

use std::{path::Path, process::ExitCode, sync::Arc};

use anyhow::{Context, bail};
use clap::{CommandFactory, FromArgMatches, Parser};
use serde_json::{Map, Value};
use wakeline_bus::log::Log;
use wakeline_service::Flags;
use wakeline_settings::FunctionTable;

use super::{AnyReconciler, Reconciler};
use crate::{Runner, Spec, offline::cases};

type Load = fn(Value) -> serde_json::Result<Arc<dyn AnyReconciler>>;

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    flags: Flags,
    /// Create or update the function's consumer, and exit
    #[arg(long)]
    init: bool,
}

fn load<R: Reconciler>(params: Value) -> serde_json::Result<Arc<dyn AnyReconciler>> {
    Ok(Arc::new(serde_json::from_value::<R>(params)?))
}

/// The `main` of its program.
pub fn run<R: Reconciler>() -> ExitCode {
    run_any(R::NAME, load::<R>)
}

/// Not generic, or each program would compile the whole runner again.
fn run_any(name: &'static str, load: Load) -> ExitCode {
    let program_name = format!("wakeline-{name}");
    let matches = Arguments::command().name(program_name.clone()).get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    wakeline_service::main(&arguments.flags, async |program| {
        let table = program.settings.functions()?.into_iter().find(|table| table.name == name);
        let table = table.with_context(|| format!("{name} is off: add [functions.{name}] to the settings file"))?;
        let mut own: Map<String, Value> = table.parse()?;
        let params = own.remove("params").unwrap_or_else(|| Map::new().into());
        let reconciler = load(params).with_context(|| format!("functions.{name}.params"))?;
        let settings = FunctionTable::new(name, own)?.parse()?;
        let scripts = vec![Spec::of_reconciler(table.clone(), reconciler)];
        let runner = Runner { table, settings, scripts, runs_resources: false };
        let Some(log) = Log::start(&program, &program_name).await? else { return Ok(()) };
        if arguments.init {
            return Ok(runner.register(&log, &program.settings.cluster).await.map(drop)?);
        }
        runner.run(&program, &log).await
    })
}

/// Runs the cases of a file such as `wakeline fn test` takes. It fails at the first that does not hold.
pub async fn test<R: Reconciler>(file: impl AsRef<Path>) -> anyhow::Result<()> {
    for case in cases::read(file.as_ref())? {
        let reconciler = load::<R>(case.params.clone().into()).context("`params`")?;
        let spec = Spec::of_reconciler(FunctionTable::new(R::NAME, Map::new())?, reconciler);
        if let Some(mismatch) = case.run_spec(spec).await?.0.pop() {
            let values = mismatch.values.map(|(expected, actual)| format!("\nexpected {expected}\nfound    {actual}"));
            bail!("{}: {}{}", case.name, mismatch.what, values.unwrap_or_default());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use wakeline_runtime::Result;
    use wakeline_schemas::Object;

    use super::*;

    #[derive(serde::Deserialize)]
    struct FixedQuota {
        pods: String,
    }

    impl Reconciler for FixedQuota {
        const NAME: &str = "quota";

        fn meta(&self) -> Value {
            json!({"watch": "namespaces", "writes": {"resourcequotas": ["apply"]}})
        }

        async fn reconcile(&self, _: &Object, ctx: &mut crate::reconciler::Context<'_, '_>) -> Result<()> {
            let spec = json!({"hard": {"pods": self.pods}});
            ctx.apply(
                json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "default"}, "spec": spec}),
                "Fixed.",
            );
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_scripts_cases_pass_until_one_needs_what_the_reconciler_lacks() {
        let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/javascript/quota.test.yaml");
        let error = test::<FixedQuota>(cases).await.unwrap_err().to_string();
        assert!(error.contains("in step 1 of `then`") && error.contains(r#""pods":"80""#), "{error}");
    }
}
