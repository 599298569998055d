//! `NAME.test.yaml`: objects and a clock go in, and the case says what must come out.

use std::{collections::HashSet, path::Path};

use anyhow::{Context, anyhow, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};
use wakeline_kubernetes::{Catalog, built_in};
use wakeline_runtime::testing::Sandbox;
use wakeline_schemas::{Object, ObjectRef, Resource};
use wakeline_settings::{Period, read_yaml};

pub use super::check::Mismatch;
use super::{Offline, check::Checker, with_usual_kinds};
use crate::{RunnerSettings, Spec};

/// What a case's file ends in, after the name of its script.
pub const ENDING: &str = ".test.yaml";

/// A change of the cluster or the clock, and what must hold once the function is done with it.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Stage {
    /// Created, or replaced whole.
    objects: Vec<Object>,
    /// Merged into existing objects.
    patch: Vec<Object>,
    delete: Vec<Object>,
    events: Vec<GivenEvent>,
    after: Option<Period>,
    pub expect: Vec<Object>,
    pub absent: Vec<Object>,
    pub emits: Option<Vec<Value>>,
    /// How many objects it writes to.
    pub writes: Option<usize>,
    /// A part of the reason of a refusal or a failure.
    pub refuses: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GivenEvent {
    /// Without the prefix and the cluster.
    subject: String,
    data: Value,
}

pub struct Case {
    pub name: String,
    pub(crate) params: Map<String, Value>,
    now: Timestamp,
    stages: Vec<Stage>,
}

fn take<T: serde::de::DeserializeOwned>(fields: &mut Map<String, Value>, key: &str) -> anyhow::Result<Option<T>> {
    fields.remove(key).map(serde_json::from_value).transpose().with_context(|| format!("`{key}`"))
}

/// Each YAML document is a case.
pub fn read(file: &Path) -> anyhow::Result<Vec<Case>> {
    let documents = read_yaml(file)?.into_iter().filter(|document| !document.is_null());
    let parse = |(at, document)| {
        Case::parse(document, at + 1).with_context(|| format!("case {} of {}", at + 1, file.display()))
    };
    let cases: Vec<Case> = documents.enumerate().map(parse).collect::<Result<_, _>>()?;
    ensure!(!cases.is_empty(), "{} has no case", file.display());
    Ok(cases)
}

impl Case {
    fn parse(document: Value, number: usize) -> anyhow::Result<Self> {
        let Value::Object(mut fields) = document else {
            return Err(anyhow!("write a case as keys and values, with `---` between two cases"));
        };
        let name = take(&mut fields, "name")?.unwrap_or_else(|| format!("case {number}"));
        let params = take(&mut fields, "params")?.unwrap_or_default();
        let now = take(&mut fields, "now")?.unwrap_or("2026-01-01T00:00:00Z".parse()?);
        let mut stages: Vec<Stage> = take(&mut fields, "then")?.unwrap_or_default();
        stages.insert(0, serde_json::from_value(fields.into())?);
        let checks = |stage: &Stage| {
            !(stage.expect.is_empty() && stage.absent.is_empty())
                || stage.emits.is_some()
                || stage.writes.is_some()
                || stage.refuses.is_some()
        };
        ensure!(stages.iter().any(checks), "it checks nothing: add `expect`, `absent`, `emits`, `writes` or `refuses`");
        Ok(Self { name, params, now, stages })
    }

    /// The usual kinds, and those of the case's own objects.
    fn catalog(&self) -> Catalog {
        let usual = with_usual_kinds(&Catalog::default());
        let objects =
            self.stages.iter().flat_map(|stage| stage.objects.iter().chain(&stage.expect).chain(&stage.absent));
        let own =
            objects.filter(|object| !object.api_version().is_empty() && usual.kind(&object.group_kind()).is_none());
        let resource = |object: &Object| Resource {
            version: object.api_version().rsplit('/').next().unwrap_or_default().to_owned(),
            ..built_in::resource(&object.group_kind().group, object.kind(), object.namespace().is_some())
        };
        Catalog::new(usual.all().cloned().chain(own.map(resource)))
    }

    /// Gives what did not hold in the first stage that failed, and what the script printed.
    pub async fn run(&self, script: &Path) -> anyhow::Result<(Vec<Mismatch>, Vec<String>)> {
        self.run_spec(Spec::of_file(script, self.params.clone()).map_err(anyhow::Error::msg)?).await
    }

    pub(crate) async fn run_spec(&self, spec: Spec) -> anyhow::Result<(Vec<Mismatch>, Vec<String>)> {
        let catalog = self.catalog();
        let function = Offline::load(spec, &RunnerSettings::default(), &catalog).await?;
        let sandbox = function.sandbox(self.now);
        let mut checker =
            Checker { sandbox: &sandbox, catalog: &catalog, writes: 0, refusals: 0, emitted: HashSet::new() };
        for (at, stage) in self.stages.iter().enumerate() {
            let within = || if at == 0 { "at its start".to_owned() } else { format!("in step {at} of `then`") };
            stage.change(&sandbox, &catalog).with_context(within)?;
            sandbox.try_settle().await.with_context(within)?;
            if let Some(after) = stage.after {
                function.pass(&sandbox, after.0.try_into()?).await.with_context(within)?;
            }
            let mut mismatches = checker.check(stage).with_context(within)?;
            if !mismatches.is_empty() {
                mismatches
                    .iter_mut()
                    .filter(|_| at > 0)
                    .for_each(|found| found.what = format!("{}, {}", within(), found.what));
                return Ok((mismatches, function.take_printed()));
            }
        }
        Ok((Vec::new(), function.take_printed()))
    }
}

/// With the `apiVersion` and the namespace that a case may leave out.
pub(super) fn completed(object: &Object, catalog: &Catalog) -> anyhow::Result<(ObjectRef, Value)> {
    ensure!(!object.kind().is_empty() && !object.name().is_empty(), "each object needs `kind` and `metadata.name`");
    let resource = match object.api_version() {
        "" => catalog.resolve(&object.kind().parse().map_err(anyhow::Error::msg)?)?.first().copied(),
        _ => catalog.kind(&object.group_kind()),
    };
    let resource = resource.with_context(|| format!("the kind {} is not known", object.kind()))?;
    let mut whole = object.clone().into_value();
    whole["apiVersion"] = resource.api_version().into();
    whole["kind"] = resource.kind.as_str().into();
    if resource.namespaced && object.namespace().is_none() {
        whole["metadata"]["namespace"] = "default".into();
    }
    Ok((Object::from(whole.clone()).reference(), whole))
}

impl Stage {
    fn change(&self, sandbox: &Sandbox, catalog: &Catalog) -> anyhow::Result<()> {
        for object in &self.objects {
            sandbox.put(completed(object, catalog)?.1);
        }
        for patch in &self.patch {
            let (reference, patch) = completed(patch, catalog)?;
            let mut object =
                sandbox.find(&reference).with_context(|| format!("there is no {reference} to patch"))?.into_value();
            json_patch::merge(&mut object, &patch);
            sandbox.put(object);
        }
        for object in &self.delete {
            let (reference, _) = completed(object, catalog)?;
            ensure!(sandbox.delete_named(&reference), "there is no {reference} to delete");
        }
        for GivenEvent { subject, data } in &self.events {
            let whole = subject.replacen('.', &format!(".{}.", Sandbox::CLUSTER), 1);
            let added = whole.parse().and_then(|subject| sandbox.add_event(subject, data.clone()));
            added.with_context(|| format!("the event on {subject}"))?;
        }
        Ok(())
    }
}
