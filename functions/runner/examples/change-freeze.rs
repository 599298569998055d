use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use wakeline_runner::reconciler::{self, Context, Reconciler};
use wakeline_runtime::Result;
use wakeline_schemas::Object;

/// Labels a namespace as frozen until the time in its annotation.
#[derive(Deserialize)]
struct ChangeFreeze {}

impl Reconciler for ChangeFreeze {
    const NAME: &str = "change-freeze";

    fn meta(&self) -> Value {
        json!({"watch": "namespaces", "writes": {"namespaces": ["patch"]}})
    }

    async fn reconcile(&self, namespace: &Object, ctx: &mut Context<'_, '_>) -> Result<()> {
        let end = namespace.annotation("example.com/frozen-until").and_then(|time| time.parse::<Timestamp>().ok());
        let end = end.filter(|end| *end > ctx.now());
        let labels = json!({"example.com/frozen": end.map(|_| "true")});
        ctx.patch(namespace, json!({"metadata": {"labels": labels}}), "The label follows the freeze.");
        if let Some(end) = end {
            ctx.requeue_at(end);
        }
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    reconciler::run::<ChangeFreeze>()
}
