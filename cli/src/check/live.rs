//! `wakeline check --live`: the rights, resources and consumers that the settings need.

use std::{collections::BTreeSet, iter::repeat, sync::Arc};

use anyhow::ensure;
use serde::Serialize;
use serde_json::json;
use wakeline_bus::log::Log;
use wakeline_cascade_cleaner::CascadeCleaner;
use wakeline_history::bucket::Bucket;
use wakeline_kubernetes::{Catalog, Cluster};
use wakeline_runner::Runner;
use wakeline_runtime::{ApiOnlyReader, Function, Loaded, Right, Source, View};
use wakeline_schemas::{GroupKind, Resource};
use wakeline_settings::{RUNNER, ResourceName, Settings};

use crate::{
    PROGRAM,
    function_status::function_statuses,
    functions,
    output::{self, Output, count},
};

const READING: [&str; 3] = ["get", "list", "watch"];

/// The `resourceAttributes` of an access review.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Attributes {
    group: String,
    resource: String,
    subresource: Option<&'static str>,
    namespace: Option<String>,
    name: Option<&'static str>,
    verb: &'static str,
}

struct Checks<'a> {
    settings: &'a Settings,
    output: Output,
    made: u32,
    problems: u32,
}

impl Checks<'_> {
    /// A person sees only the problems, and a program every check.
    fn add(&mut self, what: serde_json::Value, problem: Option<String>) -> std::io::Result<()> {
        self.made += 1;
        self.problems += u32::from(problem.is_some());
        match (self.output, problem) {
            (Output::Json, problem) => output::json(json!({"check": what, "problem": problem})),
            (_, problem) => problem.map_or(Ok(()), output::line),
        }
    }

    async fn log(&mut self) -> anyhow::Result<()> {
        let log = Log::connect(self.settings, PROGRAM).await?;
        let cluster = &*self.settings.cluster;
        if let Some(problem) = log.announced_write_problem().await {
            return Err(problem.into());
        }
        log.state().await?;
        for status in function_statuses(self.settings, cluster, &log.function_consumers(cluster).await?, &[])? {
            let note = status.note.filter(|_| !status.is_left_over);
            let problem = note.map(|note| format!("The consumer {}: {note}.", status.consumer));
            self.add(json!({"consumer": status.consumer}), problem)?;
        }
        Ok(())
    }

    async fn cluster(&mut self, functions: &[Loaded], accounts: Option<&(String, String)>) -> anyhow::Result<()> {
        let cluster = Cluster::connect(&self.settings.kubernetes, PROGRAM).await?;
        let catalog = Catalog::discover(&cluster).await?;
        let needs = functions.iter().flat_map(|function| repeat(function.name().to_owned()).zip(function.needs()));
        let runner = Runner::load(self.settings)?;
        let needs: Vec<_> = needs.chain(repeat(RUNNER.to_owned()).zip(runner.iter().flat_map(Runner::needs))).collect();
        let watch_set = wakeline_bridge::resolve_watches(&self.settings.bridge, &needs, &catalog);
        watch_set.notes.iter().for_each(|(resource, note)| output::note(format!("{resource}: {note}")));
        for (name, problem) in &watch_set.unresolved {
            self.add(json!({"resource": name}), Some(format!("The resource {name}: {problem}")))?;
        }
        let watched = self.settings.bridge.watch.iter();
        let watched =
            watched.map(|rule| (rule.resource.clone(), rule.namespaces.iter().map(ToString::to_string).collect()));
        let needed = needs.into_iter().filter_map(|(_, need)| Some((need.resource.parse().ok()?, need.namespaces)));
        let mut watching = Vec::new();
        for (name, namespaces) in watched.chain(needed) {
            if catalog.resolve(&name).is_ok() {
                self.add(json!({"resource": name.to_string()}), None)?;
            }
            let right = Right::to(&["list", "watch"], name);
            watching.extend(namespaces.iter().map(|namespace| right.clone().within(namespace)));
            watching.extend(namespaces.is_empty().then_some(right));
        }

        let identity = Right::to(&["get"], GroupKind::new("", "Namespace")).named("kube-system");
        let of_functions =
            functions.iter().map(|function| (function.name(), function.rights.clone(), function.table.runtime.dry_run));
        let of_others = [("init", Vec::new(), false), ("bridge", watching, false)];
        let of_runner = runner.iter().map(|runner| (RUNNER, runner.rights(), runner.table.runtime.dry_run));
        for (program, rights, dry_run) in of_others.into_iter().chain(of_functions).chain(of_runner) {
            let mut all = BTreeSet::new();
            for right in rights.iter().chain([&identity]).flat_map(|right| as_watched(right, self.settings)) {
                for resource in resources(&right.source, &catalog) {
                    all.extend(right.verbs.iter().filter(|verb| !dry_run || READING.contains(verb)).map(|verb| {
                        Attributes {
                            group: resource.group.clone(),
                            resource: resource.plural.clone(),
                            subresource: right.subresource,
                            namespace: right.namespace.clone().filter(|_| resource.namespaced),
                            name: right.name,
                            verb,
                        }
                    }));
                }
            }
            let user =
                accounts.map(|(namespace, prefix)| format!("system:serviceaccount:{namespace}:{prefix}-{program}"));
            for attributes in all {
                let problem = (!is_allowed(&cluster, user.as_deref(), &attributes).await?)
                    .then(|| format!("{program} may not {attributes}."));
                self.add(json!({"program": program, "right": attributes}), problem)?;
            }
        }
        if let Some(cleaner) = functions.iter().find(|function| function.name() == CascadeCleaner::NAME) {
            self.declarations(&cleaner.table.parse()?, cluster).await?;
        }
        Ok(())
    }

    /// With the caller's own rights, since the cleaner has none on the kinds outside `dependents`.
    async fn declarations(&mut self, cleaner: &CascadeCleaner, cluster: Cluster) -> anyhow::Result<()> {
        let view = View::new(Arc::new(ApiOnlyReader::new(cluster, PROGRAM)), 0);
        let review = cleaner.review_declarations(&self.settings.bridge.watch, &view).await?;
        for (object, problem) in review.declarations {
            let problem =
                problem.map(|problem| format!("The wakeline.io/delete-with of {object} has no effect: {problem}."));
            self.add(json!({"declaration": object}), problem)?;
        }
        if let Some(first) = review.unread.first() {
            let kinds = count(review.unread.len(), "kind");
            output::note(format!(
                "wakeline.io/delete-with was not looked for on {kinds} that could not be listed, such as {first}."
            ));
        }
        Ok(())
    }
}

