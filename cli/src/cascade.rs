//! `wakeline cascade`

mod removal;

use std::{
    collections::BTreeMap,
    io::{self, Write},
    sync::Arc,
};

use anyhow::{Context, bail};
use serde_json::json;
use wakeline_cascade_cleaner::{
    CascadeCleaner, Verdict,
    preview::{Branch, Link, Tree},
};
use wakeline_history::describe;
use wakeline_kubernetes::Cluster;
use wakeline_runtime::{ApiOnlyReader, Function, View, workloads};
use wakeline_schemas::Object;
use wakeline_settings::{DnsLabel, Period, Settings};

use self::removal::{Removal, reason_to_delete};
use crate::{
    PROGRAM,
    arguments::{ObjectArgument, ObjectList},
    output::{self, Output, count},
    recorder::Recorder,
};

/// Show all that deleting an object would take, and what would stay; --delete takes it
///
/// It asks the cluster itself, by the rules of [functions.cascade-cleaner], and needs no NATS.
#[derive(clap::Args)]
#[command(next_help_heading = None)]
pub struct Arguments {
    #[command(flatten)]
    object: ObjectList,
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

pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let object = arguments.object.one()?;
    let table = settings.functions()?.into_iter().find(|table| table.name == CascadeCleaner::NAME);
    let cleaner: CascadeCleaner = table.as_ref().map(|table| table.parse()).transpose()?.unwrap_or_default();
    let cluster = Cluster::connect(&settings.kubernetes, PROGRAM).await?;
    let reader = Arc::new(ApiOnlyReader::new(cluster.clone(), PROGRAM));
    let view = View::new(reader.clone(), 0);
    let root = find(&object, arguments.namespace.as_deref().unwrap_or(cluster.default_namespace()), &view).await?;
    let Tree { branches, unread } = cleaner.tree(&root, &view).await?;
    if output != Output::Name {
        draw(&root, &branches, output)?;
    } else {
        let going = branches.iter().map(|branch| &branch.dependent);
        let going = going.filter(|dependent| matches!(dependent.verdict, Verdict::Delete(_)));
        for object in [&root].into_iter().chain(going.map(|dependent| &dependent.object)) {
            output::line(describe::name(&object.reference()))?;
        }
    }
    unread.iter().for_each(|why| output::note(format!("The tree may lack objects, since {why}.")));

    let dependents = branches.iter().filter(|branch| reason_to_delete(branch).is_some()).count();
    if !arguments.delete {
        let automatic =
            table.is_some() && (cleaner.infers_for(&root, &view).await? || !workloads::is_workload(&root.group_kind()));
        if output.is_text() && dependents > 0 && !automatic {
            output::line("")?;
            let takes = if table.is_some() { "at most what declares its owner" } else { "none of this" };
            output::line(format!("With these settings the cleaner by itself takes {takes}; --delete takes all."))?;
        }
        return Ok(());
    }
    if let Some(why) = cleaner.protects(&root) {
        bail!("{} is not deleted: {why}", root.reference());
    }
    let contents =
        || branches.iter().filter(|branch| branch.link == Link::Contained).map(|branch| &branch.dependent.object);
    if let Some((object, why)) = contents().find_map(|object| Some((object.reference(), cleaner.protects(object)?))) {
        bail!("{} is not deleted, since {object} would go with it, and {why}", root.reference());
    }
    if table.map_or(settings.dry_run, |table| table.runtime.dry_run) {
        tracing::info!("this is a dry run, so nothing is deleted");
        return Ok(());
    }
    let command = format!("cascade {} --delete", describe::object(&root.reference()));
    let topic = wakeline_schemas::Topic::object(&settings.cluster, &root.reference());
    // Its outcomes are the cleaner's, caused by the root's deletion, which is where `restore --cascade` looks.
    let recorder = Recorder::connect(settings, &cluster, CascadeCleaner::NAME, &command, topic, root.uid()).await;
    let question = format!(
        "Delete {} and {}{} at {}?",
        describe::object(&root.reference()),
        count(dependents + contents().count(), "dependent"),
        if unread.is_empty() { "" } else { ", and perhaps more that could not be listed," },
        cluster.url()
    );
    if !arguments.yes && !confirm(question).await? {
        bail!("nothing was deleted; answer `y`, or pass --yes");
    }
    let timeout = arguments.timeout.0;
    let failures = BTreeMap::new();
    Removal { cleaner, reader, view: &view, root: &root, shown: &branches, recorder, output, timeout, failures }
        .run()
        .await
}

async fn confirm(question: String) -> io::Result<bool> {
    write!(io::stderr(), "\n{} [y/N] ", wakeline_schemas::escaping::printable(&question))?;
    // On another thread, so that Ctrl-C is still heard.
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose()).await??;
    Ok(answer.is_some_and(|answer| matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")))
}

async fn find(object: &ObjectArgument, namespace: &str, view: &View) -> anyhow::Result<Object> {
    let catalog = view.catalog(None).await?;
    let [resource] = catalog.resolve(&object.resource)?[..] else {
        bail!("`{}` is several kinds: name one", object.resource)
    };
    let name = object.name.as_deref().unwrap_or_default();
    let reference = resource.group_kind().named(resource.namespaced.then_some(namespace), name);
    view.live_get(&reference).await?.with_context(|| format!("there is no {reference}: check its name, and -n"))
}

fn draw(root: &Object, tree: &[Branch], output: Output) -> io::Result<()> {
    output.print(json!({"object": root.reference(), "depth": 0, "goes": true}), describe::object(&root.reference()))?;
    // For each level above, whether a later sibling follows.
    let mut open: Vec<bool> = Vec::new();
    for (index, Branch { depth, dependent, .. }) in tree.iter().enumerate() {
        let has_sibling =
            tree[index + 1..].iter().take_while(|later| later.depth >= *depth).any(|later| later.depth == *depth);
        open.truncate(depth - 1);
        let indent: String = open.iter().map(|open| if *open { "│  " } else { "   " }).collect();
        open.push(has_sibling);
        let (goes, why) = match &dependent.verdict {
            Verdict::Delete(why) => (true, why.as_str()),
            Verdict::Keep(why) => (false, why.as_str()),
            Verdict::WaitUntil(_) => (false, "it is not known yet"),
        };
        let mut shown = dependent.object.reference();
        shown.namespace.take_if(|namespace| root.namespace() == Some(namespace));
        let connector = if has_sibling { "├─" } else { "└─" };
        let word = if goes { "goes" } else { "STAYS" };
        let value = json!({"object": dependent.object.reference(), "depth": depth, "goes": goes, "reason": why});
        output.print(value, format!("{indent}{connector} {}  {word}: {why}", describe::object(&shown)))?;
    }
    Ok(())
}
