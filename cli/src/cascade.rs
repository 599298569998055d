//! `wakeline cascade`

use std::{
    collections::BTreeSet,
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use serde_json::json;
use wakeline_bus::{
    cluster::Cluster,
    settings::{DnsLabel, Period, Settings},
};
use wakeline_cascade_cleaner::{CascadeCleaner, Fate, tree::Branch};
use wakeline_schemas::{Object, Propagation};
use wakeline_sdk::{DirectWorld, Function, Step, View, World, workloads};

use crate::{
    PROGRAM,
    arguments::ObjectArgument,
    describe,
    output::{self, Output, count},
};

/// Each is a fresh look at the cluster, needed when an object has changed under the last.
const MOST_ROUNDS: usize = 10;

#[derive(clap::Args)]
#[command(next_help_heading = None)]
pub struct Arguments {
    /// The object, such as `deploy/web`
    #[arg(value_name = "KIND/NAME", value_parser = ObjectArgument::parse_one)]
    object: ObjectArgument,
    /// By default that of the kubeconfig's context
    #[arg(long, short)]
    namespace: Option<DnsLabel>,
    /// Ask, then delete the tree and wait until it is gone
    #[arg(long)]
    delete: bool,
    /// Do not ask
    #[arg(long, short, requires = "delete")]
    yes: bool,
    /// How long to wait for each object to go
    #[arg(long, value_name = "TIME", default_value = "5m", requires = "delete")]
    timeout: Period,
}

struct Cascade {
    cleaner: CascadeCleaner,
    world: Arc<DirectWorld>,
    view: View,
    output: Output,
    timeout: Duration,
}

pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let table = settings.functions()?.into_iter().find(|table| table.name == CascadeCleaner::NAME);
    let cleaner = table.as_ref().map(|table| table.parse()).transpose()?.unwrap_or_default();
    let cluster = Cluster::connect(&settings.kubernetes, PROGRAM).await?;
    let world = Arc::new(DirectWorld::new(cluster.clone(), PROGRAM));
    let cascade = Cascade { cleaner, view: View::new(world.clone(), 0), world, output, timeout: arguments.timeout.0 };
    let root =
        cascade.find(&arguments.object, arguments.namespace.as_deref().unwrap_or(cluster.default_namespace())).await?;
    let tree = cascade.cleaner.tree(&root, &cascade.view).await?;
    draw(&root, &tree, output)?;

    let going: BTreeSet<&str> =
        tree.iter().filter(|branch| is_ours(branch)).map(|branch| branch.verdict.object.uid()).collect();
    if !arguments.delete {
        let automatic =
            table.is_some() && (cascade.cleaner.infers_for(&root) || !workloads::is_workload(&root.group_kind()));
        if output == Output::Text && !going.is_empty() && !automatic {
            output::line("")?;
            output::line("With these settings the cleaner would not take all of this by itself; --delete does.")?;
        }
        return Ok(());
    }
    if let Some(why) = cascade.cleaner.protects(&root) {
        bail!("{} is not deleted: {why}", root.reference());
    }
    if table.map_or(settings.dry_run, |table| table.runtime.dry_run) {
        tracing::info!("this is a dry run, so nothing is deleted");
        return Ok(());
    }
    let question = format!(
        "Delete {} and {} at {}?",
        describe::object(&root.reference()),
        count(going.len(), "dependent"),
        cluster.url()
    );
    if !arguments.yes && !confirm(question).await? {
        bail!("nothing was deleted; answer `y`, or pass --yes");
    }
    cascade.delete_tree(&root, &going).await?;
    for branch in tree.iter().filter(|branch| is_ours(branch)) {
        let object = &branch.verdict.object;
        if cascade.view.live_get(&object.reference()).await?.is_some_and(|live| live.uid() == object.uid()) {
            cascade.report(object, "stays after all, since a second look no longer found it to go")?;
        }
    }
    Ok(())
}

fn is_ours(branch: &Branch) -> bool {
    !branch.collected && matches!(branch.verdict.fate, Fate::Goes(_))
}

