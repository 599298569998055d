//! A person sees an event if RBAC lets them list its object's kind in its namespace. The API server decides that.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;
use wakeline_history::History;
use wakeline_kubernetes::Cluster;
use wakeline_schemas::{Family, GroupKind, Topic, token};
use wakeline_settings::Secret;

/// A right that was taken away ends within this time.
const ALLOWED_FOR: Duration = Duration::from_secs(30);
/// Most answers are denials: one for each kind in each of the other teams' namespaces.
const DENIED_FOR: Duration = Duration::from_secs(300);
/// For one request. What is left counts as denied until a later request has asked.
const MOST_REVIEWS: usize = 400;
const MOST_ANSWERS: usize = 1000;

/// What one must be allowed to list.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    group: String,
    resource: String,
    namespace: Option<String>,
}

#[derive(Clone, PartialEq)]
pub struct Identity {
    pub user: String,
    pub groups: Vec<String>,
    /// What a TokenReview says besides, which some authorisers need.
    pub uid: Value,
    pub extra: Value,
}

pub struct Reviewer {
    api: Cluster,
    /// Nothing says who may see another cluster.
    cluster: String,
}

pub struct Person {
    pub identity: Identity,
    reviewer: Arc<Reviewer>,
    /// With when each expires.
    answers: Mutex<HashMap<Scope, (bool, Instant)>>,
}

#[derive(Clone)]
pub enum Viewer {
    Unrestricted,
    Person(Arc<Person>),
}

impl Scope {
    pub fn new(group: &str, resource: &str, namespace: Option<&str>) -> Self {
        Self { group: group.to_owned(), resource: resource.to_owned(), namespace: namespace.map(str::to_owned) }
    }

    /// For all that is about no Kubernetes kind, such as a cloud's servers and Wakeline's own notices.
    pub fn everything() -> Self {
        Self::new("*", "*", None)
    }

    /// A Function, named `<namespace>.<name>`, knows only its namespace. What any other says may be about anything.
    pub fn of_function(name: &str) -> Self {
        let namespace = name.split_once('.').map(|(namespace, _)| namespace).filter(|namespace| !namespace.is_empty());
        namespace.map_or_else(Self::everything, |namespace| Self::new("wakeline.io", "functions", Some(namespace)))
    }

    /// `resources` has the groups and plurals by the tokens `<group>.<kind>`.
    fn of_topic(topic: &Topic, resources: &HashMap<String, (String, String)>) -> Self {
        let within = |group: &str, plural: &str, namespace: &str| {
            Self::new(group, plural, Some(namespace).filter(|name| *name != token::ABSENT))
        };
        match (topic.family, &topic.key.split('.').collect::<Vec<_>>()[..]) {
            (Family::K8s, [group, kind, namespace, _]) | (Family::Fn, [_, group, kind, namespace, _]) => {
                let found = resources.get(&format!("{group}.{kind}"));
                found.map_or_else(Self::everything, |(group, plural)| within(group, plural, namespace))
            }
            // The API server says that a Namespace is in itself.
            (Family::Audit, ["core", "namespaces", ..]) => Self::new("", "namespaces", None),
            (Family::Audit, [group, plural, namespace, ..]) => {
                let group = if **group == GroupKind::group_token("") { String::new() } else { group.replace('_', ".") };
                within(&group, plural, namespace)
            }
            (Family::Plugin, _) => Self::new("", "nodes", None),
            (Family::Custom, [function]) => Self::of_function(&function.replace('_', ".")),
            _ => Self::everything(),
        }
    }
}

impl Reviewer {
    pub fn new(api: Cluster, cluster: String) -> Self {
        Self { api, cluster }
    }

    async fn ask(&self, group: &str, kind: &str, spec: Value) -> anyhow::Result<Value> {
        let status = self.api.review(group, kind, spec).await;
        status.context("The API server cannot say what you may see, so nothing is shown")
    }

    /// `None` if the cluster does not accept the token.
    pub async fn identity(&self, token: &Secret) -> anyhow::Result<Option<Identity>> {
        if token.expose().is_empty() {
            return Ok(None);
        }
        let status = self.ask("authentication.k8s.io", "TokenReview", json!({"token": token.expose()})).await?;
        let user = &status["user"];
        Ok(user["username"].as_str().filter(|_| status["authenticated"] == true).map(|name| Identity {
            user: name.to_owned(),
            groups: serde_json::from_value(user["groups"].clone()).unwrap_or_default(),
            uid: user["uid"].clone(),
            extra: user["extra"].clone(),
        }))
    }
}

impl Person {
    pub fn new(identity: Identity, reviewer: Arc<Reviewer>) -> Self {
        Self { identity, reviewer, answers: Mutex::default() }
    }