/// `accounts` is the namespace and name prefix of the programs' service accounts. Without it, the caller's rights count.
pub async fn run(settings: &Settings, accounts: Option<&(String, String)>, output: Output) -> anyhow::Result<()> {
    let functions = functions::load(settings)?;
    let mut checks = Checks { settings, output, made: 0, problems: 0 };
    if settings.needs_cluster() {
        let checked = checks.cluster(&functions, accounts).await;
        checks.add(json!("cluster"), checked.err().map(|error| format!("The cluster: {error:#}")))?;
    }
    if let Some(url) = settings.archive.as_ref().map(|archive| &archive.url) {
        if url.scheme() == "file" && url.to_file_path().is_ok_and(|folder| !folder.exists()) {
            // Only a note, since the archiver may not have started yet, or may run on another machine.
            output::note(format!(
                "The archive was not checked: {url} does not exist on this machine. The archiver creates it where it runs."
            ));
        } else {
            let checked = async { Bucket::open(url)?.check().await }.await;
            checks.add(json!("archive"), checked.err().map(|error| format!("The archive: {error:#}")))?;
        }
    }
    let checked = checks.log().await;
    checks.add(json!("log"), checked.err().map(|error| format!("The log: {error:#}")))?;
    ensure!(checks.problems == 0, "{} of {}", count(checks.problems, "problem"), count(checks.made, "check"));
    output::note(format!("All {} checks pass.", checks.made));
    Ok(())
}

/// A right to what the bridge watches is needed for each rule of that, in the rule's namespaces.
fn as_watched(right: &Right, settings: &Settings) -> Vec<Right> {
    if right.source != Source::Watched {
        return vec![right.clone()];
    }
    let mut rights = Vec::new();
    for rule in &settings.bridge.watch {
        let everywhere = Right { source: rule.resource.clone().into(), ..right.clone() };
        rights.extend(rule.namespaces.iter().map(|namespace| everywhere.clone().within(namespace)));
        rights.extend(rule.namespaces.is_empty().then_some(everywhere));
    }
    rights
}

/// None for what the cluster does not serve, on which no right is needed yet.
fn resources<'a>(source: &Source, catalog: &'a Catalog) -> Vec<&'a Resource> {
    match source {
        Source::Kind(kind) => catalog.kind(kind).into_iter().collect(),
        named => named
            .to_string()
            .parse::<ResourceName>()
            .ok()
            .and_then(|name| catalog.resolve(&name).ok())
            .unwrap_or_default(),
    }
}

async fn is_allowed(cluster: &Cluster, user: Option<&str>, attributes: &Attributes) -> anyhow::Result<bool> {
    let kind = if user.is_some() { "SubjectAccessReview" } else { "SelfSubjectAccessReview" };
    let mut spec = json!({"resourceAttributes": attributes});
    user.into_iter().for_each(|user| spec["user"] = user.into());
    Ok(cluster.review("authorization.k8s.io", kind, spec).await?["allowed"] == true)
}

impl std::fmt::Display for Attributes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        let group = Some(self.group.as_str()).filter(|group| !group.is_empty());
        let parts =
            [(".", group), ("/", self.subresource), (" named ", self.name), (" in ", self.namespace.as_deref())];
        parts.into_iter().try_for_each(|(joint, part)| part.map_or(Ok(()), |part| write!(f, "{joint}{part}")))
    }
}
