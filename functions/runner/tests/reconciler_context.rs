//! A function in Rust that uses each read and write of its context.

use serde_json::{Value, json};
use wakeline_runner::reconciler::{Context, Reconciler, test};
use wakeline_runtime::Result;
use wakeline_schemas::Object;

#[derive(serde::Deserialize)]
struct Everything {}

impl Reconciler for Everything {
    const NAME: &str = "everything";

    fn meta(&self) -> Value {
        json!({"watch": "nodes", "writes": {"nodes": "patch", "pods": "evict", "configmaps": ["apply", "delete"]}})
    }

    async fn reconcile(&self, node: &Object, ctx: &mut Context<'_, '_>) -> Result<()> {
        for pod in ctx.pods_on(node.name()).await? {
            ctx.evict(&pod, "It is on the Node.");
        }
        for old in ctx.list("configmaps", Some("*"), "old").await? {
            ctx.delete(&old, "It is old.");
        }
        let data = ctx.copy_of("configmaps", "source", Some("platform"));
        let metadata = json!({"name": "copy", "namespace": "shop"});
        ctx.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}), "A copy.");

        let of_source = ctx.digest("configmaps", "source", Some("platform")).await?;
        let of_missing = ctx.digest("configmaps", "source", Some("shop")).await?;
        let annotations = json!({"scheduled": ctx.last_scheduled("0 7 * * *").await?,
            "digests": format!("{} {}", of_source.is_some(), of_missing.is_some())});
        ctx.patch(node, json!({"metadata": {"annotations": annotations}}), "What it read.");

        let size = |node: &Object| node["metadata"]["labels"]["size"].clone();
        if let Some(previous) = ctx.previous().await?.filter(|previous| size(previous) != size(node)) {
            let event = ctx.event().await?.unwrap();
            ctx.emit("resized", json!({"from": size(&previous), "by": event["type"]}));
        }
        Ok(())
    }
}

#[tokio::test]
async fn each_read_and_write_of_the_context_works() {
    test::<Everything>(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/reconciler_context.test.yaml")).await.unwrap();
}