    fn known(&self, scope: &Scope) -> Option<bool> {
        self.answers
            .lock()
            .get(scope)
            .filter(|(_, expires)| *expires > Instant::now())
            .map(|(is_allowed, _)| *is_allowed)
    }

    async fn review(&self, scope: Scope) -> anyhow::Result<()> {
        let Identity { user, groups, uid, extra } = &self.identity;
        let asked =
            json!({"verb": "list", "group": scope.group, "resource": scope.resource, "namespace": scope.namespace});
        let spec = json!({"user": user, "groups": groups, "uid": uid, "extra": extra, "resourceAttributes": asked});
        let is_allowed =
            self.reviewer.ask("authorization.k8s.io", "SubjectAccessReview", spec).await?["allowed"] == true;
        self.answers
            .lock()
            .insert(scope, (is_allowed, Instant::now() + if is_allowed { ALLOWED_FOR } else { DENIED_FOR }));
        Ok(())
    }

    /// `None` for each that it has not asked about yet. A wider right answers for many, so it asks about those first.
    async fn may_list(&self, scopes: &[Scope]) -> anyhow::Result<Vec<Option<bool>>> {
        let widenings: [fn(&Scope) -> Scope; 3] =
            [|_| Scope::everything(), |own| Scope { namespace: None, ..own.clone() }, Scope::clone];
        let mut answers = vec![None; scopes.len()];
        if self.answers.lock().len() > MOST_ANSWERS.max(2 * scopes.len()) {
            self.answers.lock().retain(|_, (_, expires)| *expires > Instant::now());
        }
        for widened in widenings {
            let open = Vec::from_iter(
                (0..scopes.len())
                    .filter(|number| answers[*number] != Some(true))
                    .map(|number| (number, widened(&scopes[number]))),
            );
            let mut unknown: Vec<Scope> = indexmap::IndexSet::<&Scope>::from_iter(
                open.iter().map(|(_, scope)| scope).filter(|scope| self.known(scope).is_none()),
            )
            .into_iter()
            .cloned()
            .collect();
            // What was allowed must not vanish for want of a review.
            unknown.sort_by_key(|scope| !self.answers.lock().get(scope).is_some_and(|(was_allowed, _)| *was_allowed));
            unknown.truncate(MOST_REVIEWS);
            stream::iter(unknown).map(|scope| self.review(scope)).buffer_unordered(16).try_collect::<()>().await?;
            open.iter().for_each(|(number, scope)| answers[*number] = self.known(scope));
        }
        Ok(answers)
    }
}

impl Viewer {
    pub fn name(&self) -> Option<&str> {
        if let Self::Person(person) = self { Some(&person.identity.user) } else { None }
    }

    pub async fn may_list(&self, scopes: &[Scope]) -> anyhow::Result<Vec<bool>> {
        let Self::Person(person) = self else { return Ok(vec![true; scopes.len()]) };
        Ok(person.may_list(scopes).await?.into_iter().map(|answer| answer == Some(true)).collect())
    }

    pub async fn sees_everything(&self) -> anyhow::Result<bool> {
        Ok(self.may_list(&[Scope::everything()]).await?[0])
    }

    /// For each topic. `None` counts as no, and says that a later call will know more.
    pub async fn sees(&self, history: &History, topics: &[&Topic]) -> anyhow::Result<Vec<Option<bool>>> {
        let Self::Person(person) = self else { return Ok(vec![Some(true); topics.len()]) };
        let cluster = &person.reviewer.cluster;
        let catalog = history.catalog(cluster);
        let resources = catalog
            .all()
            .map(|found| (found.group_kind().key(), (found.group.clone(), found.plural.clone())))
            .collect();
        let answers =
            person.may_list(&Vec::from_iter(topics.iter().map(|topic| Scope::of_topic(topic, &resources)))).await?;
        let is_ours = |topic: &Topic| topic.origin == *cluster || topic.is_of_a_cloud();
        Ok(topics
            .iter()
            .zip(answers)
            .map(|(topic, answer)| if is_ours(topic) { answer } else { Some(false) })
            .collect())
    }

    /// Keeps the items whose topics the viewer may see.
    pub async fn filter<T>(
        &self,
        history: &History,
        items: Vec<T>,
        topic: impl Fn(&T) -> &Topic,
    ) -> anyhow::Result<Vec<T>> {
        let topics = Vec::from_iter(items.iter().map(topic));
        let mut answers = vec![None];
        while answers.contains(&None) {
            answers = self.sees(history, &topics).await?;
        }
        Ok(items.into_iter().zip(answers).filter(|(_, answer)| *answer == Some(true)).map(|(item, _)| item).collect())
    }
}
