//! `wakeline fn test --record`

use std::{fs::File, io::Write};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use wakeline_history::{ObjectName, Query, yaml};
use wakeline_runner::{Spec, offline::with_usual_kinds};
use wakeline_schemas::Object;
use wakeline_settings::Settings;

use super::test::{Arguments, pair};
use crate::{arguments::ObjectArgument, output};

pub async fn run(settings: &Settings, arguments: &Arguments, object: &ObjectArgument) -> anyhow::Result<()> {
    ensure!(!arguments.path.is_dir(), "name the script, as in `wakeline fn test quota.js --record ns/shop`");
    let (script, test) = pair(&arguments.path);
    let history = arguments.source.open(settings).await?;
    let catalog = with_usual_kinds(&history.catalog(&history.cluster(settings)));
    let spec = Spec::of_file(&script, arguments.params.to_map()).map_err(anyhow::Error::msg)?;
    let function = super::load(spec, settings, &catalog).await?;
    let existing = async |query: Query| {
        let mut objects: Vec<Object> = Vec::new();
        let [snapshot] = history.snapshots(&history.select(query).await?, [Timestamp::now()]).await?;
        for topic in snapshot.topics() {
            objects.extend(snapshot.state(topic).await?.map(|state| state.object));
        }
        anyhow::Ok(objects)
    };
    let query = arguments.scope.query(&history, settings, Some(&arguments.source.flags), vec![object.clone()]);
    let found = <[Object; 1]>::try_from(existing(query.clone()).await?).ok();
    let [watched] = found.context(
        "the log must have one such object that still exists: check its name, and give its namespace with -n",
    )?;
    let mut others = Vec::new();
    for list in function.lists() {
        let kind = catalog
            .kind(&list.kind)
            .map(|resource| resource.full_name().parse())
            .transpose()
            .map_err(anyhow::Error::msg)?;
        let objects = vec![ObjectName { kind, name: None }];
        let listed = Query { objects, namespace: list.namespace, context_namespace: None, ..query.clone() };
        // A kind that the log never held has no objects to record.
        others.extend(existing(listed).await.unwrap_or_default());
    }
    let case = function.record(&watched, others, Timestamp::now()).await?;
    let mut file = File::options()
        .create(true)
        .append(true)
        .open(&test)
        .with_context(|| format!("cannot write {}", test.display()))?;
    write!(file, "\n---\n{}", yaml::to_string(&case))?;
    Ok(output::line(format!("Added a case to {}. It expects what the script does now: check that.", test.display()))?)
}