async fn confirm(question: String) -> io::Result<bool> {
    write!(io::stderr(), "\n{} [y/N] ", wakeline_schemas::text::printable(&question))?;
    // On another thread, so that Ctrl-C is still heard.
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose()).await??;
    Ok(answer.is_some_and(|answer| matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")))
}

impl Cascade {
    async fn find(&self, object: &ObjectArgument, namespace: &str) -> anyhow::Result<Object> {
        let catalog = self.world.catalog(None).await?;
        let [resource] = catalog.resolve(&object.resource)?[..] else {
            bail!("`{}` is several kinds: name one", object.resource)
        };
        let reference = resource
            .group_kind()
            .named(resource.namespaced.then_some(namespace), object.name.as_deref().unwrap_or_default());
        self.view
            .live_get(&reference)
            .await?
            .with_context(|| format!("there is no {reference}: check its name, and -n"))
    }

    /// Deletes only what was both shown and still found to go once the root has gone, each before what it hangs on.
    async fn delete_tree(&self, root: &Object, approved: &BTreeSet<&str>) -> anyhow::Result<()> {
        self.delete_root(root).await?;
        'rounds: for _ in 0..MOST_ROUNDS {
            if self.view.live_get(&root.reference()).await?.is_some() {
                bail!("{} has been created again, so its dependents stay", root.reference());
            }
            self.world.forget().await;
            let tree = self.cleaner.tree(root, &self.view).await?;
            for branch in
                tree.iter().rev().filter(|branch| is_ours(branch) && approved.contains(branch.verdict.object.uid()))
            {
                if !self.delete(&branch.verdict.object).await? {
                    continue 'rounds;
                }
            }
            return Ok(());
        }
        bail!("the remaining objects keep changing; delete them by hand")
    }

    async fn delete_root(&self, root: &Object) -> anyhow::Result<()> {
        for _ in 0..MOST_ROUNDS {
            let live = self.view.live_get(&root.reference()).await?;
            let unedited = |live: &Object| {
                (live.uid(), &live["spec"]) == (root.uid(), &root["spec"]) && self.cleaner.protects(live).is_none()
            };
            let Some(live) = live.filter(unedited) else { break };
            if self.delete(&live).await? {
                return Ok(());
            }
        }
        bail!("{} has changed since it was shown, so nothing was deleted; run the command again", root.reference())
    }

    /// False if it had changed.
    async fn delete(&self, object: &Object) -> anyhow::Result<bool> {
        if !self.world.apply(&Step::delete(object, Propagation::Foreground, "")).await? {
            return Ok(false);
        }
        self.report(object, "deleting")?;
        let deadline = tokio::time::Instant::now() + self.timeout;
        while let Some(live) = self.view.live_get(&object.reference()).await?.filter(|live| live.uid() == object.uid())
        {
            if tokio::time::Instant::now() > deadline {
                bail!(
                    "{} is still held by its finalizers, {}; the rest was not deleted",
                    object.reference(),
                    live["metadata"]["finalizers"]
                );
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        self.report(object, "deleted")?;
        Ok(true)
    }

    fn report(&self, object: &Object, state: &str) -> io::Result<()> {
        let reference = object.reference();
        self.output
            .print(json!({"object": reference, "state": state}), format!("{}: {state}", describe::object(&reference)))
    }
}

fn draw(root: &Object, tree: &[Branch], output: Output) -> io::Result<()> {
    output.print(json!({"object": root.reference(), "depth": 0, "goes": true}), describe::object(&root.reference()))?;
    // For each level above, whether a later sibling follows.
    let mut open: Vec<bool> = Vec::new();
    for (index, Branch { depth, verdict, .. }) in tree.iter().enumerate() {
        let has_sibling =
            tree[index + 1..].iter().take_while(|later| later.depth >= *depth).any(|later| later.depth == *depth);
        open.truncate(depth - 1);
        let indent: String = open.iter().map(|open| if *open { "│  " } else { "   " }).collect();
        open.push(has_sibling);
        let (goes, why) = match &verdict.fate {
            Fate::Goes(why) => (true, why.as_str()),
            Fate::Stays(why) => (false, why.as_str()),
            Fate::Undecided(_) => (false, "it is not known yet"),
        };
        let mut shown = verdict.object.reference();
        shown.namespace.take_if(|namespace| root.namespace() == Some(namespace));
        let (twig, word) = (if has_sibling { "├─" } else { "└─" }, if goes { "goes" } else { "STAYS" });
        let value = json!({"object": verdict.object.reference(), "depth": depth, "goes": goes, "reason": why});
        output.print(value, format!("{indent}{twig} {}  {word}: {why}", describe::object(&shown)))?;
    }
    Ok(())
}
