use serde::Deserialize;
use serde_json::{Value, json};
use wakeline_runner::reconciler::{self, Context, Reconciler};
use wakeline_runtime::Result;
use wakeline_schemas::Object;

/// Gives each team's namespace a quota. The ConfigMap platform/quota-sizes can give a team another size.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TeamQuota {
    pods: String,
}

impl Reconciler for TeamQuota {
    const NAME: &str = "team-quota";

    fn meta(&self) -> Value {
        json!({"watch": "namespaces", "reads": ["configmaps"], "writes": {"resourcequotas": ["apply"]}})
    }

    async fn reconcile(&self, namespace: &Object, ctx: &mut Context<'_, '_>) -> Result<()> {
        let Some(team) = namespace.label("team") else { return Ok(()) };
        let sizes = ctx.get("configmaps", "quota-sizes", Some("platform")).await?;
        let pods = sizes.as_ref().and_then(|sizes| sizes["data"][team].as_str()).unwrap_or(&self.pods);
        let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "default"},
            "spec": {"hard": {"pods": pods}}});
        ctx.apply(quota, format!("Team {team} gets {pods} Pods."));
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    reconciler::run::<TeamQuota>()
}
